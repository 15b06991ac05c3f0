"""A group and a reader for a worker whose partitions and events are handed to it by another runtime's consumer.

That consumer starts from offsets of its own, and after a crash or a rebalance it may be behind or ahead of the
journal. So what it repeats is dropped, and what it leaves out is read from Kafka directly.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from threading import Event
from typing import Any, cast

from tiderec.stream.kafka.transport import Log, Place, Reader, Record

_MOST_OFFERED = 10_000  # for each partition
_MOST_OFFERED_BYTES = 4096  # of one message; a larger one is left out, and so memory is bounded
_LULL_SECONDS = 0.5


class Relay:
    """Passes input and partitions from another runtime to a worker.

    `offer`, `grant` and `revoke` are for the other runtime's thread.
    """

    def __init__(self) -> None:
        self.offered: defaultdict[Place, deque[Record]] = defaultdict(lambda: deque(maxlen=_MOST_OFFERED))
        self._partitions: frozenset[int] | None = None
        self._handed_over = Event()
        self._handed_over.set()
        self._has_told = False  # the worker, of any partitions
        self._wake: Callable[[], None] = lambda: None

    def offer(self, record: Record) -> None:
        if len(record.value or b"") <= _MOST_OFFERED_BYTES:
            self.offered[record.place].append(record)
        self._wake()

    def grant(self, partitions: frozenset[int]) -> None:
        self._partitions = partitions

    def revoke(self) -> Event:
        """Takes the partitions away. Returns an event that is set once the worker has saved."""
        if self._has_told:
            self._handed_over = Event()
            self._has_told = False
        self._partitions = None
        return self._handed_over

    def poll(self, on_revoke: Callable[[], None], on_lost: Callable[[], None]) -> frozenset[int] | None:
        if not (handed_over := self._handed_over).is_set():
            on_revoke()
            handed_over.set()
            return None
        self._has_told = self._partitions is not None
        return self._partitions

    def report(self, offsets: Mapping[Place, int]) -> None:
        """The other runtime commits its own."""

    def leave(self) -> None:
        """The other runtime leaves its group as it stops."""

    def wrap(self, log: Log) -> Log:
        self._wake = log.wake
        return cast(Log, _RelayedLog(log, RelayReader(self.offered, log)))


class _RelayedLog:
    def __init__(self, log: Log, inputs: Reader) -> None:
        self._log = log
        self._inputs = inputs

    def reader(self, name: str) -> Reader:
        return self._inputs if name == "inputs" else self._log.reader(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)


class RelayReader:
    def __init__(self, offered: Mapping[Place, deque[Record]], log: Log) -> None:
        self._offered = offered
        self._log = log
        self._reader = log.reader("inputs")
        self._offsets: dict[Place, int] = {}
        self._direct: set[Place] = set()
        self._held: Collection[Place] = ()
        self._checked_at = 0.0
        self._checked = dict[Place, int]()

    def assign(self, offsets: Mapping[Place, int]) -> None:
        self._offsets = dict(offsets)
        self._held = ()
        self._checked = {}
        self._read_directly(set(offsets))

    def hold(self, places: Collection[Place]) -> None:
        self._held = places
        self._reader.hold(self._direct.intersection(places))

    def _read_directly(self, places: set[Place]) -> None:
        self._direct = places
        self._reader.assign({place: self._offsets[place] for place in places})

    def poll(self, most: int, wait_seconds: float) -> list[Record]:
        records = self._reader.poll(most, 0) if self._direct else []
        for record in records:
            self._offsets[record.place] = record.offset + (not record.is_end)
        # A place goes back to the other consumer at its end, if that consumer brings it at all.
        direct = self._direct - {record.place for record in records if record.is_end and record.place in self._offered}
        for place in self._offsets.keys() - self._direct - set(self._held):
            if not self._take_offered(place, records):
                direct.add(place)
        if (direct := direct | self._stalled()) != self._direct:
            self._read_directly(direct)
        return records

    def _take_offered(self, place: Place, records: list[Record]) -> bool:
        """Takes the offered records in order, and returns False if it comes to a gap."""
        offered = self._offered[place]
        first = self._offsets[place]
        for _ in range(len(offered)):
            record = offered.popleft()
            if record.offset > self._offsets[place]:
                return False
            if record.offset == self._offsets[place]:
                records.append(record)
                self._offsets[place] += 1
        if self._offsets[place] > first:
            records.append(Record(place, self._offsets[place], is_end=True))
        return True

    def _stalled(self) -> set[Place]:
        """The places where messages that were there at the last check have still not been offered."""
        if time.monotonic() - self._checked_at < _LULL_SECONDS or not self._offsets:
            return set()
        stalled = {place for place, end in self._checked.items() if self._offsets[place] < end}
        self._checked = dict(zip(self._offsets, self._log.ends(list(self._offsets)), strict=True))
        self._checked_at = time.monotonic()
        return stalled
