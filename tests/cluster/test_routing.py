"""Beyond a sample, views go to their owner alone. Nothing that a visitor or a shop can see is lost by that."""

import random

import msgspec
import numpy as np
import pytest

from tests.cluster.simulation import WALL_MS, Cluster
from tests.cluster.test_faults import EAGER, restart_from_kafka, storm
from tests.worlds import feed, ids
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.workers.cluster.journal import Entry
from tiderec.workers.cluster.partitions import partitions_of
from tiderec.workers.durable import DurableEngine
from tiderec.workers.metrics import Monitor

START = WALL_MS - 3_600_000
ITEMS = [f"i{number}" for number in range(40)]
FEW = {"kafka.sampled_events": 40, "models.products": "top-pop"}


def view(user, item, ms):
    return {"type": "view", "user": user, "item": item, "time": START + ms}


def opened(seed=0, names="ab", **overrides):
    """A cluster whose clock has started, and which knows the items."""
    cluster = Cluster(seed, FEW | overrides, fetch_size=200)
    for name in names:
        cluster.start(name)
    cluster.send(opening())
    cluster.settle()
    return cluster


def opening():
    listed = [{"type": "item", "item": item, "time": START - 9} for item in ITEMS]
    return listed + [view(f"early{number}", "i0", -5) for number in range(4)]


def visits(count, seed=0, first=0):
    """Five views for each visitor, of different items."""
    draw = random.Random(seed)
    users = range(first, first + count // 5)
    pages = [(f"v{user}", item) for user in users for item in draw.sample(ITEMS, 5)]
    return [view(user, item, 5 * first + at) for at, (user, item) in enumerate(pages)]


def viewed(engine, user):
    return engine.describe(user).get("views", [])


def totals(engine):
    shop = engine._domains["products"].shop
    return np.array([shop.views.counts.sales["total"][shop.catalogue.vocabulary.row(item)] for item in ITEMS])


def engines(cluster):
    return [node.worker.replica.engine for node in cluster.nodes.values()]


def alone(events):
    feed(host := DurableEngine(None, FEW), opening() + events)
    return host.engine


def test_the_journal_does_not_grow_with_the_views_and_yet_each_counts_everywhere():
    cluster = opened()
    events = visits(20_000)
    for start in range(0, len(events), 500):
        cluster.send(events[start : start + 500])
        cluster.run(4)
    cluster.settle()
    entries = [
        msgspec.msgpack.decode(record.value[1:], type=Entry) for record in cluster.records(cluster.topics.journal)
    ]
    kinds = Batch.concat(Batch.from_bytes(one.batch) for one in entries if getattr(one, "batch", None)).rows["kind"]
    assert 10 < np.count_nonzero(kinds == Kind.VIEW.value) < 100
    straight = alone(events)
    for engine in engines(cluster):
        assert totals(engine) == pytest.approx(totals(straight))
        assert engine.counters.events["view"] == straight.counters.events["view"]
        assert engine.clock >= events[-1]["time"]
        assert 0.4 < len(engine._domains["products"].shop.views.history) / len(events) < 0.6
    for user in {event["user"] for event in events[::97]}:
        assert viewed(cluster.owner(user), user) == viewed(straight, user)


def test_the_monitor_counts_the_views_that_pass_the_journal_by():
    cluster = opened()
    monitor = Monitor()
    cluster.nodes["a"].worker.context.watcher.applied = lambda batch, _, routed: monitor.applied(batch, 0, routed)
    cluster.send(visits(2000))
    cluster.settle()
    assert cluster.records(cluster.topics.routed)
    assert monitor.registry.get_sample_value("tiderec_events_total", {"type": "view"}) == 2000


def test_a_live_stream_is_kept_whole_though_it_brings_far_more_than_the_sample_a_day():
    cluster = opened(**{"kafka.sampled_events": 400})
    events = visits(2000)
    for start in range(0, len(events), 20):
        cluster.send(events[start : start + 20])
        cluster.run(4)
        cluster.now += 10_000
    cluster.settle()
    assert not cluster.records(cluster.topics.routed)


def test_one_worker_routes_nothing():
    cluster = opened(names="a")
    cluster.send(visits(1000))
    cluster.settle()
    assert not cluster.records(cluster.topics.routed)


def test_a_request_sees_the_views_before_it_and_none_after():
    cluster = opened()
    cluster.send(visits(2000))
    for step, item in enumerate(ITEMS[:6]):
        cluster.send(view(f"w{user}", item, 3000 + step) for user in range(20))
        cluster.run(10 * (step % 2))
        if step == 3:
            asked = {"type": "request", "feed": "recent", "time": START + 9000}
            cluster.send(asked | {"user": f"w{user}", "id": f"q{user}"} for user in range(20))
    cluster.settle()
    assert [ids(one) for one in cluster.lists() if one.request] == [["i3", "i2", "i1", "i0"]] * 20


def test_one_id_is_bounded_in_the_sums_too():
    cluster = opened()
    cluster.send(visits(2000))
    cluster.settle()
    before = totals(engines(cluster)[0])
    cluster.send(view("bot", ITEMS[at % 2], 3000 + at) for at in range(3000))
    cluster.settle()
    for engine in engines(cluster):
        assert 1 <= (totals(engine) - before).max() < 2


def marks_for(events, seed):
    """Puts in sign-ins and erasures, each some way after its visitor's first view."""
    draw = random.Random(seed)
    marked = list(events)
    for at in range(len(events) - 40, 0, -35):
        user, time = events[at - draw.randrange(30)]["user"], events[at]["time"]
        mark = {"type": "erase"} if draw.random() < 0.3 else {"type": "merge", "target": f"p{draw.randrange(12)}"}
        marked.insert(at + 1, mark | {"user": user, "time": time})
    return marked


@pytest.mark.parametrize("seed", range(2))
def test_views_follow_their_person_through_sign_ins_erasures_and_a_storm(seed):
    cluster = opened(seed, **EAGER)
    events = marks_for(visits(1200, seed), seed)
    storm(cluster, events, cluster.send if seed % 2 else lambda some: cluster.send(some, cluster.draw.randrange(4)))
    assert cluster.faults.total() > 5
    assert len(cluster.records(cluster.topics.routed)) > 30
    straight = alone(events)
    for _ in range(2):
        for user in {event["user"] for event in events}:
            assert viewed(cluster.owner(user), user) == viewed(straight, user), user
        for engine in engines(cluster):
            assert 0.9 * totals(straight).sum() < totals(engine).sum() <= 1204
        restart_from_kafka(cluster)


def test_a_new_owner_takes_in_only_the_latest_views_and_goes_on_past_those_that_have_expired():
    cluster = opened(**{"purchases.views": 400})
    for first in range(0, 1000, 50):
        cluster.send(visits(250, first, first))
        cluster.run(8)
    cluster.settle()
    expired = cluster.partition((cluster.topics.routed, 0))
    expired.delete_before(expired.end)
    restart_from_kafka(cluster)
    [engine] = engines(cluster)
    assert engine._domains["products"].shop.views.history.written < 3500
    cluster.start("b")
    cluster.settle()
    cluster.send(later := visits(500, 0, 1000))
    cluster.settle()
    users = sorted({event["user"] for event in later[-200:]})
    assert 0 in partitions_of(users, 4)
    assert all(len(viewed(cluster.owner(user), user)) == 5 for user in users)
