"""Keeps a broadcast's backlog in the store, so that subscribers can resume across a restart."""

from collections import deque

import msgspec

from tiderec.state.store import Changes
from tiderec.workers.broadcast import Broadcast, Post
from tiderec.workers.durable import BACKLOG, DurableEngine

_PAGES = BACKLOG + b"/"  # each holds the posts between two commits, under the number of its last


class _Head(msgspec.Struct):
    epoch: str
    last: int


class SavedBacklog:
    def __init__(self, durable: DurableEngine, broadcast: Broadcast) -> None:
        """Fills an unused broadcast. The lists since the last commit come from the journal, with the same numbers."""
        self._durable = durable
        self._broadcast = broadcast
        self._pages: deque[int] = deque()
        if stored := durable.store.get(BACKLOG):
            head = msgspec.json.decode(stored, type=_Head)
            broadcast.epoch = head.epoch
            broadcast.last = head.last
        for key, page in durable.store.scan(_PAGES):
            for post in msgspec.msgpack.decode(page, type=list[Post]):
                broadcast.last = post.number - 1
                broadcast.add(post.user, post.feed, post.json)
            self._pages.append(int.from_bytes(key[len(_PAGES) :]))
        self._saved = broadcast.last
        broadcast.publish(durable.recovered)
        durable.recovered = []

    def changes(self) -> Changes:
        """Returns what the next commit saves.

        After an erasure no list is saved, not even its notice, which names the person.
        """
        broadcast = self._broadcast
        changes: Changes = {BACKLOG: msgspec.json.encode(_Head(broadcast.epoch, broadcast.last))}
        if self._durable.has_erased:
            self._pages.clear()
        elif posts := broadcast.after(self._saved):
            self._pages.append(broadcast.last)
            changes[_PAGES + broadcast.last.to_bytes(8)] = msgspec.msgpack.encode(posts)
        while self._pages and self._pages[0] < broadcast.first:
            changes[_PAGES + self._pages.popleft().to_bytes(8)] = None
        self._saved = broadcast.last
        return changes
