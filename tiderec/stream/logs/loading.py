"""Takes one source from cells to a DuckDB table of checked rows."""

import re
from dataclasses import dataclass, field, replace

from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.events import END_MS
from tiderec.schema.kinds import KINDS, Kind
from tiderec.schema.settings import Input
from tiderec.stream.layouts import Layout, plain
from tiderec.stream.logs import times, types, values
from tiderec.stream.logs.checks import NUMBERS, TEXTS, UNKNOWN, Typed, checked_sql
from tiderec.stream.logs.headers import Mapping, map_headers
from tiderec.stream.logs.nested import opened, with_paths
from tiderec.stream.logs.table import CELL, JSON, Column, Table, literal, tally
from tiderec.stream.names import NO_USER, ORDER_FIELDS

_IDS = ("user", "item", "target", "id", "category")
_BLANKS = ("--", "\u2013", "\u2014", "?")  # as people fill in a cell that has no user
_OF_THE_ORDER = ("user", "time", "status", "cancelled")


@dataclass(frozen=True)
class Reading:
    """How a log was understood."""

    mapping: Mapping
    unit: str  # what a row's place counts
    time_format: str | None = None  # if it was worked out from the data
    decimal: str = "."
    types: dict[str, str | None] = field(default_factory=dict)  # what each value of the type column stands for
    skipped: dict[str, int] = field(default_factory=dict)  # rows, by their own word for what they are


def load(db: Connection, table: Table, name: str, options: Input, latest_ms: int) -> Reading:
    """Creates the table `name`, as `checked_sql` describes it."""
    table = with_paths(db, table, options.columns.values())
    mapping = map_headers(db, table, options) if table.columns else Mapping("tick", {}, [])
    columns = _stage(db, table, mapping)
    reading, kind = _with_types(db, Reading(mapping, table.unit), columns, options)
    if why := types.skip_sql(db, kind, columns, mapping.layout):
        counts = f"SELECT {why} AS why, count(*) FROM cells WHERE why IS NOT NULL AND fault IS NULL GROUP BY 1"
        reading = replace(reading, skipped=dict(db.execute(f"{counts} ORDER BY 2 DESC, 1").fetchall()))
        db.execute(f"CREATE OR REPLACE VIEW cells AS FROM staged WHERE {why} IS NULL OR fault IS NOT NULL")
    columns = {field: column for field, column in columns.items() if field == "total" or field not in ORDER_FIELDS}

    if table.delimiter:
        cells = [column.sql for field, column in columns.items() if field in NUMBERS and column.type == CELL]
        reading = replace(reading, decimal=values.decimal_mark(db, "cells", cells, table.delimiter, options))
    converted = {field: _converted(field, column, reading.decimal) for field, column in columns.items()} | {
        "type": kind
    }
    if "time" in columns:
        converted["time"], chosen = times.time_ms(db, "cells", columns["time"], options, mapping.headers["time"][0])
        reading = replace(reading, time_format=chosen)

    db.execute(f"CREATE TABLE {name} AS {checked_sql(_typed(db, table, columns, converted), latest_ms)}")
    if "time" in columns and not tally(db, name, f"time >= 0 AND time < {END_MS}")[0]:
        times.refuse_unread(db, "(FROM cells WHERE fault IS NULL)", columns["time"])
    if table.delimiter and "id" not in options.columns and mapping.headers.get("id", ("",))[0].lower() == "id":
        _refuse_order_ids(db, name)
    db.execute("DROP VIEW cells; DROP VIEW staged; DROP TABLE IF EXISTS parsed")
    return reading


def _converted(field: str, column: Column, decimal: str) -> str:
    if field in NUMBERS:
        return values.number(column, decimal)
    return values.text(column) if field in (*TEXTS, "title", "currency") else column.sql


def _with_types(db: Connection, reading: Reading, columns: dict[str, Column], options: Input) -> tuple[Reading, str]:
    """And SQL for a row's type. A column called `type` may be about something else, and then the default serves."""
    mapping = reading.mapping
    if "type" not in columns:
        return reading, literal(mapping.type)
    named = types.meanings(db, columns["type"], mapping.layout, options)
    if mapping.type and not any(named.values()):
        headers = {field: some for field, some in mapping.headers.items() if field != "type"}
        mapping = replace(mapping, headers=headers, unused=[*mapping.unused, *mapping.headers["type"]])
        return replace(reading, mapping=mapping), literal(mapping.type)
    return replace(reading, types=named), types.type_sql(columns["type"], named, mapping.type)


def _refuse_order_ids(db: Connection, name: str) -> None:
    """Events that share an id count once, which would leave one line of each order."""
    orders = f"""SELECT count(DISTINCT object) AS items FROM {name}
        WHERE id <> '' AND kind = {Kind.PURCHASE} GROUP BY id, "user", time"""
    shared, every = tally(db, f"({orders})", "items > 1", "true")
    if shared * 20 > every:
        raise LogError(
            "purchases of different items share an id, so it seems to be an order's, and only one line of each would "
            "count; give --column id= to take every line"
        )


def _stage(db: Connection, table: Table, mapping: Mapping) -> dict[str, Column]:
    """Makes `cells`: the mapped columns as `raw_FIELD`, NULL where a row has no value. Text is parsed only once."""
    source = opened(table, [header for some in mapping.headers.values() for header in some])
    chosen = {
        field: _first([_present(field, source.columns[header], mapping.layout) for header in some])
        for field, some in mapping.headers.items()
    }
    if "date" in chosen:
        chosen["time"] = times.dated(chosen["time"], chosen.pop("date"))
    if source.line and "id" in chosen and None not in table.columns[mapping.headers["id"][0]].path:
        chosen["id"] = Column(f"{chosen['id'].text} || if({source.line} = '', '', '#' || {source.line})", "VARCHAR")
    if "user" in chosen and plain(mapping.headers.get("title", ("",))[0]) == "name" and not mapping.layout.only:
        chosen["title"] = replace(chosen["title"], sql=f"if({chosen['user'].sql} IS NULL, {chosen['title'].sql}, NULL)")
    cells = "".join(f", {column.sql} AS raw_{field}" for field, column in chosen.items())
    query = _as_layout_means(f"SELECT place, fault {cells} FROM ({source.sql})", set(chosen), table, mapping.layout)
    if table.decoded or source.line:
        db.execute(f"CREATE OR REPLACE TABLE parsed AS {query}")
        query = "FROM parsed"
        if ids := [field for field in _IDS if field in chosen and chosen[field].type == CELL]:
            tidied = ", ".join(f"{values.spreadsheet_id(db, 'parsed', f'raw_{field}')} AS raw_{field}" for field in ids)
            query = f"SELECT * REPLACE ({tidied}) FROM parsed"
    db.execute(f"CREATE OR REPLACE VIEW staged AS {query}; CREATE OR REPLACE VIEW cells AS FROM staged")
    return {field: Column(f"raw_{field}", column.type) for field, column in chosen.items()}


def _as_layout_means(rows: str, fields: set[str], table: Table, layout: Layout) -> str:
    """An order's lines share what only one of them says, and an undirected edge goes both ways."""
    if "order" in fields and (shared := [f"raw_{field}" for field in _OF_THE_ORDER if field in fields]):
        of_order = "if(raw_order IS NOT NULL, max({}) FILTER (fault IS NULL) OVER (PARTITION BY raw_order), NULL)"
        filled = ", ".join(f"coalesce({cell}, {of_order.format(cell)}) AS {cell}" for cell in shared)
        return f"SELECT * REPLACE ({filled}) FROM ({rows}) ORDER BY place"
    if layout.undirected and re.match(layout.undirected, table.banner) and fields >= {"user", "target"}:
        ends = "unnest([raw_user, raw_target]) AS raw_user, unnest([raw_target, raw_user]) AS raw_target"
        return f"SELECT * EXCLUDE (raw_user, raw_target), {ends} FROM ({rows})"
    return rows


def _first(columns: list[Column]) -> Column:
    if len({column.type for column in columns}) > 1:
        columns = [Column(column.json, JSON) for column in columns]
    return Column(f"coalesce({', '.join(column.sql for column in columns)})", columns[0].type)


def _present(field: str, column: Column, layout: Layout) -> Column:
    tests = [f"{column.sql} <> ''"] if column.type == "VARCHAR" else []
    if column.type == CELL and field in NUMBERS:
        tests += [
            f"{column.sql} NOT IN {values.NO_VALUE}",
            *([f"{column.sql} NOT IN {values.NAN}"] * (field == "price")),
        ]
    elif column.type == CELL and (layout.only or field == "title"):
        tests.append(f"{column.sql} NOT IN {values.NO_ID}")
    if column.type in ("FLOAT", "DOUBLE") and field in (*TEXTS, *ORDER_FIELDS, "price"):
        tests.append(f"NOT isnan({column.sql})")
    if field == "user" and (layout.guest or not column.is_number):
        nobodies = (NO_USER, layout.guest or NO_USER, *(_BLANKS if column.type == CELL else ()))
        tests.append(f"{column.text} NOT IN ({', '.join(map(literal, nobodies))})")
    return Column(f"CASE WHEN {' AND '.join(tests)} THEN {column.sql} END", column.type) if tests else column


def _typed(db: Connection, table: Table, columns: dict[str, Column], converted: dict[str, str]) -> Typed:
    fields = {field: columns[field].type if field in columns else "VARCHAR" for field in converted}
    occurring = db.execute(f"SELECT DISTINCT {converted['type']} FROM cells").fetchall()
    kinds = [kind for kind in KINDS if (kind,) in occurring]
    pieces = ["*", *(f"{sql} AS {field}_" for field, sql in converted.items()), "row_number() OVER () AS n"]
    if "type" not in columns:
        pieces.append("NULL AS raw_type")
    sql = f"SELECT {', '.join(pieces)} FROM cells"

    kind = f"CASE type_ {' '.join(f'WHEN {literal(k)} THEN {KINDS[k]}' for k in kinds or KINDS)} ELSE {UNKNOWN} END"
    pieces = ["*" if "time" not in fields else f"* REPLACE ({_in_range('time_')} AS time_)", f"{kind} AS kind"]
    if "total" in fields:
        fields["price"] = fields.pop("total")
        per_unit = "total_ / coalesce(quantity_, 1)" if "quantity" in fields else "total_"
        pieces += [f"{per_unit} AS price_", "raw_total AS raw_price"]
    return Typed(f"SELECT {', '.join(pieces)} FROM ({sql})", fields, kinds, table.decoded, bool(table.delimiter))


def _in_range(time: str) -> str:
    return f"CASE WHEN {time} >= 0 AND {time} < {END_MS} THEN {time} END"
