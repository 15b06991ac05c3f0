"""Ids as 64-bit keys, and keys as row numbers.

A key is the SipHash-1-3 of the id, so it is the same on every machine, while a row is local to one state.
"""

from functools import cached_property
from typing import Any

import numpy as np

from tiderec.compiled.jit import brief_kernel, inline, kernel
from tiderec.compiled.numerics import Array, fill, i64, u64
from tiderec.compiled.simd import prefetch
from tiderec.state.columns import Column, ColumnStore

_STAND_IN_BYTES = 17
_AHEAD = 8  # keys, whose places are fetched meanwhile


@inline
def _rotate(x: Any, bits: int) -> Any:
    return (x << u64(bits)) | (x >> u64(64 - bits))


@inline
def _sip_round(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    a += b
    c += d
    b = _rotate(b, 13) ^ a
    d = _rotate(d, 16) ^ c
    a = _rotate(a, 32) + d
    c += b
    return a, _rotate(b, 17) ^ c, _rotate(c, 32), _rotate(d, 21) ^ a


@inline
def _key(letters: Any, start: int, stop: int) -> int:
    """Hashes an id to its key. The key 0 stands for no id."""
    a = u64(0x736F6D6570736575)
    b = u64(0x646F72616E646F6D)
    c = u64(0x6C7967656E657261)
    d = u64(0x7465646279746573)
    for first in range(start, stop + 1, 8):
        word = u64(stop - start) << u64(56) if first + 8 > stop else u64(0)
        for at in range(first, min(first + 8, stop)):
            word |= u64(letters[at]) << u64(8 * (at - first))
        a, b, c, d = _sip_round(a, b, c, d ^ word)
        a ^= word
    c ^= u64(0xFF)
    for _ in range(3):
        a, b, c, d = _sip_round(a, b, c, d)
    return i64(a ^ b ^ c ^ d) if stop > start else 0


def stand_in(key: int) -> str:
    """Text that has this key in a batch. It stands in for an id that has been erased, and is never stored as one."""
    return "\0" + "".join(chr(key >> shift & 15) for shift in range(60, -1, -4))


def is_stand_in(name: str) -> bool:
    return len(name) == _STAND_IN_BYTES and name[0] == "\0"


@inline
def _read_stand_in(digits: Array) -> int:
    key = i64(0)
    for digit in digits:
        key = key << 4 | i64(digit)
    return key


@kernel
def _hash_spans(text: Array, spans: Array, keys: Array) -> None:
    for at in range(len(keys)):
        start, stop = spans[at, 0], spans[at, 1]
        if stop - start == _STAND_IN_BYTES and text[start] == 0:
            keys[at] = _read_stand_in(text[start + 1 : stop])
        else:
            keys[at] = _key(text, start, stop) if stop > start else 0


@brief_kernel
def key_of(name: bytes | Array) -> int:
    return _key(name, 0, len(name))


def keys_of(text: Array, spans: Array) -> Array:
    keys = np.empty(len(spans), np.int64)
    _hash_spans(text, spans, keys)
    return keys


def as_spans(names: Any) -> tuple[Array, Array]:
    """Strings in the form that a batch holds them: a buffer, and a (start, stop) for each."""
    pieces = [name.encode() for name in names]
    sizes = np.array([len(piece) for piece in pieces], np.int32)
    stops = np.cumsum(sizes, dtype=np.int32)
    return np.frombuffer(bytearray().join(pieces), np.uint8), np.stack([stops - sizes, stops], axis=1)


@inline
def _probe(table: Array, keys: Array, key: int) -> int:
    """The place in the table that holds this key's row, or the free one where it belongs."""
    at = key & (len(table) - 1)
    while table[at] and keys[table[at]] != key:
        at = (at + 1) & (len(table) - 1)
    return at


@inline
def row_of(table: Array, keys: Array, key: int) -> int:
    return table[_probe(table, keys, key)] if key else 0


@brief_kernel
def _key_and_row(table: Array, keys: Array, name: bytes) -> tuple[int, int]:
    key = _key(name, 0, len(name))
    return key, row_of(table, keys, key)


@inline
def _fetch_ahead(table: Array, keys: Array, wanted: Array, at: int) -> None:
    last = len(wanted) - 1
    prefetch(table, wanted[min(at + 2 * _AHEAD, last)] & (len(table) - 1))
    prefetch(keys, table[wanted[min(at + _AHEAD, last)] & (len(table) - 1)])


@kernel
def _find(table: Array, keys: Array, wanted: Array, rows: Array) -> None:
    for at in range(len(wanted)):
        _fetch_ahead(table, keys, wanted, at)
        rows[at] = row_of(table, keys, wanted[at])


@kernel
def _add(table: Array, keys: Array, wanted: Array, rows: Array) -> int:
    """Returns how many of the keys it dealt with before room ran out."""
    for at in range(len(wanted)):
        _fetch_ahead(table, keys, wanted, at)
        place = _probe(table, keys, wanted[at])
        if wanted[at] and not table[place]:
            if keys[0] + 1 >= min(len(keys), len(table) // 2):
                return at
            keys[0] += 1
            keys[keys[0]] = wanted[at]
            table[place] = keys[0]
        rows[at] = table[place] if wanted[at] else 0
    return len(wanted)


@kernel
def _rebuild(table: Array, keys: Array) -> None:
    fill(table, 0)
    for row in range(1, keys[0] + 1):
        if keys[row]:
            table[_probe(table, keys, keys[row])] = row


class KeyIndex:
    """Numbers keys from 1 in order of arrival. Row 0 means unknown, and its key holds the count."""

    def __init__(self, columns: ColumnStore, name: str | None) -> None:
        self._keys = columns.column(name, np.int64, length=1) if name else columns.scratch(np.int64, length=1)
        self._table: Array | None = None

    @cached_property
    def keys(self) -> Column:
        """The keys by row. The last rows may have been erased, and the store does not keep zeros at the end."""
        self._keys.reserve(self._keys.data.item(0) + 1)
        return self._keys

    @property
    def size(self) -> int:
        """One more than the last row."""
        return self.keys.data.item(0) + 1

    def reindex(self) -> Array:
        """Makes room for more keys, and takes in any change made to them directly."""
        self.keys.reserve(self.size + self.size // 2 + 64)
        self._table = np.empty(1 << (2 * len(self.keys.data) - 1).bit_length(), np.int32)
        _rebuild(self._table, self.keys.data)
        return self._table

    @property
    def table(self) -> Array:
        return self.reindex() if self._table is None else self._table

    def row(self, name: str) -> int:
        return _key_and_row(self.table, self.keys.data, name.encode())[1]

    def key_and_row(self, name: bytes) -> tuple[int, int]:
        return _key_and_row(self.table, self.keys.data, name)

    def find(self, keys: Array) -> Array:
        rows = np.empty(len(keys), np.int32)
        _find(self.table, self.keys.data, np.ascontiguousarray(keys), rows)
        return rows

    def add(self, keys: Array) -> tuple[Array, Array]:
        """The row of each key, and the places where new keys first occur."""
        rows = np.empty(len(keys), np.int32)
        before = self.size
        done = 0
        while (done := done + _add(self.table, self.keys.data, keys[done:], rows[done:])) < len(keys):
            self.reindex()
        if self.size == before:
            return rows, rows[:0]
        return rows, np.searchsorted(np.maximum.accumulate(rows), np.arange(before, self.size, dtype=np.int32))
