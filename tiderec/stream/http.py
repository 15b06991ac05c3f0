"""A client for `tiderec serve` and `tiderec worker --port`, and the terms that the two sides share."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Self

import httpx
import msgspec

from tiderec.errors import TiderecError
from tiderec.schema.events import MAX_EVENT_BYTES, Event, format_time
from tiderec.schema.lists import Recommendations
from tiderec.schema.report import ALL_TIME, Period, Report
from tiderec.stream.codec import encode

MAX_BODY_BYTES = MAX_EVENT_BYTES
MAX_BATCH_EVENTS = 50_000

_EVENTS_A_POST = 5000
_PATIENCE_SECONDS = 120.0  # with a server that is starting or busy, or has gone away from a subscriber
_PAUSE_SECONDS = 0.5

log = logging.getLogger(__name__)


class Refusal(msgspec.Struct):
    index: int  # its line in the body, or its place in a JSON array, from 0
    reason: str
    message: str


class Receipt(msgspec.Struct):
    """A server's reply to posted events. Every event that is not among `rejected` was taken, in order."""

    accepted: int
    rejected: list[Refusal]
    repeated: int | None = None  # of those accepted, how many had an id seen before; a cluster cannot yet tell
    lists: list[Recommendations] = []  # answers to `request` events; a cluster only publishes them


class Problem(msgspec.Struct):
    """The body of every error."""

    error: str


class ServerError(TiderecError):
    """The server cannot be reached, or has refused."""


class HttpClient:
    def __init__(self, url: str, token: str | None = None) -> None:
        if not url.startswith(("http://", "https://")):
            raise ServerError("the server's address must start with http:// or https://")
        headers = {b"authorization": f"Bearer {token}".encode()} if token else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=_PATIENCE_SECONDS)
        except httpx.InvalidURL as error:
            raise ServerError(f"the server's address is not valid: {error}") from None
        self._url = self._http.base_url.copy_with(userinfo=b"")

    def send(self, events: Iterable[Event]) -> Receipt:
        """Returns once the server has made them durable. Rejects are indexed by their place among `events`."""
        total = Receipt(0, [])
        for lines in _bodies(events):
            receipt = self._post(b"\n".join(lines))
            first = total.accepted + len(total.rejected)
            total.accepted += receipt.accepted
            total.rejected += [Refusal(first + one.index, one.reason, one.message) for one in receipt.rejected]
            total.lists += receipt.lists
            if receipt.repeated is not None:
                total.repeated = (total.repeated or 0) + receipt.repeated
        return total

    def _post(self, body: bytes) -> Receipt:
        """Posts events. Only a 503 is tried again, since only then is it sure that nothing was taken."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                response = self._http.post("events", content=body, headers={"content-type": "application/x-ndjson"})
            except httpx.HTTPError as error:
                raise ServerError(f"no answer from {self._url}: {error}") from None
            if response.status_code != 503 or time.monotonic() > deadline:
                break
            time.sleep(_PAUSE_SECONDS)
        try:
            return msgspec.json.decode(response.content, type=Receipt)
        except msgspec.DecodeError:
            raise self._refusal(response) from None

    def report(self, period: Period = ALL_TIME) -> Report:
        limits = {name: format_time(time) for name, time in msgspec.structs.asdict(period).items() if time is not None}
        return msgspec.json.decode(self._get("report", **limits), type=Report)

    def count_offered(self) -> int | None:
        """How many of the catalogue's items are available, unless the server is not ready to say."""
        return msgspec.json.decode(self._get("status")).get("offered")

    def _get(self, path: str, **query: str) -> bytes:
        try:
            response = self._http.get(path, params=query)
        except httpx.HTTPError as error:
            raise ServerError(f"no answer from {self._url}: {error}") from None
        if response.status_code != 200:
            raise self._refusal(response)
        return response.content

    def lists(self, user: str | None = None, feed: str | None = None) -> Iterator[Recommendations]:
        """The lists published from now on. After a break it resumes where it was."""
        wishes = {name: value for name, value in (("user", user), ("feed", feed)) if value is not None}
        place: dict[str, str] = {}
        heard_at = 0.0
        cause = "the stream ended"
        while True:
            try:
                for field, value in self._fields(wishes, place):
                    heard_at = time.monotonic()
                    if field == "id":
                        place = {"last-event-id": value}
                    elif field == "gap":
                        log.warning("some lists were missed: the server no longer holds them")
                    elif field == "message":
                        yield msgspec.json.decode(value, type=Recommendations)
            except httpx.HTTPError as error:
                cause = str(error)
            if not place or time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise ServerError(f"no answer from {self._url}: {cause}")
            time.sleep(_PAUSE_SECONDS)

    def _fields(self, wishes: dict[str, str], place: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Of each whole server-sent event: its kind with its data, and then its id."""
        with self._http.stream("GET", "stream", params=wishes, headers=place) as response:
            if response.status_code == 503:
                yield "id", place.get("last-event-id", "")
                return
            if response.status_code != 200:
                raise self._refusal(response)
            rest = b""
            for chunk in response.iter_bytes():
                *events, rest = (rest + chunk).split(b"\n\n")
                for event in events:
                    fields = dict(line.partition(": ")[::2] for line in event.decode().split("\n"))
                    if "data" in fields:
                        yield fields.get("event", "message"), fields["data"]
                    if "id" in fields:
                        yield "id", fields["id"]

    def _refusal(self, response: httpx.Response) -> ServerError:
        try:
            cause = msgspec.json.decode(response.read(), type=Problem).error
        except msgspec.DecodeError:
            cause = "is that a tiderec server?"
        return ServerError(f"{self._url} answered {response.status_code}: {cause}")

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _bodies(events: Iterable[Event]) -> Iterator[list[bytes]]:
    lines: list[bytes] = []
    size = 0
    for line in map(encode, events):
        if lines and (len(lines) == _EVENTS_A_POST or size + len(line) > MAX_BODY_BYTES):
            yield lines
            lines = []
            size = 0
        lines.append(line)
        size += len(line) + 1
    if lines:
        yield lines
