"""What one user has been shown and has clicked, as arrays.

Nothing is added up event by event. A user's sums are read off these and their purchases, so refunds, late events and
sign-ins settle here by themselves.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array

MONEY_UNITS = 10_000  # in one of a price's
FIXED_SLOTS = ("", "default", "other")  # the names of the first slots' numbers
UNCREDITED, DEFAULT_SLOT, OTHER_SLOTS = range(3)

LIST = 1
ITEM = 2
CLICK = 3
"""The kinds of sight. A list that was shown is followed by its items, in their order."""

SIGHT = np.dtype(
    [
        ("time", "<i8"),
        ("item", "<i8"),  # its key
        ("via", "<i4"),  # the id that it came under, as in a purchase's line
        ("trial", "<u2"),  # of a list, the number of the trial that it counts in, or 0
        ("slot", "u1"),  # 0 for a click that named none
        ("kind", "u1"),
    ]
)
COUNTS = ("shown", "clicks", "purchases", "unpriced", "money")
SUM = np.dtype(
    [
        ("time", "<i8"),  # of the user's first list in the trial
        ("via", "<i4"),  # of that list
        ("trial", "<i4"),  # 0 for all time
        ("slot", "<i8"),
        *((name, "<i8") for name in COUNTS[:-1]),
        ("money", "<f8"),  # a whole number of `MONEY_UNITS`
    ]
)
EARNED = np.dtype([("item", "<i8"), ("money", "<f8")])


class Record(NamedTuple):
    sights: Array = np.zeros(0, SIGHT)  # in order of time
    carried: Array = np.zeros(0, SUM)  # what sights and purchases that are no longer kept one by one had added
    names: tuple[str, ...] = ()  # of the items that the catalogue does not know
    sums: Array = np.zeros(0, SUM)  # what the totals hold of this user
    arms: tuple[tuple[int, str], ...] = ()  # in which they hold it, by the number of the trial
    earned: Array = np.zeros(0, EARNED)  # what the totals hold of their credited purchases, one by one

    def arm_in(self, trial: int) -> str:
        return dict(self.arms).get(trial, "")


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(
    tuple[bytes, bytes, tuple[str, ...], bytes, tuple[tuple[int, str], ...], bytes]
).decode


def pack(record: Record) -> bytes:
    sights, carried, names, sums, arms, earned = record
    return _encode((sights.tobytes(), carried.tobytes(), names, sums.tobytes(), arms, earned.tobytes()))


def unpack(packed: bytes) -> Record:
    sights, carried, names, sums, arms, earned = _decode(packed)
    counted = np.frombuffer(sums, SUM), arms, np.frombuffer(earned, EARNED)
    return Record(np.frombuffer(sights, SIGHT), np.frombuffer(carried, SUM), names, *counted)


def in_order(sights: Array, more: list[bytes]) -> Array:
    """The sights together with further ones, in order of time."""
    joined = np.frombuffer(b"".join([sights.tobytes(), *more]), SIGHT)
    return joined.take(joined["time"].argsort(kind="stable"))
