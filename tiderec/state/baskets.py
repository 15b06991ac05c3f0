"""Takes purchase events into the shop, and lets the models observe each basket as it closes.

A line counts at once for its shopper and for its item's popularity. Learning waits for the whole basket. All
open baskets close together, which ends an epoch: when the clock moves, or a shopper starts another basket.
A model's hook is therefore:

    for slot in closing_slots(shop):
        earlier, basket = open_basket(shop.shoppers, slot)
        ...
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, inline_always, jitable
from tiderec.compiled.numerics import Array, Record, i64, new_stamp
from tiderec.compiled.simd import prefetch
from tiderec.schema.events import DAY_MS
from tiderec.schema.kinds import Kind
from tiderec.state.catalogue import add_gap, add_sale, begin_epoch, sales_to_change
from tiderec.state.clock import up_to
from tiderec.state.content import index_item
from tiderec.state.history import HistoryArrays, holds, remember
from tiderec.state.influence import (
    LEAST_HEARD,
    MAX_DAILY_KEPT,
    Act,
    PaceArrays,
    count_people,
    daily_acts,
    is_one_person,
    repeats_in,
    weigh,
)
from tiderec.state.prices import add_listed_price, add_paid_price
from tiderec.state.records import Role
from tiderec.state.refunds import add_refund, settle
from tiderec.state.responses.counting import IS_RESPONSE, count_list, count_response
from tiderec.state.shop import MAX_BASKET_LINES, MAX_OPEN_BASKETS, IngestArrays, ShopArrays
from tiderec.state.shoppers import (
    fill_line,
    insert_line,
    list_row,
    open_basket,
    purchases_of,
    recent_lines,
    sum_up_oldest,
    summed_at_once,
)
from tiderec.state.statements import FACT_FIELDS, Stated, apply_facts, apply_whole_catalogue
from tiderec.state.variants import as_products_price, regroup, take_by_product
from tiderec.state.vocabulary import reveal

IS_BROWSING = np.array([kind.name in ("VIEW", "CLICK", "CART", "UNCART") for kind in Kind])
_STEPS_AHEAD = 8  # whose rows are fetched meanwhile. Halfway there, so is what those rows lead to
_LINES_AHEAD = 16

STEP = np.dtype(
    [
        ("time", "<i8"),
        ("clock", "<i8"),  # the engine's, after this event
        ("user", "<i8"),  # the shopper's key
        ("slot", "<i4"),  # 0 if another worker owns the shopper
        ("via", "<i4"),
        ("item", "<i4"),
        ("variant", "<i4"),  # see `variants`
        ("quantity", "<f4"),
        ("price", "<f4"),
        ("weight", "<f4"),  # of a routed step, once it is taken in: what it adds to its item's counts
        ("listed", "<i4", 2),  # of a list that was shown: the span of its entries in `Intake.listed`
        *FACT_FIELDS,
        ("placement", "u1"),  # of a list or a click: the number of its slot on the page, or 0
        ("kind", "u1"),
        ("is_routed", "?"),  # see `routed`
    ],
    align=True,
)


class EventCursor(NamedTuple):
    """Events to take in."""

    ingest: IngestArrays
    steps: Array
    stated: Stated
    taken: Array  # how many of them are done
    clock: int  # the engine's clock after the last


@inline_always
def closing_slots(shop: ShopArrays) -> Array:
    return shop.open_slots[: shop.state[0].open]


@inline
def is_not_bot(shop: ShopArrays, slot: int) -> bool:
    """Whether this shopper may teach anything that is shared. A bot may not, nor an id that many people use."""
    return not shop.shoppers.heads[slot].is_muted


@inline
def has_basket_to_teach(shop: ShopArrays, slot: int) -> bool:
    """Whether this shopper has an open basket that models may learn from."""
    return len(open_basket(shop.shoppers, slot)[1]) > 0 and is_not_bot(shop, slot)


def next_closing(shop: ShopArrays, cursor: EventCursor) -> bool:
    """Takes in events until the open baskets close. False once the events are over and nothing is left to close."""
    state = shop.state[0]
    if state.closing:
        _end_epoch(shop)
    while cursor.taken[0] < len(cursor.steps):
        step = cursor.steps[cursor.taken[0]]
        if state.begun and (step.clock > state.clock or _crowds_out(shop, step)):
            state.closing = 1
            return True
        _fetch(shop, cursor.ingest, cursor.steps[min(cursor.taken[0] + _STEPS_AHEAD, len(cursor.steps) - 1)])
        _fetch_past(shop, cursor.steps[min(cursor.taken[0] + _STEPS_AHEAD // 2, len(cursor.steps) - 1)])
        _take(shop, cursor.ingest, cursor.stated, step)
        cursor.taken[0] += 1
    state.closing = state.begun and cursor.clock > state.clock
    return state.closing != 0


@inline
def _crowds_out(shop: ShopArrays, step: Record) -> bool:
    head = shop.shoppers.heads[step.slot]
    if step.kind != Kind.PURCHASE.value or not step.slot:
        return False
    return head.basket_time != step.time if head.is_open else shop.state[0].open == MAX_OPEN_BASKETS


@inline
def _fetch(shop: ShopArrays, ingest: IngestArrays, step: Record) -> None:
    counts, history = (shop.view_counts, shop.view_history) if IS_BROWSING[step.kind] else (shop.items, shop.history)
    prefetch(counts.sales, step.item)
    prefetch(counts.earlier, step.item)
    prefetch(history.item_written, step.item)
    prefetch(history.table, step.user & (len(history.table) - 1))
    prefetch(history.item_latest, step.item)
    prefetch(ingest.paces.cells, step.user & (len(ingest.paces.cells) - 1))
    prefetch(shop.shoppers.heads, step.slot)
    prefetch(shop.shoppers.numbers, step.slot)
    prefetch(shop.shoppers.keys, step.slot)
    prefetch(shop.shoppers.lines.spans, list_row(step.slot, 0))
    prefetch(ingest.facts.stamps, step.item)
    prefetch(ingest.facts.category, step.item)
    prefetch(ingest.facts.title, step.item)
    prefetch(ingest.facts.price, step.item)


@inline
def _fetch_past(shop: ShopArrays, step: Record) -> None:
    """Prefetches the latest entry and the latest lines of a step's user."""
    history = shop.view_history if IS_BROWSING[step.kind] else shop.history
    place = max(history.table[step.user & (len(history.table) - 1)], 0)
    prefetch(history.entries, place)
    prefetch(history.nodes, place)
    lines = purchases_of(shop.shoppers, step.slot)
    for at in range(len(lines), max(len(lines) - _LINES_AHEAD, -1), -2):
        prefetch(lines, at)


@inline
def _take(shop: ShopArrays, ingest: IngestArrays, stated: Stated, step: Record) -> None:
    state = shop.state[0]
    items = shop.items
    if not state.begun:
        state.begun = 1
        state.clock = step.clock
        state.epoch += 1
        state.visible = items.visible[0]
        shop.history.closed[0] = shop.history.written[0]
        shop.view_history.closed[0] = shop.view_history.written[0]
        shop.responses.lists.closed[0] = shop.responses.lists.written[0]
        begin_epoch(items)
        if shop.view_history.written[0]:
            begin_epoch(shop.view_counts)
    reveal(items.visible, step.item)
    if step.is_routed:
        take_by_product(ingest.facts, step)
    elif step.item:
        _take_facts(shop, ingest, stated, step)
    ingest.outdated[0].is_listing = step.kind == Kind.ITEM.value
    if shop.responses.lists.written[0] and IS_RESPONSE[step.kind]:
        count_response(shop, ingest.paces, step, up_to(step.clock, step.time))
    if step.kind == Kind.SHOWN.value:
        count_list(shop, ingest, step, up_to(step.clock, step.time))
    elif step.kind == Kind.ITEM.value:
        shop.doubted[step.item] = False
        if step.price == ingest.facts.price[step.item] and not step.variant:
            add_listed_price(sales_to_change(items, step.item, state.epoch), step.price)
    elif step.kind == Kind.CATALOGUE.value:
        apply_whole_catalogue(ingest.facts, step, items.visible[0] + 1)
    elif step.kind == Kind.PURCHASE.value:
        _buy(shop, ingest, step)
    elif step.kind == Kind.REFUND.value and step.item:
        _refund(shop, ingest, step)
    elif IS_BROWSING[step.kind]:
        _browse(shop, ingest, step)


@inline
def _take_facts(shop: ShopArrays, ingest: IngestArrays, stated: Stated, step: Record) -> None:
    """Takes in what the event says of its item, and leaves the step with the row of its product."""
    facts = ingest.facts
    item = i64(step.item)
    group = i64(facts.group[item]) if step.group else 0
    is_new = not facts.stamps[item].appeared and not shop.items.sales[item].time
    is_changed = apply_facts(facts, stated, step)
    is_regrouped = step.group != 0 and facts.group[item] != group
    if is_regrouped or (is_changed and step.kind == Kind.ITEM.value):
        ingest.outdated[0].events += shop.items.sales[item].total + shop.view_counts.sales[item].total
    if is_regrouped:
        facts.grouping[0].is_stale |= not is_new or not facts.grouping[0].has_variants
        regroup(facts, shop.content, shop.items, shop.view_counts, item, group, shop.state[0].epoch)
    elif is_changed:
        index_item(shop.content, facts, item)
    take_by_product(facts, step)


@inline
def _browse(shop: ShopArrays, ingest: IngestArrays, step: Record) -> None:
    """Takes in a view, a cart or an uncart. It touches no record."""
    time = up_to(step.clock, step.time)
    weight = remember_browsing(ingest.paces, shop.history, shop.view_history, step, time)
    if step.is_routed:
        step.weight = weight
    elif step.kind != Kind.UNCART.value:
        _vet(shop, ingest, i64(step.item))
        if weight > 0:
            add_sale(shop.view_counts, step.item, time, weight, shop.state[0].epoch)
            shop.view_counts.sales[step.item].firsts += step.kind == Kind.CART.value and weight == 1


@inline
def remember_browsing(paces: PaceArrays, carts: HistoryArrays, views: HistoryArrays, step: Record, time: int) -> float:
    """Adds a view, a cart or an uncart to its history, and returns how much it counts for everyone else.

    A routed one may come again after a takeover, and is then left out.
    """
    is_cart = step.kind == Kind.CART.value
    is_uncart = step.kind == Kind.UNCART.value
    history = carts if is_cart or is_uncart else views
    quantity = np.nan if is_uncart else 0.0 if is_cart else 1.0
    if step.is_routed and holds(history, step, time, quantity):
        return 0.0
    if is_uncart:
        remember(history, step, time, quantity, np.nan, False)
        return 0.0
    act = Act.CART.value if is_cart else Act.VIEW.value
    weight = weigh(paces, step.user, time, act, 1, repeats_in(history, step, time, act))
    if daily_acts(paces, step.user, act) <= MAX_DAILY_KEPT:
        remember(history, step, time, quantity, np.nan, weight < LEAST_HEARD)
    return weight


@inline
def _vet(shop: ShopArrays, ingest: IngestArrays, item: int) -> None:
    """Anyone can view any id, so an item that the shop has neither listed nor sold waits for several people."""
    if shop.doubted[item] or not shop.view_counts.sales[item].total:
        is_vouched_for = ingest.facts.stamps[item].listed > 0 or shop.items.sales[item].total > 0
        viewers = count_people(shop.view_history, item, ingest.support)
        carters = count_people(shop.history, item, ingest.support)
        shop.doubted[item] = not is_vouched_for and max(viewers, carters) < ingest.support


@inline
def _buy(shop: ShopArrays, ingest: IngestArrays, step: Record) -> None:
    time = up_to(step.clock, step.time)
    repeats = repeats_in(shop.history, step, time, Act.PURCHASE.value)
    weight = weigh(ingest.paces, step.user, time, Act.PURCHASE.value, 1, repeats)
    if step.slot:
        _add_line(shop, ingest, step, weight)
    if step.is_routed:
        step.weight = weight
    elif weight > 0:
        shop.doubted[step.item] = False
        add_sale(shop.items, step.item, time, weight, shop.state[0].epoch)
        add_paid_price(shop.items.sales[step.item], as_products_price(ingest.facts, step), step.user)
    if weight > 0:
        remember(shop.history, step, time, step.quantity, step.price, weight < LEAST_HEARD)
    if step.slot and step.time <= shop.shoppers.heads[step.slot].refund_time:
        settle(shop, step)


@inline
def _add_line(shop: ShopArrays, ingest: IngestArrays, step: Record, weight: float) -> None:
    """Adds a purchase to its shopper's record. `weight` is how much it counts for everyone else."""
    shoppers = shop.shoppers
    state = shop.state[0]
    slot = i64(step.slot)
    head = shoppers.heads[slot]
    if len(recent_lines(shoppers, slot)) >= ingest.lines_per_user:
        sum_up_oldest(shoppers, slot, summed_at_once(ingest.lines_per_user), shop.marks, shop.places)
    if not head.is_open:
        shop.open_slots[state.open] = slot
        state.open += 1
        head.is_open = 1
        head.basket_time = step.time
    head.basket_lines += 1
    head.purchases += 1
    head.is_muted = not is_one_person(ingest.paces, step.user, Act.PURCHASE.value)
    fill_line(insert_line(shoppers, slot, step.time), step, weight, Role.PURCHASE.value)
    shoppers.changed[slot] = True


@inline
def _refund(shop: ShopArrays, ingest: IngestArrays, step: Record) -> None:
    """Applies a refund. The history has the refund as it was given, and `by_shopper` settles it there."""
    if step.slot:
        add_refund(shop, step)
    if is_one_person(ingest.paces, step.user, Act.PURCHASE.value):
        remember(shop.history, step, step.time, -step.quantity if step.quantity else -np.inf, np.nan, False)


@jitable
def _end_epoch(shop: ShopArrays) -> None:
    state = shop.state[0]
    shoppers = shop.shoppers
    for slot in closing_slots(shop):
        earlier, basket = open_basket(shoppers, slot)
        if len(basket) and is_not_bot(shop, slot):
            _count_gaps(shop, earlier, basket[:MAX_BASKET_LINES])
        head = shoppers.heads[slot]
        head.is_open = head.basket_lines = 0
        shoppers.changed[slot] = True
    state.open = state.closing = state.begun = 0


@inline
def _count_gaps(shop: ShopArrays, earlier: Array, basket: Array) -> None:
    marks = shop.marks
    stamp = new_stamp(shop.marks)
    unmatched = 0
    for line in basket:
        unmatched += marks[line.item] != stamp
        marks[line.item] = stamp
    for at in range(len(earlier) - 1, -1, -1):
        item = earlier[at].item
        if marks[item] == stamp:
            add_gap(shop.items.sales[item], (basket[0].time - earlier[at].time) / DAY_MS)
            marks[item] = 0
            unmatched -= 1
            if not unmatched:
                return
    for line in basket:
        if marks[line.item] == stamp:
            add_gap(shop.items.sales[line.item], -1.0)
            marks[line.item] = 0
