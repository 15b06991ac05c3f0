"""What one visitor has lately viewed, bought and been shown, by item and by category."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.compiled.references import by_reference
from tiderec.state.catalogue import Catalogue
from tiderec.state.columns import view

READ_EVENTS = 64  # of their latest views, and of their latest carts and purchases
READ_ENTRIES = 480  # of their latest lists
AGES = 9  # in days: under 1, under 2, under 4 and so on
FAMILIARITIES = 27  # see `reading.familiarity_of`
_MOST_TRACES = 1024  # more than those come to

TRACE = np.dtype(
    [
        ("row", "<i4"),  # of the item or the category
        ("events", "<f4"),  # views, carts and purchases
        ("choices", "<f4"),  # from lists
        ("expected", "<f4"),
        # Of an item:
        ("showings", "<i4"),
        ("ignored", "<f4"),  # as of `shown_time`
        ("views", "<f4"),
        ("viewed_since", "<f4"),  # other items
        ("dwelt_seconds", "<f4"),
        ("shown_time", "<i8"),
        ("viewed_time", "<i8"),
        ("event_time", "<i8"),
    ],
    align=True,
)
_SUMS = np.dtype(
    [
        ("events", "<f4"),
        ("choices", "<f4"),
        ("repeats", "<f4"),  # choices of an item that they had chosen before
        ("depth", "<f4"),  # the sum of the places of their choices
    ]
)


@by_reference
class Traces(NamedTuple):
    places: Array  # by row: where its trace is. Place 0 is blank
    traces: Array
    size: Array


@by_reference
class Trail(NamedTuple):
    """Scratch."""

    items: Traces
    categories: Traces
    sums: Array
    age_lifts: Array  # as logarithms, which are the same for every candidate
    familiarity_lifts: Array


class TrailOwner:
    def __init__(self, catalogue: Catalogue) -> None:
        self.columns = catalogue.columns
        self._places = catalogue.vocabulary.scratch(np.int16), catalogue.categories.scratch(np.int16)
        self._traces = [(np.zeros(_MOST_TRACES, TRACE), np.ones(1, np.int64)) for _ in self._places]

    @view
    def trail(self) -> Trail:
        items, categories = (Traces(one.data, *rest) for one, rest in zip(self._places, self._traces, strict=True))
        return Trail(
            items, categories, np.zeros(1, _SUMS), np.zeros(AGES, np.float32), np.zeros(FAMILIARITIES, np.float32)
        )


@inline
def clear(traces: Traces) -> None:
    for trace in traces.traces[: traces.size[0]]:
        traces.places[trace.row] = 0
    traces.size[0] = 1


@inline
def trace_of(traces: Traces, row: int) -> Record:
    """To read. It is blank if the visitor has had nothing to do with the row."""
    return traces.traces[traces.places[row]]


@inline
def begin_trace(traces: Traces, row: int) -> Record:
    """To change. The row is not 0."""
    place = i64(traces.places[row])
    if not place:
        place = traces.size[0]
        traces.size[0] = place + 1
        traces.places[row] = place
        traces.traces[place] = traces.traces[0]
        traces.traces[place].row = row
    return traces.traces[place]
