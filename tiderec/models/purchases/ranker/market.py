"""What the ranker keeps about items beyond their sales: when they sell, to whom, and who leads each category."""

import math
from typing import NamedTuple

import numpy as np

from tiderec.events import DAY_MS
from tiderec.kernels import inline, part
from tiderec.models.vectors import blend, inner
from tiderec.numerics import Array, Record, below, dot, f32, sigmoid
from tiderec.state.catalogue import STEADY, heat_at
from tiderec.state.shop import MAX_BASKET_LINES, Shop

SHELF_ITEMS = 16
RECENT_SALES = 16_384
RHYTHM = np.dtype(
    [
        ("weekdays", "<f4", (7,)),
        ("hours", "<f4", (6,)),  # four to a bucket
        ("lines", "<f4"),
        ("alone", "<f4"),  # sum of one over the size of the basket
        ("steps", "<f4"),  # of its factors
    ]
)
SHELF = np.dtype([("items", "<i4", (SHELF_ITEMS,)), ("hand", "<i4"), ("heat", "<f4"), ("time", "<i8")])
_SHELF_HALF_LIFE_MS = 30 * DAY_MS


class Market(NamedTuple):
    rhythms: Array  # by item
    shelves: Array  # by category; shelf 0 keeps the heat of the whole shop
    factors: Array  # (item, factor)
    contexts: Array
    recent: Array  # a ring of sold items to draw negatives from; its last cell counts them
    random: Array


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
    for line in basket[:MAX_BASKET_LINES]:
        if not line.weight:
            continue
        rhythm = market.rhythms[line.item]
        rhythm.weekdays[weekday] += 1
        rhythm.hours[hour] += 1
        rhythm.lines, rhythm.alone = rhythm.lines + 1, rhythm.alone + 1 / len(basket)
        _warm(market.shelves[0], time)
        if shop.items.category[line.item]:
            _shelve(shop, market.shelves[shop.items.category[line.item]], line.item, time)
        _step_factors(market, shop.shoppers.tastes[slot], line.item, len(earlier))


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


@inline
def _step_factors(market: Market, taste: Array, item: int, experience: int) -> None:
    """One step of pairwise logistic loss against another recent sale, so that the factors learn taste, not popularity."""
    recent = market.recent
    recent[recent[RECENT_SALES] % RECENT_SALES] = item
    recent[RECENT_SALES] += 1
    other = recent[below(market.random, min(recent[RECENT_SALES], RECENT_SALES))]
    liked, passed = market.factors[item], market.factors[other]
    error = f32(sigmoid(inner(taste, passed) - inner(taste, liked)))
    user_rate = f32(P_U / math.sqrt(1 + experience / P_UE))
    rate = f32(P_I / math.sqrt(1 + market.rhythms[item].lines / P_IE))
    other_rate = f32(P_I / math.sqrt(1 + market.rhythms[other].lines / P_IE))
    for at in range(len(taste)):
        mine, gap = taste[at], liked[at] - passed[at]
        taste[at] += user_rate * (error * gap - f32(P_R) * mine)
        liked[at] += rate * (error * mine - f32(P_R) * liked[at])
        passed[at] -= other_rate * (error * mine + f32(P_R) * passed[at])
P_U, P_UE, P_I, P_IE, P_R = 0.3, 10.0, 0.2, 10.0, 0.02
