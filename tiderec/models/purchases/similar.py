"""Substitutes for given items, whichever model makes the other lists.

An item stands in for another if it is described alike, is viewed in the same visits, or is bought by the same people
on other occasions. The last two count only beyond what its popularity would bring about, or staples would be like all.
A list is short, or empty, where few items are alike.
"""

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, f32, i64
from tiderec.models.base import Resolved
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.likeness import Lane, Likeness, add_to_query, compare, cosine, new_likeness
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
_LEAST_COSINE = 0.07  # from which an item is listed for its description. Words that no other item has keep it low
_LEAST_COSINE_ACROSS = 0.4  # the same, for an item of another category
_NEAR = np.dtype([("person", "<i4"), ("people", "<i4"), ("count", "<f4")])


class Similar(PurchaseModel):
    personal = False
    is_filled_up = False
    least_boosted = 1e-3

    def knows(self, user: int) -> bool:
        return True

    def propose(self, request: Resolved) -> Array:
        shop = self.shop.arrays
        items = self._asked = request.items[-_MOST_ITEMS:]
        size = self.items.known
        self._by_content = np.zeros(size, np.float32)
        self._like = np.zeros(size, np.int32)
        _by_content(shop.content, new_likeness(shop.content), shop.items.category, items, self._by_content, self._like)
        self._bought = np.zeros((len(items), size))
        self._viewed = np.zeros((len(items), size))
        for at, item in enumerate(items):
            self._bought[at] = self._affinity(shop.history, shop.items.sales, item, False)[:size]
            self._viewed[at] = self._affinity(shop.view_history, shop.view_counts.sales, item, True)[:size]
        categories = shop.items.category[:size]
        self._is_in_category = np.isin(categories, categories[items]) & (categories > 0)
        # Sharing buyers does not make a substitute of what the catalogue says is another kind of thing.
        may_be_in_category = (categories == 0) | (categories[items] == 0).any()
        has_same_buyers = self._bought.any(axis=0) & may_be_in_category
        self._is_alike = (self._like > 0) | self._is_in_category | self._viewed.any(axis=0) | has_same_buyers
        self._is_alike[0] = False
        return np.flatnonzero(self._is_alike).astype(np.int32)

    def eligible(self, request: Resolved, rows: Array) -> Array:
        return rows if request.has_candidates and len(request.items) else rows[self._is_alike[rows]]

    def score(self, request: Resolved, rows: Array) -> Array:
        sales = self.fallback.score(request._replace(items=request.items[:0]), rows)
        behaviour = (_BOUGHT_WEIGHT * self._bought[:, rows] + _VIEWED_WEIGHT * self._viewed[:, rows]).sum(axis=0)
        scores = self._by_content[rows] + behaviour / max(len(self._asked), 1) + 1e-3 * sales / (sales + 10)
        return scores.astype(np.float32)

    def _affinity(self, history: HistoryArrays, counts: Array, item: int, is_view: bool) -> Array:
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
        return affinity

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        reasons = self.fallback.explain(request._replace(items=request.items[:0]), rows, best)
        names = [self.items.name(item) for item in self._asked.tolist()]
        for rank, row in enumerate(rows[best].tolist()):
            if self._like[row]:
                reasons[rank] = Why("like", self.items.name(self._like.item(row)))
            elif (viewed := self._viewed[:, row]).any():
                reasons[rank] = why_together(names[viewed.argmax()], is_view=True, is_one_visit=False)
            elif self._is_in_category[row]:
                reasons[rank] = Why("same_category")
            elif (bought := self._bought[:, row]).any():
                reasons[rank] = why_together(names[bought.argmax()], is_view=False, is_one_visit=False)
        return reasons


@kernel
def _by_content(
    content: ContentArrays, likeness: Likeness, categories: Array, items: Array, scores: Array, like: Array
) -> None:
    """Gives every row a score, and the one of the items that it is like, if any."""
    for item in items:
        add_to_query(content, likeness, item, Lane.first, f32(1))
    for row in range(len(scores) if content.terms[0].items and len(items) else 0):
        compare(content, likeness, row)
        cosines = likeness.cosines[:, Lane.first]
        is_lone = cosines[WORD] and not cosines[CATEGORY] and _shares_one_word(content, likeness, row)
        described = cosines[WORD] * (_LONE_WORD_WEIGHT if is_lone else 1) + cosines[TAG] + cosines[BUCKET]
        scores[row] = described + _CATEGORY_WEIGHT * cosines[CATEGORY]
        like[row] = _most_alike(content, categories, row, items) if described else 0


@inline
def _most_alike(content: ContentArrays, categories: Array, row: int, items: Array) -> int:
    """The one of the items that a row is most like, or 0 if it is plainly like none."""
    best = i64(0)
    most = f32(0)
    for item in items:
        likeness = cosine(content, row, item)
        is_across = categories[row] != categories[item] and min(categories[row], categories[item]) > 0
        if likeness > most and likeness >= (_LEAST_COSINE_ACROSS if is_across else _LEAST_COSINE):
            best = i64(item)
            most = likeness
    return best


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
