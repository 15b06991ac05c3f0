"""The scale that ratings or counts are on, read from the values themselves."""

import math

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record

SCALE = np.dtype([("low", "<f8"), ("high", "<f8"), ("mean", "<f8"), ("spread", "<f8"), ("in_logs", "<i8")])
_FURTHEST_SPREADS = 8.0
_LEAST_JUDGES = 8  # people, before what only one of them gives is taken for a stray


def measure(values: Array, users: Array, in_logs: bool) -> tuple[float, float, float, float, bool]:
    """Returns the `SCALE` of these values, which these users gave.

    Strays, such as a 55 typed for a 5, are left out, if they are under one in a hundred or are all one person's.
    """
    if not len(values):
        return 0.0, 0.0, 0.0, 1.0, in_logs
    values = (np.log(values) if in_logs else values).astype(float)
    low, high = np.sort(values)[[len(values) // 100, -1 - len(values) // 100]]
    if np.count_nonzero(np.bincount(users)) >= _LEAST_JUDGES:
        low = max(low, values[users != users[values.argmin()]].min())
        high = min(high, values[users != users[values.argmax()]].max())
    if high > low:
        values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return values.min(), values.max(), values.mean(), values.std() if np.ptp(values) else 1.0, in_logs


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
