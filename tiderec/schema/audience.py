"""Who is likely to buy: the question, the rows of its answer, and those as CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec

from tiderec.errors import EventError
from tiderec.schema.events import Request
from tiderec.schema.feeds import DUE
from tiderec.schema.fields import shown

USUAL_ROWS = 100_000
MAX_ROWS = 1_000_000
WISHES = ("days", "at", "category", "tag", "without_tag", "min_price", "max_price", "store")
"""The parameters of a request that an audience takes too."""

_FORMULA_MARKS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class AudienceRequest(msgspec.Struct):
    request: Request  # for each shopper's likeliest entry
    k: int
    min_score: float


class Prospect(msgspec.Struct, omit_defaults=True, gc=False):
    """A shopper, and their entry in the `due` feed."""

    user: str
    item: str
    score: float
    reason: str
    title: str | None = None
    due_at: str | None = None


class Audience(msgspec.Struct):
    """The `k` likeliest of the prospects that it has been given."""

    k: int
    rows: list[Prospect] = []  # in order once `settle` has been called
    total: int = 0  # with those that were left out

    def add(self, rows: list[Prospect], total: int) -> None:
        self.rows += rows
        self.total += total
        if len(self.rows) > self.k + self.k // 4 + 1000:
            self.settle()

    def settle(self) -> "Audience":
        self.rows.sort(key=lambda row: (-row.score, row.user))
        del self.rows[self.k :]
        return self


def parse_audience(
    item: str | None, fields: Mapping[str, Any], parse: Callable[[dict[str, Any]], Request]
) -> AudienceRequest:
    """Checks a request for an audience.

    `fields` are `k`, `min_score` and any of `WISHES`, which `parse` makes a request of.
    """
    wishes = {name: value for name, value in fields.items() if name not in ("k", "min_score")}
    if item == "":
        raise EventError("the item's id is empty")
    request = parse(wishes | {"feed": DUE, "k": 1, "candidates": item and [item]})
    return AudienceRequest(
        request, _number(fields, "k", int, 1, MAX_ROWS) or USUAL_ROWS, _number(fields, "min_score", float, 0, 1) or 0.0
    )


def _number(fields: Mapping[str, Any], name: str, kind: type, low: int, high: int) -> Any:
    if (value := fields.get(name)) in (None, ""):
        return None
    try:
        if low <= (number := kind(value)) <= high:
            return number
    except ValueError:
        pass
    raise EventError(f"{name} is a {'whole ' * (kind is int)}number from {low} to {high:,}, not {shown(value)}")


def csv_lines(rows: Iterable[Prospect]) -> Iterator[str]:
    """RFC 4180, with a header. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    writer = csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL)
    for cells in chain([Prospect.__struct_fields__], map(msgspec.structs.astuple, rows)):
        writer.writerow([f"{cell:.6f}" if isinstance(cell, float) else _as_text(cell or "") for cell in cells])
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_MARKS) or cell.startswith(("\t", "\r", "\n")) else cell
