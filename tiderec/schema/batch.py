"""Events as the engine takes them: one array of fixed-size rows, and one buffer of text."""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from math import nan
from types import ModuleType

import msgspec
import numpy as np

from tiderec.errors import EventError
from tiderec.schema.events import SCHEMA, Event
from tiderec.schema.kinds import KINDS, Kind, Role
from tiderec.schema.times import END_MS

TEXT_FIELDS = ("id", "user", "object", "label", "detail")

ROW = np.dtype(
    [
        ("time", "<i8"),  # epoch milliseconds
        ("amount", "<f4"),  # quantity, value or count; if there is none, 1, or 0 for a refund
        ("price", "<f4"),  # per unit; NaN if the event has none
        # Text is a (start, stop) span of the buffer, empty if the event has none.
        ("id", "<i4", 2),
        ("user", "<i4", 2),
        ("object", "<i4", 2),  # item, target or query
        ("label", "<i4", 2),  # category or tag
        ("detail", "<i4", 2),  # the title or, for the DETAILED types, the whole Event as JSON
        ("via", "<i4"),  # set by the engine, if it has put the person in place of the id that the event came under
        ("currency", "<u2"),  # the price's code, read as a number in base 36; 0 if the event has none
        ("kind", "u1"),
        ("is_routed", "?"),  # set by the engine, if no other worker of its cluster gets the event
    ],
    align=True,
)

COLUMNS = {
    "id": ("id",),
    "user": ("user",),
    "object": ("item", "target", "query"),
    "label": ("category", "tag"),
    "amount": ("quantity", "value", "count"),
    "price": ("price",),
    "currency": ("currency",),
    "detail": ("title",),
}
"""The event fields that share each column of a row."""

DETAILED = {"merge", "catalogue"} | frozenset(
    kind
    for kind, (needed, optional) in SCHEMA.items()
    if sum(not {*needed, *optional}.isdisjoint(names) for names in COLUMNS.values()) < len(needed + optional)
)
"""The types whose fields do not each have a column. They travel whole in `detail`, and fill what columns they can."""

FORMAT = b"TRB2"
_HEADER = struct.Struct("<4sII")  # format, rows, CRC-32 of all that follows
_PACKED = np.dtype(
    [("time", "<i8"), ("amount", "<f4"), ("price", "<f4"), ("currency", "<u2"), ("kind", "u1")]
    + [(name, "<u4" if name == "detail" else "<u2") for name in TEXT_FIELDS]  # lengths in bytes
)
_STORED = {FORMAT: _PACKED, b"TRB1": np.dtype([field for field in _PACKED.descr if field[0] != "currency"])}
_OPAQUE_ROW = np.dtype((np.void, ROW.itemsize))  # NumPy copies a row that has fields one field at a time
IS_ACTION, IS_COMMAND = (np.array([kind.role is role for kind in Kind]) for role in (Role.ACTION, Role.COMMAND))
HAS_TARGET = np.array(["target" in kind.required for kind in Kind])
IS_MARK = np.array([kind in (Kind.MERGE, Kind.SIGN_OUT, Kind.ERASE) for kind in Kind])  # it changes who is who
IS_DETAILED = np.array([kind in DETAILED for kind in KINDS])
"""By the number of a kind."""

_CODES = {name: int(kind) for name, kind in KINDS.items()}
_FIELDS_OF = [
    (
        kind,
        [(name, column) for column, names in COLUMNS.items() for name in names if name in ("id", *needed, *optional)],
    )
    for kind in KINDS
    for needed, optional in [SCHEMA[kind]]
]

_NEEDED = np.array(
    [
        [*(not set(COLUMNS[field]).isdisjoint(SCHEMA[kind][0]) for field in TEXT_FIELDS[:-1]), kind in DETAILED]
        for kind in KINDS
    ]
)

_decode = msgspec.json.Decoder(Event).decode
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Batch:
    """Valid events in the order in which they take effect."""

    rows: np.ndarray  # of ROW; contiguous and writable
    text: np.ndarray  # UTF-8, as writable uint8

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Batch":
        events = list(events)
        rows = np.zeros(len(events), ROW)
        rows["time"] = [e.time for e in events]
        rows["kind"] = [_CODES[e.type] for e in events]
        rows["amount"] = [e.quantity or e.count or (e.type != "refund" if e.value is None else e.value) for e in events]
        rows["price"] = [nan if e.price is None else e.price for e in events]
        rows["currency"] = [int(e.currency, 36) if e.currency else 0 for e in events]
        pieces = [e.id or "" for e in events]
        pieces += [e.user or "" for e in events]
        pieces += [e.item or e.target or e.query or "" for e in events]
        pieces += [label if type(label := e.category or e.tag) is str else "" for e in events]
        pieces += [_encode(e).decode() if e.type in DETAILED else e.title or "" for e in events]
        joined = "".join(pieces)
        lengths = map(len, pieces if joined.isascii() else map(str.encode, pieces))
        _lay_out(rows, np.fromiter(lengths, np.int32, len(pieces)))
        return cls(rows, np.frombuffer(bytearray(joined, "utf-8"), np.uint8))

    @classmethod
    def concat(cls, batches: Iterable["Batch"]) -> "Batch":
        """The events of all the batches, with only the text that they use."""
        parts = [batch._compact() for batch in batches]
        rows = np.concatenate([np.zeros(0, _OPAQUE_ROW), *(part.rows.view(_OPAQUE_ROW) for part in parts)]).view(ROW)
        first = offset = 0
        for part in parts:
            _spans(rows)[first : first + len(part)] += offset
            first += len(part)
            offset += len(part.text)
        return cls(rows, np.concatenate([np.zeros(0, np.uint8), *(part.text for part in parts)]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "Batch":
        """Some of the events. They share this batch's buffer."""
        return Batch(self.rows[which], self.text)

    def have_ids(self) -> np.ndarray:
        """Marks the events that have an id."""
        return self.rows["id"][:, 1] > self.rows["id"][:, 0]

    def read(self, index: int, field: str) -> str:
        start, stop = self.rows[field][index].tolist()
        return str(self.text.data[start:stop], "utf-8")

    def detail(self, index: int) -> Event:
        """The event at this index, which is of a DETAILED type."""
        start, stop = self.rows["detail"][index].tolist()
        return _decode(self.text.data[start:stop])

    def events(self) -> list[Event]:
        """The events again. An amount that was left out comes back as 1, except in a refund."""
        text = self.text.data
        columns: dict[str, list] = {
            field: [str(text[start:stop], "utf-8") or None for start, stop in self.rows[field].tolist()]
            for field in TEXT_FIELDS
        }
        for field in ("amount", "price"):
            # By way of text, so that 2.55 does not come back as 2.549999952316284.
            values, places = np.unique(self.rows[field], return_inverse=True)
            numbers = [None if digits == "nan" else float(digits) for digits in values.astype(str)]
            columns[field] = [numbers[place] for place in places.tolist()]
        codes = {number: currency_code(number) for number in np.unique(self.rows["currency"]).tolist()}
        columns["currency"] = [codes[number] for number in self.rows["currency"].tolist()]
        events = []
        for index, (code, time) in enumerate(self.rows[["kind", "time"]].tolist()):
            kind, fields = _FIELDS_OF[code]
            if kind in DETAILED:
                events.append(self.detail(index))
            else:
                events.append(Event(kind, time, **{name: columns[column][index] for name, column in fields}))
                events[-1].quantity = events[-1].quantity or None
        return events

    def to_bytes(self) -> bytes:
        """A header, then numbers and text lengths by row, then the text by field. Equal events give equal bytes."""
        packed = np.empty(len(self), _PACKED)
        for field in _PACKED.names or ():
            column = self.rows[field]
            packed[field] = column[:, 1] - column[:, 0] if field in TEXT_FIELDS else column
        body = packed.tobytes() + self._compact().text.tobytes()
        return _HEADER.pack(FORMAT, len(self), zlib.crc32(body)) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "Batch":
        """Undoes `to_bytes`. Kernels do not check bounds, so nothing damaged gets past here."""
        if len(data) < _HEADER.size or (stored := _STORED.get(bytes(data[:4]))) is None:
            raise EventError(f"not a batch of events in format {FORMAT.decode()}", "bad_batch")
        _, count, checksum = _HEADER.unpack_from(data)
        body = memoryview(data)[_HEADER.size :]
        if zlib.crc32(body) != checksum or count * stored.itemsize > len(body):
            raise EventError("a batch of events is damaged", "bad_batch")
        packed = np.frombuffer(body, stored, count)
        text = np.frombuffer(body, np.uint8, offset=packed.nbytes).copy()
        if stored is not _PACKED:
            older = packed
            packed = np.zeros(count, _PACKED)
            packed[list(stored.names or ())] = older
        batch = cls(rows := np.zeros(count, ROW), text)
        if not (_kernels().unpack_rows(packed, text, _NEEDED, END_MS, rows, _spans(rows)) and batch._has_valid_text()):
            raise EventError("a batch of events is malformed", "bad_batch")
        return batch

    def _has_valid_text(self) -> bool:
        try:
            str(self.text.data, "utf-8")
            for index in np.flatnonzero(IS_DETAILED.take(self.rows["kind"])).tolist():
                self.detail(index)
        except (ValueError, msgspec.DecodeError):
            return False
        return True

    def _compact(self) -> "Batch":
        spans = _spans(rows := self.rows.view(_OPAQUE_ROW).copy().view(ROW))
        text = np.empty(_kernels().measure_text(spans), np.uint8)
        _kernels().gather_text(spans, self.text, text)
        return Batch(rows, text)


def counts_by_kind(batch: Batch) -> dict[int, int]:
    """How many events the batch has of each kind that it has any of."""
    return {kind: count for kind, count in enumerate(np.bincount(batch.rows["kind"]).tolist()) if count}


def currency_code(number: int) -> str | None:
    """The letters that a row's `currency` stands for."""
    return np.base_repr(number, 36) if number else None


def _kernels() -> ModuleType:
    """Imports the kernels late, so that a program that only reads or sends events does not wait for Numba."""
    from tiderec.schema import packing

    return packing


def _spans(rows: np.ndarray) -> np.ndarray:
    """Each row's spans, as one line of starts and stops."""
    first = ROW.fields[TEXT_FIELDS[0]][1] // 4  # type: ignore[index]
    return rows.view((np.int32, ROW.itemsize // 4))[:, first : first + 2 * len(TEXT_FIELDS)]


def _lay_out(rows: np.ndarray, lengths: np.ndarray) -> None:
    """Sets the spans for text that lies end to end, field after field."""
    spans = np.empty((len(lengths), 2), np.int32)
    spans[:, 1] = lengths.cumsum()
    spans[:, 0] = spans[:, 1] - lengths
    for field, column in zip(TEXT_FIELDS, spans.reshape(len(TEXT_FIELDS), -1, 2), strict=True):
        rows[field] = column
