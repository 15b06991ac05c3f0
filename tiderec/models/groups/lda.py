"""Latent Dirichlet allocation (Blei, Ng and Jordan 2003), fitted by expectation-maximisation.

It keeps nothing for each token and draws nothing after its start, so a refit can go on from the last topics.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, f32, fill
from tiderec.compiled.vectors import blend, inner, padded
from tiderec.models.groups.documents import Documents

COLD_SWEEPS = 40
WARM_SWEEPS = 8
GROUP_PRIOR = 0.05  # tokens that every document is given in every group (alpha)
WORD_PRIOR = 0.01  # and every word (beta)


class LdaFit(NamedTuple):
    topics: Array  # (word, group): Pr(word | group), or zeros for a word that no document holds
    memberships: Array  # (document, group): Pr(group | document), or zeros for an empty document


def fit(documents: Documents, previous: Array, seed: int, sweeps: int | None = None) -> LdaFit:
    """Fits topics and memberships to the documents.

    `previous` has a row for each word: the last topics, so that groups keep their identity, or zeros at first.
    """
    vocabulary, groups = previous.shape
    counts = np.bincount(documents.words, minlength=vocabulary)
    prior = padded(np.outer(counts > 0, np.full(groups, WORD_PRIOR, np.float32)))
    noise = np.random.default_rng(seed).random((vocabulary, groups), np.float32) + 0.1
    topics = padded(previous + noise * (counts / (100 * len(documents.words) + 1)).astype(np.float32)[:, None])
    memberships = padded(np.outer(np.diff(documents.starts) > 0, np.ones(groups, np.float32)))
    pulls = np.zeros_like(topics)
    scratch = np.empty(topics.shape[1], np.float32)
    for _ in range(sweeps or (WARM_SWEEPS if previous.any() else COLD_SWEEPS)):
        _sweep(documents, topics, memberships, groups, pulls, scratch)
        _renew(topics, pulls, prior, np.zeros(topics.shape[1]))
    return LdaFit(topics[:, :groups].copy(), memberships[:, :groups].copy())


@jitable
def fold_in(topics: Array, words: Array, memberships: Array, scratch: Array, sweeps: int) -> None:
    """Moves a document's memberships, which may start as zeros, towards those that its words have under fixed topics.

    They end as zeros if the topics know none of the words. Both vectors are as long as a row of `topics`.
    """
    for group in range(len(memberships)):
        memberships[group] += f32(0.01)
    for _ in range(sweeps):
        fill(scratch, 0)
        for word in words:
            likelihood = inner(memberships, topics[word])
            if likelihood > 0:
                blend(scratch, 1, topics[word], f32(1) / likelihood)
        _reweigh(memberships, scratch, len(memberships))


@inline
def _reweigh(memberships: Array, pulls: Array, groups: int) -> None:
    tokens = inner(memberships, pulls)
    scale = f32(1) / (tokens + f32(GROUP_PRIOR * groups)) if tokens > 0 else f32(0)
    for group in range(groups):
        memberships[group] = (memberships[group] * pulls[group] + f32(GROUP_PRIOR)) * scale


@kernel
def _sweep(documents: Documents, topics: Array, memberships: Array, groups: int, pulls: Array, scratch: Array) -> None:
    """Updates every document's memberships, and adds up in `pulls` what `_renew` needs for the topics.

    A token's share in a group is topic x membership / likelihood. Each side's own factor is applied afterwards.
    """
    for document in range(len(memberships)):
        own = memberships[document]
        fill(scratch, 0)
        for word in documents.words[documents.starts[document] : documents.starts[document + 1]]:
            surprise = f32(1) / inner(own, topics[word])
            blend(scratch, 1, topics[word], surprise)
            blend(pulls[word], 1, own, surprise)
        _reweigh(own, scratch, groups)


@kernel
def _renew(topics: Array, pulls: Array, prior: Array, totals: Array) -> None:
    """Updates the topics from a sweep's sums, and scales each to sum to 1."""
    for word in range(len(topics)):
        for group in range(len(totals)):
            topics[word, group] = topics[word, group] * pulls[word, group] + prior[word, group]
            totals[group] += topics[word, group]
            pulls[word, group] = 0
    for group in range(len(totals)):
        totals[group] = 1 / totals[group] if totals[group] else 0
    for word in range(len(topics)):
        for group in range(len(totals)):
            topics[word, group] *= totals[group]
