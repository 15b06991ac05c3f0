"""The driver behind `Recommender`: one engine inside someone else's program, with its threads and its forks."""

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from tiderec.engine import Engine
from tiderec.errors import StateError
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.lists import Recommendations
from tiderec.schema.requests import Page
from tiderec.state.rocks import Store
from tiderec.workers.backend import PRESENT
from tiderec.workers.durable import DurableEngine
from tiderec.workers.sharing import EngineLock
from tiderec.workers.tail import Follower
from tiderec.workers.ticks import in_the_present

_BUFFERED_EVENTS = 4096
_REOPEN_REST = 10  # where it cannot follow the tail, a reader reopens for one part in this many of its time
_REOPEN_CREDIT_SECONDS = 20.0  # of such rest that a quiet spell pays in advance
_READ_ONLY = "this Recommender is read-only"
_FORKED = "this Recommender was opened before a fork, so only the parent process may change its state"

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Embedded:
    """An engine inside the caller's process.

    `with` gives the engine to this thread alone, with everything applied that was learned or committed so far.

    `answer` and `page` share it with other threads that are in those.
    """

    def __init__(
        self,
        folder: Path | str | None,
        overrides: Mapping[str, Any],
        read_only: bool = False,
        on_list: Callable[[Recommendations], object] | None = None,
    ) -> None:
        if read_only and folder is None:
            raise StateError("read_only needs a state folder to read")
        self._folder = None if folder is None else Path(folder).absolute()
        self._overrides = overrides
        self._on_list = on_list
        self._sharing = EngineLock()
        self._lock = self._sharing.mutex
        self._buffer: list[Event] = []
        self._timer: threading.Timer | None = None  # runs for as long as something is uncommitted
        self._why_read_only = _READ_ONLY if read_only else ""
        self._why_closed = ""
        self._rests_until = 0.0
        self._durable: DurableEngine | None = DurableEngine(folder, overrides, on_list is not None, read_only)
        self._follower = _follower_of(self._durable) if read_only else None
        if not read_only:
            self._durable.keep_tail()
        _all.add(self)
        if self._saves:
            atexit.register(self.close)

    @property
    def _saves(self) -> bool:
        return self._folder is not None and not self._why_read_only and not self._why_closed

    # Asking

    def __enter__(self) -> DurableEngine:
        self._lock.acquire()
        try:
            return self._current()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def answer(self, request: Event) -> Recommendations:
        """Answers a request. A time of `PRESENT` is taken to be that of the latest events."""
        with self._lock:
            engine = self._shared_engine()
            if request.time == PRESENT:
                request.time = engine.clock or 0
            return engine.answer(request, self._sharing.aside)

    def page(self, page: Page) -> dict[str, Recommendations]:
        with self._lock:
            engine = self._shared_engine()
            for request in page.rails.values():
                if request.time == PRESENT:
                    request.time = engine.clock or 0
            return engine.page(page, self._sharing.aside)

    def _shared_engine(self) -> Engine:
        """Returns the engine for a read.

        Other threads' kernels are waited for only if something has to be applied first.
        """
        if self._durable is None or self._buffer or (self._follower and self._follower.is_behind()):
            return self._current().engine
        return self._durable.engine

    def _current(self) -> DurableEngine:
        self._sharing.exclude_readers()
        if self._why_closed:
            raise StateError(self._why_closed)
        if self._durable is None or (self._follower and self._should_reopen(self._follower)):
            return self._reopen()
        if self._buffer:
            events = self._buffer
            self._buffer = []
            self._apply(self._durable, Batch.of(events))
        return self._durable

    def _should_reopen(self, follower: Follower) -> bool:
        """Whether a reader must open the state again. It first tries to catch up by the writer's tail."""
        if not follower.is_lost and follower.is_behind():
            follower.catch_up()
        return follower.is_lost and time.monotonic() >= self._rests_until

    def _reopen(self) -> DurableEngine:
        began = time.monotonic()
        durable = self._open_to_read()
        self._close_engine()
        self._durable = durable
        self._follower = _follower_of(durable)
        rest = (time.monotonic() - began) * _REOPEN_REST
        self._rests_until = max(self._rests_until, began - _REOPEN_CREDIT_SECONDS) + rest
        return durable

    def _open_to_read(self) -> DurableEngine:
        return DurableEngine(self._folder, self._overrides, read_only=True)

    def each(self, results: Callable[[DurableEngine], Iterator[Result]]) -> Iterator[Result]:
        """Yields results one by one.

        Other threads get their turns between the results. A reader's all come from one commit.
        """
        if self._why_read_only:
            with closing(self._open_to_read()) as durable:
                yield from results(durable)
            return
        with self as durable:
            pending = results(durable)
        while True:
            with self:
                result = next(pending, None)
            if result is None:
                return
            yield result

    # Learning

    def check_writable(self) -> None:
        if refusal := self._why_closed or self._why_read_only:
            raise StateError(refusal)

    def learn_one(self, event: Event) -> None:
        with self._lock:
            self.check_writable()
            self._buffer.append(event)
            self._commit_soon()
            if self._on_list or len(self._buffer) >= _BUFFERED_EVENTS:
                self._current()

    def learn(self, batch: Batch) -> None:
        with self as durable:
            self._commit_soon()
            self._apply(durable, batch)

    def count_rejected(self, count: int) -> None:
        with self as durable:
            self._commit_soon()
            durable.engine.count_rejected(count)
            if durable.tail:
                durable.tail.add(None, count)

    def _apply(self, durable: DurableEngine, batch: Batch) -> None:
        batch = in_the_present(durable.engine, batch, time.time_ns() // 1_000_000)
        if durable.tail:
            durable.tail.add(batch)
        lists = durable.engine.apply(batch)
        for one in lists if self._on_list else ():
            self._on_list(one)  # type: ignore[misc]
        if durable.is_commit_due and not self._why_closed:
            self.commit()

    def commit(self) -> None:
        with self as durable:
            self.check_writable()
            self._stop_timer()
            try:
                durable.commit()
            except BaseException as error:  # a later commit would lack what this one held
                self._shut(f"this Recommender is closed, since a commit failed: {error}")
                raise

    def _commit_soon(self) -> None:
        """Sets a timer for a commit. The policy is asked only as events are applied, and none may come."""
        if self._timer is None and self._durable and self._saves:
            self._timer = threading.Timer(self._durable.commits.seconds, self._commit_unasked)
            self._timer.daemon = True
            self._timer.start()

    def _commit_unasked(self) -> None:
        with self._lock:
            try:
                if self._timer:
                    self.commit()
            except Exception:
                log.exception("a commit failed")

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def close(self) -> None:
        with self._lock:
            self._sharing.exclude_readers()
            try:
                if self._saves:
                    self.commit()
            finally:
                self._shut("this Recommender is closed")

    def _shut(self, why: str) -> None:
        atexit.unregister(self.close)
        self._stop_timer()
        self._why_closed = why
        self._close_engine()

    def _close_engine(self) -> None:
        durable = self._durable
        self._durable = None
        if self._follower:
            self._follower.close()
        if durable:
            durable.close()

    # Forking. A child has none of the other threads, so none may be in the middle of anything.

    def pause(self) -> None:
        self._lock.acquire()
        self._sharing.exclude_readers()
        self._commit_unasked()
        if self._durable:
            self._durable.refit_thread.shutdown()

    def resume(self, is_child: bool) -> None:
        """The child reads the folder afresh. A state in memory is its own copy."""
        if is_child and self._folder:
            self._durable = None
            self._why_read_only = self._why_read_only or _FORKED
        if is_child:  # the old lock may count threads that the child does not have
            self._sharing = EngineLock()
            self._lock = self._sharing.mutex
        else:
            self._lock.release()


def _follower_of(durable: DurableEngine) -> Follower:
    assert isinstance(durable.store, Store)
    return Follower(durable.store, durable.engine)


_all: weakref.WeakSet[Embedded] = weakref.WeakSet()
_paused: list[Embedded] = []
_forking = threading.Lock()


def _pause_all() -> None:
    _forking.acquire()
    for driver in list(_all):
        _paused.append(driver)
        driver.pause()


def _resume_all(is_child: bool) -> None:
    while _paused:
        _paused.pop().resume(is_child)
    _forking.release()


os.register_at_fork(
    before=_pause_all, after_in_parent=lambda: _resume_all(False), after_in_child=lambda: _resume_all(True)
)
