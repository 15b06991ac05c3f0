"""Followees as the words of LDA (Zhao 2014, Eq. 3.9).

score(f, g) = sum over topics z of  Pr(g | z) x Pr(z | f)
"""

from typing import Any

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, below, fill
from tiderec.compiled.observers import Hook
from tiderec.compiled.vectors import inner
from tiderec.models.base import Arrays, Group, Resolved
from tiderec.models.factors.preference import MAX_OWN
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.factors import plain_config
from tiderec.models.follows.graph_inputs import RECENT, corpus_of, followees, graph_inputs, list_recent, popular_reason
from tiderec.models.groups.division import divide
from tiderec.models.groups.topics import TopicArrays, Topics, add_token, infer_memberships
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.graph import Graph, GraphArrays
from tiderec.state.hits import HitRecord, Hits, record_hit

_TIE_BREAK = 1e-12  # for each follower, so that popularity orders the list until there are topics


class TopicModel(FollowModel):
    least_boosted = 1e-06

    def __init__(self, graph: Graph, settings: Settings, hits: HitRecord) -> None:
        super().__init__(graph, settings, hits)
        self._topics = Topics(self.accounts, settings.follows.groups)
        self._random = self.columns.random("accounts.lda")
        self._chances = np.zeros(0, np.float32)

    def observer(self) -> tuple[Hook, Any]:
        scratch = np.zeros(RECENT + 1, np.int32), np.zeros(self.settings.follows.groups, np.float32)
        return _observe, (self._topics.arrays, self.hits.hits, self._random.data, *scratch)

    def score(self, request: Resolved, rows: Array) -> Array:
        memberships = self._topics.memberships(followees(self.graph, request.user, MAX_OWN))
        self._chances = np.empty(len(rows), np.float32)
        _score(self._topics.arrays.chances, memberships, rows, self._chances)
        return self._chances + _TIE_BREAK * self.graph.followers.spans.data["size"][rows].astype(np.float32)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        follows_anyone = len(self.graph.following[request.user]) > 0
        return [
            Why("popular_in_communities") if chance and follows_anyone else popular_reason(self.graph, row)
            for row, chance in zip(rows[best].tolist(), self._chances[best].tolist(), strict=True)
        ]

    def refit_inputs(self) -> Arrays:
        return graph_inputs(self.graph) | self._topics.inputs()

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        groups = settings.follows.groups
        threshold = settings.follows.group_threshold
        config = plain_config("lda", settings)._replace(grouping="lda", groups=groups, threshold=threshold)
        topics, summaries, _ = divide(corpus_of(inputs), inputs["topics"], config)
        return {"topics": topics, "summaries": summaries}

    def load_fitted(self, fitted: Arrays) -> None:
        self._topics.load_fitted(fitted)

    def groups(self) -> list[Group]:
        return self._topics.groups()


@kernel
def _score(chances: Array, memberships: Array, rows: Array, scores: Array) -> None:
    for at in range(len(rows)):
        scores[at] = inner(memberships, chances[rows[at]])


@inline
def _observe(graph: GraphArrays, step: Record, model: tuple[TopicArrays, Hits, Array, Array, Array]) -> None:
    topics, hits, random, rows, own = model
    count = list_recent(graph, step, rows)
    negative = graph.top.rows[below(random, len(graph.top.rows))]
    fill(own, 0)
    infer_memberships(topics, rows[: max(count, 1)], own, 3)
    if count:
        record_hit(hits, inner(own, topics.chances[step.target]) > inner(own, topics.chances[negative]))
    add_token(topics, step.target, own)
