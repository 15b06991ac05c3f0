"""The shoppers whom `due` learns from: a random sample, whose records are brought into the cache when it learns.

Someone who never returns sends no event, and the history of a large shop reaches back only days, so it takes records
to know who stayed away. The hash of an id says whether it is a member. Nothing is stored about anyone.
"""

from itertools import compress, islice
from typing import Any

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array
from tiderec.state.keys import as_spans, keys_of
from tiderec.state.shopper_cache import ShopperCache
from tiderec.state.store import USER

MAX_LINES = 2**18  # about, of all the members together
MAX_SHOPPERS = 2**15
_RANKS = 2**40
TURNS = 2**24
"""The high bits of a key decide whether it is a member, and the low bits give its turn among them."""


@inline
def panel_share(lines: int, shoppers: int) -> float:
    """The share of shoppers who are members. It only ever falls, so whoever is a member has always been one."""
    return min(MAX_LINES / max(lines, 1), MAX_SHOPPERS / max(shoppers, 1), 1.0)


@inline
def is_member(key: Any, share: float) -> Any:
    """Takes one key or an array of them."""
    return (key // TURNS) % _RANKS < share * _RANKS


class Panel:
    def __init__(self, cache: ShopperCache) -> None:
        self._cache = cache
        self._stored: set[str] | None = None  # members whose records may be in the store alone; None until looked for
        self._slots: Array = np.zeros(0, np.int32)
        self._cached = 0  # how many slots the cache had when `_slots` was listed

    def slots(self, share: float) -> Array:
        """The members' slots in order of their turns. The first call goes through all the ids in the store."""
        if self._stored is None:
            self._stored = self._find_members(share)
        if self._stored:
            self._cache.admit_names(sorted(self._stored))
            self._stored.clear()
        if self._cached != len(self._cache.names):
            self._cached = len(self._cache.names)
            slots = self._cached_members(share)
            keys = self._cache.arrays.keys[slots]
            self._slots = slots[np.lexsort((keys, keys % TURNS))]
        return self._slots

    def note_cached(self, share: float) -> None:
        """Remembers the members in the cache, which is about to be emptied."""
        if self._stored is not None:
            slots = self._cached_members(share)
            has_lines = self._cache.sizes(slots).any(axis=1)
            self._stored.update(self._cache.names[slot].decode() for slot in slots[has_lines].tolist())
        self._cached = 0

    def _cached_members(self, share: float) -> Array:
        keys = self._cache.arrays.keys[1 : len(self._cache.names)]
        return np.flatnonzero(is_member(keys, share) & (keys != 0)).astype(np.int32) + 1

    def _find_members(self, share: float) -> set[str]:
        members: set[str] = set()
        stored = (key[len(USER) :].decode() for key, _ in self._cache.columns.source.scan(USER))
        while names := list(islice(stored, MAX_SHOPPERS)):
            members.update(compress(names, is_member(keys_of(*as_spans(names)), share)))
        return members
