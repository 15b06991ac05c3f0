"""Counts each list as it is shown, and each choice and sale as it follows.

An entry is chosen when it is clicked, or is put in the cart or bought during the same visit. A click on something that
was not shown counts for nothing here. Showings and choices are weighed by `influence`, as every other act is.
"""

import math

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Record, f32, i64
from tiderec.schema.events import DAY_MS
from tiderec.schema.kinds import Kind
from tiderec.state.history import latest_of, remember
from tiderec.state.influence import Act, PaceArrays, novelty, weigh
from tiderec.state.responses.arrays import KEPT_LESSONS, KEPT_LISTS, MAX_PLACES, SHELF_ITEMS, ResponseArrays
from tiderec.state.responses.fatigue import (
    PATIENCE,
    VISIT_MS,
    excess_of,
    factor_of,
    faded,
    ignored_again,
    learn_fatigue,
)
from tiderec.state.responses.rates import choice_lift, fade_to, sales_lift
from tiderec.state.responses.reading import (
    ITEM_DOUBT,
    LEAST_ENTRIES,
    POOL_DOUBT,
    POOL_SALES_DOUBT,
    SALES_DOUBT,
    age_of,
    appeal,
    entry_of,
    familiarity_of,
    is_held,
    read_trail,
    uncertainty,
    write_signals,
)
from tiderec.state.responses.signals import find_mark, write_order_signals
from tiderec.state.responses.trail import READ_ENTRIES, Trail, trace_of
from tiderec.state.shop import IngestArrays, ShopArrays

IS_RESPONSE = np.array([kind in (Kind.CLICK, Kind.CART, Kind.PURCHASE) for kind in Kind])
LESSON_MS = 10 * 60_000  # for which a lesson waits for its choices

_FIRST_CHANCE = 0.05  # that a first entry is chosen, until its slot has shown otherwise
_FIRST_ATTENTION = 0.7  # place n is looked at n to the minus this as often as the first, until the same
_FIRST_CONVERSION = 0.1  # sales for each choice
_SLOT_DOUBT = 1.0
_MOST_EXPECTED = 0.5  # of one entry
_ANSWER_MS = 7 * DAY_MS  # within which a click or a sale follows from a list

_TIRING_SHOWINGS = 8  # of an item to one person. Each says something new of fatigue, so none is a repeat
_DENSE_LESSONS = 8000  # lists, beyond which the share that become lessons falls with the root of their number
_LEAST_LESSON_SHARE = 0.02


@inline
def _items_weight(entry: Record) -> float:
    """What one more showing of an item to the same person says of the item."""
    return 0.0 if entry.was_chosen else novelty(float(entry.earlier))


@inline
def _habits_weight(entry: Record) -> float:
    """What it says of how people treat what they have seen before."""
    return novelty(max(entry.earlier + 1.0 - _TIRING_SHOWINGS, 0.0))


@inline
def _share_for_pools(own: Record) -> float:
    """The better an item is known, the less its further looks say of others of its category and age."""
    return 2 * ITEM_DOUBT / (2 * ITEM_DOUBT + own.expected_choices)


@inline
def usual_attention(place: int) -> float:
    return (place + 1.0) ** -_FIRST_ATTENTION


# Lists


@jitable
def count_list(shop: ShopArrays, ingest: IngestArrays, step: Record, time: int) -> None:
    """Keeps a list that has been shown, and counts a look at each of its entries unless it is a routed one."""
    responses = shop.responses
    intake = ingest.intake
    products = ingest.facts.product
    trail = intake.trail
    listed = intake.listed[step.listed[0] : min(step.listed[1], step.listed[0] + MAX_PLACES)]
    read_trail(shop, trail, step.user, time)
    showing = responses.showings[responses.lists.written[0] % KEPT_LISTS]
    remember(responses.lists, step, time, 1.0, math.nan, False)
    showing.first = responses.counts[0].entries
    showing.size = len(listed)
    showing.slot = step.placement
    looks = max(len(listed), LEAST_ENTRIES)
    showing.is_muted = step.is_routed or weigh(ingest.paces, step.user, time, Act.SHOWING.value, looks, 0.0) == 0
    showing.lesson = 0
    responses.counts[0].entries += len(listed)
    for place in range(len(listed)):
        item = listed[place].item if listed[place].item <= shop.items.visible[0] else 0
        entry = entry_of(responses, showing, place)
        entry.key = listed[place].key
        entry.item = products[item] if products[item] else item
        _begin_entry(shop, trail, entry, time)
    if showing.is_muted:
        return
    if len(listed) > 1 and _may_teach(responses, time):
        _write_lesson(shop, trail, showing, time)
    for place in range(len(listed)):
        _count_look(shop, showing, place, time)


@inline
def _begin_entry(shop: ShopArrays, trail: Trail, entry: Record, time: int) -> None:
    """Notes what has gone before between this visitor and this item."""
    trace = trace_of(trail.items, entry.item)
    entry.earlier = min(trace.showings, 255)
    entry.was_chosen = trace.choices > 0
    entry.is_chosen = entry.is_sold = False
    entry.familiarity = familiarity_of(trail, entry.item, shop.items.category[entry.item], time)
    before = -PATIENCE if trace.event_time >= trace.shown_time else trace.ignored
    gap = time - trace.shown_time
    entry.excess = excess_of(faded(before, gap)) if trace.showings else 0.0
    entry.ignored = ignored_again(before, gap) if trace.showings else 1.0


@inline
def _count_look(shop: ShopArrays, showing: Record, place: int, time: int) -> None:
    responses = shop.responses
    entry = entry_of(responses, showing, place)
    item = i64(entry.item)
    settings = _rates_of_setting(responses, showing, place)
    kinds = _rates_of_kind(shop, item, time)
    own = responses.items[item]

    expected = _FIRST_CHANCE * usual_attention(place) * factor_of(responses.fatigue[0].shift) ** entry.excess
    expected *= choice_lift(responses.slots[showing.slot], time, _SLOT_DOUBT) * choice_lift(own, time, ITEM_DOUBT)
    for rate in settings:
        expected *= choice_lift(rate, time, POOL_DOUBT)
    for rate in kinds:
        expected *= choice_lift(rate, time, POOL_DOUBT) if item else f32(1)
    entry.expected = min(expected / choice_lift(responses.familiarities[entry.familiarity], time, POOL_DOUBT), 1.0)

    _expect(responses.slots[showing.slot], time, _SLOT_DOUBT, expected)
    for rate in settings:
        _expect(rate, time, POOL_DOUBT, expected)
    learn_fatigue(responses.fatigue[0], entry.excess, _habits_weight(entry) * min(expected, 1.0), 0.0)
    if item:
        weight = _items_weight(entry)
        _expect(own, time, ITEM_DOUBT, weight * min(expected, _MOST_EXPECTED * choice_lift(own, time, ITEM_DOUBT)))
        for rate in kinds:
            _expect(rate, time, POOL_DOUBT, weight * _share_for_pools(own) * expected)
        own.looks += weight * usual_attention(place)
        _shelve(shop, item, time)


@inline
def _rates_of_setting(responses: ResponseArrays, showing: Record, place: int) -> tuple[Record, Record]:
    familiarity = entry_of(responses, showing, place).familiarity
    return responses.places[showing.slot, place], responses.familiarities[familiarity]


@inline
def _rates_of_kind(shop: ShopArrays, item: int, time: int) -> tuple[Record, Record]:
    responses = shop.responses
    return responses.categories[shop.items.category[item]], responses.ages[age_of(responses, item, time)]


@jitable
def _expect(rate: Record, time: int, doubt: float, expected: float) -> None:
    """Adds what all the other factors expect."""
    lift = choice_lift(rate, time, doubt)
    fade_to(rate, time).expected_choices += expected / lift


# Choices and sales


@jitable
def count_response(shop: ShopArrays, paces: PaceArrays, step: Record, time: int) -> None:
    """Counts a click, a cart or a purchase for the list that it followed from, if there is one."""
    responses = shop.responses
    latest = latest_of(responses.lists, step.user)
    is_sale = step.kind == Kind.PURCHASE.value
    at, place = _find_entry(responses, step, latest, time, is_sale)
    if is_sale and at < 0:
        at, place = _find_entry(responses, step, latest, time, False)
    if at < 0:
        return
    showing = responses.showings[at]
    entry = entry_of(responses, showing, place)
    shown_time = responses.lists.entries[at].time
    choices = i64(not entry.is_chosen)
    is_muted = showing.is_muted or step.is_routed
    weight = 0.0 if is_muted else weigh(paces, step.user, time, Act.CHOICE.value, choices, 0.0)
    if not entry.is_chosen:
        entry.is_chosen = True
        _count_choice(shop, showing, place, shown_time, weight)
        if not entry.item:  # it was unknown when it was shown, so only the visitor's trail may learn of it
            entry.item = step.item
            entry.is_sold = True
    if is_sale and not entry.is_sold:
        entry.is_sold = True
        for rate in _rates_of_sales(shop, i64(entry.item)):
            fade_to(rate, time).sales += weight * _items_weight(entry)
        _shelve(shop, i64(entry.item), time)


@jitable
def _find_entry(responses: ResponseArrays, step: Record, at: int, time: int, is_chosen: bool) -> tuple[int, int]:
    """The latest list, from `at` back, that the step may have followed from, and the item's place in it; or -1.

    With `is_chosen`, it is the list from which the item was first chosen.
    """
    key = responses.keys[step.variant if step.variant else step.item]
    within = _ANSWER_MS if is_chosen or step.kind == Kind.CLICK.value else VISIT_MS
    read = 0
    while at >= 0 and read < READ_ENTRIES and is_held(responses, responses.showings[at]):
        showing = responses.showings[at]
        is_timely = 0 <= time - responses.lists.entries[at].time <= within
        is_in_slot = not step.placement or step.placement == showing.slot
        for place in range(showing.size if is_timely and is_in_slot else 0):
            entry = entry_of(responses, showing, place)
            is_same = entry.item == step.item or entry.key == key
            if is_same and (not is_chosen or (entry.is_chosen and not entry.was_chosen)):
                return at, place
        read += max(showing.size, LEAST_ENTRIES)
        at = i64(responses.lists.nodes[at].older)
    return i64(-1), i64(0)


@inline
def _count_choice(shop: ShopArrays, showing: Record, place: int, time: int, weight: float) -> None:
    responses = shop.responses
    entry = entry_of(responses, showing, place)
    item = i64(entry.item)
    if weight > 0 and showing.lesson > max(responses.counts[0].lessons - KEPT_LESSONS, 0):
        responses.lessons[showing.lesson % KEPT_LESSONS].chosen[place] = True
    responses.slots[showing.slot].choices += weight
    for rate in _rates_of_setting(responses, showing, place):
        rate.choices += weight
    learn_fatigue(responses.fatigue[0], entry.excess, 0.0, weight * _habits_weight(entry))
    if not item:
        return
    weight *= _items_weight(entry)
    for rate in _rates_of_kind(shop, item, time):
        rate.choices += weight * _share_for_pools(responses.items[item])
    responses.items[item].choices += weight
    whole, kind, own = _rates_of_sales(shop, item)
    expected = weight * _FIRST_CONVERSION
    by_shop = sales_lift(whole, time, _SLOT_DOUBT)
    by_kind = sales_lift(kind, time, POOL_SALES_DOUBT)
    by_item = sales_lift(own, time, SALES_DOUBT)
    fade_to(whole, time).expected_sales += expected * by_kind * by_item
    kind.expected_sales += expected * by_shop * by_item
    own.expected_sales += expected * by_shop * by_kind
    _shelve(shop, item, time)


@inline
def _rates_of_sales(shop: ShopArrays, item: int) -> tuple[Record, Record, Record]:
    responses = shop.responses
    return responses.shop[0], responses.categories[shop.items.category[item]], responses.items[item]


# Shelves


@jitable
def _promise(shop: ShopArrays, item: int, time: int) -> float:
    """Its appeal, with the benefit of the doubt."""
    return appeal(shop, item, time) * (f32(1) + uncertainty(shop.responses, item, time))


@jitable
def _shelve(shop: ShopArrays, item: int, time: int) -> None:
    """Lets an item whose counts have changed compete for the shelves of the shop and of its category."""
    level = _promise(shop, item, time)
    category = i64(shop.items.category[item])
    for row in range(0, category + 1, max(category, 1)):
        shelf = shop.responses.shelves[row]
        shelf.hand = (shelf.hand + 1) % SHELF_ITEMS  # each in turn is looked at afresh, since it may not be shown again
        held = i64(shelf.items[shelf.hand])
        shelf.appeals[shelf.hand] = _promise(shop, held, time) if held and not shop.items.withdrawn[held] else f32(0)
        weakest = 0
        for at in range(SHELF_ITEMS):
            if shelf.items[at] == item:
                weakest = at
                break
            if shelf.appeals[at] < shelf.appeals[weakest]:
                weakest = at
        if shelf.items[weakest] == item or shelf.appeals[weakest] < level:
            shelf.items[weakest] = item
            shelf.appeals[weakest] = level


# Lessons


@inline
def _may_teach(responses: ResponseArrays, time: int) -> bool:
    """A lesson costs as much as a list, so only a sample are taken, and none while all are waiting for choices."""
    counts = responses.counts[0]
    share = math.sqrt(_DENSE_LESSONS / (_DENSE_LESSONS + responses.lists.written[0] - 1))
    counts.allowance = min(counts.allowance + max(share, _LEAST_LESSON_SHARE), 2.0)
    oldest = responses.lessons[(counts.lessons + 1) % KEPT_LESSONS]
    return counts.allowance > 0 and (not oldest.size or time - oldest.time > 2 * LESSON_MS)


@inline
def _write_lesson(shop: ShopArrays, trail: Trail, showing: Record, time: int) -> None:
    """Its signals are taken now, before the list or anything that follows from it has been counted."""
    responses = shop.responses
    counts = responses.counts[0]
    counts.allowance -= 1
    counts.lessons += 1
    showing.lesson = counts.lessons
    number = counts.lessons % KEPT_LESSONS
    lesson = responses.lessons[number]
    lesson.time = time
    lesson.size = showing.size
    lesson.weight = 0
    items = lesson.items[: showing.size]
    for place in range(len(items)):
        entry = entry_of(responses, showing, place)
        items[place] = entry.item
        lesson.weight += _habits_weight(entry) / len(items)
    mark = find_mark(trail, items)
    tiring = math.log(factor_of(responses.fatigue[0].shift))
    for place in range(len(items)):
        x = responses.signals[number * MAX_PLACES + place]
        write_signals(x, shop, trail, i64(items[place]), time)
        write_order_signals(x, trail, items, place, mark, time)
        attention = usual_attention(place) * choice_lift(responses.places[showing.slot, place], time, POOL_DOUBT)
        lesson.offsets[place] = math.log(attention) + tiring * entry_of(responses, showing, place).excess
        lesson.chosen[place] = False
