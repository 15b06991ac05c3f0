"""A refit of the item vectors q of Eq. 4.10 (Zhao 2014). One pass is too few for a shop that sells an item ten times.

A purchase is told from negatives by <p, q>, where p is the mean q of the shopper's purchases just before it. Negatives
are drawn as often as they sell, which cancels the biases out of the loss.
"""

import math

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, below, f32, fill
from tiderec.compiled.vectors import blend, inner, logistic
from tiderec.models.groups.documents import Documents

RATE = 0.1
DECAY = 0.04
NEGATIVES = 3
_CONTEXT = 8  # purchases that make p
_STEPS = 1_000_000
_MOST_EPOCHS = 20
_NOISE = 1e-3  # since vectors that are all zero have no gradient


def fit_vectors(documents: Documents, start: Array, seed: int) -> Array:
    """Returns better item vectors. It goes over the history several times, and more often if that is short."""
    vectors = start + np.float32(_NOISE) * (
        np.random.default_rng(seed).random(start.shape, np.float32) - np.float32(0.5)
    )
    random = np.array([seed], np.uint64)
    work = np.zeros((2, start.shape[1]), np.float32)
    for _ in range(min(_STEPS // max(len(documents.words), 1), _MOST_EPOCHS)):
        _epoch(documents, vectors, random, np.zeros(1 + NEGATIVES, np.int32), work)
    return vectors


@kernel
def _epoch(documents: Documents, vectors: Array, random: Array, rows: Array, work: Array) -> None:
    starts, words = documents
    for shopper in range(len(starts) - 1):
        for at in range(starts[shopper] + 1, starts[shopper + 1]):
            for place in range(len(rows)):
                rows[place] = words[below(random, len(words))] if place else words[at]
            step_vectors(vectors, words[max(at - _CONTEXT, starts[shopper]) : at], rows, RATE, work)


@inline
def step_vectors(vectors: Array, context: Array, rows: Array, rate: float, work: Array) -> None:
    """Takes a gradient step on one purchase and its negatives, which are `rows`.

    The gradient by p goes to the vectors that p is the mean of.
    """
    user = work[0]
    by_user = work[1]
    fill(user, 0)
    fill(by_user, 0)
    for row in context:
        blend(user, 1, vectors[row], 1 / len(context))
    for place in range(len(rows)):
        if _holds(context, rows[place]):  # buying a thing again is for gamma to explain
            continue
        vector = vectors[rows[place]]
        is_bought = f32(place == 0)
        error = is_bought - logistic(inner(user, vector) - f32(math.log(NEGATIVES)))
        blend(by_user, 1, vector, error)
        blend(vector, 1 - rate * DECAY * is_bought, user, rate * error)
    for row in context:
        blend(vectors[row], 1, by_user, rate / len(context))


@inline
def _holds(rows: Array, row: int) -> bool:
    count = 0
    for other in rows:
        count += other == row
    return count > 0
