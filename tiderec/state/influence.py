"""The one rule that bounds what an id adds to anything shared, be it by a view, a cart or a purchase.

An id's first act on an item counts 1, and its nth within twelve hours 1 / n². Nothing counts while the id acts faster
than a person could, or does so much of the shop's trade that it must be many people's, such as a till's "guest".
The rule reads only shared state, so every worker gives an event the same weight.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, count_bits, i64
from tiderec.schema.events import DAY_MS
from tiderec.state.columns import ColumnStore, view
from tiderec.state.history import HistoryArrays, latest_of

MAX_DAILY_ACTS = 500
MAX_DAILY_KEPT = 5000  # views or carts. Further ones would only push other people's out of the history
LEAST_HEARD = 0.2  # the weight below which an entry is left out of what others did around an item
_REPEAT_MS = DAY_MS // 2
_MEMORY_MS = 28 * DAY_MS
# An id is taken for many people's with all of these: acts, a share of everyone's, and a multiple of the mean id's.
_LEAST_ACTS = 50
_LEAST_SHARE = 0.04
_LEAST_MULTIPLE = 8
_CELLS = 2**13
_MOST_READ = 64  # of an item's latest entries, to count the people behind it

_PACE = np.dtype(
    [
        ("time", "<i8"),  # of the id's latest act to arrive
        ("tag", "<i2"),  # some bits of its key
        ("is_shared", "?"),
        ("daily", "<f4"),  # acts in about the last day
        ("monthly", "<f4"),  # and in about the last four weeks
    ],
    align=True,
)
_TOTAL = np.dtype([("acts", "<f8"), ("ids", "<f8"), ("clock", "<i8")])  # of about the last four weeks


class Act(IntEnum):
    """Each is counted by itself, so that a keen browser's purchases still count."""

    VIEW = 0
    CART = 1
    PURCHASE = 2


class PaceArrays(NamedTuple):
    cells: Array  # (hash of an id, act)
    totals: Array  # by act


class Paces:
    """How fast the busiest ids act, in a table of fixed size.

    Ids that share a cell wear each other's counts down, and the busier keeps it (Misra and Gries 1982). So a count is
    never too high, and the table holds too little of a key to name anyone.
    """

    def __init__(self, columns: ColumnStore) -> None:
        self.columns = columns
        self._cells = columns.column("paces", _PACE, (len(Act),), _CELLS)
        self._totals = columns.column("paces.totals", _TOTAL, length=len(Act))

    @view
    def arrays(self) -> PaceArrays:
        return PaceArrays(self._cells.data, self._totals.data)

    def forget(self, user: int) -> None:
        cells = self._cells.data[user & (_CELLS - 1)]
        cells[cells["tag"] == _tag_of(user)] = 0


@inline
def _tag_of(user: int) -> int:
    return (user >> 16 & 0x3FFF) + 1


@inline
def _cell_of(paces: PaceArrays, user: int, act: int) -> Record:
    return paces.cells[user & (_CELLS - 1), act]


@inline
def daily_acts(paces: PaceArrays, user: int, act: int) -> float:
    cell = _cell_of(paces, user, act)
    return cell.daily if cell.tag == _tag_of(user) else 0.0


@inline
def is_one_person(paces: PaceArrays, user: int, act: int) -> bool:
    cell = _cell_of(paces, user, act)
    return cell.tag != _tag_of(user) or (cell.daily <= MAX_DAILY_ACTS and not cell.is_shared)


@jitable
def weigh(paces: PaceArrays, history: HistoryArrays, step: Record, time: int, act: int) -> float:
    """Counts an act that is about to enter this history at this time, and returns its weight."""
    _count(paces, step.user, time, act)
    return _novelty(history, step, time, act) if is_one_person(paces, step.user, act) else 0.0


@inline
def _count(paces: PaceArrays, user: int, time: int, act: int) -> None:
    cell = _cell_of(paces, user, act)
    total = paces.totals[act]
    is_new_instant = time != cell.time
    left = 1.0
    if time > total.clock:
        faded = math.exp((total.clock - time) / _MEMORY_MS)
        total.acts *= faded
        total.ids *= faded
        total.clock = time
    if is_new_instant:
        left = math.exp(-abs(time - cell.time) / _MEMORY_MS)
        cell.monthly *= left
        cell.daily *= math.exp(-abs(time - cell.time) / DAY_MS)
        cell.time = time
    total.acts += 1
    if cell.tag != _tag_of(user):
        total.ids += 1
        cell.monthly = max(cell.monthly - 1, 0)
        cell.daily = max(cell.daily - 1, 0)
        if cell.monthly == 0:
            cell.tag = _tag_of(user)
            cell.is_shared = False
            cell.monthly = cell.daily = 1
        return
    total.ids += 1 - left
    if is_new_instant:  # so that one large basket is not taken for many people's
        least = total.acts * max(_LEAST_SHARE, _LEAST_MULTIPLE / max(total.ids, 1))
        cell.is_shared = cell.monthly >= max(least, _LEAST_ACTS)
    cell.monthly += 1
    cell.daily += 1


@inline
def _novelty(history: HistoryArrays, step: Record, time: int, act: int) -> float:
    """An item that comes twice at one instant counts once. A purchase that has been refunded is not repeated."""
    place = latest_of(history, step.user)
    repeats = refunds = 0
    for _ in range(MAX_DAILY_ACTS):
        if place < 0 or history.entries[place].time <= time - _REPEAT_MS:
            break
        entry = history.entries[place]
        place = i64(history.nodes[place].older)
        if entry.item != step.item or entry.time > time:
            continue
        if entry.quantity < 0:
            refunds += act == Act.PURCHASE.value
        elif entry.quantity == 0 if act == Act.CART.value else entry.quantity > 0:
            if entry.time == time and not refunds:
                return 0.0
            repeats += 1
    return 1.0 / (1 + max(repeats - refunds, 0)) ** 2


@jitable
def count_people(history: HistoryArrays, item: int, enough: int) -> int:
    """How many people an item's latest entries are by, up to `enough`. Each sets one bit, so it never overstates."""
    number = history.item_written[item] - 1
    people = 0
    for _ in range(_MOST_READ):
        if number < max(history.written[0] - history.capacity, 0) or count_bits(people) >= enough:
            break
        node = history.nodes[number % history.capacity]
        people |= (node.item != 0) << (node.person >> 1 & 63)
        number = number - node.item_gap if node.item_gap else -1
    return count_bits(people)
