"""The steps of Eq. 4.13 (Zhao 2014) for one basket's examples."""

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32
from tiderec.compiled.vectors import blend, inner, logistic
from tiderec.models.groups.mixture import MixtureArrays
from tiderec.models.purchases.thesis.features import FeatureArrays, Origin
from tiderec.models.purchases.thesis.parameters import (
    ALPHA,
    BIAS,
    COVARIATES,
    GAMMA,
    MU,
    START_BIAS,
    START_MU,
    Parameters,
    load_item,
)

EXAMPLE = np.dtype(
    [
        *((name, "<i4") for name in ("label", "origin", "chosen", "drawn")),
        *((name, "<f4") for name in ("surplus", "logit", "by_preference", "by_gamma", "by_mu", "by_alpha")),
        ("covariates", "<f4", (COVARIATES,)),
    ]
)

# Rates, as shares of that of an item's bias:
FACTOR_RATE = 3.0  # this and the next three are for one item's or shopper's own parameters
GAMMA_RATE = 0.5
MU_RATE = 0.03
ALPHA_RATE = 0.05
GROUP_FACTOR_RATE = 1.0  # for an item's factors in a group, where there are no exponents to learn
SHARED_RATE = 0.01  # for the shop-wide means. Their rate starts at 1, and falls to this
COVARIATE_RATE = 0.1  # for the weights in a bias's mean, as a share of the shared rate
EXPONENT_SCALE = START_BIAS**-2  # an exponent's slope is about as large as utility
DECAY = 0.05  # the Gaussian priors' lambda
BIAS_DECAY = 0.3  # it is stronger, since sales leave little for a bias to explain


@jitable
def descend(
    model: Parameters,
    mixture: MixtureArrays,
    features: FeatureArrays,
    examples: Array,
    own: Array,
    rate: float,
    seen: int,
) -> None:
    """Takes a gradient step on each example, for the shopper last loaded.

    `own` is that shopper's parameters, and `seen` is how many purchases have been learned from.
    """
    means = model.means[0]
    prior = model.bias_prior[0]
    offset = balance(examples)
    factors = mixture.factors
    shared = _shared_rate(seen)
    by_covariate = COVARIATE_RATE * _shared_rate(prior.purchases)
    keep = 1 - rate * DECAY
    for example in examples:
        load_item(model, mixture, features, example.label)
        error = example.chosen - (example.chosen + example.drawn) * logistic(example.logit + offset)
        error /= 1 + rate * _curvature(example, model.user, model.item[:factors], shared)
        step = f32(rate * error)
        blend(own[1:], keep, model.item, step * example.by_preference)
        own[ALPHA] = keep * own[ALPHA] + ALPHA_RATE * step * example.by_alpha
        shop_wide = model.items[example.label, 0]
        _step_preference(model, shop_wide, example, rate, error, FACTOR_RATE)
        _step_exponents(shop_wide[factors:], example, keep, step)
        for block in range(len(model.shares)):
            if model.shares[block]:
                in_group = mixture.blocks.vectors[example.label, block]
                _step_preference(model, in_group, example, rate * model.shares[block], error, GROUP_FACTOR_RATE)
        blend(prior.weights, 1, example.covariates, by_covariate * step * example.by_preference)
        prior.purchases += example.chosen
        means.gamma += shared * EXPONENT_SCALE * step * example.by_gamma
        _step_shared_mu(means, example, shared, step)
        means.alpha += shared * step * example.by_alpha


@inline
def _shared_rate(purchases: float) -> float:
    return f32(max(SHARED_RATE, 200 / (200 + purchases)))


@inline
def _step_shared_mu(means: Record, example: Record, shared: float, step: float) -> None:
    """Few purchases are due by a pooled interval, so its mu slows down as those come, and not with every staple."""
    if example.origin == Origin.POOLED.value:
        shared = _shared_rate(means.timely)
        means.timely += example.chosen * EXPONENT_SCALE * example.by_mu**2
    mu = means.mu[example.origin] + shared * EXPONENT_SCALE * step * example.by_mu
    means.mu[example.origin] = max(mu, -START_MU)


@inline
def _step_preference(
    model: Parameters, vector: Array, example: Record, rate: float, error: float, factor_rate: float
) -> None:
    own = vector[len(model.user) :]
    step = rate * error * example.by_preference
    blend(vector[: len(model.user)], 1 - rate * DECAY, model.user, factor_rate * step)
    own[BIAS] += step - rate * BIAS_DECAY * model.has_sales * own[BIAS]


@inline
def _step_exponents(own: Array, example: Record, keep: float, step: float) -> None:
    if example.by_gamma:  # or the prior would be applied far more often than the evidence
        own[GAMMA] = keep * own[GAMMA] + GAMMA_RATE * EXPONENT_SCALE * step * example.by_gamma
    if example.by_mu:
        own[MU] = keep * own[MU] + MU_RATE * EXPONENT_SCALE * step * example.by_mu


@inline
def _curvature(example: Record, user: Array, item: Array, shared: float) -> float:
    """About how far a step at rate 1 would move the example's surplus. Steps are damped by it, so none overshoots."""
    exponents = (f32(GAMMA_RATE) + shared) * example.by_gamma**2 + (f32(MU_RATE) + shared) * example.by_mu**2
    vectors = f32(1) + inner(user, user) + inner(item, item)
    return example.by_preference**2 * vectors + f32(EXPONENT_SCALE) * exponents


@inline
def balance(examples: Array) -> float:
    """Returns the offset at which as many purchases are expected as there were, by Newton's method.

    It changes no order within a list. Without it, the parameters would be spent on how much each shopper buys.
    """
    offset = f32(0)
    for example in examples:
        offset -= example.logit / f32(len(examples))
    for _ in range(4):
        excess = f32(0)
        slope = f32(0)
        for example in examples:
            chance = logistic(example.logit + offset)
            times = f32(example.chosen + example.drawn)
            excess = excess + times * chance - f32(example.chosen)
            slope = slope + times * chance * (f32(1) - chance)
        offset -= excess / max(slope, abs(excess) / f32(2), f32(1e-6))
    return offset
