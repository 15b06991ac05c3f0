"""What the follow models that learn factors share."""

from abc import abstractmethod

import numpy as np

from tiderec.kernels import kernel
from tiderec.models.base import Arrays, Ask, Group
from tiderec.models.factors.preference import MAX_OWN, Preferences, Solver, learn_choices, train
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.lessons import RECALLED, corpus_of, followees, graph_inputs, popular_reason, recall
from tiderec.models.groups import wrapper
from tiderec.models.groups.plan import Plan
from tiderec.models.groups.wrapper import Mixture, Wrapper
from tiderec.numerics import Array, below
from tiderec.settings import Settings
from tiderec.state.graph import Graph, Network, apply_step, is_new_follow
from tiderec.state.hits import HitRecord, Hits


def plain_plan(base: str, settings: Settings) -> Plan:
    options = settings.follows
    return Plan(base, options.factors, options.confidence, options.regularization, settings.seed)


class FactorModel(FollowModel):
    reason = "like accounts that you follow"

    def __init__(self, network: Network, settings: Settings, hits: HitRecord) -> None:
        super().__init__(network, settings, hits)
        self.wrapper = Wrapper(self.accounts, self.plan(settings))
        self._base = Preferences(self.wrapper)
        self._values = np.zeros((0, 1), np.float32)

    @classmethod
    @abstractmethod
    def plan(cls, settings: Settings) -> Plan: ...

    def learn(self, steps: Array) -> None:
        model = (self.wrapper.mixture, self._base.solver, self.hits.hits)
        _learn(
            self.network.graph,
            steps,
            *model,
            self.network.followers.spans.data["size"],
            np.zeros(RECALLED + 1, np.int32),
        )

    def score(self, ask: Ask, rows: Array) -> Array:
        own = followees(self.network, ask.user, MAX_OWN)
        memberships = self.wrapper.table.memberships(own)
        shares = self.wrapper.shares(memberships, rows)
        self._values = self._base.values(own, memberships, rows, shares)
        return self.wrapper.combine(shares, self._values, self.network.followers.spans.data["size"], rows)

    def explain(self, ask: Ask, rows: Array, best: Array) -> list[str]:
        liked = (self._values[best] > self._base.indifference).any(axis=1).tolist()
        return [
            self.reason if is_liked else popular_reason(self.network, row)
            for row, is_liked in zip(rows[best].tolist(), liked, strict=True)
        ]

    def refit_inputs(self) -> Arrays:
        return graph_inputs(self.network) | self.wrapper.inputs()

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        return wrapper.fit(corpus_of(inputs), inputs, cls.plan(settings), train)

    def adopt(self, fitted: Arrays) -> None:
        self.wrapper.adopt(fitted)

    def groups(self) -> list[Group]:
        return self.wrapper.table.groups()


@kernel
def _learn(graph: Graph, steps: Array, mixture: Mixture, solver: Solver, hits: Hits, fans: Array, rows: Array) -> None:
    for step in steps:
        if is_new_follow(graph, step):
            count, rival = recall(graph, step, rows), graph.leaders.rows[below(solver.random, len(graph.leaders.rows))]
            learn_choices(mixture, solver, rows[:count], rows[count : count + 1], fans, graph.met[0] + 1, rival, hits)
        apply_step(graph, step)
