"""IF-MF and BPR-MF as product models."""

from typing import Any, NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, below, copy
from tiderec.compiled.observers import Hook
from tiderec.models.base import Arrays, Resolved
from tiderec.models.factors.preference import Preferences, Solver, learn_choices, train
from tiderec.models.groups.blocks import GroupFactors
from tiderec.models.groups.mixture import MixtureArrays
from tiderec.models.groups.refit import fit_mixture
from tiderec.models.groups.topics import TopicArrays
from tiderec.models.purchases.thesis.corpus import corpus_of
from tiderec.models.purchases.thesis.factors import FactorModel, count_closing
from tiderec.models.purchases.thesis.features import FeatureArrays
from tiderec.models.purchases.thesis.timing import read_asker
from tiderec.schema.settings import Settings
from tiderec.state.baskets import closing_slots, has_basket_to_teach
from tiderec.state.hits import HitRecord, Hits
from tiderec.state.shop import MAX_BASKET_LINES, Shop, ShopArrays
from tiderec.state.shoppers import Span, numbers_of, open_basket
from tiderec.state.top_rows import TOP_ROWS

_LEARNED_FROM = 128  # of a shopper's latest lines, that stand for them when a basket is learned
_GROUPED_BY = 256  # and that give their groups when they ask


class PreferenceArrays(NamedTuple):
    mixture: MixtureArrays
    solver: Solver
    features: FeatureArrays
    memberships: Span
    hits: Hits
    sold: Array
    rows: Array  # scratch


class PreferenceModel(FactorModel):
    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits)
        self._base = Preferences(self.mixture)
        self._rows = np.zeros(_LEARNED_FROM + MAX_BASKET_LINES, np.int32)
        self._bought = np.zeros(0, np.int32)

    def item_factors(self) -> GroupFactors:
        return self.mixture.arrays.blocks

    def observer(self) -> tuple[Hook, Any]:
        arrays = (self.mixture.arrays, self._base.solver, self.features.arrays)
        sold = self.shop.catalogue.sales.data
        return _observe, PreferenceArrays(*arrays, self.memberships, self.hits.hits, sold["total"], self._rows)

    def propose(self, request: Resolved) -> None:
        count = _read(self.shop.arrays, self.features.arrays, self.mixture.topics.arrays, request.user, request.time)
        older = self.shop.cache.heads.data["older"][request.user]
        self._bought = self.shop.cache.lines(request.user)["item"][older : older + count].copy()

    def score(self, request: Resolved, rows: Array) -> Array:
        memberships = self.mixture.topics.memberships(self._bought[-_GROUPED_BY:])
        shares = self.mixture.shares(memberships, rows, self.features.arrays.lifts)
        values = self._base.values(self._bought, memberships, rows, shares)
        return self.mixture.combine(shares, values, self.shop.catalogue.sales.data["total"], rows)

    def refit_inputs(self) -> Arrays:
        return self.history() | self.mixture.inputs()

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        config = cls.config(settings)
        return fit_mixture(corpus_of(inputs, settings.purchases, config), inputs, config, train)

    def load_fitted(self, fitted: Arrays) -> None:
        self.mixture.load_fitted(fitted)


@kernel
def _read(shop: ShopArrays, features: FeatureArrays, topics: TopicArrays, slot: int, time: int) -> int:
    return read_asker(shop, features, topics, slot, time)


@inline
def _observe(shop: ShopArrays, epoch: int, model: PreferenceArrays) -> None:
    solver = model.solver
    rows = model.rows
    for slot in closing_slots(shop):
        if not has_basket_to_teach(shop, slot):
            continue
        earlier, basket = open_basket(shop.shoppers, slot)
        earlier = earlier[-_LEARNED_FROM:]
        basket = basket[:MAX_BASKET_LINES]
        own = rows[: len(earlier)]
        chosen = rows[len(earlier) : len(earlier) + len(basket)]
        for at in range(len(own)):
            own[at] = earlier[at].item
        for at in range(len(chosen)):
            chosen[at] = basket[at].item
        negative = shop.items.earlier_top[below(solver.random, 2 * TOP_ROWS)]
        learn_choices(model.mixture, solver, own, chosen, model.sold, shop.items.visible[0] + 1, negative, model.hits)
        copy(numbers_of(shop.shoppers, slot, model.memberships), solver.memberships)
    count_closing(shop, model.features, model.memberships)
