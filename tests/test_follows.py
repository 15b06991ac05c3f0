"""The follow graph and the rules of its lists."""

from hypothesis import given
from hypothesis import strategies as st

from tests.worlds import follow, ids, trained

names = st.sampled_from("abcdefg")
steps = st.tuples(names, names, st.sampled_from(["follow"] * 6 + ["unfollow"] * 2 + ["block"]))


@given(st.lists(steps.filter(lambda step: step[0] != step[1]), min_size=1, max_size=60))
def test_the_graph_and_its_lists_agree_with_plain_sets(steps):
    edges, hidden, known = set(), set(), set()
    for user, target, kind in steps:
        known |= {user, target}
        if kind == "follow":
            edges.add((user, target))
        elif kind == "unfollow":
            edges.discard((user, target))
        else:
            edges -= {(user, target), (target, user)}
            hidden |= {(user, target), (target, user)}
    engine = trained([follow(user, target, at, kind) for at, (user, target, kind) in enumerate(steps)]).engine
    for user in "abcdefg":
        held = engine.describe(user)
        assert sorted(held["following"]) == sorted(target for source, target in edges if source == user)
        assert sorted(held["followers"]) == sorted(source for source, target in edges if target == user)
        eligible = {other for other in known - {user} if (user, other) not in edges | hidden}
        assert set(ids(engine.recommend(user, "follows"))) == eligible
