"""The ids of recent events, so that one delivered twice counts once."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.state.columns import ColumnStore
from tiderec.state.keys import KeyIndex, keys_of

_COUNTS_ONCE = np.array([kind not in (Kind.REQUEST, Kind.ERASE) for kind in Kind])


class SeenIds:
    """Remembers between `horizon` and twice that many ids. Requests and erasures always count."""

    def __init__(self, columns: ColumnStore, horizon: int) -> None:
        self._index = KeyIndex(columns, "event-ids")
        self._horizon = horizon
        self._forgotten = columns.column("event-ids.forgotten", np.int64, length=1)

    @property
    def count(self) -> int:
        """How many ids there have ever been."""
        return int(self._forgotten.data[0]) + self._index.size - 1

    def rewind(self, count: int) -> None:
        """Forgets all but the first `count` ids, so that the events since then can be taken again."""
        keys = self._index.keys.data
        self._forgotten.data[0] = min(self._forgotten.data[0], count)
        keys[0] = count - self._forgotten.data[0]
        keys[keys[0] + 1 :] = 0
        self._index.reindex()

    def has(self, keys: Array) -> Array:
        return self._index.find(keys) > 0

    def drop_repeats(self, batch: Batch) -> Batch:
        named = np.flatnonzero(batch.have_ids() & _COUNTS_ONCE[batch.rows["kind"]])
        if not len(named):
            return batch
        keep = np.ones(len(batch), bool)
        keep[named] = self.add(keys_of(batch.text, batch.rows["id"][named]))
        return batch[keep]

    def add(self, keys: Array) -> Array:
        """Remembers the ids with these keys, and returns which of them are new."""
        is_new = np.zeros(len(keys), bool)
        start = 0
        while start < len(keys):
            if self._index.size > 2 * self._horizon:
                self._forget_older()
            stop = start + 2 * self._horizon + 1 - self._index.size
            _, firsts = self._index.add(keys[start:stop].copy())
            is_new[start:stop][firsts] = True
            start = stop
        return is_new

    def _forget_older(self) -> None:
        keys = self._index.keys.data
        size = self._index.size
        kept = self._horizon
        keys[1 : kept + 1] = keys[size - kept : size]
        keys[kept + 1 :] = 0
        keys[0] = kept
        self._forgotten.data[0] += size - 1 - kept
        self._index.reindex()
