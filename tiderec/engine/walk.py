"""The engine's main loop: it takes one part of a batch through the domains, a stretch of events at a time.

Kernels apply a stretch in one call. A stretch ends wherever Python must act between two events: at a command, where
a timer falls due, where a refit may be due, and before a basket on which the hit rate is tested.
"""

from collections.abc import Callable

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.engine.cursor import DomainCursor
from tiderec.engine.publishing import Publisher, Steps, timely_places
from tiderec.schema.batch import IS_MARK, Batch
from tiderec.schema.kinds import Kind
from tiderec.state.clock import WALL_CLOCK

_IS_OBEYED = np.array([kind.family is None for kind in Kind]) & ~IS_MARK
"""By kind: whether the engine acts on an event itself, since no domain does. A mark ends its part."""


class Walk:
    def __init__(
        self, batch: Batch, clocks: Array, remote: Array, cursors: list[DomainCursor], publisher: Publisher | None
    ) -> None:
        """`clocks` has the clock after each event. With a `publisher`, timers are set and fired on the way."""
        self._batch = batch
        self._clocks = clocks
        self._remote = remote
        self._cursors = cursors
        self._publisher = publisher
        self._timely = timely_places(batch, clocks, remote) if publisher else []

    def run(self, clock: int, most: int, count: Callable[[int], None], obey: Callable[[int], Steps]) -> Steps:
        """Goes through the events from this time on, and pauses after each stretch, of `most` events at most.

        `count` is told how many events have changed the state, and `obey` the place of each that is the engine's own.
        """
        kinds = self._batch.rows["kind"]
        at = 0
        for command in [*np.flatnonzero(_IS_OBEYED[kinds]).tolist(), len(kinds)]:
            while at <= command and at < len(kinds):
                if self._clocks[at] > clock:
                    yield from self._fire_timers(at)
                for cursor in self._cursors:
                    cursor.test_hits(at)
                checks = (cursor.next_check() for cursor in self._cursors)
                stop = self._apply(at, at + 1 if at == command else min(command, at + most, *checks))
                count(0 if kinds[at] == Kind.REQUEST.value else stop - at)
                if at == command:
                    yield from obey(at)
                clock = self._clocks.item(stop - 1)
                at = stop
                yield None

    def _fire_timers(self, at: int) -> Steps:
        """Publishes the lists that fall due before this event, which moves the clock."""
        clock = self._clocks.item(at)
        if self._publisher and self._publisher.timers.is_due(clock):
            for cursor in self._cursors:
                cursor.advance(at, clock)
            row = self._batch.rows[at]
            is_wall_clock = row["kind"] == Kind.TICK.value and row["amount"] == WALL_CLOCK
            yield from self._publisher.fire(clock, only_latest=is_wall_clock)

    def _apply(self, start: int, limit: int) -> int:
        """Applies the events from `start` up to the limit, or up to a timer that is due. Returns where it stopped."""
        due_at = None
        if self._publisher:
            due_at = self._publisher.set_for(self._batch, self._clocks, start, limit, self._remote, self._timely)
        stop = due_at or limit
        clock = self._clocks.item(due_at or stop - 1)  # straight on to the time of the timers, if they are next
        for cursor in self._cursors:
            cursor.advance(stop, clock)
        return stop
