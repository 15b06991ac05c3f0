"""What a visitor may ask for and send. Whatever is not named here is refused, so a new feed or event starts closed."""

from typing import Any

from msgspec.structs import replace
from starlette.exceptions import HTTPException

from tiderec.schema.events import Event, Request, parse_event
from tiderec.schema.fields import shown
from tiderec.workers.backend import PRESENT

FEEDS = (
    "products",
    "buy-again",
    "discover",
    "due",
    "similar",
    "together",
    "recent",
    "trending",
    "new",
    "ratings",
    "sites",
)
"""Those that list items. `follows` lists people."""

EVENTS = ("view", "cart", "uncart", "dismiss", "undismiss", "shown", "click")
EVENT_FIELDS = ("type", "id", "user", "item", "items", "slot")
"""A `title` would change the catalogue, a `target` is another person, and the `time` is always the present."""

MOST_BODY_BYTES = 65_536  # which is all that a browser will send as a page unloads
MOST_EVENTS = 100  # in one body
MOST_ENTRIES = 100  # in a list that is asked for, or that was shown
MOST_SLOTS = 40  # in the report, beyond which a visitor adds only those of `storefront.slots`
MOST_RANKED = 1000  # `candidates`, or entries skipped by `offset`


def own_request(user: str, request: Request) -> Request:
    """The request as this user's, or else 403."""
    check_user(user, request.user)
    feed = request.feed or "products"  # the state's main feed may be one of people
    if feed not in FEEDS:
        raise forbidden(f"read the feed {shown(feed)}")
    if request.time != PRESENT:
        raise forbidden("choose a time")
    if (request.k or 0) > MOST_ENTRIES:
        raise forbidden(f"ask for more than {MOST_ENTRIES} entries")
    if max(request.offset or 0, len(request.candidates or ())) > MOST_RANKED:
        raise forbidden(f"skip more than {MOST_RANKED:,} entries, or give more candidates than that")
    return replace(request, user=user, feed=feed)


def own_event(user: str, fields: Any, now_ms: int) -> Event:
    """The event as this user's, now. One that is not theirs to send raises 403, and an invalid one `EventError`."""
    if not isinstance(fields, dict):
        return parse_event(fields, now_ms)  # which says what is wrong with it
    if fields.get("type") not in EVENTS:
        raise forbidden(f"send an event of type {shown(fields.get('type'))}, but only {', '.join(EVENTS)}")
    for name, value in fields.items():
        if name not in EVENT_FIELDS and value is not None:
            raise forbidden(f"give an event's {shown(name)}")
    event = parse_event(fields | {"user": fields.get("user") or user}, now_ms)
    check_user(user, event.user)
    if len(event.items or ()) > MOST_ENTRIES:
        raise forbidden(f"say that more than {MOST_ENTRIES} items were shown")
    return event


def check_user(user: str, named: str | None) -> None:
    if named not in (None, user):
        raise forbidden("name another user")


def forbidden(act: str) -> HTTPException:
    return HTTPException(403, f"a visitor's token may not {act}")
