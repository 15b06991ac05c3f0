"""What makes a call from Python cheap: short kernels that keep the GIL, and references that travel as numbers."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from tiderec.compiled.jit import Function, kernel


def brief_kernel(function: Function) -> Function:
    """A kernel that takes microseconds, and so keeps the GIL. Beside other threads, getting it back takes longer."""
    function.__qualname__ += ".brief"  # which files its machine code apart from a `kernel`'s
    compiled: Any = kernel(function)
    compiled.targetoptions["nogil"] = False
    return compiled


def address_of(reference: Any) -> int:
    """Where kernels find a tuple that is `by_reference`. It holds for as long as the tuple is kept."""
    return reference._address


@intrinsic
def reference_at(_: Any, like: Any, address: Any) -> Any:
    """The tuple at an address from `address_of`. Its members must have the same types as those of `like`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(like))

    return like(like, types.int64), emit
