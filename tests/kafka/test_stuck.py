"""A client that is stuck while Kafka is well gets replaced, or stops its worker. Here they are stuck on purpose."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.kafka.apache import HOST, free_ports
from tests.kafka.brokers import until
from tiderec.errors import ClusterError
from tiderec.stream.kafka import group, reader, watchdog
from tiderec.workers.cluster import process


def nowhere():
    return {"bootstrap.servers": f"{HOST}:{free_ports(1)[0]}", "log_level": 0}


def test_a_reader_that_is_stuck_goes_on_from_where_it_was_and_an_idle_one_is_kept(brokers, monkeypatch):
    monkeypatch.setattr(reader, "_SILENCE_SECONDS", 2)
    place, values, ends = (brokers.topics.events, 0), [], []
    one = brokers.log.reader("stuck")
    first = one.consumer

    def read():
        for record in one.poll(100, 0.1):
            (ends if record.is_end else values).append(record.value)
        return values

    def send(value):
        brokers.log.send(*place, None, value)
        brokers.log.flush()

    send(b"1")
    one.assign({place: 0})
    until(lambda: read() and len(ends) >= 4)
    assert one.consumer is first
    first.close()
    one.consumer = Consumer(nowhere() | {"group.id": "none"})
    one.consumer.assign([TopicPartition(*place, 1)])
    send(b"2")
    until(lambda: len(read()) > 1)
    assert values == [b"1", b"2"]


def test_a_member_that_cannot_get_in_is_replaced(brokers):
    with closing(member := group.ConfluentGroup(brokers.kafka)):
        member._consumer.close()
        member._consumer = Consumer(nowhere() | {"group.id": "none"})
        member._member_at -= 1000
        assert until(lambda: member.poll(lambda: None, lambda: None)) == {0, 1, 2, 3}


def test_a_producer_that_is_stuck_stops_the_worker_which_is_then_not_alive(brokers, tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "_STUCK_SECONDS", 3)
    overrides = {f"kafka.{name}": value for name, value in brokers.options.items()} | {"state": str(tmp_path)}
    with process.Process(overrides) as running:
        running.worker.context.log._private = Producer(nowhere())
        assert running.is_alive
        with monkeypatch.context() as frozen:
            frozen.setattr(process, "_FROZEN_SECONDS", 0)
            assert not running.is_alive
        with pytest.raises(ClusterError, match="still stuck"):
            running.run()
        assert not running.is_alive
