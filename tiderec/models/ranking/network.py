"""A small network that turns each candidate's signals into a score, and learns from one list at a time.

    score = linear . x  +  output . relu(hidden x)

The linear part starts from weights set by reasoning and the output from zero, so the first list is already
sensible. Lists are served by a running average of the weights, which is steadier than the latest step.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tiderec.errors import SettingsError
from tiderec.kernels import inline, part
from tiderec.numerics import Array, f32, fast_exp2, fast_log2, fill
from tiderec.state.columns import Space

HIDDEN = 32
LINEAR, OUTPUT = HIDDEN, HIDDEN + 1  # rows of the weights, after one for each hidden unit
SHEET_WIDTH = 512
"""Candidates that are scored together."""

_SCALE = np.dtype([("floor", "<f4"), ("gain", "<f4"), ("prior", "<f4")])
_LEARNING_RATE = 0.01
_SETTLING_STEPS = 1000  # after which the rate falls as one over the root of the step count
_LEAST_RATE = 0.002


class Signal(NamedTuple):
    family: str
    floor: float = 0.0  # if positive, the network sees the logarithm of the value plus this
    prior: float = 0.0  # the linear weight at the start; for a logarithm, the exponent


class Network(NamedTuple):
    weights: Array  # (row, signal)
    served: Array  # their running average
    momentum: Array
    energy: Array  # running mean of squared gradients
    centres: Array  # the mean of each signal, which is subtracted from it
    steps: Array
    scales: Array
    # Scratch
    sheet: Array  # (signal, candidate); the caller fills it
    hidden: Array  # (unit, candidate)
    scores: Array
    slopes: Array  # of the loss, by candidate
    gradient: Array


def new_network(space: Space, name: str, signals: Mapping[str, Signal], without: Collection[str]) -> Network:
    """The first signal must be the constant 1. Signals of the families named in `without` are held at zero."""
    families = sorted({signal.family for signal in signals.values()} - {""})
    if unknown := set(without) - set(families):
        raise SettingsError(f"there are no {min(unknown)!r} signals; choose from {', '.join(families)}")
    width = max(-(-len(signals) // 8) * 8, HIDDEN)
    scales = np.zeros(width, _SCALE)
    for at, (family, floor, prior) in enumerate(signals.values()):
        gain = 0.5 if floor else 1.0
        scales[at] = floor, 0 if family in without else gain, prior * (math.log(2) if floor else 1) / gain
    shape = (HIDDEN + 2, width)
    learned = [
        space.column(f"{name}.{part}", np.float32, length=shape[0] * width).data[: shape[0] * width].reshape(shape)
        for part in ("weights", "served", "momentum", "energy")
    ]
    centres = space.column(f"{name}.centres", np.float32, length=width).data[:width]
    steps = space.column(f"{name}.steps", np.int64, length=1).data
    if not steps[0]:
        for weights in learned[:2]:
            weights[:HIDDEN] = np.random.RandomState(space.seed).uniform(-1, 1, (HIDDEN, width)) / width**0.5
            weights[LINEAR] = scales["prior"]
    row = SHEET_WIDTH + 16  # rows a power of two apart would compete for the same cache lines
    scratch = [np.zeros(size, np.float32) for size in ((width, row), (HIDDEN + 1, row), row, row, shape)]
    return Network(*learned, centres, steps, scales, *scratch)


@part
def score_sheet(net: Network, weights: Array, count: int) -> None:
    """Rescales the first `count` columns of the sheet in place, and scores them."""
    count = (count + 15) & ~15  # whole vectors; the extra columns hold leftovers, and nobody reads their scores
    for signal in range(len(net.sheet)):
        _rescale(net.sheet[signal], count, net.scales[signal].floor, net.scales[signal].gain, net.centres[signal])
    scores = net.scores
    _combine(net.sheet, weights[LINEAR], count, scores)
    for unit in range(HIDDEN):
        hidden, output = net.hidden[unit], weights[OUTPUT, unit]
        _combine(net.sheet, weights[unit], count, hidden)
        for at in range(count):
            scores[at] += output * max(hidden[at], f32(0))


@inline
def _rescale(values: Array, count: int, floor: float, gain: float, centre: float) -> None:
    if floor > 0:
        for at in range(count):
            values[at] = min(fast_log2(abs(values[at]) + floor), f32(24)) * gain - centre
    else:
        for at in range(count):
            values[at] = min(max(values[at], f32(-8)), f32(8)) * gain - centre


@inline
def _combine(sheet: Array, weights: Array, count: int, sums: Array) -> None:
    """sums = weights @ sheet, eight signals to a pass so that the sums are seldom stored."""
    for at in range(count):
        sums[at] = 0
    for first in range(0, len(sheet), 8):
        x, w = sheet[first : first + 8], weights[first : first + 8]
        a, b, c, d, e, f, g, h = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
        for at in range(count):
            sums[at] += (a * x[0, at] + b * x[1, at] + c * x[2, at] + d * x[3, at]) + (
                e * x[4, at] + f * x[5, at] + g * x[6, at] + h * x[7, at]
            )


@part
def add_list_loss(net: Network, chosen: Array, start: int, stop: int, wanted: int) -> None:
    """Adds to `slopes` the softmax loss of one list, in which `wanted` things were chosen, candidates or not.

    Each choice counts for the share of the list's ideal DCG that it stands for, so short baskets count in full.
    """
    scores, slopes, chosen = net.scores[start:stop], net.slopes[start:stop], chosen[start:stop]
    found, highest, total, ideal = f32(0), f32(-1e30), f32(0), 0.0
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
def is_hit(net: Network, chosen: Array, count: int) -> bool:
    """Whether something chosen is among the ten best."""
    best, better = f32(-1e30), 0
    for at in range(count):
        best = max(best, net.scores[at] if chosen[at] else f32(-1e30))
    for at in range(count):
        better += net.scores[at] > best
    return better < min(10, count)


@part
def find_gradient(net: Network, count: int) -> None:
    """Carries `slopes` back to the weights, and clears them."""
    count = (count + 15) & ~15
    slopes, through = net.slopes, net.hidden[HIDDEN]
    _correlate(net.sheet, slopes, count, net.gradient[LINEAR])
    for unit in range(HIDDEN):
        hidden, output, total = net.hidden[unit], net.weights[OUTPUT, unit], f32(0)
        for at in range(count):
            through[at] = slopes[at] * output if hidden[at] > 0 else f32(0)
            total += slopes[at] * max(hidden[at], f32(0))
        net.gradient[OUTPUT, unit] = total
        _correlate(net.sheet, through, count, net.gradient[unit])
    fill(slopes, 0)


@inline
def _correlate(sheet: Array, slopes: Array, count: int, sums: Array) -> None:
    """sums = sheet @ slopes."""
    for first in range(0, len(sheet), 4):
        x = sheet[first : first + 4]
        a = b = c = d = f32(0)
        for at in range(count):
            slope = slopes[at]
            a, b, c, d = a + slope * x[0, at], b + slope * x[1, at], c + slope * x[2, at], d + slope * x[3, at]
        sums[first], sums[first + 1], sums[first + 2], sums[first + 3] = a, b, c, d


@part
def take_step(net: Network, count: int) -> None:
    """One step of Adam on the sheet that was scored last."""
    find_gradient(net, count)
    net.steps[0] += 1
    steps = net.steps[0]
    rate = f32(max(_LEARNING_RATE * min(steps / 100, math.sqrt(_SETTLING_STEPS / steps), 1.0), _LEAST_RATE * (steps > 100)))
    recall, follow = f32(max(1 / steps, 0.002)), f32(max(8 / (steps + 8), 0.001))
    for row in range(len(net.weights)):
        weights, momentum, energy, gradient = net.weights[row], net.momentum[row], net.energy[row], net.gradient[row]
        for at in range(len(weights)):
            momentum[at] += f32(0.1) * (gradient[at] - momentum[at]) + f32(1e-20)
            energy[at] += recall * (gradient[at] * gradient[at] - energy[at]) + f32(1e-20)
        for at in range(len(weights)):
            weights[at] -= rate * (momentum[at] / (math.sqrt(energy[at]) + f32(1e-4)) + f32(0.01) * weights[at])
        served = net.served[row]
        for at in range(len(weights)):
            served[at] += follow * (weights[at] - served[at])
    for signal in range(1, len(net.sheet)):
        total = f32(0)
        for at in range(count):
            total += net.sheet[signal, at]
        net.centres[signal] += max(1 / steps, 0.001) * total / count


@part
def credit_signals(net: Network, candidate: int, credits: Array) -> None:
    """How much each signal raises a candidate's score above that of an average one, to first order."""
    for signal in range(len(credits)):
        credits[signal] = net.served[LINEAR, signal]
    for unit in range(HIDDEN):
        if net.hidden[unit, candidate] > 0:
            output, weights = net.served[OUTPUT, unit], net.served[unit]
            for signal in range(len(credits)):
                credits[signal] += output * weights[signal]
    for signal in range(len(credits)):
        credits[signal] *= net.sheet[signal, candidate]
