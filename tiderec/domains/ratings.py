"""Ratings, trust and tags, for the feed `ratings`. Follows stand in for trust until the first `trust` event."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.export import Export, Rows, ids
from tiderec.domains.feedback import FeedbackDomain, exported
from tiderec.domains.follows import Follows
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Settings
from tiderec.state.columns import ColumnStore
from tiderec.state.feedback import LINKS, STEP, TAGS, VALUES
from tiderec.state.graph import Graph
from tiderec.state.keys import as_spans
from tiderec.state.relations import BY_OTHER, BY_USER, set_times, times_of

_STATE = np.dtype([("begun", "?"), ("has_trust", "?")])


class Ratings(FeedbackDomain):
    family = "ratings"
    also_takes = (Kind.FOLLOW, Kind.UNFOLLOW, Kind.BLOCK)  # a log of follows alone pays nothing for this domain
    counts = False

    def __init__(self, columns: ColumnStore, settings: Settings, others: Mapping[str, Domain]) -> None:
        super().__init__(columns, settings, others)
        self._state = columns.column("ratings.state", _STATE, length=1).data[0]

    def prepare(self, batch: Batch, clocks: Array, remote: Array) -> None:
        """Prepares a batch for learning.

        The engine begins a part at a domain's first event and at the first trust, so nothing here comes early.
        """
        if batch.rows["kind"][0] == Kind.TRUST.value and not self._state["has_trust"]:
            self._drop_follows()
            self._state["has_trust"] = True
            self._state["begun"] = False
        if not self._state["begun"] and self._graph:
            self._copy_graph(self._graph)
        self._state["begun"] = True
        super().prepare(batch, clocks, remote)
        self._withdraw_cut(self._steps)

    @property
    def _graph(self) -> Graph | None:
        follows = self.others.get(Follows.family)
        return follows.graph if isinstance(follows, Follows) else None

    def _copy_graph(self, graph: Graph) -> None:
        """Gives the links what they would have had from the graph's events so far."""
        blockers, blocked, times = graph.cuts.acts("block")
        cuts = [(blockers, blocked, times), (blocked, blockers, times)]
        for users, targets, times in cuts + ([] if self._state["has_trust"] else [graph.cuts.acts("unfollow")]):
            self._copy_links(graph, graph.accounts.index.find(users), graph.accounts.index.find(targets), times, np.nan)
        if not self._state["has_trust"]:
            self._copy_links(graph, *graph.held_follows(), 1.0)

    def _copy_links(self, graph: Graph, users: Array, targets: Array, times: Array, value: float) -> None:
        named = (np.minimum(users, targets) > 0) & (np.maximum(users, targets) < graph.accounts.known)
        accounts, ends = np.unique(np.stack([users[named], targets[named]]), return_inverse=True)
        rows = self.feedback.users.add(*as_spans(map(graph.accounts.name, accounts.tolist())))
        steps = np.zeros(named.sum(), STEP)
        steps["relation"] = LINKS
        steps["user"] = rows[ends[0]]
        steps["other"] = rows[ends[1]]
        steps["value"] = value
        set_times(steps, times[named])
        self._take(steps)

    def _drop_follows(self) -> None:
        """Removes the follows that stood in for trust.

        Their times go too, or they would hold against trust that is dated earlier.
        """
        links = self.feedback.links
        steps = self.feedback.steps_for(LINKS, links.cells[links.cells["ends"][:, BY_USER] > 0])
        steps["value"] = np.nan
        self._take(steps)
        links.forget_withdrawn()
        replaced = self.feedback.replaced.entries
        replaced[replaced["kind"] == LINKS] = 0

    def steps_of(self, batch: Batch) -> tuple[Array, Array]:
        """Returns the events' steps.

        A block has two steps, to end trust both ways. A follow has none once there is real trust.
        """
        kinds = batch.rows["kind"]
        is_follow = (kinds == Kind.FOLLOW.value) | (kinds == Kind.UNFOLLOW.value)
        sizes = np.where(is_follow, not self._state["has_trust"], 1 + (kinds == Kind.BLOCK.value))
        if self.sign_ins.would_revive(batch)[0]:  # such an event is a part by itself
            sizes *= self.feedback.users.row(batch.read(0, "object")) > 0
        events = np.repeat(np.arange(len(batch)), sizes)
        rows = batch.rows.take(events)
        steps = self._look_up(rows, batch.text)
        ends_trust = (rows["kind"] == Kind.UNFOLLOW.value) | (rows["kind"] == Kind.BLOCK.value) | (rows["amount"] == 0)
        steps["value"] = np.where((steps["relation"] == LINKS) & ends_trust, np.nan, rows["amount"])
        set_times(steps, rows["time"])
        backward = np.flatnonzero(events[1:] == events[:-1]) + 1
        steps["user"][backward], steps["other"][backward] = steps["other"][backward], steps["user"][backward]
        return steps, sizes

    def _withdraw_cut(self, steps: Array) -> None:
        """Withdraws the links that the graph has since seen ended, where their cells do not know of that."""
        cut_times = self._cut_times(steps)
        cut = np.flatnonzero(cut_times > times_of(steps))
        cells = self.feedback.links.arrays.cells[steps["cell"][cut]]
        steps["value"][cut[times_of(cells) < cut_times[cut]]] = np.nan

    def _cut_times(self, steps: Array) -> Array:
        """When the graph last saw each link ended. It knows that even of an account that had no id at the time."""
        times = np.full(len(steps), -1)
        links = np.flatnonzero(steps["relation"] == LINKS)
        if self._graph and len(links):
            ends = [self.feedback.users.keys[steps[end][links]] for end in ("user", "other")]
            cuts = self._graph.cuts
            times[links] = cuts.latest(ends[0], ends[1], "block", both_ways=True)
            if not self._state["has_trust"]:
                times[links] = np.maximum(times[links], cuts.latest(ends[0], ends[1], "unfollow"))
        return times

    def _look_up(self, rows: Array, text: Array) -> Array:
        feedback = self.feedback
        steps = np.zeros(len(rows), STEP)
        relations = np.where(rows["kind"] == Kind.RATING.value, VALUES, np.where(rows["kind"] == Kind.TAG, TAGS, LINKS))
        is_link = (relations == LINKS)[:, None]
        people = feedback.users.add(text, np.stack([rows["user"], rows["object"] * is_link], axis=1).reshape(-1, 2))
        steps["relation"] = relations
        steps["user"] = people[0::2]
        steps["other"] = people[1::2] + feedback.items.add(text, rows["object"] * ~is_link)
        steps["label"] = feedback.words.add(text, rows["label"])
        return steps

    def distrusted(self, user: str) -> list[str]:
        links = self.feedback.links.latest(self.feedback.users.row(user))
        return self.feedback.users.names(links["row"][links["value"] < 0].tolist())

    def export(self, clock: int) -> Export:
        feedback = self.feedback
        for cells, fields in self._export_cells(feedback.values, "item", feedback.items, clock):
            yield Rows("rating", fields | {"value": cells["value"]})
        for cells, fields in self._export_cells(feedback.tags, "item", feedback.items, clock):
            yield Rows("tag", fields | {"tag": ids(feedback.words, cells["label"])})
        if self._state["has_trust"]:  # until then, the links are the follows
            for cells, fields in self._export_cells(feedback.links, "target", feedback.users, clock):
                yield Rows("trust", fields | {"value": np.nan_to_num(cells["value"])})

    def events_of(self, user: str) -> Iterator[Event]:
        feedback = self.feedback
        row = feedback.users.row(user)
        yield from self._events("rating", feedback.history_of(VALUES, row), "item", feedback.items)
        yield from self._events("tag", feedback.history_of(TAGS, row), "item", feedback.items)
        for end in (BY_USER, BY_OTHER) if self._state["has_trust"] else ():  # until then, the links are the follows
            yield from self._events("trust", feedback.history_of(LINKS, row, end), "target", feedback.users)

    def describe(self, user: str) -> dict[str, Any]:
        feedback = self.feedback
        row = feedback.users.row(user)
        person = feedback.users.name
        return {
            "ratings": [exported(c, "value", **self._item_of(c)) for c in feedback.values.of_user(row)],
            "trust": [exported(c, "value", target=person(c["ends"][BY_OTHER])) for c in feedback.links.of_user(row)],
            "trust_received": int(feedback.links.heads(BY_OTHER)["count"][row]),
            "tags": [
                exported(c, None, **self._item_of(c), tag=feedback.words.name(c["label"]))
                for c in feedback.tags.of_user(row)
            ],
            "rating_factors": self.model.describe(row),
        }
