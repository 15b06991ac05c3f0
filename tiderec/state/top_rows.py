"""The few rows with the highest level, kept up event by event so that no list need scan the catalogue."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import jitable
from tiderec.compiled.numerics import Array
from tiderec.state.columns import Column, ColumnStore

TOP_ROWS = 128


class TopRows(NamedTuple):
    """A heap with the lowest level at its root. Free places hold row 0 at level 0."""

    rows: Array
    levels: Array


def new_top_rows(columns: ColumnStore, name: str) -> tuple[Column, Column]:
    return columns.column(f"{name}.rows", np.int32, length=TOP_ROWS), columns.column(
        f"{name}.levels", float, length=TOP_ROWS
    )


@jitable
def promote(top: TopRows, row: int, level: float) -> None:
    """Tells the leaders that a row has risen to this level, which must be positive."""
    rows, levels = top
    if level <= levels[0]:
        return
    at = 0
    for place in range(len(rows)):
        at += place if rows[place] == row else 0
    if level <= levels[at]:
        return
    while 2 * at + 1 < TOP_ROWS:
        child = 2 * at + 1
        if child + 1 < TOP_ROWS and levels[child + 1] < levels[child]:
            child += 1
        if levels[child] >= level:
            break
        rows[at] = rows[child]
        levels[at] = levels[child]
        at = child
    rows[at] = row
    levels[at] = level
