"""What the models of these feeds share."""

from tiderec.models.base import Model
from tiderec.schema.settings import Settings
from tiderec.state.hits import HitRecord
from tiderec.state.keys import key_of
from tiderec.state.shop import Shop


class FeedModel(Model):
    """The model of one feed.

    It serves everyone, and knows a user by their key. Its list is never filled up with popular items.
    """

    personal = False
    is_filled_up = False
    least_boosted = 1e-6

    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop.columns, shop.catalogue.vocabulary, settings, hits)
        self.shop = shop

    def locate(self, user: str) -> int:
        return key_of(user.encode())

    def knows(self, user: int) -> bool:
        return True
