"""What the lists of `ratings` and `sites` read of their domains."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import top
from tiderec.domains.base import Domain
from tiderec.domains.filters import Filters
from tiderec.domains.purchases import Purchases
from tiderec.models.base import NO_ROWS, Model, Resolved
from tiderec.models.social.similar import RatedAlike
from tiderec.schema.events import Request
from tiderec.schema.feeds import SIMILAR
from tiderec.state.catalogue import Catalogue
from tiderec.state.columns import ColumnStore
from tiderec.state.feedback import Feedback
from tiderec.state.relations import BY_OTHER
from tiderec.state.store import MemoryStore


class FeedbackLists(Domain):
    feedback: Feedback
    _catalogue_rows = (0, 0), NO_ROWS  # of its own rows, for these sizes of the two vocabularies

    @cached_property
    def _similar(self) -> RatedAlike:
        return RatedAlike(self.feedback, self.settings, self.model.hits)

    def _chosen(self, request: Resolved) -> tuple[str, Model]:
        return (SIMILAR, self._similar) if request.feed == SIMILAR else super()._chosen(request)

    @property
    def filters(self) -> Filters:
        shop = self.others.get(Purchases.family)
        return shop.filters if isinstance(shop, Purchases) else self._empty_filters

    @cached_property
    def _empty_filters(self) -> Filters:
        return Filters(Catalogue(ColumnStore(MemoryStore(), 0)))

    def _by_row(self, by_catalogue_row: Array) -> Array:
        items, size = self.filters.catalogue.vocabulary.index, self.vocabulary.index.size
        if not by_catalogue_row.any():
            return np.zeros(size, by_catalogue_row.dtype)
        if self._catalogue_rows[0] != (size, items.size):
            self._catalogue_rows = (size, items.size), items.find(np.append(0, self.vocabulary.keys[1:size]))
        return by_catalogue_row.take(self._catalogue_rows[1])

    def titles(self, rows: Sequence[int]) -> Iterable[str | None]:
        catalogue = self.filters.catalogue
        return catalogue.titles_of(catalogue.vocabulary.index.find(self.vocabulary.keys[list(rows)]).tolist())

    def popular(self, request: Request) -> list[str]:
        """The models serve strangers too, so none of them ranks by popularity."""
        resolved = self._resolve(request)[0]._replace(user=self.model.locate(request.user))
        leaders = self.feedback.arrays.top.rows
        rows = self.model.allowed(resolved, np.sort(leaders[leaders > 0]))
        crowds = self.feedback.values.heads(BY_OTHER)["count"][rows].astype(np.float32)
        return self.vocabulary.names(rows[top(crowds, resolved.k)].tolist())
