"""Views that only their visitor's worker takes in, and the sums through which they count on every worker."""

import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.schema.batch import Batch
from tiderec.state.baskets import STEP, remember_browsing
from tiderec.state.catalogue import CatalogueArrays, add_sale
from tiderec.state.history import HistoryArrays, latest_of
from tiderec.state.influence import PaceArrays
from tiderec.state.keys import keys_of
from tiderec.state.shop import Shop
from tiderec.state.statements import FactArrays
from tiderec.state.variants import take_by_product

VIEW_SUM = np.dtype([("item", "<i4"), ("weight", "<f4"), ("time", "<i8")])
"""Some views of one product: what they count for in all, and their mean time."""


def item_rows(shop: Shop, views: Batch) -> Array:
    """The row of each view's item, or 0."""
    return shop.catalogue.vocabulary.index.find(keys_of(views.text, views.rows["object"]))


def remember_views(shop: Shop, views: Batch) -> Array:
    """Adds views of known items to the history, unless it holds them already, and returns a sum for each."""
    steps = np.zeros(len(views), STEP)
    for field in ("time", "kind", "via"):
        steps[field] = views.rows[field]
    steps["item"] = item_rows(shop, views)
    steps["user"] = keys_of(views.text, views.rows["user"])
    shop.views.name(views.text, views.rows["user"])
    shop.views.history.make_room(len(views))
    sums = np.zeros(len(views), VIEW_SUM)
    _remember(shop.views.history.arrays, shop.paces.arrays, shop.catalogue.fact_arrays, steps, sums)
    return sums[sums["weight"] > 0]


def by_item(sums: Array) -> Array:
    """Joins the sums of each item into one."""
    items, places = np.unique(sums["item"], return_inverse=True)
    weights = np.bincount(places, sums["weight"])
    joined = np.zeros(len(items), VIEW_SUM)
    joined["item"] = items
    joined["weight"] = weights
    joined["time"] = np.bincount(places, sums["weight"] * sums["time"].astype(np.float64)) / weights
    return joined


def count_views(shop: Shop, sums: Array) -> None:
    """Adds sums to the items' counts of views."""
    is_known = (sums["item"] > 0) & (sums["item"] < shop.catalogue.vocabulary.known)
    _count(shop.views.counts, sums[is_known], shop.state.data["epoch"].item(0))


@kernel
def _remember(history: HistoryArrays, paces: PaceArrays, facts: FactArrays, steps: Array, sums: Array) -> None:
    for at in range(len(steps)):
        step = steps[at]
        take_by_product(facts, step)
        if step.item and not _holds(history, step):
            sums[at].item = step.item
            sums[at].weight = remember_browsing(paces, history, step, step.time)
            sums[at].time = step.time


@inline
def _holds(history: HistoryArrays, step: Record) -> bool:
    place = latest_of(history, step.user)
    while place >= 0:
        entry = history.entries[place]
        if entry.time == step.time and entry.item == step.item and entry.variant == step.variant:
            return True
        place = i64(history.nodes[place].older)
    return False


@kernel
def _count(counts: CatalogueArrays, sums: Array, epoch: int) -> None:
    for one in sums:
        add_sale(counts, one.item, one.time, one.weight, epoch)
