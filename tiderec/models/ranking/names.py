"""Names for the places in a vector."""

from collections import namedtuple
from collections.abc import Iterable
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array


def numbered(names: Iterable[str]) -> Any:
    """An object whose attribute of each name is its place. Kernels read these as constants."""
    names = list(names)
    return namedtuple("Places", names)(*range(len(names)))


def places_of(places: Any, names: list[Any]) -> Array:
    """Returns the places of some names, in the shape of the list, so that a kernel can loop over them in any order."""
    return np.vectorize(places._asdict().__getitem__, [np.int64])(names)
