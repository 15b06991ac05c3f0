"""The OpenAPI description. Schemas and limits come from the types and tables that the server itself uses."""

from functools import cache
from typing import Any

import msgspec

from tiderec.engine.groups import GroupView
from tiderec.schema.audience import MAX_ROWS, USUAL_ROWS, WISHES, Prospect
from tiderec.schema.events import MAX_LIST, MAX_NAMES, MAX_TEXT, MAX_VECTOR, RANGES, SCHEMA, WHOLE
from tiderec.schema.feeds import ASKABLE
from tiderec.schema.lists import Item, Recommendations
from tiderec.schema.report import Report
from tiderec.schema.requests import PARAMETERS
from tiderec.stream.http import MAX_BATCH_EVENTS, MAX_BODY_BYTES, Problem, Receipt
from tiderec.web.queries import LIST_PARAMETERS, SIMILAR_PARAMETERS, TOGETHER_PARAMETERS
from tiderec.web.replies import Erasure, Health, Matches, Overview, Similar

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string", "maxLength": MAX_TEXT}
_ID: Schema = {"type": ["string", "integer"], "maxLength": MAX_TEXT}
_FIELDS: dict[str, Schema] = {
    **dict.fromkeys(("id", "user", "item", "target"), _ID),
    **{name: {"type": "number", "minimum": low, "maximum": high} for name, (low, high) in RANGES.items()},
    **{key: {"type": "array", "items": _ID, "maxItems": MAX_LIST} for key in ("candidates", "exclude")},
    "quantity": {"type": "number", "description": "A negative quantity makes a purchase a refund"},
    **{name: {"type": "integer", "minimum": RANGES[name][0], "maximum": RANGES[name][1]} for name in WHOLE},
    "time": {"type": ["string", "number"], "description": "RFC 3339, or epoch seconds or milliseconds. Default: now"},
    "available": {"type": "boolean"},
    "attributes": {"type": "object"},
    "tags": {"type": "array", "items": _TEXT, "maxItems": MAX_NAMES},
    "vector": {"type": "array", "items": {"type": "number"}, "maxItems": MAX_VECTOR},
    "feed": {"type": "string", "enum": list(ASKABLE)},
}
_SEVERAL: Schema = {"type": ["string", "array"], "items": _TEXT, "maxItems": MAX_NAMES}
_REQUEST_FIELDS = _FIELDS | {
    **dict.fromkeys(("category", "tag", "without_tag"), _SEVERAL),
    "items": {"type": "array", "items": _ID, "maxItems": MAX_NAMES},
    "boost": {"type": "object", "additionalProperties": _FIELDS["boost factor"], "maxProperties": MAX_NAMES},
    "at": {"type": ["string", "number"]},
}
_REPLIES = (
    Prospect,
    Report,
    Recommendations,
    Item,
    Receipt,
    Problem,
    Similar,
    Matches,
    Erasure,
    Health,
    Overview,
    GroupView,
)


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _event(kind: str) -> Schema:
    needed, optional = SCHEMA[kind]
    schemas = _REQUEST_FIELDS if kind == "request" else _FIELDS
    fields = {name: schemas.get(name, _TEXT) for name in (*needed, *optional, "time", "id")}
    properties = {"type": {"const": kind}} | fields
    return {"title": kind, "type": "object", "required": ["type", *needed], "properties": properties}


def _reply(description: str, schema: Schema, media_type: str = "application/json") -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _parameter(name: str, place: str, description: str, schema: Schema = _TEXT) -> Schema:
    return {"name": name, "in": place, "required": place == "path", "description": description, "schema": schema}


def _named(what: str) -> list[Schema]:
    return [
        _parameter(what, "path", "`-`, with the id in `id`. Or the id itself, percent-encoded"),
        _parameter("id", "query", "The id. Proxies and browsers leave it whole here, but may alter it in a path"),
    ]


def _operation(name: str, summary: str, reply: Schema, *parameters: Schema, **more: Any) -> Schema:
    replies = {"200": reply, **more.pop("also", {}), "default": _reply("A refusal", _ref("Problem"))}
    return {"operationId": name, "summary": summary, "parameters": parameters, "responses": replies, **more}


def _post_events() -> Schema:
    many = {"type": "array", "items": _ref("Event"), "maxItems": MAX_BATCH_EVENTS}
    content = {
        "application/json": {"schema": {"oneOf": [_ref("Event"), many]}},
        "application/x-ndjson": {"schema": {"type": "string", "description": "One event a line"}},
    }
    return _operation(
        "postEvents",
        "Take events. The reply comes once they are durable",
        _reply("All were taken", _ref("Receipt")),
        also={"207": _reply("Some were taken", _ref("Receipt")), "422": _reply("None was valid", _ref("Receipt"))},
        requestBody={"required": True, "description": f"At most {MAX_BODY_BYTES:,} bytes", "content": content},
    )


_LIST = _reply("Best first", _ref("Recommendations"))


def _post_request() -> Schema:
    fields = {name: _REQUEST_FIELDS.get(name, _TEXT) | {"description": one.help} for name, one in PARAMETERS.items()}
    fields |= {"time": fields["at"], "id": _ID, "type": {"const": "request"}}
    content = {"application/json": {"schema": {"type": "object", "properties": fields, "additionalProperties": False}}}
    return _operation("postRequest", "A list, made now", _LIST, requestBody={"required": True, "content": content})


def _query(names: tuple[str, ...]) -> list[Schema]:
    repeated = {"type": "array", "items": _TEXT}
    return [
        _parameter(name, "query", one.help, repeated if one.is_repeated else _FIELDS.get(name, _TEXT))
        for name, one in PARAMETERS.items()
        if name in names
    ]


def _get_list() -> Schema:
    feed = _parameter("feed", "path", "What to recommend", _FIELDS["feed"])
    return _operation("getList", "A user's list, made now", _LIST, *_named("user"), feed, *_query(LIST_PARAMETERS))


def _get_audience(name: str, summary: str, *parameters: Schema) -> Schema:
    reply = _reply(
        "The likeliest first. `X-Total-Count` says how many there are", {"type": "array", "items": _ref("Prospect")}
    )
    reply["content"]["text/csv"] = {"schema": {"type": "string"}}
    return _operation(
        name,
        summary,
        reply,
        *parameters,
        *_query(WISHES),
        _parameter("k", "query", "Rows", {"type": "integer", "minimum": 1, "maximum": MAX_ROWS, "default": USUAL_ROWS}),
        _parameter("min_score", "query", "The least chance", {"type": "number", "minimum": 0, "maximum": 1}),
        _parameter("format", "query", "Default: json", {"type": "string", "enum": ["json", "csv"]}),
    )


def _get_stream() -> Schema:
    return _operation(
        "streamLists",
        "Published lists, as server-sent events",
        _reply("Each event's data is a list. A `gap` event says that some were missed", {}, "text/event-stream"),
        _parameter("user", "query", "Only this user's"),
        _parameter("feed", "query", "Only this feed's", _FIELDS["feed"]),
        _parameter("Last-Event-ID", "header", "Resume after this event"),
        _parameter("after", "query", "The same, for a client that cannot set headers"),
    )


def _paths() -> Schema:
    groups = {"type": "object", "additionalProperties": {"type": "array", "items": _ref("GroupView")}}
    starting = {"503": _reply("Alive, but not ready", _ref("Health"))}
    reads = {
        "/users/{user}/{feed}": _get_list(),
        "/users/{user}": _operation(
            "exportUser", "Everything held about a user", _reply("Export", {}), *_named("user")
        ),
        "/items/{item}/similar": _operation(
            "getSimilar",
            "Items like this one",
            _reply("Best first", _ref("Similar")),
            *_named("item"),
            *_query(SIMILAR_PARAMETERS),
        ),
        "/items/{item}/together": _operation(
            "getTogether", "What goes with this item", _LIST, *_named("item"), *_query(TOGETHER_PARAMETERS)
        ),
        "/items/{item}": _operation("getItem", "An item's facts", _reply("Facts", _ref("Item")), *_named("item")),
        "/items": _operation(
            "findItems",
            "Items whose title or id holds each word",
            _reply("The most sold first", _ref("Matches")),
            _parameter("q", "query", "The words. Case and accents do not matter"),
            *_query(("k",)),
        ),
        "/items/{item}/audience": _get_audience("getAudience", "Who is likely to buy this again", *_named("item")),
        "/audience": _get_audience(
            "getWholeAudience", "Who is likely to buy anything again, with their likeliest item"
        ),
        "/stream": _get_stream(),
        "/report": _operation("getReport", "What was shown, and what it earned", _reply("Report", _ref("Report"))),
        "/groups": _operation("getGroups", "The groups that the models have found", _reply("By feed", groups)),
        "/status": _operation("getStatus", "What the dashboard shows", _reply("Status", _ref("Overview"))),
        "/metrics": _operation("getMetrics", "Prometheus metrics", _reply("Metrics", {}, "text/plain")),
        "/health": _operation("getReady", "Readiness", _reply("Ready", _ref("Health")), also=starting, security=[]),
        "/health/live": _operation("getAlive", "Liveness", _reply("Alive", {}), security=[]),
    }
    paths = {"/events": {"post": _post_events()}, "/recommend": {"post": _post_request()}}
    paths |= {path: {"get": operation} for path, operation in reads.items()}
    erased = _reply("The erasure is durable", _ref("Erasure"))
    paths["/users/{user}"]["delete"] = _operation("eraseUser", "Forget a person", erased, *_named("user"))
    return paths


@cache
def describe_api() -> Schema:
    _, schemas = msgspec.json.schema_components(_REPLIES, ref_template="#/components/schemas/{name}")
    return {
        "openapi": "3.1.0",
        "info": {"title": "tiderec", "version": "1", "summary": "Events in, lists out"},
        "servers": [{"url": ".", "description": "Where this document is, under any proxy's prefix"}],
        "security": [{}, {"token": []}],
        "paths": _paths(),
        "components": {
            "schemas": schemas | {"Event": {"oneOf": [_event(kind) for kind in SCHEMA]}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
