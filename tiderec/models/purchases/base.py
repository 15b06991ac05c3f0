"""What every product model has."""

from collections.abc import Iterator, Sequence

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array, new_stamp
from tiderec.models.base import Model, Offer, Resolved
from tiderec.models.purchases.context import seen_by
from tiderec.schema.settings import Settings
from tiderec.state.columns import Column
from tiderec.state.hits import HitRecord
from tiderec.state.keys import key_of
from tiderec.state.shop import Shop


class PurchaseModel(Model):
    """A model of products.

    Its numbers for each item go in columns of the vocabulary, and those for a shopper in their record: see `reserve`.
    """

    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop.columns, shop.catalogue.vocabulary, settings, hits)
        self.shop = shop
        self.items = self.vocabulary

    def counted_columns(self) -> tuple[Column, ...]:
        """Returns the columns that are only counted from shoppers' records.

        A worker has a share of the records, so refits count these columns again.
        """
        return ()

    def catalogue_columns(self) -> tuple[Column, ...]:
        return self.counted_columns()

    def offers(self, request: Resolved, users: Sequence[str]) -> Iterator[Offer]:
        """Makes offers from purchases alone.

        Lists for `items` are left to the fallback, and `discover` bars what was seen.
        """
        for name in () if len(request.items) and self.personal else users:
            asked = request
            if request.feed == "discover" and len(seen := seen_by(self.shop, key_of(name.encode()))):
                asked = request._replace(barred=request.barred.copy(), also=request.also[~np.isin(request.also, seen)])
                asked.barred[seen] = True
            yield from super().offers(asked, [name])

    def locate(self, user: str) -> int:
        return self.shop.cache.find(user)

    def knows(self, user: int) -> bool:
        return len(self.shop.cache.lines(user)) > 0

    def allowed(self, request: Resolved, rows: Array) -> Array:
        return super().allowed(request, rows if request.has_candidates else self.shop.trusted(rows))

    def eligible(self, request: Resolved, rows: Array) -> Array:
        if request.feed == "products":
            return rows
        kept = np.empty(len(rows), np.int32)
        bought = self.shop.cache.lines(request.user)
        return kept[: _sift(rows, bought, request.feed == "buy-again", self.shop.arrays.marks, kept)]

    def describe(self, slot: int) -> dict[str, list[float]]:
        """The numbers that have been learned for a shopper."""
        return {"groups": [], "factors": []}


@kernel
def _sift(rows: Array, bought: Array, wants_bought: bool, marks: Array, kept: Array) -> int:
    """Keeps the rows that the shopper has bought, or else those that they have not. Returns how many."""
    stamp = new_stamp(marks)
    count = 0
    for line in bought:
        marks[line.item] = stamp
    for row in rows:
        kept[count] = row
        count += (row > 0 and marks[row] == stamp) == wants_bought
    return count
