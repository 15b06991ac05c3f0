"""The `together` feed: what is bought with the request's items more than chance would have it.

An entry needs evidence. In the latest baskets of the item or of its kin, several people must have bought the entry, or
something of its category, well beyond chance. Its score is

    (share - chance) * trend / (sales + 30) ** 0.55

where `share` is its part of the item's baskets. That is drawn towards its part of the kin's baskets, and this in turn
towards its category's part of both, so the fewer baskets an item has, the more its kind speaks for it. Dividing by a
root of its own sales keeps staples down. For several items, the scores are summed.
"""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import distinct
from tiderec.models.base import Resolved
from tiderec.models.purchases.feeds import companions
from tiderec.models.purchases.feeds.base import FeedModel
from tiderec.models.purchases.feeds.companions import KIN, OWN, TALLY, Read, Tallies
from tiderec.models.purchases.feeds.kin import find_kin
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop

_MOST_ITEMS = 8  # of a request's, the last of which are looked at
_BASKETS = 600  # that are read of one item, and as many of its kin
_LEAST_BASKETS = 150  # the same, where several items share them
_LEAST_LIFT = 1.5  # times what chance would give
# In the units of a tally's weight:
_KIN_PRIOR = 20
_CATEGORY_PRIOR = 1000
_HABIT_WEIGHT = 4
_OWN_BASKET_WEIGHT = 20  # beside one of the kin's, in a category's part
_SAME_CATEGORY = 2.2  # an item's few baskets say less than they should for its other flavours and sizes
_CROWDING = 0.3  # the nth entry of a category has its score divided by n to this power
_STEADY_SALES = 50  # that every item is given, so that a few sales make no trend


class _Trade(NamedTuple):
    """How the whole shop sells. Sales are at half-lives of a week and of a month, and ever."""

    by_category: Array
    total: Array
    basket_size: float


class _Companions(NamedTuple):
    """What goes with one item."""

    item: int
    rows: Array
    scores: Array
    is_own: Array  # whether the item's own baskets bear it out


class Together(FeedModel):
    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits)
        self._tallies = self.vocabulary.scratch(TALLY, (2,))
        self._reached = self.vocabulary.scratch(np.int32)
        self._support = settings.purchases.pair_support
        self._traded_at: tuple[int, ...] = ()

    def propose(self, request: Resolved) -> Array:
        items = [*dict.fromkeys(item for item in request.items[::-1].tolist() if item > 0)][:_MOST_ITEMS]
        baskets = max(_BASKETS // max(len(items), 1), _LEAST_BASKETS)
        self._found = [self._find(item, baskets) for item in items]
        self._listed = distinct(*(found.rows for found in self._found))
        self._scores = np.zeros((len(items), len(self._listed)), np.float32)
        for scores, found in zip(self._scores, self._found, strict=True):
            scores[self._listed.searchsorted(found.rows)] = found.scores
        return self._listed

    def eligible(self, request: Resolved, rows: Array) -> Array:
        return rows[np.isin(rows, self._listed)]

    def score(self, request: Resolved, rows: Array) -> Array:
        return self._scores.sum(axis=0).take(self._listed.searchsorted(rows))

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        reasons = []
        for row in rows[best].tolist():
            found = self._found[self._scores[:, self._listed.searchsorted(row)].argmax()]
            is_own = found.is_own[found.rows == row].item()
            reasons.append(Why("bought_with" if is_own else "goes_with_kind", self.vocabulary.name(found.item)))
        return reasons

    def _trade(self, clock: int) -> _Trade:
        """Returns how the whole shop sells. The catalogue is gone through only after an event."""
        shop = self.shop
        now = (shop.history.written, shop.catalogue.revision, clock)
        if now != self._traded_at:
            items = shop.catalogue.arrays
            by_category = np.zeros((shop.catalogue.categories.known, 3))
            companions.sum_sales(items.sales[: self.vocabulary.known], items.category, clock, by_category)
            self._by_category = by_category
            self._traded_at = now
        basket_size = companions.mean_basket_size(shop.history.arrays, 2048)
        return _Trade(self._by_category, self._by_category.sum(axis=0) + 1e-9, basket_size)

    def _find(self, item: int, baskets: int) -> _Companions:
        shop = self.shop
        clock = shop.state.data["clock"].item(0)
        trade = self._trade(clock)
        rows, by_item, by_category, reads = self._count(item, baskets, clock // 1000)
        by_category[0] = 0
        categories = shop.catalogue.category.data[rows]
        sales = np.empty((len(rows), 3))
        companions.read_sales(shop.catalogue.sales.data, rows, clock, sales)

        is_pair = self._is_borne_out(by_item, sales, reads, trade)
        is_kind = self._is_borne_out(by_category, trade.by_category, reads, trade).any(axis=1)
        kept = np.flatnonzero((is_pair.any(axis=1) | is_kind.take(categories)) & (rows != item))
        has_buyers = np.empty(len(kept), bool)
        companions.have_buyers(shop.history.arrays, rows[kept], self._support, has_buyers)
        kept = kept[has_buyers | is_pair[kept].any(axis=1)]

        categories = categories[kept]
        sales = sales[kept]
        share_of_category = sales[:, 1] / (trade.by_category[categories, 1] + 1e-9)
        share = _share(by_item.take(kept, axis=0), by_category.take(categories, axis=0), reads, share_of_category)
        scores = (
            np.maximum(share - _chance(sales, trade), share / 10) * _trend(sales, trade) / (sales[:, 2] + 30) ** 0.55
        )
        scores[(categories == shop.catalogue.category.data[item]) & (categories > 0)] *= _SAME_CATEGORY
        return _Companions(item, rows[kept], 100 * _spread(scores, categories), is_pair[kept, OWN])

    def _count(self, item: int, baskets: int, second: int) -> tuple[Array, Array, Array, list[Read]]:
        """Returns the items that were met, their tallies, every category's tally, and what each column has read."""
        catalogue = self.shop.catalogue
        history = self.shop.history.arrays
        by_category = np.zeros((catalogue.categories.known, 2), TALLY)
        reached = self._reached.data
        reached[0] = 0
        tallies = Tallies(self._tallies.data, by_category, reached, catalogue.category.data, companions.new_basket())
        own = self._places(np.array([item], np.int32), np.array([baskets], np.int32))
        kin = self._places(*find_kin(self.shop, item, baskets))
        reads = [
            Read(*companions.count_companions(history, tallies, places, column, second))
            for column, places in ((OWN, own), (KIN, kin))
        ]
        companions.count_habits(history, tallies, own, second)
        rows = reached[1 : reached[0] + 1].copy()
        cells = tallies.by_item.view(np.int32)  # plain numbers are gathered much faster than records are
        by_item = cells.take(rows, axis=0).view(TALLY)
        cells[rows] = 0
        return rows, by_item, by_category, reads

    def _places(self, items: Array, quotas: Array) -> Array:
        """Where the items' latest purchases are in the history: by person, and then the latest first."""
        history = self.shop.history.arrays
        places = np.empty(quotas.sum(), np.int32)
        places = places[: companions.find_baskets(history, items, quotas, places)]
        return places[np.lexsort((~history.nodes["second"][places], history.nodes["person"][places]))]

    def _is_borne_out(self, tallies: Array, sales: Array, reads: list[Read], trade: _Trade) -> Array:
        """By row and column: whether several people are behind a tally, and it is well beyond chance.

        Chance gives a share of the lines that were read, or of the baskets if that is more. The more tallies there are,
        the further some will stray by luck, and the more so where the same people come again and again.
        """
        lines = [max(read.lines, read.baskets * trade.basket_size) for read in reads]
        expected = np.outer(_chance(sales, trade), lines)
        baskets = tallies["baskets"]
        people = tallies["people"]
        deviations = max(math.sqrt(1.2 * math.log(np.count_nonzero(people) + 1)), 1)
        luck = deviations * np.sqrt(expected * baskets / np.maximum(people, 1))
        return (people >= self._support) & (baskets >= np.maximum(_LEAST_LIFT * expected, expected + luck))


def _chance(sales: Array, trade: _Trade) -> Array:
    """The share of the shop's lines, lately or ever, whichever is higher."""
    return np.maximum(sales[:, 1] / trade.total[1], sales[:, 2] / trade.total[2])


def _share(tallies: Array, kinds: Array, reads: list[Read], share_of_category: Array) -> Array:
    """The part of the item's baskets that each companion is expected to have."""
    own, kin = reads
    kind_weights = _OWN_BASKET_WEIGHT * kinds["weight"][:, OWN] + kinds["weight"][:, KIN]
    by_kind = share_of_category * kind_weights / (_OWN_BASKET_WEIGHT * own.weight + kin.weight + 1)
    by_kin = (tallies["weight"][:, KIN] + _CATEGORY_PRIOR * by_kind) / (kin.weight + _CATEGORY_PRIOR)
    people = tallies["people"][:, OWN]
    by_own = tallies["weight"][:, OWN] * people / (people + 1) + _HABIT_WEIGHT * tallies["habit"][:, OWN]
    return (by_own + _KIN_PRIOR * by_kin) / (own.weight + _KIN_PRIOR)


def _trend(sales: Array, trade: _Trade) -> Array:
    """How much better than over the month each item has sold over the week, beside the shop as a whole."""
    week = sales[:, 0] * trade.total[1] / trade.total[0]
    return ((week + _STEADY_SALES) / (sales[:, 1] + _STEADY_SALES)) ** 0.8


def _spread(scores: Array, categories: Array) -> Array:
    """Lowers each further entry of a category, so that one kind does not fill the list."""
    order = np.lexsort((-scores, categories))
    in_order = categories[order]
    nth = np.empty(len(scores))
    nth[order] = 1 + (np.arange(len(order)) - in_order.searchsorted(in_order)) * (in_order > 0)
    return scores / nth**_CROWDING
