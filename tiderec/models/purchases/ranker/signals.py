"""What the network is told about each candidate."""

from tiderec.compiled.jit import inline, shared
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, fast_log2
from tiderec.compiled.simd import prefetch
from tiderec.compiled.vectors import LANES, inner
from tiderec.models.purchases.profile import LONG_AGO, NEVER_BOUGHT, Profile, Way, note_on, usual_gap_days
from tiderec.models.purchases.ranker.context_signals import CONTEXT_SIGNALS, compute_context_features
from tiderec.models.purchases.ranker.item_features import category_sales, weekday_and_hour
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.names import numbered, places_of
from tiderec.models.ranking.network import CONSTANT, Signal, laid_out
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY, TRENDING, sales_before
from tiderec.state.intervals import interval_factor
from tiderec.state.shop import ShopArrays

_TABLE = {
    "one": CONSTANT,
    "trips": Signal("", 1),
    "basket_size": Signal("", 1),
    "last_basket_size": Signal("", 1),
    "days_away": Signal("", 0.02),
    "variety": Signal(""),
    "likes_hits": Signal("popularity"),  # how well the shopper's latest items sell
    "likes_risers": Signal("popularity"),
    # The shopper's own purchases of the item. A share is of their baskets, counted in one of the `Way`s.
    "bought": Signal("habit", 0, 0.5),
    "times": Signal("habit", 0.5, 0.3),
    "share_trips_2": Signal("habit", 0.05),
    "share_trips_5": Signal("habit", 0.02),
    "share_trips_14": Signal("habit", 0.01, 0.2),
    "share_trips_50": Signal("habit", 0.005, 0.4),
    "share_days_7": Signal("habit", 0.02),
    "share_days_30": Signal("habit", 0.01, 0.2),
    "share_days_120": Signal("habit", 0.005),
    "share_since_first": Signal("habit", 0.02),
    "trips_since": Signal("habit", 0.5),
    "share_small": Signal("occasion", 0.01),
    "share_tiny": Signal("occasion", 0.005),
    "share_same_hour": Signal("occasion", 0.01),
    "share_same_weekday": Signal("occasion", 0.01),
    "share_same_pause": Signal("occasion", 0.01),
    "sells_this_hour": Signal("occasion", 0.1),
    "sells_this_weekday": Signal("occasion", 0.1),
    "sells_alone": Signal("occasion", 0.02),
    "days_since": Signal("due", 0.25),
    "own_gap": Signal("due", 1),
    "ripeness": Signal("due", 0.1, 0.2),  # days since, over the usual gap, up to 1
    "overdue": Signal("due", 1, -0.2),  # and beyond 1
    "own_interval_factor": Signal("due", 0, 0.5),
    "last_gap_factor": Signal("due"),
    "item_gap": Signal("due"),
    "bulk": Signal("quantity", 0.2),  # the last quantity over the usual one
    "marginal_utility": Signal("utility", 0.02, 0.3),
    "repeat_rate": Signal("utility", 0.02),
    "sales_share": Signal("popularity", 1e-5, 0.4),  # the item's share of the shop's recent sales
    "rise_hours": Signal("popularity", 0.1),
    "rise_days": Signal("popularity", 0.1, 0.3),
    "rise_week": Signal("popularity", 0.1, 0.2),
    "rise_month": Signal("popularity", 0.1),
    # How often a typical shopper with these trips would have bought it
    "chances_this_week": Signal("popularity", 0.01),
    "chances_ever": Signal("popularity", 0.01),
    "sales": Signal("popularity", 1),
    "days_unsold": Signal("popularity", 0.25),
    "days_on_sale": Signal("popularity", 1),
    "price": Signal("price", 0.1),
    "dearer_than_usual": Signal("price"),  # for this shopper
    "markdown": Signal("price"),
    "cheaper_than_paid": Signal("price"),
    "category_share": Signal("category", 0.01, 0.1),
    "category_share_recent": Signal("category", 0.02),
    "category_days_since": Signal("category", 0.25),
    "category_ripeness": Signal("category", 0.1),
    "category_loyalty": Signal("category", 0.05),
    "category_variety": Signal("category", 0.1),
    "share_of_category": Signal("category", 0.01),
    "pull": Signal("intervals", 0.02, 0.2),
    "timely": Signal("intervals", 0.005, 0.6),
    "interval_factor": Signal("intervals", 0, 0.3),
    "group_lift": Signal("groups", 0.2, 0.3),
    **CONTEXT_SIGNALS,
}
SIGNALS = laid_out(_TABLE)
S = numbered(SIGNALS)
FIRST = len(SIGNALS) - len(CONTEXT_SIGNALS)  # of the sparse ones
_SHARED_WAYS = [way for way in Way._fields if f"share_{way}" in SIGNALS]
_SHARES = places_of(S, [f"share_{way}" for way in _SHARED_WAYS])
_WAYS_OF_SHARES = places_of(Way, _SHARED_WAYS)
_RISES = places_of(S, ["rise_hours", "rise_days", "rise_week", "rise_month"])  # in the order of the half-lives
_AHEAD = 4  # candidates whose rows are fetched meanwhile
_DENSE_WIDTH = -(-FIRST // LANES) * LANES


@shared
def compute_features(shop: ShopArrays, work: Workspace, rows: Array) -> None:
    """Fills in a row of signals for each candidate. The profile and the links must have been read."""
    features = work.net.features
    profile = work.profile
    trips = work.profile.trips[0]
    baskets = profile.totals[Way.plain]
    shop_sales = f32(category_sales(work.item_features.category_tops[0], trips.time) + 10)
    for item in rows[:_AHEAD]:
        _fetch(shop, work, item)
    size = trips.lines / (baskets + f32(0.1))
    hits, risers, log_price = _leanings(shop, profile, shop_sales)
    for at in range(len(rows)):
        _fetch(shop, work, rows[min(at + _AHEAD, len(rows) - 1)])
        x = features[at]
        item = 0 if work.hidden[at] else rows[at]
        x[S.one] = 1
        x[S.trips] = baskets
        x[S.days_away] = trips.days_since
        x[S.basket_size] = size
        x[S.last_basket_size] = trips.last_size
        x[S.variety] = f32(profile.items.size[0]) / (trips.lines + f32(2))
        note = note_on(profile.items, item)
        sales = sales_before(shop.items, item, trips.epoch)
        _own_purchases(x, profile, note.habit, sales, f32(work.links.unit_days))
        histogram = work.item_features.histograms[item] if item else work.blank[0]
        decayed = _sales(x, sales, histogram, trips.time, shop_sales)
        x[S.chances_this_week] = x[S.sales_share] * x[S.rise_week] * size * profile.totals[Way.days_7]
        x[S.chances_ever] = f32(sales.total) * trips.lines / (f32(work.item_features.histograms[0].lines) + f32(10))
        x[S.likes_hits] = hits
        x[S.likes_risers] = risers
        x[S.dearer_than_usual] = abs(fast_log2(sales.usual_price) - log_price) if log_price and sales.price else f32(1)
        _category(x, work, shop.items.category[rows[at]], note.habit, decayed)
        link = work.links.links[note.link]
        x[S.pull] = link.pull
        x[S.timely] = link.timely
        x[S.interval_factor] = link.factor
        lift = inner(work.item_features.memberships, work.item_features.lifts[item])
        x[S.group_lift] = (lift * f32(sales.total) + f32(5)) / (f32(sales.total) + f32(5)) if lift else f32(1)
        for signal in range(FIRST, _DENSE_WIDTH):
            x[signal] = 0
    work.net.width[0] = len(work.net.centres) if work.task[0].has_context else _DENSE_WIDTH
    if work.task[0].has_context:
        compute_context_features(shop, work, rows, FIRST)


@inline
def _fetch(shop: ShopArrays, work: Workspace, item: int) -> None:
    prefetch(shop.items.sales, item)
    prefetch(shop.items.category, item)
    prefetch(work.item_features.histograms, item)
    prefetch(work.item_features.lifts, item)


@inline
def _leanings(shop: ShopArrays, profile: Profile, shop_sales: float) -> tuple[float, float, float]:
    """Returns the mean logarithms of the share of sales, the rise and the price of the shopper's latest items."""
    habits = profile.items.habits[LONG_AGO + 1 : min(profile.items.size[0], LONG_AGO + 25)]
    hits = risers = log_price = f32(0)
    for habit in habits:
        sales = sales_before(shop.items, habit.label, profile.trips[0].epoch)
        hits += fast_log2(sales.decayed[STEADY] / shop_sales + f32(1e-5)) + f32(12)
        risers += fast_log2((sales.decayed[TRENDING] + f32(0.5)) * f32(15) / (sales.decayed[STEADY] + f32(7)))
        log_price += fast_log2(habit.last_price) if habit.last_price else f32(0)
    return hits / f32(len(habits) + 1), risers / f32(len(habits) + 1), log_price / f32(max(len(habits), 1))


@inline
def _share(profile: Profile, counts: Array, way: int) -> float:
    return counts[way] / (profile.totals[way] + f32(0.5))


@inline
def _interval_factor(days_since: float, usual_days: float, unit_days: float) -> float:
    return interval_factor(days_since / unit_days, usual_days / unit_days) if usual_days else f32(0)


@inline
def _own_purchases(x: Array, profile: Profile, place: int, sales: Record, unit_days: float) -> None:
    """Fills in the signals that come from the shopper's own purchases of the item."""
    repeat_rate = (f32(sales.repeats) + f32(0.5)) / (f32(sales.repeats) + f32(sales.firsts) + f32(3))
    x[S.repeat_rate] = repeat_rate
    x[S.item_gap] = (sales.log_gap - f32(4)) * f32(sales.repeats) / (f32(sales.repeats) + f32(2))
    if place == NEVER_BOUGHT:
        for signal in _SHARES:
            x[signal] = 0
        x[S.bought] = x[S.times] = x[S.share_since_first] = 0
        x[S.trips_since] = 16  # these stand in for a purchase that never was
        x[S.days_since] = 32
        x[S.own_gap] = 0
        x[S.ripeness] = 1
        x[S.overdue] = 0
        x[S.own_interval_factor] = x[S.last_gap_factor] = x[S.cheaper_than_paid] = 0
        x[S.bulk] = x[S.marginal_utility] = 1
        return
    habit = profile.items.habits[place]
    counts = profile.items.counts[place]
    gap = usual_gap_days(profile.items, place)
    times = counts[Way.plain]
    x[S.bought] = 1
    x[S.times] = times
    x[S.trips_since] = habit.trips_since
    x[S.days_since] = habit.days_since
    for at in range(len(_SHARES)):
        x[_SHARES[at]] = _share(profile, counts, _WAYS_OF_SHARES[at])
    x[S.share_since_first] = (times - f32(0.7)) / (f32(habit.trips_since_first) + f32(2))
    ripeness = (habit.days_since + f32(0.1)) / (gap + f32(0.1) if gap else fast_exp2(x[S.item_gap] + f32(4)))
    x[S.own_gap] = gap
    x[S.ripeness] = min(ripeness, f32(1))
    x[S.overdue] = max(ripeness - f32(1), f32(0))
    x[S.own_interval_factor] = _interval_factor(habit.days_since, gap, unit_days)
    x[S.last_gap_factor] = _interval_factor(habit.days_since, habit.last_gap_days, unit_days)
    x[S.bulk] = habit.last_quantity * times / habit.quantity
    # Eq. 4.5's (X + 1)^gamma - X^gamma, with the item's repeat rate for gamma
    x[S.marginal_utility] = fast_exp2(repeat_rate * fast_log2(times + f32(1))) - fast_exp2(
        repeat_rate * fast_log2(times)
    )
    x[S.cheaper_than_paid] = _markdown(sales.price, habit.last_price)


@inline
def _markdown(price: float, before: float) -> float:
    return min(max(f32(4) * (before - price) / before, f32(-2)), f32(2)) if price and before else f32(0)


@inline
def _sales(x: Array, sales: Record, histogram: Record, time: int, shop_sales: float) -> float:
    """Fills in the signals of the item's sales, and returns its decayed sales at the longest half-life."""
    days_unsold = f32(max(time - sales.time, 0)) * f32(1 / DAY_MS)
    decayed = f32(0)
    for half_life in range(len(HALF_LIVES_DAYS)):
        decayed = sales.decayed[half_life] * fast_exp2(days_unsold * f32(-1 / HALF_LIVES_DAYS[half_life]))
        x[_RISES[half_life]] = (decayed + f32(0.5)) * f32(30 / HALF_LIVES_DAYS[half_life])
    days_on_sale = f32(max(time - sales.first_time, 0)) * f32(1 / DAY_MS) if f32(sales.total) else f32(0)
    for half_life in range(len(HALF_LIVES_DAYS) - 1):
        x[_RISES[half_life]] *= f32(1) / (decayed + f32(0.5))
    x[S.rise_month] = (decayed + f32(0.5)) / (f32(sales.total) + f32(0.5))
    x[S.sales_share] = decayed / shop_sales
    x[S.sales] = f32(sales.total)
    x[S.days_on_sale] = days_on_sale
    x[S.days_unsold] = min(days_unsold, f32(365))
    x[S.price] = sales.usual_price
    x[S.markdown] = _markdown(sales.price, sales.usual_price)
    weekday, hour = weekday_and_hour(time)
    x[S.sells_this_weekday] = f32(7) * (f32(histogram.weekdays[weekday]) + f32(4)) / (f32(histogram.lines) + f32(28))
    x[S.sells_this_hour] = f32(6) * (f32(histogram.hours[hour]) + f32(4)) / (f32(histogram.lines) + f32(24))
    x[S.sells_alone] = (f32(histogram.alone) + f32(0.5)) / (f32(histogram.lines) + f32(5))
    return decayed


@inline
def _category(x: Array, work: Workspace, category: int, own_place: int, decayed: float) -> None:
    """Fills in the signals of the item's category."""
    profile = work.profile
    place = note_on(profile.categories, category).habit
    habit = profile.categories.habits[place]
    counts = profile.categories.counts[place]
    gap = usual_gap_days(profile.categories, place)
    own = profile.items.counts[own_place]
    x[S.category_share] = _share(profile, counts, Way.trips_50)
    x[S.category_share_recent] = _share(profile, counts, Way.trips_5)
    x[S.category_days_since] = habit.days_since if place else f32(32)
    x[S.category_ripeness] = (habit.days_since + f32(0.1)) / (gap + f32(0.1)) if gap else f32(1)
    x[S.category_loyalty] = own[Way.trips_14] / (counts[Way.trips_14] + f32(0.1))
    x[S.category_variety] = (f32(habit.kinds) + f32(1)) / (counts[Way.plain] + f32(1))
    category_top = work.item_features.category_tops[category]
    sold = f32(category_top.decayed) * fast_exp2(
        f32(min(category_top.time - profile.trips[0].time, 0)) * f32(1 / (30 * DAY_MS))
    )
    x[S.share_of_category] = min(decayed / (sold + f32(1)), f32(1))
