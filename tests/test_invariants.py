"""The same events give the same lists, however they are cut up, and whatever is asked in between."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.worlds import buy, feed, jumble, trained
from tiderec.workers.durable import DurableEngine

EVENTS = 1200
SMALL = {"refit.min_events": 200, "purchases.lines_per_user": 16, "stream.id_horizon": 40, "publish.recheck_hours": 480}
seeds, cuts = st.integers(0, 3), st.lists(st.integers(0, EVENTS), max_size=6).map(sorted)


def pieces(events, cuts):
    return [events[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(events)], strict=True)]


@pytest.fixture(scope="module")
def straight():
    runs = {seed: feed(DurableEngine(None, SMALL, publish=True), jumble(EVENTS, seed)) for seed in range(4)}
    assert all(len({one.feed for one in lists if one.items}) == 4 for lists in runs.values())
    return runs


@settings(max_examples=10)
@given(seeds, cuts)
def test_any_cut_with_a_restart_gives_the_same_lists(straight, tmp_path_factory, seed, cuts):
    folder, lists = tmp_path_factory.mktemp("state"), []
    for piece in pieces(jumble(EVENTS, seed), cuts):
        with DurableEngine(folder, SMALL, publish=True) as host:
            lists += feed(host, piece)
            host.commit()
    assert lists == straight[seed]


@pytest.mark.parametrize("size", [1, 7, 250])
def test_any_batch_size_and_a_tiny_cache_give_the_same_lists(straight, size):
    host, lists = DurableEngine(None, SMALL | {"cache_mb": 1e-4}, publish=True), []
    for number, piece in enumerate(pieces(jumble(EVENTS, 0), list(range(size, EVENTS, size)))):
        lists += feed(host, piece)
        if number * size % 50 < size:
            host.commit()
    assert lists == straight[0]


@settings(max_examples=8)
@given(seeds, st.integers(1, EVENTS))
def test_a_list_does_not_depend_on_later_events(straight, seed, cut):
    lists = feed(DurableEngine(None, SMALL, publish=True), jumble(EVENTS, seed)[:cut])
    assert lists == straight[seed][: len(lists)]


def test_questions_change_no_later_answer(straight):
    events = jumble(EVENTS, 1)
    questions = [at for at, event in enumerate(events) if event["type"] == "request"]
    quiet = [event for at, event in enumerate(events) if at not in questions[:-10]]
    lists = feed(DurableEngine(None, SMALL, publish=True), quiet)
    remaining = iter(straight[1])
    assert len(lists) == len(straight[1]) - len(questions) + 10
    assert all(one in remaining for one in lists)


def test_publishing_changes_no_answer(straight):
    def answers(lists):
        return [(one.request, one.items) for one in lists if one.request]

    assert answers(feed(DurableEngine(None, SMALL), jumble(EVENTS, 2))) == answers(straight[2]) != []


def test_records_stay_cached_only_while_commits_show_them_in_use():
    host = trained([buy(f"u{user}", "tea", 0) for user in range(1000)], cache_mb=0.5, models__products="top-pop")
    cache = host.engine._domains["products"].cache
    host.commit()
    assert len(cache.names) > 1000 and not host.engine.is_full()
    feed(host, [buy("u1", "jam", 1)])
    host.commit()  # which has closed everyone's basket
    feed(host, [buy("u1", "jam", 2)])
    host.commit()
    assert len(cache.names) < 10
    assert [host.engine.describe(user)["purchases"] for user in ("u1", "u2")] == [3, 1]
