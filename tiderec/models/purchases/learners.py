"""The two kinds of base model for products, behind one face."""

from typing import NamedTuple, Protocol

import numpy as np

from tiderec.kernels import kernel
from tiderec.models.factors.preference import Preferences, Solver, learn_choices
from tiderec.models.groups.wrapper import Mixture, Wrapper
from tiderec.models.purchases.descent import CASE
from tiderec.models.purchases.surplus import MEANS, RECALLED, Surplus, meet_shopper, score_seats
from tiderec.models.purchases.timing import Notebook, Notes
from tiderec.models.purchases.training import LATEST, Trainer, learn_baskets
from tiderec.numerics import Array, below, copy
from tiderec.settings import Purchases
from tiderec.state.baskets import Run, closing_slots, is_heard, next_closing
from tiderec.state.columns import view
from tiderec.state.hits import HitRecord, Hits
from tiderec.state.leaders import LEADERS
from tiderec.state.shop import MAX_BASKET_LINES, Shop, ShopState
from tiderec.state.shoppers import open_basket

_RECALLED_CHOICES = 128


class Shopper(NamedTuple):
    """As of a question."""

    slot: int
    lines: Array
    labels: Array  # of the lines
    memberships: Array


class Learner(Protocol):
    def learn(self, run: Run) -> None: ...

    def values(self, shopper: Shopper, labels: Array, shares: Array) -> Array:
        """(label, seat): the score in each seat that has a share."""


class SurplusLearner:
    """MF, UTMF or PIMF."""

    def __init__(
        self, store: ShopState, wrapper: Wrapper, notebook: Notebook, options: Purchases, hits: HitRecord
    ) -> None:
        self.space, self._store, self._wrapper, self._notebook = store.space, store, wrapper, notebook
        self._options, self._hits, plan = options, hits.hits, wrapper.plan
        means = self.space.column("surplus.means", MEANS, length=1).data
        terms = (plan.base != "mf", plan.base != "mf" and not options.taxonomy, plan.base == "pimf")
        self.model = Surplus(
            means, *terms, np.zeros((wrapper.models, plan.factors), np.float32), np.zeros(2, np.float32)
        )
        self._columns = (
            self.space.random("surplus.random"),
            self.space.column("surplus.latest", np.int32, length=LATEST),
            self.space.column("surplus.written", np.int64, length=1),
            wrapper.roster.column("in-latest", np.int32),
            wrapper.roster.met,
        )

    @view
    def _trainer(self) -> Trainer:
        options, arrays = self._options, (column.data for column in self._columns)
        rules = (options.learning_rate, options.negatives, options.studied_lines)
        scratch = np.zeros(RECALLED, np.int32), np.zeros(MAX_BASKET_LINES * (1 + options.negatives), CASE)
        return Trainer._make([*rules, *arrays, self._hits, *scratch])

    def learn(self, run: Run) -> None:
        learn_baskets(self._store.shop, run, self.model, self._wrapper.mixture, self._notebook.notes, self._trainer)

    def values(self, shopper: Shopper, labels: Array, shares: Array) -> Array:
        state, values = (self.model, self._wrapper.mixture, self._notebook.notes), np.zeros_like(shares)
        _meet(*state, shopper.lines, self._store.cache.tastes.data[shopper.slot], shopper.memberships)
        score_seats(*state, self._store.catalogue.items, labels, shares, values)
        return values


@kernel
def _meet(model: Surplus, mixture: Mixture, notes: Notes, lines: Array, taste: Array, memberships: Array) -> None:
    meet_shopper(model, mixture, notes, lines, taste, memberships)


class PreferenceLearner:
    """IF-MF or BPR-MF."""

    def __init__(self, store: ShopState, wrapper: Wrapper, hits: HitRecord) -> None:
        self._store, self._wrapper, self._hits, self._base = store, wrapper, hits.hits, Preferences(wrapper)
        self._rows = np.zeros(_RECALLED_CHOICES + MAX_BASKET_LINES, np.int32)

    def learn(self, run: Run) -> None:
        model, sold = (self._wrapper.mixture, self._base.solver, self._hits), self._store.catalogue.sales.data["total"]
        _learn_choices(self._store.shop, run, *model, sold, self._rows)

    def values(self, shopper: Shopper, labels: Array, shares: Array) -> Array:
        return self._base.values(shopper.labels, shopper.memberships, labels, shares)


@kernel
def _learn_choices(
    shop: Shop, run: Run, mixture: Mixture, solver: Solver, hits: Hits, sold: Array, rows: Array
) -> None:
    while next_closing(shop, run):
        for slot in closing_slots(shop):
            earlier, basket = open_basket(shop.shoppers, slot)
            if not (len(basket) and is_heard(shop, slot)):
                continue
            earlier, basket = earlier[-_RECALLED_CHOICES:], basket[:MAX_BASKET_LINES]
            own, chosen = rows[: len(earlier)], rows[len(earlier) : len(earlier) + len(basket)]
            for at in range(len(own)):
                own[at] = earlier[at].item
            for at in range(len(chosen)):
                chosen[at] = basket[at].item
            rival = shop.items.earlier_leaders[below(solver.random, 2 * LEADERS)]
            learn_choices(mixture, solver, own, chosen, sold, shop.items.met[0] + 1, rival, hits)
            copy(shop.shoppers.memberships[slot], solver.memberships)
