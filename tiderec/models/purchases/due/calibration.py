"""Turns the served network's scores into hazards that agree with what happens: Platt scaling, by online Newton steps.

    log hazard = score + offset + stretch * (score - pivot)

The network is averaged and its weights decay, which helps it rank, but leaves it late and too modest.
"""

import math

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Record

CALIBRATION = np.dtype([("offset", "<f8"), ("stretch", "<f8"), ("curvature", "<f8", (3,))])
_PIVOT = -3.0
_MEMORY = 4000.0  # in repurchases. Following each week's luck would be worse than doing nothing
_PRIOR = 200.0  # how many of them it takes to move half way


@inline
def to_hazard(log_hazard: float) -> float:
    return math.exp(min(max(log_hazard, -20.0), 1.7))


@inline
def calibrated(calibration: Record, score: float) -> float:
    return to_hazard(score + calibration.offset + calibration.stretch * (score - _PIVOT))


@inline
def loss_slope(hazard: float, weight: float) -> float:
    """Returns the derivative of the loss by the log hazard.

    The likelihood is 1 - exp(-hazard) for a purchase, and exp(-hazard) for each that was not.
    """
    return -hazard / math.expm1(hazard) if weight > 0 else min(-weight * hazard, 8.0)


@inline
def calibrate(calibration: Record, score: float, weight: float) -> None:
    """Takes in one outcome, weighted as for `loss_slope`."""
    hazard = calibrated(calibration, score)
    x = score - _PIVOT
    sums = calibration.curvature
    slope = loss_slope(hazard, weight)
    keep, bend = (1 - 1 / _MEMORY, 0.5 * hazard * -slope) if weight > 0 else (1.0, slope)
    sums[0] = keep * sums[0] + bend
    sums[1] = keep * sums[1] + bend * x
    sums[2] = keep * sums[2] + bend * x * x
    a = sums[0] + _PRIOR
    b = sums[1]
    c = sums[2] + 4 * _PRIOR
    step = slope / (a * c - b * b)
    calibration.offset -= step * (c - b * x)
    calibration.stretch = min(max(calibration.stretch - step * (a * x - b), -0.5), 1.0)
