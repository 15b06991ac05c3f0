"""The table of feeds. A new feed is a row here, and a file with the model that makes its lists."""

from collections.abc import Mapping
from typing import NamedTuple

DUE = "due"
SIMILAR = "similar"
TOGETHER = "together"


class Feed(NamedTuple):
    family: str
    """The feed whose domain serves this one."""

    models: Mapping[str, str] = {}
    """By family, the class under `tiderec.models` that makes its lists. With none, the family's chosen model does.

    With several, the domain that knows the request's `items` serves it.
    """

    is_personal: bool = False
    """Whether it predicts what its user will do, and so can be published and evaluated."""

    tires: bool = False
    """Whether what a user keeps passing over sinks in it."""

    has_variants: bool = False
    """Whether it lists any number of items that share a title, and of a group the variant last viewed."""

    keeps_to_bought: bool = False
    """Whether it lists only the variants that its user has bought."""


_RATED_ALIKE = "social.similar.RatedAlike"

TABLE = {
    "products": Feed("products", is_personal=True, tires=True),
    "buy-again": Feed("products", is_personal=True, tires=True, keeps_to_bought=True),
    "discover": Feed("products", is_personal=True, tires=True),
    DUE: Feed("products", {"products": "purchases.due.feed.Due"}, is_personal=True, keeps_to_bought=True),
    "follows": Feed("follows", is_personal=True),
    "ratings": Feed("ratings", is_personal=True),
    "sites": Feed("sites", is_personal=True),
    SIMILAR: Feed(
        "products", {"products": "purchases.similar.Similar", "ratings": _RATED_ALIKE, "sites": _RATED_ALIKE}
    ),
    TOGETHER: Feed("products", {"products": "purchases.feeds.together.Together"}),
    "recent": Feed("products", {"products": "purchases.feeds.recent.Recent"}, has_variants=True),
    "trending": Feed("products", {"products": "purchases.feeds.trending.Trending"}),
    "new": Feed("products", {"products": "purchases.feeds.new.New"}),
}

ASKABLE = tuple(TABLE)
FEEDS = tuple(name for name, feed in TABLE.items() if feed.is_personal)


def family_of(feed: str) -> str:
    return TABLE[feed].family if feed in TABLE else feed
