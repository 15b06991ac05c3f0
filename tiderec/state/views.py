"""What visitors have looked at. It is shared state of a fixed size, so a visitor who has gone costs nothing."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.state.catalogue import SALES, Catalogue, CatalogueArrays
from tiderec.state.columns import view
from tiderec.state.history import History
from tiderec.state.keys import as_spans
from tiderec.state.top_rows import TOP_ROWS, TopRows, new_top_rows
from tiderec.state.vocabulary import Vocabulary

OFTEN = 10  # views of an item, from which a reason says so


class Views:
    """The latest views of everyone, how often each item is viewed, and the ids of those who have viewed or carted."""

    def __init__(self, catalogue: Catalogue, capacity: int) -> None:
        columns = catalogue.columns
        items = catalogue.vocabulary
        self.columns = columns
        self._catalogue = catalogue
        self._capacity = capacity
        self.history = History("views", items, capacity)
        self.by_item = items.column("views", SALES), items.column("earlier-views", SALES)
        self._top = new_top_rows(columns, "views.trending"), new_top_rows(columns, "views.steady")
        self._earlier_top = columns.column("views.earlier-top", np.int32, length=2 * TOP_ROWS)
        # Ids are kept for export alone, in two generations. The older is dropped once a ring's worth has come since.
        self._visitors = [Vocabulary(columns, f"visitors.{generation}") for generation in range(2)]
        self._named = columns.column("visitors.named", np.int64, length=2)  # events in this generation; its number

    @view
    def counts(self) -> CatalogueArrays:
        """Views, counted in the way of sales."""
        trending, steady = (TopRows(rows.data, levels.data) for rows, levels in self._top)
        views, earlier = (column.data for column in self.by_item)
        top = self._earlier_top.data
        return self._catalogue.arrays._replace(
            sales=views, earlier=earlier, trending=trending, steady=steady, earlier_top=top
        )

    def name(self, text: Array, spans: Array) -> None:
        """Notes the users of views or carts that are about to be taken in."""
        named = self._named.data
        if named[0] >= self._capacity:
            named[:] = 0, 1 - named[1]
            self._visitors[named[1]].clear()
        self._visitors[named[1]].add(text, spans)
        named[0] += len(spans)

    def names(self, keys: Array) -> Array:
        """The ids of the visitors with these keys; None for one who is no longer named."""
        names = np.full(len(keys), None, object)
        for visitors in self._visitors:
            rows = visitors.index.find(keys)
            names[rows > 0] = visitors.names(rows[rows > 0].tolist())
        return names

    def add_name(self, name: str) -> None:
        """Notes a person who has been given a guest's views or carts."""
        self._visitors[self._named.data[1]].add(*as_spans([name]))

    def forget(self, name: str) -> None:
        for visitors in self._visitors:
            if row := visitors.index.row(name):
                visitors.erase(row)
