"""What a cluster promises when nothing crashes, in the simulation."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from tests.cluster.simulation import Cluster
from tests.worlds import buy, command, day, devices, feed, follow, ids, in_order, trained, two_tastes
from tiderec.errors import ClusterError
from tiderec.schema.events import DAY_MS, format_time
from tiderec.state.store import USER
from tiderec.workers.cluster.metadata import ClusterMetadata
from tiderec.workers.cluster.partitions import partitions_of
from tiderec.workers.durable import DurableEngine


def started(*names, seed=0, **overrides):
    cluster = Cluster(seed, {name.replace("__", "."): value for name, value in overrides.items()})
    for name in names:
        cluster.start(name)
    cluster.settle()
    return cluster


def answer(cluster, request):
    return [one for one in cluster.lists() if one.request == request][-1]


def purchases(cluster):
    return {node.worker.replica.engine.counters.events.get("purchase", 0) for node in cluster.nodes.values()}


@given(st.lists(st.text(min_size=1), min_size=1), st.integers(1, 64))
def test_users_fall_in_the_partitions_that_java_and_kafka_python_choose(users, count):
    assert partitions_of(users, count).tolist() == [(murmur2(user.encode()) & 0x7FFFFFFF) % count for user in users]


def test_two_workers_each_hold_about_half_of_the_users():
    cluster = started("a")
    cluster.send(two_tastes(users=300, baskets=1))
    cluster.settle()
    cluster.start("b")
    cluster.settle()
    first, second = ({key for key, _ in disk.scan(USER)} for disk in cluster.disks.values())
    assert not first & second and len(first | second) == 300 and 120 < len(first) < 180


def test_a_request_waits_for_what_was_sent_before_it_to_a_slow_worker():
    cluster = started("a", "b")
    cluster.nodes["b"].is_paused = True
    cluster.send([buy("ann", "tea", 1), follow("ann", "bob", 1), follow("cy", "dee", 1)], partition=1)
    cluster.run(50)
    asked = [command("request", 1, id=name, user="ann", feed=name) for name in ("buy-again", "follows")]
    cluster.send(asked, partition=0)
    cluster.run(200)
    assert not cluster.lists()
    cluster.nodes["b"].is_paused = False
    cluster.settle()
    assert ids(answer(cluster, "buy-again")) == ["tea"]
    assert "dee" in ids(answer(cluster, "follows")) and "bob" not in ids(answer(cluster, "follows"))


def test_live_events_do_not_wait_for_a_stuck_worker_and_requests_only_so_long():
    cluster = started("a", "b", kafka__patience_seconds=3)
    user = next(name for name in map(str, range(9)) if cluster.nodes["a"].worker.replica.owns(name))

    def now(item):
        return {"type": "purchase", "user": user, "item": item, "time": cluster.now}

    for partition in range(4):
        cluster.send([now("first")], partition)
    cluster.settle()
    cluster.nodes["b"].is_paused = True
    cluster.send([now("stuck")], partition=1)
    cluster.run(100)
    cluster.send([now("tea"), {"type": "request", "id": "q", "user": user, "time": cluster.now}], partition=0)
    cluster.run(60)
    assert "tea" in ids(cluster.lists()[-1]) and not cluster.lists()[-1].request
    cluster.run(200)
    assert "tea" in ids(answer(cluster, "q"))


@pytest.mark.parametrize("workers, skew_days", [("a", 0), ("ab", 1.01)])
def test_a_backlog_is_taken_in_time_order(workers, skew_days):
    cluster, times = started(*workers), []
    cluster.nodes["a"].worker.context.watcher.applied = lambda batch, *_: times.extend(
        batch.rows["time"][batch.rows["kind"] == 0].tolist()
    )
    events = two_tastes(users=200, baskets=4)
    events.insert(100, {"type": "item", "item": "i1", "time": cluster.now})  # undated, so years ahead of the rest
    for node in cluster.nodes.values():
        node.is_paused = True
    cluster.send(events)
    cluster.run(100)
    for node in cluster.nodes.values():
        node.is_paused = False
        cluster.run(30)
    cluster.settle()
    assert len(times) == 1600
    assert (np.maximum.accumulate(times) - times).max() <= skew_days * DAY_MS + 300_000


def test_the_clock_alone_changes_a_list_on_an_idle_stream():
    cluster = started("a", "b", models__products="top-pop", publish__recheck_hours=0.001)
    cluster.send({"type": "purchase", "user": "ann", "item": "tea", "time": cluster.now + at} for at in (0, 1))
    cluster.run(100)
    cluster.send({"type": "purchase", "user": user, "item": "jam", "time": cluster.now} for user in "uvw")
    cluster.run(100)
    assert [ids(one) for one in cluster.lists() if one.user == "ann"] == [["tea"]]
    cluster.run(300)
    assert [ids(one) for one in cluster.lists() if one.user == "ann"] == [["tea"], ["jam", "tea"]]


def test_a_paused_backfill_publishes_its_last_lists_and_expires_nothing():
    cluster = started("a", "b")
    cluster.send(buy(f"u{number}", "tea", 1) for number in range(10))
    cluster.run(1500)
    assert {one.user for one in cluster.lists()} == {f"u{number}" for number in range(10)}
    assert cluster.owner("u1").clock < day(1) + 2000


def test_a_backlog_puts_off_the_looks_that_only_time_calls_for():
    cluster, events = Cluster(overrides={"models.products": "top-pop"}), two_tastes(users=60)
    cluster.send(events)
    cluster.now += 1000
    cluster.start("a")
    cluster.settle()
    engine, newest = cluster.owner("u0"), {one.user: one for one in cluster.lists()}
    assert (
        len(cluster.lists())
        <= 60 * 8 + 60
        < len(feed(DurableEngine(None, cluster.overrides, publish=True), events)) / 2
    )
    assert all(engine._publisher.timers.states(user)["products"].due > engine.clock for user in engine.users())
    overdue = {one["user"] for one in events} - {one["user"] for one in events if one["time"] > engine.clock - DAY_MS}
    assert overdue and all(ids(newest[user]) == ids(engine.recommend(user)) for user in overdue)


def test_versions_never_fall_in_the_topic_as_owners_come_and_go():
    cluster, events = started("a", "b"), two_tastes(users=20, baskets=30)
    for at, change in enumerate([cluster.kill, cluster.start, cluster.stop, cluster.start, cluster.kill]):
        cluster.send(events[at * 240 : (at + 1) * 240])
        cluster.run(25)
        change("b")
    cluster.settle()
    for user in {one["user"] for one in events}:
        versions = [one.version for one in cluster.lists() if one.user == user]
        assert len(versions) > 5 and versions == sorted(versions) and versions[-1] < 2**53


def test_bad_messages_are_rejected_and_the_rest_of_them_taken():
    cluster = started("a", "b")
    good = json.dumps(buy("ann", "tea", 1)).encode()
    bodies = [b"\xff\xfe", good + b'\n{"type": "purchase", "user": "ann"}\n' + good, None, b'"' + b"\\" * 900_000]
    inputs = cluster.partition((cluster.topics.events, 3))
    for body in bodies:
        inputs.append(cluster.now, None, body)
        inputs.end += 1  # a transaction's marker
    cluster.settle()
    notices = [json.loads(record.value) for record in cluster.records(cluster.topics.rejected)]
    assert [(one["offset"], one["index"], one["reason"]) for one in notices] == [
        (0, 0, "bad_json"),
        (2, 1, "missing_field"),
        (4, 0, "empty"),
        (6, 0, "bad_json"),
    ]
    assert {(one["source"], one["partition"]) for one in notices} == {(cluster.topics.events, 3)}
    assert base64.b64decode(notices[0]["original_base64"]) == bodies[0]
    assert notices[1]["original"] == '{"type": "purchase", "user": "ann"}' and notices[3]["cut_from_bytes"] == 900_001
    assert purchases(cluster) == {2} and cluster.owner("ann").counters.rejected == 4
    cluster.run(100)
    assert cluster.reported[inputs.place] == inputs.end


def test_a_shops_own_topic_is_read_once_it_exists():
    cluster = started("a", "b", kafka__inputs={"orders": {"type": "purchase", "columns": {"user": "customer"}}})
    cluster.counts["orders"] = 7
    for partition in range(7):
        cluster.partition(("orders", partition)).append(cluster.now, None, b'{"customer": "ann", "item": "tea"}')
    cluster.run(600)
    assert cluster.owner("ann").describe("ann")["purchases"] == 7


def test_a_segment_topic_is_read_as_it_is_and_what_it_skips_is_no_reject():
    cluster = started("a", kafka__inputs={"segment": {}})
    cluster.counts["segment"] = 1
    call = {"type": "track", "messageId": "m", "userId": "ann", "properties": {"products": [{"sku": 1}, {"sku": 2}]}}
    bodies = [json.dumps(call | {"event": name}).encode() for name in ("Cart Viewed", *["Order Completed"] * 2)]
    for body in (None, *bodies):
        cluster.partition(("segment", 0)).append(cluster.now, None, body)
    cluster.run(600)
    assert cluster.owner("ann").describe("ann")["purchases"] == 2
    assert not cluster.records(cluster.topics.rejected)


def test_retention_stops_a_worker_only_if_it_took_unread_events():
    cluster = started("a")
    inputs = cluster.partition((cluster.topics.events, 2))
    cluster.send([buy("ann", "tea", 1)] * 3, partition=2)
    cluster.settle()
    cluster.stop("a")
    inputs.delete_before(3)
    cluster.start("a")
    cluster.settle()
    cluster.send([buy("ann", "tea", 1)] * 3, partition=2)
    inputs.delete_before(5)
    with pytest.raises(ClusterError, match=r"removed 2 messages .* partition 2 .*skip_lost_input"):
        cluster.settle()
    cluster.kill("a")
    cluster.start("a", {"kafka.skip_lost_input": True})
    cluster.settle()
    assert purchases(cluster) == {4}


def test_more_partitions_stop_a_worker_until_they_are_acknowledged():
    cluster = started("a")
    cluster.counts[cluster.topics.events] = 6
    cluster.send([buy("ann", "tea", 1)], partition=5)
    with pytest.raises(ClusterError, match=r"changed from 4 to 6.*kafka.partitions=6"):
        cluster.run(2000)
    cluster.kill("a")
    cluster.start("a", {"kafka.partitions": 6})
    cluster.settle()
    assert cluster.owner("ann").describe("ann")["purchases"] == 1


def test_a_lost_journal_is_never_skipped():
    cluster = started("a")
    cluster.send(two_tastes(users=20))
    cluster.settle()
    cluster.stop("a")
    cluster.partition((cluster.topics.journal, 0)).delete_before(2)
    cluster.start("b")
    with pytest.raises(ClusterError, match="cannot restore"):
        cluster.settle()


def test_a_folder_of_another_cluster_is_refused():
    first, second = started("a"), started("a", seed=1)
    first.stop("a")
    second.disks["b"] = first.disks["a"]
    second.start("b")
    with pytest.raises(ClusterError, match="not of the cluster"):
        second.run(5)


def test_a_cluster_is_founded_on_one_partition_only_if_that_is_asked_for():
    (cluster := Cluster(partitions=1)).start("a")
    with pytest.raises(ClusterError, match=r"has one partition.*kafka.partitions=1"):
        cluster.run(5)
    cluster.start("a", {"kafka.partitions": 1})
    cluster.settle()


def test_a_basket_in_one_message_does_not_wait_out_the_debounce():
    cluster = started("a", "b", models__products="top-pop")
    lines = {user: [buy(user, item, 0) | {"time": cluster.now} for item in ("tea", "jam")] for user in ("ann", "bob")}
    cluster.send(lines["bob"])
    cluster.partition((cluster.topics.events, 1)).append(cluster.now, None, json.dumps(lines["ann"]).encode())
    cluster.run(15)
    assert [(one.user, len(one.items)) for one in cluster.lists()] == [("ann", 2)]
    cluster.settle()
    assert [one.user for one in cluster.lists()] == ["ann", "bob"]


def test_a_restore_reads_no_more_after_a_longer_log():
    cluster, reads = started("a", kafka__snapshot_mb=0.01, purchases__history=100, models__products="top-pop"), []
    for _ in range(2):
        for _ in range(len(reads) * 40 + 8):
            cluster.send(follow(f"u{at % 7}", "x", 0, ("follow", "unfollow")[at // 7 % 2]) for at in range(280))
            cluster.send(buy(f"u{at}", "tea", 0) for at in range(7))
            cluster.run(60)
        cluster.kill("a")
        cluster.compact()
        del cluster.disks["a"]
        node = cluster.start("a")
        cluster.settle()
        reads.append(node.bytes_read)
    snapshot = ClusterMetadata.read(node.worker.context).snapshot.blob.size
    written = node.worker.replica.progress.journal_state.size
    assert purchases(cluster) == {392}
    assert reads[-1] < 2.2 * snapshot < snapshot + written  # a snapshot, and at most as much of the journal


def test_an_erased_user_leaves_every_topic_and_disk():
    cluster, name = started("a", "b", refit__min_events=50), "very-private-person"
    events = [buy(name, f"i{at}", at) for at in range(5)] + [follow("u1", name, 1), follow(name, "u2", 1)]
    cluster.send(in_order([*events, follow("u3", "u2", 2), *two_tastes(users=20, baskets=2)]))
    cluster.settle()
    cluster.compacted.add(cluster.topics.recommendations)

    def holders():
        cluster.compact()
        held = {topic: [(one.key, one.value) for one in cluster.records(topic)] for topic in cluster.topics[1:]}
        held |= {folder: list(disk.values.items()) for folder, disk in cluster.disks.items()}
        return {
            place for place, pairs in held.items() for pair in pairs if name.encode() in b"".join(filter(None, pair))
        }

    assert holders() >= {cluster.topics.recommendations, cluster.topics.journal, cluster.topics.changelog, "a", "b"}
    cluster.send([command("erase", 70, user=name)])
    cluster.run(400)
    assert {one.feed for one in cluster.lists() if one.model == "erased"} >= {"products", "follows"}
    assert holders() == set()
    cluster.disks.clear()
    for worker in "ab":
        cluster.kill(worker)
    cluster.start("c")
    cluster.settle()
    assert [cluster.owner(user).describe(user)["purchases"] for user in (name, "u1")] == [0, 4]


def test_a_replayed_state_founds_a_cluster_with_no_gap_and_no_double_count():
    cluster, events = Cluster(), two_tastes(users=40)
    exported = [one for one in events if one["time"] < day(30)]
    feed(host := DurableEngine(None, {"purchases.window_days": 20}), exported)
    host.engine.close_baskets()
    host.commit()
    cluster.disks["a"].values = host.store.values
    cluster.send(one for one in events if one["time"] >= day(20))  # the topic reaches back into the export
    cluster.now += 1000
    founder = cluster.start("a", {"kafka.since": format_time(day(30)), "purchases.window_days": 20})
    founder.fault = 4, cluster.die
    cluster.start("b")
    cluster.run(30)
    cluster.start("a", {"purchases.window_days": 20})
    cluster.settle()
    cluster.send([buy("u0", "late", 1)])
    cluster.settle()
    assert cluster.faults["kill"] == 1 and purchases(cluster) == {len(events) + 1}
    assert [cluster.owner(f"u{at}").describe(f"u{at}")["purchases"] for at in range(40)] == [17] + [16] * 39
    assert cluster.nodes["b"].worker.context.settings.purchases.window_days == 20


def test_a_refit_reaches_every_worker_with_intervals_pooled_over_all_shoppers():
    def pairs(engine):
        table = engine._domains["products"].model._intervals.items.arrays
        return float(table.pairs["weight"].sum())

    cluster, events = started("a", "b", refit__min_events=10**6), devices(users=90)
    cluster.send(events)
    cluster.settle()
    (alone := trained(events).engine).close_baskets()
    engines = [node.worker.replica.engine for node in cluster.nodes.values()]
    assert all(pairs(engine) < 0.7 * pairs(alone) for engine in engines)
    cluster.send([command("refit", 120)])
    cluster.settle()
    assert [pairs(engine) for engine in engines] == pytest.approx([pairs(alone)] * 2, rel=0.02)
