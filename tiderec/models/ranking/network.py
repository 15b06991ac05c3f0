"""A small network that turns each candidate's signals into a score.

    score = linear . x  +  output . relu(hidden x)

The linear part starts from weights set by reasoning and the output from zero, so the first list is already
sensible. Lists are served by a running average of the weights, which is steadier than the latest step.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, shared
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.numerics import Array, f32, fast_log2
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import Vector, blocks_of, total, where_above
from tiderec.compiled.vectors import COLUMNS, LANES, multiply
from tiderec.errors import SettingsError
from tiderec.state.columns import ColumnStore
from tiderec.state.manifest import Axis

UNITS = COLUMNS  # unit 0 is the linear part
OUTPUT = -1  # the row of the weights that follows those of the signals
BATCH_ROWS = 512  # candidates that are scored together
FLOOR, GAIN, PRIOR = range(3)
_MAX_REASONS = 16
_, load_units, store_units = blocks_of(UNITS)
_THRESHOLDS = np.array([-np.inf, *[0] * (UNITS - 1)], np.float32)


class Signal(NamedTuple):
    family: str
    floor: float = 0.0  # if positive, the network sees the logarithm of the value plus this
    prior: float = 0.0  # the linear weight at the start; for a logarithm, the exponent
    is_sparse: bool = False  # it is not centred, so that a list can leave it out as if it were 0


CONSTANT = Signal("")
"""The signal that is always 1. Every table has it."""


def laid_out(signals: Mapping[str, Signal]) -> dict[str, Signal]:
    """Returns a table of signals in the order that a network needs: the constant first, and the sparse ones last."""
    return dict(sorted(signals.items(), key=lambda named: (named[1] is not CONSTANT, named[1].is_sparse)))


@by_reference
class Network(NamedTuple):
    served: Array  # (signal or OUTPUT, unit)
    centres: Array  # the mean of each signal, which is subtracted from it
    scales: Array  # (FLOOR, GAIN or PRIOR, signal)
    dense: int  # how many signals are not sparse
    # Scratch
    width: Array  # how many signals the candidates have been given: all, unless the caller says otherwise
    features: Array  # (candidate, signal); the caller fills it
    hidden: Array  # (candidate, unit)
    scores: Array
    credits: Array  # by reason


def saved(columns: ColumnStore, name: str, *shape: Axis) -> Array:
    """A float32 column that never grows."""
    return columns.column(name, np.float32, shape, length=1).data[0]


def averaged(columns: ColumnStore, name: str, *shape: Axis) -> Array:
    """A float32 column that never grows, and that a cluster's workers average among themselves."""
    columns.averaged.append(columns.scope + name)
    return saved(columns, name, *shape)


def signal_axis(signals: Mapping[str, Signal]) -> tuple[str, ...]:
    """Returns the names by which weights are stored, padded to whole vectors. A new signal starts at zero."""
    return (*signals, *[""] * (-len(signals) % LANES))


def new_network(columns: ColumnStore, name: str, signals: Mapping[str, Signal], without: Collection[str]) -> Network:
    """Makes a network for signals that are `laid_out`. Those of the families in `without` are held at zero."""
    families = sorted({signal.family for signal in signals.values()} - {""})
    if unknown := set(without) - set(families):
        raise SettingsError(f"there are no {min(unknown)!r} signals; choose from {', '.join(families)}")
    axis = signal_axis(signals)
    scales = np.zeros((3, len(axis)), np.float32)
    for at, (family, floor, prior, _) in enumerate(signals.values()):
        scales[:, at] = (floor, 0.5, prior * 2 * math.log(2)) if floor else (0, 1, prior)
        scales[GAIN, at] *= family not in without
    served = averaged(columns, f"{name}.served", (*axis, "output"), UNITS)
    if not served.any():
        served[:OUTPUT] = np.random.RandomState(columns.seed).uniform(-1, 1, (len(axis), UNITS)) / 8
        served[:OUTPUT, 0] = scales[PRIOR]
        served[OUTPUT, 0] = 1
    centres = averaged(columns, f"{name}.centres", axis)
    dense = sum(not one.is_sparse for one in signals.values())
    centres[dense:] = scales[GAIN, dense:] * np.log2(np.where(scales[FLOOR, dense:] > 0, scales[FLOOR, dense:], 1))
    return Network(served, centres, scales, dense, *_scratch(len(axis)))


def _scratch(width: int) -> list[Array]:
    """Features have a spare block, since a column of rows whose length is a power of two would not stay cached."""
    shapes = (BATCH_ROWS, width + LANES), (BATCH_ROWS, UNITS), BATCH_ROWS, _MAX_REASONS
    return [np.array([width]), *(aligned_zeros(shape, np.float32) for shape in shapes)]


def twin_of(net: Network) -> Network:
    """The same weights, for another thread to score with."""
    return Network(net.served, net.centres, net.scales, net.dense, *_scratch(len(net.centres)))


@inline
def where_on(hidden: Vector, values: Vector) -> Vector:
    """The values of the units that are on, and 0 for the others."""
    return where_above(hidden, load_units(_THRESHOLDS, 0), values)


@shared
def score_features(net: Network, weights: Array, count: int) -> None:
    """Rescales the first `count` rows of the features in place, and scores them."""
    floors = net.scales[FLOOR]
    gains = net.scales[GAIN]
    centres = net.centres
    output = weights[OUTPUT]
    for candidate in range(count):
        x = net.features[candidate][: net.width[0]]
        for signal in range(len(x)):
            logarithm = min(fast_log2(abs(x[signal]) + floors[signal]), f32(24))
            level = min(max(x[signal], f32(-8)), f32(8))
            x[signal] = (logarithm if floors[signal] > 0 else level) * gains[signal] - centres[signal]
    multiply(net.features[:count, : net.width[0]], weights, net.hidden)
    for candidate in range(count):
        hidden = load_units(net.hidden, candidate)
        hidden = where_on(hidden, hidden)
        store_units(net.hidden, candidate, hidden)
        net.scores[candidate] = total(hidden * load_units(output, 0))
