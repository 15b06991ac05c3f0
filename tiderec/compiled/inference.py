"""Numba's type inference, with each call and attribute resolved once for a kernel and all that it calls.

Numba tries every definition of an operator again for each use, and in each round of inference. Like `pipeline.py`,
this file builds on Numba's private interfaces.
"""

from functools import cache
from typing import Any

from numba import types
from numba.core import errors, typed_passes
from numba.core.compiler_machinery import FunctionPass, register_pass


@cache
def signature_of(context: Any, function: Any, args: tuple[Any, ...]) -> Any:
    return context.resolve_function_type(function, args, {})


@cache
def _attribute_of(context: Any, owner: Any, name: str) -> Any:
    return context.resolve_getattr(owner, name)


class _Remembering:
    """A typing context that remembers its answers."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        if keywords:
            return self._context.resolve_function_type(function, args, keywords)
        return signature_of(self._context, function, tuple(args))

    def resolve_getattr(self, owner: Any, name: str) -> Any:
        return _attribute_of(self._context, owner, name)


@register_pass(mutates_CFG=True, analysis_only=False)
class InferTypes(FunctionPass):
    """Unlike Numba's own pass, this lets a function return a slice of an array to another compiled function."""

    _name = "tiderec_inference"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        is_kernel = not state.flags.no_cpython_wrapper
        if is_kernel:  # since the last one, other users of Numba may have changed which code a signature stands for
            signature_of.cache_clear()
            _attribute_of.cache_clear()
        context = _Remembering(state.typingctx)
        found = typed_passes.type_inference_stage(context, state.targetctx, state.func_ir, state.args, None)
        if is_kernel and isinstance(found.return_type, types.Array):
            raise errors.TypingError("A kernel cannot return an array to Python.")
        state.typemap = found.typemap
        state.return_type = found.return_type
        state.calltypes = found.calltypes
        return True
