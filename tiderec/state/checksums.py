"""Checksums on stored values. Kernels do not check bounds, so damaged bytes must never reach them.

RocksDB checks its own files. A checksum also covers the way through Kafka, and a value under the wrong key.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TypeVar

from tiderec.errors import StateError

_SIZE = 4
_PIECE = 5 * 1024
Stored = TypeVar("Stored", bytes, memoryview)


def _crc(key: bytes, value: bytes | memoryview) -> bytes:
    """A view is taken in pieces, since zlib gives up the GIL for more, and beside other threads that costs more."""
    crc = zlib.crc32(key)
    if isinstance(value, bytes):
        return zlib.crc32(value, crc).to_bytes(_SIZE)
    for start in range(0, len(value), _PIECE):
        crc = zlib.crc32(value[start : start + _PIECE], crc)
    return crc.to_bytes(_SIZE)


def add_crc(key: bytes, value: bytes) -> bytes:
    return value + _crc(key, value)


def add_crcs(keys: Sequence[bytes], values: Sequence[bytes]) -> Iterator[bytes]:
    """Does `add_crc` for many, at half the cost."""
    crcs = map(zlib.crc32, values, map(zlib.crc32, keys))
    return map(bytes.__add__, values, map(int.to_bytes, crcs, repeat(_SIZE)))


def verify_crc(key: bytes, stored: Stored) -> Stored:
    """Returns the value without its checksum. Of a memoryview, that is no copy."""
    value = stored[:-_SIZE]
    if stored[-_SIZE:] != _crc(key, value):
        raise StateError(
            f"the state is damaged: the record {key!r} fails its checksum. "
            "Restore a backup, or replay the logs into a new folder"
        )
    return value
