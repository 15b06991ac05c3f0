"""The items or accounts that have been seen, each with a row in every column that hangs on the vocabulary."""

import zlib
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import DTypeLike

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, scatter
from tiderec.state.columns import Column, ColumnStore
from tiderec.state.keys import KeyIndex, as_spans, keys_of
from tiderec.state.ragged import spread_out

_FEW = 16  # ids, that are quicker to look up one by one
_MANY = 1000  # ids, that are not worth remembering
_MOST_REMEMBERED = 200_000


class Vocabulary:
    """Gives each id a row. Row 0 stands for anyone unknown, so kernels need no special case for them.

    A batch's ids all get rows before its first event is applied. To keep the future out of lists and samples,
    only rows below `known` count, and the kernel that applies events raises it with `reveal`.
    """

    def __init__(self, columns: ColumnStore, name: str) -> None:
        self.columns = columns
        self.kind = name
        self.index = KeyIndex(columns, f"{name}.keys")
        self.visible = columns.column(f"{name}.met", np.int64, length=1)
        self._letters = columns.column(f"{name}.letters", np.uint8)
        self._by_row: list[Column] = []
        self._noise: dict[Column, tuple[int, float]] = {}
        self._spelled: dict[int, str] = {}
        self._found: dict[str, int] = {}
        self._ends = self.column("ends", np.int64)

    def column(self, name: str, dtype: DTypeLike, shape: tuple[int, ...] = (), spread: float = 0.0) -> Column:
        """A saved value for each row. With `spread`, float32 rows start as noise drawn from the id and the seed."""
        column = self.columns.column(f"{self.kind}.{name}", dtype, shape, self.index.size)
        self._by_row.append(column)
        if spread:
            self._noise[column] = zlib.crc32(name.encode()) + (self.columns.seed << 32), spread
        return column

    def scratch(self, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> Column:
        self._by_row.append(self.columns.scratch(dtype, shape, self.index.size))
        return self._by_row[-1]

    @property
    def known(self) -> int:
        """One more than the last row that an applied event has named."""
        return self.visible.data.item(0) + 1

    @property
    def keys(self) -> Array:
        """The ids' keys by row, from row 1. An erased row's key is 0."""
        return self.index.keys.data

    def add(self, text: Array, spans: Array) -> Array:
        """The rows of these ids, which must come in the order of their events. An empty id gets row 0."""
        before = self.index.size
        rows, firsts = self.index.add(keys_of(text, spans))
        if len(firsts):
            self._enrol(before, text, spans[firsts])
        return rows

    def _enrol(self, first: int, text: Array, spans: Array) -> None:
        stop = first + len(spans)
        for column in self._by_row:
            column.reserve(stop)
        ends = self._ends.data
        sizes = spans[:, 1] - spans[:, 0]
        ends[first:stop] = ends[first - 1] + np.cumsum(sizes)
        self._letters.reserve(int(ends[stop - 1]))
        self._letters.data[ends[first - 1] : ends[stop - 1]] = text[spread_out(spans[:, 0], sizes)]
        for column, (salt, spread) in self._noise.items():
            _scatter_rows(column.data[first:stop].reshape(len(spans), -1), self.keys[first:stop] ^ salt, spread)

    def mirror(self, other: "Vocabulary") -> None:
        """Gives an empty vocabulary the same rows as another, so that columns can pass between them."""
        self.index.keys.assign(other.keys)
        self.index.reindex()
        if (size := other.index.size) > 1:
            self._enrol(
                1, other._letters.data, np.stack([other._ends.data[: size - 1], other._ends.data[1:size]], axis=1)
            )
        self.visible.data[0] = other.visible.data[0]

    def row(self, name: str) -> int:
        row = self.index.row(name)
        return row if row < self.known else 0

    def rows(self, names: Collection[str]) -> Array:
        if len(names) <= _FEW:
            return np.array([*map(self.row, names)], np.int32)
        rows = self.index.find(keys_of(*as_spans(names)))
        rows[rows >= self.known] = 0
        return rows

    def row_list(self, names: Collection[str]) -> list[int]:
        """The same as a list. Requests name the same ids again and again, so the rows of those are remembered."""
        if len(names) > _MANY:
            return self.rows(names).tolist()
        found = self._found
        return [found.get(name) or self._remember(name) for name in names]

    def _remember(self, name: str) -> int:
        if row := self.row(name):
            if len(self._found) > _MOST_REMEMBERED:
                self._found.clear()
            self._found[name] = row
        return row

    def name(self, row: int) -> str:
        if (name := self._spelled.get(row)) is None:
            start, stop = self._ends.data[row - 1 : row + 1].tolist() if row else (0, 0)
            if len(self._spelled) > _MOST_REMEMBERED:
                self._spelled.clear()
            name = self._spelled[row] = self._letters.data[start:stop].tobytes().decode()
        return name

    def names(self, rows: Iterable[int]) -> list[str]:
        spelled = self._spelled
        return [spelled.get(row) or self.name(row) for row in rows]

    def spell(self, rows: Array) -> tuple[Array, Array]:
        """The ids of these rows in the form that a batch holds them: a buffer, and a span of it for each."""
        ends = self._ends.data
        starts = ends[np.maximum(rows - 1, 0)]
        sizes = ends[rows] - starts
        stops = np.cumsum(sizes)
        return self._letters.data[spread_out(starts, sizes)], np.stack([stops - sizes, stops], axis=1)

    def present(self) -> Array:
        """Every known row that has not been erased."""
        return (np.flatnonzero(self.keys[1 : self.known]) + 1).astype(np.int32)

    def clear(self) -> None:
        """Forgets every id. The rows are used again."""
        for column in (self.index.keys, self.visible, self._letters, *self._by_row):
            column.data[:] = 0
        self._spelled.clear()
        self._found.clear()
        self.index.reindex()

    def erase(self, row: int) -> None:
        """Blanks the id and the row of every column. The row is not used again."""
        self._letters.data[self._ends.data[row - 1] : self._ends.data[row]] = 0
        self.keys[row] = 0
        self._spelled.pop(row, None)
        self._found.clear()
        for column in self._by_row:
            if column is not self._ends:
                column.data[row] = 0


@inline
def reveal(visible: Array, row: int) -> None:
    visible[0] = max(visible[0], row)


@kernel
def _scatter_rows(vectors: Array, keys: Array, spread: float) -> None:
    for at in range(len(keys)):
        scatter(vectors[at], keys[at], spread)
