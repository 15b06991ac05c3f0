"""Lets any worker answer for any user, or for all of them.

A question goes to each partition that it is about, and is put again until the replies cover them all. A partition is
held by the replica that last owned it, until the next owner's claim says that it is ready.
"""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from tiderec.workers.backend import UnavailableError
from tiderec.workers.cluster.answers import Answers
from tiderec.workers.cluster.context import Context, Every
from tiderec.workers.cluster.guard import NOT_THE_INPUT
from tiderec.workers.cluster.mail import NOBODY, Claim, Mail, Question, Reply
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.cluster.subjects import Subject, whole_of

PATIENCE_MS = 10_000
SILENT = "a worker is restoring, or cannot reach Kafka; try again"
_AGAIN_MS = 500
_FORGET_MS = 6 * PATIENCE_MS  # which leaves room for clocks that differ


def _at_once(_: Replica) -> bool:
    return True


class _Call(NamedTuple):
    work: Callable[[Replica], Any]
    when: Callable[[Replica], bool]
    position: int
    outcome: Future


@dataclass
class _Asked:
    question: Question
    outcome: Future
    again: Every
    heard_ms: int
    replies: list[Reply] = field(default_factory=list)  # no two of which share a partition


class Questions:
    """`call` and `ask` are for any thread, and their futures may be cancelled. The rest is for the worker's thread."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._mail = Mail(context)
        self._answers = Answers(context, self._reply)
        self._arriving: SimpleQueue[_Call] = SimpleQueue()
        self._calls: list[_Call] = []
        self._asked: dict[str, _Asked] = {}
        self._held: dict[int, Replica] = {}
        self._owned: Collection[int] = ()
        self._reply_to = 0
        self._position = 0  # the furthest that an answer has reflected, and so every later one must
        self.claimed_ms = 0  # when the next owner of a partition that we hold last spoke

    def call(self, work: Callable[[Replica], Any], when: Callable[[Replica], bool] = _at_once) -> Future:
        """Has the worker's thread do something, once it is ready."""
        self._arriving.put(_Call(work, when, self._position, outcome := Future[Any]()))
        self._context.log.wake()
        return outcome

    def ask(self, subject: Subject, user: str | None = None) -> Future:
        """Asks the owner of a user or, without one, every worker. The empty id stands for no user in particular."""
        context = self._context
        outcome = Future[Any]()

        def begin(replica: Replica) -> None:
            question = Question(context.new_name(), subject, user, context.now_ms())
            self._asked[question.name] = asked = _Asked(question, outcome, Every(context, _AGAIN_MS), context.now_ms())
            self._put(asked, replica)

        self.call(begin)
        return outcome

    # Who holds the partitions

    @property
    def replicas(self) -> set[Replica]:
        """The replicas that still answer questions."""
        return set(self._held.values())

    @property
    def holds_users(self) -> bool:
        return bool(self._held.keys() - {NOBODY})

    def announce(self, partitions: Collection[int], is_ready: bool = False) -> None:
        for partition in partitions:
            self._mail.send(partition, Claim(self._context.name, is_ready))

    def take_over(self, replica: Replica) -> None:
        self._owned = replica.owned
        self._hold(self._held | dict.fromkeys([*replica.owned, NOBODY], replica))
        self.announce(replica.owned, is_ready=True)

    def give_up(self) -> None:
        """From now on, each partition is held only until it is claimed."""
        self._owned = ()

    def drop(self, replicas: Collection[Replica]) -> None:
        self._hold({partition: one for partition, one in self._held.items() if one not in replicas})

    def _hold(self, held: dict[int, Replica]) -> None:
        self._held = held
        partitions = held.keys() - {NOBODY}
        self._reply_to = min(self._owned or partitions, default=0)
        self._mail.listen(partitions | {self._reply_to} if held else ())

    # A turn

    def receive(self) -> None:
        """Takes in what has come. The replicas read the journal after this, so answers reflect what came before."""
        for partition, message in list(self._mail.read()):
            if isinstance(message, Reply):
                self._gather(message)
            elif isinstance(message, Question):
                self._take(partition, message)
            elif message.worker != self._context.name and partition in self._held and partition not in self._owned:
                self.claimed_ms = self._context.now_ms()
                if message.is_ready:
                    self._hold({other: one for other, one in self._held.items() if other != partition})
        self._calls += [self._arriving.get() for _ in range(self._arriving.qsize())]

    def respond(self) -> None:
        if replica := self._held.get(NOBODY):
            self._make_calls(replica)
            for asked in list(self._asked.values()):
                self._follow_up(asked, replica)
        self._answers.step(self.replicas)
        if replica:  # for the answers that have just been completed
            self._make_calls(replica)

    def _make_calls(self, replica: Replica) -> None:
        self._position = max(self._position, replica.position)
        calls = self._calls
        self._calls = []
        for call in calls:
            if not call.outcome.cancelled() and not (replica.position >= call.position and call.when(replica)):
                self._calls.append(call)
            elif call.outcome.set_running_or_notify_cancel():
                try:
                    call.outcome.set_result(call.work(replica))
                except NOT_THE_INPUT:
                    raise
                except Exception as error:
                    call.outcome.set_exception(error)

    def _follow_up(self, asked: _Asked, replica: Replica) -> None:
        if asked.outcome.cancelled() or self._context.now_ms() - asked.heard_ms > PATIENCE_MS:
            self._fail(asked, SILENT)
        elif asked.again.is_due():
            self._put(asked, replica)

    def _missing(self, asked: _Asked, replica: Replica) -> list[int]:
        """The partitions that have yet to answer."""
        if (user := asked.question.user) is not None:
            return [] if asked.replies else [replica.partition_of(user) if user else NOBODY]
        covered = {partition for reply in asked.replies for partition in reply.partitions}
        return [partition for partition in range(replica.partition_count) if partition not in covered]

    def _put(self, asked: _Asked, replica: Replica) -> None:
        question = asked.question
        question.partitions = self._missing(asked, replica)
        question.reply_to = self._reply_to
        question.position = question.position or self._position
        question.asked_ms = self._context.now_ms()
        for partition in question.partitions:
            if partition in self._held:
                self._take(partition, question)
            else:
                self._mail.send(partition, question)

    def _take(self, partition: int, question: Question) -> None:
        """A replica answers for all of its partitions at once, so it takes a question only from the first of them."""
        replica = self._held.get(partition)
        first = next((one for one in question.partitions if self._held.get(one) is replica), None)
        if replica and partition == first and question.asked_ms > self._context.now_ms() - _FORGET_MS:
            self._answers.begin(question, replica)

    def _reply(self, question: Question, reply: Reply) -> None:
        if question.name in self._asked:
            self._gather(reply)
        else:
            self._mail.send(question.reply_to, reply)

    def _gather(self, reply: Reply) -> None:
        """Counts a reply, in place of any that shares a partition with it, as one may while users move."""
        asked = self._asked.get(reply.name)
        replica = self._held.get(NOBODY)
        if asked is None or replica is None:
            return
        self._position = max(self._position, reply.position)
        asked.heard_ms = self._context.now_ms()
        if reply.error:
            self._fail(asked, reply.error)
        elif reply.partitions:
            asked.replies = [*(one for one in asked.replies if set(one.partitions).isdisjoint(reply.partitions)), reply]
            if not self._missing(asked, replica):
                del self._asked[reply.name]
                whole = partial(whole_of, asked.question.subject, [one.json for one in asked.replies])
                self._calls.append(_Call(whole, _at_once, self._position, asked.outcome))

    def _fail(self, asked: _Asked, cause: str) -> None:
        del self._asked[asked.question.name]
        if asked.outcome.set_running_or_notify_cancel():
            asked.outcome.set_exception(UnavailableError(cause))
