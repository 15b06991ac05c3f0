"""Cuts a corpus into a subcorpus for each group (Zhao 2014, Eq. 3.4-3.5 and 5.5)."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.models.groups.config import Corpus, FactorConfig
from tiderec.models.groups.documents import Documents, documents_of
from tiderec.models.groups.groupings import GROUPINGS, tokens_by_group

SUMMARY = np.dtype(
    [
        ("members", "<i8"),
        ("items", "<i8"),
        ("pairs", "<i8"),  # of a member and an item, with at least one event
        ("tokens", "<f4"),  # events, each counted by its user's membership; 0 before the first refit
        ("cutoff", "<f4"),  # the Pr(item | group) that an item needs to be among the group's own
    ]
)


class Subcorpus(NamedTuple):
    rows: Array  # the items that have an event in it
    documents: Documents  # its members' events, with words as places in `rows`
    pairs: int


class Division(NamedTuple):
    topics: Array
    summaries: Array
    subcorpora: list[Subcorpus]


def divide(corpus: Corpus, previous: Array, config: FactorConfig) -> Division:
    """Finds the groups, and gives each the events between its members and its items."""
    assert config.grouping is not None
    topics, users, items = GROUPINGS[config.grouping](corpus, previous, config)
    summaries = np.zeros(config.groups, SUMMARY)
    summaries["tokens"] = tokens_by_group(corpus, users) + 1
    belongs = users > config.threshold
    if config.reach is None:
        holds = items > config.threshold
        crowded = np.flatnonzero(holds.sum(axis=1) > (config.groups_per_item or config.groups))
        holds[crowded[:, None], np.argsort(-items[crowded], kind="stable")[:, config.groups_per_item :]] = False
    else:
        summaries["cutoff"] = _cutoffs(topics, config.reach * belongs.sum(axis=0) / max(len(users), 1))
        holds = topics * 2 >= summaries["cutoff"]  # intervals can at most double an item's standing
    subcorpora = [subcorpus_of(corpus.documents, belongs[:, group], holds[:, group]) for group in range(config.groups)]
    for summary, subcorpus in zip(summaries, subcorpora, strict=True):
        summary["members"] = len(subcorpus.documents.starts) - 1
        summary["items"] = len(subcorpus.rows)
        summary["pairs"] = subcorpus.pairs
    return Division(topics, summaries, subcorpora)


def _cutoffs(topics: Array, shares: Array) -> list[float]:
    """For each group, the level that this share of the items reach."""
    sold = topics[topics.any(axis=1)]
    left_out = (len(sold) * (1 - shares)).astype(int).clip(max=len(sold) - 1)
    return [np.partition(sold[:, group], count)[count] if count > 0 else 0 for group, count in enumerate(left_out)]


def subcorpus_of(documents: Documents, users: Array, items: Array) -> Subcorpus:
    """The events between the users and the items that are marked True."""
    sizes = np.zeros(len(users), np.int64)
    words = np.empty_like(documents.words)
    last_holder = np.zeros(len(items), np.int32)
    pairs = _keep(documents, np.flatnonzero(users), np.ascontiguousarray(items), last_holder, sizes, words)
    places = np.cumsum(last_holder > 0, dtype=np.int32) - 1
    return Subcorpus(np.flatnonzero(last_holder), documents_of(sizes[sizes > 0], places[words[: sizes.sum()]]), pairs)


@kernel
def _keep(documents: Documents, users: Array, items: Array, last_holder: Array, sizes: Array, words: Array) -> int:
    """Copies the events between the given users and items to `words`, and returns the number of distinct pairs."""
    count = pairs = 0
    for user in users:
        for word in documents.words[documents.starts[user] : documents.starts[user + 1]]:
            if items[word]:
                pairs += last_holder[word] != user + 1
                words[count] = word
                last_holder[word] = user + 1
                count += 1
                sizes[user] += 1
    return pairs
