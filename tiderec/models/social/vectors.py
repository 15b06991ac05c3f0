"""Short float32 vectors as values in kernels, so that an update reads like its equation.

`load` takes a record's array field, whose length Numba knows when it compiles. The result lives in SIMD registers
and has `+`, `-`, `*`, `/` and `abs`, lane by lane, with another vector or a number.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from tiderec.kernels import inline
from tiderec.models.vectors import sum_of_lanes

Vector = Any


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(VectorType)
class _Registers(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.width))


def _address(context: Any, builder: Any, kind: Any, field: Any) -> Any:
    lanes = context.get_value_type(VectorType(kind.nitems))
    return builder.bitcast(context.make_array(kind)(context, builder, field).data, lanes.as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any, wanted: VectorType) -> Any:
    """A number in every lane, or a vector as it is."""
    if kind == wanted:
        return value
    number, vector = context.cast(builder, value, kind, types.float32), context.get_value_type(wanted)(None)
    first = builder.insert_element(vector, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(ir.IntType(32), wanted.width)(None))


@intrinsic
def load(_: Any, field: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, field, args[0]), align=4)

    return VectorType(field.nitems)(field), emit


@intrinsic
def store(_: Any, field: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        vector = _spread(context, builder, args[1], value, VectorType(field.nitems))
        builder.store(vector, _address(context, builder, field, args[0]), align=4)

    return types.none(field, value), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return sum_of_lanes(builder, args[0])

    return types.float32(vector), emit


@intrinsic
def zeros_like(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def _magnitude(_: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{vector.width}f32"), args)

    return vector(vector), emit


@overload(abs, strict=False)
def _abs(vector: Any) -> Any:
    return (lambda vector: _magnitude(vector)) if isinstance(vector, VectorType) else None


def _define(instruction: str, *operators: Callable[[Any, Any], Any]) -> None:
    @intrinsic
    def lanewise(_: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, VectorType) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (_spread(context, builder, *pair, result) for pair in zip(args, signature.args, strict=True))
            return getattr(builder, instruction)(*operands)

        return result(left, right), emit

    def choose(left: Any, right: Any) -> Any:
        is_ours = isinstance(left, VectorType) or isinstance(right, VectorType)
        return (lambda left, right: lanewise(left, right)) if is_ours else None

    for one in operators:
        overload(one, strict=False, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)


@inline
def add(field: Any, change: Vector) -> None:
    store(field, load(field) + change)
