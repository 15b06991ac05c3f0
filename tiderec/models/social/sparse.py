"""Cells sorted by one of their ends, for a refit to walk row by row."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, inline_always, kernel
from tiderec.compiled.numerics import Array
from tiderec.state.relations import ENTRY

_AHEAD = 10


class Rows(NamedTuple):
    starts: Array
    entries: Array  # each row's are in order of arrival


def rows_of(pairs: Array, end: int, count: int) -> Rows:
    rows = Rows(np.zeros(count + 2, np.int64), np.empty(len(pairs), ENTRY))
    _counting_sort(pairs, end, rows)
    return Rows(rows.starts[:-1], rows.entries)


@inline_always
def entries_of(rows: Rows, row: int) -> Array:
    return rows.entries[rows.starts[row] : rows.starts[row + 1]]


@inline
def row_ahead(rows: Rows, at: int) -> int:
    """The other end of an entry some way after this one, to be fetched meanwhile."""
    return rows.entries[min(at + _AHEAD, len(rows.entries) - 1)].row


@kernel
def _counting_sort(pairs: Array, end: int, rows: Rows) -> None:
    """Sorts the cells by row. Each row's cursor sits one place up, so that it ends as the start of the next row."""
    for pair in pairs:
        rows.starts[pair.ends[end] + 2] += 1
    for row in range(2, len(rows.starts)):
        rows.starts[row] += rows.starts[row - 1]
    for pair in pairs:
        entry = rows.entries[rows.starts[pair.ends[end] + 1]]
        entry.row = pair.ends[1 - end]
        entry.value = pair.value
        rows.starts[pair.ends[end] + 1] += 1
