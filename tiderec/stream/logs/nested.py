"""Reaches into JSON and structs: `a.b` is a column, and a list on the way to one gives a row for each element."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import msgspec
from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.stream.layouts import Layout
from tiderec.stream.logs.table import CELL, JSON, MAX_COLUMNS, Column, Table, literal
from tiderec.stream.names import Path, dotted, find, home_of, paths

SHALLOW = "NOT regexp_matches(object, '[\\[{]{200}')"  # DuckDB works out a structure by recursion
_MOST_SHAPES = 1000


def with_paths(db: Connection, table: Table, wanted: Iterable[str]) -> Table:
    """Adds the nested columns. A text column is taken for JSON only if one of the `wanted` headers leads into it."""
    if not any(column.path for column in table.columns.values()):
        heads = {header.partition(".")[0] for header in wanted if header not in table.columns}
        inner = [
            f"{literal(header)}, TRY_CAST({column.sql} AS JSON)"
            for header, column in table.columns.items()
            if column.type.startswith("STRUCT") or (header in heads and column.type in (CELL, "VARCHAR", JSON))
        ]
        if not inner:
            return table
        table = replace(table, sql=f"SELECT *, json_object({', '.join(inner)}) AS object FROM ({table.sql})")
    elif not table.nests:
        return table
    columns = dict(table.columns)
    for path in _usual_paths(db, table)[:MAX_COLUMNS]:
        columns.setdefault(dotted(path), Column("", JSON, path))
    return replace(table, columns=columns)


def with_computed(table: Table, layout: Layout) -> tuple[Table, Layout]:
    """Adds the columns that a layout works out from the others."""
    if not layout.computed:
        return table, layout
    source = opened(table, [header for header, column in table.columns.items() if len(column.path) == 1])

    def cell(placeholder: re.Match) -> str:
        headers = [header for one in placeholder[2].split("|") if (header := find(one, table.columns))]
        if placeholder[1]:
            return str(bool(headers))
        return f"nullif({source.columns[headers[0]].text}, '')" if headers else "NULL::VARCHAR"

    group = layout.computed.get("group", f"{{{layout.columns.get('group')}}}")
    cells = "".join(f", CAST({sql} AS VARCHAR) AS computed_{field}" for field, sql in layout.computed.items())
    window = f"""PARTITION BY coalesce({group}, '#' || place) ORDER BY place
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"""
    cells, window = (re.sub(r"\{(\??)([^}]+)\}", cell, sql) for sql in (cells, window))
    rows = f"SELECT * RENAME (fault AS broken) {cells} FROM ({source.sql}) WINDOW product AS ({window}) ORDER BY place"
    headers = {field: f"({field} as computed)" for field in layout.computed}
    columns = {header: column for header, column in source.columns.items() if not column.path}
    columns |= {header: Column(f"nullif(computed_{field}, '')", CELL) for field, header in headers.items()}
    table = replace(source, sql=rows, columns=columns, fault="broken")
    return table, msgspec.structs.replace(layout, columns=layout.columns | headers)


def _usual_paths(db: Connection, table: Table) -> list[Path]:
    """An object where most rows have a plain value is a bad value, and has no columns."""
    shapes = f"""SELECT json_structure(object) AS shape, count(*) FROM ({table.sql})
        WHERE {SHALLOW} AND strlen(shape) < 100000 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {_MOST_SHAPES}"""
    found = dict[Path, None]()
    lead = Counter[str | None]()  # by key: rows with objects, less those with plain values
    for text, rows in db.execute(shapes).fetchall():
        with suppress(RecursionError):
            shape = json.loads(text)
            inner = [path for path in paths(shape) if len(path) > 1]
            found |= dict.fromkeys(inner)
            lead.update(dict.fromkeys((path[0] for path in inner), rows))
            lead.subtract({key: rows for key, kind in shape.items() if isinstance(kind, str) and kind != "NULL"})
    return [path for path in found if lead[path[0]] > 0]


def opened(table: Table, headers: Iterable[str]) -> Table:
    """A table in which these columns have SQL. If a list was opened, `line` tells the rows of one place apart."""
    wanted = {header: path for header in headers if (path := table.columns[header].path)}
    lists = sorted({path[: at + 1] for path in wanted.values() for at, key in enumerate(path) if key is None}, key=len)
    for outer, inner in pairwise(lists):
        if inner[: len(outer)] != outer:
            raise LogError(f"its columns lie in two lists, {dotted(outer)} and {dotted(inner)}; unnest one with --sql")
    sql = f"SELECT *, CAST({table.fault} AS VARCHAR) AS fault FROM ({table.sql})"
    columns = dict(table.columns)
    if not wanted:
        return replace(table, sql=sql, fault="fault")
    for depth, (home, below) in enumerate(zip([(), *lists], [*lists, None], strict=True)):
        here = {header: path for header, path in wanted.items() if home_of(path) == home}
        pointers = [_pointer(path[len(home) :]) for path in (*here.values(), *([below[:-1]] if below else []))]
        sql = f"SELECT * EXCLUDE (object), json_extract(object, [{', '.join(pointers)}]) AS found FROM ({sql})"
        picked = ["* EXCLUDE (found)"]
        for at, header in enumerate(here, 1):
            columns[header] = Column(f"j{depth}_{at}", JSON)
            picked.append(f"nullif(nullif(CAST(found[{at}] AS VARCHAR), 'null'), '\"\"') AS {columns[header].sql}")
        if below:
            lines = "CASE WHEN starts_with(found[-1], '[{') THEN CAST(found[-1] AS JSON[]) END"
            picked += [
                f"unnest(coalesce({lines}, [NULL])) AS object",
                f"generate_subscripts({lines}, 1) AS line{depth}",
            ]
        sql = f"SELECT {', '.join(picked)} FROM ({sql})"
    line = f"concat_ws('.', {', '.join(f'line{depth}' for depth in range(len(lists)))})" if lists else None
    return replace(table, sql=sql, columns=columns, fault="fault", line=line)


def _pointer(path: Path) -> str:
    return literal("".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path))
