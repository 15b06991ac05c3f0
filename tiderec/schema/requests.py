"""What a request may say. The HTTP query and body, the command's options and Python's keywords all come from here.

The fields are those of the `request` event, with the same checks. Other names are ignored in an event, since a
log may have any columns. Here they are refused.
"""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import msgspec

from tiderec.errors import EventError
from tiderec.schema.events import Request, checks_for
from tiderec.schema.feeds import ASKABLE
from tiderec.schema.fields import MAX_K, MAX_TEXT, parse_time, shown
from tiderec.schema.kinds import Kind

MAX_RAILS = 32


class Page(msgspec.Struct):
    """Several requests for one user, by the names of their rails. Earlier rails choose first."""

    user: str | None
    rails: dict[str, Request]


class Parameter(NamedTuple):
    placeholder: str
    help: str
    is_repeated: bool = False  # in a query or a command. In JSON it is a list, or for `boost` an object


_DESCRIBED = {
    "user": Parameter("USER", "Whose list. Without one, a stranger's."),
    "feed": Parameter("F", f"One of {', '.join(ASKABLE)}."),
    "k": Parameter("N", "How many entries. Default: 10."),
    "at": Parameter("TIME", "As of this time. Default: the stream's present."),
    "offset": Parameter("N", "Skip this many entries."),
    "items": Parameter("ID", "What is on the page or in the cart. The list goes with these, and omits them.", True),
    "candidates": Parameter("ID", "Rank these and no others.", True),
    "ordered": Parameter("BOOL", "True if the candidates come best first from your own search, which then counts."),
    "exclude": Parameter("ID", "Leave these out.", True),
    "category": Parameter("NAME", "Only items of any of these categories.", True),
    "tag": Parameter("NAME", "Only items that have all of these tags.", True),
    "without_tag": Parameter("NAME", "Only items that have none of these tags.", True),
    "min_price": Parameter("X", "Only items that cost at least this."),
    "max_price": Parameter("X", "Only items that cost at most this."),
    "store": Parameter("NAME", "Only items that this store has."),
    "max_age_days": Parameter("X", "Only items that first appeared within this many days."),
    "boost": Parameter("NAME:FACTOR", "Multiply the odds of an id, or of the items that have a tag.", True),
    "per_category": Parameter("N", "At most this many from one category."),
    "days": Parameter("X", "The horizon of the due feed. Default: 7."),
}
PARAMETERS = {name: _DESCRIBED[name] for name in (*Kind.REQUEST.optional, "at")}
_ORDERED_NAMES = (*PARAMETERS, "time", "id", "type")
_NAMES = frozenset(_ORDERED_NAMES)
_CHECKS = checks_for("request")


def parse_request(fields: Any, now_ms: int) -> Request:
    """Checks a request's fields. `now_ms` stands in for a missing time. A whole `request` event will do too."""
    if not isinstance(fields, (dict, Mapping)):
        raise EventError(f"a request is an object with fields, not {shown(fields)}", "not_an_object")
    if not fields.keys() <= _NAMES:
        check_names(fields, _ORDERED_NAMES)
    request = Request("request", now_ms)
    for name, value in fields.items():  # few of the fields are given, so this is quicker than `parse_event`
        if value is None or (type(value) is str and not value):
            continue
        if name in _CHECKS:
            setattr(request, name, _CHECKS[name](name, value))
        elif name == "type":
            if value != "request":
                raise EventError(f"an event of type {shown(value)} is not a request")
        elif fields.get("at") is not None and fields.get("time") is not None:
            raise EventError("`at` and `time` are one parameter; give one of them")
        else:
            request.time = parse_time(value)
    return request


def parse_page(fields: Any, now_ms: int) -> Page:
    """Checks a page's fields.

    Any field of a request that stands beside `rails` holds for each rail that does not give its own.
    """
    if not isinstance(fields, Mapping):
        raise EventError(f"a page is an object with `user` and `rails`, not {shown(fields)}", "not_an_object")
    check_names(fields, ("rails", *_ORDERED_NAMES))
    shared = {name: value for name, value in fields.items() if name != "rails" and value is not None}
    rails = fields.get("rails")
    if not isinstance(rails, Mapping) or not rails:
        raise EventError(f'`rails` is an object of requests by name, such as {{"top": {{"k": 4}}}}, not {shown(rails)}')
    if len(rails) > MAX_RAILS:
        raise EventError(f"the page has {len(rails):,} rails; the limit is {MAX_RAILS}", "too_long")
    user = parse_request(shared, now_ms).user
    requests = {name: _parse_rail(name, rail, shared, now_ms) for name, rail in rails.items()}
    if (total := sum(request.k or 0 for request in requests.values())) > MAX_K:
        raise EventError(f"the rails ask for {total:,} entries; the limit for a page is {MAX_K:,}", "out_of_range")
    return Page(user, requests)


def _parse_rail(name: Any, rail: Any, shared: dict[str, Any], now_ms: int) -> Request:
    if not isinstance(name, str) or len(name) > MAX_TEXT:
        raise EventError(f"the name of a rail is text of up to {MAX_TEXT:,} characters, not {shown(name)}", "bad_text")
    try:
        if isinstance(rail, Mapping) and rail.get("user") is not None:
            raise EventError("a page is for one user, who is named beside `rails`")
        return parse_request({**shared, **rail} if isinstance(rail, Mapping) else rail, now_ms)
    except EventError as error:
        raise EventError(f"in the rail {shown(name)}, {error}", error.reason) from None


def check_names(given: Collection[Any], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(str(name)[:40].lower(), known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known) or 'none'}"
            raise EventError(f"there is no parameter {shown(name)} here; {hint}")
