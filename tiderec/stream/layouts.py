"""Recognises the exports of known platforms. The table is `layouts.toml`."""

import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

import msgspec


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    signs: list[list[str]] = []  # it is recognised by all the headers of any one of these
    exact: bool = False  # whether case and punctuation matter in the signs
    banner: str | None = None  # or by a pattern that its first line begins with
    type: str | None = None
    columns: dict[str, str] = {}  # field -> headers, with bars between; a row's value is the first that it has
    computed: dict[str, str] = {}  # field -> SQL, in which {A|B} is a cell, and {?A|B} whether there is such a column
    only: bool = False  # whether the usual headers mean something else here
    within: list[str] = []  # nested objects in which the usual headers are looked for
    map: dict[str, str] = {}  # its names for event types
    void: list[str] = []  # further statuses of what is no purchase
    whole_orders: bool = False  # whether an order always comes with all its lines
    utc: bool = False  # whether its times are in UTC, whatever the shop's zone
    guest: str | None = None  # the id that it gives to everyone without an account
    undirected: str | None = None  # a banner that says that each edge goes both ways


NO_LAYOUT = Layout()
LAYOUTS = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, list[Layout]])["layout"]


@lru_cache(4096)
def plain(header: str) -> str:
    """A header less its case and punctuation, the `g:` of Google's feeds, and the type that RecBole adds."""
    return re.sub(r"^g:|:(token|float)(_seq)?$|[\W_]", "", header.casefold())


def recognise(headers: Collection[str], banner: str = "") -> Layout:
    loose = set(map(plain, headers))
    for layout in LAYOUTS:
        if layout.banner and re.match(layout.banner, banner):
            return layout
        for signs in layout.signs:
            if all(sign in headers if layout.exact else plain(sign) in loose for sign in signs):
                return layout
    return NO_LAYOUT
