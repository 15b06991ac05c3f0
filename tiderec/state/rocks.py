"""A state folder on disk."""

import mmap
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import rocksdict

from tiderec.errors import StateError
from tiderec.state import forks
from tiderec.state.checksums import add_crc, verify_crc
from tiderec.state.store import FORMAT, SortedChanges, merged

_LARGE_BYTES = 4 * 2**20
_UNFINISHED = "commit.unfinished"
_SYNCED = "SYNCED"  # the sequence number of the last durable write, which RocksDB keeps only in the log itself
_ATTEMPTS = 20  # at reading a folder whose writer keeps moving its files
_DAMAGED = "it is damaged ({}). Restore a backup, or replay the logs into a new folder"

_CACHING = rocksdict.ReadOptions()
_IN_BULK = rocksdict.ReadOptions()  # for what the caller keeps, which RocksDB therefore need not cache
_IN_BULK.fill_cache(False)  # type: ignore[call-arg]


class Store:
    """A RocksDB folder. One process may write; any number may read the last commit meanwhile."""

    def __init__(self, folder: Path | str, read_only: bool = False) -> None:
        """A reader needs no right to write to the folder, and leaves it as it is."""
        self.folder = Path(folder)
        self._format = 0
        self.synced_at_opening = 0
        self._close: Callable[[], object] = lambda: None
        self._synced_path = self.folder.absolute() / _SYNCED
        with self._explained("open"):
            exists = (self.folder / "CURRENT").exists()
            if not exists:
                self._check_new(read_only)
            else:
                self._undisturbed(self._open_to_read)
                self._check_format()
            if not read_only:
                self._open_to_write()

    def _check_new(self, read_only: bool) -> None:
        folder = self.folder
        if (folder / "rocksdict-config.json").exists() and any(folder.glob("*.sst")):
            raise StateError(f"cannot open the state in {folder}: {_DAMAGED.format('its file CURRENT is missing')}")
        if read_only:
            raise StateError(f"there is no state in {folder}; make one with `tiderec replay LOG --state {folder}`")
        if folder.exists() and not self._is_unused():
            raise StateError(f"{folder} is not empty and holds no tiderec state; give --state a new or empty folder")

    def _is_unused(self) -> bool:
        """Whether the folder is empty, but for what a volume brings or a start that was killed has left."""
        leftovers = ("lost+found", "LOG", "LOCK", "IDENTITY", "MANIFEST-000001", "rocksdict-config.json")
        return self.folder.is_dir() and all(
            path.name.startswith(leftovers) or path.suffix == ".dbtmp" for path in self.folder.iterdir()
        )

    def _undisturbed(self, read: Callable[[], None]) -> None:
        """Repeats `read` until no writer has moved data between files meanwhile, which could hide some of it."""
        for _ in range(_ATTEMPTS):
            before = self._manifest()
            try:
                read()
            except (StateError, FileNotFoundError):
                if self._manifest() == before:
                    raise
            else:
                if self._manifest() == before:
                    return
        raise StateError(f"the state in {self.folder} is changing too fast to be read; try again")

    def _manifest(self) -> tuple[str, int]:
        try:
            name = (self.folder / "CURRENT").read_text("latin-1").strip()
            return name, (self.folder / name).stat().st_size
        except (OSError, ValueError):  # RocksDB will say what is wrong
            return "", 0

    def _open_to_read(self) -> None:
        """Opens links to the files, since rocksdict writes to any folder that it opens. RocksDB holds them open."""
        self.synced_at_opening = self.last_synced()
        with TemporaryDirectory(prefix="tiderec-") as links:
            for path in self.folder.absolute().iterdir():
                if path.name.startswith(("CURRENT", "MANIFEST-")) or path.suffix in (".sst", ".log"):
                    Path(links, path.name).symlink_to(path)
            self._open(links, rocksdict.AccessType.read_only())
        if self._db.latest_sequence_number() < self.synced_at_opening:
            self.close()
            raise StateError(
                f"the state in {self.folder} has lost acknowledged events: its write-ahead log (*.log) is missing or "
                f"cut short. Restore a backup, or delete {self.folder / _SYNCED} to go on without them"
            )

    def _open_to_write(self) -> None:
        self._open(str(self.folder), rocksdict.AccessType.read_write())
        (self.folder / _UNFINISHED).unlink(missing_ok=True)
        for copy in self.folder.glob("backup-*/checkpoint*"):  # in format 1, an interrupted backup left these
            shutil.rmtree(copy.parent, ignore_errors=True)
        if self.get(b"format") is None:
            self.write({})

    def _open(self, path: str, access: rocksdict.AccessType) -> None:
        self.close()
        options = self._options = rocksdict.Options(raw_mode=True)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_level_zero_file_num_compaction_trigger(2)  # one commit may rewrite most of the state
        options.set_keep_log_file_num(2)
        options.set_max_manifest_file_size(1)  # it names keys, so it must not keep its history: see `compact`
        # A torn last write is a commit that never happened. By default, damage further up would drop commits silently.
        options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
        tables = rocksdict.BlockBasedOptions()
        tables.set_bloom_filter(10, False)
        options.set_block_based_table_factory(tables)
        try:
            # Unless the column family is named, rocksdict takes its options from a file, which loses the filter.
            self._db = rocksdict.Rdict(path, options, {"default": options}, access)
        except Exception as error:
            raise self._failure("open", str(error).replace(path, str(self.folder))) from None
        self._db.set_read_options(_IN_BULK)  # rocksdict passes over the options of a call that reads many keys
        self._close = forks.track(self, self._db)

    def last_synced(self) -> int:
        """The sequence number of the writer's last durable write."""
        try:
            with open(self._synced_path, "rb", buffering=0) as file:
                return int.from_bytes(verify_crc(b"", file.read(64)))
        except (FileNotFoundError, StateError):  # the file is not synced itself, so a power cut may leave anything
            return 0

    def _note_synced(self, sequence: int) -> None:
        descriptor = os.open(self._synced_path, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            os.write(descriptor, add_crc(b"", sequence.to_bytes(8)))
        finally:
            os.close(descriptor)

    def map_synced(self) -> mmap.mmap | bytes:
        """Bytes that change whenever the writer makes more durable, or none if it has never done so."""
        try:
            with open(self._synced_path, "rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return b""

    @property
    def sequence(self) -> int:
        """RocksDB's number for the latest write that this store has made or sees."""
        return self._db.latest_sequence_number()

    def _check_format(self) -> None:
        found = self.get(b"format")
        if found is None and next(self.scan(b""), None) is None:
            return
        self._format = int(found) if found and found.isdigit() else 0
        if not 1 <= self._format <= FORMAT:
            self.close()
            if found is None:
                raise StateError(f"{self.folder} holds a RocksDB database that is not a tiderec state")
            raise StateError(
                f"{self.folder} is in state format {found.decode(errors='replace')}, "
                f"and this tiderec reads formats up to {FORMAT}; upgrade tiderec"
            )

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except StateError:
            raise
        except Exception as error:  # rocksdict raises nothing narrower
            raise self._failure(action, str(error)) from None

    def _failure(self, action: str, cause: str) -> StateError:
        if "lock" in cause.lower() and "/LOCK" in cause:
            return StateError(f"{self.folder} is in use by another writer; stop that one first")
        if "No space left" in cause:
            cause = "the disk is full. The last commit is intact; free some space and run this again"
        elif "Corruption" in cause or ("No such file" in cause and (self.folder / "CURRENT").exists()):
            cause = _DAMAGED.format(cause)
        return StateError(f"cannot {action} the state in {self.folder}: {cause}")

    def get(self, key: bytes) -> bytes | None:
        try:  # a context manager would cost as much as the read
            return self._db.get(key, None, _CACHING)
        except Exception as error:
            raise self._failure("read", str(error)) from None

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

    def write(self, changes: Mapping[bytes, bytes | None] | SortedChanges, sync: bool = True) -> None:
        """Writes all of the changes or none. Without `sync` they survive a killed process, but not a power cut."""
        pairs = merged(changes) if isinstance(changes, Mapping) else changes
        if self._format != FORMAT:  # an older release must not meet anything that this one wrote
            pairs = merged({b"format": b"%d" % FORMAT}, pairs)
            self._format = FORMAT
        first = []
        size = 0
        for key, value in pairs:
            first.append((key, value))
            size += len(value or key)
            if size > _LARGE_BYTES:
                break
        with self._explained("write"):
            if size > _LARGE_BYTES:
                self._ingest(chain(first, pairs))
            else:
                self._append(first, sync)
            if sync:
                self._note_synced(self._db.latest_sequence_number())

    def _append(self, changes: Iterable[tuple[bytes, bytes | None]], sync: bool) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        options = rocksdict.WriteOptions()
        options.sync = sync
        self._db.write(batch, options)

    def _ingest(self, changes: SortedChanges) -> None:
        """Adds the changes as one table file, which is as atomic as a batch and saves copying them four times."""
        path = self.folder / _UNFINISHED
        writer = rocksdict.SstFileWriter(self._options)
        options = rocksdict.IngestExternalFileOptions()
        options.set_move_files(True)
        try:
            writer.open(str(path))
            for key, value in changes:
                if value is None:
                    del writer[key]
                else:
                    writer[key] = value
            writer.finish()
            self._db.ingest_external_file([str(path)], options)
        finally:
            path.unlink(missing_ok=True)

    @property
    def size(self) -> int:
        """The size of the table files, in bytes."""
        return self._db.property_int_value("rocksdb.total-sst-files-size") or 0

    def frozen(self) -> "Store":
        """Opens the last commit to read, as it will stay whatever is written later."""
        return Store(self.folder, read_only=True)

    def sync(self) -> None:
        """Makes every write so far survive a power cut."""
        with self._explained("write"):
            sequence = self._db.latest_sequence_number()
            self._db.flush_wal(True)
            self._note_synced(sequence)

    def compact(self) -> None:
        """Rewrites every file, so that deleted and overwritten values leave the disk."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
        with self._explained("compact"):
            self._db.flush()
            self._db.compact_range(None, None, options)
            self._db.put(b"format", b"%d" % self._format)
            self._db.flush()  # starts a manifest that no longer names the first and last keys of the old files

    @contextmanager
    def pinned_files(self) -> Iterator[dict[str, tuple[BinaryIO, int]]]:
        """The files of a reader's latest commit by name, each with its size as of now.

        They are held open, so a writer may go on appending to them, or delete them.
        """
        files: dict[str, tuple[BinaryIO, int]] = {}

        def pin() -> None:
            files.clear()
            held.close()
            self._open_to_read()
            names = [_SYNCED] if self.synced_at_opening else []  # first, so that it is not ahead of the log
            names += ["CURRENT", self._manifest()[0], *(Path(table["name"]).name for table in self._db.live_files())]
            for name in names:
                hold(name)
            for log in self.folder.glob("*.log"):
                with suppress(FileNotFoundError):  # it had been flushed already
                    hold(log.name)

        def hold(name: str) -> None:
            file = held.enter_context((self.folder / name).open("rb"))
            pinned = BytesIO(file.read()) if name == _SYNCED else file  # the one file that is changed in place
            files[name] = pinned, os.fstat(file.fileno()).st_size

        with ExitStack() as held:
            self._undisturbed(pin)
            yield files

    def close(self) -> None:
        self._close()
