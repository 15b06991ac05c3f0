"""A list by utility surplus: some hundreds of candidates, a rough score to choose among them, and the exact one.

The scores are for the shopper whom `retrieve_items` last loaded.
"""

import math

from tiderec.compiled.jit import inline, unchecked_kernel
from tiderec.compiled.numerics import Array, f32, fast_log2, new_stamp
from tiderec.compiled.simd import prefetch
from tiderec.compiled.vectors import inner
from tiderec.models.purchases.thesis.features import features_of, timing_of
from tiderec.models.purchases.thesis.parameters import (
    BIAS,
    GAMMA,
    MU,
    START_BIAS,
    START_MU,
    has_sold,
    inputs_of,
    load_shopper,
    recent_sales,
)
from tiderec.models.purchases.thesis.timing import read_asker
from tiderec.models.purchases.thesis.training import LATEST, SurplusArrays
from tiderec.models.purchases.thesis.utility import surplus
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import numbers_of, recent_lines

_ENOUGH = 640  # candidates, up to which everyone's latest purchases fill in
_LN_2 = f32(math.log(2))
_AHEAD = 8  # items whose memory is asked for before they are scored


@unchecked_kernel
def retrieve_items(
    shop: ShopArrays, model: SurplusArrays, slot: int, time: int, wants: tuple[bool, bool], rows: Array
) -> int:
    """Loads the shopper, and lists their own items, those that intervals lead to, and what sells. Returns how many.

    `wants` is whether the feed has items that they have bought, and whether it has others.
    """
    features = model.features
    sampler = model.sampler
    table = model.features.by_label
    lines = recent_lines(shop.shoppers, slot)[: read_asker(shop, features, model.mixture.topics, slot, time)]
    own = numbers_of(shop.shoppers, slot, model.own)
    load_shopper(model.parameters, model.mixture, features, lines, own, features.memberships)
    if len(features.labels):
        return 0
    count = 0
    stamp = new_stamp(shop.marks)
    for one in table.rows[1 : table.size[0] + 1]:
        rows[count] = one.label
        shop.marks[one.label] = stamp
        count += wants[0] if one.bought else wants[1]
    if not wants[1]:
        return count
    for top in (shop.items.trending.rows, shop.items.steady.rows):
        for item in top:
            count = _add(shop.marks, stamp, item, rows, count)
    for back in range(min(sampler.written[0], 2 * _ENOUGH)):
        if count >= _ENOUGH:
            break
        count = _add(shop.marks, stamp, sampler.latest[(sampler.written[0] - 1 - back) % LATEST], rows, count)
    return count


@inline
def _add(marks: Array, stamp: int, item: int, rows: Array, count: int) -> int:
    """Appends an item unless it is marked, and returns the new count. Item 0 is always marked."""
    rows[count] = item
    is_new = marks[item] != stamp
    marks[item] = stamp
    return count + is_new


@unchecked_kernel
def score_roughly(shop: ShopArrays, model: SurplusArrays, items: Array, scores: Array) -> None:
    """Eq. 4.9 to first order, with no groups or prices, and with a bias that makes the odds go with sales."""
    parameters = model.parameters
    features = model.features
    user = parameters.whole_user
    means = parameters.means[0]
    for at in range(len(items)):
        item = items[at]
        later = items[min(at + _AHEAD, len(items) - 1)]
        prefetch(parameters.items, later)
        prefetch(shop.items.sales, later)
        vector = parameters.items[item, 0]
        sales = shop.items.sales[item]
        own = vector[len(user) :]
        timing = timing_of(features, shop.items.category, item)
        month, days = recent_sales(shop, sales)
        bias = _LN_2 * fast_log2(f32(4) * days + month + f32(0.05) * f32(sales.total) + f32(1e-3)) + own[BIAS]
        bought = f32(features_of(features.by_label, item).bought * parameters.counts_purchases)
        returns = (means.gamma + own[GAMMA]) * (min(bought, f32(1)) + _LN_2 * fast_log2(max(bought, f32(1))))
        boost = (f32(START_MU) + means.mu[timing.origin] + own[MU]) * timing.due * f32(parameters.has_intervals)
        scores[at] = bias + inner(user, vector) + f32(START_BIAS) * (returns + boost)


@unchecked_kernel
def score_labels(shop: ShopArrays, model: SurplusArrays, labels: Array, scores: Array) -> None:
    """Scores each label by Eq. 4.9 in full. One that has never sold scores 0."""
    parameters = model.parameters
    mixture = model.mixture
    for at in range(len(labels)):
        is_sold = has_sold(shop, parameters, mixture, labels[at])
        scores[at] = surplus(inputs_of(shop, parameters, mixture, model.features, -1, labels[at])) if is_sold else 0
