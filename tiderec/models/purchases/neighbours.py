"""What other people chose just before, with and after the items that a list should go with.

For each source, its latest occurrences in a history are found, and the entries around each vote for their items. This
is session-based nearest neighbours (Jannach and Ludewig 2017) and sequential rules in one walk, which has a budget.
"""

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, count_bits, f32, fast_exp2, fast_log2, i64, one_if
from tiderec.compiled.simd import blocks_of, prefetch, total
from tiderec.compiled.vectors import LANES
from tiderec.models.purchases.context import Context, reach
from tiderec.models.purchases.profile import VISIT_SECONDS
from tiderec.models.ranking.names import numbered
from tiderec.schema.lists import Why
from tiderec.state.history import HistoryArrays, person_of
from tiderec.state.shop import ShopArrays

VOTE_NAMES = (
    "same_basket",  # the share of the source's baskets that held it, with small baskets counting more
    "same_visit",  # the same, within a visit, and fading by the fortnight
    "after",  # the nearer after the source, the more
    "before",
    "close",  # in time, on either side, and the later the occurrence the more
    "alike",  # by how many of the sources that person chose too
    "first",  # after or with the weightiest source alone
    "times",
)
Vote = numbered(VOTE_NAMES)
OCCURRENCES = 320  # for each history, shared among the sources by their weight
_PLAIN_OCCURRENCES = 192  # where the sources are only past purchases, and say less of what is wanted now
_REACH = 8  # entries on either side
_BASKET_REACH = 20  # the same within a basket, if there are so few sources that it can be afforded
_FADE_SECONDS = f32(14 * 86_400)
_GAPS = 64  # half octaves of the time between two entries. The upper half are beyond a visit
_, _load, _store = blocks_of(LANES)


def _lanes(otherwise: float, **votes: float) -> list[float]:
    return [votes.get(name, otherwise) for name in VOTE_NAMES]


def _by_position(nearness: float, is_after: bool) -> list[float]:
    ahead = nearness * is_after
    sides = {"after": ahead, "before": nearness - ahead, "first": ahead + nearness}
    return _lanes(1, same_basket=0, close=nearness, alike=0.5 + nearness, **sides)


def _by_gap(seconds: float) -> list[float]:
    return _lanes(1, same_visit=seconds < VISIT_SECONDS, close=(1 + seconds / 86_400) ** -0.5)


# An entry's votes are those of the occurrence, times a row of each of these. The first shape is of the same instant.
_SHAPES = np.array(
    [_lanes(1, after=0.5, before=0.5, close=0.5)]
    + [_by_position(1 / (step + 1), is_after) for is_after in (False, True) for step in range(_BASKET_REACH)],
    np.float32,
)
_BY_GAP = np.array([_by_gap(VISIT_SECONDS * 2 ** ((gap + 0.5 - _GAPS / 2) / 2)) for gap in range(_GAPS)], np.float32)
_WORTH = np.array(_lanes(0, after=1, before=0.5, alike=0.5, same_visit=8), np.float32)


def why_together(item: str, is_view: bool, is_one_visit: bool) -> Why:
    if is_one_visit:
        return Why("viewed_with" if is_view else "bought_with", item)
    return Why("also_viewed" if is_view else "also_bought", item)


@inline
def vote_of(votes: Array) -> float:
    """One number, to retrieve by."""
    return total((_load(votes, 0) + _load(votes, 1)) * _load(_WORTH, 0))


@jitable
def find_neighbours(shop: ShopArrays, context: Context, user: int, time: int, is_past: bool) -> None:
    """The context must have been read."""
    sources, weights = context.sources[: context.state[0].sources], f32(0)
    for place in sources:
        weights += context.met[place].weight
    most_occurrences = OCCURRENCES if context.state[0].given + context.state[0].seen else _PLAIN_OCCURRENCES
    for is_view in range(2):
        history, budget, rest = shop.view_history if is_view else shop.history, most_occurrences, weights
        unseen = history.closed[0] % history.capacity, history.written[0] - history.closed[0] if is_past else 0
        for place in sources[: len(sources) if history.written[0] else 0]:
            prefetch(history.item_written, context.met[place].item)
            prefetch(history.item_latest, context.met[place].item)
        for at in range(len(sources) if history.written[0] else 0):
            source = context.met[sources[at]]
            most = max(i64(budget * source.weight / max(rest, source.weight)), 4)
            count = find_occurrences(history, context.found[:most], source.item, person_of(user), is_past)
            context.state[0].support += 0 if at else count
            _fetch_around(history.nodes, context, count)
            for rank in range(count):
                first = context.state[0].ballots
                shared, together = _gather(history, context, context.found[rank], unseen)
                middle, ballots = history.nodes[context.found[rank]], context.ballots[first : context.state[0].ballots]
                _scale(context.scales, source.weight, (rank, count, len(ballots)), shared, together)
                context.scales[Vote.same_visit] *= fast_exp2(f32(min(middle.second - time // 1000, 0)) / _FADE_SECONDS)
                context.scales[Vote.first] *= at == 0
                _vote(context, ballots, i64(middle.second), is_view)
                if not is_past:
                    _keep(context, first, context.found[rank], 2 * sources[at] + is_view)
            budget, rest = max(budget - count, 0), rest - source.weight


@jitable
def find_occurrences(history: HistoryArrays, found: Array, item: int, own: int, is_past: bool) -> int:
    """The latest by other people. Someone who has it several times running counts once in a visit."""
    written, most = history.written[0], len(found)
    for place in history.item_latest[item].places:  # each step along the chain would otherwise wait for memory
        prefetch(history.nodes, place)
    number, count, last = history.item_written[item] - 1, 0, -1
    stop, place, hops = history.closed[0] if is_past else written, number % history.capacity, 4 * most
    while number >= max(written - history.capacity, 0) and count < most and hops:
        node = history.nodes[place]
        prefetch(history.nodes, node.far_back)
        if number < stop and node.item:
            hops -= 1
            before = history.nodes[found[max(count - 1, 0)] if count else place]
            is_repeat = node.person & ~1 == last and abs(i64(before.second) - node.second) < VISIT_SECONDS
            if node.person & ~1 != own and not is_repeat:
                found[count], count, last = place, count + 1, node.person & ~1
        if not node.item_gap:
            break
        number, place = number - node.item_gap, place - node.item_gap
        place += history.capacity if place < 0 else 0
    return count


@inline
def _fetch_around(nodes: Array, context: Context, count: int) -> None:
    """Each step from an occurrence waits for memory, so they are first taken from all occurrences side by side."""
    cursors = context.cursors  # a place, and whether to go on to newer entries
    for at in range(2 * count):
        cursors[at, 0] = context.found[at >> 1]
        cursors[at, 1] = at & 1
    going = 2 * count
    for _ in range(_REACH + 1):
        kept = 0
        for at in range(going):
            node = nodes[cursors[at, 0]]
            is_after = cursors[at, 1]
            place = node.older + is_after * (node.newer - node.older)
            prefetch(context.places, node.item)
            prefetch(nodes, max(place, 0))
            cursors[kept, 0] = place
            cursors[kept, 1] = is_after
            kept += place >= 0
        going = kept


@inline
def _gather(history: HistoryArrays, context: Context, occurrence: int, unseen: tuple[int, int]) -> tuple[float, float]:
    """Adds a ballot for each entry around it, short of the `unseen`: a place, and a count from there.

    Returns the weight of the sources among them, and the size of the occurrence's basket.
    """
    nodes, middle, count = history.nodes, history.nodes[occurrence], context.state[0].ballots
    shared, together, most = f32(0), 1, _BASKET_REACH if context.state[0].sources <= 2 else _REACH
    for is_after in range(2):
        place, shape = i64(middle.newer if is_after else middle.older), 1 + is_after * _BASKET_REACH
        for step in range(most):
            if place < 0 or place - unseen[0] + (history.capacity if place < unseen[0] else 0) < unseen[1]:
                break
            node = nodes[place]
            is_together = node.second == middle.second
            if step >= _REACH and not is_together:
                break
            if node.item and node.item != middle.item:
                ballot, reached = context.ballots[count], reach(context, node.item)
                ballot.place, ballot.second, ballot.node = reached, node.second, place
                ballot.shape, count, shape = shape * one_if(not is_together), count + 1, shape + 1
                together += is_together
                if reached < context.state[0].own:
                    shared += context.met[reached].weight
            place = i64(node.newer if is_after else node.older)
    context.state[0].ballots = count
    return shared, f32(together)


@inline
def _scale(scales: Array, weight: float, counts: tuple[int, int, int], shared: float, together: float) -> None:
    """`counts` are the occurrence's rank, the number of occurrences, and that of its ballots."""
    rank, count, size = counts
    by_root = weight / np.sqrt(f32(count + 1))
    scales[Vote.same_basket] = scales[Vote.same_visit] = weight / (f32(count + 5) * np.sqrt(together))
    scales[Vote.after] = scales[Vote.before] = scales[Vote.first] = by_root
    scales[Vote.close], scales[Vote.times] = by_root * f32(8) / f32(8 + rank), weight
    scales[Vote.alike] = (weight + shared) * (weight + shared) / np.sqrt(f32(size + 1) * f32(count + 1))


@inline
def _vote(context: Context, ballots: Array, second: int, is_view: int) -> None:
    scales = _load(context.scales, 0)
    for ballot in ballots:
        octaves = fast_log2(f32(abs(ballot.second - second)) * f32(1 / VISIT_SECONDS))
        gap = i64(min(max(f32(2) * octaves + f32(_GAPS / 2), f32(0)), f32(_GAPS - 1)))
        block, votes = 2 * ballot.place + is_view, scales * _load(_SHAPES, ballot.shape) * _load(_BY_GAP, gap)
        _store(context.votes, block, _load(context.votes, block) + votes)


@inline
def _keep(context: Context, first: int, occurrence: int, walk: int) -> None:
    """Links these latest ballots to their items, for `best_source`."""
    for at in range(first, context.state[0].ballots):
        ballot = context.ballots[at]
        reached = context.reached[ballot.place]
        ballot.occurrence, ballot.walk, ballot.weight = occurrence, walk, context.scales[Vote.after]
        ballot.earlier, reached.last_ballot = reached.last_ballot, at


@jitable
def best_source(shop: ShopArrays, context: Context, item: int, support: int) -> tuple[int, bool, bool]:
    """The source with most votes for the item, of those that `support` people bear out, or 0.

    With it, whether they viewed the two, and whether that many had both in one visit.
    """
    at, best, most = context.reached[context.places[item]].last_ballot, (i64(0), False, False), f32(0)
    vote, people, together = f32(0), 0, 0  # each person sets one bit, so the counts never overstate
    while at:
        ballot = context.ballots[at]
        nodes = (shop.view_history if ballot.walk & 1 else shop.history).nodes
        node, middle, at = nodes[ballot.node], nodes[ballot.occurrence], ballot.earlier
        bit = 0 if (node.person | middle.person) & 1 else 1 << (middle.person >> 1 & 31)  # a cart is no purchase
        vote, people = vote + ballot.weight * _SHAPES[ballot.shape, Vote.close], people | bit
        together |= bit if abs(i64(node.second) - middle.second) < VISIT_SECONDS else 0
        if not at or context.ballots[at].walk != ballot.walk:
            if vote >= most and count_bits(people) >= support:
                source = i64(context.met[ballot.walk >> 1].item)
                best, most = (source, ballot.walk & 1 != 0, count_bits(together) >= support), vote
            vote, people, together = f32(0), 0, 0
    return best
