"""Decides which column holds which field, and what type of event the rows are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.events import SCHEMA
from tiderec.schema.fields import shown
from tiderec.schema.kinds import KINDS, Role
from tiderec.schema.settings import Input
from tiderec.stream.layouts import NO_LAYOUT, Layout, plain
from tiderec.stream.logs import evidence, headless
from tiderec.stream.logs.table import Table, flag
from tiderec.stream.logs.types import type_header
from tiderec.stream.names import NAMES, Match, fields_of, find, has_changing_lines, has_whole_orders, match

_FIELDS_BY_NAME = {name: field for field, ranks in reversed(NAMES.items()) for rank in ranks for name in rank}
_SIGNS = {
    "trust": {"target", "value"},
    "follow": {"target"},
    "tag": {"tag"},
    "rating": {"value"},
    "search": {"query"},
    "visit": {"count"},
}
_OF_CATALOGUES = {"title", "price", "category", "available", "tags", "vector", "group", "attributes"}


@dataclass(frozen=True)
class Mapping:
    type: str | None  # for rows that name none
    headers: dict[str, tuple[str, ...]]  # by field; a row's value is the first that it has of these
    unused: list[str]
    layout: Layout = NO_LAYOUT


class MissingColumnError(LogError):
    """A log lacks a column, which another log may have."""


def known_headers(cells: Iterable[str], options: Input) -> int:
    """How many fields these cells would name, were they a header."""
    names = set(map(plain, cells))
    given = {plain(header) for header in options.columns.values() if header and not header.isdecimal()}
    return len(names & given) + len({_FIELDS_BY_NAME[name] for name in names - given if name in _FIELDS_BY_NAME})


def matched(table: Table, columns: dict[str, str], layout: Layout) -> Match:
    return match({header: column.path or (header,) for header, column in table.columns.items()}, columns, layout)


def map_headers(db: Connection, table: Table, layout: Layout, options: Input) -> Mapping:
    kind = options.type or layout.type
    columns = options.columns
    for header in columns.values():
        if header and not find(header, table.columns):
            numbers = " It has no header, so its columns go by number." if table.headless else ""
            raise LogError(f"--column names {shown(header)}, which is not among {_listed(table)}.{numbers}")
    if table.headless and not layout.name and not any(columns.values()):
        kind = kind or table.likely_type
        columns = headless.by_position(db, table, kind, options) | columns
    found = matched(table, columns, layout)
    named = dict(found.named)
    usual = evidence.without_empty(db, table, found.usual)
    if "type" not in named.keys() | columns.keys():
        typed = [header for rank in usual.pop("type", []) for header in rank]
        likely = [header for header in found.maybe_types if header not in columns.values()]
        if chosen := type_header(db, table, typed, likely, layout, options):
            named["type"] = (chosen,)
    if usual.get("title", [[""]])[0][0] in usual.get("item", [[]])[0]:
        del usual["title"]
    if "type" not in named:
        fields = named.keys() | usual.keys()
        kind = kind or _infer_type({"time" if field == "date" else field for field in fields})
        if kind == "item" and "item" not in fields and "id" in usual:
            usual["item"] = usual.pop("id")
        named = {field: some for field, some in named.items() if field in fields_of(kind)}
        usual = {field: ranks for field, ranks in usual.items() if field in fields_of(kind)}
        for field in SCHEMA[kind][0]:
            if field not in named.keys() | usual.keys():
                raise _missing(table, field, kind, set(named) | set(usual))
    headers = _settled(db, table, Match(named, usual, []), kind, columns)
    paths = {field: table.columns[some[0]].path for field, some in headers.items()}
    is_versioned = "time" in headers and (has_changing_lines(headers) or has_whole_orders(paths, columns, layout))
    if not is_versioned and "lines" not in headers:
        headers = {field: some for field, some in headers.items() if field not in ("order", "line", "updated")}
    used = {header for some in headers.values() for header in some}
    holders = {column.path[0] for column in table.columns.values() if len(column.path) > 1}
    unused = [header for header in table.columns if header not in used | holders]
    unknown = [header for header in unused if _FIELDS_BY_NAME.get(plain(header)) not in headers]
    if unknown and kind == "purchase" and "type" not in headers.keys() | columns.keys() and not layout.only:
        _refuse_if_browsing(db, table, unknown)
    if unknown and "time" not in headers.keys() | columns.keys() and not (kind and KINDS[kind].role is not Role.ACTION):
        _refuse_if_timed(db, table, unknown, kind)
    return Mapping(kind, headers, unused, layout)


def _settled(
    db: Connection, table: Table, found: Match, kind: str | None, given: dict[str, str]
) -> dict[str, tuple[str, ...]]:
    """One column for each field. In a log that has a `type`, a field's own name is beyond doubt."""
    named = dict(found.named)
    usual = dict(found.usual)
    if named.get("type") == ("type",):
        usual |= {field: [[field]] for field, ranks in usual.items() if field in ranks[0]}
    if "price" in named.keys() | usual.keys() and "total" in named.keys() | usual.keys():
        loser = "price" if given.get("total") or ("total" in named and "price" not in named) else "total"
        named.pop(loser, None), usual.pop(loser, None)
    clocks, dates = (usual.pop(field, [[]])[0] for field in ("time", "date"))
    chosen = {field: evidence.choose(db, table, field, ranks, kind == "item") for field, ranks in usual.items()}
    if "time" in named:
        is_typed = table.columns[named["time"][0]].type.startswith(("DATE", "TIMESTAMP"))
        chosen |= {"date": dates[0]} if dates and not is_typed else {}
    elif "date" in named:
        named |= {"time": (clocks[0],) if clocks else named.pop("date")}
    elif clocks + dates and "time" not in given:
        chosen |= evidence.choose_time(db, table, clocks, dates)
    headers = named | {field: (header,) for field, header in chosen.items()}
    is_unsure = plain(chosen.get("total", "")) in NAMES["total"][-1] and headers.keys() >= {"user", "item", "time"}
    if is_unsure and evidence.is_order_total(db, table, {field: some[0] for field, some in headers.items()}):
        raise LogError(
            f"{shown(chosen['total'])} is the same for all the lines of an order, or is on only one, so it is no "
            "line's price; give --column total= to do without it"
        )
    return {field: headers[field] for field in NAMES if field in headers}


def _sample(db: Connection, table: Table, unused: list[str]) -> evidence.Sample:
    return evidence.Sample(db, table, [header for header in unused if None not in table.columns[header].path][:100])


def _refuse_if_browsing(db: Connection, table: Table, unused: list[str]) -> None:
    sample = _sample(db, table, [header for header in unused if not table.columns[header].is_number])
    if header := next(filter(sample.holds_browsing, sample.columns), None):
        raise LogError(
            f"its column {shown(header)} tells of views or carts, which are no purchases; "
            f"give {flag('--column', f'type={header}')} or, if it is about something else, --column type="
        )


def _refuse_if_timed(db: Connection, table: Table, unused: list[str], kind: str | None) -> None:
    """Raises if an unused column seems to hold times. A log is read without times only if it plainly has none."""
    if table.headless:
        clocks = list(filter(None, [headless.unused_clock(db, table, unused)]))
    else:
        sample = _sample(db, table, unused)
        clocks = [
            header
            for header in sample.columns
            if sample.holds_dates(header)
            or (re.search("time|date", header, re.I) and sample.holds_numbers(header, 1e7))
        ]
    if clocks := sorted(clocks, key=lambda header: not re.search("order|purchase|creat|placed|event", header, re.I)):
        flags = " or ".join(flag("--column", f"time={header}") for header in clocks[:4])
        raise LogError(
            f"no header names the time, but there are times in {', '.join(map(shown, clocks))}; give {flags}"
        )
    if kind in ("purchase", "refund"):
        raise MissingColumnError(
            f"no column holds the time. The headers are {_listed(table)}. Name one with --column time=HEADER or, "
            "if the rows have no times, give --column time="
        )


def _missing(table: Table, field: str, kind: str, found: set[str]) -> LogError:
    what = "follower (the user of a follow)" if (field, kind) == ("user", "follow") else f"{field} of a {kind}"
    inside = [
        h for h, c in table.columns.items() if c.path[1:] and _FIELDS_BY_NAME.get(plain(c.path[-1] or "")) == field
    ]
    if inside:
        flags = " or ".join(flag("--column", f"{field}={header}") for header in inside[:4])
        return LogError(f"no column at the top level holds the {what}; give {flags}")
    catalogue = (
        ". If it is a catalogue, give --type item" if found >= {"item", "title"} and "quantity" not in found else ""
    )
    return MissingColumnError(
        f"no column holds the {what}. The headers are {_listed(table)}. "
        f"Name one with --column {field}=HEADER{catalogue}"
    )


def _listed(table: Table) -> str:
    return ", ".join(map(shown, list(table.columns)[:40]))


def _infer_type(fields: set[str]) -> str:
    kinds = [kind for kind, signs in _SIGNS.items() if signs <= fields]
    if "trust" in kinds:
        kinds = [kind for kind in kinds if kind not in ("follow", "rating")]
    if not fields & {"user", "quantity", "time"} and fields & _OF_CATALOGUES:
        return "item"
    if fields & {"quantity", "price", "total"} or not kinds or {"item", "target"} <= fields:
        kinds.append("purchase")
    kinds = [kind for kind in kinds if fields.issuperset(SCHEMA[kind][0])] or kinds[:1]
    if len(kinds) > 1:
        raise LogError(
            f"its columns fit {' and '.join(kinds)} events; give {' or '.join(f'--type {k}' for k in kinds)}"
        )
    return kinds[0]
