"""The embedded live loop: one engine fed by HTTP, with no broker.

A step applies what has arrived, journals it, syncs the journal, publishes the lists and then acknowledges.
The engine works in a thread, so the event loop stays free. A write holds it for a few milliseconds at a time, and the
requests that are waiting go in between, all in one call.
"""

import asyncio
import gc
import logging
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from tiderec.compiled.toolchain import is_compiling
from tiderec.engine import ERASED, Engine
from tiderec.engine.audience import AudienceScan
from tiderec.schema import configuration
from tiderec.schema.audience import Audience, AudienceRequest
from tiderec.schema.batch import IS_COMMAND, Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Recommendations
from tiderec.schema.report import Period, Report
from tiderec.schema.requests import Page
from tiderec.stream.codec import Reject
from tiderec.workers.backend import PRESENT, Backend, Taken, UnavailableError
from tiderec.workers.backlog import SavedBacklog
from tiderec.workers.broadcast import Broadcast
from tiderec.workers.commits import CommitPolicy
from tiderec.workers.durable import DurableEngine
from tiderec.workers.metrics import Monitor, Waits
from tiderec.workers.rehearsal import rehearse
from tiderec.workers.status import Status, status_of
from tiderec.workers.submissions import Submission, answers_among
from tiderec.workers.ticks import date_undated, in_the_present, next_tick, present, tick_to
from tiderec.workers.waiting import Waiting

MAX_WAITING_EVENTS = 200_000
REMEMBERED_LISTS = 1024

_REMEMBERED_K = 100
_REMEMBERED_BYTES = 1024
_STEP_EVENTS = 2000  # submissions are joined up to this many
_TURN_SECONDS = 0.004  # for which a write keeps the engine
_PIECE_EVENTS = 1000  # that are looked up at once
_PAUSE_EVENTS = 32  # that are applied between two chances to pause
_LISTS_AT_ONCE = 200
_POLL_SECONDS = 0.025
_COMMIT_SECONDS = 30.0
_COMMIT_EVENTS = 50_000  # with the seconds, this bounds the work of opening a folder after a crash
_STATUS_REST = 20  # a status is kept for this many times as long as it took to make

Result = TypeVar("Result")
log = logging.getLogger(__name__)


def _wall_ms() -> int:
    return time.time_ns() // 1_000_000


class Live(Backend):
    """A `Backend`, for as long as `run` is running."""

    is_alive = True  # a failure ends the process
    _durable: DurableEngine

    def __init__(self, folder: Path, overrides: Mapping[str, Any]) -> None:
        self._folder = folder
        self._overrides = overrides
        chosen = configuration.build(overrides)
        self._debounce_seconds = chosen.publish.debounce_seconds
        self.monitor = Monitor()
        self.broadcast = Broadcast(chosen.http.backlog_mb, is_open=False)
        self._thread = ThreadPoolExecutor(2, "engine")  # the second takes questions while the first syncs or compacts
        self._engine_lock = asyncio.Lock()
        self._arrival = asyncio.Event()
        self._waiting = Waiting(self._engine_lock, self._answer_waiting)
        self._queue: deque[Submission] = deque()
        self._remembered: OrderedDict[bytes, Recommendations] = OrderedDict()
        self._waiting_events = 0
        self._waits = Waits()
        self._status = Status()
        self._status_until = 0.0
        self._ticked_ms = _wall_ms()
        self._heard_at = time.monotonic()
        self._milestones = (False, 0)
        self._is_stopping = False

    # What the routes call

    async def submit(self, events: Sequence[Event], rejects: Sequence[Reject] = ()) -> Taken:
        self._check_ready()
        if self._waiting_events + len(events) > MAX_WAITING_EVENTS:
            raise UnavailableError(f"{self._waiting_events:,} events are waiting already; send these again shortly")
        submission = Submission(events, rejects)
        self._queue.append(submission)
        self._waiting_events += len(events)
        self._arrival.set()
        await submission.done.wait()
        if submission.taken is None:
            raise RuntimeError("the engine failed before these events were known to be durable")
        return submission.taken

    async def answer(self, request: Event) -> Recommendations:
        """A small request that names no time gets the same answer until the next event or tick."""
        self._check_ready()
        key = msgspec.json.encode(request)
        one = self._remembered.get(key) or await self._waiting.ask((request, key))
        self.monitor.listed(one)
        return one

    async def _answer_waiting(self, questions: Sequence[tuple[Event, bytes]]) -> list[Recommendations]:
        self._check_ready()
        engine = self._durable.engine
        now = present(engine, _wall_ms())
        requests = [replace(request, time=now) if request.time == PRESENT else request for request, _ in questions]
        lists = await self._aside(engine.answer_many, requests)
        for (request, key), one in zip(questions, lists, strict=True):
            if request.time == PRESENT and len(key) <= _REMEMBERED_BYTES and len(one.items) <= _REMEMBERED_K:
                self._remembered[key] = one
        while len(self._remembered) > REMEMBERED_LISTS:
            self._remembered.popitem(last=False)
        return lists

    async def page(self, page: Page) -> dict[str, Recommendations]:
        def answer() -> dict[str, Recommendations]:
            date_undated(self._durable.engine, page.rails.values(), _wall_ms())
            return self._durable.engine.page(page)

        lists = await self._ask(answer)
        for one in lists.values():
            self.monitor.listed(one)
        return lists

    async def export(self, user: str) -> dict[str, Any]:
        return await self._ask(lambda: self._durable.engine.describe(user))

    async def read(self, question: Callable[[Engine], Result]) -> Result:
        return await self._ask(lambda: question(self._durable.engine))

    async def audience(self, wanted: AudienceRequest) -> Audience:
        def begin() -> AudienceScan:
            if wanted.request.time == PRESENT:
                wanted.request.time = present(self._durable.engine, _wall_ms())
            return self._durable.engine.audience(wanted)

        scan = await self._ask(begin)
        while await self._ask(scan.step):
            pass
        return scan.audience

    async def report(self, period: Period) -> Report:
        return await self._ask(lambda: self._durable.engine.report(period=period))

    async def status(self) -> Status:
        if self._status.ready and self._is_status_old() and not self._engine_lock.locked():
            self._refresh_status()
        self._status.lag_events = self._waiting_events
        if self._status.ready and is_compiling() and self._engine_lock.locked():  # as for a feed's first event
            return replace(self._status, ready=False, detail="compiling kernels")
        return self._status

    def _is_status_old(self, seconds: float = 0.0) -> bool:
        return time.monotonic() >= self._status_until + seconds

    def _refresh_status(self) -> None:
        began = time.monotonic()
        self._status = status_of(self._durable.engine, self._folder)
        self._status_until = began + (time.monotonic() - began) * _STATUS_REST

    def _check_ready(self) -> None:
        if not self._status.ready:
            raise UnavailableError(f"the server is {self._status.detail}")

    async def _ask(self, question: Callable[[], Result]) -> Result:
        self._check_ready()
        return await self._exclusively(question)

    async def _exclusively(self, work: Callable[..., Result], *arguments: Any) -> Result:
        async with self._engine_lock:
            return await self._aside(work, *arguments)

    async def _aside(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    # The loop

    async def run(self) -> None:
        """Works until `stop`.

        After any failure the engine's memory is in doubt, so the error ends it with no commit.
        """
        self._loop = asyncio.get_running_loop()
        self._durable = await self._aside(
            lambda: DurableEngine(
                self._folder, self._overrides, True, commits=CommitPolicy(_COMMIT_SECONDS, _COMMIT_EVENTS)
            )
        )
        try:
            self._durable.keep_tail()
            self._backlog = SavedBacklog(self._durable, self.broadcast)
            self.broadcast.open()
            await self._commit()
            await self._aside(self._warm_up)
            log.info("ready", extra={"state": str(self._folder), "events": sum(self._status.events.values())})
            while self._queue or not self._is_stopping:
                await self._step()
            self._status = Status(detail="stopping")
            await self._commit()
        finally:
            self._status = Status(detail="stopping")
            for submission in self._queue:
                submission.done.set()
            await self._exclusively(self._durable.close)
            self._thread.shutdown()

    def stop(self) -> None:
        self._is_stopping = True

    def _warm_up(self) -> None:
        """Loads the arrays and kernels that events and questions use, so that the first one is not kept waiting."""
        engine = self._durable.engine
        engine.begin_refits()
        rehearse(engine)
        self._refresh_status()
        gc.freeze()  # or each full collection goes through all of Numba's objects, while reads wait

    async def _step(self) -> None:
        if not self._queue:
            self._arrival.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrival.wait(), _POLL_SECONDS)
        if group := self._next_group():
            await self._take(group)
            self._heard_at = time.monotonic()
        if tick := self._tick():
            await self._take([Submission([tick])], sync=False)
        if self._should_commit():
            await self._commit()
        await self._compact_if_due()
        if (group or tick) and self._is_status_old(1.0):  # under load, `status` seldom finds the engine free
            await self._exclusively(self._refresh_status)

    def _next_group(self) -> list[Submission]:
        """Returns the next submissions to apply. They stay in the queue until they have been dealt with."""
        group = list[Submission]()
        events = 0
        for submission in self._queue:
            events += len(submission.events)
            if group and events > _STEP_EVENTS:
                break
            group.append(submission)
        return group

    def _tick(self) -> Event | None:
        engine = self._durable.engine
        idle = not self._queue and time.monotonic() - self._heard_at >= self._debounce_seconds
        if (time_ms := next_tick(engine, _wall_ms(), idle, self._ticked_ms)) is None:
            return None
        self._ticked_ms = time_ms
        return tick_to(engine, time_ms, engine.is_refit_ready())

    async def _take(self, group: list[Submission], sync: bool = True) -> None:
        """Applies submissions and then journals them, so that one that breaks the engine cannot do so again."""
        engine = self._durable.engine
        is_large = len(group[0].events) > _PAUSE_EVENTS
        for submission in group:
            submission.batch = await self._aside(self._dated, submission) if is_large else self._dated(submission)
        applying = self._apply(group)
        while (events := await self._exclusively(self._take_turn, applying)) is not None:
            while not engine.is_refit_ready(events):
                await asyncio.sleep(_POLL_SECONDS)
        await self._aside(self._journal, group, sync)
        for submission in group:
            await self._publish(submission)
        if self._durable.has_erased:  # the journal holds the person too
            for feed, is_gone in engine.forgetful_feeds().items():
                self.broadcast.forget_items(feed, is_gone)
            await self._commit()
            await self._compact_if_due()
        for submission in group:
            submission.taken = Taken(submission.repeated, answers_among(submission.events, submission.lists))
            submission.done.set()
            if self._queue and self._queue[0] is submission:
                self._waiting_events -= len(self._queue.popleft().events)

    def _dated(self, submission: Submission) -> Batch:
        date_undated(self._durable.engine, submission.events, _wall_ms())
        return Batch.of(submission.events)

    def _take_turn(self, applying: Iterator[float]) -> float | None:
        """It ends early rather than wait for a fit. Returns what `_apply` last gave, or None when that is over."""
        until = time.monotonic() + _TURN_SECONDS
        self._remembered.clear()
        for events in applying:
            if time.monotonic() >= until or not self._durable.engine.is_refit_ready(events):
                return events
        return None

    def _apply(self, group: list[Submission]) -> Iterator[float]:
        """At each pause, it gives how many events may come before the next, or infinity if any fit must end first."""
        engine = self._durable.engine
        for submission in group:
            batch = submission.batch = in_the_present(engine, submission.batch, _wall_ms())
            kinds = batch.rows["kind"]
            repeated = engine.counters.repeated
            barriers = set(np.flatnonzero((kinds == Kind.REFIT.value) | (kinds == Kind.ERASE.value)).tolist())
            for start, stop in pairwise(sorted({*range(0, len(batch), _PIECE_EVENTS), len(batch), *barriers})):
                if kinds[start] == Kind.REFIT:
                    engine.begin_refits(ahead=True)
                events = min(int(np.count_nonzero(~IS_COMMAND[kinds[start:stop]])), _PAUSE_EVENTS)
                yield math.inf if start in barriers else events
                for one in engine.steps(batch[start:stop], most=_PAUSE_EVENTS):
                    submission.lists += [one] if one else []
                    yield events
            engine.count_rejected(len(submission.rejects))
            submission.repeated = engine.counters.repeated - repeated

    def _journal(self, group: list[Submission], sync: bool) -> None:
        for submission in group:
            self._durable.journal(submission.batch, len(submission.rejects))
            self.monitor.rejected(submission.rejects)
            self.monitor.applied(submission.batch, time.monotonic() - submission.arrived)
        if sync:
            self._durable.store.sync()

    async def _publish(self, submission: Submission) -> None:
        clock = self._durable.engine.clock or 0
        lists = submission.lists
        users = [event.user for event in submission.events if event.user and event.type != "request"]
        self._waits.begin(users, submission.arrived, clock + round(self._debounce_seconds * 1000))
        cuts = [at for at in range(_LISTS_AT_ONCE, len(lists), _LISTS_AT_ONCE) if lists[at].model != ERASED]
        for start, stop in pairwise([0, *cuts, len(lists)]):
            if start:
                await asyncio.sleep(0)
            self.broadcast.publish(lists[start:stop])
            for one in lists[start:stop]:
                self.monitor.listed(one, self._waits.seconds(one.user or ""))
        self._waits.end(clock)

    def _reached(self) -> tuple[bool, int]:
        """What the journal would bring back only slowly, or not at all."""
        engine = self._durable.engine
        return engine.counters.caught_up, engine.refit_count

    def _should_commit(self) -> bool:
        return self._durable.is_commit_due or self._reached() != self._milestones

    async def _commit(self) -> None:
        changes = await self._exclusively(self._durable.changes, await self._aside(self._backlog.changes))
        await self._aside(self._durable.write, changes)
        await self._exclusively(self._durable.committed)
        if (refits := self._reached()[1]) > self._milestones[1] and self._status.ready:
            log.info("a refit took effect", extra={"refits": refits})
        self._milestones = self._reached()

    async def _compact_if_due(self) -> None:
        if self._durable.should_compact:
            began = time.monotonic()
            await self._aside(self._durable.compact)
            log.info("compacted after an erasure", extra={"seconds": round(time.monotonic() - began, 3)})
