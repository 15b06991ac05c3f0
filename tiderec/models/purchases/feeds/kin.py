"""The items whose baskets stand in for those of an item that has few: the rest of its category, and its likes."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import distinct, top
from tiderec.models.purchases.likeness import cosine
from tiderec.state.content import CATEGORY, ContentArrays
from tiderec.state.shop import Shop

_MOST_KIN = 64
_LEAST_COSINE = 0.3
_LIKENESS_WEIGHT = 8  # of a squared cosine, beside 1 for being in the same category
_TERMS_READ = 8  # the item's rarest


def find_kin(shop: Shop, item: int, baskets: int) -> tuple[Array, Array]:
    """Returns the kin, and each one's part of the `baskets` to read: more for those that sell, and are most alike."""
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
    weights = (closeness * catalogue.sales.data["total"][rows] * (rows != item)).astype(np.float32)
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
def _cosines(content: ContentArrays, item: int, others: Array, cosines: Array) -> None:
    for at in range(len(others)):
        cosines[at] = cosine(content, item, others[at])
