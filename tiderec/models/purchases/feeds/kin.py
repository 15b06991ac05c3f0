"""The items whose baskets stand in for those of an item that has few: the rest of its category, and its likes."""

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record
from tiderec.compiled.topk import distinct, top
from tiderec.models.purchases.feeds.companions import BUYERS, OWN
from tiderec.models.purchases.likeness import cosine
from tiderec.state.content import CATEGORY, ContentArrays
from tiderec.state.prices import going_price
from tiderec.state.shop import Shop

_MOST_KIN = 48
_LEAST_COSINE = 0.3
_LIKENESS_WEIGHT = 8  # of a squared cosine, beside 1 for being in the same category
_PRIOR_PEOPLE = 12  # who are taken to have bought the item with its kin, and are shared out by closeness and sales
_BUYER_WEIGHT = 0.3  # of someone who bought both on any occasion, beside one who bought them together
_PRICE_WEIGHT = 3
_SALES_POWER = 0.4
_TERMS_READ = 8  # the item's rarest


def find_kin(shop: Shop, item: int, baskets: int, by_item: Array) -> tuple[Array, Array]:
    """Returns the kin, and each one's part of the `baskets` to read: more for the closest.

    The closest kin are described alike, cost the same or are bought with the item. `by_item` has its tallies.
    """
    catalogue = shop.catalogue
    known = catalogue.vocabulary.known
    categories = catalogue.category.data[:known]
    likes = _find_likes(shop.content.arrays, item)
    likes = likes[likes < known]
    cosines = np.zeros(len(likes), np.float32)
    _cosines(shop.content.arrays, item, likes, cosines)
    is_alike = cosines >= _LEAST_COSINE
    if category := categories[item]:
        is_alike &= (categories[likes] == category) | (categories[likes] == 0)
    rows = distinct(likes[is_alike], np.flatnonzero(categories == (category or -1)).astype(np.int32))
    closeness = (categories[rows] == (category or -1)).astype(np.float32)
    closeness[rows.searchsorted(likes[is_alike])] += _LIKENESS_WEIGHT * cosines[is_alike] ** 2
    weights = np.empty(len(rows), np.float32)
    _weigh_kin(catalogue.sales.data, by_item, item, rows, closeness, weights)
    best = top(weights, min(_MOST_KIN, int(np.count_nonzero(weights))))
    return rows[best], np.ceil(baskets * weights[best] / (weights[best].sum() or 1)).astype(np.int32)


def _find_likes(content: ContentArrays, item: int) -> Array:
    """The latest items to have each of this one's rarest terms."""
    terms = content.item_terms[item if item < len(content.item_terms) else 0]
    terms = terms[(terms != 0) & (terms & 3 != CATEGORY)] >> 2
    counts = content.terms["items"][terms]
    rarest = terms[counts > 1][counts[counts > 1].argsort(kind="stable")[:_TERMS_READ]]
    return distinct(content.postings[rarest].ravel())


@kernel
def _weigh_kin(sales: Array, by_item: Array, item: int, rows: Array, closeness: Array, weights: Array) -> None:
    total = 1e-9
    for at in range(len(rows)):
        weights[at] = closeness[at] * sales[rows[at]].total * (rows[at] != item)
        total += weights[at]
    for at in range(len(rows)):
        other = sales[rows[at]]
        columns = by_item[rows[at]]
        people = columns[OWN].people + _BUYER_WEIGHT * columns[BUYERS].people + _PRIOR_PEOPLE * weights[at] / total
        by_price = 1 + _PRICE_WEIGHT * price_likeness(other, sales[item])
        weights[at] = people * by_price / (other.total + 5) ** _SALES_POWER


@inline
def price_likeness(one: Record, other: Record) -> float:
    """1 if two items cost the same, both usually and now, as the flavours of one line do. It is 0 without prices."""
    return (_ratio(one.usual_price, other.usual_price) ** 10 + _ratio(going_price(one), going_price(other)) ** 30) / 2


@inline
def _ratio(one: float, other: float) -> float:
    return min(one, other) / max(one, other, 1e-9)


@kernel
def _cosines(content: ContentArrays, item: int, others: Array, cosines: Array) -> None:
    for at in range(len(others)):
        cosines[at] = cosine(content, item, others[at])
