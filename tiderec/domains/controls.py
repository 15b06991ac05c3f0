"""What each person has ruled out of their own lists, whichever model makes them."""

from collections.abc import Mapping

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.follows import Follows
from tiderec.domains.purchases import Purchases
from tiderec.domains.ratings import Ratings
from tiderec.state.columns import ColumnStore
from tiderec.state.dismissals import Dismissals
from tiderec.state.sign_ins import SignIns
from tiderec.state.timelines import NOBODY


class Controls:
    """What users have said that they do not want.

    It belongs to no domain, since a dismissed item leaves every feed, and distrust reaches into `follows`.
    """

    def __init__(self, columns: ColumnStore, domains: Mapping[str, Domain], sign_ins: SignIns) -> None:
        self.dismissals = Dismissals(columns)
        self._domains = domains
        self._sign_ins = sign_ins

    def unwanted(self, family: str, user: str) -> list[str]:
        """The ids that this person has ruled out of the feeds of a family."""
        if not self.dismissals and not (
            family == Follows.family and (self._sign_ins or Ratings.family in self._domains)
        ):
            return []
        held = self.dismissals.of(user)
        if family != Follows.family:
            return self._items(user, held[held["item"] > 0]) if len(held) else []
        is_lifted = dict(zip(self.accounts(held), held["is_lifted"].tolist(), strict=True)) if len(held) else {}
        names = [name for name in is_lifted if name and not is_lifted[name]]
        if isinstance(follows := self._domains.get(Follows.family), Follows):
            names += follows.blockers_of_stranger(user)
        ratings = self._domains.get(Ratings.family)
        return names + ratings.distrusted(user) if isinstance(ratings, Ratings) else names

    def _items(self, user: str, held: Array) -> list[str]:
        """A purchase lifts a dismissal from before it. A follow need not: it keeps the account out by itself."""
        if held["is_lifted"].any():
            held = held[list({item: at for at, item in enumerate(held["item"].tolist())}.values())]
            held = held[held["is_lifted"] == 0]
        if isinstance(shop := self._domains.get(Purchases.family), Purchases):
            held = held[~_bought_later(shop, user, held)]
        return self.dismissals.items.names(held["item"].tolist())

    def accounts(self, dismissals: Array, as_sent: bool = False) -> list[str | None]:
        """The person whom each dismissal is of or, `as_sent`, the id that it named. An unknown account has no id."""
        numbers = self._sign_ins.ids(dismissals["key"])
        owners = self._sign_ins.owners(numbers, dismissals["time"], erases_ties=True).tolist()
        names: list[str | None] = []
        for (key, item), number, owner in zip(
            dismissals[["key", "item"]].tolist(), numbers.tolist(), owners, strict=True
        ):
            if item or owner == NOBODY:
                names.append(None)
            else:
                names.append(self._sign_ins.name(number if as_sent else owner) or self.account_name(key) or None)
        return names

    def account_name(self, key: int) -> str:
        follows = self._domains.get(Follows.family)
        return follows.name_of(key) if isinstance(follows, Follows) else ""


def _bought_later(shop: Purchases, user: str, dismissals: Array) -> Array:
    lines = shop.cache.lines(shop.cache.find(user))
    latest = dict(zip(lines["item"].tolist(), lines["time"].tolist(), strict=True))  # they are in order of time
    rows = shop.vocabulary.index.find(dismissals["key"]).tolist()
    items = [shop.catalogue.product.data.item(row) or row for row in rows]
    return np.array([latest.get(item, -1) for item in items], np.int64) > dismissals["time"]
