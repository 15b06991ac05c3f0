"""What an application needs: to send events, and to read lists."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any, Self, TypeVar

import msgspec
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from tiderec.errors import ClusterError
from tiderec.schema import configuration
from tiderec.schema.events import Event
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Kafka
from tiderec.stream.codec import encode
from tiderec.stream.kafka import security
from tiderec.stream.kafka.admin import create_topic, explained
from tiderec.stream.kafka.topics import MAX_MESSAGE_BYTES, Topics
from tiderec.stream.kafka.transport import key_of_event
from tiderec.stream.messages import read_event

_MOST_UNSENT = 20_000
_FETCH_MS = 1000
_VERSIONS_KEPT = 1_000_000

Parsed = TypeVar("Parsed")


class _Versioned(msgspec.Struct):
    version: int


class KafkaClient:
    """Takes the `kafka` settings whole, or brokers and any others by name.

    with KafkaClient("localhost:9092") as client:
        client.send([{"type": "purchase", "user": "u7", "item": "printer-630"}])
        print(next(client.lists(user="u7")))
    """

    def __init__(self, kafka: Kafka | str, **options: Any) -> None:
        if isinstance(kafka, str):
            kafka = configuration.build(configuration.gather(flags={"kafka": {"brokers": kafka, **options}})).kafka
        self._kafka = kafka
        self._topics = Topics.of(kafka)
        self._options = security.for_kafka_python(kafka) | {"allow_auto_create_topics": not kafka.create_topics}

    @cached_property
    def _producer(self) -> KafkaProducer:
        if self._kafka.create_topics:
            create_topic(self._kafka, self._topics.events)
        tuning = {"linger_ms": 5, "batch_size": 2**17, "max_request_size": MAX_MESSAGE_BYTES, "metrics_enabled": False}
        return KafkaProducer(**self._options, **tuning)

    def send(self, events: Iterable[Event | Mapping[str, Any]]) -> int:
        """Returns how many there were, once Kafka has them all. An invalid event raises `EventError`."""
        count = 0
        unsent = []
        with explained(self._kafka, f"send to {self._topics.events}"):
            for one in events:
                event = one if isinstance(one, Event) else read_event(one, time.time_ns() // 10**6)
                unsent.append(self._producer.send(self._topics.events, encode(event), key_of_event(event)))
                count += 1
                if len(unsent) == _MOST_UNSENT:
                    self._confirm(unsent)
            self._confirm(unsent)
        return count

    def _confirm(self, unsent: list[Any]) -> None:
        self._producer.flush()
        for delivery in unsent:
            if delivery.failed():
                raise delivery.exception
        unsent.clear()

    def lists(
        self, user: str | None = None, feed: str | None = None, new: bool = False, idle_seconds: float | None = None
    ) -> Iterator[Recommendations]:
        """Each key's current list (unless `new`), then each list as it is published, but none older than one before.

        It ends once nothing has been published for `idle_seconds`.
        """
        topic = self._topics.recommendations
        newest = OrderedDict[bytes, tuple[int, int]]()
        if self._kafka.create_topics:
            create_topic(self._kafka, topic)
        # A fetch that waits at the end of one partition holds up the first from the next.
        options = self._options | {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 100}
        if idle_seconds is not None:
            options["consumer_timeout_ms"] = idle_seconds * 1000
        start = b"" if user is None else f"{user}|".encode()
        with explained(self._kafka, f"read {topic}"), closing(KafkaConsumer(**options)) as consumer:
            if not (partitions := consumer.partitions_for_topic(topic)):
                raise ClusterError(f"there is no topic {topic} at {self._kafka.brokers}; start a worker first")
            for message in _messages(consumer, [TopicPartition(topic, at) for at in sorted(partitions)], start, new):
                one = _read(message, Recommendations)
                is_wanted = user in (None, one.user) and feed in (None, one.feed)
                if is_wanted and _is_news(newest, message.key, one.version, hash(message.value)):
                    yield one

    def close(self) -> None:
        if "_producer" in vars(self):
            self._producer.close(timeout=5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _messages(consumer: KafkaConsumer, partitions: list[TopicPartition], start: bytes, new: bool) -> Iterator[Any]:
    """The lists whose keys begin with `start`. Only one partition's current lists are in memory at a time."""
    ends = consumer.end_offsets(partitions)
    for partition in () if new else partitions:
        ends |= consumer.end_offsets([partition])  # the caller may have been slow with the one before
        yield from _current(consumer, partition, ends[partition], start)
    consumer.assign(partitions)
    for partition, end in ends.items():
        consumer.seek(partition, end)
    yield from (one for one in consumer if one.value is not None and (one.key or b"").startswith(start))


def _current(consumer: KafkaConsumer, partition: TopicPartition, end: int, start: bytes) -> list[Any]:
    """For each key, the last list of the highest version, unless a tombstone has followed it."""
    consumer.assign([partition])
    consumer.seek_to_beginning(partition)
    current = dict[bytes, Any]()
    versions = dict[bytes, int]()
    while (position := consumer.position(partition, _FETCH_MS)) is None or position < end:
        for message in consumer.poll(_FETCH_MS).get(partition, ()):
            if message.offset >= end or not (key := message.key or b"").startswith(start):
                continue
            if message.value is None:
                current.pop(key, None)
            elif (version := _read(message, _Versioned).version) >= versions.get(key, version):
                current[key] = message
                versions[key] = version
    return list(current.values())


def _read(message: Any, kind: type[Parsed]) -> Parsed:
    try:
        return msgspec.json.decode(message.value, type=kind)
    except (ValueError, msgspec.DecodeError) as error:
        place = f"{message.topic} partition {message.partition} offset {message.offset}"
        raise ClusterError(f"{place} does not hold a list: {error}") from None


def _is_news(newest: OrderedDict[bytes, tuple[int, int]], key: bytes, version: int, digest: int) -> bool:
    """Answers to two requests may share a version, so only a lower one or an exact repeat is dropped."""
    before = newest.get(key, (-1, 0))
    if version < before[0] or before == (version, digest):
        return False
    newest[key] = version, digest
    newest.move_to_end(key)
    if len(newest) > _VERSIONS_KEPT:
        newest.popitem(last=False)
    return True
