"""Lets any worker answer for any user. A question about another's user, and its reply, go through the journal."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import msgspec

from tiderec.schema.audience import Audience, AudienceRequest
from tiderec.schema.events import Event
from tiderec.schema.report import ALL_TIME, Period, Report
from tiderec.schema.requests import Page
from tiderec.workers.backend import PRESENT, UnavailableError
from tiderec.workers.cluster.audiences import Audiences
from tiderec.workers.cluster.census import Census
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.guard import NOT_THE_INPUT
from tiderec.workers.cluster.journal import Entry, Question, Ready, Reply, append, append_if_it_fits
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.ticks import date_undated, present

PATIENCE_MS = 10_000
_FORGET_MS = 6 * PATIENCE_MS  # which leaves room for clocks that differ
_TOO_LARGE = "the question or its answer is over kafka.max_message_mb; ask the user's own worker"

log = logging.getLogger(__name__)


class Questions:
    """Takes questions to the worker's thread.

    `call` and `ask` are for other threads. Their futures may be cancelled.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._census = Census(context)
        self._audiences = Audiences(context)
        self._calls: SimpleQueue[tuple[Callable[[Replica], Any], Future]] = SimpleQueue()
        self._asked: dict[str, tuple[Question, Future[bytes]]] = {}
        self._served_to = 0  # in the journal. A replica that takes over must get here before it serves

    def call(self, work: Callable[[Replica], Any]) -> Future:
        """Has the worker's thread do something, once it is ready."""
        self._calls.put((work, outcome := Future[Any]()))
        return outcome

    def ask(self, user: str, request: Event | None, page: Page | None = None) -> Future[bytes]:
        """The JSON of the answer to a request or a page or, without either, of everything held about the user."""
        answer = Future[bytes]()

        def route(replica: Replica) -> None:
            question = Question(self._context.new_name(), self._context.now_ms(), user, request, page)
            if answer.cancelled():
                return
            if (not user or replica.owns(user)) and replica.journal.is_at_end:
                _settle(answer, self._reply(replica, question))
            else:  # in the journal, it also comes after every event that another worker has applied
                self._pass_on(question, answer)

        self.call(route)
        return answer

    def _pass_on(self, question: Question, answer: Future[bytes]) -> None:
        if append_if_it_fits(self._context, question):
            self._asked[question.name] = question, answer
        else:
            _settle(answer, Reply(question.name, b"", _TOO_LARGE))

    def report(self, period: Period = ALL_TIME) -> Future[Report]:
        report = Future[Report]()
        self.call(lambda _: self._census.begin(report, period))
        return report

    def audience(self, wanted: AudienceRequest) -> Future[Audience]:
        audience = Future[Audience]()
        self.call(lambda replica: self._audiences.ask(replica, wanted, audience))
        return audience

    def attend(self, replica: Replica, entries: list[tuple[int, Entry]]) -> None:
        oldest_ms = self._context.now_ms() - _FORGET_MS
        self._census.attend(replica, entries, oldest_ms)
        self._audiences.attend(replica, entries, oldest_ms)
        for _, entry in entries:
            if isinstance(entry, Question) and entry.asked_ms > oldest_ms and replica.owns(entry.user):
                if not append_if_it_fits(self._context, self._reply(replica, entry)):
                    append(self._context, Reply(entry.name, b"", _TOO_LARGE))
            elif isinstance(entry, Reply) and entry.name in self._asked:
                _settle(self._asked.pop(entry.name)[1], entry)
            elif isinstance(entry, Ready):
                self._ask_again()
        while self._asked and self._asked[name := next(iter(self._asked))][0].asked_ms < oldest_ms:
            del self._asked[name]  # whoever asked has given up
        self._served_to = max(self._served_to, replica.position)
        for _ in range(self._calls.qsize() if replica.position == self._served_to else 0):
            work, outcome = self._calls.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work(replica))
                except NOT_THE_INPUT:
                    raise
                except Exception as error:
                    outcome.set_exception(error)

    def _ask_again(self) -> None:
        for question, answer in self._asked.values():
            if not answer.cancelled():
                append(self._context, question)

    def _reply(self, replica: Replica, question: Question) -> Reply:
        try:
            return Reply(question.name, self._answer(replica, question))
        except NOT_THE_INPUT:
            raise
        except Exception as error:
            log.exception("a question has been set aside")
            return Reply(question.name, b"", f"the question raised {type(error).__name__} in the user's worker")

    def _answer(self, replica: Replica, question: Question) -> bytes:
        engine = replica.engine
        request = question.request
        if question.page:
            date_undated(engine, question.page.rails.values(), self._context.now_ms())
            return msgspec.json.encode(engine.page(question.page))
        if request is None:
            return msgspec.json.encode(engine.describe(question.user))
        if request.time == PRESENT:
            request.time = present(engine, self._context.now_ms())
        return msgspec.json.encode(engine.answer(request))


def _settle(answer: Future[bytes], reply: Reply) -> None:
    if not answer.set_running_or_notify_cancel():
        return
    if reply.json:
        answer.set_result(reply.json)
    else:
        answer.set_exception(UnavailableError(reply.error or _TOO_LARGE))
