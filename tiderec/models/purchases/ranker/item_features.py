"""What the ranker keeps about items beyond their sales: when they sell, to whom, and who leads each category."""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, copy, f32, fast_exp2, i64, uniform
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import prefetch
from tiderec.compiled.vectors import inner
from tiderec.models.groups.lda import fold_in
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import STEADY, sales_at
from tiderec.state.history import age_of
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import Span, numbers_of, recent_lines

FOLDED_LINES = 64  # a shopper's latest, from which their memberships are worked out
CATEGORY_ITEMS = 16
HISTOGRAM = np.dtype(
    [
        ("weekdays", "<u4", (7,)),
        ("hours", "<u4", (6,)),  # four to a bucket
        ("lines", "<f8"),
        ("alone", "<f8"),  # sum of one over the size of the basket
    ]
)
CATEGORY_TOP = np.dtype([("items", "<i4", (CATEGORY_ITEMS,)), ("hand", "<i4"), ("decayed", "<f8"), ("time", "<i8")])
TERM_SALES = np.dtype([("decayed", "<f8"), ("time", "<i8")])
_CATEGORY_HALF_LIFE_MS = 30 * DAY_MS


@by_reference
class ItemFeatures(NamedTuple):
    histograms: Array  # by item; row 0 counts the lines of the whole shop
    category_tops: Array  # by category; row 0 keeps the decayed sales of the whole shop
    lifts: Array  # (item, group)
    random: Array
    term_sales: Array  # by term; row 0 is of all items
    stored_memberships: Span
    # Scratch
    memberships: Array  # of the shopper who was last read
    words: Array  # for folding a shopper into the groups
    pulls: Array


@inline
def weekday_and_hour(time: int) -> tuple[int, int]:
    return time // DAY_MS % 7, time % DAY_MS // (DAY_MS // 6)


@inline
def category_sales(category_top: Record, time: int) -> float:
    return category_top.decayed * math.exp2(min(category_top.time - time, 0) / _CATEGORY_HALF_LIFE_MS)


@inline
def term_sales_at(sold: Record, time: int) -> float:
    return f32(sold.decayed) * fast_exp2(f32(min(sold.time - time, 0) / _CATEGORY_HALF_LIFE_MS))


@jitable
def note_sales(shop: ShopArrays, item_features: ItemFeatures) -> None:
    """Counts the purchases of the closing epoch. It reads the history, so a worker counts other workers' too."""
    history = shop.history
    for number in range(max(history.closed[0], history.written[0] - history.capacity), history.written[0]):
        place = number % history.capacity
        entry = history.entries[place]
        prefetch(item_features.histograms, entry.item)
        prefetch(item_features.category_tops, shop.items.category[entry.item])
        newer = history.nodes[place].newer
        if entry.user and (newer < 0 or history.entries[newer].time != entry.time):
            _note_basket(shop, item_features, place)


@inline
def _note_basket(shop: ShopArrays, item_features: ItemFeatures, last: int) -> None:
    """Counts the purchases among one person's new entries of one instant, which end at `last`."""
    history = shop.history
    time = history.entries[last].time
    new = history.written[0] - history.closed[0]
    size = 0
    stop = last
    while stop >= 0 and history.entries[stop].time == time and age_of(history, stop) < new:
        size += history.entries[stop].quantity > 0
        stop = i64(history.nodes[stop].older)
    place = last
    while place != stop:
        if history.entries[place].quantity > 0:
            _note_line(shop, item_features, i64(history.entries[place].item), time, size)
        place = i64(history.nodes[place].older)


@inline
def _note_line(shop: ShopArrays, item_features: ItemFeatures, item: int, time: int, basket_size: int) -> None:
    weekday, hour = weekday_and_hour(time)
    histogram = item_features.histograms[item]
    histogram.weekdays[weekday] += 1
    histogram.hours[hour] += 1
    histogram.lines += 1
    histogram.alone += 1 / basket_size
    item_features.histograms[0].lines += 1
    _count_sale(item_features.category_tops[0], time)
    if shop.items.category[item]:
        _enter_top(shop, item_features.category_tops[shop.items.category[item]], item, time)
    if shop.content.described[0]:
        _count_sale(item_features.term_sales[0], time)
        for term in shop.content.item_terms[item]:
            if term:
                _count_sale(item_features.term_sales[term >> 2], time)


@jitable
def renew_memberships(shop: ShopArrays, item_features: ItemFeatures, slot: int, earlier: Array, basket: Array) -> None:
    """Works a shopper's groups out again after a basket. A long record changes slowly, so it is done less often."""
    if len(earlier) < FOLDED_LINES or uniform(item_features.random) * FOLDED_LINES < len(basket):
        stored = numbers_of(shop.shoppers, slot, item_features.stored_memberships)
        _fold_in(item_features, recent_lines(shop.shoppers, slot), stored)


@inline
def read_memberships(shop: ShopArrays, item_features: ItemFeatures, slot: int, lines: Array) -> None:
    """Loads a shopper's groups. One who has bought nothing since the model began has none stored, and is folded in."""
    copy(item_features.memberships, numbers_of(shop.shoppers, slot, item_features.stored_memberships))
    if not inner(item_features.memberships, item_features.memberships):
        _fold_in(item_features, lines, item_features.memberships)


@jitable
def _fold_in(item_features: ItemFeatures, lines: Array, memberships: Array) -> None:
    lines = lines[-FOLDED_LINES:]
    for at in range(len(lines)):
        item_features.words[at] = lines[at].item
        prefetch(item_features.lifts, lines[at].item)
    fold_in(item_features.lifts, item_features.words[: len(lines)], memberships, item_features.pulls, 2)


@inline
def _count_sale(category_top: Record, time: int) -> None:
    category_top.decayed = category_sales(category_top, time) + 1
    category_top.time = max(category_top.time, time)


@inline
def _enter_top(shop: ShopArrays, category_top: Record, item: int, time: int) -> None:
    """Counts a sale for its category. An item that is not among the category's top challenges one that is, in turn."""
    _count_sale(category_top, time)
    is_listed = False
    for place in range(CATEGORY_ITEMS):
        is_listed |= category_top.items[place] == item
    if not is_listed:
        category_top.hand = (category_top.hand + 1) % CATEGORY_ITEMS
        sales = shop.items.sales
        if sales_at(sales[category_top.items[category_top.hand]], STEADY, time) <= sales_at(sales[item], STEADY, time):
            category_top.items[category_top.hand] = item
