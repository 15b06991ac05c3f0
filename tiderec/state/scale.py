"""The scale that ratings or counts are on, read from the values themselves."""

import math

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record

SCALE = np.dtype([("low", "<f8"), ("high", "<f8"), ("mean", "<f8"), ("spread", "<f8"), ("in_logs", "<i8")])
_FURTHEST_SPREADS = 8.0


def measure(values: Array, in_logs: bool) -> tuple[float, float, float, float, bool]:
    """A `SCALE`. Strays, such as a 55 typed for a 5, are left out, so long as they are under one in a hundred."""
    if not len(values):
        return 0.0, 0.0, 0.0, 1.0, in_logs
    values = np.sort(np.log(values) if in_logs else values).astype(float)
    low, high = values[len(values) // 100], values[-1 - len(values) // 100]
    if high > low:
        values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return values[0], values[-1], values.mean(), values.std() if values[-1] > values[0] else 1.0, in_logs


@inline
def standardised(scale: Record, value: float) -> float:
    """Returns a value in standard deviations from the mean."""
    level = ((math.log(value) if scale.in_logs else value) - scale.mean) / scale.spread
    return min(max(level, -_FURTHEST_SPREADS), _FURTHEST_SPREADS)


@inline
def as_share(scale: Record, level: float) -> float:
    """Where a standardised value lies, from 0 at the bottom of the scale to 1 at the top."""
    share = (scale.mean + level * scale.spread - scale.low) / (scale.high - scale.low)
    return min(max(share, 0.0), 1.0) if scale.high > scale.low else 0.5


@inline
def from_share(scale: Record, share: float) -> float:
    return (scale.low + share * (scale.high - scale.low) - scale.mean) / scale.spread


def restored(scale: Record, levels: Array) -> Array:
    """Undoes `standardised`, and keeps to the ends of the scale."""
    values = (scale["mean"] + levels.astype(float) * scale["spread"]).clip(scale["low"], scale["high"])
    return np.exp(values) if scale["in_logs"] else values
