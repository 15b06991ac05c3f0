"""Arrays that kernels change in place, saved as pages.

Nothing tells a column what was written to it. A commit compares each page's checksum with the one it had
when it was read, so a model persists by declaring its arrays, and cannot forget to mark one.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tiderec.compiled.jit import kernel
from tiderec.compiled.memory import LEAST_HUGE_BYTES, aligned_zeros
from tiderec.compiled.numerics import Array, mix, u64
from tiderec.state.checksums import add_crc, verify_crc
from tiderec.state.manifest import Axis, Layout, Manifest, convert
from tiderec.state.store import SHARED, Changes, SortedChanges, Source, merged

PAGE_BYTES = 32_768
_SPARE = 8  # times its size, that a large array is given to grow into. Memory costs nothing until it is written to
_LEAST_ROOM_BYTES = 2**27  # of such an array, since it is held twice while it moves
_NO_BYTES: Array = np.zeros(0, np.uint8)
View = TypeVar("View")


class ColumnStore:
    """All the columns of one engine."""

    def __init__(self, source: Source, seed: int, manifest: Manifest | None = None) -> None:
        self.source = source
        self.seed = seed
        self.manifest = manifest or Manifest({}, {})
        self.by_name: dict[str, Column] = {}
        self.averaged: list[str] = []  # the names of those that `state/averages.py` deals with
        self.views: dict[Any, Any] = {}
        self.owner = self.scope = ""

    @contextmanager
    def declaring(self, owner: str, scope: str = "") -> Iterator[None]:
        """Columns that are declared meanwhile are this owner's, and their names begin with the scope."""
        before = (self.owner, self.scope)
        self.owner = owner
        self.scope = scope
        try:
            yield
        finally:
            self.owner, self.scope = before

    def column(self, name: str, dtype: DTypeLike, shape: tuple[Axis, ...] = (), length: int = 0) -> "Column":
        """A saved array of at least `length` rows of this shape, all zero at first."""
        if (name := self.scope + name) in self.by_name:
            raise ValueError(f"two columns are named {name}")
        layout = Layout.of(np.dtype(dtype), shape, self.owner)
        column = self.by_name[name] = Column(self, name, dtype, layout.lengths, length)
        stored = self.manifest.columns.get(name, layout).completed_by(layout)
        self.manifest.columns[name] = layout
        if stored != layout:
            column.convert(stored, layout)
        return column

    def scratch(self, dtype: DTypeLike, shape: tuple[int, ...] = (), length: int = 0) -> "Column":
        """The same, but never saved."""
        return Column(self, None, dtype, shape, length)

    def random(self, name: str) -> "Column":
        """The state of a generator for `numerics.uniform`."""
        state = self.column(name, np.uint64, length=1)
        if not state.data[0]:
            state.data[0] = self.seed * 2 + 1
        return state

    def changes(self) -> SortedChanges:
        """The pages that differ from the last time this was called. Columns that nobody has declared are dropped."""
        dropped: Changes = {}
        for name in self.manifest.columns.keys() - self.by_name.keys():
            dropped |= dict.fromkeys(key for key, _ in self.source.scan(_prefix(name)))
            del self.manifest.columns[name]
        columns = [self.by_name[name] for name in sorted(self.by_name, key=_prefix)]
        return merged(dropped, chain.from_iterable(column.changes() for column in columns))


def _prefix(name: str) -> bytes:
    return SHARED + name.encode() + b"/"


class Column:
    """A growing array. It is read from the store when first used, so a question loads only what it needs."""

    def __init__(
        self, columns: ColumnStore, name: str | None, dtype: DTypeLike, shape: tuple[int, ...], length: int
    ) -> None:
        self.columns = columns
        self.dtype = np.dtype(dtype)
        self.shape = shape
        self._least = length
        self._prefix = None if name is None else _prefix(name)
        self._bytes = self._room = _NO_BYTES  # of the array, in whole pages; and those that it may grow into
        self._checksums = np.zeros(0, np.uint64)

    @cached_property
    def data(self) -> Array:
        """The array as it is now; growth replaces it. It may be longer than was asked for."""
        return self._load(self._read(), self.dtype, self.shape)

    @property
    def is_loaded(self) -> bool:
        return "data" in self.__dict__

    def convert(self, old: Layout, new: Layout) -> None:
        """Reads rows that were stored in another layout. The next commit replaces all their pages."""
        rows = convert(self._load(self._read(), old.numpy, old.lengths), old, new)
        self.data = self._allocate(len(rows), self.dtype, self.shape)
        self.data[:] = rows

    def assign(self, rows: Array) -> None:
        """Replaces what it holds. A column that never grows keeps its array."""
        self.reserve(len(rows))
        self.data[: len(rows)] = rows
        self.data[len(rows) :] = 0

    def reserve(self, length: int) -> None:
        self._least = max(self._least, length)
        if self.is_loaded and length > len(self.data):
            length = max(length, len(self.data) * 5 // 4)
            used = self._bytes
            if (size := self._size(length, self.dtype, self.shape)) > len(self._room):
                room = max(size * _SPARE, _LEAST_ROOM_BYTES) if size >= LEAST_HUGE_BYTES else size
                self._room = aligned_zeros(room, np.uint8)
                self._room[: len(used)] = used
            self._bytes = self._room[:size]
            self.data = np.ndarray((length, *self.shape), self.dtype, self._bytes)
            self.columns.views.clear()

    def release(self) -> None:
        """Gives a scratch column's memory back."""
        self.__dict__.pop("data", None)
        self._least = 0
        self._bytes = self._room = _NO_BYTES
        self.columns.views.clear()

    def _read(self) -> list[tuple[int, bytes]]:
        pages = self.columns.source.scan(self._prefix) if self._prefix else ()
        return [(int.from_bytes(key[-4:]) * PAGE_BYTES, verify_crc(key, page)) for key, page in pages]

    def _size(self, length: int, dtype: np.dtype, shape: tuple[int, ...]) -> int:
        """Returns a size in bytes, of whole pages."""
        return max(-(-length * dtype.itemsize * math.prod(shape) // PAGE_BYTES), len(self._checksums)) * PAGE_BYTES

    def _allocate(self, length: int, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        self._bytes = self._room = aligned_zeros(self._size(length, dtype, shape), np.uint8)
        return np.ndarray((length, *shape), dtype, self._bytes)

    def _load(self, pages: list[tuple[int, bytes]], dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        stored = max((start + len(page) for start, page in pages), default=0)
        data = self._allocate(max(self._least, -(-stored // max(dtype.itemsize * math.prod(shape), 1))), dtype, shape)
        for start, page in pages:
            self._bytes[start : start + len(page)] = np.frombuffer(page, np.uint8)
        if pages:
            self._checksums = self._checksum()
        return data

    def _checksum(self) -> Array:
        checksums = np.empty(len(self._bytes) // PAGE_BYTES, np.uint64)
        _checksum_pages(self._bytes.view(np.uint64).reshape(-1, PAGE_BYTES // 8), checksums)
        return checksums

    def changes(self) -> SortedChanges:
        if not self.is_loaded or self._prefix is None:
            return
        now = self._checksum()
        before = np.zeros_like(now)
        before[: len(self._checksums)] = self._checksums
        self._checksums = now
        pages = self._bytes.reshape(-1, PAGE_BYTES)
        for page in np.flatnonzero(now != before).tolist():
            key = self._prefix + page.to_bytes(4)
            yield key, add_crc(key, pages[page].tobytes().rstrip(b"\0")) if now[page] else None


@kernel
def _checksum_pages(pages: Array, checksums: Array) -> None:
    """Works out each page's checksum. A page of zeros has the checksum 0, and is not stored."""
    for page in range(len(pages)):
        total = u64(0)
        for at in range(pages.shape[1]):
            total += mix(pages[page, at]) * u64(2 * at + 1)
        checksums[page] = total


class view(Generic[View]):  # noqa: N801
    """A property that gathers columns' arrays for a kernel, and is rebuilt only after one of them has grown."""

    def __init__(self, gather: Callable[[Any], View]) -> None:
        self.gather = gather

    def __get__(self, owner: Any, _type: type | None = None) -> View:
        views = owner.columns.views
        key = (id(owner), self)
        if key not in views:
            views[key] = self.gather(owner)
        return views[key]
