"""Pair intervals and repeat rates over all shoppers.

A worker counts these from its own shoppers' records only. The history of purchases is shared, though, so a refit
counts them again from that, and every worker goes on from the result.
"""

from collections.abc import Callable

import numpy as np

from tiderec.domains.purchases import Purchases
from tiderec.events import Kind
from tiderec.models.base import Arrays
from tiderec.numerics import Array
from tiderec.state.baskets import STEP, Run, take_all
from tiderec.state.columns import Column, Space
from tiderec.state.history import by_shopper
from tiderec.state.shop import ShopState
from tiderec.state.store import MemoryStore

_REPEAT_FIELDS = ("firsts", "repeats", "log_gap")


def _tables(shop: ShopState) -> dict[str, Column]:
    return {str(at): column for at, column in enumerate(shop.intervals.columns + shop.category_intervals.columns)}


def begin(domain: Purchases, share: float) -> Callable[[], Arrays] | None:
    """None if this share of all purchases is no less than the history holds."""
    store, settings = domain.store, domain.settings
    if len(store.history) <= share * store.history.ring.written[0]:
        return None
    entries, categories = store.history.copy(), store.catalogue.category.data[: store.catalogue.roster.known].copy()
    category_count = store.catalogue.categories.index.size

    def recount() -> Arrays:
        shop = ShopState(Space(MemoryStore(), settings.seed), settings.purchases, domain.model.needs(settings))
        shop.catalogue.roster.add(*_as_ids(np.arange(1, len(categories))))
        shop.catalogue.categories.add(*_as_ids(np.arange(1, category_count)))
        shop.catalogue.category.data[: len(categories)] = categories
        _take_in(shop, entries)
        sales = shop.catalogue.sales.data[: len(categories)]
        return {name: column.data for name, column in _tables(shop).items()} | {f: sales[f] for f in _REPEAT_FIELDS}

    return recount


def _as_ids(numbers: Array) -> tuple[Array, Array]:
    starts = np.arange(len(numbers), dtype=np.int32) * 8
    return numbers.astype("<i8").view(np.uint8), np.stack([starts, starts + 8], axis=1)


def _take_in(shop: ShopState, entries: Array) -> None:
    users, starts, lines = by_shopper(entries)
    slots = shop.cache.admit(*_as_ids(users))
    shop.cache.shoppers.keys[slots] = users  # so that a person who shops again is not taken for a second
    order = np.argsort(lines["time"], kind="stable")
    steps = np.zeros(len(lines), STEP)
    steps["kind"], steps["slot"] = Kind.PURCHASE, np.repeat(slots, np.diff(starts))[order]
    for field in ("time", "item", "quantity"):
        steps[field] = lines[field][order]
    steps["clock"] = steps["time"]
    shop.make_room(steps["slot"])
    shop.history.make_room(len(steps))
    take_all(shop.shop, Run(shop.till, steps, np.zeros(1, np.int64), 2**62))


def adopt(shop: ShopState, pooled: Arrays) -> None:
    for name, column in _tables(shop).items():
        rows = min(len(column.data), len(pooled[name]))  # either may have spare room
        column.data[:rows], column.data[rows:] = pooled[name][:rows], 0
    for field in _REPEAT_FIELDS:
        shop.catalogue.sales.data[field][: len(pooled[field])] = pooled[field]
