"""Short walks from a user through the graph. Each has a budget of edges, so a celebrity costs what anyone does."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, inline_always, jitable
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.numerics import Array, f32, fill
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import prefetch
from tiderec.models.ranking.candidates import Candidates, take_best
from tiderec.models.ranking.names import numbered
from tiderec.state.graph import GraphArrays
from tiderec.state.ragged import RaggedArrays, size_of

_NEIGHBOURS = 128  # the newest on each side are walked from
_EDGES = 6144  # for each kind of walk
_PEERS = 40
_PEER_EDGES = 192
_CIRCLE = 32
_CIRCLE_EDGES = 48  # on each side
_FOLLOWERS = 1024  # of the user's newest, that are noticed
_FOLLOWEES = 8192
_EDGES_A_LINE = 8  # that fit in one line of the cache
_AHEAD = 16  # accounts whose rows are fetched before they are needed
_MASS_RATIO = 15  # a mass follower follows more than this many times its followers, plus _MASS_FOLLOWS
_MASS_FOLLOWS = 50
MAX_REACHED = 4 * _EDGES + _PEERS * _PEER_EDGES + 2 * _CIRCLE * _CIRCLE_EDGES + _FOLLOWERS + _FOLLOWEES + 2048

WALKS = (  # from a user u to an account v
    "friend_of_friend",  # u > w > v
    "same_followee",  # u > w < v
    "same_follower",  # u < w > v
    "fan_of_fan",  # u < w < v
    "peers_follow",  # w > v, for the w who follow most nearly what u follows
    "circle",  # w > v or w < v, for the w who share most neighbours with u, whichever way the edges run
)
TALLIES = (  # each is summed over the paths to v
    "paths",
    "weight",  # less the more paths w lies on
    "trust",  # the share of the accounts reached through w that u follows
    "sure",  # its cube, which picks out the best w
)
Walk = numbered(WALKS)
Tally = numbered(TALLIES)
_REACHED = np.dtype(
    [("account", "<i4"), ("follower_rank", "<i2"), ("followed", "i1"), ("listed", "i1"), ("lately", "<i4")]
)
_STATE = np.dtype([("places", "<i8"), ("edges", "<i8"), ("cut_short", "<i8")])


@by_reference
class Reach(NamedTuple):
    """The accounts that the walks from one user have reached, and the paths to each."""

    places: Array  # by account: its place in `accounts` and `tallies`, or 0
    accounts: Array  # place 0 is blank. Rank 1 is the user's newest follower
    tallies: Array  # (place, walk, tally)
    cells: Array  # the same, flat
    state: Array
    path: Array
    hours: Array  # by account, and saved: see `hours`


def new_reach(places: Array, hours: Array) -> Reach:
    tallies = aligned_zeros((MAX_REACHED, len(WALKS), len(TALLIES)), np.float32)
    places[:] = 0
    accounts = np.zeros(MAX_REACHED, _REACHED)
    state = np.zeros(1, _STATE)
    path = np.zeros(_EDGES, np.int32)
    return Reach(places, accounts, tallies, tallies.ravel(), state, path, hours)


@inline
def excess_following(graph: GraphArrays, account: int) -> float:
    """Returns a ratio that is above 1 for a mass follower: an account that follows far more than follow it."""
    return f32(size_of(graph.following, account)) / f32(_MASS_RATIO * size_of(graph.followers, account) + _MASS_FOLLOWS)


@inline
def place_of(reach: Reach, account: int) -> int:
    return reach.places[account]


@inline
def _claim(reach: Reach, account: int, free: int) -> int:
    """Returns an account's place, which is `free` if it is new. That is a toss-up, so the code has no branch on it."""
    place = reach.places[account]
    place += (place == 0) * free
    reach.places[account] = place
    reach.accounts[place].account = account
    return place


@inline
def visit(reach: Reach, account: int) -> int:
    """Returns an account's place, and gives it one if it has none."""
    state = reach.state[0]
    place = _claim(reach, account, state.places)
    state.places += place == state.places
    return place


@inline
def _start_over(reach: Reach) -> None:
    state = reach.state[0]
    for reached in reach.accounts[: state.places]:
        reach.places[reached.account] = reached.follower_rank = reached.followed = reached.listed = reached.lately = 0
    fill(reach.cells[: state.places * len(Walk) * len(Tally)], 0)
    state.places = 1
    state.edges = 0


@inline_always
def newest(lists: RaggedArrays, account: int, most: int) -> Array:
    span = lists.spans[account]
    return lists.cells[span.start + max(span.size - most, 0) : span.start + span.size]


@jitable
def walk(graph: GraphArrays, reach: Reach, candidates: Candidates, user: int) -> None:
    """Makes every kind of walk from the user, and leaves the tallies in `reach`."""
    state = reach.state[0]
    followers = newest(graph.followers, user, _FOLLOWERS)
    _start_over(reach)
    state.cut_short = max(size_of(graph.following, user), len(followers)) > _NEIGHBOURS
    for at in range(len(followers)):
        reach.accounts[visit(reach, followers[at].account)].follower_rank = len(followers) - at
    for edge in newest(graph.following, user, _FOLLOWEES):
        reach.accounts[visit(reach, edge.account)].followed = 1
    out = newest(graph.following, user, _NEIGHBOURS)
    into = newest(graph.followers, user, _NEIGHBOURS)
    _spread(graph, reach, out, graph.following, Walk.friend_of_friend)
    _spread(graph, reach, out, graph.followers, Walk.same_followee)
    _spread(graph, reach, into, graph.following, Walk.same_follower)
    _spread(graph, reach, into, graph.followers, Walk.fan_of_fan)
    _find_peers(graph, reach, candidates, user)
    for peer in candidates.rows[: candidates.size[0]]:
        _fetch(graph.following, peer, _PEER_EDGES)
    for peer in candidates.rows[: candidates.size[0]]:
        _spread_from(graph, reach, graph.following, peer, _PEER_EDGES, Walk.peers_follow, f32(1))
    _find_circle(graph, reach, candidates, user)
    for member in candidates.rows[: candidates.size[0]]:
        _fetch(graph.following, member, _CIRCLE_EDGES)
        _fetch(graph.followers, member, _CIRCLE_EDGES)
    for member in candidates.rows[: candidates.size[0]]:
        closeness = _closeness(graph, reach, place_of(reach, member))
        for lists in (graph.following, graph.followers):
            _spread_from(graph, reach, lists, member, _CIRCLE_EDGES, Walk.circle, closeness)


@inline
def _fetch(lists: RaggedArrays, account: int, most: int) -> None:
    edges = newest(lists, account, most)
    for at in range(0, len(edges) + _EDGES_A_LINE - 1, _EDGES_A_LINE):
        prefetch(edges, at)


@inline
def _spread(graph: GraphArrays, reach: Reach, first_hops: Array, lists: RaggedArrays, walk: int) -> None:
    most = _EDGES // max(len(first_hops), 32)
    for edge in first_hops:
        _fetch(lists, edge.account, most)
    for edge in first_hops:
        reach.state[0].cut_short |= size_of(lists, edge.account) > most
        _spread_from(graph, reach, lists, edge.account, most, walk, f32(1))


@jitable
def _spread_from(
    graph: GraphArrays, reach: Reach, lists: RaggedArrays, via: int, most: int, walk: int, strength: float
) -> None:
    """Adds a path to each of the accounts that `via` has most lately been linked with, unless it is a mass follower."""
    if excess_following(graph, via) > 1:
        return
    edges = newest(lists, via, most)
    followed = 0
    free = reach.state[0].places  # in a register, since each step waits for the last
    for at in range(len(edges)):
        place = reach.path[at] = _claim(reach, edges[at].account, free)
        free += place == free
        followed += reach.accounts[place].followed
        prefetch(reach.cells, (place * len(Walk) + walk) * len(Tally))
    reach.state[0].places = free
    reach.state[0].edges += len(edges)
    weight = strength / np.sqrt(f32(size_of(lists, via) + 1))
    trust = (f32(followed) + f32(0.2)) / f32(len(edges) + 4)
    for place in reach.path[: len(edges)]:
        tallies = reach.tallies[place, walk]
        tallies[Tally.paths] += f32(1)
        tallies[Tally.weight] += weight
        tallies[Tally.trust] += trust
        tallies[Tally.sure] += trust * trust * trust


@inline
def _find_peers(graph: GraphArrays, reach: Reach, candidates: Candidates, user: int) -> None:
    """Leaves in `candidates` the accounts that follow most nearly what the user follows."""
    offers = 0
    for place in range(1, reach.state[0].places):
        shared = reach.tallies[place, Walk.same_followee, Tally.weight]
        account = reach.accounts[place].account
        candidates.pool[offers] = account
        candidates.priorities[offers] = shared
        offers += (shared > 0) & (account != user)
    for at in range(offers):
        candidates.priorities[at] /= np.sqrt(f32(size_of(graph.following, candidates.pool[at]) + 10))
    candidates.size[0] = 0
    take_best(candidates, offers, _PEERS)


@inline
def _closeness(graph: GraphArrays, reach: Reach, place: int) -> float:
    account = reach.accounts[place].account
    shared = f32(0)
    for walk in range(Walk.peers_follow):  # the walks of two steps
        shared += reach.tallies[place, walk, Tally.weight]
    return shared / np.sqrt(f32(size_of(graph.following, account) + size_of(graph.followers, account) + 4))


@inline
def _find_circle(graph: GraphArrays, reach: Reach, candidates: Candidates, user: int) -> None:
    """Leaves in `candidates` the accounts that share most neighbours with the user."""
    offers = 0
    for place in range(1, reach.state[0].places):
        later = reach.accounts[min(place + _AHEAD, reach.state[0].places - 1)].account
        prefetch(graph.following.spans, later)
        prefetch(graph.followers.spans, later)
        closeness = _closeness(graph, reach, place)
        account = reach.accounts[place].account
        candidates.pool[offers] = account
        candidates.priorities[offers] = closeness
        offers += (closeness > 0) & (account != user)
    candidates.size[0] = 0
    take_best(candidates, offers, _CIRCLE)
