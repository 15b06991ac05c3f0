"""IF-MF: factors for implicit feedback by alternating least squares (Hu, Koren and Volinsky 2008).

With s = user . item, the loss is

    sum over all pairs of s^2  +  confidence x sum over events of (1 - s)^2  +  regularization x squared norms
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, f32, fill
from tiderec.compiled.vectors import blend, inner
from tiderec.models.groups.documents import Documents, transposed

_COLD_SWEEPS = 10
_WARM_SWEEPS = 4


class Weights(NamedTuple):
    confidence: float
    regularization: float


def fit_squares(documents: Documents, items: Array, weights: Weights, is_warm: bool) -> None:
    """Improves the items' vectors in place. The users' are not kept, since `solve_squares` recovers them."""
    holders = transposed(documents, len(items))
    users = np.zeros((len(documents.starts) - 1, items.shape[1]), np.float32)
    longest = max(np.diff(side.starts).max(initial=0) for side in (documents, holders))
    held = np.zeros((longest, items.shape[1]), np.float32)
    work = np.zeros((3, items.shape[1]), np.float32)
    for sweep in range(_WARM_SWEEPS if is_warm else _COLD_SWEEPS):
        _solve_side(documents, users, items, items.T @ items, weights, held, work, 2 if sweep else 5)
        _solve_side(holders, items, users, users.T @ users, weights, held, work, 2)


@kernel
def _solve_side(
    lists: Documents, side: Array, other: Array, gram: Array, weights: Weights, held: Array, work: Array, steps: int
) -> None:
    for row in range(len(side)):
        partners = lists.words[lists.starts[row] : lists.starts[row + 1]]
        for at in range(len(partners)):
            blend(held[at], 0, other[partners[at]], 1)
        solve_squares(side[row], held[: len(partners)], gram, weights, work, steps)


@inline
def _descent(vector: Array, target: float, held: Array, gram: Array, weights: Weights, out: Array) -> None:
    """Writes minus half the gradient of the loss to `out`.

    If `target` is 0 and not 1, it writes minus half the curvature along `vector`.
    """
    for at in range(len(vector)):
        out[at] = -inner(gram[at], vector) - f32(weights.regularization) * vector[at]
    for at in range(len(held)):
        blend(out, 1, held[at], f32(weights.confidence) * (f32(target) - inner(held[at], vector)))


@jitable
def solve_squares(vector: Array, held: Array, gram: Array, weights: Weights, work: Array, steps: int) -> None:
    """Conjugate gradients for one vector, given its partners' and the Gram matrix of their whole side."""
    residual = work[0]
    direction = work[1]
    curvature = work[2]
    _descent(vector, 1.0, held, gram, weights, residual)
    fill(direction, 0)
    previous = f32(1)
    for _ in range(steps):
        squared_residual = inner(residual, residual)
        if squared_residual < 1e-12:
            return
        blend(direction, squared_residual / previous, residual, 1)
        _descent(direction, 0.0, held, gram, weights, curvature)
        step_size = -squared_residual / inner(direction, curvature)
        blend(vector, 1, direction, step_size)
        blend(residual, 1, curvature, step_size)
        previous = squared_residual


@inline
def step_squares(item: Array, user: Array, events: float, weights: Weights) -> None:
    """A gradient step on one event's term, sized as if the item's earlier events were by users like this one."""
    curvature = weights.regularization + (1 + weights.confidence) * (1 + events) * inner(user, user)
    blend(item, 1, user, weights.confidence * (1 - inner(user, item)) / curvature)
