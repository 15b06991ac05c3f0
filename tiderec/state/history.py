"""The latest events of all shoppers together, in a ring. Refits learn from it, and lists look up what others did.

Only the entries are saved. The links from each to the same user's and the same item's others follow from them.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, f32, fill, i64
from tiderec.compiled.references import by_reference
from tiderec.state.columns import ColumnStore, view
from tiderec.state.keys import KeyIndex
from tiderec.state.records import LINE
from tiderec.state.refund_rule import next_refunded
from tiderec.state.store import MemoryStore
from tiderec.state.vocabulary import Vocabulary

ENTRY = np.dtype(
    [
        ("user", "<i8"),
        ("time", "<i8"),
        ("item", "<i4"),
        ("variant", "<i4"),  # see `variants`
        ("quantity", "<f4"),
        ("price", "<f4"),
        ("via", "<i4"),
        ("is_muted", "<i4"),  # whether it says nothing to other people's lists: see `influence`
    ]
)
NODE = np.dtype(
    [
        ("item", "<i4"),  # 0 for a refund, a blank or a muted entry
        ("second", "<u4"),
        ("person", "<i4"),  # some bits of the user's key. The lowest is 1 for a cart
        ("older", "<i4"),  # where the user's entry before is, or -1
        ("newer", "<i4"),
        ("item_gap", "<i4"),  # how many entries back the item's one before is, or 0
        ("far_back", "<i8"),  # where the item's entry `FAR_BACK` before was. It is only ever fetched ahead
    ]
)
FAR_BACK = 8
_LATEST = np.dtype([("places", "<i4", (FAR_BACK,))])  # of an item's latest entries, the latest first
_COUNTS = np.dtype([("places", "<i8"), ("carts", "<i8")])  # of the table that are taken; in the ring


@by_reference
class HistoryArrays(NamedTuple):
    entries: Array  # a quantity of 0 is a cart, NaN an uncart and a negative one a refund; user 0 is a blank
    written: Array
    closed: Array  # how many had been written when the epoch began
    capacity: int
    nodes: Array  # by entry
    item_written: Array  # by item: how many had been written with its latest
    item_latest: Array  # by item
    table: Array  # by the hash of a user: where their latest entry is, or -1. Some places lead to others' by now
    counts: Array


class Histories(NamedTuple):
    """Each shopper's purchases in time order, less refunds."""

    users: Array  # keys, ascending
    starts: Array  # shopper n's lines are lines[starts[n] : starts[n + 1]]
    lines: Array  # of LINE


class History:
    """Owns a `HistoryArrays`."""

    def __init__(self, name: str, items: Vocabulary, capacity: int) -> None:
        columns = self.columns = items.columns
        self._capacity = capacity
        self._entries = columns.column(name, ENTRY)
        self._written, self._closed = (columns.column(f"{name}.{n}", np.int64, length=1) for n in ("written", "closed"))
        self._nodes = columns.scratch(NODE)
        self._item_written = items.scratch(np.int64)
        self._item_latest = items.scratch(_LATEST)
        self._table: Array | None = None
        self._counts = np.zeros(1, _COUNTS)
        self._reserve(0)

    @property
    def written(self) -> int:
        return self._written.data.item(0)

    def __len__(self) -> int:
        return min(self.written, self._capacity)

    def _reserve(self, count: int) -> None:
        for column in (self._entries, self._nodes):
            column.reserve(min(len(self) + count, self._capacity))

    def make_room(self, count: int) -> None:
        self._reserve(count)
        if 2 * (self.arrays.counts.item(0)[0] + count) >= len(self.arrays.table):
            users = np.count_nonzero(self._nodes.data["newer"][: len(self)] < 0)
            self._table = np.empty(1 << (3 * (int(users) + count) + 64).bit_length(), np.int32)
            self.columns.views.clear()
            _index_users(self.arrays)

    @view
    def arrays(self) -> HistoryArrays:
        is_linked = self._table is not None
        if self._table is None:
            users = self.entries()["user"]
            runs = np.count_nonzero(users[1:] != users[:-1])
            self._table = np.empty(1 << (int(runs) * 3 // 2 + 64).bit_length(), np.int32)
        saved = self._entries.data, self._written.data, self._closed.data, self._capacity
        by_item = self._item_written.data, self._item_latest.data
        arrays = HistoryArrays(*saved, self._nodes.data, *by_item, self._table, self._counts)
        if not is_linked:
            _link_all(arrays)
        return arrays

    def link_again(self) -> None:
        """Has the links made again, after the entries' items have been changed."""
        self._table = None
        self._item_written.data[:] = 0
        self._counts[:] = 0
        self.columns.views.clear()

    def entries(self) -> Array:
        """The entries, in no particular order."""
        return self._entries.data[: len(self)]

    def copy(self, most: int | None = None) -> Array:
        """The entries, or the latest `most` of them, in order of arrival."""
        entries = self.entries()
        oldest = self.written % self._capacity
        skipped = max(len(entries) - (most or len(entries)), 0)
        older = entries[oldest + skipped :]
        newer = entries[max(oldest + skipped - len(entries), 0) : oldest]
        return np.concatenate([older.view(np.uint8), newer.view(np.uint8)]).view(ENTRY)

    def has(self, user: int) -> bool:
        return self.written > 0 and _latest_of(self.arrays, user) >= 0

    def places_of(self, user: int) -> Array:
        """Where a user's entries are, in order of arrival."""
        places = np.empty(_list_places(self.arrays, user, np.empty(0, np.int32)), np.int32)
        _list_places(self.arrays, user, places)
        return places[::-1]

    def of_user(self, user: int) -> Array:
        return self._entries.data.take(self.places_of(user))

    def blank(self, user: int, is_blanked: Array) -> None:
        """Blanks those of a user's entries that are marked, in order of arrival."""
        places = self.places_of(user)
        if not is_blanked.all():
            self._chain(user, places[~is_blanked])
        places = places[is_blanked]
        nodes = self._nodes.data
        self._counts["carts"] -= np.count_nonzero(nodes["person"][places] & 1)
        self._entries.data[places] = 0
        nodes["item"][places] = nodes["person"][places] = 0

    def restore(self, user: int, places: Array, entries: Array) -> None:
        """Puts entries back in the places where they have just been blanked, as this user's."""
        self.make_room(1)
        theirs = np.concatenate([places, self.places_of(user)])
        self._chain(user, theirs[np.argsort((theirs - self.written) % self._capacity)])
        self._entries.data[places] = entries
        self._entries.data["user"][places] = user
        is_cart = entries["quantity"] == 0
        nodes = self._nodes.data
        nodes["item"][places] = np.where((entries["quantity"] >= 0) & (entries["is_muted"] == 0), entries["item"], 0)
        nodes["person"][places] = person_of(user) | is_cart
        self._counts["carts"] += np.count_nonzero(is_cart)

    def _chain(self, user: int, places: Array) -> None:
        """Links these entries, which are in order of arrival, as all that the user has."""
        _point(self.arrays, user, int(places[-1]))
        nodes = self._nodes.data
        nodes["older"][places] = np.append(-1, places[:-1])
        nodes["newer"][places] = np.append(places[1:], -1)


@inline
def person_of(user: int) -> int:
    return user >> 32 & 0x7FFFFFFE


@inline
def age_of(history: HistoryArrays, place: int) -> int:
    """How many entries have come after this one."""
    return (history.written[0] - 1 - place) % history.capacity


@inline
def _probe(history: HistoryArrays, user: int) -> int:
    """The place in the table that leads to the user's latest entry, or the free one where it belongs."""
    table = history.table
    at = user & (len(table) - 1)
    while table[at] >= 0 and (history.entries[table[at]].user != user or history.nodes[table[at]].newer >= 0):
        at = (at + 1) & (len(table) - 1)
    return at


@inline
def latest_of(history: HistoryArrays, user: int) -> int:
    """Where the user's latest entry is, or -1."""
    return i64(history.table[_probe(history, user)]) if user else i64(-1)


@kernel
def _latest_of(history: HistoryArrays, user: int) -> int:
    return latest_of(history, user)


@inline
def _point_at(history: HistoryArrays, user: int, place: int) -> int:
    """Returns where the table led before."""
    at = _probe(history, user)
    before = i64(history.table[at])
    history.table[at] = place
    history.counts[0].places += before < 0
    return before


@kernel
def _point(history: HistoryArrays, user: int, place: int) -> None:
    _point_at(history, user, place)


@inline
def _link(history: HistoryArrays, number: int) -> None:
    """Links the entry that had `number` entries before it."""
    place = number % history.capacity
    entry = history.entries[place]
    node = history.nodes[place]
    node.newer = place  # so that the table cannot take it for anyone's latest
    node.older = _point_at(history, entry.user, place) if entry.user else -1
    if node.older >= 0:
        history.nodes[node.older].newer = place
    is_cart = entry.user != 0 and entry.quantity == 0
    node.item = entry.item if entry.quantity >= 0 and not entry.is_muted else 0
    node.second = max(entry.time, 0) // 1000
    node.person = person_of(entry.user) | is_cart
    node.newer = -1
    history.counts[0].carts += is_cart
    gap = number + 1 - history.item_written[node.item]
    node.item_gap = gap if gap <= min(number, history.capacity) else 0
    history.item_written[node.item] = number + 1
    latest = history.item_latest[node.item].places
    node.far_back = latest[FAR_BACK - 1]
    for back in range(FAR_BACK - 1, 0, -1):
        latest[back] = latest[back - 1]
    latest[0] = place


@inline
def remember(history: HistoryArrays, step: Record, time: int, quantity: float, price: float, is_muted: bool) -> None:
    """Writes an event over the oldest entry."""
    number = history.written[0]
    entry = history.entries[number % history.capacity]
    node = history.nodes[number % history.capacity]
    if number >= history.capacity and entry.user:
        history.counts[0].carts -= node.person & 1
        if node.newer >= 0:
            history.nodes[node.newer].older = -1
    entry.user = step.user
    entry.via = step.via
    entry.item = step.item
    entry.variant = step.variant
    entry.time = time
    entry.quantity = quantity
    entry.price = price
    entry.is_muted = is_muted
    _link(history, number)
    history.written[0] += 1


@jitable
def holds(history: HistoryArrays, step: Record, time: int, quantity: float) -> bool:
    """Whether the history has the entry that `remember` would write."""
    place = latest_of(history, step.user)
    while place >= 0:
        entry = history.entries[place]
        is_alike = entry.quantity == quantity or (np.isnan(entry.quantity) and np.isnan(quantity))
        if entry.time == time and entry.item == step.item and entry.variant == step.variant and is_alike:
            return True
        place = i64(history.nodes[place].older)
    return False


@kernel
def _link_all(history: HistoryArrays) -> None:
    fill(history.table, -1)
    for number in range(max(history.written[0] - history.capacity, 0), history.written[0]):
        _link(history, number)


@kernel
def _index_users(history: HistoryArrays) -> None:
    fill(history.table, -1)
    history.counts[0].places = 0
    for place in range(min(history.written[0], history.capacity)):
        if history.nodes[place].newer < 0 and history.entries[place].user:
            _point_at(history, history.entries[place].user, place)


@kernel
def _list_places(history: HistoryArrays, user: int, places: Array) -> int:
    """Counts the user's entries, and lists as many as there is room for, the latest first."""
    place = latest_of(history, user)
    count = 0
    while place >= 0:
        if count < len(places):
            places[count] = place
        place = i64(history.nodes[place].older)
        count += 1
    return count


def by_shopper(entries: Array) -> Histories:
    """Sorts a copy of the history into shoppers."""
    index = KeyIndex(ColumnStore(MemoryStore(), 0), None)
    rows = index.add(entries["user"].copy())[0]
    keys = index.keys.data[1 : index.size]
    by_key = np.argsort(keys)
    owners = np.zeros(index.size, np.int32)
    owners[by_key + 1] = np.arange(len(keys))
    owners = owners[rows]  # a blank has no quantity, so any owner will do
    starts = np.concatenate([[0], np.cumsum(np.bincount(owners[entries["quantity"] > 0], minlength=len(keys)))])
    lines = np.zeros(starts[-1], LINE)
    _deal(entries, _time_order(entries), owners, starts[:-1].copy(), starts, lines)
    if not (kept := lines["quantity"] > 0).all():
        starts = np.concatenate([[0], np.cumsum(kept)])[starts]
        lines = lines.compress(kept)
    has_lines = starts[1:] > starts[:-1]
    return Histories(keys[by_key][has_lines], np.append(starts[:-1][has_lines], len(lines)), lines)


def _time_order(entries: Array) -> Array:
    times = 2 * entries["time"] + (entries["quantity"] < 0)  # a refund comes after the purchases of its own time
    return np.argsort(times, kind="stable")


@kernel
def _deal(entries: Array, order: Array, owners: Array, stops: Array, starts: Array, lines: Array) -> None:
    for at in order:
        entry = entries[at]
        owner = owners[at]
        if entry.quantity > 0:
            line = lines[stops[owner]]
            line.time = entry.time
            line.item = entry.item
            line.quantity = entry.quantity
            line.price = entry.price
            line.variant = entry.variant
            line.weight = 1
            stops[owner] += 1
        elif entry.quantity < 0:
            bought = lines[starts[owner] : stops[owner]]
            _take_refund(bought, entry, 0.0 if np.isinf(entry.quantity) else -entry.quantity)


@inline
def _take_refund(lines: Array, refund: Record, quantity: float) -> None:
    """A line that has been refunded whole is left with a quantity of 0."""
    owed = f32(quantity)
    place = len(lines)
    while owed >= 0:
        place, units, owed = next_refunded(lines, place, refund, owed)
        if place >= 0:
            lines[place].quantity -= units
