"""The hazard of a repurchase in each of a few periods ahead, as a network's reading of the shopper and the item.

    P(bought within d days) = 1 - exp(-sum of the hazards of the periods up to d)

No visit is assumed. The shopper's pace and their silence are signals like any other, and the chance cannot fall as
the horizon grows.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, fast_log2, i64
from tiderec.compiled.references import by_reference
from tiderec.compiled.vectors import blend, inner
from tiderec.models.purchases.context import Context
from tiderec.models.purchases.profile import NEVER_BOUGHT, Fading, Profile, list_gaps, note_on, read_profile
from tiderec.models.ranking.names import numbered
from tiderec.models.ranking.network import CONSTANT, PRIOR, Network, Signal, laid_out, score_features
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import HALF_LIVES_DAYS
from tiderec.state.prices import markdown

PERIOD_EDGES_DAYS = (0.0, 1.0, 3.0, 7.0, 14.0, 30.0, 60.0, 120.0, 365.0)
TERM_OF_PERIOD = (0, 0, 0, 1, 1, 2, 2, 3)
"""Periods of one term are learned together, once the last of them is over."""
_TABLE = {
    "constant": CONSTANT,
    "period_days": Signal("period", 0.01),
    "period_start": Signal("period", 1, -0.1),
    # The shopper's purchases of the item
    "renewal": Signal("item", 0.001, 1),  # the hazard that their gaps imply for the period
    "punctual": Signal("item", 0, 1),  # the same against no rhythm, only where the gaps are too alike for chance
    "evidence": Signal("item", 0.01, 1),
    "lapse": Signal("item", 1, -1),
    "spread": Signal("item", 0.1),
    "gap_days": Signal("item", 1),
    "days_since": Signal("item", 2),
    "visits_since": Signal("item", 1),
    "days_since_first": Signal("item", 2),
    "share_3": Signal("item", 0.01),
    "share_12": Signal("item", 0.01),
    "share_50": Signal("item", 0.005),
    "share_small": Signal("item", 0.005),
    "count_14": Signal("item", 0.1),
    "count_60": Signal("item", 0.05),
    "count_240": Signal("item", 0.05),
    "quantity": Signal("item", 0.5),
    "last_quantity": Signal("item", 0.2),
    "paid": Signal("item"),  # against the usual price
    # Of its category
    "category_count": Signal("category", 0.1),
    "category_days_since": Signal("category", 2),
    "category_loyalty": Signal("category", 0.05),
    # Of anything
    "visit_renewal": Signal("pace", 0.001),
    "silence": Signal("pace", 1, -0.5),
    "days_since_visit": Signal("pace", 2),
    "visits_14": Signal("pace", 0.2),
    "visits_60": Signal("pace", 0.2),
    "visits_240": Signal("pace", 0.2),
    "tenure_days": Signal("pace", 5),
    "basket_lines": Signal("pace", 0.5),
    "repeat_share": Signal("pace", 0.01),
    # Everyone's purchases of the item
    "sales_2": Signal("sales", 0.3),
    "sales_7": Signal("sales", 0.5),
    "sales_30": Signal("sales", 1),
    "repeats": Signal("sales", 0.01),
    "usual_gap": Signal("sales"),
    "markdown": Signal("sales"),
}
SIGNALS = laid_out(_TABLE)
S = numbered(SIGNALS)

FADINGS = {
    "plain": Fading(),
    "visits_3": Fading(per_trip=1 / 3),
    "visits_12": Fading(per_trip=1 / 12),
    "visits_50": Fading(per_trip=1 / 50),
    "small": Fading(per_trip=1 / 30, by_size=0.7),
    "days_14": Fading(per_day=1 / 14),
    "days_60": Fading(per_day=1 / 60),
    "days_240": Fading(per_day=1 / 240),
}
Way = numbered(FADINGS)
Fact = numbered(["sales_2", "sales_7", "sales_30", "repeats", "gap", "markdown", "price"])
"""What is read of an item's sales, as logarithms or shares in 16 bits, so that a forecast can keep them."""
_FACT_SCALE = 1000
_USUAL_LOG_PAUSE = 5.0  # log2 of the days between the visits of a shopper who has come only once
_UNKNOWN_SPREAD = 2.6


@by_reference
class Workspace(NamedTuple):
    net: Network
    calibrations: Array  # by term
    category: Array  # by item
    profile: Profile  # of the shopper who has been read
    context: Context  # always empty, since what is due goes by no cart
    signals: Array  # those that hold for every period, of that shopper and of the item that has been read
    facts: Array
    # Of one shopper's list
    marks: Array  # by item
    items: Array
    chances: Array
    best: Array


class Rhythm(NamedTuple):
    """The gaps between some visits, which are taken to be log-logistic."""

    log_gap: float  # the mean of log2 of their days
    spread: float  # the standard deviation of those logarithms
    days_since: float  # the latest of the visits


@jitable
def _rhythm(gaps: Array, usual_log_gap: float, days_since: float) -> Rhythm:
    """Estimates a rhythm from gaps.

    With none it is the usual one, and it takes several alike to make the spread small.
    """
    if not len(gaps):
        return Rhythm(f32(usual_log_gap), f32(_UNKNOWN_SPREAD), days_since)
    count = f32(len(gaps))
    total = squares = f32(0)
    for gap in gaps:
        log_gap = fast_log2(gap + f32(0.25))
        total += log_gap
        squares += log_gap * log_gap
    variance = (max(squares - total * total / count, f32(0)) + f32(3) / count) / count
    return Rhythm(total / count, np.sqrt(variance), days_since)


@jitable
def read_shopper(work: Workspace, older: Array, lines: Array, time: int) -> Rhythm:
    """Reads a record whose lines are dated no later than `time`, and returns the rhythm of the shopper's visits."""
    profile = work.profile
    read_profile(profile, older, lines, work.category, work.context, time, -1)
    trips = profile.trips[0]
    visits = profile.totals
    pace = _rhythm(profile.pauses[: max(i64(visits[Way.plain] - f32(0.5)), 0)], _USUAL_LOG_PAUSE, trips.days_since)
    x = work.signals
    x[S.constant] = 1
    x[S.silence] = (trips.days_since / (f32(4) * fast_exp2(pace.log_gap) + f32(7))) ** 2
    x[S.days_since_visit] = trips.days_since
    x[S.tenure_days] = trips.days_since_first
    x[S.visits_14] = visits[Way.days_14]
    x[S.visits_60] = visits[Way.days_60]
    x[S.visits_240] = visits[Way.days_240]
    x[S.basket_lines] = (profile.line_totals[Way.visits_12] + f32(1)) / (visits[Way.visits_12] + f32(0.2))
    x[S.repeat_share] = (trips.lines - f32(profile.items.size[0]) + f32(2.5)) / (trips.lines + f32(10))
    return pace


@inline
def read_facts(sales: Record, time: int, facts: Array) -> None:
    days_unsold = f32(min(max(time - sales.time, 0) / DAY_MS, 2000.0))
    for at in range(3):
        level = fast_log2(sales.decayed[at + 1] + f32(0.001)) - days_unsold / f32(HALF_LIVES_DAYS[at + 1])
        facts[Fact.sales_2 + at] = _FACT_SCALE * min(max(level, f32(-10)), f32(30))
    repeats = f32(sales.repeats)
    facts[Fact.repeats] = _FACT_SCALE * (repeats + f32(0.3)) / (repeats + f32(sales.firsts) + f32(6))
    facts[Fact.gap] = _FACT_SCALE * (sales.log_gap * repeats + f32(15)) / (repeats + f32(3))
    facts[Fact.markdown] = _FACT_SCALE * max(markdown(sales), -1.0)
    facts[Fact.price] = _FACT_SCALE * min(fast_log2(sales.usual_price + f32(0.01)), f32(30))


@jitable
def read_item(work: Workspace, lines: Array, item: int, facts: Array) -> Rhythm:
    """Adds an item of the shopper who has been read to `work.signals`, and returns the rhythm of their buying it."""
    profile = work.profile
    place = note_on(profile.items, item).habit
    habit = profile.items.habits[place]
    counts = profile.items.counts[place]
    rhythm = _rhythm(profile.gaps[: list_gaps(profile, lines, habit)], _fact(facts, Fact.gap), habit.days_since)
    times = counts[Way.plain]
    x = work.signals
    x[S.evidence] = times / (times + f32(3))
    x[S.spread] = rhythm.spread
    x[S.gap_days] = fast_exp2(rhythm.log_gap)
    x[S.lapse] = (habit.days_since / (f32(3) * x[S.gap_days] + f32(7))) ** 2
    x[S.days_since] = habit.days_since
    x[S.visits_since] = habit.trips_since
    x[S.days_since_first] = habit.days_since_first
    x[S.share_3] = _share(profile, counts, Way.visits_3)
    x[S.share_12] = _share(profile, counts, Way.visits_12)
    x[S.share_50] = _share(profile, counts, Way.visits_50)
    x[S.share_small] = _share(profile, counts, Way.small)
    x[S.count_14] = counts[Way.days_14]
    x[S.count_60] = counts[Way.days_60]
    x[S.count_240] = counts[Way.days_240]
    x[S.sales_2] = fast_exp2(_fact(facts, Fact.sales_2))
    x[S.sales_7] = fast_exp2(_fact(facts, Fact.sales_7))
    x[S.sales_30] = fast_exp2(_fact(facts, Fact.sales_30))
    x[S.quantity] = habit.quantity / times
    x[S.last_quantity] = habit.last_quantity * times / habit.quantity
    paid = fast_log2(habit.last_price + f32(0.01)) - _fact(facts, Fact.price) if habit.last_price else f32(0)
    x[S.paid] = min(max(f32(2) * paid, f32(-2)), f32(2))
    x[S.repeats] = _fact(facts, Fact.repeats)
    x[S.usual_gap] = _fact(facts, Fact.gap) - f32(5)
    x[S.markdown] = f32(4) * _fact(facts, Fact.markdown)
    _read_category(work, item, place)
    return rhythm


@inline
def _share(profile: Profile, counts: Array, way: int) -> float:
    return counts[way] / (profile.totals[way] + f32(0.5))


@inline
def _fact(facts: Array, which: int) -> float:
    return facts[which] * f32(1 / _FACT_SCALE)


@inline
def _read_category(work: Workspace, item: int, item_place: int) -> None:
    """Adds the signals of an item's category. An item with none is taken for a category of its own."""
    items = work.profile.items
    place = note_on(work.profile.categories, work.category[item]).habit
    habits, place = (items, item_place) if place == NEVER_BOUGHT else (work.profile.categories, i64(place))
    x = work.signals
    x[S.category_count] = habits.counts[place, Way.days_60]
    x[S.category_days_since] = habits.habits[place].days_since
    x[S.category_loyalty] = items.counts[item_place, Way.days_240] / (habits.counts[place, Way.days_240] + f32(0.01))


@jitable
def compute_features(work: Workspace, pace: Rhythm, rhythm: Rhythm, period: int, x: Array) -> None:
    """Fills in the network's row for one period, of the shopper and the item that have been read."""
    start, stop = PERIOD_EDGES_DAYS[period], PERIOD_EDGES_DAYS[period + 1]
    blend(x, 0, work.signals, 1)
    x[S.period_days] = stop - start
    x[S.period_start] = start
    x[S.renewal] = renewal(rhythm, start, stop)
    x[S.visit_renewal] = renewal(pace, start, stop)
    steadiness = min(max(f32(2) - f32(3) * rhythm.spread, f32(0)), f32(1))
    against_no_rhythm = x[S.renewal] * x[S.gap_days] / f32(stop - start)
    x[S.punctual] = steadiness * f32(0.4) * max(fast_log2(against_no_rhythm + f32(0.1)), f32(-3))


@inline
def renewal(rhythm: Rhythm, start: float, stop: float) -> float:
    """The hazard that a rhythm implies between these days ahead."""
    shape = _UNKNOWN_SPREAD / rhythm.spread
    since = rhythm.days_since + 0.25 + start
    odds = fast_exp2(shape * (fast_log2(since) - rhythm.log_gap))
    growth = fast_exp2(shape * _log2_1p((stop - start) / since)) - 1.0
    return 0.693 * _log2_1p(growth * odds / (1.0 + odds))


@inline
def _log2_1p(x: float) -> float:
    return x * (1.4427 - 0.6 * x) if x < 0.25 else fast_log2(1.0 + x) * 1.0


@jitable
def score_rows(net: Network, weights: Array, count: int) -> None:
    """Scores rows as log hazards. Centring the signals must not move what the prior weights alone would say."""
    score_features(net, weights, count)
    shift = inner(net.scales[PRIOR], net.centres)
    for row in range(count):
        net.scores[row] += shift
