"""How one piece of machine code calls another that was compiled by itself."""

from typing import Any

from numba.core import cgutils


def address_of_code(compiled: Any) -> int:
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def call_code(context: Any, builder: Any, function: Any, signature: Any, args: Any) -> Any:
    """Writes a call that passes on any exception, and returns its result."""
    status, result = context.call_conv.call_function(builder, function, signature.return_type, signature.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result
