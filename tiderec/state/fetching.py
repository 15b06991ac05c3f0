"""Reads many shoppers' records from the store at once. It touches nothing else, so another thread may do it."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.state.checksums import verify_crc
from tiderec.state.records import LISTS, RecordLayout
from tiderec.state.store import USER, Source

_KEYS_AT_ONCE = 256
_MOST_BYTES = 16 * 2**20  # of one fetch
_NO_SIZES = bytes(4 * LISTS)


class Fetched(NamedTuple):
    """The shoppers who were looked for, each with the body of their record, which is empty if they have none."""

    keys: Array
    names: list[bytes]
    bodies: list[bytes | memoryview]
    sizes: Array  # (shopper, list)


def fetch(source: Source, layout: RecordLayout, text: Array, spans: Array, keys: Array) -> Fetched:
    """Looks for the shoppers with these ids and keys, who may repeat. It stops short once it has read a great deal."""
    keys, firsts = np.unique(keys, return_index=True)
    letters = text.data
    names = [letters[start:stop].tobytes() for start, stop in zip(*spans[firsts].T.tolist(), strict=True)]
    order = sorted(range(len(names)), key=names.__getitem__)  # RocksDB finds neighbouring keys sooner
    names = [names[at] for at in order]
    bodies: list[bytes | memoryview] = []
    size = 0
    while len(bodies) < len(names) and size < _MOST_BYTES:
        wanted = [USER + name for name in names[len(bodies) : len(bodies) + _KEYS_AT_ONCE]]
        records = zip(wanted, source.get_many(wanted), strict=True)
        bodies += [layout.body(verify_crc(key, record)) if record else b"" for key, record in records]
        size += sum(map(len, bodies[-len(wanted) :]))
    front = layout.front.itemsize
    sizes = b"".join([body[front - 4 * LISTS : front] or _NO_SIZES for body in bodies])
    count = len(bodies)
    return Fetched(keys[order[:count]], names[:count], bodies, np.frombuffer(sizes, np.int32).reshape(-1, LISTS))
