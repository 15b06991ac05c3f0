"""The latest version of each recent order, so that the next one can be told as purchases and refunds.

Versions are only ever appended, so a worker can go back to an earlier count of them. Every worker holds them all.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event, Line
from tiderec.schema.fields import RANGES
from tiderec.state.columns import Column, ColumnStore
from tiderec.state.keys import KeyIndex, as_spans, keys_of
from tiderec.state.store import MemoryStore

Held = Callable[[Batch], Array]
"""For each event, how many like it the state holds."""

_VERSION = np.dtype(
    [
        ("keys", "<i8", 3),  # see `_keys_of`. They are 0 once its user has been erased
        ("user", "<i8"),
        ("end", "<i8"),  # of its `Order` among the bytes
        ("basket_gap", "<i8"),  # how many versions back the one before it of the same basket is, or 0
    ]
)
_TOTALS = np.dtype([("held", "<i8"), ("forgotten", "<i8")])


class Order(msgspec.Struct, array_like=True, gc=False):
    """What has been learned of an order."""

    id: str
    user: str
    time: int
    updated: int | None
    units: dict[str, float]  # by item


class _Lookup(NamedTuple):
    keys: KeyIndex
    latest: Column  # by key: the number of the latest version that has it, or 0


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Order).decode


class Orders:
    """Remembers between half of `horizon` versions and all of it. Version 0 is blank."""

    def __init__(self, columns: ColumnStore, horizon: int) -> None:
        self._versions = columns.column("orders.versions", _VERSION, length=1)
        self._bytes = columns.column("orders.bytes", np.uint8)
        self._totals = columns.column("orders.totals", _TOTALS, length=1)
        self._horizon = horizon

    def __len__(self) -> int:
        return self._totals.data["held"].item(0)

    @property
    def count(self) -> int:
        """How many versions have ever been stored."""
        return len(self) + self._totals.data["forgotten"].item(0)

    @cached_property
    def _lookup(self) -> _Lookup:
        scratch = ColumnStore(MemoryStore(), 0)
        lookup = _Lookup(KeyIndex(scratch, None), scratch.scratch(np.int32))
        rows, _ = lookup.keys.add(self._versions.data["keys"][: len(self) + 1].ravel())
        lookup.latest.reserve(lookup.keys.size)
        np.maximum.at(lookup.latest.data, rows, np.arange(len(rows), dtype=np.int32) // 3)
        return lookup

    def take(self, versions: list[Event], held: Held | None, held_until: int) -> Iterator[list[Event]]:
        """For each `order_version`, the purchases and refunds that bring what has been learned up to date with it.

        With `held`, an order that is new here may prove to have been learned as plain purchases, if it is dated
        no later than `held_until`.
        """
        while versions:
            if len(self) >= self._horizon:
                self._keep(len(self) - self._horizon // 2, len(self))
            room = self._horizon - len(self)
            yield from self._take(versions[:room], held, held_until)
            versions = versions[room:]

    def _take(self, versions: list[Event], held: Held | None, held_until: int) -> Iterator[list[Event]]:
        keys = _keys_of(versions)
        users = keys_of(*as_spans(version.user for version in versions)).tolist()
        index, latest_column = self._lookup
        rows = index.add(keys.ravel())[0].reshape(keys.shape).tolist()
        latest_column.reserve(index.size)
        self._versions.reserve(len(self) + len(versions) + 1)
        latest = latest_column.data
        old = {at: one for at, one in enumerate(versions) if one.time <= held_until and not latest.item(rows[at][0])}
        learned = _learned_plainly(old, held) if held and old else {}
        for at, (version, (by_user, by_time, by_basket)) in enumerate(zip(versions, rows, strict=True)):
            if number := max(latest.item(by_user), latest.item(by_time)):
                before = self._read(number)
                after, events = _revised(before, version)
            else:
                before = None
                items = learned.get(at, set())
                after, events = _first_seen(version, items and items - self._items_in_basket(latest.item(by_basket)))
            if after != before:
                number = self._append(after, keys[at], users[at], latest.item(by_basket))
                latest[by_user] = latest[by_time] = latest[by_basket] = number
            yield events

    def _items_in_basket(self, number: int) -> set[str]:
        """Returns the items that this version, and the earlier ones of its user and time, account for."""
        items: set[str] = set()
        while number > 0 and self._versions.data["user"][number]:
            items.update(self._read(number).units)
            number -= self._versions.data["basket_gap"].item(number) or number
        return items

    def _read(self, number: int) -> Order:
        start, stop = self._versions.data["end"][number - 1 : number + 1].tolist()
        self._bytes.reserve(stop)  # zeros at the end are not stored
        return _decode(self._bytes.data[start:stop].data)

    def _append(self, order: Order, keys: Array, user: int, before_in_basket: int) -> int:
        number = len(self) + 1
        packed = _encode(order)
        start = self._versions.data["end"].item(number - 1)
        self._bytes.reserve(start + len(packed))
        self._bytes.data.data[start : start + len(packed)] = packed
        self._versions.data[number] = keys, user, start + len(packed), before_in_basket and number - before_in_basket
        self._totals.data["held"][0] = number
        return number

    def rewind(self, count: int) -> None:
        """Forgets all but the first `count` versions, so that the events since then can be taken again."""
        self._totals.data["forgotten"] = np.minimum(self._totals.data["forgotten"], count)
        self._keep(0, min(count - self._totals.data["forgotten"].item(0), len(self)))

    def _keep(self, start: int, stop: int) -> None:
        """Keeps only the versions after number `start`, up to number `stop`."""
        first, last = self._versions.data["end"][[start, stop]].tolist()
        versions = self._versions.data[start : stop + 1].copy()
        versions["end"] -= first
        versions[0] = 0
        self._versions.assign(versions)
        self._bytes.assign(self._bytes.data[first:last].copy())
        self._totals.data["held"] = stop - start
        self._totals.data["forgotten"] += start
        vars(self).pop("_lookup", None)

    def of_ids(self, users: list[int]) -> list[Order]:
        """The latest version of each order that came under one of the ids with these keys."""
        numbers = np.flatnonzero(np.isin(self._versions.data["user"][: len(self) + 1], users)).tolist()
        return list({(order.id, order.time): order for order in map(self._read, numbers)}.values())

    def erase(self, users: list[int]) -> None:
        """Blanks the orders of the ids with these keys."""
        versions = self._versions.data[: len(self) + 1]
        for number in np.flatnonzero(np.isin(versions["user"], users)).tolist():
            self._bytes.data[versions["end"][number - 1] : versions["end"][number]] = 0
            versions["keys"][number] = versions["user"][number] = 0
            vars(self).pop("_lookup", None)


def _keys_of(versions: list[Event]) -> Array:
    """Returns two keys for each version.

    Two shops may use one number, so an order is known by its id with its user, and by its id with its time.

    The third key is of its basket, which two orders may share. It also tells a number from a name, since a platform
    may give one order both.
    """
    texts: list[str] = []
    for version in versions:
        order = version.order or ""
        user = (version.user or "").lower()
        texts += f"u{order}\0{user}", f"t{order}\0{version.time}", f"b{user}\0{version.time}{order.isdigit()}"
    return keys_of(*as_spans(texts)).reshape(-1, 3)


def _learned_plainly(versions: dict[int, Event], held: Held) -> dict[int, set[str]]:
    """By a version's place, its items that the state holds as bought then, unless both agree that they went."""
    lines = [(at, version, line) for at, version in versions.items() for line in version.lines or ()]
    bought, refunded = (
        held(Batch.of(Event(kind, version.time, user=version.user, item=line.item) for _, version, line in lines))
        for kind in ("purchase", "refund")
    )
    learned: dict[int, set[str]] = {}
    for number in np.flatnonzero(bought).tolist():
        at, _, line = lines[number]
        if line.quantity or bought[number] > refunded[number]:
            learned.setdefault(at, set()).add(line.item)
    return learned


def _units(version: Event) -> dict[str, float]:
    units: dict[str, float] = {}
    for line in version.lines or ():
        if line.quantity:
            units[line.item] = units.get(line.item, 0.0) + line.quantity
    return units


def _purchase(order: Order, version: Event, line: Line, quantity: float, event_id: str | None = None) -> Event:
    return Event(
        "purchase",
        order.time,
        event_id,
        order.user,
        line.item,
        quantity=quantity,
        price=line.price,
        currency=version.currency,
        category=line.category,
        title=line.title,
    )


def _refund(order: Order, item: str, quantity: float | None) -> Event:
    """Returns a refund that is dated as the order is, and so takes from that order's line."""
    return Event("refund", order.time, user=order.user, item=item, quantity=quantity)


def _first_seen(version: Event, learned: set[str]) -> tuple[Order, list[Event]]:
    order = Order(version.order or "", version.user or "", version.time, version.updated, _units(version))
    lines = [line for line in version.lines or () if line.quantity and line.item not in learned]
    events = [_purchase(order, version, line, line.quantity, line.id) for line in lines]
    for item in sorted(learned - order.units.keys()):
        events.append(_refund(order, item, None))
        order.units[item] = 0.0
    return order, events


def _revised(before: Order, version: Event) -> tuple[Order, list[Event]]:
    """A version with no date wins by coming last. Where the one before had a date, it can only empty the order."""
    units = _units(version)
    if before.updated is not None and (bool(units) if version.updated is None else version.updated < before.updated):
        return before, []
    is_same_user = before.user.lower() == (version.user or "").lower()
    user = before.user if is_same_user else version.user or ""
    after = Order(before.id, user, before.time, version.updated or before.updated, units)
    staying = {item: min(count, units.get(item, 0.0)) * is_same_user for item, count in before.units.items()}
    least = RANGES["quantity"][0]
    events = [
        _refund(before, item, lost) for item, count in before.units.items() if (lost := count - staying[item]) >= least
    ]
    for item, line in {line.item: line for line in version.lines or () if line.quantity}.items():
        if (gained := units[item] - staying.get(item, 0.0)) >= least:
            events.append(_purchase(after, version, line, gained))
    return after, events
