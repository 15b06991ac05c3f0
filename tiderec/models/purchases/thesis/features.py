"""What a shopper's record says of each item at some moment: how often they bought it, and how due it is.

This is X and max PI of Eq. 4.9 (Zhao 2014). A label is an item or, in the taxonomy mode, a category.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, fill
from tiderec.compiled.references import by_reference
from tiderec.models.groups.mixture import Lifts
from tiderec.models.purchases.intervals import IntervalTables, IntervalTablesArrays
from tiderec.models.purchases.profile import starts_visit
from tiderec.schema.settings import Purchases
from tiderec.state.columns import view
from tiderec.state.intervals import SUCCESSORS
from tiderec.state.refunds import MAX_CELLS
from tiderec.state.shop import Shop
from tiderec.state.vocabulary import Vocabulary

RECENT = 32  # of a shopper's latest lines, that give their groups, their mean vector and their usual price


class Origin(IntEnum):
    NONE = 0
    POOLED = 1
    OWN = 2
    CATEGORY = 3


FEATURES = np.dtype(
    [
        ("label", "<i4"),
        ("bought", "<i4"),  # on how many trips (X)
        ("last", "<i4"),  # the latest such line, counting from 1
        ("recent_share", "<f4"),  # of the latest lines
        ("due", "<f4"),  # the largest interval factor (PI)
        ("source", "<i4"),  # the label that gives it
        ("usual", "<f4"),  # the interval from there, in days
        ("origin", "<i4"),  # of that interval
        ("due_sum", "<f4"),  # of all the factors from the window (Eq. 5.3)
        ("chosen", "<i2"),  # in training: whether the basket holds it
        ("drawn", "<i2"),  # and how often it was drawn as a negative
    ]
)
_TRACE = np.dtype(
    [
        ("previous", "<i4"),  # the label's line before this one
        ("trip", "<i4"),  # goes up at each new instant
        ("visit", "<i4"),  # and this after each pause
    ]
)


class FeatureTable(NamedTuple):
    """The features of some labels. Place 0 is blank, and stands for all the others."""

    places: Array  # by label
    rows: Array  # by place
    size: Array  # the last place in use


@by_reference
class FeatureArrays(NamedTuple):
    """The scratch into which one shopper's record is read."""

    intervals: IntervalTablesArrays
    labels: Array  # by item, or empty if items are their own labels
    by_label: FeatureTable
    by_category: FeatureTable
    lifts: Lifts
    traces: Array  # by line, counting from 1
    found: Array
    gaps: Array
    recent: Array  # the labels of the latest lines
    memberships: Array  # of a shopper who asks
    unit_days: float
    reads_intervals: bool
    falls_back: bool  # on category intervals


class FeatureCache:
    """Owns a `FeatureArrays`. `is_timed` adds PI, and `has_lifts` adds the cluster interval factor."""

    def __init__(
        self, shop: Shop, labels: Vocabulary, options: Purchases, groups: int, is_timed: bool, has_lifts: bool
    ) -> None:
        self.columns = shop.columns
        self._category = shop.catalogue.category
        self._taxonomy = options.taxonomy
        falls_back = is_timed and options.category_fallback and not options.taxonomy
        self.intervals = IntervalTables(shop, options, groups * is_timed, options.taxonomy or falls_back)
        self._tables = [
            (vocabulary.scratch(np.int32), vocabulary.scratch(FEATURES), np.zeros(1, np.int64))
            for vocabulary in (labels, shop.catalogue.categories)
        ]
        self._lifts = labels.scratch(np.float32, (groups * has_lifts,))
        self._fixed = (
            np.zeros(options.lines_per_user + MAX_CELLS + 1, _TRACE),
            np.zeros(options.lines_per_user + MAX_CELLS + SUCCESSORS, np.int32),
            np.zeros(options.lines_per_user + MAX_CELLS + 1, np.float32),
            np.zeros(RECENT, np.int32),
            np.zeros(groups, np.float32),
            *(float(options.interval_unit_days), is_timed or has_lifts, falls_back),
        )

    @view
    def arrays(self) -> FeatureArrays:
        tables = [FeatureTable(places.data, rows.data, size) for places, rows, size in self._tables]
        labels = self._category.data if self._taxonomy else np.zeros(0, np.int32)
        lifts = Lifts(tables[0].places, self._lifts.data)
        return FeatureArrays._make([self.intervals.arrays, labels, *tables, lifts, *self._fixed])


@inline
def label_of(features: FeatureArrays, item: int) -> int:
    return features.labels[item] if len(features.labels) else item


@inline
def features_of(table: FeatureTable, label: int) -> Record:
    return table.rows[table.places[label]]


@inline
def add_label(table: FeatureTable, label: int) -> int:
    """Returns the place of a label's features, which start blank if it had none. Label 0 never has any."""
    if label and not table.places[label]:
        table.size[0] += 1
        place = table.places[label] = table.size[0]
        table.rows[place] = table.rows[0]
        table.rows[place].label = label
    return table.places[label]


@jitable
def clear(features: FeatureArrays) -> None:
    """Forgets the features of the last shopper."""
    for place in range(1, features.by_label.size[0] + 1):
        fill(features.lifts.by_group[place], 0)
    for table in (features.by_label, features.by_category):
        for place in range(1, table.size[0] + 1):
            table.places[table.rows[place].label] = 0
        table.size[0] = 0


@inline
def list_recent(features: FeatureArrays, lines: Array) -> int:
    """Writes the labels of the latest lines to `recent`, and returns how many there are."""
    latest = lines[-RECENT:]
    for at in range(len(latest)):
        features.recent[at] = label_of(features, latest[at].item)
    return len(latest)


@jitable
def count_purchases(features: FeatureArrays, older: Array, lines: Array) -> None:
    """Fills in `bought` for the labels added, and chains each one's lines together. An older item counts once."""
    table = features.by_label
    traces = features.traces
    for cell in older:
        place = table.places[label_of(features, cell.item)]
        table.rows[place].bought += place > 0
    trip = 0
    visit = 0
    time = -(2**63)
    count = 0
    for at in range(len(lines)):  # without a branch, which would be guessed wrong a third of the time
        trip += lines[at].time != time
        time = lines[at].time
        visit += starts_visit(lines, at)
        traces[at + 1].trip = trip
        traces[at + 1].visit = visit
        features.found[count] = at + 1
        count += table.places[label_of(features, lines[at].item)] > 0
    for line in features.found[:count]:
        own = features_of(table, label_of(features, lines[line - 1].item))
        if traces[own.last].trip != traces[line].trip:
            traces[line].previous = own.last
            own.last = line
            own.bought += 1


@inline
def timing_of(features: FeatureArrays, categories: Array, label: int) -> Record:
    """The features that say how due a label is: its own, or else its category's."""
    own = features_of(features.by_label, label)
    return own if own.due > f32(0) or not features.falls_back else features_of(features.by_category, categories[label])
