"""The limits of an event's fields, and the check of each kind of value."""

import re
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any
from uuid import UUID

import msgspec

from tiderec.errors import EventError
from tiderec.schema.feeds import ASKABLE
from tiderec.schema.kinds import Role
from tiderec.schema.times import END_MS, of_moment, of_number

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

Check = Callable[[str, Any], Any]
"""Is given a field's name and a value, and returns the value as an event holds it, or None."""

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


def _float(value: Any) -> float:
    numeric = _is_number(value.strip(" ")) if isinstance(value, str) else isinstance(value, Real | Decimal)
    if not numeric or isinstance(value, bool):
        raise ValueError(value)
    return float(value)


def parse_text(name: str, value: Any) -> str | None:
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
        return None if value is None or isinstance(value, float) else check(name, value)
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


def parse_list(name: str, value: Any, of: str, limit: int) -> list[Any]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        raise EventError(f"{name} {shown(value)} is not a list of {of}")
    if len(values := list(value)) > limit:
        raise EventError(f"{name} has {len(values):,} {of}; the limit is {limit:,}", "too_long")
    return values


def _ids(name: str, value: Any, limit: int = MAX_LIST) -> list[str]:
    label = f"an id in {name}"
    ids = (parse_text(label, one) for one in parse_list(name, value, "ids", limit))
    return list(dict.fromkeys(one or refuse_missing(f"{name} list", "id in one place") for one in ids))


def _tags(name: str, value: Any) -> list[str]:
    """Checks tags, and sorts them so that the same tags are the same list. Blank ones are dropped."""
    tags = {parse_text(f"a name in {name}", one) for one in parse_list(name, value, "texts", MAX_NAMES)}
    return sorted(tag for tag in tags if tag)


def _texts(name: str, value: Any) -> str | list[str] | None:
    """Checks a field that holds one text or several."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return _tags(name, value) or None if is_several else parse_text(name, value)


def _boost(name: str, value: Any) -> dict[str, float] | None:
    """An object, or texts of the form NAME:FACTOR."""
    if not isinstance(value, Mapping):
        texts = parse_list(name, [value] if isinstance(value, str) else value, "NAME:FACTOR", MAX_NAMES)
        if bad := [text for text in texts if not isinstance(text, str) or ":" not in text]:
            raise EventError(f"{name} takes NAME:FACTOR, not {shown(bad[0])}")
        value = dict(text.rsplit(":", 1) for text in texts)
    return {
        parse_text(name, key) or refuse_missing(name, "name"): parse_number("boost factor", value[key]) or 1.0
        for key in parse_list(name, value.keys(), "names", MAX_NAMES)
    } or None


def _vector(name: str, value: Any) -> list[float]:
    numbers = parse_list(name, value.tolist() if hasattr(value, "tolist") else value, "numbers", MAX_VECTOR)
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


def regrouped(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The same fields, with the code of a price such as `12.00 EUR` apart, and the likes of `brand` in `attributes`."""
    gathered = dict(fields)
    if isinstance(price := fields.get("price"), str) and (parts := _split_price(price)):
        gathered["price"] = parts["amount"]
        gathered["currency"] = parts["before"] or parts["after"] or fields.get("currency")
    usual = {name: text for name in ATTRIBUTES if (text := _aside(parse_text, name, fields.get(name)))}
    if usual and isinstance(given := fields.get("attributes") or {}, Mapping):
        gathered["attributes"] = {**usual, **given}
    return gathered


def refuse_missing(kind: str, name: str) -> Any:
    raise EventError(f"the {kind} has no {name}", "no_user" if name == "user" else "missing_field")


_CHECKS: dict[str, Check] = dict.fromkeys(RANGES, parse_number) | {
    **dict.fromkeys(WHOLE, _whole),
    "boost": _boost,
    "items": partial(_ids, limit=MAX_NAMES),
    **dict.fromkeys(("available", "ordered"), _flag),
    "tags": _tags,
    "vector": _vector,
    "attributes": _attributes,
    "currency": _currency,
    "updated": lambda _, value: parse_time(value),
    "feed": _feed,
    "candidates": _ids,
    "exclude": _ids,
}
_CHECKS_BY_ROLE = {
    Role.ACTION: _CHECKS | {"title": partial(_aside, parse_text), "currency": partial(_aside, _currency)},
    Role.UPDATE: _CHECKS,
    Role.COMMAND: _CHECKS | dict.fromkeys(("category", "tag", "without_tag"), _texts),
}


def check_of(role: Role, name: str) -> Check:
    """Returns the check of a field, in events of this role."""
    return _CHECKS_BY_ROLE[role].get(name, parse_text)
