"""Whom an id stands for at any time, and whose each of its facts is.

Each id has a timeline of marks: its sign-ins, sign-outs and erasures. Every answer here follows from the marks and
their times alone, so the order in which they arrived makes no difference.
"""

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.state.ragged import RaggedArrays, cells_of

SIGN_OUT, SIGN_IN, ERASURE = 1, 2, 3
"""The kinds of mark. Marks of the same time take effect in this order."""

MARK = np.dtype(
    [
        ("time", "<i8"),
        ("number", "<i4"),  # how many events had left marks, with the one that left this
        ("id", "<i4"),  # whose timeline it is in
        ("target", "<i4"),  # of a sign-in, the id that it signs in as
        ("kind", "u1"),
    ],
    align=True,
)
NOBODY = -1
"""The owner of a fact that has been erased."""

END_OF_TIME = 2**62


@inline
def _count_until(marks: Array, time: int) -> int:
    """How many of the marks are dated no later than this."""
    low = 0
    high = len(marks)
    while low < high:
        middle = (low + high) // 2
        if marks[middle].time <= time:
            low = middle + 1
        else:
            high = middle
    return low


@jitable
def _first_sign_in(timelines: RaggedArrays, guest: int, target: int) -> int:
    """When the guest first signed in as the target, or the end of time."""
    for mark in cells_of(timelines, guest):
        if mark.kind == SIGN_IN and mark.target == target:
            return mark.time
    return END_OF_TIME


@inline
def _is_sign_in(timelines: RaggedArrays, guest: int, mark: Record) -> bool:
    """Whether a mark signs the guest in. Between two ids only the first direction counts, so roles never swap."""
    if mark.kind != SIGN_IN:
        return False
    target = i64(mark.target)
    reversed_at = _first_sign_in(timelines, target, guest)
    return reversed_at > mark.time or reversed_at >= _first_sign_in(timelines, guest, target)


@inline
def _is_erased(timelines: RaggedArrays, person: int, since: int, until: int) -> bool:
    """Whether the person has an erasure in this span of time, both ends included."""
    marks = cells_of(timelines, person)
    for at in range(_count_until(marks, since - 1), _count_until(marks, until)):  # noqa: SIM110
        if marks[at].kind == ERASURE:
            return True
    return False


@jitable
def _is_ended(timelines: RaggedArrays, target: int, since: int, until: int) -> bool:
    """Whether an erasure has ended a sign-in: one of its target, or of whom that was signed in as at the time."""
    stop = until
    marks = cells_of(timelines, target)
    for at in range(_count_until(marks, until) - 1, -1, -1):
        mark = marks[at]
        is_sign_in = _is_sign_in(timelines, target, mark)
        if is_sign_in and _is_erased(timelines, i64(mark.target), mark.time, stop):  # noqa: SIM102
            if not _is_erased(timelines, i64(mark.target), mark.time, since - 1):
                return True
        if is_sign_in or mark.kind == SIGN_OUT:
            stop = mark.time - 1
            if stop < since:
                break
    return _is_erased(timelines, target, since, until)


@jitable
def _sign_in_at(timelines: RaggedArrays, guest: int, time: int, erased_until: int) -> int:
    """The place of the guest's sign-in that is in force at this time, or -1."""
    marks = cells_of(timelines, guest)
    for at in range(_count_until(marks, time) - 1, -1, -1):
        mark = marks[at]
        if mark.kind == SIGN_OUT:
            break
        if _is_sign_in(timelines, guest, mark):
            return -1 if _is_ended(timelines, i64(mark.target), mark.time, erased_until) else at
    return -1


@jitable
def _end_of_circle(timelines: RaggedArrays, start: int, time: int, erased_until: int) -> int:
    """Of ids that stand for each other in a circle, the one that signed in last stands for itself."""
    guest = start
    latest = (i64(-1), start)
    while True:
        mark = cells_of(timelines, guest)[_sign_in_at(timelines, guest, time, erased_until)]
        if (mark.time, guest) > latest:
            latest = (mark.time, guest)
        guest = i64(mark.target)
        if guest == start:
            return latest[1]


@jitable
def _person_at(timelines: RaggedArrays, guest: int, time: int, erased_until: int) -> int:
    """Follows the sign-ins that are in force to their end. It finds a circle by Brent's method."""
    landmark = guest
    steps = 0
    while True:
        at = _sign_in_at(timelines, guest, time, erased_until)
        if at < 0:
            return guest
        guest = i64(cells_of(timelines, guest)[at].target)
        if guest == landmark:
            return _end_of_circle(timelines, guest, time, erased_until)
        steps += 1
        if steps & (steps - 1) == 0:
            landmark = guest


@jitable
def _owner(timelines: RaggedArrays, holder: int, time: int, erased_until: int) -> int:
    """Follows a fact forward in time. It rests with an id until that id signs in or is erased.

    Erasures up to `erased_until` came before the fact, and leave it alone.
    """
    while True:
        holder = _person_at(timelines, holder, time, erased_until)
        marks = cells_of(timelines, holder)
        for at in range(_count_until(marks, erased_until), len(marks)):
            mark = marks[at]
            if mark.kind == ERASURE:
                return NOBODY
            if mark.time > time and _is_sign_in(timelines, holder, mark):
                holder = i64(mark.target)
                time = mark.time
                erased_until = time - 1
                break
        else:
            return holder


@kernel
def find_owners(timelines: RaggedArrays, ids: Array, times: Array, erases_ties: bool, owners: Array) -> None:
    """Finds whose each fact is, from its id and time. With `erases_ties`, an erasure of the same time takes it."""
    for at in range(len(ids)):
        owners[at] = _owner(timelines, i64(ids[at]), times[at], times[at] - erases_ties) if ids[at] else 0


@kernel
def person_at(timelines: RaggedArrays, guest: int, time: int) -> int:
    """Whom an id stands for at this time, before any erasure of the same time."""
    return _person_at(timelines, guest, time, time - 1)


@kernel
def signed_in_as(timelines: RaggedArrays, guest: int, time: int) -> int:
    """The target of an id's sign-in that is in force at this time, or 0."""
    at = _sign_in_at(timelines, guest, time, time)
    return i64(cells_of(timelines, guest)[at].target) if at >= 0 else i64(0)


@kernel
def find_last_erasures(timelines: RaggedArrays, ids: Array, times: Array) -> None:
    """Writes the time of each id's latest erasure, if it has had one."""
    for at in range(len(ids)):
        for mark in cells_of(timelines, ids[at]):
            if mark.kind == ERASURE:
                times[at] = mark.time
