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
FOLLOWEES = 8192
MAX_REACHED = 6 * EDGES + FOLLOWERS + FOLLOWEES + 4096

WALKS = ("friend_of_friend", "same_followee", "same_follower", "fan_of_fan", "peers_follow")
Walk = namedtuple("Walk", WALKS)(*range(len(WALKS)))  # type: ignore[misc]
TALLIES = ("count", "weight", "trust", "sure")
Tally = namedtuple("Tally", TALLIES)(*range(len(TALLIES)))  # type: ignore[misc]
MET = np.dtype([("account", "<i4"), ("follower_rank", "<i2"), ("followed", "i1"), ("listed", "i1")])


class Reach(NamedTuple):
    places: Array  # by account: its row in `tallies`, if `accounts` agrees
    met: Array
    tallies: Array  # (place, path); place 0 is blank
    size: Array  # how many places are in use, and whether any walk was cut short
    path: Array
    knobs: Array


def new_reach(places: Array, knobs) -> Reach:
    tallies = np.zeros((MAX_REACHED, len(WALKS), len(TALLIES)), np.float32)
    return Reach(places, np.zeros(MAX_REACHED, MET), tallies, np.ones(3, np.int64), np.zeros(EDGES, np.int32), knobs)


@inline
def place_of(reach: Reach, account: int) -> int:
    place = reach.places[account]
    return place if place < reach.size[0] and reach.met[place].account == account else 0


@inline
def visit(reach: Reach, account: int) -> int:
    place = place_of(reach, account)
    if not place:
        place = reach.places[account] = reach.size[0]
        reach.size[0] += 1
        met = reach.met[place]
        met.account, met.follower_rank, met.followed, met.listed = account, 0, 0, 0
        for walk in range(len(Walk)):
            for tally in range(len(Tally)):
                reach.tallies[place, walk, tally] = 0
    return place


@slices
def newest(lists: Lists, account: int, most: int) -> Array:
    span = lists.spans[account]
    return lists.cells[span.start + max(span.size - most, 0) : span.start + span.size]


@part
def walk(graph: Graph, reach: Reach, shortlist: Shortlist, user: int) -> None:
    k = reach.knobs
    reach.size[0], reach.size[1], reach.size[2] = 1, size_of(graph.following, user) > NEIGHBOURS, 0
    followers = newest(graph.followers, user, FOLLOWERS)
    for at in range(len(followers)):
        reach.met[visit(reach, followers[at].account)].follower_rank = len(followers) - at
    for edge in newest(graph.following, user, FOLLOWEES):
        reach.met[visit(reach, edge.account)].followed = 1
    E = int(k[12])
    out, into = newest(graph.following, user, NEIGHBOURS), newest(graph.followers, user, NEIGHBOURS)
    for edge in out:
        _spread(reach, graph.following, i64(edge.account), E // max(len(out), 32), i64(Walk.friend_of_friend))
        _spread(reach, graph.followers, i64(edge.account), E // max(len(out), 32), i64(Walk.same_followee))
    for edge in into:
        _spread(reach, graph.following, i64(edge.account), E // max(len(into), 32), i64(Walk.same_follower))
        _spread(reach, graph.followers, i64(edge.account), E // max(len(into), 32), i64(Walk.fan_of_fan))
    _third_hop(reach, shortlist, graph.following, user, i64(Walk.same_followee), i64(Walk.peers_follow), int(k[13]))


@part
def _spread(reach: Reach, lists: Lists, via: int, most: int, walk: int) -> None:
    edges, followed = newest(lists, via, most), 0
    for at in range(len(edges)):
        reach.path[at] = visit(reach, edges[at].account)
        followed += reach.met[reach.path[at]].followed
    reach.size[2] += len(edges)
    weight = f32(1) / np.sqrt(f32(size_of(lists, via) + 1))
    trust = (f32(followed) + f32(0.2)) / f32(len(edges) + 4)
    sure = trust * trust * trust
    for place in reach.path[: len(edges)]:
        tallies = reach.tallies[place, walk]
        tallies[Tally.count] += 1
        tallies[Tally.weight] += weight
        tallies[Tally.trust] += trust
        tallies[Tally.sure] += sure


@part
def _third_hop(reach: Reach, shortlist: Shortlist, lists: Lists, user: int, overlap: int, walk: int, n: int) -> None:
    offers = 0
    for place in range(1, reach.size[0]):
        shared, account = reach.tallies[place, overlap, Tally.weight], reach.met[place].account
        if shared and account != user:
            shortlist.offers[offers], shortlist.merits[offers] = account, shared / np.sqrt(f32(size_of(lists, account) + 10))
            offers += 1
    shortlist.size[0] = 0
    take_best(shortlist, offers, n)
    for peer in shortlist.rows[: shortlist.size[0]]:
        _spread(reach, lists, i64(peer), i64(256), walk)
