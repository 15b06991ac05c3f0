"""A grouping, a base model in each group, and a rule that combines their scores (Zhao 2014, Algorithms 1 and 4).

CB-MF and c-PIMF are both this, and a model with no groups is the case of one group that holds everybody.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, f32
from tiderec.compiled.references import by_reference
from tiderec.models.base import Arrays
from tiderec.models.groups.blocks import GroupFactors, block_in, has_block, take_block, take_blocks
from tiderec.models.groups.config import FactorConfig
from tiderec.models.groups.topics import TopicArrays, Topics
from tiderec.state.columns import view
from tiderec.state.vocabulary import Vocabulary

SPREAD = 0.03  # of a vector that has learned nothing
_TIE_BREAK = 1e-4  # the most that popularity adds to a score


@by_reference
class MixtureArrays(NamedTuple):
    topics: TopicArrays
    blocks: GroupFactors
    grams: Array  # (group, factor, factor): of the group's vectors at the last refit
    factors: int
    threshold: float
    joins_freely: bool  # whether an item that is in a group joins more between refits


class Lifts(NamedTuple):
    """By how much timing raises items' standing in each group: Eq. 5.4 over Pr(item | group), less one."""

    places: Array  # by row; place 0 holds zeros
    by_group: Array  # (place, group). With no groups there are no lifts


NO_LIFTS = Lifts(np.zeros(0, np.int32), np.zeros((0, 0), np.float32))


class Mixture:
    """Owns a `MixtureArrays`. `extras` is how many numbers the base model keeps beside each vector."""

    def __init__(self, vocabulary: Vocabulary, config: FactorConfig, extras: int = 0) -> None:
        self.columns = vocabulary.columns
        self.vocabulary = vocabulary
        self.config = config
        self.topics = Topics(vocabulary, config.groups)
        self.models = config.groups if config.groups_per_item else 1
        blocks = max(config.groups_per_item, 1)
        square = (config.factors, config.factors)
        self._groups = vocabulary.column("seats", np.int16, (blocks,))
        self.vectors = vocabulary.column("vectors", np.float32, (blocks, config.factors + extras), SPREAD)
        self._grams = self.columns.column(f"{vocabulary.kind}.grams", np.float32, square, self.models)

    @view
    def arrays(self) -> MixtureArrays:
        blocks = GroupFactors(self._groups.data, self.vectors.data)
        config = self.config
        rules = (config.factors, float(config.threshold), config.reach is not None)
        return MixtureArrays(self.topics.arrays, blocks, self._grams.data[: self.models], *rules)

    def shares(self, memberships: Array, rows: Array, lifts: Lifts = NO_LIFTS) -> Array:
        """Returns how much each block counts for this user now, by (row, block). One with 0 need not be scored."""
        shares = np.zeros((len(rows), max(self.config.groups_per_item, 1)), np.float32)
        _share_out(self.arrays, memberships, rows, lifts, shares)
        return shares

    def combine(self, shares: Array, values: Array, popularity: Array, rows: Array) -> Array:
        """Combines the groups' scores (Eq. 3.7, or 3.8 and 5.6).

        Popularity orders the rows that no group scores, so a list is always full.
        """
        scores = np.empty(len(rows), np.float32)
        _combine(shares, values, self.config.combine == "max", popularity, rows, scores)
        return scores

    def inputs(self, vectors: Array | None = None) -> Arrays:
        """Returns copies of what a refit needs: of the groups' own vectors, unless others are given."""
        known = self.vocabulary.known
        blocks = self.arrays.blocks
        factors = (blocks.vectors if vectors is None else vectors)[:known, :, : self.config.factors]
        held = {"seats": blocks.groups[:known].copy(), "vectors": factors.copy()}
        return self.topics.inputs() | held | {"is_warm": np.array(self.arrays.grams.any())}

    def load_fitted(self, fitted: Arrays) -> None:
        """Takes a refit's groups and vectors. Rows that it put in no group, such as newer ones, stay as they are."""
        if self.config.grouping:
            self.topics.load_fitted(fitted)
        blocks = self.arrays.blocks
        rows = np.flatnonzero(fitted["seats"][:, 0])
        self.arrays.grams[:] = fitted["grams"]
        blocks.groups[rows] = fitted["seats"][rows]
        blocks.vectors[rows] = fitted["vectors"][rows]

    def load_groups(self, fitted: Arrays) -> None:
        """Takes a refit's groups alone. An item keeps its numbers in each group that still holds it."""
        self.topics.load_fitted(fitted)
        blocks = self.arrays.blocks
        rows = np.flatnonzero(fitted["seats"][:, 0])
        if not self.arrays.joins_freely:
            blocks.groups[rows] *= (blocks.groups[rows, :, None] == fitted["seats"][rows, None, :]).any(axis=2)
        take_blocks(blocks, fitted["seats"], self.config.factors)


@inline
def weight_in(mixture: MixtureArrays, memberships: Array, group: int) -> float:
    """How much this group's model counts for a user: Pr(group | user), if they belong to it."""
    if len(mixture.grams) == 1:
        return f32(1)
    return memberships[group] if memberships[group] > mixture.threshold else f32(0)


@inline
def main_group(mixture: MixtureArrays, memberships: Array) -> int:
    best = 0
    for group in range(len(mixture.grams)):
        best = group if memberships[group] > memberships[best] else best
    return best


@inline
def block_of_choice(mixture: MixtureArrays, row: int, group: int, is_main: bool) -> int:
    """The block of a row that a member of the group has just chosen, or -1. A new row joins their main group."""
    if mixture.joins_freely or (is_main and not has_block(mixture.blocks, row)):
        return take_block(mixture.blocks, row, group, mixture.factors)
    return block_in(mixture.blocks, row, group)


@inline
def share_of(mixture: MixtureArrays, memberships: Array, lifts: Lifts, row: int, block: int) -> float:
    """How much one of a row's blocks counts for a user now: their weight in its group, if that holds the row."""
    group = mixture.blocks.groups[row, block] - 1
    if group < 0:
        return f32(0)
    lift = lifts.by_group[lifts.places[row], group] if lifts.by_group.shape[1] else f32(0)
    is_held = mixture.topics.chances[row, group] * (f32(1) + lift) >= mixture.topics.summaries[group].cutoff
    return weight_in(mixture, memberships, group) * f32(is_held)


@kernel
def _share_out(mixture: MixtureArrays, memberships: Array, rows: Array, lifts: Lifts, shares: Array) -> None:
    for at in range(len(rows)):
        for block in range(shares.shape[1]):
            shares[at, block] = share_of(mixture, memberships, lifts, rows[at], block)


@kernel
def _combine(shares: Array, values: Array, takes_max: bool, popularity: Array, rows: Array, scores: Array) -> None:
    for at in range(len(rows)):
        score = f32(0)
        counted = False
        for block in range(shares.shape[1]):
            if not takes_max:
                score += shares[at, block] * values[at, block]
            elif shares[at, block] and not (counted and score > values[at, block]):
                score = values[at, block]
                counted = True
        count = f32(popularity[rows[at]])
        scores[at] = score + f32(_TIE_BREAK) * count / (count + f32(100))
