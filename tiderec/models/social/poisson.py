"""The probabilistic factor models for visit counts (Ma, Liu, King and Lyu 2011, as in King's lecture).

    count ~ Poisson(U . V), and every factor ~ Gamma(alpha, beta)

The lecture's multiplicative update comes to u = (alpha - 1 + claimed) / (1 / beta + exposure), where `claimed` is
the factor's part of the counts and `exposure` the sum of the factors opposite. Each row keeps those two sums, so an
event only adds to them and no factor can turn negative. Sums run over observed cells, and counts are in units of
the typical count, which is also what the prior's mode predicts. Row 0 holds the prior's alpha - 1 and 1 / beta.
"""

import math
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record
from tiderec.compiled.observers import Hook
from tiderec.compiled.simd import Vector, add, load, total
from tiderec.models.base import Arrays
from tiderec.models.social.base import FeedbackModel, passes_for
from tiderec.schema.settings import Settings
from tiderec.state.feedback import VALUES, Change, Feedback, FeedbackArrays
from tiderec.state.hits import HitRecord
from tiderec.state.relations import BY_OTHER, BY_USER

_SHAPES = (20.0, 5.0, 1.5)  # to choose from; the first serves until a refit
_CLEAR_GAIN = 1.15  # that a looser prior must show, since a heavy tail makes the held-out error noisy
_HELD_OUT = 10  # one cell in so many, when choosing


class Sides(NamedTuple):
    users: Array
    sites: Array
    queries: Array


def sums_of(width: int) -> np.dtype:
    return np.dtype([("claimed", "<f4", (width,)), ("exposure", "<f4", (width,))])


class Pfm(FeedbackModel):
    """The probabilistic factor model, which learns from visits alone."""

    @staticmethod
    def visit_share(settings: Settings) -> float:
        """Theta: the weight of visits in a user's factors. Searches have the rest."""
        return 1.0

    def __init__(self, feedback: Feedback, settings: Settings, hits: HitRecord) -> None:
        super().__init__(feedback, settings, hits)
        vocabularies = zip(Sides._fields, (feedback.users, feedback.items, feedback.words), strict=True)
        self._columns = [
            self.table(name, vocabulary, sums_of(settings.sites.factors)) for name, vocabulary in vocabularies
        ]
        if not self._sides.users["claimed"][0, 0]:
            set_prior(self._sides, settings.sites.prior_shape or _SHAPES[0])

    @property
    def _sides(self) -> Sides:
        return Sides(*(column.data for column in self._columns))

    def observer(self) -> tuple[Hook, Any]:
        return _observe, (self._sides, float(self.visit_share(self.settings)))

    def levels(self, user: int, items: Array) -> Array:
        return np.log(rates(self._sides, np.full_like(items, user), items)) / self.feedback.scale["spread"][0]

    @classmethod
    def train(cls, inputs: Arrays, settings: Settings) -> None:
        sides = Sides(*(inputs[name] for name in Sides._fields))
        share = cls.visit_share(settings)
        visits = inputs["values"].copy()
        searches = inputs["links"][: None if share < 1 else 0]
        scale = inputs["scale"][0]
        visits["value"] = np.minimum(visits["value"], math.exp(scale["high"])) / math.exp(scale["mean"])

        def held_out_error(shape: float) -> float:
            trial = Sides(*map(np.zeros_like, sides))
            held = visits[_HELD_OUT - 1 :: _HELD_OUT]
            kept = np.delete(visits, np.s_[_HELD_OUT - 1 :: _HELD_OUT])
            _converge(trial, kept, searches, share, shape, settings.seed)
            return np.abs(rates(trial, *np.ascontiguousarray(held["ends"].T)) - held["value"]).sum()

        if (shape := settings.sites.prior_shape) is None:
            errors = {one: held_out_error(one) for one in _SHAPES}
            shape = max(one for one in _SHAPES if errors[one] <= _CLEAR_GAIN * min(errors.values()))
        _converge(sides, visits, searches, share, shape, settings.seed)


class Cpfm(Pfm):
    """The collective model: the same user factors must also explain what the user searches for."""

    @staticmethod
    def visit_share(settings: Settings) -> float:
        return settings.sites.visit_share


def set_prior(sides: Sides, shape: float) -> None:
    for side in sides:
        side["claimed"][0] = shape - 1
        side["exposure"][0] = (shape - 1) * math.sqrt(side["claimed"].shape[1])


def rates(sides: Sides, users: Array, sites: Array) -> Array:
    predicted = np.empty(len(sites), np.float32)
    _predict(sides, users, sites, predicted)
    return predicted


def _converge(sides: Sides, visits: Array, searches: Array, visit_share: float, shape: float, seed: int) -> None:
    set_prior(sides, shape)
    users, sites, queries = sides
    claimed = users["claimed"][1:]  # factors that are all alike would stay so
    claimed += (claimed + shape - 1) * np.random.default_rng(seed).uniform(0, 0.6, claimed.shape)
    for _ in range(passes_for(len(visits) + len(searches), 2_000_000, 10, 40)):
        update(sites, BY_OTHER, (visits, users, 1.0))
        update(queries, BY_OTHER, (searches, users, 1.0))
        update(users, BY_USER, (visits, sites, visit_share), (searches, queries, 1 - visit_share))


def update(side: Array, end: int, *sources: tuple[Array, Array, float]) -> None:
    """One multiplicative update of a side, from each source's cells, rows opposite and weight."""
    sums = np.zeros_like(side)
    for pairs, others, weight in sources:
        _gather(sums, side, others, pairs, end, weight)
    side[1:] = sums[1:]


@inline
def _factors(side: Array, row: int) -> Vector:
    """Returns a row's factors from its two sums. `abs` only undoes rounding, from when a refit's result is added in."""
    prior = side[0]
    sums = side[row]
    return (load(prior.claimed) + abs(load(sums.claimed))) / (load(prior.exposure) + abs(load(sums.exposure)))


@inline
def _claim(sums: Record, own: Vector, other: Vector, count: float, is_new: bool, weight: float) -> None:
    add(sums.claimed, own * other * (weight * count / total(own * other)))
    if is_new:
        add(sums.exposure, weight * other)


@kernel
def _gather(sums: Array, side: Array, others: Array, pairs: Array, end: int, weight: float) -> None:
    for pair in pairs:
        row = pair.ends[end]
        _claim(sums[row], _factors(side, row), _factors(others, pair.ends[1 - end]), pair.value, True, weight)


@inline
def _observe(feedback: FeedbackArrays, change: Change, model: tuple[Sides, float]) -> None:
    step, before, after, is_heard = change
    sides, visit_share = model
    typical = math.exp(feedback.scale[0].mean)
    is_new = isnan(before)
    is_visit = step.relation == VALUES
    others = sides.sites if is_visit else sides.queries
    most = math.exp(feedback.scale[0].high)  # or one id could give a site any count
    visits = min(after, most) - (0.0 if is_new else min(before, most))
    count, weight = (visits / typical, visit_share) if is_visit else (step.value, 1 - visit_share)
    taste = _factors(sides.users, step.user)
    traits = _factors(others, step.other)
    _claim(sides.users[step.user], taste, traits, count, is_new, weight)
    if is_heard:
        _claim(others[step.other], traits, taste, count, is_new, 1.0)


@kernel
def _predict(sides: Sides, users: Array, sites: Array, predicted: Array) -> None:
    for at in range(len(sites)):
        predicted[at] = total(_factors(sides.users, users[at]) * _factors(sides.sites, sites[at]))
