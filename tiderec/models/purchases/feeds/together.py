"""The `together` feed: what is bought with the request's items more than chance would have it.

It reads each item's latest baskets, and if those are few, its kin's too. Several people must have bought an entry
there, or something of its category, well beyond chance: see `evidence`. Several items' scores are summed.
"""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import distinct
from tiderec.models.base import Resolved
from tiderec.models.purchases.feeds.base import FeedModel
from tiderec.models.purchases.feeds.chance import SPANS, Trade, read_trade
from tiderec.models.purchases.feeds.companions import (
    COLUMNS,
    KIN,
    OWN,
    TALLY,
    clear_items,
    find_baskets,
    new_tallies,
    reach_items,
    tally_baskets,
    tally_buyers,
)
from tiderec.models.purchases.feeds.evidence import COMPANION, Case, judge_companions
from tiderec.models.purchases.feeds.kin import find_kin
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop

_MOST_ITEMS = 8  # of a request's, the last of which are looked at
_BASKETS = 600  # that are read of one item
_LEAST_BASKETS = 300  # the same, where several items share them
_FEW_BASKETS = 200  # an item that has fewer borrows its kin's
_KIN_SHARE = 2 / 3  # of as many again, that are read of its kin
_BUYERS_SHARE = 1 / 6  # of them, the latest, whose buyers' other purchases are read
_CROWDING = 0.6  # the nth entry of a category has its score divided by n to this power


class Together(FeedModel):
    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits)
        self._tallies = self.vocabulary.scratch(TALLY, (COLUMNS,))
        self._reached = self.vocabulary.scratch(np.int32)
        self._support = settings.purchases.pair_support
        self._traded_at: tuple[int, ...] = ()

    def propose(self, request: Resolved) -> Array:
        self._items = [*dict.fromkeys(item for item in request.items[::-1].tolist() if item > 0)][:_MOST_ITEMS]
        baskets = max(_BASKETS // max(len(self._items), 1), _LEAST_BASKETS)
        found = [self._find(item, baskets) for item in self._items]
        self._listed = distinct(*(companions["item"] for companions in found))
        self._scores = np.zeros((len(found), len(self._listed)), np.float32)
        self._is_own = np.zeros(self._scores.shape, bool)
        for at, companions in enumerate(found):
            places = self._listed.searchsorted(companions["item"])
            categories = self.shop.catalogue.category.data[companions["item"]]
            self._scores[at, places] = _spread(companions["score"], categories)
            self._is_own[at, places] = companions["is_own"]
        return self._listed

    def eligible(self, request: Resolved, rows: Array) -> Array:
        return rows[np.isin(rows, self._listed)]

    def score(self, request: Resolved, rows: Array) -> Array:
        return self._scores.sum(axis=0).take(self._listed.searchsorted(rows))

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        reasons = []
        for place in self._listed.searchsorted(rows[best]).tolist():
            source = self._scores[:, place].argmax()
            code = "bought_with" if self._is_own[source, place] else "goes_with_kind"
            reasons.append(Why(code, self.vocabulary.name(self._items[source])))
        return reasons

    def _trade(self) -> Trade:
        """Returns how the whole shop sells. The catalogue is gone through only after an event."""
        clock = self.shop.state.data["clock"].item(0)
        now = (self.shop.history.written, self.shop.catalogue.revision, clock)
        if now != self._traded_at:
            self._last_trade = read_trade(self.shop, clock)
            self._traded_at = now
        return self._last_trade

    def _find(self, item: int, baskets: int) -> Array:
        """Returns an item's companions."""
        catalogue = self.shop.catalogue
        history = self.shop.history.arrays
        trade = self._trade()
        categories = len(trade.by_category)
        second = trade.time // 1000
        tallies = new_tallies(self._tallies.data, self._reached.data, catalogue.category.data, categories)
        own = np.array([item], np.int32)
        tally_baskets(history, tallies, find_baskets(history, own, np.array([baskets], np.int32)), OWN, second)
        tally_buyers(history, tallies, find_baskets(history, own, np.array([baskets * _BUYERS_SHARE], np.int32)))
        if tallies.reads["baskets"][OWN].sum() < _FEW_BASKETS:
            kin, quotas = find_kin(self.shop, item, int(baskets * _KIN_SHARE), tallies.by_item)
            tally_baskets(history, tallies, find_baskets(history, kin, quotas), KIN, second)
            reach_items(tallies, kin)
        scratch = np.zeros(categories, bool), np.empty(SPANS)
        case = Case(item, self._support, tallies, trade, catalogue.sales.data, *scratch)
        companions = np.empty(tallies.reached[0], COMPANION)
        count = judge_companions(history, case, companions)
        clear_items(tallies)
        return companions[:count]


def _spread(scores: Array, categories: Array) -> Array:
    """Lowers each further entry of a category, so that one kind does not fill the list."""
    order = np.lexsort((-scores, categories))
    in_order = categories[order]
    nth = np.empty(len(scores))
    nth[order] = 1 + (np.arange(len(order)) - in_order.searchsorted(in_order)) * (in_order > 0)
    return scores / nth**_CROWDING
