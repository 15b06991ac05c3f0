"""A source as DuckDB sees it, before anything is known of its meaning."""

import re
import shlex
from dataclasses import dataclass

from duckdb import DuckDBPyConnection as Connection

from tiderec.schema.events import MAX_EVENT_BYTES
from tiderec.schema.fields import MAX_TEXT
from tiderec.stream.names import Path

MAX_COLUMNS = 2000
CELL = "CELL"  # the type of a CSV cell: text as a person or a spreadsheet may have written it
JSON = "JSON"  # the text of a JSON value

# Unicode keeps these characters for a program's own use.
UNDECODED = "\ufdd0"  # stands for bytes in the wrong encoding
OVERLONG = "\ufdd1"  # stands for a line past the limit

_WHOLE_TYPES = {sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")}


@dataclass(frozen=True)
class Column:
    sql: str
    type: str  # CELL, or DuckDB's name
    path: Path = ()  # into the table's `object`; such a column has no SQL until it is `opened`

    @property
    def text(self) -> str:
        if self.type != JSON:
            return f"CAST({self.sql} AS VARCHAR)"
        string = f"if(contains({self.sql}, '\\'), {self.sql} ->> '$', {self.sql}[2:-2])"
        return f"if(starts_with({self.sql}, '\"'), {string}, {self.sql})"

    @property
    def json(self) -> str:
        if self.type == "BLOB":  # in a list if it is not UTF-8, so that it cannot pass for text
            listed = f"if({self.sql} IS NULL, NULL, to_json([{self.sql}]))"
            return f"CAST(coalesce(to_json(try(decode({self.sql}))), {listed}) AS VARCHAR)"
        return self.sql if self.type == JSON else f"CAST(to_json({self.sql}) AS VARCHAR)"

    @property
    def is_whole(self) -> bool:
        return self.type in _WHOLE_TYPES

    @property
    def is_number(self) -> bool:
        return self.is_whole or self.type in ("FLOAT", "DOUBLE") or (self.type[:7], self.type[-1]) == ("DECIMAL", ")")


@dataclass(frozen=True)
class Table:
    sql: str  # a query in file order; beside the columns it has `place`, counted from 1
    columns: dict[str, Column]  # by header, or by number from "1" if there is no header
    unit: str = "row"  # what `place` counts
    fault: str = "NULL"  # SQL: for a row that cannot be split into cells, JSON with a reason, a message and the row
    decoded: bool = False  # whether it was text, and so may hold UNDECODED
    headless: bool = False
    likely_type: str | None = None  # what the layout of a file without a header suggests
    delimiter: str | None = None
    banner: str = ""  # its first line, if that is a comment
    nests: bool = False  # whether there are objects within its `object`
    line: str | None = None  # SQL


def typed_table(db: Connection, relation: str) -> Table:
    """Makes a table of a Parquet file or a frame, whose columns have types."""
    described = db.execute(f"DESCRIBE FROM {relation}").fetchall()
    columns = {header: Column(f"c{i}", kind) for i, (header, kind, *_) in enumerate(described)}
    names = ", ".join(f"c{i}" for i in range(len(described)))
    return Table(f"SELECT row_number() OVER () AS place, * FROM {relation} AS source({names})", columns)


def literal(text: object) -> str:
    """Text as an SQL constant. Bound parameters would make DuckDB import pandas, which costs more than most logs."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def quoted(name: str) -> str:
    """The name of a table or a column, as a query must write it."""
    return (
        name if re.fullmatch("[a-z0-9]+(_[a-z0-9]+)+", name) and name[0] > "9" else '"' + name.replace('"', '""') + '"'
    )


def flag(option: str, value: str) -> str:
    """Returns an option and its value, quoted so that advice can be pasted into a shell."""
    return f"{option} {shlex.quote(value)}"


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def fault(condition: str, reason: str, message: str, row: str) -> str:
    """SQL for `Table.fault` in a text file, whose first cell is `c0`. `condition` and `row` are SQL too."""
    overlong = f"json_object('reason', 'too_long', 'message', 'the line has over {MAX_EVENT_BYTES:,} bytes', 'row', '')"
    other = f"json_object('reason', '{reason}', 'message', '{message}', 'row', left({row}, {MAX_TEXT}))"
    return f"CASE WHEN c0 = '{OVERLONG}' THEN {overlong} WHEN {condition} THEN {other} END"


def tally(db: Connection, table: str, *conditions: str) -> tuple[int, ...]:
    """How many rows meet each condition."""
    counts = ", ".join(f"count(*) FILTER ({condition})" for condition in conditions)
    return tuple(db.execute(f"SELECT {counts} FROM {table}").fetchall()[0])


def example(db: Connection, table: str, text: str, condition: str) -> str:
    """The first value that meets a condition, and its place, for a message."""
    found = f"SELECT left({text}, 40), place FROM {table} WHERE {condition} ORDER BY place LIMIT 1"
    return "{!r} in row {}".format(*db.execute(found).fetchall()[0])
