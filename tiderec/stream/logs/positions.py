"""Which rows of which logs a state has taken.

A log is known by a hash of its rows in file order, so its name, format and compression do not matter. The hash covers
events as they were understood, and is defined here, so no library's version matters either.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tiderec.schema.batch import IS_DETAILED, TEXT_FIELDS
from tiderec.schema.settings import Input
from tiderec.schema.times import END_MS
from tiderec.state.keys import keys_of
from tiderec.stream.logs.checks import UNTIMED
from tiderec.stream.logs.reader import Chunk, Log, Reader, read_ahead

_UNSPLIT = ("bad_row", "bad_json")
_MIX = np.uint64(0x9E3779B97F4A7C15)
_SPEED_OPTIONS = ("memory_mb", "commit_seconds")


class Mark(msgspec.Struct, array_like=True, frozen=True):
    """How far a log has been read.

    Of a log's first `rows` rows, those up to `time` and `n` in time order have been taken.
    """

    rows: int
    time: int
    n: int

    @property
    def condition(self) -> str:
        """Returns SQL for the rows that have been taken.

        Once a replay is over, the rows that mean now are due again, since it is another now.
        """
        if (self.time, self.n) == (END_MS, 0):
            return f"n <= {self.rows} AND means_now = 0"
        return f"n <= {self.rows} AND (time < {self.time} OR time = {self.time} AND n <= {self.n})"


class Position(msgspec.Struct):
    """What a state remembers of one log."""

    name: str
    path: str | None
    rows: int
    digest: str
    before_stump: str | None  # the digest without the last row, if that may have been only half written
    first_ms: int | None  # from here to `last_ms` lie half of its actions, or more
    last_ms: int | None
    marks: list[Mark] = []  # more than one only if a replay of it is unfinished
    options: dict[str, Any] | None = None  # that it was read with; None if it has no actions, or is from format 1
    lacks_fingerprints: bool = True  # as those from format 1 do, until the log is replayed again

    @property
    def untaken(self) -> str:
        """An SQL condition, for `Reader.chunks`."""
        return f"NOT ({' OR '.join(mark.condition for mark in self.marks) or 'false'})"

    def advance(self, time: int, n: int) -> None:
        """Notes that every row up to this one has been taken."""
        ahead = [old for old in self.marks if (old.time, old.n) > (time, n) or (old.time, old.n) == (END_MS, 0)]
        self.marks = [*ahead, Mark(self.rows, time, n)]

    def finish(self) -> None:
        self.marks = [Mark(self.rows, END_MS, 0)]
        self.lacks_fingerprints = False


def reading_options(options: Input) -> dict[str, Any]:
    """Returns the options that bear on what a log means, where they are not the defaults."""
    given = msgspec.structs.asdict(options)
    usual = msgspec.structs.asdict(Input())
    return {name: value for name, value in given.items() if value != usual[name] and name not in _SPEED_OPTIONS}


def row_hashes(chunk: Chunk) -> np.ndarray:
    """64 bits for each row. Of a bad row only the time counts, since nothing else of it has any effect."""
    rows = chunk.rows.rows
    text = chunk.rows.text
    price = np.where(np.isnan(rows["price"]), np.float32(-1), rows["price"])
    words = [rows["kind"], (rows["amount"] + np.float32(0)).view("u4"), (price + np.float32(0)).view("u4")]
    spans = [rows[name] for name in TEXT_FIELDS]
    spans[-1] = spans[-1] * IS_DETAILED.take(rows["kind"], mode="clip")[:, None]  # a title is no part of an action
    hashes = mixed(*words, *(keys_of(text, span) for span in spans))
    hashes[list(chunk.bad)] = 0
    return mixed(np.where(chunk.origins["means_now"], UNTIMED, chunk.origins["time"]), into=hashes)


def mixed(*words: Any, into: np.ndarray | None = None) -> np.ndarray:
    hashes = np.zeros(len(words[0]), np.uint64) if into is None else into.copy()
    for word in words:
        hashes ^= word.astype(np.uint64)
        hashes *= _MIX
        hashes ^= hashes >> np.uint64(32)
    return hashes


def survey(reader: Reader, log: Log, known: Sequence[Position]) -> tuple[Position, Position | None]:
    """The log's position, and the known log that it is or that it has grown from, if there is one."""
    stops = sorted({rows - less for rows in (log.rows, *(old.rows for old in known)) for less in (0, 1)})
    digest = hashlib.sha256()
    digests = dict[int, str]()
    done = 0
    ends_in_stump = False
    for chunk in read_ahead(reader.in_file_order(log)):
        hashes = row_hashes(chunk).astype("<u8")
        start = 0
        for stop in (stop - done for stop in stops if done < stop <= done + len(chunk)):
            digest.update(hashes[start:stop].data)
            digests[done + stop] = digest.hexdigest()
            start = stop
        digest.update(hashes[start:].data)
        done += len(chunk)
        ends_in_stump = (last := chunk.bad.get(len(chunk) - 1)) is not None and last.reason in _UNSPLIT

    stump = digests.get(log.rows - 1) if ends_in_stump else None
    first_ms, last_ms = log.middle_ms or (None, None)
    options = reading_options(reader.options) if log.actions else None
    new = Position(log.name, log.path, log.rows, digests[log.rows], stump, first_ms, last_ms, options=options)
    shared = [(rows, old) for old in known if (rows := _rows_in_common(old, digests))]
    rows, old = max(shared, key=lambda match: match[0], default=(0, None))
    new.marks = [Mark(min(mark.rows, rows), mark.time, mark.n) for mark in old.marks] if old else []
    new.lacks_fingerprints = bool(old and old.lacks_fingerprints)
    return new, old


def _rows_in_common(old: Position, digests: dict[int, str]) -> int:
    if digests.get(old.rows) == old.digest:
        return old.rows
    return old.rows - 1 if old.before_stump and digests.get(old.rows - 1) == old.before_stump else 0


def locate(reader: Reader, known: list[Position]) -> tuple[list[Position | None], list[Log]]:
    """Each log's position, which is also put in `known`, and the logs that are new to it.

    A log that a later one of these contains has no position.
    """
    positions: list[Position | None] = [None] * len(reader.logs)
    new_logs = []
    for log in sorted(reader.logs, key=lambda log: (log.rows, -log.index)):
        if not log.rows:
            continue
        new, old = survey(reader, log, known)
        if old is None or not old.marks:
            new_logs.append(log)
        if old is not None:
            known[:] = [position for position in known if position is not old]
            positions = [None if position is old else position for position in positions]
        known.append(new)
        positions[log.index] = new
    return positions, new_logs
