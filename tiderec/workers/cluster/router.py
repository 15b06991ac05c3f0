"""Beyond a sample of a fixed size, what shoppers do goes to their own worker alone.

A `Router` writes such events to their owners' partitions of the `routed` topic, and the journal says only where they
are. Each owner's `Inbox` takes them in at that point of the journal, and sends every worker their sums by item.
"""

import math

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.engine import Engine
from tiderec.engine.routed import EVENT_ID
from tiderec.schema.batch import IS_DETAILED, Batch, counts_by_kind
from tiderec.schema.events import DAY_MS, Event
from tiderec.schema.kinds import Kind
from tiderec.state.keys import keys_of
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.journal import Events, Routed
from tiderec.workers.cluster.partitions import partitions_of

_IS_BUYING = np.array([kind in (Kind.PURCHASE, Kind.CART, Kind.UNCART) for kind in Kind])
_IS_LOOKING = np.array([kind in (Kind.VIEW, Kind.CLICK, Kind.SHOWN) for kind in Kind])
_MINUTE_MS = 60_000


class _Sample:
    """So many events in each period: a day of event time or a minute of the wall clock, whichever ends first.

    So a backlog gives a sample of each day, and a live stream is kept whole unless it is very heavy.
    """

    def __init__(self, size: float, first_periods: float) -> None:
        """The first events are taken to be spread over `first_periods`, so that share of `size` may come at once."""
        self._size = size
        self._recent_events = 0.0
        self._recent_periods = first_periods  # in which those came. It tends to 1, as older events are forgotten
        self._clock = 0
        self._wall_ms = 0

    def chance(self, events: int, clock: int, wall_ms: int) -> float:
        """Counts these events, and returns the chance that a shopper is in the sample."""
        if self._clock:
            kept = math.exp(-max((clock - self._clock) / DAY_MS, (wall_ms - self._wall_ms) / _MINUTE_MS, 0))
            self._recent_events *= kept
            self._recent_periods = self._recent_periods * kept + 1 - kept
        self._recent_events += events
        self._clock = max(self._clock, clock)
        self._wall_ms = wall_ms
        return self._size * self._recent_periods / max(self._recent_events, 1e-9)


class Router:
    """Keeps the events of a sample of shoppers for the journal. The heavier the traffic, the smaller their share.

    Buying is far rarer than looking, so it has a sample of its own. That takes in everyone who is in the other, so a
    list in the journal is never without the sales that it led to.
    """

    def __init__(self, context: Context, partition_count: int, share: float) -> None:
        """`share` is the part of the input that this worker reads. One that reads it all has nobody to spare."""
        self._context = context
        self._partition_count = partition_count
        size = context.settings.kafka.sampled_events * share if share < 1 else math.inf
        self._buying = _Sample(size, first_periods=1.0)
        self._looking = _Sample(size, first_periods=0.1)

    def fill(self, entry: Events, batch: Batch, engine: Engine) -> None:
        """Sends some of the batch's events to their owners, and puts all else in the entry."""
        kinds = batch.rows["kind"]
        now = engine.clock or 0, self._context.now_ms()
        buying = self._buying.chance(int(np.count_nonzero(_IS_BUYING[kinds])), *now)
        looking = min(buying, self._looking.chance(int(np.count_nonzero(_IS_LOOKING[kinds])), *now))
        if looking < 1:
            owned, is_kept = engine.sign_ins.resolved(batch)
            people = keys_of(owned.text, owned.rows["user"])
            chances = np.select([_IS_BUYING[kinds], _IS_LOOKING[kinds]], [buying, looking], 1.0)
            is_routed = is_kept & ((people >> 24 & 0xFFFFFF) >= chances * 2**24)
            is_routed[is_routed] = engine.may_route(batch[is_routed])
            is_routed &= ~_must_keep_order(batch, people, is_routed)
            if is_routed.any():
                self._send(entry, batch[is_routed], partitions_of(owned[is_routed], self._partition_count))
                tick = Event("tick", batch.rows["time"][is_routed].max().item())  # moves the clock as they would have
                batch = Batch.concat([batch[~is_routed], Batch.of([tick])])
        entry.batch = batch.to_bytes()

    def _send(self, entry: Events, events: Batch, partitions: Array) -> None:
        """Writes one message to each of these partitions, and notes in the entry where to find it."""
        context = self._context
        events = _stripped(events)
        parts = {partition: events[partitions == partition] for partition in np.unique(partitions).tolist()}
        places = [(context.topics.routed, partition) for partition in parts]
        entry.name = context.new_name()
        entry.counts = counts_by_kind(events)
        starts = context.log.ends(places)
        for place, part in zip(places, parts.values(), strict=True):
            context.log.send(*place, entry.name.encode(), context.pack(part.to_bytes()))
        context.log.flush()
        for (partition, part), start, end in zip(parts.items(), starts, context.log.ends(places), strict=True):
            entry.routed[partition] = Routed(start, end, _ids_of(part).tobytes())


def _must_keep_order(batch: Batch, people: Array, is_routed: Array) -> Array:
    """Marks the events that stay in the journal with another of their shopper's, since routed ones are applied later.

    A basket stays whole, and nothing is parted from an event of a kind that is never routed, such as a request.
    """
    kinds = batch.rows["kind"]
    is_buying = _IS_BUYING[kinds]
    held = people[~is_buying & ~_IS_LOOKING[kinds]]
    is_held = np.isin(people, held) | np.isin(keys_of(batch.text, batch.rows["user"]), held)
    return is_held | (is_buying & np.isin(people, people[is_buying & ~is_routed]))


def _stripped(events: Batch) -> Batch:
    """Leaves out what the events say of their items."""
    rows = events.rows.copy()
    rows["label"] = 0
    rows["detail"][~IS_DETAILED[rows["kind"]]] = 0
    return Batch(rows, events.text)


def _ids_of(events: Batch) -> Array:
    named = events.rows[events.have_ids()]
    ids = np.zeros(len(named), EVENT_ID)
    ids["key"] = keys_of(events.text, named["id"])
    ids["kind"] = named["kind"]
    return ids
