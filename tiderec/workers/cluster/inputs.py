"""One partition of the input, as a queue of decoded messages."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.errors import EventError
from tiderec.schema.batch import ROW, TEXT_FIELDS, Batch
from tiderec.schema.events import DAY_MS, Event
from tiderec.schema.kinds import KINDS, Kind, Role
from tiderec.state.keys import keys_of
from tiderec.stream.codec import Decoder, Reject
from tiderec.stream.kafka import registry
from tiderec.stream.kafka.packing import PIECE_BYTES, fits
from tiderec.stream.kafka.transport import Record
from tiderec.stream.messages import MAX_AHEAD_MS
from tiderec.stream.names import means_now
from tiderec.stream.scanner import scan
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.journal import Mark
from tiderec.workers.cluster.metadata import ClusterConfig

MESSAGE = np.dtype(
    [
        *((name, "<i8") for name in ("offset", "time", "sent_ms", "size", "events", "rejects")),
        ("asks", "?"),  # it holds a request
        ("is_basket", "?"),  # it holds several events, all of one user
    ],
    align=True,
)

_TOO_LONG = "the message's events are too large for the journal; send fewer in each, or raise kafka.max_message_mb"
_REQUEST = Kind.REQUEST.value
_UNDATED_MS = np.array(
    [
        -1 if kind.role is Role.ACTION or name == "tick" else MAX_AHEAD_MS if means_now(name) else 0
        for name, kind in KINDS.items()
    ]
)
"""By kind: how near to its message's timestamp a chore's time is, if it had none or `feed` dated it as it began."""


class Messages(NamedTuple):
    table: Array  # of MESSAGE
    batch: Batch  # their events, in order
    rejects: dict[int, list[Reject]]  # by offset

    def split(self, count: int) -> tuple["Messages", "Messages"]:
        cut = self.table["events"][:count].sum()
        first = Messages(self.table[:count], self.batch[:cut], self.rejects)
        return first, Messages(self.table[count:], self.batch[cut:], self.rejects)


class Input:
    def __init__(self, context: Context, config: ClusterConfig, topic: str, start: int | None, mark: Mark) -> None:
        options = context.settings.kafka.inputs.get(topic)
        self._decoder = Decoder(options)
        self._is_a_shops_own = options is not None
        self._kafka = context.settings.kafka
        self._config = config
        self._now_ms = context.now_ms
        self._leap_ms = round(context.settings.stream.max_jump_days * DAY_MS)
        self.start = start  # the offset that the journal must have for this partition, if our next entry is to count
        self._queue: deque[Messages] = deque()
        self.count = self.size = 0  # of the messages that wait; the size is in bytes
        self.is_drained = False  # Kafka had no more
        self.is_urgent = False  # a list is awaited for something that has come since the queue was last empty
        self._last = mark
        self._time = mark.time

    @property
    def mark(self) -> Mark:
        """The mark of the first message that waits, or else of the last that was taken."""
        if not self._queue:
            return self._last
        offset, time, sent_ms, *_, asks, _ = self._queue[0].table[0].item()
        return Mark(offset, time, sent_ms, asks)

    def add(self, records: list[Record]) -> None:
        last = records[-1]
        self.is_drained = records[-1].is_end
        mark = self._last
        if records := [record for record in records if not record.is_end]:
            self._queue.append(messages := self._decode(records))
            table = messages.table
            self.count += len(table)
            self.size += table["size"].sum().item()
            self.is_urgent |= bool(table["asks"].any() or table["is_basket"].any())
            mark = Mark(*table[-1].item()[:3])
        self._last = Mark(last.offset + (not last.is_end), mark.time, mark.sent_ms)

    def peek(self, most: int) -> Iterator[Array]:
        """The first messages, in pieces."""
        for messages in self._queue:
            yield messages.table[:most]
            if (most := most - len(messages.table)) <= 0:
                return

    def take(self, count: int) -> Iterator[Messages]:
        while count:
            if count < len((messages := self._queue.popleft()).table):
                messages, rest = messages.split(count)
                self._queue.appendleft(rest)
            count -= len(messages.table)
            self.count -= len(messages.table)
            self.size -= messages.table["size"].sum().item()
            yield messages
        self.is_urgent &= self.count > 0

    def _decode(self, records: list[Record]) -> Messages:
        """Decodes records. The scanner takes what it can, and the decoder the rest."""
        now = self._now_ms()
        table = np.zeros(len(records), MESSAGE)
        bodies = [one.value or b"" for one in records]
        sent = np.array([one.sent_ms for one in records])
        sent[(sent <= 0) | (sent > now)] = now
        table["offset"] = [one.offset for one in records]
        table["sent_ms"] = sent
        table["size"] = [*map(len, bodies)]
        batch, counts = scan([b""] * len(bodies) if self._is_a_shops_own else bodies, sent)
        owners = np.repeat(np.arange(len(table)), counts)
        rejects = dict[int, list[Reject]]()
        if others := np.flatnonzero(counts == 0).tolist():
            events: list[Event] = []
            for at in others:
                good, bad = self._read(bodies[at], sent.item(at), now)
                events += good
                counts[at] = len(good)
                if bad:
                    rejects[records[at].offset] = bad
                    table["rejects"][at] = len(bad)
            owners = np.concatenate([owners, np.repeat(others, counts[others])])
            order = np.argsort(owners, kind="stable")
            batch = Batch.concat([batch, Batch.of(events)])[order]
            owners = owners[order]
        if self._config.since_ms and sent.min() <= self._config.founded_ms:
            is_kept = (sent[owners] > self._config.founded_ms) | (batch.rows["time"] >= self._config.since_ms)
            batch = batch[is_kept]
            counts = np.bincount(owners[is_kept], minlength=len(table))
        table["events"] = counts
        table["size"] = np.maximum(table["size"], _packed_sizes(batch, counts))
        for at in np.flatnonzero(table["size"] > PIECE_BYTES).tolist():
            start = counts[:at].sum()
            stop = start + counts[at]
            if not fits(self._kafka, batch[start:stop].to_bytes()):
                batch = Batch.concat([batch[:start], batch[stop:]])
                rejects[records[at].offset] = [Reject(0, "too_long", _TOO_LONG, bodies[at])]
                table["events"][at] = counts[at] = 0
                table["rejects"][at] = 1
        users = keys_of(batch.text, batch.rows["user"]) if counts.max() > 1 else counts
        self._time = _describe(table, batch.rows, users, self._time, self._leap_ms, _UNDATED_MS)
        return Messages(table, batch, rejects)

    def _read(self, body: bytes, sent_ms: int, now_ms: int) -> tuple[list[Event], list[Reject]]:
        if registry.has_schema_id(body):
            try:
                as_json = registry.to_json(self._kafka.schema_registry, body)
            except EventError as error:
                return [], [Reject(0, error.reason, str(error), body)]
            return self._read(as_json, sent_ms, now_ms)
        events, rejects = self._decoder.decode(body, sent_ms)
        if not events and not rejects and not self._is_a_shops_own:
            rejects = [Reject(0, "empty", "the message holds no event", body)]
        elif rejects and any(reject.reason == "future" for reject in rejects):  # the producer chose the timestamp
            events, rejects = self._decoder.decode(body, now_ms)
        return events, rejects


def _packed_sizes(batch: Batch, counts: Array) -> Array:
    """At most how many bytes the events of each message take in the journal, given how many each has."""
    sizes = ROW.itemsize + sum(batch.rows[field][:, 1] - batch.rows[field][:, 0] for field in TEXT_FIELDS)
    return np.diff(np.append(0, np.cumsum(sizes))[np.append(0, np.cumsum(counts))])


@kernel
def _describe(table: Array, rows: Array, users: Array, time: int, leap_ms: int, undated_ms: Array) -> int:
    """Fills in what follows from each message's events. It takes and returns the latest time that one has had.

    Neither an undated chore nor a stray date may hold its partition back until the others run dry.
    """
    first = 0
    for at in range(len(table)):
        message = table[at]
        message.time = time
        message.is_basket = message.events > 1 and users[first] != 0
        if message.events and abs(rows[first].time - message.sent_ms) > undated_ms[rows[first].kind]:
            message.time = time if time and rows[first].time > time + leap_ms else rows[first].time
            time = rows[first].time
        for row in range(first, first + message.events):
            message.asks = message.asks or rows[row].kind == _REQUEST
            message.is_basket = message.is_basket and users[row] == users[first]
        first += message.events
    return time
