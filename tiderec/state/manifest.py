"""What a state says of itself: its settings, its models, and the layout of each column.

Stored numbers are matched to today's declarations by name. So a field or a signal can be added, dropped or moved
with no migration of its own: what is new starts at zero.
"""

from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.state.store import FORMAT, SHARED

MANIFEST_KEY = SHARED + b"manifest"

Axis = int | tuple[str, ...]
"""A length, or a name for each place. Places named "" are spare."""


class Fields(msgspec.Struct, frozen=True):
    size: int
    fields: tuple[tuple[str, str, tuple[int, ...], int], ...]  # name, type, shape, offset


class Layout(msgspec.Struct, frozen=True):
    """The layout of one row of a column."""

    dtype: str | Fields
    shape: tuple[Axis | None, ...] = ()  # None: the length that the stored settings give
    owner: str = ""  # a domain, or a domain and its model

    @classmethod
    def of(cls, dtype: np.dtype, shape: tuple[Axis, ...] = (), owner: str = "") -> "Layout":
        if dtype.fields is None:
            return cls(dtype.str, shape, owner)
        fields = tuple((name, kind.base.str, kind.shape, at) for name, (kind, at, *_) in dtype.fields.items())
        return cls(Fields(dtype.itemsize, fields), shape, owner)

    @property
    def numpy(self) -> np.dtype:
        if isinstance(self.dtype, str):
            return np.dtype(self.dtype)
        names, kinds, shapes, offsets = zip(*self.dtype.fields, strict=True)
        formats = list(zip(kinds, shapes, strict=True))
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": self.dtype.size})

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(len(axis) if isinstance(axis, tuple) else axis or 0 for axis in self.shape)

    def completed_by(self, declared: "Layout") -> "Layout":
        shape = tuple(declared.shape[at] if axis is None else axis for at, axis in enumerate(self.shape))
        return Layout(self.dtype, shape, declared.owner)


class StoredModel(msgspec.Struct):
    scope: str  # its columns' names begin with this. A domain's first model has ""
    settings: dict[str, Any]


class Manifest(msgspec.Struct):
    settings: dict[str, Any]  # see `configuration.learned_under`
    first_settings: dict[str, Any]  # that the state began with, by which `migrations` reads its oldest records
    format: int = FORMAT
    columns: dict[str, Layout] = {}
    models: dict[str, list[StoredModel]] = {}  # by domain
    models_made: dict[str, int] = {}


def convert(stored: Array, old: Layout, new: Layout) -> Array:
    """Rows in the old layout, in the new one."""
    rows = np.zeros((len(stored), *new.lengths), new.numpy)
    shared = [_shared_places(before, after) for before, after in zip(old.shape, new.shape, strict=True)]
    source: Any = (slice(None), *np.ix_(*(places for places, _ in shared)))
    target: Any = (slice(None), *np.ix_(*(places for _, places in shared)))
    rows[target] = recast(stored[source], rows.dtype)
    return rows


def recast(rows: Array, dtype: np.dtype) -> Array:
    """Returns the rows with another type. Fields are matched by name, and one that the rows lack is 0."""
    if dtype.names is None:
        return rows.astype(dtype)
    cast = np.zeros(rows.shape, dtype)
    for name in set(rows.dtype.names or ()) & set(dtype.names):
        cast[name] = rows[name]
    return cast


def _shared_places(old: Any, new: Any) -> tuple[list[int], list[int]]:
    old, new = (list(range(1, axis + 1)) if isinstance(axis, int) else axis for axis in (old, new))
    names = [name for name in new if name and name in old]
    return [old.index(name) for name in names], [new.index(name) for name in names]
