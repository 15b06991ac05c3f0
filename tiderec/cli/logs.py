"""What the commands that read logs share: their options, and a report of how each log was read."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiderec.cli.common import pairs
from tiderec.schema.events import format_time
from tiderec.wording import counted

if TYPE_CHECKING:
    from tiderec.stream.logs import Log, Reader
    from tiderec.stream.logs.summary import Summary

MOSTLY_REJECTED = "most rows were rejected; check the columns above, and see --column, --type, --map and --time-format"

_AMOUNTS = ("amount|amt|quantity|qty", "amount|amt|price|cost|total|revenue|sales")


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


Logs = Annotated[
    list[Path], typer.Argument(metavar="LOG", help="Parquet, CSV, TSV, JSON or a workbook; - is standard input.")
]
Type = Annotated[str | None, _option("--type", "TYPE", "The type of rows that name none.")]
Columns = Annotated[list[str] | None, _option("--column", "FIELD=HEADER", "The column that holds a field.")]
Map = Annotated[list[str] | None, _option("--map", "VALUE=TYPE", "The type that a value stands for, or skip.")]
Sql = Annotated[
    str | None, _option("--sql", "QUERY", "Read this query's rows. Each log is a table, named as its file.")
]
TimeFormat = Annotated[
    str | None, _option("--time-format", "F", "day-first, month-first, epoch, excel, or a pattern like %d/%m/%Y.")
]
Timezone = Annotated[str | None, _option("--timezone", "Z", "For times that name no zone. Default: UTC.")]
Encoding = Annotated[str | None, _option("--encoding", "NAME", "Of text files. Default: utf-8.")]
Decimal = Annotated[str | None, _option("--decimal", ".|,", "The decimal mark, where a file leaves doubt.")]

WholeCatalogue = Annotated[
    bool, typer.Option("--whole-catalogue", help="The logs name every item, as of now: withdraw all others.")
]


def input_flags(
    columns: list[str] | None, types: list[str] | None, is_whole: bool = False, **others: str | None
) -> dict[str, Any]:
    """The `input` section of the settings, for `overrides`. A whole catalogue is as of now, whatever dates it has."""
    headers = pairs("--column", columns) | ({"time": "", "date": ""} if is_whole else {})
    return {"columns": headers or None, "map": pairs("--map", types) or None, **others}


def describe(reader: "Reader") -> list[str]:
    """The mapping and the other choices that were made, so that a misreading shows."""
    lines = [line for log in reader.logs for line in _describe(log)]
    return lines + [f"{name}: {why}" for name, why in reader.unread.items()]


def overlap(summary: "Summary") -> list[str]:
    known = f"{counted(summary.known, 'event')} repeated what was known already, and counted once."
    return [known] if summary.known else []


def _describe(log: "Log") -> list[str]:
    from tiderec.stream.logs.types import map_advice

    reading = log.reading
    mapping = log.reading.mapping
    kind = f" of type {mapping.type}" if mapping.type and "type" not in mapping.headers else ""
    lines = [f"{log.name}: {log.rows:,} rows{kind}"]
    columns = [field if some == (field,) else f"{field}={' or '.join(some)}" for field, some in mapping.headers.items()]
    renamed = [f"{word}={kind}" for word, kind in reading.types.items() if kind not in (None, word, "skip")]
    unknown = [word for word, kind in reading.types.items() if kind is None]
    facts = {
        "layout": mapping.layout.name,
        "columns": ", ".join(columns),
        "not used": ", ".join(mapping.unused[:20]),
        "types": ", ".join(renamed[:20]),
        "unknown types": unknown and map_advice(unknown),
        "times": _span(log) if log.timed else "none, so rows are taken in file order",
        **_amounts(log),
        "prices left out": reading.unpriced and "{:,} could not be read, such as {}".format(*reading.unpriced),
        "numbers": "decimal comma" if reading.decimal == "," else None,
    }
    lines += [f"  {name}: {fact}" for name, fact in facts.items() if fact and log.rows]
    if reading.skipped:
        reasons = ", ".join(f"{count:,} {why[:40]}" for why, count in list(reading.skipped.items())[:20])
        lines.append(f"  skipped {counted(sum(reading.skipped.values()), 'more row')}: {reasons}")
    return lines


def _span(log: "Log") -> str | None:
    if log.first_ms is None or log.last_ms is None:
        return None
    written = f", read as {log.reading.time_format}" if log.reading.time_format else ""
    return f"{format_time(log.first_ms)} to {format_time(log.last_ms)}{written}"


def _amounts(log: "Log") -> dict[str, str]:
    """What purchases lack, if a column that was not used may hold it."""
    mapping = log.reading.mapping
    lacking = dict[str, str]()
    if mapping.type != "purchase" or mapping.layout.only:
        return lacking
    counts, sums = (" or ".join(filter(re.compile(words, re.IGNORECASE).search, mapping.unused)) for words in _AMOUNTS)
    if counts and "quantity" not in mapping.headers:
        lacking["quantity"] = f"1 in every row. If it is in {counts}, give --column quantity=HEADER"
    if sums and not mapping.headers.keys() & {"price", "total"}:
        lacking["price"] = (
            f"unknown. If it is in {sums}, give --column price=HEADER for a unit's, or --column total=HEADER for a "
            "line's, but not an order's"
        )
    return lacking
