"""The little that a worker asks of Kafka. librdkafka provides it, Faust a part of it, and the tests simulate it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Protocol

import msgspec

from tiderec.schema.events import Event

Place = tuple[str, int]
"""A topic and a partition."""

BY_KEY = -1
"""As a partition: the murmur2 hash of the key decides."""


class Record(msgspec.Struct, gc=False):
    place: Place
    offset: int
    sent_ms: int = 0
    key: bytes | None = None
    value: bytes | None = None
    is_end: bool = False  # no message, but word that there is none before `offset` left to read


class OffsetGoneError(Exception):
    """What a reader was to read next is no longer in Kafka."""


class Reader(Protocol):
    def assign(self, offsets: Mapping[Place, int]) -> None:
        """Starts afresh at these offsets. Each place then has a record with `is_end` whenever it is read to its end."""

    def poll(self, most: int, wait_seconds: float) -> list[Record]: ...

    def hold(self, places: Collection[Place]) -> None:
        """Stops fetching from these places, and fetches from all others."""


class Log(Protocol):
    """What a worker needs of Kafka. Every call waits out an outage."""

    def partitions(self, topic: str, is_needed: bool = True) -> int:
        """A missing topic that is not needed has none."""

    def starts(self, places: Sequence[Place]) -> list[int]: ...

    def ends(self, places: Sequence[Place]) -> list[int]: ...

    def send(self, topic: str, partition: int, key: bytes | None, value: bytes | None) -> None: ...

    def flush(self) -> None:
        """Returns once all that was sent is safely in Kafka, or raises."""

    def poll(self) -> None:
        """Raises if something that was sent has been refused."""

    def wait(self) -> None:
        """Waits a moment, but only until `wake` is called or a reader that has been polled since last time has more."""

    def wake(self) -> None:
        """Ends the wait that is under way, or else the next one. Any thread may call it."""

    def reader(self, name: str) -> Reader:
        """The same one for the same name."""


class Group(Protocol):
    """Membership of the consumer group, which shares out the partitions of the events topic."""

    def poll(self, on_revoke: Callable[[], None], on_lost: Callable[[], None]) -> frozenset[int] | None:
        """Our partitions, or None while that is open.

        `on_revoke` is called before some go to another member, and `on_lost` if they may have gone already.
        """

    def report(self, offsets: Mapping[Place, int]) -> None:
        """Commits offsets, for tools that show a group's lag. No worker reads them."""

    def leave(self) -> None:
        """Lets the others have our partitions."""


def read(reader: Reader, place: Place, offset: int) -> Iterator[list[Record]]:
    """From the offset to the end, which is the last record. A list may be empty, so the caller is never held up."""
    reader.assign({place: offset})
    while True:
        records = reader.poll(2000, 0.02)
        end = next((at for at, record in enumerate(records) if record.is_end), None)
        if end is not None:
            reader.assign({})
            yield records[: end + 1]
            return
        yield records


def key_of_event(event: Event) -> bytes:
    """Keeps each user's events in order, and each item's."""
    return (event.user or event.item or event.type).encode()
