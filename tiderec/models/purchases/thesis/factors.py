"""What the thesis's product models share: groups, the features of the shopper who asks, and reasons."""

from abc import abstractmethod

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array
from tiderec.models.base import Arrays, Group, Resolved
from tiderec.models.groups.blocks import GroupFactors
from tiderec.models.groups.config import FactorConfig
from tiderec.models.groups.mixture import Mixture
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.intervals import count_intervals
from tiderec.models.purchases.thesis.features import FeatureArrays, FeatureCache
from tiderec.models.purchases.thesis.reasons import reasons_for
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.baskets import closing_slots, has_basket_to_teach
from tiderec.state.columns import Column
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop, ShopArrays
from tiderec.state.shoppers import Span, numbers_of


def plain_config(base: str, settings: Settings) -> FactorConfig:
    options = settings.purchases
    return FactorConfig(base, options.factors, options.confidence, options.regularization, settings.seed)


class FactorModel(PurchaseModel):
    """A product model with latent factors.

    `propose` reads the shopper into the feature cache, where `score` and `explain` find them.
    """

    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord, extras: int = 0) -> None:
        super().__init__(shop, settings, hits)
        config = self.config(settings)
        options = settings.purchases
        self.labels = shop.catalogue.categories if options.taxonomy else self.items
        self.mixture = Mixture(self.labels, config, extras)
        has_lifts = config.groups_per_item > 0 and options.grouping == "lda"
        self.features = FeatureCache(shop, self.labels, options, config.groups, config.base == "pimf", has_lifts)
        self.memberships = shop.cache.reserve("memberships", config.groups)
        self.own = shop.cache.reserve("taste", 1 + config.factors if extras else 0)

    @classmethod
    @abstractmethod
    def config(cls, settings: Settings) -> FactorConfig: ...

    @abstractmethod
    def item_factors(self) -> GroupFactors:
        """Returns the factors by which reasons judge two items to be alike."""

    def make_room(self) -> None:
        self.features.intervals.make_room()

    def counted_columns(self) -> tuple[Column, ...]:
        return self.features.intervals.saved if self.features.arrays.reads_intervals else ()

    def describe(self, slot: int) -> dict[str, list[float]]:
        numbers = self.shop.cache.numbers.data[slot]
        return {"groups": numbers[slice(*self.memberships)].tolist(), "factors": numbers[slice(*self.own)].tolist()}

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        config = self.mixture.config
        vectors = (self.item_factors(), config.factors)
        is_timed = config.base == "pimf"
        return reasons_for(self.shop, self.features.arrays, vectors, is_timed, request, rows.take(best))

    def history(self, most: int | None = None) -> Arrays:
        """The latest purchases, as `corpus_of` takes them."""
        inputs = {"history": self.shop.history.copy(most)}
        if self.labels is not self.items:
            inputs["labels"] = self.shop.catalogue.category.data[: self.items.known].copy()
        return inputs

    def groups(self) -> list[Group]:
        groups = self.mixture.topics.groups()
        if self.labels is self.items:
            return groups
        catalogue = self.shop.catalogue
        known = self.items.known
        categories = catalogue.category.data[:known]
        sold = catalogue.sales.data["total"][:known] + 1
        shares = sold / np.bincount(categories, sold)[categories]  # of each item in its category
        return [one._replace(chances=one.chances[categories] * shares) for one in groups]


@inline
def count_closing(shop: ShopArrays, features: FeatureArrays, memberships: Span) -> None:
    """Counts the closing baskets' intervals. It comes after training, so that none is trained on with its own."""
    for slot in closing_slots(shop):
        if features.reads_intervals and has_basket_to_teach(shop, slot):
            count_intervals(shop, features.intervals, slot, numbers_of(shop.shoppers, slot, memberships))
