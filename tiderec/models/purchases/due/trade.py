"""How much the shop has been selling, so that a closure or a hole in the log is not blamed on the shoppers.

`marks` has a row for each of the latest rounds of forecasts: the clock, and the lines that had been sold by then.
"""

import math

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, copy
from tiderec.schema.events import DAY_MS

MARKS = 96
CLOCK = 0
LINES = 1
_USUAL_MS = 28 * DAY_MS
_LEAST_SHARE = 0.7  # of the usual pace
_LUCK = 4.0  # standard deviations of a Poisson count, since lines come in baskets


@inline
def add_mark(marks: Array, clock: int, lines: int, forgets_others: bool) -> None:
    for at in range(MARKS - 1):
        copy(marks[at], marks[at + 1])
    for mark in marks[0 if forgets_others else MARKS - 1 :]:
        mark[CLOCK] = clock
        mark[LINES] = lines


@jitable
def _lines_by(marks: Array, time: float) -> float:
    """The lines that had been sold by this time, taking the pace between two marks to be even."""
    for at in range(MARKS - 1, 0, -1):
        earlier = marks[at - 1]
        later = marks[at]
        if earlier[CLOCK] < time:
            share = min((time - earlier[CLOCK]) / max(later[CLOCK] - earlier[CLOCK], 1), 1.0)
            return earlier[LINES] + share * (later[LINES] - earlier[LINES])
    return float(marks[0, LINES])


@inline
def has_slumped(marks: Array, time: float, start_days: float, stop_days: float) -> bool:
    """Whether these days after `time` sold far less than the weeks before it."""
    first = max(time - _USUAL_MS, marks[0, CLOCK])
    before = _lines_by(marks, time) - _lines_by(marks, first)
    after = _lines_by(marks, time + stop_days * DAY_MS) - _lines_by(marks, time + start_days * DAY_MS)
    expected = max(before, 0.0) * (stop_days - start_days) * DAY_MS / max(time - first, 7 * DAY_MS)
    return after < min(_LEAST_SHARE * expected, expected - _LUCK * math.sqrt(expected))
