"""What every part of a worker is given, and the format of what workers tell each other."""

import logging
import secrets
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from tiderec.errors import ClusterError
from tiderec.schema.batch import Batch
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Settings
from tiderec.state.rocks import Store
from tiderec.state.store import MemoryStore
from tiderec.stream.codec import Reject
from tiderec.stream.kafka.topics import Topics
from tiderec.stream.kafka.transport import Log
from tiderec.workers.compaction import Compaction

VERSIONS = range(3, 4)
"""The versions of messages that this release can write. It reads these, and all before them."""

Result = TypeVar("Result")
Steps = Generator[None, None, Result]
"""Long work, cut up so that the worker can keep its place in the group meanwhile."""

log = logging.getLogger(__name__)


class GoneError(Exception):
    """A stretch of the journal or a snapshot has been removed. A newer snapshot should stand in for it."""


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


class Watcher:
    """Is told what a worker does, in the worker's thread. This one pays no heed."""

    def applied(self, batch: Batch, sent_ms: int, besides: Mapping[int, int]) -> None:
        """`besides` has how many more events of each kind are to be counted, such as those that have been routed."""

    def published(self, lists: list[Recommendations]) -> None: ...

    def rejected(self, rejects: list[Reject]) -> None: ...


@dataclass
class Context:
    settings: Settings
    store: Store | MemoryStore
    log: Log
    now_ms: Callable[[], int] = wall_ms
    name: str = field(default_factory=lambda: secrets.token_hex(8))  # of this run of the process
    versions: range = VERSIONS
    watcher: Watcher = field(default_factory=Watcher)
    _named: int = 0

    def __post_init__(self) -> None:
        self.topics = Topics.of(self.settings.kafka)
        self.compaction = Compaction(self.store)
        self.version = self.versions[0]  # that is written, and which every worker in the group can read

    def pack(self, value: Any) -> bytes:
        return self.version.to_bytes() + msgspec.msgpack.encode(value)

    def unpack(self, data: bytes, kind: Any) -> Any:
        self.check_version(data)
        try:
            return msgspec.msgpack.decode(memoryview(data)[1:], type=kind)
        except msgspec.DecodeError as error:
            raise ClusterError(f"an internal topic holds a message that no worker wrote: {error}") from None

    def check_version(self, data: bytes) -> None:
        if (version := int.from_bytes(data[:1])) > self.versions[-1]:
            raise ClusterError(
                f"an internal topic holds a message of version {version}, and this tiderec reads only up to "
                f"{self.versions[-1]}; upgrade this worker"
            )

    def new_name(self) -> str:
        """One that nothing else in the cluster has had."""
        self._named += 1
        return f"{self.name}-{self._named}"


class Every:
    """Says when a regular chore is due. A clock that is set back only brings it early."""

    def __init__(self, context: Context, period_ms: int) -> None:
        self._now_ms = context.now_ms
        self._period_ms = period_ms
        self._last_ms = context.now_ms()

    def is_due(self) -> bool:
        if 0 <= self._now_ms() - self._last_ms < self._period_ms:
            return False
        self._last_ms = self._now_ms()
        return True


def report_loss(context: Context, loss: str) -> None:
    """Stops the worker, since Kafka no longer has some events, unless the settings say to go on without them."""
    if not context.settings.kafka.skip_lost_input:
        raise ClusterError(
            f"{loss}. To go on from what it holds now, start once with --set kafka.skip_lost_input=true, "
            "and send the missing events again with `tiderec feed`"
        )
    log.warning("skipping lost input", extra={"loss": loss})


def finish(steps: Steps[Result]) -> Result:
    """Does all of the work now."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
