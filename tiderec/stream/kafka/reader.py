"""The worker's reader of partitions, on librdkafka."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from tiderec.errors import ClusterError
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka.connection import connect, discard, group_id, note_wait, raise_if_final
from tiderec.stream.kafka.packing import decompress
from tiderec.stream.kafka.topics import Topics
from tiderec.stream.kafka.transport import OffsetGoneError, Place, Record

LATEST = OFFSET_END
"""As an offset to read from."""

_SILENCE_SECONDS = 15.0
_WATCH_SECONDS = 0.1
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
_UNREADABLE = KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED

log = logging.getLogger(__name__)


class ConfluentReader:
    """A consumer that is stuck looks like one with nothing to read. So a silent partition is asked for its end again.

    If even that brings nothing, the consumer is replaced by one that goes on from the same offsets.
    """

    def __init__(
        self, kafka: Kafka, check_patience: Callable[[], None] = lambda: None, wake: Callable[[], None] = lambda: None
    ) -> None:
        self._kafka = kafka
        self._check_patience = check_patience
        self._wake = wake
        self._watcher = ThreadPoolExecutor(1, "watcher")
        self._watched: Future | None = None  # the next message, which the watcher's thread is waiting for
        self._is_wanted = False  # it has been polled without waiting since it was last watched
        self._internal = Topics.of(kafka).internal
        self.consumer = self._connect()
        self._offsets: dict[Place, int] = {}  # of the next record in each place
        self._held: set[Place] = set()
        self._silent: set[Place] = set()  # since the last check
        self._asked: set[Place] = set()  # for their ends, at the last check
        self._checked_at = time.monotonic()

    def _connect(self) -> Any:
        return connect(Consumer, self._kafka, _CONSUMER | {"group.id": group_id(self._kafka)})  # it never joins

    def assign(self, offsets: Mapping[Place, int]) -> None:
        self._end_watch()
        self.hold(())
        self.consumer.assign([TopicPartition(*place, offset) for place, offset in offsets.items()])
        self._offsets = dict(offsets)
        self._silent = set()

    def hold(self, places: Collection[Place]) -> None:
        if stop := set(places) - self._held:
            self.consumer.pause([TopicPartition(*place) for place in stop])
        if go := self._held - set(places):
            self.consumer.resume([TopicPartition(*place) for place in go])
        self._held = set(places)
        self._silent -= self._held

    def watch(self) -> None:
        """Has `wake` called when a message comes. librdkafka cannot wait on several consumers, so a thread does."""
        if self._is_wanted and self._offsets and self._watched is None:
            self._watched = self._watcher.submit(self.consumer.poll, _WATCH_SECONDS)
            self._watched.add_done_callback(lambda _: self._wake())
        self._is_wanted = False

    def _end_watch(self) -> Any:
        """Returns the message that the watcher has found, if any."""
        watched = self._watched
        self._watched = None
        return watched.result() if watched else None

    def _first(self, wait_seconds: float) -> Any:
        self._is_wanted = not wait_seconds
        if self._watched is None:
            return self.consumer.poll(wait_seconds)
        return self._end_watch() if wait_seconds or self._watched.done() else None

    def poll(self, most: int, wait_seconds: float) -> list[Record]:
        """Waits only for the first message, which `consume` cannot do."""
        if (first := self._first(wait_seconds)) is None:
            self._check_patience()
            self._check_silence()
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
            elif error.code() in _UNREADABLE:
                raise ClusterError(f"cannot read {place[0]}: {error.str()}")  # librdkafka would skip it
            else:
                raise_if_final(error)
                note_wait(error.str())
        if len(records) == most:
            self._wake()
        latest = {record.place: record for record in records}
        self._offsets |= {place: last.offset + (not last.is_end) for place, last in latest.items()}
        self._silent -= latest.keys()
        return records + self._ends(latest)

    def _ends(self, latest: Mapping[Place, Record]) -> list[Record]:
        """Returns end marks for the partitions that have been read to their end.

        librdkafka tells of an end only after a fetch that brings nothing, which a steady stream never has.
        """
        return [
            Record(place, last.offset + 1, is_end=True)
            for place, last in latest.items()
            if not last.is_end
            and self.consumer.get_watermark_offsets(TopicPartition(*place), cached=True)[1] == last.offset + 1
        ]

    def _check_silence(self) -> None:
        if time.monotonic() - self._checked_at < _SILENCE_SECONDS:
            return
        self._checked_at = time.monotonic()
        silent = self._silent
        held = self._held
        if silent:
            self._end_watch()
            self.hold(())
            if silent & self._asked:
                log.info("replacing a consumer that has been silent")
                discard(self.consumer)
                self.consumer = self._connect()
            self.assign(self._offsets)
            self.hold(held)
        self._asked = silent
        self._silent = self._offsets.keys() - held

    def close(self) -> None:
        self._watcher.shutdown()
        self.consumer.close()
