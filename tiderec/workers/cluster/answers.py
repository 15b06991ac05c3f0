"""Answers the questions that come to the partitions which this worker holds."""

import logging
from collections.abc import Callable

import msgspec

from tiderec.workers.cluster.context import Context, Steps
from tiderec.workers.cluster.guard import NOT_THE_INPUT
from tiderec.workers.cluster.mail import NOBODY, Question, Reply
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.cluster.subjects import part_of

_CATCH_UP_MS = 200  # that a question waits for the end of the journal, where the client's own events may be
_TURN_MS = 20  # of work on one question, between looks at the others and at the journal

log = logging.getLogger(__name__)


class Answers:
    def __init__(self, context: Context, send: Callable[[Question, Reply], None]) -> None:
        self._context = context
        self._send = send
        self._work: dict[tuple[str, Replica], tuple[Question, Steps[Reply]]] = {}

    def begin(self, question: Question, replica: Replica) -> None:
        """Takes a question on. If it has been taken on before, the asker is told to wait."""
        if known := self._work.get((question.name, replica)):
            known[0].reply_to = question.reply_to
            self._send(question, Reply(question.name))
        else:
            self._work[question.name, replica] = question, self._answer(question, replica)

    def step(self, in_use: set[Replica]) -> None:
        """Gives each question a turn. Those for a replica that is no longer in use are left to be asked again."""
        for (name, replica), (question, steps) in list(self._work.items()):
            try:
                if replica in in_use:
                    next(steps)
                    continue
            except StopIteration as end:
                self._send(question, end.value)
            except NOT_THE_INPUT:
                raise
            except Exception as error:
                log.exception("a question has been set aside")
                self._send(question, Reply(name, error=f"the question raised {type(error).__name__} in a worker"))
            del self._work[name, replica]

    def _answer(self, question: Question, replica: Replica) -> Steps[Reply]:
        now_ms = self._context.now_ms
        began_ms = now_ms()
        while replica.position < question.position or (
            not replica.journal.is_at_end and 0 <= now_ms() - began_ms < _CATCH_UP_MS
        ):
            yield
        if question.user and not replica.owns(question.user):  # the asker has yet to learn of a sign-in or sign-out
            return Reply(question.name, replica.position)
        partitions = [one for one in question.partitions if one in replica.owned or one == NOBODY]
        steps = part_of(question.subject, replica, partitions, now_ms())
        while True:
            began_ms = now_ms()
            try:
                while 0 <= now_ms() - began_ms < _TURN_MS:
                    next(steps)
            except StopIteration as end:
                return Reply(question.name, replica.position, partitions, msgspec.json.encode(end.value))
            self._context.log.wake()
            yield
