"""Writes shorter LLVM code for what kernels do most: indexing, slicing, `len`, `min` and `max`.

Numba copies an array's description to the stack for each of these, and leaves LLVM to undo that, which was two fifths
of all the code to be written and optimised. The meaning is Numba's own: a negative index counts from the end, and a
slice is cut to fit. Like `pipeline.py`, this file builds on Numba's private interfaces.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from numba import types
from numba.core import ir, lowering, typed_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.cpython.builtins import do_minmax
from numba.extending import lower_builtin
from numba.np.arrayobj import load_item, store_item

from tiderec.compiled.inference import signature_of
from tiderec.compiled.references import array_value

_START = 0
_STOP = 1


class _Lower(lowering.Lower):
    """Leaves to Numba any array that is not contiguous, and all of them when bounds are to be checked."""

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        kind = self.typeof(value.name)
        result = signature.return_type
        if self._is_plain(kind) and signature.args[1] == types.slice2_type:
            found = self._slice(value, self.loadvar(index.name), result)
        elif self._is_plain(kind) and (indices := self._integers(index)):
            pointer = self._pointer(value, indices)
            if len(indices) == kind.ndim:
                found = load_item(self.context, self.builder, kind, pointer)
            else:
                shape, strides = (self._per_axis(value, field)[len(indices) :] for field in ("shape", "strides"))
                found = array_value(self.context, self.builder, result, pointer, shape, strides)
        else:
            return super().lower_getitem(resty, expr, value, index, signature)
        return self.context.cast(self.builder, found, result, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        kind = self.typeof(target.name)
        if self._is_plain(kind) and len(indices := self._integers(index)) == kind.ndim:
            given = self._cast_var(value, signature.args[2])
            element = self.context.cast(self.builder, given, signature.args[2], kind.dtype)
            store_item(self.context, self.builder, kind, element, self._pointer(target, indices))
        else:
            super().lower_setitem(target, index, value, signature)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        is_len = getattr(self.typeof(expr.func.name), "typing_key", None) is len
        if is_len and self._is_plain(self.typeof(expr.args[0].name)):
            return self.context.cast(self.builder, self._per_axis(expr.args[0], "shape")[0], types.intp, resty)
        return super().lower_call(resty, expr)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        signature = self.fndesc.calltypes[expr]
        if expr.static_rhs is not ir.UNDEFINED or not _are_numbers(signature.args):  # a constant power has its own code
            return super().lower_binop(resty, expr, op)
        typing = self.context.typing_context
        function = typing.resolve_value_type(op)
        emit = self.context.get_function(function, signature_of(typing, function, signature.args))
        operands = self._cast_var(expr.lhs, signature.args[0]), self._cast_var(expr.rhs, signature.args[1])
        return self.context.cast(self.builder, emit(self.builder, operands), signature.return_type, resty)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        """Numba would first load the old value, to release it."""
        if name in self._singly_assigned_vars:
            super().storevar(value, name, argidx)
        else:
            self.builder.store(value, self.getvar(name))

    def _is_plain(self, kind: Any) -> bool:
        is_array = isinstance(kind, types.Array) and kind.layout == "C" and kind.ndim > 0
        return is_array and not self.context.enable_boundscheck

    def _field(self, array: Any, name: str, *within: int) -> Any:
        place = self.context.data_model_manager[self.typeof(array.name)].get_field_position(name)
        return self.builder.extract_value(self.loadvar(array.name), [place, *within])

    def _per_axis(self, array: Any, name: str) -> list[Any]:
        return [self._field(array, name, axis) for axis in range(self.typeof(array.name).ndim)]

    def _integers(self, index: Any) -> list[tuple[Any, Any]]:
        """The type and the value of each part of an index, or nothing unless all are integers."""
        kind = self.typeof(index.name)
        if isinstance(kind, types.Integer):
            return [(kind, self.loadvar(index.name))]
        if not isinstance(kind, types.BaseTuple) or not all(isinstance(one, types.Integer) for one in kind):
            return []
        return [(one, self.builder.extract_value(self.loadvar(index.name), at)) for at, one in enumerate(kind)]

    def _pointer(self, array: Any, indices: list[tuple[Any, Any]]) -> Any:
        """The address of the first element that these indices pick."""
        shape = self._per_axis(array, "shape")
        offsets = []
        for axis, (kind, index) in enumerate(indices):
            place = self.context.cast(self.builder, index, kind, types.intp if kind.signed else types.uintp)
            place = self._from_start(place, shape[axis]) if kind.signed else place
            offsets.append(reduce(self.builder.mul, shape[axis + 1 :], place))
        return self.builder.gep(self._field(array, "data"), [reduce(self.builder.add, offsets)])

    def _slice(self, array: Any, bounds: Any, result: Any) -> Any:
        builder = self.builder
        size, *rest = self._per_axis(array, "shape")
        start = self._clipped(self._from_start(builder.extract_value(bounds, _START), size), size.type(0), size)
        stop = self._clipped(self._from_start(builder.extract_value(bounds, _STOP), size), start, size)
        pointer = builder.gep(self._field(array, "data"), [reduce(builder.mul, rest, start)])
        shape = [builder.sub(stop, start), *rest]
        return array_value(self.context, builder, result, pointer, shape, self._per_axis(array, "strides"))

    def _from_start(self, index: Any, size: Any) -> Any:
        is_negative = self.builder.icmp_signed("<", index, index.type(0))
        return self.builder.select(is_negative, self.builder.add(index, size), index)

    def _clipped(self, index: Any, low: Any, high: Any) -> Any:
        index = self.builder.select(self.builder.icmp_signed("<", index, low), low, index)
        return self.builder.select(self.builder.icmp_signed(">", index, high), high, index)


@register_pass(mutates_CFG=True, analysis_only=False)
class ShortLowering(typed_passes.BaseNativeLowering):
    _name = "tiderec_lowering"
    lowering_class = _Lower


def _are_numbers(kinds: Any) -> bool:
    return all(isinstance(one, types.Number | types.Boolean) for one in kinds)


def _extreme(comparison: Callable[[Any, Any], Any]) -> Callable[..., None]:
    """Returns a stand-in for `min` or `max` of several numbers. Numba compiles a function for each mix of types."""

    def stand_in(*numbers: Any) -> None:
        pass

    class Typing(AbstractTemplate):
        key = stand_in

        def generic(self, args: Any, _keywords: Any) -> Any:
            args = [*map(types.unliteral, args)]
            return signature(self.context.unify_types(*args), *args) if _are_numbers(args) else None

    @lower_builtin(stand_in, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return do_minmax(context, builder, signature.args, args, comparison)

    infer_global(stand_in, types.Function(Typing))
    return stand_in


_STAND_INS = {"min": _extreme(operator.lt), "max": _extreme(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class ReplaceExtremes(FunctionPass):
    _name = "tiderec_extremes"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                named = statement.value
                if isinstance(named, ir.Global) and (named.value is min or named.value is max):
                    named.value = _STAND_INS[named.value.__name__]
                    named.name = f"short_{named.name}"
        return True
