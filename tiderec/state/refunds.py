"""Applies refunds to a shopper's record, so that they settle by their times.

A shopper's list of refunds has each one followed by what it took. When a purchase or a refund arrives late, the
refunds since then give that back and are applied again. So one may also arrive before its purchase.
"""

from typing import Any

import numpy as np

from tiderec.compiled.jit import inline, inline_always, jitable, kernel
from tiderec.compiled.numerics import Array, Record, f32, i64
from tiderec.schema.kinds import Kind
from tiderec.state.catalogue import add_sale
from tiderec.state.clock import up_to
from tiderec.state.ragged import append, cells_of, remove
from tiderec.state.records import ItemList, Role
from tiderec.state.refund_rule import next_refunded
from tiderec.state.shop import ShopArrays
from tiderec.state.shopper_cache import ShopperCache
from tiderec.state.shoppers import ShopperArrays, fill_line, insert_line, lines_until, list_row, purchases_of

MAX_CELLS = 1024  # in a shopper's list; beyond them, the oldest refunds are final


@inline
def is_refund_cell(cell: Record) -> Any:
    """Whether a cell is a refund itself, and not something that one took. Given an array, it answers for each."""
    return cell["role"] == Role.REFUND.value


@inline
def is_part_cell(cell: Record) -> Any:
    """Whether a cell is the part of a line that a refund took. Given an array, it answers for each."""
    return cell["role"] == Role.PART.value


def make_room(cache: ShopperCache, steps: Array) -> None:
    """Makes room for these steps' refunds.

    Any line may move from either list to the other, and each refund may split one.
    """
    slots = steps["slot"]
    settles = (steps["kind"] == Kind.REFUND.value) | (steps["time"] <= cache.heads.data["refund_time"][slots])
    if len(settling := np.unique(slots[settles & (slots > 0)])):
        events = np.bincount(slots)[settling]
        sizes = cache.sizes(settling)
        cells = sizes[:, ItemList.REFUNDS]
        cache.reserve_lines(settling, ItemList.PURCHASES, cells + events)
        cache.reserve_lines(settling, ItemList.REFUNDS, sizes[:, ItemList.PURCHASES] + cells + 2 * events)


@inline_always
def refunds_of(shoppers: ShopperArrays, slot: int) -> Array:
    return cells_of(shoppers.lines, list_row(slot, ItemList.REFUNDS.value))


@jitable
def add_refund(shop: ShopArrays, step: Record) -> None:
    """Puts a refund in its shopper's list, and applies it."""
    shoppers = shop.shoppers
    slot = i64(step.slot)
    cell = _insert(shoppers, slot, _first_since(refunds_of(shoppers, slot), step.time + 1))
    fill_line(cell, step, 0.0, Role.REFUND.value)
    cell.price = np.nan
    shoppers.heads[slot].refund_time = max(shoppers.heads[slot].refund_time, step.time)
    shoppers.changed[slot] = True
    settle(shop, step)


@jitable
def settle(shop: ShopArrays, step: Record) -> None:
    """Applies again the refunds of the step's item, from its time on."""
    shoppers = shop.shoppers
    slot = i64(step.slot)
    first = _first_since(refunds_of(shoppers, slot), step.time)
    for at in range(len(refunds_of(shoppers, slot)) - 1, first, -1):
        cell = refunds_of(shoppers, slot)[at]
        if cell.item == step.item and not is_refund_cell(cell):
            _count_sale(shop, step, cell, 1.0)
            _give_back(shoppers, slot, cell)
            remove(shoppers.lines, list_row(slot, ItemList.REFUNDS.value), at, at + 1)
    at = first
    while at < len(refunds_of(shoppers, slot)):
        cell = refunds_of(shoppers, slot)[at]
        if cell.item == step.item and is_refund_cell(cell):
            _take_back(shoppers, slot, at)
        elif cell.item == step.item:
            _count_sale(shop, step, cell, -1.0)
        at += 1
    _drop_oldest(shoppers, slot)


@kernel
def apply_all(shoppers: ShopperArrays, slot: int) -> None:
    """Applies a shopper's refunds, none of which has taken anything yet. Popularity stays as it is."""
    at = 0
    while at < len(refunds_of(shoppers, slot)):
        if is_refund_cell(refunds_of(shoppers, slot)[at]):
            _take_back(shoppers, slot, at)
        at += 1
    _drop_oldest(shoppers, slot)


@inline
def _count_sale(shop: ShopArrays, step: Record, taken: Record, sign: float) -> None:
    """Adds a whole line to its item's popularity or, with a sign of -1, takes it out."""
    if not is_part_cell(taken):
        add_sale(shop.items, taken.item, up_to(step.clock, taken.time), sign * taken.weight, shop.state[0].epoch)


@inline
def _drop_oldest(shoppers: ShopperArrays, slot: int) -> None:
    cells = refunds_of(shoppers, slot)
    excess = len(cells) - MAX_CELLS
    if excess > 0:
        remove(shoppers.lines, list_row(slot, ItemList.REFUNDS.value), 0, excess + _first_since(cells[excess:], 0))


@inline
def _first_since(cells: Array, time: int) -> int:
    """The place of the first refund of this time or later."""
    for at in range(len(cells)):
        if is_refund_cell(cells[at]) and cells[at].time >= time:
            return at
    return len(cells)


@inline
def _insert(shoppers: ShopperArrays, slot: int, at: int) -> Record:
    append(shoppers.lines, list_row(slot, ItemList.REFUNDS.value))
    cells = refunds_of(shoppers, slot)
    for later in range(len(cells) - 1, at, -1):
        cells[later] = cells[later - 1]
    return cells[at]


@jitable
def _take_back(shoppers: ShopperArrays, slot: int, place: int) -> None:
    """Applies the refund at this place in the list."""
    head = shoppers.heads[slot]
    refund = refunds_of(shoppers, slot)[place]
    owed = f32(refund.quantity)
    at = len(purchases_of(shoppers, slot))
    while owed >= 0:
        lines = purchases_of(shoppers, slot)
        at, units, owed = next_refunded(lines, at, refund, owed)
        if at < 0:
            return
        line = lines[at]
        place += 1
        taken = _insert(shoppers, slot, place)
        if units < line.quantity:
            fill_line(taken, line, 0.0, Role.PART.value)
            taken.quantity = units
            line.quantity -= units
            return
        fill_line(taken, line, line.weight, Role.PURCHASE.value)
        if line.time == head.basket_time and at >= lines_until(lines, line.time) - head.basket_lines:
            head.basket_lines -= 1
        head.purchases -= 1
        head.older -= at < head.older
        remove(shoppers.lines, list_row(slot, ItemList.PURCHASES.value), at, at + 1)


@jitable
def _give_back(shoppers: ShopperArrays, slot: int, taken: Record) -> None:
    """Undoes the taking of a line, or of a part of one."""
    head = shoppers.heads[slot]
    lines = purchases_of(shoppers, slot)
    if is_part_cell(taken):
        for at in range(len(lines) - 1, -1, -1):
            is_same = lines[at].item == taken.item and lines[at].variant == taken.variant
            if is_same and (lines[at].time == taken.time or at < head.older):
                lines[at].quantity += taken.quantity
                return
    fill_line(insert_line(shoppers, slot, taken.time), taken, taken.weight, Role.PURCHASE.value)
    head.purchases += 1
    head.basket_lines += head.is_open and taken.time == head.basket_time
