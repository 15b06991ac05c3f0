"""Arithmetic on contiguous float32 arrays of any length, in blocks.

LLVM vectorises a loop of unknown length for 32 numbers or more, which leaves 16 factors to its slow remainder.
"""

from typing import Any

import numpy as np
from llvmlite import binding as llvm

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, f32, fast_exp2, fast_log2
from tiderec.compiled.simd import add_scaled, blocks_of, total

LANES = 8
COLUMNS = 32  # of a matrix product
_ROWS_AT_ONCE = 4 if llvm.get_host_cpu_features().get("avx512f") else 2
_zeros, _load, _store = blocks_of(LANES)
_zero_row, _load_row, _store_row = blocks_of(COLUMNS)


def padded(vectors: Array) -> Array:
    """A copy whose rows are filled up with zeros to whole blocks."""
    wide = np.zeros((len(vectors), -(-vectors.shape[1] // LANES) * LANES), np.float32)
    wide[:, : vectors.shape[1]] = vectors
    return wide


@inline
def inner(left: Array, right: Array) -> Any:
    sums = _zeros()
    for block in range(len(left) >> 3):
        sums += _load(left, block) * _load(right, block)
    result = total(sums)
    for at in range(len(left) & -LANES, len(left)):
        result += left[at] * right[at]
    return result


@inline
def blend(target: Array, keep: float, source: Array, scale: float) -> None:
    """target = keep * target + scale * source"""
    _blend(target, f32(keep), source, f32(scale))


@inline
def _blend(target: Array, keep: float, source: Array, scale: float) -> None:
    for block in range(len(target) >> 3):
        _store(target, block, _load(target, block) * keep + _load(source, block) * scale)
    for at in range(len(target) & -LANES, len(target)):
        target[at] = keep * target[at] + scale * source[at]


@jitable
def multiply(left: Array, right: Array, product: Array) -> None:
    """product = left @ right. `left` may be any view.

    Left to itself LLVM keeps the sums in memory, which is several times slower. AVX2 has registers for two rows, and
    AVX-512 for four. Each row's sum is the same either way.
    """
    last = len(left) - 1
    for first in range(0, len(left), _ROWS_AT_ONCE):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        first_sum = second_sum = third_sum = fourth_sum = _zero_row()
        for at in range(left.shape[1]):
            row = _load_row(right, at)
            first_sum = add_scaled(first_sum, row, left[first, at])
            second_sum = add_scaled(second_sum, row, left[second, at])
            if _ROWS_AT_ONCE == 4:
                third_sum = add_scaled(third_sum, row, left[third, at])
                fourth_sum = add_scaled(fourth_sum, row, left[fourth, at])
        _store_row(product, first, first_sum)
        _store_row(product, second, second_sum)
        if _ROWS_AT_ONCE == 4:
            _store_row(product, third, third_sum)
            _store_row(product, fourth, fourth_sum)


@inline
def logistic(x: Any) -> Any:
    """`numerics.sigmoid` to within 0.0001, without a call to the C library."""
    return f32(1) / (f32(1) + fast_exp2(f32(-1.442695) * f32(x)))


@inline
def softplus(x: Any) -> Any:
    """log(1 + e^x), to within 0.001."""
    return max(f32(x), f32(0)) + f32(0.693147) * fast_log2(f32(1) + fast_exp2(f32(-1.442695) * abs(f32(x))))
