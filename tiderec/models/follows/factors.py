"""What the follow models that learn factors share."""

from abc import abstractmethod
from typing import Any

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, below
from tiderec.compiled.observers import Hook
from tiderec.models.base import Arrays, Group, Resolved
from tiderec.models.factors.preference import MAX_OWN, Preferences, Solver, learn_choices, train
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.graph_inputs import RECENT, corpus_of, followees, graph_inputs, list_recent, popular_reason
from tiderec.models.groups.config import FactorConfig
from tiderec.models.groups.mixture import Mixture, MixtureArrays
from tiderec.models.groups.refit import fit_mixture
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.graph import Graph, GraphArrays
from tiderec.state.hits import HitRecord, Hits


def plain_config(base: str, settings: Settings) -> FactorConfig:
    options = settings.follows
    return FactorConfig(base, options.factors, options.confidence, options.regularization, settings.seed)


class FactorModel(FollowModel):
    reason = Why("like_followees")

    def __init__(self, graph: Graph, settings: Settings, hits: HitRecord) -> None:
        super().__init__(graph, settings, hits)
        self.mixture = Mixture(self.accounts, self.config(settings))
        self._base = Preferences(self.mixture)
        self._values = np.zeros((0, 1), np.float32)

    @classmethod
    @abstractmethod
    def config(cls, settings: Settings) -> FactorConfig: ...

    def observer(self) -> tuple[Hook, Any]:
        followers = self.graph.followers.spans.data["size"]
        rows = np.zeros(RECENT + 1, np.int32)
        return _observe, (self.mixture.arrays, self._base.solver, self.hits.hits, followers, rows)

    def score(self, request: Resolved, rows: Array) -> Array:
        own = followees(self.graph, request.user, MAX_OWN)
        memberships = self.mixture.topics.memberships(own)
        shares = self.mixture.shares(memberships, rows)
        self._values = self._base.values(own, memberships, rows, shares)
        return self.mixture.combine(shares, self._values, self.graph.followers.spans.data["size"], rows)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        liked = (self._values[best] > self._base.neutral_score).any(axis=1).tolist()
        return [
            self.reason if is_liked else popular_reason(self.graph, row)
            for row, is_liked in zip(rows[best].tolist(), liked, strict=True)
        ]

    def refit_inputs(self) -> Arrays:
        return graph_inputs(self.graph) | self.mixture.inputs()

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        return fit_mixture(corpus_of(inputs), inputs, cls.config(settings), train)

    def load_fitted(self, fitted: Arrays) -> None:
        self.mixture.load_fitted(fitted)

    def groups(self) -> list[Group]:
        return self.mixture.topics.groups()


@inline
def _observe(graph: GraphArrays, step: Record, model: tuple[MixtureArrays, Solver, Hits, Array, Array]) -> None:
    mixture, solver, hits, followers, rows = model
    count = list_recent(graph, step, rows)
    negative = graph.top.rows[below(solver.random, len(graph.top.rows))]
    learn_choices(
        mixture, solver, rows[:count], rows[count : count + 1], followers, graph.visible[0] + 1, negative, hits
    )
