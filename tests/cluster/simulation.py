"""Kafka in memory, with compaction, retention, a clock and faults, under the real worker loop.

Everything is drawn from one seed. A fault strikes at a call that a worker makes to Kafka or to its store, so it
can land between any two steps of a checkpoint.
"""

import random
from bisect import bisect_left
from collections import Counter, defaultdict
from concurrent.futures import Future

import msgspec
from kafka.partitioner.default import murmur2

from tiderec.schema import configuration
from tiderec.schema.events import Event, parse_event
from tiderec.schema.lists import Recommendations
from tiderec.state.store import MemoryStore
from tiderec.stream.codec import encode
from tiderec.stream.kafka.packing import compress
from tiderec.stream.kafka.topics import Topics
from tiderec.stream.kafka.transport import BY_KEY, OffsetGoneError, Record, key_of_event
from tiderec.workers.cluster.context import VERSIONS, Context
from tiderec.workers.cluster.worker import Worker

WALL_MS = 1_800_000_000_000
STEP_MS = 10


class Killed(BaseException):
    pass


class Partition:
    def __init__(self, place):
        self.place, self.records, self.start, self.end = place, [], 0, 0

    def append(self, sent_ms, key, value):
        self.records.append(Record(self.place, self.end, sent_ms, key, value))
        self.end += 1

    def after(self, offset, most):
        at = bisect_left(self.records, offset, key=lambda record: record.offset)
        return self.records[at : at + most]

    def compact(self, tombstones_before):
        newest = {record.key: record for record in self.records}
        self.records = [
            record
            for record in self.records
            if newest[record.key] is record and (record.value is not None or record.sent_ms >= tombstones_before)
        ]

    def delete_before(self, offset):
        self.start, self.records = offset, self.after(offset, len(self.records))


class Reader:
    def __init__(self, node):
        self._node, self._offsets, self._told, self._held = node, {}, {}, ()

    def assign(self, offsets):
        self._offsets, self._told, self._held = dict(offsets), {}, ()

    def hold(self, places):
        self._held = places

    def poll(self, most, wait_seconds):
        cluster, records = self._node.cluster, []
        for place in cluster.draw.sample(list(self._offsets), len(self._offsets)):
            partition = cluster.partition(place)
            if not partition.start <= self._offsets[place] <= partition.end:
                raise OffsetGoneError(place)
            if place in self._held or cluster.draw.random() < 0.1:
                continue
            fetched = partition.after(self._offsets[place], cluster.draw.randint(1, min(most, cluster.fetch_size)))
            self._node.records_read += len(fetched)
            self._node.bytes_read += sum(len(record.value or b"") for record in fetched)
            records += fetched
            self._offsets[place] = fetched[-1].offset + 1 if fetched else partition.end
            if self._offsets[place] == partition.end != self._told.get(place):
                self._told[place] = partition.end
                records.append(Record(place, partition.end, is_end=True))
        return records


class Disk(MemoryStore):
    before_write = staticmethod(lambda: None)

    def write(self, changes, sync=True):
        self.before_write()
        super().write(changes)


class Node:
    """One run of a worker's process. It is that worker's log and group."""

    def __init__(self, cluster, name, disk, overrides, versions):
        self.cluster, self.name, self.disk = cluster, name, disk
        self.unsent, self._readers = [], {}
        self.records_read = self.bytes_read = 0
        self.fault = None  # how many more calls it makes first, and what then happens
        self.is_paused = self.is_expelled = False
        self.owned, disk.before_write = None, self._call
        run = f"{name}-{cluster.draw.getrandbits(32)}"
        context = Context(configuration.build(overrides), disk, self, lambda: cluster.now, run, versions)
        self.worker = Worker(context, overrides, Membership(self), cluster.in_background)

    def _call(self):
        if self.fault:
            calls, strike = self.fault
            self.fault = (calls - 1, strike) if calls else None
            if not calls:
                strike(self)

    def partitions(self, topic, is_needed=True):
        return self.cluster.counts.get(topic, 0)

    def starts(self, places):
        return [self.cluster.partition(place).start for place in places]

    def ends(self, places):
        return [self.cluster.partition(place).end for place in places]

    def send(self, topic, partition, key, value):
        assert key is not None or topic not in self.cluster.compacted
        if len(value or b"") >= 10**6 and topic != self.cluster.topics.recommendations:
            assert topic in self.cluster.topics.internal and len(compress(value)) < 10**6
        self.unsent.append((topic, partition, key, value))

    def deliver(self, share=1.0):
        """Each partition gets a beginning of what was sent to it, as from an idempotent producer."""
        unsent, self.unsent, stopped = self.unsent, [], set()
        for message in unsent:
            place = self.cluster.place(*message[:3])
            if place in stopped or (share < 1 and self.cluster.draw.random() >= share):
                stopped.add(place)
                self.unsent.append(message)
            else:
                self.cluster.partition(place).append(self.cluster.now, *message[2:])

    def flush(self):
        self._call()
        self.deliver()

    def poll(self):
        self.deliver(1.0 if self.cluster.draw.random() < 0.7 else 0.5)

    def wait(self):
        pass

    wake = wait

    def reader(self, name):
        return self._readers.setdefault(name, Reader(self))


class Membership:
    def __init__(self, node):
        self._node = node

    def poll(self, on_revoke, on_lost):
        node, cluster = self._node, self._node.cluster
        if node.is_expelled and node.owned is not None and cluster.draw.random() < 0.7:
            return node.owned  # it has yet to find out
        if node.is_expelled:
            on_lost()
            node.is_expelled, node.owned = False, None
        if node not in cluster.members:
            cluster.members.append(node)
        count, at = cluster.counts[cluster.topics.events], cluster.members.index(node)
        due = frozenset(range(at, count, len(cluster.members)))
        if node.owned and node.owned - due:
            on_revoke()
        taken = {one for other in cluster.members if other is not node for one in other.owned or ()}
        node.owned = due - taken
        return node.owned

    def report(self, offsets):
        self._node.cluster.reported |= offsets

    def leave(self):
        self._node.cluster.expel(self._node)


class Cluster:
    def __init__(self, seed=0, overrides=None, partitions=4, fetch_size=40):
        self.draw, self.now, self.fetch_size = random.Random(seed), WALL_MS, fetch_size
        self.overrides = {"kafka.checkpoint_seconds": 0.5, **(overrides or {})}
        self.topics = Topics.of(configuration.build(self.overrides).kafka)
        layout = self.topics.layout(partitions)
        self.counts = {topic: count for topic, (count, _) in layout.items()}
        self.compacted = set(self.topics.lasting)
        self._partitions, self.disks = {}, defaultdict(Disk)
        self.nodes, self.members, self.reported, self._fits = {}, [], {}, []
        self.faults = Counter()

    def partition(self, place):
        return self._partitions.get(place) or self._partitions.setdefault(place, Partition(place))

    def place(self, topic, partition, key):
        return topic, (murmur2(key) & 0x7FFFFFFF) % self.counts[topic] if partition == BY_KEY else partition

    def records(self, topic):
        return [record for at in range(self.counts[topic]) for record in self.partition((topic, at)).records]

    def lists(self):
        values = (record.value for record in self.records(self.topics.recommendations))
        return [msgspec.json.decode(value, type=Recommendations) for value in values if value]

    def send(self, events, partition=BY_KEY):
        for event in (one if isinstance(one, Event) else parse_event(one) for one in events):
            place = self.place(self.topics.events, partition, key_of_event(event))
            self.partition(place).append(self.now, None, encode(event))

    def load(self, old, disks):
        """Takes on the time and the topics of a fixture, and the folders of these workers."""
        self.now = old["now_ms"]
        for topic, partition, *message in old["records"]:
            self.partition((topic, partition)).append(*message)
        for name in disks:
            self.disks[name].values = old["disks"][name]

    def in_background(self, work):
        self._fits.append((self.now + 5 * STEP_MS, work, outcome := Future()))
        return outcome

    def compact(self, tombstone_ms=0):
        for (topic, _), partition in self._partitions.items():
            if topic in self.compacted:
                partition.compact(self.now - tombstone_ms)

    # Workers

    def start(self, name, overrides=None, versions=VERSIONS):
        self.nodes[name] = Node(self, name, self.disks[name], self.overrides | (overrides or {}), versions)
        return self.nodes[name]

    def stop(self, name, meanwhile=lambda: None):
        node = self.nodes[name]
        node.fault = None
        leaving = node.worker.leave()
        node.is_paused = True  # so that the others run without it
        for _ in leaving:
            meanwhile()
            self.run(1)
        self._remove(node)

    def kill(self, name):
        self.nodes[name].deliver(0.8)
        self._remove(self.nodes[name])
        self.faults["kill"] += 1

    def _remove(self, node):
        del self.nodes[node.name]
        node.fault = None
        node.worker.abandon()
        self.expel(node)

    def expel(self, node):
        node.is_expelled = True
        if node in self.members:
            self.members.remove(node)

    def die(self, node):
        raise Killed

    def stall(self, node, meanwhile=lambda: None):
        """The worker freezes where it is, with messages unsent, and wakes to go on after it has been replaced."""
        node.is_paused = True
        node.deliver(0.8)
        self.expel(node)
        for _ in range(self.draw.randint(5, 30)):
            meanwhile()
            self.run(4)
        node.is_paused = False
        self.faults["stall"] += 1

    def run(self, rounds):
        for _ in range(rounds):
            self.now += STEP_MS
            while self._fits and self._fits[0][0] <= self.now:
                _, work, outcome = self._fits.pop(0)
                outcome.set_result(work())
            for node in list(self.nodes.values()):
                if not node.is_paused and self.nodes.get(node.name) is node:
                    try:
                        node.worker.step()
                    except Killed:
                        self.kill(node.name)

    def is_settled(self):
        """Every worker has applied all of the input, and has nothing left to publish or save."""
        owned = Counter()
        for node in self.nodes.values():
            worker = node.worker
            if not worker.replica or node.is_expelled or node.unsent or self._fits:
                return False
            owned.update(list(worker.replica.owned))
            journal_state = worker.replica.progress.journal_state
            if worker.replica.is_dirty or any(
                journal_state.offset(at) != self.partition(at).end for at in worker.intake.order.ends
            ):
                return False
        return set(owned.values()) == {1} and len(owned) >= min(self.counts[self.topics.changelog], 4)

    def settle(self, limit=20_000):
        calm = 0
        for _ in range(limit):
            self.run(1)
            calm = calm + 1 if self.is_settled() else 0
            if calm == 40:
                return
        raise AssertionError("the cluster does not settle")

    def owner(self, user):
        [replica] = [node.worker.replica for node in self.nodes.values() if node.worker.replica.owns(user)]
        return replica.engine
