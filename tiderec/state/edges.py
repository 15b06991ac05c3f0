"""Each account's followees and followers as lists, in which a change costs the same however long they are.

The newest `IN_ORDER` edges of a list, which are what walks read, are in order of time. Older ones are in no order.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.state.columns import ColumnStore
from tiderec.state.cuts import pair_key, pair_keys, time_of
from tiderec.state.keys import KeyIndex, row_of
from tiderec.state.ragged import RaggedArrays, append, cells_of, remove

IN_ORDER = 2048
FOLLOWING = 0
FOLLOWERS = 1

EDGE = np.dtype([("account", "<i4"), ("second", "<u4")])  # the other end, and when it began, in epoch seconds
FOLLOW = np.dtype(
    [
        ("stamp", "<i8"),  # of the latest follow; 0 once it is over
        ("near", "<i4", 2),  # where its edges were put in the two lists. Changes to their neighbours shift them
    ]
)


class FollowArrays(NamedTuple):
    table: Array
    keys: Array
    follows: Array  # the first is blank


class FollowIndex:
    """Finds a follow by the rows of its two accounts. Only changes to the graph need it, so no list loads it."""

    def __init__(self, columns: ColumnStore) -> None:
        self._index = KeyIndex(columns, "graph.follows.keys")
        self._follows = columns.column("graph.follows", FOLLOW, length=1)

    @property
    def arrays(self) -> FollowArrays:
        self._follows.reserve(self._index.size)
        return FollowArrays(self._index.table, self._index.keys.data, self._follows.data)

    def make_room(self, users: Array, targets: Array) -> Array:
        """Returns the place of each follow."""
        return self._index.add(pair_keys(users, targets))[0]

    def times(self, users: Array, targets: Array) -> Array:
        """When each of these users last followed its target."""
        return time_of(self.arrays.follows["stamp"][self._index.find(pair_keys(users, targets))])


@inline
def follow_of(index: FollowArrays, user: int, target: int) -> Record:
    return index.follows[row_of(index.table, index.keys, pair_key(user, target))]


@jitable
def link(lists: RaggedArrays, account: int, other: int, time: int) -> int:
    """Returns the new edge's place."""
    second = min(max(time // 1000, 0), 2**32 - 1)
    append(lists, account)
    edges = cells_of(lists, account)
    at = len(edges) - 1
    while at > max(len(edges) - 1 - IN_ORDER, 0) and edges[at - 1].second > second:
        edges[at] = edges[at - 1]
        at -= 1
    edges[at].account = other
    edges[at].second = second
    return at


@jitable
def unlink(index: FollowArrays, lists: RaggedArrays, side: int, account: int, other: int, near: int) -> None:
    """Removes an edge from an account's list.

    A hole among the older edges is filled by the last of them. It takes the hole's time, so the oldest stays.
    """
    edges = cells_of(lists, account)
    at = _find(edges, other, near)
    last_older = len(edges) - 1 - IN_ORDER
    if at < last_older:
        moved = edges[at].account = edges[last_older].account
        user, target = (account, i64(moved)) if side == FOLLOWING else (i64(moved), account)
        follow_of(index, user, target).near[side] = at
        at = last_older
    remove(lists, account, at, at + 1)


@inline
def _find(edges: Array, account: int, near: int) -> int:
    """Searches outwards. No change shifts more than `IN_ORDER` edges, so that bounds the average search too."""
    near = min(near, len(edges) - 1)
    for distance in range(len(edges)):
        for at in (near - distance, near + distance):
            if 0 <= at < len(edges) and edges[at].account == account:
                return at
    return near
