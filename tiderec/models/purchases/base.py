"""What every product model has."""

from tiderec.models.base import Model
from tiderec.settings import Settings
from tiderec.state.baskets import Run, take_all
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Needs, ShopState


class PurchaseModel(Model):
    """Numbers for each item go in columns of the item roster. Numbers for a shopper go in their record: see `Needs`."""

    def __init__(self, store: ShopState, settings: Settings, hits: HitRecord) -> None:
        super().__init__(store.space, settings, hits)
        self.store, self.items = store, store.catalogue.roster

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        return Needs()

    def learn(self, run: Run) -> None:
        """Must take in the whole run, by looping on `baskets.next_closing`."""
        take_all(self.store.shop, run)
