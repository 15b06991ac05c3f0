"""When each person was last erased, so that nothing of theirs from before then is ever taken in again."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.batch import HAS_TARGET, IS_COMMAND, Batch
from tiderec.schema.kinds import Kind
from tiderec.state.clock import NEVER, Clock
from tiderec.state.columns import ColumnStore
from tiderec.state.cuts import pair_keys
from tiderec.state.keys import KeyIndex, as_spans, keys_of

_ENDS_A_TIE = np.isin(np.arange(len(Kind)), [Kind.UNFOLLOW, Kind.BLOCK, Kind.UNBLOCK])


class Erasures:
    """People go by a one-way digest of their keys here, so that nothing ties them to a key in any other array."""

    def __init__(self, columns: ColumnStore, clock: Clock) -> None:
        self._index, self._clock = KeyIndex(columns, "erasures.keys"), clock
        self._times = columns.column("erasures.times", np.int64, length=self._index.size)
        self.uncommitted: list[tuple[int, int]] = []  # keys and times

    def note(self, user: str, time: int) -> None:
        keys = keys_of(*as_spans([user]))
        (row,), _ = self._index.add(_digests(keys))
        self.uncommitted.append((keys.item(), time))
        self._times.reserve(self._index.size)
        self._times.data[row] = max(self._times.data[row], time)

    def times(self, keys: Array) -> Array:
        """`NEVER` for anyone who has not been erased."""
        if self._index.size == 1:
            return np.full(len(keys), NEVER)
        rows = self._index.find(_digests(keys))
        return np.where(rows > 0, self._times.data[rows], NEVER)

    def time_of(self, user: str) -> int:
        """Up to when the user is to be erased. That is for ever, unless anyone has done anything since the erasure."""
        time = self.times(keys_of(*as_spans([user]))).item()
        return time if time < self._clock.latest else -NEVER

    def drop_erased(self, batch: Batch) -> Batch:
        """Leaves out what was done by or to a person before their erasure."""
        return batch if self._index.size == 1 or (is_kept := self.is_kept(batch)).all() else batch[is_kept]

    def is_kept(self, batch: Batch) -> Array:
        rows, kinds = batch.rows, batch.rows["kind"]
        ends = (rows["user"], rows["object"] * HAS_TARGET[kinds, None])
        erased_at = np.maximum(*(self.times(keys_of(batch.text, spans)) for spans in ends))
        return IS_COMMAND[kinds] | (rows["time"] >= erased_at)

    def would_revive(self, batch: Batch) -> Array:
        """The events that only turn away from an erased person, whose id must not be stored again for that."""
        rows = batch.rows
        if self._index.size == 1:
            return np.zeros(len(rows), bool)
        turns_away = _ENDS_A_TIE[rows["kind"]] | ((rows["kind"] == Kind.TRUST.value) & (rows["amount"] == 0))
        return turns_away & (self.times(keys_of(batch.text, rows["object"] * turns_away[:, None])) > NEVER)


def _digests(keys: Array) -> Array:
    return pair_keys(keys, keys) ^ keys
