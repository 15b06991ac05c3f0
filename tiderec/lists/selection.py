"""Makes a page out of scored candidates, by one rule for every model: factors, limits by label, and the offset.

Candidates are offered in rounds. From each round the selection takes entries in order of boosted score, but it goes
only halfway down what it holds, since something better than the rest may not have been offered yet. If the page is not
full by then, the model offers more. The rounds depend on `k` and never on `offset`, so pages do not overlap.
"""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, i64, mix
from tiderec.compiled.references import by_reference, reference_at
from tiderec.compiled.topk import choose_best
from tiderec.lists.rows import AMOUNTS, CHANCES, ORDER_POWER, Named, Sheet, named_in
from tiderec.lists.scopes import Limit, Scope

_FACTOR = len(Limit)  # the kind of tally that holds a row's factor. The others count the entries that have a label
_SHUNNED = 1e9  # a count that is past any limit
_ORDERED_SPREAD = ORDER_POWER * math.log(4)  # of log odds: enough to bring place n to place n / 4
_OFFER = np.dtype([("row", "<i4"), ("item", "<i4"), ("score", "<f8")])
_TALLY = np.dtype([("key", "<i8"), ("value", "<f8")])
_STATE = np.dtype([(name, "<i8") for name in ("offered", "considered", "passed", "deferred", "tallies")])


@by_reference
class Selection(NamedTuple):
    """Scratch for one list at a time. A place is one in `offers`."""

    offers: Array
    waiting: Array  # by place: the score, or minus infinity once it has been considered
    passed: Array  # the places that have passed the limits, in order, with those that the offset skips
    deferred: Array  # the places that have made way for other titles
    best: Array
    tallies: Array  # a hash table, of which the state says how much is in use
    state: Array


def new_selection(most_offers: int, most_named: int) -> Selection:
    """`most_named` bounds the rows that a request names."""
    passed, deferred, best = np.empty((3, most_offers), np.int32)
    tallies = np.empty(4 * (len(Limit) * most_offers + 2 * most_named), _TALLY)
    offers = np.empty(most_offers, _OFFER)
    return Selection(offers, np.empty(most_offers), passed, deferred, best, tallies, np.zeros(1, _STATE))


@inline
def scope_of(sheet: Sheet, request: Record) -> Scope:
    return reference_at(sheet.blank, request.scope)


@inline
def _tally(selection: Selection, kind: int, number: int) -> Record:
    """The tally of a label or a row. If it has none yet, this is a free one, whose value is 0."""
    key = _key(kind, number)
    last = selection.state[0].tallies - 1
    at = i64(mix(key)) & last
    while selection.tallies[at].key and selection.tallies[at].key != key:
        at = (at + 1) & last
    return selection.tallies[at]


@inline
def _key(kind: int, number: int) -> int:
    return i64(number) * 8 + kind + 1


@inline
def _add_to_tally(selection: Selection, kind: int, number: int, amount: float) -> None:
    tally = _tally(selection, kind, number)
    tally.key = _key(kind, number)
    tally.value += amount


@jitable
def begin(selection: Selection, sheet: Sheet, request: Record) -> None:
    state = selection.state[0]
    state.offered = state.considered = state.passed = state.deferred = 0
    shunned = named_in(sheet, request, Named.shunned)
    boosted = named_in(sheet, request, Named.boosted)
    needed = len(Limit) * min(request.offset + request.k, len(selection.offers)) + 2 * len(shunned) + len(boosted)
    state.tallies = 2
    while state.tallies < 2 * needed:
        state.tallies *= 2
    for tally in selection.tallies[: state.tallies]:
        tally.key = 0
        tally.value = 0
    for at in range(len(boosted)):
        _add_to_tally(selection, _FACTOR, boosted[at], sheet.factors[request.starts[Named.boosted] + at])
    for item in shunned:
        _add_to_tally(selection, Limit.group, scope_of(sheet, request).labels[Limit.group][item], _SHUNNED)
        _add_to_tally(selection, Limit.title, scope_of(sheet, request).labels[Limit.title][item], _SHUNNED)


@inline
def multiply_factor(selection: Selection, row: int, factor: float) -> None:
    """Changes the factor of one of the `boosted` rows, before it is offered."""
    _tally(selection, _FACTOR, row).value *= factor


@jitable
def narrow(sheet: Sheet, request: Record, scores: Array) -> None:
    """In an `ordered` request, draws a model's scores together, so that none carries a low result to the top."""
    if not len(named_in(sheet, request, Named.order)) or request.scale == CHANCES:
        return
    best = -np.inf
    for score in scores:
        best = max(best, score)
    for at in range(len(scores)):
        if request.scale == AMOUNTS:
            scores[at] += max(best, request.least_boosted) * math.exp(-_ORDERED_SPREAD)
        else:
            scores[at] = best + _ORDERED_SPREAD * math.expm1((scores[at] - best) / _ORDERED_SPREAD)


@jitable
def offer(selection: Selection, sheet: Sheet, request: Record, rows: Array, items: Array, scores: Array) -> None:
    """Adds scored rows that have not been offered before. `items` are their rows in the catalogue."""
    unknown = named_in(sheet, request, Named.unknown)
    for at in range(len(rows)):
        if rows[at]:
            _add(selection, sheet, request, rows[at], items[at], scores[at])
        else:
            for number in range(len(unknown)):
                _add(selection, sheet, request, -1 - number, unknown[number], scores[at])


@inline
def _add(selection: Selection, sheet: Sheet, request: Record, row: int, item: int, score: float) -> None:
    by_tags = scope_of(sheet, request).factors
    factor = np.float64(by_tags[item]) if len(by_tags) else 1.0
    if request.starts[Named.boosted] < request.starts[Named.boosted + 1]:
        tally = _tally(selection, _FACTOR, row)
        factor *= tally.value if tally.key else 1.0
    if not factor:
        return
    place = selection.state[0].offered
    selection.state[0].offered = place + 1
    offered = selection.offers[place]
    offered.row = row
    offered.item = item
    offered.score = selection.waiting[place] = score if factor == 1 else _boosted(request, np.float64(score), factor)


@jitable
def _boosted(request: Record, score: float, factor: float) -> float:
    """The score of an item whose odds are multiplied by the factor."""
    if request.scale == CHANCES:
        return score * factor / (score * factor + 1 - score)
    if request.scale == AMOUNTS:
        return score + max(score, request.least_boosted) * (factor - 1)
    return score + math.log(factor)


@jitable
def take(selection: Selection, sheet: Sheet, request: Record, is_last: bool) -> bool:
    """Takes entries from what has been offered. False if the page needs a further round."""
    state = selection.state[0]
    scope = scope_of(sheet, request)
    wanted = request.offset + request.k
    waiting = state.offered - state.considered
    turns = waiting if is_last else min(max(waiting // 2, request.k), waiting)
    depth = wanted - state.passed
    while turns and state.passed < wanted:
        best = selection.best[: min(depth, turns)]
        choose_best(selection.waiting[: state.offered], best)
        for place in best:
            if state.passed < wanted:
                _consider(selection, scope, request, place)
        turns -= len(best)
        depth *= 2
    for place in selection.deferred[: state.deferred if is_last else 0]:  # they do fill a list that would be short
        if state.passed < wanted and not is_crowded_out(selection, scope, request, selection.offers[place].item):
            _pass(selection, scope, request, place)
    return is_last or state.passed == wanted


@inline
def _consider(selection: Selection, scope: Scope, request: Record, place: int) -> None:
    state = selection.state[0]
    item = selection.offers[place].item
    selection.waiting[place] = -np.inf
    state.considered += 1
    if is_crowded_out(selection, scope, request, item):
        return
    if _is_full(selection, scope, request, Limit.title, item):
        selection.deferred[state.deferred] = place
        state.deferred += 1
    else:
        _pass(selection, scope, request, place)


@inline
def _is_full(selection: Selection, scope: Scope, request: Record, limit: int, item: int) -> bool:
    if not request.limits[limit]:
        return False
    label = scope.labels[limit][item]
    return label > 0 and _tally(selection, limit, label).value >= request.limits[limit]


@jitable
def is_crowded_out(selection: Selection, scope: Scope, request: Record, item: int) -> bool:
    """Whether the item can no longer enter the list, because its category or its group has had its share.

    Nor can it if it has the title of an item that is shunned.
    """
    title = scope.labels[Limit.title][item] if request.limits[Limit.title] else 0
    if title and _tally(selection, Limit.title, title).value >= _SHUNNED:
        return True
    is_category_full = _is_full(selection, scope, request, Limit.category, item)
    return is_category_full or _is_full(selection, scope, request, Limit.group, item)


@jitable
def _pass(selection: Selection, scope: Scope, request: Record, place: int) -> None:
    state = selection.state[0]
    selection.passed[state.passed] = place
    state.passed += 1
    for limit in range(len(Limit)):
        label = scope.labels[limit][selection.offers[place].item] if request.limits[limit] else 0
        if label:
            _add_to_tally(selection, limit, label, 1.0)


@jitable
def write_page(selection: Selection, request: Record, entries: Array) -> int:
    """Writes the entries after the offset, highest score first, and returns their number."""
    page = selection.passed[min(request.offset, selection.state[0].passed) : selection.state[0].passed]
    scores = selection.waiting[: len(page)]
    order = selection.best[: len(page)]
    for at in range(len(page)):
        scores[at] = selection.offers[page[at]].score
    choose_best(scores, order)
    for at in range(len(page)):
        entry = entries[at]
        entry.fact = page[order[at]]
        entry.row = selection.offers[entry.fact].row
        entry.score = np.rint(scores[order[at]] * 1e6) / 1e6
    return len(page)
