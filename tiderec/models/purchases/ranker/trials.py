"""Candidates that the network would not propose: those that are chosen often for their looks, and those on trial.

A few places in each list go to items that have seldom been shown. Which places, and which items compete for them, is
drawn from the user's key and the date. So a list stays the same all day, asking changes nothing, and pages agree.
"""

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, f32, i64, mix, u64
from tiderec.compiled.simd import prefetch
from tiderec.compiled.topk import choose_best
from tiderec.models.purchases.context import is_seen, own_item_of
from tiderec.models.purchases.profile import is_unlisted_and_new, note_on
from tiderec.models.purchases.ranker.candidates import close
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.candidates import add_row, take_best
from tiderec.schema.events import DAY_MS
from tiderec.state.responses.arrays import SHELF_ITEMS
from tiderec.state.responses.rates import fading
from tiderec.state.responses.reading import days_old
from tiderec.state.responses.signals import category_share
from tiderec.state.responses.trail import trace_of
from tiderec.state.shop import ShopArrays

APPEALING = 28  # candidates from the shelves
_FAVOURITES = 3  # categories whose shelves are looked at

_FIRST_TRIAL, _LAST_TRIAL = 2, 24  # the places, from 0, that may go to a trial
_TRIAL_CHOICES = 1.0  # a trial is over once so many were to be expected
_TRIAL_LOOKS = 200.0  # or, where hardly anything is chosen, after so many looks
_NEW_DAYS = 14.0
_NEW_TURNS = 0.75  # the share of lists whose trials are kept for new items
_OPEN_TURNS = 0.1  # the share in which an item may be from any category, so that a new category is tried too
_DRAWS = 32
_SPARE_ENTRANTS = 2
_ANONYMOUS_MS = 600_000  # for which requests that name no user share their draws
_OTHER_DRAWS = 100  # draws around this number are not for a place


@inline
def _is_open(shop: ShopArrays, work: Workspace, barred: Array, item: int) -> bool:
    """Whether the item may be listed, and is new to the visitor."""
    is_allowed = item > 0 and item <= work.task[0].last_item and not (barred[item] or shop.doubted[item])
    return is_allowed and is_unlisted_and_new(work.profile.items, item) and not is_seen(own_item_of(work.context, item))


@inline
def _interest(shop: ShopArrays, work: Workspace, item: int) -> float:
    return category_share(work.judging.trail, shop.items.category[item]) + f32(0.03)


@jitable
def retrieve_appealing(shop: ShopArrays, work: Workspace, barred: Array) -> None:
    """From the shelves of the shop and of the visitor's favourite categories."""
    candidates = work.candidates
    categories = work.judging.trail.categories
    kinds = categories.traces[1 : categories.size[0]]
    for at in range(len(kinds)):
        candidates.priorities[at] = kinds[at].events
    favourites = work.judging.best[: min(len(kinds), _FAVOURITES)]
    choose_best(candidates.priorities[: len(kinds)], favourites)
    offers = 0
    for turn in range(len(favourites) + 1):
        shelf = shop.responses.shelves[kinds[favourites[turn - 1]].row if turn else 0]
        for at in range(SHELF_ITEMS):
            item = i64(shelf.items[at])
            if _is_open(shop, work, barred, item):
                note_on(work.profile.items, item).listed = 1
                candidates.pool[offers] = item
                candidates.priorities[offers] = shelf.appeals[at] * _interest(shop, work, item)
                offers += 1
    for item in candidates.pool[:offers]:
        work.profile.items.notes[item].listed = 0
    first = candidates.size[0]
    take_best(candidates, offers, APPEALING)
    close(work, candidates.rows[first : candidates.size[0]])


@inline
def seed_of(user: int, time: int) -> int:
    return i64(mix(u64(user) + mix(time // (DAY_MS if user else _ANONYMOUS_MS))))


@inline
def _draw(seed: int, number: int) -> float:
    """From 0 up to 1."""
    return i64(mix(u64(seed) + u64(number)) >> u64(11)) * 2.0**-53


@inline
def _is_trial_place(seed: int, place: int, explore: float) -> bool:
    return _draw(seed, place) < explore


@inline
def _is_on_trial(shop: ShopArrays, work: Workspace, item: int, time: int) -> bool:
    rate = shop.responses.items[item]
    left = fading(rate, time)
    is_untested = rate.expected_choices * left < _TRIAL_CHOICES and rate.looks * left < _TRIAL_LOOKS
    return is_untested and not trace_of(work.judging.trail.items, item).showings


@inline
def _may_want(shop: ShopArrays, work: Workspace, item: int) -> bool:
    """Whether the visitor knows the item's category, or there is nothing to go by."""
    trail = work.judging.trail
    category = shop.items.category[item]
    return not category or not trail.sums[0].events or trace_of(trail.categories, category).events > 0


@jitable
def enter_trials(shop: ShopArrays, work: Workspace, barred: Array, seed: int, explore: float, time: int) -> int:
    """Draws the items that compete for the trial places, into `entrants`, and returns their number.

    Rows are in order of first appearance, so draws from the last few find the new ones in a catalogue of any size.
    """
    places = 0
    for place in range(_FIRST_TRIAL, _LAST_TRIAL):
        places += _is_trial_place(seed, place, explore)
    candidates = work.candidates
    last = work.task[0].last_item
    drawn = work.judging.entrants[: _DRAWS if places else 0]
    for at in range(len(drawn)):
        span = min(32 << 2 * (at % 4), last) if at % 8 else last
        drawn[at] = last - i64(_draw(seed, _OTHER_DRAWS + 1 + at) * span)
        prefetch(shop.responses.items, drawn[at])
        prefetch(shop.responses.stamps, drawn[at])
    is_turn_of_new = _draw(seed, _OTHER_DRAWS) < _NEW_TURNS
    is_open_turn = _draw(seed, _OTHER_DRAWS - 1) < _OPEN_TURNS
    offers = 0
    for item in drawn:
        if not _is_open(shop, work, barred, item) or not _is_on_trial(shop, work, item, time):
            continue
        has_turn = not is_turn_of_new or days_old(shop.responses, item, time) < _NEW_DAYS
        if has_turn and (is_open_turn or _may_want(shop, work, item)) and item not in candidates.pool[:offers]:
            candidates.pool[offers] = item
            candidates.priorities[offers] = _interest(shop, work, item)
            offers += 1
    best = work.judging.best[: min(places + _SPARE_ENTRANTS, offers)]
    choose_best(candidates.priorities[:offers], best)
    for at in range(len(best)):
        work.judging.entrants[at] = candidates.pool[best[at]]
    return len(best)


@inline
def add_entrants(work: Workspace, count: int) -> None:
    for item in work.judging.entrants[:count]:
        add_row(work.candidates, item)
    close(work, work.judging.entrants[:count])


@jitable
def raise_entrants(
    shop: ShopArrays, work: Workspace, count: int, rows: Array, seed: int, explore: float, time: int
) -> None:
    """Gives each trial place to the best entrant that is left, by raising its score to just above that place's own.

    A new item that has come as high by its own score stands in for a trial.
    """
    scores = work.net.scores
    best = work.judging.best[: min(_LAST_TRIAL, len(rows))]
    entrants = work.judging.entrants
    found = 0
    for item in entrants[:count]:  # from here on, it holds their places among the rows
        for at in range(len(rows)):
            if rows[at] == item:
                entrants[found] = at
                found += 1
                break
    choose_best(scores[: len(rows)], best)
    raised = 0
    unaided = 0
    for place in range(len(best)):
        item = rows[best[place]]
        unaided += days_old(shop.responses, item, time) < _NEW_DAYS and _is_on_trial(shop, work, item, time)
        if place < _FIRST_TRIAL or not _is_trial_place(seed, place, explore):
            continue
        if unaided:
            unaided -= 1
            continue
        above = scores[best[max(place - raised - 1, _FIRST_TRIAL - 1)]]
        below = scores[best[max(place - raised, _FIRST_TRIAL)]]
        winner = -1
        for at in entrants[:found]:
            if scores[at] < below and (winner < 0 or scores[at] > scores[winner]):
                winner = i64(at)
        if winner >= 0:
            scores[winner] = (above + below) * f32(0.5)
            raised += 1
