"""How each item has been selling, beside the facts that the shop states."""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, copy
from tiderec.compiled.references import by_reference
from tiderec.schema.events import DAY_MS
from tiderec.state.columns import Column, ColumnStore, view
from tiderec.state.facts import Facts
from tiderec.state.prices import PRICE_FIELDS
from tiderec.state.top_rows import TOP_ROWS, TopRows, new_top_rows, promote

HALF_LIVES_DAYS = (0.5, 2.0, 7.0, 30.0)
TRENDING, STEADY = 1, 3  # the half-lives whose best sellers are kept
SALES = np.dtype(
    [
        ("decayed", "<f4", (len(HALF_LIVES_DAYS),)),  # purchases, decayed to `time`
        ("time", "<i8"),
        ("first_time", "<i8"),
        ("epoch", "<i8"),  # when it last sold, counted in closings of baskets
        ("total", "<f8"),  # purchases, not decayed
        ("firsts", "<u4"),  # of this worker's shoppers: first purchases
        ("repeats", "<u4"),  # and later ones
        ("log_gap", "<f4"),  # running mean of log2 of the days between a shopper's purchases
        *PRICE_FIELDS,
    ]
)


@by_reference
class CatalogueArrays(NamedTuple):
    """The items' sales and categories, as kernels see them.

    `earlier` and `earlier_top` hold what the open baskets have overwritten, so training sees no answer.
    """

    sales: Array
    earlier: Array
    category: Array
    withdrawn: Array
    trending: TopRows
    steady: TopRows
    earlier_top: Array
    visible: Array


class Catalogue(Facts):
    """Owns the arrays of `CatalogueArrays`."""

    def __init__(self, columns: ColumnStore) -> None:
        super().__init__(columns)
        self.sales = self.vocabulary.column("sales", SALES)
        self.earlier = self.vocabulary.column("earlier", SALES)
        self._top = new_top_rows(columns, "items.trending"), new_top_rows(columns, "items.steady")
        self._earlier_top = columns.column("items.earlier-leaders", np.int32, length=2 * TOP_ROWS)

    @view
    def arrays(self) -> CatalogueArrays:
        trending, steady = (TopRows(rows.data, levels.data) for rows, levels in self._top)
        withdrawn = self.untrained if self.has_variants else self.withdrawn
        facts = (self.sales.data, self.earlier.data, self.category.data, withdrawn.data)
        return CatalogueArrays(*facts, trending, steady, self._earlier_top.data, self.vocabulary.visible.data)


def blank_earlier(counts: Column, earlier: Column, epoch: int) -> None:
    """Clears the earlier counts of items that have not changed in this epoch, since blanks take no room on disk."""
    if earlier.is_loaded:
        stale = np.flatnonzero(earlier.data["epoch"])
        earlier.data[stale[counts.data["epoch"][stale] != epoch]] = 0


@inline
def sales_at(sales: Record, half_life: int, time: int) -> float:
    return sales.decayed[half_life] * math.exp2(min(sales.time - time, 0) / (HALF_LIVES_DAYS[half_life] * DAY_MS))


@inline
def sales_before(items: CatalogueArrays, item: int, epoch: int) -> Record:
    """An item's sales as they stood when this epoch began. Epoch -1 means as they stand now."""
    return items.earlier[item] if items.sales[item].epoch == epoch else items.sales[item]


@inline
def begin_epoch(items: CatalogueArrays) -> None:
    copy(items.earlier_top, items.trending.rows[:TOP_ROWS])
    copy(items.earlier_top[TOP_ROWS:], items.steady.rows[:TOP_ROWS])


@inline
def _level(sales: Record, half_life: int) -> float:
    """The log of decayed sales, carried to a fixed date so that it never falls. The offset keeps it positive."""
    return math.log2(sales.decayed[half_life]) + sales.time / (HALF_LIVES_DAYS[half_life] * DAY_MS) + 1e6


@inline
def sales_to_change(items: CatalogueArrays, item: int, epoch: int) -> Record:
    if items.sales[item].epoch != epoch:
        items.earlier[item] = items.sales[item]
        items.sales[item].epoch = epoch
    return items.sales[item]


@inline
def add_sale(items: CatalogueArrays, item: int, time: int, weight: float, epoch: int) -> None:
    """A negative weight takes a sale of that time back."""
    sales = sales_to_change(items, item, epoch)
    if sales.total <= 0:
        sales.time = sales.first_time = time
    for half_life in range(len(HALF_LIVES_DAYS)):
        fade = math.exp2(-abs(time - sales.time) / (HALF_LIVES_DAYS[half_life] * DAY_MS))
        decayed = sales.decayed[half_life]
        sales.decayed[half_life] = max(decayed * fade + weight if time > sales.time else decayed + weight * fade, 0.0)
    sales.time = max(sales.time, time)
    sales.total = max(sales.total + weight, 0.0)
    if weight > 0:
        promote_seller(items, item)


@inline
def promote_seller(items: CatalogueArrays, item: int) -> None:
    """Puts an item whose sales have risen in its place among the best sellers."""
    promote(items.trending, item, _level(items.sales[item], TRENDING))
    promote(items.steady, item, _level(items.sales[item], STEADY))


@inline
def add_gap(sales: Record, gap_days: float) -> None:
    """Counts a shopper's purchase as a repeat after this many days, or as a first if the gap is negative."""
    if gap_days < 0:
        sales.firsts += 1
    else:
        sales.repeats += 1
        sales.log_gap += (math.log2(gap_days + 0.5) - sales.log_gap) / min(sales.repeats, 200.0)
