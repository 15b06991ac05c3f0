"""Takes messages from several partitions in order of event time, as far as `Order` allows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array
from tiderec.schema.batch import Batch
from tiderec.stream.codec import Reject
from tiderec.stream.kafka.transport import Place
from tiderec.workers.cluster.inputs import Input
from tiderec.workers.cluster.order import LEEWAY_MS, REACH_MS, WELL_BEFORE_MS, Order

ENTRY_EVENTS = 8192
_ENTRY_BYTES = 800_000  # of packed events, unless one message alone has more
_QUEUE = np.dtype([("head", "<i8"), ("stop", "<i8"), ("clear_ms", "<i8"), ("has_more", "?")], align=True)


class Merged(NamedTuple):
    batch: Batch
    rejects: list[tuple[Place, int, Reject]]  # each with its message's offset
    baskets: list[str]  # the users of the messages that are baskets
    oldest_ms: int  # when the first of them was sent


def merge(inputs: Mapping[Place, Input], order: Order) -> Merged | None:
    """Merges the waiting messages into one order, or returns None if no message may go now."""
    if not (waiting := {place: one for place, one in inputs.items() if one.count}):
        return None
    table = np.concatenate([piece for one in waiting.values() for piece in one.peek(ENTRY_EVENTS)])
    sizes = np.array([min(one.count, ENTRY_EVENTS) for one in waiting.values()])
    queues = np.zeros(len(waiting), _QUEUE)
    starts = sizes.cumsum() - sizes
    queues["head"] = starts
    queues["stop"] = starts + sizes
    queues["clear_ms"] = [*map(order.clear_ms.get, waiting)]
    queues["has_more"] = [one.count > ENTRY_EVENTS or not one.is_drained for one in waiting.values()]

    marks = order.marks() | {place: one.mark for place, one in inputs.items()}
    others = {place: mark for place, mark in marks.items() if place not in waiting}
    unseen = {place: mark for place, mark in others.items() if place not in inputs or not inputs[place].is_drained}
    horizon = order.horizon(unseen, order.asked_until(marks))
    turns = np.empty(len(table), np.int64)
    if not len(turns := turns[: _take_turns(table, queues, horizon, order.asked_until(others), turns)]):
        return None

    counts = (queues["head"] - starts).tolist()
    taken = [(place, some) for place, count in zip(waiting, counts, strict=True) for some in waiting[place].take(count)]
    rejects = [
        (place, offset, reject)
        for place, some in taken
        if some.rejects
        for offset in some.table["offset"][some.table["rejects"] > 0].tolist()
        for reject in some.rejects[offset]
    ]
    batch, firsts = _interleave(Batch.concat(some.batch for _, some in taken), table["events"], turns)
    baskets = [batch.read(at, "user") for at in firsts[table["is_basket"][turns]].tolist()]
    return Merged(batch, rejects, baskets, table["sent_ms"][turns].min().item())


def _interleave(batch: Batch, events: Array, turns: Array) -> tuple[Batch, Array]:
    """Puts the events in the order of their messages' turns, and also returns where each message now begins.

    The batch has the events of the messages that had a turn, queue by queue.
    """
    counts = events[turns]
    held = np.zeros(len(events), np.int64)
    held[turns] = counts
    firsts = counts.cumsum() - counts
    rows = np.repeat(held.cumsum()[turns] - counts - firsts, counts) + np.arange(len(batch))
    return Batch(batch.rows.take(rows), batch.text), firsts


@inline
def _asked_until(table: Array, queues: Array, limit: int) -> int:
    """`Order.asked_until`, as the queues now stand."""
    for at in range(len(queues)):
        queue = queues[at]
        limit = min(limit, max(table[min(queue.head, queue.stop - 1)].sent_ms, queue.clear_ms) + WELL_BEFORE_MS)
    return limit


@kernel
def _take_turns(table: Array, queues: Array, horizon: int, asked_until: int, turns: Array) -> int:
    """Moves the queues' heads, and lists the messages that they pass. A request that must wait holds up its queue."""
    count = 0
    events = 0
    size = 0
    while events < ENTRY_EVENTS:
        best = -1
        earliest = (horizon + (REACH_MS if count else LEEWAY_MS), 0)
        for at in range(len(queues)):
            if queues[at].head < queues[at].stop:
                head = table[queues[at].head]
                is_earlier = (head.time, head.sent_ms) < earliest
                if is_earlier and not (head.asks and head.sent_ms > _asked_until(table, queues, asked_until)):
                    best = at
                    earliest = (head.time, head.sent_ms)
        if best < 0:
            break
        queue = queues[best]
        message = table[queues[best].head]
        if count and size + message.size > _ENTRY_BYTES:
            break
        turns[count] = queue.head
        queue.head += 1
        count += 1
        events = events + message.events + message.rejects
        size += message.size
        if queue.head == queue.stop and queue.has_more:
            break
    return count
