"""How functions are compiled.

Kernels never allocate: the caller passes in outputs and scratch. That lets Numba drop reference counting,
which otherwise costs more than the arithmetic when tuples of arrays are handed from function to function.
So inside a kernel there is no `np.zeros`, no array expression and no `a[:] = b`, and no array is returned to Python.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from tiderec.compiled.cache import KernelCache
from tiderec.compiled.toolchain import USES_PIPELINE

if USES_PIPELINE:
    from tiderec.compiled.pipeline import make_kernel, register_fragment, register_shared
else:
    from tiderec.compiled.public import make_kernel, register_fragment, register_shared

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it rounds differently in code that has just been compiled and in the same code from the cache.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL, and its machine code is kept between runs."""
    return _cached_kernel(function, releases_gil=True)


def brief_kernel(function: Function) -> Function:
    """A kernel that takes microseconds, and so keeps the GIL. Beside other threads, getting it back takes longer."""
    return _cached_kernel(function, releases_gil=False)


def _cached_kernel(function: Function, releases_gil: bool) -> Function:
    options = _OPTIONS | {"nogil": releases_gil}
    compiled = make_kernel(function, options)
    compiled._cache = KernelCache(function, options)
    return cast(Function, compiled)


def unchecked_kernel(function: Function) -> Function:
    return unchecked(kernel(function))


def unchecked(compiled: Any) -> Any:
    """Calls a kernel without Numba's look at each argument, which for a whole shop costs as much as a list.

    Its arguments must always have the types that they have in its first call, and be contiguous.
    With `NUMBA_BOUNDSCHECK=1` that is checked too.
    """
    entry: Any = None
    first_types: Any = None

    def call(*args: Any) -> Any:
        nonlocal entry, first_types
        if entry is None:
            first_types = tuple(map(numba.typeof, args))
            entry = compiled.compile(first_types)
        return entry(*args)

    def checked_call(*args: Any) -> Any:
        if first_types not in (None, types := tuple(map(numba.typeof, args))):
            raise TypeError(f"{compiled.__name__} was compiled for {first_types}, and is called with {types}")
        return call(*args)

    return checked_call if numba.config.BOUNDSCHECK else call


def jitable(function: Function) -> Function:
    """Marks a function that only kernels call. From Python it runs as it stands."""
    register_fragment(function, _OPTIONS | {"forceinline": False})  # or it would inherit its first caller's
    return function


def shared(function: Function) -> Function:
    """A large `jitable` that several kernels call. It is compiled and cached by itself, and not into each of them."""
    register_shared(function, _OPTIONS | {"forceinline": False})
    return function


def inline(function: Function) -> Function:
    """A `jitable` so small, or so deep in a loop, that it must be compiled into its callers."""
    register_fragment(function, _OPTIONS | {"forceinline": True})
    return function


def inline_always(function: Function) -> Function:
    """An `inline` that returns a slice of an array, which Numba's own compiler must paste into the caller."""
    return inline(function) if USES_PIPELINE else cast(Function, numba.njit(inline="always")(function))
