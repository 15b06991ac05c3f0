"""Where the parameters of MF, UTMF and PIMF live, and the inputs of Eq. 4.9 (Zhao 2014) for a shopper and an item.

On a sparse shop few parameters see enough purchases to be learned alone. So each is kept as its distance from a prior
mean that many share, and that is learned too:

    gamma, mu and alpha      one mean for the whole shop
    an item's bias           a weighted sum of the logs of its sales, so it keeps up with the day's
    a shopper's vector       the mean vector of their latest purchases, so a newcomer has one at once
    an item's, in a group    that item's for the whole shop
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, fast_log2, fill
from tiderec.compiled.references import by_reference
from tiderec.compiled.vectors import blend, inner
from tiderec.models.groups.blocks import has_block
from tiderec.models.groups.mixture import MixtureArrays, share_of
from tiderec.models.purchases.thesis.features import RECENT, FeatureArrays, Origin, features_of, label_of, timing_of
from tiderec.models.purchases.thesis.utility import SurplusInputs, cost_of
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY, TRENDING, sales_before
from tiderec.state.shop import ShopArrays

BIAS, GAMMA, MU = range(3)  # an item's numbers, after its factors
EXTRAS = 3
ALPHA = 0  # a shopper's number, before their vector
MEANS = np.dtype(
    [
        ("gamma", "<f4"),
        ("alpha", "<f4"),
        ("mu", "<f4", (len(Origin),)),  # by kind of interval
        ("timely", "<f4"),  # purchases that a pooled interval had made due, each weighted by how much
    ]
)
COVARIATES = 4  # of the bias: the item's sales this month, these days and ever, and whether the groups hold it
BIAS_PRIOR = np.dtype([("weights", "<f4", (COVARIATES,)), ("purchases", "<i8")])  # and how many it has learned from
START_BIAS = 20.0  # high, so that the factors which multiply utility do much the same for a rare item as for a staple
START_GAMMA = 1.0
START_MU = 0.15
GAMMA_RANGE = (0.05, 2.0)
MU_RANGE = (0.0, 2.0)
_HELD_SCALE = 6.0  # to about the range of the logs of sales, so that all four weights learn at one rate


@by_reference
class Parameters(NamedTuple):
    means: Array
    bias_prior: Array
    items: Array  # (label, 1, number): for the whole shop
    is_grouped: bool  # whether the mixture's blocks hold each group's distance from those
    counts_purchases: bool
    has_sales: bool  # a category has neither sales nor a price
    has_intervals: bool
    # Scratch, for the shopper last loaded:
    whole_user: Array
    prices: Array  # their alpha and their usual price
    memberships: Array
    # And for the item:
    user: Array
    item: Array
    shares: Array  # by block
    covariates: Array


@inline
def load_item(model: Parameters, mixture: MixtureArrays, features: FeatureArrays, label: int) -> float:
    """Loads an item's parameters into the scratch, and returns the shopper's weight in the groups that hold it.

    The item is left out of the shopper's mean vector, or whatever they have bought would seem a habit.
    """
    held = _mix(model, mixture, features, label)
    blend(model.user, 0, model.whole_user, 1)
    blend(model.user, 1, model.item, -features_of(features.by_label, label).recent_share)
    return held


@inline
def _mix(model: Parameters, mixture: MixtureArrays, features: FeatureArrays, label: int) -> float:
    """Adds up the item's parameters over the shopper's groups (Eq. 5.6), and returns their weight in those groups."""
    blend(model.item, 0, model.items[label, 0], 1)
    held = f32(0)
    for block in range(len(model.shares) * model.is_grouped):
        share = model.shares[block] = share_of(mixture, model.memberships, features.lifts, label, block)
        if share:
            blend(model.item, 1, mixture.blocks.vectors[label, block], share)
            held += share
    return held


@jitable
def load_shopper(
    model: Parameters, mixture: MixtureArrays, features: FeatureArrays, lines: Array, own: Array, memberships: Array
) -> None:
    """Loads a shopper's vector, groups and usual price into the scratch. `own` is their stored parameters."""
    recent = lines[-RECENT:]
    paid = 0.0
    priced = 0
    blend(model.memberships, 0, memberships, 1)
    fill(model.whole_user, 0)
    for line in recent:
        label = label_of(features, line.item)
        _mix(model, mixture, features, label)
        features_of(features.by_label, label).recent_share += (features.by_label.places[label] > 0) / len(recent)
        blend(model.whole_user, 1, model.item, 1 / len(recent))
        if line.price > 0:
            paid += line.price
            priced += 1
    blend(model.whole_user, 1, own[1:], 1)
    has_prices = model.counts_purchases and model.has_sales
    model.prices[0] = model.means[0].alpha + own[ALPHA]
    model.prices[1] = paid / max(priced, 1) * has_prices


@inline
def has_sold(shop: ShopArrays, model: Parameters, mixture: MixtureArrays, label: int) -> bool:
    return shop.items.sales[label * model.has_sales].total > 0 or has_block(mixture.blocks, label)


@inline
def _within(value: float, limits: tuple[float, float]) -> float:
    return min(max(f32(value), f32(limits[0])), f32(limits[1]))


@inline
def recent_sales(shop: ShopArrays, sales: Record) -> tuple[float, float]:
    """Returns an item's sales of the month and of the last few days.

    They fade by the shop's clock, so a request's time acts through PI alone.
    """
    days = f32(max(shop.state[0].clock - sales.time, 0)) * f32(1 / DAY_MS)
    month = sales.decayed[STEADY] * fast_exp2(days * f32(-1 / HALF_LIVES_DAYS[STEADY]))
    return month, sales.decayed[TRENDING] * fast_exp2(days * f32(-1 / HALF_LIVES_DAYS[TRENDING]))


@inline
def inputs_of(
    shop: ShopArrays, model: Parameters, mixture: MixtureArrays, features: FeatureArrays, epoch: int, label: int
) -> SurplusInputs:
    """Gathers the inputs of Eq. 4.9 for an item and the shopper last loaded.

    Sales and the price are as they stood when `epoch` began.
    """
    sales = sales_before(shop.items, label * model.has_sales, epoch)
    covariates = model.covariates
    month, days = recent_sales(shop, sales)
    covariates[0] = fast_log2(month + f32(0.5)) * f32(model.has_sales)
    covariates[1] = fast_log2(days + f32(0.1)) * f32(model.has_sales)
    covariates[2] = fast_log2(f32(sales.total) + f32(1))
    covariates[3] = f32(_HELD_SCALE) * load_item(model, mixture, features, label)
    means = model.means[0]
    own = model.item[len(model.user) :]
    timing = timing_of(features, shop.items.category, label)
    bias = f32(START_BIAS) + inner(covariates, model.bias_prior[0].weights) + own[BIAS]
    return SurplusInputs(
        bias + inner(model.user, model.item),
        _within(f32(START_GAMMA) + means.gamma + own[GAMMA], GAMMA_RANGE),
        _within(f32(START_MU) + means.mu[timing.origin] + own[MU], MU_RANGE),
        model.prices[0],
        f32(features_of(features.by_label, label).bought * model.counts_purchases),
        timing.due if model.has_intervals else f32(0),
        cost_of(sales.price, model.prices[1]),
    )
