"""A shopper's record as it is stored.

    header | head | the models' numbers | the size of each list | the lists' lines, end to end

The header names the numbers, so a record can be read whichever models have come or gone since it was written.
"""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.state.store import FORMAT


class ItemList(IntEnum):
    """A record's lists of lines, each in time order."""

    PURCHASES = 0
    REFUNDS = 1  # each is followed by what it took: see `refunds`


class Role(IntEnum):
    """What a line is. Only the list of refunds has any but purchases."""

    PURCHASE = 0
    REFUND = 1
    PART = 2  # of a purchase, that a refund has taken


LISTS = len(ItemList)
_LINE_FIELDS = [
    ("time", "<i8"),
    ("quantity", "<f4"),
    ("price", "<f4"),
    ("weight", "<f4"),  # what the line added to the item's popularity
    ("via", "<i4"),  # the id that it came under, by its number among the sign-ins; 0 for the shopper's own
]
LINE = np.dtype([*_LINE_FIELDS, ("item", "<i4"), ("variant", "<i4"), ("role", "u1")])  # see `variants`
STORED_LINE = np.dtype([*_LINE_FIELDS, ("item", "<i8"), ("role", "u1")])  # the variant's key, which any worker can read
HEAD = np.dtype(
    [
        ("purchases", "<i8"),  # ever, less refunds
        ("basket_time", "<i8"),  # of the latest line to arrive
        ("basket_lines", "<i4"),  # how many lines of that instant are open, and so not yet learned from
        ("older", "<i4"),  # the purchases start with this many cells that each sum up an item's lines beyond the limit
        ("is_open", "<i4"),
        ("is_muted", "<i4"),  # whether their latest basket teaches nothing shared: see `influence`
        ("refund_time", "<i8"),  # of the latest
    ]
)
_PAIR = struct.Struct("<ii")  # first the count of sections and minus the format; then each section's tag and width


class Parts(NamedTuple):
    """A record taken apart."""

    head: Array
    sections: dict[int, Array]  # the models' numbers, by tag
    sizes: Array  # of the lists
    lines: Array


def tag_of(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


def format_of(record: bytes) -> int:
    return -_PAIR.unpack_from(record)[1]


def take_apart(record: bytes, line: np.dtype = STORED_LINE, head_type: np.dtype = HEAD) -> Parts:
    at = _PAIR.size * (1 + _PAIR.unpack_from(record)[0])
    widths = _PAIR.iter_unpack(record[_PAIR.size : at])
    head = np.frombuffer(record, head_type, 1, at)
    at += head_type.itemsize
    sections = {}
    for tag, width in widths:
        sections[tag] = np.frombuffer(record, np.float32, width, at)
        at += 4 * width
    sizes = np.frombuffer(record, np.int32, LISTS, at)
    return Parts(head, sections, sizes, np.frombuffer(record, line, offset=at + sizes.nbytes))


def put_together(parts: Parts) -> bytes:
    header = _header({tag: len(numbers) for tag, numbers in parts.sections.items()})
    return header + b"".join(one.tobytes() for one in (parts.head, *parts.sections.values(), parts.sizes, parts.lines))


def _header(widths: dict[int, int]) -> bytes:
    return _PAIR.pack(len(widths), -FORMAT) + b"".join(_PAIR.pack(*section) for section in widths.items())


class RecordLayout:
    """Where the numbers of today's models lie in a record."""

    def __init__(self) -> None:
        self._sections: dict[int, tuple[int, int]] = {}  # by tag: where its numbers start and stop
        self.width = 0
        self._describe()

    def add(self, name: str, width: int) -> tuple[int, int]:
        self._sections[tag_of(name)] = span = self.width, self.width + width
        self.width += width
        self._describe()
        return span

    def _describe(self) -> None:
        self.header = _header({tag: stop - start for tag, (start, stop) in self._sections.items()})
        self.front = np.dtype([("head", HEAD), ("numbers", "<f4", (self.width,)), ("sizes", "<i4", (LISTS,))])

    def size_of(self, record: bytes, which: ItemList) -> int:
        """How many lines a record has in this list."""
        return struct.unpack_from("<i", self.body(record), self.front.itemsize - 4 * (LISTS - which))[0]

    def body(self, record: bytes | memoryview) -> bytes | memoryview:
        """What follows a record's header, in this layout."""
        if record[: len(self.header)] == self.header:
            return record[len(self.header) :]
        parts = take_apart(bytes(record))
        front = np.zeros(1, self.front)
        front["head"] = parts.head
        front["sizes"] = parts.sizes
        for tag, (start, stop) in self._sections.items():
            if len(parts.sections.get(tag, ())) == stop - start > 0:
                front["numbers"][0, start:stop] = parts.sections[tag]
        return front.tobytes() + parts.lines.tobytes()
