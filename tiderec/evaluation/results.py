"""Runs the contenders through a trial and gathers the figures. The JSON of an `Evaluation` is a published format."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.metrics import LOSSES, Band, Marks, Sums, calibration, interval, resampled
from tiderec.evaluation.protocols import Split
from tiderec.evaluation.specs import GroupFacts, ModelSpec
from tiderec.schema.configuration import Overrides
from tiderec.schema.events import format_time
from tiderec.schema.feeds import DUE, TOGETHER

_ACTIVITY_FROM = (0, 1, 5, 20, 80, 320)  # acts learned before the question
_MOST_PERIODS = 10
_LEAST_IN_PERIOD = 50

Figures = dict[str, float]
"""By names such as `ndcg@10` and `rmse`."""


class Estimate(msgspec.Struct):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Row(msgspec.Struct):
    name: str
    baseline: bool
    settings: dict[str, Any]
    seconds: float  # of CPU
    metrics: Figures
    intervals: dict[str, tuple[float, float]]
    breakdowns: dict[str, dict[str, Figures]]  # as `Evaluation.breakdowns`
    groups: list[GroupFacts]
    differences: dict[str, Estimate] = {}  # from the row that the others are compared with, paired
    ratios: dict[str, Estimate] = {}  # to that row, where it is above 0 in every sample
    calibration: list[Band] = []  # of the `due` feed


class Sweep(msgspec.Struct):
    questions: int
    tried: Figures  # the headline on the validation span, by the name of the row
    best: str
    config: str  # TOML


class Evaluation(msgspec.Struct, kw_only=True):
    format: int = 1
    feed: str
    protocol: str
    timed: bool
    train_share: float
    seed: int
    acts: int
    noun: str  # for the acts
    questions: int
    users: int  # who were asked
    ks: tuple[int, ...]
    headline: str
    against: str  # the row that differences are taken from
    breakdowns: dict[str, dict[str, int]]  # by `items`, `activity` and `time`: how many questions each part has
    rows: list[Row]  # best first
    sweep: Sweep | None = None
    days: float | None = None  # the horizon of the `due` feed

    @property
    def at_k(self) -> str:
        """The ending of the names of the figures that tables show."""
        return "".join(self.headline.partition("@")[1:])


def headline_of(trial: Split) -> str:
    if trial.log.feed == DUE:
        return "skill"
    if trial.is_valued:
        return "nmae" if trial.log.family == "sites" else "rmse"
    measure = "weighted_ndcg" if trial.plan.protocol == TOGETHER else "ndcg"
    return f"{measure}@{10 if 10 in trial.plan.ks else trial.depth}"


def merit(measure: str, value: float) -> float:
    """Returns a measure's value with the sign that makes higher better."""
    return -value if measure in LOSSES else value


def evaluate(
    trial: Split,
    specs: Sequence[ModelSpec],
    given: Overrides,
    against: str | None = None,
    on_start: Callable[[str], object] = id,
) -> Evaluation:
    """Rows are compared with the one named `against`, or else with the best baseline."""
    parts = _parts(trial)
    plan = trial.plan
    headline = headline_of(trial)
    assert plan.protocol and plan.train_share
    rows = []
    samples = {}
    for spec in specs:
        on_start(spec.name)
        row, samples[spec.name] = _run(trial, spec, given, parts)
        rows.append(row)
    rows.sort(key=lambda row: -merit(headline, row.metrics[headline]))
    bar = next(row for row in rows if row.name == against or (row.baseline and not against))
    for row in rows:
        if row is not bar:
            _compare(row, samples[row.name], bar, samples[bar.name])
    askers = trial.truth["question"]
    return Evaluation(
        feed=trial.log.feed,
        protocol=plan.protocol,
        timed=trial.log.timed,
        train_share=plan.train_share,
        seed=plan.seed,
        acts=len(trial.log.acts),
        noun=trial.log.noun,
        questions=len(trial.scored),
        users=len(np.unique(trial.scored["user"])),
        ks=() if trial.is_valued else plan.ks,
        headline=headline,
        against=bar.name,
        breakdowns={
            by: {label: len(np.unique(askers[part])) for label, part in cut.items()} for by, cut in parts.items()
        },
        rows=rows,
        days=plan.days if trial.log.feed == DUE else None,
    )


def _run(trial: Split, spec: ModelSpec, given: Overrides, parts: dict[str, dict[str, Array]]) -> tuple[Row, Sums]:
    began = time.process_time()
    answers, groups = spec.answer(trial, given)
    seconds = round(time.process_time() - began, 2)
    marks = Marks(trial, answers)
    figures = marks.figures()
    samples = resampled(marks.sums(), trial.scored["user"], trial.plan.seed)
    intervals = {name: ends for name in samples if name in figures and (ends := interval(samples[name]))}
    breakdowns = {by: {label: marks.figures(part) for label, part in cut.items()} for by, cut in parts.items()}
    row = Row(spec.name, spec.is_baseline, spec.own, seconds, figures, intervals, breakdowns, groups)
    row.calibration = calibration(trial.truth["value"], answers) if trial.log.feed == DUE else []
    return row, samples


def _compare(row: Row, samples: Sums, bar: Row, bar_samples: Sums) -> None:
    for name in row.intervals:
        if ends := interval(samples[name] - bar_samples[name]):
            row.differences[name] = Estimate(row.metrics[name] - bar.metrics[name], *ends)
        if (bar_samples[name] > 0).all() and (ends := interval(samples[name] / bar_samples[name])):
            row.ratios[name] = Estimate(row.metrics[name] / bar.metrics[name], *ends)


def _parts(trial: Split) -> dict[str, dict[str, Array]]:
    """Masks of the truth. A breakdown that would have one part is left out."""
    truth = trial.truth
    questions = trial.questions[truth["question"]]
    levels = np.digitize(questions["history"], _ACTIVITY_FROM) - 1
    ends = [f"-{end - 1}" if end > 1 else "" for end in _ACTIVITY_FROM[1:]] + ["+"]
    parts = {
        "items": {"repeat": truth["repeat"], "new": ~truth["repeat"]},
        "activity": {f"{start}{ends[level]}": levels == level for level, start in enumerate(_ACTIVITY_FROM)},
        "time": _periods(np.sort(trial.scored["time"]), questions["time"]),
    }
    filled = {by: {label: part for label, part in cut.items() if part.any()} for by, cut in parts.items()}
    return {by: cut for by, cut in filled.items() if len(cut) > 1}


def _periods(asked_at: Array, times: Array) -> dict[str, Array]:
    """Stretches with about as many questions each, by when they begin."""
    count = min(_MOST_PERIODS, max(len(asked_at) // _LEAST_IN_PERIOD, 2))
    begins = np.unique(asked_at[np.arange(count) * len(asked_at) // count])
    periods = np.digitize(times, begins) - 1
    return {format_time(begin): periods == number for number, begin in enumerate(begins.tolist())}
