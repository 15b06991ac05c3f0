"""Where state rests: RocksDB, or a dictionary when nothing need outlive the process.

| key | value |
|---|---|
| `format` | the version of every layout below |
| `s/...` | shared state, which every worker holds: pages of arrays, and small JSON documents |
| `u/USER`, `t/USER` | one user's purchases, and their timers; a cluster partitions these |
| `l/...` | local to this folder: settings, input positions, open baskets, a refit under way |
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import rocksdict

from tiderec.errors import StateError

FORMAT = 1
SHARED, USER, TIMERS, LOCAL = b"s/", b"u/", b"t/", b"l/"

Changes = dict[bytes, bytes | None]
"""Values to write together. None deletes the key."""


class Source(Protocol):
    """The last commit, which is all that the engine may read."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]: ...


class MemoryStore:
    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}

    def get(self, key: bytes) -> bytes | None:
        return self.values.get(key)

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return [self.values.get(key) for key in keys]

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        return iter(sorted(pair for pair in self.values.items() if pair[0].startswith(prefix)))

    def write(self, changes: Mapping[bytes, bytes | None], sync: bool = True) -> None:
        for key, value in changes.items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value

    def close(self) -> None:
        pass


class Store:
    """A RocksDB folder. One process may write; any number may read the last commit meanwhile."""

    def __init__(self, folder: Path | str, read_only: bool = False) -> None:
        self.folder = Path(folder)
        exists = (self.folder / "CURRENT").exists()
        if read_only and not exists:
            raise StateError(f"there is no state in {folder}; make one with `tiderec replay LOG --state {folder}`")
        if not exists and self.folder.exists() and not self._is_unused():
            raise StateError(f"{folder} is not empty and holds no tiderec state; give --state a new or empty folder")
        if exists:
            self._open(rocksdict.AccessType.read_only())
            self._check_format()
        if not read_only:
            if exists:
                self.close()
            self._open(rocksdict.AccessType.read_write())
            self.write({b"format": b"%d" % FORMAT})

    def _is_unused(self) -> bool:
        """Empty, but for what a volume brings or a start that was killed has left."""
        leftovers = ("lost+found", "LOG", "LOCK", "IDENTITY", "MANIFEST-000001", "rocksdict-config.json")
        return self.folder.is_dir() and all(
            path.name.startswith(leftovers) or path.suffix == ".dbtmp" for path in self.folder.iterdir()
        )

    def _open(self, access: rocksdict.AccessType) -> None:
        options = rocksdict.Options(raw_mode=True)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_keep_log_file_num(2)
        tables = rocksdict.BlockBasedOptions()
        tables.set_bloom_filter(10, False)
        options.set_block_based_table_factory(tables)
        with self._explained("open"):
            self._db = rocksdict.Rdict(str(self.folder), options, access_type=access)

    def _check_format(self) -> None:
        found = self.get(b"format")
        if found is None and next(self.scan(b""), None) is None:
            return
        if found != b"%d" % FORMAT:
            self.close()
            if found is None:
                raise StateError(f"{self.folder} holds a RocksDB database that is not a tiderec state")
            raise StateError(
                f"{self.folder} is in state format {found.decode(errors='replace')}, "
                f"and this tiderec reads format {FORMAT}; upgrade tiderec"
            )

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing narrower
            cause = str(error)
            if "lock" in cause.lower() and "/LOCK" in cause:
                raise StateError(f"{self.folder} is in use by another writer; stop that one first") from None
            if "No space left" in cause:
                cause = "the disk is full. The last commit is intact; free some space and run this again"
            elif "Corruption" in cause:
                cause = f"it is damaged ({cause}). Restore a backup, or replay the logs into a new folder"
            raise StateError(f"cannot {action} the state in {self.folder}: {cause}") from None

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._explained("read"):
            return self._db.get(list(keys))  # type: ignore[return-value]

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        with self._explained("read"):
            cursor = self._db.iter()
            cursor.seek(prefix)
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key, cursor.value()
                cursor.next()
            cursor.status()

    def write(self, changes: Mapping[bytes, bytes | None], sync: bool = True) -> None:
        """All of the changes or none. Without `sync` they survive a killed process, but not a power cut."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        options = rocksdict.WriteOptions()
        options.sync = sync
        with self._explained("write"):
            self._db.write(batch, options)

    def close(self) -> None:
        with self._explained("close"):
            self._db.close()
