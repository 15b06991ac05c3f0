"""From an address to a request. A parameter that a route does not take is refused."""

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import parse_qsl, unquote

from starlette.requests import Request

from tiderec.errors import EventError
from tiderec.schema.events import Event, parse_event
from tiderec.schema.requests import PARAMETERS, check_names, parse_request
from tiderec.workers.backend import PRESENT

LIST_PARAMETERS = tuple(name for name in PARAMETERS if name not in ("user", "feed"))
TOGETHER_PARAMETERS = tuple(name for name in PARAMETERS if name != "items")
SIMILAR_PARAMETERS = tuple(name for name in TOGETHER_PARAMETERS if name not in ("feed", "days"))
"""What each route's query takes. Its path gives the rest."""

_REPEATED = frozenset(name for name, parameter in PARAMETERS.items() if parameter.is_repeated)
_LOST_PLUS = re.compile(r"(?<!-\d\d) (?=\d\d:?\d\d$)")  # of an offset: in a query, "+" means a space


def read_query(request: Request, names: Collection[str]) -> dict[str, Any]:
    """A blank value counts as absent."""
    fields: dict[str, Any] = {}
    if not (query := request.scope["query_string"]):
        return fields
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise EventError("the address is not valid UTF-8") from None
    check_names([name for name, _ in pairs], names)
    for name, value in pairs:
        if name in _REPEATED:
            if value:
                fields.setdefault(name, []).append(value)
        elif fields.setdefault(name, value) != value:
            raise EventError(f"{name} is given more than once")
    return fields


def read_times(request: Request, names: Collection[str]) -> dict[str, str]:
    return {name: _LOST_PLUS.sub("+", time) for name, time in read_query(request, names).items()}


def read_address(request: Request, names: Collection[str] = ()) -> tuple[str | None, dict[str, Any]]:
    """The id that it names, and its other parameters.

    Browsers take ".." out of a path however it is escaped, and proxies decode "%2F" first. So "-" in the path says
    that the id is in the query, which survives both.
    """
    in_path = request.scope["path_params"]
    try:
        name = unquote(in_path.get("user") or in_path["item"], errors="strict")
    except UnicodeError:
        raise EventError("the address is not valid UTF-8") from None
    fields = read_query(request, (*names, "id"))
    if name != "-" and fields.get("id", name) != name:
        raise EventError("the path and the query name different ids; put - in the path")
    return fields.pop("id", name) or None, fields


def read_id(request: Request) -> str:
    """Returns the user's id, for a route that takes nothing else."""
    return parse_event({"type": "erase", "user": read_address(request)[0]}, PRESENT).user or ""


def request_of(query: dict[str, Any], **from_path: Any) -> Event:
    if at := query.get("at"):
        query["at"] = _LOST_PLUS.sub("+", at)
    return parse_request(query | from_path, PRESENT)
