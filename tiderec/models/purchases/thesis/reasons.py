"""Why a factor model lists an item. A reason names only the shopper's own purchases, and only a steady rhythm."""

import numpy as np

from tiderec.compiled.jit import inline, jitable, unchecked_kernel
from tiderec.compiled.numerics import Array, Record, f32
from tiderec.compiled.vectors import inner
from tiderec.models.base import Resolved
from tiderec.models.groups.blocks import GroupFactors, block_in
from tiderec.models.purchases.habits import as_spoken, spoken_days, steady_gap, steady_pair_gap
from tiderec.models.purchases.thesis.features import RECENT, FeatureArrays, Origin, features_of, label_of, timing_of
from tiderec.models.purchases.thesis.timing import paired_with
from tiderec.schema.events import DAY_MS
from tiderec.schema.lists import Why
from tiderec.state.catalogue import Catalogue
from tiderec.state.intervals import IntervalArrays, place_of
from tiderec.state.shop import Shop, ShopArrays
from tiderec.state.shoppers import lines_until, recent_lines

_NEARLY_DUE = 0.33  # an interval factor: within six units of the usual interval
_ALIKE = 0.7  # the least cosine of two items that are called alike
_LEARNED = 0.01  # a product of two vectors that their starting noise cannot reach
_COMMON_SHARE = 0.05  # of the baskets that follow a source
_LEAST_WEIGHT = 1.3  # of Eq. 4.6, which takes three intervals or more

Vectors = tuple[GroupFactors, int]
"""The items' vectors, and how many of each vector's numbers are factors."""


_UNSOLD, _OTHER, _POPULAR, _SIMILAR, _ONCE, _AGAIN, _OWN_INTERVAL, _POOLED_INTERVAL, _CATEGORY_INTERVAL = range(9)
_CODES = {
    _UNSOLD: "unsold",
    _OTHER: "other",
    _POPULAR: "popular",
    _SIMILAR: "like_bought",
    _ONCE: "bought_before",
    _AGAIN: "bought_repeatedly",
    _OWN_INTERVAL: "your_interval",
    _POOLED_INTERVAL: "bought_after",
    _CATEGORY_INTERVAL: "bought_after",
}
_REASON = np.dtype([("why", "<i4"), ("label", "<i4"), ("source", "<i4"), ("days", "<f4")])


def reasons_for(
    shop: Shop, features: FeatureArrays, vectors: Vectors, is_timed: bool, request: Resolved, items: Array
) -> list[Why]:
    """Returns a reason for each item. The features must be those of the request's shopper and time."""
    reasons = np.zeros(len(items), _REASON)
    by_category = len(features.labels) > 0
    asked = request.user, request.time, np.ascontiguousarray(items, np.int32)
    _find_reasons(shop.arrays, features, vectors, is_timed, *asked, reasons)
    return [_why_of(shop.catalogue, by_category, *one) for one in reasons.tolist()]


def _why_of(catalogue: Catalogue, by_category: bool, why: int, label: int, source: int, days: float) -> Why:
    if why < _SIMILAR:
        return Why(_CODES[why])
    wait = spoken_days(days) if why >= _OWN_INTERVAL else None
    has_source = why not in (_ONCE, _AGAIN) and source != label
    if by_category or why == _CATEGORY_INTERVAL:
        name = catalogue.categories.name
        return Why(_CODES[why], days=wait, category=name(label), other_category=name(source) if has_source else None)
    return Why(_CODES[why], catalogue.vocabulary.name(source) if has_source else None, wait)


@unchecked_kernel
def _find_reasons(
    shop: ShopArrays,
    features: FeatureArrays,
    vectors: Vectors,
    is_timed: bool,
    slot: int,
    time: int,
    items: Array,
    reasons: Array,
) -> None:
    lines = recent_lines(shop.shoppers, slot)
    lines = lines[: lines_until(lines, time)]
    for at in range(len(items)):
        reason = reasons[at]
        label = label_of(features, items[at])
        reason.label = label
        bought = features_of(features.by_label, label).bought
        if is_timed and _find_interval(shop, features, lines, reason):
            continue
        reason.label = label
        reason.source = 0 if bought else _most_alike(vectors, features, lines, label)
        if bought:
            reason.why = (
                _AGAIN if _has_two_visits(features.traces, features_of(features.by_label, label).last) else _ONCE
            )
        else:
            reason.why = _SIMILAR if reason.source else _by_sales(shop, items[at], features.intervals.items.support)


@inline
def _has_two_visits(traces: Array, last: int) -> bool:
    """Whether the lines that are chained to this one span two visits or more."""
    line = last
    while line and traces[line].visit == traces[last].visit:
        line = traces[line].previous
    return line != 0


@inline
def _find_interval(shop: ShopArrays, features: FeatureArrays, lines: Array, reason: Record) -> bool:
    """Fills in the interval that makes the label most due. Returns whether it is steady and ends about now."""
    timing = timing_of(features, shop.items.category, reason.label)
    tables = features.intervals
    if timing.due < f32(_NEARLY_DUE):
        return False
    reason.label = timing.label
    reason.source = timing.source
    if timing.origin == Origin.OWN.value:
        reason.why = _OWN_INTERVAL
        reason.days = _own_gap(features, lines, features_of(features.by_label, timing.source).last, timing.last)
    else:
        is_category = timing.origin == Origin.CATEGORY.value
        reason.why = _CATEGORY_INTERVAL if is_category else _POOLED_INTERVAL
        table = tables.categories if is_category or len(features.labels) else tables.items
        reason.days = _pooled_gap(table, timing.source, timing.label)
    is_steady = reason.days > 0
    reason.days = as_spoken(reason.days)
    return is_steady


@jitable
def _own_gap(features: FeatureArrays, lines: Array, source: int, target: int) -> float:
    """Returns the shopper's usual gap in days, or 0 if it is not steady. Gaps beyond the window count too.

    Two things bought in one visit speak against a wait between them. One thing twice in a visit is one purchase.
    """
    gaps = features.gaps
    count = 0
    is_pair = source != target
    while target and source:
        source, gap = paired_with(features.traces, lines, source, target)
        gaps[count] = gap / DAY_MS
        count += gap > 0 and (is_pair or features.traces[source].visit != features.traces[target].visit)
        target = features.traces[target].previous
    return steady_gap(gaps[:count])


@inline
def _pooled_gap(table: IntervalArrays, source: int, target: int) -> float:
    """Returns everyone's usual gap in days, or 0 unless it is steady and common enough to be called usual."""
    row = table.row_of[source]
    pair = table.pairs[row, place_of(table, row, target)]
    is_common = pair.weight > _LEAST_WEIGHT and pair.credit >= _COMMON_SHARE * table.rows[row].credit
    return steady_pair_gap(pair) if is_common else 0.0


@jitable
def _most_alike(vectors: Vectors, features: FeatureArrays, lines: Array, label: int) -> int:
    """Returns the shopper's recent purchase that is most like the label in a group that holds both, or 0."""
    blocks, factors = vectors
    best = 0
    highest = f32(_ALIKE)
    for block in range(blocks.vectors.shape[1]):
        group = blocks.groups[label, block] - 1
        its = blocks.vectors[label, block][:factors]
        for own in features.recent[: min(len(lines), RECENT) * (group >= 0)]:
            own_block = block_in(blocks, own, group) if blocks.vectors.shape[1] > 1 else 0
            theirs = blocks.vectors[own, max(own_block, 0)][:factors]
            product = inner(its, theirs)
            if own and own_block >= 0 and product > f32(_LEARNED):
                cosine = product / np.sqrt(inner(its, its) * inner(theirs, theirs))
                best, highest = (own, cosine) if cosine > highest else (best, highest)
    return best


@inline
def _by_sales(shop: ShopArrays, item: int, support: int) -> int:
    """Returns the reason that sales alone give. An item is popular among the best sellers of the month or of late."""
    sold = shop.items.sales[item].total
    is_top = False
    for top in (shop.items.steady.rows, shop.items.trending.rows):
        for row in top:
            is_top |= row == item
    return _POPULAR if is_top and sold >= support else _OTHER if sold > 0 else _UNSOLD
