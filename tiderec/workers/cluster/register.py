"""The `cluster` topic: the charter, the snapshots that are whole, and how far the journal has been trimmed.

No two writers share a key for different facts, so compaction cannot let a late one undo another's.
"""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from tiderec.stream.kafka.transport import read
from tiderec.workers.cluster.context import Context, pack, unpack


class Charter(msgspec.Struct, tag=True, frozen=True):
    """What is settled when a cluster is founded. The first in the topic holds."""

    name: str
    founded_ms: int
    partitions: int  # of the users
    settings: dict[str, Any]  # those that give the state its meaning
    is_seeded: bool  # it starts from a state that a replay made
    since_ms: int  # events that were sent before the founding and are dated before this are left out


class Blob(msgspec.Struct, frozen=True):
    """Something large, in the `snapshots` topic."""

    name: str
    position: int  # in the journal, when it was written
    offset: int  # no chunk comes before this
    chunks: int
    size: int

    def key(self, chunk: int | str = "") -> bytes:
        return f"{self.position}/{self.name}/{chunk}".encode()


class Snapshot(msgspec.Struct, tag=True, frozen=True):
    blob: Blob
    journal_bytes: int  # up to its position
    taken_ms: int


class Floor(msgspec.Struct, tag=True, frozen=True):
    journal: int  # entries before this may be gone
    blobs: int  # chunks before this are gone


@dataclass
class Register:
    facts: dict[bytes, Charter | Snapshot | Floor] = field(default_factory=dict)

    @classmethod
    def read(cls, context: Context) -> "Register":
        register, place = cls(), (context.topics.cluster, 0)
        for records in read(context.log.reader("register"), place, context.log.starts([place])[0]):
            for record in records:
                if record.key and record.value:
                    register.facts[record.key] = unpack(record.value, Charter | Snapshot | Floor)
                elif record.key:
                    register.facts.pop(record.key, None)
        return register

    @property
    def charter(self) -> Charter | None:
        return next((fact for fact in self.facts.values() if isinstance(fact, Charter)), None)

    @property
    def snapshot(self) -> Snapshot | None:
        """The newest."""
        snapshots = (fact for fact in self.facts.values() if isinstance(fact, Snapshot))
        return max(snapshots, key=lambda one: one.blob.position, default=None)

    @property
    def floors(self) -> list[Floor]:
        """Lowest first. There are several only while a trim is unfinished."""
        floors = [fact for fact in self.facts.values() if isinstance(fact, Floor)]
        return sorted(floors, key=lambda one: one.journal) or [Floor(0, 0)]


def enter(context: Context, fact: Charter | Snapshot | Floor) -> None:
    name = fact.name if isinstance(fact, Charter) else fact.blob.name if isinstance(fact, Snapshot) else fact.journal
    context.log.send(context.topics.cluster, 0, f"{type(fact).__name__}/{name}".encode(), pack(fact))
    context.log.flush()
