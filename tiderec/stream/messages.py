"""Reads a live event as a log's row is read, or rejects it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from tiderec.errors import EventError
from tiderec.schema.events import DAY_MS, FIELDS, Event, format_time, line_of, parse_event
from tiderec.schema.fields import parse_number, parse_time, shown
from tiderec.schema.kinds import KINDS, Role
from tiderec.schema.settings import InputTopic
from tiderec.stream import names
from tiderec.stream.layouts import NO_LAYOUT, Layout, recognise
from tiderec.stream.names import NO_USER, NOT_SET, SKIP, Path

MAX_AHEAD_MS = 3_600_000  # how far a producer's clock may run ahead of ours

_OWN_FIELDS = frozenset(FIELDS)
_ENVELOPE_KEYS = frozenset(names.ENVELOPE_KEYS)
_MOST_KEYS = 2000
_ANY_TOPIC = InputTopic()
_EPOCH_DAYS = range(1, 47_482)  # how a database writes a date, up to 2099
_is_time_of_day = re.compile(r"[0-9]{1,2}:").match
_is_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:.*)?").fullmatch


@dataclass(frozen=True)
class _Plan:
    """Where the fields are in messages of one shape."""

    layout: Layout
    sources: dict[str, list[Path]]  # by field; it has the first value that is there
    rivals: set[str]  # the fields whose sources must agree
    maybe_types: list[Path]
    unused: list[Path]
    lines: Path  # the list of order lines, if there is one
    has_whole_orders: bool

    @cached_property
    def has_own_names(self) -> bool:
        return all(field in _OWN_FIELDS and paths == [(field,)] for field, paths in self.sources.items())


def read_event(fields: Any, now_ms: int | None) -> Event:
    """One live event, whose fields may go by their usual names. `now_ms` is its arrival time."""
    if (type(fields) is dict or isinstance(fields, Mapping)) and not _OWN_FIELDS.issuperset(fields):
        plan = _plan_of_keys(tuple(fields)[:_MOST_KEYS])
        if not (plan.has_own_names and fields.get("time")):
            fields = _fields(fields, (), plan, None, now_ms)
            if fields.get("void"):
                raise EventError(f"an order that is {shown(fields['void'])} is no purchase", "cancelled")
    return _checked(fields, now_ms)


def _checked(fields: Any, now_ms: int | None) -> Event:
    event = parse_event(fields, now_ms)
    if event.user == NO_USER:
        event = parse_event({**fields, "user": None}, now_ms)
    return event if now_ms is None else refuse_future(event, now_ms)


def refuse_future(event: Event, now_ms: int) -> Event:
    """Raises for an event that is dated in the future. Only a request may look ahead."""
    if event.time > now_ms + MAX_AHEAD_MS and event.type != "request":
        raise EventError(f"time {format_time(event.time)} is in the future", "future")
    return event


class MessageReader:
    """Reads messages that may be nested, have order lines, or be in a platform's layout."""

    def __init__(self, topic: InputTopic | None) -> None:
        """Without a `topic` to describe it, a message is an event of ours unless its layout is known."""
        self._topic = topic or _ANY_TOPIC
        self._plan = lru_cache(256)(self._make_plan)

    def read(self, message: Any, now_ms: int | None) -> Iterator[Event | EventError]:
        """What comes of each line of the message, less those that are skipped."""
        if type(message) is dict and message.keys() <= _ENVELOPE_KEYS:
            for inside in map(message.get, names.envelopes(self._topic.columns.values())):
                if isinstance(inside, list | dict):
                    messages = inside if isinstance(inside, list) else [inside]
                    return chain.from_iterable(self._read_one(one, now_ms) for one in messages)
        return self._read_one(message, now_ms)

    def _read_one(self, message: Any, now_ms: int | None) -> Iterator[Event | EventError]:
        is_described = self._topic is not _ANY_TOPIC
        if type(message) is dict and (is_described or str(message.get("type")) not in KINDS):
            plan = self._plan(tuple(dict.fromkeys(names.paths(message)))[:_MOST_KEYS])
            if is_described or plan.layout.name:
                return self._read_lines(message, plan, now_ms)
        return _or_error(message, read_event, now_ms)

    def _read_lines(self, message: dict, plan: _Plan, now_ms: int | None) -> Iterator[Event | EventError]:
        versions: dict[str, Event] = {}
        for number, place in enumerate(_places(message, plan.lines)):
            try:
                fields = _fields(message, place, plan, self._topic, now_ms)
                user = fields.get("user")
                visitor = fields.get("visitor")
                if not number and None not in (user, visitor) and str(user) != str(visitor):
                    yield _checked({"type": "merge", "user": visitor, "target": user, "time": fields["time"]}, now_ms)
                if key := _order_key(fields, plan, place):
                    _add_line(versions, key, fields, now_ms)
                elif fields["type"] != SKIP and not fields.get("void") and not _is_bare_update(fields):
                    yield from _or_error(fields, _checked, now_ms)
            except EventError as error:
                yield error
        yield from versions.values()

    def _make_plan(self, paths: tuple[Path, ...]) -> _Plan:
        headers = {str(path[0]): path[:1] for path in paths if path}
        headers |= {names.dotted(path): path for path in paths if path}
        return _plan(headers, self._topic.columns, recognise(headers))


def _or_error(fields: Any, read: Callable[..., Event], now_ms: int | None) -> Iterator[Event | EventError]:
    """An item whose price cannot be read is rejected, but whether it is available still counts."""
    try:
        yield read(fields, now_ms)
    except EventError as error:
        yield error
        if type(fields) is dict and fields.get("type") == "item" and "available" in fields:
            with suppress(EventError):
                yield read(fields | {"price": None}, now_ms)


def _is_bare_update(fields: dict[str, Any]) -> bool:
    """Whether a message updates a purchase without saying which line, so that it would count again."""
    return fields["type"] == "purchase" and fields.get("change") == names.UPDATE


def _order_key(fields: dict[str, Any], plan: _Plan, place: tuple[int, ...]) -> str | None:
    """What names the order or, where each line stands alone, the line. `logs.orders` does the same in SQL."""
    is_line = fields["type"] == "purchase" and not fields.get("is_return")
    if plan.has_whole_orders:
        is_whole_refund = fields["type"] == "refund" and not place and "item" not in fields
        own_id = "" if plan.layout.only else fields.get("message_id", "")
        return str(fields.get("order", own_id)) if is_line or is_whole_refund else None
    if not is_line or not names.has_changing_lines(plan.sources):
        return None
    if "id" in fields or not fields.keys() & {"order", "line"}:
        return str(fields.get("id", ""))
    parts = [fields.get("order"), fields.get("line", fields.get("item"))]
    if "change" not in plan.sources:  # a till may use its numbers again
        parts += [fields.get("user"), fields["time"] and parse_time(fields["time"])]
    return "/".join(str(part) for part in parts if part is not None)


def _add_line(versions: dict[str, Event], key: str, fields: dict[str, Any], now_ms: int | None) -> None:
    line = _checked(fields, now_ms) if fields["type"] == "purchase" else None
    if key not in versions:
        dates = (fields.get("updated"), fields.get("cancelled"))
        updated = next((date for date in dates if type(date) is int or _is_date(str(date))), None)
        version: dict[str, Any] = {"type": "order_version", "id": None, "order": key, "updated": updated, "lines": []}
        versions[key] = _checked(fields | version, now_ms)
    if line and (lines := versions[key].lines) is not None:
        lines.append(line_of(line, 0.0 if fields.get("void") else line.quantity or 1.0))
        versions[key].currency = versions[key].currency or line.currency


@lru_cache(256)
def _plan_of_keys(keys: tuple[Any, ...]) -> _Plan:
    return _plan({key: (key,) for key in keys if isinstance(key, str)}, {}, NO_LAYOUT)


def _plan(headers: dict[str, Path], columns: Mapping[str, str], layout: Layout) -> _Plan:
    found = names.match(headers, columns, layout)
    chosen = dict(found.named)
    rivals = set()
    for field, ranks in found.usual.items():
        if field in ranks[0] or field in ("time", "date"):
            chosen[field] = tuple(sorted((header for rank in ranks for header in rank), key=field.__ne__))
        else:
            chosen[field] = tuple(ranks[0])
            rivals.update([field] if len(ranks[0]) > 1 else [])
    if chosen.get("title") == ("name",):  # beside a user, it may be theirs
        chosen["name"] = chosen.pop("title")
    sources = {field: [headers[header] for header in some] for field, some in chosen.items()}
    lines = max((names.home_of(path) for some in sources.values() for path in some), key=len, default=())
    used = {path for field, some in sources.items() for path in some if field != "updated"}
    maybe_types = [] if "type" in columns else [headers[header] for header in found.maybe_types]
    unused = [] if "time" in columns else [path for path in headers.values() if path not in used and None not in path]
    is_whole = names.has_whole_orders({field: some[0] for field, some in sources.items()}, columns, layout)
    return _Plan(layout, sources, rivals, maybe_types, unused, lines, is_whole)


def _places(value: Any, lines: Path) -> list[tuple[int, ...]]:
    """For each line, its index in each list on the way to it."""
    if not lines:
        return [()]
    at = lines.index(None)
    elements = _value(value, lines[:at], ())
    if not isinstance(elements, list) or not elements:
        return [()]
    return [(index, *rest) for index, inner in enumerate(elements) for rest in _places(inner, lines[at + 1 :])]


def _value(value: Any, path: Path, place: tuple[int, ...]) -> Any:
    for key in path:
        if key is not None:
            value = value.get(key) if type(value) is dict or isinstance(value, Mapping) else None
        elif place and isinstance(value, list) and place[0] < len(value):
            value = value[place[0]]
            place = place[1:]
        else:
            return None
    if path[-1:] == (names.SUMMED,) and isinstance(value, list):
        amounts = [parse_number("value", one.get("amount", 0)) or 0 for one in value if isinstance(one, dict)]
        return sum(amounts) if amounts else None
    return None if isinstance(value, str) and not value else value


def _fields(message: Any, place: tuple[int, ...], plan: _Plan, topic: InputTopic | None, now_ms: int | None) -> dict:
    """Returns a message's values by our own names for the fields."""
    values = {
        field: [value for path in paths if (value := _value(message, path, place)) is not None]
        for field, paths in plan.sources.items()
    }
    if plan.layout.guest:
        values["user"] = [user for user in values.get("user", ()) if str(user) != plan.layout.guest]
    fields = {field: some[0] for field, some in values.items() if some}
    kind = fields["type"] = _type(message, place, fields, plan, topic)
    if not isinstance(kind, str) or kind not in KINDS:
        return {"time": None} | fields
    for field in plan.rivals.intersection(names.fields_of(kind)):
        if len({str(value) for value in values[field]}) > 1:
            both = " or in ".join(shown(names.dotted(path)) for path in plan.sources[field])
            raise EventError(f"the {field} may be in {both}; say which, by calling it {field!r}", "ambiguous")
    if place and "id" in fields and None not in plan.sources["id"][0]:
        fields["message_id"] = fields["id"]
        fields["id"] = f"{fields['id']}#{'.'.join(str(index + 1) for index in place)}"
    if kind == "purchase":
        _as_order_line(fields, plan)
    if KINDS[kind].role is Role.ACTION:
        fields["time"] = _time(message, fields, plan, now_ms)
    else:  # the `created_at` of a product is not the time of news about it
        fields["time"] = fields.get("time") if topic and "time" in topic.columns else message.get("time")
        fields.setdefault("title", fields.get("name"))
        if topic and topic.type == kind == "item" and "item" not in fields:
            fields["item"] = fields.pop("id", None)
    return fields


def _type(message: Any, place: tuple[int, ...], fields: dict[str, Any], plan: _Plan, topic: InputTopic | None) -> Any:
    word = fields.get("type")
    if topic is None:
        return word.strip(" ").lower() if isinstance(word, str) else word
    words = [word] if word is not None else [_value(message, path, place) for path in plan.maybe_types]
    kinds = (names.type_named(str(one), topic.map, plan.layout) for one in words if one is not None)
    usual = "purchase" if fields.keys() >= {"change", "quantity"} else plan.layout.type
    kind = next(filter(None, kinds), None) or word or topic.type or usual
    is_deleted = kind in ("purchase", None) and str(fields.get("change")) in names.DELETIONS
    return SKIP if is_deleted or (kind == "purchase" and _is_set(fields.get("parent"))) else kind


def _is_set(value: Any) -> bool:
    return value is not None and str(value) not in NOT_SET


def _as_order_line(fields: dict[str, Any], plan: _Plan) -> None:
    """Leaves the units that were kept, at the price that was paid. `void` says why, if none were."""
    units = {name: parse_number("value", fields[name]) or 0.0 for name in names.UNIT_FIELDS if name in fields}
    is_removed = plan.has_whole_orders and fields.get("quantity") in (0, "0")
    ordered = 1 if is_removed else parse_number("quantity", fields.get("quantity", 1)) or 1
    if ordered < 0:
        fields["is_return"] = True
        return
    if "price" not in fields and "total" in fields:
        total = parse_number("price", fields["total"])
        fields["price"] = total and total / ordered
    if units.get("discount") and (price := parse_number("price", fields.get("price", 0))):
        fields["price"] = max(price - units["discount"] / ordered, 0)
    left = units.get("units_left", ordered - units.get("cancelled_units", 0) - units.get("refunded_units", 0))
    if is_removed or left != ordered:
        fields["quantity"] = left if left > 0 else ordered
    if names.is_void(status := str(fields.get("status", "")), plan.layout):
        fields["void"] = status
    elif is_removed or left <= 0 or _is_set(fields.get("cancelled")) or _is_set(fields.get("test")):
        fields["void"] = "cancelled"


def _time(message: Any, fields: dict[str, Any], plan: _Plan, now_ms: int | None) -> Any:
    """An action that bears a date must not pass for one that happens now."""
    time = fields.get("time")
    date = fields.get("date")
    if "change" in plan.sources and type(time) is int and time in _EPOCH_DAYS:
        time = format_time(time * DAY_MS)
    if type(date) is int and date in _EPOCH_DAYS:
        date = format_time(date * DAY_MS)[:10]
    if time is not None and date is not None and _is_time_of_day(str(time)):
        return f"{date} {str(time).zfill(8 if str(time).count(':') == 2 else 5)}"
    if time is not None or date is not None:
        return date if time is None else time
    for path in plan.unused:
        if isinstance(value := _value(message, path, ()), str) and _is_date(value) and _is_past(value, now_ms):
            name = shown(names.dotted(path))
            raise EventError(f"there is no time, but there is a date in {name}; give the event a `time`", "bad_time")
    return None


def _is_past(text: str, now_ms: int | None) -> bool:
    try:
        return parse_time(text) < (now_ms or 0) - MAX_AHEAD_MS
    except EventError:
        return False
