"""Opens a log file. Its first bytes tell its format, so names do not matter and pipes work like files."""

import codecs
import io
import json
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.events import MAX_EVENT_BYTES
from tiderec.schema.settings import Input
from tiderec.stream.logs.delimited import delimited_table, read_cells
from tiderec.stream.logs.table import (
    JSON,
    MAX_COLUMNS,
    OVERLONG,
    UNDECODED,
    Column,
    Table,
    fault,
    literal,
    tally,
    typed_table,
)
from tiderec.stream.logs.workbooks import feed_as_csv, sheets_as_csv
from tiderec.stream.names import ENVELOPE_KEYS, envelopes

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}
_PARQUET = b"PAR1"
_XZ = b"\xfd7zX"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_XML = (b"<?xml", b"<rss", b"<feed")
_BLOCK = 2**20
_VECTOR_ROWS = 2048
_MAX_EXTRA_MB = 2048
_NO_DELIMITER = "\x1f"  # valid JSON never holds it

codecs.register_error("tiderec", lambda error: (UNDECODED, error.end))


def file_tables(db: Connection, path: Path, scratch: Path, options: Input, are_mappings: bool) -> dict[str, Table]:
    """A workbook's tables by sheet, or else one with no name, unless it is empty. `scratch` is a free path."""
    if are_mappings:
        return {"": _json_table(db, read_cells(path, _NO_DELIMITER, 1, quote=""), "event", options)}
    with path.open("rb") as file:
        magic = file.read(4)
    compression = next((kind for start, kind in _COMPRESSIONS.items() if magic.startswith(start)), None)
    with pa.input_stream(path, compression) as stream:
        head = stream.read(8)
    if head.removeprefix(codecs.BOM_UTF8).startswith(_XML):
        with pa.input_stream(path, compression) as stream:
            path = feed_as_csv(stream, scratch.with_suffix(".feed"))
        return file_tables(db, path, scratch, msgspec.structs.replace(options, encoding="utf-8"), False)
    if (magic := head[:4]) == _XZ:
        raise LogError("it is compressed with xz; pipe it in through xzcat")
    if magic not in (_PARQUET, *_WORKBOOKS):
        table = _decoded_table(db, path, compression, scratch, options.encoding, options)
        return {"": table} if table else {}
    if compression:
        with pa.input_stream(path, compression) as stream, (path := scratch).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    if magic == _PARQUET:
        return {"": _parquet_table(db, path)}
    sheets = {
        name: _decoded_table(db, copy, None, copy.with_name(f"{copy.name}-text"), "utf-8", options)
        for name, copy in sheets_as_csv(path, scratch)
    }
    return {name: table for name, table in sheets.items() if table}


def _decoded_table(
    db: Connection, path: Path, compression: str | None, copy: Path, encoding: str, options: Input
) -> Table | None:
    with pa.input_stream(path, compression) as stream:
        _copy_as_utf8(io.TextIOWrapper(stream, encoding, errors="tiderec"), copy)
    _allow_for_long_lines(db, copy, options)
    return _text_table(db, copy, options)


def _parquet_table(db: Connection, path: Path) -> Table:
    """Reads a Parquet file.

    Spark and Hive write instants as INT96, in UTC, which DuckDB takes for times without a zone.
    """
    table = typed_table(db, f"read_parquet({literal(path)}, hive_partitioning = false)")
    for (header,) in db.execute(f"SELECT name FROM parquet_schema({literal(path)}) WHERE type = 'INT96'").fetchall():
        if (column := table.columns.get(header)) and column.type == "TIMESTAMP":
            table.columns[header] = Column(f"make_timestamptz(epoch_us({column.sql}))", "TIMESTAMP WITH TIME ZONE")
    return table


def write_mappings(events: Iterable[Mapping[str, Any]], path: Path) -> Path:
    """Events from Python go by way of JSON Lines, since a field's type may vary from one to the next."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(event, default=_plain_value) + "\n" for event in events)
    return path


def _plain_value(value: Any) -> Any:
    """Turns NumPy values, datetimes and the like into values that JSON can hold."""
    return value.tolist() if hasattr(value, "tolist") else dict(value) if isinstance(value, Mapping) else str(value)


def seekable(name: str, path: Path) -> Path:
    """The log under a plain name, since DuckDB would take some names for patterns or addresses."""
    if name == "-" and sys.stdin.buffer.closed:
        raise LogError("it can be read only once")
    if name != "-" and Path(name).is_file():
        path.symlink_to(Path(name).resolve())
    else:
        with path.open("wb") as copy, sys.stdin.buffer if name == "-" else open(name, "rb") as pipe:
            shutil.copyfileobj(pipe, copy)
    return path


def _copy_as_utf8(text: io.TextIOWrapper, path: Path) -> None:
    """Lines end in LF, and blank ones hold a space, since DuckDB would skip them and so lose count."""
    with path.open("wb") as copy:
        while block := text.read(_BLOCK):
            end = text.readline(MAX_EVENT_BYTES + 1)
            data = b"\n" + (block.removeprefix("\ufeff") + end).encode(errors="replace")
            last_line = data.rfind(b"\n", 0, -1) + 1
            if len(data) - last_line > MAX_EVENT_BYTES:
                while end and not end.endswith("\n"):
                    end = text.readline(_BLOCK)
                data = data[:last_line] + f"{OVERLONG}\n".encode()
            copy.write(data.replace(b"\n\n", b"\n \n").replace(b"\n\n", b"\n \n")[1:])


def _allow_for_long_lines(db: Connection, path: Path, options: Input) -> None:
    """Makes allowance in DuckDB for a file with long lines.

    DuckDB holds many copies of the rows that it is working on, and cannot move those to disk.
    """
    most = size = lines = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            size += len(block)
            lines += block.count(b"\n")
            most = max(most, size)
            if lines >= _VECTOR_ROWS:
                size = lines = 0
    if most > 4 * _BLOCK:
        db.execute(f"SET memory_limit = '{options.memory_mb + min(64 * most // 2**20, _MAX_EXTRA_MB)}MiB'")


def _text_table(db: Connection, path: Path, options: Input) -> Table | None:
    with path.open(encoding="utf-8") as file:
        head = file.read(_BLOCK)
    lines = [line.lstrip() for line in head.split("\n", 20) if line.strip()]
    if not lines:
        return None
    if lines == [OVERLONG]:
        raise LogError(f"its only line is longer than {MAX_EVENT_BYTES:,} bytes; write one event a line")
    if head[:200].count("\0") > len(head[:200]) // 4:
        raise LogError(f"it is not {options.encoding} text; if it is UTF-16, give --encoding {_utf16(head)}")
    if lines[0] in ("{", "[") or lines[0].replace(" ", "").startswith(("[{", "[]")):
        layout = "array" if lines[0][0] == "[" else "unstructured"
        objects = f"read_json_objects({literal(path)}, format = '{layout}', hive_partitioning = false)"
        return _json_table(db, f"(SELECT CAST(json AS VARCHAR) AS c0 FROM {objects})", "object", options)
    if lines[0].startswith("{") or sum(line.startswith("{") for line in lines) * 2 >= len(lines):
        return _json_table(db, read_cells(path, _NO_DELIMITER, 1, quote=""), "line", options)
    return delimited_table(path, head, options)


def _utf16(head: str) -> str:
    """Returns which kind of UTF-16 a file is in.

    Text with no byte-order mark shows its order by where the zeros fall.
    """
    return "utf-16" if head.startswith(UNDECODED) else "utf-16-be" if head.startswith("\0") else "utf-16-le"


def _json_table(db: Connection, source: str, unit: str, options: Input) -> Table:
    """Reads JSON objects as a table. `source` has the text of each object as `c0`."""
    lines = f"""
        SELECT *, CASE WHEN regexp_matches(c0, '^\\s*{{') AND json_valid(c0) THEN c0 END AS object
        FROM (SELECT row_number() OVER () AS place, c0 FROM {source}) WHERE regexp_matches(c0, '\\S')"""
    every_key = f"SELECT unnest(json_keys(object)) AS key FROM ({lines})"
    usual = f"SELECT key FROM ({every_key}) GROUP BY key ORDER BY count(*) DESC, length(key), key LIMIT {MAX_COLUMNS}"
    keys = [key for (key,) in db.execute(usual).fetchall()]
    wrappers = [key for key in envelopes(options.columns.values()) if key in keys]
    if wrappers and unit != "message" and not options.sql:
        inside = f"coalesce({', '.join(f'(object -> {literal(key)})' for key in wrappers)})"
        is_envelope = (
            f"list_has_all({list(ENVELOPE_KEYS)}, json_keys(object)) AND json_type({inside}) IN ('ARRAY', 'OBJECT')"
        )
        if tally(db, f"({lines})", is_envelope)[0]:
            listed = f"if(json_type({inside}) = 'ARRAY', ({inside} -> '$[*]')::VARCHAR[], [{inside}::VARCHAR])"
            messages = f"(SELECT unnest(if({is_envelope}, {listed}, [c0])) AS c0 FROM ({lines}))"
            return _json_table(db, messages, "message", options)
    columns = {key: Column("", JSON, (key,)) for key in keys}
    broken = fault("object IS NULL", "bad_json", "not a JSON object", "c0")
    [nests] = tally(db, source, "regexp_matches(c0, '[:\\[]\\s*[{]')")
    return Table(lines, columns, unit, broken, decoded=True, nests=bool(nests))
