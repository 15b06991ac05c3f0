"""What chance alone would put in some baskets, and whether a tally is beyond that."""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, i64
from tiderec.models.purchases.profile import VISIT_SECONDS
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import HALF_LIVES_DAYS
from tiderec.state.history import HistoryArrays
from tiderec.state.shop import Shop

EVER = len(HALF_LIVES_DAYS)
SPANS = EVER + 1
"""Sales are counted at each of the catalogue's half-lives, and then ever."""

_WEEK = HALF_LIVES_DAYS.index(7.0)  # the shortest span that chance goes by
_SAMPLES = 1024  # of the history's entries, for the size of a basket


class Trade(NamedTuple):
    """How the whole shop sells."""

    by_category: Array  # (category, span)
    total: Array  # by span
    basket_size: float
    time: int


def read_trade(shop: Shop, time: int) -> Trade:
    catalogue = shop.catalogue
    by_category = np.zeros((catalogue.categories.known, SPANS))
    sales = catalogue.sales.data[: catalogue.vocabulary.known]
    _sum_sales(sales, catalogue.category.data, time, by_category, np.empty(SPANS))
    return Trade(by_category, by_category.sum(axis=0) + 1e-9, _mean_basket_size(shop.history.arrays), time)


@inline
def span_of(age_seconds: int) -> int:
    """The shortest span that reaches back so far, which it does for a half-life and a half."""
    span = _WEEK
    while span < EVER and 1000 * age_seconds > 1.5 * HALF_LIVES_DAYS[span] * DAY_MS:
        span += 1
    return span


@inline
def read_sales(sales: Record, time: int, counts: Array) -> None:
    """Fills in an item's sales by span."""
    days = f32(min(sales.time - time, 0) / DAY_MS)
    for span in range(EVER):
        counts[span] = sales.decayed[span] * fast_exp2(max(days / f32(HALF_LIVES_DAYS[span]), f32(-60)))
    counts[EVER] = sales.total


@kernel
def _sum_sales(sales: Array, category: Array, time: int, by_category: Array, counts: Array) -> None:
    for item in range(1, len(sales)):
        if sales[item].total > 0:
            read_sales(sales[item], time, counts)
            for span in range(SPANS):
                by_category[category[item], span] += counts[span]


@kernel
def _mean_basket_size(history: HistoryArrays) -> float:
    """Returns the mean number of lines in a basket, from entries that are spread evenly over the history."""
    held = min(history.written[0], history.capacity)
    lines = baskets = 1
    for place in range(0, held, held // _SAMPLES + 1):
        node = history.nodes[place]
        if node.item and not node.person & 1:
            before = history.nodes[max(node.older, 0)]
            is_in_visit = node.older >= 0 and abs(i64(before.second) - node.second) < VISIT_SECONDS
            lines += 1
            baskets += not is_in_visit or before.person & 1 != 0
    return lines / baskets


@inline
def expected_baskets(trade: Trade, read: Record, sales: Array) -> float:
    """In how many of the baskets read chance would put something that has these sales by span.

    Each basket goes by the best sales of any span that reaches back to it. Otherwise whatever is in season would go
    with all that sells today. A short span counts only as far as its sales are too many to be luck.
    """
    expected = 1e-9
    share = sales[EVER] / trade.total[EVER]
    for span in range(EVER, _WEEK - 1, -1):
        share = max(share, (sales[span] - math.sqrt(sales[span])) / trade.total[span])
        expected += share * max(read.lines[span], read.baskets[span] * trade.basket_size)
    return expected


@inline
def surprise(tally: Record, expected: float, least_lift: float) -> float:
    """Minus the log of the chance of so high a tally, by Chernoff's bound. It is 0 below `least_lift` times chance.

    The keenest person counts for one basket, and the rest for less the more the same people come again.
    """
    baskets = 1 + tally.baskets * (1 - tally.keenest / tally.weight)
    if baskets < least_lift * expected:
        return 0.0
    return (baskets * math.log(baskets / expected) - baskets + expected) * min(tally.people / baskets, 1.0)
