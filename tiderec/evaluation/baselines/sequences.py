"""Every user's acts in order, indexed so that a baseline can ask what people did around an item."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.baselines.purchases import Shop

_LATEST_USES = 500  # of an item, among which its neighbours are counted


class Near(NamedTuple):
    """Acts that lie near some given ones, in the same user's sequence."""

    items: Array
    steps: Array  # from the given act; above 0 for a later one
    origins: Array  # which of the given acts it is near


class Sequences:
    """Holds the chosen acts, sorted by user and then by time. An index into that order is called a place.

    The methods return only what the shop has learned so far.
    """

    def __init__(self, shop: Shop, chosen: Array) -> None:
        self._shop = shop
        self.acts = chosen[np.argsort(shop.acts.user[chosen], kind="stable")]
        self.items = shop.items[self.acts]
        self.users = shop.acts.user[self.acts]
        self._by_item = np.lexsort((self.acts, self.items))
        self._acts_by_item = self.acts[self._by_item]
        self._item_starts = self.items[self._by_item].searchsorted(np.arange(len(shop.keys) + 1))
        self._first_places = self.users.searchsorted(self.users)
        self._ascending = self._first_places * len(shop.items) + self.acts

    def of_user(self, user: int) -> Array:
        """Returns the user's items, the latest last."""
        places = slice(self.users.searchsorted(user), self.users.searchsorted(user, "right"))
        return self.items[places][self.acts[places] < self._shop.done]

    def uses(self, item: int, most: int = _LATEST_USES) -> Array:
        """Returns the places of the item's latest acts."""
        start, stop = self._item_starts[item : item + 2]
        learned = self._acts_by_item[start:stop].searchsorted(self._shop.done)
        return self._by_item[start : start + learned][-most:]

    def lengths(self, places: Array) -> Array:
        """Returns the length of the sequence in which each place lies."""
        firsts = self._first_places[places]
        return self._ascending.searchsorted(firsts * len(self._shop.items) + self._shop.done) - firsts

    def around(self, places: Array, reach: int) -> Near:
        """Returns the acts that are up to `reach` steps before or after each place."""
        steps = np.delete(np.arange(-reach, reach + 1), reach)
        others = places[:, None] + steps
        firsts = self._first_places[places, None]
        origins, columns = np.nonzero((others >= firsts) & (others < firsts + self.lengths(places)[:, None]))
        return Near(self.items[others[origins, columns]], steps[columns], origins)
