"""The HTTP routes, served by any worker of a cluster."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, TypeVar

import msgspec
import numpy as np

from tiderec.engine import Engine
from tiderec.schema import configuration
from tiderec.schema.audience import Audience, AudienceRequest
from tiderec.schema.batch import IS_ACTION, Batch
from tiderec.schema.events import Event
from tiderec.schema.lists import Recommendations
from tiderec.schema.report import Period, Report
from tiderec.schema.requests import Page
from tiderec.stream.codec import Reject, encode
from tiderec.stream.kafka.notices import notice
from tiderec.stream.kafka.poster import Poster
from tiderec.stream.kafka.reader import LATEST, ConfluentReader
from tiderec.stream.kafka.topics import Topics
from tiderec.stream.kafka.transport import Place, key_of_event
from tiderec.workers.backend import Backend, Taken, UnavailableError
from tiderec.workers.broadcast import Broadcast
from tiderec.workers.cluster.context import Watcher, wall_ms
from tiderec.workers.cluster.journal import append_events
from tiderec.workers.cluster.process import Process
from tiderec.workers.cluster.questions import PATIENCE_MS, SILENT
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.cluster.subjects import ForAudience, ForExport, ForList, ForPage, ForReport, Subject
from tiderec.workers.metrics import Monitor, Waits
from tiderec.workers.status import Status, status_of
from tiderec.workers.ticks import date_undated

_SEEN_SECONDS = 2.0  # that a submission waits to be applied, so that the next read reflects it
_STUCK_SECONDS = 10.0
_STATUS_SECONDS = 0.5

Result = TypeVar("Result")
_decode = msgspec.json.Decoder(Recommendations).decode


class ClusterBackend(Backend, Watcher):
    """It serves for as long as `run` is running."""

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        settings = configuration.build(overrides)
        self._overrides = overrides
        self._kafka = settings.kafka
        self._topics = Topics.of(settings.kafka)
        self._debounce_ms = round(settings.publish.debounce_seconds * 1000)
        self.monitor = Monitor()
        self.broadcast = Broadcast(settings.http.backlog_mb)
        self._poster = Poster(settings.kafka)
        self._process: Process | None = None
        self._status = Status()
        self._status_at = 0.0
        self._waits = Waits()
        self._is_stopping = False
        self._clock = 0

    async def run(self) -> None:
        with await asyncio.to_thread(Process, self._overrides, self) as self._process:
            relaying = asyncio.create_task(self._relay(self._process))
            relaying.add_done_callback(lambda _: self.stop())
            try:
                await asyncio.to_thread(self._process.run)
            finally:
                self._is_stopping = True
                await relaying

    def stop(self) -> None:
        self._is_stopping = True
        if self._process:
            self._process.stop()

    async def _relay(self, process: Process) -> None:
        """Subscribers get every worker's lists, from the output topic."""
        with closing(ConfluentReader(self._kafka)) as reader:
            while not self._is_stopping and process.worker.detail == "starting":  # until the topic is there
                await asyncio.sleep(0.02)
            topic = self._topics.recommendations
            count = 0 if self._is_stopping else await asyncio.to_thread(process.worker.context.log.partitions, topic)
            reader.assign({(topic, partition): LATEST for partition in range(count)})
            while not self._is_stopping:
                records = await asyncio.to_thread(reader.poll, 1000, 0.2)
                self.broadcast.publish(_decode(record.value) for record in records if record.value)

    # What the worker's thread tells us

    def applied(self, batch: Batch, sent_ms: int, besides: Mapping[int, int]) -> None:
        waited_seconds = max(wall_ms() - sent_ms, 0) / 1000
        self.monitor.applied(batch, waited_seconds, besides)
        self._clock = int(batch.rows["time"].max())
        users = (batch.read(at, "user") for at in np.flatnonzero(IS_ACTION[batch.rows["kind"]]).tolist())
        self._waits.begin(users, time.monotonic() - waited_seconds, self._clock + self._debounce_ms)

    def published(self, lists: list[Recommendations]) -> None:
        for one in lists:
            self.monitor.listed(one, self._waits.seconds(one.user or ""))
        if not ((replica := self._running.worker.replica) and replica.engine.has_due_lists):
            self._waits.end(self._clock)

    def rejected(self, rejects: list[Reject]) -> None:
        self.monitor.rejected(rejects)

    # What the routes call

    async def submit(self, events: Sequence[Event], rejects: Sequence[Reject] = ()) -> Taken:
        await self.read(lambda engine: date_undated(engine, events, wall_ms()))  # and Kafka is there
        messages = [(self._topics.events, key_of_event(event), encode(event)) for event in events]
        messages += [(self._topics.rejected, b"http", notice(reject, "http")) for reject in rejects]
        ends = await asyncio.to_thread(self._poster.post, messages)
        if rejects:
            self.monitor.rejected(rejects)
            worker = self._running.worker
            worker.questions.call(lambda _: append_events(worker.context, [], len(rejects)))
        applied = self._running.worker.questions.call(lambda _: None, lambda replica: self._has_applied(replica, ends))
        with suppress(TimeoutError):  # they are durable by now, whatever happens here
            await asyncio.wait_for(asyncio.wrap_future(applied), _SEEN_SECONDS)
        return Taken()

    def _has_applied(self, replica: Replica, ends: Mapping[Place, int]) -> bool:
        journal_state = replica.progress.journal_state
        return all((journal_state.offset(at) or 0) >= end for at, end in ends.items() if at[0] == self._topics.events)

    async def answer(self, request: Event) -> Recommendations:
        one = await self._ask(ForList(request), request.user or "")
        self.monitor.listed(one)
        return one

    async def page(self, page: Page) -> dict[str, Recommendations]:
        lists = await self._ask(ForPage(page), page.user or "")
        for one in lists.values():
            self.monitor.listed(one)
        return lists

    async def export(self, user: str) -> dict[str, Any]:
        return await self._ask(ForExport(user), user)

    async def read(self, question: Callable[[Engine], Result]) -> Result:
        return await self._call(lambda replica: question(replica.engine))

    async def audience(self, wanted: AudienceRequest) -> Audience:
        """Finds an audience.

        It may take long, so it is given up only when the workers fall silent, this one included.
        """
        outcome = asyncio.wrap_future(self._running.worker.questions.ask(ForAudience(wanted)))
        try:
            while not (await asyncio.wait([outcome], timeout=1))[0]:
                await self._call(lambda _: None)
            return outcome.result()
        finally:
            outcome.cancel()

    async def report(self, period: Period) -> Report:
        return await self._ask(ForReport(period))

    async def status(self) -> Status:
        process = self._process
        if process is None or self._is_stopping:
            return Status(detail="stopping" if self._is_stopping else "starting")
        if not self._is_ready:
            detail = "busy, or waiting for Kafka" if process.worker.is_serving else process.worker.detail
            return msgspec.structs.replace(self._status, ready=False, detail=detail)
        if time.monotonic() - self._status_at > _STATUS_SECONDS:
            self._status_at = time.monotonic()
            await asyncio.wait([asyncio.wrap_future(process.worker.questions.call(self._refresh_status))], timeout=0.1)
        return self._status

    def _refresh_status(self, replica: Replica) -> None:
        intake = self._running.worker.intake
        self._status = status_of(replica.engine, self._running.folder, intake.order.lag if intake else 0)

    @property
    def is_alive(self) -> bool:
        return self._process is None or self._process.is_alive

    @property
    def _is_ready(self) -> bool:
        process = self._process
        return bool(process and process.worker.is_serving and time.monotonic() - process.stepped_at < _STUCK_SECONDS)

    @property
    def _running(self) -> Process:
        if self._process is None:
            raise UnavailableError("the worker is starting")
        return self._process

    async def _ask(self, subject: Subject, user: str | None = None) -> Any:
        return await _awaited(self._running.worker.questions.ask(subject, user))

    async def _call(self, work: Callable[[Replica], Result]) -> Result:
        return await _awaited(self._running.worker.questions.call(work))


async def _awaited(outcome: Future[Result]) -> Result:
    try:
        return await asyncio.wait_for(asyncio.wrap_future(outcome), PATIENCE_MS / 1000)
    except TimeoutError:
        raise UnavailableError(SILENT) from None
