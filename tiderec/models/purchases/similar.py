"""Substitutes for given items, whichever model makes the other lists.

An item stands in for another if it is described alike, is viewed in the same visits, or is bought by the same people
on other occasions. The last two count only beyond what its popularity would bring about, or staples would be like all.
A list is short, or empty, where few items are alike.
"""

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, f32, i64
from tiderec.compiled.topk import distinct
from tiderec.models.base import Resolved
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.likeness import Lane, Likeness, add_to_query, compare, cosine, new_likeness, start_over
from tiderec.models.purchases.neighbours import find_occurrences, why_together
from tiderec.models.purchases.profile import VISIT_SECONDS
from tiderec.models.purchases.shortlist import shortlist
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.content import BUCKET, CATEGORY, TAG, WORD, ContentArrays
from tiderec.state.history import HistoryArrays
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop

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

    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits)
        self._near = self.items.scratch(_NEAR)
        self._likeness = new_likeness(shop.content.arrays)

    def knows(self, user: int) -> bool:
        return True

    def propose(self, request: Resolved) -> Array:
        """Compares the items with a shortlist, with what is chosen near them, and with the rows that are asked for."""
        shop = self.shop.arrays
        items = self._asked = request.items[-_MOST_ITEMS:]
        known = shop.items.category[: self.items.known]
        bought = [self._affinity(shop.history, shop.items.sales, item, False) for item in items.tolist()]
        viewed = [self._affinity(shop.view_history, shop.view_counts.sales, item, True) for item in items.tolist()]
        described = shortlist(shop.content, known, items, request.barred) if request.pool is None else request.pool
        near = [rows for rows, _ in bought + viewed]
        rows = self._rows = np.append(np.int32(0), distinct(described, request.also, *near))
        self._bought = _by_row(rows, bought)
        self._viewed = _by_row(rows, viewed)
        self._by_content = np.zeros(len(rows), np.float32)
        self._like = np.zeros(len(rows), np.int32)
        if len(self._likeness.weights) < len(shop.content.terms):
            self._likeness = new_likeness(shop.content)
        _by_content(shop.content, self._likeness, shop.items.category, items, rows, self._by_content, self._like)
        categories = shop.items.category[rows]
        own_categories = shop.items.category[items]
        self._is_in_category = np.isin(categories, own_categories) & (categories > 0)
        # Where the catalogue says what kind of thing an item is, sharing its buyers makes no substitute.
        has_same_buyers = self._bought[own_categories == 0].any(axis=0)
        self._is_alike = (self._like > 0) | self._is_in_category | self._viewed.any(axis=0) | has_same_buyers
        self._is_alike &= (rows > 0) & (rows < len(known))
        return rows[self._is_alike]

    def eligible(self, request: Resolved, rows: Array) -> Array:
        is_ranking = request.has_candidates and len(request.items)
        return rows if is_ranking else rows[self._is_alike[self._rows.searchsorted(rows)]]

    def score(self, request: Resolved, rows: Array) -> Array:
        places = self._rows.searchsorted(rows)
        sales = self.fallback.score(request._replace(items=request.items[:0]), rows)
        behaviour = (_BOUGHT_WEIGHT * self._bought[:, places] + _VIEWED_WEIGHT * self._viewed[:, places]).sum(axis=0)
        scores = self._by_content[places] + behaviour / max(len(self._asked), 1) + 1e-3 * sales / (sales + 10)
        return scores.astype(np.float32)

    def _affinity(self, history: HistoryArrays, counts: Array, item: int, is_view: bool) -> tuple[Array, Array]:
        """Returns the rows that are near the item more often than chance would have it, with scores towards 1."""
        near = self._near.data
        reached = np.zeros(1 + 2 * _OCCURRENCES * _BOUGHT_REACH, np.int32)
        read = _count_near(history, np.empty(_OCCURRENCES, np.int32), item, is_view, near, reached)
        rows = reached[1 : reached[0] + 1]
        tallies = near[rows]
        near[rows] = 0
        totals = counts["total"][rows]
        expected = read * totals / max(history.written[0] - history.counts["carts"][0], 1)
        own_total = min(counts["total"][item], _OCCURRENCES)
        excess = (tallies["count"] - 1.25 * expected) / np.sqrt((totals + 5) * (own_total + 5))
        is_shared = (tallies["people"] >= self.settings.purchases.pair_support) & (excess > 0) & (rows > 0)
        return rows[is_shared], excess[is_shared] / (excess[is_shared] + 0.1)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        reasons = self.fallback.explain(request._replace(items=request.items[:0]), rows, best)
        names = [self.items.name(item) for item in self._asked.tolist()]
        for rank, at in enumerate(self._rows.searchsorted(rows[best]).tolist()):
            if self._like[at]:
                reasons[rank] = Why("like", self.items.name(self._like.item(at)))
            elif (viewed := self._viewed[:, at]).any():
                reasons[rank] = why_together(names[viewed.argmax()], is_view=True, is_one_visit=False)
            elif self._is_in_category[at]:
                reasons[rank] = Why("same_category")
            elif (bought := self._bought[:, at]).any():
                reasons[rank] = why_together(names[bought.argmax()], is_view=False, is_one_visit=False)
        return reasons


def _by_row(rows: Array, affinities: list[tuple[Array, Array]]) -> Array:
    """Returns a table with a line for each item's affinities, and a column for each of the rows."""
    table = np.zeros((len(affinities), len(rows)))
    for line, (near, scores) in zip(table, affinities, strict=True):
        line[rows.searchsorted(near)] = scores
    return table


@kernel
def _by_content(
    content: ContentArrays, likeness: Likeness, categories: Array, items: Array, rows: Array, scores: Array, like: Array
) -> None:
    """Gives each of the rows a score, and the one of the items that it is like, if any."""
    start_over(likeness)
    for item in items:
        add_to_query(content, likeness, item, Lane.first, f32(1))
    for at in range(len(rows) if content.terms[0].items and len(items) else 0):
        row = rows[at]
        compare(content, likeness, row)
        cosines = likeness.cosines[:, Lane.first]
        is_lone = cosines[WORD] and not cosines[CATEGORY] and _shares_one_word(content, likeness, row)
        described = cosines[WORD] * (_LONE_WORD_WEIGHT if is_lone else 1) + cosines[TAG] + cosines[BUCKET]
        scores[at] = described + _CATEGORY_WEIGHT * cosines[CATEGORY]
        like[at] = _most_alike(content, categories, row, items) if described else 0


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
def _count(near: Array, reached: Array, node: Record, weight: float) -> float:
    """Counts an entry for its item, once for each person. Returns what was added."""
    if near[node.item].person == node.person | 1:
        return 0.0
    if not near[node.item].people:
        reached[0] += 1
        reached[reached[0]] = node.item
    near[node.item].person = node.person | 1
    near[node.item].people += 1
    near[node.item].count += weight
    return weight


@kernel
def _count_near(history: HistoryArrays, found: Array, item: int, is_view: bool, near: Array, reached: Array) -> float:
    """Returns the sum of the counts. What is bought in the same visit goes with the item, and counts little.

    `reached` gets the number of the rows that have been counted, and then those rows.
    """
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
                    read += _count(near, reached, node, 0.25 if is_one_visit and not is_view else 1.0)
                    place = node.newer if is_after else node.older
    return read
