"""What goes in and comes out when someone asks for a list."""

import re
from collections.abc import Sequence

import msgspec

SOCIAL_FEEDS = ("follows", "ratings")
"""The feeds whose reasons may cite other people."""


class Query(msgspec.Struct, gc=False):
    user: str
    feed: str
    time: int  # epoch milliseconds
    k: int
    candidates: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    category: str | None = None


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    score: float
    reason: str
    title: str | None = None


class Recommendations(msgspec.Struct, gc=False):
    """One list, best first. Its JSON is the published format."""

    user: str
    feed: str
    time: str  # RFC 3339
    version: int  # never falls for a user and feed
    request: str | None  # the id of the event that asked
    model: str
    items: list[Entry]

    def names(self, person: str) -> bool:
        """Whether this list recommends the person, or may cite them in a reason."""
        if self.feed == "follows" and any(entry.id == person for entry in self.items):
            return True
        return self.feed in SOCIAL_FEEDS and any(mentions(entry.reason, person) for entry in self.items)


def mentions(text: str, name: str) -> bool:
    """Whether the name stands in the text, other than as part of a longer word."""
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None
