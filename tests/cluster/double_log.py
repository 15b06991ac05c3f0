"""A partition of the broker in `double`: record batches, as Kafka stores and serves them."""

import struct
import time
from typing import NamedTuple

from kafka import errors
from kafka.record.default_records import DefaultRecordBase, DefaultRecordBatchBuilder
from kafka.record.util import calc_crc32c

HEAD = DefaultRecordBase.HEADER_STRUCT
UNCOUNTED, UNCHECKED = 12, 21  # bytes before those that the length and the checksum cover


class Head(NamedTuple):
    offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_delta: int
    first_ms: int
    last_ms: int
    producer: int
    producer_epoch: int
    sequence: int
    records: int


def head(batch):
    return Head(*HEAD.unpack_from(batch))


def altered(batch, **fields):
    changed, body = head(batch)._replace(length=len(batch) - UNCOUNTED, **fields), batch[HEAD.size :]
    return HEAD.pack(*changed._replace(crc=calc_crc32c(HEAD.pack(*changed)[UNCHECKED:] + body))) + body


class Partition:
    def __init__(self, configs):
        self._configs, self._batches, self.start, self.end = configs, [], 0, 0
        self._open, self._aborted = {}, []  # transactions: first offsets by producer; producer, first and last

    def readable_end(self, is_committed):
        return min(self._open.values(), default=self.end) if is_committed else self.end

    def produce(self, batch):
        if len(batch) > int(self._configs["max.message.bytes"]):
            return {"error_code": errors.MessageSizeTooLargeError.errno}
        if self._configs["message.timestamp.type"] == "LogAppendTime":
            attributes = head(batch).attributes | DefaultRecordBase.TIMESTAMP_TYPE_MASK
            batch = altered(batch, attributes=attributes, last_ms=time.time_ns() // 10**6)
        first, self.end = self.end, self.end + head(batch).last_delta + 1
        self._batches.append((self.end, altered(batch, offset=first, leader_epoch=0)))
        return {"base_offset": first}

    def fetch(self, offset, most, is_committed):
        """From the batch that holds the offset, cut off at the limit, but never within that first one."""
        if not self.start <= offset <= self.end:
            return {"error_code": errors.OffsetOutOfRangeError.errno, "high_watermark": -1}
        stop = self.readable_end(is_committed)
        batches = [batch for end, batch in self._batches if offset < end <= stop] or [b""]
        aborted = [{"producer_id": one, "first_offset": first} for one, first, last in self._aborted if last >= offset]
        return {
            "high_watermark": self.end,
            "last_stable_offset": self.readable_end(True),
            "log_start_offset": self.start,
            "aborted_transactions": aborted if is_committed else None,
            "records": b"".join(batches)[: max(most, len(batches[0]))],
        }

    def write(self, *values, key=None, transaction=None):
        """One batch. A transaction has a number, and is open until it is concluded."""
        if transaction:
            self._open.setdefault(transaction, self.end)
        self.produce(_batch(key, values, transaction))

    def conclude(self, transaction, commits):
        first = self._open.pop(transaction)
        self._aborted += [] if commits else [(transaction, first, self.end)]
        marker = _batch(struct.pack(">hh", 0, commits), [bytes(6)], transaction)
        self.produce(altered(marker, attributes=head(marker).attributes | DefaultRecordBase.CONTROL_MASK))

    def clean(self, first, stop):
        """Compaction removes these batches. Of the last, the head stays."""
        self._batches = [
            (end, altered(batch[: HEAD.size], records=0) if end == stop else batch)
            for end, batch in self._batches
            if not first < end < stop
        ]


def _batch(key, values, transaction):
    builder = DefaultRecordBatchBuilder(
        2, 0, bool(transaction), *((transaction, 0, 0) if transaction else [-1] * 3), 2**26
    )
    for at, value in enumerate(values):
        builder.append(at, None, key, value, [])
    return bytes(builder.build())
