"""What the models of ratings and of visits share: how they are refitted, and what they say of an item."""

from abc import abstractmethod

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import distinct, top
from tiderec.models.base import Arrays, Model, Resolved
from tiderec.models.social.walk import RandomWalk
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.columns import Column
from tiderec.state.feedback import Feedback
from tiderec.state.hits import HitRecord
from tiderec.state.influence import within_shares
from tiderec.state.relations import BY_OTHER, BY_USER
from tiderec.state.scale import restored
from tiderec.state.vocabulary import Vocabulary

INFANCY_CELLS = 1000  # until there are so many, a model is fitted often, and in the stream
_CROWD = 5  # an average of fewer ratings would give too much away
_POPULARITY_WEIGHT = 0.2  # beside the walk's 1
# What one standard deviation of predicted value adds to the log of a chance:
_RATING_WEIGHT = 2.0
_COUNT_WEIGHT = 1.0
_CLEAR_LIFT = 0.1  # in spreads


class FeedbackModel(Model):
    """A model of ratings or visits. All that it learns is in tables, with a record of float32 for each row."""

    uses_links = True  # whether trust or searches shape a user's predictions

    def __init__(self, feedback: Feedback, settings: Settings, hits: HitRecord) -> None:
        super().__init__(feedback.columns, feedback.items, settings, hits)
        self.feedback = feedback
        self._walk = RandomWalk(feedback)
        self.least_boosted = 0.01 if feedback.counts else None
        self._tables: dict[str, tuple[Vocabulary, Column]] = {}
        self._edition = self.columns.column(f"{feedback.name}.edition", np.int64, length=1).data

    def table(self, name: str, vocabulary: Vocabulary, dtype: np.dtype) -> Column:
        column = vocabulary.column(f"model.{name}", dtype)
        self._tables[name] = vocabulary, column
        return column

    @abstractmethod
    def levels(self, user: int, items: Array) -> Array:
        """Returns predictions in standard deviations from the mean; see `scale.standardised`."""

    @classmethod
    @abstractmethod
    def train(cls, inputs: Arrays, settings: Settings) -> None:
        """Improves the tables in place, starting from what they hold."""

    def locate(self, user: str) -> int:
        row = self.feedback.users.row(user)
        return row if any(one.heads(BY_USER)["count"][row] for one in self.feedback.relations) else 0

    def eligible(self, request: Resolved, rows: Array) -> Array:
        if request.has_candidates:
            return rows
        rows = self.feedback.may_list(rows)
        seen = self.feedback.values.latest(request.user)["row"]
        return rows[~np.isin(rows, seen, kind="table")]

    def retrieve(self, request: Resolved) -> Array:
        """The k items that best combine a high prediction with the chance that the user meets them at all."""
        if request.pool is not None:
            return self.allowed(request, request.pool)
        feedback = self.feedback
        near, near_chances = self._walk.around(request.user)
        rows = self.allowed(request, proposed := distinct(near, feedback.arrays.top.rows))
        if len(rows) < max(2 * request.k, len(proposed) // 4):
            rows = self.allowed(request, self.vocabulary.present())
        chances = (
            _POPULARITY_WEIGHT * (feedback.values.heads(BY_OTHER)["count"][rows] + 0.1) / len(feedback.values.cells)
        )
        _, places, near_places = np.intersect1d(rows, near, assume_unique=True, return_indices=True)
        chances[places] += near_chances[near_places]
        weight = _COUNT_WEIGHT if feedback.counts else _RATING_WEIGHT
        return rows[top((np.log(chances) + weight * self.levels(request.user, rows)).astype(np.float32), request.k)]

    def score(self, request: Resolved, rows: Array) -> Array:
        return restored(self.feedback.scale[0], self.levels(request.user, rows)).astype(np.float32)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        """Gives reasons.

        An item suits a user if they differ from a stranger on it by more than they do on an unknown item.
        """
        items = np.append(rows[best], np.int32(0))
        lifts = self.levels(request.user, items) - self.levels(0, items)
        suits = lifts[:-1] > lifts[-1] + _CLEAR_LIFT
        ground = self._ground(request.user) if suits.any() else ""
        crowds = self.feedback.values.heads(BY_OTHER)[items[:-1]].tolist()
        return [
            self._standing(ground * is_suited, count, total)
            for is_suited, (_, count, total) in zip(suits.tolist(), crowds, strict=True)
        ]

    def _ground(self, user: int) -> str:
        """The end of the code of a reason that says why an item suits the user."""
        feedback = self.feedback
        if self.uses_links and not feedback.values.heads(BY_USER)[user]["count"]:
            if feedback.counts:
                return "_suits_searches"
            if np.count_nonzero(feedback.links.latest(user, 64)["value"] > 0) > 1:
                return "_suits_trusted"
        return "_suits_taste"

    def _standing(self, ground: str, count: int, total: float) -> Why:
        if self.feedback.counts:
            return Why(f"visited{ground}", count=count)
        return Why(f"rated{ground}", count=count, rating=float(f"{total / count:.2g}") if count >= _CROWD else None)

    def describe(self, user: int) -> dict[str, list[float]]:
        """The numbers that have been learned for a user."""
        return {
            f"{name}.{field}": np.ravel(column.data[user][field]).astype(float).round(6).tolist()
            for name, (vocabulary, column) in self._tables.items()
            if user and vocabulary is self.feedback.users
            for field in column.dtype.names or ()
        }

    def refit_inputs(self) -> Arrays:
        feedback = self.feedback
        tags = feedback.tags.cells[feedback.tags.cells["label"] > 0]
        held = {"values": feedback.values.pairs(), "links": feedback.links.pairs(), "tags": tags}
        inputs = {name: cells[within_shares(cells["ends"][:, BY_USER])] for name, cells in held.items()}
        inputs["scale"] = feedback.scale.copy()
        for name, (vocabulary, column) in self._tables.items():
            inputs[f"table.{name}"] = _copy(column.data[: vocabulary.known])
        return inputs | {"edition": self._edition.copy()}

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        """Returns how far each table has moved, so that what is learned online in the meantime is kept."""
        tables = {name.removeprefix("table."): _copy(table) for name, table in inputs.items() if "table." in name}
        cls.train(inputs | tables, settings)
        for name, table in tables.items():
            _numbers(table)[:] -= _numbers(inputs[f"table.{name}"])
        return tables | {"edition": inputs["edition"]}

    def load_fitted(self, fitted: Arrays) -> None:
        if fitted["edition"] != self._edition:  # another refit has made these moves since this one began
            return
        self._edition += 1
        for name, (vocabulary, column) in self._tables.items():
            moves = fitted[name]
            numbers = _numbers(column.data[: len(moves)])
            numbers += _numbers(moves)
            numbers[1:][vocabulary.keys[1 : len(moves)] == 0] = 0  # erased rows stay blank


@inline
def start_row(table: Array, row: int) -> bool:
    """Starts a row as a copy of row 0, unless it has begun. Returns whether it is new."""
    is_new = not table[row].begun
    if is_new:
        table[row] = table[0]
        table[row].begun = 1
    return is_new


def _numbers(table: Array) -> Array:
    return table.view(np.float32).reshape(len(table), -1)


def _copy(table: Array) -> Array:
    """NumPy would copy records field by field, which is several times slower."""
    return table.view(np.float32).copy().view(table.dtype)


def passes_for(cells: int, budget: int, least: int, most: int) -> int:
    """Returns how many passes a refit makes.

    Refits start from the last, so large data needs few passes each. Small data can afford to converge.
    """
    return min(max(budget // max(cells, 1), least), most)
