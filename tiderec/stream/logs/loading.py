"""Takes one source from cells to a DuckDB table of checked rows."""

import re
from dataclasses import dataclass, field, replace

import msgspec
from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.fields import RANGES
from tiderec.schema.kinds import KINDS, Kind
from tiderec.schema.settings import Input
from tiderec.schema.times import END_MS
from tiderec.stream.layouts import Layout, plain, recognise
from tiderec.stream.logs import times, types, values
from tiderec.stream.logs.checks import NUMBERS, TEXTS, UNKNOWN, Typed, checked_sql
from tiderec.stream.logs.headers import Mapping, map_headers
from tiderec.stream.logs.nested import opened, with_computed, with_paths
from tiderec.stream.logs.orders import Lines, regroup
from tiderec.stream.logs.table import CELL, JSON, Column, Table, example, literal, tally
from tiderec.stream.names import NO_USER, ORDER_FIELDS, SUMMED, has_whole_orders

_IDS = ("user", "item", "target", "id", "category")
_BLANKS = ("--", "\u2013", "\u2014", "?")  # as people fill in a cell that has no user
_OF_THE_ORDER = ("user", "time", "status", "cancelled", "currency")
_NO_EVENT_HAS = {*ORDER_FIELDS, "visitor"} - {"order", "updated"}
_says_utc = re.compile(r"((?i:(\b|_)(gmt|utc))|[a-z](Gmt|Utc|GMT|UTC))\)?$").search


@dataclass(frozen=True)
class Reading:
    """How a log was understood."""

    mapping: Mapping
    unit: str  # what a row's place counts
    time_format: str | None = None  # if it was worked out from the data
    decimal: str = "."
    types: dict[str, str | None] = field(default_factory=dict)  # what each value of the type column stands for
    skipped: dict[str, int] = field(default_factory=dict)  # rows, by their own word for what they are
    unpriced: tuple[int, str] | None = None  # how many items' prices could not be read, and the first of them


def load(db: Connection, table: Table, name: str, options: Input, latest_ms: int) -> Reading:
    """Creates the table `name`, as `checked_sql` describes it."""
    table = with_paths(db, table, options.columns.values())
    table, layout = with_computed(table, recognise(table.columns, table.banner))
    mapping = map_headers(db, table, layout, options) if table.columns else Mapping("tick", {}, [])
    time_header = mapping.headers.get("time", ("",))[0]
    if layout.utc or _says_utc(time_header):
        options = msgspec.structs.replace(options, timezone="UTC")
    db.execute(f"SET TimeZone = {literal(times.zone_named(options.timezone))}")
    columns = _stage(db, table, mapping)
    reading, kind = _with_types(db, Reading(mapping, table.unit), columns, options)
    if table.delimiter:
        cells = [column.sql for field, column in columns.items() if field in NUMBERS and column.type == CELL]
        reading = replace(reading, decimal=values.decimal_mark(db, "cells", cells, table.delimiter, options))

    paths = {field: table.columns[some[0]].path for field, some in reading.mapping.headers.items()}
    lines = Lines(kind, columns, layout, reading.decimal, has_whole_orders(paths, options.columns, layout))
    why = f"if(fault IS NULL, coalesce({lines.skipped()}, {lines.void(db)}), NULL)"
    reading = _skip_rows(db, reading, lines, why)
    if "price" in columns and "item" in (mapping.type, *reading.types.values()):
        reading = _drop_unread_prices(db, reading, kind, columns["price"])
    converted = lines.as_paid({field: _converted(field, column, reading.decimal) for field, column in columns.items()})
    converted = {field: sql for field, sql in converted.items() if field not in _NO_EVENT_HAS} | {"type": kind}
    if "time" in columns:
        converted["time"], chosen = times.time_ms(db, "cells", columns["time"], options, time_header)
        reading = replace(reading, time_format=chosen)

    typed = _typed(db, table, columns, converted)
    if table.delimiter and "id" not in options.columns and mapping.headers.get("id", ("",))[0].lower() == "id":
        _refuse_order_ids(db, typed)
    is_regrouped = lines.are_versions or "visitor" in columns
    carried = lines.carried(why, None in paths.get("item", ()), latest_ms) if is_regrouped else ""
    db.execute(f"CREATE TABLE {name} AS {checked_sql(typed, latest_ms, carried)}")
    if is_regrouped:
        regroup(db, name)
    if "time" in columns and not tally(db, name, f"time >= 0 AND time < {END_MS}")[0]:
        times.refuse_unread(db, f"(FROM cells WHERE fault IS NULL AND {why} IS NULL)", columns["time"])
    db.execute("DROP VIEW cells; DROP VIEW IF EXISTS needed; DROP VIEW staged; DROP TABLE IF EXISTS parsed")
    return reading


def _skip_rows(db: Connection, reading: Reading, lines: Lines, why: str) -> Reading:
    """Counts the rows that are no events, and keeps only those of them that an order or a merge needs."""
    counts = f"SELECT {why} AS why, count(*) FILTER ({lines.visitor} IS NULL) FROM cells WHERE why IS NOT NULL"
    skipped = db.execute(f"{counts} GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()
    is_needed = f"{why} IS NULL OR {lines.visitor} IS NOT NULL OR {lines.are_versions} AND {lines.skipped()} IS NULL"
    db.execute(f"CREATE OR REPLACE VIEW needed AS FROM staged WHERE {is_needed if skipped else 'true'}")
    db.execute("CREATE OR REPLACE VIEW cells AS FROM needed")
    return replace(reading, skipped={word: count for word, count in skipped if count})


def _drop_unread_prices(db: Connection, reading: Reading, kind: str, price: Column) -> Reading:
    """Drops the prices of items that cannot be read.

    An item's other facts count without its price, above all whether it is available.
    """
    cell = Column(f"trim({price.text})", "VARCHAR") if price.type in (JSON, "VARCHAR") else price
    is_read = f"coalesce({values.number(cell, reading.decimal)} BETWEEN 0 AND {RANGES['price'][1]}, false)"
    is_unread = f"fault IS NULL AND {kind} = 'item' AND raw_price IS NOT NULL AND NOT {is_read}"
    if not (count := tally(db, "needed", is_unread)[0]):
        return reading
    db.execute(
        f"CREATE OR REPLACE VIEW cells AS SELECT * REPLACE (if({is_unread}, NULL, raw_price) AS raw_price) FROM needed"
    )
    return replace(reading, unpriced=(count, example(db, "needed", price.text, is_unread)))


def _converted(field: str, column: Column, decimal: str) -> str:
    if field in NUMBERS:
        return values.number(column, decimal)
    return values.text(column) if field in (*TEXTS, "title", "currency") else column.sql


def _with_types(db: Connection, reading: Reading, columns: dict[str, Column], options: Input) -> tuple[Reading, str]:
    """Returns the reading, and SQL for a row's type.

    A column called `type` may be about something else, and then the default serves.
    """
    mapping = reading.mapping
    if "type" not in columns:
        return reading, literal(mapping.type)
    named = types.meanings(db, columns["type"], mapping.layout, options)
    if mapping.type and not any(named.values()):
        headers = {field: some for field, some in mapping.headers.items() if field != "type"}
        mapping = replace(mapping, headers=headers, unused=[*mapping.unused, *mapping.headers["type"]])
        return replace(reading, mapping=mapping), literal(mapping.type)
    return replace(reading, types=named), types.type_sql(columns["type"], named, mapping.type)


def _refuse_order_ids(db: Connection, typed: Typed) -> None:
    """Events that share an id count once, which would leave one line of each order."""
    if "item" not in typed.fields or "id" not in typed.fields:
        return
    basket = ", ".join(f"{field}_" for field in ("id", "user", "time") if field in typed.fields)
    orders = f"""SELECT count(DISTINCT item_) AS items FROM ({typed.sql})
        WHERE id_ <> '' AND kind = {Kind.PURCHASE} GROUP BY {basket}"""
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
        field: _first([_present(field, _cell(source, header), mapping.layout) for header in some])
        for field, some in mapping.headers.items()
    }
    if "change" in chosen:
        chosen |= {field: times.of_epoch_days(chosen[field]) for field in ("time", "date") if field in chosen}
    if "date" in chosen:
        chosen["time"] = times.dated(chosen["time"], chosen.pop("date"))
    if source.line and "id" in chosen and None not in table.columns[mapping.headers["id"][0]].path:
        chosen["id"] = Column(f"{chosen['id'].text} || if({source.line} = '', '', '#' || {source.line})", "VARCHAR")
    if "user" in chosen and plain(mapping.headers.get("title", ("",))[0]) == "name" and not mapping.layout.only:
        chosen["title"] = replace(chosen["title"], sql=f"if({chosen['user'].sql} IS NULL, {chosen['title'].sql}, NULL)")
    cells = "".join(f", {column.sql} AS raw_{field}" for field, column in chosen.items())
    query = f"SELECT place, fault, {source.line or literal('')} AS within {cells} FROM ({source.sql})"
    query = _as_layout_means(query, set(chosen), table, mapping.layout)
    if table.decoded or source.line:
        db.execute(f"CREATE OR REPLACE TABLE parsed AS {query}")
        query = "FROM parsed"
        if ids := [field for field in _IDS if field in chosen and chosen[field].type == CELL]:
            tidied = ", ".join(f"{values.spreadsheet_id(db, 'parsed', f'raw_{field}')} AS raw_{field}" for field in ids)
            query = f"SELECT * REPLACE ({tidied}) FROM parsed"
    columns = {field: Column(f"raw_{field}", column.type) for field, column in chosen.items()}
    query = _with_currency(db, query, columns)
    db.execute(f"CREATE OR REPLACE VIEW staged AS {query}; CREATE OR REPLACE VIEW cells AS FROM staged")
    return columns


def _cell(table: Table, header: str) -> Column:
    column = table.columns[header]
    if header.endswith(SUMMED):
        return Column(f"CAST(list_sum(TRY_CAST(({column.sql} ->> '$[*].amount') AS DOUBLE[])) AS VARCHAR)", JSON)
    return column


def _with_currency(db: Connection, rows: str, columns: dict[str, Column]) -> str:
    """Takes a code such as that of `12.00 EUR` out of the price, and adds it to the rows and to `columns`."""
    field = "price" if "price" in columns else "total"
    if field not in columns or columns[field].is_number:
        return rows
    if not (parts := values.split_currency(db, f"({rows})", columns[field].text)):
        return rows
    given = columns["currency"].text if "currency" in columns else "NULL"
    others = f"* EXCLUDE (raw_{field}{', raw_currency' * ('currency' in columns)})"
    columns[field] = Column(f"raw_{field}", CELL if columns[field].type == CELL else "VARCHAR")
    columns["currency"] = Column("raw_currency", "VARCHAR")
    return f"SELECT {others}, {parts[0]} AS raw_{field}, coalesce({parts[1]}, {given}) AS raw_currency FROM ({rows})"


def _as_layout_means(rows: str, fields: set[str], table: Table, layout: Layout) -> str:
    """An order's lines share what only one of them says, and an undirected edge goes both ways."""
    is_flat_export = layout.whole_orders and not table.nests
    if (
        is_flat_export
        and "order" in fields
        and (shared := [f"raw_{field}" for field in _OF_THE_ORDER if field in fields])
    ):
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
            f"({column.sql} NOT IN {values.NO_VALUE} OR {column.sql} = '#N/A' AND {field == 'quantity'})",
            *([f"{column.sql} NOT IN {values.NAN}"] * (field == "price")),
        ]
    elif column.type == CELL and (layout.only or field in ("title", "group", "order", "line")):
        tests.append(f"{column.sql} NOT IN {values.NO_ID}")
    if column.type in ("FLOAT", "DOUBLE") and field in (*TEXTS, *ORDER_FIELDS, "price"):
        tests.append(f"NOT isnan({column.sql})")
    if field == "user" and (layout.guest or not column.is_number):
        nobodies = (NO_USER, layout.guest or NO_USER, *(_BLANKS if column.type == CELL else ()))
        tests.append(f"{column.text} NOT IN ({', '.join(map(literal, nobodies))})")
    return Column(f"CASE WHEN {' AND '.join(tests)} THEN {column.sql} END", column.type) if tests else column


def _typed(db: Connection, table: Table, columns: dict[str, Column], converted: dict[str, str]) -> Typed:
    columns = {"price": columns["total"], **columns} if "total" in columns else columns
    fields = {field: columns[field].type if field in columns else "VARCHAR" for field in converted}
    occurring = db.execute(f"SELECT DISTINCT {converted['type']} FROM cells").fetchall()
    kinds = [kind for kind in KINDS if (kind,) in occurring]
    pieces = ["*", *(f"{sql} AS {field}_" for field, sql in converted.items()), "row_number() OVER () AS n"]
    if "type" not in columns:
        pieces.append("NULL AS raw_type")
    if "total" in columns:
        pieces.append("raw_total AS raw_price")
    sql = f"SELECT {', '.join(pieces)} FROM cells"

    kind = f"CASE type_ {' '.join(f'WHEN {literal(k)} THEN {KINDS[k]}' for k in kinds or KINDS)} ELSE {UNKNOWN} END"
    pieces = ["*" if "time" not in fields else f"* REPLACE ({_in_range('time_')} AS time_)", f"{kind} AS kind"]
    return Typed(f"SELECT {', '.join(pieces)} FROM ({sql})", fields, kinds, table.decoded, bool(table.delimiter))


def _in_range(time: str) -> str:
    return f"CASE WHEN {time} >= 0 AND {time} < {END_MS} THEN {time} END"
