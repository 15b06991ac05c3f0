"""The actions that a state has taken from logs, in eight bytes each, so that it knows them again in another log.

The upper half of a fingerprint is from its user's key, so that an erasure can find it. A day's fingerprints are stored
in numbered parts, one for each commit that added some.
"""

import struct
from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.events import DAY_MS
from tiderec.state.checksums import add_crc, verify_crc
from tiderec.state.store import LOCAL, Changes, Source

_PREFIX = LOCAL + b"taken/"
_PLACE = struct.Struct(">iI")  # the day, or -1 for rows without times, and the part


def of(users: Array, hashes: Array) -> Array:
    return users >> 32 << 32 | (hashes >> np.uint64(32)).astype(np.int64)


def _key(day: int, part: int) -> bytes:
    return _PREFIX + _PLACE.pack(day, part)


def of_day(source: Source, day: int) -> Iterator[Array]:
    for key in (_key(day, part) for part in count()):
        if (value := source.get(key)) is None:
            return
        yield _unpacked(key, value)


def _unpacked(key: bytes, value: bytes) -> Array:
    return np.frombuffer(verify_crc(key, value), "<i8").copy()


def added(source: Source, by_day: Mapping[int, list[Array]]) -> Changes:
    changes: Changes = {}
    for day, parts in by_day.items():
        key = next(key for part in count() if source.get(key := _key(day, part)) is None)
        changes[key] = add_crc(key, np.concatenate(parts, dtype="<i8").tobytes())
    return changes


def without(source: Source, users: Array, times: Array) -> Changes:
    """The parts that hold anything of the users with these keys, up to the day of each one's time, written again."""
    changes: Changes = {}
    for key, value in source.scan(_PREFIX):
        marks = _unpacked(key, value)
        (day, _) = _PLACE.unpack(key[len(_PREFIX) :])
        if (theirs := np.isin(marks >> 32, users[times // DAY_MS >= day] >> 32)).any():
            changes[key] = add_crc(key, marks[~theirs].tobytes())
    return changes
