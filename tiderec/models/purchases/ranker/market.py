"""What the ranker keeps about items beyond their sales: when they sell, to whom, and who leads each category."""

import math
from typing import NamedTuple

import numpy as np

from tiderec.events import DAY_MS
from tiderec.kernels import inline, part
from tiderec.models.groups.lda import fold_in
from tiderec.models.purchases.ranker.tastes import read_taste, step_towards
from tiderec.numerics import Array, Record, i64, uniform
from tiderec.state.catalogue import STEADY, heat_at
from tiderec.state.shop import MAX_BASKET_LINES, Shop
from tiderec.state.shoppers import recent_lines

FOLDED_LINES = 64  # a shopper's latest, from which their memberships are worked out
SHELF_ITEMS = 16
RHYTHM = np.dtype(
    [
        ("weekdays", "<f4", (7,)),
        ("hours", "<f4", (6,)),  # four to a bucket
        ("lines", "<f4"),
        ("alone", "<f4"),  # sum of one over the size of the basket
    ]
)
SHELF = np.dtype([("items", "<i4", (SHELF_ITEMS,)), ("hand", "<i4"), ("heat", "<f4"), ("time", "<i8")])
_SHELF_HALF_LIFE_MS = 30 * DAY_MS


class Market(NamedTuple):
    rhythms: Array  # by item; rhythm 0 counts the lines of the whole shop
    shelves: Array  # by category; shelf 0 keeps the heat of the whole shop
    factors: Array  # (item, factor)
    lifts: Array  # (item, group)
    random: Array
    # Scratch
    words: Array  # for folding a shopper into the groups
    pulls: Array
    taste: Array


@inline
def weekday_and_hour(time: int) -> tuple[int, int]:
    return time // DAY_MS % 7, time % DAY_MS // (DAY_MS // 6)


@inline
def shelf_heat(shelf: Record, time: int) -> float:
    return shelf.heat * math.exp2(min(shelf.time - time, 0) / _SHELF_HALF_LIFE_MS)


@part
def note_basket(shop: Shop, market: Market, slot: int, earlier: Array, basket: Array) -> None:
    time = min(basket[0].time, max(shop.state[0].clock, 0))
    weekday, hour = weekday_and_hour(basket[0].time)
    read_taste(market.factors, earlier, market.taste)
    for line in basket[:MAX_BASKET_LINES]:
        if not line.weight:
            continue
        rhythm = market.rhythms[line.item]
        rhythm.weekdays[weekday] += 1
        rhythm.hours[hour] += 1
        market.rhythms[0].lines += 1
        rhythm.lines, rhythm.alone = rhythm.lines + 1, rhythm.alone + 1 / len(basket)
        _warm(market.shelves[0], time)
        if shop.items.category[line.item]:
            _shelve(shop, market.shelves[shop.items.category[line.item]], line.item, time)
        if len(earlier):
            step_towards(market.factors[line.item], market.taste, rhythm.lines)
    if len(earlier) < FOLDED_LINES or uniform(market.random) * FOLDED_LINES < len(basket):
        _regroup(shop, market, slot)


@inline
def _regroup(shop: Shop, market: Market, slot: int) -> None:
    lines = recent_lines(shop.shoppers, slot)[-FOLDED_LINES:]
    for at in range(len(lines)):
        market.words[at] = lines[at].item
    fold_in(market.lifts, market.words[: len(lines)], shop.shoppers.memberships[slot], market.pulls, i64(2))


@inline
def _warm(shelf: Record, time: int) -> None:
    shelf.heat, shelf.time = shelf_heat(shelf, time) + 1, max(shelf.time, time)


@inline
def _shelve(shop: Shop, shelf: Record, item: int, time: int) -> None:
    """Each sale of an item that is not on the shelf challenges one that is, in turn."""
    _warm(shelf, time)
    shelved = False
    for place in range(SHELF_ITEMS):
        shelved |= shelf.items[place] == item
    if not shelved:
        shelf.hand = (shelf.hand + 1) % SHELF_ITEMS
        sales = shop.items.sales
        if heat_at(sales[shelf.items[shelf.hand]], STEADY, time) <= heat_at(sales[item], STEADY, time):
            shelf.items[shelf.hand] = item
