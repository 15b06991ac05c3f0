"""Logs that would count twice although no row of them is known: those read in another way, or changed throughout."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tiderec.errors import LogError
from tiderec.schema.events import format_time
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Input
from tiderec.stream.logs.overlap import IS_COMPARED, Overlap
from tiderec.stream.logs.positions import Position, reading_options, survey
from tiderec.stream.logs.reader import Log, Reader
from tiderec.stream.logs.table import flag

_WAYS_TRIED = 6  # the latest sets of options
_UNTIMED_SHARE = 0.05
_OTHERWISE = "replay into a new --state folder or, if every row is a new event, give --as-new"
_FLAGS = {"columns": "--column", "time_format": "--time-format"}


class Refusals:
    """The checks that refuse a new log before it is read. None of them changes the state."""

    def __init__(self, reader: Reader, known: Sequence[Position], overlap: Callable[[], Overlap]) -> None:
        self._reader = reader
        self._known = known
        self._overlap = overlap
        self._options = reading_options(reader.options)

    def check(self, new_logs: Sequence[Log]) -> None:
        """Raises `LogError` if one of these logs, which are neither known nor grown from a known one, is refused."""
        if not (new_logs := [log for log in new_logs if log.actions]):
            return
        ways: list[dict[str, Any]] = []
        for old in reversed(self._known):
            if old.options not in (None, self._options, *ways) and len(ways) < _WAYS_TRIED:
                ways.append(old.options or {})
                self._check_options(old.options or {}, new_logs)
        for log in new_logs:
            if namesake := self._namesake(log):
                self._check_same_path(log, namesake)
            self._check_format_1(log)
            if not log.timed and (self._known or len(self._reader.logs) > 1):
                self._check_untimed(log)

    def _namesake(self, log: Log) -> Position | None:
        return next((old for old in reversed(self._known) if log.path and old.path == log.path), None)

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._known_rows(self._reader)

    def _known_rows(self, reader: Reader) -> np.ndarray:
        """Returns, by log, how many rows the state already knows."""
        counts = np.zeros(len(reader.logs), np.int64)
        for chunk, known in self._overlap().of_each(reader.chunks(), untimed_too=True):
            counts += np.bincount(chunk.origins["log"][known], minlength=len(counts))
        return counts

    def _check_options(self, options: dict[str, Any], new_logs: Sequence[Log]) -> None:
        """Reads the logs again as earlier ones were read, and looks whether the state then knows more of them."""
        theirs = [old for old in self._known if old.options == options]
        is_other_type = options.get("type") != self._options.get("type")
        for reader, logs in self._read_again(options, new_logs):
            sources = [(log, old) for log in reader.logs if log.rows and (old := survey(reader, log, theirs)[1])]
            is_same = any(is_other_type or old.rows == log.rows for log, old in sources)
            is_shifted = any(self._has_other_zone(log, options, reader) for log in logs)
            known_now = self._counts[[log.index for log in logs]].sum()
            if is_same or is_shifted or (not is_other_type and self._known_rows(reader).sum() > known_now):
                raise LogError(
                    f"{logs[0].name}: this state has taken that log, or a part of it, with other options. Then it "
                    f"had {_written(options, self._options)}, and now it has {_written(self._options, options)}. "
                    f"Nothing was changed: give the same options, {_OTHERWISE}"
                )

    def _read_again(self, options: dict[str, Any], logs: Sequence[Log]) -> Iterator[tuple[Reader, list[Log]]]:
        """Each source that those options can read, with its logs as they are read now. A query takes them together."""
        sources = self._reader.sources
        settings = Input(**options, memory_mb=self._reader.options.memory_mb)
        for some in [sources] if "sql" in options or "sql" in self._options else [[source] for source in sources]:
            if not (ours := [log for log in logs if log.source in (None, *some)]):
                continue
            try:
                reader = Reader(some, settings)
            except LogError:
                continue
            with reader:
                yield reader, ours

    def _has_other_zone(self, log: Log, options: dict[str, Any], before: Reader) -> bool:
        """Whether a log is read in another time zone than its namesake was.

        The next export under the same name is from the same place.
        """
        latest = self._namesake(log)
        is_changed = latest and latest.options == options and options.get("timezone") != self._options.get("timezone")
        return bool(is_changed) and all(other.first_ms != log.first_ms for other in before.logs)

    def _check_same_path(self, log: Log, old: Position) -> None:
        if old.first_ms is None or old.last_ms is None or old.last_ms > self._reader.now_ms:
            return
        within = f"time > {old.first_ms} AND time < {old.last_ms}"
        if self._reader.count(log, within) * 4 <= old.rows:
            return
        wanted = [within if other is log else "false" for other in self._reader.logs]
        unknown = 0
        for chunk, known in self._overlap().of_each(self._reader.chunks(wanted=wanted)):
            is_action = IS_COMPARED.take(chunk.rows.rows["kind"], mode="clip") & chunk.is_valid
            unknown += int((is_action & ~known & (chunk.origins["wanted"] > 0)).sum())
        if unknown * 4 > old.rows:
            raise LogError(
                f"{log.name}: this state has taken a log of that name for the same period ({old.rows:,} rows), and "
                "this one has most of its rows changed, as by other ids or another time zone. "
                f"Nothing was changed: {_OTHERWISE}"
            )

    def _check_format_1(self, log: Log) -> None:
        """Of a log that version 0.1 took, the purchases can be looked up, but not the refunds."""
        for old in (old for old in self._known if old.lacks_fingerprints and old.first_ms is not None):
            refunds = f"kind = {Kind.REFUND} AND time BETWEEN {old.first_ms} AND {old.last_ms}"
            if self._reader.count(log, refunds) and self._counts[log.index]:
                raise LogError(
                    f"{log.name}: it overlaps {old.name}, which version 0.1 took without noting its refunds. Nothing "
                    f"was changed: first replay {old.name} again, which adds nothing, or leave out the rows up to "
                    f"{format_time(old.last_ms or 0)}"
                )

    def _check_untimed(self, log: Log) -> None:
        if (known := self._counts[log.index]) >= max(_UNTIMED_SHARE * log.rows, 1):
            raise LogError(
                f"{log.name}: {known:,} of its {log.rows:,} rows are also in another log, and without times there is "
                f"no telling whether they are the same events. Nothing was changed: add the times, {_OTHERWISE}"
            )


def _written(options: dict[str, Any], others: dict[str, Any]) -> str:
    """The options that differ from the others, as flags."""
    flags = []
    for name in sorted(options.keys() | others.keys()):
        option = _FLAGS.get(name, f"--{name}")
        value = options.get(name)
        if value != others.get(name):
            values = [f"{key}={text}" for key, text in value.items()] if isinstance(value, dict) else [str(value)]
            flags.append(" ".join(flag(option, one) for one in values) if value else f"no {option}")
    return " and ".join(flags)
