"""An engine together with the store that it rests in and the thread that refits it.

A commit is too slow to make for every request, so a live driver journals each batch instead. The engine is
deterministic: whoever opens the folder next applies the journal, and arrives at the same state.
"""

import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from tiderec.engine import Engine
from tiderec.errors import StateError
from tiderec.lists import Threads
from tiderec.migrations import stored_settings
from tiderec.models import check_models
from tiderec.schema import configuration
from tiderec.schema.arms import NO_EXPERIMENT
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.lists import Recommendations
from tiderec.state.rocks import Store
from tiderec.state.store import LOCAL, Changes, MemoryStore, SortedChanges
from tiderec.workers.commits import CommitPolicy
from tiderec.workers.compaction import Compaction
from tiderec.workers.config_file import is_deliberate, note_of
from tiderec.workers.tail import Tail, delete_tail

CLUSTER_KEY = LOCAL + b"cluster"  # present in the folder of a worker
BACKLOG = LOCAL + b"backlog"
"""Under this, a live driver keeps published lists. They last until an erasure, or a commit by anyone else."""

_JOURNAL = LOCAL + b"journal/"
_COMMIT_SECONDS = 10.0
_MOST_THREADS = 8  # more would wait on each other to put entries into words
_RECORD = struct.Struct("<I")  # how many inputs were rejected; the batch follows


class RefitThread(Executor):
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "refit")

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return self._pool.submit(work, *arguments, **keywords)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the thread. The next refit starts a new thread, so waiting for this makes it safe to fork."""
        self._pool.shutdown(wait, cancel_futures=cancel_futures)
        self._pool = ThreadPoolExecutor(1, "refit")


class DurableEngine:
    def __init__(
        self,
        folder: Path | str | None,
        overrides: Mapping[str, Any] | None = None,
        publish: bool = False,
        read_only: bool = False,
        commits: CommitPolicy | None = None,
    ) -> None:
        """With no folder, it lives in memory. An existing state brings its settings, and `overrides` change them."""
        overrides = overrides or {}
        if read_only and not overrides.get("experiment.name"):  # only a writer ends one
            overrides = {name: value for name, value in overrides.items() if name not in NO_EXPERIMENT}
        check_models(configuration.build(overrides))  # before any folder is made
        self.store = MemoryStore() if folder is None else Store(folder, read_only)
        self.refit_thread = RefitThread()
        self.commits = commits or CommitPolicy(math.inf if folder is None else _COMMIT_SECONDS)
        self._journal: list[bytes] = []
        self._config_note = note_of(overrides)
        self.tail: Tail | None = None
        self._compaction = Compaction(self.store, read_only)
        try:
            self.is_workers = self.store.get(CLUSTER_KEY) is not None  # and so holds only a share of the users
            if not read_only and self.is_workers:
                raise StateError(f"{folder} is a worker's folder, which only `tiderec worker` may change")
            self.settings = configuration.resume(
                stored_settings(self.store), {**overrides, "state": str(folder)} if folder else overrides
            )
            check_models(self.settings)
            if folder is not None and not read_only:
                delete_tail(Path(folder))  # of a writer that was killed
            self.engine = Engine(self.settings, self.store, publish, None if read_only else self.refit_thread)
            self.recovered = self._recover()  # under the settings that it was written with
            self.settings = self.engine.unless_stale(self.settings, is_deliberate(overrides, self.store))
            self.engine.configure(self.settings)
        except msgspec.DecodeError as error:
            self.close()
            raise StateError(f"the state in {folder} is damaged: {error}") from None
        except BaseException:
            self.close()
            raise

    def _recover(self) -> list[Recommendations]:
        """Applies the journal as the driver that wrote it did, and returns the lists that came of it."""
        engine = self.engine
        lists = []
        publishes = engine.publishes
        engine.publishes = True
        for key, record in self.store.scan(_JOURNAL):
            engine.count_rejected(*_RECORD.unpack_from(record))
            if len(batch := Batch.from_bytes(record[_RECORD.size :])):
                lists += engine.apply(batch)
            self._journal.append(key)
        engine.publishes = publishes
        return lists

    def keep_tail(self) -> None:
        """Lets readers in other processes follow. The driver must then journal each batch, or add it to the `tail`."""
        if isinstance(self.store, Store):
            self.tail = Tail(self.store, self.engine)

    def answer_all(self, request: Event) -> Iterator[Recommendations]:
        count = min(os.cpu_count() or 1, _MOST_THREADS)
        with ThreadPoolExecutor(count, "lists") as executor:
            yield from self.engine.answer_all(request, Threads(count, executor))

    def journal(self, batch: Batch, rejected: int = 0) -> None:
        """Records what has just been applied. It survives a killed process, and after `store.sync` a power cut."""
        self._journal.append(_JOURNAL + len(self._journal).to_bytes(8))
        self.store.write({self._journal[-1]: _RECORD.pack(rejected) + batch.to_bytes()}, sync=False)
        if self.tail:
            self.tail.add(batch, rejected)
            self.tail.flush()

    @property
    def has_erased(self) -> bool:
        """Whether anyone has been erased since the last commit."""
        return bool(self.engine.erasures)

    @property
    def is_commit_due(self) -> bool:
        return self.commits.is_due(self.engine)

    def commit(self, extra: Mapping[bytes, bytes | None] | None = None) -> None:
        """Writes the state and `extra`, such as the input position, all or nothing. If it fails, close this."""
        self.write(self.engine.sorted_changes(self._own_changes(extra or {})))
        self.committed()
        if self.should_compact:
            self.compact()

    def changes(self, extra: Mapping[bytes, bytes | None]) -> Changes:
        """Returns a commit's changes, for a driver that answers questions during the `write`.

        That driver then calls `committed`, and compacts.
        """
        return self.engine.changes() | self._own_changes(extra)

    def _own_changes(self, extra: Mapping[bytes, bytes | None]) -> Changes:
        changes = self._obsolete(keeps_backlog=BACKLOG in extra and not self.has_erased)
        if self.has_erased:
            changes.update(self._compaction.owe(np.array(self.engine.erasures, np.int64)))
        changes.update(self._config_note)
        changes.update(extra)
        return changes

    def write(self, changes: Changes | SortedChanges) -> None:
        self.store.write(changes, self.tail is None)  # with a tail, the sync follows that
        if self.tail:
            self.tail.flush()
            self.store.sync()

    def committed(self) -> None:
        self.engine.committed()
        self.commits.restart()
        self._journal = []

    def _obsolete(self, keeps_backlog: bool) -> Changes:
        return dict.fromkeys(self._journal + ([] if keeps_backlog else [key for key, _ in self.store.scan(BACKLOG)]))

    @property
    def should_compact(self) -> bool:
        """Whether it is time to take erased users' bytes off the disk."""
        return self._compaction.is_due

    def compact(self) -> None:
        """Compacts the store. It leaves the engine alone, so another thread may ask questions meanwhile."""
        self._compaction.run()

    def close(self) -> None:
        """Drops whatever was not committed."""
        self.refit_thread.shutdown(wait=False, cancel_futures=True)
        try:
            if self.tail:
                self.tail.close()
            if self._compaction.is_owed:
                self.compact()
        finally:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
