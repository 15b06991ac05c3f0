"""The popular list that a stranger gets, and that fills other lists up."""

from collections.abc import Iterator, Sequence

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array, fill
from tiderec.compiled.topk import distinct
from tiderec.models.base import Offer, Resolved
from tiderec.models.purchases.context import Context, new_context, read_context
from tiderec.models.purchases.neighbours import best_source, find_neighbours, vote_of, why_together
from tiderec.models.purchases.top_pop import TopPop
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY, CatalogueArrays, sales_at, sales_before
from tiderec.state.columns import view
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop, ShopArrays
from tiderec.state.views import OFTEN

_TELLING_SALES = 1000


class Popular(TopPop):
    """Purchases fade the faster, the busier the shop is.

    An item's share of sales at each half-life is drawn towards its share at the next longer one, by as much as
    1,000 sales of the best sellers. So a supermarket's list follows the day's offers, and a small shop's the month.
    Views order what has not sold. For a request with `items`, what others chose around those comes before it all.
    """

    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits)
        self._places = self.items.scratch(np.int32)

    @view
    def _context(self) -> Context:
        return new_context(self._places.data)

    def offers(self, request: Resolved, users: Sequence[str]) -> Iterator[Offer]:
        for offer in super().offers(request, users):
            yield offer._replace(model="together") if len(request.items) else offer

    def propose(self, request: Resolved) -> Array:
        shop = self.shop.arrays
        rows = [one.rows for counts in (shop.items, shop.view_counts) for one in (counts.steady, counts.trending)]
        if len(request.items):
            context = self._walked = self._context
            _walk(shop, context, self.shop.cache.lines(0), request.items, request.time)
            rows.append(context.items["item"][: context.state["size"][0]])
        return distinct(*rows)

    def score(self, request: Resolved, rows: Array) -> Array:
        shop = self.shop.arrays
        (sales, views) = np.zeros((2, len(rows)), np.float32)
        popularity(shop.items, rows, request.time, -1, np.empty(len(HALF_LIVES_DAYS)), sales)
        if shop.view_history.written[0]:
            popularity(shop.view_counts, rows, request.time, -1, np.empty(len(HALF_LIVES_DAYS)), views)
            sales += np.float32(1e-3) * np.log1p(views)
        if len(request.items):
            sales = np.float32(1e-3) * np.log1p(sales)
            _add_votes(self._walked, rows, sales)
        return sales

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        reasons = super().explain(request, rows, best)
        catalogue = self.shop.catalogue
        support = self.settings.purchases.pair_support
        for rank, row in enumerate(rows[best].tolist()):
            source, *how = _best_source(self.shop.arrays, self._walked, row, support) if len(request.items) else (0,)
            if source:
                reasons[rank] = why_together(self.items.name(source), *how)
            elif not catalogue.sales.data["total"][row] and self.shop.views.counts.sales["total"][row] >= OFTEN:
                reasons[rank] = Why("often_viewed")
        return reasons


@kernel
def _walk(shop: ShopArrays, context: Context, no_lines: Array, items: Array, time: int) -> None:
    read_context(shop, context, 0, no_lines, items, (time, time), False)
    find_neighbours(shop, context, 0, time, False)


@kernel
def _best_source(shop: ShopArrays, context: Context, item: int, support: int) -> tuple[int, bool, bool]:
    return best_source(shop, context, item, support)


@kernel
def _add_votes(context: Context, rows: Array, scores: Array) -> None:
    for at in range(len(rows)):
        scores[at] += vote_of(context.votes[context.places[rows[at]]])


@kernel
def popularity(items: CatalogueArrays, rows: Array, time: int, epoch: int, totals: Array, scores: Array) -> None:
    """Shares are scaled to purchases at the longest half-life. Sales are as they stood before the epoch."""
    fill(totals, 0)
    for top_row in items.steady.rows:
        for half_life in range(len(totals)):
            totals[half_life] += sales_at(items.sales[top_row], half_life, time)
    for at in range(len(rows)):
        sales = sales_before(items, rows[at], epoch)
        score = sales_at(sales, STEADY, time)
        for half_life in range(STEADY - 1, -1, -1):
            recent = sales_at(sales, half_life, time) * totals[STEADY]
            score = (recent + _TELLING_SALES * score) / (totals[half_life] + _TELLING_SALES)
        scores[at] = score
