"""The topics, and what each must be like."""

from typing import Any, NamedTuple

from tiderec.schema.events import DAY_MS
from tiderec.schema.settings import Kafka

MAX_MESSAGE_BYTES = 64 * 2**20
"""What our clients would send. Below it, the topic decides."""
DEFAULT_PARTITIONS = 12

_EXPIRING = {"cleanup.policy": "delete"}
_INPUT = _EXPIRING | {"message.timestamp.type": "LogAppendTime"}
_PASSING = _EXPIRING | {"retention.ms": 600_000, "segment.ms": 600_000}
_COMPACTED = {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": 3_600_000,
    "max.compaction.lag.ms": DAY_MS,
    "delete.retention.ms": DAY_MS,
    "segment.bytes": 128 * 2**20,
}
LOST_WITHOUT = {
    "message.timestamp.type": "retention may at once take old events whose messages are stamped with event time",
    "min.compaction.lag.ms": "a reader who is a little behind may miss a list or an answer that another has followed",
    "max.compaction.lag.ms": "what is erased may stay on the brokers' disks for longer than a day",
    "delete.retention.ms": "an erased id stays in its tombstone for as long as the brokers choose",
    "retention.ms": "answers, an erased person's too, stay for as long as the brokers choose",
    "segment.ms": "answers may stay for longer, since retention leaves the open segment alone",
    "segment.bytes": "compaction, which leaves the open segment alone, may come later",
    "min.insync.replicas": "a message may be acknowledged while one broker alone has it",
}
"""The topic settings that a service may refuse."""


class Topics(NamedTuple):
    events: str
    recommendations: str
    rejected: str
    journal: str  # events, packed, in the one order in which all workers apply them
    routed: str  # the events that only their users' owners read, by partition
    changelog: str  # users' records, by partition
    snapshots: str  # shared state and refitted models, in chunks
    cluster: str  # the charter, and where the snapshots are
    questions: str  # what workers ask each other, by the partition of the users

    @classmethod
    def of(cls, kafka: Kafka) -> "Topics":
        return cls(*(f"{kafka.prefix}.{role}" for role in cls._fields))

    @property
    def lasting(self) -> tuple[str, ...]:
        """The topics that hold the cluster's state, and so must be compacted."""
        return self.journal, self.changelog, self.snapshots, self.cluster

    @property
    def internal(self) -> tuple[str, ...]:
        """The topics whose messages the workers compress, and cannot do without."""
        return *self.lasting, self.routed

    def layout(self, partitions: int) -> dict[str, tuple[int, dict[str, Any]]]:
        """Each topic's partition count and configuration."""
        return {
            self.events: (partitions, _INPUT),
            self.recommendations: (partitions, _COMPACTED),
            self.rejected: (1, _EXPIRING),
            self.journal: (1, _COMPACTED),
            self.routed: (partitions, _EXPIRING),
            self.changelog: (partitions, _COMPACTED),
            self.snapshots: (1, _COMPACTED),
            self.cluster: (1, _COMPACTED),
            self.questions: (partitions, _PASSING),
        }


def one_partition(topic: str) -> str:
    """Why a cluster is not founded on this input."""
    return (
        f"the topic {topic} has one partition, so only one worker could ever own users. Run kafka-topics.sh --alter "
        f"--topic {topic} --partitions {DEFAULT_PARTITIONS} or, if one is meant, give --set kafka.partitions=1"
    )
