"""Names for the places in a vector."""

from collections import namedtuple
from collections.abc import Iterable
from typing import Any


def numbered(names: Iterable[str]) -> Any:
    """An object whose attribute of each name is its place. Kernels read these as constants."""
    names = list(names)
    return namedtuple("Places", names)(*range(len(names)))
