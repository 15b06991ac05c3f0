"""A worker goes on serving while its partitions change."""

import json
from itertools import islice

import pytest

from tests.cluster.test_behaviour import started
from tests.cluster.test_faults import USERS, assert_like_a_replay, stream
from tests.worlds import buy
from tiderec.workers.cluster.changelog import Changelog


def outcome(cluster, future, rounds=30):
    for _ in range(rounds):
        cluster.run(1)
    return json.loads(future.result(0)) if future.done() else None


def test_a_survivor_serves_its_own_users_during_a_long_restore(monkeypatch):
    cluster, events = started("a", "b"), [buy(user, "tea", 1) for user in USERS]
    cluster.send(events)
    cluster.settle()
    survivor = cluster.nodes["a"].worker
    kept, gained = (next(user for user in USERS if survivor.replica.owns(user) == wanted) for wanted in (True, False))
    catch_up, is_slow = Changelog.catch_up, True

    def slowly(changelog, limit=None):
        while is_slow and limit is None:
            yield
        yield from catch_up(changelog, limit)

    monkeypatch.setattr(Changelog, "catch_up", slowly)
    cluster.stop("b")
    cluster.send(later := [buy(user, "jam", 2) for user in (kept, gained)])
    cluster.run(60)
    assert survivor.replica is None and survivor.is_serving
    assert outcome(cluster, survivor.questions.ask(kept, None))["purchases"] == 2
    assert outcome(cluster, waiting := survivor.questions.ask(gained, None)) is None
    is_slow = False
    assert outcome(cluster, waiting, 100)["purchases"] == 2
    cluster.settle()
    assert_like_a_replay(cluster, events + later)


@pytest.mark.parametrize("seed", range(3))
def test_no_question_is_lost_in_a_rolling_restart(seed):
    cluster, events = started("a", "b", seed=seed), stream(450, seed)
    unsent = iter(events)
    for leaving, staying in ("ab", "ba"):
        worker, asked = cluster.nodes[staying].worker, []
        for turn in range(120):
            if turn in (10, 60):
                (cluster.stop if turn == 10 else cluster.start)(leaving)
            cluster.send(islice(unsent, 2))
            asked.append(worker.questions.ask(USERS[turn % len(USERS)], None))
            cluster.run(1)
            assert worker.is_serving
        cluster.settle()
        assert all(one.result(0) for one in asked)
    assert_like_a_replay(cluster, events)
