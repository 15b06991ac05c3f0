"""What other people read: lists and rejects. It also puts right the stale lists that a replaced worker has left."""

import logging
from collections import deque
from contextlib import suppress

import msgspec

from tiderec.engine import ERASED, MERGED
from tiderec.schema.lists import Recommendations
from tiderec.stream.codec import Reject
from tiderec.stream.kafka.notices import notice
from tiderec.stream.kafka.transport import BY_KEY, Place, read
from tiderec.workers.cluster.context import Context, Every, Steps, finish

_WITHDRAWALS = (ERASED, MERGED)
"""The models of the empty lists that a tombstone follows."""

_encode = msgspec.json.Encoder().encode

log = logging.getLogger(__name__)


def send_list(context: Context, one: Recommendations, is_answer: bool) -> None:
    """Sends a list to its topic.

    An answer has a key of its own, so that it never replaces the published list. A withdrawal goes to both keys.
    """
    key = f"{one.user or ''}|{one.feed}".encode()
    answer_key = key + b"|answer"
    is_withdrawal = one.model in _WITHDRAWALS
    for each in (key, answer_key) if is_withdrawal else (answer_key if is_answer else key,):
        context.log.send(context.topics.recommendations, BY_KEY, each, _encode(one))
        if is_withdrawal:
            context.log.send(context.topics.recommendations, BY_KEY, each, None)


def send_reject(context: Context, place: Place, offset: int, reject: Reject) -> None:
    key = f"{place[0]}/{place[1]}/{offset}/{reject.index}".encode()
    context.log.send(context.topics.rejected, BY_KEY, key, notice(reject, *place, offset))


class _Heading(msgspec.Struct, gc=False):
    version: int
    model: str


_read_heading = msgspec.json.Decoder(_Heading).decode


class Mender:
    """Sees to it that each key's last message is its newest, whatever this worker has sent late.

    A worker can freeze with lists on their way, and wake when another has published later ones. So after a pause, and
    whenever it gives up users, it reads what the topic has gained lately, and repeats each list that is not last.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._session_ms = round(context.settings.kafka.session_seconds * 1000)
        self._marking = Every(context, 2 * self._session_ms)  # a worker learns within a session that it was replaced
        self._marks = deque([self._ends()], maxlen=2)
        self._stepped_ms = context.now_ms()
        self._work: Steps[None] | None = None

    def _ends(self) -> dict[Place, int]:
        topic = self._context.topics.recommendations
        places = [(topic, partition) for partition in range(self._context.log.partitions(topic))]
        return dict(zip(places, self._context.log.ends(places), strict=True))

    def begin(self) -> None:
        self._work = self._mend()

    def step(self) -> None:
        self._look_for_pause()
        if self._work is not None:
            next(self._work, None)
        elif self._marking.is_due():
            self._marks.append(self._ends())

    def finish(self) -> None:
        self._look_for_pause()
        if self._work is not None:
            finish(self._work)

    def _look_for_pause(self) -> None:
        now_ms = self._context.now_ms()
        if now_ms - self._stepped_ms > self._session_ms / 2:
            self.begin()
        self._stepped_ms = now_ms

    def _mend(self) -> Steps[None]:
        self._context.log.flush()
        marks = self._marks[0]
        for (place, offset), start in zip(marks.items(), self._context.log.starts([*marks]), strict=True):
            yield from self._mend_partition(place, max(offset, start))
        self._work = None

    def _mend_partition(self, place: Place, offset: int) -> Steps[None]:
        """Sends again the lists that a stale one has overtaken.

        A repeat may itself be overtaken, so it reads on until nothing is left to repeat.
        """
        kafka = self._context.log
        newest: dict[bytes, tuple[_Heading, bytes]] = {}
        while True:
            stale: set[bytes] = set()
            for records in read(kafka.reader("output"), place, offset):
                for record in records:
                    offset = record.offset
                    if record.key and record.value:
                        _compare(record.key, record.value, newest, stale)
                yield
            if not stale:
                return
            log.info("repeating lists that older ones have followed", extra={"lists": len(stale)})
            for key in sorted(stale):
                heading, value = newest[key]
                kafka.send(*place, key, value)
                if heading.model in _WITHDRAWALS:
                    kafka.send(*place, key, None)
            kafka.flush()


def _compare(key: bytes, value: bytes, newest: dict[bytes, tuple[_Heading, bytes]], stale: set[bytes]) -> None:
    """Notes a message as its key's newest, or else that the key now ends in a stale one."""
    with suppress(msgspec.DecodeError):  # which is no list
        heading = _read_heading(value)
        if key in newest and heading.version < newest[key][0].version:
            stale.add(key)
        else:
            newest[key] = heading, value
            stale.discard(key)
