"""Whatever happens to the workers, each event changes state once and each request is answered."""

import json
from collections import Counter, defaultdict

import msgspec
import pytest

from tests.cluster.simulation import Cluster
from tests.worlds import feed, ids, jumble
from tiderec.schema.batch import Batch
from tiderec.workers.cluster.journal import Entry, Events, JournalState
from tiderec.workers.durable import DurableEngine

USERS = [f"u{number}" for number in range(25)]
EAGER = {"kafka.snapshot_mb": 0.004, "kafka.checkpoint_seconds": 0.15, "publish.recheck_hours": 2400}


def stream(count, seed):
    """Events of every kind, whose outcome does not hang on the order of different users' events."""
    events = [one for one in jumble(count, seed) if one["type"] not in ("block", "erase")]
    for at, one in enumerate(events):
        if one["type"] == "request":
            one["id"] = f"q{at}"
        elif "id" in one:
            one["id"] = f"{one.get('user') or one.get('item')}-{one['type']}-{int(one['id'][1:]) % 10}"
    return events


def facts(engine, user):
    held = engine.describe(user)
    lines = [(line["time"], line["item"], line["quantity"]) for line in held.get("history", ())]
    return held["purchases"], lines, sorted(held["following"])


def assert_like(cluster, engine):
    assert {user: facts(cluster.owner(user), user) for user in USERS} == {user: facts(engine, user) for user in USERS}
    published = {(one.user, one.feed, tuple(ids(one))) for one in cluster.lists()}
    for user in USERS:
        watches = cluster.owner(user)._publisher.timers.states(user)
        assert "products" in watches or not facts(engine, user)[0]
        assert all((user, name, watch.published) in published for name, watch in watches.items() if watch.published)
    for node in cluster.nodes.values():
        counted = Counter(node.worker.replica.engine.counters.events)
        assert {**counted, "tick": 0} == {**engine.counters.events, "tick": 0}


def assert_like_a_replay(cluster, events):
    feed(straight := DurableEngine(None), events)
    assert_like(cluster, straight.engine)
    assert {one.request for one in cluster.lists()} - {None} == {e["id"] for e in events if e["type"] == "request"}


def assert_newest_last(records):
    """Compaction keeps each key's last message, so that must have the key's highest version."""
    versions = defaultdict(list)
    for record in records:
        if record.value:
            versions[record.key].append(json.loads(record.value)["version"])
    assert versions and not {key for key, some in versions.items() if some[-1] < max(some)}


def restart_from_kafka(cluster):
    """Throws every disk away."""
    for name in list(cluster.nodes):
        cluster.kill(name)
    cluster.disks.clear()
    cluster.compact()
    cluster.start("fresh")
    cluster.settle()


def storm(cluster, events, send):
    """Sends the events while workers are killed, frozen, stopped, wiped and started, and Kafka compacts."""
    draw, events = cluster.draw, list(events)

    def send_some():
        count = draw.randint(0, 12)
        send(events[:count])
        del events[:count]
        if draw.random() < 0.1:
            cluster.compact(tombstone_ms=draw.choice([0, 2000]))

    while events:
        send_some()
        name, roll = draw.choice("abc"), draw.random()
        if name not in cluster.nodes:
            if roll < 0.15:
                cluster.disks.pop(name, None)
            if roll < 0.5:
                cluster.start(name)
        elif roll < 0.1:
            cluster.nodes[name].fault = draw.randrange(8), cluster.die
        elif roll < 0.16:
            cluster.nodes[name].fault = draw.randrange(8), lambda node: cluster.stall(node, send_some)
        elif roll < 0.18:
            cluster.kill(name)
        elif roll < 0.2:
            cluster.stop(name)
        cluster.run(draw.randint(1, 12))
    for name in "ab":
        (cluster.nodes.get(name) or cluster.start(name)).fault = None
    if "c" in cluster.nodes:
        cluster.stop("c")
    cluster.settle()


@pytest.mark.parametrize("seed", range(3))
def test_a_storm_ends_like_a_straight_replay(seed):
    cluster, events = Cluster(seed, EAGER), stream(1200, seed)
    storm(cluster, events, cluster.send)
    assert cluster.faults.total() > 5
    assert_like_a_replay(cluster, events)
    restart_from_kafka(cluster)
    assert_like_a_replay(cluster, events)


class Witness:
    """Keeps the journal, which the cluster trims."""

    def __init__(self, cluster):
        self.values = []
        journal = cluster.partition((cluster.topics.journal, 0))
        append = journal.append
        journal.append = lambda sent_ms, key, value: (self.values.append(value), append(sent_ms, key, value))

    def batches(self):
        journal_state, entries = (
            JournalState(),
            (msgspec.msgpack.decode(value[1:], type=Entry) for value in self.values if value),
        )
        return [
            Batch.from_bytes(one.batch)
            for one in entries
            if journal_state.admit(one) and isinstance(one, Events) and one.batch
        ]


@pytest.mark.parametrize("seed", range(3, 5))
def test_a_storm_of_unkeyed_events_with_blocks_and_erasures(seed):
    """Kafka gives these no order, so the measure is a replay in the order that the journal gave them."""
    cluster, events = Cluster(seed, EAGER), jumble(1000, seed)
    witness = Witness(cluster)
    storm(cluster, events, lambda some: [cluster.send([one], cluster.draw.randrange(4)) for one in some])
    journalled = Batch.concat(witness.batches())
    taken = Counter((one.type, one.time, one.id) for one in journalled.events() if one.type != "tick")
    assert taken == Counter((one["type"], one["time"], one.get("id")) for one in events if one["type"] != "tick")
    (straight := DurableEngine(None)).engine.apply(journalled)
    assert_like(cluster, straight.engine)
    restart_from_kafka(cluster)
    assert_like(cluster, straight.engine)


@pytest.mark.parametrize("fault", ["die", "stall"])
@pytest.mark.parametrize("step", range(4), ids=["records", "markers", "tombstones", "store"])
def test_a_fault_at_each_step_of_a_checkpoint(step, fault):
    cluster, events = Cluster(step), stream(450, 1)
    first, _ = cluster.start("a"), cluster.start("b")
    cluster.send(events[:150])
    cluster.settle()
    cluster.send(events[150:300])
    later = iter(events[300:])

    def meanwhile():
        cluster.send(later)
        cluster.compact()

    first.fault = step, cluster.die if fault == "die" else lambda node: cluster.stall(node, meanwhile)
    while not cluster.faults:
        cluster.run(1)
    meanwhile()
    cluster.settle()
    assert_newest_last(cluster.records(cluster.topics.recommendations))
    assert_like_a_replay(cluster, events)
    restart_from_kafka(cluster)
    assert_like_a_replay(cluster, events)


def test_a_worker_that_sleeps_through_a_trim_takes_the_snapshot():
    cluster, events = Cluster(0, EAGER | {"kafka.partitions": 1}, partitions=1), stream(450, 1)
    _, spare = cluster.start("a"), cluster.start("spare")
    cluster.settle()
    spare.is_paused = True
    cluster.send(events)
    cluster.run(200)
    cluster.compact()
    assert cluster.records(cluster.topics.journal)[0].offset > spare.worker.replica.position
    spare.is_paused = False
    cluster.settle()
    assert_like_a_replay(cluster, events)
