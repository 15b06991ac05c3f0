"""What the commands that read logs share: their options, and a report of how each log was read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiderec.cli.common import pairs

if TYPE_CHECKING:
    from tiderec.stream.logs import Log

_PANEL = "Reading logs"


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=_PANEL)


Logs = Annotated[
    list[Path], typer.Argument(metavar="LOG...", help="Parquet, CSV, TSV or JSON Lines; - is standard input.")
]
Type = Annotated[str | None, _option("--type", "TYPE", "The type of rows that name none.")]
Columns = Annotated[list[str] | None, _option("--column", "FIELD=HEADER", "The column that holds a field.")]
TimeFormat = Annotated[
    str | None, _option("--time-format", "F", "day-first, month-first, epoch, excel, or a pattern like %d/%m/%Y.")
]
Timezone = Annotated[str | None, _option("--timezone", "Z", "For times that name no zone. Default: UTC.")]
Encoding = Annotated[str | None, _option("--encoding", "NAME", "Of text files. Default: utf-8.")]
Decimal = Annotated[str | None, _option("--decimal", ".|,", "The decimal mark, where a file leaves doubt.")]


def input_flags(columns: list[str] | None = None, **others: str | None) -> dict[str, Any]:
    """The `input` section of the settings, for `overrides`."""
    return {"columns": pairs("--column", columns) or None, **others}


def describe(log: "Log") -> list[str]:
    """The mapping and the other choices that were made, so that a misreading shows."""
    reading, mapping = log.reading, log.reading.mapping
    kind = f" of type {mapping.type}" if mapping.type and "type" not in mapping.headers else ""
    lines = [f"{log.name}: {log.rows:,} rows{kind}"]
    columns = [field if header == field else f"{field}={header}" for field, header in mapping.headers.items()]
    facts = {
        "columns": ", ".join(columns),
        "not used": ", ".join(mapping.unused[:20]),
        "times": reading.time_format if log.timed else "none, so rows are taken in file order",
        "numbers": "decimal comma" if reading.decimal == "," else None,
    }
    return lines + [f"  {name}: {fact}" for name, fact in facts.items() if fact and log.rows]
