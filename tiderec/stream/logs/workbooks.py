"""Excel and OpenDocument workbooks, and product feeds in XML, which are then read as delimited text is."""

import csv
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError, iterparse
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from tiderec.errors import LogError

_ODS_ERROR = b'office:string-value="" calcext:value-type="error"'
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits


def sheets_as_csv(path: Path, scratch: Path) -> Iterator[tuple[str, Path]]:
    """The name and a working copy of each visible sheet."""
    try:
        with _with_errors_as_text(path) as file, CalamineWorkbook.from_filelike(file) as book:
            for at, sheet in enumerate(book.sheets_metadata):
                if sheet.visible == SheetVisibleEnum.Visible:
                    with (copy := scratch.with_suffix(f".sheet{at}")).open("w", encoding="utf-8", newline="") as text:
                        rows = book.get_sheet_by_index(at, load_merged_cells=False).to_python(skip_empty_area=False)
                        csv.writer(text, lineterminator="\n").writerows(map(_written, row) for row in rows)
                    yield sheet.name, copy
    except (CalamineError, BadZipFile, zlib.error) as error:
        raise LogError(
            f"it is not a workbook that can be read ({error}); unpack it, or save the sheet as CSV"
        ) from None


def _with_errors_as_text(path: Path) -> BinaryIO:
    """Returns the workbook with its formulas' errors turned into text.

    Calamine reads a formula's error, such as #DIV/0!, as an empty cell, which would make a quantity 1.
    """
    if not is_zipfile(path):
        return path.open("rb")
    copy = io.BytesIO()
    with ZipFile(path) as book, ZipFile(copy, "w") as mended:
        for name in book.namelist():
            part = book.read(name)
            if name.startswith("xl/worksheets/") or name == "content.xml":
                part = part.replace(b' t="e"', b' t="str"').replace(_ODS_ERROR, b"")
            mended.writestr(name, part)
    copy.seek(0)
    return copy


def _written(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < _EXACT_BELOW else f"{cell:.14E}"
    return cell.replace("\r", "") if isinstance(cell, str) else cell


def feed_as_csv(stream: BinaryIO, copy: Path) -> Path:
    """Writes a row for each item of an RSS feed, or entry of an Atom feed."""
    rows = []
    try:
        for _, element in iterparse(stream):
            if element.tag.rpartition("}")[2] in ("item", "entry"):
                rows.append({one.tag.rpartition("}")[2]: one.text or one.get("href") for one in reversed(element)})
                element.clear()
    except ParseError as error:
        raise LogError(f"it is not whole, valid XML: {error}") from None
    if not rows:
        raise LogError("it is XML, but not a feed with items or entries")
    with copy.open("w", encoding="utf-8", newline="") as text:
        writer = csv.DictWriter(text, sorted(set().union(*rows)))
        writer.writeheader()
        writer.writerows({name: " ".join((cell or "").split()) for name, cell in row.items()} for row in rows)
    return copy
