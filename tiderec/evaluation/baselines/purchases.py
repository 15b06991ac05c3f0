"""Baselines that list what a shopper has bought before, and fill up with what is selling now."""

from dataclasses import replace

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.baselines.lists import Past, Trend
from tiderec.evaluation.log import BROWSING, keys
from tiderec.evaluation.protocols import Split
from tiderec.schema.kinds import Kind


def personal_frequency(trial: Split) -> Array:
    """Lists by how many of the user's baskets held the item. Recent popularity breaks ties and fills the list."""
    shop = Shop(trial)

    def score(user: int) -> Array:
        scores = shop.trend.levels / 2
        np.add.at(scores, shop.items[shop.bought(user)], 1.0)
        return scores

    return shop.answer(score)


def recency_trending(trial: Split, *, weight: float = 0.2, decay: float = 0.98) -> Array:
    """Lists by the share of the user's baskets that held the item, plus `weight` times its recent popularity.

    Each basket counts `decay` times as much as the next.
    """
    shop = Shop(trial)
    return shop.answer(lambda user: shop.basket_shares(user, decay) + shop.trend.levels * max(weight, 1e-9))


class Shop(Past):
    """The purchases, refunds and catalogue of a trial, as far as they have been learned."""

    def __init__(self, trial: Split) -> None:
        super().__init__(trial)
        self.acts = replace(trial.log, events=trial.events).acts
        self.keys, self.item_of_event = np.unique(keys(trial.events, "object"), return_inverse=True)
        self.items = self.item_of_event[self.acts.event]  # by act
        self.times = self.acts.time
        self.done = 0  # how many acts have been learned
        self.events_done = 0
        self.trend = Trend(len(self.keys), trial.log.timed)
        self._kinds = trial.events.rows["kind"]
        self._by_user = np.argsort(self.acts.user, kind="stable")
        self._users = self.acts.user[self._by_user]
        self._quantities = self.acts.value.copy()
        self._withdrawn = np.zeros(len(self.keys), bool)
        self._barred = np.full(len(self.keys), -np.inf)  # 0 for what is on sale
        views = np.flatnonzero(np.isin(self._kinds, BROWSING))
        viewers = keys(trial.events, "user")[views]
        self._views = views[np.argsort(viewers, kind="stable")]
        self._viewers = np.sort(viewers)

    @property
    def cart(self) -> Array:
        """The items that the question names. One that has never sold has a number too, but no uses so far."""
        return self.keys.searchsorted(self.trial.log.acts.item[self.trial.carts.get(self.question, [])])

    def learn(self, start: int, stop: int) -> None:
        events = self.trial.events
        kinds = self._kinds[start:stop]
        new = slice(self.done, int(self.acts.event.searchsorted(stop)))
        self.done = new.stop
        self.events_done = stop
        self.trend.add(self.items[new], self.times[new])
        for at in (start + np.flatnonzero(kinds == Kind.ITEM)).tolist():
            if (available := events.detail(at).available) is not None:
                self._withdrawn[self.item_of_event[at]] = not available
        named = self.item_of_event[start:stop][np.isin(kinds, [Kind.PURCHASE, Kind.ITEM, *BROWSING])]
        self._barred[named] = np.where(self._withdrawn[named], -np.inf, 0)
        for at in (start + np.flatnonzero(kinds == Kind.REFUND)).tolist():
            if (act := self.acts.of_event[at]) >= 0:
                self._quantities[act] -= events.rows["amount"][at] or np.inf

    def bought(self, user: int) -> Array:
        """Returns the user's acts so far, less those that were refunded in full."""
        acts = self._by_user[self._users.searchsorted(user) : self._users.searchsorted(user, "right")]
        return acts[(acts < self.done) & (self._quantities[acts] > 0)]

    def basket_shares(self, user: int, decay: float) -> Array:
        """Returns, by item, the share of the user's baskets that held it. Each counts `decay` times the next."""
        acts = self.bought(user)
        times, baskets = np.unique(self.times[acts], return_inverse=True)
        weights = min(decay, 1.0) ** np.arange(len(times))[::-1]
        return np.bincount(self.items[acts], weights[baskets] / weights.sum(), len(self.keys))

    def bar(self, user: int, scores: Array) -> None:
        scores += self._barred
        scores[self.cart] = -np.inf
        own = self.items[self.bought(user)]
        if self.trial.log.feed == "discover":
            views = self._views[self._viewers.searchsorted(user) : self._viewers.searchsorted(user, "right")]
            scores[np.append(own, self.item_of_event[views[views < self.events_done]])] = -np.inf
        elif self.trial.log.feed == "buy-again":
            kept = scores[own]
            scores[:] = -np.inf
            scores[own] = kept
