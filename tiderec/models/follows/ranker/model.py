"""The ranker itself: one set of walks serves the candidates, their signals and their reasons."""

from typing import Any, NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, unchecked_kernel
from tiderec.compiled.numerics import Array, Record, copy, f32, fast_log2, i64
from tiderec.compiled.observers import Hook
from tiderec.compiled.references import by_reference
from tiderec.models.base import Resolved
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.ranker.hours import WAVES, note_hour, waves_at
from tiderec.models.follows.ranker.reasons import explain
from tiderec.models.follows.ranker.signals import SIGNALS, compute_features
from tiderec.models.follows.ranker.strangers import CONTEST, note_first_follow, ranker_wins
from tiderec.models.follows.ranker.walks import (
    MAX_REACHED,
    Reach,
    Tally,
    Walk,
    excess_following,
    new_reach,
    place_of,
    visit,
    walk,
)
from tiderec.models.ranking.candidates import Candidates, new_candidates, take_best
from tiderec.models.ranking.learner import (
    Learner,
    Pace,
    add_list_loss,
    is_hit,
    learn_from_scores,
    may_train,
    new_learner,
    spend,
)
from tiderec.models.ranking.network import BATCH_ROWS, Network, new_network, score_features
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.columns import view
from tiderec.state.graph import Graph, GraphArrays
from tiderec.state.hits import HitRecord, Hits, record_hit
from tiderec.state.influence import LEAST_HEARD, novelty
from tiderec.state.ragged import size_of

_NEARBY = 256
_NEARBY_IN_TRAINING = 128
_LATELY = 256  # accounts at either end of the latest follows
_MASS_PENALTY = f32(4)  # in log odds, for each doubling of the excess


@by_reference
class Workspace(NamedTuple):
    net: Network
    reach: Reach
    candidates: Candidates
    lately: Array  # a ring of pairs, each a follower and a followee. Its last cell counts the entries
    learner: Learner
    contest: Array


class Ranker(FollowModel):
    def __init__(self, graph: Graph, settings: Settings, hits: HitRecord) -> None:
        super().__init__(graph, settings, hits)
        self._net = new_network(self.columns, "follow-ranker", SIGNALS, settings.ranker.without_follow_signals)
        self._learner = new_learner(self.columns, "follow-ranker", SIGNALS, self._net)
        self._places = self.accounts.scratch(np.int32)
        self._hours = self.accounts.column("hours", np.float32, (WAVES,))
        self._lately = self.columns.column("follow-ranker.lately", np.int64, length=_LATELY + 1)
        self._contest = self.columns.column("follow-ranker.strangers", CONTEST, length=1)
        self._pace = Pace(2.2 * settings.ranker.effort, dense=1200)

    @view
    def work(self) -> Workspace:
        scratch = new_reach(self._places.data, self._hours.data), new_candidates(BATCH_ROWS, MAX_REACHED)
        return Workspace(self._net, *scratch, self._lately.data, self._learner, self._contest.data)

    def observer(self) -> tuple[Hook, Any]:
        return _observe, (self.work, self.hits.hits, self._pace)

    def knows(self, user: int) -> bool:
        return super().knows(user) or ranker_wins(self._contest.data[0])

    def propose(self, request: Resolved) -> Array:
        work = self._walked = self.work  # kept, since a view may be gathered anew before the next step
        return work.candidates.rows[: _propose(self.graph.arrays, work, request.user)]

    def score(self, request: Resolved, rows: Array) -> Array:
        scores = np.empty(len(rows), np.float32)
        _score(self.graph.arrays, self._walked, request.user, request.time // 1000, rows, scores)
        return scores

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        return explain(self.graph.arrays, self._walked.reach, self._net, request.user, request.time // 1000, rows[best])


@unchecked_kernel
def _propose(graph: GraphArrays, work: Workspace, user: int) -> int:
    return _retrieve(graph, work, user, _NEARBY)


@jitable
def _retrieve(graph: GraphArrays, work: Workspace, user: int, quota: int) -> int:
    """Walks from the user, and keeps the most promising of the accounts reached. Returns how many."""
    reach = work.reach
    candidates = work.candidates
    walk(graph, reach, candidates, user)
    for at in range(_LATELY):
        reach.accounts[visit(reach, work.lately[at])].lately += 1
    for account in graph.top.rows:
        visit(reach, account)
    reach.accounts[place_of(reach, user)].listed = reach.accounts[place_of(reach, 0)].listed = 1
    candidates.size[0] = offers = 0
    for place in range(1, reach.state[0].places):
        reached = reach.accounts[place]
        candidates.pool[offers] = reached.account
        candidates.priorities[offers] = _priority(graph, reach.tallies[place], reached)
        offers += (reached.listed | reached.followed) == 0
    take_best(candidates, offers, quota)
    return candidates.size[0]


@inline
def _priority(graph: GraphArrays, tallies: Array, reached: Record) -> float:
    """A rough chance of a follow, to choose what is worth the network's time."""
    priority = (
        f32(0.01)
        + f32(0.1) * f32(reached.lately)
        + tallies[Walk.friend_of_friend, Tally.trust]
        + f32(2) * tallies[Walk.peers_follow, Tally.trust]
    )
    priority += tallies[Walk.same_follower, Tally.trust] + f32(0.3) * tallies[Walk.same_followee, Tally.trust]
    priority += f32(0.5) * tallies[Walk.circle, Tally.trust]
    if not reached.follower_rank:
        return priority
    mutual = graph.mutual[reached.account]
    odds_of_return = f32(mutual + 1) / f32(size_of(graph.following, reached.account) - mutual + 1)
    return (f32(8) * priority + f32(1)) * odds_of_return + f32(40) / f32(reached.follower_rank)


@unchecked_kernel
def _score(graph: GraphArrays, work: Workspace, user: int, second: int, rows: Array, scores: Array) -> None:
    for first in range(0, len(rows), BATCH_ROWS):
        some = rows[first : first + BATCH_ROWS]
        _score_rows(graph, work, user, second, some, work.net.served)
        copy(scores[first:], work.net.scores[: len(some)])


@jitable
def _score_rows(graph: GraphArrays, work: Workspace, user: int, second: int, rows: Array, weights: Array) -> None:
    """Scores accounts by the network. Mass followers are marked down by rule, since it may never have reached one."""
    compute_features(graph, work.reach, user, second, rows, work.net.features)
    score_features(work.net, weights, len(rows))
    for at in range(len(rows)):
        work.net.scores[at] -= _MASS_PENALTY * fast_log2(max(excess_following(graph, rows[at]), f32(1)))


@inline
def _observe(graph: GraphArrays, step: Record, model: tuple[Workspace, Hits, Pace]) -> None:
    work, hits, pace = model
    if may_train(work.learner, pace):
        _train(graph, work, hits, step)
    now = waves_at(step.time // 1000)
    repeats = 0
    for at in range(0, _LATELY, 2):
        repeats += work.lately[at] == step.user
    for account in (step.user, step.target):
        events = size_of(graph.following, account) + size_of(graph.followers, account)
        note_hour(work.reach.hours[account], now, events)
        if novelty(float(repeats)) >= LEAST_HEARD:  # or a few dozen follows by one id would be all that is recent
            work.lately[work.lately[_LATELY] % _LATELY] = account
            work.lately[_LATELY] += 1


@jitable
def _train(graph: GraphArrays, work: Workspace, hits: Hits, step: Record) -> None:
    """Makes the list that the user would have been shown just before this follow, and learns from the miss."""
    user = i64(step.user)
    net = work.net
    learner = work.learner
    found = False
    if step.target > graph.visible[0]:
        return
    rows = work.candidates.rows[: _retrieve(graph, work, user, _NEARBY_IN_TRAINING)]
    spend(learner, 0.5 + work.reach.state[0].edges / 6000, 0)
    for at in range(len(rows)):
        learner.chosen[at] = rows[at] == step.target
        found |= rows[at] == step.target
    if found:
        _score_rows(graph, work, user, step.time // 1000, rows, learner.weights)
    if size_of(graph.following, user) + size_of(graph.followers, user):
        record_hit(hits, found and is_hit(net, learner, len(rows)))
    else:
        note_first_follow(work.contest[0], graph, step.target, rows[: len(rows) * found], net.scores)
    if found:
        add_list_loss(net, learner, 0, len(rows), 1)
        learn_from_scores(net, learner, len(rows))
