"""Brings shoppers' records from the store into slots while they are in use, and back."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from itertools import chain, compress, pairwise

import numpy as np

from tiderec.compiled.jit import brief_kernel, kernel, unchecked
from tiderec.compiled.numerics import Array, copy
from tiderec.compiled.simd import prefetch
from tiderec.errors import StateError
from tiderec.state.checksums import add_crcs, verify_crc
from tiderec.state.columns import ColumnStore, view
from tiderec.state.facts import Facts
from tiderec.state.fetching import Fetched, fetch
from tiderec.state.keys import KeyIndex, as_spans, keys_of, row_of
from tiderec.state.ragged import SPAN, Ragged, cells_of
from tiderec.state.records import HEAD, LINE, LISTS, STORED_LINE, ItemList, RecordLayout
from tiderec.state.shoppers import MAX_OLDER_ITEMS, ShopperArrays, Span, copy_line, list_row
from tiderec.state.store import USER, SortedChanges
from tiderec.state.variants import label_by_product

_BORROWED = 1  # the slot for a shopper who is asked about but is not cached, so that questions evict nobody
_LINES_PACKED_AT_ONCE = 20_000  # so that the cache is never copied whole
_SHOPPERS_PER_CHUNK = 128
_BYTES_TO_FIND = 104  # for each shopper's key, index and name
_GROWTH = 1.25  # of a list's room; and of all the lists together, before the gaps between them are closed
_LEAST_CLOSED_LINES = 2**17
_SLOTS_AHEAD = 4  # whose lines are fetched meanwhile
_HEAD_BYTES = HEAD.itemsize
_STORED_LINE_BYTES = STORED_LINE.itemsize
_EACH_LIST = np.arange(LISTS, dtype=np.int32)


class ShopperCache:
    """Owns a `ShopperArrays`."""

    def __init__(self, columns: ColumnStore, facts: Facts, lines_per_user: int, layout: RecordLayout) -> None:
        self.columns = columns
        self._facts = facts
        self._items = facts.vocabulary
        self._lines_per_user = lines_per_user
        self._layout = layout
        self._committed = 0  # shoppers in the latest commit
        self.empty()

    def reserve(self, name: str, width: int) -> Span:
        """Reserves room in every record for some numbers of the model that is being declared."""
        span = self._layout.add(self.columns.scope + name, width)
        self.empty()
        return span

    def empty(self) -> None:
        """Drops every record. Changes must have been committed."""
        scratch = self.columns.scratch
        least = _BORROWED + 1
        self.heads = scratch(HEAD, length=least)
        self._changed = scratch(bool, length=least)
        self.numbers = scratch(np.float32, (self._layout.width,), least)
        self._lines = Ragged(scratch(SPAN, length=least * LISTS), scratch(LINE), _GROWTH)
        self._close_gaps_at = _LEAST_CLOSED_LINES
        self._index = KeyIndex(self.columns, None)
        self._index.keys.reserve(least)
        self._index.keys.data[0] = _BORROWED
        self.names = [b""] * least
        self._coming: Future[Fetched] | None = None
        self.columns.views.clear()

    @view
    def arrays(self) -> ShopperArrays:
        keys = self._index.keys.data
        return ShopperArrays(self.heads.data, self._lines.arrays, self.numbers.data, keys, self._changed.data)

    def lines(self, slot: int, which: ItemList = ItemList.PURCHASES) -> Array:
        return self._lines[list_row(slot, which)]

    def sizes(self, slots: Array) -> Array:
        """Returns the sizes of these shoppers' lists, by (slot, list)."""
        return self._lines.spans.data["size"][slots[:, None] * LISTS + _EACH_LIST]

    @property
    def _bytes_used(self) -> int:
        per_shopper = self._layout.front.itemsize + LISTS * SPAN.itemsize + _BYTES_TO_FIND
        return self._lines.extent * LINE.itemsize + len(self.names) * per_shopper

    def is_full(self, most_bytes: float) -> bool:
        return self._bytes_used > most_bytes

    def is_worth_keeping(self, most_bytes: float) -> bool:
        """Whether to keep the cache after a commit.

        If that changed few records, an eighth of the memory serves as well.
        """
        return self._bytes_used <= (most_bytes if 4 * self._committed >= len(self.names) else most_bytes / 8)

    # For events

    def admit(self, text: Array, spans: Array, keys: Array) -> Array:
        """The slots of the shoppers with these ids and keys, fetching those who are not cached. Key 0 gets slot 0."""
        while True:
            slots = self._index.find(keys)
            if not len(absent := np.flatnonzero((slots == 0) & (keys != 0))):
                return slots
            self._take_in(fetch(self.columns.source, self._layout, text, spans[absent], keys[absent]))

    def fetch_ahead(self, text: Array, spans: Array, executor: Executor) -> None:
        """Admits the shoppers of the last call, and has these ones' records read for the next."""
        if self._coming:
            self._take_in(self._coming.result())
        keys = keys_of(text, spans)
        absent = np.flatnonzero(self._index.find(keys) == 0)
        self._coming = executor.submit(fetch, self.columns.source, self._layout, text, spans[absent], keys[absent])

    def _take_in(self, fetched: Fetched) -> None:
        """Gives the shoppers slots. Whoever has been admitted since the fetch is passed over."""
        slots = self._index.add(fetched.keys)[0]
        is_new = slots >= len(self.names)
        self.names += compress(fetched.names, is_new.tolist())
        for column in (self.heads, self._changed, self.numbers):
            column.reserve(len(self.names))
        self._lines.spans.reserve(len(self.names) * LISTS)
        is_stored = is_new & np.fromiter(map(bool, fetched.bodies), bool, len(slots))
        if bodies := b"".join(compress(fetched.bodies, is_stored.tolist())):
            self._unpack(slots[is_stored], fetched.sizes[is_stored].ravel(), bodies)

    def admit_names(self, names: Sequence[str]) -> Array:
        text, spans = as_spans(names)
        return self.admit(text, spans, keys_of(text, spans))

    def make_room(self, slots: Array, which: ItemList = ItemList.PURCHASES, most: int | None = None) -> None:
        """Makes room for a further line in this list each time that a slot occurs, up to `most` lines in all."""
        if self._lines.extent > self._close_gaps_at:
            self._lines.close_gaps()
            self._close_gaps_at = max(int(self._lines.extent * _GROWTH), _LEAST_CLOSED_LINES)
        rows = slots[slots > 0] * LISTS + which.value
        self._lines.make_room(rows, most=most or self._lines_per_user + MAX_OLDER_ITEMS)

    def reserve_lines(self, slots: Array, which: ItemList, counts: Array) -> None:
        self._lines.make_room(slots * LISTS + which.value, counts)

    def replace_lines(self, slot: int, which: ItemList, lines: Array, spare: int) -> None:
        """Puts these lines in place of a list's, with room for `spare` more."""
        row = list_row(slot, which)
        self._lines.clear(row)
        self._lines.make_room(np.array([row]), np.array([len(lines) + spare]))
        self._lines.spans.data["size"][row] = len(lines)
        self._lines[row][:] = lines
        self._changed.data[slot] = True

    def relabel(self) -> None:
        """Brings the cached lines up to date with the groups."""
        label_by_product(self._lines.cells.data, self._facts.product.data)

    # For questions

    def find(self, name: str) -> int:
        """A shopper's slot, or 0 if they have no record. It holds until the next call."""
        return self._index.row(name) or self.borrow(name.encode(), _BORROWED)

    def recent_lines(self, name: str) -> Array:
        """A shopper's purchases that are kept one by one. They hold until the next call."""
        slot = self.find(name)
        return self.lines(slot)[self.heads.data["older"].item(slot) :]

    def chunks(self, names: Sequence[str]) -> Iterator[tuple[Sequence[str], ShopperArrays, Array]]:
        """These shoppers, some at a time, with arrays that hold them and their slots there. Chunks share no scratch."""
        if len(names) == 1:
            slots = np.array([self.find(names[0])], np.int32)
            yield names, self.arrays, slots
            return
        slots = self._index.find(keys_of(*as_spans(names)))
        cached = list(compress(names, slots))
        stored = list(compress(names, slots == 0))
        slots = slots[slots > 0]
        for first in range(0, len(cached), _SHOPPERS_PER_CHUNK):
            yield cached[first : first + _SHOPPERS_PER_CHUNK], self.arrays, slots[first : first + _SHOPPERS_PER_CHUNK]
        for first in range(0, len(stored), _SHOPPERS_PER_CHUNK):
            columns = ColumnStore(self.columns.source, 0)
            some = stored[first : first + _SHOPPERS_PER_CHUNK]
            cache = ShopperCache(columns, self._facts, self._lines_per_user, self._layout)
            slots = cache.admit_names(some)
            yield some, cache.arrays, slots

    def key_and_slot(self, name: bytes) -> tuple[int, int]:
        """Returns a shopper's key and slot. The slot is 0 unless the shopper is cached."""
        return self._index.key_and_row(name)

    def for_loans(self, slots: int) -> "ShopperCache":
        """An empty cache of the same records, in which one thread can `borrow` into this many slots, from slot 1."""
        cache = ShopperCache(ColumnStore(self.columns.source, 0), self._facts, self._lines_per_user, self._layout)
        for column in (cache.heads, cache.numbers):
            column.reserve(slots + 1)
        cache._lines.spans.reserve((slots + 1) * LISTS)
        return cache

    def borrow(self, name: bytes, slot: int) -> int:
        """Reads a stored record into a slot, in place of what that held. Returns the slot, or 0 if there is none."""
        if not (record := self.columns.source.get(key := USER + name)):
            return 0
        body = self._layout.body(verify_crc(key, memoryview(record)))
        sizes = np.frombuffer(body, np.int32, LISTS, self._layout.front.itemsize - 4 * LISTS)
        self._unpack(np.array([slot], np.int32), sizes.copy(), body)  # writable, as the kernel was compiled for
        return slot

    def everyone(self, which: ItemList = ItemList.PURCHASES) -> Iterator[str]:
        """Yields the id of everyone who has anything in this list."""
        slots = np.flatnonzero(self._changed.data)
        records = self.columns.source.scan(USER)
        unsaved = dict(zip((self.names[slot] for slot in slots.tolist()), self.sizes(slots)[:, which], strict=True))
        stored = (key[len(USER) :] for key, record in records if self._layout.size_of(verify_crc(key, record), which))
        yield from (name.decode() for name in stored if name not in unsaved)
        yield from (name.decode() for name, present in unsaved.items() if present)

    # Bytes

    def _unpack(self, slots: Array, sizes: Array, bodies: bytes | memoryview) -> None:
        packed = np.frombuffer(bodies, np.uint8)
        if len(packed) != len(slots) * self._layout.front.itemsize + sum(sizes.tolist()) * _STORED_LINE_BYTES:
            raise StateError("the state is damaged: a shopper's record has the wrong length")
        items = self._items.index.table, self._items.keys, self._facts.product.data
        while not _restore(self.arrays, slots, sizes, packed, *items):
            rows = (slots[:, None] * LISTS + _EACH_LIST).ravel()
            self._lines.make_room(rows, sizes + sizes // 8 + 2 * (sizes > 0))  # or the next line would move the list

    def changes(self) -> SortedChanges:
        slots = np.flatnonzero(self._changed.data)
        self._changed.data[slots] = False
        self._committed = len(slots)
        slots = np.array(sorted(slots.tolist(), key=self.names.__getitem__), np.int64)
        lots = np.cumsum(self.sizes(slots).sum(axis=1)) // _LINES_PACKED_AT_ONCE
        return chain.from_iterable(map(self._pack, np.split(slots, np.flatnonzero(np.diff(lots)) + 1)))

    def _pack(self, slots: Array) -> SortedChanges:
        """Returns these shoppers' records. One without lines is deleted."""
        header = np.frombuffer(self._layout.header, np.uint8)
        fronts = np.empty(len(slots), [("header", np.uint8, len(header)), ("front", self._layout.front)])
        fronts["header"] = header
        fronts["front"]["head"] = self.heads.data.take(slots)
        fronts["front"]["numbers"] = self.numbers.data.take(slots, axis=0)
        fronts["front"]["sizes"] = sizes = self.sizes(slots)
        counts = sizes.sum(axis=1)
        edges = np.append(0, np.cumsum(fronts.itemsize + counts * _STORED_LINE_BYTES))
        packed = np.empty(edges[-1], np.uint8)
        _stow(self.arrays, slots, self._items.keys, fronts.view(np.uint8).reshape(-1, fronts.itemsize), packed)
        bodies = packed.tobytes()
        keys = [USER + self.names[slot] for slot in slots.tolist()]
        records: list[bytes | None] = [
            *add_crcs(keys, [bodies[start:stop] for start, stop in pairwise(edges.tolist())])
        ]
        for at in np.flatnonzero(counts == 0).tolist():
            records[at] = None
        return zip(keys, records, strict=True)


@kernel
def _stow(shoppers: ShopperArrays, slots: Array, keys: Array, fronts: Array, packed: Array) -> None:
    """Writes each slot's front and then its lines, end to end."""
    for place in range(len(slots)):
        ahead = slots[min(place + _SLOTS_AHEAD, len(slots) - 1)]
        prefetch(cells_of(shoppers.lines, list_row(ahead, 0)), 0)
        copy(packed, fronts[place])
        packed = packed[fronts.shape[1] :]
        for which in range(LISTS):
            lines = cells_of(shoppers.lines, list_row(slots[place], which))
            stored = packed[: len(lines) * _STORED_LINE_BYTES].view(STORED_LINE)
            packed = packed[len(lines) * _STORED_LINE_BYTES :]
            for at in range(len(lines)):
                line = lines[at]
                copy_line(stored[at], line, keys[line.variant or line.item], line.weight, line.role)


@unchecked
@brief_kernel
def _restore(
    shoppers: ShopperArrays, slots: Array, sizes: Array, packed: Array, table: Array, keys: Array, products: Array
) -> bool:
    """Unpacks stored records into their slots. Returns False, with nothing done, if a list lacks room."""
    for at in range(len(sizes)):
        if sizes[at] > shoppers.lines.spans[list_row(slots[at // LISTS], at % LISTS)].room:
            return False
    numbers_stop = _HEAD_BYTES + 4 * shoppers.numbers.shape[1]
    for place in range(len(slots)):
        slot = slots[place]
        shoppers.heads[slot] = packed[:_HEAD_BYTES].view(HEAD)[0]
        copy(shoppers.numbers[slot], packed[_HEAD_BYTES:numbers_stop].view(np.float32))
        packed = packed[numbers_stop + 4 * LISTS :]
        for which in range(LISTS):
            size = shoppers.lines.spans[list_row(slot, which)].size = sizes[list_row(place, which)]
            stored = packed[: size * _STORED_LINE_BYTES].view(STORED_LINE)
            packed = packed[size * _STORED_LINE_BYTES :]
            lines = cells_of(shoppers.lines, list_row(slot, which))
            for line in stored:
                prefetch(table, line.item & (len(table) - 1))
            for line in stored:
                prefetch(keys, table[line.item & (len(table) - 1)])
            for at in range(size):
                row = row_of(table, keys, stored[at].item)
                copy_line(lines[at], stored[at], products[row] or row, stored[at].weight, stored[at].role)
                lines[at].variant = row if products[row] else 0
    return True
