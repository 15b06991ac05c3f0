"""The events that `router` has sent to this worker's partitions, and what the worker tells the others of them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.engine import Engine
from tiderec.engine.persons import none_remote
from tiderec.engine.routed import EVENT_ID
from tiderec.schema.batch import Batch, counts_by_kind
from tiderec.schema.events import Event
from tiderec.state.routed import ITEM_SUM, joined
from tiderec.stream.kafka.packing import fits
from tiderec.stream.kafka.transport import OffsetGoneError, read
from tiderec.workers.cluster.changelog import Changelog, Window
from tiderec.workers.cluster.context import Context, Steps
from tiderec.workers.cluster.finder import Finder
from tiderec.workers.cluster.guard import Guard, Piece, SetAside
from tiderec.workers.cluster.journal import Events, Sums, append
from tiderec.workers.cluster.partitions import partitions_of

_SUMS_AN_ENTRY = 50_000


class Inbox:
    def __init__(self, context: Context, guard: Guard, partition_count: int, owned: Mapping[int, int]) -> None:
        """`owned` has the journal position from which each partition is ours."""
        self._context = context
        self._guard = guard
        self._partition_count = partition_count
        self._owned = owned
        markers = {partition: Changelog(context, partition).marker for partition in owned}
        self.windows = {one: (marker and marker.routed.get(one)) or Window() for one, marker in markers.items()}
        self._summed = dict(owned)  # the positions that our sums have reached
        self.finder = Finder(context, "routed")
        self.overtaken: list[Events] = []  # with routed events whose owner changed on their way
        self.moved_browsing: list[Event] = []  # views and carts that have gone to another person, and only we hold

    def catch_up(self) -> Steps[None]:
        """Recalls the latest views and carts that earlier owners have dealt with."""
        for partition, window in self.windows.items():
            if window.end:
                with suppress(OffsetGoneError):  # retention has just taken them
                    yield from self._recall_window(partition, window)

    def _recall_window(self, partition: int, window: Window) -> Steps[None]:
        context = self._context
        place = context.topics.routed, partition
        reader = context.log.reader("bulk")
        for records in read(reader, place, max(window.start, *context.log.starts([place]))):
            values = [record.value for record in records if record.value and record.offset < window.end]
            if values:
                self._recall(Batch.concat(Batch.from_bytes(context.unpack(value, bytes)) for value in values))
            if records and records[-1].offset >= window.end:
                break
            yield
        reader.assign({})

    def _recall(self, events: Batch) -> None:
        size = events.rows.nbytes + events.text.nbytes
        self._guard.change("recalling views and carts", partial(Engine.recall, events=events), size)

    def take(self, offset: int, entry: Events, set_aside: SetAside) -> None:
        """Takes in all of an entry but its batch, which comes first."""
        if entry.recalled:
            self._recall(Batch.from_bytes(entry.recalled))
        pieces = []
        for partition, is_new in self._count(entry).items():
            if partition in self._owned and self._owned[partition] <= offset:
                events = self._find(partition, entry, is_new)
                events = self._without_moved(events, partition, offset)
                pieces += [Piece(events, events.to_bytes(), set_aside)] if len(events) else []
        if pieces:
            self._guard.apply(pieces, none_remote, Engine.take_routed)

    def _count(self, entry: Events) -> dict[int, Array]:
        """Counts the entry's routed events, as every worker does. Returns which ids are new, by partition."""
        if not entry.counts:
            return {}
        ids = np.frombuffer(b"".join(routed.ids for routed in entry.routed.values()), EVENT_ID)
        is_new = np.ones(len(ids), bool)

        def count(engine: Engine) -> None:
            is_new[:] = engine.count_routed(entry.counts, ids)

        self._guard.change("counting routed events", count, ids.nbytes)
        stops = np.cumsum([len(routed.ids) // EVENT_ID.itemsize for routed in entry.routed.values()], dtype=int)
        return dict(zip(entry.routed, np.split(is_new, stops), strict=False))

    def _find(self, partition: int, entry: Events, is_new: Array) -> Batch:
        """Returns the entry's events for one partition, less those whose ids have come before."""
        routed = entry.routed[partition]
        if (message := self.finder.find(partition, routed, entry.name.encode())) is None:
            return Batch.of([])
        events = Batch.from_bytes(self._context.unpack(message, bytes))
        enough = max(self._context.settings.purchases.views // self._partition_count, 1)
        self.windows[partition] = self.windows[partition].extended(routed.end, len(events), enough)
        is_kept = np.ones(len(events), bool)
        is_kept[events.have_ids()] = is_new
        events.rows["id"] = 0
        return events[is_kept]

    def _without_moved(self, events: Batch, partition: int, offset: int) -> Batch:
        """Leaves out the events that a sign-in has given to another partition on their way. They go to the journal."""
        owned, is_kept = self._guard.engine.sign_ins.resolved(events)
        has_moved = is_kept & (partitions_of(owned, self._partition_count) != partition)
        if has_moved.any():
            moved = events[has_moved]
            counted = {kind: -count for kind, count in counts_by_kind(moved).items()}
            now = self._context.now_ms()
            self.overtaken.append(Events(moved.to_bytes(), now, now, counts=counted, moved_from=(partition, offset)))
        return events[is_kept & ~has_moved]

    def pass_on(self) -> None:
        """Puts in the journal whatever has come to belong to another partition."""
        context = self._context
        now = context.now_ms()
        for entry in self.overtaken:
            append(context, entry)
        for packed in _packed(context, Batch.of(self.moved_browsing)) if self.moved_browsing else ():
            append(context, Events(b"", now, now, recalled=packed))
        self.overtaken.clear()
        self.moved_browsing.clear()

    def send_sums(self, position: int) -> None:
        """Sends the sums of the events since the last checkpoint. Only the last entry says that they are complete."""
        starts = {partition: start for partition, start in self._summed.items() if start < position}
        ends = dict.fromkeys(starts, position)
        pending = self._guard.engine.sums
        sums = joined(np.concatenate([np.zeros(0, ITEM_SUM), *pending]))
        for first in range(0, len(sums), _SUMS_AN_ENTRY):
            last = first + _SUMS_AN_ENTRY
            append(self._context, Sums(sums[first:last].tobytes(), starts, ends if last >= len(sums) else starts))
        self._summed |= ends
        pending.clear()


def _packed(context: Context, events: Batch) -> Iterator[bytes]:
    """Packs events, and halves them until each part fits in a message."""
    if fits(context.settings.kafka, packed := events.to_bytes()):
        yield packed
    else:
        yield from _packed(context, events[: len(events) // 2])
        yield from _packed(context, events[len(events) // 2 :])
