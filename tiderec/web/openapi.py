"""The OpenAPI document, made from the table of routes and from the types that the server sends and takes."""

from functools import cache

import msgspec

from tiderec.engine.groups import GroupView
from tiderec.schema.audience import Prospect
from tiderec.schema.events import SCHEMA
from tiderec.schema.lists import Item, Recommendations
from tiderec.schema.report import Report
from tiderec.stream.http import Problem, Receipt
from tiderec.web.operations import FIELDS, REQUEST_FIELDS, TEXT, Schema, ref
from tiderec.web.replies import Erasure, Guest, Health, Identity, Matches, Overview, Rails, Similar
from tiderec.web.routes import ROUTES, Access, Route

_REPLIES = (
    Prospect,
    Report,
    Recommendations,
    Rails,
    Item,
    Receipt,
    Problem,
    Similar,
    Matches,
    Guest,
    Identity,
    Erasure,
    Health,
    Overview,
    GroupView,
)


def _event(kind: str) -> Schema:
    needed, optional = SCHEMA[kind]
    schemas = REQUEST_FIELDS if kind == "request" else FIELDS
    fields = {name: schemas.get(name, TEXT) for name in (*needed, *optional, "time", "id")}
    return {"type": "object", "required": ["type", *needed], "properties": {"type": {"const": kind}} | fields}


def _events() -> dict[str, Schema]:
    """Generators of clients name a class after each schema, so the `item` event must not share a name with `Item`."""
    events = {kind.title().replace("_", "") + "Event": _event(kind) for kind in SCHEMA}
    return events | {"Event": {"oneOf": [ref(name) for name in events]}}


def _security(route: Route) -> Schema:
    """Returns a route's security, where it differs from the document's own."""
    if route.access is Access.PUBLIC:
        return {"security": []}
    if route.access is Access.VISITOR:
        return {"security": [{"visitor": []}]}
    return {"security": [{}, {"token": []}, {"visitor": []}]} if route.is_for_visitors else {}


def _paths() -> Schema:
    paths: Schema = {}
    for route in ROUTES:
        if route.operation:
            paths.setdefault(route.path, {})[route.method.lower()] = route.operation | _security(route)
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
            "schemas": schemas | _events(),
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "visitor": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
            },
        },
    }
