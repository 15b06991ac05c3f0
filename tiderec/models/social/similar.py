"""Items like given ones, where there are ratings or visits and no purchases."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.models.base import Model, Resolved
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.feedback import Feedback
from tiderec.state.hits import HitRecord
from tiderec.state.relations import BY_OTHER, BY_USER, RelationArrays

# How many of the latest are looked at:
_MOST_ITEMS = 10
_RATERS = 300
_RATINGS_EACH = 1000


class RatedAlike(Model):
    """Ranks by the cosine between the raters of two items.

    A rater counts less the more they rate, and the more their two ratings differ.
    """

    personal = False
    is_filled_up = False
    least_boosted = 1e-3

    def __init__(self, feedback: Feedback, settings: Settings, hits: HitRecord) -> None:
        super().__init__(feedback.columns, feedback.items, settings, hits)
        self._feedback = feedback

    def locate(self, user: str) -> int:
        return 0

    def knows(self, user: int) -> bool:
        return True

    def propose(self, request: Resolved) -> Array:
        values = self._feedback.values
        scale = self._feedback.scale[0]
        sums = self._sums = np.zeros(self.vocabulary.index.size, np.float32)
        self._raters = np.zeros_like(sums)
        for item in request.items[-_MOST_ITEMS:].tolist():
            agreement = np.zeros_like(sums)
            raters = np.zeros_like(sums)
            _add_raters(values.arrays, item, np.inf if scale["in_logs"] else scale["spread"], agreement, raters)
            is_shared = raters >= self.settings.purchases.pair_support
            sums += agreement * is_shared
            self._raters = np.maximum(self._raters, raters * is_shared)
        return np.flatnonzero(self._raters).astype(np.int32)

    def eligible(self, request: Resolved, rows: Array) -> Array:
        if request.has_candidates and len(request.items):
            return rows[self.vocabulary.keys[rows] != 0]
        return self._feedback.may_list(rows[self._raters[rows] > 0])

    def score(self, request: Resolved, rows: Array) -> Array:
        crowds = self._feedback.values.heads(BY_OTHER)["count"][rows]
        return (self._sums[rows] / np.sqrt(crowds + 20.0) + 1e-6 * crowds / (crowds + 10.0)).astype(np.float32)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        verb = "visited" if self._feedback.counts else "rated"
        crowds = self._feedback.values.heads(BY_OTHER)["count"]
        return [
            Why(f"{verb}_alike") if self._raters[row] else Why(verb, count=int(crowds[row]))
            for row in rows[best].tolist()
        ]


@kernel
def _add_raters(values: RelationArrays, item: int, spread: float, agreement: Array, raters: Array) -> None:
    place = values.heads[BY_OTHER][item].latest
    for _ in range(min(values.heads[BY_OTHER][item].count, _RATERS)):
        cell = values.cells[place]
        head = values.heads[BY_USER][cell.ends[BY_USER]]
        place = cell.older[BY_OTHER]
        at = head.latest
        for _ in range(min(head.count, _RATINGS_EACH)):
            other = values.cells[at]
            agreement[other.ends[BY_OTHER]] += (
                1 / (1 + ((other.value - cell.value) / spread) ** 2) / np.sqrt(head.count)
            )
            raters[other.ends[BY_OTHER]] += 1
            at = other.older[BY_USER]
