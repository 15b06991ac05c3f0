"""Finds the table in a CSV or TSV file, or in an edge list.

The header is the line that names the most event fields, and the delimiter is the one that shows them. DuckDB's sniffer
knows nothing of fields, and a few ragged rows make it choose a delimiter that the file does not hold.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tiderec.errors import LogError
from tiderec.events import MAX_EVENT_BYTES, NUMBER
from tiderec.settings import Input
from tiderec.stream.logs.headers import MAX_COLUMNS, known_headers
from tiderec.stream.logs.table import CELL, Column, Table, fault, literal

DELIMITERS = ("\t", ";", ",", "|", "::", " ")
HEADER_WITHIN = 100  # lines
_COMMENTS = ("#", "%")


def read_cells(path: Path, delimiter: str, width: int, quote: str = '"') -> str:
    """SQL for `width` cells a row, named c0, c1 and so on. Cells that a short row lacks are NULL."""
    columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(width))
    return f"""read_csv({literal(path)}, auto_detect = false, header = false, columns = {{{columns}}},
        delim = {literal(delimiter)}, quote = '{quote}', escape = '{quote}', new_line = '\\n', nullstr = '\uffff',
        null_padding = true, strict_mode = false, parallel = false, hive_partitioning = false,
        max_line_size = {MAX_EVENT_BYTES + 8}, buffer_size = {2 * MAX_EVENT_BYTES})"""


def delimited_table(path: Path, head: str, options: Input) -> Table | None:
    """`path` is a working copy in UTF-8, and `head` its beginning. None if it holds only comments."""
    lines = [line[:50_000] for line in head.split("\n")[:HEADER_WITHIN]]
    data = [line for line in lines if line.strip() and not line.startswith(_COMMENTS)]
    if not data:
        return None
    commented = any(line.startswith(_COMMENTS) for line in lines[: lines.index(data[0])])
    skip, delimiter, headers = _header(lines, data, options)
    width = len(headers or _split(data[0], delimiter))
    if width > MAX_COLUMNS:
        raise LogError(f"it has more than {MAX_COLUMNS:,} columns")
    if len(delimiter) == 1 and _has_open_quote(path):
        _mend_quotes(path, delimiter, width)

    # One cell more than the header has shows whether a row is too long.
    row = f"concat_ws({literal(delimiter)}, {', '.join(f'c{i}' for i in range(width + 1))})"
    blank = " AND ".join(f"NOT regexp_matches(coalesce(c{i}, ''), '\\S')" for i in range(width + 1))
    comment = " OR ".join(f"starts_with(c0, '{mark}')" for mark in _COMMENTS) if commented else "false"
    cells = f"SELECT row_number() OVER () AS place, * FROM {read_cells(path, delimiter, width + 1)}"
    last = max((i for i, header in enumerate(headers) if header), default=width - 1)
    ragged = f"c{last} IS NULL OR trim(c{width}) <> ''"
    columns: dict[str, Column] = {}
    for i in range(width):
        name = headers[i] if headers else str(i + 1)
        columns[f"{name} ({i + 1})" if name in columns else name] = Column(f"nullif(trim(c{i}), '')", CELL)
    edge_list = width == 2 and (commented or delimiter in " \t")
    return Table(
        f"FROM ({cells}) WHERE place > {skip} AND NOT ({blank}) AND NOT ({comment})",
        {name: column for name, column in columns.items() if name},
        fault=fault(
            ragged, "bad_row", f"the row does not have {width} cells; look for a stray delimiter or quote", row
        ),
        decoded=True,
        headless=not headers,
        likely_type="rating" if delimiter == "::" else "follow" if edge_list else None,
        delimiter=delimiter,
    )


def _split(line: str, delimiter: str) -> list[str]:
    cells = line.split(delimiter) if len(delimiter) > 1 else next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip().strip('"') for cell in cells]


def _header(lines: list[str], data: list[str], options: Input) -> tuple[int, str, list[str]]:
    """The number of lines up to and with the header, the delimiter, and the header's cells (none, if it has none)."""
    usual = [d for d in DELIMITERS if sum(d in line for line in data) * 2 > len(data)]
    best, found = 0, None
    for index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            cells = _split(line.lstrip("#% "), delimiter)
            prose = line.startswith(_COMMENTS) and len(cells) != len(_split(data[0], delimiter))
            if prose or (delimiter == " " and usual[:1] != [" "]):
                continue
            # One known word further down may be a value, such as an item called "product".
            if (score := known_headers(cells, options)) > max(best, 0 if line == data[0] else 1):
                best, found = score, (index + 1, delimiter, cells)
    if found and (best > 1 or not usual or found[1] == usual[0]):
        return found
    delimiter = usual[0] if usual else ","
    first, *rest = ([bool(re.fullmatch(NUMBER, cell)) for cell in _split(line, delimiter)] for line in data)
    if not any(first) and (any(map(any, rest)) or set(options.columns.values()) & set(_split(data[0], delimiter))):
        return lines.index(data[0]) + 1, delimiter, _split(data[0], delimiter)  # words above numbers
    return 0, delimiter, []


def _has_open_quote(path: Path) -> bool:
    """Whether any line has an odd number of quotes."""
    with path.open("rb") as file:
        while block := file.read(2**20) + file.readline():
            text = np.frombuffer(block + b"\n", np.uint8)
            quotes = np.flatnonzero(text == ord('"'))
            if len(quotes) and (np.searchsorted(quotes, np.flatnonzero(text == ord("\n"))) % 2).any():
                return True
    return False


def _mend_quotes(path: Path, delimiter: str, width: int) -> None:
    """A quote that is never properly closed would swallow the rows below it. Makes its own row ragged instead."""
    mended = path.with_suffix(".mended")
    with path.open(encoding="utf-8") as file, mended.open("w", encoding="utf-8") as copy:
        again: deque[str] = deque()
        record: list[str] = []

        def lines() -> Iterator[str]:
            while line := again.popleft() if again else file.readline():
                record.append(line)
                yield line

        while True:
            try:
                for _ in csv.reader(lines(), delimiter=delimiter, strict=True):
                    copy.writelines(record)
                    record.clear()
                break
            except csv.Error:
                is_open = record[0].count('"') % 2
                copy.write(_ragged(record[0], delimiter, width) if is_open else record[0])
                again.extendleft(reversed(record[1:]))
                record.clear()
    mended.replace(path)


def _ragged(line: str, delimiter: str, width: int) -> str:
    """The line, quoted, in the cell after the last."""
    return delimiter * width + '"' + line.rstrip("\n")[:1000].replace('"', '""') + '"\n'
