"""Membership of the workers' consumer group, on librdkafka."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from tiderec.schema.settings import Kafka
from tiderec.stream.kafka.connection import connect, discard, group_id, raise_if_final
from tiderec.stream.kafka.topics import Topics
from tiderec.stream.kafka.transport import Place

_WAKING_SECONDS = 1.0
_JOINING_SECONDS = 60.0  # and three sessions, after which a consumer that has not got in is taken to be stuck

log = logging.getLogger(__name__)


class ConfluentGroup:
    """Membership of the consumer group.

    It fetches nothing, since the journal and not the group says where each partition is to be read from.
    """

    def __init__(self, kafka: Kafka) -> None:
        session_ms = round(kafka.session_seconds * 1000)
        properties = {
            "group.id": group_id(kafka),
            "enable.auto.commit": False,
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": 250,  # members learn of each round of a rebalance by a heartbeat
            "max.poll.interval.ms": max(session_ms, 600_000),
        }
        self._connect = partial(connect, Consumer, kafka, properties)
        self._consumer = self._connect()
        self._member_at = time.monotonic()  # when it last had an assignment
        self._topic = Topics.of(kafka).events
        self._partitions: frozenset[int] | None = None
        self._on_revoke: Callable[[], None] = lambda: None
        self._on_lost = self._on_revoke
        self._has_joined = False
        self._closing: Thread | None = None
        self._polled_at = time.monotonic()
        self._session_seconds = kafka.session_seconds
        self._reported: Mapping[Place, int] = {}

    def _if_current(self, callback: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
        """A consumer that has been discarded may still call back."""
        return lambda consumer, partitions: callback(consumer, partitions) if consumer is self._consumer else None

    def _assigned(self, consumer: Any, partitions: list[Any]) -> None:
        consumer.incremental_assign([TopicPartition(self._topic, one.partition, OFFSET_END) for one in partitions])
        consumer.pause(partitions)
        self._reported = {}
        self._partitions = frozenset(one.partition for one in partitions) | (self._partitions or frozenset())

    def _revoked(self, _: Any, partitions: list[Any]) -> None:
        self._on_revoke()
        self._partitions = (self._partitions or frozenset()) - {one.partition for one in partitions}

    def _lost(self, *_: Any) -> None:
        self._on_lost()
        self._partitions = None

    def poll(self, on_revoke: Callable[[], None], on_lost: Callable[[], None]) -> frozenset[int] | None:
        self._on_revoke = on_revoke
        self._on_lost = on_lost
        if not self._has_joined:
            self._has_joined = True
            self._polled_at = time.monotonic()
            self._consumer.subscribe([self._topic], *map(self._if_current, (self._assigned, self._revoked, self._lost)))
        # After a pause, librdkafka needs a moment to notice that the session has ended.
        may_have_slept = time.monotonic() - self._polled_at > self._session_seconds / 2
        message = self._consumer.poll(_WAKING_SECONDS if may_have_slept else 0)
        if message is not None and (error := message.error()):
            raise_if_final(error)
        self._polled_at = time.monotonic()
        if self._partitions is not None or may_have_slept:
            self._member_at = self._polled_at
        elif self._polled_at - self._member_at > _JOINING_SECONDS + 3 * self._session_seconds:
            self._start_over()
        return self._partitions

    def _start_over(self) -> None:
        log.warning("still not in the consumer group; trying a new consumer")
        discard(self._consumer)
        self._consumer = self._connect()
        self._has_joined = False
        self._member_at = time.monotonic()

    def report(self, offsets: Mapping[Place, int]) -> None:
        is_news = offsets != self._reported
        self._reported = offsets
        if is_news:
            with suppress(KafkaException):
                self._consumer.commit(offsets=[TopicPartition(*place, offset) for place, offset in offsets.items()])

    def leave(self) -> None:
        self._on_revoke = self._on_lost = lambda: None
        self._closing = self._closing or discard(self._consumer)

    def close(self) -> None:
        self.leave()
        if self._closing:
            self._closing.join(_JOINING_SECONDS)
