"""Shoppers' records as kernels see them: a slot in flat arrays for each.

A record is the shopper's purchases in time order, whose tail is the sliding window, and their other lists of items.
Counts, gaps and recency are read off it when a list is made, so a late line or a refund needs no other bookkeeping.
"""

from typing import NamedTuple

from tiderec.compiled.jit import inline, inline_always, jitable
from tiderec.compiled.numerics import Array, Record, new_stamp
from tiderec.compiled.references import by_reference
from tiderec.state.ragged import RaggedArrays, append, cells_of, remove
from tiderec.state.records import LISTS, ItemList

MAX_OLDER_ITEMS = 65_536

Span = tuple[int, int]
"""Where some of a model's numbers start and stop, among a shopper's."""


@by_reference
class ShopperArrays(NamedTuple):
    heads: Array
    lines: RaggedArrays  # by `list_row`
    numbers: Array  # (slot, number): what the models keep for each shopper, zero at first
    keys: Array
    changed: Array  # whoever changes a record sets this


@inline
def list_row(slot: int, which: int) -> int:
    return slot * LISTS + which


@inline_always
def numbers_of(shoppers: ShopperArrays, slot: int, span: Span) -> Array:
    return shoppers.numbers[slot][span[0] : span[1]]


@inline_always
def purchases_of(shoppers: ShopperArrays, slot: int) -> Array:
    return cells_of(shoppers.lines, list_row(slot, ItemList.PURCHASES.value))


@inline_always
def older_lines(shoppers: ShopperArrays, slot: int) -> Array:
    """The purchases beyond the limit, one for each item."""
    return purchases_of(shoppers, slot)[: shoppers.heads[slot].older]


@inline_always
def recent_lines(shoppers: ShopperArrays, slot: int) -> Array:
    """The purchases that are kept one by one, oldest first."""
    return purchases_of(shoppers, slot)[shoppers.heads[slot].older :]


@inline
def lines_until(lines: Array, time: int) -> int:
    """How many of the lines are dated no later than this."""
    count = len(lines)
    while count and lines[count - 1].time > time:
        count -= 1
    return count


@inline
def open_basket(shoppers: ShopperArrays, slot: int) -> tuple[Array, Array]:
    """The shopper's lines from before the open basket's instant, and the basket's own lines."""
    lines = recent_lines(shoppers, slot)
    head = shoppers.heads[slot]
    stop = lines_until(lines, head.basket_time)
    return lines[: lines_until(lines[:stop], head.basket_time - 1)], lines[max(stop - head.basket_lines, 0) : stop]


@inline
def insert_line(shoppers: ShopperArrays, slot: int, time: int) -> Record:
    """Makes a place after the lines of the same time or earlier, and returns it."""
    at = lines_until(recent_lines(shoppers, slot), time)
    append(shoppers.lines, list_row(slot, ItemList.PURCHASES.value))
    lines = recent_lines(shoppers, slot)
    for later in range(len(lines) - 1, at, -1):
        lines[later] = lines[later - 1]
    lines[at].time = time
    return lines[at]


@inline
def copy_line(line: Record, source: Record, item: int, weight: float, role: int) -> None:
    """Fills all of a line but its variant. A stored line names its item by key, and a cached one by row."""
    line.time = source.time
    line.item = item
    line.quantity = source.quantity
    line.price = source.price
    line.weight = weight
    line.via = source.via
    line.role = role


@inline
def fill_line(line: Record, source: Record, weight: float, role: int) -> None:
    """Fills a cached line from an event's step, or from another such line."""
    copy_line(line, source, source.item, weight, role)
    line.variant = source.variant


@inline
def summed_at_once(lines_per_user: int) -> int:
    """How many lines are summed up when a record is full."""
    return lines_per_user // 8


@jitable
def sum_up_oldest(shoppers: ShopperArrays, slot: int, count: int, marks: Array, places: Array) -> None:
    """Reduces the oldest lines to one cell an item, so that "bought before" stays true beyond the limit."""
    cells = purchases_of(shoppers, slot)
    head = shoppers.heads[slot]
    stamp = new_stamp(marks)
    stop = head.older + count
    kept = 0
    for at in range(stop):
        item = cells[at].variant or cells[at].item
        if marks[item] == stamp:
            total = cells[places[item]]
            total.quantity += cells[at].quantity
            total.time = max(total.time, cells[at].time)
        else:
            marks[item] = stamp
            places[item] = kept
            cells[kept] = cells[at]
            kept += 1
    remove(shoppers.lines, list_row(slot, ItemList.PURCHASES.value), kept, stop)
    head.older = min(kept, MAX_OLDER_ITEMS)
    if kept > head.older:
        remove(shoppers.lines, list_row(slot, ItemList.PURCHASES.value), 0, kept - head.older)
