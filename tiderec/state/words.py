"""Titles and categories. An order line may give one that is personal, such as an engraving, so each has its givers."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.state.statements import FROM_CATALOGUE, FROM_LINE, GIVERS, PUBLIC, WordArrays
from tiderec.state.vocabulary import Vocabulary


class Words:
    """Owns a `WordArrays`."""

    def __init__(self, field: str, names: Vocabulary, items: Vocabulary) -> None:
        self.field = field
        self.names = names
        self.of_item = items.column(field, np.int32)
        self.spare = items.column(f"spare-{field}", np.int32)
        self.givers = names.column("givers", np.int64, (GIVERS,))

    @property
    def arrays(self) -> WordArrays:
        return WordArrays(self.of_item.data, self.spare.data, self.names.keys, self.givers.data)

    def withdraw(self, user: int, last_named: Array) -> Array:
        """Strikes a user from the givers, and returns the rows that nobody else has given.

        Formats 1 and 2 noted no givers. There, the user is taken to have given those of the items in `last_named`.
        """
        givers = self.givers.data
        unowned = self.of_item.data[last_named]
        unowned = unowned[(unowned > 0) & (givers[unowned, 0] == 0)]
        theirs = np.flatnonzero((givers == user).any(axis=1) & (givers[:, 0] != PUBLIC))
        for row in theirs.tolist():
            others = [giver for giver in givers[row].tolist() if giver != user]
            givers[row] = [*others, 0]
        return np.union1d(theirs[givers[theirs, 0] == 0], unowned)

    def take_from_items(self, rows: Array, stamps: Array) -> Array:
        """Gives each item that has one of these rows from an order line its spare instead. Returns those items."""
        size = len(stamps)
        of_item = self.of_item.data[:size]
        spare = self.spare.data[:size]
        spare[np.isin(spare, rows)] = 0
        is_from_line = (stamps[self.field] > 0) & (stamps[self.field] < FROM_CATALOGUE)
        items = np.flatnonzero(np.isin(of_item, rows) & is_from_line)
        of_item[items] = spare[items]
        spare[items] = 0
        stamps[self.field][items] = FROM_LINE * (of_item[items] > 0)
        return items
