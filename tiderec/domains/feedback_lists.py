"""What the lists of `ratings` and `sites` read of their domains."""

from functools import cached_property

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import top
from tiderec.domains.base import Domain
from tiderec.domains.filters import NO_FILTER, Filters
from tiderec.domains.purchases import Purchases
from tiderec.models.base import NO_ROWS, Resolved
from tiderec.state.catalogue import Catalogue
from tiderec.state.columns import ColumnStore
from tiderec.state.feedback import Feedback
from tiderec.state.relations import BY_OTHER
from tiderec.state.store import MemoryStore


class FeedbackLists(Domain):
    feedback: Feedback
    _catalogue_rows = (0, 0), NO_ROWS  # of its own rows, for these sizes of the two vocabularies

    @property
    def filters(self) -> Filters:
        shop = self.others.get(Purchases.family)
        return shop.filters if isinstance(shop, Purchases) else self._empty_filters

    @cached_property
    def _empty_filters(self) -> Filters:
        return Filters(Catalogue(ColumnStore(MemoryStore(), 0)))

    def _items_by_row(self) -> Array:
        items = self.filters.catalogue.vocabulary.index
        size = self.vocabulary.index.size
        if self._catalogue_rows[0] != (size, items.size):
            self._catalogue_rows = (size, items.size), items.find(np.append(0, self.vocabulary.keys[1:size]))
        return self._catalogue_rows[1]

    def by_row(self, by_item: Array) -> Array:
        if not by_item.any():
            return np.zeros(self.vocabulary.index.size, by_item.dtype)
        return by_item.take(self._items_by_row())

    def items_at(self, rows: Array) -> Array:
        return self.filters.catalogue.vocabulary.index.find(self.vocabulary.keys[rows] * (rows > 0))

    def popular(self, user: str, time: int, k: int) -> list[str]:
        """Returns the most popular items for a user. The models serve strangers too, so none of them does this."""
        request = Resolved(self.family, time, k, self.barred(NO_FILTER), user=self.model.locate(user))
        leaders = self.feedback.arrays.top.rows
        rows = self.model.allowed(request, np.sort(leaders[leaders > 0]))
        crowds = self.feedback.values.heads(BY_OTHER)["count"][rows].astype(np.float32)
        return self.vocabulary.names(rows[top(crowds, k)].tolist())
