"""The one order in which every worker applies events, and the rule by which all agree on what counts."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import msgspec

from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.stream.kafka.transport import OffsetGoneError, Place
from tiderec.workers.cluster.context import Context, GoneError
from tiderec.workers.cluster.metadata import Blob, ClusterMetadata

_ENTRIES_A_READ = 16


class Mark(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """How far a partition of the input has been taken in. The rest is of the message that waits, else of the last."""

    offset: int
    time: int = 0
    sent_ms: int = 0
    asks: bool = False  # it holds a request


class Routed(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Between which offsets a partition of the `routed` topic has a message, and the ids of the events in it."""

    start: int
    end: int
    ids: bytes  # of EVENT_ID


class Events(msgspec.Struct, tag=True):
    """The events between `starts` and `marks`."""

    batch: bytes
    stamp_ms: int
    sent_ms: int  # of the oldest
    starts: dict[Place, int | None] = {}  # None for a partition that has never been read
    marks: dict[Place, Mark] = {}
    rejected: int = 0
    baskets: list[str] = []  # the users whose events came together in one message, so that no more are awaited
    routed: dict[int, Routed] = {}  # by partition, the events that are left out of the batch
    name: str = ""  # the key of their messages
    counts: dict[int, int] = {}  # by kind, how many events are to be counted besides the batch's
    moved_from: tuple[int, int] | None = None  # the partition that the batch had been routed to, and by which entry
    recalled: bytes = b""  # views and carts that have changed hands, and that only one worker had


class Sums(msgspec.Struct, tag=True):
    """What the events that were routed to some partitions, between these positions, add to each item's counts."""

    sums: bytes  # of ITEM_SUM
    starts: dict[int, int]
    ends: dict[int, int]


class Weights(msgspec.Struct, tag=True):
    """What the owner of these partitions has learned from its users."""

    weights: dict[str, bytes]
    partitions: list[int]


class Saved(msgspec.Struct, tag=True):
    """The changelog holds these partitions as of this position."""

    partitions: list[int]
    position: int


class Fitted(msgspec.Struct, tag=True):
    """A refit takes effect here."""

    family: str
    blob: Blob
    began: int  # the position of its inputs


class Configured(msgspec.Struct, tag=True):
    """These learning settings take effect here."""

    settings: dict[str, Any]


_RETIRED = "Question", "Reply", "Ready", "TotalsAsked", "TotalsGiven", "AudienceAsked", "AudiencePart"
"""The tags under which earlier releases put questions in the journal. Such an entry is passed over."""

Entry = Events | Sums | Weights | Saved | Fitted | Configured
_Readable = reduce(or_, (msgspec.defstruct(tag, [], tag=True) for tag in _RETIRED), Entry)


class JournalState(msgspec.Struct):
    """What follows from the journal up to `position`, and so is the same on every worker."""

    position: int = 0
    size: int = 0  # in bytes
    stamp_ms: int = 0  # the latest
    marks: dict[Place, Mark] = {}
    saved: dict[int, int] = {}  # by partition, the position of its latest checkpoint
    summed: dict[int, int] = {}  # by partition that has had routed events, the position that their sums reach
    moved: dict[int, int] = {}  # by partition, the latest entry whose routed events have been sent on from there

    def admit(self, entry: Entry) -> bool:
        """An entry counts only if it starts where the journal has got to, so nothing counts twice, whoever sends it."""
        if isinstance(entry, Events):
            if any(self.offset(place) != start for place, start in entry.starts.items()):
                return False
            if entry.moved_from:
                partition, offset = entry.moved_from
                if offset <= self.moved.get(partition, -1):
                    return False
                self.moved[partition] = offset
            self.marks |= entry.marks
            self.stamp_ms = max(self.stamp_ms, entry.stamp_ms)
            self.summed |= {one: 0 for one in entry.routed if one not in self.summed}
        elif isinstance(entry, Sums):
            if any(start < self.summed.get(one, 0) for one, start in entry.starts.items()):
                return False
            self.summed |= entry.ends
        elif isinstance(entry, Saved):
            self.saved |= {one: max(self.saved.get(one, 0), entry.position) for one in entry.partitions}
        return True

    def offset(self, place: Place) -> int | None:
        return self.marks[place].offset if place in self.marks else None


def append(context: Context, entry: Entry) -> bytes:
    """Returns its key. It is not waited for: an entry has happened when it is read back."""
    key = context.new_name().encode()
    context.log.send(context.topics.journal, 0, key, context.pack(entry))
    return key


def append_events(context: Context, events: Sequence[Event], rejected: int = 0) -> bytes:
    """Appends events that come from no partition of the input."""
    now = context.now_ms()
    return append(context, Events(Batch.of(events).to_bytes() if events else b"", now, now, rejected=rejected))


class Journal:
    """Reads on from a state, and keeps it up to date."""

    def __init__(self, context: Context, journal_state: JournalState, reader: str = "journal") -> None:
        self._context = context
        self.journal_state = journal_state
        self._reader = context.log.reader(reader)
        self._reader.assign({(context.topics.journal, 0): journal_state.position})
        self.is_at_end = False
        self.awaited: bytes | None = None  # the key of an entry of ours; None once it has been read

    def read(self, wait_seconds: float, stop: int | None = None) -> list[tuple[int, Entry]]:
        """The next entries that count, with their offsets. Once it has reached `stop`, it cannot go on."""
        journal_state = self.journal_state
        entries = []
        floor = None
        try:
            records = self._reader.poll(_ENTRIES_A_READ, wait_seconds)
        except OffsetGoneError:
            raise GoneError(f"the journal has no entry at {journal_state.position}") from None
        for record in records:
            if journal_state.position == stop:
                break
            if record.offset > journal_state.position:  # expired tombstones leave a gap too, but only above the floor
                floor = floor or ClusterMetadata.read(self._context).watermarks[-1]
                if journal_state.position < floor.journal:
                    raise GoneError(f"the journal has been trimmed beyond {journal_state.position}")
            if stop is not None and record.offset >= stop:
                journal_state.position = stop
                break
            self.is_at_end = record.is_end
            journal_state.position = record.offset + (not record.is_end)
            if record.value is not None:
                journal_state.size += len(record.value)
                self.awaited = None if record.key == self.awaited else self.awaited
                if journal_state.admit(entry := self._context.unpack(record.value, _Readable)):
                    entries.append((record.offset, entry))
        return entries
