"""Asks for memory ahead of its use. Making a list is mostly waiting for rows scattered over large arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tiderec.kernels import inline
from tiderec.numerics import Array, i64


@intrinsic
def _prefetch(context: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer, number = builder.inttoptr(args[0], cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, number(0), number(3), number(1)])  # to read, into every cache, as data

    return types.void(types.intp), build


@inline
def prefetch(array: Array, row: int) -> None:
    first = i64(array.ctypes.data) + row * array.strides[0]
    _prefetch(first)
    _prefetch(first + array.strides[0] - 1)
