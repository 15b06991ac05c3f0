"""Every id that has signed in, been signed in as, or been erased, with its timeline. Each worker holds all of them.

An id is known by a one-way digest of its key. Its text is kept only while one of its sign-ins has not been erased.
"""

import re

import numpy as np

from tiderec.compiled.jit import brief_kernel
from tiderec.compiled.numerics import Array
from tiderec.schema.batch import HAS_TARGET, IS_COMMAND, IS_MARK, Batch
from tiderec.schema.kinds import Kind
from tiderec.state.clock import NEVER
from tiderec.state.columns import ColumnStore
from tiderec.state.cuts import pair_key, pair_keys
from tiderec.state.keys import KeyIndex, as_spans, key_of, keys_of, row_of
from tiderec.state.ragged import SPAN, Ragged, spread_out
from tiderec.state.timelines import (
    END_OF_TIME,
    ERASURE,
    MARK,
    NOBODY,
    SIGN_IN,
    find_last_erasures,
    find_owners,
    person_at,
    signed_in_as,
)
from tiderec.state.vocabulary import Vocabulary

_ID = np.dtype(
    [
        ("name", "<i4"),  # its row among the names, or 0
        ("doubted", "<i4"),  # the count of marks when its text may have ceased to be needed, or 0
        ("is_guest", "?"),  # it has signed in or out
        ("has_guests", "?"),  # another has signed in as it
    ]
)
_TOTALS = np.dtype([("count", "<i8"), ("latest", "<i8"), ("doubts", "<i8")])
_ENDS_A_TIE = np.array([kind in (Kind.UNFOLLOW, Kind.BLOCK, Kind.UNBLOCK) for kind in Kind])
_read_digest = re.compile("erased:([0-9a-f]{16})").fullmatch


class SignIns:
    """Ids are numbered in the order of their first marks, and so alike on every worker. Any other id is number 0."""

    def __init__(self, columns: ColumnStore) -> None:
        self._digests = KeyIndex(columns, "sign-ins.digests")
        self._ids = columns.column("sign-ins.ids", _ID, length=self._digests.size)
        self._names = Vocabulary(columns, "sign-ins.names")
        spans = columns.column("sign-ins.timelines", SPAN, length=self._digests.size)
        self._timelines = Ragged(spans, columns.column("sign-ins.marks", MARK))
        self._totals = columns.column("sign-ins.totals", _TOTALS, length=1).data[0]

    def __bool__(self) -> bool:
        return self._digests.size > 1

    @property
    def count(self) -> int:
        """How many events have left marks."""
        return int(self._totals["count"])

    @property
    def latest(self) -> int:
        """The time of the latest mark."""
        return int(self._totals["latest"])

    # Ids

    def ids(self, keys: Array) -> Array:
        return self._digests.find(digests_of(keys))

    def id_of(self, name: str) -> int:
        return _find_id(self._digests.table, self._digests.keys.data, key_of(name.encode()))

    def name(self, number: int) -> str:
        """The text of an id, which is empty once it has been forgotten."""
        return self._names.name(self._ids.data["name"].item(number)) if number > 0 else ""

    def name_or_digest(self, number: int) -> str:
        """How an export gives an id. `enrol` reads both forms."""
        return self.name(number) or f"erased:{self._digests.keys.data.item(number) % 2**64:016x}"

    def enrol(self, name: str) -> int:
        """Returns the id's number, and keeps its text."""
        if digest := _read_digest(name):
            return self.enrol_digests(np.array([int(digest[1], 16)], np.uint64).view(np.int64)).item()
        return self.enrol_all(*as_spans([name])).item()

    def enrol_all(self, text: Array, spans: Array) -> Array:
        numbers = self.enrol_digests(digests_of(keys_of(text, spans)))
        rows = self._names.add(text, spans)
        self._ids.data["name"][numbers] = rows
        return numbers

    def enrol_digests(self, digests: Array) -> Array:
        numbers, _ = self._digests.add(digests)
        self._ids.reserve(self._digests.size)
        self._timelines.spans.reserve(self._digests.size)
        return numbers

    def doubt(self, numbers: list[int]) -> None:
        """Notes ids whose text may no longer be needed."""
        self._ids.data["doubted"][numbers] = self.count
        self._totals["doubts"] += len(numbers)

    @property
    def has_doubts(self) -> bool:
        return bool(self._totals["doubts"])

    def forget_spent(self, count: int) -> None:
        """Blanks the text of each id that was doubted by this count of marks, unless a sign-in still needs it."""
        ids = self._ids.data
        doubted = np.flatnonzero(ids["doubted"])
        for number in doubted[ids["doubted"][doubted] <= count].tolist():
            marks = self.marks(number)
            sign_ins = np.concatenate([marks[marks["kind"] == SIGN_IN], self.sign_ins_as(number)])
            pairs = sign_ins[["id", "target"]].tolist()
            is_spent = (self.owners(sign_ins["target"], sign_ins["time"], erases_ties=True) == NOBODY).all()
            is_spent &= not any(self.signed_in_as(guest, END_OF_TIME) == target for guest, target in pairs)
            if is_spent and ids["name"][number]:
                self._names.erase(ids["name"].item(number))
                ids["name"][number] = 0
            ids["doubted"][number] = 0
        self._totals["doubts"] = np.count_nonzero(ids["doubted"][doubted])

    # Marks

    def marks(self, number: int) -> Array:
        return self._timelines[number]

    def has_mark(self, number: int, kind: int, time: int, target: int = 0) -> bool:
        marks = self.marks(number)
        start, stop = marks["time"].searchsorted([time, time + 1])
        return (kind, target) in marks[["kind", "target"]][start:stop].tolist()

    def count_event(self) -> None:
        """Notes that the marks which follow are a further event's."""
        self._totals["count"] += 1

    def add_mark(self, number: int, kind: int, time: int, target: int = 0) -> bool:
        """Puts a mark in an id's timeline. Returns False if it was there already."""
        if self.has_mark(number, kind, time, target):
            return False
        self._timelines.make_room(np.array([number], np.int32))
        self._timelines.spans.data["size"][number] += 1
        marks = self.marks(number)
        marks[-1] = time, self.count, number, target, kind
        tail = marks[marks["time"][:-1].searchsorted(time) :]
        if len(tail) > 1:
            tail[:] = tail[np.lexsort((self._digests.keys.data[tail["target"]], tail["kind"], tail["time"]))]
        self._ids.data["is_guest"][number] |= kind != ERASURE
        self._ids.data["has_guests"][target] = target > 0
        self._totals["latest"] = max(self.latest, time)
        return True

    def load(self, marks: Array, count: int) -> None:
        """Fills the empty timelines with the marks that so many events have left."""
        marks = marks[np.lexsort((marks["kind"], marks["time"], marks["id"]))]
        numbers, sizes = np.unique(marks["id"], return_counts=True)
        self._timelines.make_room(numbers, sizes)
        spans = self._timelines.spans.data
        spans["size"][numbers] = sizes
        self._timelines.cells.data[spread_out(spans["start"][numbers], sizes)] = marks
        self._ids.data["is_guest"][marks["id"][marks["kind"] == SIGN_IN]] = True
        self._ids.data["has_guests"][marks["target"]] = marks["target"] > 0
        self._totals["count"] = count
        self._totals["latest"] = marks["time"].max(initial=0)

    def rewind(self, count: int) -> None:
        """Forgets the marks of all but the first `count` events, so that those since then can be taken again."""
        marks = self._timelines.cells.data
        for number in np.unique(marks["id"][marks["number"] > count]).tolist():
            self._timelines.keep(number, self.marks(number)["number"] <= count)
        self._totals["count"] = min(count, self.count)

    def all_marks(self, kind: int) -> Array:
        """Everyone's marks of one kind, in order of time."""
        marks = self._timelines.cells.data
        marks = marks[marks["kind"] == kind]
        return marks[marks["time"].argsort(kind="stable")]

    def sign_ins_as(self, target: int) -> Array:
        """The marks by which guests have signed in as this id."""
        marks = self._timelines.cells.data
        return marks[marks["target"] == target] if self._ids.data["has_guests"][target] else marks[:0]

    def guests_of(self, person: int, until: int = END_OF_TIME) -> list[int]:
        """Every id that had signed in as this one by a time, directly or through others."""
        found = {person: None}
        pending = [person]
        while pending:
            marks = self.sign_ins_as(pending.pop())
            guests = [one for one in np.unique(marks["id"][marks["time"] <= until]).tolist() if one not in found]
            found |= dict.fromkeys(guests)
            pending += guests
        return list(found)[1:]

    def targets(self, guest: int, near: int | None = None) -> list[int]:
        """Whom an id has signed in as. For one that has no guests itself, `near` leaves only the nearest each way."""
        marks = self.marks(guest)
        marks = marks[marks["kind"] == SIGN_IN]
        if near is not None and not self._ids.data["has_guests"][guest]:
            start, stop = marks["time"].searchsorted([near, near + 1])
            marks = marks[max(start - 1, 0) : stop + 1]
        return np.unique(marks["target"]).tolist()

    # Who is who

    def person_at(self, number: int, time: int) -> int:
        return person_at(self._timelines.arrays, number, time)

    def signed_in_as(self, number: int, time: int) -> int:
        return signed_in_as(self._timelines.arrays, number, time)

    def owners(self, numbers: Array, times: Array, erases_ties: bool = False) -> Array:
        """Whose facts these are, given the ids that they came under and their times. `NOBODY` owns an erased one."""
        owners = np.empty(len(numbers), np.int32)
        numbers = np.ascontiguousarray(numbers, np.int32)
        find_owners(self._timelines.arrays, numbers, np.ascontiguousarray(times), erases_ties, owners)
        return owners

    def resolve(self, user: str) -> str:
        """The person whom an id stands for now."""
        if not self or not (number := self.id_of(user)):
            return user
        return self.name(self.person_at(number, END_OF_TIME)) or user

    def are_guests(self, keys: Array) -> Array:
        """Whether each of these ids has ever signed in or out."""
        return self._ids.data["is_guest"][self.ids(keys)]

    def has_signed_in(self, user: str) -> bool:
        """Whether this id has ever signed in, whatever has happened since."""
        return bool(self) and SIGN_IN in self.marks(self.id_of(user))["kind"]

    def erased_at(self, keys: Array) -> Array:
        """When each of these ids was last erased, or `NEVER`."""
        times = np.full(len(keys), NEVER)
        if self:
            find_last_erasures(self._timelines.arrays, self.ids(keys), times)
        return times

    def are_erased(self, keys: Array, times: Array) -> Array:
        """Whether what these ids did at these times has been erased."""
        return self.owners(self.ids(keys), times, erases_ties=True) == NOBODY

    def erasure_times(self, number: int, since: int) -> list[int]:
        marks = self.marks(number)
        marks = marks[marks["time"].searchsorted(since) :]
        return marks["time"][marks["kind"] == ERASURE].tolist()

    # Events

    def resolved(self, batch: Batch) -> tuple[Batch, Array]:
        """The same events, of and to their owners, and which of them have not been erased. Marks stay as they are.

        `via` then has the id that an event came under, if that is not its owner's. A request is for the present owner.
        """
        is_kept = np.ones(len(batch), bool)
        if not self:
            return batch, is_kept
        kinds = batch.rows["kind"]
        times = np.where(IS_COMMAND[kinds], END_OF_TIME, batch.rows["time"])
        for field, applies in (("user", ~IS_MARK[kinds]), ("object", ~IS_MARK[kinds] & HAS_TARGET[kinds])):
            numbers = self.ids(keys_of(batch.text, batch.rows[field] * applies[:, None]))
            owners = self.owners(numbers, times)
            if len(places := np.flatnonzero(owners != numbers)):
                name_rows = np.where(owners[places] == NOBODY, 0, self._ids.data["name"][owners[places]])
                text, spans = self._names.spell(name_rows)
                batch = Batch(batch.rows.copy(), np.concatenate([batch.text, text]))
                batch.rows[field][places] = spans + (len(batch.text) - len(text))
                is_kept[places] &= name_rows > 0
                if field == "user":
                    batch.rows["via"][places] = numbers[places]
        return batch, is_kept

    def would_revive(self, batch: Batch) -> Array:
        """The events that only turn away from an erased person, whose id must not be stored again for that."""
        rows = batch.rows
        if not self:
            return np.zeros(len(rows), bool)
        turns_away = _ENDS_A_TIE[rows["kind"]] | ((rows["kind"] == Kind.TRUST.value) & (rows["amount"] == 0))
        return turns_away & (self.erased_at(keys_of(batch.text, rows["object"] * turns_away[:, None])) > NEVER)


def digests_of(keys: Array) -> Array:
    """Returns a digest of each key. Nothing ties a digest to its key in any other array."""
    return pair_keys(keys, keys) ^ keys


@brief_kernel
def _find_id(table: Array, digests: Array, key: int) -> int:
    """Does for one key what `SignIns.ids` does, without an array to build."""
    return row_of(table, digests, pair_key(key, key) ^ key)
