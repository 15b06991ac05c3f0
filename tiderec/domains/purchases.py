"""Purchases, refunds and the catalogue, for the feeds `products`, `buy-again`, `discover` and `due`."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from math import isnan

import msgspec
import numpy as np
from msgspec.structs import replace

from tiderec.compiled.numerics import Array
from tiderec.domains.base import END_OF_TIME, FALLBACK, Domain
from tiderec.domains.models import Models
from tiderec.domains.relearning import Relearning
from tiderec.domains.shop_lists import ShopLists
from tiderec.domains.shop_loop import ShopLoop
from tiderec.models.base import Arrays
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.due.feed import Due
from tiderec.models.purchases.popular import Popular
from tiderec.schema.batch import Batch
from tiderec.schema.events import format_time
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Item
from tiderec.schema.settings import Settings
from tiderec.state import refunds
from tiderec.state.baskets import IS_BROWSING, STEP, EventCursor
from tiderec.state.catalogue import STEADY
from tiderec.state.columns import ColumnStore
from tiderec.state.history import by_shopper
from tiderec.state.keys import keys_of
from tiderec.state.routed import add_sums, sums_of
from tiderec.state.shop import Shop
from tiderec.state.statements import NOTHING_STATED
from tiderec.state.store import LOCAL, Changes, SortedChanges

_OPEN_BASKETS = LOCAL + b"open-baskets"
_POOLED = "pooled:"  # the scope of what a refit has recounted
_REPEAT_FIELDS = ("firsts", "repeats", "log_gap")
_MOST_UNTOTALLED = 0.02  # of recent sales


class Purchases(ShopLists):
    family = "products"

    def __init__(self, columns: ColumnStore, settings: Settings, others: Mapping[str, Domain]) -> None:
        super().__init__(columns, settings, others)
        self.shop = Shop(columns, settings.purchases)
        self.catalogue = self.shop.catalogue
        self.cache = self.shop.cache
        self.vocabulary = self.catalogue.vocabulary
        self.models = Models(self.family, self.shop, settings, Popular)
        self.relearning = Relearning(self.shop, self.models, partial(Purchases, others={}))
        self._loop = ShopLoop()
        self._steps = np.zeros(0, STEP)
        self._stated = NOTHING_STATED
        self._after_listings: list[int] = []  # the steps that follow `item` events, if groups may have changed
        self._untotalled_sales = 0.0  # that have come as sums since the models last counted again
        self._due = Due(self.shop, settings, self.model.hits)
        self.models.beside.append(self._due)
        self._reopen(msgspec.json.decode(columns.source.get(_OPEN_BASKETS) or b"[]"))

    @property
    def due(self) -> Due:
        """The model of the `due` feed.

        In a state that was made without it, it learns what is held when first needed.
        """
        if not self._due.is_warm:
            twin = self.blank(replace(self.settings, models=replace(self.settings.models, products=FALLBACK)))
            twin.learn(0, twin.prepare_held(self), END_OF_TIME)
            self._due.take_over(twin.due)
        return self._due

    def _reopen(self, names: list[str]) -> None:
        self.shop.open_slots[: len(names)] = self.cache.admit_names(names)
        self.shop.state.data["open"] = len(names)

    def _open_names(self) -> list[str]:
        slots = self.shop.open_slots[: self.shop.state.data["open"][0]]
        return [self.cache.names[slot].decode() for slot in slots.tolist()]

    def prepare(self, batch: Batch, clocks: Array, remote: Array) -> None:
        rows = batch.rows
        text = batch.text
        steps = self._steps = np.zeros(len(rows), STEP)
        steps["time"] = rows["time"]
        steps["kind"] = rows["kind"]
        steps["clock"] = clocks
        steps["quantity"] = rows["amount"]
        steps["price"] = rows["price"]
        steps["item"] = self.vocabulary.add(text, rows["object"])
        steps["user"] = keys_of(text, rows["user"])
        steps["via"] = rows["via"]
        steps["is_routed"] = rows["is_routed"]
        is_browsing = IS_BROWSING[rows["kind"]]
        steps["slot"] = self.cache.admit(text, rows["user"], steps["user"] * ~(remote | is_browsing))
        if is_browsing.any():
            self.shop.views.name(text, rows["user"][is_browsing])
        self._stated = self.catalogue.prepare(batch, steps)
        self._make_room()

    def _make_room(self) -> None:
        self.cache.make_room(self._steps["slot"])
        refunds.make_room(self.cache, self._steps)
        kinds = self._steps["kind"]
        views = int(np.count_nonzero((kinds == Kind.VIEW.value) | (kinds == Kind.CLICK.value)))
        self._after_listings = []
        if self._steps["group"].any():
            is_item = np.append(kinds == Kind.ITEM.value, False)
            self._after_listings = (np.flatnonzero(is_item[:-1] & ~is_item[1:]) + 1).tolist()
        self.shop.history.make_room(len(self._steps) - views)
        self.shop.views.history.make_room(views)
        self.shop.content.make_room()
        self.models.make_room()

    def prepare_held(self, other: "Purchases") -> int:
        self.shop.mirror(other.shop)
        return self.prepare_history(other.shop.history.copy(), other.shop.views.history.copy())

    def prepare_history(self, entries: Array, views: Array) -> int:
        """Shoppers go by their keys here, since the history holds no ids."""
        users, starts, lines = by_shopper(entries)
        firsts = np.arange(len(users), dtype=np.int32) * 8
        slots = self.cache.admit(users.view(np.uint8), np.stack([firsts, firsts + 8], axis=1), users)
        carts = entries[(entries["quantity"] == 0) & (entries["user"] != 0)]
        owners = np.repeat(np.arange(len(users)), np.diff(starts))
        parts = {Kind.VIEW: views[views["user"] != 0], Kind.CART: carts, Kind.PURCHASE: lines}
        steps = np.zeros(sum(map(len, parts.values())), STEP)
        for field in ("time", "item", "variant", "quantity", "price"):
            steps[field] = np.concatenate([part[field] for part in parts.values()])
        steps["kind"] = np.repeat(list(parts), [*map(len, parts.values())])
        steps["clock"] = steps["time"]
        steps["user"] = np.concatenate([parts[Kind.VIEW]["user"], carts["user"], users[owners]])
        steps["slot"][len(steps) - len(lines) :] = slots[owners]
        self._steps = steps[np.argsort(steps["time"], kind="stable")]
        self._make_room()
        return len(steps)

    def learn(self, start: int, stop: int, clock: int) -> None:
        ends = self._after_listings
        for end in ends[bisect_right(ends, start) : bisect_left(ends, stop)] if ends else ():
            self._ingest(start, end, self._steps["clock"].item(end - 1))
            start = end
        self._ingest(start, stop, clock)

    def _ingest(self, start: int, stop: int, clock: int) -> None:
        steps = self._steps[start:stop]
        self.due.expect(steps["clock"].item(-1) if len(steps) else self.shop.state.data["clock"].item(0), len(steps))
        cursor = EventCursor(self.shop.ingest, steps, self._stated, np.zeros(1, np.int64), clock)
        self._loop.run(self.shop.arrays, cursor, self.models.observers())
        if self._after_listings and not self._goes_on_listing(stop, clock):
            self.shop.relabel()

    def _goes_on_listing(self, at: int, clock: int) -> bool:
        """Whether this step is a further `item` event of the same instant, for which relabelling can wait."""
        steps = self._steps
        return at < len(steps) and steps["kind"][at] == Kind.ITEM.value and steps["clock"][at] == clock

    def take_sums(self) -> Array:
        """Returns what the routed events that have just been learned add to their items' counts."""
        steps = self._steps
        self._steps = steps[:0]
        return sums_of(steps)

    def add_sums(self, sums: Array) -> None:
        """Adds sums to the items' counts. Once they have added much, the models' totals of those counts follow."""
        add_sums(self.shop, sums)
        self._untotalled_sales += sums["weight"][sums["kind"] == Kind.PURCHASE.value].sum()
        if self._untotalled_sales > _MOST_UNTOTALLED * self.catalogue.sales.data["decayed"][:, STEADY].sum():
            self._untotalled_sales = 0.0
            for model in self.models.by_scope.values():
                model.count_again()

    def wants_refit(self, is_idle: bool) -> bool:
        """It waits for the end of a catalogue that is still arriving."""
        return self.relearning.is_due and (is_idle or not self.shop.outdated.data["is_listing"][0])

    def refit_inputs(self) -> Arrays:
        self.shop.relabel()
        return super().refit_inputs() | self.relearning.inputs()

    def fit(self, inputs: Arrays) -> Arrays:
        return super().fit(inputs) | self.relearning.fit(inputs)

    def begin_recount(self, share: float) -> Callable[[], Arrays]:
        """Returns work that counts intervals again from the history.

        A worker counts intervals and repeats from its own shoppers only, but the history is everyone's.
        """
        history = self.shop.history
        if len(history) <= share * history.arrays.written[0]:
            return dict
        entries = history.copy()
        twins = {}
        for scope, model in self.models.by_scope.items():
            twins[scope] = self.blank(replace(model.settings, ranker=replace(model.settings.ranker, effort=0.0)))
            twins[scope].due.stop_training()
            twins[scope].shop.mirror(self.shop)

        def recount() -> Arrays:
            counted: Arrays = {}
            for scope, twin in twins.items():
                twin.learn(0, twin.prepare_history(entries, entries[:0]), END_OF_TIME)
                sales = twin.catalogue.sales.data[: twin.vocabulary.known]
                counted |= {_POOLED + field: sales[field] for field in _REPEAT_FIELDS}
                counted |= {f"{scope}{_POOLED}{at}": one.data for at, one in enumerate(twin.model.counted_columns())}
            return counted

        return recount

    def load_fitted(self, fitted: Arrays) -> None:
        super().load_fitted(fitted)
        self.relearning.load(fitted)
        for scope, model in self.models.by_scope.items():
            assert isinstance(model, PurchaseModel)
            for at, column in enumerate(model.counted_columns()):
                if (counted := fitted.get(f"{scope}{_POOLED}{at}")) is not None:
                    column.assign(counted)
        for field in _REPEAT_FIELDS if _POOLED + _REPEAT_FIELDS[0] in fitted else ():
            self.catalogue.sales.data[field][: len(fitted[_POOLED + field])] = fitted[_POOLED + field]

    def size(self, seen: int) -> int:
        """Returns the size of a refit's work.

        A refit goes through the items too, so a large catalogue must not bring one on every few events.
        """
        return max(len(self.shop.history), self.vocabulary.known)

    def has_activity(self) -> bool:
        """Whether anything has been bought or viewed.

        The catalogue alone does not count, since other feeds use it too.
        """
        return self.shop.history.written + self.shop.views.history.written > 0

    def begins_basket(self, user: str, time: int) -> bool:
        lines = self.cache.lines(self.cache.find(user))
        return not len(lines) or lines["time"][-1] < time

    def describe_item(self, name: str) -> Item | None:
        if not (row := self.vocabulary.row(name)):
            return None
        catalogue = self.catalogue
        price = catalogue.prices(row).item()
        first_time = catalogue.first_times(row).item()
        return Item(
            item=name,
            title=catalogue.title_of(row),
            category=catalogue.categories.name(catalogue.category.data.item(row)) or None,
            price=None if isnan(price) else float(f"{price:.7g}"),
            tags=catalogue.tag_names.names(catalogue.tags[row].tolist()),
            vector=list(map(float, catalogue.vectors[row].astype(str))),
            available=not catalogue.withdrawn.data[row],
            stores=catalogue.stock_of(row),
            first_seen=format_time(first_time) if first_time else None,
            group=catalogue.group_of(row),
            attributes=catalogue.attributes_of(row),
            store_prices=catalogue.local_prices_of(row),
        )

    def withdrawn(self) -> set[str]:
        return {self.vocabulary.name(row) for row in np.flatnonzero(self.catalogue.withdrawn.data).tolist()}

    def users(self) -> Iterator[str]:
        return self.cache.everyone()

    def changes(self) -> Changes:
        self.shop.tidy()
        return {_OPEN_BASKETS: msgspec.json.encode(self._open_names())}

    def changed_records(self) -> SortedChanges:
        return self.cache.changes()

    def fetch_ahead(self, batch: Batch, executor: Executor) -> None:
        self.cache.fetch_ahead(batch.text, batch.rows["user"][batch.rows["kind"] == Kind.PURCHASE.value], executor)

    def is_full(self) -> bool:
        return self.cache.is_full(self.settings.cache_mb * 2**20)

    def committed(self) -> None:
        self.shop.content.reworded.clear()
        if not self.cache.is_worth_keeping(self.settings.cache_mb * 2**20):
            names = self._open_names()
            self._due.note_cached()
            self.cache.empty()
            self._reopen(names)
