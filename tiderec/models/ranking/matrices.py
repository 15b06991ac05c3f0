"""Matrix products with 32 columns. Left to itself LLVM keeps the sums in memory, which is several times slower."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tiderec.kernels import part
from tiderec.numerics import Array

COLUMNS = 32
_VECTOR = ir.VectorType(ir.FloatType(), COLUMNS)


class _RowType(types.Type):
    """A whole row as one value, which lives in vector registers."""


_ROW = _RowType("tiderec.row")
register_model(_RowType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    assert kind.dtype == types.float32 and kind.layout == "C"
    return builder.bitcast(context.make_array(kind)(context, builder, array).data, _VECTOR.as_pointer())


@intrinsic
def _zeros(context: Any) -> Any:
    return _ROW(), lambda *_: _VECTOR(None)


@intrinsic
def _load(context: Any, array: Any) -> Any:
    return _ROW(array), lambda context, builder, _, args: builder.load(
        _address(context, builder, array, args[0]), align=4
    )


@intrinsic
def _store(context: Any, array: Any, row: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[1], _address(context, builder, array, args[0]), align=4)

    return types.void(array, row), build


@intrinsic
def _add_scaled(context: Any, total: Any, row: Any, scale: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[2], ir.IntType(32)(0))
        scales = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), COLUMNS)(None))
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{COLUMNS}f32")
        return builder.call(fused, [args[1], scales, args[0]])

    return _ROW(total, row, types.float32), build


@part
def multiply(left: Array, right: Array, product: Array) -> None:
    """product = left @ right, in float32. `left` may be any view; its number of rows must divide by four."""
    for first in range(0, len(left), 4):
        four = left[first : first + 4]
        a = b = c = d = _zeros()
        for at in range(left.shape[1]):
            row = _load(right[at])
            a, b = _add_scaled(a, row, four[0, at]), _add_scaled(b, row, four[1, at])
            c, d = _add_scaled(c, row, four[2, at]), _add_scaled(d, row, four[3, at])
        _store(product[first], a)
        _store(product[first + 1], b)
        _store(product[first + 2], c)
        _store(product[first + 3], d)
