"""Calls a kernel without Numba's look at every argument, which for a whole shop takes as long as making a list."""

from typing import Any, cast

import numba

from tiderec.kernels import Function


def steady(compiled: Function) -> Function:
    """For a kernel whose arguments always have the types that they have in its first call, and are contiguous."""
    entry: Any = None

    def call(*args: Any) -> Any:
        nonlocal entry
        if entry is None:
            entry = cast(Any, compiled).compile(tuple(map(numba.typeof, args)))
        return entry(*args)

    return cast(Function, call)
