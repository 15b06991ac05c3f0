"""The worker's transport, on librdkafka."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from threading import Event
from typing import Any, TypeVar

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError, KafkaException, Producer, TopicPartition

from tiderec.errors import ClusterError
from tiderec.schema.settings import Kafka
from tiderec.stream.codec import Reject
from tiderec.stream.kafka.connection import connect, note_wait, raise_if_final
from tiderec.stream.kafka.notices import notice
from tiderec.stream.kafka.packing import compress
from tiderec.stream.kafka.reader import ConfluentReader
from tiderec.stream.kafka.topics import MAX_MESSAGE_BYTES, Topics
from tiderec.stream.kafka.transport import Place
from tiderec.stream.kafka.watchdog import Watchdog

Result = TypeVar("Result")

_TRY_SECONDS = 2.0
_SHORTEST_WAIT_SECONDS = 0.005
_LONGEST_WAIT_SECONDS = 0.05
_FLUSH_SECONDS = 15.0
_MISSING_TOPIC_SECONDS = 15.0
PRODUCER = {
    "enable.idempotence": True,  # which keeps the order of a partition through retries
    "delivery.timeout.ms": 0,
    "delivery.report.only.error": True,
    "partitioner": "murmur2_random",
    "linger.ms": 0.5,
    "batch.size": 2**19,  # under any broker's limit, so only a single large message can be refused
    "message.max.bytes": MAX_MESSAGE_BYTES,
    "queue.buffering.max.kbytes": 2**18,
}

log = logging.getLogger(__name__)


class ConfluentLog:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._topics = Topics.of(kafka)
        self._internal = self._topics.internal
        self._failure: str | None = None
        self._watchdog = Watchdog(kafka, [self._topics.events, *self._internal])
        self.give_up_at = math.inf
        self.waited_at = self._flushed_at = time.monotonic()
        producer = PRODUCER | {"on_delivery": self._undelivered}
        self._public = connect(Producer, kafka, producer | {"allow.auto.create.topics": not kafka.create_topics})
        self._private = connect(Producer, kafka, producer)
        self._news = Event()
        self._sent_at = 0.0
        self._readers: dict[str, ConfluentReader] = {}
        self._asker = self.reader("offsets").consumer  # it never fetches, so no question queues behind a fetch

    def _undelivered(self, error: KafkaError, message: Any) -> None:
        topic = message.topic()
        if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
            self._failure = f"Kafka has refused a message for {topic}: {error.str()}"
            return
        advice = f"{len(message):,} bytes are too many for {topic}; raise its max.message.bytes"
        if topic in self._internal:
            self._failure = advice
        else:
            self._give_up_on(topic, message.key(), advice)

    def _give_up_on(self, topic: str, key: bytes | None, advice: str) -> None:
        """Says that a message is too large. Stopping would let one request stop every worker in turn."""
        log.error("a message was not published: %s", advice)
        if topic == self._topics.recommendations:
            reject = Reject(0, "too_long", f"a list was not published: {advice}", key or b"")
            self._public.produce(self._topics.rejected, notice(reject, topic), key)

    def check_patience(self) -> None:
        """Raises if Kafka has been waited for too long. Every loop that waits calls it."""
        self._watchdog.check()
        self.waited_at = time.monotonic()
        if self.waited_at > self.give_up_at:
            raise ClusterError(f"no answer from Kafka at {self._kafka.brokers}; the next start goes on from here")

    def _insist(self, ask: Callable[[], Result]) -> Result:
        began = time.monotonic()
        while True:
            try:
                return ask()
            except KafkaException as error:
                raise_if_final(error.args[0])
                note_wait(error.args[0].str())
                self._take_reports()
                self.check_patience()
                self._watchdog.check_wait(began)
                time.sleep(0.2)

    def partitions(self, topic: str, is_needed: bool = True) -> int:
        is_unchecked = topic in self._topics.lasting and not self._kafka.create_topics
        if is_unchecked and not self._describe(self._private, topic).partitions:
            log.warning("the topic %s does not exist; if the broker creates it unasked, have it compacted", topic)
        deadline = None
        while True:
            found = self._describe(self._public, topic)
            if found.partitions:
                return len(found.partitions)
            if found.error:
                raise_if_final(found.error)
            if not is_needed:
                return 0
            deadline = deadline or time.monotonic() + _MISSING_TOPIC_SECONDS
            if time.monotonic() > deadline:
                raise ClusterError(f"there is no topic {topic}; create it as docs/tasks/kafka.md describes")
            self.check_patience()
            time.sleep(0.2)

    def _describe(self, producer: Any, topic: str) -> Any:
        return self._insist(lambda: producer.list_topics(topic, _TRY_SECONDS)).topics[topic]

    def starts(self, places: Sequence[Place]) -> list[int]:
        return self._insist(lambda: self._offsets(places, OFFSET_BEGINNING))

    def ends(self, places: Sequence[Place]) -> list[int]:
        return self._insist(lambda: self._offsets(places, OFFSET_END))

    def _offsets(self, places: Sequence[Place], which: int) -> list[int]:
        """The protocol takes the two logical offsets in place of a time, and answers for many partitions at once."""
        self._asker.poll(0)  # hands over its log lines
        try:
            answers = self._asker.offsets_for_times([TopicPartition(*place, which) for place in places], _TRY_SECONDS)
            if failed := [answer for answer in answers if answer.error or answer.offset < 0]:
                raise KafkaException(failed[0].error or KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
        except KafkaException:
            for topic in {topic for topic, _ in places}:  # a leader may have moved
                self._asker.list_topics(topic, _TRY_SECONDS)
            raise
        offsets = {(answer.topic, answer.partition): answer.offset for answer in answers}
        return [offsets[place] for place in places]

    def send(self, topic: str, partition: int, key: bytes | None, value: bytes | None) -> None:
        """What other people read is not compressed, so that they need no codec."""
        if topic != self._topics.questions:
            self._sent_at = time.monotonic()
        try:
            if topic in self._internal:
                self._private.produce(topic, value and compress(value), key, partition)
            else:
                self._public.produce(topic, value, key, partition)
        except BufferError:
            self.flush()
            self.send(topic, partition, key, value)
        except KafkaException as error:
            cause = error.args[0]
            if cause.code() != KafkaError.MSG_SIZE_TOO_LARGE or topic in self._internal:
                raise ClusterError(f"cannot send to {topic}: {cause.str()}") from None
            self._give_up_on(topic, key, f"it is over {MAX_MESSAGE_BYTES:,} bytes")

    def flush(self) -> None:
        moved_at = time.monotonic()
        before = math.inf
        while left := self._public.flush(_TRY_SECONDS) + self._private.flush(_TRY_SECONDS):
            if left < before:
                moved_at = time.monotonic()
            before = left
            note_wait("it has not confirmed what was sent")
            self.check_patience()
            self._watchdog.check_wait(moved_at)
        self._flushed_at = time.monotonic()
        self._take_reports()

    def poll(self) -> None:
        """Takes delivery reports.

        It also flushes now and then, since that is what finds out a producer that is stuck.
        """
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self.flush()
        self._take_reports()

    def _take_reports(self) -> None:
        try:
            self._public.poll(0)
            self._private.poll(0)
        except KafkaException as error:
            self._failure = f"cannot send to Kafka: {error.args[0].str()}"
        if self._failure:
            raise ClusterError(self._failure)
        self._watchdog.check()

    def wait(self) -> None:
        """The longer the worker has had nothing to write, the longer it waits."""
        if not self._news.is_set():
            for reader in self._readers.values():
                reader.watch()
            quiet_seconds = time.monotonic() - self._sent_at
            self._news.wait(min(max(quiet_seconds / 10, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS))
        self._news.clear()

    def wake(self) -> None:
        if not self._news.is_set():
            self._news.set()

    def reader(self, name: str) -> ConfluentReader:
        if name not in self._readers:
            self._readers[name] = ConfluentReader(self._kafka, self.check_patience, self.wake)
        return self._readers[name]

    def close(self) -> None:
        self._watchdog.close()
        for producer in (self._public, self._private):
            producer.purge()
        for reader in self._readers.values():
            reader.close()
