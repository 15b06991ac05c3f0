"""The ways to find groups. Each starts from the previous topics, so that a group stays the same group."""

from collections.abc import Callable

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.groups import lda
from tiderec.models.groups.config import Corpus, FactorConfig, Grouping
from tiderec.models.groups.documents import joined, transposed


def by_choices(corpus: Corpus, previous: Array, config: FactorConfig) -> Grouping:
    """LDA over what each user bought or follows (Zhao 2014, Algorithm 3; LDA-Followee in section 3.3.5)."""
    topics, users = lda.fit(corpus.documents, previous, config.seed)
    return Grouping(topics, users, _shares(topics * tokens_by_group(corpus, users), axis=1))


def by_both_sides(corpus: Corpus, previous: Array, config: FactorConfig) -> Grouping:
    """LDA over two documents for each account: its followees, and its followers (Eq. 3.2-3.4)."""
    accounts = len(previous)
    both = joined(corpus.documents, transposed(corpus.documents, accounts))
    topics, memberships = lda.fit(both, previous, config.seed)
    return Grouping(topics, memberships[:accounts], memberships[accounts:])


def by_co_clustering(corpus: Corpus, previous: Array, config: FactorConfig) -> Grouping:
    """MCoC (section 5.1): users and items are embedded in one space, and clustered together."""
    from tiderec.models.groups import fuzzy  # SciPy is slow to import

    events = fuzzy.counts_of(corpus.documents, len(previous))
    items = _shares(previous, axis=1)
    points = np.concatenate(fuzzy.embed(events, config.groups, config.seed))
    memberships = fuzzy.c_means(points, np.concatenate([_shares(events @ items, axis=1), items]), config.seed)
    users, items = np.split(memberships, [events.shape[0]])
    return Grouping(_shares(events.T @ users, axis=0), users, items)


def by_intervals(corpus: Corpus, previous: Array, config: FactorConfig) -> Grouping:
    """PIC (section 5.1): shoppers are clustered by their slices of the purchase interval cube."""
    from tiderec.models.groups import fuzzy

    assert corpus.pairs is not None
    events = fuzzy.counts_of(corpus.documents, len(previous))
    points, _ = fuzzy.embed(fuzzy.means_of(*corpus.pairs, events.shape[0]), config.groups, config.seed)
    users = fuzzy.c_means(points, _shares(events @ _shares(previous, axis=1), axis=1), config.seed)
    bought = events.T @ users
    return Grouping(_shares(bought, axis=0), users, _shares(bought, axis=1))


GROUPINGS: dict[str, Callable[[Corpus, Array, FactorConfig], Grouping]] = {
    "lda": by_choices,
    "lda-both": by_both_sides,
    "mcoc": by_co_clustering,
    "pic": by_intervals,
}


def tokens_by_group(corpus: Corpus, users: Array) -> Array:
    return np.diff(corpus.documents.starts).astype(np.float32) @ users


def _shares(weights: Array, axis: int) -> Array:
    """Scales the weights to sum to 1 along an axis."""
    return (weights / np.maximum(weights.sum(axis, keepdims=True), 1e-30)).astype(np.float32)
