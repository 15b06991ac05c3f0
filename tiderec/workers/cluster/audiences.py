"""An audience on a cluster. The question goes through the journal, and each worker answers for its own users there."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

import msgspec

from tiderec.engine.audience import AudienceScan
from tiderec.engine.engine import Engine
from tiderec.schema.audience import Audience, AudienceRequest
from tiderec.stream.kafka.packing import PIECE_BYTES
from tiderec.workers.backend import PRESENT, UnavailableError
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.guard import NOT_THE_INPUT
from tiderec.workers.cluster.journal import AudienceAsked, AudiencePart, Entry, append, append_if_it_fits
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.ticks import present

_SILENCE_MS = 10_000  # from all the workers that have yet to answer, after which the asker gives up
_PULSE_MS = 2000  # between the empty parts that say a worker is still at it
_TURN_MS = 40  # of scanning, between looks at the journal

log = logging.getLogger(__name__)


@dataclass
class _Asked:
    outcome: Future[Audience]
    audience: Audience
    heard_ms: int
    done: set[int] = field(default_factory=set)  # partitions


@dataclass
class _Answering:
    name: str
    scan: AudienceScan
    engine: Engine
    spoke_ms: int


class Audiences:
    """Gathers audiences from all the workers. Only the worker's thread may use it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._asked: dict[str, _Asked] = {}
        self._answering: list[_Answering] = []

    def ask(self, replica: Replica, wanted: AudienceRequest, outcome: Future[Audience]) -> None:
        now_ms = self._context.now_ms()
        if wanted.request.time == PRESENT:
            wanted.request.time = present(replica.engine, now_ms)
        question = AudienceAsked(self._context.new_name(), now_ms, wanted)
        self._asked[question.name] = _Asked(outcome, Audience(wanted.k), now_ms)
        if not append_if_it_fits(self._context, question):
            self._fail(question.name, "the question is too large to pass on; raise kafka.max_message_mb")

    def attend(self, replica: Replica, entries: list[tuple[int, Entry]], oldest_ms: int) -> None:
        now_ms = self._context.now_ms()
        for _, entry in entries:
            if isinstance(entry, AudienceAsked) and replica.owned and entry.asked_ms > oldest_ms:
                scan = replica.engine.audience(entry.wanted, replica.owns)
                self._answering.append(_Answering(entry.name, scan, replica.engine, now_ms))
            elif isinstance(entry, AudiencePart) and entry.name in self._asked:
                self._gather(entry, replica.partition_count)
        for name in [name for name, asked in self._asked.items() if asked.heard_ms < now_ms - _SILENCE_MS]:
            self._fail(name, "a worker is restoring, or cannot reach Kafka; try again")
        self._answering = [one for one in self._answering if one.engine is replica.engine and self._go_on(one, replica)]

    def _go_on(self, one: _Answering, replica: Replica) -> bool:
        context = self._context
        until_ms = self._context.now_ms() + _TURN_MS
        while True:
            try:
                if not one.scan.step():
                    break
            except NOT_THE_INPUT:
                raise
            except Exception:
                log.exception("an audience has been set aside")
                return False
            if (now_ms := context.now_ms()) >= until_ms:
                if now_ms >= one.spoke_ms + _PULSE_MS:
                    append(context, AudiencePart(one.name))
                    one.spoke_ms = now_ms
                return True
        audience = one.scan.audience
        owned = sorted(replica.owned)
        for start, stop in _spans(audience):
            append(context, AudiencePart(one.name, audience.rows[start:stop]))
        append(context, AudiencePart(one.name, total=audience.total, partitions=owned))
        return False

    def _gather(self, part: AudiencePart, partition_count: int) -> None:
        asked = self._asked[part.name]
        if not asked.done.isdisjoint(part.partitions):
            self._fail(part.name, "users moved between workers meanwhile; try again")
            return
        asked.audience.add(part.rows, part.total)
        asked.done = asked.done | set(part.partitions)
        asked.heard_ms = self._context.now_ms()
        if len(asked.done) == partition_count and self._asked.pop(part.name).outcome.set_running_or_notify_cancel():
            asked.outcome.set_result(asked.audience.settle())

    def _fail(self, name: str, cause: str) -> None:
        if (outcome := self._asked.pop(name).outcome).set_running_or_notify_cancel():
            outcome.set_exception(UnavailableError(cause))


def _spans(audience: Audience) -> Iterator[tuple[int, int]]:
    """Yields spans of rows that each fit in a message."""
    start = size = 0
    for at, row in enumerate(audience.rows, 1):
        size += len(msgspec.msgpack.encode(row))
        if size > PIECE_BYTES or at == len(audience.rows):
            yield start, at
            start = at
            size = 0
