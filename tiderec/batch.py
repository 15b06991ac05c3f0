"""Events as the engine takes them: one array of fixed-size rows, and one buffer of text."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import nan

import msgspec
import numpy as np

from tiderec.events import KINDS, Event, Kind

TEXT_FIELDS = ("id", "user", "object", "label", "detail")

ROW = np.dtype(
    [
        ("time", "<i8"),  # epoch milliseconds
        ("amount", "<f4"),  # quantity, value or count; 1 if the event has none
        ("price", "<f4"),  # per unit; NaN if the event has none
        # Text is a (start, stop) span of the buffer, empty if the event has none.
        ("id", "<i4", 2),
        ("user", "<i4", 2),
        ("object", "<i4", 2),  # item, target or query
        ("label", "<i4", 2),  # category or tag
        ("detail", "<i4", 2),  # `request` and `item` events whole, as the JSON of an Event
        ("kind", "u1"),
    ],
    align=True,
)

_decode = msgspec.json.Decoder(Event).decode


@dataclass(frozen=True, slots=True)
class Batch:
    """Valid events in the order in which they take effect."""

    rows: np.ndarray  # of ROW; contiguous and writable
    text: np.ndarray  # UTF-8, as writable uint8

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Batch":
        text = bytearray()

        def span(piece: bytes) -> tuple[int, int]:
            start = len(text)
            text.extend(piece)
            return start, len(text)

        rows = []
        for event in events:
            kind = KINDS[event.type]
            amount = next((n for n in (event.quantity, event.value, event.count) if n is not None), 1.0)
            names = (event.id, event.user, event.item or event.target or event.query, event.category or event.tag)
            detail = msgspec.json.encode(event) if kind in (Kind.REQUEST, Kind.ITEM) else b""
            spans = [span((name or "").encode()) for name in names]
            rows.append((event.time, amount, nan if event.price is None else event.price, *spans, span(detail), kind))
        return cls(np.array(rows, ROW), np.frombuffer(text, np.uint8))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "Batch":
        """Some of the events. They share this batch's buffer."""
        return Batch(self.rows[which], self.text)

    def read(self, index: int, field: str) -> str:
        start, stop = self.rows[field][index].tolist()
        return str(self.text.data[start:stop], "utf-8")

    def detail(self, index: int) -> Event:
        """The `request` or `item` event at this index."""
        start, stop = self.rows["detail"][index].tolist()
        return _decode(self.text.data[start:stop])
