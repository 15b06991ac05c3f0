"""What the shop says of each item: its title, category, price, tags, vector, group, attributes and stock.

`statements` has the rules by which events settle these.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.batch import IS_DETAILED, Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.state.columns import Column, ColumnStore, view
from tiderec.state.keys import KeyIndex, as_spans
from tiderec.state.ragged import SPAN, Ragged
from tiderec.state.statements import (
    FROM_CATALOGUE,
    FROM_LINE,
    GROUPING,
    NOTHING_STATED,
    STAMPS,
    STOCK,
    FactArrays,
    Stated,
    count_offered,
)
from tiderec.state.vocabulary import Vocabulary
from tiderec.state.words import Words

_VOCABULARIES = ("items", "categories", "titles", "tags", "stores", "product-groups")


class Facts:
    """Owns the arrays of `FactArrays`."""

    def __init__(self, columns: ColumnStore) -> None:
        self.columns = columns
        self._vocabularies = [Vocabulary(columns, name) for name in _VOCABULARIES]
        self.vocabulary, self.categories, self.titles, self.tag_names, self.stores, self.groups = self._vocabularies
        by_item = self.vocabulary.column
        self.words = Words("category", self.categories, self.vocabulary), Words("title", self.titles, self.vocabulary)
        self.category, self.title = (words.of_item for words in self.words)
        self.stamps = by_item("stamps", STAMPS)
        self._price = by_item("price", np.float32)
        self.withdrawn = by_item("withdrawn", bool)
        self.group = by_item("product-group", np.int32)
        self.product = by_item("product", np.int32)
        self.untrained = by_item("untrained", bool)
        self._first_of_group = self.groups.column("first", np.int32)
        self.grouping = columns.column("grouping", GROUPING, length=1)
        self.tags = Ragged(by_item("tags", SPAN), columns.column("items.tags.cells", np.int32))
        self.vectors = Ragged(by_item("given-vectors", SPAN), columns.column("items.given-vectors.cells", np.float32))
        self.attributes = Ragged(by_item("attributes", SPAN), columns.column("items.attributes.cells", np.uint8))
        self._stock_index = KeyIndex(columns, "stock.keys")
        self._stock = columns.column("stock", STOCK, length=self._stock_index.size)
        self._stock_by_store = Ragged(self.stores.column("stock", SPAN), columns.column("stores.stock.cells", np.int32))
        self._whole_catalogue = columns.column("whole-catalogue", np.int64, length=1)
        self._revision = columns.scratch(np.int64, length=2)

    @view
    def fact_arrays(self) -> FactArrays:
        plain = (
            self.stamps,
            self.category,
            self.title,
            self._price,
            self.withdrawn,
            self.group,
            self.product,
            self.untrained,
        )
        lists = self.tags.arrays, self.vectors.arrays, self.attributes.arrays
        stock = self._stock.data, self._stock_by_store.arrays
        words = (one.arrays for one in self.words)
        counts = self.categories.visible, self.tag_names.visible, self._first_of_group, self.grouping
        others = self._whole_catalogue, self._revision
        return FactArrays._make(
            [*(one.data for one in plain), *lists, *stock, *words, *(one.data for one in (*counts, *others))]
        )

    # Events

    def prepare(self, batch: Batch, steps: Array) -> Stated:
        """Fills the `FACT_FIELDS` of steps that have their items, and makes room for what they state."""
        rows = batch.rows
        kinds = batch.rows["kind"]
        steps["category"] = self.categories.add(batch.text, rows["label"])
        steps["title"] = self.titles.add(batch.text, rows["detail"] * ~IS_DETAILED[kinds, None])
        for at in np.flatnonzero(kinds == Kind.CATALOGUE.value).tolist():
            steps["quantity"][at] = batch.detail(at).count or 0
        if not len(places := np.flatnonzero(kinds == Kind.ITEM.value)):
            return NOTHING_STATED
        events, vectors = _details(batch, places)
        items = steps["item"][places]
        steps["title"][places] = self.titles.add(*as_spans(event.title or "" for event in events))
        steps["group"][places] = self.groups.add(*as_spans(event.group or "" for event in events))
        steps["available"][places] = [{True: 1, False: -1, None: 0}[event.available] for event in events]
        is_local = (steps["available"][places] != 0) | (steps["price"][places] >= 0)
        stores = ((event.store or "") * it for event, it in zip(events, is_local.tolist(), strict=True))
        steps["stock"][places] = self._add_stock(items, self.stores.add(*as_spans(stores)))
        tags = [event.tags for event in events]
        attributes = [None if event.attributes is None else _as_json(event.attributes) for event in events]
        steps["tags"][places] = _make_room(self.tags, items, tags)
        steps["vector"][places] = _make_room(self.vectors, items, vectors)
        steps["attributes"][places] = _make_room(self.attributes, items, attributes)
        return Stated(
            self.tag_names.add(*as_spans(chain([""], *filter(None, tags)))),
            np.concatenate([NOTHING_STATED.vectors, *(vector for vector in vectors if vector is not None)]),
            np.frombuffer(bytearray().join([b" ", *filter(None, attributes)]), np.uint8),
        )

    def _add_stock(self, items: Array, stores: Array) -> Array:
        rows, firsts = self._stock_index.add(_stock_keys(items, stores))
        self._stock.reserve(self._stock_index.size)
        self._stock.data["item"][rows[firsts]] = items[firsts]
        self._stock.data["store"][rows[firsts]] = stores[firsts]
        self._stock_by_store.make_room(stores[firsts])
        return rows

    def mirror(self, other: "Facts") -> None:
        """Gives an empty catalogue the rows and the facts of another."""
        for own, theirs in zip(self._vocabularies, other._vocabularies, strict=True):
            own.mirror(theirs)
        for column, source in zip(self._columns(), other._columns(), strict=True):
            column.assign(source.data)
        self._stock_index.reindex()

    def _columns(self) -> list[Column]:
        lists = self.tags, self.vectors, self.attributes, self._stock_by_store
        return [
            *(self.stamps, self._price, self.withdrawn, self.group, self._whole_catalogue),
            *(self.product, self.untrained, self._first_of_group, self.grouping),
            *(self._stock, self._stock_index.keys),
            *(column for one in lists for column in (one.spans, one.cells)),
            *(column for one in self.words for column in (one.of_item, one.spare, one.givers)),
        ]

    def forget_words(self, words: Words, user: int, lines: Array) -> tuple[Array, Array]:
        """Takes from the items what only this user's events, whose items and times are `lines`, have called them.

        Returns the items that have changed, and the rows that are no longer in use.
        """
        stamps = self.stamps.data[: self.vocabulary.index.size]
        is_latest = stamps[words.field][lines["item"]] == lines["time"] + FROM_LINE
        rows = words.withdraw(user, lines["item"][is_latest])
        if not len(rows):
            return rows, rows
        items = words.take_from_items(rows, stamps)
        self._revision.data[0] += 1
        return items, np.setdiff1d(rows, words.of_item.data)

    # Questions

    @property
    def revision(self) -> int:
        """Rises whenever a fact changes, for as long as this process runs, but not for the price on an order line."""
        return self._revision.data.item(0)

    @property
    def price_revision(self) -> int:
        """Rises whenever a price changes, which in some shops is with most orders."""
        return self._revision.data.item(1)

    def title_of(self, item: int) -> str | None:
        return self.titles.name(title) if (title := self.title.data.item(item)) else None

    def titles_of(self, items: Iterable[int]) -> Iterable[str | None]:
        return map(self.title_of, items) if self.titles.index.size > 1 else repeat(None)

    def group_of(self, item: int) -> str | None:
        return self.groups.name(group) if (group := self.group.data.item(item)) else None

    def attributes_of(self, item: int) -> dict[str, Any] | None:
        return msgspec.json.decode(text.data) if len(text := self.attributes[item]) else None

    @property
    def has_variants(self) -> bool:
        return self.grouping.data["has_variants"].item(0)

    def prices(self, items: Any) -> Array:
        """Returns the items' prices, with NaN where none has been stated."""
        return np.where(self.stamps.data["price"][items], self._price.data[items], np.float32("nan"))

    def local_prices(self, store: str | None) -> tuple[Array, Array]:
        """The items that have a price of their own in this store, and those prices."""
        stock = self._stock_in(store)
        stock = stock[stock["price_stamp"] > 0]
        return stock["item"], stock["price"]

    def first_times(self, items: Any) -> Array:
        """Returns the time of the earliest event that named each item, or 0 if that is not known."""
        return np.maximum(self.stamps.data["appeared"][items] - FROM_LINE, 0)

    @property
    def whole_catalogue_time(self) -> int | None:
        stamp = self._whole_catalogue.data.item(0)
        return stamp - FROM_CATALOGUE if stamp else None

    def count_offered(self) -> int:
        return count_offered(self.stamps.data, self.withdrawn.data, self.vocabulary.known)

    def unavailable(self, store: str | None) -> Array:
        """Returns, by item, whether it is unavailable in a store.

        A store's own word holds there, except that a later withdrawal from all stores overrides it.
        """
        stock = self._stock_in(store)
        if not len(stock := stock[stock["stamp"] > 0]):
            return self.withdrawn.data
        gone = self.withdrawn.data.copy()
        gone[stock["item"]] = ~self._is_stocked(stock)
        return gone

    def stock_of(self, item: int) -> dict[str, bool]:
        """Whether it is available, in each store that has said."""
        stock = self._stock_everywhere(item, "stamp")
        return dict(zip(self.stores.names(stock["store"].tolist()), self._is_stocked(stock).tolist(), strict=True))

    def local_prices_of(self, item: int) -> dict[str, float]:
        """Returns an item's price in each store that has its own."""
        stock = self._stock_everywhere(item, "price_stamp")
        prices = map(float, stock["price"].astype(str))  # by way of text, so that 2.55 is not 2.549999952316284
        return dict(zip(self.stores.names(stock["store"].tolist()), prices, strict=True))

    def _stock_in(self, store: str | None) -> Array:
        return self._stock.data[self._stock_by_store[self.stores.index.row(store or "")]]

    def _stock_everywhere(self, item: int, stamp: str) -> Array:
        stores = np.arange(1, self.stores.index.size)
        stock = self._stock.data[self._stock_index.find(_stock_keys(np.int64(item), stores))]
        return stock[stock[stamp] > 0]

    def _is_stocked(self, stock: Array) -> Array:
        stamps = self.stamps.data[stock["item"]]
        is_recalled = self.withdrawn.data[stock["item"]] & (stamps["available"] > stock["stamp"])
        is_listed = stamps["listed"] >= self._whole_catalogue.data[0]
        return stock["available"] & is_listed & ~is_recalled


def read_stamps(stamps: Array) -> tuple[Array, Array]:
    """The time of each, and whether it is of an `item` event."""
    is_listed = stamps >= FROM_CATALOGUE
    return stamps - np.where(is_listed, FROM_CATALOGUE, FROM_LINE), is_listed


def _stock_keys(items: Any, stores: Array) -> Array:
    """One to one, and scrambled in the low bits, by which a `KeyIndex` places them. No store gives no key."""
    keys = (stores.astype(np.uint64) << np.uint64(32) | items.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return (keys ^ keys >> np.uint64(32)).view(np.int64) * (stores > 0)


def _details(batch: Batch, places: Array) -> tuple[list[Event], list[Array | None]]:
    """The events at these places, with their vectors apart: as Python's numbers, those take eight times the room."""
    events = []
    vectors = []
    for at in places.tolist():
        event = batch.detail(at)
        vectors.append(None if event.vector is None else np.array(event.vector, np.float32))
        event.vector = None
        events.append(event)
    return events, vectors


def _as_json(attributes: dict[str, Any]) -> bytes:
    return msgspec.json.encode(attributes) if attributes else b""


def _make_room(lists: Ragged, items: Array, stated: Sequence[Any]) -> Array:
    """Makes room for lists that are to replace these items' own.

    Returns each one's span, if they lie end to end from 1.
    """
    sizes = np.array([0 if one is None else len(one) for one in stated], np.int32)
    lists.make_room(items, np.maximum(sizes - lists.spans.data["size"][items], 0))
    stops = np.cumsum(sizes) + 1
    return np.stack([stops - sizes, stops], axis=1) * np.array([one is not None for one in stated])[:, None]
