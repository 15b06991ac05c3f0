"""The pieces in which a route describes itself in OpenAPI. Limits come from the tables that the server itself uses."""

from typing import Any

from tiderec.schema.audience import MAX_ROWS, USUAL_ROWS, WISHES
from tiderec.schema.feeds import ASKABLE
from tiderec.schema.fields import MAX_LIST, MAX_NAMES, MAX_TEXT, MAX_VECTOR, RANGES, WHOLE
from tiderec.schema.requests import MAX_RAILS, PARAMETERS
from tiderec.stream.http import MAX_BATCH_EVENTS, MAX_BODY_BYTES

Schema = dict[str, Any]

TEXT: Schema = {"type": "string", "maxLength": MAX_TEXT}
ID: Schema = {"type": ["string", "integer"], "maxLength": MAX_TEXT}
FIELDS: dict[str, Schema] = {
    **dict.fromkeys(("id", "user", "item", "target"), ID),
    **{name: {"type": "number", "minimum": low, "maximum": high} for name, (low, high) in RANGES.items()},
    **{key: {"type": "array", "items": ID, "maxItems": MAX_LIST} for key in ("candidates", "exclude")},
    "quantity": {"type": "number", "description": "A negative quantity makes a purchase a refund"},
    **{name: {"type": "integer", "minimum": RANGES[name][0], "maximum": RANGES[name][1]} for name in WHOLE},
    "time": {"type": ["string", "number"], "description": "RFC 3339, or epoch seconds or milliseconds. Default: now"},
    **{name: {"type": "boolean"} for name in ("available", "ordered")},
    "attributes": {"type": "object"},
    "lines": {"type": "array", "items": {"type": "object", "required": ["item"]}},
    "updated": {"type": ["string", "number"]},
    "tags": {"type": "array", "items": TEXT, "maxItems": MAX_NAMES},
    "vector": {"type": "array", "items": {"type": "number"}, "maxItems": MAX_VECTOR},
    "feed": {"type": "string", "enum": list(ASKABLE)},
}
_SEVERAL: Schema = {"type": ["string", "array"], "items": TEXT, "maxItems": MAX_NAMES}
REQUEST_FIELDS = FIELDS | {
    **dict.fromkeys(("category", "tag", "without_tag"), _SEVERAL),
    "items": {"type": "array", "items": ID, "maxItems": MAX_NAMES},
    "boost": {"type": "object", "additionalProperties": FIELDS["boost factor"], "maxProperties": MAX_NAMES},
    "at": {"type": ["string", "number"]},
}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def reply(description: str, schema: Schema, media_type: str = "application/json") -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def parameter(name: str, place: str, description: str, schema: Schema = TEXT) -> Schema:
    return {"name": name, "in": place, "required": place == "path", "description": description, "schema": schema}


def named(what: str) -> list[Schema]:
    """The two parameters by which an address names a user or an item."""
    return [
        parameter(what, "path", "`-`, with the id in `id`. Or the id itself, percent-encoded"),
        parameter("id", "query", "The id. Proxies and browsers leave it whole here, but may alter it in a path"),
    ]


def query(names: tuple[str, ...]) -> list[Schema]:
    """These fields of a request, as parameters."""
    repeated = {"type": "array", "items": TEXT}
    return [
        parameter(name, "query", one.help, repeated if one.is_repeated else FIELDS.get(name, TEXT))
        for name, one in PARAMETERS.items()
        if name in names
    ]


def _object(fields: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": fields, "required": required, "additionalProperties": False}


def _body(schema: Schema) -> Schema:
    return {"required": True, "content": {"application/json": {"schema": schema}}}


def _request_fields() -> Schema:
    return {name: REQUEST_FIELDS.get(name, TEXT) | {"description": one.help} for name, one in PARAMETERS.items()}


def request_body() -> Schema:
    return _body(_object(_request_fields() | {"time": REQUEST_FIELDS["at"], "id": ID, "type": {"const": "request"}}))


def page_body() -> Schema:
    rail = _object({name: field for name, field in _request_fields().items() if name != "user"})
    rails = {"type": "object", "additionalProperties": rail, "minProperties": 1, "maxProperties": MAX_RAILS}
    return _body(_object(_request_fields() | {"rails": rails}, "rails"))


def sign_in_body() -> Schema:
    return _body(_object({"token": {"type": "string", "description": "The customer's"}}, "token"))


def operation(name: str, summary: str, success: Schema, *parameters: Schema, **more: Any) -> Schema:
    """Describes one operation. `also` gives further replies by status. Other keywords are fields of the operation."""
    replies = {"200": success, **more.pop("also", {}), "default": reply("A refusal", ref("Problem"))}
    return {"operationId": name, "summary": summary, "parameters": parameters, "responses": replies, **more}


def events_operation() -> Schema:
    many = {"type": "array", "items": ref("Event"), "maxItems": MAX_BATCH_EVENTS}
    content = {
        "application/json": {"schema": {"oneOf": [ref("Event"), many]}},
        "application/x-ndjson": {"schema": {"type": "string", "description": "One event a line"}},
    }
    return operation(
        "postEvents",
        "Take events. The reply comes once they are durable",
        reply("All were taken", ref("Receipt")),
        also={"207": reply("Some were taken", ref("Receipt")), "422": reply("None was valid", ref("Receipt"))},
        requestBody={"required": True, "description": f"At most {MAX_BODY_BYTES:,} bytes", "content": content},
    )


def catalogue_operation() -> Schema:
    item = {"type": "object", "required": ["item"], "description": "The fields of an `item` event"}
    content = {
        "application/json": {"schema": {"type": "array", "items": item, "maxItems": MAX_BATCH_EVENTS}},
        "application/x-ndjson": {"schema": {"type": "string", "description": "One item a line"}},
    }
    return operation(
        "putItems",
        "Take the whole catalogue, and withdraw every other item. One that looks cut off is refused",
        reply("All were taken", ref("Receipt")),
        also={"207": reply("Some keep the facts that they had", ref("Receipt"))},
        requestBody={"required": True, "description": f"At most {MAX_BODY_BYTES:,} bytes", "content": content},
    )


def audience_operation(name: str, summary: str, *parameters: Schema) -> Schema:
    rows = {"type": "array", "items": ref("Prospect")}
    success = reply("The likeliest first. `X-Total-Count` says how many there are", rows)
    success["content"]["text/csv"] = {"schema": {"type": "string"}}
    return operation(
        name,
        summary,
        success,
        *parameters,
        *query(WISHES),
        parameter("k", "query", "Rows", {"type": "integer", "minimum": 1, "maximum": MAX_ROWS, "default": USUAL_ROWS}),
        parameter("min_score", "query", "The least chance", {"type": "number", "minimum": 0, "maximum": 1}),
        parameter("format", "query", "Default: json", {"type": "string", "enum": ["json", "csv"]}),
    )


def stream_operation() -> Schema:
    return operation(
        "streamLists",
        "Published lists, as server-sent events",
        reply("Each event's data is a list. A `gap` event says that some were missed", {}, "text/event-stream"),
        parameter("user", "query", "Only this user's"),
        parameter("feed", "query", "Only this feed's", FIELDS["feed"]),
        parameter("Last-Event-ID", "header", "Resume after this event"),
        parameter("after", "query", "The same, for a client that cannot set headers"),
    )
