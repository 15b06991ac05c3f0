"""All the purchase state together, as kernels see it."""

from typing import NamedTuple

import numpy as np

from tiderec.events import DAY_MS
from tiderec.numerics import Array
from tiderec.settings import Purchases
from tiderec.state.catalogue import Catalogue, Items
from tiderec.state.columns import Space, view
from tiderec.state.history import History, Ring
from tiderec.state.intervals import SOURCE, Intervals, IntervalTable
from tiderec.state.shoppers import ShopperCache, Shoppers

MAX_OPEN_BASKETS = 65_536
MAX_BASKET_LINES = 128  # that are learned from

STATE = np.dtype(
    [
        ("round", "<i8"),  # goes up each time the open baskets close
        ("clock", "<i8"),  # the engine's clock when the round began
        ("open", "<i8"),  # how many baskets are open
        ("begun", "<i8"),  # 1 once the round has had an event
        ("closing", "<i8"),  # 1 while the model is learning from the open baskets
    ]
)


class Shop(NamedTuple):
    shoppers: Shoppers
    items: Items
    intervals: Intervals
    category_intervals: Intervals
    state: Array
    open_slots: Array
    marks: Array  # scratch by item, for `new_stamp`
    places: Array  # scratch by item
    category_marks: Array
    queue: Array  # scratch for `window_queue`
    window_ms: int


class Till(NamedTuple):
    """What only taking in events needs, and a question therefore never loads."""

    history: Ring
    titles: Array
    categories_met: Array
    targets: Array  # scratch: (label, how many of the queue it pairs with)
    lines_per_user: int
    pairs_categories: bool


class Needs(NamedTuple):
    """What a model wants kept for it."""

    groups: int = 0  # memberships in each shopper's record
    taste_size: int = 0  # further numbers there
    group_intervals: bool = False  # interval sums for each group (Eq. 4.7)
    category_intervals: bool = False


class ShopState:
    """Owns the arrays of a `Shop`."""

    def __init__(self, space: Space, settings: Purchases, needs: Needs) -> None:
        self.space, self._settings, self._needs = space, settings, needs
        self.catalogue, self.history = Catalogue(space), History(space, settings.history)
        items, categories = self.catalogue.roster, self.catalogue.categories
        self.cache = ShopperCache(space, items, settings.lines_per_user, needs.groups, needs.taste_size)
        groups, rules = needs.groups * needs.group_intervals, (settings.pair_support, settings.pair_memory_mb)
        by_item, by_category = (0, groups) if settings.taxonomy else (groups, 0)
        self.intervals = IntervalTable(space, "intervals", items, by_item, *rules)
        self.category_intervals = IntervalTable(space, "category-intervals", categories, by_category, *rules)
        self.state = space.column("shop", STATE, length=1)
        self.open_slots = np.zeros(MAX_OPEN_BASKETS, np.int32)
        self._scratch = items.scratch(np.int32), items.scratch(np.int32), categories.scratch(np.int32)
        self._queue = np.zeros(settings.lookback, SOURCE)
        self._targets = np.zeros((MAX_BASKET_LINES, 2), np.int32)

    def make_room(self, buyers: Array) -> None:
        """For a line from each of these slots, once their items are on the roster."""
        self.cache.make_room(buyers)
        self.intervals.make_room()
        self.category_intervals.make_room()

    @view
    def shop(self) -> Shop:
        return Shop._make(
            [
                *(self.cache.shoppers, self.catalogue.items),
                *(self.intervals.intervals, self.category_intervals.intervals, self.state.data, self.open_slots),
                *(column.data for column in self._scratch),
                *(self._queue, int(self._settings.window_days * DAY_MS)),
            ]
        )

    @view
    def till(self) -> Till:
        limits = (self._settings.lines_per_user, self._needs.category_intervals)
        catalogue = self.catalogue
        return Till(self.history.ring, catalogue.title.data, catalogue.categories.met.data, self._targets, *limits)
