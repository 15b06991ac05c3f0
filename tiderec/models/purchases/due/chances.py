"""Chances for the shoppers who are asked about."""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, new_stamp
from tiderec.compiled.topk import choose_best
from tiderec.models.purchases.due.calibration import calibrated
from tiderec.models.purchases.due.signals import (
    PERIOD_EDGES_DAYS,
    TERM_OF_PERIOD,
    Rhythm,
    Workspace,
    compute_features,
    read_facts,
    read_item,
    read_shopper,
    score_rows,
)
from tiderec.models.purchases.habits import Habit, read_habit
from tiderec.models.ranking.network import BATCH_ROWS
from tiderec.state.shoppers import ShopperArrays, lines_until, older_lines, recent_lines

CHANCE = np.dtype(
    [
        ("item", "<i4"),
        ("chance", "<f4"),
        # As in `Habit`:
        *((name, "<f8" if name == "rhythm_days" else "<i8") for name in Habit._fields),
    ]
)
_ITEMS_AT_ONCE = BATCH_ROWS // len(PERIOD_EDGES_DAYS)


class Question(NamedTuple):
    time: int
    days: float
    k: int  # for each shopper
    barred: Array
    sales: Array


@kernel
def rank(work: Workspace, shoppers: ShopperArrays, slots: Array, asked: Question, sizes: Array, found: Array) -> int:
    """Each shopper's likeliest items, end to end. Returns their number in all."""
    done = 0
    for at in range(len(slots)):
        lines = recent_lines(shoppers, slots[at])
        lines = lines[: lines_until(lines, asked.time)]
        older = older_lines(shoppers, slots[at])
        count = _list_items(work, older, lines, asked.barred)
        if count:
            _score(work, asked, lines, read_shopper(work, older, lines, asked.time), count)
        best = work.best[: min(asked.k, count)]
        choose_best(work.chances[:count], best)
        for place in best:
            _note(found[done], work, lines, place)
            done += 1
        sizes[at] = len(best)
    return done


@inline
def _list_items(work: Workspace, older: Array, lines: Array, barred: Array) -> int:
    stamp = new_stamp(work.marks)
    count = 0
    for at in range(len(older) + len(lines) - 1, -1, -1):
        item = older[at].item if at < len(older) else lines[at - len(older)].item
        if item and not barred[item] and work.marks[item] != stamp:
            work.marks[item] = stamp
            work.items[count] = item
            count += 1
    return count


@jitable
def _score(work: Workspace, asked: Question, lines: Array, pace: Rhythm, count: int) -> None:
    """Fills in `work.chances`. The last period counts for the share of it that is within the horizon."""
    net = work.net
    periods = 1
    while periods + 1 < len(PERIOD_EDGES_DAYS) and PERIOD_EDGES_DAYS[periods] < asked.days:
        periods += 1
    start, stop = PERIOD_EDGES_DAYS[periods - 1], PERIOD_EDGES_DAYS[periods]
    for first in range(0, count, _ITEMS_AT_ONCE):
        items = work.items[first : min(first + _ITEMS_AT_ONCE, count)]
        for at in range(len(items)):
            read_facts(asked.sales[items[at]], asked.time, work.facts)
            rhythm = read_item(work, lines, items[at], work.facts)
            for period in range(periods):
                compute_features(work, pace, rhythm, period, net.features[at * periods + period])
        score_rows(net, net.served, len(items) * periods)
        for at in range(len(items)):
            total = 0.0
            for period in range(periods):
                hazard = calibrated(work.calibrations[TERM_OF_PERIOD[period]], net.scores[at * periods + period])
                total += hazard if period < periods - 1 else hazard * (asked.days - start) / (stop - start)
            work.chances[first + at] = -math.expm1(-total)


@inline
def _note(found: Record, work: Workspace, lines: Array, place: int) -> None:
    found.item = work.items[place]
    found.chance = work.chances[place]
    habit = read_habit(work.profile, lines, found.item)
    found.times, found.last_time, found.rhythm_days, found.held, found.visits = habit
