"""How alike items are by the words of their titles and by their tags, as the cosine of TF-IDF vectors."""

import re

import numpy as np
from scipy.sparse import csr_array

from tiderec.compiled.numerics import Array
from tiderec.evaluation.baselines.purchases import Shop
from tiderec.schema.kinds import Kind

_GROWTH = 1.02  # of the number of `item` events, after which the vectors are made again


class Titles:
    """Knows the `item` events that the shop has learned so far."""

    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._places = np.flatnonzero(shop.trial.events.rows["kind"] == Kind.ITEM)
        self._read = 0  # how many of those events
        self._numbers: dict[str, int] = {}
        self._words: dict[int, list[int]] = {}  # by item
        self._tags: dict[int, list[int]] = {}
        self._make_vectors()

    def likeness(self, weights: dict[int, float]) -> Array:
        """Returns, for each item, the weighted sum of its cosines with the given items."""
        learned = int(self._places.searchsorted(self._shop.events_done))
        if learned > self._read * _GROWTH:
            self._read_up_to(learned)
            self._make_vectors()
        if not weights or not self._numbers:
            return np.zeros(len(self._shop.keys))
        taste = csr_array([[*weights.values()]]) @ self._vectors[[*weights]]
        return (taste @ self._by_term).toarray()[0]

    def _read_up_to(self, count: int) -> None:
        for place in self._places[self._read : count].tolist():
            event = self._shop.trial.events.detail(place)
            item = int(self._shop.item_of_event[place])
            if event.title is not None:
                self._words[item] = self._numbered(re.findall(r"\w+", event.title.casefold()))
            if event.tags is not None:
                self._tags[item] = self._numbered([f"#{tag}" for tag in event.tags])
        self._read = count

    def _numbered(self, terms: list[str]) -> list[int]:
        return [self._numbers.setdefault(term, len(self._numbers)) for term in dict.fromkeys(terms)]

    def _make_vectors(self) -> None:
        described = [*self._words.items(), *self._tags.items()]
        items = np.array([item for item, terms in described for _ in terms], np.int64)
        terms = np.array([term for _, terms in described for term in terms], np.int64)
        rarity = np.log((1 + len(self._words | self._tags)) / np.bincount(terms)[terms])
        lengths = np.sqrt(np.bincount(items, rarity**2))
        shape = (len(self._shop.keys), len(self._numbers))
        self._vectors = csr_array((rarity / lengths[items], (items, terms)), shape)
        self._by_term = self._vectors.T.tocsr()
