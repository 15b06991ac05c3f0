"""Keeps kernels' machine code between runs, each in a file that is named by all that went into it.

Numba's own cache watches one source file, so it would miss a change to a callee, a constant or a tuple's fields.
"""

import fcntl
import hashlib
import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import EnumType
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core import caching, compiler, serialize

from tiderec.compiled.calls import address_of_code
from tiderec.compiled.references import layout_of
from tiderec.compiled.toolchain import USES_PIPELINE

_UNUSED_SECONDS = 30 * 86_400  # after which a file is deleted
_CRC_BYTES = 4
_LONGEST_WAIT_SECONDS = 30  # for another process, which may have been stopped
_POLL_SECONDS = 0.05
# What these modules define is not reached by name: the compiler's steps, references, and vectors' operators.
_IMPLICIT = ("calls", "inference", "jit", "lowering", "pipeline", "public", "references", "simd")
_shared: dict[str, Any] = {}  # the shared functions in this process, by symbol


class KernelCache(caching.NullCache):
    """A file that is missing, damaged or cannot be written only costs a compilation."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function = function
        self._options = options

    def _path(self, argument_types: Any, codegen: Any) -> Path:
        parts = (
            _toolchain(),
            codegen.magic_tuple(),
            self._options,
            fingerprint(self._function),
            [*map(layout_of, argument_types)],
        )
        return _folder() / f"{self._function.__name__}-{_digest(parts)}.kernel"

    @contextmanager
    def turn(self, argument_types: Any, codegen: Any) -> Iterator[None]:
        """Waits while another process compiles this kernel, and has others wait for this one."""
        path = self._path(argument_types, codegen)
        with ExitStack() as held:
            if not path.exists():
                with suppress(OSError):
                    _prepare_folder()
                    lock = held.enter_context(path.with_suffix(".lock").open("w"))
                    held.callback(path.with_suffix(".lock").unlink, missing_ok=True)
                    _wait_for(lock)
            yield

    def share(self, argument_types: Any, compiled: Any) -> str:
        """Returns the symbol by which other kernels can call this one. It is the name of its file."""
        name = self._path(argument_types, compiled.codegen).name
        _share(name, compiled)
        return name

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        return _load(self._path(argument_types, context.codegen()).name, context)

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses of this process
            return
        # Callees' environments go unused without Python objects, and loading them would import much of SciPy.
        *parts, _environments = compiled._reduce()
        callees = [function.name for function in compiled.library._final_module.functions if function.name in _shared]
        body = serialize.dumps((parts, callees))
        with suppress(OSError):
            _prepare_folder()
            with NamedTemporaryFile(dir=_folder(), delete=False) as draft:
                draft.write(_crc(body) + body)
            os.chmod(draft.name, 0o644)
            os.replace(draft.name, self._path(argument_types, compiled.codegen))


def _load(name: str, context: Any) -> Any:
    """Returns the kernel in a file, or None unless it and the shared functions that it calls can all be read."""
    if name in _shared:
        return _shared[name]
    path = _folder() / name
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    if stored[:_CRC_BYTES] != _crc(stored[_CRC_BYTES:]):
        return None
    with suppress(OSError):
        os.utime(path)
    if numba.config.BOUNDSCHECK or not USES_PIPELINE:  # only then is Numba's runtime, slow to load, needed
        context.refresh()
    parts, callees = serialize.cloudpickle.loads(stored[_CRC_BYTES:])
    for callee in callees:
        compiled = _load(callee, context)
        if compiled is None:
            return None
        _share(callee, compiled)
    return compiler.CompileResult._rebuild(context, *parts, ())


def _share(name: str, compiled: Any) -> None:
    _shared[name] = compiled
    llvm.add_symbol(name, address_of_code(compiled))


def _wait_for(lock: Any) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_POLL_SECONDS)


@cache
def _folder() -> Path:
    """In the user's cache, since the install may be read-only."""
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "tiderec", "kernels")


@cache
def _prepare_folder() -> None:
    _folder().mkdir(parents=True, exist_ok=True)
    for path in _folder().iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                path.unlink()


def _crc(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CRC_BYTES)


def _digest(parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _toolchain() -> str:
    sources = [Path(__file__).with_stem(name).read_bytes() for name in _IMPLICIT]
    return _digest((sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK, USES_PIPELINE, sources))


def fingerprint(function: FunctionType) -> str:
    """Covers a function's code, and the code and the constants that it reaches by name, in whatever file."""
    reached, seen = [function], {function}
    for one in reached:
        callees = [callee for callee in _read(one)[1] if callee not in seen]
        reached += callees
        seen.update(callees)
    return _digest([_read(one)[0] for one in reached])


@cache
def _read(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """A digest of the function alone, and the functions that it names."""
    scope, callees = function.__globals__, list[FunctionType]()

    def of_code(code: CodeType) -> Any:
        constants = [of_code(one) if isinstance(one, CodeType) else one for one in code.co_consts]
        named = [of_value(scope[name], code.co_names) for name in code.co_names if name in scope]
        return code.co_code, code.co_names, constants, named

    def of_value(value: Any, attributes: tuple[str, ...] = ()) -> Any:
        value = getattr(value, "py_func", getattr(value, "_defn", value))  # of a kernel or an intrinsic
        if isinstance(value, ModuleType):
            members = vars(value) if value.__name__.startswith("tiderec") else {}
            return value.__name__, [of_value(members[name]) for name in attributes if name in members]
        if isinstance(value, FunctionType) and not value.__module__.startswith(("numba", "llvmlite")):
            callees.append(value)
        if isinstance(value, EnumType):
            return repr(list(value))
        if isinstance(value, np.ndarray):
            return str(value.dtype), value.shape, value.tobytes()
        if isinstance(value, tuple):
            return getattr(value, "_fields", ()), [*map(of_value, value)]
        if isinstance(value, type | FunctionType):
            return value.__module__, value.__qualname__, getattr(value, "_fields", ())
        return str(value)

    bound = (*(cell.cell_contents for cell in function.__closure__ or ()), function.__defaults__)
    return _digest((function.__module__, function.__qualname__, of_code(function.__code__), of_value(bound))), callees
