"""Sends messages on behalf of many threads at once, each of which learns what became of its own."""

from collections.abc import Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from tiderec.errors import ClusterError
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka.confluent import PRODUCER
from tiderec.stream.kafka.connection import connect
from tiderec.stream.kafka.transport import Place

_TIMEOUT_MS = 30_000


class Poster:
    def __init__(self, kafka: Kafka) -> None:
        reported = {"delivery.timeout.ms": _TIMEOUT_MS, "delivery.report.only.error": False}
        self._connect = partial(connect, Producer, kafka, PRODUCER | reported)
        self._producer = self._connect()

    def post(self, messages: Sequence[tuple[str, bytes, bytes]]) -> dict[Place, int]:
        """Takes topics, keys and values. Returns the offset after the last in each place, once Kafka has them all."""
        reports = SimpleQueue[tuple[Any, Any]]()
        ends = dict[Place, int]()
        producer = self._producer
        try:
            for topic, key, value in messages:
                _produce(producer, topic, key, value, reports)
            for _ in messages:
                error, message = _next(producer, reports)
                if error:
                    raise KafkaException(error)
                ends[message.topic(), message.partition()] = message.offset() + 1
        except KafkaException as error:
            cause = error.args[0]
            if producer is self._producer and (cause.code() == KafkaError._MSG_TIMED_OUT or cause.fatal()):
                self._producer = self._connect()  # that one may be stuck
            raise ClusterError(f"Kafka may have taken only some of the events: {cause.str()}") from None
        return ends


def _produce(producer: Any, topic: str, key: bytes, value: bytes, reports: SimpleQueue) -> None:
    while True:
        try:
            return producer.produce(topic, value, key, on_delivery=lambda *report: reports.put(report))
        except BufferError:
            producer.poll(0.05)


def _next(producer: Any, reports: SimpleQueue) -> tuple[Any, Any]:
    while True:
        try:
            return reports.get_nowait()
        except Empty:
            producer.poll(0.005)
