"""What a visitor is doing now: the items that a request names, and their latest views, carts and purchases."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.numerics import Array, Record, f32, i64, one_if
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import blocks_of
from tiderec.compiled.vectors import LANES
from tiderec.state.history import HistoryArrays, age_of, latest_of
from tiderec.state.shop import Shop, ShopArrays

MAX_SOURCES = 12
MAX_SEEN = 2048  # of a visitor's latest views, and of their latest carts and purchases, that are read
MAX_ITEMS = 2**15  # and neighbours: more than a request, a visitor and a walk can come to
VOTES = 2 * LANES
SOURCE_FADE = 0.65  # of a source's weight, for each that came after it
_BESIDE_GIVEN = 0.3  # the weight of what they have viewed, beside the items of a request
_HOUR_MS = 3_600_000
_no_votes, _, _store_votes = blocks_of(VOTES)

When = tuple[int, int]
"""The time of the list, and that up to which views and carts are read."""

OWN_ITEM = np.dtype(
    [
        ("item", "<i4"),
        ("weight", "<f4"),  # as a source
        ("is_given", "<i4"),
        # The visitor's own:
        ("views", "<f4"),
        ("views_since", "<f4"),  # of other items, since it was last viewed
        ("hours_since", "<f4"),  # since it was last viewed or carted
        ("carts", "<f4"),
        ("is_in_cart", "<i4"),  # it has not been bought since
        ("settled_time", "<i8"),  # of the latest event that put it in the cart or took it out, or -1
    ]
)
_ITEM = np.dtype([("item", "<i4"), ("content", "<f4"), ("last_neighbour", "<i4")])  # `content` is a rough likeness
_NEIGHBOUR = np.dtype(
    [
        ("place", "<i4"),  # of the item that it is for
        ("second", "<u4"),
        ("offset", "<i4"),  # its row in `_BY_OFFSET`: on which side of the occurrence it lies, and how far
        ("node", "<i4"),  # in the history
        ("occurrence", "<i4"),
        ("source", "<i2"),  # the place of the source that occurs there
        ("is_view", "<i2"),  # whether the history is that of views, and not of purchases
        ("weight", "<f4"),
        ("earlier", "<i4"),  # the same item's previous neighbour, or 0
    ]
)
_EVENT = np.dtype([("time", "<i8"), ("item", "<i4")], align=True)
_STATE = np.dtype(
    [
        *((name, "<i8") for name in ("size", "own", "sources", "events", "seen", "neighbours")),
        *((name, "<f4") for name in ("given", "views", "hours_idle", "support")),
    ]
)


@by_reference
class Context(NamedTuple):
    """The items that bear on one list: the visitor's own, and those that other people chose around them."""

    places: Array  # by item: its place in `items` and `votes`, or 0
    items: Array  # place 0 is blank. The first `own` are of items that the request or the visitor has named
    own_items: Array  # by place, of those alone
    votes: Array  # (place, vote): see the module `neighbours`
    neighbours: Array  # the entries of a history that lie near an occurrence of a source; 0 stands for none
    sources: Array  # the places of the items that the list should go with, the weightiest first
    state: Array
    # Scratch
    events: Array  # the latest, newest first
    found: Array  # occurrences
    cursors: Array
    scales: Array


def new_context(places: Array) -> Context:
    places[:] = 0
    by_place = (
        np.zeros(MAX_ITEMS, _ITEM),
        np.zeros(MAX_ITEMS, OWN_ITEM),
        aligned_zeros((MAX_ITEMS, VOTES), np.float32),
        np.zeros(MAX_ITEMS, _NEIGHBOUR),
    )
    scratch = np.zeros(1024, np.int32), np.zeros((1024, 2), np.int32), np.zeros(LANES, np.float32)
    sources = np.zeros(MAX_SOURCES, np.int32)
    state = np.zeros(1, _STATE)
    events = np.zeros(2 * MAX_SOURCES, _EVENT)
    return Context._make([places, *by_place, sources, state, events, *scratch])


def seen_by(shop: Shop, user: int) -> Array:
    """The items that the user with this key has viewed or carted."""
    others = shop.history.of_user(user if shop.history.arrays.counts["carts"][0] else 0)
    return np.concatenate([shop.views.history.of_user(user)["item"], others["item"][others["quantity"] == 0]])


@inline
def add_item(context: Context, item: int) -> int:
    """Returns the place of any item but 0, and adds the item if it is new.

    A blank place is made ready each time, since a branch would often be mispredicted.
    """
    size = context.state[0].size
    place = i64(context.places[item])
    blank = context.items[size]
    blank.item = item
    blank.content = 0
    blank.last_neighbour = 0
    _store_votes(context.votes, size, _no_votes())
    is_new = one_if(place == 0)
    place = context.places[item] = place + is_new * size
    context.state[0].size = size + is_new
    return place


@jitable
def _own_place(context: Context, item: int) -> int:
    """Returns the place of an item that the request or the visitor has named, and adds it if need be.

    Item 0 has none.
    """
    state = context.state[0]
    place = add_item(context, item) if item else i64(0)
    if place == state.own:
        context.own_items[place] = context.own_items[0]
        state.own = place + 1
        context.own_items[place].item = item
        context.own_items[place].settled_time = -1
    return place


@inline
def own_item_at(context: Context, place: int) -> Record:
    return context.own_items[place * one_if(place < context.state[0].own)]


@inline
def own_item_of(context: Context, item: int) -> Record:
    """Returns what the visitor has done with an item, which is blank unless they or the request have named it."""
    return own_item_at(context, context.places[item])


@inline
def is_seen(own_item: Record) -> bool:
    return own_item.views + own_item.carts > 0


@inline
def has_browsed(shop: ShopArrays, user: int) -> bool:
    place = latest_of(shop.history, user) if shop.history.counts[0].carts else -1
    return latest_of(shop.view_history, user) >= 0 or (place >= 0 and shop.history.nodes[place].person & 1 != 0)


@jitable
def read_context(
    shop: ShopArrays, context: Context, user: int, lines: Array, given: Array, when: When, is_past: bool
) -> None:
    """Reads a visitor's latest views, carts and purchases, and chooses the sources.

    `user` is a key, and `lines` are their purchases. With `is_past`, the open epoch has not happened.
    """
    state = context.state[0]
    for earlier in context.items[: state.size]:
        context.places[earlier.item] = 0
    state.size = state.own = state.neighbours = 1
    state.sources = state.events = state.given = state.views = state.support = 0
    for at in range(len(given) - 1, -1, -1):  # the latest to be put in a cart come last
        if given[at] and not own_item_of(context, given[at]).is_given:
            place = _own_place(context, given[at])
            context.own_items[place].is_given = 1
            state.given += 1
            _add_source(context, place, f32(1))
    _read_views(shop.view_history, context, user, when, is_past)
    if shop.history.counts[0].carts:
        _read_carts(shop.history, context, user, when, is_past)
        for line in lines[: len(lines) if state.events else 0]:  # a cart may be later to arrive than all that were read
            if own_item_of(context, line.item).is_in_cart and line.time <= when[1]:
                _settle_cart(own_item_of(context, line.item), line.time, False)
    state.seen = state.events
    for line in lines[len(lines) if state.given else -len(context.events) :]:
        _add_event(context, line.time, line.item)
    events = context.events[: state.events]
    state.hours_idle = (when[0] - events[0].time) / _HOUR_MS if len(events) else 0
    weight = faded = f32(_BESIDE_GIVEN if state.given else 1)
    for at in range(len(events)):
        weight = weight if at and events[at].time == events[at - 1].time else faded  # an instant has no order
        place = _own_place(context, events[at].item)
        if place and not context.own_items[place].weight:
            _add_source(context, place, weight)
            faded *= f32(SOURCE_FADE)


@inline
def _add_source(context: Context, place: int, weight: float) -> None:
    state = context.state[0]
    if state.sources < MAX_SOURCES:
        context.sources[state.sources] = place
        context.own_items[place].weight = weight
        state.sources += 1


@jitable
def _add_event(context: Context, time: int, item: int) -> None:
    """Inserts an event among the latest, which are kept newest first."""
    events = context.events
    state = context.state[0]
    at = state.events
    state.events = min(at + 1, len(events))
    while at and events[at - 1].time < time:
        if at < len(events):
            events[at] = events[at - 1]
        at -= 1
    if at < len(events):
        events[at].time = time
        events[at].item = item


@inline
def first_to_read(history: HistoryArrays, user: int, is_past: bool) -> int:
    """Returns the place of a user's latest entry, or -1. With `is_past`, it skips those of the open epoch."""
    place = latest_of(history, user)
    while is_past and place >= 0 and age_of(history, place) < history.written[0] - history.closed[0]:
        place = i64(history.nodes[place].older)
    return place


@inline
def _note_seen(context: Context, entry: Record, time: int) -> Record:
    own_item = context.own_items[_own_place(context, entry.item)]
    hours = f32((time - entry.time) / _HOUR_MS)
    if not is_seen(own_item) or hours < own_item.hours_since:
        own_item.hours_since = hours
        _add_event(context, entry.time, entry.item)
    return own_item


@inline
def _read_views(history: HistoryArrays, context: Context, user: int, when: When, is_past: bool) -> None:
    place = first_to_read(history, user, is_past)
    state = context.state[0]
    for _ in range(MAX_SEEN):
        if place < 0:
            break
        entry = history.entries[place]
        place = i64(history.nodes[place].older)
        if entry.time <= when[1]:
            own_item = _note_seen(context, entry, when[0])
            own_item.views_since = own_item.views_since if own_item.views else state.views
            own_item.views += 1
            state.views += 1


@inline
def _read_carts(history: HistoryArrays, context: Context, user: int, when: When, is_past: bool) -> None:
    place = first_to_read(history, user, is_past)
    for _ in range(MAX_SEEN // 8):
        if place < 0:
            break
        entry = history.entries[place]
        place = i64(history.nodes[place].older)
        if entry.time <= when[1] and (entry.quantity > 0 or np.isnan(entry.quantity)):  # bought, or taken out
            _settle_cart(context.own_items[_own_place(context, entry.item)], entry.time, False)
        elif entry.time <= when[1] and entry.quantity == 0:
            own_item = _note_seen(context, entry, when[0])
            own_item.carts += 1
            _settle_cart(own_item, entry.time, True)


@inline
def _settle_cart(own_item: Record, time: int, is_in_cart: bool) -> None:
    """Notes whether an item is in the cart. The latest event by its own time decides, and at one instant a purchase."""
    if time > own_item.settled_time or (time == own_item.settled_time and not is_in_cart):
        own_item.settled_time = time
        own_item.is_in_cart = is_in_cart
