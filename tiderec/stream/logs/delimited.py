"""Finds the table in a CSV or TSV file, or in an edge list.

The header is the line that names the most event fields, and the delimiter is the one that shows them. DuckDB's sniffer
knows nothing of fields, and a few ragged rows make it choose a delimiter that the file does not hold.
"""

import csv
import re
from contextlib import suppress
from pathlib import Path

from tiderec.errors import LogError
from tiderec.schema.events import MAX_EVENT_BYTES
from tiderec.schema.fields import NUMBER
from tiderec.schema.settings import Input
from tiderec.stream.layouts import recognise
from tiderec.stream.logs.headers import known_headers
from tiderec.stream.logs.quotes import mend
from tiderec.stream.logs.table import CELL, MAX_COLUMNS, Column, Table, fault, literal

DELIMITERS = ("\t", ";", ",", "|", "::", " ")
HEADER_WITHIN = 100  # lines
_COMMENTS = ("#", "%")
_is_value = re.compile(
    rf"{NUMBER}|true|false|\S+@\S+|https?://.+|[0-9]{{1,4}}[-/.][0-9]{{1,2}}[-/.][0-9].*", re.I
).fullmatch
_has_digit = re.compile("[0-9]").search


def read_cells(path: Path, delimiter: str, width: int, quote: str = '"') -> str:
    """SQL for `width` cells a row, named c0, c1 and so on. Cells that a short row lacks are NULL."""
    columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(width))
    return f"""read_csv({literal(path)}, auto_detect = false, header = false, columns = {{{columns}}},
        delim = {literal(delimiter)}, quote = '{quote}', escape = '{quote}', new_line = '\\n', nullstr = '\uffff',
        null_padding = true, strict_mode = false, parallel = false, hive_partitioning = false,
        max_line_size = {MAX_EVENT_BYTES + 8}, buffer_size = {2 * MAX_EVENT_BYTES})"""


def delimited_table(path: Path, head: str, options: Input) -> Table | None:
    """Reads a delimited file, or returns None if it holds only comments.

    `path` is a working copy in UTF-8, and `head` is its beginning.
    """
    banner = head[:200].partition("\n")[0] if head.startswith(_COMMENTS) else ""
    if recognise((), banner).name:  # such files mix tabs and spaces
        head = head.replace("\t", " ")
        with path.open("r+b") as file:
            while block := file.read(2**20):
                file.seek(-len(block), 1)
                file.write(block.replace(b"\t", b" "))
    lines = [line[:50_000] for line in head.split("\n")[:HEADER_WITHIN]]
    data = [line for line in lines if line.strip() and not line.startswith(_COMMENTS)]
    if not data:
        return None
    commented = any(line.startswith(_COMMENTS) for line in lines[: lines.index(data[0])])
    skip, delimiter, headers = _header(lines, data, options)
    below = [line for line in lines[skip:] if line.strip()] if headers else []
    if 2 * sum(bool(re.match(r"#\w", line)) for line in below) > len(below):  # orders numbered as #1001
        commented = False
        data = below
    width = len(headers or _split(data[0], delimiter))
    if width > MAX_COLUMNS:
        raise LogError(f"it has more than {MAX_COLUMNS:,} columns")
    quote = '"' if len(delimiter) == 1 else ""
    if quote:
        mend(path, delimiter, width, skip, _COMMENTS if commented else ())

    # One cell more than the header has shows whether a row is too long.
    row = f"concat_ws({literal(delimiter)}, {', '.join(f'c{i}' for i in range(width + 1))})"
    blank = " AND ".join(f"NOT regexp_matches(coalesce(c{i}, ''), '\\S')" for i in range(width + 1))
    comment = " OR ".join(f"starts_with(c0, '{mark}')" for mark in _COMMENTS) if commented else "false"
    cells = f"SELECT row_number() OVER () AS place, * FROM {read_cells(path, delimiter, width + 1, quote)}"
    last = max((i for i, header in enumerate(headers) if header), default=width - 1)
    # An empty cell too many is harmless where rows end in a delimiter. Elsewhere it shows that cells have shifted.
    longer = [len(_split(line, delimiter)) > width for line in lines[skip:] if line in data]
    extra = f"trim(c{width}) <> ''" if 2 * sum(longer) > len(longer) else f"c{width} IS NOT NULL"
    ragged = f"c{last} IS NULL OR {extra}"
    columns: dict[str, Column] = {}
    for i in range(width):
        name = headers[i] if headers else str(i + 1)
        columns[f"{name} ({i + 1})" if name in columns else name] = Column(f"nullif(trim(c{i}), '')", CELL)
    edge_list = width == 2 and (commented or delimiter in " \t")
    return Table(
        f"FROM ({cells}) WHERE place > {skip} AND NOT ({blank}) AND NOT ({comment}) AND NOT ({_repeats(headers)})",
        {name: column for name, column in columns.items() if name},
        fault=fault(
            ragged, "bad_row", f"the row does not have {width} cells; look for a stray delimiter or quote", row
        ),
        decoded=True,
        headless=not headers,
        likely_type="rating" if delimiter == "::" else "follow" if edge_list else None,
        delimiter=delimiter,
        banner=banner,
    )


def _repeats(headers: list[str]) -> str:
    """SQL for the header coming again, as it does in exports that were joined, perhaps after a byte-order mark."""
    marks = literal('\ufeff" ')
    tests = [f"trim(c{i}, {marks}) IS NOT DISTINCT FROM {literal(name)}" for i, name in enumerate(headers)]
    if len(headers) < 2:
        return "false"
    return f"CASE WHEN contains(c0, {literal(headers[0])}) THEN {' AND '.join(tests[:20])} ELSE false END"


def _split(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1:
        return [cell.strip() for cell in line.split(delimiter)]
    reader = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip().strip('"') for cell in next(reader, [])]


def _wrapped(lines: list[str], index: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of a header that begins at this line, and how many lines they take: a quoted one may be wrapped."""
    line = lines[index].lstrip("#% ")
    if len(delimiter) == 1 and line.count('"') % 2:
        rest = [f" {below}" for below in lines[index + 1 : index + 10]]
        reader = csv.reader([line, *rest], delimiter=delimiter, strict=True)
        with suppress(csv.Error):
            cells = [cell.strip() for cell in next(reader)]
            if not any(delimiter in cell for cell in cells):
                return cells, reader.line_num
    return _split(line, delimiter), 1


def _header(lines: list[str], data: list[str], options: Input) -> tuple[int, str, list[str]]:
    """The number of lines up to and with the header, the delimiter, and the header's cells (none, if it has none)."""
    usual = [d for d in DELIMITERS if sum(d in line for line in data) * 2 > len(data)]
    best = 0
    found = None
    for index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            cells, height = _wrapped(lines, index, delimiter)
            prose = line.startswith(_COMMENTS) and len(cells) != len(_split(data[0], delimiter))
            if prose or (delimiter == " " and usual[:1] != [" "]):
                continue
            # One known word further down may be a value, such as an item called "product".
            if (score := known_headers(cells, options)) > max(best, 0 if line == data[0] else 1):
                best = score
                found = (index + height, delimiter, cells)
    if found and (best > 1 or not usual or found[1] == usual[0]):
        return found
    delimiter = usual[0] if usual else ","
    first, *rest = (_split(line, delimiter) for line in data)
    if not any(map(_is_value, first)) and (
        options.sql or set(options.columns.values()) & set(first) or _heads(first, rest)
    ):
        return lines.index(data[0]) + 1, delimiter, first
    return 0, delimiter, []


def _heads(first: list[str], rest: list[list[str]]) -> bool:
    """Whether these words stand above values, or above ids that all have digits or no capitals, unlike them."""
    if any(_is_value(cell) for row in rest for cell in row):
        return True
    if rest and all(cell[:1].isupper() for cell in first) and all(cell.islower() for row in rest for cell in row):
        return True
    columns = zip(first, *(row for row in rest if len(row) == len(first)), strict=True)
    return not any(map(_has_digit, first)) and any(len(ids) > 1 and all(map(_has_digit, ids[1:])) for ids in columns)
