"""What people have said of items, in ratings or by visits, and what else is known of their tastes."""

from collections.abc import Callable
from math import isnan
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, f32, i64
from tiderec.compiled.observers import Hook
from tiderec.compiled.references import by_reference
from tiderec.schema.fields import RANGES
from tiderec.state.columns import ColumnStore, view
from tiderec.state.influence import (
    ANY_ACT,
    LEAST_HEARD,
    LEAST_PEOPLE,
    REPEAT_MS,
    PaceArrays,
    Paces,
    weigh,
    within_shares,
)
from tiderec.state.relations import BY_OTHER, BY_USER, Relation, RelationArrays, put, set_times
from tiderec.state.replaced import Replaced, ReplacedArrays, keep
from tiderec.state.scale import SCALE, measure
from tiderec.state.top_rows import TopRows, new_top_rows, promote
from tiderec.state.vocabulary import Vocabulary, reveal

VALUES = 0
LINKS = 1
TAGS = 2
"""The relations: ratings or visits; trust or searches; tags."""

STEP = np.dtype(
    [
        ("relation", "<i4"),
        ("user", "<i4"),
        ("other", "<i4"),  # an item, a person or a query
        ("label", "<i4"),
        ("cell", "<i4"),
        ("value", "<f4"),  # NaN withdraws
        ("second", "<u4"),
        ("millisecond", "<u4"),
    ]
)
Change = tuple[Record, float, float, bool]
"""A step, its cell's value before and after, and whether it may teach anything that is shared."""

_MOST_REPEATS = 1000
_SCALE_SAMPLE = 16_384
_NO_STEPS = np.zeros(0, STEP)


@by_reference
class FeedbackArrays(NamedTuple):
    matrices: tuple[RelationArrays, RelationArrays, RelationArrays]  # by relation
    others_visible: tuple[Array, Array, Array]
    user_keys: Array
    paces: PaceArrays
    users_visible: Array
    words_visible: Array
    top: TopRows  # the items with the most raters or visitors
    scale: Array
    counts: bool  # values add up, and links lead to queries


class Feedback:
    """Owns the arrays of `FeedbackArrays`. `words` are tags, or with `counts`, queries."""

    def __init__(self, columns: ColumnStore, name: str, counts: bool) -> None:
        self.columns = columns
        self.name = name
        self.counts = counts
        self.users, self.items, self.words = (
            Vocabulary(columns, f"{name}.{part}") for part in ("users", "items", "words")
        )
        self.linked = self.words if counts else self.users
        self.values = Relation(f"{name}.values", self.users, self.items)
        self.links = Relation(f"{name}.links", self.users, self.linked)
        self.tags = Relation(f"{name}.tags", self.users, self.items)
        self.relations = self.values, self.links, self.tags
        self.replaced = Replaced(columns, name)  # by rows, and with relations for kinds
        self._paces = Paces(columns, f"{name}.paces")
        self._top = new_top_rows(columns, f"{name}.leaders")
        self.scale = columns.column(f"{name}.scale", SCALE, length=1).data
        if not self.scale["spread"][0]:
            self.rescale()

    @view
    def arrays(self) -> FeedbackArrays:
        return FeedbackArrays(
            (self.values.arrays, self.links.arrays, self.tags.arrays),
            (self.items.visible.data, self.linked.visible.data, self.items.visible.data),
            self.users.keys,
            self._paces.arrays,
            self.users.visible.data,
            self.words.visible.data,
            TopRows(*(column.data for column in self._top)),
            self.scale,
            self.counts,
        )

    def place(self, steps: Array) -> None:
        """Finds each step's cell."""
        for number, relation in enumerate(self.relations):
            if len(own := np.flatnonzero(steps["relation"] == number)):
                steps["cell"][own] = relation.place(*(steps[field][own] for field in ("user", "other", "label")))

    def rescale(self, coming: Array = _NO_STEPS) -> None:
        """Measures the scale on an even sample of the values, and on any steps that are about to join them."""
        cells = self.values.cells[:: len(self.values.cells) // _SCALE_SAMPLE + 1]
        users = cells["ends"][:, BY_USER]
        values = np.append(cells["value"][users > 0], coming["value"])
        users = np.append(users[users > 0], coming["user"])
        kept = within_shares(users)
        self.scale[0] = measure(values[kept], users[kept], self.counts)

    def may_list(self, items: Array) -> Array:
        """Those of the items that enough people have rated or visited to be listed to others."""
        return items[self.values.heads(BY_OTHER)["count"][items] >= LEAST_PEOPLE]

    def steps_for(self, relation: int, cells: Array) -> Array:
        """Returns the steps that would make these cells again."""
        steps = np.zeros(len(cells), STEP)
        steps["relation"] = relation
        (steps["user"], steps["other"]) = cells["ends"].T
        for field in ("label", "value", "second", "millisecond"):
            steps[field] = cells[field]
        return steps

    def history_of(self, relation: int, user: int, end: int = BY_USER) -> Array:
        """The steps that would make a user's cells again, with those that have been replaced or summed up in them."""
        held = self.steps_for(relation, self.relations[relation].of_user(user, end))
        if not len(held):
            return held
        entries = self.replaced.entries
        entries = self.replaced.in_order((entries["ends"][:, end] == user) & (entries["kind"] == relation))
        earlier = np.zeros(len(entries), STEP)
        (earlier["user"], earlier["other"]) = entries["ends"].T
        earlier["label"] = entries["label"]
        earlier["value"] = entries["amount"]
        set_times(earlier, entries["time"])
        if self.counts:
            _take_out_of_sums(held, entries)
        return np.concatenate([earlier, held])

    def wipe(self, user: int) -> None:
        """Takes out a user. Items, tags and queries that nobody else has named go too: their text may be personal."""
        values, links, tags = (relation.wipe(BY_USER, user) for relation in self.relations)
        entries = self.replaced.entries
        is_trusted = (entries["kind"] == LINKS) & (entries["ends"][:, BY_OTHER] == user) & (not self.counts)
        entries[(entries["ends"][:, BY_USER] == user) | is_trusted] = 0
        for item in np.union1d(values["ends"][:, BY_OTHER], tags["ends"][:, BY_OTHER]).tolist():
            if not self.values.heads(BY_OTHER)[item]["count"] and not self.tags.heads(BY_OTHER)[item]["count"]:
                self.items.erase(item)
        if self.counts:
            words = links["ends"][:, BY_OTHER]
            words = words[self.links.heads(BY_OTHER)["count"][words] == 0]
        else:
            self.links.wipe(BY_OTHER, user)
            words = np.setdiff1d(tags["label"], self.tags.cells["label"])
        for word in words.tolist():
            self.words.erase(word)
        self._paces.forget(self.users.keys.item(user))
        self.users.erase(user)
        self.rescale()


def _take_out_of_sums(sums: Array, added: Array) -> None:
    """Takes one user's sums back to what they were before these counts were added to them."""
    others, firsts, groups = np.unique(added["ends"][:, BY_OTHER], return_index=True, return_inverse=True)
    order = np.argsort(sums["other"])
    places = order[np.searchsorted(sums["other"], others, sorter=order)]
    before = sums[places]
    before["value"] = np.maximum(before["value"] - np.bincount(groups, added["amount"]), RANGES["count"][0])
    set_times(before, added["sum_time"][firsts])
    sums[places] = before


@inline
def strength(value: float) -> float:
    """Returns a link's strength, from -1 for full distrust to 1 for full trust."""
    return min(max(value, f32(-1)), f32(1))


@inline
def apply_step(feedback: FeedbackArrays, step: Record) -> tuple[float, float]:
    """Returns the cell's value before and after, with NaN for none."""
    reveal(feedback.users_visible, step.user)
    reveal(feedback.others_visible[step.relation], step.other)
    reveal(feedback.words_visible, step.label)
    matrix = feedback.matrices[step.relation]
    before, after = put(matrix, step, feedback.counts)
    if step.relation == VALUES and isnan(before):
        promote(feedback.top, step.other, float(matrix.heads[BY_OTHER][step.other].count))
    return before, after


@inline
def _is_heard(feedback: FeedbackArrays, step: Record) -> bool:
    """Weighs a step before it is applied. A count that grows is one act, since it weighs by its logarithm."""
    cell = feedback.matrices[step.relation].cells[step.cell]
    is_known = cell.ends[BY_USER] > 0
    time = _time_of(step)
    if not feedback.counts:
        is_repeat = is_known and time - _time_of(cell) < REPEAT_MS
        cell.repeats = min(cell.repeats + 1, _MOST_REPEATS) if is_repeat else 0
    acts = i64(not (is_known and feedback.counts))
    user = feedback.user_keys[step.user]
    return weigh(feedback.paces, user, time, ANY_ACT, acts, float(cell.repeats)) >= LEAST_HEARD


@inline
def _time_of(dated: Record) -> int:
    return i64(dated.second) * 1000 + i64(dated.millisecond)


@inline
def _keep_replaced(feedback: FeedbackArrays, replaced: ReplacedArrays, step: Record) -> None:
    """Before a step is applied to a cell in use, keeps whichever of the two will no longer stand by itself."""
    cell = feedback.matrices[step.relation].cells[step.cell]
    if cell.ends[BY_USER]:
        is_step = feedback.counts or _time_of(step) < _time_of(cell)
        entry = keep(replaced, step.relation, step.user, step.other, _time_of(step) if is_step else _time_of(cell))
        entry.amount = step.value if is_step else cell.value
        entry.label = step.label
        entry.sum_time = _time_of(cell)


def ingest_loop(observe: Hook) -> Callable[..., None]:
    """Models see each step just after it is applied, as a `Change`."""

    def ingest(feedback: FeedbackArrays, intake: tuple[Array, ReplacedArrays], models: tuple) -> None:
        steps, replaced = intake
        for step in steps:
            _keep_replaced(feedback, replaced, step)
            is_heard = _is_heard(feedback, step)
            before, after = apply_step(feedback, step)
            observe(feedback, (step, before, after, is_heard), models)

    return ingest
