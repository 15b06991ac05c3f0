"""Which partition a user belongs to: Kafka's murmur2 of the id, as Java and kafka-python place a key."""

from collections.abc import Sequence

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, i64
from tiderec.schema.batch import Batch
from tiderec.state.keys import as_spans

_WORD = 0xFFFFFFFF
_MIXER = 0x5BD1E995


@inline
def _murmur2(letters: Array, start: int, stop: int) -> int:
    code = 0x9747B28C ^ (stop - start)
    for first in range(start, stop, 4):
        word = i64(0)
        for at in range(first, min(first + 4, stop)):
            word |= i64(letters[at]) << 8 * (at - first)
        if first + 4 <= stop:
            word = word * _MIXER & _WORD
            code = (code * _MIXER ^ (word ^ word >> 24) * _MIXER) & _WORD
        else:
            code = (code ^ word) * _MIXER & _WORD
    code = (code ^ code >> 13) * _MIXER & _WORD
    return code ^ code >> 15


@kernel
def _place(letters: Array, spans: Array, count: int, partitions: Array) -> None:
    for at in range(len(spans)):
        partitions[at] = (_murmur2(letters, spans[at, 0], spans[at, 1]) & 0x7FFFFFFF) % count


def partitions_of(users: Batch | Sequence[str], count: int) -> Array:
    text, spans = (users.text, users.rows["user"]) if isinstance(users, Batch) else as_spans(users)
    partitions = np.empty(len(spans), np.int64)
    _place(text, np.ascontiguousarray(spans), count, partitions)
    return partitions
