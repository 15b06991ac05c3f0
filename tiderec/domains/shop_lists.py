"""What the shop's lists read of its domain."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from tiderec.compiled.jit import unchecked_kernel
from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.filters import Filters
from tiderec.models.base import Model, Resolved
from tiderec.models.purchases.due.feed import Due
from tiderec.models.purchases.similar import Similar
from tiderec.schema.feeds import DUE, SIMILAR
from tiderec.state.catalogue import Catalogue
from tiderec.state.shop import Shop

_ALL_RANKED, _MOST_RANKED = 256, 2048  # with no more items left by the filters, or one in 64, none is passed over


class ShopLists(Domain):
    shop: Shop
    catalogue: Catalogue

    @property
    @abstractmethod
    def due(self) -> Due: ...

    @cached_property
    def _similar(self) -> Similar:
        similar = Similar(self.shop, self.settings, self.model.hits)
        similar.fallback = self.models.fallback
        return similar

    @cached_property
    def filters(self) -> Filters:
        return Filters(self.catalogue)

    def _pool(self, barred: Array) -> Array | None:
        """It depends only on which items are left, so a filter that removes nothing changes nothing."""
        known = self.vocabulary.known
        pool = np.empty(min(max(_ALL_RANKED, known // 64), _MOST_RANKED), np.int32)
        return pool[:count] if (count := _list_unbarred(barred, known, pool)) >= 0 else None

    def _chosen(self, request: Resolved) -> tuple[str, Model]:
        if request.feed == DUE:
            return DUE, self.due
        return (SIMILAR, self._similar) if request.feed == SIMILAR else super()._chosen(request)

    def titles(self, rows: Sequence[int]) -> Iterable[str | None]:
        return self.catalogue.titles_of(rows)


@unchecked_kernel
def _list_unbarred(barred: Array, known: int, rows: Array) -> int:
    """Returns their number, or -1 if they do not fit."""
    count = 0
    for row in range(1, known):
        if not barred[row]:
            if count == len(rows):
                return -1
            rows[count], count = row, count + 1
    return count
