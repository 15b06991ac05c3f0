"""The latest follows, ratings and the like that a later event has replaced, or has added to a sum.

A sign-in or an erasure may arrive late, and be dated between two such events. They then belong to different people,
so each must still be known by itself.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record
from tiderec.state.columns import ColumnStore

CAPACITY = 1_000_000
_ENTRY = np.dtype(
    [
        ("time", "<i8"),
        ("ends", "<i8", 2),  # who did it, and to whom or what. The first is 0 in a blank entry
        ("sum_time", "<i8"),  # of the latest count in the sum that this one was added to
        ("kind", "<i4"),
        ("label", "<i4"),  # a tag
        ("amount", "<f4"),
    ]
)


class ReplacedArrays(NamedTuple):
    entries: Array  # a ring
    written: Array


class Replaced:
    """Its owner says what the kinds are, and whether the ends are keys or rows."""

    def __init__(self, columns: ColumnStore, name: str) -> None:
        self._entries = columns.column(f"{name}.replaced", _ENTRY)
        self._written = columns.column(f"{name}.replaced.written", np.int64, length=1)

    def with_room(self, count: int) -> ReplacedArrays:
        """Returns its arrays, with room for so many more entries."""
        self._entries.reserve(min(self._written.data.item(0) + count, CAPACITY))
        return ReplacedArrays(self._entries.data, self._written.data)

    @property
    def entries(self) -> Array:
        """The ring itself, so that its owner can blank entries."""
        return self._entries.data[: min(self._written.data.item(0), CAPACITY)]

    def in_order(self, is_wanted: Array) -> Array:
        """Returns a copy of some of the `entries`, in the order in which they were written."""
        places = np.flatnonzero(is_wanted)
        return self.entries[places[np.argsort((places - self._written.data.item(0)) % CAPACITY)]]


@inline
def keep(replaced: ReplacedArrays, kind: int, user: int, other: int, time: int) -> Record:
    """Writes an entry over the oldest, and returns it."""
    entry = replaced.entries[replaced.written[0] % CAPACITY]
    replaced.written[0] += 1
    entry.kind = kind
    entry.ends[0] = user
    entry.ends[1] = other
    entry.time = time
    return entry
