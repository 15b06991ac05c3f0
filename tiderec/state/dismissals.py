"""The items and accounts that each person never wants suggested. Every worker holds all of them."""

from collections.abc import Iterator

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.events import Event
from tiderec.state.columns import ColumnStore
from tiderec.state.keys import as_spans, key_of
from tiderec.state.ragged import SPAN, Ragged
from tiderec.state.vocabulary import Vocabulary

DISMISSAL = np.dtype([("key", "<i8"), ("time", "<i8"), ("item", "<i4"), ("via", "<i4"), ("is_lifted", "<i4")])
"""An account has no `item`. It goes by its key alone, so that nothing of it is left here once it is erased.

One that `is_lifted` is an `undismiss`. The latest about an item or an account holds, and at one instant the lifting.
"""


class Dismissals:
    """Items have rows of their own here, since dismissing one does not put it in the catalogue."""

    def __init__(self, columns: ColumnStore) -> None:
        self._users = Vocabulary(columns, "dismissers")
        self.items = Vocabulary(columns, "dismissed")
        self._lists = Ragged(self._users.column("lists", SPAN), columns.column("dismissals", DISMISSAL))

    def __bool__(self) -> bool:
        return self._users.index.size > 1

    def __len__(self) -> int:
        return int(self._lists.spans.data["size"].sum())

    def add(self, user: str, via: int, event: Event) -> None:
        item = self.items.add(*as_spans([event.item or ""])).item()
        key = key_of((event.item or event.target or "").encode())
        self.extend(user, np.array([(key, event.time, item, via, event.type == "undismiss")], DISMISSAL))

    def extend(self, user: str, dismissals: Array) -> None:
        """Gives a user further dismissals. Their list stays in order of time, and holds none twice."""
        rows = self._users.add(*as_spans([user]))
        row = rows.item()
        joined = np.unique(np.concatenate([self._lists[row], dismissals]))
        self._lists.make_room(rows, np.array([len(dismissals)]))
        self._lists.spans.data["size"][row] = len(joined)
        self._lists[row][:] = joined[np.lexsort((joined["is_lifted"], joined["time"]))]

    def of(self, user: str) -> Array:
        return self._lists[self._users.index.row(user)]

    def everyone(self) -> Iterator[str]:
        return map(self._users.name, np.flatnonzero(self._lists.spans.data["size"]).tolist())

    def keep(self, user: str, is_kept: Array) -> None:
        """Drops the user's other dismissals and, with the last of them, their id."""
        if row := self._users.index.row(user):
            self._lists.keep(row, is_kept)
            if not is_kept.any():
                self._users.erase(row)

    def forget_unused_items(self) -> None:
        """Blanks the ids of the items that nobody has dismissed any longer."""
        named = np.flatnonzero(self.items.keys[1 : self.items.index.size]) + 1
        for item in np.setdiff1d(named, self._lists.cells.data["item"]).tolist():
            self.items.erase(item)
