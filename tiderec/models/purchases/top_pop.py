"""What sells most, the same for everyone."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.models.base import Resolved
from tiderec.models.purchases.base import PurchaseModel
from tiderec.schema.events import DAY_MS
from tiderec.schema.lists import Why
from tiderec.state.catalogue import STEADY, sales_at

_LATELY_MS = 90 * DAY_MS  # an item that has not sold for longer is not called popular


class TopPop(PurchaseModel):
    """Zhao's TopPop, with purchases fading at a half-life of 30 days so that a stream can move on."""

    personal = False
    least_boosted = 0.01

    def propose(self, request: Resolved) -> Array:
        top = self.shop.catalogue.arrays.steady.rows
        return np.sort(top[top > 0])

    def score(self, request: Resolved, rows: Array) -> Array:
        scores = np.empty(len(rows), np.float32)
        _decayed_sales(self.shop.catalogue.sales.data, rows, request.time, scores)
        return scores

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        sales = self.shop.catalogue.sales.data
        listed = rows.take(best)
        lately = self.shop.state.data["clock"].item(0) - _LATELY_MS
        return [
            Why("unsold" if total <= 0 else "popular" if time >= lately else "other")
            for total, time in zip(sales["total"][listed].tolist(), sales["time"][listed].tolist(), strict=True)
        ]


@kernel
def _decayed_sales(sales: Array, rows: Array, time: int, scores: Array) -> None:
    for at in range(len(rows)):
        scores[at] = sales_at(sales[rows[at]], STEADY, time)
