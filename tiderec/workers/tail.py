"""The writer's latest events, in a file from which readers in other processes bring their engines up to date.

The engine is deterministic, so applying a write's events gives the state that the write stored. A record says which
of RocksDB's sequence numbers it leads from and to. A reader that finds no record leading on from its own number opens
the state again. So the file needs no syncing, and the writer deletes it whenever following it would not do: after an
erasure, a refit, or a very large write.
"""

import mmap
import os
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from tiderec.engine import Engine
from tiderec.errors import StateError
from tiderec.schema.batch import Batch
from tiderec.state.checksums import add_crc, verify_crc
from tiderec.state.rocks import Store

_NAME = "TAIL"
_MOST_RECORD_BYTES = 2**20
_MOST_FILE_BYTES = 2 * 2**20
_LOOK_SECONDS = 0.1  # between looks at the folder itself, which may have been replaced
_LENGTH = struct.Struct("<I")


class _Record(msgspec.Struct, array_like=True):
    start: int
    stop: int
    version: int  # of the writer's lists, which also counts those that it has published
    rejected: int
    batches: list[bytes]


def delete_tail(folder: Path) -> None:
    (folder / _NAME).unlink(missing_ok=True)


class Tail:
    """The writer's side. It must be told of every batch that the engine applies."""

    def __init__(self, store: Store, engine: Engine) -> None:
        self._store = store
        self._engine = engine
        self._folder = store.folder.absolute()
        self._file: BinaryIO | None = None
        self._begin_record()
        self._is_whole = not engine.unsaved

    def _begin_record(self) -> None:
        self._record = _Record(self._store.sequence, 0, 0, 0, [])
        self._bytes = 0
        self._refits = self._engine.refit_count
        self._is_whole = True

    def add(self, batch: Batch | None, rejected: int = 0) -> None:
        self._record.rejected += rejected
        if batch is not None and len(batch):
            self._bytes += batch.rows.nbytes
            if self._bytes <= _MOST_RECORD_BYTES:
                self._record.batches.append(batch.to_bytes())
                self._bytes += len(self._record.batches[-1]) - batch.rows.nbytes

    def flush(self) -> None:
        """Writes what was added for readers. Call it once that is in the store, and before the store is synced."""
        is_plain = not self._engine.erasures and self._engine.refit_count == self._refits
        is_followable = is_plain and self._is_whole and self._bytes <= _MOST_RECORD_BYTES
        if not is_followable or (self._file and self._file.tell() > _MOST_FILE_BYTES):
            self.close()
        if is_followable:
            self._record.stop = self._store.sequence
            self._record.version = self._engine.counters.version
            self._append(add_crc(b"", msgspec.msgpack.encode(self._record)))
        self._begin_record()

    def _append(self, record: bytes) -> None:
        try:
            self._file = self._file or (self._folder / _NAME).open("wb", buffering=0)
            self._file.write(_LENGTH.pack(len(record)) + record)
        except OSError:  # readers can do without
            self.close()

    def close(self) -> None:
        """A reader that has the file open can still read it to its end."""
        if self._file:
            self._file.close()
            self._file = None
            delete_tail(self._folder)


class Follower:
    """The reader's side."""

    def __init__(self, store: Store, engine: Engine) -> None:
        self._store = store
        self._engine = engine
        self._folder = store.folder.absolute()
        self._sequence = store.sequence
        self._synced = store.synced_at_opening
        self._file: BinaryIO | None = None
        self._mark: mmap.mmap | bytes = b""
        self._mark_seen = b""
        self._next_look = 0.0
        self.is_lost = False  # if so, only opening the state again will bring it up to date
        self._open_file()

    def is_behind(self) -> bool:
        """Whether the writer has made more durable. It is asked before every list, so it mostly reads mapped memory."""
        if self.is_lost:
            return True
        if self._mark[:] == self._mark_seen and time.monotonic() < self._next_look:
            return False
        if time.monotonic() >= self._next_look:
            self._mark = self._store.map_synced()
            self._next_look = time.monotonic() + _LOOK_SECONDS if self._mark else 0.0
        mark = self._mark[:]
        if self._store.last_synced() != self._synced:
            return True
        self._mark_seen = mark
        return False

    def catch_up(self) -> None:
        synced = self._store.last_synced()
        self.is_lost = True  # also if applying fails
        self._apply_records()
        if self._sequence < synced:
            self._open_file()
            self._apply_records()
        if self._synced <= synced <= self._sequence and not self._engine.is_full():
            self._synced = synced
            self.is_lost = False

    def _open_file(self) -> None:
        self.close()
        with suppress(OSError):
            self._file = (self._folder / _NAME).open("rb", buffering=0)

    def _apply_records(self) -> None:
        while (record := self._next_record()) and record.start <= self._sequence:
            if record.stop > self._sequence:
                self._engine.count_rejected(record.rejected)
                for batch in record.batches:
                    self._engine.apply(Batch.from_bytes(batch))
                self._engine.counters.version = max(self._engine.counters.version, record.version)
                self._sequence = record.stop

    def _next_record(self) -> _Record | None:
        """One that is still being written is left for the next time."""
        if self._file is None:
            return None
        start = self._file.tell()
        with suppress(struct.error, StateError, msgspec.DecodeError):
            (length,) = _LENGTH.unpack(self._file.read(_LENGTH.size))
            record = verify_crc(b"", self._file.read(min(length, 2 * _MOST_RECORD_BYTES)))
            return msgspec.msgpack.decode(record, type=_Record)
        self._file.seek(start, os.SEEK_SET)
        return None

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
