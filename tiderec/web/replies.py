"""The shapes of replies, and sending them as JSON."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec
from starlette.responses import Response

from tiderec.engine.search import Found
from tiderec.schema.lists import Entry, Recommendations
from tiderec.stream.http import Problem
from tiderec.workers.metrics import Monitor, RecentReject, Sample
from tiderec.workers.status import Status

_encode = msgspec.json.Encoder().encode
_JSON_HEADERS = (
    (b"content-type", b"application/json"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
)


class Rails(msgspec.Struct):
    rails: dict[str, Recommendations]


class Similar(msgspec.Struct):
    item: str
    items: list[Entry]


class Matches(msgspec.Struct):
    items: list[Found]


class Guest(msgspec.Struct):
    user: str
    token: str


class Identity(msgspec.Struct):
    user: str


class Erasure(msgspec.Struct):
    erased: str


class Health(msgspec.Struct):
    alive: bool
    ready: bool
    detail: str


class Overview(msgspec.Struct):
    status: Status
    fallback_share: float | None
    samples: list[Sample]
    rejects: list[RecentReject]  # the latest of each reason
    reject_counts: dict[str, int]  # by reason, since `started`
    started: str

    @classmethod
    def of(cls, status: Status, monitor: Monitor) -> Self:
        rejects = monitor.recent_rejects, dict(monitor.reject_counts)
        return cls(status, monitor.fallback_share, list(monitor.samples), *rejects, monitor.started)


class Json(Response):
    def __init__(self, content: Any, status_code: int = 200) -> None:
        self.status_code = status_code
        self.body = _encode(content)
        self.background = None
        self.raw_headers = [(b"content-length", b"%d" % len(self.body)), *_JSON_HEADERS]


def problem(status_code: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    reply = Json(Problem(message), status_code)
    reply.headers.update(headers or {})
    return reply
