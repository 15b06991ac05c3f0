"""A shopper's own record of purchases and refunds."""

from collections.abc import Iterator
from math import isnan
from typing import Any

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export, Note, Rows, ids
from tiderec.domains.shop_export import everyones_lines, facts_of_lines
from tiderec.people.store import Facts, ShopStore
from tiderec.schema.batch import Batch
from tiderec.schema.events import format_time
from tiderec.schema.fields import RANGES
from tiderec.schema.kinds import Kind
from tiderec.state.keys import keys_of
from tiderec.state.manifest import recast
from tiderec.state.records import LINE, STORED_LINE, ItemList, Role
from tiderec.state.refunds import apply_all, is_part_cell, is_refund_cell, refunds_of
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import ShopperArrays, lines_until, recent_lines, sum_up_oldest
from tiderec.state.variants import label_by_product, variants_of

_SUMMED = "{} purchases beyond purchases.lines_per_user are summed up, in one row for each shopper and item."


class Orders(ShopStore):
    """The store of a shopper's refunds, and of their purchases as they were before any refund."""

    row = np.dtype(
        [
            *STORED_LINE.descr,
            ("summed", "<i8"),  # for a line that sums up old purchases, how many; otherwise 0
        ]
    )
    is_shared = False

    def get(self, person: str) -> Facts:
        cache = self.shop.cache
        if not (slot := cache.find(person)):
            return Facts(np.zeros(0, self.row))
        head = cache.heads.data[slot]
        lines = cache.lines(slot)
        every_line = np.concatenate([lines, in_order_of_purchase(cache.lines(slot, ItemList.REFUNDS))])
        rows = recast(every_line, self.row)
        rows["item"] = self.shop.catalogue.vocabulary.keys[variants_of(every_line)]
        if older := head["older"]:
            rows["summed"][:older] = 1
            rows["summed"][0] += max(head["purchases"] - len(lines), 0)
        return Facts(rows)

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        cache = self.shop.cache
        slot = cache.admit_names([person]).item()
        if is_erasure or is_leaving.all():
            cache.heads.data[slot] = 0
            cache.numbers.data[slot] = 0
        self._write(person, slot, facts.rows[~is_leaving])

    def add(self, person: str, facts: Facts) -> None:
        slot = self.shop.cache.admit_names([person]).item()
        self._write(person, slot, np.concatenate([self.get(person).rows, facts.rows]))

    def _write(self, person: str, slot: int, rows: Array) -> None:
        """Makes these facts the shopper's record, and applies the refunds."""
        shop = self.shop
        rows = _with_parts_put_back(rows)
        rows = rows[rows["time"].argsort(kind="stable")]
        rows["item"] = shop.catalogue.vocabulary.index.find(rows["item"])
        refunds = rows[is_refund_cell(rows)]
        older = _one_for_each_item(rows[rows["summed"] > 0])
        recent = rows[~is_refund_cell(rows) & (rows["summed"] == 0)]
        shop.cache.replace_lines(slot, ItemList.PURCHASES, self._as_lines(np.concatenate([older, recent])), 0)
        shop.cache.replace_lines(slot, ItemList.REFUNDS, self._as_lines(refunds), len(rows) if len(refunds) else 0)
        head = shop.cache.heads.data[slot]
        head["older"] = len(older)
        head["purchases"] = rows["summed"].sum() + len(recent)
        head["refund_time"] = refunds["time"].max(initial=0)
        if len(refunds):
            apply_all(shop.cache.arrays, slot)
        if (excess := len(shop.cache.recent_lines(person)) - shop.ingest.lines_per_user) > 0:
            self.holdings.ledger.carry_purchases(person, excess)
            _sum_up(shop.arrays, slot, excess)
        if self.holdings.ledger.is_used:
            self.holdings.ledger.note_buyer(person)

    def _as_lines(self, rows: Array) -> Array:
        lines = recast(rows, LINE)
        label_by_product(lines, self.shop.catalogue.product.data)
        return lines

    def describe(self, person: str) -> dict[str, Any]:
        cache = self.shop.cache
        model = self.purchases.model
        slot = cache.find(person)
        head = cache.heads.data[slot]
        lines = self._describe_lines(cache.lines(slot))
        cells = cache.lines(slot, ItemList.REFUNDS)
        refunds = map(self._describe_lines, np.split(cells, np.flatnonzero(is_refund_cell(cells)))[1:])
        return {
            "purchases": int(head["purchases"]),
            "history": lines[head["older"] :],
            "older_items": lines[: head["older"]],
            "refunds": [refund | {"took": taken} for refund, *taken in refunds],
            **(model.describe(slot) if model.knows(slot) else {"groups": [], "factors": []}),
        }

    def _describe_lines(self, lines: Array) -> list[dict[str, Any]]:
        catalogue = self.shop.catalogue
        facts = zip(
            *(lines[name].tolist() for name in ("time", "quantity", "price")), variants_of(lines).tolist(), strict=True
        )
        return [
            {"time": format_time(time), "item": catalogue.vocabulary.name(item)}
            | ({"quantity": float(f"{quantity:.7g}")} if quantity else {})
            | ({} if isnan(price) else {"price": float(f"{price:.7g}")})
            | ({"title": title} if (title := catalogue.title_of(item)) else {})
            for time, quantity, price, item in facts
        ]

    def export(self, clock: int) -> Export:
        for people, lines, summed in everyones_lines(self.shop, ItemList.PURCHASES):
            yield self._rows("purchase", people, lines)
            yield Note(summed, _SUMMED)
        for people, cells, _ in everyones_lines(self.shop, ItemList.REFUNDS):
            is_refund = is_refund_cell(cells)
            yield self._rows("purchase", people[~is_refund][::-1], cells[~is_refund][::-1])
            yield self._rows("refund", people[is_refund], cells[is_refund])

    def _rows(self, kind: str, people: Array, lines: Array) -> Rows:
        quantities = lines["quantity"]
        fields = {
            "time": lines["time"],
            "user": self.ids_as_sent(people, lines["via"]),
            "item": ids(self.shop.catalogue.vocabulary, lines["item"]),
            "quantity": np.where(quantities > 0, np.clip(quantities, *RANGES["quantity"]), np.float32("nan")),
            "price": lines["price"],
        }
        return Rows(kind, fields | (facts_of_lines(self.shop.catalogue, lines["item"]) if kind == "purchase" else {}))

    def count_held(self, events: Batch) -> Array:
        counts = np.zeros(len(events), np.int64)
        kinds = events.rows["kind"]
        is_refund = kinds == Kind.REFUND.value
        times = events.rows["time"].copy()
        items = self.shop.catalogue.vocabulary.index.find(keys_of(events.text, events.rows["object"]))
        by_name = dict(places_by_user(events, ((kinds == Kind.PURCHASE.value) | is_refund) & (items > 0)))
        for names, shoppers, slots in self.shop.cache.chunks(list(by_name)):
            theirs = [by_name[name] for name in names]
            slots = np.repeat(slots, list(map(len, theirs)))
            _count(shoppers, slots, np.concatenate(theirs), is_refund, items, times, counts)
        return counts


def places_by_user(events: Batch, is_wanted: Array) -> Iterator[tuple[str, Array]]:
    """Each user of the wanted events, with the places of theirs."""
    places = np.flatnonzero(is_wanted)
    users = keys_of(events.text, events.rows["user"][places])
    order = users.argsort(kind="stable")
    for group in np.split(places[order], np.flatnonzero(np.diff(users[order])) + 1) if len(places) else ():
        yield events.read(group[0], "user"), group


def in_order_of_purchase(cells: Array) -> Array:
    """What refunds have taken, and then the refunds. A refund takes the latest first, so those are reversed."""
    is_refund = is_refund_cell(cells)
    return np.concatenate([cells[~is_refund][::-1], cells[is_refund]])


def _with_parts_put_back(rows: Array) -> Array:
    """Adds each part that a refund has taken to the line that it came from."""
    for at in np.flatnonzero(is_part_cell(rows)).tolist():
        part = rows[at]
        is_source = (rows["item"] == part["item"]) & ~is_refund_cell(rows) & ~is_part_cell(rows)
        is_source &= (rows["time"] == part["time"]) | (rows["summed"] > 0)
        if len(sources := np.flatnonzero(is_source)):
            rows["quantity"][sources[-1]] += part["quantity"]
        else:
            part["role"] = Role.PURCHASE
    return rows[~is_part_cell(rows)]


def _one_for_each_item(older: Array) -> Array:
    """Joins the lines that sum up the same item into the latest of them."""
    _, lasts, which = np.unique(older["item"][::-1], return_index=True, return_inverse=True)
    joined = older[::-1][lasts]
    joined["quantity"] = np.bincount(which, older["quantity"][::-1])
    return joined[joined["time"].argsort(kind="stable")]


@kernel
def _sum_up(shop: ShopArrays, slot: int, count: int) -> None:
    sum_up_oldest(shop.shoppers, slot, count, shop.marks, shop.places)


@kernel
def _count(
    shoppers: ShopperArrays, slots: Array, places: Array, is_refund: Array, items: Array, times: Array, counts: Array
) -> None:
    for number in range(len(places)):
        at = places[number]
        lines = recent_lines(shoppers, slots[number])
        line = -1 if is_refund[at] else lines_until(lines, times[at]) - 1
        while line >= 0 and lines[line].time == times[at]:
            counts[at] += (lines[line].variant or lines[line].item) == items[at]
            line -= 1
        for cell in refunds_of(shoppers, slots[number]):  # each refund, and the lines that it took
            if cell.time == times[at] and (cell.variant or cell.item) == items[at] and not is_part_cell(cell):
                counts[at] += is_refund_cell(cell) == is_refund[at]
