"""One domain's share of a batch, and how far it has been applied."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.engine.hit_rate import HitRate
from tiderec.engine.refits import Refits
from tiderec.schema.batch import Batch


class DomainCursor:
    def __init__(self, domain: Domain, refits: Refits, hit_rate: HitRate, schedules_refits: bool) -> None:
        self._domain = domain
        self._refits = refits
        self._hit_rate = hit_rate
        self._schedules_refits = schedules_refits
        self._done = 0  # of the domain's events
        self._clock: int | None = None  # that the domain has reached

    def prepare(self, batch: Batch, clocks: Array, remote: Array) -> None:
        """Hands the domain its events. `clocks` has the engine's clock after each of the batch's."""
        self._batch = batch
        self._clocks = clocks
        self._remote = remote
        self._next_test = self._hit_rate.scan(batch, remote, 0)
        self._places = np.flatnonzero(self._domain.takes()[batch.rows["kind"]])
        if len(self._places) == len(batch):
            self._domain.prepare(batch, clocks, remote)
        elif len(self._places):
            share = Batch(batch.rows.take(self._places), batch.text)
            self._domain.prepare(share, clocks[self._places], remote[self._places])

    def test_hits(self, place: int) -> None:
        """Tests the basket that begins at this place in the batch, if it has been sampled."""
        if place == self._next_test:
            self.advance(place, self._clocks.item(place), may_refit=False)
            self._hit_rate.test(self._batch, place)
            self._next_test = self._hit_rate.scan(self._batch, self._remote, place)

    def next_check(self) -> int:
        """The place in the batch by which the refit schedule must be consulted, or a basket tested."""
        last = self._done + self._refits.until_check() - 1
        return min(self._places.item(last) + 1, self._next_test) if last < len(self._places) else self._next_test

    def advance(self, place: int, clock: int, may_refit: bool = True) -> None:
        """Applies the domain's events that come before this place in the batch, and lets time reach `clock`."""
        start = self._done
        self._done = int(self._places.searchsorted(place))
        if self._done > start or clock != self._clock:
            self._domain.learn(start, self._done, clock)
        self._clock = clock
        if self._done > start:
            self._refits.count(self._done - start, clock, may_refit and self._schedules_refits)
