"""Each row's type."""

import re

from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.fields import shown
from tiderec.schema.kinds import KINDS
from tiderec.schema.settings import Input
from tiderec.stream.layouts import Layout, plain
from tiderec.stream.logs.nested import opened
from tiderec.stream.logs.table import Column, Table, flag, literal
from tiderec.stream.names import TYPE_HEADERS, type_named

_MOST_WORDS = 1000


def words_of(db: Connection, table: Table, header: str) -> list[str]:
    table = opened(table, [header])
    return usual_words(db, f"({table.sql})", table.columns[header])


def usual_words(db: Connection, rows: str, column: Column) -> list[str]:
    """A column's values, the most common first, but none of our own types left out."""
    is_ours = f"lower(trim(word)) IN ({', '.join(map(literal, KINDS))})"
    usual = f"""SELECT {column.text} AS word FROM {rows} WHERE word <> ''
        GROUP BY 1 ORDER BY {is_ours} DESC, count(*) DESC, 1 LIMIT {_MOST_WORDS}"""
    return [word for (word,) in db.execute(usual).fetchall()]


def type_header(
    db: Connection, table: Table, usual: list[str], likely: list[str], layout: Layout, options: Input
) -> str | None:
    """A column such as `action` holds the type if its values are types. Were it ignored, a view would be a purchase."""
    if len(usual) == 1 and not likely:
        return usual[0]
    words = {header: words_of(db, table, header) for header in usual + likely}
    for header in words:
        if any(type_named(word, options.map, layout) for word in words[header]):
            return header
    for header in [] if usual or options.type or layout.type else likely:
        tells_of_browsing = re.search("view|cart|click", " ".join(words[header]), re.IGNORECASE)
        if len(words[header]) > 1 and (plain(header) in TYPE_HEADERS or tells_of_browsing):
            raise LogError(
                f"its column {shown(header)} tells rows apart as {', '.join(map(shown, words[header][:8]))}, which are "
                f"not event types. {map_advice(words[header])}. If it is about something else, give --column type="
            )
    return usual[0] if usual else None


def map_advice(words: list[str]) -> str:
    flags = " ".join(flag("--map", f"{word[:40]}=TYPE") for word in words[:8])
    return f"Give {flags}, where TYPE is the likes of purchase, view or cart, or skip"


def meanings(db: Connection, column: Column, layout: Layout, options: Input) -> dict[str, str | None]:
    """The type that each value of the column stands for, if any."""
    return {word: type_named(word, options.map, layout) for word in usual_words(db, "cells", column)}


def type_sql(column: Column, named: dict[str, str | None], default: str | None) -> str:
    cases = [f"WHEN {literal(word)} THEN '{kind}'" for word, kind in named.items() if kind and kind != word]
    kind = f"CASE {column.text} {' '.join(cases)} ELSE {column.text} END" if cases else column.text
    return f"coalesce({kind}, {literal(default)})" if default else kind
