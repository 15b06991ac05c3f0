"""The probabilistic factor models for visit counts (Ma, Liu, King and Lyu 2011, as in King's lecture).

    count ~ Poisson(U . V), and every factor ~ Gamma(alpha, beta)

The lecture's multiplicative update comes to u = (alpha - 1 + claimed) / (1 / beta + exposure), where `claimed` is
the factor's part of the counts and `exposure` the sum of the factors opposite. Each row keeps those two sums, so an
event only adds to them and no factor can turn negative. Sums run over observed cells, and counts are in units of
the typical count, which is also what the prior's mode predicts.
"""

import math
from math import isnan
from typing import NamedTuple

import numpy as np

from tiderec.kernels import inline, kernel
from tiderec.models.base import Arrays
from tiderec.models.social.base import FeedbackModel, passes_for
from tiderec.models.social.vectors import Vector, add, load, total
from tiderec.numerics import Array, Record
from tiderec.settings import Settings
from tiderec.state.feedback import VALUES, Feedback, Opinions, apply_step
from tiderec.state.hits import HitRecord
from tiderec.state.relations import BY_OTHER, BY_USER


class Rules(NamedTuple):
    prior_count: float  # alpha - 1
    prior_exposure: float  # 1 / beta
    visit_share: float  # theta: the weight of visits in a user's factors; searches have the rest


def sums_of(width: int) -> np.dtype:
    return np.dtype([("claimed", "<f4", (width,)), ("exposure", "<f4", (width,))])


class Pfm(FeedbackModel):
    """Visits alone."""

    @staticmethod
    def visit_share(settings: Settings) -> float:
        return 1.0

    @classmethod
    def rules(cls, settings: Settings) -> Rules:
        count = settings.sites.prior_shape - 1
        return Rules(count, count * math.sqrt(settings.sites.factors), cls.visit_share(settings))

    def __init__(self, feedback: Feedback, settings: Settings, hits: HitRecord) -> None:
        super().__init__(feedback, settings, hits)
        self._rules, dtype = self.rules(settings), sums_of(settings.sites.factors)
        self._users, self._sites = (
            self.table("users", feedback.users, dtype),
            self.table("sites", feedback.items, dtype),
        )
        self._queries = self.table("queries", feedback.words, dtype)

    def learn(self, steps: Array) -> None:
        _learn(self.feedback.opinions, self._users.data, self._sites.data, self._queries.data, self._rules, steps)

    def levels(self, user: int, items: Array) -> Array:
        rates = np.empty(len(items), np.float32)
        _predict(self._users.data, self._sites.data, self._rules, user, items, rates)
        return np.log(rates) / self.feedback.scale["spread"][0]

    @classmethod
    def train(cls, inputs: Arrays, settings: Settings) -> None:
        rules, users, sites, queries = cls.rules(settings), inputs["users"], inputs["sites"], inputs["queries"]
        visits, searches = inputs["values"].copy(), inputs["links"][: None if rules.visit_share < 1 else 0]
        visits["value"] /= math.exp(inputs["scale"]["mean"][0])
        users["claimed"] *= np.random.default_rng(settings.seed).uniform(0.7, 1.3, users["claimed"].shape)  # break ties
        for _ in range(passes_for(len(visits) + len(searches), 3_000_000, 5, 30)):
            update(sites, BY_OTHER, rules, (visits, users, 1.0))
            update(queries, BY_OTHER, rules, (searches, users, 1.0))
            update(
                users, BY_USER, rules, (visits, sites, rules.visit_share), (searches, queries, 1 - rules.visit_share)
            )


class Cpfm(Pfm):
    """The collective model: the same user factors must also explain what the user searches for."""

    @staticmethod
    def visit_share(settings: Settings) -> float:
        return settings.sites.visit_share


def update(side: Array, end: int, rules: Rules, *sources: tuple[Array, Array, float]) -> None:
    """One multiplicative update of a side, from each source's cells, rows opposite and weight."""
    sums = np.zeros_like(side)
    for pairs, others, weight in sources:
        _gather(sums, side, others, pairs, end, rules, weight)
    side[:] = sums


@inline
def factors(row: Record, rules: Rules) -> Vector:
    """`abs` only undoes rounding, when a refit's result is added in."""
    return (rules.prior_count + abs(load(row.claimed))) / (rules.prior_exposure + abs(load(row.exposure)))


@inline
def _claim(sums: Record, own: Vector, other: Vector, count: float, is_new: bool, weight: float) -> None:
    add(sums.claimed, own * other * (weight * count / total(own * other)))
    if is_new:
        add(sums.exposure, weight * other)


@kernel
def _gather(sums: Array, side: Array, others: Array, pairs: Array, end: int, rules: Rules, weight: float) -> None:
    for pair in pairs:
        row, other = pair.ends[end], pair.ends[1 - end]
        _claim(sums[row], factors(side[row], rules), factors(others[other], rules), pair.value, True, weight)


@kernel
def _learn(opinions: Opinions, users: Array, sites: Array, queries: Array, rules: Rules, steps: Array) -> None:
    typical = math.exp(opinions.scale[0].mean)
    for step in steps:
        is_new, is_visit = isnan(apply_step(opinions, step)[0]), step.relation == VALUES
        user, other = users[step.user], sites[step.other] if is_visit else queries[step.other]
        count, weight = (step.value / typical, rules.visit_share) if is_visit else (step.value, 1 - rules.visit_share)
        taste, traits = factors(user, rules), factors(other, rules)
        _claim(user, taste, traits, count, is_new, weight)
        _claim(other, traits, taste, count, is_new, 1.0)


@kernel
def _predict(users: Array, sites: Array, rules: Rules, user: int, rows: Array, rates: Array) -> None:
    taste = factors(users[user], rules)
    for at in range(len(rows)):
        rates[at] = total(taste * factors(sites[rows[at]], rules))
