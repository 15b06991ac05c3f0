"""The ranker's last layer, which turns the network's scores into the odds of being chosen from a list.

It is linear in the network's score and in the signals of `state/responses`. It learns from the lists that were shown,
on a softmax over each list's entries, with what their places do as an offset. Each list gives one Newton step.
"""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, fill, i64
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import prefetch
from tiderec.compiled.vectors import blend, inner
from tiderec.state.catalogue import HALF_LIVES_DAYS
from tiderec.state.columns import ColumnStore
from tiderec.state.records import LINE
from tiderec.state.responses.arrays import KEPT_LESSONS, MAX_PLACES
from tiderec.state.responses.counting import LESSON_MS
from tiderec.state.responses.reading import conversion_lift, uncertainty, write_signals
from tiderec.state.responses.signals import FIRST_WEIGHTS, SIGNAL_AXIS, R, fast_log, write_order_signals
from tiderec.state.responses.trail import Trail
from tiderec.state.shop import ShopArrays

_WIDTH = len(SIGNAL_AXIS)
_FIRST = np.array([FIRST_WEIGHTS.get(name, 0.0) for name in SIGNAL_AXIS], np.float32)
_FIRM = {"score": 60.0, "item_lift": 10.0, "category_lift": 10.0, "age_lift": 20.0, "familiarity_lift": 5.0}
_FIRMNESS = np.array([_FIRM.get(name, 2.0 if "category" in name else 0.5) for name in SIGNAL_AXIS], np.float32)
"""How much evidence each first weight counts for. It is forgotten as other evidence is."""
_LONGEST_STEPS = np.array([0.01 if FIRST_WEIGHTS.get(name) else 0.05 for name in SIGNAL_AXIS], np.float32)
"""For one list, so that no few lists can carry a weight far."""
_MEMORY = 3000  # lists with a choice
_READ_LINES = 256  # of a visitor's purchases, for a lesson
_LEAST_TRUST = 0.05  # in the network's score


@by_reference
class LastLayer(NamedTuple):
    shifts: Array  # of the weights from the first ones
    curvature: Array  # (signal, signal)
    scores: Array  # (lesson, place): the network's
    scored: Array  # by lesson: the number of the one that those are of
    learned: Array  # how many lessons are done with


@by_reference
class Judging(NamedTuple):
    """What one thread needs to apply the last layer, or to train it."""

    layer: LastLayer
    trail: Trail
    # Scratch
    weights: Array
    signals: Array
    mean: Array
    step: Array
    chances: Array
    factor: Array  # (signal, signal)
    entrants: Array  # see `trials`
    best: Array
    totals: Array  # for `popularity`
    lines: Array  # a visitor's latest purchases


class Mix(NamedTuple):
    """What each part counts for in one list's scores."""

    trust: float  # the network's score
    scale: float  # the other signals
    daring: float  # the benefit of the doubt, for an item that has seldom been shown


def new_last_layer(columns: ColumnStore) -> LastLayer:
    def column(name: str, dtype: type, *shape: int | tuple[str, ...]) -> Array:
        return columns.column(f"last-layer.{name}", dtype, shape, length=1).data[0]

    return LastLayer(
        column("shifts", np.float32, SIGNAL_AXIS),
        column("curvature", np.float32, SIGNAL_AXIS, SIGNAL_AXIS),
        column("scores", np.float32, KEPT_LESSONS, MAX_PLACES),
        column("scored", np.int64, KEPT_LESSONS),
        column("learned", np.int64, 1),
    )


def new_judging(layer: LastLayer, trail: Trail, lines_per_user: int) -> Judging:
    vectors = np.zeros((4, _WIDTH), np.float32)
    rows = np.zeros((2, 64), np.int32)
    chances = np.zeros(MAX_PLACES, np.float32)
    factor = np.zeros((_WIDTH, _WIDTH))
    totals = np.zeros(len(HALF_LIVES_DAYS))
    lines = np.zeros(min(lines_per_user, _READ_LINES), LINE)
    return Judging._make([layer, trail, *vectors, chances, factor, *rows, totals, lines])


@inline
def _load_weights(judging: Judging) -> None:
    for signal in range(_WIDTH):
        judging.weights[signal] = _FIRST[signal] + judging.layer.shifts[signal]


# Lists


@inline
def trust_in_network(judging: Judging) -> float:
    return min(max(_FIRST[R.score] + judging.layer.shifts[R.score], f32(_LEAST_TRUST)), f32(1))


@jitable
def rescore(shop: ShopArrays, judging: Judging, rows: Array, scores: Array, time: int, mix: Mix) -> None:
    """Changes the network's scores of these rows into the last layer's. The trail must have been read."""
    _load_weights(judging)
    for item in rows:
        prefetch(shop.responses.items, item)
        prefetch(shop.responses.stamps, item)
    for at in range(len(rows)):
        item = i64(rows[at])
        write_signals(judging.signals, shop, judging.trail, item, time)
        odds = inner(judging.weights, judging.signals) + fast_log(conversion_lift(shop, item, time))
        scores[at] = mix.trust * scores[at] + mix.scale * odds + mix.daring * uncertainty(shop.responses, item, time)


@inline
def order_odds(judging: Judging, items: Array, place: int, mark: int, time: int) -> float:
    """What the visitor's way through an ordered list adds to an entry's log odds. Its place has a fixed factor."""
    x = judging.signals
    fill(x, 0)
    write_order_signals(x, judging.trail, items, place, mark, time)
    x[R.place] = x[R.is_first] = 0
    return inner(judging.layer.shifts, x)


# Learning


@jitable
def learn_from_lessons(shop: ShopArrays, judging: Judging, time: int) -> None:
    """Takes a step for each lesson that has had the time to get its choices."""
    responses = shop.responses
    layer = judging.layer
    written = responses.counts[0].lessons
    layer.learned[0] = max(layer.learned[0], written - KEPT_LESSONS)
    while layer.learned[0] < written:
        number = layer.learned[0] + 1
        at = number % KEPT_LESSONS
        lesson = responses.lessons[at]
        if time - lesson.time < LESSON_MS:
            break
        layer.learned[0] = number
        choices = 0
        for place in range(lesson.size):
            choices += lesson.chosen[place]
        if choices and layer.scored[at] == number:
            signals = responses.signals[at * MAX_PLACES : at * MAX_PLACES + lesson.size]
            _add_gradient(judging, lesson, signals, layer.scores[at], choices)
            _take_step(judging, lesson.weight)


@inline
def _load_signals(x: Array, signals: Array, scores: Array, place: int) -> None:
    blend(x, 0, signals[place], 1)
    x[R.score] = scores[place]


@inline
def _add_gradient(judging: Judging, lesson: Record, signals: Array, scores: Array, choices: int) -> None:
    """Puts the gradient of the list's log likelihood in `step`, and adds its curvature to the running sum."""
    _load_weights(judging)
    x = judging.signals
    chances = judging.chances[: len(signals)]
    highest = f32(-math.inf)
    for place in range(len(chances)):
        _load_signals(x, signals, scores, place)
        chances[place] = inner(judging.weights, x) + lesson.offsets[place]
        highest = max(highest, chances[place])
    total = f32(0)
    for place in range(len(chances)):
        chances[place] = math.exp(chances[place] - highest)
        total += chances[place]
    fill(judging.mean, 0)
    for place in range(len(chances)):
        chances[place] /= total
        _load_signals(x, signals, scores, place)
        blend(judging.mean, 1, x, chances[place])

    weight = lesson.weight * min(choices, 2)
    keep = 1 - lesson.weight / _MEMORY
    curvature = judging.layer.curvature
    fill(judging.step, 0)
    for place in range(len(chances)):
        _load_signals(x, signals, scores, place)
        blend(x, 1, judging.mean, -1)
        blend(judging.step, 1, x, weight * lesson.chosen[place] / choices)
        for signal in range(_WIDTH):
            blend(curvature[signal], 1.0 if place else keep, x, weight * chances[place] * x[signal])


@inline
def _take_step(judging: Judging, weight: float) -> None:
    """Solves for the step by Cholesky's method, and shortens it if need be."""
    factor = judging.factor
    step = judging.step
    for row in range(_WIDTH):
        for column in range(row + 1):
            rest = np.float64(judging.layer.curvature[row, column])
            for between in range(column):
                rest -= factor[row, between] * factor[column, between]
            is_diagonal = column == row
            factor[row, column] = (
                math.sqrt(max(rest, 0) + _FIRMNESS[row]) if is_diagonal else rest / factor[column, column]
            )
    for row in range(_WIDTH):
        for column in range(row):
            step[row] -= factor[row, column] * step[column]
        step[row] /= factor[row, row]
    stretch = 1.0
    for row in range(_WIDTH - 1, -1, -1):
        for below in range(row + 1, _WIDTH):
            step[row] -= factor[below, row] * step[below]
        step[row] /= factor[row, row]
        stretch = max(stretch, abs(step[row]) / (weight * _LONGEST_STEPS[row]))
    blend(judging.layer.shifts, 1, step, 1 / stretch)
