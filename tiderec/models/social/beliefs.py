"""A Gaussian belief about each user's and item's vector, and how one observation or one neighbour moves it.

A prediction is the product of two means. Lane 0 is the user's bias, against an item's lane that is near 1, and
lane 1 is the item's bias likewise. The other lanes are tastes. Row 0 holds the prior for a newcomer.
"""

import math

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, f32
from tiderec.compiled.simd import Vector, add, load, total, zeros_like
from tiderec.state.feedback import strength

USER_BIAS = 0
ITEM_BIAS = 1
TASTES = 2

# Prior variances, for standardised values. Refits adjust those of the biases, and the noise.
_BIAS_VARIANCE = 0.12
_USER_SLOPE_VARIANCE = 0.04
_ITEM_SLOPE_VARIANCE = 0.01
_FIRST_NOISE = 0.6
_TASTE_VARIANCE = 0.055
_EARLY_TASTE_VARIANCE = 0.25
_EARLY_VALUES = 10_000
_FRIENDS_DOUBT = 2.0  # so many imagined friends of ordinary taste join the real ones


def belief_of(width: int) -> np.dtype:
    """Returns the record of one belief.

    `prior` is the prior mean that `mean` was worked out under. `weight` is one over a user's noise variance.
    """
    lanes = ("<f4", (width,))
    return np.dtype([("mean", *lanes), ("precision", *lanes), ("prior", *lanes), ("weight", "<f4"), ("begun", "<f4")])


def signal_of(width: int) -> np.dtype:
    """Returns the record of what a tie to this row says of the row at the other end, whatever the value."""
    return np.dtype([("shift", "<f4", (width,))])


def taste_variances(side: Array, values: int) -> Array:
    """Returns the prior variance of each taste.

    While values are few the first lanes are loose, since under a tight prior even a sharp divide would not show.
    """
    ranks = np.arange(1, side["mean"].shape[1] - TASTES + 1)
    return _TASTE_VARIANCE + _EARLY_TASTE_VARIANCE / ranks**1.5 / (1 + values / _EARLY_VALUES)


def set_first_priors(users: Array, items: Array) -> None:
    tastes = taste_variances(users, 0)
    users["precision"][0] = 1 / np.array([_BIAS_VARIANCE, _USER_SLOPE_VARIANCE, *tastes])
    items["precision"][0] = 1 / np.array([_ITEM_SLOPE_VARIANCE, _BIAS_VARIANCE, *tastes])
    for side, slope, weight in ((users, ITEM_BIAS, 1 / _FIRST_NOISE), (items, USER_BIAS, 1.0)):
        side["mean"][0] = side["prior"][0] = np.arange(len(tastes) + TASTES) == slope
        side["weight"][0] = weight


@inline
def observe(user: Record, item: Record, surprise: float, is_new: bool, is_heard: bool) -> None:
    """Takes a Kalman step for a user and an item. Whichever is less certain moves more.

    The item moves only if the observation `is_heard`.
    """
    taste = load(user.mean)
    traits = load(item.mean)
    user_gain = traits / load(user.precision)
    item_gain = taste / load(item.precision)
    noise = 1 / user.weight
    user_variance = total(user_gain * traits)
    item_variance = total(item_gain * taste)
    step = surprise / (noise + user_variance + item_variance)
    add(user.mean, step * user_gain)
    if is_heard:
        add(item.mean, step * item_gain)
    if is_new:
        add(user.precision, traits * traits / (noise + item_variance))
    if is_new and is_heard:
        add(item.precision, taste * taste / (noise + user_variance))


@inline
def implied(signals: Array, entries: Array, count: int, signed: bool) -> Vector:
    """The sum of signals over the root of their number, estimated from `entries` of the `count` that there are."""
    shift = zeros_like(load(signals[0].shift))
    for entry in entries:
        shift += load(signals[entry.row].shift) * (strength(entry.value) if signed else f32(1))
    return shift * (math.sqrt(count) / max(len(entries), 1))


@inline
def borrowed(users: Array, links: Array) -> Vector:
    """How the people whom a user trusts differ from a stranger, on average. The distrusted count the other way."""
    ordinary = load(users[0].mean)
    shift = zeros_like(ordinary)
    for link in links:
        shift += (load(users[link.row].mean) - ordinary) * strength(link.value)
    return shift / (len(links) + _FRIENDS_DOUBT)


@inline
def mean_under(belief: Record, prior: Vector, prior_precision: Vector) -> Vector:
    """What the mean would be under another prior mean. The more that is known, the less it matters."""
    return load(belief.mean) + (prior - load(belief.prior)) * prior_precision / load(belief.precision)
