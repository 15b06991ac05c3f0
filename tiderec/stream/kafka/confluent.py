"""The worker's transport, on librdkafka."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from tiderec.errors import ClusterError
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka.connection import connect, note_wait, raise_if_final
from tiderec.stream.kafka.packing import compress, decompress
from tiderec.stream.kafka.topics import MAX_MESSAGE_BYTES, Topics
from tiderec.stream.kafka.transport import OffsetGoneError, Place, Record
from tiderec.stream.kafka.watchdog import Watchdog

Result = TypeVar("Result")

LATEST = OFFSET_END
"""As an offset to read from."""

_TRY_SECONDS = 2.0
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
_CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 20,
    "fetch.queue.backoff.ms": 10,
    "max.partition.fetch.bytes": 2**19,
    "queued.max.messages.kbytes": 2**15,
}

log = logging.getLogger(__name__)


def group_id(kafka: Kafka) -> str:
    return f"{kafka.prefix}.workers"


class ConfluentLog:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka, self._internal = kafka, Topics.of(kafka).internal
        self._failure: str | None = None
        self._watchdog = Watchdog(kafka, [Topics.of(kafka).events, *self._internal])
        self.give_up_at = math.inf
        producer = PRODUCER | {"on_delivery": self._undelivered}
        self._public = connect(Producer, kafka, producer | {"allow.auto.create.topics": not kafka.create_topics})
        self._private = connect(Producer, kafka, producer)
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
        else:  # stopping would let one request stop every worker in turn
            log.error("a message was not published: %s", advice)

    def check_patience(self) -> None:
        """For every loop that waits."""
        self._watchdog.check()
        if time.monotonic() > self.give_up_at:
            raise ClusterError(f"no answer from Kafka at {self._kafka.brokers}; the next start goes on from here")

    def _insist(self, ask: Callable[[], Result]) -> Result:
        while True:
            try:
                return ask()
            except KafkaException as error:
                raise_if_final(error.args[0])
                note_wait(error.args[0].str())
                self.poll()
                self.check_patience()
                time.sleep(0.2)

    def partitions(self, topic: str, is_needed: bool = True) -> int:
        is_unchecked = topic in self._internal and not self._kafka.create_topics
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
            log.error("a message for %s was not published: it is over %d bytes", topic, MAX_MESSAGE_BYTES)

    def flush(self) -> None:
        while self._public.flush(_TRY_SECONDS) + self._private.flush(_TRY_SECONDS):
            note_wait("it has not confirmed what was sent")
            self.check_patience()
        self.poll()

    def poll(self) -> None:
        try:
            self._public.poll(0)
            self._private.poll(0)
        except KafkaException as error:
            self._failure = f"cannot send to Kafka: {error.args[0].str()}"
        if self._failure:
            raise ClusterError(self._failure)
        self._watchdog.check()

    def reader(self, name: str) -> "ConfluentReader":
        if name not in self._readers:
            self._readers[name] = ConfluentReader(self._kafka, self.check_patience)
        return self._readers[name]

    def close(self) -> None:
        self._watchdog.close()
        for producer in (self._public, self._private):
            producer.purge()
        for reader in self._readers.values():
            reader.close()


class ConfluentReader:
    def __init__(self, kafka: Kafka, check_patience: Callable[[], None] = lambda: None) -> None:
        self.consumer = connect(Consumer, kafka, _CONSUMER | {"group.id": group_id(kafka)})  # it never joins
        self._check_patience = check_patience
        self._internal = Topics.of(kafka).internal
        self._held: set[Place] = set()

    def assign(self, offsets: Mapping[Place, int]) -> None:
        self.hold(())
        self.consumer.assign([TopicPartition(*place, offset) for place, offset in offsets.items()])

    def hold(self, places: Collection[Place]) -> None:
        if stop := set(places) - self._held:
            self.consumer.pause([TopicPartition(*place) for place in stop])
        if go := self._held - set(places):
            self.consumer.resume([TopicPartition(*place) for place in go])
        self._held = set(places)

    def poll(self, most: int, wait_seconds: float) -> list[Record]:
        """Waits only for the first message, which `consume` cannot do."""
        if (first := self.consumer.poll(wait_seconds)) is None:
            self._check_patience()
            return []
        records = []
        for message in [first, *self.consumer.consume(most - 1, 0)]:
            place = message.topic(), message.partition()
            if (error := message.error()) is None:
                value = message.value()
                if value and place[0] in self._internal:
                    value = decompress(value)
                records.append(Record(place, message.offset(), message.timestamp()[1], message.key(), value))
            elif error.code() == KafkaError._PARTITION_EOF:
                records.append(Record(place, message.offset(), is_end=True))
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise OffsetGoneError(error.str())
            elif error.code() in (KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED):
                raise ClusterError(f"cannot read {place[0]}: {error.str()}")  # librdkafka would skip it
            else:
                raise_if_final(error)
                note_wait(error.str())
        return records + self._ends(records)

    def _ends(self, records: list[Record]) -> list[Record]:
        """librdkafka tells of an end only after a fetch that brings nothing, which a steady stream never has."""
        return [
            Record(place, last.offset + 1, is_end=True)
            for place, last in {record.place: record for record in records}.items()
            if not last.is_end
            and self.consumer.get_watermark_offsets(TopicPartition(*place), cached=True)[1] == last.offset + 1
        ]

    def close(self) -> None:
        self.consumer.close()
