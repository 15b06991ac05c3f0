"""Trains a network one list at a time, on a softmax loss.

Signals such as a count at several half-lives are nearly copies of each other, which plain gradient steps
untangle only slowly. So steps are taken on whitened signals, which gets more out of each costly list.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, shared
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.numerics import Array, f32, fast_exp2, fill
from tiderec.compiled.references import by_reference
from tiderec.compiled.vectors import LANES, blend, inner, multiply
from tiderec.models.ranking.network import (
    BATCH_ROWS,
    OUTPUT,
    PRIOR,
    UNITS,
    Network,
    Signal,
    averaged,
    load_units,
    saved,
    signal_axis,
    store_units,
    where_on,
)
from tiderec.state.columns import ColumnStore

_LISTS_PER_STEP = 8
_LISTS_PER_WHITENING = 64  # at first. Later the moments change slowly
_RATE = 0.015
_LEAST_RATE = 0.003
_SETTLING_LISTS = 1000  # after which the rate falls with the root of their number
_DECAY = 0.2
_AVERAGED_LISTS = 700
_SEASONED_LISTS = 20_000  # after which decay eases and the average lengthens, up to threefold
_PRIOR_LISTS = 5000  # after which the weights set by reasoning count half
_COMMON_MOMENT = 0.01  # the mean square of a signal that is 1 for one candidate in a hundred
_DAMPING = 0.02
TASKS = 3  # kinds of list that may each have a pace
_LEAST_SHARE = 0.01  # of the chances to train
_PROGRESS = np.dtype([("lists", "<i8"), ("chances", "<i8"), ("allowance", "<f8")])
_TINY = 1e-20  # keeps running means out of the slow subnormal range


@by_reference
class Learner(NamedTuple):
    weights: Array  # shaped as `Network.served`
    gradient: Array  # summed since the last step
    energy: Array  # running mean of the squared, whitened gradient
    moments: Array  # (signal, signal): running mean of their products
    whitener: Array
    progress: Array
    # Scratch
    chosen: Array  # by candidate: 1 or 0; the caller fills it
    slopes: Array  # of the loss, by candidate
    step: Array
    spare: Array


def new_learner(columns: ColumnStore, name: str, signals: Mapping[str, Signal], net: Network) -> Learner:
    axis = signal_axis(signals)
    weights = averaged(columns, f"{name}.weights", (*axis, "output"), UNITS)
    like_weights = [saved(columns, f"{name}.{part}", (*axis, "output"), UNITS) for part in ("gradient", "energy")]
    square = [saved(columns, f"{name}.{part}", axis, axis) for part in ("moments", "whitener")]
    progress = columns.column(f"{name}.progress", _PROGRESS, length=TASKS).data
    if not progress[0]["lists"]:
        weights[:] = net.served
        square[1][:] = np.eye(len(axis))
    scratch = (
        aligned_zeros(shape, np.float32) for shape in (BATCH_ROWS, BATCH_ROWS, net.served.shape, net.served.shape)
    )
    return Learner._make([weights, *like_weights, *square, progress, *scratch])


class Pace(NamedTuple):
    """How often to train. Making a list costs far more than taking an event in, so most chances are passed over."""

    effort: float  # the work allowed for each chance at first, in lists of ordinary cost
    dense: int  # beyond this many chances, that falls with their number
    power: float = 0.5  # to this power
    task: int = 0


@inline
def may_train(learner: Learner, pace: Pace) -> bool:
    progress = learner.progress[pace.task]
    progress.chances += 1
    share = max((pace.dense / (pace.dense + progress.chances)) ** pace.power, _LEAST_SHARE)
    progress.allowance = min(progress.allowance + pace.effort * share, 20.0)
    return progress.allowance > 0


@inline
def spend(learner: Learner, work: float, task: int) -> None:
    learner.progress[task].allowance -= work


@jitable
def add_list_loss(net: Network, learner: Learner, start: int, stop: int, wanted: int) -> None:
    """Adds the loss of one list of scored candidates, for which `wanted` things were chosen, candidates or not.

    Each choice counts for the share of the list's ideal DCG that it stands for, so short baskets count in full.
    """
    scores = net.scores[start:stop]
    slopes = learner.slopes[start:stop]
    chosen = learner.chosen[start:stop]
    found = f32(0)
    highest = f32(-1e30)
    total = f32(0)
    ideal = 0.0
    for at in range(len(scores)):
        found += chosen[at]
        highest = max(highest, scores[at])
    for place in range(min(wanted, 10)):
        ideal += 1 / math.log2(place + 2)
    for at in range(len(scores)):
        total += fast_exp2((scores[at] - highest) * f32(1 / math.log(2)))
    for at in range(len(scores) if found else 0):
        share = fast_exp2((scores[at] - highest) * f32(1 / math.log(2))) / total
        slopes[at] += (found * share - chosen[at]) * f32(1 / ideal)


@inline
def is_hit(net: Network, learner: Learner, count: int) -> bool:
    """Whether something chosen is among the ten best."""
    best = f32(-1e30)
    better = 0
    for at in range(count):
        best = max(best, net.scores[at] if learner.chosen[at] else f32(-1e30))
    for at in range(count):
        better += net.scores[at] > best
    return better < min(10, count)


@shared
def learn_from_scores(net: Network, learner: Learner, count: int) -> None:
    """Learns from one list. It must have been scored with the learner's weights, and its losses added."""
    learner.progress[0].lists += 1
    lists = learner.progress[0].lists
    _watch_signals(net, learner, count)
    add_gradient(net, learner, count)
    if lists % (_LISTS_PER_WHITENING if lists < _PRIOR_LISTS else 4 * _LISTS_PER_WHITENING) == 0:
        whiten(learner.moments, _DAMPING + 10 / lists, learner.whitener)
    if lists % _LISTS_PER_STEP == 0:
        _take_step(net, learner)


@inline
def _watch_signals(net: Network, learner: Learner, count: int) -> None:
    """Updates the centres from one candidate in eight, and the moments from a chosen candidate or another, in turn."""
    lists = learner.progress[0].lists
    chosen = 0
    for candidate in range(count):
        chosen = candidate if learner.slopes[candidate] < learner.slopes[chosen] else chosen
    for candidate in range(lists % min(8, count), count, 8):
        blend(net.centres[1 : net.dense], 1, net.features[candidate, 1:], max(1 / lists, 0.0002) / (count // 8 + 1))
    candidate = chosen if lists & 1 else lists * 7919 % count
    rate = max(1 / (lists + 1), 0.0007)
    fill(net.features[candidate][net.width[0] :], _TINY**0.5)
    for signal in range(len(net.centres)):  # only the lower triangle is read
        moments = learner.moments[signal][: (signal | LANES - 1) + 1]
        blend(moments, 1 - rate, net.features[candidate], rate * net.features[candidate, signal])


@inline
def add_gradient(net: Network, learner: Learner, count: int) -> None:
    """Carries the slopes back to the weights, and clears them."""
    output = load_units(learner.weights[OUTPUT], 0)
    of_output = load_units(learner.gradient[OUTPUT], 0)
    for candidate in range(count):
        hidden = load_units(net.hidden, candidate)
        slope = learner.slopes[candidate]
        of_output += hidden * slope
        store_units(net.hidden, candidate, where_on(hidden, output * slope))
    store_units(learner.gradient[OUTPUT], 0, of_output)
    multiply(net.features[:count, : net.width[0]].T, net.hidden, learner.step)
    for signal in range(net.width[0]):
        store_units(learner.gradient, signal, load_units(learner.gradient, signal) + load_units(learner.step, signal))
    fill(learner.slopes[:count], 0)


@jitable
def whiten(moments: Array, damping: float, whitener: Array) -> None:
    """Sets `whitener` to the inverse of the Cholesky factor of the damped moments."""
    for row in range(len(moments)):
        fill(whitener[row], 0)
        for column in range(row + 1):
            rest = moments[row, column] - inner(whitener[row, :column], whitener[column, :column])
            whitener[row, column] = (
                rest / whitener[column, column] if column < row else math.sqrt(max(rest, 0) + damping)
            )
    for column in range(len(moments)):
        whitener[column, column] = 1 / whitener[column, column]
        for row in range(column + 1, len(moments)):
            total = f32(0)
            for between in range(column, row):
                total -= whitener[row, between] * whitener[between, column]
            whitener[row, column] = total / whitener[row, row]


@inline
def _take_step(net: Network, learner: Learner) -> None:
    """Takes a step of RMSprop on whitened signals.

    Decay pulls the linear part back to its fading prior, and the rest to zero.
    """
    lists = learner.progress[0].lists
    weights = learner.weights
    white = learner.spare
    step = learner.step
    rate = max(_RATE * math.sqrt(_SETTLING_LISTS / max(lists, _SETTLING_LISTS)), _LEAST_RATE) * min(lists / 100, 1.0)
    recall = f32(_LISTS_PER_STEP * max(1 / lists, 0.002))
    seasoning = min(max(lists / _SEASONED_LISTS, 1.0), 3.0)
    decay = rate * _DECAY / seasoning
    follow = _LISTS_PER_STEP * max(8 / (lists + 64), 1 / (_AVERAGED_LISTS * seasoning))
    multiply(learner.whitener, learner.gradient, white)
    blend(white[OUTPUT], 0, learner.gradient[OUTPUT], 1)
    for row in range(len(weights)):
        slopes = white[row]
        energy = learner.energy[row]
        gradient = learner.gradient[row]
        for unit in range(len(slopes)):
            energy[unit] += recall * (slopes[unit] * slopes[unit] - energy[unit]) + f32(_TINY)
            slopes[unit] /= math.sqrt(energy[unit]) + f32(1e-4)
            gradient[unit] = 0
    multiply(learner.whitener.T, white, step)
    blend(step[OUTPUT], 0, white[OUTPUT], 1)
    for row in range(len(weights)):
        blend(weights[row], 1 - decay, step[row], -rate)
        weights[row, 0] = weights[row, 0] + decay * _prior(net, learner, row) if row < len(weights) - 1 else 1
        blend(net.served[row], 1 - follow, weights[row], follow)


@inline
def _prior(net: Network, learner: Learner, signal: int) -> float:
    """A weight set by reasoning fades as lists are learned from. A sparse signal's fades only as far as it occurs."""
    presence = min(learner.moments[signal, signal] / _COMMON_MOMENT, 1.0) if signal >= net.dense else 1.0
    return net.scales[PRIOR, signal] * _PRIOR_LISTS / (_PRIOR_LISTS + presence * learner.progress[0].lists)
