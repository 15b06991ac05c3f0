"""The ranker itself: one set of walks serves the candidates, their signals and their reasons."""

from typing import NamedTuple

import numpy as np

from tiderec.kernels import inline, part, steady
from tiderec.models.base import Ask
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.ranker.hours import WAVES, note_hour, waves_at
from tiderec.models.follows.ranker.reasons import explain
from tiderec.models.follows.ranker.signals import SIGNALS, fill_sheet
from tiderec.models.follows.ranker.walks import (
    MAX_REACHED,
    Reach,
    Tally,
    Walk,
    new_reach,
    place_of,
    visit,
    walk,
)
from tiderec.models.ranking.learner import (
    Learner,
    Pace,
    add_list_loss,
    is_hit,
    learn_from_sheet,
    may_train,
    new_learner,
    spend,
)
from tiderec.models.ranking.network import SHEET_ROWS, Network, new_network, score_sheet
from tiderec.models.ranking.shortlist import Shortlist, new_shortlist, take_best
from tiderec.numerics import Array, Record, copy, f32, i64
from tiderec.settings import Settings
from tiderec.state import graph as graphs
from tiderec.state.columns import view
from tiderec.state.graph import Graph, apply_step, is_new_follow
from tiderec.state.hits import HitRecord, Hits, record_hit
from tiderec.state.ragged import size_of

_NEARBY, _NEARBY_IN_TRAINING = 256, 128
_LATELY = 256  # accounts at either end of the latest follows


class Desk(NamedTuple):
    net: Network
    reach: Reach
    shortlist: Shortlist
    lately: Array  # a ring; its last cell counts the entries
    learner: Learner


class Ranker(FollowModel):
    def __init__(self, network: graphs.Network, settings: Settings, hits: HitRecord) -> None:
        super().__init__(network, settings, hits)
        self._net = new_network(self.space, "follow-ranker", SIGNALS, settings.ranker.without_follow_signals)
        self._learner = new_learner(self.space, "follow-ranker", self._net)
        self._places = self.accounts.scratch(np.int32)
        self._hours = self.accounts.column("hours", np.float32, (WAVES,))
        self._lately = self.space.column("follow-ranker.lately", np.int64, length=_LATELY + 1)
        self._pace = Pace(2.2 * settings.ranker.effort, dense=1200)
        self._read_for: Ask | None = None

    @view
    def desk(self) -> Desk:
        scratch = new_reach(self._places.data, self._hours.data), new_shortlist(SHEET_ROWS, MAX_REACHED)
        return Desk(self._net, *scratch, self._lately.data, self._learner)

    def learn(self, steps: Array) -> None:
        _learn(self.network.graph, steps, self.desk, self.hits.hits, self._pace)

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
        return explain(self.network.graph, self.desk.reach, self._net, ask.user, ask.time // 1000, rows[best])


@steady
def _propose(graph: Graph, desk: Desk, user: int) -> int:
    return _shortlist(graph, desk, user, i64(_NEARBY))


@part
def _shortlist(graph: Graph, desk: Desk, user: int, quota: int) -> int:
    reach, shortlist = desk.reach, desk.shortlist
    walk(graph, reach, shortlist, user)
    for at in range(_LATELY):
        reach.met[visit(reach, desk.lately[at])].lately += 1
    for account in graph.leaders.rows:
        visit(reach, account)
    reach.met[place_of(reach, user)].listed = reach.met[place_of(reach, 0)].listed = 1
    shortlist.size[0] = offers = 0
    for place in range(1, reach.state[0].places):
        met = reach.met[place]
        shortlist.offers[offers], shortlist.merits[offers] = met.account, _merit(graph, reach.tallies[place], met)
        offers += (met.listed | met.followed) == 0
    take_best(shortlist, offers, quota)
    return shortlist.size[0]


@inline
def _merit(graph: Graph, tallies: Array, met: Record) -> float:
    """A rough chance of a follow, to choose what is worth the network's time."""
    merit = (
        f32(0.01)
        + f32(0.1) * f32(met.lately)
        + tallies[Walk.friend_of_friend, Tally.trust]
        + f32(2) * tallies[Walk.peers_follow, Tally.trust]
    )
    merit += tallies[Walk.same_follower, Tally.trust] + f32(0.3) * tallies[Walk.same_followee, Tally.trust]
    if not met.follower_rank:
        return merit
    mutual = graph.mutual[met.account]
    odds_of_return = f32(mutual + 1) / f32(size_of(graph.following, met.account) - mutual + 1)
    return (f32(8) * merit + f32(1)) * odds_of_return + f32(40) / f32(met.follower_rank)


@steady
def _score(graph: Graph, desk: Desk, user: int, second: int, rows: Array, scores: Array) -> None:
    for first in range(0, len(rows), SHEET_ROWS):
        some = rows[first : first + SHEET_ROWS]
        fill_sheet(graph, desk.reach, user, second, some, desk.net.sheet)
        score_sheet(desk.net, desk.net.served, len(some))
        copy(scores[first:], desk.net.scores[: len(some)])


@steady
def _learn(graph: Graph, steps: Array, desk: Desk, hits: Hits, pace: Pace) -> None:
    for step in steps:
        if is_new_follow(graph, step):
            if may_train(desk.learner, pace):
                _train(graph, desk, hits, step)
            now = waves_at(step.time // 1000)
            for account in (step.user, step.target):
                events = size_of(graph.following, account) + size_of(graph.followers, account)
                note_hour(desk.reach.hours[account], now, events)
                desk.lately[desk.lately[_LATELY] % _LATELY] = account
                desk.lately[_LATELY] += 1
        apply_step(graph, step)


@part
def _train(graph: Graph, desk: Desk, hits: Hits, step: Record) -> None:
    """Makes the list that the user would have been shown just before this follow, and learns from the miss."""
    user, net, learner, found = i64(step.user), desk.net, desk.learner, False
    if not size_of(graph.following, user) + size_of(graph.followers, user) or step.target > graph.met[0]:
        return
    rows = desk.shortlist.rows[: _shortlist(graph, desk, user, i64(_NEARBY_IN_TRAINING))]
    spend(learner, 0.5 + desk.reach.state[0].edges / 6000)
    for at in range(len(rows)):
        learner.chosen[at] = rows[at] == step.target
        found |= rows[at] == step.target
    if not found:
        record_hit(hits, False)
        return
    fill_sheet(graph, desk.reach, user, step.time // 1000, rows, net.sheet)
    score_sheet(net, learner.weights, len(rows))
    record_hit(hits, is_hit(net, learner, len(rows)))
    add_list_loss(net, learner, i64(0), len(rows), i64(1))
    learn_from_sheet(net, learner, len(rows))
