"""The one rule that bounds what an id adds to anything shared, whatever the kind of event.

An id's first act on a thing counts 1, and its nth within twelve hours 1 / n². Nothing counts while the id acts faster
than a person could, or has more than its share of everyone's acts, as a bot or a till's "guest" has. `weigh` applies
this to an event as it comes, and `within_shares` to what is held. Both go by the id's own acts and by shared totals.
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
LEAST_HEARD = 0.2  # where an act must count wholly or not at all, the weight from which it counts
LEAST_PEOPLE = 2  # who have rated or visited an item, before it is listed. What only one has named may be private
REPEAT_MS = DAY_MS // 2
_MEMORY_MS = 28 * DAY_MS
# An id's share is the most of these: so many acts, a part of everyone's, and a multiple of the mean id's.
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
    SHOWING = 3  # of one entry of a list
    CHOICE = 4  # of such an entry


ANY_ACT = 0
"""Follows, ratings and sites each have a table of their own, in which all acts are counted together."""


class PaceArrays(NamedTuple):
    cells: Array  # (hash of an id, act)
    totals: Array  # by act


class Paces:
    """How fast the busiest ids act, in a table of fixed size.

    Ids that share a cell wear each other's counts down, and the busier keeps it (Misra and Gries 1982). So a count is
    never too high, and the table holds too little of a key to name anyone.
    """

    def __init__(self, columns: ColumnStore, name: str, acts: int = 1) -> None:
        self.columns = columns
        self._cells = columns.column(name, _PACE, (acts,), _CELLS)
        self._totals = columns.column(f"{name}.totals", _TOTAL, length=acts)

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


@inline
def novelty(repeats: float) -> float:
    """What an act counts for, if the id has done the same thing so many times already."""
    return 1.0 / (1 + repeats) ** 2


@inline
def share_of(acts: float, ids: float) -> float:
    """The most that one id may do, where so many ids do so many acts."""
    return max(acts * max(_LEAST_SHARE, _LEAST_MULTIPLE / max(ids, 1)), _LEAST_ACTS)


@jitable
def weigh(paces: PaceArrays, user: int, time: int, act: int, count: int, repeats: float) -> float:
    """Counts so many acts by the id with this key, and returns the weight of each."""
    _count(paces, user, time, act, count)
    return novelty(repeats) if is_one_person(paces, user, act) else 0.0


def within_shares(users: Array) -> Array | slice:
    """Given whose each held act is, returns an index that leaves out any id's oldest acts beyond its share."""
    counts = np.bincount(users)
    others = int(np.count_nonzero(counts)) - 1
    share = int(share_of(len(users) - counts.max(initial=0), others))
    if others < 1 or counts.max() <= share:
        return slice(None)
    is_kept = np.ones(len(users), bool)
    for user in np.flatnonzero(counts > share).tolist():
        is_kept[np.flatnonzero(users == user)[:-share]] = False
    return is_kept


@inline
def _count(paces: PaceArrays, user: int, time: int, act: int, count: int) -> None:
    cell = _cell_of(paces, user, act)
    total = paces.totals[act]
    is_new_instant = time != cell.time
    left = 1.0
    if time > total.clock:
        faded = _left_after((time - total.clock) * (1 / _MEMORY_MS))
        total.acts *= faded
        total.ids *= faded
        total.clock = time
    if is_new_instant:
        left = _left_after(abs(time - cell.time) * (1 / _MEMORY_MS))
        cell.monthly *= left
        cell.daily *= _left_after(abs(time - cell.time) * (1 / DAY_MS))
        cell.time = time
    total.acts += count
    if cell.tag != _tag_of(user):
        total.ids += count > 0
        cell.monthly = max(cell.monthly - count, 0)
        cell.daily = max(cell.daily - count, 0)
        if cell.monthly == 0:
            cell.tag = _tag_of(user)
            cell.is_shared = False
            cell.monthly = cell.daily = count
        return
    total.ids += 1 - left
    if is_new_instant or act != Act.PURCHASE.value:  # so that one large basket is not taken for many people's
        cell.is_shared = cell.monthly >= share_of(total.acts, total.ids)
    cell.monthly += count
    cell.daily += count


@inline
def _left_after(lifetimes: float) -> float:
    """What is left of a fading count. Most gaps are so short that the exponential would be wasted on them."""
    return 1 - lifetimes if lifetimes < 0.01 else math.exp(-lifetimes)


@jitable
def repeats_in(history: HistoryArrays, step: Record, time: int, act: int) -> float:
    """How often an act that is about to enter this history has been done in the last twelve hours.

    A purchase that has been refunded is left out. An act that comes twice at one instant counts only once.
    """
    place = latest_of(history, step.user)
    repeats = refunds = 0
    for _ in range(MAX_DAILY_ACTS):
        if place < 0 or history.entries[place].time <= time - REPEAT_MS:
            break
        entry = history.entries[place]
        place = i64(history.nodes[place].older)
        if entry.item != step.item or entry.time > time:
            continue
        if entry.quantity < 0:
            refunds += act == Act.PURCHASE.value
        elif entry.quantity == 0 if act == Act.CART.value else entry.quantity > 0:
            if entry.time == time and not refunds:
                return math.inf
            repeats += 1
    return float(max(repeats - refunds, 0))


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
