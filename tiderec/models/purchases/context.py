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
MAX_REACHED = 2**15  # items, and ballots: more than a request, a visitor and a walk can come to
VOTES = 2 * LANES
SOURCE_FADE = 0.65  # of a source's weight, for each that came after it
_BESIDE_GIVEN = 0.3  # the weight of what they have viewed, beside the items of a request
_HOUR_MS = 3_600_000
_no_votes, _, _store_votes = blocks_of(VOTES)

When = tuple[int, int]
"""The time of the list, and that up to which views and carts are read."""

MET = np.dtype(
    [
        ("item", "<i4"),
        ("weight", "<f4"),  # as a source
        ("is_given", "<i4"),
        # The visitor's own:
        ("views", "<f4"),
        ("views_since", "<f4"),  # of other items
        ("hours_since", "<f4"),  # it was last viewed or carted
        ("carts", "<f4"),
        ("is_in_cart", "<i4"),  # it has not been bought since
        ("settled", "<i8"),  # by the latest cart or purchase of it: see `_settle_cart`
    ]
)
_REACHED = np.dtype([("item", "<i4"), ("content", "<f4"), ("last_ballot", "<i4")])  # `content` is a rough likeness
_BALLOT = np.dtype(
    [
        ("place", "<i4"),  # of the item that it is for
        ("second", "<u4"),
        ("shape", "<i4"),  # on which side of the occurrence it lies, and how far
        ("node", "<i4"),  # in the history
        ("occurrence", "<i4"),
        ("walk", "<i4"),  # twice the place of the source, plus 1 among views
        ("weight", "<f4"),
        ("earlier", "<i4"),  # the item's ballot before, or 0
    ]
)
_EVENT = np.dtype([("time", "<i8"), ("item", "<i4")], align=True)
_STATE = np.dtype(
    [
        *((name, "<i8") for name in ("size", "own", "sources", "events", "seen", "ballots")),
        *((name, "<f4") for name in ("given", "views", "hours_idle", "support")),
    ]
)


@by_reference
class Context(NamedTuple):
    places: Array  # by item: its place in `reached` and `votes`, or 0
    reached: Array  # place 0 is blank. The first `own` are of items that the request or the visitor has named
    met: Array  # by place, of those alone
    votes: Array  # (place, vote): see `neighbours`
    ballots: Array  # an entry of a history near an occurrence of a source. Ballot 0 is none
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
        np.zeros(MAX_REACHED, _REACHED),
        np.zeros(MAX_REACHED, MET),
        aligned_zeros((MAX_REACHED, VOTES), np.float32),
        np.zeros(MAX_REACHED, _BALLOT),
    )
    scratch = np.zeros(1024, np.int32), np.zeros((1024, 2), np.int32), np.zeros(LANES, np.float32)
    sources, state, events = np.zeros(MAX_SOURCES, np.int32), np.zeros(1, _STATE), np.zeros(2 * MAX_SOURCES, _EVENT)
    return Context._make([places, *by_place, sources, state, events, *scratch])


def seen_by(shop: Shop, user: int) -> Array:
    """The items that the user with this key has viewed or carted."""
    others = shop.history.of_user(user if shop.history.arrays.counts["carts"][0] else 0)
    return np.concatenate([shop.views.history.of_user(user)["item"], others["item"][others["quantity"] == 0]])


@inline
def reach(context: Context, item: int) -> int:
    """The place of any item but 0. A blank one is made ready each time, since a branch would often be mispredicted."""
    size, place = context.state[0].size, i64(context.places[item])
    blank = context.reached[size]
    blank.item, blank.content, blank.last_ballot = item, 0, 0
    _store_votes(context.votes, size, _no_votes())
    is_new = one_if(place == 0)
    place = context.places[item] = place + is_new * size
    context.state[0].size = size + is_new
    return place


@jitable
def _own_place(context: Context, item: int) -> int:
    """Starts a blank one if need be. Item 0 has none."""
    state, place = context.state[0], reach(context, item) if item else i64(0)
    if place == state.own:
        context.met[place], state.own = context.met[0], place + 1
        context.met[place].item = item
    return place


@inline
def met_at(context: Context, place: int) -> Record:
    return context.met[place * one_if(place < context.state[0].own)]


@inline
def met_of(context: Context, item: int) -> Record:
    return met_at(context, context.places[item])


@inline
def is_seen(met: Record) -> bool:
    return met.views + met.carts > 0


@inline
def has_browsed(shop: ShopArrays, user: int) -> bool:
    place = latest_of(shop.history, user) if shop.history.counts[0].carts else -1
    return latest_of(shop.view_history, user) >= 0 or (place >= 0 and shop.history.nodes[place].person & 1 != 0)


@jitable
def read_context(
    shop: ShopArrays, context: Context, user: int, lines: Array, given: Array, when: When, is_past: bool
) -> None:
    """`user` is a key, and `lines` are their purchases. With `is_past`, the open epoch has not happened."""
    state = context.state[0]
    for reached in context.reached[: state.size]:
        context.places[reached.item] = 0
    state.size = state.own = state.ballots = 1
    state.sources = state.events = state.given = state.views = state.support = 0
    for at in range(len(given) - 1, -1, -1):  # the latest to be put in a cart come last
        if given[at] and not met_of(context, given[at]).is_given:
            place = _own_place(context, given[at])
            context.met[place].is_given, state.given = 1, state.given + 1
            _add_source(context, place, f32(1))
    _read_views(shop.view_history, context, user, when, is_past)
    if shop.history.counts[0].carts:
        _read_carts(shop.history, context, user, when, is_past)
        for line in lines[: len(lines) if state.events else 0]:  # a cart may be later to arrive than all that were read
            if met_of(context, line.item).is_in_cart and line.time <= when[1]:
                _settle_cart(met_of(context, line.item), line.time, False)
    state.seen = state.events
    for line in lines[len(lines) if state.given else -len(context.events) :]:
        _add_event(context, line.time, line.item)
    events = context.events[: state.events]
    state.hours_idle = (when[0] - events[0].time) / _HOUR_MS if len(events) else 0
    weight = faded = f32(_BESIDE_GIVEN if state.given else 1)
    for at in range(len(events)):
        weight = weight if at and events[at].time == events[at - 1].time else faded  # an instant has no order
        place = _own_place(context, events[at].item)
        if place and not context.met[place].weight:
            _add_source(context, place, weight)
            faded *= f32(SOURCE_FADE)


@inline
def _add_source(context: Context, place: int, weight: float) -> None:
    state = context.state[0]
    if state.sources < MAX_SOURCES:
        context.sources[state.sources], context.met[place].weight = place, weight
        state.sources += 1


@jitable
def _add_event(context: Context, time: int, item: int) -> None:
    events, state = context.events, context.state[0]
    at = state.events
    state.events = min(at + 1, len(events))
    while at and events[at - 1].time < time:
        if at < len(events):
            events[at] = events[at - 1]
        at -= 1
    if at < len(events):
        events[at].time, events[at].item = time, item


@inline
def first_to_read(history: HistoryArrays, user: int, is_past: bool) -> int:
    place = latest_of(history, user)
    while is_past and place >= 0 and age_of(history, place) < history.written[0] - history.closed[0]:
        place = i64(history.nodes[place].older)
    return place


@inline
def _note_seen(context: Context, entry: Record, time: int) -> Record:
    met, hours = context.met[_own_place(context, entry.item)], f32((time - entry.time) / _HOUR_MS)
    if not is_seen(met) or hours < met.hours_since:
        met.hours_since = hours
        _add_event(context, entry.time, entry.item)
    return met


@inline
def _read_views(history: HistoryArrays, context: Context, user: int, when: When, is_past: bool) -> None:
    place, state = first_to_read(history, user, is_past), context.state[0]
    for _ in range(MAX_SEEN):
        if place < 0:
            break
        entry, place = history.entries[place], i64(history.nodes[place].older)
        if entry.time <= when[1]:
            met = _note_seen(context, entry, when[0])
            met.views_since = met.views_since if met.views else state.views
            met.views, state.views = met.views + 1, state.views + 1


@inline
def _read_carts(history: HistoryArrays, context: Context, user: int, when: When, is_past: bool) -> None:
    place = first_to_read(history, user, is_past)
    for _ in range(MAX_SEEN // 8):
        if place < 0:
            break
        entry, place = history.entries[place], i64(history.nodes[place].older)
        if entry.time <= when[1] and (entry.quantity > 0 or np.isnan(entry.quantity)):  # bought, or taken out
            _settle_cart(context.met[_own_place(context, entry.item)], entry.time, False)
        elif entry.time <= when[1] and entry.quantity == 0:
            met = _note_seen(context, entry, when[0])
            met.carts += 1
            _settle_cart(met, entry.time, True)


@inline
def _settle_cart(met: Record, time: int, is_in_cart: bool) -> None:
    """The latest event by its own time says whether an item is in the cart. At one instant, a purchase does."""
    settled = 2 * time + (1 if is_in_cart else 2)
    if settled > met.settled:
        met.settled = settled
        met.is_in_cart = is_in_cart
