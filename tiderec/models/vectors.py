"""Arithmetic on short, contiguous float32 vectors, eight numbers at a time.

LLVM vectorises a loop of unknown length for 32 numbers or more, which leaves 16 factors to its slow remainder.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tiderec.kernels import inline
from tiderec.numerics import Array, f32, fast_exp2, fast_log2

LANES = 8
_BLOCK = ir.VectorType(ir.FloatType(), LANES)


def padded(vectors: Array) -> Array:
    """A copy whose rows are filled up with zeros to whole blocks."""
    wide = np.zeros((len(vectors), -(-vectors.shape[1] // LANES) * LANES), np.float32)
    wide[:, : vectors.shape[1]] = vectors
    return wide


def _blocks(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    assert kind.dtype == types.float32 and kind.layout == "C"
    return builder.bitcast(context.make_array(kind)(context, builder, array).data, _BLOCK.as_pointer())


def _shuffled(builder: Any, block: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(block, block, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def sum_of_lanes(builder: Any, vector: Any) -> Any:
    """Adds halves together, so the order, and with it the rounding, is always the same."""
    width = vector.type.count
    while width % 2 == 0:
        width //= 2
        vector = builder.fadd(*(_shuffled(builder, vector, [*range(first, first + width)]) for first in (0, width)))
    return reduce(builder.fadd, (builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(width)))


@intrinsic
def _inner_of_blocks(context: Any, left: Any, right: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sides = [_blocks(context, builder, signature.args[at], args[at]) for at in (0, 1)]
        sums = cgutils.alloca_once_value(builder, _BLOCK(None))
        with cgutils.for_range(builder, args[2]) as loop:
            one, other = (builder.load(builder.gep(side, [loop.index]), align=4) for side in sides)
            builder.store(builder.fadd(builder.load(sums), builder.fmul(one, other)), sums)
        return sum_of_lanes(builder, builder.load(sums))

    return types.float32(left, right, types.intp), build


@intrinsic
def _blend_blocks(context: Any, target: Any, keep: Any, source: Any, scale: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sides = [_blocks(context, builder, signature.args[at], args[at]) for at in (0, 2)]
        firsts = [builder.insert_element(_BLOCK(None), args[at], ir.IntType(32)(0)) for at in (1, 3)]
        weights = [_shuffled(builder, first, [0] * LANES) for first in firsts]
        with cgutils.for_range(builder, args[4]) as loop:
            places = [builder.gep(side, [loop.index]) for side in sides]
            terms = [builder.fmul(builder.load(places[at], align=4), weights[at]) for at in (0, 1)]
            builder.store(builder.fadd(*terms), places[0], align=4)

    return types.void(target, types.float32, source, types.float32, types.intp), build


@inline
def inner(left: Array, right: Array) -> Any:
    total = _inner_of_blocks(left, right, len(left) >> 3)
    for at in range(len(left) & -LANES, len(left)):
        total += left[at] * right[at]
    return total


@inline
def blend(target: Array, keep: float, source: Array, scale: float) -> None:
    """target = keep * target + scale * source"""
    _blend_blocks(target, f32(keep), source, f32(scale), len(target) >> 3)
    for at in range(len(target) & -LANES, len(target)):
        target[at] = f32(keep) * target[at] + f32(scale) * source[at]


@inline
def logistic(x: Any) -> Any:
    """`numerics.sigmoid` to within 0.0001, without a call to the C library."""
    return f32(1) / (f32(1) + fast_exp2(f32(-1.442695) * f32(x)))


@inline
def softplus(x: Any) -> Any:
    """log(1 + e^x), to within 0.001."""
    return max(f32(x), f32(0)) + f32(0.693147) * fast_log2(f32(1) + fast_exp2(f32(-1.442695) * abs(f32(x))))
