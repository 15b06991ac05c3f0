"""What the shop's lists read of its domain."""

from abc import abstractmethod
from functools import cached_property

from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.filters import Filter, Filters
from tiderec.models.base import Model
from tiderec.models.purchases.due.feed import Due
from tiderec.schema.feeds import DUE
from tiderec.state.catalogue import Catalogue
from tiderec.state.shop import Shop


class ShopLists(Domain):
    ranks_all_of_few = True

    shop: Shop
    catalogue: Catalogue

    @property
    @abstractmethod
    def due(self) -> Due: ...

    def model_of(self, feed: str) -> Model:
        """Returns a feed's model. `due` learns from events, so the domain has made its model already."""
        return self.due if feed == DUE else super().model_of(feed)

    @cached_property
    def filters(self) -> Filters:
        return Filters(self.catalogue)

    def as_ranked(self, wanted: Filter) -> Filter:
        return wanted._replace(by_product=True) if self.catalogue.has_variants else wanted

    def doubts_any(self, rows: Array) -> bool:
        return bool(self.shop.doubted.data.take(rows).any())

    def items_at(self, rows: Array) -> Array:
        return rows
