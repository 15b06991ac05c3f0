"""Writes all that a state holds as a Parquet log."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec.inspect
import pyarrow as pa
import pyarrow.parquet as pq

from tiderec.domains.export import Note, Rows
from tiderec.errors import StateError
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind

_MARK = b"tiderec.export"
_NEVER_HELD = (Kind.REQUEST, Kind.ORDER_VERSION)
_GROUP_BYTES = 16 * 2**20
_SCALARS = {"str": pa.string(), "float": pa.float64(), "int": pa.int64(), "bool": pa.bool_(), "dict": pa.string()}


def _arrow_type(described: msgspec.inspect.Type) -> pa.DataType:
    """Returns a field's Arrow type. A field that takes one value or several gets that of several."""
    if isinstance(described, msgspec.inspect.UnionType):
        return _arrow_type(next(one for one in described.types if not isinstance(one, msgspec.inspect.NoneType)))
    if isinstance(described, msgspec.inspect.ListType):
        return pa.list_(_arrow_type(described.item_type))
    return _SCALARS[type(described).__name__.removesuffix("Type").lower()]


def _schema() -> pa.Schema:
    held = {name for kind in Kind if kind not in _NEVER_HELD for name in kind.required + kind.optional}
    described = msgspec.inspect.type_info(Event)
    assert isinstance(described, msgspec.inspect.StructType)
    fields = [(one.name, _arrow_type(one.type)) for one in described.fields if one.name in held]
    return pa.schema([("type", pa.string()), ("time", pa.timestamp("ms", "UTC")), *fields], {_MARK: b""})


@dataclass
class Exported:
    events: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)


def check_target(path: Path, state: Path) -> None:
    if path.suffix.lower() != ".parquet":
        raise StateError(f"an export is a Parquet file; name it {path.name}.parquet")
    if path.resolve().is_relative_to(state.resolve()):
        raise StateError(f"{path} is inside {state}; choose a place elsewhere")
    if path.exists() and not _is_export(path):
        raise StateError(f"{path} exists, and is not an earlier export; move it away, or name another file")


def _is_export(path: Path) -> bool:
    try:
        return _MARK in (pq.read_schema(path).metadata or {})
    except (OSError, ValueError):
        return False


def write(held: Iterable[Rows | Note], path: Path) -> Exported:
    """Writes an export, and puts the file in place once it is whole."""
    exported = Exported()
    schema = _schema()
    try:
        with TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as folder:
            with (draft := Path(folder, "unfinished")).open("wb") as file:
                with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                    for group in _row_groups(held, schema, exported):
                        writer.write_table(pa.Table.from_batches(group, schema))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise StateError(f"cannot write {path}: {error.strerror or error}") from None
    return exported


def _row_groups(held: Iterable[Rows | Note], schema: pa.Schema, exported: Exported) -> Iterator[list[pa.RecordBatch]]:
    group = []
    size = 0
    for part in held:
        if isinstance(part, Note):
            exported.notes[part.text] += int(part.amount)
        elif count := len(part.fields["time"]):
            exported.events[part.type] += count
            group.append(_record_batch(part, count, schema))
            if (size := size + group[-1].nbytes) >= _GROUP_BYTES:
                yield group
                group = []
                size = 0
    yield group


def _record_batch(rows: Rows, count: int, schema: pa.Schema) -> pa.RecordBatch:
    fields = rows.fields | {"type": [rows.type] * count}
    columns = [
        _column(fields[one.name], one.type) if one.name in fields else pa.nulls(count, one.type) for one in schema
    ]
    return pa.record_batch(columns, schema=schema)


def _column(values: object, wanted: pa.DataType) -> pa.Array:
    column = pa.array(values, from_pandas=True)
    if column.type == pa.float32():  # by way of text, so that 2.55 does not come out as 2.549999952316284
        column = column.cast(pa.string())
    return column.cast(wanted)
