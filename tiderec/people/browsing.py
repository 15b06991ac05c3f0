"""A person's entries in the rings of recent events that all shoppers share."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export, Note, Rows, ids, in_parts
from tiderec.experiments.record import CLICK
from tiderec.people.store import Facts, ShopStore, count_equal, fact_hashes
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event, format_time
from tiderec.schema.kinds import Kind
from tiderec.state.history import ENTRY, History
from tiderec.state.keys import key_of, keys_of
from tiderec.state.manifest import recast
from tiderec.state.variants import variants_of


class _Ring(ShopStore):
    """An entry that moves keeps its place in the ring."""

    row = np.dtype([*ENTRY.descr, ("place", "<i4")])
    is_shared = True
    quantities: ClassVar[dict[Kind, float]]  # by which the entries of the events that only this ring holds are known

    @property
    @abstractmethod
    def history(self) -> History: ...

    def get(self, person: str) -> Facts:
        places = self.history.places_of(key_of(person.encode()))
        rows = recast(self.history.entries()[places], self.row)
        rows["place"] = places
        return Facts(rows)

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        key = key_of(person.encode())
        self.history.blank(key, is_leaving)
        if not self.shop.history.has(key) and not self.shop.views.history.has(key):
            self.shop.views.forget(person)

    def add(self, person: str, facts: Facts) -> None:
        self.history.restore(key_of(person.encode()), facts.rows["place"], recast(facts.rows, ENTRY))
        if any(_has_quantity(facts.rows, quantity).any() for quantity in self.quantities.values()):
            self.shop.views.add_name(person)

    def _by_kind(self, entries: Array) -> Iterator[tuple[Kind, Array]]:
        """Copies of the entries that only this ring holds, in which `item` is the variant."""
        for kind, quantity in self.quantities.items():
            some = entries[_has_quantity(entries, quantity) & (entries["user"] != 0)]
            some["item"] = variants_of(some)
            yield kind, some

    def as_events(self, person: str) -> Iterator[Event]:
        """A person's events that only this ring holds, under the ids that they came with."""
        for kind, entries in self._by_kind(self.history.of_user(key_of(person.encode()))):
            users = self.ids_as_sent(person, entries["via"]).tolist()
            items = self.shop.catalogue.vocabulary.names(entries["item"].tolist())
            for time, user, item in zip(entries["time"].tolist(), users, items, strict=True):
                yield Event(kind.name.lower(), time, user=user, item=item)

    def describe(self, person: str) -> dict[str, Any]:
        catalogue = self.shop.catalogue
        return {
            f"{kind.name.lower()}s": [
                {"time": format_time(time), "item": catalogue.vocabulary.name(item)}
                | ({"title": title} if (title := catalogue.title_of(item)) else {})
                for time, item in sorted(entries[["time", "item"]].tolist())
            ]
            for kind, entries in self._by_kind(self.history.of_user(key_of(person.encode())))
            if len(entries) or kind != Kind.UNCART
        }

    def export(self, clock: int) -> Export:
        entries = self.history.entries()
        oldest = self.history.written % max(len(entries), 1)
        for part in (*in_parts(entries[oldest:]), *in_parts(entries[:oldest])):
            for kind, some in self._by_kind(part):
                some = self._exported(some)
                name = kind.name.lower()
                users = self.ids_as_sent(self.shop.views.names(some["user"]), some["via"])
                is_named = users.astype(bool)
                items = ids(self.shop.catalogue.vocabulary, some["item"][is_named])
                yield Rows(name, {"time": some["time"][is_named], "user": users[is_named], "item": items})
                yield Note((~is_named).sum(), f"{{}} old {name}s are left out, since their visitors' ids have expired.")

    def _exported(self, entries: Array) -> Array:
        return entries

    def count_held(self, events: Batch) -> Array:
        counts = np.zeros(len(events), np.int64)
        if len(times := events.rows["time"][np.isin(events.rows["kind"], list(self.quantities))]):
            entries = self.history.entries()
            for kind, some in self._by_kind(
                entries[(entries["time"] >= times.min()) & (entries["time"] <= times.max())]
            ):
                places = np.flatnonzero(events.rows["kind"] == kind.value)
                rows = events.rows[places]
                items = self.shop.catalogue.vocabulary.index.find(keys_of(events.text, rows["object"]))
                held = fact_hashes(some["user"], some["time"], some["item"])
                counts[places] = count_equal(held, fact_hashes(keys_of(events.text, rows["user"]), rows["time"], items))
        return counts


def _has_quantity(entries: Array, quantity: float) -> Array:
    return np.isnan(entries["quantity"]) if np.isnan(quantity) else entries["quantity"] == quantity


class Views(_Ring):
    quantities: ClassVar = {Kind.VIEW: 1.0}

    @property
    def history(self) -> History:
        return self.shop.views.history

    def export(self, clock: int) -> Export:
        self._clicks = Counter[int]()
        for person, record in self.holdings.ledger.everyone():
            clicks = record.sights[record.sights["kind"] == CLICK]
            self._clicks.update(fact_hashes(key_of(person.encode()), clicks["time"], clicks["item"]).tolist())
        yield from super().export(clock)
        yield Note(self.history.written - len(self.history), "{} older views have expired, and are left out.")

    def _exported(self, entries: Array) -> Array:
        """A click that is exported will count as a view again, so its own view is left out."""
        is_view = np.ones(len(entries), bool)
        items = self.shop.catalogue.vocabulary.keys[entries["item"]]
        views = fact_hashes(entries["user"], entries["time"], items).tolist()
        for at, view in enumerate(views if self._clicks else ()):
            if self._clicks[view]:
                self._clicks[view] -= 1
                is_view[at] = False
        return entries[is_view]


class CartsAndSales(_Ring):
    """A person's entries in the shared history.

    The purchases and refunds here are copies, for lists and refits to draw on. `Orders` has the shopper's own.
    """

    quantities: ClassVar = {Kind.CART: 0.0, Kind.UNCART: np.nan}

    @property
    def history(self) -> History:
        return self.shop.history

    def forget_ids(self, ids: list[str]) -> None:
        for name in ids:
            self.shop.forget_words(key_of(name.encode()))
            self.shop.paces.forget(key_of(name.encode()))


class RecentLists(_Ring):
    """The lists here are copies, by which a click finds its place. `Sights` has the person's own, and exports them."""

    quantities: ClassVar = {}

    @property
    def history(self) -> History:
        return self.shop.responses.lists

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        self.history.blank(key_of(person.encode()), is_leaving)
        if is_erasure:
            self.shop.responses.wipe(facts.rows["place"][is_leaving])

    def describe(self, person: str) -> dict[str, Any]:
        count = len(self.history.places_of(key_of(person.encode())))
        return {"recent_lists": count} if count else {}

    def export(self, clock: int) -> Export:
        yield from ()
