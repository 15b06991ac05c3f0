"""Lets a kernel call another by its address, so that each is compiled and cached by itself.

A callee that is compiled into its caller is compiled again for every caller. For a large one that is called once for
each basket, this costs far more than the call saves.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic

from tiderec.compiled.calls import address_of_code, call_code
from tiderec.compiled.jit import kernel
from tiderec.compiled.notices import on_long_compilation

_kernel_of = cache(kernel)


class _Announcer(event.Listener):
    def on_start(self, event: event.Event) -> None:
        while on_long_compilation:
            on_long_compilation.pop()()

    def on_end(self, event: event.Event) -> None:
        pass


def compile_apart(function: Callable[..., Any], *arguments: Any) -> int:
    """Compiles a function for arguments of these types, and returns its address."""
    dispatcher: Any = _kernel_of(function)
    signature = tuple(map(numba.typeof, arguments))
    turn = dispatcher._cache.turn(signature, dispatcher.targetctx.codegen())
    with turn, event.install_listener("numba:compile", _Announcer()):
        dispatcher.compile(signature)
    return address_of_code(dispatcher.overloads[signature])


def _caller(result: Any) -> Any:
    def call(_: Any, address: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            kind = context.call_conv.get_function_type(result, arguments.types)
            function = builder.inttoptr(values[0], kind.as_pointer())
            given = cgutils.unpack_tuple(builder, values[1])
            return call_code(context, builder, function, result(*arguments.types), given)

        return result(types.int64, arguments), emit

    return intrinsic(call)


run_at = _caller(types.none)
"""Calls the function at an address with a tuple of arguments, which must have the types that it was compiled for."""

ask_at = _caller(types.boolean)
"""The same, for a function that returns True or False."""
