"""Keeps the bulk of a log's wide rows, such as items with vectors, in a file while the rest is sorted.

DuckDB sorts a fixed number of rows at once, however wide they are, and so would run out of memory.
"""

from typing import BinaryIO

import duckdb
import numpy as np

from tiderec.stream.logs.checks import numbers, strings

_IS_WIDE = "(vector IS NOT NULL OR strlen(odd) > 512)"
_ROWS_AT_ONCE = 512
_PLACE = np.dtype([("row", "i8"), ("start", "i8"), ("odd_bytes", "i4"), ("numbers", "i4")])  # -1 for no vector

NARROW_COLUMNS = f"* EXCLUDE (vector) REPLACE (if({_IS_WIDE}, '', odd) AS odd), if({_IS_WIDE}, rowid, -1) AS wide_row"
"""Selects a table's rows without their bulk. `wide_row` says where that is, or is -1."""


class WideRows:
    def __init__(self, db: duckdb.DuckDBPyConnection, table: str, file: BinaryIO) -> None:
        self._file = file
        parts = [np.zeros(0, _PLACE)]
        query = f"SELECT rowid, odd, vector FROM {table} WHERE {_IS_WIDE}"
        for records in db.sql(query).to_arrow_reader(_ROWS_AT_ONCE):
            offsets, text = strings(records["odd"])
            places = []
            for at, row in enumerate(numbers(records["rowid"], "i8").tolist()):
                start = file.tell()
                odd_bytes = file.write(text.data[offsets[at] : offsets[at + 1]])
                vector = records["vector"][at]
                count = file.write(numbers(vector.values, "f4").data) // 4 if vector.is_valid else -1
                places.append((row, start, odd_bytes, count))
            parts.append(np.array(places, _PLACE))
        self._places = np.concatenate(parts)
        self._rows = self._places["row"].copy()  # ascending

    def read(self, row: int) -> tuple[bytes, list[float] | None]:
        """Returns a row's JSON, and its vector if that is not in the JSON."""
        _, start, odd_bytes, count = self._places[self._rows.searchsorted(row)].item()
        self._file.seek(start)
        odd = self._file.read(odd_bytes)
        return odd, None if count < 0 else np.frombuffer(self._file.read(4 * count), "f4").tolist()
