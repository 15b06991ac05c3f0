"""Events that only their user's worker takes in, and the sums through which they count on every worker."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.state.baskets import STEP, remember_browsing
from tiderec.state.catalogue import CatalogueArrays, add_sale
from tiderec.state.history import HistoryArrays
from tiderec.state.influence import PaceArrays
from tiderec.state.keys import keys_of
from tiderec.state.shop import Shop
from tiderec.state.statements import FactArrays
from tiderec.state.variants import products_of, take_by_product

ITEM_SUM = np.dtype([("item", "<i4"), ("kind", "u1"), ("weight", "<f4"), ("time", "<i8")])
"""Some events of one kind and one product: what they count for in all, and their mean time."""


def item_rows(shop: Shop, events: Batch) -> Array:
    """The row of each event's item, or 0."""
    return shop.catalogue.vocabulary.index.find(keys_of(events.text, events.rows["object"]))


def sums_of(steps: Array) -> Array:
    """Returns a sum for each routed step that counts for anything."""
    counted = steps["weight"] > 0
    sums = np.zeros(np.count_nonzero(counted), ITEM_SUM)
    for field in ("item", "kind", "weight", "time"):
        sums[field] = steps[field][counted]
    return sums


def joined(sums: Array) -> Array:
    """Joins the sums of each item and kind into one."""
    _, firsts, places = np.unique(sums["item"].astype(np.int64) << 8 | sums["kind"], True, True)
    weights = np.bincount(places, sums["weight"])
    totals = sums[firsts]
    totals["weight"] = weights
    totals["time"] = np.bincount(places, sums["weight"] * sums["time"].astype(np.float64)) / weights
    return totals


def add_sums(shop: Shop, sums: Array) -> None:
    """Adds sums to the counts of sales and views. An item may have become a variant since its sum was taken."""
    sums = sums[(sums["item"] > 0) & (sums["item"] < shop.catalogue.vocabulary.known)]
    sums["item"] = products_of(sums["item"], shop.catalogue.product.data)
    _add(shop.catalogue.arrays, shop.views.counts, sums, shop.state.data["epoch"].item(0))


def recall(shop: Shop, browsing: Batch) -> None:
    """Adds views and carts of known items to the histories, unless those hold them already. Nothing is counted."""
    steps = np.zeros(len(browsing), STEP)
    for field in ("time", "kind", "via"):
        steps[field] = browsing.rows[field]
    steps["item"] = item_rows(shop, browsing)
    steps["user"] = keys_of(browsing.text, browsing.rows["user"])
    steps["is_routed"] = True
    shop.views.name(browsing.text, browsing.rows["user"])
    for history in (shop.history, shop.views.history):
        history.make_room(len(steps))
    _recall(shop.history.arrays, shop.views.history.arrays, shop.paces.arrays, shop.catalogue.fact_arrays, steps)


@kernel
def _recall(history: HistoryArrays, views: HistoryArrays, paces: PaceArrays, facts: FactArrays, steps: Array) -> None:
    for step in steps:
        take_by_product(facts, step)
        if step.item:
            remember_browsing(paces, history, views, step, step.time)


@kernel
def _add(sales: CatalogueArrays, views: CatalogueArrays, sums: Array, epoch: int) -> None:
    for one in sums:
        add_sale(sales if one.kind == Kind.PURCHASE.value else views, one.item, one.time, one.weight, epoch)
        if one.kind == Kind.CART.value:
            views.sales[one.item].firsts += int(one.weight)
