"""What `ratings` and `sites` share: feeds whose score is a predicted value, over state that every worker holds."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from tiderec.compiled.numerics import Array, Record
from tiderec.domains.base import Domain
from tiderec.domains.export import Export, ids, in_parts
from tiderec.domains.feedback_lists import FeedbackLists
from tiderec.domains.models import Models
from tiderec.models.social.base import INFANCY_CELLS
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event, format_time
from tiderec.schema.settings import Settings
from tiderec.state.columns import ColumnStore
from tiderec.state.feedback import STEP, VALUES, Feedback, ingest_loop
from tiderec.state.relations import BY_OTHER, BY_USER, Relation, times_of
from tiderec.state.vocabulary import Vocabulary

_SCHEDULE = np.dtype([("values", "<i8"), ("rescale_at", "<i8"), ("fit_at", "<i8")])


class FeedbackDomain(FeedbackLists):
    counts: ClassVar[bool]

    def __init__(self, columns: ColumnStore, settings: Settings, others: Mapping[str, Domain]) -> None:
        super().__init__(columns, settings, others)
        self.feedback = Feedback(columns, self.family, self.counts)
        self.vocabulary = self.feedback.items
        self.models = Models(self.family, self.feedback, settings, None)
        self._schedule = columns.column(f"{self.family}.schedule", _SCHEDULE, length=1).data[0]
        self._steps = np.zeros(0, STEP)
        self._firsts = np.zeros(1, np.int64)

    # Learning

    @abstractmethod
    def steps_of(self, batch: Batch) -> tuple[Array, Array]:
        """The steps for these events, lacking only their cells, and how many each event has."""

    def prepare(self, batch: Batch, clocks: Array, remote: Array) -> None:
        self._steps, sizes = self.steps_of(batch)
        self._firsts = np.concatenate([[0], np.cumsum(sizes)])
        self.feedback.place(self._steps)

    def prepare_held(self, other: "FeedbackDomain") -> int:
        for name in ("users", "items", "words"):
            getattr(self.feedback, name).mirror(getattr(other.feedback, name))
        held = [other.feedback.steps_for(number, one.cells) for number, one in enumerate(other.feedback.relations)]
        steps = np.concatenate([some[(some["user"] > 0) & ~np.isnan(some["value"])] for some in held])
        self._steps = steps[np.argsort(times_of(steps), kind="stable")]
        self._firsts = np.arange(len(steps) + 1)
        self.feedback.place(self._steps)
        self.feedback.scale[:] = other.feedback.scale
        self._schedule["rescale_at"] = len(steps)
        return len(steps)

    def _ingest(self, steps: Array) -> None:
        self.models.ingest(ingest_loop, self.feedback.arrays, (steps, self.feedback.replaced.with_room(len(steps))))

    def _take(self, steps: Array) -> None:
        """Steps that are not among the prepared ones."""
        self.feedback.place(steps)
        self._ingest(steps)

    def learn(self, start: int, stop: int, clock: int) -> None:
        """Learns from these events.

        The scale is measured again at fixed counts of values: for each at first, then as they grow by a 16th.
        """
        if stop == start:
            return
        steps = self._steps[self._firsts[start] : self._firsts[stop]]
        schedule = self._schedule
        places = np.flatnonzero(steps["relation"] == VALUES)
        done = 0
        while schedule["rescale_at"] < schedule["values"] + len(places):
            place = places[schedule["rescale_at"] - schedule["values"]]
            self._ingest(steps[done:place])
            self.feedback.rescale(steps[place : place + 1])
            self._ingest(steps[place : place + 1])
            self._fit_if_infant(int(schedule["rescale_at"]))
            schedule["rescale_at"] += 1 + min(schedule["rescale_at"] // 16, 100_000)
            done = place + 1
        self._ingest(steps[done:])
        schedule["values"] += len(places)

    def _fit_if_infant(self, values: int) -> None:
        """The first values were learned on a scale that was still a guess, and the first refit is a long way off."""
        if values >= self._schedule["fit_at"] and self.size(0) < min(INFANCY_CELLS, self.settings.refit.min_events):
            self._schedule["fit_at"] = values + 1 + values // 2
            self.load_fitted(self.models.fit(self.models.refit_inputs()))

    def size(self, seen: int) -> int:
        return sum(len(relation.cells) - 1 for relation in self.feedback.relations)

    # People

    def _item_of(self, cell: Record) -> dict[str, str]:
        """Returns the id of a cell's item, and its title if it has one."""
        title = next(iter(self.titles([row := int(cell["ends"][BY_OTHER])])))
        return {"item": self.vocabulary.name(row)} | ({"title": title} if title else {})

    def users(self) -> Iterator[str]:
        counts = sum(relation.heads(BY_USER)["count"] for relation in self.feedback.relations)
        return map(self.feedback.users.name, np.flatnonzero(counts).tolist())

    def _export_cells(
        self, relation: Relation, other: str, others: Vocabulary, clock: int
    ) -> Iterator[tuple[Array, dict[str, Any]]]:
        """Yields a relation's cells, with the fields that all events have. Those with no time get the earliest."""
        seconds = relation.cells["second"]
        earliest = seconds.min(where=seconds > 0, initial=clock // 1000)
        for part in in_parts(relation.cells):
            cells = part[(part["ends"][:, BY_USER] > 0) & ((part["second"] > 0) | ~np.isnan(part["value"]))]
            users = ids(self.feedback.users, cells["ends"][:, BY_USER])
            ends = ids(others, cells["ends"][:, BY_OTHER])
            yield cells, {"time": np.maximum(times_of(cells), int(earliest) * 1000), "user": users, other: ends}

    @abstractmethod
    def describe(self, user: str) -> dict[str, Any]:
        """What it holds of a user, as JSON values."""

    @abstractmethod
    def export(self, clock: int) -> Export:
        """Events from which a replay would hold all that this does."""

    @abstractmethod
    def events_of(self, user: str) -> Iterator[Event]:
        """The events from which it would hold again what was done by or to a user."""

    def _events(self, kind: str, steps: Array, other: str, others: Vocabulary) -> Iterator[Event]:
        """The events that these steps stand for. A withdrawn value is 0."""
        amount = "count" if self.counts else "value"
        for step in steps:
            fields: dict[str, Any] = {"user": self.feedback.users.name(step["user"]), other: others.name(step["other"])}
            fields |= {"tag": self.feedback.words.name(step["label"])} if kind == "tag" else {amount: _value_of(step)}
            yield Event(kind, int(times_of(step)), **fields)

    def wipe(self, user: str) -> None:
        if row := self.feedback.users.row(user):
            self.feedback.wipe(row)


def _value_of(cell: Record) -> float:
    return float(f"{np.nan_to_num(cell['value']):.7g}")


def exported(cell: Record, value_name: str | None, **names: str) -> dict[str, Any]:
    """A cell as JSON. A withdrawn value is 0."""
    fields: dict[str, Any] = dict(names)
    if value_name:
        fields[value_name] = _value_of(cell)
    return fields | ({"time": format_time(int(times_of(cell)))} if cell["second"] else {})
