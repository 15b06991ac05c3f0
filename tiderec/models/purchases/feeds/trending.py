"""The `trending` feed: what is selling or being viewed faster than it usually does.

    score = (recent - expected) / sqrt(expected + 2)

`recent` is the item's count at a half-life of two days. `expected` is what its count at 30 days would come to at two,
in the same proportion as the shop's best sellers have. So a steady best seller is not trending, and neither is
everything on a busy day. The score is the higher of those for sales and for views.
"""

import math

import numpy as np

from tiderec.compiled.jit import brief_kernel, jitable, unchecked, unchecked_kernel
from tiderec.compiled.numerics import Array, count_bits
from tiderec.models.base import NO_ROWS, Resolved
from tiderec.models.purchases.feeds.base import FeedModel
from tiderec.models.purchases.neighbours import find_occurrences
from tiderec.schema.lists import Why
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY, TRENDING, CatalogueArrays, sales_at
from tiderec.state.history import HistoryArrays
from tiderec.state.shop import ShopArrays

_LEAST_RECENT = 2.5
_LEAST_RISE = 1.5  # times what is expected
_LEAST_SCORE = 1.5
_PRIOR = 0.01  # of a sale a day, which stands in for the best sellers where there are no others
_OCCURRENCES = 16  # an item's latest, among which several people must be
_RISE = np.dtype([("score", "<f4"), ("is_viewed", "<i4"), ("recent", "<f4"), ("expected", "<f4")])


class Trending(FeedModel):
    least_boosted = 0.01

    _found_at = (-1, -1, -1)
    _rising = NO_ROWS  # ascending: the items that were trending at the latest event

    def propose(self, request: Resolved) -> Array:
        """Returns the items that are rising.

        Time alone starts no trend, so the catalogue is gone through only after an event.
        """
        shop = self.shop
        clock = shop.state.data["clock"].item(0)
        if (now := (shop.history.written, shop.views.history.written, clock)) != self._found_at:
            self._causes = np.zeros(self.vocabulary.known, np.uint8)
            support = self.settings.purchases.pair_support
            _find_rising(shop.arrays, clock, support, np.empty(max(_OCCURRENCES, 2 * support), np.int32), self._causes)
            self._rising = np.flatnonzero(self._causes).astype(np.int32)
            self._found_at = now
        self._rises = np.zeros(len(self._rising), _RISE)
        _measure(shop.arrays, self._rising, self._causes, max(request.time, clock), self._rises)
        self._listed = self._rising.compress(self._rises["score"] > 0)
        return self._listed

    def eligible(self, request: Resolved, rows: Array) -> Array:
        return rows[np.isin(rows, self._listed)]

    def score(self, request: Resolved, rows: Array) -> Array:
        return self._rises["score"].take(self._rising.searchsorted(rows))

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        """Gives reasons. `percent` is how far an item is above its usual pace, if it has one to speak of."""
        rises = self._rises.take(self._rising.searchsorted(rows.take(best))).tolist()
        return [
            Why("viewed_more" if is_viewed else "selling_faster", percent=_percent(recent, expected))
            for _, is_viewed, recent, expected in rises
        ]


def _percent(recent: float, expected: float) -> int | None:
    return round(100 * (recent / expected - 1)) if expected >= 1 else None


@jitable
def _best_sellers(counts: CatalogueArrays, time: int) -> tuple[float, float]:
    """The sums of their counts at two days and at 30."""
    recent = steady = 0.0
    for item in counts.steady.rows:
        recent += sales_at(counts.sales[item], TRENDING, time) if item else 0.0
        steady += sales_at(counts.sales[item], STEADY, time) if item else 0.0
    return recent, steady


@jitable
def _rise(counts: CatalogueArrays, totals: tuple[float, float], item: int, time: int) -> tuple[float, float, float]:
    """The item's score, which is 0 unless it is trending, with its recent count and the expected one."""
    recent = sales_at(counts.sales[item], TRENDING, time)
    if recent < _LEAST_RECENT:
        return 0.0, recent, 0.0
    steady = sales_at(counts.sales[item], STEADY, time)
    own = 0  # an item is compared with the others alone
    for row in counts.steady.rows:
        own += row == item
    others_recent = max(totals[0] - own * recent, 0.0) + _PRIOR * HALF_LIVES_DAYS[TRENDING]
    others_steady = max(totals[1] - own * steady, 0.0) + _PRIOR * HALF_LIVES_DAYS[STEADY]
    expected = steady * others_recent / others_steady
    score = (recent - expected) / math.sqrt(expected + 2)
    return score if score >= _LEAST_SCORE and recent >= _LEAST_RISE * expected else 0.0, recent, expected


@jitable
def _count_people(history: HistoryArrays, item: int, found: Array) -> int:
    """Counts the people behind an item's latest entries. Each person sets one bit, so the count never overstates."""
    people = 0
    for place in found[: find_occurrences(history, found, item, -1, False)]:
        people |= 1 << (history.nodes[place].person >> 1 & 63)
    return count_bits(people)


@unchecked_kernel
def _find_rising(shop: ShopArrays, time: int, support: int, found: Array, causes: Array) -> None:
    """Marks each item that is rising in sales or in views, unless that is the work of fewer than `support` people."""
    for is_viewed in range(2):
        counts = shop.view_counts if is_viewed else shop.items
        history = shop.view_history if is_viewed else shop.history
        totals = _best_sellers(counts, time)
        for item in range(1, len(causes) if history.written[0] else 0):
            may_rise = counts.sales[item].decayed[TRENDING] >= _LEAST_RECENT
            if may_rise and _rise(counts, totals, item, time)[0] and _count_people(history, item, found) >= support:
                causes[item] |= 1 << is_viewed


@unchecked
@brief_kernel
def _measure(shop: ShopArrays, items: Array, causes: Array, time: int, rises: Array) -> None:
    for is_viewed in range(2):
        counts = shop.view_counts if is_viewed else shop.items
        totals = _best_sellers(counts, time)
        for at in range(len(items)):
            if causes[items[at]] >> is_viewed & 1:
                score, recent, expected = _rise(counts, totals, items[at], time)
                rise = rises[at]
                if score > rise.score:
                    rise.score = score
                    rise.is_viewed = is_viewed
                    rise.recent = recent
                    rise.expected = expected
