"""Views are most of a shop's traffic, so beyond a sample of a fixed size they go to their visitor's owner alone.

A `Router` writes them to the owner's partition of the `views` topic, and the journal says only how far that partition
has got. The owner's `Inbox` takes them in at that point of the journal, and sends every worker their sums by item.
"""

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.engine import Engine
from tiderec.schema.batch import Batch
from tiderec.schema.events import DAY_MS, Event
from tiderec.schema.kinds import Kind
from tiderec.state.keys import keys_of
from tiderec.state.routed_views import VIEW_SUM, by_item
from tiderec.stream.kafka.packing import fits
from tiderec.stream.kafka.transport import OffsetGoneError, Record
from tiderec.workers.cluster.changelog import Changelog, Window
from tiderec.workers.cluster.context import Context, Steps
from tiderec.workers.cluster.guard import Guard
from tiderec.workers.cluster.journal import Events, Sums, append
from tiderec.workers.cluster.partitions import partitions_of

_COUNTED = b"counted"  # the key of views that are sent on after a sign-in, and whose sums have been taken
_MINUTE_MS = 60_000
_FIRST_PERIODS = 0.1  # over which a worker takes its first views to be spread
_VIEWS_AT_ONCE = 8192
_SUMS_AN_ENTRY = 50_000
_WAIT_SECONDS = 0.02


class Router:
    """Keeps the views of a sample of visitors for the journal. The heavier the traffic, the smaller their share.

    The sample is renewed in each period: a day of event time or a minute of the wall clock, whichever ends first. So a
    backlog gives a sample of each day, and a live stream is kept whole unless it is very heavy.
    """

    def __init__(self, context: Context, partition_count: int, share: float) -> None:
        """`share` is the part of the input that this worker reads. One that reads it all has nobody to spare."""
        self._context = context
        self._partition_count = partition_count
        self._sample = context.settings.kafka.sampled_views * share if share < 1 else math.inf
        self._recent_views = 0.0
        self._recent_periods = _FIRST_PERIODS  # in which those came. It tends to 1, as older views are forgotten
        self._clock = 0
        self._wall_ms = 0

    def fill(self, entry: Events, batch: Batch, engine: Engine) -> None:
        """Sends some of the batch's views to their owners, and puts all else in the entry."""
        chance = self._chance(np.count_nonzero(batch.rows["kind"] == Kind.VIEW.value).item(), engine.clock or 0)
        if chance < 1:
            owned, is_kept = engine.sign_ins.resolved(batch)
            people = keys_of(owned.text, owned.rows["user"])
            is_routed = engine.may_route(batch) & is_kept & ((people >> 24 & 0xFFFFFF) >= chance * 2**24)
            is_routed &= ~np.isin(people, people[batch.rows["kind"] == Kind.REQUEST.value])  # so they keep their order
            if is_routed.any():
                partitions = partitions_of(owned[is_routed], self._partition_count)
                entry.routed = _send(self._context, batch[is_routed], partitions, None)
                entry.routed_views = len(partitions)
                tick = Event("tick", batch.rows["time"][is_routed].max().item())  # moves the clock as they would have
                batch = Batch.concat([batch[~is_routed], Batch.of([tick])])
        entry.batch = batch.to_bytes()

    def _chance(self, views: int, clock: int) -> float:
        """Counts these views, and returns the chance that a visitor is in the sample."""
        wall_ms = self._context.now_ms()
        if self._clock:
            kept = math.exp(-max((clock - self._clock) / DAY_MS, (wall_ms - self._wall_ms) / _MINUTE_MS, 0))
            self._recent_views *= kept
            self._recent_periods = self._recent_periods * kept + 1 - kept
        self._recent_views += views
        self._clock = max(self._clock, clock)
        self._wall_ms = wall_ms
        return self._sample * self._recent_periods / self._recent_views if views else 1.0


def _send(context: Context, views: Batch, partitions: Array, key: bytes | None) -> dict[int, int]:
    """Writes each view to its partition, with nothing but its time, user and item. Returns where those now end."""
    rows = views.rows.copy()
    for field in ("id", "label", "detail", "currency"):
        rows[field] = 0
    rows["price"] = np.nan
    written = np.unique(partitions).tolist()
    for partition in written:
        for packed in _messages(context, Batch(rows[partitions == partition], views.text)):
            context.log.send(context.topics.views, partition, key, context.pack(packed))
    context.log.flush()
    return dict(zip(written, context.log.ends([(context.topics.views, one) for one in written]), strict=True))


def _messages(context: Context, views: Batch) -> Iterator[bytes]:
    """Packs views, and halves them until each part fits in a message."""
    if len(views) <= _VIEWS_AT_ONCE and fits(context.settings.kafka, packed := views.to_bytes()):
        yield packed
    else:
        yield from _messages(context, views[: len(views) // 2])
        yield from _messages(context, views[len(views) // 2 :])


class Inbox:
    """The routed views of a worker's own partitions."""

    def __init__(
        self, context: Context, guard: Guard, partition_count: int, owned: Collection[int], heard: dict[int, int]
    ) -> None:
        """`heard` has the offsets up to which the shared state holds each partition's views, and is kept up to date."""
        self._context = context
        self._guard = guard
        self._partition_count = partition_count
        self._heard = heard
        markers = {partition: Changelog(context, partition).marker for partition in owned}
        self.windows = {one: (marker and marker.views.get(one)) or Window() for one, marker in markers.items()}
        self._summed = {partition: window.end for partition, window in self.windows.items()}
        for partition, window in self.windows.items():
            heard[partition] = min(max(heard.get(partition, 0), window.start), window.end)
        self._reader_name = "views"
        self._fetched: dict[int, deque[Record]] | None = None  # until there is something to read
        self._sums: list[Array] = []
        self.moved: list[Batch] = []  # views whose owner has changed, and which are yet to be sent on

    def read_apart(self, reader_name: str) -> None:
        """Goes on with a reader of another name."""
        self._reader_name = reader_name
        self._fetched = None

    def catch_up(self) -> Steps[None]:
        """Takes in the latest views that earlier owners have dealt with."""
        for partition, window in self.windows.items():
            for views, _ in self._read(partition, window.end):
                self._take(views, partition, is_news=False)
                yield

    def take(self, ends: Mapping[int, int]) -> None:
        """Takes in the views of these partitions up to these offsets."""
        most = max(self._context.settings.purchases.views // self._partition_count, 1)
        for partition, end in ends.items():
            for views, is_counted in self._read(partition, end):
                sums = self._take(views, partition, is_news=True)
                self._sums += [] if is_counted else [sums]
                self.windows[partition] = self.windows[partition].extended(self._heard[partition], len(views), most)

    def _take(self, views: Batch, partition: int, is_news: bool) -> Array:
        owned, is_kept = self._guard.engine.sign_ins.resolved(views)
        is_ours = is_kept & (partitions_of(owned, self._partition_count) == partition)
        has_moved = is_kept & ~is_ours
        sums = [np.zeros(0, VIEW_SUM)]

        def take(engine: Engine) -> None:
            ours = engine.take_routed(owned[is_ours], is_news)
            sums[0] = np.concatenate([ours, engine.take_routed(owned[has_moved], False)]) if has_moved.any() else ours

        self._guard.change("taking in views", take, owned.rows.nbytes + owned.text.nbytes)
        if is_news and has_moved.any():
            self.moved.append(views[has_moved])
        return sums[0]

    def _read(self, partition: int, end: int) -> Iterator[tuple[Batch, bool]]:
        """Yields the unheard views before an offset, some messages at a time, and whether they have been counted."""
        batches: list[Batch] = []
        count = 0
        key = None
        while self._heard[partition] < end:
            record = self._next(partition)
            if batches and (record.key != key or count >= _VIEWS_AT_ONCE):
                yield Batch.concat(batches), key == _COUNTED
                batches = []
                count = 0
            if record.offset >= end or record.value is None:  # retention has taken those that were left
                self._heard[partition] = min(record.offset, end)
                continue
            assert self._fetched is not None
            self._fetched[partition].popleft()
            self._heard[partition] = record.offset + 1
            batches.append(Batch.from_bytes(self._context.unpack(record.value, bytes)))
            count += len(batches[-1])
            key = record.key
        if batches:
            yield Batch.concat(batches), key == _COUNTED

    def _next(self, partition: int) -> Record:
        """Waits for a partition's next record. One with no value says that all before its offset has expired."""
        context = self._context
        reader = context.log.reader(self._reader_name)
        while not (self._fetched and self._fetched[partition]):
            if self._fetched is None:
                places = [(context.topics.views, one) for one in self.windows]
                offsets = dict(zip(places, context.log.starts(places), strict=True))
                if (start := offsets[context.topics.views, partition]) > self._heard[partition]:
                    return Record((context.topics.views, partition), start)
                reader.assign({place: max(start, self._heard[place[1]]) for place, start in offsets.items()})
                self._fetched = {one: deque() for one in self.windows}
            reader.hold([(context.topics.views, one) for one, records in self._fetched.items() if len(records) > 64])
            try:
                records = reader.poll(64, _WAIT_SECONDS)
            except OffsetGoneError:
                self._fetched = None
                continue
            for record in records:
                self._fetched[record.place[1]] += [] if record.is_end else [record]
        return self._fetched[partition][0]

    def send_moved(self) -> None:
        """Sends views on to the partition of the person whom they have come to belong to."""
        views = Batch.concat(self.moved)
        self.moved.clear()
        owned, is_kept = self._guard.engine.sign_ins.resolved(views)
        if is_kept.any():
            now = self._context.now_ms()
            partitions = partitions_of(owned[is_kept], self._partition_count)
            ends = _send(self._context, views[is_kept], partitions, _COUNTED)
            append(self._context, Events(b"", now, now, routed=ends))

    def send_sums(self) -> None:
        """Sends the sums of the views since the last checkpoint. Only the last entry says that they are complete."""
        ends = {one: window.end for one, window in self.windows.items() if window.end > self._summed[one]}
        starts = {one: self._summed[one] for one in ends}
        sums = by_item(np.concatenate([np.zeros(0, VIEW_SUM), *self._sums]))
        for first in range(0, len(sums), _SUMS_AN_ENTRY):
            last = first + _SUMS_AN_ENTRY
            append(self._context, Sums(sums[first:last].tobytes(), starts, ends if last >= len(sums) else starts))
        self._summed |= ends
        self._sums = []
