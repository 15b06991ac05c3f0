"""JSON Lines files that grow in step with a state's commits."""

import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from tiderec.errors import TiderecError

_TAIL_BYTES = 4096
_encode_lines = msgspec.json.Encoder().encode_lines
_decode_line = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Written(msgspec.Struct):
    """How much of a file the last commit covers."""

    size: int = 0
    tail_crc: int = 0


class Output:
    """Lines after the last commit are cut off on opening, since the replay is about to write them again."""

    def __init__(self, path: Path, written: dict[str, Written], keys: set[str]) -> None:
        """`written`, by path, is stored with the state. Only lines that have these `keys` are ever cut off.

        With no `keys`, the file is the state's own, and starts again if it was changed.
        """
        self._path = path
        self._written = written
        self._key = ascii(os.path.abspath(path))
        self._is_stream = str(path) == "-" or path.parent == Path("/dev") or (path.exists() and not path.is_file())
        with self._explained():
            if self._is_stream:
                self._file: BinaryIO = sys.stdout.buffer if str(path) == "-" else path.open("ab")
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b")
            # Any record will do, since the file may have been moved along with the state.
            sizes = [record.size for record in written.values() if self._record(record.size) == record]
            own = written.get(self._key)
            committed = own.size if own and own.size in sizes else max(sizes, default=0)
            is_changed = own and own.size not in sizes and path.stat().st_size
            if keys and (is_changed or not self._are_ours(committed, keys)):
                self.close()
                story = "has changed since this state wrote it" if own else "holds something else"
                raise TiderecError(f"{path} {story}, and was left as it is; move it away, or name another file")
            self._file.truncate(committed)

    def _are_ours(self, start: int, keys: set[str]) -> bool:
        """Whether the lines from here on are all such as we write. A crash may have cut the last one short."""
        self._file.seek(start)
        for line in self._file:
            try:
                if not keys <= _decode_line(line).keys():
                    return False
            except (ValueError, msgspec.DecodeError):
                return not line.endswith(b"\n") and b'{"'.startswith(line.rstrip(b"\0")[:2])
        return True

    def write(self, lines: Sequence[Any]) -> None:
        with self._explained():
            self._file.write(_encode_lines(lines))

    def sync(self) -> None:
        """Writes the file through to disk, and notes its length. Call it before the commit."""
        with self._explained():
            self._file.flush()
            if not self._is_stream:
                os.fsync(self._file.fileno())
                self._written[self._key] = self._record(self._file.seek(0, os.SEEK_END))

    def close(self) -> None:
        if str(self._path) != "-":
            with suppress(OSError):  # what is still buffered was never committed
                self._file.close()

    def _record(self, size: int) -> Written:
        start = self._file.seek(max(size - _TAIL_BYTES, 0))
        return Written(size, zlib.crc32(self._file.read(size - start)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TiderecError(f"cannot write {self._path}: {error.strerror}. The last commit is intact") from None
