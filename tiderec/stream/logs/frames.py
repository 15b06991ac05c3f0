"""Data frames as tables."""

from typing import Any

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from tiderec.stream.logs.table import Table, typed_table


def frame_table(db: Connection, frame: Any, name: str) -> Table | None:
    """Reads a data frame, or returns None if it is empty.

    A column whose type DuckDB lacks, such as a pandas Period, is given as text.
    """
    if hasattr(frame, "iloc"):  # DuckDB reads pandas by itself, and more kindly than Arrow does
        if frame.empty:
            return None
        in_index = [level for level in frame.index.names if level is not None and level not in frame.columns]
        frame = frame.reset_index(in_index) if in_index else frame.copy(deep=False)
        for at in range(frame.shape[1]):
            if not _is_readable(db, frame.iloc[:1, [at]]):
                frame.isetitem(at, frame.iloc[:, at].astype(str).where(frame.iloc[:, at].notna()))
    else:
        frame = _as_arrow(frame)
        for at, header in enumerate(frame.column_names):
            if not _is_readable(db, frame.select([at]).slice(0, 1)):
                frame = frame.set_column(at, header, _as_text(frame.column(at)))
    db.register(name, frame)
    return typed_table(db, name)


def _as_arrow(frame: Any) -> pa.Table:
    if hasattr(frame, "with_columns"):  # polars has integers that Arrow lacks
        frame = frame.cast({name: str for name, kind in frame.schema.items() if str(kind).endswith("Int128")})
    return pa.table(frame)


def _is_readable(db: Connection, frame: Any) -> bool:
    try:
        db.register("probe", frame)
    except duckdb.NotImplementedException:
        return False
    db.unregister("probe")
    return True


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(column), pa.string())
