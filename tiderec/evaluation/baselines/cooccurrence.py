"""Baselines that count what goes together: in one basket, or one soon after the other."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.baselines.lists import scaled
from tiderec.evaluation.baselines.purchases import Shop
from tiderec.evaluation.baselines.sequences import Sequences
from tiderec.evaluation.log import numbered
from tiderec.evaluation.protocols import Split
from tiderec.schema.events import DAY_MS
from tiderec.state.ragged import spread_out

_REACH = 5  # acts before and after one, that count as near it
_MOST_CONTEXT = 20  # items of a cart or of a user's past that are read
_WIDEST_BASKET = 200
_BASKET_HALF_LIFE_MS = 180 * DAY_MS
_SHRINK = 5  # added to an item's count before dividing by it, so that one chance meeting does not dominate


def co_occurrence(trial: Split, *, decay: float = 0.6, personal: float = 1.0) -> Array:
    """Lists what went with the items in the cart or, without a cart, with the user's latest items.

    With a cart, an item scores the mean share of those items' baskets that held it, with small baskets counting more,
    plus `personal` times its share of the user's own. Otherwise neighbours in people's sequences count by 1 / distance,
    and each of the user's items `decay` times as much as the next. Recent popularity breaks ties and fills the list.
    """
    shop = Shop(trial)
    sequences = Sequences(shop, np.arange(len(shop.items)))
    baskets = _Baskets(shop, sequences)

    def score(user: int) -> Array:
        scores = shop.trend.levels * 1e-6
        own = shop.bought(user)
        if len(cart := shop.cart[:_MOST_CONTEXT]):
            for item in cart.tolist():
                holding = baskets.holding(item)
                weights = baskets.sizes[holding] ** -0.5
                baskets.add_to(scores, holding, weights / (weights.sum() or 1) / len(cart))
            np.add.at(scores, shop.items[own], personal / max(len(np.unique(shop.times[own])), 1))
        else:
            for age, item in enumerate(shop.items[own][::-1][:_MOST_CONTEXT].tolist()):
                near = sequences.around(sequences.uses(item), _REACH)
                weights = 1 / np.abs(near.steps)
                np.add.at(scores, near.items, weights * min(decay, 1.0) ** age / (weights.sum() or 1))
        return scores

    return shop.answer(score)


def recency_cart(trial: Split, *, weight: float = 0.1, decay: float = 0.98) -> Array:
    """Lists by the share of the user's baskets that held the item, plus `weight` times its fit with the cart.

    The fit has three parts, each scaled so that the top item has 1: how often the item shared a basket with the cart's
    items, the same over the root of the item's recent sales, and half of its recent popularity. Small baskets and
    recent ones count more. Each of the user's baskets counts `decay` times as much as the next.
    """
    shop = Shop(trial)
    baskets = _Baskets(shop, Sequences(shop, np.arange(len(shop.items))))

    def score(user: int) -> Array:
        shared = baskets.shared_with_cart(shop)
        cosine = shared / np.sqrt(shop.trend.monthly + _SHRINK)
        fit = scaled(shared) + scaled(cosine) + shop.trend.levels / 2
        return shop.basket_shares(user, decay) + max(weight, 1e-9) * fit

    return shop.answer(score)


def same_basket(trial: Split, *, power: float = 0.5) -> Array:
    """Lists by how often the item shared a basket with the cart's items, over this `power` of its own sales."""
    shop = Shop(trial)
    baskets = _Baskets(shop, Sequences(shop, np.arange(len(shop.items))))
    sales = np.zeros(len(shop.keys))
    counted = 0

    def score(user: int) -> Array:
        nonlocal counted
        np.add.at(sales, shop.items[counted : shop.done], 1)
        counted = shop.done
        return baskets.shared_with_cart(shop) / (sales + 30) ** min(power, 1.0) + shop.trend.levels * 1e-9

    return shop.answer(score)


class _Baskets:
    """The log's baskets. Questions come between instants, so a basket is learned whole or not at all."""

    def __init__(self, shop: Shop, sequences: Sequences) -> None:
        self._sequences = sequences
        self._of_place = numbered(shop.acts.user, shop.acts.time)[sequences.acts]  # it ascends
        self.sizes = np.bincount(self._of_place)
        self._starts = np.cumsum(self.sizes) - self.sizes
        self.times = shop.times[sequences.acts[self._starts]]

    def holding(self, item: int) -> Array:
        """Returns the latest baskets, of those learned so far, that held the item."""
        baskets = self._of_place[self._sequences.uses(item)]
        return baskets[self.sizes[baskets] <= _WIDEST_BASKET]

    def shared_with_cart(self, shop: Shop) -> Array:
        """Returns how often each item has shared a basket with the cart's. Small baskets and recent ones count more."""
        now = shop.trial.questions["time"][shop.question]
        shared = np.zeros(len(shop.keys))
        for item in shop.cart[:_MOST_CONTEXT].tolist():
            holding = self.holding(item)
            fading = np.exp2((self.times[holding] - now) / _BASKET_HALF_LIFE_MS)
            self.add_to(shared, holding, fading / (fading.sum() + _SHRINK) / np.sqrt(self.sizes[holding]))
        shared[shop.cart] = 0
        return shared

    def add_to(self, scores: Array, baskets: Array, weights: Array) -> None:
        """Adds each basket's weight to the score of every item in it."""
        sizes = self.sizes[baskets]
        np.add.at(scores, self._sequences.items[spread_out(self._starts[baskets], sizes)], np.repeat(weights, sizes))
