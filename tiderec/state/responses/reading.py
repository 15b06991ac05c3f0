"""Reads a visitor's trail, and what everyone has made of an item. All of it is shared state."""

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, fast_log2, i64
from tiderec.schema.events import DAY_MS
from tiderec.state.history import HistoryArrays, latest_of
from tiderec.state.responses.arrays import KEPT_ENTRIES, ResponseArrays
from tiderec.state.responses.fatigue import VISIT_MS
from tiderec.state.responses.rates import choice_lift, fading, sales_lift
from tiderec.state.responses.signals import R, fast_log, write_visitors_signals
from tiderec.state.responses.trail import (
    AGES,
    FAMILIARITIES,
    READ_ENTRIES,
    READ_EVENTS,
    Trail,
    begin_trace,
    clear,
    trace_of,
)
from tiderec.state.shop import ShopArrays
from tiderec.state.statements import FROM_LINE

ITEM_DOUBT = 1.5  # choices. Items differ widely, so a few looks say much
POOL_DOUBT = 10.0  # for a category, an age, a place and the like
SALES_DOUBT = 15.0
POOL_SALES_DOUBT = 60.0
LEAST_ENTRIES = 8  # that a list counts for, however short
_LONGEST_DWELL_MS = 300_000


@inline
def days_old(responses: ResponseArrays, item: int, time: int) -> float:
    return f32(max(time - (responses.stamps[item].appeared - FROM_LINE), 0)) * f32(1 / DAY_MS)


@inline
def age_of(responses: ResponseArrays, item: int, time: int) -> int:
    return min(i64(fast_log2(max(days_old(responses, item, time) * f32(2), f32(1)))), AGES - 1)


@inline
def familiarity_of(trail: Trail, item: int, category: int, time: int) -> int:
    """A class for how well the visitor knows the item.

    It is 0 where nothing is known, and 1 or 2 for an item of their own, from before this visit or from it. The rest go
    by how many of their items are in its category, and how many they have in all.
    """
    trace = trace_of(trail.items, item)
    if trace.events:
        return 1 + (time - trace.event_time < VISIT_MS)
    total = trail.sums[0].events
    if not category or not total:
        return 0
    count = i64(trace_of(trail.categories, category).events)
    return 3 + min(count, 4) + (count >= 6) + 6 * (i64(total >= 4) + (total >= 8) + (total >= 16))


@inline
def conversion_lift(shop: ShopArrays, item: int, time: int) -> float:
    """Sales for each choice of the item, over those of all items."""
    responses = shop.responses
    by_category = sales_lift(responses.categories[shop.items.category[item]], time, POOL_SALES_DOUBT)
    return by_category * sales_lift(responses.items[item], time, SALES_DOUBT)


@inline
def appeal(shop: ShopArrays, item: int, time: int) -> float:
    """Its sales for each look, over those of a typical item."""
    responses = shop.responses
    lift = choice_lift(responses.items[item], time, ITEM_DOUBT)
    lift *= choice_lift(responses.categories[shop.items.category[item]], time, POOL_DOUBT)
    lift *= choice_lift(responses.ages[age_of(responses, item, time)], time, POOL_DOUBT)
    return lift * conversion_lift(shop, item, time)


@inline
def uncertainty(responses: ResponseArrays, item: int, time: int) -> float:
    """How little is known of the item's lift: 1 until it has been shown, and then less and less."""
    rate = responses.items[item]
    return f32(1) / np.sqrt(f32(rate.expected_choices) * fading(rate, time) + f32(1))


@inline
def write_signals(x: Array, shop: ShopArrays, trail: Trail, item: int, time: int) -> None:
    """All but the score and those of an order."""
    responses = shop.responses
    category = shop.items.category[item]
    rate = responses.items[item]
    write_visitors_signals(x, trail, item, category, time)
    x[R.item_lift] = fast_log(choice_lift(rate, time, ITEM_DOUBT))
    x[R.category_lift] = fast_log(choice_lift(responses.categories[category], time, POOL_DOUBT))
    x[R.age_lift] = trail.age_lifts[age_of(responses, item, time)] if item else f32(0)
    x[R.familiarity_lift] = trail.familiarity_lifts[familiarity_of(trail, item, category, time)]


@inline
def is_held(responses: ResponseArrays, showing: Record) -> bool:
    """Whether a list's entries have not been written over."""
    return responses.counts[0].entries - showing.first <= KEPT_ENTRIES


@inline
def entry_of(responses: ResponseArrays, showing: Record, place: int) -> Record:
    return responses.entries[(showing.first + place) & (KEPT_ENTRIES - 1)]


@jitable
def read_trail(shop: ShopArrays, trail: Trail, user: int, time: int) -> None:
    """Of the user with this key, up to this time."""
    clear(trail.items)
    clear(trail.categories)
    sums = trail.sums[0]
    sums.events = sums.choices = sums.repeats = sums.depth = 0
    _read_events(shop, shop.view_history, trail, user, time, True)
    _read_events(shop, shop.history, trail, user, time, False)
    _read_lists(shop, trail, user, time)
    for at in range(AGES):
        trail.age_lifts[at] = fast_log(choice_lift(shop.responses.ages[at], time, POOL_DOUBT))
    for at in range(FAMILIARITIES):
        trail.familiarity_lifts[at] = fast_log(choice_lift(shop.responses.familiarities[at], time, POOL_DOUBT))


@jitable
def _read_events(shop: ShopArrays, history: HistoryArrays, trail: Trail, user: int, time: int, is_views: bool) -> None:
    place = latest_of(history, user)
    next_time = time
    for _ in range(READ_EVENTS):
        if place < 0:
            break
        entry = history.entries[place]
        place = i64(history.nodes[place].older)
        if entry.time > time or not entry.quantity >= 0:
            continue
        trace = begin_trace(trail.items, entry.item)
        if is_views:
            if not trace.views:
                trace.viewed_since = trail.items.size[0] - 2
            trace.views += 1
            trace.viewed_time = max(trace.viewed_time, entry.time)
            trace.dwelt_seconds += min(max(next_time - entry.time, 0), _LONGEST_DWELL_MS) * 0.001
            next_time = entry.time
        category = shop.items.category[entry.item]
        if category and not trace.events:  # each item counts once
            begin_trace(trail.categories, category).events += 1
            trail.sums[0].events += 1
        trace.events += 1
        trace.event_time = max(trace.event_time, entry.time)


@inline
def _read_lists(shop: ShopArrays, trail: Trail, user: int, time: int) -> None:
    responses = shop.responses
    at = latest_of(responses.lists, user)
    read = 0
    while at >= 0 and read < READ_ENTRIES and is_held(responses, responses.showings[at]):
        showing = responses.showings[at]
        shown_time = responses.lists.entries[at].time
        for place in range(showing.size if shown_time <= time else 0):
            _read_entry(shop, trail, entry_of(responses, showing, place), place, shown_time)
        read += max(showing.size, LEAST_ENTRIES)
        at = i64(responses.lists.nodes[at].older)


@inline
def _read_entry(shop: ShopArrays, trail: Trail, entry: Record, place: int, shown_time: int) -> None:
    if entry.is_chosen:
        sums = trail.sums[0]
        sums.choices += 1
        sums.repeats += entry.was_chosen
        sums.depth += place
    item = i64(entry.item)
    if not item:
        return
    trace = begin_trace(trail.items, item)
    if not trace.showings:
        trace.ignored = entry.ignored
        trace.shown_time = shown_time
    trace.showings += 1
    trace.choices += entry.is_chosen
    if shop.items.category[item]:
        kind = begin_trace(trail.categories, shop.items.category[item])
        kind.choices += entry.is_chosen
        kind.expected += entry.expected
