"""Copies of a state folder, which a writer may be using meanwhile."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from tiderec.errors import StateError
from tiderec.state.rocks import Store

_BLOCK_BYTES = 2**20


def back_up(state: Path, target: Path) -> int:
    """Copies everything that was durable when it began, and writes nothing to `state`. Returns the size in bytes."""
    with _explained(state, target), closing(Store(state, read_only=True)) as store:
        _check_free(state, target)
        with store.pinned_files() as files:
            return _copy(files, state, target)


def restore(backup: Path, state: Path) -> int:
    """Makes a new state folder from a backup, which stays as it is. Returns the size in bytes."""
    if not (backup / "CURRENT").exists():
        raise StateError(f"there is no backup in {backup}")
    return back_up(backup, state)


def _check_free(source: Path, target: Path) -> None:
    if target.resolve().is_relative_to(source.resolve()):
        raise StateError(f"{target} is inside {source}; choose a folder elsewhere")
    if target.exists() and (not target.is_dir() or any(path.name != "lost+found" for path in target.iterdir())):
        raise StateError(f"{target} is not empty; move it away, or choose a new folder")


def _copy(files: Mapping[str, tuple[BinaryIO, int]], source: Path, target: Path) -> int:
    """Copies a state's files.

    `CURRENT` is put in place last, so a copy that is cut short is never taken for a state.
    """
    target.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="unfinished-", dir=target) as draft:
        for name, (file, size) in files.items():
            with Path(draft, name).open("wb") as copy:
                for start in range(0, size, _BLOCK_BYTES):
                    copy.write(file.read(min(_BLOCK_BYTES, size - start)))
        try:
            with closing(Store(draft, read_only=True)) as store:
                for _ in store.scan(b""):  # reading checks every block's checksum
                    pass
        except StateError as error:
            raise StateError(str(error).replace(draft, str(source))) from None
        for name in sorted(files, key="CURRENT".__eq__):
            _sync(Path(draft, name))
            Path(draft, name).rename(target / name)
    _sync(target)
    return sum(size for _, size in files.values())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _explained(source: Path, target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StateError(f"cannot copy {source} to {target}: {error}") from None
