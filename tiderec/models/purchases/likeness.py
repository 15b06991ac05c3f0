"""How like an item's content is to that of some others, by the cosine of their terms and of their vectors."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, f32, fill, i64
from tiderec.compiled.references import by_reference
from tiderec.compiled.vectors import blend, inner
from tiderec.models.purchases.context import MAX_ITEMS, Context, add_item
from tiderec.models.ranking.names import numbered
from tiderec.state.content import BUCKET, CATEGORY, ITEM_TERMS, WIDTH, WORD, ContentArrays, rarity

Lane = numbered(["first", "recent", "all", "expected"])
"""Four queries at once: the weightiest source, all sources, all that the visitor chose, and what others did."""

ALIKE = 0.25  # the cosine from which a reason says so
MAX_QUERIED = 96  # items
_MOST_TERMS_READ = 24


@by_reference
class Likeness(NamedTuple):
    weights: Array  # (term, lane)
    terms: Array  # the count of those that have a weight, and then those terms
    vectors: Array  # (lane, WIDTH)
    totals: Array  # (kind, lane): the sum of the items' weights
    cosines: Array  # (kind, lane), of the item last compared. Those of buckets are the vectors'


def new_likeness(content: ContentArrays) -> Likeness:
    weights = np.zeros((len(content.terms), len(Lane)), np.float32)
    scratch = (np.zeros(shape, np.float32) for shape in ((len(Lane), WIDTH), len(Lane), (4, len(Lane))))
    return Likeness(weights, np.zeros(1 + MAX_QUERIED * ITEM_TERMS, np.int32), *scratch)


@inline
def start_over(likeness: Likeness) -> None:
    for term in likeness.terms[1 : likeness.terms[0] + 1]:
        fill(likeness.weights[term >> 2], 0)
    likeness.terms[0] = 0
    for lane in range(len(Lane)):
        likeness.totals[lane] = 0
        fill(likeness.vectors[lane], 0)


@inline
def _terms_of(content: ContentArrays, item: int) -> int:
    """The row that has them."""
    return item if item < len(content.item_terms) else 0


@jitable
def add_to_query(content: ContentArrays, likeness: Likeness, item: int, lane: int, weight: float) -> None:
    terms = content.item_terms[_terms_of(content, item)]
    likeness.totals[lane] += weight
    if not terms[0] or weight <= 0 or likeness.terms[0] + ITEM_TERMS >= len(likeness.terms):
        return
    words = tags = f32(1e-9)
    for term in terms:
        if term and term & 3 < CATEGORY:
            square = rarity(content, term >> 2) ** 2
            words += square * f32(term & 3 == WORD)
            tags += square * f32(term & 3 != WORD)
    for term in terms:
        if not term:
            break
        weights = likeness.weights[term >> 2]
        if weights[0] + weights[1] + weights[2] + weights[3] == 0:
            likeness.terms[0] += 1
            likeness.terms[likeness.terms[0]] = term
        share = rarity(content, term >> 2) / np.sqrt(words if term & 3 == WORD else tags) if term & 3 < CATEGORY else 1
        weights[lane] += weight * max(f32(share), f32(1e-6))
    if item < len(content.vectors):
        blend(likeness.vectors[lane], 1, content.vectors[item], weight)


@jitable
def compare(content: ContentArrays, likeness: Likeness, item: int) -> None:
    """Sets `cosines`: for each kind of term and each lane, the weighted mean over the lane's items."""
    cosines = likeness.cosines
    words = f32(1e-9)
    tags = f32(1e-9)
    for kind in range(4):
        fill(cosines[kind], 0)
    for term in content.item_terms[_terms_of(content, item)]:
        if not term:
            break
        kind = term & 3
        weights = likeness.weights[term >> 2]
        scale = rarity(content, term >> 2) if kind < CATEGORY else f32(kind == CATEGORY)
        words += scale * scale * f32(kind == WORD)
        tags += scale * scale * f32(kind == WORD + 1)
        for lane in range(len(Lane)):
            cosines[kind, lane] += scale * weights[lane]
    for lane in range(len(Lane)):
        total = likeness.totals[lane] + f32(1e-9)
        cosines[WORD, lane] /= np.sqrt(words) * total
        cosines[WORD + 1, lane] /= np.sqrt(tags) * total
        cosines[CATEGORY, lane] /= total
        if 0 < item < len(content.vectors) and likeness.totals[lane]:
            cosines[BUCKET, lane] = _centred_cosine(
                content.vectors[item], likeness.vectors[lane], total, content.vectors[0]
            )


@inline
def _centred_cosine(vector: Array, summed: Array, total: float, mean: Array) -> float:
    """Embeddings often lie all on one side, which would make everything look alike."""
    if not inner(vector, vector) or not inner(summed, summed):
        return f32(0)
    offset = inner(mean, mean)
    along = inner(vector, mean)
    product = (inner(vector, summed) - inner(summed, mean)) / total - along + offset
    return max(product / np.sqrt(max((f32(1) - f32(2) * along + offset) * (f32(1) - offset), f32(1e-6))), f32(0))


@jitable
def find_alike(content: ContentArrays, likeness: Likeness, context: Context) -> None:
    """Gives a `content` to the latest items that have each of the weightiest terms. The query must be complete."""
    terms = likeness.terms[1 : likeness.terms[0] + 1]
    least = f32(0)
    for _ in range(4):  # each round drops the terms below the mean, until few are left
        total = f32(0)
        count = 0
        for term in terms:
            worth = _worth(content, likeness, term)
            total += worth if worth > least else f32(0)
            count += worth > least
        least = total / f32(count) * f32(0.999) if count > _MOST_TERMS_READ else least
    for term in terms:
        worth = _worth(content, likeness, term)
        for item in content.postings[term >> 2][: len(content.postings[0]) if worth > least else 0]:
            if item and context.state[0].size < MAX_ITEMS:
                context.items[add_item(context, item)].content += worth


@inline
def _worth(content: ContentArrays, likeness: Likeness, term: int) -> float:
    weights = likeness.weights[term >> 2]
    recent = weights[Lane.recent] / (likeness.totals[Lane.recent] + f32(1e-9))
    weight = recent + weights[Lane.all] / (likeness.totals[Lane.all] + f32(1e-9))
    return weight * rarity(content, term >> 2) * f32(1 if term & 3 < CATEGORY else 0.3)


@jitable
def cosine(content: ContentArrays, one: int, other: int) -> float:
    """Returns the cosine of two items' words and tags together, or that of their vectors if it is higher."""
    ones = content.item_terms[_terms_of(content, one)]
    others = content.item_terms[_terms_of(content, other)]
    shared = f32(0)
    for term in ones:
        is_shared = False
        for theirs in others[: len(others) if term and term & 3 < CATEGORY else 0]:
            is_shared |= theirs == term
        shared += rarity(content, term >> 2) ** 2 if is_shared else f32(0)
    by_terms = shared / np.sqrt(_square(content, ones) * _square(content, others)) if shared else f32(0)
    if not 0 < max(one, other) < len(content.vectors):
        return by_terms
    return max(by_terms, _centred_cosine(content.vectors[one], content.vectors[other], f32(1), content.vectors[0]))


@inline
def _square(content: ContentArrays, terms: Array) -> float:
    total = f32(1e-9)
    for term in terms:
        total += rarity(content, term >> 2) ** 2 if term and term & 3 < CATEGORY else f32(0)
    return total


@inline
def most_alike(content: ContentArrays, context: Context, item: int) -> int:
    """The source that the item is most like, or 0 if it is not plainly like any."""
    best = i64(0)
    most = f32(ALIKE)
    for place in context.sources[: context.state[0].sources]:
        source = i64(context.own_items[place].item)
        likeness = cosine(content, item, source) if source != item else f32(0)
        best, most = (source, likeness) if likeness > most else (best, most)
    return best
