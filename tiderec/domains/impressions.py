"""The shop, together with what its users have been shown."""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.purchases import Purchases
from tiderec.experiments.ledger import Ledger
from tiderec.experiments.record import LIST
from tiderec.experiments.sights import IS_SEEN, Seen, Sighted
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Settings
from tiderec.state.columns import ColumnStore
from tiderec.state.shoppers import ShopperArrays, recent_lines, summed_at_once


class MeasuredPurchases(Purchases):
    ledger: Ledger  # the engine's

    def __init__(self, columns: ColumnStore, settings: Settings, others: Mapping[str, Domain]) -> None:
        super().__init__(columns, settings, others)
        self._seen: list[Seen] | None = None  # of the prepared events; None until a first list is shown

    def prepare(self, batch: Batch, clocks: Array, remote: Array) -> None:
        super().prepare(batch, clocks, remote)
        self._seen = None
        if self.ledger.is_used or IS_SEEN[batch.rows["kind"]].any():
            sighted = self.ledger.read(batch, remote)
            self._seen = sighted.own
            if sighted.places:
                self._prepare_responses(sighted)

    def _prepare_responses(self, sighted: Sighted) -> None:
        """Everyone's lists and clicks count in what is shared. A list's first sight stands for the list itself."""
        stops = np.array(sighted.stops)
        firsts = sighted.sights[stops[:-1]]
        self._steps["placement"][sighted.places] = firsts["slot"]
        self._steps["listed"][sighted.places] = np.stack([stops[:-1] + 1, stops[1:]], axis=1)
        self.shop.responses.prepare(int(np.count_nonzero(firsts["kind"] == LIST)), sighted.sights["item"])

    def learn(self, start: int, stop: int, clock: int) -> None:
        """Learns from these events, and pauses before a shopper's oldest purchases are summed up, for the ledger."""
        if self._seen is None or start == stop:
            super().learn(start, stop, clock)
            return
        limit = self.settings.purchases.lines_per_user
        at = start
        while at < stop:
            step = self._steps[at]
            user = self.cache.names[step["slot"]].decode()
            if step["kind"] == Kind.PURCHASE.value and user and len(self.cache.recent_lines(user)) >= limit:
                self.ledger.carry_purchases(user, summed_at_once(limit))
            counts = np.zeros(len(self.cache.names), np.int32)
            end = at + _count_safe(self.cache.arrays, self._steps[at:stop], limit, counts)
            super().learn(at, end, clock if end == stop else self._steps["clock"].item(end - 1))
            self._tell_ledger(at, end)
            at = end

    def _tell_ledger(self, start: int, stop: int) -> None:
        seen = self._seen or []
        steps = self._steps[start:stop]
        self.ledger.add(seen[bisect_left(seen, (start,)) : bisect_left(seen, (stop,))])
        self.ledger.note_buyers(self.cache.names[slot].decode() for slot in set(steps["slot"].tolist()) if slot)
        self.ledger.note_active(steps["user"])


@kernel
def _count_safe(shoppers: ShopperArrays, steps: Array, limit: int, counts: Array) -> int:
    """How many of the steps come before the next that may find its shopper's record full. The first always does."""
    for at in range(len(steps)):
        slot = steps[at].slot
        if slot and steps[at].kind == Kind.PURCHASE.value:
            if at and len(recent_lines(shoppers, slot)) + counts[slot] >= limit:
                return at
            counts[slot] += 1 if len(recent_lines(shoppers, slot)) + counts[slot] < limit else 1 - summed_at_once(limit)
    return len(steps)
