"""What comes out when someone asks for a list."""

from typing import Any

import msgspec


class Why(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    """A reason as data. It has only the fields that its code speaks of."""

    code: str
    item: str | None = None  # the id of another item
    days: float | None = None  # whole days, or whole hours below a day
    count: int | None = None
    of: int | None = None  # what `count` is out of
    at_least: bool = False  # whether the true count may be higher
    percent: int | None = None
    rating: float | None = None
    category: str | None = None  # the entry's own
    other_category: str | None = None  # in place of `item`, for a model of categories


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    score: float
    reason: str
    title: str | None = None
    due_at: str | None = None  # RFC 3339. Only in the `due` feed, and where the user's gaps are steady
    why: Why | None = None  # absent only from a list that an earlier version published
    group: str | None = None
    attributes: dict[str, Any] | None = None


class Recommendations(msgspec.Struct, gc=False):
    """One list, best first. Its JSON is the published format."""

    user: str | None  # None if the request named nobody
    feed: str
    time: str  # RFC 3339
    version: int  # never falls for a user and feed
    request: str | None  # the id of the event that asked
    model: str
    items: list[Entry]
    arm: str | None = None  # the user's, while an experiment runs


class Item(msgspec.Struct, omit_defaults=True):
    """What the catalogue holds of one item."""

    item: str
    title: str | None
    category: str | None
    price: float | None
    tags: list[str]
    vector: list[float]
    available: bool
    stores: dict[str, bool]  # whether it is available, in each store that has said
    first_seen: str | None  # RFC 3339
    group: str | None = None
    attributes: dict[str, Any] | None = None
    store_prices: dict[str, float] = {}  # in each store that has its own
