"""What each person has ruled out of their own lists, whichever model makes them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.export import Export, Note, rows_of
from tiderec.domains.follows import Follows
from tiderec.domains.purchases import Purchases
from tiderec.domains.ratings import Ratings
from tiderec.schema.events import Event, format_time
from tiderec.state.columns import ColumnStore
from tiderec.state.dismissals import Dismissals


class Controls:
    """It belongs to no domain, since a dismissed item leaves every feed, and distrust reaches into `follows`."""

    def __init__(self, columns: ColumnStore, domains: Mapping[str, Domain]) -> None:
        self.dismissals, self._domains = Dismissals(columns), domains

    def unwanted(self, family: str, user: str) -> list[str]:
        """The ids that this person has ruled out of the feeds of a family."""
        if not self.dismissals and not (family == Follows.family and Ratings.family in self._domains):
            return []
        held = self.dismissals.of(user)
        if family != Follows.family:
            return self._items(user, held[held["item"] > 0]) if len(held) else []
        names = [event.target for event in self._events(user) if event.target] if len(held) else []
        ratings = self._domains.get(Ratings.family)
        return names + ratings.distrusted(user) if isinstance(ratings, Ratings) else names

    def _items(self, user: str, held: Array) -> list[str]:
        """A purchase lifts a dismissal from before it. A follow need not: it keeps the account out by itself."""
        if isinstance(shop := self._domains.get(Purchases.family), Purchases):
            held = held[~_bought_later(shop, user, held)]
        return self.dismissals.items.names(held["item"].tolist())

    def _events(self, user: str) -> Iterator[Event]:
        """In order of time. An account that the graph does not know has no id to give."""
        follows = self._domains.get(Follows.family)
        held = np.sort(self.dismissals.of(user), order=["time", "key"])
        accounts = follows.vocabulary.index.find(held["key"]) if follows else np.zeros(len(held), int)
        for (_, time, item), account in zip(held.tolist(), accounts.tolist(), strict=True):
            if item:
                yield Event("dismiss", time, user=user, item=self.dismissals.items.name(item))
            elif follows and account:
                yield Event("dismiss", time, user=user, target=follows.vocabulary.name(account))

    def describe(self, user: str) -> dict[str, Any]:
        return {
            "dismissed": [
                {"time": format_time(one.time)} | ({"item": one.item} if one.item else {"target": one.target})
                for one in self._events(user)
            ]
        }

    def export(self) -> Export:
        events = [event for user in self.dismissals.everyone() for event in self._events(user)]
        yield from rows_of(events)
        yield Note(len(self.dismissals) - len(events), "{} dismissals of unknown accounts are left out, having no id.")


def _bought_later(shop: Purchases, user: str, dismissals: Array) -> Array:
    lines = shop.cache.lines(shop.cache.find(user))
    latest = dict(zip(lines["item"].tolist(), lines["time"].tolist(), strict=True))  # they are in order of time
    items = shop.vocabulary.index.find(dismissals["key"]).tolist()
    return np.array([latest.get(item, -1) for item in items], np.int64) > dismissals["time"]
