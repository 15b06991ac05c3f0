"""Published lists on their way to subscribers.

There is one backlog, bounded in bytes, and a subscriber is only a place in it. So a slow one costs no memory:
it falls off the end, and is told.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec

from tiderec.engine import ERASED
from tiderec.schema.lists import Recommendations

_encode = msgspec.json.Encoder().encode


class Post(NamedTuple):
    number: int
    user: str
    feed: str
    json: bytes  # empty once an erasure has struck it out


class Broadcast:
    """Hands published lists to subscribers.

    Use it on one event loop. From another thread, publish through `loop.call_soon_threadsafe`.
    """

    def __init__(self, backlog_mb: float = 16.0, is_open: bool = True) -> None:
        """Unless it `is_open`, subscribers wait for `open`, which is called once a saved backlog has been put in."""
        self.epoch = secrets.token_hex(4)  # numbers mean something only together with this
        self.last = 0  # the number of the latest post
        self.is_closed = False
        self._posts: deque[Post] = deque()
        self._bytes = 0
        self._most_bytes = int(backlog_mb * 2**20)
        self._news = asyncio.Event()
        self._opened = asyncio.Event()
        if is_open:
            self.open()

    def open(self) -> None:
        self._opened.set()

    async def opens_within(self, seconds: float) -> bool:
        """Waits for the broadcast to open. Closing it counts as opening, so that nobody is left waiting."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._opened.wait()
        return self._opened.is_set()

    @property
    def first(self) -> int:
        """The number of the oldest post that is kept, or of the next."""
        return self.last + 1 - len(self._posts)

    def publish(self, lists: Iterable[Recommendations]) -> None:
        """The notice of an erasure also strikes out the earlier lists that name the person."""
        erased = None
        for one in lists:
            if one.model == ERASED and one.user != erased:
                self._forget(one.user or "")
            erased = one.user if one.model == ERASED else None
            self.add(one.user or "", one.feed, _encode(one))
        self._wake()

    def add(self, user: str, feed: str, json: bytes) -> None:
        self.last += 1
        self._posts.append(Post(self.last, user, feed, json))
        self._bytes += len(json)
        while self._bytes > self._most_bytes and len(self._posts) > 1:
            self._bytes -= len(self._posts.popleft().json)

    def _forget(self, user: str) -> None:
        spelled = _encode(user)[1:-1]
        self._strike(lambda post: post.user == user or _names(post, spelled, user))

    def forget_items(self, feed: str, is_gone: Callable[[str], bool]) -> None:
        """Strikes out the lists of a feed that hold something which an erasure has taken away."""
        self._strike(lambda post: post.feed == feed and any(map(is_gone, _ids(post))))

    def _strike(self, must_go: Callable[[Post], bool]) -> None:
        self._posts = deque(Post(post.number, "", "", b"") if must_go(post) else post for post in self._posts)
        self._bytes = sum(len(post.json) for post in self._posts)

    def after(self, number: int) -> list[Post]:
        """The posts that follow this one, as far as they are kept."""
        return list(islice(reversed(self._posts), self.last - number))[::-1]

    async def wait(self, number: int) -> None:
        """Waits until there is a post after this one, or the end."""
        while self.last <= number and not self.is_closed:
            await self._news.wait()

    def close(self) -> None:
        self.is_closed = True
        self._opened.set()
        self._wake()

    def _wake(self) -> None:
        self._news.set()
        self._news.clear()


def _names(post: Post, spelled: bytes, user: str) -> bool:
    """Whether a post names the user. Only entries can: a reason counts people, and never names one."""
    return post.feed == "follows" and spelled in post.json and user in _ids(post)


def _ids(post: Post) -> list[str]:
    return [entry.id for entry in msgspec.json.decode(post.json, type=Recommendations).items]
