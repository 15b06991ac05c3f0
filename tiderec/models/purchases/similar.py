"""Substitutes for given items, whichever model makes the other lists.

An item stands in for another if it is described alike, is viewed in the same visits, or is bought by the same people
on other occasions. The last two count only beyond what its popularity would bring about, or staples would be like all.
"""

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, f32, i64
from tiderec.models.base import Resolved
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.likeness import ALIKE, Lane, Likeness, add_to_query, compare, cosine, new_likeness
from tiderec.models.purchases.neighbours import find_occurrences, why_together
from tiderec.models.purchases.profile import VISIT_SECONDS
from tiderec.schema.lists import Why
from tiderec.state.content import BUCKET, CATEGORY, TAG, WORD, ContentArrays
from tiderec.state.history import HistoryArrays

_MOST_ITEMS = 10  # of a request's, the last of which are looked at
_OCCURRENCES = 1000  # the latest of each
_BOUGHT_REACH = 64  # entries on either side
_VIEWED_REACH = 8
# Beside a cosine of words, tags or vectors:
_CATEGORY_WEIGHT = 0.5
_BOUGHT_WEIGHT = 0.4
_VIEWED_WEIGHT = 1.0
_LONE_WORD_WEIGHT = 0.6
_TELLING_COSINE = 0.33  # from which one shared word is much of both titles, as in two kinds of lettuce
_NEAR = np.dtype([("person", "<i4"), ("people", "<i4"), ("count", "<f4")])


class Similar(PurchaseModel):
    personal = False
    least_boosted = 1e-3

    def knows(self, user: int) -> bool:
        return True

    def eligible(self, request: Resolved, rows: Array) -> Array:
        return rows if len(request.items) else rows[:0]

    def score(self, request: Resolved, rows: Array) -> Array:
        shop = self.shop.arrays
        items = request.items[-_MOST_ITEMS:]
        scores = self._by_content = np.zeros(len(rows), np.float32)
        _by_content(shop.content, new_likeness(shop.content), shop.items.category, items, rows, scores)
        self._bought = np.array([self._affinity(shop.history, shop.items.sales, item, rows, False) for item in items])
        self._viewed = np.array(
            [self._affinity(shop.view_history, shop.view_counts.sales, item, rows, True) for item in items]
        )
        sales = self.fallback.score(request._replace(items=items[:0]), rows)
        behaviour = _BOUGHT_WEIGHT * self._bought.sum(axis=0) + _VIEWED_WEIGHT * self._viewed.sum(axis=0)
        return (scores + behaviour / max(len(items), 1) + 1e-3 * sales / (sales + 10)).astype(np.float32)

    def _affinity(self, history: HistoryArrays, counts: Array, item: int, rows: Array, is_view: bool) -> Array:
        """Returns a score from 0, for what is near the item no more often than chance would have it, towards 1."""
        near = np.zeros(self.items.index.size, _NEAR)
        found = np.empty(_OCCURRENCES, np.int32)
        read = _count_near(history, found, int(item), is_view, near)
        shared = np.flatnonzero(near["people"] >= self.settings.purchases.pair_support)
        totals = counts["total"][: len(near)]
        affinity = np.zeros(len(near))
        expected = read * totals[shared] / max(totals.sum(), 1)
        excess = np.maximum(near["count"][shared] - 1.25 * expected, 0) / np.sqrt(
            (totals[shared] + 5) * (min(totals[item], _OCCURRENCES) + 5)
        )
        affinity[shared] = excess / (excess + 0.1)
        return affinity[rows]

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        catalogue = self.shop.catalogue
        items = request.items[-_MOST_ITEMS:].tolist()
        reasons = self.fallback.explain(request._replace(items=request.items[:0]), rows, best)
        for rank, at in enumerate(best.tolist()):
            row = rows.item(at)
            category = catalogue.category.data[rows[at]]
            alike = [_cosine(self.shop.content.arrays, row, item) for item in items]
            if max(alike) >= ALIKE and self._by_content[at] and self.shop.content.arrays.described[0]:
                reasons[rank] = Why("like", self.items.name(items[np.argmax(alike)]))
            elif (viewed := self._viewed[:, at]).any():
                reasons[rank] = why_together(self.items.name(items[viewed.argmax()]), is_view=True, is_one_visit=False)
            elif category and category in catalogue.category.data[items]:
                reasons[rank] = Why("same_category")
            elif (bought := self._bought[:, at]).any():
                reasons[rank] = why_together(self.items.name(items[bought.argmax()]), is_view=False, is_one_visit=False)
        return reasons


@kernel
def _cosine(content: ContentArrays, one: int, other: int) -> float:
    return cosine(content, one, other)


@kernel
def _by_content(
    content: ContentArrays, likeness: Likeness, categories: Array, items: Array, rows: Array, scores: Array
) -> None:
    for item in items:
        add_to_query(content, likeness, item, Lane.first, f32(1))
    for at in range(len(rows) if content.terms[0].items else 0):
        compare(content, likeness, rows[at])
        cosines = likeness.cosines[:, Lane.first]
        words = cosines[WORD]
        if words and not cosines[CATEGORY] and _shares_one_word(content, likeness, rows[at]):
            is_stray = words < _TELLING_COSINE and categories[rows[at]] != 0 and categories[items[-1]] != 0
            words *= 0 if is_stray else _LONE_WORD_WEIGHT
        scores[at] = words + cosines[TAG] + cosines[BUCKET] + _CATEGORY_WEIGHT * cosines[CATEGORY]


@inline
def _shares_one_word(content: ContentArrays, likeness: Likeness, item: int) -> bool:
    """Whether the item has just one of the query's words, which is often an accident."""
    shared = 0
    for term in content.item_terms[item]:
        shared += term != 0 and term & 3 == WORD and likeness.weights[term >> 2, Lane.first] > 0
    return shared == 1


@inline
def _count(near: Array, node: Record, weight: float) -> float:
    """Counts an entry for its item, once for each person. Returns what was added."""
    if near[node.item].person == node.person | 1:
        return 0.0
    near[node.item].person = node.person | 1
    near[node.item].people += 1
    near[node.item].count += weight
    return weight


@kernel
def _count_near(history: HistoryArrays, found: Array, item: int, is_view: bool, near: Array) -> float:
    """Returns the sum of the counts. What is bought in the same visit goes with the item, and counts little."""
    found = found[: find_occurrences(history, found, item, -1, False)]
    read = 0.0
    for at in range(1, len(found)):  # so that a person's are together
        place = found[at]
        while at and history.nodes[found[at - 1]].person > history.nodes[place].person:
            found[at] = found[at - 1]
            at -= 1
        found[at] = place
    for middle in found:
        for is_after in range(2):
            place = history.nodes[middle].newer if is_after else history.nodes[middle].older
            for _ in range(_VIEWED_REACH if is_view else _BOUGHT_REACH):
                if place >= 0:
                    node = history.nodes[place]
                    is_one_visit = abs(i64(node.second) - history.nodes[middle].second) < VISIT_SECONDS
                    read += _count(near, node, 0.25 if is_one_visit and not is_view else 1.0)
                    place = node.newer if is_after else node.older
    near[0].people = 0
    return read
