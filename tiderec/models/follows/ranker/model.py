"""The ranker itself: one set of walks serves the candidates, their signals and their reasons."""

from typing import NamedTuple

import numpy as np

from tiderec.kernels import inline, kernel, part
from tiderec.models.base import Ask
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.ranker.signals import SIGNALS, fill_sheet
from tiderec.models.follows.ranker.walks import MAX_REACHED, Path, Reach, new_reach, newest, place_of, visit, walk
from tiderec.models.ranking.network import (
    SHEET_WIDTH,
    Network,
    add_list_loss,
    is_hit,
    new_network,
    score_sheet,
    take_step,
)
from tiderec.models.ranking.shortlist import Shortlist, add_row, new_shortlist, take_best
from tiderec.numerics import Array, Record, copy, f32, i64, uniform
from tiderec.settings import Settings
from tiderec.state import graph as graphs
from tiderec.state.columns import view
from tiderec.state.graph import Graph, apply_step, is_new_follow
from tiderec.state.hits import HitRecord, Hits, record_hit
from tiderec.state.ragged import cells_of, size_of

_NEARBY = 192
_LATELY = 96  # accounts at either end of the latest follows
_POPULAR = 32


class Desk(NamedTuple):
    net: Network
    reach: Reach
    shortlist: Shortlist
    lately: Array  # a ring; its last cell counts the entries
    random: Array
    chosen: Array


class Ranker(FollowModel):
    def __init__(self, network: graphs.Network, settings: Settings, hits: HitRecord) -> None:
        super().__init__(network, settings, hits)
        self._net = new_network(self.space, "follow-ranker", SIGNALS, settings.ranker.without_follow_signals)
        self._places = self.accounts.scratch(np.int32)
        self._lately = self.space.column("follow-ranker.lately", np.int64, length=_LATELY + 1)
        self._random = self.space.random("follow-ranker.random")
        self._follows = self.space.column("follow-ranker.follows", np.float64, length=1)
        self._read_for: Ask | None = None

    @view
    def desk(self) -> Desk:
        scratch = new_reach(self._places.data), new_shortlist(SHEET_WIDTH, MAX_REACHED)
        return Desk(self._net, *scratch, self._lately.data, self._random.data, np.zeros(SHEET_WIDTH, np.float32))

    def learn(self, steps: Array) -> None:
        dense = self.settings.ranker.dense_lists
        _learn(self.network.graph, steps, self.desk, self.hits.hits, self._follows.data, dense)

    def propose(self, ask: Ask) -> Array:
        self._read_for, desk = ask, self.desk
        return desk.shortlist.rows[: _propose(self.network.graph, desk, ask.user)]

    def score(self, ask: Ask, rows: Array) -> Array:
        if self._read_for is not ask:
            self.propose(ask)
        scores = np.empty(len(rows), np.float32)
        _score(self.network.graph, self.desk, ask.user, ask.time // 1000, rows, scores)
        return scores

    def explain(self, ask: Ask, rows: Array, best: Array) -> list[str]:
        return [""] * len(best)


@kernel
def _propose(graph: Graph, desk: Desk, user: int) -> int:
    reach, shortlist = desk.reach, desk.shortlist
    walk(graph, reach, shortlist, user)
    for at in range(_LATELY):
        visit(reach, desk.lately[at])
    for account in graph.leaders.rows:
        visit(reach, account)
    reach.tallies[place_of(reach, user), Path.barred] = reach.tallies[place_of(reach, 0), Path.barred] = 1
    for edge in newest(graph.following, user, MAX_REACHED):
        reach.tallies[place_of(reach, edge.account), Path.barred] = 1
    shortlist.size[0] = offers = 0
    for at in range(_LATELY):
        tallies = reach.tallies[place_of(reach, desk.lately[at])]
        if not tallies[Path.barred]:
            tallies[Path.barred] = 1
            add_row(shortlist, desk.lately[at])
    for place in range(1, reach.size[0]):
        shortlist.offers[offers], shortlist.merits[offers] = reach.accounts[place], _merit(reach.tallies[place])
        offers += not reach.tallies[place, Path.barred]
    take_best(shortlist, offers, _NEARBY)
    return shortlist.size[0]


@inline
def _merit(tallies: Array) -> float:
    """A rough chance of a follow, to choose what is worth the network's time."""
    paths = tallies[Path.friend_of_friend_weight] + f32(0.5) * tallies[Path.same_follower_weight]
    paths += f32(0.2) * (tallies[Path.same_followee_weight] + tallies[Path.fan_of_fan_weight])
    rank = tallies[Path.follower_rank]
    merit = paths + f32(3) * tallies[Path.peers_follow] + f32(0.01)
    return merit * f32(4) + f32(20) / rank if rank else merit


@kernel
def _score(graph: Graph, desk: Desk, user: int, second: int, rows: Array, scores: Array) -> None:
    for first in range(0, len(rows), SHEET_WIDTH):
        some = rows[first : first + SHEET_WIDTH]
        fill_sheet(graph, desk.reach, user, second, some, desk.net.sheet)
        score_sheet(desk.net, desk.net.served, len(some))
        copy(scores[first:], desk.net.scores[: len(some)])


@kernel
def _learn(graph: Graph, steps: Array, desk: Desk, hits: Hits, follows: Array, dense: int) -> None:
    for step in steps:
        if is_new_follow(graph, step):
            weight = min(1.0, 16 / (size_of(graph.following, step.user) + 1))
            follows[0] += weight
            if uniform(desk.random) < weight * max(dense / (dense + follows[0]), 0.002):
                _train(graph, desk, hits, step)
            for account in (step.user, step.target):
                desk.lately[desk.lately[_LATELY] % _LATELY] = account
                desk.lately[_LATELY] += 1
        apply_step(graph, step)


@part
def _train(graph: Graph, desk: Desk, hits: Hits, step: Record) -> None:
    """Makes the list that the user would have been shown just before this follow, and learns from the miss."""
    user, net, found = i64(step.user), desk.net, False
    if not size_of(graph.following, user) + size_of(graph.followers, user) or step.target > graph.met[0]:
        return
    rows = desk.shortlist.rows[: _propose(graph, desk, user)]
    for at in range(len(rows)):
        desk.chosen[at] = rows[at] == step.target
        found |= rows[at] == step.target
    if not found:
        record_hit(hits, False)
        return
    fill_sheet(graph, desk.reach, user, step.time // 1000, rows, net.sheet)
    score_sheet(net, net.weights, len(rows))
    record_hit(hits, is_hit(net, desk.chosen, len(rows)))
    add_list_loss(net, desk.chosen, i64(0), len(rows), i64(1))
    take_step(net, len(rows))
