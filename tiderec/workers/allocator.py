"""Makes glibc give freed memory back to the system. Left alone, it keeps as much as each thread has ever needed.

With another C library, these functions do nothing.
"""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 4 * 2**20  # more than any array of one chunk of a log, since those are worth using again


def release_large_blocks() -> None:
    """From now on, a large block goes back as soon as it is freed. This holds for the whole process."""
    _call("mallopt", _M_MMAP_THRESHOLD, _LARGE_BYTES)
    _call("mallopt", _M_TRIM_THRESHOLD, 4 * _LARGE_BYTES)


def release_freed() -> None:
    """Gives back all that has been freed so far."""
    _call("malloc_trim", 0)


def _call(name: str, *arguments: int) -> None:
    with suppress(AttributeError, OSError, TypeError):
        getattr(ctypes.CDLL(None), name)(*arguments)
