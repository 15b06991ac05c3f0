"""Item factors by reciprocal averaging: a taste is the direction of the items bought, an item the mean of its buyers.

A shopper has no factors of their own to go stale or to learn from a few purchases. Each sale is a step of SGD on the
squared distance from the item to the buyer's taste. Such steps slowly draw all items onto one axis, so a refit
iterates over the history with the factors kept uncorrelated, which finds the leading axes of co-purchase.
"""

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, f32, fill
from tiderec.compiled.simd import prefetch
from tiderec.compiled.vectors import blend, inner
from tiderec.models.groups.documents import Documents

EMBEDDED_LINES = 48  # a shopper's latest
_UNSEEN_SALES = 10  # to buyers of no taste, which every item is given
_COLD_SWEEPS = 12
_WARM_SWEEPS = 4


@inline
def embed_shopper(factors: Array, lines: Array, taste: Array) -> None:
    fill(taste, 0)
    for line in lines[-EMBEDDED_LINES:]:
        prefetch(factors, line.item)
    for line in lines[-EMBEDDED_LINES:]:
        blend(taste, 1, factors[line.item], 1)
    blend(taste, to_unit(taste), taste, 0)


@inline
def to_unit(vector: Array) -> float:
    return f32(1) / np.sqrt(inner(vector, vector) + f32(1e-3))


@inline
def affinity(taste: Array, factors: Array) -> float:
    return f32(2) * inner(taste, factors) * to_unit(factors)


@inline
def step_towards(factors: Array, taste: Array, sales: float) -> None:
    rate = f32(1) / (min(sales, f32(500)) + f32(_UNSEEN_SALES))
    blend(factors, f32(1) - rate, taste, rate)


def fit_factors(documents: Documents, previous: Array, seed: int) -> Array:
    """Subspace iteration, going on from the `previous` factors."""
    sales = np.bincount(documents.words, minlength=len(previous)).astype(np.float32)[:, None]
    factors = previous + (np.random.default_rng(seed).random(previous.shape, np.float32) - 0.5) * np.float32(0.01)
    for _ in range(_WARM_SWEEPS if previous.any() else _COLD_SWEEPS):
        pulls = np.zeros_like(factors)
        _sweep(documents, factors, pulls, np.zeros(factors.shape[1], np.float32))
        pulls -= sales * (pulls.sum(0) / max(len(documents.words), 1))
        factors = pulls / (sales + _UNSEEN_SALES)
        spreads, axes = np.linalg.eigh((factors.T @ (factors * sales)).astype(np.float64))
        spreads = np.maximum(spreads, 0) + 1e-3 * spreads.max() + 1e-12
        factors @= ((axes * np.sqrt(spreads.mean() / spreads)) @ axes.T).astype(np.float32)
    return factors


@kernel
def _sweep(documents: Documents, factors: Array, pulls: Array, taste: Array) -> None:
    """An item is left out of the taste that pulls it, or a rare one would only confirm itself."""
    for document in range(len(documents.starts) - 1):
        words = documents.words[documents.starts[document] : documents.starts[document + 1]]
        for first in range(0, len(words), EMBEDDED_LINES):
            some = words[first : first + EMBEDDED_LINES]
            fill(taste, 0)
            for word in some:
                blend(taste, 1, factors[word], 1)
            scale = to_unit(taste)
            for word in some:
                blend(pulls[word], 1, taste, scale)
                blend(pulls[word], 1, factors[word], -scale)
