"""Counts what has shared a basket with some items, by walking the shared history. A basket here is a whole visit."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, i64
from tiderec.compiled.simd import prefetch
from tiderec.models.purchases.feeds.chance import SPANS, span_of
from tiderec.models.purchases.neighbours import find_occurrences
from tiderec.models.purchases.profile import VISIT_SECONDS
from tiderec.state.history import HistoryArrays, latest_of

COLUMNS = 3
OWN, KIN, BUYERS = range(COLUMNS)
"""The columns of a tally: the item's baskets, those of the items that stand in for it, and all that its buyers buy."""

TALLY = np.dtype(
    [
        ("baskets", "<i4"),
        ("people", "<i4"),
        ("weight", "<f4"),  # of its baskets: the small and the recent count most
        ("keenest", "<f4"),  # the largest part of that weight that is one person's
        ("last_person", "<i4"),
        ("last_weight", "<f4"),  # that person's part so far
    ]
)
READ = np.dtype([("baskets", "<i4", (SPANS,)), ("lines", "<i4", (SPANS,)), ("weight", "<f4")])
"""What has been read for one column, by the span of its age. The weight counts the baskets, less for the old."""

_REACH = 40  # lines on either side
_HALF_LIFE_SECONDS = 120 * 86_400
_SIZE_POWER = 0.6  # a basket's weight is divided by its size to this power
_MOST_BASKETS = 16  # of one person
_BUYER_LINES = 300  # the latest of each buyer
_AHEAD = 4  # baskets that are fetched while one is read


class Tallies(NamedTuple):
    by_item: Array  # (item, column)
    by_category: Array  # (category, column)
    reads: Array  # by column
    reached: Array  # the count of the items that have a tally, and then those items
    category: Array  # by item
    basket: Array  # scratch


def new_tallies(by_item: Array, reached: Array, category: Array, categories: int) -> Tallies:
    """`by_item` must be blank, as `clear_items` leaves it."""
    reached[0] = 0
    by_category = np.zeros((categories, COLUMNS), TALLY)
    return Tallies(by_item, by_category, np.zeros(COLUMNS, READ), reached, category, np.zeros(2 * _REACH, np.int32))


@kernel
def clear_items(tallies: Tallies) -> None:
    for item in tallies.reached[1 : tallies.reached[0] + 1]:
        for tally in tallies.by_item[item]:
            tally.baskets = tally.people = 0
            tally.weight = tally.keenest = 0


def find_baskets(history: HistoryArrays, items: Array, quotas: Array) -> Array:
    """Returns the places of each item's latest purchases, up to its quota. A person's are next to one another."""
    places = np.empty(quotas.sum(), np.int32)
    people = np.empty_like(places)
    count = _find_baskets(history, items, quotas, places, people)
    return places[people[:count].argsort(kind="stable")]


@kernel
def _find_baskets(history: HistoryArrays, items: Array, quotas: Array, places: Array, people: Array) -> int:
    """Lists the places of each item's latest purchases, and who made them. Returns how many there are."""
    count = 0
    for at in range(len(items)):
        room = places[count : count + quotas[at]]
        for place in room[: find_occurrences(history, room, items[at], -1, False)]:
            places[count] = place
            people[count] = history.nodes[place].person
            count += not people[count] & 1
    return count


@kernel
def tally_baskets(history: HistoryArrays, tallies: Tallies, places: Array, column: int, second: int) -> None:
    """Counts in one column what was bought with the purchases that `find_baskets` found."""
    read = tallies.reads[column]
    nth = 0
    for at in range(len(places)):
        _fetch_around(history, places[min(at + _AHEAD, len(places) - 1)])
        middle = history.nodes[places[at]]
        nth = nth + 1 if at and history.nodes[places[at - 1]].person == middle.person else 1
        if nth > _MOST_BASKETS:
            continue
        others = tallies.basket[: _read_basket(history, middle, tallies.basket)]
        fade = fast_exp2(f32(max(min(i64(middle.second) - second, 0) / _HALF_LIFE_SECONDS, -30.0)))
        weight = f32(fade / (len(others) + 1) ** _SIZE_POWER)
        for item in others:
            prefetch(tallies.by_item, item)
        for item in others:
            _reach(tallies, item)
            _add(tallies.by_item[item, column], middle.person, weight)
            _add(tallies.by_category[tallies.category[item], column], middle.person, weight)
        span = span_of(second - i64(middle.second))
        read.baskets[span] += 1
        read.lines[span] += len(others) + 1
        read.weight += fade


@kernel
def tally_buyers(history: HistoryArrays, tallies: Tallies, places: Array) -> None:
    """Counts what the people who bought at these places have bought on any occasion."""
    for at in range(len(places)):
        person = history.nodes[places[at]].person
        if at and history.nodes[places[at - 1]].person == person:
            continue
        place = latest_of(history, history.entries[places[at]].user)
        for _ in range(_BUYER_LINES):
            if place < 0:
                break
            node = history.nodes[place]
            if node.item and not node.person & 1:
                _reach(tallies, node.item)
                _add(tallies.by_item[node.item, BUYERS], person, f32(0))
            place = i64(node.older)


@inline
def _reach(tallies: Tallies, item: int) -> None:
    columns = tallies.by_item[item]
    if not columns[OWN].people + columns[KIN].people + columns[BUYERS].people:
        tallies.reached[0] += 1
        tallies.reached[tallies.reached[0]] = item


@kernel
def reach_items(tallies: Tallies, items: Array) -> None:
    """Lists these distinct items among the reached, though no basket may have had them. No counting may follow."""
    for item in items:
        _reach(tallies, item)


@inline
def _fetch_around(history: HistoryArrays, place: int) -> None:
    """A basket's lines are usually next to one another in the history."""
    for near in range(max(place - 12, 0), min(place + 13, len(history.nodes)), 2):
        prefetch(history.nodes, near)


@jitable
def _read_basket(history: HistoryArrays, middle: Record, others: Array) -> int:
    """Lists the other items that were bought in the same visit, and returns how many."""
    count = 0
    for is_after in range(2):
        place = i64(middle.newer if is_after else middle.older)
        for _ in range(_REACH):
            if place < 0 or abs(i64(history.nodes[place].second) - middle.second) >= VISIT_SECONDS:
                break
            node = history.nodes[place]
            others[count] = node.item
            count += node.item != 0 and node.item != middle.item and not node.person & 1
            place = i64(node.newer if is_after else node.older)
    return count


@inline
def _add(tally: Record, person: int, weight: float) -> None:
    is_new = not tally.people or tally.last_person != person
    tally.baskets += 1
    tally.people += is_new
    tally.weight += weight
    tally.last_person = person
    tally.last_weight = weight if is_new else tally.last_weight + weight
    tally.keenest = max(tally.keenest, tally.last_weight)
