"""The few rows with the highest level, kept up event by event so that no list need scan the catalogue."""

from typing import NamedTuple

import numpy as np

from tiderec.kernels import part
from tiderec.numerics import Array
from tiderec.state.columns import Column, Space

LEADERS = 128


class Leaders(NamedTuple):
    """A heap with the lowest level at its root. Free places hold row 0 at level 0."""

    rows: Array
    levels: Array


def new_leaders(space: Space, name: str) -> tuple[Column, Column]:
    return space.column(f"{name}.rows", np.int32, length=LEADERS), space.column(f"{name}.levels", float, length=LEADERS)


@part
def promote(leaders: Leaders, row: int, level: float) -> None:
    """Tells the leaders that a row has risen to this level, which must be positive."""
    rows, levels = leaders
    if level <= levels[0]:
        return
    at = 0
    for place in range(len(rows)):
        at += place if rows[place] == row else 0
    if level <= levels[at]:
        return
    while 2 * at + 1 < LEADERS:
        child = 2 * at + 1
        if child + 1 < LEADERS and levels[child + 1] < levels[child]:
            child += 1
        if levels[child] >= level:
            break
        rows[at], levels[at] = rows[child], levels[child]
        at = child
    rows[at], levels[at] = row, level
