"""Baselines for the chance of a repurchase. Each is one figure, made a chance by what followed it before the test."""

from collections.abc import Callable

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.protocols import Split
from tiderec.evaluation.repurchases import dates, repurchases
from tiderec.schema.events import DAY_MS

Figure = Callable[[Array, Array], Array]
"""By pair, given the pair of each earlier purchase and its age in days, oldest first."""

_CALIBRATION_SPANS = 6  # of the horizon


def fading_count(trial: Split, *, half_life: float = 120) -> Array:
    """How often the user has bought the item, with a purchase counting half after `half_life` days."""
    return _calibrated(
        trial, lambda pairs, ages: np.log(np.bincount(pairs, 0.5 ** (ages / max(half_life, 0.1))) + 0.05)
    )


def mean_gap(trial: Split) -> Array:
    """The usual reminder: the mean gap between the user's purchases ends within the horizon, or has lately passed."""

    def figure(pairs: Array, ages: Array) -> Array:
        counts = np.bincount(pairs)
        oldest = np.zeros(len(counts))
        latest = np.full(len(counts), np.inf)
        np.maximum.at(oldest, pairs, ages)
        np.minimum.at(latest, pairs, ages)
        gap = (oldest - latest) / np.maximum(counts - 1, 1)
        return ((latest + trial.plan.days >= gap) & (latest < 2 * gap)) * np.log(np.maximum(counts, 1))

    return _calibrated(trial, figure)


def _calibrated(trial: Split, figure: Figure) -> Array:
    acts = trial.log.acts
    days = trial.plan.days

    def figures_at(time: int, wanted: Array) -> Array:
        known = acts.time.searchsorted(time)
        return figure(acts.pair[:known], (time - acts.time[:known]) / DAY_MS)[acts.pair[wanted]]

    times = trial.questions["time"][trial.truth["question"]]
    start = int(trial.questions["time"].min())
    figures = [np.zeros(0)]
    bought = [np.zeros(0)]
    for time in dates(max(start - int(_CALIBRATION_SPANS * days * DAY_MS), acts.time[0] + 1), start, days):
        earlier = repurchases(trial.log, time, days)
        figures.append(figures_at(time, earlier.acts))
        bought.append(earlier.bought)
    (offset, slope) = _logistic_fit(np.concatenate(figures), np.concatenate(bought))
    asked = np.empty(len(times))
    for time in np.unique(times).tolist():
        asked[times == time] = figures_at(time, trial.truth["act"][times == time])
    return 1 / (1 + np.exp(-offset - slope * asked))


def _logistic_fit(figures: Array, bought: Array) -> Array:
    """The offset and the slope, by Newton's method. A little ridge keeps them finite when nothing was bought."""
    x = np.stack([np.ones(len(figures)), figures])
    line = np.array([np.log((bought.sum() + 1) / (len(bought) + 20)), 0])
    start = line.copy()
    for _ in range(30):
        chances = 1 / (1 + np.exp(-line @ x))
        step = np.linalg.solve(x * (chances * (1 - chances)) @ x.T + np.eye(2), x @ (bought - chances) + start - line)
        line += step / max(np.abs(step).max(), 1)
    return line
