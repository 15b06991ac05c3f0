"""When a live driver should tell the engine that time has passed.

Timers run on the event clock, which stands still when events stop. A stream that has once caught up with the
wall clock follows it from then on. Any other is a backfill, whose pause must expire nothing.
"""

from collections.abc import Iterable

import numpy as np

from tiderec.engine import Engine
from tiderec.schema.batch import IS_ACTION, Batch
from tiderec.schema.events import DAY_MS, Event
from tiderec.schema.kinds import Kind
from tiderec.state.clock import WALL_CLOCK
from tiderec.workers.backend import PRESENT

CAUGHT_UP_MS = 600_000  # how close to the wall clock the stream must come
_MOST_NUDGE_MS = 10_000  # by which an undated event is put off, so as to follow a sign-in
HEARTBEAT_MS = 10_000  # between ticks that no timer calls for; they close baskets and keep refits on schedule


def next_tick(engine: Engine, wall_ms: int, idle: bool = True, ticked_ms: int | None = None) -> int | None:
    """The time of the `tick` event to log and apply now, if any. Call it several times a second.

    `idle` says that no event has come for about the debounce. Catching up is noted in the engine's counters,
    and so survives a restart from the next commit on. With `ticked_ms`, the time of the last tick, a steady flow of
    events does not put off the heartbeat.
    """
    clock = engine.clock
    due = engine.next_due
    if clock is None:
        return None
    engine.counters.caught_up = _has_caught_up(engine, wall_ms)
    if engine.counters.caught_up and wall_ms > clock:
        heartbeat = min(clock, ticked_ms or clock) + HEARTBEAT_MS
        return wall_ms if wall_ms >= min(heartbeat, wall_ms + 1 if due is None else due) else None
    return debounce_tick(engine, idle)  # a backfill, or a producer whose clock runs ahead of ours


def _has_caught_up(engine: Engine, wall_ms: int) -> bool:
    """Whether the stream has reached the present. One event is enough, since no slip of the hand gives that time."""
    return engine.counters.caught_up or engine.latest >= wall_ms - CAUGHT_UP_MS


def tick_to(engine: Engine, time: int, is_refit_ready: bool = True) -> Event:
    """Returns a tick.

    After a long gap, the tick is believed on the wall clock's word, and has each overdue list made just once.
    """
    is_leap = time - (engine.clock or time) > DAY_MS
    return Event("tick", time, value=WALL_CLOCK if is_leap else float(is_refit_ready))


def in_the_present(engine: Engine, batch: Batch, wall_ms: int) -> Batch:
    """Makes what happens now count now.

    If the clock is far behind, a tick takes it to the first such action. An erasure is dated no earlier than
    anything that it follows, which a producer whose clock runs fast may have dated ahead.
    """
    times = batch.rows["time"]
    kinds = batch.rows["kind"]
    if not (is_now := times >= wall_ms - CAUGHT_UP_MS).any():
        return batch
    latest = np.maximum.accumulate(np.append(engine.latest, times * IS_ACTION[kinds]))[:-1]  # before each event
    if (is_early := is_now & (kinds == Kind.ERASE.value) & (latest > wall_ms)).any():
        times[is_early] = np.maximum(times, latest)[is_early]
    at = int(np.argmax(is_now & IS_ACTION[kinds]))
    if is_now[at] and IS_ACTION[kinds[at]] and 0 < latest[at] < times[at] - DAY_MS:
        return Batch.concat([batch[:at], Batch.of([Event("tick", times.item(at), value=WALL_CLOCK)]), batch[at:]])
    return batch


def debounce_tick(engine: Engine, idle: bool) -> int | None:
    """Goes only as far as the lists that are waiting."""
    clock = engine.clock or 0
    due = engine.next_due
    debounced = clock + round(engine.settings.publish.debounce_seconds * 1000)
    return debounced if idle and due is not None and due <= debounced else None


def present(engine: Engine, wall_ms: int) -> int:
    """The time meant by a question that names none."""
    clock = engine.clock
    return wall_ms if clock is None else max(clock, wall_ms) if _has_caught_up(engine, wall_ms) else clock


def date_undated(engine: Engine, events: Iterable[Event], wall_ms: int) -> None:
    """Dates the events that have no time.

    An erasure must also hold against the rest of a backfill, so it is never dated by the stream's clock. Who owns an
    event follows from its time alone, so a sign-in, sign-out or erasure gets an instant after whatever came before it.
    """
    now = present(engine, wall_ms)
    marked = engine.sign_ins.latest
    if now <= marked < now + _MOST_NUDGE_MS:
        now = marked + 1
    for event in events:
        if event.time == PRESENT and event.type == "erase":
            event.time = max(engine.latest, wall_ms, now)
            now += event.time == now
        elif event.time == PRESENT and event.type in ("merge", "sign_out"):
            event.time = now + 1
            now += 2
        elif event.time == PRESENT:
            event.time = now
