"""Any worker answers for any user, also while partitions change hands."""

from itertools import islice

import pytest

from tests.cluster.simulation import STEP_MS, Cluster
from tests.cluster.test_behaviour import started
from tests.cluster.test_faults import USERS, assert_like_a_replay, stream
from tests.worlds import buy, command
from tiderec.schema.events import Event
from tiderec.schema.report import Period
from tiderec.workers.backend import UnavailableError
from tiderec.workers.cluster import restore
from tiderec.workers.cluster.subjects import ForExport, ForList, ForReport


def export(cluster, name, user):
    return cluster.nodes[name].worker.questions.ask(ForExport(user), user)


def outcome(cluster, future, rounds=30):
    cluster.run(rounds)
    return future.result(0) if future.done() else None


def user_of(cluster, name):
    return next(filter(cluster.nodes[name].worker.replica.owns, USERS))


def shop(*names, **options):
    cluster = started(*names, **options)
    cluster.send(buy(user, "tea", 1) for user in USERS)
    cluster.settle()
    return cluster


@pytest.fixture
def slow_restores(monkeypatch):
    """After it has been called, each restore of partitions takes so many seconds more."""
    attempt = restore._attempt

    def slow_down(seconds):
        def slowly(context, config, partitions):
            replica = yield from attempt(context, config, partitions)
            yield from [None] * (seconds * 1000 // STEP_MS * bool(partitions))
            return replica

        monkeypatch.setattr(restore, "_attempt", slowly)

    return slow_down


def test_questions_stay_out_of_the_journal_and_reach_only_the_owner():
    cluster = shop("a", "b", "c")
    journal, user = cluster.partition((cluster.topics.journal, 0)), user_of(cluster, "b")
    before = journal.end, cluster.nodes["c"].records_read
    assert outcome(cluster, export(cluster, "a", user))["purchases"] == 1
    assert (journal.end, cluster.nodes["c"].records_read) == before


def test_a_spare_answers_and_a_topic_of_one_partition_will_do():
    cluster = Cluster(partitions=2, overrides={"models.products": "top-pop"})
    cluster.counts[cluster.topics.questions] = 1
    for name in ("a", "b", "spare"):
        cluster.start(name)
    cluster.send(buy(user, "tea", 1) for user in USERS)
    cluster.settle()
    asked = [export(cluster, name, user) for name in cluster.nodes for user in USERS]
    anyone = cluster.nodes["spare"].worker.questions.ask(ForList(Event("request", 0)), "")
    assert [one.id for one in outcome(cluster, anyone).items] == ["tea"]
    assert {one.result(0)["purchases"] for one in asked} == {1}


def test_an_answer_reflects_what_the_asker_has_applied_and_follows_a_sign_in():
    cluster = shop("a", "b", "c")
    guest, person, owner = user_of(cluster, "a"), user_of(cluster, "b"), cluster.nodes["b"]
    owner.is_paused = True
    cluster.send([buy(person, "jam", 2)], partition=0)
    cluster.run(20)
    owner.reader("journal").hold([(cluster.topics.journal, 0)])
    owner.is_paused = False
    assert outcome(cluster, asked := export(cluster, "a", person), 60) is None
    owner.reader("journal").hold([])
    assert outcome(cluster, asked)["purchases"] == 2
    cluster.send([command("merge", 3, user=guest, target=person)])
    cluster.settle()
    assert outcome(cluster, export(cluster, "c", guest))["purchases"] == 3


def test_a_question_waits_for_the_successor_of_a_killed_worker_but_not_for_ever():
    cluster = shop("a", "b")
    user = user_of(cluster, "b")
    cluster.nodes["b"].is_paused = True
    with pytest.raises(UnavailableError):
        outcome(cluster, export(cluster, "a", user), 1100)
    assert outcome(cluster, asked := export(cluster, "a", user)) is None
    cluster.kill("b")
    assert outcome(cluster, asked, 120)["purchases"] == 1


@pytest.mark.parametrize("names, seed", [("ab", 0), ("ab", 1), ("abc", 2)])
def test_every_read_is_prompt_in_a_rolling_restart_with_long_restores(names, seed, slow_restores):
    cluster, events = started(*names, seed=seed), stream(450, seed)
    unsent, waiting = iter(events), []
    slow_restores(5)

    def read():
        cluster.send(islice(unsent, cluster.draw.random() < 0.3))
        waiting[:] = [(ms, future) for ms, future in waiting if not (future.done() and future.result())]
        assert all(cluster.now - ms < 1000 for ms, _ in waiting)
        serving = [name for name, node in cluster.nodes.items() if node.worker.is_serving and not node.is_paused]
        name = cluster.draw.choice(serving)
        if name != leaving or not is_near_its_turn:
            is_of_all = cluster.draw.random() < 0.1
            ask = cluster.nodes[name].worker.questions.ask
            future = ask(ForReport(Period())) if is_of_all else export(cluster, name, cluster.draw.choice(USERS))
            waiting.append((cluster.now, future))

    for leaving in names:  # each is stopped as soon as the one before it is healthy
        is_near_its_turn = True
        for _ in range(30):
            read()
            cluster.run(1)
        cluster.stop(leaving, read)
        is_near_its_turn = False
        worker = cluster.start(leaving).worker
        while not worker.is_serving:
            read()
            cluster.run(1)
    for _ in range(600):
        read()
        cluster.run(1)
    cluster.send(unsent)
    cluster.settle()
    assert all(future.result(0) for _, future in waiting)
    assert_like_a_replay(cluster, events)


def test_those_who_stand_in_go_on_taking_events(slow_restores):
    cluster = shop("a", "b")
    users, asked = [user_of(cluster, name) for name in "ab"], []
    slow_restores(2)
    began = cluster.now

    def meanwhile():
        if cluster.now == began + 300:
            cluster.send(buy(user, "jam", 2) for user in users)
        if cluster.now == began + 1000:
            asked.extend(export(cluster, "a", user) for user in users)
        if cluster.now == began + 1500:
            assert cluster.nodes["a"].worker.replica is None
            asked[:] = [one.result(0)["purchases"] for one in asked]

    cluster.stop("b", meanwhile)
    assert asked == [2, 2] and cluster.now < began + 3000


def test_the_last_worker_leaves_at_once_and_one_that_nobody_follows_soon():
    cluster = shop("a", "b")
    cluster.nodes["a"].is_paused = True
    began = cluster.now
    cluster.stop("b")
    assert 0 < cluster.now - began < 5000
    cluster.nodes["a"].is_paused = False
    cluster.settle()
    began = cluster.now
    cluster.stop("a")
    assert cluster.now == began


def test_a_worker_that_leaves_just_after_it_has_taken_users_over_still_stands_in_for_them(slow_restores):
    cluster = shop("a")
    node = cluster.start("b")
    while not node.worker.questions.holds_users:
        cluster.run(1)
    user, asked = user_of(cluster, "b"), []
    slow_restores(3)
    began = cluster.now

    def meanwhile():
        if cluster.now == began + 500:
            asked.append(export(cluster, "a", user))
        if cluster.now == began + 1500:
            asked.append(asked[0].result(0)["purchases"])

    cluster.stop("b", meanwhile)
    assert asked[1:] == [1]
