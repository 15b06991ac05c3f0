"""BPR-MF: factors that rank what a user chose above what they did not (Rendle et al. 2009).

The loss of one triple is  -log sigmoid(user . (chosen - negative))  +  DECAY / 2 x squared norms.
"""

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, below
from tiderec.compiled.vectors import blend, inner, logistic
from tiderec.models.groups.documents import Documents

RATE = 0.05
DECAY = 0.01


def fit_pairs(documents: Documents, items: Array, negatives: Array, steps: int, seed: int) -> None:
    """Improves the items' vectors in place. Negatives are drawn from the rows given, which may repeat."""
    users = np.zeros((len(documents.starts) - 1, items.shape[1]), np.float32)
    owners = np.repeat(np.arange(len(users), dtype=np.int32), np.diff(documents.starts))
    order = np.random.default_rng(seed).permutation(len(owners))
    random = np.array([seed], np.uint64)
    work = np.zeros(items.shape[1], np.float32)
    _descend(owners[order], documents.words[order], negatives, users, items, steps, random, work)


@kernel
def _descend(
    owners: Array, chosen: Array, negatives: Array, users: Array, items: Array, steps: int, random: Array, work: Array
) -> None:
    for count in range(steps):
        at = count % len(owners)
        step_pairs(users[owners[at]], items[chosen[at]], items[negatives[below(random, len(negatives))]], RATE, work)


@inline
def _pair_error(user: Array, chosen: Array, negative: Array) -> float:
    return logistic(inner(user, negative) - inner(user, chosen))


@inline
def step_pairs(user: Array, chosen: Array, negative: Array, rate: float, work: Array) -> None:
    """A gradient step on all three vectors."""
    pull = rate * _pair_error(user, chosen, negative)
    keep = 1 - rate * DECAY
    blend(work, 0, user, 1)
    blend(user, keep, chosen, pull)
    blend(user, 1, negative, -pull)
    blend(chosen, keep, work, pull)
    blend(negative, keep, work, -pull)


@jitable
def solve_pairs(user: Array, held: Array, negatives: Array, steps: int, random: Array) -> None:
    """Steps on the user's vector alone, at a falling rate."""
    for count in range(steps if len(held) and len(negatives) else 0):
        chosen = held[len(held) - 1 - count % len(held)]
        negative = negatives[below(random, len(negatives))]
        rate = 4 * RATE * (1 - count / steps)
        pull = rate * _pair_error(user, chosen, negative)
        blend(user, 1 - rate * DECAY, chosen, pull)
        blend(user, 1, negative, -pull)
