"""Takes an erased user's bytes off the disk, where RocksDB keeps deleted values until it rewrites their files."""

import time

import numpy as np

from tiderec.state import fingerprints
from tiderec.state.rocks import Store
from tiderec.state.store import LOCAL, Changes, MemoryStore

_OWED_KEY = LOCAL + b"uncompacted"
_QUICK_SECONDS = 0.5
_REST_FACTOR = 20  # a compaction that is not quick is followed by a rest this many times as long


class Compaction:
    def __init__(self, store: Store | MemoryStore, read_only: bool = False) -> None:
        self._store = store
        self._rests_until = 0.0
        self.is_owed = not read_only and store.get(_OWED_KEY) is not None

    def owe(self, erasures: np.ndarray | None = None) -> Changes:
        """What to write along with an erasure, so that a restart remembers. `erasures` has users' keys and times."""
        self.is_owed = True
        added = b"" if erasures is None else erasures.astype("<i8").tobytes()
        return {_OWED_KEY: (self._store.get(_OWED_KEY) or b"") + added}

    @property
    def is_due(self) -> bool:
        return self.is_owed and time.monotonic() >= self._rests_until

    def run(self) -> None:
        began = time.monotonic()
        self.is_owed = False
        if erasures := self._store.get(_OWED_KEY):  # finding their fingerprints costs about as much as the rest
            changes = fingerprints.without(self._store, *np.frombuffer(erasures, "<i8").reshape(-1, 2).T)
            self._store.write(changes | {_OWED_KEY: b""})  # the keys must leave the disk too
        self._store.compact()
        self._store.write({_OWED_KEY: None})
        seconds = time.monotonic() - began
        self._rests_until = 0.0 if seconds < _QUICK_SECONDS else began + seconds * _REST_FACTOR
