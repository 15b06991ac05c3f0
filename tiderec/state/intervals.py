"""How long after buying one thing people buy another (Zhao 2014, Algorithm 2 and Eq. 4.6-4.8), pooled over users.

The thesis keeps a cell for every user and pair, which for a year of one grocer is 82 million cells. Here each
source has one row of its most frequent successors, and the number of rows follows from a memory cap.
"""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, count_bits, f32, fast_log2, fill, i32, i64, mix, new_stamp, u64
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import prefetch
from tiderec.state.columns import ColumnStore, view
from tiderec.state.vocabulary import Vocabulary

SUCCESSORS = 32
_WAITING_PLACES = 1 << 19
_MOST_WEIGHT = 2**20  # beyond it the sums are halved, since a float32 would stop taking small additions
SOURCE = np.dtype([("label", "<i4"), ("count", "<i4"), ("time", "<i8")])
PAIR = np.dtype(
    [
        ("people", "<u8"),  # each shopper sets one bit, so the count of bits never overstates support
        ("credit", "<f4"),  # observations, less the challenges that the pair has withstood
        ("weight", "<f4"),  # sum of Eq. 4.6's weights
        ("days", "<f4"),  # weighted sum of the intervals
        ("squares", "<f4"),  # and of their squares
    ]
)
_ROW = np.dtype([("source", "<i4"), ("used", "<i4"), ("credit", "<i8")])
_STATE = np.dtype([("rows", "<i8"), ("hand", "<i8")])


@by_reference
class IntervalArrays(NamedTuple):
    row_of: Array  # by label; 0 for none, and row 0 is empty
    rows: Array
    successors: Array  # (row, place): a label
    pairs: Array  # (row, place)
    by_group: Array  # (row, place, group, 2): weight and days again, times each observer's membership
    waiting: Array  # pairs with no place yet: a 16-bit tag, and 16 bits for people
    state: Array
    most_rows: int
    support: int


class IntervalTable:
    """Owns the arrays of `IntervalArrays` between the labels of a vocabulary: items, or categories."""

    def __init__(
        self, columns: ColumnStore, name: str, labels: Vocabulary, groups: int, support: int, memory_mb: float
    ) -> None:
        self.columns = columns
        self._labels = labels
        self._support = support
        row_bytes = _ROW.itemsize + SUCCESSORS * (4 + PAIR.itemsize + 8 * groups)
        self._most_rows = max(int((memory_mb * 2**20 - 4 * _WAITING_PLACES) // row_bytes), 16)
        self._by_row = (
            columns.column(f"{name}.rows", _ROW),
            columns.column(f"{name}.successors", np.int32, (SUCCESSORS,)),
            columns.column(f"{name}.pairs", PAIR, (SUCCESSORS,)),
            columns.column(f"{name}.by-group", np.float32, (SUCCESSORS, groups, 2)),
        )
        self.saved = (
            labels.column(f"{name}.row", np.int32),
            *self._by_row,
            columns.column(f"{name}.waiting", np.uint32, length=_WAITING_PLACES),
            columns.column(f"{name}.state", _STATE, length=1),
        )
        self.make_room()

    def make_room(self) -> None:
        for column in self._by_row:
            column.reserve(min(self._labels.index.size, self._most_rows + 1))

    @view
    def arrays(self) -> IntervalArrays:
        return IntervalArrays._make([*(column.data for column in self.saved), self._most_rows, self._support])


@inline
def interval_factor(since: float, usual: float) -> float:
    """1 when a purchase is due now, fading with the distance either way (Eq. 4.8). Both are in the same unit."""
    return f32(1) / fast_log2(abs(f32(since) - f32(usual)) + f32(2))


@inline
def pair_weight(count: int) -> float:
    """Trusts an interval less the more shopping trips it spans (Eq. 4.6)."""
    return 1.0 / math.log2(2.0 + count)


@inline
def is_supported(table: IntervalArrays, row: int, place: int) -> bool:
    return i64(count_bits(table.pairs[row, place].people)) >= table.support


@inline
def usual_days(table: IntervalArrays, row: int, place: int, memberships: Array) -> float:
    """Returns a pair's usual interval (Eq.

    4.7). Two shoppers are as similar as the dot product of their memberships.
    """
    pair = table.pairs[row, place]
    sums = table.by_group[row, place]
    weight = pair.weight
    days = pair.days
    for group in range(len(sums)):
        weight += memberships[group] * sums[group, 0]
        days += memberships[group] * sums[group, 1]
    return days / weight


@jitable
def window_queue(lines: Array, labels: Array, time: int, window_ms: int, marks: Array, queue: Array) -> int:
    """Algorithm 2's queue at `time`: the latest purchase of each label in the window, newest first.

    `lines` all precede `time`. An entry's `count` is how many later instants there are, that of `time` included.
    `labels` maps items to categories, or is empty to keep them as they are. Returns the queue's length.
    """
    stamp = new_stamp(marks)
    size = 0
    count = 0
    later = time + 1
    for at in range(len(lines) - 1, -1, -1):
        line = lines[at]
        if time - line.time > window_ms or size == len(queue):
            break
        count += line.time < later
        later = line.time
        label = labels[line.item] if len(labels) else line.item
        if label and marks[label] != stamp:
            marks[label] = stamp
            queue[size].label = label
            queue[size].count = count
            queue[size].time = line.time
            size += 1
    return size


@inline
def pairs_with(queue: Array, label: int) -> int:
    """How many of the queue's entries pair with a new purchase: none from before the last one of its kind."""
    for at in range(len(queue)):
        if queue[at].label == label:
            stop = at + 1
            while stop < len(queue) and queue[stop].time == queue[at].time:
                stop += 1
            return stop
    return len(queue)


@inline
def place_of(table: IntervalArrays, row: int, successor: int) -> int:
    """Where a row holds this successor, or -1."""
    successors = table.successors[row]
    found = i32(0)
    for place in range(len(successors)):  # a constant bound would be unrolled, not vectorised
        found = i32(found + (i32(place + 1) if successors[place] == i32(successor) else i32(0)))
    return i64(found) - 1


@jitable
def claim_row(table: IntervalArrays, source: int) -> int:
    """The source's row, or 0. Once rows run out, each asking source wears one down, and takes it if it is spent."""
    row = table.row_of[source]
    state = table.state[0]
    if not row and state.rows < table.most_rows:
        state.rows += 1
        row = state.rows
    elif not row:
        row = state.hand = state.hand % table.most_rows + 1
        table.rows[row].credit //= 2
        if table.rows[row].credit:
            return 0
        table.row_of[table.rows[row].source] = 0
        table.rows[row].used = 0
        fill(table.successors[row], 0)
    table.row_of[source] = row
    table.rows[row].source = source
    table.rows[row].credit += 1
    return row


@inline
def _code_of(source: int, successor: int) -> int:
    return i64(mix(i64(source) << 32 | successor) >> u64(1))


@inline
def fetch_waiting(table: IntervalArrays, source: int, successor: int) -> None:
    prefetch(table.waiting, _code_of(source, successor) & (_WAITING_PLACES - 1))


@inline
def _has_waited(table: IntervalArrays, source: int, successor: int, person: int) -> int:
    """Notes a pair that has no place. Returns its people's bits once there are enough of them, else 0."""
    code = _code_of(source, successor)
    at = code & (_WAITING_PLACES - 1)
    tag = code >> 47
    held = i64(table.waiting[at])
    if held >> 16 == tag:
        held |= 1 << (person & 15)
        enough = count_bits(held & 0xFFFF) >= table.support
        table.waiting[at] = 0 if enough else held
        return held & 0xFFFF if enough else 0
    people = held & 0xFFFF
    table.waiting[at] = held & (held - 1) if people & (people - 1) else tag << 16 | 1 << (person & 15)
    return 0


@jitable
def _make_place(table: IntervalArrays, row: int, successor: int, people: int) -> int:
    """Takes a free place, or challenges the weakest pair for its own. Returns -1 if that pair holds."""
    pairs = table.pairs[row]
    place = i64(table.rows[row].used)
    if place < SUCCESSORS:
        table.rows[row].used += 1
    else:
        place = i64(0)
        least = pairs[0].credit
        for other in range(1, SUCCESSORS):
            place = i64(other) if pairs[other].credit < least else place
            least = min(least, pairs[other].credit)
        if pairs[place].credit > table.support:
            pairs[place].credit -= 1
            return -1
    pair = pairs[place]
    pair.people = people
    pair.credit = count_bits(people)
    pair.weight = 0
    pair.days = 0
    pair.squares = 0
    for group in range(table.by_group.shape[2]):
        fill(table.by_group[row, place, group], 0)
    table.successors[row, place] = successor
    return place


@inline
def place_for(table: IntervalArrays, row: int, successor: int, person: int) -> int:
    """Finds room for a successor that the row does not hold, if there is any or it has earned it. Else -1."""
    if table.rows[row].used < SUCCESSORS:
        return _make_place(table, row, successor, 0)
    people = _has_waited(table, table.rows[row].source, successor, person)
    return _make_place(table, row, successor, people) if people else -1


@inline
def observe(table: IntervalArrays, row: int, place: int, days: float, weight: float, who: Record) -> None:
    """Adds one interval. `who` is the shopper's key and group memberships."""
    person, memberships = who
    pair = table.pairs[row, place]
    if pair.weight > _MOST_WEIGHT:
        pair.weight /= 2
        pair.days /= 2
        pair.squares /= 2
        for group in range(table.by_group.shape[2]):
            sums = table.by_group[row, place, group]
            sums[0] /= 2
            sums[1] /= 2
    pair.people |= u64(1) << u64(person & 63)
    pair.credit += 1
    pair.weight += weight
    pair.days += weight * days
    pair.squares += weight * days * days
    for group in range(table.by_group.shape[2]):
        table.by_group[row, place, group, 0] += memberships[group] * weight
        table.by_group[row, place, group, 1] += memberships[group] * weight * days
