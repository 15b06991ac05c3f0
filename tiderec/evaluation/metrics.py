"""Measures answers against the truth.

A contender's answers are one array: for lists, the keys of each question's items, best first, with 0 for a gap; for
predictions, a value for each element of the truth. Each measure is a function of sums over questions, so a part of the
test, or a bootstrap sample, is only another weighting of those.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.log import numbered
from tiderec.evaluation.protocols import Split
from tiderec.schema.feeds import DUE, TOGETHER

ERRORS = ("rmse", "mae", "nmae", "nrmse")
LOSSES = (*ERRORS, "log_loss", "brier")  # lower is better
_CALIBRATION_SHARES = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1)  # of the pairs, from the likeliest down
_LEAST_IN_BAND = 50
RESAMPLES = 1000

Sums = dict[str, Array]
"""By name: a number for each question, or the totals of those."""


def found_at(trial: Split, lists: Array) -> Array:
    """For each element of the truth, its place in the list from 0, or the depth of the lists if it is missing."""
    places = np.empty(len(trial.truth), np.int64)
    for span, listed in zip(trial.truth_spans, lists, strict=False):
        place_of = {key: place for place, key in reversed(list(enumerate(listed.tolist())))}
        places[span] = [place_of.get(key, trial.depth) for key in trial.truth["item"][span].tolist()]
    return places


def ranking_sums(questions: Array, places: Array, ks: tuple[int, ...], count: int) -> Sums:
    """Returns the sums behind the measures of lists (Zhao 2014, Eq. 3.10-3.13, 4.18).

    There are `count` questions, and each wanted item is given by its question and its place.
    """
    wanted = np.bincount(questions, minlength=count)
    discounts = 1 / np.log2(np.arange(2, max(ks) + 3))
    ideals = np.cumsum(discounts)
    sums = {"asked": np.sign(wanted)}
    for k in ks:
        listed = places < k
        hits = np.bincount(questions[listed], minlength=count)
        gains = np.bincount(questions[listed], discounts[places[listed]], count)
        sums[f"ndcg@{k}"] = gains / ideals[np.clip(wanted, 1, k) - 1]
        sums[f"conversion@{k}"] = np.sign(hits)
        sums[f"precision@{k}"] = hits / k
        sums[f"recall@{k}"] = hits / np.maximum(wanted, 1)
    return sums


def weighted_sums(questions: Array, places: Array, gains: Array, ks: tuple[int, ...], count: int) -> Sums:
    """The DCG of hits that each have their own gain, and the best there could be. The measure is of all questions."""
    order = np.lexsort((-gains, questions))
    best_places = np.empty(len(order))
    best_places[order] = np.arange(len(order)) - questions[order].searchsorted(questions[order])
    sums = {}
    for k in ks:
        for name, at in ((f"weighted_ndcg@{k}", places), (f"ideal gain {k}", best_places)):
            sums[name] = np.bincount(questions, gains * (at < k) / np.log2(at + 2), count)
    return sums


def revenue_sums(questions: Array, places: Array, revenue: Array, ks: tuple[int, ...], count: int) -> Sums:
    """What was paid for the hits."""
    return {f"revenue@{k}": np.bincount(questions, revenue * (places < k), count) for k in ks}


def diversity_sums(lists: Array, again: Array, ks: tuple[int, ...]) -> Sums:
    """How much of a user's later list is new (Eq. 4.15). `again` has the index of each question's later list, or -1."""
    sums = {"asked again": (again >= 0).astype(float)}
    for k in ks:
        tops = [set(listed) - {0} for listed in lists[:, :k].tolist()]
        news = [len(tops[later] - tops[first]) if later >= 0 else 0 for first, later in enumerate(again.tolist())]
        sums[f"diversity@{k}"] = np.array(news) / k
    return sums


def error_sums(questions: Array, actual: Array, predicted: Array, count: int) -> Sums:
    misses = np.abs(actual - predicted)
    terms = {"values": np.ones(len(actual)), "actual": actual, "absolute": misses, "squared": misses**2}
    return {name: np.bincount(questions, term, count) for name, term in terms.items()}


def chance_sums(questions: Array, bought: Array, chances: Array, count: int) -> Sums:
    losses = -np.log(np.maximum(np.where(bought, chances, 1 - chances), 1e-5))
    is_top = np.zeros(len(chances))
    is_top[np.argsort(-chances, kind="stable")[: -(-len(chances) // 100)]] = 1
    terms = {"pairs": np.ones(len(bought)), "bought": bought, "loss": losses, "squared": (bought - chances) ** 2}
    terms |= {"top": is_top, "top said": is_top * chances, "top bought": is_top * bought}
    return {name: np.bincount(questions, term, count) for name, term in terms.items()}


class Band(msgspec.Struct):
    """Pairs whose chances are alike."""

    pairs: int
    said: float  # their mean chance
    bought: float  # the share that was bought


def calibration(bought: Array, chances: Array) -> list[Band]:
    """Returns bands of chances, from the least likely up. They narrow towards the top, which is what a shop acts on."""
    order = np.argsort(-chances, kind="stable")
    ends = [end for share in _CALIBRATION_SHARES if (end := round(share * len(order))) >= _LEAST_IN_BAND]
    bands = np.split(order, ends[:-1])
    return [Band(len(band), float(chances[band].mean()), float(bought[band].mean())) for band in reversed(bands)]


def coverage(lists: Array, k: int, catalogue_size: int) -> float:
    return int(np.count_nonzero(np.unique(lists[:, :k]))) / catalogue_size


def measures(totals: Sums) -> Sums:
    """Returns the measures that these totals give, with NaN where there is nothing to measure."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return dict((_errors if "values" in totals else _chances if "pairs" in totals else _list_measures)(totals))


def _chances(totals: Sums) -> Iterator[tuple[str, Array]]:
    """Yields the measures of chances.

    Skill is the share of log loss that is saved, against always giving the true overall rate.
    """
    loss = totals["loss"] / totals["pairs"]
    rate = totals["bought"] / totals["pairs"]
    yield "skill", 1 + loss / (rate * np.log(rate) + (1 - rate) * np.log(1 - rate))
    yield "log_loss", loss
    yield "brier", totals["squared"] / totals["pairs"]
    yield from ((f"top_{name}", totals[f"top {name}"] / totals["top"]) for name in ("said", "bought"))


def _errors(totals: Sums) -> Iterator[tuple[str, Array]]:
    mae = totals["absolute"] / totals["values"]
    mean = totals["actual"] / totals["values"]
    rmse = np.sqrt(totals["squared"] / totals["values"])
    scale = np.where(mean > 0, mean, np.nan)
    yield from zip(ERRORS, (rmse, mae, mae / scale, rmse / scale), strict=True)


def _list_measures(totals: Sums) -> Iterator[tuple[str, Array]]:
    for name, total in totals.items():
        measure, _, k = name.partition("@")
        if k:
            divisors = {"diversity": "asked again", "weighted_ndcg": f"ideal gain {k}"}
            yield name, total / totals[divisors.get(measure, "asked")]
        if measure == "recall":  # F1 is of the mean precision and the mean recall (Eq. 3.14)
            precision = totals[f"precision@{k}"]
            yield f"f1@{k}", 2 * precision * total / np.maximum(precision + total, 1e-30) / totals["asked"]


def overall(sums: Sums) -> dict[str, float]:
    found = measures({name: column.sum(dtype=float) for name, column in sums.items()})
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def resampled(sums: Sums, users: Array, seed: int) -> Sums:
    """The measures on bootstrap samples of users, since one user's questions are not independent.

    The samples depend on the users and the seed alone, so those of two contenders are paired.
    """
    owners = numbered(users)
    draw = np.random.default_rng(seed)
    by_user = np.stack([np.bincount(owners, column) for column in sums.values()], axis=1)
    count = len(by_user)
    totals = np.array(
        [np.bincount(draw.integers(count, size=count), minlength=count) @ by_user for _ in range(RESAMPLES)]
    )
    return measures(dict(zip(sums, totals.T, strict=True)))


def interval(samples: Array) -> tuple[float, float] | None:
    """The middle 95%."""
    samples = samples[np.isfinite(samples)]
    return tuple(np.percentile(samples, [2.5, 97.5]).tolist()) if len(samples) else None


class Marks:
    """One contender's answers, ready to be measured on any part of the truth."""

    def __init__(self, trial: Split, answers: Array) -> None:
        self._trial = trial
        self._answers = answers
        if not trial.is_valued:
            self._places = found_at(trial, answers)
            self._diversity = diversity_sums(answers, trial.scored["again"], trial.plan.ks)

    def sums(self, part: Array | slice = slice(None)) -> Sums:
        """A question counts if any of its truth is in the part."""
        trial = self._trial
        truth = trial.truth[part]
        count = len(trial.scored)
        if trial.is_valued:
            sums_of = chance_sums if trial.log.feed == DUE else error_sums
            return sums_of(truth["question"], truth["value"], self._answers[part], count)
        sums = ranking_sums(truth["question"], self._places[part], trial.plan.ks, count)
        if trial.plan.protocol == TOGETHER:
            sums |= weighted_sums(truth["question"], self._places[part], trial.gains[part], trial.plan.ks, count)
        if (revenue := trial.log.revenue) is not None:
            sums |= revenue_sums(truth["question"], self._places[part], revenue[truth["act"]], trial.plan.ks, count)
        return sums | {name: column * sums["asked"] for name, column in self._diversity.items()}

    def figures(self, part: Array | slice = slice(None)) -> dict[str, float]:
        trial = self._trial
        figures = overall(self.sums(part))
        if trial.is_valued:
            return figures
        lists = self._answers[np.unique(trial.truth["question"][part])]
        return figures | {f"coverage@{k}": coverage(lists, k, trial.catalogue_size) for k in trial.plan.ks}
