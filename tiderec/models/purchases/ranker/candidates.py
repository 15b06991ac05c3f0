"""Which items are worth scoring: the visitor's own, their context's, what sells now, their categories' best, links."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, shared
from tiderec.compiled.numerics import Array, f32, fast_exp2, i64, one_if
from tiderec.compiled.simd import prefetch
from tiderec.models.purchases.context import is_seen, own_item_of
from tiderec.models.purchases.neighbours import vote_of
from tiderec.models.purchases.profile import (
    LONG_AGO,
    NEVER_BOUGHT,
    Way,
    is_unlisted_and_new,
    note_on,
    usual_gap_days,
)
from tiderec.models.purchases.ranker.embeddings import (
    dot,
    fetch_vector,
    load_vector,
    rate_cells,
    take_nearest_cell,
    unit,
)
from tiderec.models.purchases.ranker.item_features import CATEGORY_ITEMS, category_sales
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.candidates import add_row, least_of_best, take_best
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import STEADY, TRENDING, sales_at, sales_before
from tiderec.state.history import latest_of
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import older_lines

FAVOURITE_CATEGORIES = 24  # of the shopper's favourite categories
_QUOTAS = {"products": (64, 112), "buy-again": (192, 0), "discover": (0, 256)}  # own items, and all
_NEAR = 64
_LEAST_NEW = 32
_SEARCHED_CELLS = 2


class Quotas(NamedTuple):
    """How many candidates to retrieve."""

    own: int  # that the shopper has bought; 0 if the feed has none
    total: int  # 0 if the feed has only those
    near: int  # further ones from the context, if there is one
    least: int  # with fewer new ones from the usual sources, all the rows that are left are looked at


class Among(NamedTuple):
    """The rows to retrieve from."""

    barred: Array  # by row
    shortlist: Array  # where few are left: the best sellers among them, filled up with 0
    left: Array  # it holds all that are not barred


def quotas_for(feed: str, k: int) -> Quotas:
    own, total = _QUOTAS.get(feed, (0, 0))
    return Quotas(own and max(own, k), total and max(total, 2 * k), max(_NEAR, k), max(_LEAST_NEW, k))


@shared
def retrieve(shop: ShopArrays, work: Workspace, slot: int, among: Among, quotas: Quotas) -> int:
    """Adds candidates, and closes them. Returns how many, which come first, the visitor has bought or seen before."""
    barred = among.barred
    candidates = work.candidates
    first = candidates.size[0]
    if quotas.own:
        _retrieve_own(work, older_lines(shop.shoppers, slot), barred, quotas.own)
    if quotas.own and quotas.total:
        _retrieve_seen(work, barred, quotas.own // 2)
    own = candidates.size[0] - first
    rest = quotas.total - own
    near = 0
    if quotas.total and work.task[0].has_context:
        _retrieve_near(shop, work, barred, quotas.near, False)
        if shop.content.described[0]:
            _retrieve_near(shop, work, barred, quotas.near // 3, True)
        _retrieve_embedded(shop, work, barred, quotas.near // 4)
        near = candidates.size[0] - first - own
        rest = max(rest - near // 2, quotas.least - near, 16)
    if quotas.total:
        _retrieve_new(shop, work, among, rest, quotas.least - near)
    close(work, candidates.rows[first : candidates.size[0]])
    return own


@inline
def close(work: Workspace, rows: Array) -> None:
    """Keeps these rows from being retrieved for the list that is being made."""
    for row in rows:
        if row > 0:
            note_on(work.profile.items, row).listed = 1


@jitable
def close_viewed(shop: ShopArrays, work: Workspace, user: int, time: int) -> None:
    """Closes everything that the visitor has viewed, since the context has read only their latest views."""
    views = shop.view_history
    place = latest_of(views, user)
    while place >= 0:
        if views.entries[place].time <= time:
            note_on(work.profile.items, views.entries[place].item).listed = 1
        place = i64(views.nodes[place].older)


@jitable
def add_eligible(work: Workspace, rows: Array, barred: Array, quotas: Quotas) -> None:
    """Adds and closes those of these rows that the feed can hold. Row 0 stands for unknown items."""
    for row in rows:
        note = note_on(work.profile.items, max(row, 0))
        is_in_feed = quotas.total if note.habit == NEVER_BOUGHT else quotas.own
        is_open = row == 0 or (row > 0 and not (barred[row] or note.listed))
        if is_in_feed and is_open and (quotas.own or not is_seen(own_item_of(work.context, row))):
            add_row(work.candidates, row)
            note.listed = 1


@jitable
def _retrieve_own(work: Workspace, older: Array, barred: Array, quota: int) -> None:
    """Adds the likeliest of the items that the shopper has bought."""
    own = work.profile.items
    candidates = work.candidates
    offers = 0
    for place in range(LONG_AGO + 1, own.size[0]):
        if barred[own.habits[place].label]:
            continue
        habit = own.habits[place]
        counts = own.counts[place]
        gap = usual_gap_days(own, place)
        due = f32(one_if((f32(0.6) * gap < habit.days_since) & (habit.days_since < f32(1.5) * gap)))
        priority = counts[Way.trips_50] + counts[Way.trips_14] + f32(0.5) * counts[Way.tiny] + f32(0.5) * due
        priority += f32(8) * counts[Way.like_cart] if work.context.state[0].given else f32(0)
        candidates.pool[offers] = habit.label
        candidates.priorities[offers] = priority
        offers += own.notes[habit.label].listed == 0
    for line in older[: len(older) if offers < quota else 0]:
        candidates.pool[offers] = line.item
        candidates.priorities[offers] = 0
        note = note_on(own, line.item)
        offers += note.habit == LONG_AGO and not (barred[line.item] or note.listed)
    take_best(candidates, offers, quota)


@jitable
def _retrieve_seen(work: Workspace, barred: Array, quota: int) -> None:
    """Adds what the visitor has viewed or carted, and never bought."""
    candidates = work.candidates
    offers = 0
    for own_item in work.context.own_items[1 : work.context.state[0].own]:
        candidates.pool[offers] = own_item.item
        candidates.priorities[offers] = (
            own_item.views / np.sqrt(own_item.views_since + f32(1)) + f32(100) * own_item.is_in_cart + f32(0.01)
        )
        offers += (
            is_seen(own_item) and is_unlisted_and_new(work.profile.items, own_item.item) and not barred[own_item.item]
        )
    take_best(candidates, offers, quota)


@jitable
def _retrieve_near(shop: ShopArrays, work: Workspace, barred: Array, quota: int, by_content: bool) -> None:
    """Adds new items that others chose around the sources, or that are like them."""
    candidates = work.candidates
    first = candidates.size[0]
    least = _least_vote(work, quota + quota // 2, by_content)
    offers = _pool_near(shop, work, barred, least, by_content)
    if offers < quota and least:
        offers = _pool_near(shop, work, barred, f32(0), by_content)
    take_best(candidates, offers, quota)
    close(work, candidates.rows[first : candidates.size[0]])


@inline
def _least_vote(work: Workspace, count: int, by_content: bool) -> float:
    """A vote that about so many of the items reach. Looking up whether the others are on offer would take longer."""
    context = work.context
    own = context.state[0].own
    reached = context.state[0].size - own
    if by_content or reached <= 2 * count:
        return f32(0)
    for at in range(reached):
        work.candidates.priorities[at] = vote_of(context.votes[own + at])
    return least_of_best(work.candidates, reached, count)


@jitable
def _pool_near(shop: ShopArrays, work: Workspace, barred: Array, least: float, by_content: bool) -> int:
    """Pools the items that have a priority of at least this much, and are on offer. Returns their number."""
    context = work.context
    candidates = work.candidates
    found = 0
    for place in range(context.state[0].own, context.state[0].size):
        item = context.items[place].item
        priority = context.items[place].content if by_content else vote_of(context.votes[place])
        candidates.pool[found] = item
        candidates.priorities[found] = priority
        found += (priority > 0) & (priority >= least) & ~barred[item]
    for item in candidates.pool[:found]:
        prefetch(work.profile.items.notes, item)
    offers = 0
    for at in range(found):
        item = candidates.pool[at]
        priority = candidates.priorities[at]
        if by_content and not sales_before(shop.items, item, work.profile.trips[0].epoch).total:
            priority *= f32(2)  # it has no other way in
        candidates.pool[offers] = item
        candidates.priorities[offers] = priority
        offers += _is_on_offer(shop, work, item)
    return offers


@jitable
def _retrieve_embedded(shop: ShopArrays, work: Workspace, barred: Array, quota: int) -> None:
    """Adds the new items whose embeddings lie nearest to the visitor, of those in the nearest few cells."""
    embeddings = work.embeddings
    candidates = work.candidates
    first = candidates.size[0]
    visitor = unit(load_vector(embeddings.directions, 0) + load_vector(embeddings.directions, 1))
    if not dot(visitor, visitor):
        return
    rate_cells(embeddings, visitor)
    offers = 0
    for _ in range(_SEARCHED_CELLS):
        items = embeddings.cells[take_nearest_cell(embeddings)].items
        for item in items:
            prefetch(work.profile.items.notes, item)
            fetch_vector(embeddings.vectors, item)
        for item in items:
            offers = _pool(shop, work, barred, item, offers)
    for at in range(offers):
        item = candidates.pool[at]
        work.profile.items.notes[item].listed = 0
        candidates.priorities[at] = fast_exp2(f32(8) * dot(visitor, load_vector(embeddings.vectors, item)))
    take_best(candidates, offers, quota)
    close(work, candidates.rows[first : candidates.size[0]])


@jitable
def _retrieve_new(shop: ShopArrays, work: Workspace, among: Among, quota: int, least: int) -> None:
    """Items that the shopper has never bought. If the sources give fewer than `least`, all that are left will do."""
    barred = among.barred
    candidates = work.candidates
    categories = work.profile.categories
    items = shop.items
    offers = 0
    first = candidates.size[0]
    for place in range(LONG_AGO + 1, categories.size[0]):
        candidates.pool[offers] = categories.habits[place].label
        candidates.priorities[offers] = categories.counts[place, Way.trips_50] * _variety(work, place)
        offers += 1
    take_best(candidates, offers, min(quota // 8, FAVOURITE_CATEGORIES))  # lent the end of the candidates for a moment
    favourites = candidates.rows[first : candidates.size[0]]
    candidates.size[0] = first
    offers = 0
    for category in favourites:
        for place in range(CATEGORY_ITEMS):
            prefetch(work.profile.items.notes, work.item_features.category_tops[category].items[place])
    for category in favourites:
        for place in range(CATEGORY_ITEMS):
            offers = _pool(shop, work, barred, work.item_features.category_tops[category].items[place], offers)
    for link in work.links.links[1 : work.links.size[0]]:
        offers = _pool(shop, work, barred, link.item, offers)
    top = len(items.trending.rows)
    for at in range(top if quota < top // 2 else 2 * top):  # for a few places, what is trending will do
        now = items.trending.rows[at] if at < top else items.steady.rows[at - top]
        offers = _pool(shop, work, barred, now if work.profile.trips[0].epoch < 0 else items.earlier_top[at], offers)
    views = shop.view_counts
    for at in range(top if shop.view_history.written[0] else 0):
        offers = _pool(
            shop,
            work,
            barred,
            views.trending.rows[at] if work.profile.trips[0].epoch < 0 else views.earlier_top[at],
            offers,
        )
    for further in (among.shortlist, among.left):
        for item in further[: len(further) if offers < least else 0]:
            offers = _pool(shop, work, barred, item, offers)
    _prioritise(shop, work, offers)
    for item in candidates.pool[:offers]:  # a later round may take those that this one leaves
        work.profile.items.notes[item].listed = 0
    take_best(candidates, offers, quota)


@inline
def _variety(work: Workspace, place: int) -> float:
    categories = work.profile.categories
    return (f32(categories.habits[place].kinds) + f32(1)) / (categories.counts[place, Way.plain] + f32(1))


@inline
def _is_on_offer(shop: ShopArrays, work: Workspace, item: int) -> bool:
    """Whether an item may be retrieved as one that is new to the shopper.

    Training ignores doubt, since the very view that it is to foresee may have lifted it.
    """
    is_doubted = shop.doubted[item] & (work.profile.trips[0].epoch < 0)
    return (item > 0) & (item <= work.task[0].last_item) & is_unlisted_and_new(work.profile.items, item) & ~is_doubted


@inline
def _pool(shop: ShopArrays, work: Workspace, barred: Array, item: int, offers: int) -> int:
    """Puts an item in the pool if it may be offered, and returns the pool's new size."""
    if barred[item]:
        return offers
    own_item = own_item_of(work.context, item if work.context.state[0].seen else 0)
    prefetch(shop.items.sales, item)
    prefetch(shop.items.category, item)
    is_offered = _is_on_offer(shop, work, item) & ~is_seen(own_item)
    note = note_on(work.profile.items, item)
    note.listed |= is_offered
    work.candidates.pool[offers] = item
    return offers + is_offered


@inline
def _prioritise(shop: ShopArrays, work: Workspace, offers: int) -> None:
    """Gives each pooled item a rough chance: its share of sales, raised by the shopper's liking for its category."""
    profile = work.profile
    category_tops = work.item_features.category_tops
    trips = work.profile.trips[0]
    shop_sales = f32(category_sales(category_tops[0], trips.time) + 10)
    lines = (profile.totals[Way.trips_50] * trips.lines / (profile.totals[Way.plain] + f32(0.1))) + f32(20)
    by_shop = f32(1) / shop_sales
    by_lines = f32(1) / lines
    for at in range(offers):
        item = work.candidates.pool[at]
        sales = sales_before(shop.items, item, trips.epoch)
        category = shop.items.category[item]
        days = f32(max(trips.time - sales.time, 0)) * f32(1 / DAY_MS)
        decayed = sales.decayed[TRENDING] * fast_exp2(days / f32(-2)) * f32(7) + sales.decayed[STEADY] * fast_exp2(
            days * f32(-1 / 30)
        )
        place = note_on(profile.categories, category).habit
        liking = profile.categories.counts[place, Way.trips_50] * _variety(work, place) * by_lines
        link = work.links.links[note_on(profile.items, item).link]
        priority = decayed * (by_shop + liking / (f32(category_tops[category].decayed) + f32(10)))
        if shop.view_history.written[0]:
            priority += f32(1e-4 * sales_at(sales_before(shop.view_counts, item, trips.epoch), TRENDING, trips.time))
        work.candidates.priorities[at] = priority + f32(0.002) * link.pull + f32(0.1) * link.best
