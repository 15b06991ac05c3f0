"""Which items are worth scoring: the visitor's own, their context's, what sells now, their categories' best, links."""

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, f32, fast_exp2
from tiderec.compiled.simd import prefetch
from tiderec.models.purchases.context import is_seen, met_of
from tiderec.models.purchases.neighbours import vote_of
from tiderec.models.purchases.profile import (
    LONG_AGO,
    NEVER_BOUGHT,
    Way,
    is_unlisted_and_new,
    note_on,
    usual_gap_days,
)
from tiderec.models.purchases.ranker.item_features import CATEGORY_ITEMS, category_sales
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.candidates import take_best
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import STEADY, TRENDING, sales_at, sales_before
from tiderec.state.shop import ShopArrays

FAVOURITE_CATEGORIES = 24  # of the shopper's favourite categories
_AHEAD = 24  # items whose notes are fetched meanwhile


@jitable
def retrieve_own(work: Workspace, older: Array, barred: Array, quota: int) -> None:
    own, candidates, offers = work.profile.items, work.candidates, 0
    for place in range(LONG_AGO + 1, own.size[0]):
        habit, counts, gap = own.habits[place], own.counts[place], usual_gap_days(own, place)
        due = f32(0.6) * gap < habit.days_since < f32(1.5) * gap
        priority = counts[Way.trips_50] + counts[Way.trips_14] + f32(0.5) * counts[Way.tiny] + f32(0.5) * due
        priority += f32(8) * counts[Way.like_cart] if work.context.state[0].given else f32(0)
        candidates.pool[offers], candidates.priorities[offers] = habit.label, priority
        offers += not (barred[habit.label] or met_of(work.context, habit.label).is_given)
    for line in older[: len(older) if offers < quota else 0]:
        candidates.pool[offers], candidates.priorities[offers] = line.item, 0
        is_long_ago = note_on(own, line.item).habit == LONG_AGO
        offers += is_long_ago and not (barred[line.item] or met_of(work.context, line.item).is_given)
    take_best(candidates, offers, quota)


@jitable
def retrieve_seen(work: Workspace, barred: Array, quota: int) -> None:
    """What the visitor has viewed or carted, and never bought."""
    candidates, offers = work.candidates, 0
    for met in work.context.met[1 : work.context.state[0].own]:
        candidates.pool[offers] = met.item
        candidates.priorities[offers] = (
            met.views / np.sqrt(met.views_since + f32(1)) + f32(100) * met.is_in_cart + f32(0.01)
        )
        is_new = note_on(work.profile.items, met.item).habit == NEVER_BOUGHT
        offers += is_seen(met) and is_new and not (met.is_given or barred[met.item])
    take_best(candidates, offers, quota)


@jitable
def retrieve_near(shop: ShopArrays, work: Workspace, barred: Array, quota: int, by_content: bool) -> None:
    """New items that others chose around the sources, or that are like them."""
    context, candidates, offers, first = work.context, work.candidates, 0, work.candidates.size[0]
    for place in range(context.state[0].own, context.state[0].size):
        prefetch(work.profile.items.notes, context.reached[min(place + _AHEAD, context.state[0].size - 1)].item)
        item = context.reached[place].item
        priority = context.reached[place].content if by_content else vote_of(context.votes[place])
        if by_content and priority > 0 and not sales_before(shop.items, item, work.profile.trips[0].epoch).total:
            priority *= f32(2)  # it has no other way in
        candidates.pool[offers], candidates.priorities[offers] = item, priority
        offers += (priority > 0) & _is_on_offer(work, barred, item)
    take_best(candidates, offers, quota)
    for item in candidates.rows[first : candidates.size[0]]:
        note_on(work.profile.items, item).listed = 1


@jitable
def retrieve_new(shop: ShopArrays, work: Workspace, barred: Array, quota: int, least: int) -> None:
    """Items that the shopper has never bought. If the sources give fewer than `least`, all items are looked at."""
    candidates, categories, items, offers = work.candidates, work.profile.categories, shop.items, 0
    first = candidates.size[0]
    for place in range(LONG_AGO + 1, categories.size[0]):
        candidates.pool[offers] = categories.habits[place].label
        candidates.priorities[offers] = categories.counts[place, Way.trips_50] * _variety(work, place)
        offers += 1
    take_best(candidates, offers, min(quota // 8, FAVOURITE_CATEGORIES))  # lent the end of the candidates for a moment
    favourites, candidates.size[0], offers = candidates.rows[first : candidates.size[0]], first, 0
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
    for item in range(items.visible[0] + 1 if offers < least else 0):
        offers = offers if barred[item] else _pool(shop, work, barred, item, offers)
    _prioritise(shop, work, offers)
    take_best(candidates, offers, quota)


@inline
def _variety(work: Workspace, place: int) -> float:
    categories = work.profile.categories
    return (f32(categories.habits[place].kinds) + f32(1)) / (categories.counts[place, Way.plain] + f32(1))


@inline
def _is_on_offer(work: Workspace, barred: Array, item: int) -> bool:
    """As a new item."""
    return (item > 0) & (item <= work.task[0].last_item) & is_unlisted_and_new(work.profile.items, item) & ~barred[item]


@inline
def _pool(shop: ShopArrays, work: Workspace, barred: Array, item: int, offers: int) -> int:
    met = met_of(work.context, item if work.task[0].has_context else 0)
    prefetch(shop.items.sales, item)
    prefetch(shop.items.category, item)
    is_offered = _is_on_offer(work, barred, item) & (met.is_given == 0) & ~is_seen(met)
    note = note_on(work.profile.items, item)
    note.listed, work.candidates.pool[offers] = note.listed | is_offered, item
    return offers + is_offered


@inline
def _prioritise(shop: ShopArrays, work: Workspace, offers: int) -> None:
    """A rough chance of each being bought: its share of sales, raised by the shopper's liking for its category."""
    profile, category_tops, trips = work.profile, work.item_features.category_tops, work.profile.trips[0]
    shop_sales = f32(category_sales(category_tops[0], trips.time) + 10)
    lines = (profile.totals[Way.trips_50] * trips.lines / (profile.totals[Way.plain] + f32(0.1))) + f32(20)
    by_shop, by_lines = f32(1) / shop_sales, f32(1) / lines
    for at in range(offers):
        item = work.candidates.pool[at]
        sales, category = sales_before(shop.items, item, trips.epoch), shop.items.category[item]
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
