"""Rewrites delimited text whose quotes or spaces DuckDB would misread.

DuckDB either stops at a misplaced quote, or lets it swallow the rows below. So it is given only regular quoting.
"""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

_MAX_ROW = 2**17  # characters in a row of several lines
_INSIDE = r'(?:[^"]++|"")*+'
_CLOSES = re.compile(f'{_INSIDE}"').match


def mend(path: Path, delimiter: str, width: int, skip: int, comments: tuple[str, ...]) -> None:
    """Blanks the first `skip` lines and the comments. A row with a quote that is never closed is made ragged."""
    if _is_regular(path, delimiter):
        return
    mended = path.with_suffix(".mended")
    with path.open(encoding="utf-8") as file, mended.open("w", encoding="utf-8") as copy:
        copy.writelines(" \n" for _ in zip(range(skip), file, strict=False))
        copy.writelines(_Rows(file, delimiter, width, comments))
    mended.replace(path)


def _is_regular(path: Path, delimiter: str) -> bool:
    """Whether quotes only ever enclose whole cells within one line, and spaces that delimit come singly."""
    borders = np.zeros(256, bool)
    borders[list(f'{delimiter}\n"'.encode())] = True
    with path.open("rb") as file:
        while block := file.read(2**20) + file.readline():
            block = b"\n" + block + b"\n"
            if delimiter == " " and any(gap in block for gap in (b"  ", b" \n", b"\n ")):
                return False
            text = np.frombuffer(block, np.uint8)
            if not len(quotes := np.flatnonzero(text == ord('"'))):
                continue
            is_open = (np.searchsorted(quotes, np.flatnonzero(text == ord("\n"))) % 2).any()
            if is_open or not (borders[text[quotes[0::2] - 1]].all() and borders[text[quotes[1::2] + 1]].all()):
                return False
    return True


class _Rows:
    def __init__(self, file: TextIO, delimiter: str, width: int, comments: tuple[str, ...]) -> None:
        self._file = file
        self._delimiter = delimiter
        self._width = width
        self._comments = comments
        self._ahead: deque[str] = deque()  # lines that were read in search of a closing quote
        mark = re.escape(delimiter)
        pad = "" if delimiter == " " else " *+"
        regular = f'(?:"{_INSIDE}"|[^"{mark}]*+)'
        self._is_regular = re.compile(f"{regular}(?:{mark}{regular})*+").fullmatch
        self._quoted = re.compile(f'{pad}"({_INSIDE})"{pad}(?={mark}|\\Z)').match
        self._plain = re.compile(f"[^{mark}]*+").match

    def __iter__(self) -> Iterator[str]:
        while line := self._ahead.popleft() if self._ahead else self._file.readline():
            line = line.removesuffix("\n")
            if line.startswith(self._comments):
                line = " "
            elif '"' in line and not self._is_regular(line):
                cells = self._cells(line) or [""] * self._width + [line[:1000]]
                line = self._delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)
            elif self._delimiter == " " and '"' not in line:
                line = " ".join(filter(None, line.split(" "))) or " "
            yield line + "\n"

    def _cells(self, text: str) -> list[str] | None:
        """Returns the cells of the row that begins with this line.

        Quotes that do not enclose a cell are part of its text.
        """
        cells = list[str]()
        at = 0
        taken = 0
        first = text
        while at <= len(text):
            plain = self._plain(text, at)
            assert plain
            if quoted := self._quoted(text, at):
                cells.append(quoted[1].replace('""', '"'))
                at = quoted.end() + 1
            elif not plain[0].lstrip(" ").startswith('"') or not plain[0].count('"') % 2:
                cells.append(plain[0])
                at = plain.end() + 1
            elif _CLOSES(text, text.index('"', at) + 1) or not (more := self._until_closed(taken, len(text))):
                return None
            else:
                text = "\n".join([text, *more])
                taken += len(more)
        if taken:
            below = [line for number in range(taken) if (line := self._ahead[number]).strip()]
            fits = len(cells) >= self._width and not any(cells[self._width :])
            if not fits or 2 * sum(self._are_rows(first, line) for line in below) > len(below):
                return None  # two stray quotes, and rows between them
            for _ in range(taken):
                self._ahead.popleft()
        return cells

    def _are_rows(self, *lines: str) -> bool:
        """Whether each has a row's cells, and the numbers or dates among these line up."""
        rows = [line.split(self._delimiter) for line in lines]
        one, other = ({at for at, cell in enumerate(row) if cell.lstrip(' "')[:1].isdigit()} for row in rows)
        return min(map(len, rows)) >= self._width and bool(one & other or one == other)

    def _until_closed(self, start: int, size: int) -> list[str]:
        """The lines ahead from `start`, up to one that ends an open cell. Empty if no line does so in time."""
        lines: list[str] = []
        while size < _MAX_ROW:
            if start + len(lines) == len(self._ahead):
                if not (line := self._file.readline()):
                    break
                self._ahead.append(line)
            lines.append(self._ahead[start + len(lines)].removesuffix("\n"))
            size += len(lines[-1]) + 1
            if _CLOSES(lines[-1]):
                return lines
        return []
