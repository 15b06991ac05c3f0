"""What the ranker learns, and its workspaces. Its lists are made by the kernel in `tiderec/lists/ranked.py`."""

from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from tiderec.compiled.numerics import Array
from tiderec.compiled.observers import Hook
from tiderec.models.base import Arrays, Group
from tiderec.models.groups.documents import Documents
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.intervals import IntervalTables
from tiderec.models.purchases.ranker.embedding_steps import EmbeddingStepsOwner
from tiderec.models.purchases.ranker.embeddings import EmbeddingColumns
from tiderec.models.purchases.ranker.groups import ShopperGroups
from tiderec.models.purchases.ranker.item_features import CATEGORY_TOP, HISTOGRAM, TERM_SALES
from tiderec.models.purchases.ranker.last_layer import new_last_layer
from tiderec.models.purchases.ranker.lessons import observe_with_lessons
from tiderec.models.purchases.ranker.links import MAX_SOURCES
from tiderec.models.purchases.ranker.recounts import count_by_catalogue
from tiderec.models.purchases.ranker.signals import SIGNALS
from tiderec.models.purchases.ranker.training import Trainer, new_trainer
from tiderec.models.purchases.ranker.workspace import WorkspaceOwner
from tiderec.models.ranking.learner import new_learner
from tiderec.models.ranking.network import new_network
from tiderec.schema.settings import Settings
from tiderec.state.columns import Column, view
from tiderec.state.history import by_shopper
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop

_REFITTED = 500_000  # of the latest purchases


class Ranker(PurchaseModel):
    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits)
        columns = self.columns
        categories = shop.catalogue.categories
        rules = settings.purchases
        declared = len(columns.by_name)
        net = new_network(columns, "product-ranker", SIGNALS, settings.ranker.without_product_signals)
        self._learner = new_learner(columns, "product-ranker", SIGNALS, net)
        self._weights = tuple(columns.by_name.values())[declared:]
        self._shelves = categories.column("shelves", CATEGORY_TOP)
        self._term_sales = columns.column("product-ranker.term-sales", TERM_SALES)
        paired = replace(rules, lookback=min(rules.lookback, MAX_SOURCES))  # a list reads no more
        self._intervals = IntervalTables(shop, paired)
        self._groups = ShopperGroups(shop, rules.groups)
        embeddings = EmbeddingColumns(shop)
        rhythms = self._rhythms = self.items.column("rhythms", HISTOGRAM)
        self._embedding_steps = EmbeddingStepsOwner(embeddings)
        self._by_item = rhythms, *embeddings.saved, *self._embedding_steps.saved
        self._memberships = shop.cache.reserve("memberships", rules.groups)
        learned = (
            rhythms,
            self._shelves,
            self._groups.lifts,
            columns.random("product-ranker.random"),
            self._term_sales,
        )
        layer = new_last_layer(columns)
        self._new_workspace = partial(
            WorkspaceOwner, shop, rules, net, self._intervals.items, learned, embeddings, self._memberships, layer
        )
        self._workspaces: list[WorkspaceOwner] = []
        self._term_sales.reserve(shop.content.term_count)
        self._embedding_steps.make_room(shop.content.term_count)

    def workspace(self, number: int) -> WorkspaceOwner:
        """Lists that are made at the same time each have their own. Training uses the first."""
        while len(self._workspaces) <= number:
            self._workspaces.append(self._new_workspace())
        return self._workspaces[number]

    def observer(self) -> tuple[Hook, Any]:
        return observe_with_lessons, self._trainer

    @view
    def _trainer(self) -> Trainer:
        effort = float(self.settings.ranker.effort)
        return new_trainer(
            self.workspace(0).work,
            self._intervals.arrays,
            self.hits.hits,
            self._learner,
            self._embedding_steps.arrays,
            effort,
            self.shop.share,
        )

    def make_room(self) -> None:
        self._intervals.make_room()
        self._term_sales.reserve(self.shop.content.term_count)
        self._embedding_steps.make_room(self.shop.content.term_count)

    def counted_columns(self) -> tuple[Column, ...]:
        return self._intervals.items.saved

    def catalogue_columns(self) -> tuple[Column, ...]:
        return *self._weights, *self._by_item, *self.counted_columns()

    def count_again(self) -> None:
        count_by_catalogue(self.shop, self._rhythms.data, self._shelves.data, self._term_sales.data)

    def describe(self, slot: int) -> dict[str, list[float]]:
        return {"groups": self.shop.cache.numbers.data[slot, slice(*self._memberships)].tolist(), "factors": []}

    def refit_inputs(self) -> Arrays:
        lifts = self._groups.lifts.data[: self.items.known].copy()
        return {"history": self.shop.history.copy(_REFITTED), "lifts": lifts}

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        return ShopperGroups.fit(_documents(inputs["history"]), inputs["lifts"], settings.seed)

    def load_fitted(self, fitted: Arrays) -> None:
        self._groups.load_fitted(fitted)

    def groups(self) -> list[Group]:
        return self._groups.describe()


def _documents(history: Array) -> Documents:
    histories = by_shopper(history)
    return Documents(histories.starts, np.ascontiguousarray(histories.lines["item"]))
