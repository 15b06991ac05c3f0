"""A model's tables of intervals, between items and between categories, and how a basket is counted into them."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import jitable
from tiderec.compiled.numerics import Array, Record, mix, new_stamp, u64
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import prefetch
from tiderec.schema.events import DAY_MS
from tiderec.schema.settings import Purchases
from tiderec.state.columns import view
from tiderec.state.intervals import (
    SOURCE,
    SUCCESSORS,
    IntervalArrays,
    IntervalTable,
    claim_row,
    fetch_waiting,
    observe,
    pair_weight,
    pairs_with,
    place_for,
    place_of,
    window_queue,
)
from tiderec.state.shop import MAX_BASKET_LINES, Shop, ShopArrays
from tiderec.state.shoppers import open_basket

_LONG_RECORD = 128  # lines


@by_reference
class IntervalTablesArrays(NamedTuple):
    items: IntervalArrays
    categories: IntervalArrays
    pairs_categories: bool
    window_ms: int
    # Scratch
    category_marks: Array
    queue: Array  # for `window_queue`
    targets: Array  # (label, how many of the queue it pairs with)


class IntervalTables:
    """Owns an `IntervalTablesArrays`. With `groups`, there are sums for each group too (Eq. 4.7)."""

    def __init__(self, shop: Shop, settings: Purchases, groups: int = 0, pairs_categories: bool = False) -> None:
        self.columns = shop.columns
        items = shop.catalogue.vocabulary
        categories = shop.catalogue.categories
        by_item, by_category = (0, groups) if settings.taxonomy else (groups, 0)
        rules = settings.pair_support, settings.pair_memory_mb
        self.items = IntervalTable(self.columns, "intervals", items, by_item, *rules)
        self.categories = IntervalTable(self.columns, "category-intervals", categories, by_category, *rules)
        self.saved = self.items.saved + self.categories.saved
        self._rules = (pairs_categories, int(settings.window_days * DAY_MS))
        self._marks = categories.scratch(np.int32)
        self._scratch = np.zeros(settings.lookback, SOURCE), np.zeros((MAX_BASKET_LINES, 2), np.int32)

    def make_room(self) -> None:
        self.items.make_room()
        self.categories.make_room()

    @view
    def arrays(self) -> IntervalTablesArrays:
        tables = self.items.arrays, self.categories.arrays
        return IntervalTablesArrays(*tables, *self._rules, self._marks.data, *self._scratch)


@jitable
def count_intervals(shop: ShopArrays, tables: IntervalTablesArrays, slot: int, memberships: Array) -> None:
    """Counts the intervals that lead to a closing basket, which must not be empty."""
    (earlier, basket) = open_basket(shop.shoppers, slot)
    who = (shop.shoppers.keys[slot], memberships)
    _count(tables, tables.items, earlier, basket, shop.items.category[:0], shop.marks, who)
    # Categories are few, so their pairs are dense: of a long record, one basket in four is enough.
    if tables.pairs_categories and (len(earlier) < _LONG_RECORD or mix(basket[0].time + who[0]) & u64(3) == 0):
        _count(tables, tables.categories, earlier, basket, shop.items.category, tables.category_marks, who)


@jitable
def _count(
    tables: IntervalTablesArrays,
    table: IntervalArrays,
    earlier: Array,
    basket: Array,
    labels: Array,
    marks: Array,
    who: Record,
) -> None:
    """Pairs each thing in a basket with the window queue before it (Algorithm 2)."""
    time = basket[0].time
    targets = tables.targets
    queue = tables.queue[: window_queue(earlier, labels, time, tables.window_ms, marks, tables.queue)]
    for source in queue:
        prefetch(table.rows, table.row_of[source.label])
        prefetch(table.successors, table.row_of[source.label])
    stamp = new_stamp(marks)
    count = 0
    for line in basket[:MAX_BASKET_LINES]:
        label = labels[line.item] if len(labels) else line.item
        if label and marks[label] != stamp:
            marks[label] = stamp
            targets[count, 0] = label
            targets[count, 1] = pairs_with(queue, label)
            count += 1
    spacing = 0
    while 2 * (spacing + 1) < count:
        spacing = 2 * spacing + 1
    for at in range(len(queue)):
        for target in range(-(who[0] + time // 1000 + at) & spacing, count, spacing + 1):
            fetch_waiting(table, queue[at].label, targets[target, 0])
    for at in range(len(queue)):
        days = (time - queue[at].time) / DAY_MS
        weight = pair_weight(queue[at].count)
        row = claim_row(table, queue[at].label)
        turn = who[0] + time // 1000 + at
        for target in range(count if row else 0):
            if at >= targets[target, 1]:
                continue
            place = place_of(table, row, targets[target, 0])
            # Most pairs from a large basket are chance, so only about two of them try for a place in a full row.
            if place < 0 and (table.rows[row].used < SUCCESSORS or (target + turn) & spacing == 0):
                place = place_for(table, row, targets[target, 0], who[0])
            if place >= 0:
                observe(table, row, place, days, weight, who)
