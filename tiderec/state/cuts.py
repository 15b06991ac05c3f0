"""When accounts last unfollowed or blocked each other. A follow from before then is over, whenever it arrives."""

from typing import Any, NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, i64, mix, u64
from tiderec.state.columns import ColumnStore
from tiderec.state.keys import KeyIndex, row_of

ACTS = ("unfollow", "block", "unblock")
CUT = np.dtype([("ends", "<i8", 2), *((act, "<i8", 2) for act in ACTS)])
"""The keys of two accounts, the lower first, and by end, the stamp of the latest time that it did each thing."""


class CutArrays(NamedTuple):
    table: Array
    keys: Array
    cuts: Array  # the first is blank


class Cuts:
    """Accounts go by their keys here, so a block of an erased account needs no id, and holds if it returns."""

    def __init__(self, columns: ColumnStore) -> None:
        self._index = KeyIndex(columns, "graph.cuts.keys")
        self._cuts = columns.column("graph.cuts", CUT, length=self._index.size)

    @property
    def arrays(self) -> CutArrays:
        return CutArrays(self._index.table, self._index.keys.data, self._cuts.data)

    def make_room(self, users: Array, targets: Array) -> None:
        self._index.add(_unordered_keys(users, targets))
        self._cuts.reserve(self._index.size)

    def acts(self, act: str, account: int | None = None) -> tuple[Array, Array, Array]:
        """Who did this, to whom, and when they last did, in order of time. `account` must be at one end."""
        cuts = self._cuts.data if account is None else self._cuts.data[self._places(account)]
        places, sides = np.nonzero(cuts[act])
        order = np.argsort(cuts[act][places, sides], kind="stable")
        places = places[order]
        sides = sides[order]
        return cuts["ends"][places, sides], cuts["ends"][places, 1 - sides], time_of(cuts[act][places, sides])

    def latest(self, users: Array, targets: Array, act: str, both_ways: bool = False) -> Array:
        """When each user last did this to its target, by their keys. It is negative for never."""
        stamps = self._cuts.data[act][self._index.find(_unordered_keys(users, targets))]
        return time_of(stamps.max(axis=1) if both_ways else np.where(users > targets, stamps[:, 1], stamps[:, 0]))

    def _places(self, account: int) -> Array:
        return np.flatnonzero((self._cuts.data["ends"] == account).any(axis=1))

    def wipe(self, account: int) -> None:
        """Blanks what was done by or to the account."""
        places = self._places(account)
        self._cuts.data[places] = self._index.keys.data[places] = 0


@inline
def stamp_of(time: Any) -> Any:
    """A time, or an array of them, as it stands in a column, where 0 means never."""
    return time + 1


def time_of(stamps: Array) -> Array:
    return stamps - 1


@inline
def pair_key(first: int, second: int) -> int:
    return i64(mix(mix(first) + u64(second)))


def pair_keys(firsts: Array, seconds: Array) -> Array:
    keys = np.empty(len(firsts), np.int64)
    _hash_pairs(firsts.astype(np.int64), seconds.astype(np.int64), keys)
    return keys


def _unordered_keys(users: Array, targets: Array) -> Array:
    return pair_keys(np.minimum(users, targets), np.maximum(users, targets))


@kernel
def _hash_pairs(firsts: Array, seconds: Array, keys: Array) -> None:
    for at in range(len(keys)):
        keys[at] = pair_key(firsts[at], seconds[at])


@inline
def cut_between(cuts: CutArrays, user: int, target: int) -> Record:
    """Returns the record of two accounts, which may be the blank one. The user's end of it is `i64(user > target)`."""
    return cuts.cuts[row_of(cuts.table, cuts.keys, pair_key(min(user, target), max(user, target)))]


@inline
def last_cut(cuts: CutArrays, user: int, target: int) -> int:
    """The stamp of the latest thing to end the user's following of the target."""
    cut = cut_between(cuts, user, target)
    return max(cut.unfollow[i64(user > target)], cut.block[0], cut.block[1])


@inline
def is_hidden(cuts: CutArrays, user: int, target: int) -> bool:
    """Whether the target is kept out of the user's lists: the user has unfollowed it, or a block is in force."""
    cut = cut_between(cuts, user, target)
    return cut.unfollow[i64(user > target)] > 0 or cut.block[0] > cut.unblock[0] or cut.block[1] > cut.unblock[1]
