"""The table of routes. The application, the guard and the OpenAPI document all go by it."""

from collections.abc import Awaitable, Callable
from enum import Enum
from typing import NamedTuple

from starlette.requests import Request
from starlette.routing import compile_path
from starlette.types import ASGIApp

from tiderec.web.handlers import Handlers
from tiderec.web.operations import (
    FIELDS,
    Schema,
    audience_operation,
    catalogue_operation,
    events_operation,
    named,
    operation,
    page_body,
    parameter,
    query,
    ref,
    reply,
    request_body,
    sign_in_body,
    stream_operation,
)
from tiderec.web.queries import LIST_PARAMETERS, SIMILAR_PARAMETERS, TOGETHER_PARAMETERS


class Access(Enum):
    PUBLIC = "it says nothing of any user, and needs no token"
    READ = "it changes nothing, so the read token will do"
    WRITE = "it needs the token that may do everything"
    VISITOR = "it is about the bearer, so only a visitor's token will do"


class Route(NamedTuple):
    method: str
    path: str
    access: Access
    handler: Callable[[Handlers, Request], Awaitable[ASGIApp]]
    operation: Schema | None = None  # how OpenAPI describes it, unless it is no part of the API
    is_for_visitors: bool = False  # browsers may call it, and its handler then goes through the request's `Visit`


_LIST = reply("Best first", ref("Recommendations"))
_FEED = parameter("feed", "path", "What to recommend", FIELDS["feed"])
_WORDS = parameter("q", "query", "The words. Case and accents do not matter")
_GROUPS = {"type": "object", "additionalProperties": {"type": "array", "items": ref("GroupView")}}
_NOT_READY = {"503": reply("Alive, but not ready", ref("Health"))}

ROUTES = (
    Route(
        "GET",
        "/users/{user}/{feed}",
        Access.READ,
        Handlers.recommend,
        operation("getList", "A user's list, made now", _LIST, *named("user"), _FEED, *query(LIST_PARAMETERS)),
        is_for_visitors=True,
    ),
    Route("GET", "/health/live", Access.PUBLIC, Handlers.alive, operation("getAlive", "Liveness", reply("Alive", {}))),
    Route(
        "POST",
        "/page",
        Access.READ,
        Handlers.post_page,
        operation(
            "postPage",
            "Several lists for one user, with no item twice",
            reply("By rail", ref("Rails")),
            requestBody=page_body(),
        ),
        is_for_visitors=True,
    ),
    Route("PUT", "/items", Access.WRITE, Handlers.put_items, catalogue_operation()),
    Route("POST", "/events", Access.WRITE, Handlers.post_events, events_operation(), is_for_visitors=True),
    Route(
        "POST",
        "/recommend",
        Access.READ,
        Handlers.post_request,
        operation("postRequest", "A list, made now", _LIST, requestBody=request_body()),
        is_for_visitors=True,
    ),
    Route("GET", "/tiderec.js", Access.PUBLIC, Handlers.script, is_for_visitors=True),
    Route(
        "POST",
        "/guest",
        Access.PUBLIC,
        Handlers.new_guest,
        operation("newGuest", "A new guest's id and token", reply("Guest", ref("Guest"))),
        is_for_visitors=True,
    ),
    Route(
        "POST",
        "/sign-in",
        Access.VISITOR,
        Handlers.sign_in,
        operation(
            "signIn",
            "Merge the bearer, a guest, into a customer. The guest's token is then spent",
            reply("The customer", ref("Identity")),
            requestBody=sign_in_body(),
        ),
        is_for_visitors=True,
    ),
    Route(
        "POST",
        "/sign-out",
        Access.VISITOR,
        Handlers.sign_out,
        operation("signOut", "End the sign-in of the bearer, a guest", reply("The guest", ref("Identity"))),
        is_for_visitors=True,
    ),
    Route(
        "GET",
        "/users/{user}",
        Access.READ,
        Handlers.export_user,
        operation("exportUser", "Everything held about a user", reply("Export", {}), *named("user")),
    ),
    Route(
        "DELETE",
        "/users/{user}",
        Access.WRITE,
        Handlers.erase_user,
        operation("eraseUser", "Forget a person", reply("The erasure is durable", ref("Erasure")), *named("user")),
    ),
    Route(
        "GET",
        "/items",
        Access.READ,
        Handlers.find_items,
        operation(
            "findItems",
            "Items whose title or id holds each word",
            reply("The closest first, then the most sold", ref("Matches")),
            _WORDS,
            *query(("k",)),
        ),
    ),
    Route(
        "GET",
        "/items/{item}",
        Access.READ,
        Handlers.item,
        operation("getItem", "An item's facts", reply("Facts", ref("Item")), *named("item")),
    ),
    Route(
        "GET",
        "/items/{item}/together",
        Access.READ,
        Handlers.together,
        operation("getTogether", "What goes with this item", _LIST, *named("item"), *query(TOGETHER_PARAMETERS)),
        is_for_visitors=True,
    ),
    Route(
        "GET",
        "/items/{item}/similar",
        Access.READ,
        Handlers.similar,
        operation(
            "getSimilar",
            "Items like this one",
            reply("Best first", ref("Similar")),
            *named("item"),
            *query(SIMILAR_PARAMETERS),
        ),
        is_for_visitors=True,
    ),
    Route(
        "GET",
        "/items/{item}/audience",
        Access.READ,
        Handlers.item_audience,
        audience_operation("getAudience", "Who is likely to buy this again", *named("item")),
    ),
    Route(
        "GET",
        "/audience",
        Access.READ,
        Handlers.whole_audience,
        audience_operation("getWholeAudience", "Who is likely to buy anything again, with their likeliest item"),
    ),
    Route("GET", "/stream", Access.READ, Handlers.stream, stream_operation()),
    Route(
        "GET",
        "/report",
        Access.READ,
        Handlers.report,
        operation(
            "getReport",
            "What was shown, and what it earned",
            reply("Report", ref("Report")),
            parameter("since", "query", "Count from this time on"),
            parameter("until", "query", "Count up to this time, which is left out"),
        ),
    ),
    Route(
        "GET",
        "/groups",
        Access.READ,
        Handlers.groups,
        operation("getGroups", "The groups that the models have found", reply("By feed", _GROUPS)),
    ),
    Route(
        "GET",
        "/status",
        Access.READ,
        Handlers.overview,
        operation("getStatus", "What the dashboard shows", reply("Status", ref("Overview"))),
    ),
    Route(
        "GET",
        "/health",
        Access.PUBLIC,
        Handlers.health,
        operation("getReady", "Readiness", reply("Ready", ref("Health")), also=_NOT_READY),
    ),
    Route(
        "GET",
        "/metrics",
        Access.READ,
        Handlers.metrics,
        operation("getMetrics", "Prometheus metrics", reply("Metrics", {}, "text/plain")),
    ),
    Route("GET", "/openapi.json", Access.PUBLIC, Handlers.openapi),
    Route("GET", "/", Access.PUBLIC, Handlers.dashboard),
    Route("GET", "/static/{path:path}", Access.PUBLIC, Handlers.asset),
)
"""They are tried in this order, so the busiest come first."""

_PATTERNS = [compile_path(route.path)[0] for route in ROUTES]


def route_of(method: str, path: str) -> Route | None:
    method = "GET" if method == "HEAD" else method
    for route, pattern in zip(ROUTES, _PATTERNS, strict=True):
        if route.method == method and pattern.match(path):
            return route
    return None


def access_of(method: str, path: str) -> Access:
    """A request that matches no route is treated as any other read or write, so that it is told what it has missed."""
    if route := route_of(method, path):
        return route.access
    return Access.READ if method in ("GET", "HEAD") else Access.WRITE
