"""The event schema, shared by files, HTTP, Kafka and the Python API."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import Any

import msgspec

from tiderec.errors import EventError

DAY_MS = 86_400_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_K = 10_000
FEEDS = ("products", "buy-again", "discover", "follows", "ratings", "sites")


class Kind(IntEnum):
    """An event's type. The numbers are stored, so they never change."""

    PURCHASE = 0
    REFUND = 1
    FOLLOW = 2
    UNFOLLOW = 3
    BLOCK = 4
    RATING = 5
    TRUST = 6
    TAG = 7
    VISIT = 8
    SEARCH = 9
    ITEM = 10
    REQUEST = 11
    REFIT = 12
    TICK = 13
    ERASE = 14


KINDS = {kind.name.lower(): kind for kind in Kind}


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """A valid event. Ids are text and `time` is epoch milliseconds."""

    type: str
    time: int
    id: str | None = None
    user: str | None = None
    item: str | None = None
    target: str | None = None
    query: str | None = None
    tag: str | None = None
    category: str | None = None
    quantity: float | None = None
    value: float | None = None
    count: float | None = None
    price: float | None = None
    title: str | None = None
    available: bool | None = None
    feed: str | None = None
    k: int | None = None
    candidates: list[str] | None = None
    exclude: list[str] | None = None


def parse_time(value: Any) -> int:
    """Epoch milliseconds from a datetime, RFC 3339 text, or epoch seconds or milliseconds."""
    if isinstance(value, int | float):
        return round(value if abs(value) >= 1e11 else value * 1000)
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1)


def format_time(time_ms: int) -> str:
    moment = EPOCH + timedelta(milliseconds=time_ms)
    return moment.isoformat(timespec="milliseconds" if time_ms % 1000 else "seconds").replace("+00:00", "Z")


def parse_event(fields: Mapping[str, Any], now_ms: int | None = None) -> Event:
    """Checks one event. `now_ms` stands in for a missing time."""
    try:
        return msgspec.convert({**fields, "time": parse_time(fields["time"]) if "time" in fields else now_ms}, Event)
    except ValueError as error:
        raise EventError(str(error)) from None
