"""A list for each row, all in one array, so that kernels can walk and extend them."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, inline_always, kernel
from tiderec.compiled.numerics import Array, Record, copy, fill, i64
from tiderec.state.columns import Column

SPAN = np.dtype([("start", "<i8"), ("size", "<i4"), ("room", "<i4")])
_LEAST_DENSITY = 0.9  # above it, closing the gaps is not worth the copying


class RaggedArrays(NamedTuple):
    spans: Array  # by row. Row 0's list is always empty, and its `start` is where free space begins
    cells: Array  # cell 0 stays blank, to wipe others with


class Ragged:
    """Kernels cannot allocate, so `make_room` runs first and appending then never fails."""

    def __init__(self, spans: Column, cells: Column, growth: float = 2.0) -> None:
        """A list that outgrows its room moves to the end, where it gets `growth` times as much."""
        self._growth = growth
        self.spans = spans
        self.cells = cells
        cells.reserve(1)

    @property
    def arrays(self) -> RaggedArrays:
        return RaggedArrays(self.spans.data, self.cells.data)

    @property
    def is_unused(self) -> bool:
        """Whether no list has ever been given room."""
        return self.extent <= 1

    @property
    def extent(self) -> int:
        """How many cells are in use, with those that lists have moved out of."""
        return self.spans.data["start"].item(0)

    def __getitem__(self, row: int) -> Array:
        start, size, _ = self.spans.data[row].tolist()
        return self.cells.data[start : start + size]

    def make_room(self, rows: Array, extra: Array | None = None, most: int = 2**31 - 1) -> None:
        """Lets each list take a cell for each time its row occurs here (or `extra` cells), up to `most` in all."""
        extra = np.ones(len(rows), np.int32) if extra is None else extra.astype(np.int32)
        rows = np.ascontiguousarray(rows)
        spans = self.spans.data
        plan = np.empty((len(rows), 2), np.int64)
        moves, stop = _plan_moves(spans, rows, extra, most, self._growth, plan)
        self.cells.reserve(stop)  # even if nothing moves: room that was still blank is not saved
        if moves:
            _move(spans, self.cells.data.view(np.uint8), self.cells.dtype.itemsize, plan[:moves])

    def close_gaps(self) -> None:
        """Moves the lists together, so that the room that they have left behind is used again."""
        spans = self.spans.data
        rows = np.flatnonzero(spans["room"])
        rooms = spans["room"][rows]
        if rooms.sum() < _LEAST_DENSITY * self.extent:
            order = np.argsort(spans["start"][rows])
            stops = 1 + np.cumsum(rooms[order])
            plan = np.stack([rows[order], stops - rooms[order]], axis=1)
            _move(spans, self.cells.data.view(np.uint8), self.cells.dtype.itemsize, plan)
            spans["start"][0] = stops[-1]

    def gather(self, rows: Array) -> tuple[Array, Array]:
        """The sizes of these rows' lists, and their cells end to end."""
        spans = self.spans.data[rows]
        return spans["size"], self.cells.data.take(spread_out(spans["start"], spans["size"]))

    def keep(self, row: int, kept: Array) -> None:
        """Blanks and drops the cells of a list that are not marked."""
        cells = self[row][kept]
        self.clear(row)
        self.spans.data["size"][row] = len(cells)
        self[row][:] = cells

    def clear(self, row: int) -> None:
        self[row].view(np.uint8)[:] = 0
        self.spans.data["size"][row] = 0


def spread_out(starts: Array, sizes: Array) -> Array:
    """Every index of these spans, end to end."""
    stops = np.cumsum(sizes)
    return np.repeat(starts - stops + sizes, sizes) + np.arange(stops[-1] if len(stops) else 0)


@kernel
def _plan_moves(spans: Array, rows: Array, extra: Array, most: int, growth: float, plan: Array) -> tuple[int, int]:
    """Lists (row, new start) for each list that must move, and returns their number and the space then needed."""
    for at in range(len(rows)):
        spans[rows[at]].size += extra[at]
    moves = 0
    stop = max(spans[0].start, 1)
    for row in rows:
        span = spans[row]
        if row and min(span.size, most) > span.room:
            span.room = min(max(span.size, i64(span.room * growth)), most)
            plan[moves, 0] = row
            plan[moves, 1] = stop
            moves += 1
            stop += span.room
    for at in range(len(rows)):
        spans[rows[at]].size -= extra[at]
    spans[0].start = stop
    return moves, stop


@kernel
def _move(spans: Array, cells: Array, cell_bytes: int, plan: Array) -> None:
    for at in range(len(plan)):
        span = spans[plan[at, 0]]
        start = plan[at, 1]
        old = cells[span.start * cell_bytes : (span.start + span.size) * cell_bytes]
        copy(cells[start * cell_bytes :], old)
        overlap = max(start + span.size - span.start, 0) if start <= span.start else 0
        fill(old[overlap * cell_bytes :], 0)  # an erased person must not linger in abandoned space
        span.start = start


@inline_always
def cells_of(lists: RaggedArrays, row: int) -> Array:
    span = lists.spans[row]
    return lists.cells[span.start : span.start + span.size]


@inline
def size_of(lists: RaggedArrays, row: int) -> int:
    return lists.spans[row].size


@inline
def append(lists: RaggedArrays, row: int) -> Record:
    """Lengthens a list by one cell, and returns that cell."""
    span = lists.spans[row]
    span.size += 1
    return lists.cells[span.start + span.size - 1]


@inline
def remove(lists: RaggedArrays, row: int, first: int, stop: int) -> None:
    """Cuts cells out of a list, keeping the order of the rest."""
    cells = cells_of(lists, row)
    copy(cells[first:], cells[stop:])
    lists.spans[row].size -= stop - first
    for at in range(len(cells) - (stop - first), len(cells)):
        cells[at] = lists.cells[0]
