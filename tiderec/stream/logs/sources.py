"""Files, pipes and frames, and the DuckDB connection that reads them."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import IOBase
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import duckdb
import pyarrow as pa

from tiderec.errors import LogError
from tiderec.schema.settings import Input
from tiderec.stream.logs.files import file_tables, seekable, write_mappings
from tiderec.stream.logs.frames import frame_table
from tiderec.stream.logs.table import Table, literal
from tiderec.stream.logs.times import zone_named


@dataclass(frozen=True, eq=False)
class Source:
    """A log or a frame, in a form that can be read again."""

    name: str
    stem: str  # the name of its table in a query
    path: str | None  # absolute; None for a pipe or a frame
    content: Any  # a file, or a frame
    are_mappings: bool = False

    @classmethod
    def of(cls, given: Any, scratch: Path) -> "Source":
        """Makes a source of a path, a stream or a frame. `scratch` is a free path, for a copy."""
        if isinstance(given, Source):
            return given
        if isinstance(given, str | os.PathLike):
            name = _printable(given)
            is_file = given != "-" and os.path.isfile(given)
            stem = Path(re.sub(r"\.(gz|zst|bz2)$", "", name)).stem
            name, stem = ("standard input", "stdin") if given == "-" else (name, stem)
            with explained(name):
                file = seekable(os.fspath(given), scratch)
            return cls(name, stem, _printable(os.path.abspath(given)) if is_file else None, file)
        if hasattr(given, "iloc") or hasattr(given, "__arrow_c_stream__"):
            return cls("the frame", "frame", None, given)
        if isinstance(given, Iterable) and not isinstance(given, dict | bytes | IOBase):
            with explained("the frame"):
                return cls("the frame", "frame", None, write_mappings(given, scratch), are_mappings=True)
        raise LogError(
            f"expected a pandas, polars or Arrow frame, a list of events or a path, not {type(given).__name__}"
        )

    def tables(self, db: duckdb.DuckDBPyConnection, scratch: Path, options: Input) -> dict[str, Table]:
        """Returns the source's tables, by sheet if it is a workbook."""
        with explained(self.name):
            if isinstance(self.content, Path):
                return file_tables(db, self.content, scratch, options, self.are_mappings)
            table = frame_table(db, self.content, f"frame_{scratch.name}")
            return {"": table} if table else {}


def _printable(path: str | os.PathLike) -> str:
    return os.fsencode(path).decode(errors="replace")


def connect(scratch: Path, options: Input) -> duckdb.DuckDBPyConnection:
    try:
        codecs.getincrementaldecoder(options.encoding)
        "".encode(options.encoding)
    except (LookupError, ValueError):
        raise LogError(f"there is no --encoding {options.encoding!r}; try utf-8, utf-16 or cp1252") from None
    zone = zone_named(options.timezone)
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": f"{options.memory_mb}MiB",
            "temp_directory": str(scratch / "spill"),
            "threads": min(os.cpu_count() or 1, 1 + options.memory_mb // 256),
        }
    )
    with explained("--timezone"):
        db.execute(f"SET enable_progress_bar = false; SET TimeZone = {literal(zone)}")
    return db


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except LogError as error:
        raise type(error)(f"{name}: {error}") from None
    except duckdb.OutOfMemoryException:
        raise LogError(f"{name}: out of memory or of space for temporary files; raise input.memory_mb") from None
    except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        if "No space left" in cause:
            cause = f"there is no room for working copies in {gettempdir()}; set TMPDIR to a larger disk"
        raise LogError(f"cannot read {name}: {cause}") from None
