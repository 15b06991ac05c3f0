"""The event and how one is read, shared by files, frames, HTTP, Kafka and the Python API."""

from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import msgspec

from tiderec.errors import EventError
from tiderec.schema.fields import (
    MAX_LINES,
    MAX_TEXT,
    Check,
    check_of,
    parse_list,
    parse_text,
    parse_time,
    refuse_missing,
    regrouped,
    shown,
)
from tiderec.schema.kinds import KINDS
from tiderec.schema.times import EPOCH

DAY_MS = 86_400_000
MAX_EVENT_BYTES = 8 * 2**20  # as JSON, or as a line of a log

SCHEMA = {name: (kind.required, kind.optional) for name, kind in KINDS.items()}


class Line(msgspec.Struct, omit_defaults=True, gc=False):
    """A line of an `order_version`."""

    item: str
    quantity: float = 1.0  # that is left of it, which may be none
    price: float | None = None
    category: str | None = None
    title: str | None = None
    id: str | None = None  # for its purchase


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """A valid event. Ids are text and `time` is epoch milliseconds."""

    type: str
    time: int
    id: str | None = None
    user: str | None = None
    item: str | None = None
    target: str | None = None
    query: str | None = None
    tag: str | list[str] | None = None  # several only in a request
    category: str | list[str] | None = None
    quantity: float | None = None
    value: float | None = None
    count: float | None = None
    price: float | None = None
    title: str | None = None
    available: bool | None = None
    tags: list[str] | None = None
    vector: list[float] | None = None
    store: str | None = None
    group: str | None = None
    attributes: dict[str, Any] | None = None
    currency: str | None = None
    order: str | None = None
    updated: int | None = None  # when this version of the order was made
    lines: list[Line] | None = None
    feed: str | None = None
    k: int | None = None
    candidates: list[str] | None = None
    ordered: bool | None = None
    exclude: list[str] | None = None
    items: list[str] | None = None
    without_tag: str | list[str] | None = None
    min_price: float | None = None
    max_price: float | None = None
    max_age_days: float | None = None
    boost: dict[str, float] | None = None
    per_category: int | None = None
    offset: int | None = None
    days: float | None = None
    slot: str | None = None
    record: str | None = None  # a guest's, in a `merge` that one worker sends another; no input has it


Request = Event
"""Whatever the interface, a list is asked for with a `request` event."""


FIELDS = tuple(name for name in Event.__struct_fields__ if name != "record")


@lru_cache(256)
def format_time(time_ms: int) -> str:
    moment = EPOCH + timedelta(milliseconds=time_ms)
    return moment.isoformat(timespec="milliseconds" if time_ms % 1000 else "seconds").replace("+00:00", "Z")


def _line(fields: Any) -> Line:
    """Checks a line of an order as a purchase is checked, but its quantity may be 0."""
    if not isinstance(fields, Mapping):
        raise EventError(f"a line is an object with fields, not {shown(fields)}", "not_an_object")
    quantity = fields.get("quantity")
    bought = parse_event(
        {**fields, "type": "purchase", "time": None, "user": "-", "quantity": None if quantity == 0 else quantity}, 0
    )
    if bought.type != "purchase":
        raise EventError(f"a line's quantity {shown(quantity)} is below 0", "out_of_range")
    return line_of(bought, 0.0 if quantity == 0 else bought.quantity or 1.0)


def _lines(name: str, value: Any) -> list[Line]:
    return [_line(fields) for fields in parse_list(name, value, "lines", MAX_LINES)]


def line_of(purchase: Event, quantity: float) -> Line:
    category = purchase.category if isinstance(purchase.category, str) else None
    return Line(purchase.item or "", quantity, purchase.price, category, purchase.title, purchase.id)


_RULES = {
    kind: tuple(
        (name, _lines if name == "lines" else check_of(KINDS[kind].role, name), name in needed)
        for name in (*needed, *optional, "id")
    )
    for kind, (needed, optional) in SCHEMA.items()
}


def checks_for(kind: str) -> dict[str, Check]:
    """Returns the check of each field that this kind of event has."""
    return {name: check for name, check, _ in _RULES[kind]}


def parse_event(fields: Mapping[str, Any], now_ms: int | None = None) -> Event:
    """Checks one event. `now_ms` stands in for a missing time. None and empty text count as absent."""
    try:
        get = fields.get
    except AttributeError:
        raise EventError(f"an event is an object with fields, not {shown(fields)}", "not_an_object") from None
    kind = get("type")
    time = get("time")
    if type(kind) is not str or kind not in _RULES:
        kind = _kind(kind)
    if time is not None and time != "":
        event = Event(kind, parse_time(time))
    else:
        event = Event(kind, refuse_missing(kind, "time") if now_ms is None else now_ms)
    if kind == "item" or type(get("price")) is str:
        get = regrouped(fields).get
    for name, check, needed in _RULES[kind]:
        value: Any = get(name)
        if value is None and not needed:
            continue
        if type(value) is str:
            if check is not parse_text or not value.isascii() or not 0 < len(value) <= MAX_TEXT:
                value = check(name, value) if value else None
        elif value is not None:
            value = check(name, value)
        if value is not None:
            setattr(event, name, value)
            if name == "quantity" and value < 0:
                return parse_event({**fields, "type": "refund", "quantity": -value}, now_ms)
        elif needed:
            refuse_missing(kind, name)
    if kind in ("dismiss", "undismiss") and (event.item is None) == (event.target is None):
        raise EventError(f"the {kind} takes either an item or a target", "bad_value" if event.item else "missing_field")
    if event.target is not None and event.target == event.user:
        raise EventError(f"user {shown(event.user)} is the target of their own {kind}", "self_target")
    return event


def _kind(value: Any) -> str:
    if isinstance(value, str) and (kind := value.strip(" ").lower()) in SCHEMA:
        return kind
    if value is None or (isinstance(value, str) and not value):
        refuse_missing("event", "type")
    close = get_close_matches(value[:40].lower(), SCHEMA, 1) if isinstance(value, str) else []
    hint = f"did you mean {close[0]!r}?" if close else "the usual ones are purchase, view, cart and item"
    raise EventError(f"there is no event type {shown(value)}; {hint}", "unknown_type")
