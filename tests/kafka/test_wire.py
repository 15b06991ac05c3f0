"""The worker's clients, with transactions, retention and size limits."""

import json
import random

import pytest
from confluent_kafka import Producer
from kafka import TopicPartition

from tests.kafka.brokers import until
from tests.kafka.workers import MODULES, Workers
from tests.worlds import buy, command
from tiderec.errors import ClusterError
from tiderec.stream.kafka.transport import OffsetGoneError, read


def read_all(log, place, start=0):
    """The messages, and the offset of the end."""
    *records, end = (record for records in read(log.reader("test"), place, start) for record in records)
    return [record.value for record in records], end.offset


def transactional(brokers):
    producer = Producer({"bootstrap.servers": brokers.address, "transactional.id": brokers.kafka.prefix})
    producer.init_transactions()
    return producer


def begin_with(producer, place, value):
    producer.begin_transaction()
    producer.produce(place[0], value, partition=place[1])
    producer.flush()


def test_a_reader_reaches_the_end_past_markers_and_stops_at_an_open_transaction(bare):
    place, log, producer = (bare.create("orders", 1), 0), bare.log, transactional(bare)
    begin_with(producer, place, b"committed")
    producer.commit_transaction()
    begin_with(producer, place, b"aborted")
    producer.abort_transaction()
    begin_with(producer, place, b"open")
    log.send(*place, None, b"plain")
    log.flush()
    assert read_all(log, place) == ([b"committed"], 4) and log.ends([place]) == [4]
    producer.abort_transaction()
    until(lambda: log.ends([place]) == [7])
    assert read_all(log, place, 4) == ([b"plain"], 7)


def test_a_reader_does_not_skip_what_retention_took(bare):
    place, log = (bare.create("orders", 1), 0), bare.log
    for value in (b"a", b"b", b"c"):
        log.send(*place, None, value)
    log.flush()
    with bare.admin() as client:
        client.delete_records({TopicPartition(*place): 2})
    assert log.starts([place]) == [2] and read_all(log, place, 2) == ([b"c"], 3)
    with pytest.raises(OffsetGoneError):
        read_all(log, place, 1)


def test_under_the_usual_size_limit_a_large_list_is_rejected_and_large_state_is_fatal(bare):
    log, lists, journal = bare.log, bare.create("recommendations", 1), bare.create("journal", 1)
    rejected = bare.create("rejected", 1)
    for size in (1, 2**21, 2):
        log.send(lists, 0, b"key", bytes(size))
    log.flush()
    assert [len(record.value) for record in bare.records(lists)] == [1, 2]
    [notice] = [json.loads(record.value) for record in bare.records(rejected)]
    assert (notice["source"], notice["reason"], notice["original"]) == (lists, "too_long", "key")
    assert "max.message.bytes" in notice["message"]
    log.send(journal, 0, b"key", random.Random(0).randbytes(2**21))
    with pytest.raises(ClusterError, match=r"raise its max\.message\.bytes"):
        log.flush()


@pytest.mark.parametrize("module", MODULES)
def test_a_worker_sets_up_its_topics_and_reads_only_committed_events(bare, tmp_path, module):
    workers, place = Workers(bare, tmp_path, module), (bare.topics.events, 0)
    workers.start("a")
    producer = transactional(bare)
    workers.until(lambda: workers.owns("a", 4))

    def ask(name):
        request = command("request", 2, id=name, user="ann", feed="buy-again")
        bare.log.send(*place, None, json.dumps(request))
        bare.log.flush()
        workers.until(lambda: workers.answered([request]))
        return {item["id"] for one in workers.lists() if one["request"] == name for item in one["items"]}

    assert ask("first") == set()
    begin_with(producer, place, json.dumps(buy("ann", "aborted", 1)))
    producer.abort_transaction()
    begin_with(producer, place, json.dumps(buy("ann", "committed", 1)))
    producer.commit_transaction()
    assert ask("second") == {"committed"}
    workers.end("a")
