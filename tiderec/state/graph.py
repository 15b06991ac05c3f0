"""Who follows whom, in both directions, and who is hidden from whom.

Events settle by their times, in whatever order they arrive. Of two with the same time, the later to arrive holds.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.compiled.observers import Hook, compile_loop
from tiderec.compiled.references import by_reference
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.state.columns import ColumnStore, view
from tiderec.state.cuts import CutArrays, Cuts, cut_between, last_cut, stamp_of
from tiderec.state.edges import EDGE, FOLLOWERS, FOLLOWING, FollowArrays, FollowIndex, follow_of, link, unlink
from tiderec.state.influence import ANY_ACT, LEAST_HEARD, REPEAT_MS, PaceArrays, Paces, weigh, within_shares
from tiderec.state.keys import key_of, keys_of
from tiderec.state.ragged import SPAN, Ragged, RaggedArrays, cells_of, size_of
from tiderec.state.replaced import Replaced, ReplacedArrays, keep
from tiderec.state.top_rows import TopRows, new_top_rows, promote
from tiderec.state.vocabulary import Vocabulary, reveal

STEP = np.dtype(
    [
        ("stamp", "<i8"),  # of the event's own time, by which it settles
        ("time", "<i8"),  # that models learn from, which is never ahead of the clock
        ("target_key", "<i8"),
        ("user", "<i4"),
        ("target", "<i4"),
        ("kind", "u1"),
        ("available", "?"),
    ],
    align=True,
)
_MOST_REPLACED = 3  # by one step: a block replaces an earlier one, and a follow each way


@by_reference
class GraphArrays(NamedTuple):
    following: RaggedArrays  # of `EDGE`, the newest last
    followers: RaggedArrays
    cuts: CutArrays
    hidden: Array  # by account: whether it is suggested to nobody
    hidden_stamps: Array  # of the `account` event that said so, or said not
    mutual: Array  # by account: how many of those it follows follow it
    top: TopRows  # the most followed
    keys: Array  # 0 for an erased account
    visible: Array  # the last account that an event has named


class Intake(NamedTuple):
    """Steps to take in, with the arrays that only this needs, and that no list therefore loads."""

    follows: FollowArrays
    paces: PaceArrays
    replaced: ReplacedArrays
    steps: Array


class Graph:
    """Owns the arrays of a `GraphArrays`."""

    def __init__(self, columns: ColumnStore) -> None:
        self.columns = columns
        self.accounts = Vocabulary(columns, "accounts")
        self.following, self.followers = (
            Ragged(self.accounts.column(name, SPAN), columns.column(f"graph.{name}", EDGE))
            for name in ("following", "followers")
        )
        self.follows = FollowIndex(columns)
        self.cuts = Cuts(columns)
        self.replaced = Replaced(columns, "graph")  # by keys, and with stamps for times
        self._paces = Paces(columns, "graph.paces")
        self.hidden = self.accounts.column("unavailable", bool)
        self.hidden_stamps = self.accounts.column("unavailable-stamps", np.int64)
        self._mutual = self.accounts.column("mutual", np.int32)
        self._top = new_top_rows(columns, "graph.leaders")

    @view
    def arrays(self) -> GraphArrays:
        edges = (
            self.following.arrays,
            self.followers.arrays,
            self.cuts.arrays,
            self.hidden.data,
            self.hidden_stamps.data,
        )
        top = TopRows(*(column.data for column in self._top))
        return GraphArrays(*edges, self._mutual.data, top, self.accounts.keys, self.accounts.visible.data)

    def intake(self, steps: Array) -> Intake:
        replaced = self.replaced.with_room(_MOST_REPLACED * len(steps))
        return Intake(self.follows.arrays, self._paces.arrays, replaced, steps)

    def steps_of(self, batch: Batch, nameless: Array) -> Array:
        """Enrols the accounts, but not the target of an event that is marked `nameless`."""
        rows = batch.rows
        steps = np.zeros(len(batch), STEP)
        spans = np.stack([rows["user"], rows["object"] * ~nameless[:, None]], axis=1)
        ends = self.accounts.add(batch.text, spans.reshape(-1, 2))
        steps["user"] = ends[0::2]
        steps["target"] = ends[1::2]
        steps["target_key"] = keys_of(batch.text, rows["object"])
        steps["target"][nameless] = self.accounts.index.find(steps["target_key"][nameless])
        steps["kind"] = rows["kind"]
        steps["time"] = rows["time"]
        steps["stamp"] = stamp_of(rows["time"])
        for at in np.flatnonzero(rows["kind"] == Kind.ACCOUNT.value).tolist():
            steps["available"][at] = batch.detail(at).available
        return steps

    def steps_between(self, kind: Kind, users: Array, targets: Array, times: Array) -> Array:
        steps = np.zeros(len(users), STEP)
        steps["kind"] = kind
        steps["user"] = users
        steps["target"] = targets
        steps["time"] = times
        steps["target_key"] = self.accounts.keys[targets]
        steps["stamp"] = stamp_of(steps["time"])
        return steps

    def make_room(self, steps: Array) -> None:
        is_follow = steps["kind"] == Kind.FOLLOW
        follows = steps[is_follow]
        cuts = steps[~is_follow & (steps["kind"] != Kind.ACCOUNT)]
        self.following.make_room(follows["user"])
        self.followers.make_room(follows["target"])
        self.follows.make_room(follows["user"], follows["target"])
        if len(cuts):
            self.cuts.make_room(self.accounts.keys[cuts["user"]], cuts["target_key"])

    def take(self, steps: Array) -> None:
        """Applies steps to the graph, with no model looking on."""
        if len(steps):
            self.make_room(steps)
            compile_loop(ingest_loop, ())(self.arrays, self.intake(steps), ())

    def cells_of(self, lists: Ragged) -> tuple[Array, Array]:
        """Every edge of these lists, with the account whose list it is in."""
        sizes, edges = lists.gather(np.arange(self.accounts.known))
        return np.repeat(np.arange(len(sizes)), sizes), edges

    def held_follows(self) -> tuple[Array, Array, Array]:
        """The user, the target and the time of each, by user."""
        users, edges = self.cells_of(self.following)
        return users, edges["account"], self.follows.times(users, edges["account"])

    def follows_of(self, account: int) -> Array:
        """The steps that would make its follows again, both ways, in order of time."""
        out = self.following[account]["account"]
        into = self.followers[account]["account"]
        users = np.append(np.full_like(out, account), into)
        targets = np.append(out, np.full_like(into, account))
        steps = self.steps_between(Kind.FOLLOW, users, targets, self.follows.times(users, targets))
        return steps[np.argsort(steps["time"], kind="stable")]

    def edges(self) -> tuple[Array, Array]:
        """A copy of the graph as compressed rows: where each account's followees start, and the followees.

        It is for refits, so no account has more than its share of the follows.
        """
        users, edges = self.cells_of(self.following)
        kept = within_shares(users)
        starts = users[kept].searchsorted(np.arange(self.accounts.known + 1))
        return starts, np.ascontiguousarray(edges["account"][kept])

    def replaced_of(self, key: int) -> Array:
        """The replaced events that were done by or to an account."""
        return self.replaced.in_order((self.replaced.entries["ends"] == key).any(axis=1))

    def wipe(self, name: str) -> None:
        """Takes out an account with its id, and all that was done by or to it."""
        self.cuts.wipe(key_of(name.encode()))
        self._paces.forget(key_of(name.encode()))
        if account := self.accounts.row(name):
            _cut_off(self.arrays, self.follows.arrays, account)
            self.accounts.erase(account)
        entries = self.replaced.entries
        entries[(entries["ends"] == key_of(name.encode())).any(axis=1)] = 0


@inline
def _count_mutual(graph: GraphArrays, index: FollowArrays, user: int, target: int, change: int) -> None:
    if follow_of(index, target, user).stamp:
        graph.mutual[user] += change
        graph.mutual[target] += change


@jitable
def _follow(graph: GraphArrays, index: FollowArrays, step: Record) -> None:
    user = i64(step.user)
    target = i64(step.target)
    near = follow_of(index, user, target).near
    near[FOLLOWING] = link(graph.following, user, target, step.time)
    near[FOLLOWERS] = link(graph.followers, target, user, step.time)
    _count_mutual(graph, index, user, target, 1)
    promote(graph.top, target, float(size_of(graph.followers, target)))


@jitable
def _unfollow(graph: GraphArrays, index: FollowArrays, user: int, target: int) -> None:
    follow = follow_of(index, user, target)
    unlink(index, graph.following, FOLLOWING, user, target, follow.near[FOLLOWING])
    unlink(index, graph.followers, FOLLOWERS, target, user, follow.near[FOLLOWERS])
    follow.stamp = follow.near[FOLLOWING] = follow.near[FOLLOWERS] = 0
    _count_mutual(graph, index, user, target, -1)


@inline
def _end_earlier_follow(graph: GraphArrays, intake: Intake, user: int, target: int, stamp: int) -> None:
    followed = follow_of(intake.follows, user, target).stamp
    if 0 < followed <= stamp:
        keep(intake.replaced, Kind.FOLLOW.value, graph.keys[user], graph.keys[target], followed)
        _unfollow(graph, intake.follows, user, target)


@inline
def _later(graph: GraphArrays, replaced: ReplacedArrays, step: Record, held: int) -> int:
    """Returns the later of a step's stamp and that of the same act before, if any. The earlier is kept as replaced."""
    if held:
        keep(replaced, step.kind, graph.keys[step.user], step.target_key, min(held, step.stamp))
    return max(held, step.stamp)


@jitable
def _cut(graph: GraphArrays, intake: Intake, step: Record) -> None:
    user = i64(step.user)
    target = i64(step.target)
    key = graph.keys[step.user]
    cut = cut_between(graph.cuts, key, step.target_key)
    side = i64(key > step.target_key)
    cut.ends[side] = key
    cut.ends[1 - side] = step.target_key
    if step.kind == Kind.UNBLOCK.value:
        cut.unblock[side] = _later(graph, intake.replaced, step, cut.unblock[side])
        return
    _end_earlier_follow(graph, intake, user, target, step.stamp)
    if step.kind == Kind.BLOCK.value:
        cut.block[side] = _later(graph, intake.replaced, step, cut.block[side])
        cut.unblock[side] *= cut.unblock[side] != step.stamp
        _end_earlier_follow(graph, intake, target, user, step.stamp)
    else:
        cut.unfollow[side] = _later(graph, intake.replaced, step, cut.unfollow[side])


@inline
def _hide(graph: GraphArrays, replaced: ReplacedArrays, step: Record) -> None:
    held = graph.hidden_stamps[step.user]
    if held:
        loser = keep(replaced, step.kind, graph.keys[step.user], 0, min(held, step.stamp))
        loser.amount = step.available if step.stamp < held else not graph.hidden[step.user]
    if step.stamp >= held:
        graph.hidden_stamps[step.user] = step.stamp
        graph.hidden[step.user] = not step.available


@inline
def _is_heard(graph: GraphArrays, paces: PaceArrays, step: Record) -> bool:
    """Weighs a new follow. One that undoes a recent unfollow is at least the id's third act on that account."""
    user = graph.keys[step.user]
    cut = last_cut(graph.cuts, user, step.target_key)
    repeats = 2.0 if cut and step.stamp - cut < REPEAT_MS else 0.0
    return weigh(paces, user, step.time, ANY_ACT, 1, repeats) >= LEAST_HEARD


def ingest_loop(observe: Hook) -> Callable[..., None]:
    """Models see each new follow just before the graph takes it in, unless `influence` mutes it."""

    def ingest(graph: GraphArrays, intake: Intake, models: tuple) -> None:
        index, paces, replaced, steps = intake
        for step in steps:
            if step.kind == Kind.ACCOUNT.value:
                _hide(graph, replaced, step)
            elif step.kind != Kind.FOLLOW.value:
                _cut(graph, intake, step)
            elif step.stamp >= last_cut(graph.cuts, graph.keys[step.user], step.target_key):
                follow = follow_of(index, step.user, step.target)
                if not follow.stamp:
                    if _is_heard(graph, paces, step):
                        observe(graph, step, models)
                    _follow(graph, index, step)
                follow.stamp = _later(graph, replaced, step, follow.stamp)
            else:
                keep(replaced, step.kind, graph.keys[step.user], step.target_key, step.stamp)
            reveal(graph.visible, max(step.user, step.target))

    return ingest


@kernel
def _cut_off(graph: GraphArrays, index: FollowArrays, account: int) -> None:
    while size_of(graph.following, account):
        _unfollow(graph, index, account, cells_of(graph.following, account)[-1].account)
    while size_of(graph.followers, account):
        _unfollow(graph, index, cells_of(graph.followers, account)[-1].account, account)
