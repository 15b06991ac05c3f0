"""Whose turn it is to write to the journal.

Kafka orders nothing between partitions, so two rules do. A request waits for whatever was sent to any partition
well before it. And while partitions have a backlog, the one that is furthest back in event time goes first.
"""

import logging
from collections.abc import Iterable, Mapping

from tiderec.schema.events import DAY_MS
from tiderec.stream.kafka.transport import Place
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.journal import JournalState, Mark

WELL_BEFORE_MS = 250
LEEWAY_MS = 300_000  # of event time, by which a partition may lead when its turn begins; so live streams never wait
REACH_MS = DAY_MS  # and when it ends
NO_LIMIT = 2**62

_PROBE_MS = 200
_BACKLOG_MS = 450  # a partition whose messages wait longer than this has a backlog
_UNREAD = Mark(0)

log = logging.getLogger(__name__)


class Order:
    """Asks Kafka where the partitions end, and so knows up to when each is wholly in the journal."""

    def __init__(self, context: Context, journal_state: JournalState, places: Iterable[Place]) -> None:
        self._context = context
        self._journal_state = journal_state
        self._patience_ms = context.settings.kafka.patience_seconds * 1000
        self.ends = dict.fromkeys(places, 0)
        self.clear_ms = dict.fromkeys(self.ends, -NO_LIMIT)  # when all that each then held was seen to be in
        self._owed: dict[Place, tuple[int, int]] = {}  # a time, and the end then
        self._stalls = dict.fromkeys(self.ends, (-1, 0))  # an offset, and how long it has stood with messages waiting
        self._probed_ms = 0

    def refresh(self) -> None:
        now = self._context.now_ms()
        if not 0 <= now - self._probed_ms < _PROBE_MS:
            self._probe(now)
        for place, (then, end) in list(self._owed.items()):
            if self._mark(place).offset >= end:
                self.clear_ms[place] = then
                del self._owed[place]

    def _probe(self, now: int) -> None:
        waited_ms = min(abs(now - self._probed_ms), 1000)  # our own pause is no stall of theirs
        self._probed_ms = now
        self.ends = dict(zip(self.ends, self._context.log.ends(list(self.ends)), strict=True))
        for place, end in self.ends.items():
            offset = self._mark(place).offset
            (before, stalled_ms) = self._stalls[place]
            if offset >= end or place not in self._owed:
                self._owed[place] = now, end
            self._stalls[place] = offset, stalled_ms + waited_ms if before == offset < end else 0
            if stalled_ms <= self._patience_ms < self._stalls[place][1]:
                log.warning("going ahead of a partition that has not moved", extra={"partition": place})

    def _mark(self, place: Place) -> Mark:
        return self._journal_state.marks.get(place, _UNREAD)

    def marks(self) -> dict[Place, Mark]:
        """The marks of the partitions that are worth waiting for."""
        return {place: self._mark(place) for place, (_, ms) in self._stalls.items() if ms <= self._patience_ms}

    def asked_until(self, marks: Mapping[Place, Mark]) -> int:
        """Requests that were sent up to this time have nothing to wait for."""
        seen = (max(mark.sent_ms, self.clear_ms[place]) for place, mark in marks.items())
        return min(seen, default=NO_LIMIT) + WELL_BEFORE_MS

    def horizon(self, marks: Mapping[Place, Mark], asked_until: int) -> int:
        """The event time of the earliest of these backlogs. A request that must wait holds nobody up."""
        times = (
            mark.time
            for place, mark in marks.items()
            if self._has_backlog(place) and not (mark.asks and mark.sent_ms > asked_until)
        )
        return min(times, default=NO_LIMIT)

    def _has_backlog(self, place: Place) -> bool:
        return self.clear_ms[place] < self._probed_ms - _BACKLOG_MS

    @property
    def is_clear(self) -> bool:
        return not any(map(self._has_backlog, self.marks()))

    @property
    def lag(self) -> int:
        """Messages that are not yet in the journal."""
        return sum(max(end - self._mark(place).offset, 0) for place, end in self.ends.items())
