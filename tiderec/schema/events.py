"""The event schema and its limits, shared by files, frames, HTTP, Kafka and the Python API."""

import re
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import Annotated, Any
from uuid import UUID

import msgspec

from tiderec.errors import EventError
from tiderec.schema.feeds import ASKABLE
from tiderec.schema.kinds import KINDS, Role
from tiderec.schema.times import END_MS, EPOCH, of_moment, of_number

DAY_MS = 86_400_000
MAX_EVENT_BYTES = 8 * 2**20  # as JSON, or as a line of a log
MAX_K = 10_000
MAX_LIST = 100_000  # ids in `candidates` or `exclude`
MAX_NAMES = 1000  # in any other list: tags, categories, `items` or `boost`
MAX_LINES = 10_000  # of an order
MAX_VECTOR = 4096  # numbers in an item's `vector`
MAX_ATTRIBUTES_BYTES = 8192  # of an item's `attributes`, as JSON
MAX_TEXT = 2048  # characters in an id, tag, query, category or title
RANGES: dict[str, tuple[float, float]] = {
    "quantity": (1e-6, 1e7),
    "count": (1e-6, 1e9),
    "value": (-1e9, 1e9),
    **dict.fromkeys(("price", "min_price", "max_price"), (0.0, 1e12)),
    **dict.fromkeys(("k", "per_category"), (1, MAX_K)),
    "offset": (0, MAX_K),
    "boost factor": (1e-12, 1e12),
    "max_age_days": (0.0, 1e6),
    "days": (0.01, 3660),
}
WHOLE = ("k", "per_category", "offset")
ATTRIBUTES = ("url", "image", "brand", "size", "color")  # fields of an `item` event that are put in its `attributes`
NUMBER = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"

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

_FLAGS: dict[Any, bool] = {
    **dict.fromkeys((1, "1", "true", "yes", "instock", "limitedavailability"), True),
    **dict.fromkeys(("preorder", "backorder", "onbackorder"), True),  # since it can be ordered
    **dict.fromkeys((0, "0", "false", "no", "outofstock", "soldout", "discontinued"), False),
}
_Vector = list[Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]]  # so that its squares sum up in a float32
_MOST_BRACKETS = 100  # in `attributes`, so that they cannot be nested too deeply to be written again
_split_price = re.compile(r"(?P<before>[A-Z]{3})? ?(?P<amount>[0-9.]+) ?(?P<after>[A-Z]{3})?").fullmatch
_is_currency = re.compile("[A-Za-z]{3}").fullmatch
_is_number = re.compile(NUMBER).fullmatch


def shown(value: Any) -> str:
    """A value as a message may quote it: short, and with control characters escaped."""
    return "a huge number" if isinstance(value, int) and value.bit_length() > 256 else reprlib.repr(value)


def parse_time(value: Any) -> int:
    """Epoch milliseconds from a datetime, RFC 3339 text, a date in digits or an epoch time. No zone means UTC."""
    try:
        if type(value) is int:
            time_ms = of_number(value)
        elif isinstance(value, str) and value[4:5] == "-":
            time_ms = of_moment(datetime.fromisoformat(value.upper()))
        elif isinstance(value, date):
            time_ms = of_moment(value)
        elif getattr(getattr(value, "dtype", None), "kind", None) == "M":  # NumPy's datetime64
            time_ms = int(value.astype("datetime64[ms]").astype("int64"))
        else:
            time_ms = of_number(_float(value))
    except (ValueError, TypeError, OverflowError):
        raise EventError(f"time {shown(value)} is neither RFC 3339 nor plainly an epoch time", "bad_time") from None
    if not 0 <= time_ms < END_MS:
        raise EventError(f"time {shown(value)} is outside the years 1970 to 2099", "bad_time")
    return time_ms


@lru_cache(256)
def format_time(time_ms: int) -> str:
    moment = EPOCH + timedelta(milliseconds=time_ms)
    return moment.isoformat(timespec="milliseconds" if time_ms % 1000 else "seconds").replace("+00:00", "Z")


def _float(value: Any) -> float:
    numeric = _is_number(value.strip(" ")) if isinstance(value, str) else isinstance(value, Real | Decimal)
    if not numeric or isinstance(value, bool):
        raise ValueError(value)
    return float(value)


def _text(name: str, value: Any) -> str | None:
    if type(value) is int and value.bit_length() <= 256:
        return str(value)
    if isinstance(value, str):
        if len(value) > MAX_TEXT:
            raise EventError(f"{name} has {len(value):,} characters; the limit is {MAX_TEXT:,}", "too_long")
        try:
            return value.encode().decode() or None
        except UnicodeError:
            raise EventError(f"{name} {shown(value)} is not valid Unicode", "bad_text") from None
    if isinstance(value, UUID) or (isinstance(value, Integral) and not isinstance(value, int)):
        return str(value)
    if isinstance(value, float):
        if value != value:  # NaN is how a data frame says that there is no value
            return None
        if value.is_integer() and abs(value) < 2**53:  # a larger float has lost digits, and would name someone else
            return str(int(value))
    raise EventError(f"{name} {shown(value)} is neither text nor an exact whole number", "bad_text")


def _aside(check: Callable[[str, Any], str | None], name: str, value: Any) -> str | None:
    """Text that an action only mentions, such as the title on an order line. A fault in it does not cost the event."""
    try:
        return None if isinstance(value, float) else check(name, value)
    except EventError:
        return None


def parse_number(name: str, value: Any) -> float | None:
    low, high = RANGES[name]
    try:
        number = float(value) if type(value) is int or type(value) is float else _float(value)
    except (ValueError, OverflowError):
        raise EventError(f"{name} {shown(value)} is not a number", "bad_number") from None
    if low <= (abs(number) if name == "quantity" else number) <= high:
        return number
    if name == "price" and number != number:
        return None
    raise EventError(f"{name} {shown(value)} is not between {low:g} and {high:g}", "out_of_range")


def _whole(name: str, value: Any) -> int:
    number = parse_number(name, value)
    if number is None or number % 1:
        raise EventError(f"{name} {shown(value)} is not a whole number", "bad_number")
    return int(number)


def _flag(name: str, value: Any) -> bool:
    word = value.lower().replace(" ", "").replace("_", "") if isinstance(value, str) else value
    flag = _FLAGS.get(word) if isinstance(word, Hashable) else None
    if flag is None:
        raise EventError(f"{name} {shown(value)} is neither true nor false")
    return flag


def _feed(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in ASKABLE:
        raise EventError(f"there is no {name} {shown(value)}; choose from {', '.join(ASKABLE)}", "unknown_feed")
    return str(value)


def _list(name: str, value: Any, of: str, limit: int) -> list[Any]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        raise EventError(f"{name} {shown(value)} is not a list of {of}")
    if len(values := list(value)) > limit:
        raise EventError(f"{name} has {len(values):,} {of}; the limit is {limit:,}", "too_long")
    return values


def _ids(name: str, value: Any, limit: int = MAX_LIST) -> list[str]:
    label = f"an id in {name}"
    values = _list(name, value, "ids", limit)
    return list(dict.fromkeys(_text(label, one) or _missing(f"{name} list", "id in one place") for one in values))


def _tags(name: str, value: Any) -> list[str]:
    """Checks tags, and sorts them so that the same tags are the same list. Blank ones are dropped."""
    tags = {_text(f"a name in {name}", one) for one in _list(name, value, "texts", MAX_NAMES)}
    return sorted(tag for tag in tags if tag)


def _texts(name: str, value: Any) -> str | list[str] | None:
    """Checks a field that holds one text or several."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return _tags(name, value) or None if is_several else _text(name, value)


def _boost(name: str, value: Any) -> dict[str, float] | None:
    """An object, or texts of the form NAME:FACTOR."""
    if not isinstance(value, Mapping):
        texts = _list(name, [value] if isinstance(value, str) else value, "NAME:FACTOR", MAX_NAMES)
        if bad := [text for text in texts if not isinstance(text, str) or ":" not in text]:
            raise EventError(f"{name} takes NAME:FACTOR, not {shown(bad[0])}")
        value = dict(text.rsplit(":", 1) for text in texts)
    return {
        _text(name, key) or _missing(name, "name"): parse_number("boost factor", value[key]) or 1.0
        for key in _list(name, value.keys(), "names", MAX_NAMES)
    } or None


def _vector(name: str, value: Any) -> list[float]:
    numbers = _list(name, value.tolist() if hasattr(value, "tolist") else value, "numbers", MAX_VECTOR)
    try:
        return msgspec.convert(numbers, _Vector, strict=False)
    except msgspec.ValidationError:
        raise EventError(f"{name} {shown(value)} is not all numbers between -1e15 and 1e15", "bad_number") from None


def _attributes(name: str, value: Any) -> dict[str, Any]:
    """A small object, as JSON would give it back."""
    try:
        encoded = msgspec.json.encode({**value}, order="sorted")
    except (TypeError, ValueError, RecursionError, OverflowError):
        raise EventError(f"{name} {shown(value)} is not a JSON object") from None
    if len(encoded) > MAX_ATTRIBUTES_BYTES:
        raise EventError(f"{name} has {len(encoded):,} bytes; the limit is {MAX_ATTRIBUTES_BYTES:,}", "too_long")
    if encoded.count(b"{") + encoded.count(b"[") > _MOST_BRACKETS:
        raise EventError(f"{name} holds over {_MOST_BRACKETS} lists and objects", "too_long")
    return msgspec.json.decode(encoded)


def _currency(name: str, value: Any) -> str:
    if not isinstance(value, str) or not _is_currency(code := value.strip(" ")):
        raise EventError(f"{name} {shown(value)} is not a code of three letters, such as EUR")
    return code.upper()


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


def line_of(purchase: Event, quantity: float) -> Line:
    category = purchase.category if isinstance(purchase.category, str) else None
    return Line(purchase.item or "", quantity, purchase.price, category, purchase.title, purchase.id)


def _missing(kind: str, name: str) -> Any:
    raise EventError(f"the {kind} has no {name}", "no_user" if name == "user" else "missing_field")


_CHECKS: dict[str, Callable[[str, Any], Any]] = dict.fromkeys(RANGES, parse_number) | {
    **dict.fromkeys(WHOLE, _whole),
    "boost": _boost,
    "items": partial(_ids, limit=MAX_NAMES),
    **dict.fromkeys(("available", "ordered"), _flag),
    "tags": _tags,
    "vector": _vector,
    "attributes": _attributes,
    "currency": _currency,
    "lines": lambda name, value: [_line(fields) for fields in _list(name, value, "lines", MAX_LINES)],
    "updated": lambda _, value: parse_time(value),
    "feed": _feed,
    "candidates": _ids,
    "exclude": _ids,
}
_CHECKS_BY_ROLE = {
    Role.ACTION: _CHECKS | {"title": partial(_aside, _text), "currency": partial(_aside, _currency)},
    Role.UPDATE: _CHECKS,
    Role.COMMAND: _CHECKS | dict.fromkeys(("category", "tag", "without_tag"), _texts),
}
_RULES = {
    kind: tuple(
        (name, _CHECKS_BY_ROLE[KINDS[kind].role].get(name, _text), name in needed)
        for name in (*needed, *optional, "id")
    )
    for kind, (needed, optional) in SCHEMA.items()
}


def checks_for(kind: str) -> dict[str, Callable[[str, Any], Any]]:
    """By field: a function of its name and a value, which gives the value as an event holds it, or None."""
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
        event = Event(kind, _missing(kind, "time") if now_ms is None else now_ms)
    if kind == "item" or type(get("price")) is str:
        get = _gathered(fields).get
    for name, check, needed in _RULES[kind]:
        value: Any = get(name)
        if value is None and not needed:
            continue
        if type(value) is str:
            if check is not _text or not value.isascii() or not 0 < len(value) <= MAX_TEXT:
                value = check(name, value) if value else None
        elif value is not None:
            value = check(name, value)
        if value is not None:
            setattr(event, name, value)
            if name == "quantity" and value < 0:
                return parse_event({**fields, "type": "refund", "quantity": -value}, now_ms)
        elif needed:
            _missing(kind, name)
    if kind in ("dismiss", "undismiss") and (event.item is None) == (event.target is None):
        raise EventError(f"the {kind} takes either an item or a target", "bad_value" if event.item else "missing_field")
    if event.target is not None and event.target == event.user:
        raise EventError(f"user {shown(event.user)} is the target of their own {kind}", "self_target")
    return event


def _gathered(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The same fields, with the code of a price such as `12.00 EUR` apart, and the likes of `brand` in `attributes`."""
    gathered = dict(fields)
    if isinstance(price := fields.get("price"), str) and (parts := _split_price(price)):
        gathered["price"] = parts["amount"]
        gathered["currency"] = parts["before"] or parts["after"] or fields.get("currency")
    usual = {name: text for name in ATTRIBUTES if (text := _aside(_text, name, fields.get(name)))}
    if usual and isinstance(given := fields.get("attributes") or {}, Mapping):
        gathered["attributes"] = {**usual, **given}
    return gathered


def _kind(value: Any) -> str:
    if isinstance(value, str) and (kind := value.strip(" ").lower()) in SCHEMA:
        return kind
    if value is None or (isinstance(value, str) and not value):
        _missing("event", "type")
    close = get_close_matches(value[:40].lower(), SCHEMA, 1) if isinstance(value, str) else []
    hint = f"did you mean {close[0]!r}?" if close else "the usual ones are purchase, view, cart and item"
    raise EventError(f"there is no event type {shown(value)}; {hint}", "unknown_type")
