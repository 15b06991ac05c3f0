"""The `questions` topic, through which a worker writes to whoever holds a partition of the users."""

from collections.abc import Collection, Iterator
from functools import cached_property

import msgspec

from tiderec.stream.kafka.transport import OffsetGoneError, Place
from tiderec.workers.cluster.blobs import cut
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.subjects import Subject

NOBODY = -1
"""The partition of a question that names no user, which any replica can answer."""
_MESSAGES_A_READ = 2000


class Question(msgspec.Struct, tag=True):
    name: str
    subject: Subject
    user: str | None  # None if it is about everyone
    asked_ms: int
    position: int = 0  # the answer must reflect the journal up to here
    partitions: list[int] = []  # that have yet to answer
    reply_to: int = 0  # a partition that the asker listens to


class Reply(msgspec.Struct, tag=True):
    """One worker's part of an answer. Without partitions or an error, it only says that the worker is at it."""

    name: str  # the question's
    position: int = 0
    partitions: list[int] = []
    json: bytes = b""
    error: str = ""


class Claim(msgspec.Struct, tag=True):
    """The partition's next owner is restoring it, or else answers every question that comes after this."""

    worker: str
    is_ready: bool


Message = Question | Reply | Claim


class Mail:
    """Sends and receives messages of any size. They are read only by those who listen at the time."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._reader = context.log.reader("questions")
        self._partitions: set[int] = set()
        self._offsets: dict[Place, int] = {}
        self._pieces: dict[str, list[bytes]] = {}

    @cached_property
    def _count(self) -> int:
        return self._context.log.partitions(self._context.topics.questions)

    def _place(self, partition: int) -> Place:
        """If the topic has too few partitions, as one that a broker has made unasked may, they are shared."""
        return self._context.topics.questions, partition % self._count

    def listen(self, partitions: Collection[int]) -> None:
        """Listens to these partitions, and to no others. Nothing that is sent after the call is missed."""
        self._partitions = set(partitions)
        if (places := set(map(self._place, partitions))) != self._offsets.keys():
            new = sorted(places - self._offsets.keys())
            offsets = self._offsets | dict(zip(new, self._context.log.ends(new) if new else (), strict=True))
            self._offsets = {place: offsets[place] for place in sorted(places)}
            self._reader.assign(self._offsets)

    def send(self, partition: int, message: Message) -> None:
        name = self._context.new_name()
        pieces = list(cut(self._context.pack(message)))
        for at, piece in enumerate(pieces):
            self._context.log.send(*self._place(partition), f"{partition}/{name}/{at}/{len(pieces)}".encode(), piece)

    def read(self) -> Iterator[tuple[int, Message]]:
        """Yields the messages that have come, each with its partition."""
        try:
            records = self._reader.poll(_MESSAGES_A_READ, 0)
        except OffsetGoneError:  # in a long pause, so nobody waits for those answers any more
            self._offsets = {}
            self.listen(self._partitions)
            return
        for record in records:
            self._offsets[record.place] = record.offset + (not record.is_end)
            if record.key and record.value:
                partition, name, at, count = record.key.decode().split("/")
                pieces = self._pieces.pop(name, [])
                if int(partition) in self._partitions and int(at) == len(pieces):
                    pieces.append(record.value)
                    if len(pieces) == int(count):
                        yield int(partition), self._context.unpack(b"".join(pieces), Message)
                    else:
                        self._pieces[name] = pieces
