"""Judges the tallies of an item's baskets: which companions they bear out, and how strongly.

A companion's score is

    share * (buyers + 1) * trend / (sales + 30) ** 1.15

Its `share` is its weight in the item's baskets and its part of its category's weight there, and the same of the kin's
baskets, which count the more the fewer the item has. `buyers` is how many of the item's latest buyers have bought it on
any occasion. Both grow with its sales, so dividing by those keeps staples down.
"""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record
from tiderec.models.purchases.feeds.chance import EVER, Trade, expected_baskets, read_sales, surprise
from tiderec.models.purchases.feeds.companions import BUYERS, KIN, OWN, Tallies
from tiderec.models.purchases.feeds.kin import price_likeness
from tiderec.state.catalogue import STEADY, TRENDING
from tiderec.state.history import HistoryArrays
from tiderec.state.influence import count_people

COMPANION = np.dtype([("item", "<i4"), ("score", "<f4"), ("is_own", "?")], align=True)
"""`is_own` is whether the item's own baskets bear out this very companion."""

_LEAST_LIFT = 1.8  # times what chance would give
_LEAST_LIFT_IN_KIND = 1.2  # the same within the item's own category, where flavours and sizes are expected
_LEAST_SURPRISE_IN_KIND = 0.5
_CATEGORY_BAR = 1.5  # times that of a pair, since one lucky category would bring many entries
_CATEGORY_WEIGHT = 0.25  # of a companion's part of its category's tally in the item's baskets, beside its own tally
_KIN_BASKETS = 8  # of the item's own, that all its kin's are worth
_KIN_PAIR_WEIGHT = 0.4  # of a companion's own tally in the kin's baskets, beside its part of its category's
_PRIOR_BASKETS = 8  # that hold nothing, so that a few baskets make no large share
_KEENEST_WEIGHT = 0.4  # of the one person who has bought a pair most
_MOST_SWAY = 2.0  # that this person adds, as a multiple of what all others give
_SAME_CATEGORY = 1.35
_SAME_PRICE = 2.2  # and as much again within the category
_STEADY_SALES = 30  # that every item is given, so that a few sales make no trend
_TREND_POWER = 1.2
_STILL_SOLD_POWER = 0.3
_SALES_POWER = 1.15


class Case(NamedTuple):
    """All that is known when one item's companions are judged."""

    item: int
    support: int  # people who must be behind a tally
    tallies: Tallies
    trade: Trade
    sales: Array  # by item
    # Scratch
    is_kind_borne_out: Array  # by category
    counts: Array  # by span


@kernel
def judge_companions(history: HistoryArrays, case: Case, companions: Array) -> int:
    """Lists the companions that are borne out, by their own tally or by their category's. Returns how many."""
    tallies = case.tallies
    _judge_categories(case)
    reached = tallies.reached[1 : tallies.reached[0] + 1]
    bar = _bar(tallies.by_item, reached)
    count = 0
    for item in reached:
        pair = tallies.by_item[item]
        category = tallies.category[item]
        is_kind = case.is_kind_borne_out[category]
        if item == case.item or not (is_kind or max(pair[OWN].people, pair[KIN].people) >= case.support):
            continue
        read_sales(case.sales[item], case.trade.time, case.counts)
        is_own = _is_borne_out(case, pair, OWN, case.counts, category, bar)
        is_pair = is_own or _is_borne_out(case, pair, KIN, case.counts, category, bar)
        if is_pair or (is_kind and count_people(history, item, case.support) >= case.support):
            companions[count].item = item
            companions[count].score = _score(case, item)
            companions[count].is_own = is_own
            count += companions[count].score > 0
    return count


@inline
def _bar(tallies: Array, rows: Array | range) -> float:
    """The surprise at which about one of all the tallies that the baskets have met would pass by luck."""
    met = 0
    for row in rows:
        met += tallies[row, OWN].people + tallies[row, KIN].people > 0
    return math.log(max(met, 1))


@inline
def _judge_categories(case: Case) -> None:
    tallies = case.tallies
    bar = _CATEGORY_BAR * _bar(tallies.by_category, range(len(tallies.by_category)))
    for category in range(1, len(tallies.by_category)):
        kinds = tallies.by_category[category]
        sales = case.trade.by_category[category]
        for column in (OWN, KIN):
            case.is_kind_borne_out[category] |= _is_borne_out(case, kinds, column, sales, category, bar)


@inline
def _is_in_kind(case: Case, category: int) -> bool:
    return category != 0 and category == case.tallies.category[case.item]


@inline
def _is_borne_out(case: Case, columns: Array, column: int, sales: Array, category: int, bar: float) -> bool:
    """Whether several people are behind a tally, and it is well beyond chance."""
    tally = columns[column]
    if tally.people < case.support:
        return False
    expected = expected_baskets(case.trade, case.tallies.reads[column], sales)
    if _is_in_kind(case, category):
        return surprise(tally, expected, _LEAST_LIFT_IN_KIND) > min(_LEAST_SURPRISE_IN_KIND, bar)
    return surprise(tally, expected, _LEAST_LIFT) > bar


@inline
def _score(case: Case, item: int) -> float:
    """`case.counts` must hold the item's sales."""
    buyers = case.tallies.by_item[item, BUYERS].people
    score = 1000 * _share(case, item) * (buyers + 1) * _trend(case) / (case.counts[EVER] + 30) ** _SALES_POWER
    by_price = _SAME_PRICE ** price_likeness(case.sales[item], case.sales[case.item])
    if _is_in_kind(case, case.tallies.category[item]):
        score *= _SAME_CATEGORY * by_price
    return score * by_price


@inline
def _trend(case: Case) -> float:
    """How much better an item sells in its last days than in its last month, and in that than ever, beside the shop."""
    sales = case.counts
    total = case.trade.total
    rise = (sales[TRENDING] * total[STEADY] / total[TRENDING] + _STEADY_SALES) / (sales[STEADY] + _STEADY_SALES)
    still_sold = (sales[STEADY] + 0.5) / (sales[EVER] * total[STEADY] / total[EVER] + 0.5)
    return rise**_TREND_POWER * still_sold**_STILL_SOLD_POWER


@inline
def _share(case: Case, item: int) -> float:
    """Each tally is first read without its keenest person, so that no one id can make much of a companion."""
    tallies = case.tallies
    category = tallies.category[item]
    pair = tallies.by_item[item]
    kinds = tallies.by_category[category]
    part = case.counts[STEADY] / (case.trade.by_category[category, STEADY] + 1e-9) * (category != 0)
    by_own = _of_others(pair[OWN]) + _CATEGORY_WEIGHT * part * _of_others(kinds[OWN])
    by_kin = _KIN_PAIR_WEIGHT * _of_others(pair[KIN]) + part * _of_others(kinds[KIN])
    by_others = by_own + _KIN_BASKETS * by_kin / (tallies.reads[KIN].weight + _PRIOR_BASKETS)
    by_keenest = min(_KEENEST_WEIGHT * pair[OWN].keenest, _MOST_SWAY * by_others)
    return (by_others + by_keenest) / (tallies.reads[OWN].weight + _PRIOR_BASKETS)


@inline
def _of_others(tally: Record) -> float:
    return max(tally.weight - tally.keenest, 0.0)
