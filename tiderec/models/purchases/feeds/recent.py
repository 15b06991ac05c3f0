"""The `recent` feed: what the user has viewed, the latest first."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.base import Resolved
from tiderec.models.purchases.feeds.base import FeedModel
from tiderec.schema.lists import Why

_VIEWED = Why("viewed")


class Recent(FeedModel):
    """Lists what a user has viewed, by the views' own times.

    The latest item scores 1, the one before it 1/2, and so on.
    """

    def propose(self, request: Resolved) -> Array:
        views = self.shop.views.history.of_user(request.user)
        times = views["time"]
        in_order = views["item"][times.argsort(kind="stable")][: np.count_nonzero(times <= request.time)]
        self._ranks = {item: rank for rank, item in enumerate(dict.fromkeys(reversed(in_order.tolist())), 1)}
        return np.array(list(self._ranks), np.int32)

    def eligible(self, request: Resolved, rows: Array) -> Array:
        return np.array([row for row in rows.tolist() if row in self._ranks], np.int32)

    def score(self, request: Resolved, rows: Array) -> Array:
        return np.array([1 / self._ranks[row] for row in rows.tolist()], np.float32)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        return [_VIEWED] * len(best)
