"""`tiderec audience`."""

import sys
from typing import Annotated, Any

import msgspec
import typer

from tiderec.cli.common import AsJson, Config, State, console, open_to_read, plain
from tiderec.cli.questions import with_request_options
from tiderec.errors import TiderecError
from tiderec.schema.audience import USUAL_ROWS, WISHES, Prospect, csv_lines, parse_audience
from tiderec.schema.requests import parse_request

_TABLE_ROWS = 50


@with_request_options(WISHES)
def audience(
    item: Annotated[str | None, typer.Argument(help="Without one: anything, with each person's likeliest.")] = None,
    k: Annotated[
        str | None,
        typer.Option("-k", metavar="N", help=f"Rows. Default: {_TABLE_ROWS} in a table, else {USUAL_ROWS:,}."),
    ] = None,
    min_score: Annotated[str | None, typer.Option(metavar="P", help="Only chances of at least this.")] = None,
    state: State = None,
    config: Config = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    **wishes: Any,
) -> None:
    """Print who is likely to buy an item again in the next days."""
    if as_json and as_csv:
        raise TiderecError("give --json or --csv, not both")
    fields = wishes | {"k": k or (None if as_json or as_csv else _TABLE_ROWS), "min_score": min_score}
    with open_to_read(config, state) as durable:
        if durable.is_workers:
            raise TiderecError(
                "this is a worker's folder, which holds only that worker's users. For the whole audience, ask any "
                "worker that runs with --port: GET /items/ITEM/audience, or /audience"
            )
        engine = durable.engine
        wanted = parse_audience(item, fields, lambda given: parse_request(given, engine.clock or 0))
        if item is not None and not engine.describe_item(item):
            print(f"No event has named the item {plain(item)}.", file=sys.stderr)
        found = engine.audience(wanted).finish()
    if as_json:
        sys.stdout.buffer.writelines(msgspec.json.encode(row) + b"\n" for row in found.rows)
    elif as_csv:
        sys.stdout.buffer.writelines(line.encode() for line in csv_lines(found.rows))
    else:
        _print(found.rows)
    if not k and found.total > len(found.rows):
        print(f"These are the likeliest {len(found.rows):,} of {found.total:,}. Give -k for more.", file=sys.stderr)


def _print(rows: list[Prospect]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    fields = ["user", "item", *(["title"] if any(row.title for row in rows) else []), "score", "reason"]
    for name in fields:
        table.add_column(name, justify="right" if name == "score" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{row.score:.3f}" if name == "score" else plain(getattr(row, name) or "") for name in fields))
    console().print(table if rows else "Nobody.")
