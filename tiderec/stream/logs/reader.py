"""Several logs as one sequence of events in time order."""

import time
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from tiderec.errors import LogError
from tiderec.schema.batch import IS_ACTION, Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Input
from tiderec.schema.times import END_MS
from tiderec.stream.catalogues import WholeCatalogue
from tiderec.stream.logs.checks import UNTIMED, BadRow, numbers, to_batch
from tiderec.stream.logs.headers import MissingColumnError, known_headers
from tiderec.stream.logs.loading import Reading, load
from tiderec.stream.logs.query import join_advice, query_table
from tiderec.stream.logs.sources import Source, connect, explained
from tiderec.stream.logs.table import Table
from tiderec.stream.logs.wide_rows import NARROW_COLUMNS, WideRows
from tiderec.stream.messages import MAX_AHEAD_MS
from tiderec.stream.names import check_names

CHUNK_ROWS = 32_768
CHUNK_BYTES = 64 * 2**20  # of text; fewer rows go in a chunk when they are long
_NUMBER_BYTES = 52  # of a vector on its way, as a Python number and as JSON
_EVENTS_AT_ONCE = 1000  # as Python objects, which may hold long vectors
_MANY_ROWS = 2_000_000
_NARROW_BYTES = 1024
_STREAMING_MB = 24

ORIGIN = np.dtype([("time", "i8"), ("log", "i4"), ("n", "i8"), ("means_now", "u1"), ("wanted", "u1")])
"""A row's own time, its log's index, and its number there from 1. Rows are taken in this order."""

Part = TypeVar("Part")
_IS_ACTION = f"kind IN ({', '.join(map(str, np.flatnonzero(IS_ACTION)))})"


@dataclass(frozen=True)
class Log:
    index: int
    name: str
    source: Source | None  # None for a query
    reading: Reading
    rows: int
    actions: int
    first_ms: int | None  # of the rows that have a time which is not in the future
    last_ms: int | None
    middle_ms: list[int] | None  # the times between which half of its actions lie
    in_order: bool
    row_bytes: float  # of text, on average
    most_bytes: int
    currency: int  # the commonest of its purchases', as a batch's rows have it
    has_orders: bool

    @property
    def path(self) -> str | None:
        return self.source.path if self.source else None

    @property
    def timed(self) -> bool:
        return "time" in self.reading.mapping.headers


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, good and bad."""

    origins: np.ndarray  # of ORIGIN
    rows: Batch  # one for each origin; those of bad rows mean nothing
    bad: dict[int, BadRow]  # by index

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def is_valid(self) -> np.ndarray:
        valid = np.ones(len(self), bool)
        valid[list(self.bad)] = False
        return valid

    @property
    def batch(self) -> Batch:
        """The valid events."""
        return self.rows[self.is_valid] if self.bad else self.rows

    def cut(self, start: int, stop: int) -> "Chunk":
        bad = {index - start: self.bad[index] for index in range(start, stop) if index in self.bad} if self.bad else {}
        return Chunk(self.origins[start:stop], self.rows[start:stop], bad)


class Reader:
    """Reads and checks every source at once, so that a log that is refused stops the work before it starts.

    A source is a path, `-` for standard input, a pandas, polars or Arrow frame, or an iterable of events as mappings.
    """

    def __init__(self, sources: Iterable[object], options: Input | None = None) -> None:
        self.options = options = options or Input()
        check_names(options.type, options.columns, options.map, LogError)
        self.now_ms = time.time_ns() // 10**6
        self.logs: list[Log] = []
        self.unread: dict[str, str] = {}  # the names of the files and sheets that gave no log, and why
        with ExitStack() as stack:
            self._scratch = Path(stack.enter_context(TemporaryDirectory(prefix="tiderec-")))
            self._db = stack.enter_context(connect(self._scratch, options))
            self.sources = [Source.of(one, self._scratch / f"source{at}") for at, one in enumerate(sources)]
            if options.sql:
                self._add_query()
            else:
                for source in self.sources:
                    self._add_source(source)
            [(self._memory_limit,)] = self._db.execute("SELECT current_setting('memory_limit')").fetchall()
            file = stack.enter_context((self._scratch / "wide-rows").open("w+b"))
            with explained("the logs"):
                self._wide_rows = [WideRows(self._db, f"log{log.index}", file) for log in self.logs]
                file.flush()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def currency(self) -> int:
        """The currency of the log with the most actions."""
        return max(self.logs, key=lambda log: log.actions).currency if self.logs else 0

    def closing_events(self, offered: int | None) -> list[Event]:
        """Checks that the logs can be a whole catalogue, and returns the events that follow one."""
        whole = WholeCatalogue()
        for chunk in self.chunks():
            for start in range(0, len(batch := chunk.batch), _EVENTS_AT_ONCE):
                whole.add(batch[start : start + _EVENTS_AT_ONCE].events())
            for row in chunk.bad.values():
                whole.add_bad(row.row, f"{row.log} {row.place}: {row.message}")
        return whole.closing(self.now_ms, offered)

    def count(self, log: Log, condition: str) -> int:
        return self._db.execute(f"SELECT count(*) FROM log{log.index} WHERE {condition}").fetchall()[0][0]

    def chunks(
        self, clock_ms: int = 0, wanted: Sequence[str] | None = None, dates_now: bool = True, whole: Container[int] = ()
    ) -> Iterator[Chunk]:
        """Rows in time order, with ties in file order.

        Rows without times come first, and take place at `clock_ms` or when the other logs begin, whichever is later.
        Those that mean now are dated so, if `dates_now`, and an erasure among them comes last. `wanted` has for each
        log an SQL condition. Its rows are given from the time of the first that meets it, or all if it is in `whole`.
        """
        if not self.logs:
            return
        self._db.execute(f"SET memory_limit = '{self._memory_limit}'")
        begin_ms = max(clock_ms, min((log.first_ms for log in self.logs if log.first_ms is not None), default=0))
        selects = (self._select(log, wanted[log.index] if wanted else "true", log.index in whole) for log in self.logs)
        query = " UNION ALL ".join(selects)
        if len(self.logs) > 1 or not self.logs[0].in_order:
            # An order is known to repeat plain purchases only if it follows them.
            with_orders = ", ".join(str(log.index) for log in self.logs if log.has_orders)
            query = f"FROM ({query}) ORDER BY time, {f'log IN ({with_orders}), ' * bool(with_orders)}log, n"
        if sum(log.rows for log in self.logs) > _MANY_ROWS and max(log.most_bytes for log in self.logs) < _NARROW_BYTES:
            query = self._set_aside(query)
        yield from self._run(query, begin_ms, self.now_ms if dates_now else begin_ms)

    def _set_aside(self, query: str) -> str:
        """Moves a long log's rows to disk, in order, since the engine has more use for the memory."""
        with explained("the logs"):
            if "ORDER BY" in query:
                self._db.execute(f"CREATE OR REPLACE TABLE in_order AS {query}")
                query = "FROM in_order"
            self._db.execute(f"SET memory_limit = '{_STREAMING_MB}MiB'")
        return query

    def in_file_order(self, log: Log) -> Iterator[Chunk]:
        return self._run(self._select(log, "true", True), 0, 0)

    def _select(self, log: Log, wanted: str, is_whole: bool) -> str:
        [(first,)] = self._db.execute(f"SELECT min(time) FROM log{log.index} WHERE {is_whole} OR {wanted}").fetchall()
        columns = f"{NARROW_COLUMNS}, {log.index}::INTEGER AS log, CAST({wanted} AS UTINYINT) AS wanted"
        return f"SELECT {columns} FROM log{log.index} WHERE {'false' if first is None else f'time >= {first}'}"

    def _run(self, query: str, timeless_ms: int, current_ms: int) -> Iterator[Chunk]:
        stand_ins = np.array([UNTIMED if log.timed else timeless_ms for log in self.logs])
        size = int(min(CHUNK_ROWS, 1 + CHUNK_BYTES // max(1 + log.row_bytes for log in self.logs)))
        with explained("the logs"):
            for records in self._db.sql(query).to_arrow_reader(size):
                if len(records):
                    yield self._chunk(records, stand_ins, current_ms)

    def _chunk(self, records: pa.RecordBatch, stand_ins: np.ndarray, current_ms: int) -> Chunk:
        origins = np.empty(len(records), ORIGIN)
        for name in ORIGIN.names or ():
            origins[name] = numbers(records[name], ORIGIN[name].str)
        times = np.where(origins["means_now"], current_ms, np.maximum(origins["time"], stand_ins[origins["log"]]))
        wide_rows = numbers(records["wide_row"], "i8")

        def read_wide(index: int) -> tuple[bytes, list[float] | None]:
            return self._wide_rows[origins["log"][index]].read(wide_rows[index])

        rows, faults = to_batch(records, times, self.now_ms, read_wide)
        places = numbers(records["place"], "i8")
        bad = {}
        for index, fault in faults.items():
            log = self.logs[origins["log"][index]]
            bad[index] = BadRow(log.name, f"{log.reading.unit} {places[index]}", *fault)
        return Chunk(origins, rows, bad)

    def _add_source(self, source: Source) -> None:
        with TemporaryDirectory(dir=self._scratch) as copies:
            sheets = source.tables(self._db, Path(copies, "log"), self.options)
            if not sheets:
                self.unread[source.name] = "empty"
            logs = [sheet for sheet, table in sheets.items() if known_headers(table.columns, self.options) > 1]
            for sheet, table in sheets.items():
                name = f"{source.name}, sheet {sheet}" if len(sheets) > 1 else source.name
                if logs and sheet not in logs:
                    self.unread[name] = "not read, since its headers name no fields"
                    continue
                try:
                    self._add(name, source, table)
                except MissingColumnError as error:
                    stem = f"{source.stem}_{sheet}" if len(sheets) > 1 else source.stem
                    raise LogError(f"{error}. {join_advice(stem, self._tables(Path(copies)), self.options)}") from None

    def _add_query(self) -> None:
        with TemporaryDirectory(dir=self._scratch) as copies:
            tables = self._tables(Path(copies))
            query = (self.options.sql or "").casefold()
            self.unread = {name: "not named in --sql" for name in tables if name.casefold() not in query}
            if not tables:
                self.unread = {source.name: "empty" for source in self.sources}
                return
            with explained("--sql"):
                table = query_table(self._db, tables, self.options)
            self._add("--sql", None, table)

    def _tables(self, folder: Path) -> dict[str, Table]:
        """Returns the tables of all the sources, by their names in a query."""
        tables: dict[str, Table] = {}
        for at, source in enumerate(self.sources):
            sheets = source.tables(self._db, folder / f"table{at}", self.options)
            for sheet, table in sheets.items():
                name = f"{source.stem}_{sheet}" if len(sheets) > 1 else source.stem
                if self.options.sql and name.casefold() in map(str.casefold, tables):
                    raise LogError(f"two logs would both be the table {name!r} in --sql; rename one")
                tables[name] = table
        return tables

    def _add(self, name: str, source: Source | None, table: Table) -> None:
        index = len(self.logs)
        latest_ms = min(self.now_ms + MAX_AHEAD_MS, END_MS - 1)
        is_dated = f"time BETWEEN 0 AND {latest_ms}"
        with explained(name):
            reading = load(self._db, table, f"log{index}", self.options, latest_ms)
            [facts] = self._db.execute(f"""
                SELECT count(*), count(*) FILTER ({_IS_ACTION}), min(time) FILTER ({is_dated}),
                    max(time) FILTER ({is_dated}),
                    approx_quantile(time, [0.25, 0.75]) FILTER ({is_dated} AND {_IS_ACTION}),
                    NOT coalesce(bool_or(time < before), false), coalesce(avg(size), 0), coalesce(max(size), 0),
                    coalesce(mode(currency) FILTER (kind IN ({Kind.PURCHASE}, {Kind.ORDER_VERSION})), 0),
                    coalesce(bool_or(kind = {Kind.ORDER_VERSION}), false)
                FROM (SELECT time, kind, currency, lag(time) OVER () AS before, strlen(id) + strlen("user")
                    + strlen(object) + strlen(label) + strlen(detail) + strlen(odd)
                    + {_NUMBER_BYTES} * coalesce(len(vector), 0) AS size FROM log{index})
            """).fetchall()
        self.logs.append(Log(index, name, source, reading, *facts))


def read_ahead(parts: Iterator[Part]) -> Generator[Part, None, None]:
    """Has the next one made in another thread. Close it before the reader."""
    with ThreadPoolExecutor(1, "read") as thread:
        coming = thread.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = thread.submit(next, parts, None)
            yield part


def read_batches(
    sources: Iterable[object],
    options: Input | None = None,
    on_bad: Callable[[BadRow], object] = lambda row: None,
    clock_ms: int = 0,
) -> Iterator[Batch]:
    """The valid events of logs and frames, in time order. `on_bad` is told of every other row."""
    with Reader(sources, options) as reader:
        for chunk in reader.chunks(clock_ms):
            for row in chunk.bad.values():
                on_bad(row)
            if len(batch := chunk.batch):
                yield batch
