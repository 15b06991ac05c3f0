"""The popular list that a stranger gets, and that fills other lists up."""

import numpy as np

from tiderec.kernels import kernel
from tiderec.models.base import Ask
from tiderec.models.purchases.top_pop import TopPop
from tiderec.numerics import Array, fill
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY, heat_at

_TELLING_SALES = 1000


class Trending(TopPop):
    """Purchases fade the faster, the busier the shop is.

    An item's share of sales at each half-life is drawn towards its share at the next longer one, by as much as
    1,000 sales of the best sellers. So a supermarket's list follows the day's offers, and a small shop's the month.
    """

    def propose(self, ask: Ask) -> Array:
        items = self.store.catalogue.items
        leaders = np.union1d(items.steady.rows, items.trending.rows)
        return leaders[leaders > 0]

    def score(self, ask: Ask, rows: Array) -> Array:
        items, scores = self.store.catalogue.items, np.empty(len(rows), np.float32)
        _popularity(items.sales, items.steady.rows, rows, ask.time, np.empty(len(HALF_LIVES_DAYS)), scores)
        return scores


@kernel
def _popularity(sales: Array, leaders: Array, rows: Array, time: int, totals: Array, scores: Array) -> None:
    """Shares are scaled to purchases at the longest half-life."""
    fill(totals, 0)
    for leader in leaders:
        for half_life in range(len(totals)):
            totals[half_life] += heat_at(sales[leader], half_life, time)
    for at in range(len(rows)):
        score = heat_at(sales[rows[at]], STEADY, time)
        for half_life in range(STEADY - 1, -1, -1):
            recent = heat_at(sales[rows[at]], half_life, time) * totals[STEADY]
            score = (recent + _TELLING_SALES * score) / (totals[half_life] + _TELLING_SALES)
        scores[at] = score
