"""The ranker itself: one reading of the shopper serves the candidates, their signals and their reasons."""

import numpy as np

from tiderec.kernels import part, steady
from tiderec.models.base import Arrays, Ask, Group
from tiderec.models.groups.documents import Documents
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.ranker.candidates import SHELVES, shortlist_new, shortlist_own
from tiderec.models.purchases.ranker.groups import ShopperGroups
from tiderec.models.purchases.ranker.links import find_links, new_links
from tiderec.models.purchases.ranker.market import (
    FOLDED_LINES,
    RHYTHM,
    SHELF,
    SHELF_ITEMS,
    Market,
    note_basket,
)
from tiderec.models.purchases.ranker.profile import NOTE, TRIPS, WAYS, Profile, new_habits, note_on, read_profile
from tiderec.models.purchases.ranker.reasons import explain
from tiderec.models.purchases.ranker.signals import SIGNALS, Desk, fill_sheet
from tiderec.models.purchases.ranker.tastes import fit_factors, read_taste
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
from tiderec.models.ranking.network import SHEET_ROWS, new_network, score_sheet
from tiderec.models.ranking.shortlist import new_shortlist
from tiderec.numerics import Array, copy, i64, new_stamp
from tiderec.settings import Settings
from tiderec.state.baskets import Run, closing_slots, is_heard, next_closing
from tiderec.state.columns import view
from tiderec.state.history import by_shopper
from tiderec.state.hits import HitRecord, Hits, record_hit
from tiderec.state.leaders import LEADERS
from tiderec.state.ragged import cells_of
from tiderec.state.shop import Needs, Shop, ShopState
from tiderec.state.shoppers import lines_until, open_basket, recent_lines

_QUOTAS = {"products": (64, 112), "buy-again": (192, 0), "discover": (0, 256)}  # own items, and all
_TRAINING_QUOTAS = (80, 256)


class Ranker(PurchaseModel):
    greets = True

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
        self._pace = Pace(settings.ranker.effort, dense=1500)
        self._notes = self.items.scratch(NOTE), categories.scratch(NOTE)
        self._links = new_links(rules.interval_unit_days)
        offers = rules.lines_per_user + len(self._links.links) + SHELVES * SHELF_ITEMS + 2 * LEADERS
        self._shortlist = new_shortlist(SHEET_ROWS, offers)
        self._learner = new_learner(space, "product-ranker", self._net)
        self._read_for: Ask | None = None

    @view
    def desk(self) -> Desk:
        items, categories = (new_habits(notes.data, self.settings.purchases.lines_per_user) for notes in self._notes)
        profile = Profile(items, categories, np.zeros(1, TRIPS), np.zeros(WAYS, np.float32), np.zeros(WAYS, np.float32))
        rules = self.settings.purchases
        scratch = np.zeros(FOLDED_LINES, np.int32), *(np.zeros(n, np.float32) for n in (rules.groups, rules.factors))
        return Desk(
            self._net,
            Market._make([*(column.data for column in self._market), *scratch]),
            profile,
            self._links,
            self._shortlist,
        )

    def learn(self, run: Run) -> None:
        _learn(self.store.shop, run, self.desk, self.hits.hits, self._learner, self._pace)

    def propose(self, ask: Ask) -> Array:
        self._read_for = ask
        count = _propose(self.store.shop, self.desk, ask.user, ask.time, *_QUOTAS[ask.feed])
        return self._shortlist.rows[:count]

    def score(self, ask: Ask, rows: Array) -> Array:
        if self._read_for is not ask:
            self.propose(ask)
        scores = np.empty(len(rows), np.float32)
        _score(self.store.shop, self.desk, ask.user, rows, scores)
        return scores

    def explain(self, ask: Ask, rows: Array, best: Array) -> list[str]:
        return explain(self.store.shop, self.desk, ask.user, rows, best, self.store.catalogue)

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


@part
def _shortlist(shop: Shop, desk: Desk, slot: int, lines: Array, time: int, round_: int, own: int, total: int) -> int:
    """Returns how many of the candidates, which come first, the shopper has bought before."""
    older = cells_of(shop.shoppers.lines, slot)[: shop.shoppers.heads[slot].older]
    read_profile(desk.profile, older, lines, shop.items.category, time, round_)
    read_taste(desk.market.factors, lines, desk.market.taste)
    find_links(shop, desk.profile, desk.links, lines)
    desk.shortlist.size[0] = 0
    if own:
        shortlist_own(shop, desk, own)
    own = desk.shortlist.size[0]
    if total:
        shortlist_new(shop, desk, total - own)
    return own


@steady
def _propose(shop: Shop, desk: Desk, slot: int, time: int, own: int, total: int) -> int:
    lines = recent_lines(shop.shoppers, slot)
    _shortlist(shop, desk, slot, lines[: lines_until(lines, time)], time, i64(-1), own, total)
    return desk.shortlist.size[0]


@steady
def _score(shop: Shop, desk: Desk, slot: int, rows: Array, scores: Array) -> None:
    for first in range(0, len(rows), SHEET_ROWS):
        some = rows[first : first + SHEET_ROWS]
        fill_sheet(shop, desk, slot, some)
        score_sheet(desk.net, desk.net.served, len(some))
        copy(scores[first:], desk.net.scores[: len(some)])


@steady
def _learn(shop: Shop, run: Run, desk: Desk, hits: Hits, learner: Learner, pace: Pace) -> None:
    while next_closing(shop, run):
        for slot in closing_slots(shop):
            earlier, basket = open_basket(shop.shoppers, slot)
            is_wanted = len(earlier) or shop.shoppers.keys[slot] % 4 == 0  # first baskets are all much alike
            if is_wanted and len(basket) and is_heard(shop, slot) and may_train(learner, pace):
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
    own = _shortlist(shop, desk, slot, earlier, basket[0].time, shop.state[0].round, *quotas)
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
