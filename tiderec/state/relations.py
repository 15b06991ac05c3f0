"""A sparse matrix that changes cell by cell, each change at a fixed cost however long its row and column are."""

from math import isnan, nan
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, i64, mix, u64
from tiderec.state.columns import view
from tiderec.state.keys import KeyIndex
from tiderec.state.vocabulary import Vocabulary, reveal

BY_USER = 0
BY_OTHER = 1
"""The two ends of a cell. Each has a doubly linked list of its live cells."""

CELL = np.dtype(
    [
        ("ends", "<i4", 2),  # rows; 0 after an erasure
        ("older", "<i4", 2),  # the next cell in each end's list
        ("value", "<f4"),  # NaN once withdrawn
        ("newer", "<i4", 2),
        ("label", "<i4"),  # a tag
        ("second", "<u4"),  # when it last changed, in epoch seconds; 0 if that is not known
        ("millisecond", "<u2"),  # within that second
        ("repeats", "<u2"),  # how often it has been replaced, each time within twelve hours of the last
    ]
)
HEAD = np.dtype([("latest", "<i4"), ("count", "<i4"), ("total", "<f8")])
PAIR = np.dtype([("ends", "<i4", 2), ("value", "<f4")])
ENTRY = np.dtype([("row", "<i4"), ("value", "<f4")])  # a cell as seen from one end: the other end, and the value


class RelationArrays(NamedTuple):
    cells: Array  # in order of first arrival, from 1
    heads: tuple[Array, Array]  # by the row of each end
    visible: Array  # the last cell that an event has been applied to


class Relation:
    """Owns the arrays of a `RelationArrays` between users and others, who may be users too."""

    def __init__(self, name: str, users: Vocabulary, others: Vocabulary) -> None:
        self.columns = users.columns
        self._index = KeyIndex(self.columns, f"{name}.keys")
        self._cells = self.columns.column(f"{name}.cells", CELL, length=self._index.size)
        self._visible = self.columns.column(f"{name}.met", np.int64, length=1)
        self._heads = users.column(f"{name}.out", HEAD), others.column(f"{name}.in", HEAD)

    @view
    def arrays(self) -> RelationArrays:
        return RelationArrays(
            self._cells.data, (self._heads[BY_USER].data, self._heads[BY_OTHER].data), self._visible.data
        )

    def heads(self, end: int) -> Array:
        return self._heads[end].data

    @property
    def cells(self) -> Array:
        """The dead ones too."""
        return self._cells.data[: self._visible.data[0] + 1]

    def place(self, users: Array, others: Array, labels: Array) -> Array:
        """The cell for each of these events, made if need be."""
        keys = np.empty(len(users), np.int64)
        _hash_cells(users, others, labels, keys)
        places = self._index.add(keys)[0]
        self._cells.reserve(self._index.size)
        return places

    def of_user(self, user: int, end: int = BY_USER) -> Array:
        """A copy of the cells that have a user at this end, the dead ones too."""
        return self.cells[self.cells["ends"][:, end] == user] if user else self.cells[:0]

    def latest(self, user: int, most: int = 2**31) -> Array:
        """A user's live cells as `ENTRY`s, the latest first."""
        entries = np.empty(min(self.heads(BY_USER)["count"].item(user), most), ENTRY)
        copy_latest(self.arrays, user, entries)
        return entries

    def pairs(self) -> Array:
        """A copy of the live cells, as `PAIR`s in order of arrival."""
        pairs = np.empty(len(self.cells), PAIR)
        return pairs[: _copy_live(self.cells, pairs)]

    def forget_withdrawn(self) -> None:
        self.cells[np.isnan(self.cells["value"])] = 0

    def wipe(self, end: int, row: int) -> Array:
        """Blanks every cell of this row, dead or live, and returns what they held."""
        places = np.flatnonzero(self.cells["ends"][:, end] == row)
        held = self.cells[places]
        _unlink_all(self.arrays, places)
        self.cells[places] = self._index.keys.data[places] = 0
        return held


def times_of(cells: Array) -> Array:
    """Returns the times of cells or steps, in epoch milliseconds."""
    return cells["second"] * np.int64(1000) + cells["millisecond"]


def set_times(steps: Array, times: Array) -> None:
    steps["second"], steps["millisecond"] = np.divmod(np.minimum(times, 2**32 * 1000 - 1), 1000)


@inline
def is_live(cell: Record) -> bool:
    return cell.ends[BY_USER] > 0 and not isnan(cell.value)


@inline
def _link(matrix: RelationArrays, place: int) -> None:
    cell = matrix.cells[place]
    for end in range(2):
        head = matrix.heads[end][cell.ends[end]]
        if head.latest:
            matrix.cells[head.latest].newer[end] = place
        cell.older[end] = head.latest
        cell.newer[end] = 0
        head.latest = place
        head.count += 1
        head.total += cell.value


@inline
def _unlink(matrix: RelationArrays, place: int) -> None:
    cell = matrix.cells[place]
    for end in range(2):
        head = matrix.heads[end][cell.ends[end]]
        if cell.older[end]:
            matrix.cells[cell.older[end]].newer[end] = cell.newer[end]
        if cell.newer[end]:
            matrix.cells[cell.newer[end]].older[end] = cell.older[end]
        else:
            head.latest = cell.older[end]
        head.count -= 1
        head.total = head.total - cell.value if head.count else 0.0


@inline
def put(matrix: RelationArrays, step: Record, adds: bool) -> tuple[float, float]:
    """Adds a step's value to its cell or replaces it, and returns the value before and after; NaN stands for none.

    A replacement that arrives after a later one changes nothing.
    """
    reveal(matrix.visible, step.cell)
    cell = matrix.cells[step.cell]
    before = cell.value if is_live(cell) else nan
    is_late = (step.second, step.millisecond) < (cell.second, cell.millisecond)
    if is_late and not adds:
        return before, before
    if not isnan(before):
        _unlink(matrix, step.cell)
    cell.ends[BY_USER] = step.user
    cell.ends[BY_OTHER] = step.other
    cell.label = step.label
    cell.value = before + step.value if adds and not isnan(before) else step.value
    if not is_late:
        cell.second = step.second
        cell.millisecond = step.millisecond
    if not isnan(cell.value):
        _link(matrix, step.cell)
    return before, float(cell.value)


@kernel
def _hash_cells(users: Array, others: Array, labels: Array, keys: Array) -> None:
    for at in range(len(keys)):
        keys[at] = i64(mix(mix(u64(users[at]) << u64(32) | u64(others[at])) + u64(labels[at])))


@kernel
def copy_latest(matrix: RelationArrays, user: int, entries: Array) -> None:
    place = matrix.heads[BY_USER][user].latest
    for entry in entries:
        cell = matrix.cells[place]
        entry.row = cell.ends[BY_OTHER]
        entry.value = cell.value
        place = cell.older[BY_USER]


@kernel
def _copy_live(cells: Array, pairs: Array) -> int:
    count = 0
    for cell in cells:
        pair = pairs[count]
        pair.ends[BY_USER] = cell.ends[BY_USER]
        pair.ends[BY_OTHER] = cell.ends[BY_OTHER]
        pair.value = cell.value
        count += is_live(cell)
    return count


@kernel
def _unlink_all(matrix: RelationArrays, places: Array) -> None:
    for place in places:
        if is_live(matrix.cells[place]):
            _unlink(matrix, place)
