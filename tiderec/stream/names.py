"""What shops call our fields and event types. Logs and live messages are read by the same names."""

import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from typing import Any

from tiderec.errors import SettingsError
from tiderec.schema.events import FIELDS, SCHEMA
from tiderec.schema.fields import ATTRIBUTES, shown
from tiderec.schema.kinds import KINDS, Role
from tiderec.stream.layouts import Layout, plain

SKIP = "skip"  # in place of a type, for rows that are of no use and no fault
NO_USER = "-"
NOT_SET = ("", "-", "0", "false", "False", "NULL", "null", "None", "N/A", "NaN", "nan", "NaT", "0000-00-00 00:00:00")

Path = tuple[str | None, ...]
"""The keys that lead to a value in nested JSON. None stands for each element of a list."""

UNIT_FIELDS = ("units_left", "cancelled_units", "refunded_units", "discount")
ORDER_FIELDS = ("total", "status", "change", "cancelled", "test", "parent", "order", "line", "updated", *UNIT_FIELDS)
"""What an export says of a purchase beside the event's own fields."""
LINE_FIELDS = ("item", "quantity", "price", "total", "category", "title", "line")
SUMMED = "discount_allocations"  # a list of objects that is one value, the sum of their amounts
DELETIONS = ("d", "t", "m", "true", "True")  # changes to a table that are no news of a purchase: rows get archived
UPDATE = "u"
ENVELOPES = ("orders", "order", "batch")
ENVELOPE_KEYS = (*ENVELOPES, "context", "integrations", "sentAt", "writeKey", "messageId", "sequence", "_metadata")
"""An object with only such keys holds messages under one of the first."""

_ONLY_IF_NAMED = ("change", "test", "parent", "visitor", *UNIT_FIELDS)  # such a header may mean anything
_OCCASIONS = ("event", "purchase", "order", "transaction", "invoice", "sale")


def _of_occasions(*endings: str) -> str:
    return " ".join(map("".join, product(_OCCASIONS, endings)))


# A header before a bar is plainly a better fit than one after it. Between two bars, only the values can tell.
_USUAL_NAMES = {
    "type": "type | eventtype",
    "time": f"time timestamp datetime ts purchasedat orderedat {_of_occasions('time', 'timestamp', 'datetime', 'ts')} "
    "orderpurchasetimestamp | createdat | unixtime",
    "date": f"date transactiondt {_of_occasions('date')}",  # alone, or beside a time
    "id": "id | eventid",
    "user": "user userid customerid customerno customernumber | customer | clientid memberid membernumber householdid "
    "householdkey shopperid buyerid | client member household shopper buyer | visitorid uid | username | customeremail "
    "| followerid | follower truster trustor | sourceid | source src fromnodeid from",
    "item": "item itemid productid sku stockcode productcode itemcode itemno articleid | asin | isbn | upc | ean "
    "| movieid artistid siteid | product items article movie site | url | productname itemname",
    "target": "target | targetid followeeid followedid friendid | followee followed following friend trustee "
    "| dst tonodeid to",
    "query": "query | searchquery searchterm",
    "tag": "tag | tagid",
    "category": "category | categoryid | productcategory | categoryname | productsubclass",
    "quantity": "quantity qty | units",
    "value": "value rating stars | score | trust sign",
    "count": "count visits plays playcount",
    "price": "price unitprice priceperunit priceeach itemprice",
    "total": "linetotal lineamount salesvalue | total totalprice",  # in place of a unit price
    "title": "title | productname | itemname | name | description",
    "available": "available | instock | availability | stockstatus",
    "currency": "currency | currencycode",
    "group": "group | groupid | itemgroupid",
    "image": "image | imageurl | imagelink",
    "url": "url | link",
    "order": "orderid | ordernumber | orderno | order",
    "line": "orderitemid | orderlineid | lineitemid | lineid",
    "updated": "updated | updatedat",
    "status": "orderstatus | financialstatus | status | paymentstatus",
    "cancelled": "cancelledat | canceledat",
    **dict.fromkeys(_ONLY_IF_NAMED, ""),
}
NAMES = {
    field: [rank.split() for rank in _USUAL_NAMES.get(field, plain(field)).split("|")]
    for field in (*FIELDS, "date", "visitor", *ORDER_FIELDS, *ATTRIBUTES)
}
TYPE_HEADERS = ("event", "eventname", "actiontype", "behavior", "behaviour", "behaviortype", "interactiontype")
MAYBE_TYPE_HEADERS = (*TYPE_HEADERS, "action", "activity", "interaction", "transactiontype")
"""These hold the type if their values say so."""

_USUAL_TYPES = {
    "purchase": "purchased purchases transaction buy bought order orders ordered sale ordercompleted",
    "refund": "refunded return returned orderrefunded",
    "view": "viewed views clicks pv pageview viewitem itemview productview viewproduct productviewed "
    "detail detailpageview click",
    "cart": "carts addtocart addcart addedtocart cartadd addtobasket basket productadded",
    "rating": "rate rated",
    "uncart": "removefromcart removedfromcart removecart productremoved",
    SKIP: "viewcart begincheckout viewitemlist impression sessionstart "
    "wishlist addtowishlist fav favorite favourite like share login logout "
    "signup scroll userengagement firstvisit",
}
_TYPES = {word: kind for kind, words in _USUAL_TYPES.items() for word in words.split()}
_TYPES |= {kind.replace("_", ""): kind for kind in KINDS}
BROWSING = tuple(word for word, kind in _TYPES.items() if kind in ("view", "cart", "click"))
_VOID = ("cancelled", "canceled", "failed", "voided", "void", "declined", "refunded")
_EDGE_STARTS = ("sourceid", "source", "src", "from")  # these name a user only beside a target
_MAX_DEPTH = 8


def fields_of(kind: str) -> tuple[str, ...]:
    needed, optional = SCHEMA[kind]
    return (
        *needed,
        *optional,
        *{"purchase": ORDER_FIELDS, "item": ATTRIBUTES}.get(kind, ()),
        "type",
        "time",
        "date",
        "id",
    )


def means_now(kind: str) -> bool:
    """Whether a log's row of this type, if it has no time, tells how things stand as it is read."""
    return kind == "erase" or KINDS[kind].role is Role.UPDATE


def envelopes(headers: Iterable[str]) -> list[str]:
    """The keys that are opened, which are those that none of the user's own headers leads into."""
    heads = {header.partition(".")[0] for header in headers}
    return [key for key in ENVELOPES if key not in heads]


def has_whole_orders(paths: Mapping[str, Path], given: Container[str], layout: Layout) -> bool:
    """Whether each order comes with all its lines, so that one which is not there has been removed.

    `paths` has where each field is, and `given` the fields that the user has named.
    """
    if layout.whole_orders or "order" in given:
        return "order" in paths
    lines = home_of(paths.get("item", ()))
    shared = {field for field, path in paths.items() if len(home_of(path)) < len(lines)}
    return bool(shared & {"order", "id"}) and shared >= paths.keys() & {"user", "time", "type"}


def has_changing_lines(fields: Container[str]) -> bool:
    """Whether a row can say that a line of an order has changed."""
    return any(field in fields for field in ("status", "change", "cancelled", "cancelled_units", "refunded_units"))


def check_names(
    kind: str | None, columns: Iterable[str], types: Mapping[str, str], error: type = SettingsError
) -> None:
    for what, given, known in (
        ("event type", [kind], list(SCHEMA)),
        ("event type", types.values(), [*SCHEMA, SKIP]),
        ("field", columns, list(NAMES)),
    ):
        for name in given:
            if name is not None and name not in known:
                close = get_close_matches(name.lower(), known, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
                raise error(f"there is no {what} {shown(name)}; {hint}")


def _word(text: str) -> str:
    return re.sub(r"(?<=\w)[\s_-]+", "", text.strip(" ").casefold())


def type_named(text: str, given: Mapping[str, str], layout: Layout) -> str | None:
    """The type that a value stands for, or SKIP. In a map, `*` is any other value."""
    ours, theirs = ({_word(value): kind for value, kind in names.items()} for names in (given, layout.map))
    word = _word(text)
    return ours.get(word) or theirs.get(word) or theirs.get("*") or _TYPES.get(word) or ours.get("*")


def is_void(status: str, layout: Layout) -> bool:
    """Whether an order with this status is no purchase."""
    return _word(status.casefold().removeprefix("wc-")) in (*_VOID, *layout.void)


def paths(value: Any, above: Path = ()) -> Iterator[Path]:
    """Yields the path to each plain value, or list of plain values."""
    if isinstance(value, dict) and value and len(above) < _MAX_DEPTH:
        for key, inner in value.items():
            yield from paths(inner, (*above, key))
    elif isinstance(value, list) and SUMMED not in above and (objects := [*filter(_is_object, value)]):
        for inner in objects:
            yield from paths(inner, (*above, None))
    else:
        yield above


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) and bool(value)


def dotted(path: Path) -> str:
    return ".".join(key for key in path if key is not None)


def home_of(path: Path) -> Path:
    """Returns a path up to its innermost list."""
    return path[: len(path) - path[::-1].index(None)] if None in path else ()


def find(header: str, headers: Collection[str]) -> str | None:
    return header if header in headers else next((one for one in headers if plain(one) == plain(header)), None)


@dataclass(frozen=True)
class Match:
    named: dict[str, tuple[str, ...]]  # by the user or the layout; a row's value is the first that it has of these
    usual: dict[str, list[list[str]]]  # for the other fields, the headers that fit, rank by rank
    maybe_types: list[str]  # which hold the type if their values say so


def match(headers: Mapping[str, Path], columns: Mapping[str, str], layout: Layout) -> Match:
    """Which headers may hold each field. `columns` has the user's word on that."""
    wanted = {field: text.split("|") for field, text in layout.columns.items()} | {f: [h] for f, h in columns.items()}
    found = {field: tuple(filter(None, (find(one, headers) for one in some if one))) for field, some in wanted.items()}
    named = {field: some for field, some in found.items() if some}
    taken = {header for some in named.values() for header in some}
    item = headers[named["item"][0]] if "item" in named else ()
    homes = [item[:size] for size in range(len(item) - 1, 0, -1)] + [tuple(home.split(".")) for home in layout.within]
    holders = {path[0] for path in headers.values() if len(path) > 1}
    free = {header: path for header, path in headers.items() if header not in taken}

    beside = [_by_name({h: path[-1] or "" for h, path in free.items() if path[:-1] == home}) for home in homes]
    top = _by_name({header: header for header in free if header not in holders})

    usual = {}
    for field, ranks in NAMES.items():
        if (
            field in named
            or field in columns
            or field in _ONLY_IF_NAMED
            or (layout.only and field not in ("user", "item", "time", "date"))
        ):
            continue
        scopes = [] if field in ("id", "type") else list(beside)
        if field in LINE_FIELDS and None in item:
            del scopes[item[::-1].index(None) :]  # what the order says, such as its total, is not the line's
        else:
            scopes += [top, _by_name({field: field} if field in free and field != "order" else {})]
        for scope in scopes:
            if fitting := [
                some for rank in ranks if (some := [header for name in rank for header in scope.get(name, ())])
            ]:
                usual[field] = fitting
                break
    if "user" in usual and "target" not in usual | named and plain(usual["user"][0][0]) in _EDGE_STARTS:
        del usual["user"]
    maybe_types = [header for name in MAYBE_TYPE_HEADERS for header in top.get(name, ())]
    for scope in () if layout.only else beside:
        maybe_types += [header for name in ("type", "eventtype", *MAYBE_TYPE_HEADERS) for header in scope.get(name, ())]
    return Match(named, usual, maybe_types)


def _by_name(names: Mapping[str, str]) -> dict[str, list[str]]:
    """The headers that go by each plain name."""
    headers: dict[str, list[str]] = {}
    for header, name in names.items():
        headers.setdefault(plain(name), []).append(header)
    return headers
