"""The catalogue's part of an export.

A fact that came from an order line goes back on order lines, since an `item` event would outrank all later ones.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.export import ROWS_AT_ONCE, Export, Rows, ids, in_parts
from tiderec.state.catalogue import Catalogue
from tiderec.state.facts import read_stamps
from tiderec.state.ragged import spread_out
from tiderec.state.records import LISTS, ItemList
from tiderec.state.shop import Shop
from tiderec.state.variants import variants_of

_LATEST_LINE = np.dtype([("time", "<i8"), ("price", "<f4"), ("is_sold", "?")])


def everyones_lines(shop: Shop, which: ItemList) -> Iterator[tuple[Array, Array, int]]:
    """One list of every shopper's record, some at a time: whose each line is, the lines, and how many are summed.

    Each line's `item` is the variant here.
    """
    everyone = shop.cache.everyone(which)
    while some := list(islice(everyone, ROWS_AT_ONCE)):
        for users, shoppers, slots in shop.cache.chunks(some):
            spans = shoppers.lines.spans[slots * LISTS + which]
            heads = shoppers.heads[slots]
            lines = shoppers.lines.cells[spread_out(spans["start"], spans["size"])]
            lines["item"] = variants_of(lines)
            summed = (heads["purchases"] - spans["size"] + heads["older"]).sum()
            yield np.repeat(np.array(users, object), spans["size"]), lines, summed


def facts_of_lines(catalogue: Catalogue, items: Array) -> dict[str, list[str | None]]:
    """The fields that order lines of these items carry."""
    is_listed = read_stamps(catalogue.fact_arrays.stamps["title"][items])[1]
    return {
        "category": ids(catalogue.categories, catalogue.category.data[items]),
        "title": ids(catalogue.titles, catalogue.title.data[items] * ~is_listed),
    }


def export_catalogue(shop: Shop, clock: int) -> Export:
    latest = np.zeros(shop.catalogue.vocabulary.known, _LATEST_LINE)  # by item, of those with a price
    for _, lines, _ in everyones_lines(shop, ItemList.PURCHASES):
        _note_latest(latest, lines)
    for items in in_parts(shop.catalogue.vocabulary.present()):
        yield from _facts(shop.catalogue, items, latest[items], clock)
    yield from _stock(shop.catalogue)
    yield from _whole_catalogue(shop.catalogue)


def _note_latest(latest: Array, lines: Array) -> None:
    latest["is_sold"][lines["item"]] = True
    priced = lines[lines["price"] > 0]
    items = priced["item"]
    before = latest["time"][priced["item"]]
    np.maximum.at(latest["time"], items, priced["time"])
    latest["price"][items[latest["time"][items] > before]] = 0
    np.maximum.at(latest["price"], items, priced["price"] * (priced["time"] == latest["time"][items]))


def _facts(catalogue: Catalogue, items: Array, latest: Array, clock: int) -> Export:
    """Yields the items' facts as rows.

    Each as of the time when it was stated, unless the exported purchases give it. A time of 0 is not known.
    """
    stamps = catalogue.fact_arrays.stamps[items]
    appeared = catalogue.first_times(items)
    appeared = np.where(appeared > 0, appeared, clock)
    prices = catalogue.prices(items)
    titles, categories, withdrawn = (
        one.data[items] for one in (catalogue.title, catalogue.category, catalogue.withdrawn)
    )
    withdrawn = withdrawn & ~stamps["is_only_unlisted"]
    yield Rows("item", {"time": appeared, "item": ids(catalogue.vocabulary, items)})
    facts = {  # whether the purchases leave it out, and the values at some places
        "title": ((titles > 0) & ~latest["is_sold"], lambda at: ids(catalogue.titles, titles[at])),
        "category": ((categories > 0) & ~latest["is_sold"], lambda at: ids(catalogue.categories, categories[at])),
        "price": ((prices > 0) & (prices != latest["price"]), lambda at: prices[at]),
        "available": (withdrawn, lambda at: ~withdrawn[at]),
        "tags": (False, lambda at: [ids(catalogue.tag_names, catalogue.tags[item]) for item in items[at]]),
        "vector": (False, lambda at: [catalogue.vectors[item] for item in items[at]]),
        "group": (False, lambda at: ids(catalogue.groups, catalogue.group.data[items[at]])),
        "attributes": (False, lambda at: [catalogue.attributes[item].tobytes() or b"{}" for item in items[at]]),
    }
    for name, (is_left_out, values) in facts.items():
        times, is_listed = read_stamps(stamps[name])
        times = np.where(times > 0, times, clock if name in ("price", "available") else appeared)
        for at in in_parts(np.flatnonzero(is_listed | is_left_out), 1024):
            yield Rows("item", {"time": times[at], "item": ids(catalogue.vocabulary, items[at]), name: values(at)})


def _stock(catalogue: Catalogue) -> Export:
    for part in in_parts(catalogue.fact_arrays.stock):
        for name, stamp in (("available", "stamp"), ("price", "price_stamp")):
            stock = part[part[stamp] > 0]
            where = {"item": ids(catalogue.vocabulary, stock["item"]), "store": ids(catalogue.stores, stock["store"])}
            yield Rows("item", {"time": read_stamps(stock[stamp])[0], **where, name: stock[name]})


def _whole_catalogue(catalogue: Catalogue) -> Export:
    """It follows all other `item` rows, since those name unlisted items too."""
    if (since := catalogue.whole_catalogue_time) is None:
        return
    items = catalogue.vocabulary.present()
    stamps = catalogue.fact_arrays.stamps[items]
    time = 1 + max(read_stamps(stamps[name])[0].max(initial=since) for name in ("appeared", "listed", "price"))
    for listed in in_parts(items[read_stamps(stamps["listed"])[0] >= since]):
        yield Rows("item", {"time": np.full(len(listed), time), "item": ids(catalogue.vocabulary, listed)})
    yield Rows("catalogue", {"time": np.array([time])})
