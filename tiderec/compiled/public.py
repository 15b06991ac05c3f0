"""Compiles through Numba's public interfaces, for the versions of Numba that `pipeline.py` is not tested on."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable


def make_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return numba.njit(**options)(function)


def register_fragment(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Lets kernels call a function."""
    register_jitable(**options)(function)


register_shared = register_fragment
