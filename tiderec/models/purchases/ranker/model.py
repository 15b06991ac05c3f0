"""The ranker itself: one reading of the shopper serves the candidates, their signals and their reasons."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tiderec.kernels import part, steady
from tiderec.lists import Query
from tiderec.models.base import Arrays, Ask, Group
from tiderec.models.groups.documents import Documents
from tiderec.models.purchases.base import Drafts, PurchaseModel
from tiderec.models.purchases.ranker import lists
from tiderec.models.purchases.ranker.desks import DeskOwner
from tiderec.models.purchases.ranker.groups import ShopperGroups
from tiderec.models.purchases.ranker.lists import QUOTAS, shortlist
from tiderec.models.purchases.ranker.market import RHYTHM, SHELF, note_basket
from tiderec.models.purchases.ranker.profile import note_on
from tiderec.models.purchases.ranker.reasons import in_words
from tiderec.models.purchases.ranker.signals import SIGNALS, Desk, fill_sheet
from tiderec.models.purchases.ranker.tastes import fit_factors
from tiderec.models.ranking.learner import (
    Learner,
    Pace,
    add_list_loss,
    is_hit,
    learn_from_sheet,
    may_train,
    new_learner,
    spend,
)
from tiderec.models.ranking.network import new_network, score_sheet
from tiderec.numerics import Array, i64, new_stamp
from tiderec.settings import Settings
from tiderec.state.baskets import Run, closing_slots, is_heard, next_closing
from tiderec.state.history import by_shopper
from tiderec.state.hits import HitRecord, Hits, record_hit
from tiderec.state.shop import Needs, Shop, ShopState
from tiderec.state.shoppers import open_basket

_TRAINING_QUOTAS = (80, 256)


class Ranker(PurchaseModel):
    longest_draft = 100

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        return Needs(groups=settings.purchases.groups)

    def __init__(self, store: ShopState, settings: Settings, hits: HitRecord) -> None:
        super().__init__(store, settings, hits)
        space, categories, rules = self.space, store.catalogue.categories, settings.purchases
        self._net = new_network(space, "product-ranker", SIGNALS, settings.ranker.without_product_signals)
        self._groups = ShopperGroups(store, rules.groups)
        self._factors = self.items.column("factors", np.float32, (rules.factors,))
        self._market = (
            self.items.column("rhythms", RHYTHM),
            categories.column("shelves", SHELF),
            self._factors,
            self._groups.lifts,
            space.random("product-ranker.random"),
        )
        self._pace = Pace(settings.ranker.effort, dense=3000)
        self._desks: list[DeskOwner] = []
        self._learner = new_learner(space, "product-ranker", self._net)
        self._read_for: Ask | None = None

    def _desk(self, number: int = 0) -> Desk:
        while len(self._desks) <= number:
            self._desks.append(DeskOwner(self.store, self.settings.purchases, self._net, self._market))
        return self._desks[number].desk

    def learn(self, run: Run) -> None:
        _learn(self.store.shop, run, self._desk(), self.hits.hits, self._learner, self._pace)

    def propose(self, ask: Ask) -> Array:
        self._read_for, desk = ask, self._desk()
        return desk.shortlist.rows[: lists.propose(self.store.shop, desk, ask.user, ask.time, *QUOTAS[ask.feed])]

    def score(self, ask: Ask, rows: Array) -> Array:
        if self._read_for is not ask:
            self.propose(ask)
        scores = np.empty(len(rows), np.float32)
        lists.score(self.store.shop, self._desk(), ask.user, rows, scores)
        return scores

    def explain(self, ask: Ask, rows: Array, best: Array) -> list[str]:
        facts = np.empty(len(best), np.int64)
        lists.explain(self.store.shop, self._desk(), ask.user, rows, best.astype(np.int32, copy=False), facts)
        return self.reasons(facts)

    def drafter(self, desk: int) -> Callable[[Shop, Array, Query], Drafts]:
        return partial(_draft, self._desk(desk))

    def reasons(self, facts: Array) -> list[str]:
        return in_words(facts, self.store.catalogue)

    def refit_inputs(self) -> Arrays:
        known = self.items.known
        learned = {"lifts": self._groups.lifts.data[:known].copy(), "factors": self._factors.data[:known].copy()}
        return {"history": self.store.history.copy(), **learned}

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        histories = by_shopper(inputs["history"])
        documents = Documents(histories.starts, np.ascontiguousarray(histories.lines["item"]))
        factors = fit_factors(documents, inputs["factors"], settings.seed)
        return {"factors": factors, **ShopperGroups.fit(documents, inputs["lifts"], settings.seed)}

    def adopt(self, fitted: Arrays) -> None:
        self._factors.data[: len(fitted["factors"])] = fitted["factors"]
        self._groups.adopt(fitted)

    def groups(self) -> list[Group]:
        return self._groups.describe()


def _draft(desk: Desk, shop: Shop, slots: Array, query: Query) -> Drafts:
    size = len(slots) * query.k
    drafts = Drafts(np.zeros(size, np.int32), np.zeros(size, np.float32), np.zeros(size, np.int64))
    lists.draft(shop, desk, slots, query.time, *QUOTAS[query.feed], *drafts)
    return drafts


@steady
def _learn(shop: Shop, run: Run, desk: Desk, hits: Hits, learner: Learner, pace: Pace) -> None:
    while next_closing(shop, run):
        for slot in closing_slots(shop):
            earlier, basket = open_basket(shop.shoppers, slot)
            if len(earlier) and len(basket) and is_heard(shop, slot) and may_train(learner, pace):
                _train(shop, desk, hits, i64(slot), earlier, basket, learner)
                spend(learner, 1.0)
        for slot in closing_slots(shop):
            earlier, basket = open_basket(shop.shoppers, slot)
            if len(basket) and is_heard(shop, slot):
                note_basket(shop, desk.market, i64(slot), earlier, basket)


@part
def _train(shop: Shop, desk: Desk, hits: Hits, slot: int, earlier: Array, basket: Array, learner: Learner) -> None:
    """Makes the list that the shopper would have been shown just before this basket, and learns from the miss."""
    quotas = i64(_TRAINING_QUOTAS[0]), i64(_TRAINING_QUOTAS[1])
    own = shortlist(shop, desk, slot, earlier, basket[0].time, shop.state[0].round, *quotas)
    rows, net, marks = desk.shortlist.rows[: desk.shortlist.size[0]], desk.net, shop.marks
    stamp, wanted, new, found = new_stamp(marks), 0, 0, 0
    for line in basket:
        if marks[line.item] != stamp:
            marks[line.item] = stamp
            wanted, new = wanted + 1, new + (note_on(desk.profile.items, line.item).habit == 0)
    for at in range(len(rows)):
        learner.chosen[at] = marks[rows[at]] == stamp
        found += marks[rows[at]] == stamp
    if not found:
        record_hit(hits, False)
        return
    fill_sheet(shop, desk, slot, rows)
    score_sheet(net, learner.weights, len(rows))
    record_hit(hits, is_hit(net, learner, len(rows)))
    if own:
        add_list_loss(net, learner, i64(0), len(rows), wanted)
    add_list_loss(net, learner, own, len(rows), new)
    learn_from_sheet(net, learner, len(rows))
