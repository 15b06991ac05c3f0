"""The arrays in which responses are kept.

Only `lists` names anyone. It and its entries are a short ring, by which a click finds its place. They move and are
erased with their person, as views are. Everything else is sums and numbers without an id.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.references import by_reference
from tiderec.state.catalogue import Catalogue
from tiderec.state.columns import view
from tiderec.state.history import History, HistoryArrays
from tiderec.state.responses.fatigue import FATIGUE, factor_of
from tiderec.state.responses.rates import RATE
from tiderec.state.responses.signals import SIGNAL_AXIS
from tiderec.state.responses.trail import AGES, FAMILIARITIES, Trail, TrailOwner

MAX_PLACES = 48  # of a list, that are learned from
KEPT_LISTS = 2**17
KEPT_ENTRIES = 2**20
KEPT_LESSONS = 256
SHELF_ITEMS = 16
_SLOTS = 256

SHOWING = np.dtype(
    [
        ("first", "<i8"),  # how many entries had been written before its own
        ("lesson", "<i8"),  # the number of its lesson, from 1, or 0
        ("size", "<i4"),
        ("slot", "<i4"),
        ("is_muted", "<i4"),  # whether it adds nothing to the rates: see `influence`
    ]
)
LISTED = np.dtype([("key", "<i8"), ("item", "<i8")])
"""An entry as an event gives it. `item` is 0 if the catalogue does not know it."""

SHOWN_ENTRY = np.dtype(
    [
        ("key", "<i8"),
        ("item", "<i4"),
        ("expected", "<f4"),  # its chance of being chosen by just anyone
        ("ignored", "<f4"),  # showings, with this one, as `fatigue` counts them
        ("excess", "<f4"),  # of those before it
        ("earlier", "<u1"),  # showings of the item to this user
        ("familiarity", "<u1"),
        ("was_chosen", "?"),  # by this user, from an earlier list
        ("is_chosen", "?"),
        ("is_sold", "?"),
    ],
    align=True,
)
LESSON = np.dtype(
    [
        ("time", "<i8"),
        ("weight", "<f4"),
        ("size", "<i4"),
        ("items", "<i4", (MAX_PLACES,)),
        ("offsets", "<f4", (MAX_PLACES,)),  # the logarithm of what place and fatigue do to each entry
        ("chosen", "u1", (MAX_PLACES,)),
    ]
)
"""A list that has been picked for the ranker to learn from. It does not say whose it was."""

SHELF = np.dtype([("items", "<i4", (SHELF_ITEMS,)), ("appeals", "<f4", (SHELF_ITEMS,)), ("hand", "<i4")])
_COUNTS = np.dtype([("entries", "<i8"), ("lessons", "<i8"), ("allowance", "<f8")])


@by_reference
class ResponseArrays(NamedTuple):
    lists: HistoryArrays  # the user and time of each
    showings: Array  # beside the entries of `lists`
    entries: Array
    counts: Array
    # Rates. Category 0 is that of the items which have none
    shop: Array
    slots: Array
    places: Array  # (slot, place)
    familiarities: Array
    ages: Array
    categories: Array
    items: Array
    fatigue: Array
    shelves: Array  # by category: its most appealing items. Row 0 is of the whole shop
    lessons: Array
    signals: Array  # (lesson and place, signal)
    # The catalogue's
    keys: Array
    stamps: Array


@by_reference
class Intake(NamedTuple):
    """What only the counting of responses needs."""

    listed: Array  # the entries of a batch's lists, end to end
    trail: Trail


class Responses:
    """Owns a `ResponseArrays`. Its larger arrays take no room until a first list is shown."""

    def __init__(self, catalogue: Catalogue) -> None:
        columns = self.columns = catalogue.columns
        self._catalogue = catalogue
        self.lists = History("shown", catalogue.vocabulary, KEPT_LISTS)
        self._showings = columns.column("shown.showings", SHOWING, length=1)
        self._entries = columns.column("shown.entries", SHOWN_ENTRY, length=1)
        self._counts = columns.column("shown.counts", _COUNTS, length=1)
        self._shop = columns.column("responses.shop", RATE, length=1)
        self._slots = columns.column("responses.slots", RATE, length=1)
        self._places = columns.column("responses.places", RATE, (MAX_PLACES,), length=1)
        self._familiarities = columns.column("responses.familiarities", RATE, length=FAMILIARITIES)
        self._ages = columns.column("responses.ages", RATE, length=AGES)
        self._categories = catalogue.categories.column("responses", RATE)
        self._items = catalogue.vocabulary.column("responses", RATE)
        self._fatigue = columns.column("responses.fatigue", FATIGUE, length=1)
        self._shelves = catalogue.categories.column("appealing", SHELF)
        self._lessons = columns.column("responses.lessons", LESSON, length=1)
        self._signals = columns.column("responses.signals", np.float32, (SIGNAL_AXIS,), length=1)
        self._listed = columns.scratch(LISTED, length=1)
        self._trail = TrailOwner(catalogue)
        self._make_room(0, 0)

    @property
    def is_used(self) -> bool:
        return self.lists.written > 0

    @property
    def fatigue(self) -> float:
        """What each showing that is ignored, beyond the free ones, has been seen to do to an item's odds."""
        return factor_of(self._fatigue.data.item(0)[0])

    @view
    def arrays(self) -> ResponseArrays:
        ring = self._showings, self._entries, self._counts
        rates = self._shop, self._slots, self._places, self._familiarities, self._ages, self._categories, self._items
        others = self._fatigue, self._shelves, self._lessons, self._signals
        facts = self._catalogue.vocabulary.keys, self._catalogue.stamps.data
        return ResponseArrays._make([self.lists.arrays, *(one.data for one in (*ring, *rates, *others)), *facts])

    @view
    def intake(self) -> Intake:
        return Intake(self._listed.data, self._trail.trail)

    def prepare(self, lists: int, keys: Array) -> None:
        """Makes ready for so many lists, whose steps have spans of these items' keys."""
        self._make_room(lists, len(keys))
        self._listed.reserve(len(keys))
        self._listed.data["key"][: len(keys)] = keys
        self._listed.data["item"][: len(keys)] = self._catalogue.vocabulary.index.find(keys)

    def _make_room(self, lists: int, entries: int) -> None:
        if not lists and not self.is_used:
            return
        if lists:
            self.lists.make_room(lists)
        self._showings.reserve(min(self.lists.written + lists, KEPT_LISTS))
        self._entries.reserve(min(self._counts.data.item(0)[0] + entries, KEPT_ENTRIES))
        self._slots.reserve(_SLOTS)
        self._places.reserve(_SLOTS)
        self._lessons.reserve(KEPT_LESSONS)
        self._signals.reserve(KEPT_LESSONS * MAX_PLACES)

    def wipe(self, places: Array) -> None:
        """Blanks the entries of the lists at these places in the ring, which are being erased."""
        oldest = self._counts.data.item(0)[0] - KEPT_ENTRIES
        for first, size in self._showings.data[["first", "size"]][places].tolist():
            self._entries.data[np.arange(max(first, oldest), first + size) % KEPT_ENTRIES] = 0
        self._showings.data[places] = 0
