"""IF-MF and BPR-MF as base models, for products and follows alike.

Only the chosen side has stored vectors. A user's is solved from their own list whenever it is needed, so it
reflects their latest event at once, is never out of step with a refit, and goes when they are erased.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, below, fill
from tiderec.compiled.vectors import blend, inner, softplus
from tiderec.models.factors.als import Weights, fit_squares, solve_squares, step_squares
from tiderec.models.factors.bpr import RATE, fit_pairs, solve_pairs, step_pairs
from tiderec.models.groups.blocks import GroupFactors, block_in
from tiderec.models.groups.config import FactorConfig
from tiderec.models.groups.division import Subcorpus
from tiderec.models.groups.mixture import Mixture, MixtureArrays, block_of_choice, main_group, weight_in
from tiderec.models.groups.topics import add_token, infer_memberships
from tiderec.state.hits import Hits, record_hit

BASES = ("if-mf", "bpr-mf")
MAX_OWN = 2048  # of a user's latest rows, that their list is made from
_ASKING_NEGATIVES = 1024
_LEARNING_NEGATIVES = 4


class Solver(NamedTuple):
    is_pairwise: bool  # BPR-MF
    weights: Weights
    random: Array
    # Scratch:
    memberships: Array
    user: Array
    held: Array  # the vectors of the user's own rows
    negatives: Array
    work: Array


def train(subcorpus: Subcorpus, vectors: Array, config: FactorConfig, is_warm: bool) -> None:
    if config.base == "if-mf":
        fit_squares(subcorpus.documents, vectors, Weights(config.confidence, config.regularization), is_warm)
    else:
        steps = len(subcorpus.documents.words) * (15 if is_warm else 40)
        fit_pairs(subcorpus.documents, vectors, np.arange(len(vectors), dtype=np.int32), steps, config.seed)


class Preferences:
    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture
        config = mixture.config
        self.neutral_score = 0.7 if config.base == "bpr-mf" else 0.0  # the value of a vector square to the user's
        random = mixture.columns.random(f"{mixture.vocabulary.kind}.preferences").data
        shapes = (
            config.groups,
            config.factors,
            (MAX_OWN, config.factors),
            (_ASKING_NEGATIVES, config.factors),
            (3, config.factors),
        )
        weights = Weights(config.confidence, config.regularization)
        self.solver = Solver._make(
            [config.base == "bpr-mf", weights, random, *(np.zeros(s, np.float32) for s in shapes)]
        )

    def values(self, own: Array, memberships: Array, rows: Array, shares: Array) -> Array:
        """Returns the score in each block that has a share (Eq. 3.6), by (row, block)."""
        mixture = self.mixture
        solver = self.solver._replace(random=np.ones(1, np.uint64))
        users = np.zeros((mixture.models, mixture.config.factors), np.float32)
        values = np.zeros_like(shares)
        _solve_all(mixture.arrays, solver, own[-MAX_OWN:], memberships, mixture.vocabulary.known, users)
        _score(mixture.arrays.blocks, users, solver.is_pairwise, rows, shares, values)
        return values


@inline
def _draw(blocks: GroupFactors, group: int, known: int, random: Array) -> tuple[int, int]:
    """Returns a random row of the group, and its block. The block is -1 if 32 tries find none."""
    for _ in range(32):
        row = below(random, known)
        block = block_in(blocks, row, group)
        if block >= 0:
            return row, block
    return 0, -1


@jitable
def _solve(mixture: MixtureArrays, solver: Solver, own: Array, group: int, known: int, is_asking: bool) -> None:
    """Leaves the user's vector for this group in `solver.user`."""
    blocks = mixture.blocks
    held = solver.held
    count = 0
    for row in own:
        block = block_in(blocks, row, group)
        if block >= 0:
            blend(held[count], 0, blocks.vectors[row, block], 1)
            count += 1
    fill(solver.user, 0)
    if not solver.is_pairwise:
        steps = mixture.factors if is_asking else 2
        solve_squares(solver.user, held[:count], mixture.grams[group], solver.weights, solver.work, steps)
        return
    drawn = 0
    for _ in range(_ASKING_NEGATIVES if is_asking else _LEARNING_NEGATIVES):
        row, block = _draw(blocks, group, known, solver.random)
        if block >= 0:
            blend(solver.negatives[drawn], 0, blocks.vectors[row, block], 1)
            drawn += 1
    solve_pairs(
        solver.user, held[:count], solver.negatives[:drawn], 4096 if is_asking else max(count, 8), solver.random
    )


@kernel
def _solve_all(
    mixture: MixtureArrays, solver: Solver, own: Array, memberships: Array, known: int, users: Array
) -> None:
    for group in range(len(users)):
        if weight_in(mixture, memberships, group):
            _solve(mixture, solver, own, group, known, True)
            blend(users[group], 0, solver.user, 1)


@kernel
def _score(blocks: GroupFactors, users: Array, is_pairwise: bool, rows: Array, shares: Array, values: Array) -> None:
    """Scores the blocks that have a share.

    Pairwise scores have no natural zero, so they are made positive: a group's items come before all others.
    """
    for at in range(len(rows)):
        for block in range(shares.shape[1]):
            if shares[at, block]:
                value = inner(users[blocks.groups[rows[at], block] - 1], blocks.vectors[rows[at], block])
                values[at, block] = softplus(value) if is_pairwise and value else value


@inline
def _value(blocks: GroupFactors, user: Array, row: int, group: int) -> float:
    block = block_in(blocks, row, group)
    return inner(user, blocks.vectors[row, block]) if block >= 0 else 0.0


@jitable
def learn_choices(
    mixture: MixtureArrays,
    solver: Solver,
    own: Array,
    chosen: Array,
    popularity: Array,
    known: int,
    negative: int,
    hits: Hits,
) -> None:
    """Learns that a user who had the rows `own` has now chosen more.

    It records a hit if, in their main group, the first choice outscores the negative.
    """
    blocks = mixture.blocks
    memberships = solver.memberships
    fill(memberships, 0)
    infer_memberships(mixture.topics, own if len(own) else chosen, memberships, 3)
    main = main_group(mixture, memberships)
    for group in range(len(mixture.grams)):
        if not weight_in(mixture, memberships, group):
            continue
        _solve(mixture, solver, own, group, known, False)
        if group == main and len(own):
            record_hit(
                hits, _value(blocks, solver.user, chosen[0], group) > _value(blocks, solver.user, negative, group)
            )
        for row in chosen:
            block = block_of_choice(mixture, row, group, group == main)
            if block >= 0:
                _step(blocks, solver, blocks.vectors[row, block], float(popularity[row]), group, known)
    for row in chosen:
        add_token(mixture.topics, row, memberships)


@inline
def _step(blocks: GroupFactors, solver: Solver, vector: Array, events: float, group: int, known: int) -> None:
    if not solver.is_pairwise:
        step_squares(vector, solver.user, events, solver.weights)
        return
    row, block = _draw(blocks, group, known, solver.random)
    if block >= 0:
        step_pairs(solver.user, vector, blocks.vectors[row, block], RATE, solver.work[0])
