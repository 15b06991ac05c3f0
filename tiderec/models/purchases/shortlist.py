"""Finds the items of a large catalogue that are worth comparing with given ones, by their signatures' bits."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array, count_bits, i64, u64
from tiderec.compiled.topk import distinct
from tiderec.state.content import ContentArrays

SIZE = 16_384  # rows. A catalogue of no more is compared in full
_OTHER_CATEGORY_BITS = 16  # that another category adds to a distance
_FAR = 255


def shortlist(content: ContentArrays, categories: Array, items: Array, barred: Array) -> Array:
    """Returns the unbarred rows with the nearest signatures, and the latest to have each of the items' terms.

    `categories` has an entry for each row that may be listed.
    """
    if len(categories) <= SIZE:
        return np.arange(1, len(categories), dtype=np.int32)
    if not content.terms[0]["items"]:
        return np.zeros(0, np.int32)
    distances = np.full(len(categories), _FAR, np.uint8)
    for item in items[items > 0].tolist():
        _measure(content.term_signs, content.vector_signs, categories, item, distances)
    nearest = np.empty(SIZE, np.int32)
    count = _take_nearest(distances, barred, np.zeros(_FAR + 1, np.int64), nearest)
    latest = content.postings[content.item_terms[items] >> 2].ravel()
    return distinct(nearest[:count], latest[latest < len(categories)])


@kernel
def _measure(term_signs: Array, vector_signs: Array, categories: Array, item: int, distances: Array) -> None:
    """Lowers each row's distance to that from this item. What the item lacks counts for nothing."""
    terms = term_signs[item]
    vector = vector_signs[item]
    category = categories[item]
    term_mask = ~u64(0) if terms else u64(0)
    vector_mask = ~u64(0) if vector else u64(0)
    apart = _OTHER_CATEGORY_BITS if category else 0
    for row in range(len(distances)):
        bits = count_bits((term_signs[row] ^ terms) & term_mask)
        bits += count_bits((vector_signs[row] ^ vector) & vector_mask)
        distances[row] = min(i64(distances[row]), i64(bits) + apart * (categories[row] != category))


@kernel
def _take_nearest(distances: Array, barred: Array, counts: Array, nearest: Array) -> int:
    """Fills `nearest` as far as it can, and returns how far. Of rows at one distance, the first are taken."""
    for row in range(len(distances)):
        counts[distances[row]] += not barred[row]
    reach = 0
    left = len(nearest)
    while reach < _FAR and counts[reach] <= left:
        left -= counts[reach]
        reach += 1
    count = 0
    for row in range(len(distances)):
        if distances[row] <= reach and not barred[row] and (distances[row] < reach or left):
            left -= distances[row] == reach
            nearest[count] = row
            count += 1
    return count
