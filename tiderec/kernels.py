"""How functions are compiled and cached.

Kernels never allocate: the caller passes in outputs and scratch. That lets Numba drop reference counting,
which otherwise costs more than the arithmetic when tuples of arrays are handed from function to function.
So inside a kernel there is no `np.zeros`, no array expression and no `a[:] = b`, and no array is returned to Python.
"""

import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parent.parent
# No fastmath: it rounds differently in code that has just been compiled and in the same code from the cache.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL, and its machine code is kept between runs."""
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    if _cache_folder() is not None:
        usual, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, f"{__name__}.Locator"
        compiled._cache = _Cache(function)
        numba.config.CACHE_LOCATOR_CLASSES = usual
    return cast(Function, compiled)


def steady(function: Function) -> Function:
    """A kernel that is called without Numba's look at each argument, which for a whole shop costs as much as a list.

    Its arguments must always have the types that they have in its first call, and be contiguous.
    """
    compiled: Any = kernel(function)
    entry: Any = None

    def call(*args: Any) -> Any:
        nonlocal entry
        if entry is None:
            entry = compiled.compile(tuple(map(numba.typeof, args)))
        return entry(*args)

    return cast(Function, call)


def part(function: Function) -> Function:
    """Marks a function that only kernels call. From Python it runs as it stands."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A `part` so small, or so deep in a loop, that it must be compiled into its callers."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def slices(function: Function) -> Function:
    """An `inline` that returns a slice of an array, which Numba allows only if it pastes the source into the caller."""
    return cast(Function, numba.njit(inline="always")(function))


@cache
def _cache_folder() -> Path | None:
    """In the user's cache, since the install may be read-only."""
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(home, "tiderec", f"kernels-{numba.__version__}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@cache
def _fingerprint(path: Path) -> str:
    """Covers a file and the kernel files that it imports. Numba alone would miss a change to a callee."""
    source = path.read_text("utf-8") if path.exists() else ""
    if "tiderec.kernels" not in source and path != Path(__file__):
        return ""
    imports = re.findall(r"^from (tiderec[\w.]+) import", source, re.MULTILINE)
    below = "".join(_fingerprint(_ROOT / f"{name.replace('.', '/')}.py") for name in imports)
    return hashlib.sha256((source + below).encode()).hexdigest()[:20]


class Locator(caching.UserWideCacheLocator):
    """Files a kernel under the fingerprint of its sources."""

    def get_cache_path(self) -> str:
        return f"{_cache_folder()}/{self.get_source_stamp()}"

    def get_source_stamp(self) -> str:
        return _fingerprint(Path(self._py_file))


class _Cache(caching.FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skips loading the compiler and its runtime: half a second, for nothing that a finished kernel uses."""
        return self._load_overload(signature, context)


class _FirstRunNotice(event.Listener):
    told = False

    def on_start(self, event: event.Event) -> None:
        if not self.told:
            self.told = True
            logging.getLogger("tiderec").info("Compiling kernels for this machine. Later runs start at once.")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
