"""What every product model has."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from tiderec.lists import Query
from tiderec.models.base import Model
from tiderec.numerics import Array
from tiderec.settings import Settings
from tiderec.state.baskets import Run, take_all
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Needs, Shop, ShopState


class Drafts(NamedTuple):
    """k entries for each shopper, end to end. The rows are 0 for a shopper who had too few candidates."""

    rows: Array
    scores: Array
    facts: Array  # for `reasons`


class PurchaseModel(Model):
    """Numbers for each item go in columns of the item roster. Numbers for a shopper go in their record: see `Needs`."""

    longest_draft: ClassVar[int] = 0  # the largest k that a `drafter` takes

    def __init__(self, store: ShopState, settings: Settings, hits: HitRecord) -> None:
        super().__init__(store.space, settings, hits)
        self.store, self.items = store, store.catalogue.roster

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        return Needs()

    def learn(self, run: Run) -> None:
        """Must take in the whole run, by looping on `baskets.next_closing`."""
        take_all(self.store.shop, run)

    def drafter(self, desk: int) -> Callable[[Shop, Array, Query], Drafts]:
        """A shortcut from slots to the lists that `propose`, `score` and `explain` make of a query with no filters.

        Those of different desks may run in threads at the same time.
        """
        raise NotImplementedError

    def reasons(self, facts: Array) -> list[str]:
        raise NotImplementedError
