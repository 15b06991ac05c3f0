"""Short walks from a user through the graph. Each has a budget of edges, so a celebrity costs what anyone does."""

from collections import namedtuple
from typing import NamedTuple

import numpy as np

from tiderec.kernels import inline, part, slices
from tiderec.models.ranking.shortlist import Shortlist, take_best
from tiderec.numerics import Array, f32, i64
from tiderec.state.graph import Graph
from tiderec.state.ragged import Lists, cells_of, size_of

NEIGHBOURS = 128  # the newest on each side are walked from
EDGES = 8192  # for each kind of walk
PEERS = 48
FOLLOWERS = 1024  # the newest are noticed
MAX_REACHED = 6 * EDGES + FOLLOWERS + 4096

Path = namedtuple(  # type: ignore[misc]
    "Path",
    "friend_of_friend friend_of_friend_weight same_followee same_followee_weight "
    "same_follower same_follower_weight fan_of_fan fan_of_fan_weight "
    "via_mutual via_recent peers_follow peers_weight twins_follow follower_rank barred account",
)(*range(16))
"""What is tallied for each account reached. For a user u and an account v, through some w:

friend_of_friend  u > w > v        same_followee  u > w < v
same_follower     u < w > v        fan_of_fan     u < w < v
"""


class Reach(NamedTuple):
    places: Array  # by account: its row in `tallies`, if `accounts` agrees
    accounts: Array
    tallies: Array  # (place, path); place 0 is blank
    size: Array  # how many places are in use, and whether any walk was cut short


def new_reach(places: Array) -> Reach:
    tallies = np.zeros((MAX_REACHED, len(Path)), np.float32)
    return Reach(places, np.zeros(MAX_REACHED, np.int32), tallies, np.ones(2, np.int64))


@inline
def place_of(reach: Reach, account: int) -> int:
    place = reach.places[account]
    return place if place < reach.size[0] and reach.accounts[place] == account else 0


@inline
def visit(reach: Reach, account: int) -> int:
    place = place_of(reach, account)
    if not place:
        place = reach.places[account] = reach.size[0]
        reach.size[0] += 1
        reach.accounts[place] = account
        for path in range(len(Path)):
            reach.tallies[place, path] = 0
    return place


@slices
def newest(lists: Lists, account: int, most: int) -> Array:
    span = lists.spans[account]
    return lists.cells[span.start + max(span.size - most, 0) : span.start + span.size]


@part
def walk(graph: Graph, reach: Reach, shortlist: Shortlist, user: int) -> None:
    reach.size[0], reach.size[1] = 1, size_of(graph.following, user) > NEIGHBOURS
    followers = newest(graph.followers, user, FOLLOWERS)
    for at in range(len(followers)):
        reach.tallies[visit(reach, followers[at].account), Path.follower_rank] = len(followers) - at
    out, into = newest(graph.following, user, NEIGHBOURS), newest(graph.followers, user, NEIGHBOURS)
    _friends_of_friends(graph, reach, out)
    _two_hops(reach, out, graph.followers, i64(Path.same_followee))
    _two_hops(reach, into, graph.following, i64(Path.same_follower))
    _two_hops(reach, into, graph.followers, i64(Path.fan_of_fan))
    _through_peers(graph, reach, shortlist, user)


@inline
def _friends_of_friends(graph: Graph, reach: Reach, out: Array) -> None:
    most = EDGES // max(len(out), 16)
    for at in range(len(out)):
        friend = out[at].account
        weight = f32(1) / np.sqrt(f32(size_of(graph.following, friend) + 1))
        mutual = weight if reach.tallies[place_of(reach, friend), Path.follower_rank] else f32(0)
        recent = weight / f32(len(out) - at)
        reach.size[1] |= size_of(graph.following, friend) > most
        for edge in newest(graph.following, friend, most):
            tallies = reach.tallies[visit(reach, edge.account)]
            tallies[Path.friend_of_friend] += 1
            tallies[Path.friend_of_friend_weight] += weight
            tallies[Path.via_mutual] += mutual
            tallies[Path.via_recent] += recent


@part
def _two_hops(reach: Reach, first_hops: Array, lists: Lists, path: int) -> None:
    """A path counts for less the more paths its middle account lies on."""
    most = EDGES // max(len(first_hops), 32)
    for first in first_hops:
        weight = f32(1) / np.sqrt(f32(size_of(lists, first.account) + 1))
        for edge in newest(lists, first.account, most):
            tallies = reach.tallies[visit(reach, edge.account)]
            tallies[path] += 1
            tallies[path + 1] += weight


@inline
def _through_peers(graph: Graph, reach: Reach, shortlist: Shortlist, user: int) -> None:
    """Three hops: whom the accounts most like the user follow."""
    offers = 0
    for place in range(1, reach.size[0]):
        if reach.tallies[place, Path.same_followee] and reach.accounts[place] != user:
            shortlist.offers[offers], shortlist.merits[offers] = place, _likeness(graph, reach, place)
            offers += 1
    shortlist.size[0] = 0
    take_best(shortlist, offers, PEERS)
    total = f32(1e-9)
    for place in shortlist.rows[: shortlist.size[0]]:
        total += _likeness(graph, reach, place) ** 2
    for place in shortlist.rows[: shortlist.size[0]]:
        peer, likeness = reach.accounts[place], _likeness(graph, reach, place)
        share, weight = likeness**2 / total, likeness / np.sqrt(f32(size_of(graph.following, peer)))
        twin = share * reach.tallies[place, Path.same_follower_weight]
        for edge in newest(graph.following, peer, 2 * EDGES // PEERS):
            tallies = reach.tallies[visit(reach, edge.account)]
            tallies[Path.peers_follow] += share
            tallies[Path.peers_weight] += weight
            tallies[Path.twins_follow] += twin


@inline
def _likeness(graph: Graph, reach: Reach, place: int) -> float:
    following = f32(size_of(graph.following, reach.accounts[place]))
    return reach.tallies[place, Path.same_followee_weight] / np.sqrt(following + f32(10))
