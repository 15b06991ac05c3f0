"""The `new` feed: the newest items first, by the earliest event that named each."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.base import NO_ROWS, Resolved
from tiderec.models.purchases.feeds.base import FeedModel
from tiderec.models.purchases.habits import spoken_days
from tiderec.schema.events import DAY_MS
from tiderec.schema.lists import Why


class New(FeedModel):
    """An item scores 1 / (1 + its age in days). Of items that came at one instant, the last to arrive is first."""

    _sorted_at = (-1, -1)
    _first_times = NO_ROWS  # by row
    _newest_first = NO_ROWS

    def retrieve(self, request: Resolved) -> Array:
        """Rows are offered newest first, since a float32 may not tell two ages apart."""
        catalogue = self.shop.catalogue
        if (now := (catalogue.revision, self.vocabulary.known)) != self._sorted_at:
            self._first_times = catalogue.first_times(slice(self.vocabulary.known))
            products = catalogue.product.data[: self.vocabulary.known]
            np.minimum.at(self._first_times, products[products > 0], self._first_times[products > 0])
            self._newest_first = (self._first_times[1:].argsort(kind="stable")[::-1] + 1).astype(np.int32)
            self._sorted_at = now
        if request.pool is not None:
            rows = self.allowed(request, request.pool)
            return rows[np.lexsort((rows, self._first_times[rows]))[::-1]]
        depth = 4 * request.k
        while len(rows := self.allowed(request, self._newest_first[:depth])) < request.k and depth < now[1]:
            depth *= 8
        return rows

    def eligible(self, request: Resolved, rows: Array) -> Array:
        """An item whose age is unknown is not new."""
        rows = rows if request.has_candidates else self.shop.trusted(rows)
        return rows.compress(self._first_times.take(rows) > 0)

    def score(self, request: Resolved, rows: Array) -> Array:
        return (1 / (1 + self._ages_in_days(request, rows))).astype(np.float32)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        ages = self._ages_in_days(request, rows.take(best)).tolist()
        return [Why("new", days=spoken_days(days) if days >= 1 / 24 else 0.0) for days in ages]

    def _ages_in_days(self, request: Resolved, rows: Array) -> Array:
        """Items that are dated ahead of the request count from the newest, so that they keep their order."""
        newest = self._first_times.item(self._newest_first.item(0)) if len(self._newest_first) else 0
        return (max(request.time, newest) - self._first_times.take(rows)) / DAY_MS
