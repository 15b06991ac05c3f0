"""`--sql`: the logs as tables, and the rows that a query makes of them."""

import re
from dataclasses import replace

import duckdb
from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.settings import Input
from tiderec.stream.layouts import NO_LAYOUT, plain
from tiderec.stream.logs.headers import matched
from tiderec.stream.logs.nested import SHALLOW
from tiderec.stream.logs.table import CELL, JSON, Column, Table, flag, literal, matches, quoted, tally, typed_table
from tiderec.stream.names import LINE_FIELDS

# Text gets a type only if it is plainly written as one, so `007` and `01/02/2024` stay as they are.
_PATTERNS = {
    "BIGINT": r"0|-?[1-9][0-9]{0,17}",
    "DOUBLE": r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?",
    "DATE": r"[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "TIMESTAMP": r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:.]+)?",
}
_ORDERS = "order|invoice|transaction|basket|receipt|cart|sale"


def query_table(db: Connection, tables: dict[str, Table], options: Input) -> Table:
    """Rows that could not be split are not shown to the query. They follow its result, to be set aside."""
    db.execute("CREATE SCHEMA given")
    for name, table in tables.items():
        db.execute(f"CREATE TABLE given.{quoted(name)} AS {_for_query(db, table, options)}")
    try:
        statements = db.extract_statements(options.sql or "")
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise LogError("it takes one SELECT statement")
        [(threads,)] = db.execute("SELECT current_setting('threads')").fetchall()
        db.execute("SET search_path = 'given'; SET threads = 1")  # so that the rows come in the same order each time
        db.execute(f"CREATE TABLE main.answer AS {statements[0].query}")
        db.execute(f"RESET search_path; SET threads = {threads}; DROP SCHEMA given CASCADE")
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        cause = str(error).partition("\n\nLINE")[0].replace("\n", " ")
        raise LogError(f"{cause.rstrip('.')}. The tables are {', '.join(map(quoted, tables))}") from None
    answer = typed_table(db, "answer")
    delimiter = next((table.delimiter for table in tables.values() if table.delimiter), None)
    columns = dict(answer.columns)
    for header, column in columns.items():
        if column.type == JSON:
            columns[header] = Column(f"nullif(nullif(CAST({column.sql} AS VARCHAR), 'null'), '\"\"')", JSON)
        elif delimiter and column.type == "VARCHAR":
            columns[header] = Column(f"nullif({column.sql}, '')", CELL)
    rows = [f"SELECT *, CAST(NULL AS VARCHAR) AS broken FROM ({answer.sql})"]
    for name, table in tables.items():
        if table.decoded:
            said = f"json_object('message', {literal(f'in {name}, ')} || (fault ->> 'message'))"
            faults = f"SELECT place, {table.fault} AS fault FROM ({table.sql})"
            rows.append(
                f"SELECT place, json_merge_patch(fault, {said}) AS broken FROM ({faults}) WHERE fault IS NOT NULL"
            )
    sql = " UNION ALL BY NAME ".join(rows)
    decoded = any(table.decoded for table in tables.values())
    return replace(answer, sql=sql, columns=columns, fault="broken", decoded=decoded, delimiter=delimiter)


def _for_query(db: Connection, table: Table, options: Input) -> str:
    rows = f"(FROM ({table.sql}) WHERE {table.fault} IS NULL)"
    if any(column.path for column in table.columns.values()):
        [(shape,)] = db.execute(f"SELECT json_group_structure(object::JSON) FROM {rows} WHERE {SHALLOW}").fetchall()
        return f"SELECT unnest(json_transform(object, {literal(shape)})) FROM {rows}"
    cells = []
    if table.delimiter:
        db.execute(f"CREATE OR REPLACE TABLE parsed AS FROM {rows}")
        rows = "parsed"
    for header, column in table.columns.items():
        kind = (
            _plain_type(db, column.sql, table.delimiter == ";" or options.decimal == ",")
            if column.type == CELL
            else None
        )
        cells.append(f"{f'CAST({column.sql} AS {kind})' if kind else column.sql} AS {quoted(header)}")
    return f"SELECT {', '.join(cells)} FROM {rows}"


def _plain_type(db: Connection, cell: str, point_is_unsure: bool) -> str | None:
    patterns = {kind: pattern for kind, pattern in _PATTERNS.items() if kind != "DOUBLE" or not point_is_unsure}
    fits = (
        f"{matches(cell, pattern)} AND TRY_CAST({cell} AS {kind}) IS NOT NULL" for kind, pattern in patterns.items()
    )
    filled, *counts = tally(db, "parsed", f"{cell} IS NOT NULL", *fits)
    return next((kind for kind, count in zip(patterns, counts, strict=True) if count == filled > 0), None)


def join_advice(name: str, tables: dict[str, Table], options: Input) -> str:
    """Suggests a query that joins orders to their lines, for a log that lacks a field."""
    fields = {name: _fields(table, options) for name, table in tables.items()}
    orders = [name for name in tables if "user" in fields[name] and "item" not in fields[name]]
    lines = [name for name in tables if "item" in fields[name] and "user" not in fields[name]]
    for order, line in ((order, line) for order in orders for line in lines if name in (order, line)):
        if key := _key(tables[order], tables[line]):
            picked = {field: f"o.{quoted(h)}" for field, h in fields[order].items() if field not in LINE_FIELDS}
            picked |= {field: f"l.{quoted(h)}" for field, h in fields[line].items() if field in LINE_FIELDS}
            named = [f"{cell} AS {quoted(options.columns.get(field) or field)}" for field, cell in picked.items()]
            if not picked.keys() & {"time", "date"}:  # the next run then asks which of these it is
                named += [f"o.{quoted(h)}" for h in tables[order].columns if h not in fields[order].values()]
            cells = ", ".join(named)
            join = f"{quoted(order)} o JOIN {quoted(line)} l ON o.{quoted(key[0])} = l.{quoted(key[1])}"
            return f"To join {order} to {line}, give {flag('--sql', f'SELECT {cells} FROM {join}')}"
    return (
        "If it is in another file, name both and join them, as in "
        f"{flag('--sql', f'SELECT * FROM {quoted(name)} JOIN OTHER USING (KEY)')}"
    )


def _fields(table: Table, options: Input) -> dict[str, str]:
    found = matched(table, options.columns, NO_LAYOUT)
    headers = {field: ranks[0][0] for field, ranks in found.usual.items()} | {f: h[0] for f, h in found.named.items()}
    if "item" in found.usual and len(codes := found.usual["item"][0]) > 1 and plain(codes[0]) == "itemid":
        headers["item"] = codes[1]  # in a table of lines, that is the line's own key
    return {field: header for field, header in headers.items() if field not in ("id", "type", "updated")}


def _key(orders: Table, lines: Table) -> tuple[str, str] | None:
    """The column of each that holds the order's number."""
    ours = {plain(header): header for header in orders.columns}
    for header in lines.columns:
        key = ours.get(plain(header)) or ours.get("id") or ours.get("entityid")
        if key and re.fullmatch(f"({_ORDERS})(id|no|number|key|ref)?", plain(header)):
            return key, header
    return None
