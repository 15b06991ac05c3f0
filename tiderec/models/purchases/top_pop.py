"""What sells most, the same for everyone."""

import numpy as np

from tiderec.kernels import kernel
from tiderec.models.base import Ask
from tiderec.models.purchases.base import PurchaseModel
from tiderec.numerics import Array
from tiderec.state.catalogue import STEADY, heat_at


class TopPop(PurchaseModel):
    """Zhao's TopPop, with purchases fading at a half-life of 30 days so that a stream can move on."""

    personal = False

    def propose(self, ask: Ask) -> Array:
        leaders = self.store.catalogue.items.steady.rows
        return np.sort(leaders[leaders > 0])

    def score(self, ask: Ask, rows: Array) -> Array:
        scores = np.empty(len(rows), np.float32)
        _heat(self.store.catalogue.sales.data, rows, ask.time, scores)
        return scores

    def explain(self, ask: Ask, rows: Array, best: Array) -> list[str]:
        sold = self.store.catalogue.sales.data["total"][rows[best]].tolist()
        return ["popular" if total > 0 else "not sold yet" for total in sold]


@kernel
def _heat(sales: Array, rows: Array, time: int, scores: Array) -> None:
    for at in range(len(rows)):
        scores[at] = heat_at(sales[rows[at]], STEADY, time)
