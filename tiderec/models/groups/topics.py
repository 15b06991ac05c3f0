"""The groups as they stand between refits, and how newcomers join them."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, f32
from tiderec.models.base import Arrays, Group
from tiderec.models.groups.division import SUMMARY
from tiderec.models.groups.lda import WORD_PRIOR, fold_in
from tiderec.state.columns import view
from tiderec.state.vocabulary import Vocabulary

ASKING_SWEEPS = 10


class TopicArrays(NamedTuple):
    chances: Array  # (item, group): Pr(item | group)
    summaries: Array
    scratch: Array


class Topics:
    """Owns the arrays of `TopicArrays`."""

    def __init__(self, vocabulary: Vocabulary, groups: int) -> None:
        self.columns = vocabulary.columns
        self._vocabulary = vocabulary
        self._chances = vocabulary.column("topics", np.float32, (groups,))
        self._summaries = self.columns.column(f"{vocabulary.kind}.groups", SUMMARY, length=groups)
        self._groups = groups

    @view
    def arrays(self) -> TopicArrays:
        return TopicArrays(self._chances.data, self._summaries.data[: self._groups], np.zeros(self._groups, np.float32))

    def memberships(self, own: Array) -> Array:
        """Returns Pr(group | user) for a user who has chosen these rows."""
        memberships = np.zeros(self._groups, np.float32)
        _infer(self.arrays, own, memberships)
        return memberships

    def inputs(self) -> Arrays:
        return {"topics": self._chances.data[: self._vocabulary.known].copy()}

    def load_fitted(self, fitted: Arrays) -> None:
        """Takes a refit's topics.

        Rows that came after the refit began keep the share of a token that each of their events gave them.
        """
        chances, summaries, _ = self.arrays
        rows = len(fitted["topics"])
        chances[rows:] *= summaries["tokens"] / fitted["summaries"]["tokens"]
        chances[:rows] = fitted["topics"]
        summaries[:] = fitted["summaries"]

    def groups(self) -> list[Group]:
        chances = self._chances.data[: self._vocabulary.known]
        summaries = self.arrays.summaries
        return [
            Group(members, items, pairs / (members * items), chances[:, group])
            for group, (members, items, pairs, _, _) in enumerate(summaries.tolist())
            if members
        ]


@jitable
def infer_memberships(topics: TopicArrays, own: Array, memberships: Array, sweeps: int) -> None:
    """Folds a user in. Anyone of whom the topics know nothing, as at the very start, is in the first group."""
    if len(memberships) > 1:
        fold_in(topics.chances, own, memberships, topics.scratch, sweeps)
    if len(memberships) == 1 or not memberships[0]:
        memberships[0] = 1


@kernel
def _infer(topics: TopicArrays, own: Array, memberships: Array) -> None:
    infer_memberships(topics, own, memberships, ASKING_SWEEPS)


@inline
def add_token(topics: TopicArrays, row: int, memberships: Array) -> None:
    """Shares one event out among its user's groups, as a sweep of LDA would. It is how a new item gets a topic."""
    chances = topics.chances[row]
    summaries = topics.summaries
    shares = topics.scratch
    if not summaries[0].tokens:
        return
    total = f32(0)
    for group in range(len(shares)):
        shares[group] = memberships[group] * (chances[group] + f32(WORD_PRIOR) / summaries[group].tokens)
        total += shares[group]
    for group in range(len(shares)):
        chances[group] += shares[group] / (total * summaries[group].tokens)
