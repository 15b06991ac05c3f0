"""Copies of a state folder, which a writer may be using meanwhile."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tiderec.errors import StateError
from tiderec.state.rocks import Store


def back_up(state: Path, target: Path) -> int:
    """Copies everything that was durable when it began. Returns the size in bytes."""
    with closing(Store(state, read_only=True)) as store, _explained(state, target):
        _check_free(state, target)
        # The checkpoint is only links, so it is made at once and pins the files for as long as copying takes.
        with TemporaryDirectory(prefix="backup-", dir=state) as links:
            store.checkpoint(Path(links, "checkpoint"))
            return _copy(Path(links, "checkpoint"), target)


def restore(backup: Path, state: Path) -> int:
    """Makes a new state folder from a backup, which stays as it is. Returns the size in bytes."""
    if not (backup / "CURRENT").exists():
        raise StateError(f"there is no backup in {backup}")
    with _explained(backup, state):
        _check_free(backup, state)
        return _copy(backup, state)


def _check_free(source: Path, target: Path) -> None:
    if target.resolve().is_relative_to(source.resolve()):
        raise StateError(f"{target} is inside {source}; choose a folder elsewhere")
    if target.exists() and (not target.is_dir() or any(path.name != "lost+found" for path in target.iterdir())):
        raise StateError(f"{target} is not empty; move it away, or choose a new folder")


def _copy(source: Path, target: Path) -> int:
    """`CURRENT` is put in place last, so a copy that is cut short is never taken for a state."""
    target.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="unfinished-", dir=target) as draft:
        for path in source.iterdir():
            if path.is_file():
                shutil.copyfile(path, Path(draft, path.name))
        try:
            with closing(Store(draft, read_only=True)) as store:
                for _ in store.scan(b""):  # reading checks every block's checksum
                    pass
        except StateError as error:
            raise StateError(str(error).replace(draft, str(source))) from None
        files = sorted(Path(draft).iterdir(), key=lambda path: path.name == "CURRENT")
        size = sum(path.stat().st_size for path in files)
        for path in files:
            _sync(path)
            path.rename(target / path.name)
    _sync(target)
    return size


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
