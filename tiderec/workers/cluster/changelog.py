"""Users' records in Kafka, one partition of the `changelog` topic for each of theirs.

A record is keyed by a digest of its key in the store and by the journal position that it is true of. A checkpoint
ends with a marker, which says that every change before its position has a record. To restore, take the highest
marker, and for each key the highest record that is not beyond it. That holds whoever wrote which record, and when.
A record is tombstoned only once a marker covers a later one. A deletion stays, nameless, to outrank latecomers.

A value that is too large for a message has an empty record, and goes in pieces that are records like any other.
"""

import struct
from collections.abc import Collection, Mapping
from hashlib import blake2b
from itertools import groupby, islice
from typing import NamedTuple

import msgspec

from tiderec.errors import ClusterError
from tiderec.state.store import LOCAL, Changes
from tiderec.stream.kafka.packing import PIECE_BYTES
from tiderec.stream.kafka.transport import OffsetGoneError, Record, read
from tiderec.workers.cluster.blobs import cut
from tiderec.workers.cluster.context import Context, Steps, finish
from tiderec.workers.cluster.journal import JournalState

_DIGEST_BYTES = 12
_NUMBER_BYTES = 2
_POSITION = struct.Struct(">q")
_FRONT = struct.Struct("<BqH")  # version; the highest position known to have a marker; length of the store's key
_KEYS_A_WRITE = 20_000
_PARTITIONS = LOCAL + b"partition/"


class Window(msgspec.Struct, array_like=True, frozen=True):
    """The offsets of a partition's latest routed events, whose views and carts its next owner recalls.

    It has two halves. Once the newer has enough events, the older is dropped.
    """

    start: int = 0
    middle: int = 0
    end: int = 0
    newer: int = 0  # events

    def extended(self, end: int, events: int, enough: int) -> "Window":
        end = max(end, self.end)  # the journal may name messages out of order
        if self.newer >= enough:
            return Window(self.middle, self.end, end, events)
        return Window(self.start, self.middle, end, self.newer + events)


class Marker(msgspec.Struct):
    """What is needed to go on from a checkpoint."""

    journal_state: JournalState = msgspec.field(default_factory=JournalState, name="ledger")
    ids: int = 0  # how many event ids there had been
    version: int = 0
    merges: int = 0
    orders: int = 0  # how many versions of orders
    routed: dict[int, Window] = {}  # by partition


class _Entry(NamedTuple):
    offset: int
    digest: bytes
    position: int
    key: bytes  # empty for a deletion
    value: bytes


def _digest(key: bytes) -> bytes:
    return blake2b(key, digest_size=_DIGEST_BYTES).digest()


class Changelog:
    """One partition. The store keeps an index of its current records: digest -> position and key."""

    def __init__(self, context: Context, partition: int) -> None:
        self._context = context
        self._store = context.store
        self._log = context.log
        self._place = (context.topics.changelog, partition)
        self._prefix = _PARTITIONS + partition.to_bytes(2)
        self._index, self._marker_key, self._cursor_key = (self._prefix + end for end in (b"i", b"m", b"c"))
        self._pieces = self._prefix + b"p"  # then the value's key, and the piece's number
        self._sent = 0
        self._updates: Changes = {}
        self._replaced: set[bytes] = set()

    @property
    def marker(self) -> Marker | None:
        """The marker of the checkpoint that the store holds."""
        stored = self._store.get(self._marker_key)
        return self._context.unpack(stored, Marker) if stored else None

    @property
    def _cursor(self) -> int:
        """The store reflects the topic up to here."""
        return int(self._store.get(self._cursor_key) or 0)

    # The steps of a checkpoint. Each must be in Kafka before the next begins.

    def send_records(self, changes: Changes, position: int) -> None:
        marker = self.marker
        large = {key: value for key, value in changes.items() if value and len(value) > PIECE_BYTES}
        pieces: Changes = {name: None for name, _ in self._store.scan(self._pieces) if self._whole_of(name) in changes}
        for key, value in large.items():
            pieces |= {self._pieces + key + at.to_bytes(_NUMBER_BYTES): piece for at, piece in enumerate(cut(value))}
        marked = marker.journal_state.position if marker else -1
        self._send(changes | dict.fromkeys(large, b"") | pieces, position, marked)
        self._updates |= large

    def _whole_of(self, piece_key: bytes) -> bytes:
        return piece_key[len(self._pieces) : -_NUMBER_BYTES]

    def send_marker(self, marker: Marker) -> None:
        position = marker.journal_state.position
        self._send({self._marker_key: self._context.pack(marker)}, position, position)

    def send_tombstones(self) -> None:
        for key in self._replaced:
            self._log.send(*self._place, key, None)
        self._sent += len(self._replaced)
        self._replaced = set()

    def local_changes(self, end: int) -> tuple[Changes, bool]:
        """What to store now that the topic ends here, and whether anyone else has written to it."""
        is_ours = end == self._cursor + self._sent
        updates = self._updates
        self._updates = {}
        self._sent = 0
        return updates | ({self._cursor_key: b"%d" % end} if is_ours else {}), not is_ours

    def _send(self, changes: Changes, position: int, marked: int) -> None:
        send = self._log.send
        (topic, partition) = self._place
        at = _POSITION.pack(position)
        digests = list(map(_digest, changes))
        slots = [self._index + digest for digest in digests]
        version = self._context.version
        deletion = _FRONT.pack(version, marked, 0)
        rows = zip(changes.items(), digests, slots, self._store.get_many(slots), strict=True)
        for (key, value), digest, slot, old in rows:
            record = deletion if value is None else _FRONT.pack(version, marked, len(key)) + key + value
            send(topic, partition, digest + at, record)
            self._updates[key] = value
            self._updates[slot] = at if value is None else at + key
            if old and old[:8] < at:
                self._replaced.add(digest + old[:8])
        self._sent += len(digests)

    # Reading

    def catch_up(self, limit: int | None = None) -> Steps[None]:
        """Brings the store to the latest checkpoint. With a limit it stays at that position, and only tidies up."""
        marker = self.marker
        pending = list[_Entry]()
        marked = marker.journal_state.position if marker else -1
        try:
            for records in read(self._log.reader("bulk"), self._place, self._cursor):
                for record in records:
                    if record.value is not None:
                        entry, known = self._parse(record)
                        pending.append(entry)
                        marked = max(marked, known) if limit is None else limit
                    elif record.key:
                        self._adopt(pending, marked)
                        self._replaced.discard(record.key)
                self._adopt(pending, marked)
                if records and records[-1].is_end:
                    self._updates[self._cursor_key] = b"%d" % (pending[0].offset if pending else records[-1].offset)
                if len(self._updates) > _KEYS_A_WRITE or self._cursor_key in self._updates:
                    self.send_tombstones()
                    self._log.flush()
                    self._store.write(self._updates)
                    self._updates = {}
                    self._sent = 0
                yield
        except OffsetGoneError:
            raise ClusterError(
                f"{self._place[0]} partition {self._place[1]} has lost users' records; it must be compacted and never "
                "deleted from. Replay your logs into a new state, and start workers from it with a new kafka.prefix"
            ) from None
        for key, pieces in groupby(self._store.scan(self._pieces), lambda pair: self._whole_of(pair[0])):
            self._store.write({key: b"".join(piece for _, piece in pieces)})

    def _parse(self, record: Record) -> tuple[_Entry, int]:
        key = record.key or b""
        value = record.value or b""
        self._context.check_version(value)
        if len(value) < _FRONT.size or len(key) != _DIGEST_BYTES + _POSITION.size:
            raise ClusterError(f"{self._place[0]} holds a message that no worker wrote")
        _, marked, length = _FRONT.unpack_from(value)
        (position,) = _POSITION.unpack_from(key, _DIGEST_BYTES)
        stop = _FRONT.size + length
        return _Entry(record.offset, key[:_DIGEST_BYTES], position, value[_FRONT.size : stop], value[stop:]), marked

    def _adopt(self, pending: list[_Entry], marked: int) -> None:
        """Takes those of the entries that a marker covers."""
        covered = [entry for entry in pending if entry.position <= marked]
        if not covered:
            return
        pending[:] = [entry for entry in pending if entry.position > marked]
        slots = [self._index + entry.digest for entry in covered]
        for entry, slot, stored in zip(covered, slots, self._store.get_many(slots), strict=True):
            old = self._updates.get(slot, stored)
            at = _POSITION.pack(entry.position)
            if old and old[:8] != at:
                self._replaced.add(entry.digest + min(old[:8], at))
            if not old or old[:8] <= at:
                self._updates[slot] = at + entry.key
                if key := entry.key or (old or b"")[8:]:
                    self._updates[key] = entry.value if entry.key else None

    def drop(self) -> Steps[None]:
        """Takes the partition out of the store. The cursor goes first, so that half of it is never trusted."""
        self._store.write({self._cursor_key: None, self._marker_key: None})
        entries = self._store.scan(self._index)
        while some := list(islice(entries, _KEYS_A_WRITE)):
            self._store.write(dict.fromkeys(key for slot, held in some for key in (slot, held[8:]) if key), sync=False)
            yield


def save(context: Context, changes: Mapping[int, Changes], marker: Marker, shared: Changes) -> None:
    """A checkpoint: these partitions' changes go to Kafka and then, with `shared`, to the store.

    Lists that have been sent are confirmed with the records, and so before the markers that make them the past.
    """
    log = context.log
    position = marker.journal_state.position
    changelogs = {partition: Changelog(context, partition) for partition in changes}
    for partition, changelog in changelogs.items():
        changelog.send_records(changes[partition], position)
    log.flush()
    for changelog in changelogs.values():
        changelog.send_marker(marker)
    log.flush()
    for changelog in changelogs.values():
        changelog.send_tombstones()
    log.flush()
    local = dict(shared)
    shared_with_others = []
    ends = log.ends([(context.topics.changelog, partition) for partition in changelogs]) if changelogs else []
    for changelog, end in zip(changelogs.values(), ends, strict=True):
        updates, has_company = changelog.local_changes(end)
        local |= updates
        shared_with_others += [changelog] * has_company
    context.store.write(local)
    for changelog in shared_with_others:
        finish(changelog.catch_up(limit=position))


def drop_others(context: Context, count: int, kept: Collection[int]) -> Steps[None]:
    """Takes all but these partitions out of the store."""
    for partition in range(count):
        if partition not in kept and next(context.store.scan(_PARTITIONS + partition.to_bytes(2)), None):
            yield from Changelog(context, partition).drop()
