"""The keys of a state, and what the engine may read of it. It rests in `rocks.Store`, or else in a dictionary.

| key | value |
|---|---|
| `format` | the version of every layout below |
| `s/manifest` | what the shared state holds: see `manifest` |
| `s/...` | shared state, which every worker holds: pages of arrays, and small JSON documents |
| `u/USER`, `t/USER`, `i/USER` | one user's purchases, timers and impressions; a cluster partitions these |
| `l/...` | local to this folder: input positions, the journal, open baskets, a refit under way |
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

FORMAT = 3
SHARED = b"s/"
USER = b"u/"
TIMERS = b"t/"
IMPRESSIONS = b"i/"
LOCAL = b"l/"
BY_USER = USER, TIMERS, IMPRESSIONS
COUNTERS_KEY = SHARED + b"tally"

Changes = dict[bytes, bytes | None]
"""Values to write together. None deletes the key."""

SortedChanges = Iterator[tuple[bytes, bytes | None]]
"""The same in the order of their keys, each made only when it is asked for, so that a commit takes little memory."""


def merged(older: Mapping[bytes, bytes | None], *newer: SortedChanges) -> SortedChanges:
    """Returns the changes of all of these. Where `older` shares a key with another, the newer value holds."""
    waiting = sorted(older, reverse=True)
    for key, value in heapq.merge(*newer):
        while waiting and waiting[-1] <= key:
            if (first := waiting.pop()) != key:
                yield first, older[first]
        yield key, value
    yield from ((key, older[key]) for key in reversed(waiting))


class Source(Protocol):
    """The last commit, which is all that the engine may read."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]: ...


class MemoryStore:
    size = 0  # on disk

    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}

    def get(self, key: bytes) -> bytes | None:
        return self.values.get(key)

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return [self.values.get(key) for key in keys]

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        return iter(sorted(pair for pair in self.values.items() if pair[0].startswith(prefix)))

    def write(self, changes: Mapping[bytes, bytes | None] | SortedChanges, sync: bool = True) -> None:
        for key, value in dict(changes).items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value

    def frozen(self) -> "MemoryStore":
        copy = MemoryStore()
        copy.values = dict(self.values)
        return copy

    def sync(self) -> None:
        pass

    def compact(self) -> None:
        pass

    def close(self) -> None:
        pass


class Overlay:
    """A source with changes on top that have not been written yet."""

    def __init__(self, base: Source, changes: Changes) -> None:
        self.base = base
        self.changes = changes

    def get(self, key: bytes) -> bytes | None:
        return self.changes[key] if key in self.changes else self.base.get(key)

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        values = self.base.get_many(keys)
        return (
            [self.changes.get(key, value) for key, value in zip(keys, values, strict=True)] if self.changes else values
        )

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        changes = self.changes
        if not changes:
            return self.base.scan(prefix)
        ours = sorted((key, value) for key, value in changes.items() if value is not None and key.startswith(prefix))
        return heapq.merge(ours, (pair for pair in self.base.scan(prefix) if pair[0] not in changes))
