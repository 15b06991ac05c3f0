"""Weights that each worker of a cluster trains on its own users, and that the workers average among themselves."""

import zlib

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.state.columns import ColumnStore


def own_weights(columns: ColumnStore) -> dict[str, bytes]:
    """Returns the weights as they stand, for the other workers."""
    return {key: array.tobytes() for key, array in _averaged(columns).items()}


def blend_in(columns: ColumnStore, weights: dict[str, bytes], share: float) -> None:
    """Moves the weights towards those of a worker that has this share of the users."""
    for key, array in _averaged(columns).items():
        if key in weights:
            array += share * (np.frombuffer(weights[key], array.dtype).reshape(array.shape) - array)


def _averaged(columns: ColumnStore) -> dict[str, Array]:
    """Each key tells the column's layout too, since a worker of another release may have other signals."""
    arrays = {}
    for name in columns.averaged:
        layout = zlib.crc32(msgspec.msgpack.encode(columns.manifest.columns[name]))
        arrays[f"{name}/{layout:x}"] = columns.by_name[name].data[0]
    return arrays
