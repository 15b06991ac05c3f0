"""Visits and searches, for the feed `sites`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export, Note, Rows
from tiderec.domains.feedback import FeedbackDomain, exported
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.fields import RANGES
from tiderec.schema.kinds import Kind
from tiderec.state.feedback import LINKS, STEP, VALUES
from tiderec.state.relations import BY_OTHER, set_times


class Sites(FeedbackDomain):
    family = "sites"
    counts = True

    def steps_of(self, batch: Batch) -> tuple[Array, Array]:
        rows = batch.rows
        feedback = self.feedback
        steps = np.zeros(len(batch), STEP)
        visits = rows["kind"] == Kind.VISIT.value
        steps["relation"] = np.where(visits, VALUES, LINKS)
        steps["value"] = rows["amount"]
        set_times(steps, rows["time"])
        steps["user"] = feedback.users.add(batch.text, rows["user"])
        steps["other"][visits] = feedback.items.add(batch.text, rows["object"][visits])
        steps["other"][~visits] = feedback.words.add(batch.text, rows["object"][~visits])
        return steps, np.ones(len(steps), np.int64)

    def export(self, clock: int) -> Export:
        feedback = self.feedback
        for kind, relation, other, others in (
            ("visit", feedback.values, "item", feedback.items),
            ("search", feedback.links, "query", feedback.words),
        ):
            for cells, fields in self._export_cells(relation, other, others, clock):
                yield Rows(kind, fields | {"count": np.minimum(cells["value"], RANGES["count"][1])})
                yield Note(len(cells), f"{{}} {kind} rows each sum up a user's for one {other}, dated at the latest.")

    def events_of(self, user: str) -> Iterator[Event]:
        feedback = self.feedback
        row = feedback.users.row(user)
        yield from self._events("visit", feedback.history_of(VALUES, row), "item", feedback.items)
        yield from self._events("search", feedback.history_of(LINKS, row), "query", feedback.words)

    def describe(self, user: str) -> dict[str, Any]:
        feedback = self.feedback
        row = feedback.users.row(user)
        query = feedback.words.name
        return {
            "visits": [exported(c, "count", **self._item_of(c)) for c in feedback.values.of_user(row)],
            "searches": [exported(c, "count", query=query(c["ends"][BY_OTHER])) for c in feedback.links.of_user(row)],
            "site_factors": self.model.describe(row),
        }
