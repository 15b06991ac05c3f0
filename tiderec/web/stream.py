"""`GET /stream`: published lists as server-sent events, whose ids are places in the backlog."""

import asyncio
import logging
from contextlib import suppress

from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from tiderec.schema.events import parse_event
from tiderec.web.queries import read_query
from tiderec.workers.backend import Backend, UnavailableError
from tiderec.workers.broadcast import Broadcast

_KEEP_ALIVE_SECONDS = 15.0
STALLED_SECONDS = 30  # a client that reads nothing for this long is dropped
_CHUNK_BYTES = 65_536
_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # for nginx
]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS}

log = logging.getLogger(__name__)


class Subscription:
    def __init__(self, broadcast: Broadcast, request: Request) -> None:
        query = read_query(request, ("user", "feed", "after"))
        self._broadcast = broadcast
        self._user = query.get("user") or None
        self._feed = parse_event({"type": "request", "user": self._user, "feed": query.get("feed")}, 0).feed
        self._place = request.headers.get("last-event-id") or query.get("after")
        self._number = 0

    def _find_place(self) -> bool:
        """Goes to where the client left off, or else to the end. Returns whether it has missed any lists."""
        broadcast = self._broadcast
        if not self._place:
            self._number = broadcast.last
            return False
        epoch, _, digits = self._place.partition("-")
        is_ours = epoch == broadcast.epoch and digits.isascii() and digits.isdigit() and len(digits) < 20
        is_kept = is_ours and broadcast.first - 1 <= int(digits) <= broadcast.last
        self._number = int(digits) if is_kept else broadcast.first - 1
        return not is_kept

    async def send_all(self, send: Send) -> None:
        """Sends lists until the server stops, or the client falls behind the backlog."""
        broadcast = self._broadcast
        await send(_START)
        while not await broadcast.opens_within(_KEEP_ALIVE_SECONDS):
            await send(_part(b": starting\n\n"))
        chunk = self._mark(b"event: gap\ndata: {}\n" if self._find_place() else b"")
        sent_at = 0.0
        while not broadcast.is_closed:
            if not chunk and asyncio.get_running_loop().time() >= sent_at + _KEEP_ALIVE_SECONDS:
                chunk = self._mark()
            if chunk:
                await asyncio.wait_for(send(_part(chunk)), STALLED_SECONDS)
                sent_at = asyncio.get_running_loop().time()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(sent_at + _KEEP_ALIVE_SECONDS):
                    await broadcast.wait(self._number)
            if self._number < broadcast.first - 1:
                log.warning("dropped a subscriber that fell behind the backlog")
                break
            chunk = self._next_chunk()
        await asyncio.wait_for(send(_part(b"", more=False)), STALLED_SECONDS)

    def _mark(self, fields: bytes = b"") -> bytes:
        """An event with no data only moves the client's place on."""
        return b"id: %s-%d\n%s\n" % (self._broadcast.epoch.encode(), self._number, fields)

    def _next_chunk(self) -> bytes:
        chunk = bytearray()
        for post in self._broadcast.after(self._number):
            self._number = post.number
            if post.json and self._user in (None, post.user) and self._feed in (None, post.feed):
                chunk += self._mark(b"data: %s\n" % post.json)
                if len(chunk) > _CHUNK_BYTES:
                    break
        return bytes(chunk)


class Subscribers:
    """An ASGI endpoint."""

    def __init__(self, backend: Backend, most: int) -> None:
        self._backend = backend
        self._most = most
        self.count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.count >= self._most:
            raise UnavailableError(
                f"there are {self._most:,} subscribers already; see the setting http.max_subscribers"
            )
        subscription = Subscription(self._backend.broadcast, Request(scope))
        if scope["method"] == "HEAD":
            await send(_START)
            return await send(_part(b"", more=False))
        sending = asyncio.create_task(subscription.send_all(send))
        leaving = asyncio.create_task(_gone(receive))
        self.count += 1
        try:
            await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
        except TimeoutError:
            log.warning("dropped a subscriber that had stopped reading")
        finally:
            self.count -= 1
            sending.cancel()
            leaving.cancel()


async def _gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _part(body: bytes, more: bool = True) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": more}
