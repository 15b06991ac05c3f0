"""Checksums on stored values. Kernels do not check bounds, so damaged bytes must never reach them.

RocksDB checks its own files. A checksum also covers the way through Kafka, and a value under the wrong key.
"""

import zlib
from typing import TypeVar

from tiderec.errors import StateError

_SIZE = 4
Stored = TypeVar("Stored", bytes, memoryview)


def add_crc(key: bytes, value: bytes) -> bytes:
    return value + zlib.crc32(value, zlib.crc32(key)).to_bytes(_SIZE)


def verify_crc(key: bytes, stored: Stored) -> Stored:
    """Returns the value without its checksum. Of a memoryview, that is no copy."""
    value = stored[:-_SIZE]
    if stored[-_SIZE:] != zlib.crc32(value, zlib.crc32(key)).to_bytes(_SIZE):
        raise StateError(
            f"the state is damaged: the record {key!r} fails its checksum. "
            "Restore a backup, or replay the logs into a new folder"
        )
    return value
