"""Follows, unfollows, blocks and hidden accounts, for the feed `follows`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.export import Export, Note, Rows, ids, in_parts, interleaved
from tiderec.domains.filters import Filter
from tiderec.domains.models import Models
from tiderec.models.follows.top_pop import TopPop
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event, format_time
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Settings
from tiderec.state.clock import NEVER
from tiderec.state.columns import ColumnStore
from tiderec.state.cuts import ACTS, time_of
from tiderec.state.graph import STEP, Graph, ingest_loop
from tiderec.state.keys import key_of, stand_in
from tiderec.state.ragged import spread_out


class Follows(Domain):
    """The domain of follows and blocks. The graph is shared state, so every worker applies every event in full."""

    family = "follows"
    lists_people = True

    def __init__(self, columns: ColumnStore, settings: Settings, others: Mapping[str, Domain]) -> None:
        super().__init__(columns, settings, others)
        self.graph = Graph(columns)
        self.vocabulary = self.graph.accounts
        self.models = Models(self.family, self.graph, settings, TopPop)
        self._steps = np.zeros(0, STEP)

    def prepare(self, batch: Batch, clocks: Array, remote: Array) -> None:
        steps = self._steps = self.graph.steps_of(batch, self.sign_ins.would_revive(batch))
        steps["time"] = np.where(clocks > NEVER, np.minimum(steps["time"], clocks), steps["time"])
        self.graph.make_room(steps)

    def prepare_held(self, other: "Follows") -> int:
        """Follows of the same time are spread out, so that everyone's first come before anyone's last."""
        self.vocabulary.mirror(other.vocabulary)
        steps = other.graph.steps_between(Kind.FOLLOW, *other.graph.held_follows())
        sizes = other.graph.following.spans.data["size"]
        shares = (spread_out(np.zeros_like(sizes), sizes) + 0.5) / sizes[steps["user"]]
        self._steps = steps[np.lexsort((shares, steps["time"]))]
        self.graph.make_room(self._steps)
        return len(steps)

    def learn(self, start: int, stop: int, clock: int) -> None:
        if stop > start:
            self.models.ingest(ingest_loop, self.graph.arrays, self.graph.intake(self._steps[start:stop]))

    def barred(self, wanted: Filter) -> Array:
        return self.graph.hidden.data[: self.vocabulary.index.size]

    def users(self) -> Iterator[str]:
        sizes = self.graph.following.spans.data["size"] + self.graph.followers.spans.data["size"]
        return map(self.vocabulary.name, np.flatnonzero(sizes).tolist())

    def describe(self, user: str) -> dict[str, Any]:
        """Returns what is held about an account.

        Each list is in order of time. An account that has been erased has no id to give.
        """
        row = self.vocabulary.row(user)
        key = key_of(user.encode())
        names = self.vocabulary.names
        follows = self.graph.follows_of(row)
        cuts = self.graph.cuts
        blockers, blocked, times = cuts.acts("block", key)
        in_force = times > cuts.latest(blockers, blocked, "unblock")
        unblockers, unblocked, _ = cuts.acts("unblock", key)
        unfollowers, unfollowed, _ = cuts.acts("unfollow", key)
        return {
            "following": names(follows["target"][follows["user"] == row].tolist()),
            "following_since": list(map(format_time, follows["time"][follows["user"] == row].tolist())),
            "followers": names(follows["user"][follows["target"] == row].tolist()),
            "hidden": self._known(np.where(blockers == key, blocked, blockers)[in_force]),
            "unblocked": self._known(unblocked[unblockers == key]),
            "unfollowed": self._known(unfollowed[unfollowers == key]),
            "available": not self.graph.hidden.data[row],
        }

    def _known(self, keys: Array) -> list[str]:
        return self.vocabulary.names([row for row in dict.fromkeys(self.vocabulary.index.find(keys).tolist()) if row])

    def export(self, clock: int) -> Export:
        """Follows come last, since one that is held has outlasted any cut of the same time."""
        for some in in_parts(np.flatnonzero(stamps := self.graph.hidden_stamps.data)):
            fields = {"time": time_of(stamps[some]), "user": ids(self.vocabulary, some)}
            yield Rows("account", fields | {"available": ~self.graph.hidden.data[some]})
        for act in ACTS:
            users, targets, times = self.graph.cuts.acts(act)
            users, targets = map(self.vocabulary.index.find, (users, targets))
            for some in in_parts(np.flatnonzero(targets)):
                yield self._rows(act, users[some], targets[some], times[some])
            yield Note(np.count_nonzero(targets == 0), f"{{}} {act}s of erased accounts are left out, having no id.")
        for users, edges in interleaved(self.graph.following, self.vocabulary.known):
            yield self._rows("follow", users, edges["account"], self.graph.follows.times(users, edges["account"]))

    def _rows(self, kind: str, users: Array, targets: Array, times: Array) -> Rows:
        return Rows(kind, {"time": times, "user": ids(self.vocabulary, users), "target": ids(self.vocabulary, targets)})

    def events_of(self, user: str) -> Iterator[Event]:
        graph = self.graph
        row = self.vocabulary.row(user)
        key = key_of(user.encode())
        if not row and self.sign_ins.erased_at(np.array([key]))[0] == NEVER:  # only the erased have cuts and no row
            return

        def between(kind: str, time: int, *keys: int) -> Event:
            actor, target = (user if end == key else self.name_of(end) or stand_in(end) for end in keys)
            return Event(kind, time, user=actor, target=target)

        for entry in graph.replaced_of(key):
            time = int(time_of(entry["time"]))
            if entry["kind"] == Kind.ACCOUNT:
                yield Event("account", time, user=user, available=bool(entry["amount"]))
            else:
                yield between(Kind(entry["kind"]).name.lower(), time, *entry["ends"].tolist())
        if stamp := graph.hidden_stamps.data.item(row):
            yield Event("account", stamp - 1, user=user, available=not graph.hidden.data[row])
        for act in ACTS:
            for actor, target, time in zip(*(column.tolist() for column in graph.cuts.acts(act, key)), strict=True):
                yield between(act, time, actor, target)
        for actor, target, time in graph.follows_of(row)[["user", "target", "time"]].tolist():
            yield Event("follow", time, user=self.vocabulary.name(actor), target=self.vocabulary.name(target))

    def blockers_of_stranger(self, user: str) -> list[str]:
        """Who has blocked an id since it was erased, while it has no account by which a model would know."""
        key = key_of(user.encode())
        if self.vocabulary.row(user) or self.sign_ins.erased_at(np.array([key]))[0] == NEVER:
            return []
        blockers, blocked, times = self.graph.cuts.acts("block", key)
        return self._known(blockers[times > self.graph.cuts.latest(blockers, blocked, "unblock")])

    def name_of(self, key: int) -> str:
        """The id of the account with this key. It is empty for one that is unknown, or has been erased."""
        return self.vocabulary.name(self.vocabulary.index.find(np.array([key])).item())

    def wipe(self, user: str) -> None:
        self.graph.wipe(user)
