"""Events to and from the JSON of Kafka messages and HTTP bodies."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Any

import msgspec

from tiderec.errors import EventError
from tiderec.schema.events import MAX_EVENT_BYTES, Event, format_time
from tiderec.schema.settings import InputTopic
from tiderec.schema.times import USUAL_MS
from tiderec.stream.messages import MessageReader

_from_json = msgspec.json.Decoder().decode
_encoder = msgspec.json.Encoder()
_FAULTY_BYTE = re.compile(r"\(byte (\d+)\)")


class Reject(msgspec.Struct, gc=False):
    """Input that is not a valid event."""

    index: int  # its line in the body, or its place in a JSON array, from 0
    reason: str  # a short, stable code
    message: str
    original: bytes


Decoded = tuple[list[Event], list[Reject]]


class Decoder:
    """Reads a body that holds one JSON message, an array of them, or JSON Lines."""

    def __init__(self, topic: InputTopic | None = None, max_events: int = 2**31) -> None:
        """`topic` describes a shop's own messages. A body with over `max_events` lines raises `EventError`."""
        self._read = MessageReader(topic).read
        self._max_events = max_events

    def decode(self, body: bytes, now_ms: int | None = None) -> Decoded:
        """Returns a body's events and its rejects.

        `now_ms` is the arrival time: events without a time get it, and those well past it are rejected.
        """
        body = body.removeprefix(BOM_UTF8)
        try:
            whole = _parse_json(body)
        except EventError as error:
            if _is_spread_out(body):
                return [], [Reject(0, error.reason, _with_line(str(error), body), body)]
            body = body.rstrip(b"\n")
            self._check_count(body.count(b"\n") + 1)
            return self._each(body.split(b"\n"), now_ms)
        if type(whole) is list:
            self._check_count(len(whole))
            return self._each(map(bytes, msgspec.json.decode(body, type=list[msgspec.Raw])), now_ms)
        decoded: Decoded = [], []
        try:
            self._add(decoded, whole, now_ms)
        except EventError as error:
            decoded[1].append(Reject(0, error.reason, str(error), body))
        return decoded

    def _check_count(self, count: int) -> None:
        if count > self._max_events:
            raise EventError(f"{count:,} events in one body; the limit is {self._max_events:,}", "too_long")

    def _add(self, decoded: Decoded, message: Any, now_ms: int | None) -> None:
        """Adds a message's events. An order with bad lines is rejected once, and its other lines are taken."""
        error = None
        for line in self._read(message, now_ms):
            if isinstance(line, Event):
                decoded[0].append(line)
            else:
                error = error or line
        if error:
            raise error

    def _each(self, pieces: Iterable[bytes], now_ms: int | None) -> Decoded:
        decoded: Decoded = [], []
        for index, piece in enumerate(pieces):
            try:
                self._add(decoded, _parse_json(piece), now_ms)
            except EventError as error:
                if piece.strip():
                    decoded[1].append(Reject(index, error.reason, str(error), piece))
        return decoded


def _is_spread_out(body: bytes) -> bool:
    """Whether its first line opens an array or an object that goes on below. No line of it is then an event."""
    first, _, rest = (part.strip() for part in body.lstrip().partition(b"\n"))
    if first.startswith(b"["):
        return not first.endswith(b"]")
    return first.startswith(b"{") and rest.startswith(b'"')


def _with_line(message: str, body: bytes) -> str:
    """The parser's message, with the line of the fault in place of its byte."""

    def place(match: re.Match[str]) -> str:
        before = body[: int(match[1])].rstrip()
        return f"(line {len(before.splitlines()) or 1})"

    return _FAULTY_BYTE.sub(place, message)


def _parse_json(data: bytes) -> Any:
    if len(data) > MAX_EVENT_BYTES:
        raise EventError(f"{len(data):,} bytes of JSON in one piece; the limit is {MAX_EVENT_BYTES:,}", "too_long")
    try:
        return _from_json(data)
    except (ValueError, msgspec.DecodeError) as error:
        raise EventError(f"not JSON in UTF-8: {error}", "bad_json") from None
    except RecursionError:
        raise EventError("the JSON is nested too deeply", "bad_json") from None


decode = Decoder().decode


def encode(event: Event) -> bytes:
    """One event as JSON that `decode` reads back unchanged."""
    if min(event.time, event.updated or event.time) < USUAL_MS[0]:  # as numbers, they might be read as seconds
        times = {name: format_time(time) for name in ("time", "updated") if (time := getattr(event, name)) is not None}
        return _encoder.encode(msgspec.to_builtins(event) | times)
    return _encoder.encode(event)
