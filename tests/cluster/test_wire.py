"""The real clients, on logs as Kafka keeps them and the mock cluster does not."""

import json
import random
import time

import pytest
from confluent_kafka import Producer

from tests.cluster.workers import Workers
from tests.worlds import buy, command
from tiderec.errors import ClusterError
from tiderec.stream.kafka.topics import ensure_topics
from tiderec.stream.kafka.transport import OffsetGoneError, read

PLACE = "topic", 0


@pytest.fixture
def partition(double):
    return double.create(PLACE[0], 1).partitions[0]


def read_all(log, start=0):
    """The offsets of the messages, and that of the end."""
    *records, end = (record for records in read(log.reader("test"), PLACE, start) for record in records)
    return [record.offset for record in records], end.offset


def test_a_reader_reaches_the_end_past_markers_and_stops_at_an_open_transaction(doubled, partition):
    for transaction, commits in ((1, True), (2, False)):
        partition.write(b"a", b"b", transaction=transaction)
        partition.conclude(transaction, commits)
    partition.write(b"c", transaction=3)
    partition.write(b"d")
    assert read_all(doubled.log) == ([0, 1], 6) and doubled.log.ends([PLACE]) == [6]
    partition.conclude(3, commits=False)
    assert read_all(doubled.log, 6) == ([7], 9) and doubled.log.ends([PLACE]) == [9]


def test_a_reader_crosses_what_compaction_leaves_but_not_what_retention_took(doubled, partition):
    for size in (1, 1, 400_000, 400_000, 2**20 - 100, 1, 1):  # so that fetches end in the middle of a batch
        partition.write(bytes(size))
    partition.clean(0, 2)
    partition.clean(5, 7)
    assert read_all(doubled.log) == ([2, 3, 4], 7)
    partition.start = 3
    assert doubled.log.starts([PLACE]) == [3]
    with pytest.raises(OffsetGoneError):
        read_all(doubled.log, 2)


def test_under_the_usual_size_limit_a_large_list_is_left_out_and_large_state_is_fatal(double, doubled):
    log, topics = doubled.log, doubled.topics
    for topic in (topics.recommendations, topics.journal):
        double.create(topic, 1)
    for size in (1, 2**21, 2):
        log.send(topics.recommendations, 0, b"key", bytes(size))
    log.flush()
    assert [len(record.value) for record in doubled.records(topics.recommendations)] == [1, 2]
    log.send(topics.journal, 0, b"key", random.Random(0).randbytes(2**21))
    with pytest.raises(ClusterError, match=r"raise its max\.message\.bytes"):
        log.flush()


def test_events_are_stamped_on_arrival_so_that_retention_spares_a_backfill(doubled):
    ensure_topics(doubled.kafka, [doubled.topics.events])
    began_ms, producer = time.time_ns() // 10**6, Producer({"bootstrap.servers": doubled.address})
    producer.produce(doubled.topics.events, b"{}", timestamp=1_500_000_000_000)
    producer.flush(10)
    [record] = doubled.records(doubled.topics.events)
    assert record.sent_ms >= began_ms


@pytest.mark.parametrize("module", ["tiderec", "tests.cluster.faust_app"])
def test_a_worker_sets_up_a_new_broker_and_reads_only_committed_events(double, doubled, tmp_path, module):
    double.lag, workers = 0.1, Workers(doubled, tmp_path, module)
    workers.start("a")
    workers.until(lambda: workers.owns("a", 4))
    inputs = double.topics[doubled.topics.events].partitions[0]

    def ask(name):
        request = command("request", 2, id=name, user="ann", feed="buy-again")
        inputs.write(json.dumps(request).encode())
        workers.until(lambda: workers.answered([request]))
        return {item["id"] for one in workers.lists() if one["request"] == name for item in one["items"]}

    assert ask("first") == set()
    for transaction, item in ((1, "aborted"), (2, "committed")):
        inputs.write(json.dumps(buy("ann", item, 1)).encode(), transaction=transaction)
        inputs.conclude(transaction, commits=item == "committed")
    assert ask("second") == {"committed"}
    workers.end("a")
