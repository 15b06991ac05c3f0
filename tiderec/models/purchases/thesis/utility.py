"""The utility surplus of a purchase (Zhao 2014, Eq. 4.9), and its gradient.

    US = softplus(bias + p . q) x ((X + 1)^gamma - X^gamma) x (1 + PI)^mu  -  alpha x cost

The softplus keeps utility positive, or an item that is due would be pushed down for anyone who dislikes it.
UTMF (Eq. 4.5) is this with PI = 0, and MF (Eq. 4.10) with X and the cost 0 as well.
"""

import math
from typing import NamedTuple

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import f32, fast_exp2, fast_log2
from tiderec.compiled.vectors import logistic, softplus

_LN_2 = math.log(2)


class SurplusInputs(NamedTuple):
    """The terms of Eq. 4.9 for one shopper and item, all as float32."""

    preference: float  # bias + p . q
    gamma: float
    mu: float
    alpha: float
    bought: float  # X
    due: float  # PI
    cost: float


@inline
def _returns(inputs: SurplusInputs) -> float:
    """The worth of one more, as a share of the first's. It diminishes if gamma < 1, and is a habit if gamma > 1."""
    if inputs.bought <= f32(1):
        return fast_exp2(inputs.gamma) - f32(1) if inputs.bought else f32(1)
    return (inputs.bought + f32(1)) ** inputs.gamma - inputs.bought**inputs.gamma


@inline
def _boost(inputs: SurplusInputs) -> float:
    return fast_exp2(inputs.mu * fast_log2(f32(1) + inputs.due))


@inline
def surplus(inputs: SurplusInputs) -> float:
    return softplus(inputs.preference) * _returns(inputs) * _boost(inputs) - inputs.alpha * inputs.cost


@inline
def slopes(inputs: SurplusInputs) -> tuple[float, float, float, float]:
    """Returns the derivatives of the surplus by preference, gamma, mu and alpha."""
    utility = softplus(inputs.preference)
    returns = _returns(inputs)
    boost = _boost(inputs)
    bought = inputs.bought
    by_gamma = f32(0)
    if bought:
        more = bought + f32(1)
        by_gamma = utility * boost * (more**inputs.gamma * math.log(more) - bought**inputs.gamma * math.log(bought))
    by_preference = returns * boost * logistic(inputs.preference)
    return (
        by_preference,
        by_gamma,
        utility * returns * boost * f32(_LN_2) * fast_log2(f32(1) + inputs.due),
        -inputs.cost,
    )


@inline
def cost_of(price: float, usual_price: float) -> float:
    """A price against what the shopper usually pays, so currency does not matter: 0 at par, or if either is unknown."""
    return fast_log2(min(f32(1) + price / usual_price, f32(64))) - f32(1) if price > 0 and usual_price > 0 else f32(0)
