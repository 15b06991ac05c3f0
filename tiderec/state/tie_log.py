"""The follows, ratings and the like of people who have any from a guest's id, each as it was sent.

In the graph and the matrices a later event replaces an earlier one, so what a guest did cannot be picked out of them
again. From their first such event a person is therefore logged, and can be built anew from the log.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.events import Event
from tiderec.schema.kinds import KINDS, Kind
from tiderec.state.columns import ColumnStore
from tiderec.state.keys import KeyIndex, as_spans
from tiderec.state.vocabulary import Vocabulary

IS_TIE = np.array([kind.family not in (None, "products") for kind in Kind])

_ENTRY = np.dtype(
    [
        ("time", "<i8"),
        ("people", "<i8", 2),  # the keys of those who have it: as its user, and as its target or 0
        ("words", "<i4", 3),  # its user; its item, target or query; its tag
        ("amount", "<f4"),  # its value or count, or whether the account is available
        ("kind", "<i4"),
    ]
)


class TieLog:
    def __init__(self, columns: ColumnStore) -> None:
        self._logged = KeyIndex(columns, "ties.people")
        self._words = Vocabulary(columns, "ties.words")
        self._count = columns.column("ties.count", np.int64, length=1).data
        self._entries = columns.column("ties.entries", _ENTRY, length=self._count.item(0))

    def __bool__(self) -> bool:
        return self._logged.size > 1

    def is_logged(self, keys: Array) -> Array:
        return self._logged.find(keys) > 0

    def begin(self, person: int) -> None:
        self._logged.add(np.array([person]))

    def end(self, person: int) -> None:
        if row := self._logged.find(np.array([person])).item():
            self._logged.keys.data[row] = 0

    def append(self, events: list[Event], people: Array) -> None:
        entries = np.zeros(len(events), _ENTRY)
        words = [word or "" for one in events for word in (one.user, one.item or one.target or one.query, one.tag)]
        entries["words"] = self._words.add(*as_spans(words)).reshape(-1, 3)
        entries["time"] = [event.time for event in events]
        entries["kind"] = [KINDS[event.type] for event in events]
        entries["amount"] = [_amount_of(event) for event in events]
        entries["people"] = people
        start = self._count.item(0)
        self._count[0] += len(entries)
        self._entries.reserve(start + len(entries))
        self._entries.data[start : start + len(entries)] = entries

    def places_of(self, person: int) -> Array:
        people = self._entries.data["people"]
        return np.flatnonzero((people[:, 0] == person) | (people[:, 1] == person))

    def people_at(self, places: Array) -> Array:
        return self._entries.data["people"][places]

    def events_at(self, places: Iterable[int]) -> Iterator[Event]:
        for place in places:
            time, _, words, amount, number = self._entries.data[place].item()
            user, thing, tag = self._words.names(words.tolist())
            kind = Kind(number)
            amount = float(f"{amount:.7g}")
            values: dict[str, Any] = dict.fromkeys(("item", "target", "query"), thing) | {"user": user, "tag": tag}
            values |= {"value": amount, "count": amount, "available": bool(amount)}
            yield Event(kind.name.lower(), time, **{name: values[name] for name in kind.required + kind.optional})

    def everything(self) -> Iterator[Event]:
        return self.events_at(np.flatnonzero(self._entries.data["kind"]).tolist())

    def blank(self, places: Array) -> None:
        self._entries.data[places] = 0

    def forget_unused_words(self) -> None:
        named = np.flatnonzero(self._words.keys[1 : self._words.index.size]) + 1
        for word in np.setdiff1d(named, self._entries.data["words"]).tolist():
            self._words.erase(word)


def _amount_of(event: Event) -> float:
    given = (amount for amount in (event.available, event.value, event.count) if amount is not None)
    return float(next(given, 1.0))
