"""What kernels build on gives what NumPy does."""

import numpy as np
import pytest

from tiderec.compiled.apart import ask_at, compile_apart, run_at
from tiderec.compiled.jit import inline, inline_always, kernel, shared
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.topk import distinct
from tiderec.compiled.vectors import COLUMNS, multiply
from tiderec.state.columns import ColumnStore
from tiderec.state.store import MemoryStore

DRAW = np.random.default_rng(0)


@inline
def before(row, at):
    return row[at - 1]


@kernel
def ends_of(matrix, at):
    matrix[at - 1, at] = 99
    return matrix[-1][0], matrix[at - 1][at - 2], before(matrix[at], at)


@kernel
def multiplied(left, right, product):
    multiply(left, right, product)


def test_a_negative_index_counts_from_the_end_as_in_python():
    assert ends_of(np.arange(12).reshape(3, 4), 0) == (99, 10, 3)


@inline_always
def rows_between(matrix, start, stop):
    return matrix[start:stop]


@kernel
def size_and_sum(matrix, start, stop):
    total = 0
    for row in rows_between(matrix, start, stop):
        for cell in row[start:]:
            total += cell
    return len(rows_between(matrix, start, stop)), total


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_slice_is_cut_to_fit_as_in_python(order):
    matrix = np.arange(12).reshape((4, 3), order=order)
    for start in range(-6, 7):
        for stop in range(-6, 7):
            assert size_and_sum(matrix, start, stop) == (len(matrix[start:stop]), matrix[start:stop, start:].sum())


@kernel
def extremes(whole, real):
    return min(whole, real), max(whole, real, 0), min(whole, 2)


@pytest.mark.parametrize(("whole", "real"), [(3, 0.5), (-3, -0.5), (1, 7.0)])
def test_min_and_max_take_any_mix_of_numbers(whole, real):
    assert extremes(np.int32(whole), np.float32(real)) == extremes.py_func(whole, real)


@shared
def halved(number):
    if number % 2:
        raise ValueError("odd")
    return number // 2


def test_a_shared_function_gives_each_caller_its_result_or_its_exception():
    half = kernel(lambda number: halved(number))
    quarter = kernel(lambda number: halved(halved(number)))
    assert (half(12), quarter(12)) == (6, 3)
    with pytest.raises(ValueError, match="odd"):
        quarter(6)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_product_of_any_height_leaves_the_next_row_alone(rows):
    left, right = DRAW.random((9, rows), np.float32).T, DRAW.random((9, COLUMNS), np.float32)
    multiplied(left, right, product := np.zeros((rows + 1, COLUMNS), np.float32))
    assert product[:rows] == pytest.approx(left @ right, rel=1e-5)
    assert not product[rows].any()


def test_distinct_rows_ascend_without_row_0():
    assert distinct(np.array([5, 0, 2, 5]), np.array([2, 9])).tolist() == [2, 5, 9]
    assert distinct(np.zeros(3, np.int32)).tolist() == []


@pytest.mark.parametrize("shape", [0, 3, (50_000, 16)])
def test_aligned_zeros(shape):
    array = aligned_zeros(shape, np.float32)
    assert array.shape == np.zeros(shape).shape and not array.any()
    assert array.ctypes.data % 64 == 0 or not array.size


def test_a_column_keeps_its_rows_as_it_grows_and_saves_only_those():
    store = MemoryStore()
    column = (columns := ColumnStore(store, 0)).column("numbers", np.int64, length=1)
    for length in (10, 5000, 5001, 9000, 300_000, 400_000):
        column.reserve(length)
        assert column.data[length - 1] == 0
        column.data[length - 1] = length
        store.write(columns.changes())
    again = ColumnStore(store, 0, columns.manifest).column("numbers", np.int64).data
    assert again[again > 0].tolist() == [10, 5000, 5001, 9000, 300_000, 400_000]


def test_a_kernel_calls_functions_that_were_compiled_apart():
    def is_first_positive(values, scale):
        return values[0] * scale > 0

    def double_first(values):
        values[0] *= 2

    @kernel
    def double_if_positive(values, test, change):
        if ask_at(test, (values, 1.5)):
            run_at(change, (values,))

    for first, expected in ((3, 6), (-3, -3)):
        values = np.array([first])
        double_if_positive(values, compile_apart(is_first_positive, values, 1.5), compile_apart(double_first, values))
        assert values[0] == expected
