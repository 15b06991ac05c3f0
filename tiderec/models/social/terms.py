"""The terms of the lecture's objectives (King 2012), each written once for both the online step and the refit.

A term returns its loss. It adds its gradient to the `slope` of the rows that it touches, and a bound on its
curvature to their `stiffness`, by which steps are sized. A negative weight takes a term back.
"""

import math

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, sigmoid
from tiderec.compiled.simd import Vector, add, load, store, total
from tiderec.state.feedback import strength

DISTRUST_REACH = 4.0  # the squared distance beyond which distrust pushes no further
_LEAST_RISE = 0.15  # where g is flatter, its true curvature would invite a wild step


def factors_of(width: int) -> np.dtype:
    lanes = ("<f4", (width,))
    return np.dtype([("vector", *lanes), ("slope", *lanes), ("stiffness", *lanes), ("begun", "<f4")])


@inline
def logistic_fit(left: Record, origin: Vector, right: Record, offset: float, target: float, weight: float) -> float:
    """(target - g(offset + (left - origin) . right))^2 / 2: a rating, one of SoRec's trust cells, or a tag."""
    lefts, rights = load(left.vector) - origin, load(right.vector)
    predicted = sigmoid(offset + total(lefts * rights))
    error = predicted - target
    rise = predicted * (1 - predicted)
    bend = weight * max(rise, _LEAST_RISE) ** 2
    add(left.slope, weight * error * rise * rights)
    add(right.slope, weight * error * rise * lefts)
    add(left.stiffness, bend * total(abs(rights)) * abs(rights))
    add(right.stiffness, bend * total(abs(lefts)) * abs(lefts))
    return weight * error * error / 2


@inline
def closeness(user: Record, other: Record, weight: float, repels: bool) -> float:
    """RWT's |U_i - U_t|^2 / 2, or RWD's negative of it. That has no lower bound, so here it levels off."""
    gap = load(user.vector) - load(other.vector)
    distance = total(gap * gap)
    signed = -weight if repels else weight
    add(user.stiffness, 2 * weight)
    add(other.stiffness, 2 * weight)
    if repels and distance > DISTRUST_REACH:
        return signed * DISTRUST_REACH / 2
    add(user.slope, signed * gap)
    add(other.slope, -signed * gap)
    return signed * distance / 2


@inline
def gaussian_prior(row: Record, centre: Record, weight: float) -> float:
    """|row - centre|^2 / 2. Its curvature is the weight itself, which the step adds."""
    gap = load(row.vector) - load(centre.vector)
    add(row.slope, weight * gap)
    return weight * total(gap * gap) / 2


@inline
def confidence(value: float, trusted_by: int, trusts: int) -> float:
    """SoRec's c*: a link means more if its target has many links, and less if its source has."""
    return abs(strength(value)) * math.sqrt(max(trusted_by, 1) / (max(trusts, 1) + max(trusted_by, 1)))


@inline
def _shares(links: Array, friends_share: float) -> tuple[float, float]:
    """RSTE's alpha, and what turns a link's strength into (1 - alpha) S. The friendless rely on themselves."""
    trust = 0.0
    for link in links:
        trust += max(strength(link.value), 0.0)
    if not trust:
        return 1.0 if friends_share < 1 else 0.0, 0.0
    return 1 - friends_share, friends_share / trust


@inline
def blend(mixed: Record, users: Array, user: int, links: Array, friends_share: float) -> None:
    """The trust ensemble, alpha U_i + (1 - alpha) sum S_ik U_k. Any share that is left over goes to the centre."""
    own, each = _shares(links, friends_share)
    centre = load(users[0].vector)
    vector = centre + own * (load(users[user].vector) - centre)
    for link in links:
        vector += each * max(strength(link.value), 0.0) * (load(users[link.row].vector) - centre)
    store(mixed.vector, vector)
    store(mixed.slope, 0)
    store(mixed.stiffness, 0)


@inline
def unblend(mixed: Record, users: Array, user: int, links: Array, friends_share: float) -> None:
    """Hands what the terms have added to a blend back to the users in it."""
    own, each = _shares(links, friends_share)
    _hand_over(mixed, users[user], own)
    for link in links:
        _hand_over(mixed, users[link.row], each * max(strength(link.value), 0.0))


@inline
def _hand_over(mixed: Record, user: Record, share: float) -> None:
    add(user.slope, share * load(mixed.slope))
    add(user.stiffness, share * load(mixed.stiffness))
