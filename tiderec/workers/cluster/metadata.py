"""The `cluster` topic: the charter, the workers, the whole snapshots, and how far the journal has been trimmed.

No two writers share a key for different facts, so compaction cannot let a late one undo another's.
"""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from tiderec.stream.kafka.transport import read
from tiderec.workers.cluster.context import Context


class ClusterConfig(msgspec.Struct, tag="Charter", frozen=True):
    """What is settled when a cluster is founded. The first in the topic holds."""

    name: str
    founded_ms: int
    partitions: int  # of the users
    settings: dict[str, Any]  # those that give the state its meaning
    is_seeded: bool  # it starts from a state that a replay made
    since_ms: int  # events that were sent before the founding and are dated before this are left out
    format: int = 2  # of the release that founded it; 2 also stands for 1


class Blob(msgspec.Struct, frozen=True):
    """Something large, in the `snapshots` topic."""

    name: str
    position: int  # in the journal, when it was written
    offset: int  # no chunk comes before this
    chunks: int
    size: int

    def key(self, chunk: int, piece: int = 0, is_last: bool = True) -> bytes:
        """The key of a chunk, or of a piece of one that is too large for a message."""
        return f"{self.position}/{self.name}/{chunk}{f'.{piece}' if piece else ''}{'' if is_last else '+'}".encode()


class Snapshot(msgspec.Struct, tag=True, frozen=True):
    blob: Blob
    journal_bytes: int  # up to its position
    taken_ms: int
    baseline: str = ""  # the name of the one that it follows from


class Baseline(msgspec.Struct, tag=True, frozen=True):
    """The shared state from which every worker goes on after an upgrade. The first in the topic holds.

    Two releases may make different things of the same events, so a folder and the journal need not agree.
    """

    name: str
    snapshot: Snapshot


class LowWatermark(msgspec.Struct, tag="Floor", frozen=True):
    journal: int  # entries before this may be gone
    blobs: int  # chunks before this are gone


class Member(msgspec.Struct, tag=True, frozen=True):
    """A worker that is running."""

    name: str
    version: int  # the newest of the messages that it reads
    seen_ms: int


Fact = ClusterConfig | Snapshot | LowWatermark | Baseline | Member


@dataclass
class ClusterMetadata:
    facts: dict[bytes, Fact] = field(default_factory=dict)

    @classmethod
    def read(cls, context: Context) -> "ClusterMetadata":
        metadata = cls()
        place = (context.topics.cluster, 0)
        for records in read(context.log.reader("register"), place, context.log.starts([place])[0]):
            for record in records:
                if record.key and record.value:
                    metadata.facts[record.key] = context.unpack(record.value, Fact)
                elif record.key:
                    metadata.facts.pop(record.key, None)
        return metadata

    @property
    def config(self) -> ClusterConfig | None:
        return next((fact for fact in self.facts.values() if isinstance(fact, ClusterConfig)), None)

    @property
    def baseline(self) -> Baseline | None:
        return next((fact for fact in self.facts.values() if isinstance(fact, Baseline)), None)

    @property
    def members(self) -> list[Member]:
        return [fact for fact in self.facts.values() if isinstance(fact, Member)]

    @property
    def snapshot(self) -> Snapshot | None:
        """The newest that follows from the baseline, if there is one."""
        snapshots = [fact for fact in self.facts.values() if isinstance(fact, Snapshot)]
        if baseline := self.baseline:
            snapshots = [*(one for one in snapshots if one.baseline == baseline.name), baseline.snapshot]
        return max(snapshots, key=lambda one: one.blob.position, default=None)

    @property
    def watermarks(self) -> list[LowWatermark]:
        """The low watermarks, lowest first. There are several only while a trim is unfinished."""
        watermarks = [fact for fact in self.facts.values() if isinstance(fact, LowWatermark)]
        return sorted(watermarks, key=lambda one: one.journal) or [LowWatermark(0, 0)]


def enter(context: Context, fact: Fact) -> None:
    match fact:
        case Snapshot():
            name = fact.blob.name
        case LowWatermark():
            name = str(fact.journal)
        case _:
            name = fact.name
    context.log.send(context.topics.cluster, 0, _key(type(fact), name), context.pack(fact))
    context.log.flush()


def withdraw(context: Context, kind: type[Fact], name: str) -> None:
    context.log.send(context.topics.cluster, 0, _key(kind, name), None)


def _key(kind: type[Fact], name: str) -> bytes:
    return f"{kind.__struct_config__.tag}/{name}".encode()
