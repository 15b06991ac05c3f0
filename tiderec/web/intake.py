"""Reads the bodies of requests, within limits, and takes in those of `POST /events` and `PUT /items`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tiderec.errors import EventError, LogError
from tiderec.schema.events import Event
from tiderec.schema.settings import InputTopic
from tiderec.stream.catalogues import WholeCatalogue
from tiderec.stream.codec import Decoder, Reject
from tiderec.stream.http import MAX_BATCH_EVENTS, MAX_BODY_BYTES, Receipt, Refusal
from tiderec.web.queries import read_query
from tiderec.web.replies import Json
from tiderec.workers.backend import PRESENT, Backend, UnavailableError

MEDIA_TYPES = ("application/json", "application/x-ndjson", "application/jsonl")  # none that a form can send

_MAX_HELD_BYTES = 8 * MAX_BODY_BYTES  # over all the requests under way
_QUICK_BYTES = 16_384  # a longer body is decoded in a thread
_UPLOAD_SECONDS = 120
_decode = Decoder(max_events=MAX_BATCH_EVENTS).decode
_decode_items = Decoder(InputTopic("item", map={"*": "item"}), MAX_BATCH_EVENTS).decode

Question = TypeVar("Question")


class Intake:
    def __init__(self, backend: Backend, most_bytes: int = MAX_BODY_BYTES) -> None:
        self._backend = backend
        self._most_bytes = most_bytes
        self._held_bytes = 0

    async def post(self, request: Request) -> Response:
        async with self._body(request) as body:
            return reply_to(await self._take(body))

    async def put_items(self, request: Request) -> Response:
        async with self._body(request) as body:
            now_ms = time.time_ns() // 1_000_000
            offered = await self._backend.count_offered()
            events, rejects, closing = await asyncio.to_thread(_whole_catalogue, body, now_ms, offered)
            await self._backend.submit([*events, *closing], rejects)
        refusals = [Refusal(reject.index, reject.reason, reject.message) for reject in rejects]
        return Json(Receipt(len(events), refusals, 0), 207 if rejects else 200)

    @asynccontextmanager
    async def parsed(self, request: Request, parse: Callable[[Any, int], Question]) -> AsyncIterator[Question]:
        """The question in a JSON body. The body counts against the limit until the question has been answered."""
        async with self._body(request) as body:
            is_quick = len(body) <= _QUICK_BYTES
            yield _parse_body(body, parse) if is_quick else await asyncio.to_thread(_parse_body, body, parse)

    @asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytes]:
        read_query(request, ())
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in MEDIA_TYPES:
            raise HTTPException(415, "send `Content-Type: application/json`, or application/x-ndjson for JSON Lines")
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "send the body uncompressed")
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            await self._read(request, body)
            yield bytes(body)
        finally:
            self._held_bytes -= len(body)

    async def _read(self, request: Request, body: bytearray) -> None:
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._held_bytes += len(chunk)
                    self._check_size(len(body))
                    if self._held_bytes > _MAX_HELD_BYTES:
                        raise UnavailableError("too many bodies are under way; send this one again shortly")
        except TimeoutError:
            raise HTTPException(408, f"the body took more than {_UPLOAD_SECONDS} seconds; nothing was taken") from None

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise HTTPException(413, f"the body is over the limit of {self._most_bytes:,} bytes; nothing was taken")

    async def _take(self, body: bytes) -> Receipt:
        now_ms = time.time_ns() // 1_000_000
        try:
            quick = len(body) <= _QUICK_BYTES
            events, rejects = _decode(body, now_ms) if quick else await asyncio.to_thread(_decode, body, now_ms)
        except EventError as error:
            raise HTTPException(413, f"{error}; nothing was taken") from None
        if not events and not rejects:
            return Receipt(0, [], 0)
        taken = await self._backend.submit(events, rejects)
        refusals = [Refusal(reject.index, reject.reason, reject.message) for reject in rejects]
        return Receipt(len(events), refusals, taken.repeated, taken.lists)


def reply_to(receipt: Receipt) -> Response:
    return Json(receipt, 200 if not receipt.rejected else 207 if receipt.accepted else 422)


def _whole_catalogue(body: bytes, now_ms: int, offered: int) -> tuple[list[Event], list[Reject], list[Event]]:
    """The items as of now, the rejects, and the events that withdraw all other items."""
    whole = WholeCatalogue()
    try:
        events, rejects = _decode_items(body, now_ms)
        whole.add(events)
        for reject in rejects:
            row = None if reject.reason in ("bad_json", "too_long") else msgspec.json.decode(reject.original)
            whole.add_bad(row, f"index {reject.index}: {reject.message}")
        return [replace(event, time=now_ms, id=None) for event in events], rejects, whole.closing(now_ms, offered)
    except EventError as error:
        raise HTTPException(413, f"{error}; nothing was taken") from None
    except LogError as error:
        raise HTTPException(422, str(error)) from None


def _parse_body(body: bytes, parse: Callable[[Any, int], Question]) -> Question:
    try:
        fields = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise EventError(f"the body is not one JSON object: {error}", "bad_json") from None
    return parse(fields, PRESENT)
