"""Counts what has shared a basket with some items, by walking the shared history. A basket here is a whole visit."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, i64
from tiderec.models.purchases.neighbours import find_occurrences
from tiderec.models.purchases.profile import VISIT_SECONDS
from tiderec.state.catalogue import STEADY, sales_at
from tiderec.state.history import HistoryArrays, latest_of
from tiderec.state.influence import count_people

OWN, KIN = range(2)
"""The two columns of a tally: the baskets of the item itself, and those of the items that stand in for it."""

TALLY = np.dtype(
    [
        ("weight", "<f4"),  # of its baskets: the small and the recent count most, and a person's first
        ("baskets", "<i4"),
        ("people", "<i4"),
        ("habit", "<f4"),  # its share of all that the same people have bought lately, summed over them
        ("last_person", "<i4"),
    ]
)
WEEKLY = 2  # the half-life of seven days
_REACH = 40  # lines on either side
_HALF_LIFE_SECONDS = 180 * 86_400
_MOST_BASKETS = 16  # of one person
_HABIT_LINES = 12_000  # that are read, of all the buyers together
_MOST_HABIT_LINES = 300  # of one buyer


class Tallies(NamedTuple):
    by_item: Array  # (item, column)
    by_category: Array  # (category, column)
    reached: Array  # the count of the items that have a tally, and then those items
    category: Array  # by item
    basket: Array  # scratch


class Read(NamedTuple):
    """What one walk has gone through."""

    baskets: int
    lines: int
    weight: float  # the sum of the weights that it gave out


def new_basket() -> Array:
    return np.zeros(2 * _REACH, np.int32)


@kernel
def find_baskets(history: HistoryArrays, items: Array, quotas: Array, found: Array) -> int:
    """Lists the places of each item's latest purchases, up to its quota. Returns how many there are."""
    count = 0
    for at in range(len(items)):
        room = found[count : count + quotas[at]]
        for place in room[: find_occurrences(history, room, items[at], -1, False)]:
            found[count] = place
            count += not history.nodes[place].person & 1
    return count


@kernel
def count_companions(
    history: HistoryArrays, tallies: Tallies, places: Array, column: int, second: int
) -> tuple[int, int, float]:
    """Tallies the baskets at these places, which are by person and then the latest first. Returns a `Read`."""
    baskets = lines = nth = 0
    total = 0.0
    for at in range(len(places)):
        middle = history.nodes[places[at]]
        nth = nth + 1 if at and history.nodes[places[at - 1]].person == middle.person else 1
        if nth > _MOST_BASKETS:
            continue
        others = tallies.basket[: _read_basket(history, middle, tallies.basket)]
        weight = _fade(middle, second) / (len(others) + 1) ** 0.7 / nth**0.25
        for item in others:
            if not tallies.by_item[item, OWN].people + tallies.by_item[item, KIN].people:
                tallies.reached[0] += 1
                tallies.reached[tallies.reached[0]] = item
            _add(tallies.by_item[item, column], middle, weight)
            _add(tallies.by_category[tallies.category[item], column], middle, weight)
        baskets += 1
        lines += len(others) + 1
        total += weight * len(others)
    return baskets, lines, total


@inline
def _fade(node: Record, second: int) -> float:
    return fast_exp2(f32(max(min(i64(node.second) - second, 0) / _HALF_LIFE_SECONDS, -30.0)))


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
def _add(tally: Record, middle: Record, weight: float) -> None:
    tally.weight += weight
    tally.baskets += 1
    tally.people += not tally.people or tally.last_person != middle.person
    tally.last_person = middle.person


@kernel
def count_habits(history: HistoryArrays, tallies: Tallies, places: Array, second: int) -> None:
    """Gives the items that have a tally their `habit`, from the people who bought at these places."""
    people = 0
    for at in range(len(places)):
        people += not at or history.nodes[places[at - 1]].person != history.nodes[places[at]].person
    most = min(_HABIT_LINES // max(people, 1), _MOST_HABIT_LINES)
    nth = 0
    weight = 0.0
    for at in range(len(places)):
        middle = history.nodes[places[at]]
        nth += 1
        weight += _fade(middle, second) * (nth <= _MOST_BASKETS)
        if at + 1 < len(places) and history.nodes[places[at + 1]].person == middle.person:
            continue
        place = latest_of(history, history.entries[places[at]].user)
        for _ in range(most):
            if place < 0:
                break
            item = history.nodes[place].item
            if tallies.by_item[item, OWN].people + tallies.by_item[item, KIN].people:
                tallies.by_item[item, OWN].habit += weight / most
            place = i64(history.nodes[place].older)
        nth = 0
        weight = 0.0


@kernel
def have_buyers(history: HistoryArrays, items: Array, least: int, answers: Array) -> None:
    for at in range(len(items)):
        answers[at] = count_people(history, items[at], least) >= least


@kernel
def read_sales(sales: Array, items: Array, time: int, counts: Array) -> None:
    """A row for each item: its sales at half-lives of a week and of a month, and ever."""
    for at in range(len(items)):
        counts[at, 0] = sales_at(sales[items[at]], WEEKLY, time)
        counts[at, 1] = sales_at(sales[items[at]], STEADY, time)
        counts[at, 2] = sales[items[at]].total


@kernel
def sum_sales(sales: Array, category: Array, time: int, counts: Array) -> None:
    """The same, summed by category."""
    for item in range(1, len(sales)):
        if sales[item].total > 0:
            counts[category[item], 0] += sales_at(sales[item], WEEKLY, time)
            counts[category[item], 1] += sales_at(sales[item], STEADY, time)
            counts[category[item], 2] += sales[item].total


@kernel
def mean_basket_size(history: HistoryArrays, samples: int) -> float:
    """Returns the mean number of lines in a basket, from entries that are spread evenly over the history."""
    held = min(history.written[0], history.capacity)
    lines = baskets = 1
    for place in range(0, held, held // samples + 1):
        node = history.nodes[place]
        if node.item and not node.person & 1:
            before = history.nodes[max(node.older, 0)]
            is_in_visit = node.older >= 0 and abs(i64(before.second) - node.second) < VISIT_SECONDS
            lines += 1
            baskets += not is_in_visit or before.person & 1 != 0
    return lines / baskets
