"""How an item tires for someone who keeps passing it over, and how fast that happens in this shop."""

import math

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Record
from tiderec.schema.events import DAY_MS

FREE_SHOWINGS = 2.0  # before an item starts to sink
HALF_LIFE_MS = 14 * DAY_MS
VISIT_MS = 30 * 60_000
PATIENCE = 8.0  # more free showings, for an item that the user has chosen before
FIRST_FACTOR = 0.6  # on the odds for each further showing, until the shop's own has been learned
WITHIN_VISIT = 1 / 3  # what a showing counts for, if it comes soon after the last

_LEAST_FACTOR = 0.3
_MOST_EXCESS = 4.0  # showings that are told apart in learning
_DOUBT = 50.0  # the weight of the first factor, in choices
_MOST_EVIDENCE = 5000.0  # so that it can follow a change

FATIGUE = np.dtype([("shift", "<f8"), ("evidence", "<f8")])
"""`shift` is the logarithm of the learned factor over the first."""


@inline
def faded(ignored: float, gap_ms: int) -> float:
    return ignored * 0.5 ** (max(gap_ms, 0) / HALF_LIFE_MS)


@inline
def ignored_again(ignored: float, gap_ms: int) -> float:
    """The count of ignored showings, after one more that comes this long after the last."""
    return faded(ignored, gap_ms) + (WITHIN_VISIT if gap_ms < VISIT_MS else 1.0)


@inline
def excess_of(ignored: float) -> float:
    return min(max(ignored - FREE_SHOWINGS, 0.0), _MOST_EXCESS)


@inline
def factor_of(shift: float) -> float:
    return min(FIRST_FACTOR * math.exp(shift), 1.0)


@inline
def learn_fatigue(fatigue: Record, excess: float, expected: float, chosen: float) -> None:
    """One Newton step of a Poisson regression of choices on excess showings."""
    fatigue.evidence = min(fatigue.evidence + expected * excess * excess, _MOST_EVIDENCE)
    shift = fatigue.shift + (chosen - expected) * excess / (fatigue.evidence + _DOUBT)
    fatigue.shift = min(max(shift, math.log(_LEAST_FACTOR / FIRST_FACTOR)), math.log(1.1 / FIRST_FACTOR))
