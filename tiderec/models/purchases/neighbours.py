"""What other people chose just before, with and after the items that a list should go with.

For each source, its latest occurrences in a history are found, and the entries around each vote for their items. This
is session-based nearest neighbours (Jannach and Ludewig 2017) and sequential rules in one walk, which has a budget.
"""

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, count_bits, f32, fast_exp2, fast_log2, i64, one_if
from tiderec.compiled.simd import blocks_of, prefetch, total
from tiderec.compiled.vectors import LANES
from tiderec.models.purchases.context import Context, add_item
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


# An entry's votes are those of the occurrence, times a row of each of these. The first offset is of the same instant.
_BY_OFFSET = np.array(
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
    """Returns an item's votes as one number, by which candidates are retrieved."""
    return total((_load(votes, 0) + _load(votes, 1)) * _load(_WORTH, 0))


@jitable
def find_neighbours(shop: ShopArrays, context: Context, user: int, time: int, is_past: bool) -> None:
    """Adds up the votes of the entries around each source's occurrences. The context must have been read."""
    sources = context.sources[: context.state[0].sources]
    weights = f32(0)
    for place in sources:
        weights += context.own_items[place].weight
    most_occurrences = OCCURRENCES if context.state[0].given + context.state[0].seen else _PLAIN_OCCURRENCES
    for is_view in range(2):
        history = shop.view_history if is_view else shop.history
        budget = most_occurrences
        rest = weights
        unseen = history.closed[0] % history.capacity, history.written[0] - history.closed[0] if is_past else 0
        for place in sources[: len(sources) if history.written[0] else 0]:
            prefetch(history.item_written, context.own_items[place].item)
            prefetch(history.item_latest, context.own_items[place].item)
        for at in range(len(sources) if history.written[0] else 0):
            source = context.own_items[sources[at]]
            most = max(i64(budget * source.weight / max(rest, source.weight)), 4)
            count = find_occurrences(history, context.found[:most], source.item, person_of(user), is_past)
            context.state[0].support += 0 if at else count
            _fetch_around(history.nodes, context, count)
            for rank in range(count):
                first = context.state[0].neighbours
                shared, together = _list_neighbours(history, context, context.found[rank], unseen)
                middle = history.nodes[context.found[rank]]
                neighbours = context.neighbours[first : context.state[0].neighbours]
                _scale(context.scales, source.weight, (rank, count, len(neighbours)), shared, together)
                context.scales[Vote.same_visit] *= fast_exp2(f32(min(middle.second - time // 1000, 0)) / _FADE_SECONDS)
                context.scales[Vote.first] *= at == 0
                _vote(context, neighbours, i64(middle.second), is_view)
                if not is_past:
                    _link_to_items(context, first, context.found[rank], sources[at], is_view)
            budget = max(budget - count, 0)
            rest -= source.weight


@jitable
def find_occurrences(history: HistoryArrays, found: Array, item: int, own: int, is_past: bool) -> int:
    """Lists an item's latest entries by other people.

    Someone who has it several times running counts once in a visit.
    """
    written = history.written[0]
    most = len(found)
    for place in history.item_latest[item].places:  # each step along the chain would otherwise wait for memory
        prefetch(history.nodes, place)
    number = history.item_written[item] - 1
    count = 0
    last = -1
    stop = history.closed[0] if is_past else written
    place = number % history.capacity
    hops = 4 * most
    while number >= max(written - history.capacity, 0) and count < most and hops:
        node = history.nodes[place]
        prefetch(history.nodes, node.far_back)
        if number < stop and node.item:
            hops -= 1
            before = history.nodes[found[max(count - 1, 0)] if count else place]
            is_repeat = node.person & ~1 == last and abs(i64(before.second) - node.second) < VISIT_SECONDS
            if node.person & ~1 != own and not is_repeat:
                found[count] = place
                count += 1
                last = node.person & ~1
        if not node.item_gap:
            break
        number -= node.item_gap
        place -= node.item_gap
        place += history.capacity if place < 0 else 0
    return count


@inline
def _fetch_around(nodes: Array, context: Context, count: int) -> None:
    """Prefetches the entries around all occurrences side by side, since each step from one waits for memory."""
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
def _list_neighbours(
    history: HistoryArrays, context: Context, occurrence: int, unseen: tuple[int, int]
) -> tuple[float, float]:
    """Lists the entries around an occurrence, short of the `unseen`: a place, and a count from there.

    Returns the weight of the sources among them, and the size of the occurrence's basket.
    """
    nodes = history.nodes
    middle = history.nodes[occurrence]
    count = context.state[0].neighbours
    shared = f32(0)
    together = 1
    most = _BASKET_REACH if context.state[0].sources <= 2 else _REACH
    for is_after in range(2):
        place = i64(middle.newer if is_after else middle.older)
        offset = 1 + is_after * _BASKET_REACH
        for step in range(most):
            if place < 0 or place - unseen[0] + (history.capacity if place < unseen[0] else 0) < unseen[1]:
                break
            node = nodes[place]
            is_together = node.second == middle.second
            if step >= _REACH and not is_together:
                break
            if node.item and node.item != middle.item:
                neighbour = context.neighbours[count]
                item_place = add_item(context, node.item)
                neighbour.place = item_place
                neighbour.second = node.second
                neighbour.node = place
                neighbour.offset = offset * one_if(not is_together)
                count += 1
                offset += 1
                together += is_together
                if item_place < context.state[0].own:
                    shared += context.own_items[item_place].weight
            place = i64(node.newer if is_after else node.older)
    context.state[0].neighbours = count
    return shared, f32(together)


@inline
def _scale(scales: Array, weight: float, counts: tuple[int, int, int], shared: float, together: float) -> None:
    """Works out the weight of each kind of vote for one occurrence.

    `counts` are the occurrence's rank, the number of occurrences, and that of its neighbours.
    """
    rank, count, size = counts
    by_root = weight / np.sqrt(f32(count + 1))
    scales[Vote.same_basket] = scales[Vote.same_visit] = weight / (f32(count + 5) * np.sqrt(together))
    scales[Vote.after] = scales[Vote.before] = scales[Vote.first] = by_root
    scales[Vote.close] = by_root * f32(8) / f32(8 + rank)
    scales[Vote.times] = weight
    scales[Vote.alike] = (weight + shared) * (weight + shared) / np.sqrt(f32(size + 1) * f32(count + 1))


@inline
def _vote(context: Context, neighbours: Array, second: int, is_view: int) -> None:
    """Adds each neighbour's votes to its item."""
    scales = _load(context.scales, 0)
    for neighbour in neighbours:
        octaves = fast_log2(f32(abs(neighbour.second - second)) * f32(1 / VISIT_SECONDS))
        gap = i64(min(max(f32(2) * octaves + f32(_GAPS / 2), f32(0)), f32(_GAPS - 1)))
        block = 2 * neighbour.place + is_view
        votes = scales * _load(_BY_OFFSET, neighbour.offset) * _load(_BY_GAP, gap)
        _store(context.votes, block, _load(context.votes, block) + votes)


@inline
def _link_to_items(context: Context, first: int, occurrence: int, source: int, is_view: int) -> None:
    """Links these latest neighbours to their items, for `best_source`."""
    for at in range(first, context.state[0].neighbours):
        neighbour = context.neighbours[at]
        item = context.items[neighbour.place]
        neighbour.occurrence = occurrence
        neighbour.source = source
        neighbour.is_view = is_view
        neighbour.weight = context.scales[Vote.after]
        neighbour.earlier = item.last_neighbour
        item.last_neighbour = at


@jitable
def best_source(shop: ShopArrays, context: Context, item: int, support: int) -> tuple[int, bool, bool]:
    """The source with most votes for the item, of those that `support` people bear out, or 0.

    With it, whether they viewed the two, and whether that many had both in one visit.
    """
    at = context.items[context.places[item]].last_neighbour
    best = (i64(0), False, False)
    most = f32(0)
    vote = f32(0)
    people = together = 0  # each person sets one bit, so the counts never overstate
    while at:
        neighbour = context.neighbours[at]
        nodes = (shop.view_history if neighbour.is_view else shop.history).nodes
        node = nodes[neighbour.node]
        middle = nodes[neighbour.occurrence]
        at = neighbour.earlier
        bit = 0 if (node.person | middle.person) & 1 else 1 << (middle.person >> 1 & 31)  # a cart is no purchase
        vote += neighbour.weight * _BY_OFFSET[neighbour.offset, Vote.close]
        people |= bit
        together |= bit if abs(i64(node.second) - middle.second) < VISIT_SECONDS else 0
        following = context.neighbours[at]
        if not at or following.source != neighbour.source or following.is_view != neighbour.is_view:
            if vote >= most and count_bits(people) >= support:
                source = i64(context.own_items[neighbour.source].item)
                best = (source, neighbour.is_view != 0, count_bits(together) >= support)
                most = vote
            vote = f32(0)
            people = 0
            together = 0
    return best
