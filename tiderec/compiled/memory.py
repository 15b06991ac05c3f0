"""Arrays that start where the processor likes them to."""

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np

CACHE_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 2**21
LEAST_HUGE_BYTES = 3 * 2**18  # from which random reads of small pages miss in the address cache


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """A row of 16 floats then lies in one cache line, and on Linux a large array in huge pages from its start."""
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if size < LEAST_HUGE_BYTES:
        room = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
        return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE_BYTES)
    # Mapped, since the heap would have to write the zeros, and would keep the memory afterwards.
    pages = mmap.mmap(-1, max(size, _HUGE_PAGE_BYTES) + _HUGE_PAGE_BYTES, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # it is only a hint
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages, -np.frombuffer(pages, np.uint8).ctypes.data % _HUGE_PAGE_BYTES)
