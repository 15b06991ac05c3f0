"""Which items are worth scoring: the shopper's own, what sells now, the best of their categories, and links."""

from tiderec.events import DAY_MS
from tiderec.kernels import inline, part
from tiderec.models.purchases.ranker.market import SHELF_ITEMS, shelf_heat
from tiderec.models.purchases.ranker.profile import LONG_AGO, NEVER_BOUGHT, Way, note_on, usual_gap_days
from tiderec.models.purchases.ranker.signals import Desk
from tiderec.models.ranking.shortlist import take_best
from tiderec.numerics import f32, fast_exp2
from tiderec.prefetch import prefetch
from tiderec.state.catalogue import STEADY, TRENDING, sales_before
from tiderec.state.shop import Shop

SHELVES = 24  # of the shopper's favourite categories


@part
def shortlist_own(shop: Shop, desk: Desk, quota: int) -> None:
    own, shortlist, offers = desk.profile.items, desk.shortlist, 0
    for place in range(LONG_AGO + 1, own.size[0]):
        habit, counts, gap = own.habits[place], own.counts[place], usual_gap_days(own, place)
        due = f32(0.6) * gap < habit.days_since < f32(1.5) * gap
        merit = counts[Way.trips_50] + counts[Way.trips_14] + f32(0.5) * counts[Way.tiny] + f32(0.5) * due
        shortlist.offers[offers], shortlist.merits[offers] = habit.label, merit
        offers += not shop.items.withdrawn[habit.label]
    take_best(shortlist, offers, quota)


@part
def shortlist_new(shop: Shop, desk: Desk, quota: int) -> None:
    """Items that the shopper has never bought."""
    shortlist, categories, items, offers = desk.shortlist, desk.profile.categories, shop.items, 0
    first = shortlist.size[0]
    for place in range(LONG_AGO + 1, categories.size[0]):
        shortlist.offers[offers] = categories.habits[place].label
        shortlist.merits[offers] = categories.counts[place, Way.trips_50] * _variety(desk, place)
        offers += 1
    take_best(shortlist, offers, min(quota // 8, SHELVES))  # lent the end of the shortlist for a moment
    favourites, shortlist.size[0], offers = shortlist.rows[first : shortlist.size[0]], first, 0
    for category in favourites:
        for place in range(SHELF_ITEMS):
            offers = _offer(shop, desk, desk.market.shelves[category].items[place], offers)
    for link in desk.links.links[1 : desk.links.size[0]]:
        offers = _offer(shop, desk, link.item, offers)
    leaders = len(items.trending.rows)
    for at in range(leaders if quota < leaders // 2 else 2 * leaders):  # for a few places, what is trending will do
        now = items.trending.rows[at] if at < leaders else items.steady.rows[at - leaders]
        offers = _offer(shop, desk, now if desk.profile.trips[0].round < 0 else items.earlier_leaders[at], offers)
    _weigh_offers(shop, desk, offers)
    take_best(shortlist, offers, quota)


@inline
def _variety(desk: Desk, place: int) -> float:
    categories = desk.profile.categories
    return (f32(categories.habits[place].kinds) + f32(1)) / (categories.counts[place, Way.plain] + f32(1))


@inline
def _offer(shop: Shop, desk: Desk, item: int, offers: int) -> int:
    note = note_on(desk.profile.items, item)
    if item == 0 or note.listed or note.habit != NEVER_BOUGHT or shop.items.withdrawn[item]:
        return offers
    prefetch(shop.items.sales, item)
    note.listed, desk.shortlist.offers[offers] = 1, item
    return offers + 1


@inline
def _weigh_offers(shop: Shop, desk: Desk, offers: int) -> None:
    """A rough chance of each being bought: its share of sales, raised by the shopper's liking for its category."""
    profile, shelves, trips = desk.profile, desk.market.shelves, desk.profile.trips[0]
    shop_heat = f32(shelf_heat(shelves[0], trips.time) + 10)
    lines = (profile.totals[Way.trips_50] * trips.lines / (profile.totals[Way.plain] + f32(0.1))) + f32(20)
    for at in range(offers):
        item = desk.shortlist.offers[at]
        sales, category = sales_before(shop.items, item, trips.round), shop.items.category[item]
        days = f32(max(trips.time - sales.time, 0) / DAY_MS)
        heat = sales.heat[TRENDING] * fast_exp2(days / f32(-2)) * f32(7) + sales.heat[STEADY] * fast_exp2(
            days / f32(-30)
        )
        place = note_on(profile.categories, category).habit
        liking = profile.categories.counts[place, Way.trips_50] * _variety(desk, place) / lines
        link = desk.links.links[note_on(profile.items, item).link]
        merit = heat * (f32(1) / shop_heat + liking / (shelves[category].heat + f32(10)))
        desk.shortlist.merits[at] = merit + f32(0.002) * link.pull + f32(0.1) * link.best
