"""Works out the sales of each category and term from those of their items, when they have got out of step."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.purchases.ranker.item_features import CATEGORY_ITEMS
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY
from tiderec.state.shop import Shop


def count_by_catalogue(shop: Shop, histograms: Array, category_tops: Array, term_sales: Array) -> None:
    clock = shop.state.data["clock"].item(0)
    sales = shop.catalogue.sales.data[: shop.catalogue.vocabulary.known]
    histograms["lines"][0] = sales["total"].sum()
    items = np.flatnonzero(sales["total"] > 0)
    half_lives = np.maximum(clock - sales["time"][items], 0) / (HALF_LIVES_DAYS[STEADY] * DAY_MS)
    decayed = sales["decayed"][items, STEADY] * np.exp2(-half_lives)

    categories = shop.catalogue.category.data[items]
    _set_sums(category_tops, categories[:, None], decayed, clock)
    order = np.lexsort((-decayed, categories))
    places = np.arange(len(order)) - categories[order].searchsorted(categories[order])
    is_top = (places < CATEGORY_ITEMS) & (categories[order] > 0)
    category_tops["items"] = 0
    category_tops["items"][categories[order][is_top], places[is_top]] = items[order][is_top]

    _set_sums(term_sales, shop.content.arrays.item_terms.take(items, axis=0, mode="clip") >> 2, decayed, clock)


def _set_sums(sums: Array, labels: Array, decayed: Array, clock: int) -> None:
    """`labels` has a row for each item. Row 0 of the sums is of all items."""
    sums["decayed"] = np.bincount(labels.ravel(), np.repeat(decayed, labels.shape[1]), len(sums))
    sums["decayed"][0] = decayed.sum()
    sums["time"] = clock
