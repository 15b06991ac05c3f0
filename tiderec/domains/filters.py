"""Which of the catalogue's items a request's filters leave out."""

from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.schema.events import DAY_MS, Request
from tiderec.schema.times import END_MS
from tiderec.state.catalogue import Catalogue
from tiderec.state.ragged import RaggedArrays, cells_of

_KEPT_BYTES = 32 * 2**20  # of masks, for filters that come again
_KEPT_MASKS = 1024
_wishes = attrgetter("category", "tag", "without_tag", "min_price", "max_price", "store", "max_age_days")
_NO_WISHES = _wishes(Request("request", 0))


class Filter(NamedTuple):
    categories: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    without_tags: tuple[str, ...] = ()
    min_price: float | None = None
    max_price: float | None = None
    store: str | None = None
    since: int | None = None  # the earliest that an item may have first appeared
    by_product: bool = False  # a product then passes if any of its variants does, and no other variant's row does
    price_revision: int = 0  # see `Filters.settled`

    @classmethod
    def of(cls, request: Request) -> "Filter":
        if _wishes(request) == _NO_WISHES:
            return NO_FILTER
        since = None if request.max_age_days is None else request.time - round(request.max_age_days * DAY_MS)
        texts = _several(request.category), _several(request.tag), _several(request.without_tag)
        return cls(*texts, request.min_price, request.max_price, request.store, since)


def _several(texts: str | list[str] | None) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts or ())


class Filters:
    """Works out which items a request's filters leave out.

    Its arrays go by the catalogue's rows, and are kept until a fact changes, so callers must not write to them.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._kept: dict[Hashable, Array] = {}
        self._kept_for = (0, 0)
        self._kept_bytes = 0

    @property
    def stamp(self) -> tuple[int, int]:
        """A value that changes whenever the catalogue does, apart from the prices on order lines."""
        return self.catalogue.revision, self.catalogue.vocabulary.index.size

    def settled(self, wanted: Filter) -> Filter:
        """The same filter in a form that is equal to another only if both bar the same, while the `stamp` holds.

        `since` moves with each request's time, so it is put forward to the next time at which an item appeared.
        """
        if wanted.min_price is not None or wanted.max_price is not None:
            wanted = wanted._replace(price_revision=self.catalogue.price_revision)
        if wanted.since is not None:
            times = self._keep("first times in order", lambda: np.sort(np.append(self._first_times(), END_MS)))
            wanted = wanted._replace(since=times.item(times.searchsorted(min(max(wanted.since, 1), END_MS))))
        return wanted

    def _first_times(self) -> Array:
        return self._keep("first times", lambda: self.catalogue.first_times(slice(self.stamp[1])))

    def barred(self, wanted: Filter) -> Array:
        """An item whose price, category or age is unknown passes no filter on that."""
        catalogue = self.catalogue
        size = self.catalogue.vocabulary.index.size
        if wanted == NO_FILTER:
            return catalogue.withdrawn.data[:size]
        wanted = self.settled(wanted)
        if wanted.by_product:
            return self._keep(wanted, lambda: self._find_barred_products(wanted))
        return self._keep(wanted, lambda: self._find_barred(wanted, size))

    def _find_barred_products(self, wanted: Filter) -> Array:
        by_variant = self.barred(wanted._replace(by_product=False))
        products = self.catalogue.product.data[: len(by_variant)]
        is_variant = products > 0
        barred = by_variant | is_variant
        barred[products[is_variant & ~by_variant]] = False
        return barred

    def _find_barred(self, wanted: Filter, size: int) -> Array:
        catalogue = self.catalogue
        barred = self._keep(("store", wanted.store), lambda: catalogue.unavailable(wanted.store)[:size]).copy()
        if wanted.categories:
            is_wanted = np.zeros(catalogue.categories.index.size, bool)
            is_wanted[catalogue.categories.rows(wanted.categories)] = True
            is_wanted[0] = False
            barred |= ~is_wanted.take(catalogue.category.data[:size])
        if wanted.since is not None:
            barred |= self._first_times() < wanted.since
        for tag in wanted.tags:
            barred |= ~self.tagged(tag)
        for tag in wanted.without_tags:
            barred |= self.tagged(tag)
        for limit, is_within in ((wanted.min_price, np.greater_equal), (wanted.max_price, np.less_equal)):
            if limit is not None:
                key = "prices", wanted.store, wanted.price_revision
                prices = self._keep(key, lambda: self._find_prices(wanted.store))
                barred |= ~is_within(prices, np.float32(limit))
        return barred

    def _find_prices(self, store: str | None) -> Array:
        """Returns each item's price.

        Only a zero can be an unknown price, and telling which takes far longer than this.
        """
        prices = self.catalogue.fact_arrays.price[: self.catalogue.vocabulary.index.size].copy()
        zeros = np.flatnonzero(prices == 0)
        prices[zeros] = self.catalogue.prices(zeros)
        items, local_prices = self.catalogue.local_prices(store)
        prices[items] = local_prices
        return prices

    def titles_without_groups(self) -> Array:
        """By item. An equal title marks variants only where no group says what they are."""
        titles = self.catalogue.title.data
        groups = self.catalogue.group.data
        size = self.catalogue.vocabulary.index.size
        return (
            self._keep("titles", lambda: titles[:size] * (groups[:size] == 0))
            if self.catalogue.has_variants
            else titles
        )

    def tagged(self, tag: str) -> Array:
        row = self.catalogue.tag_names.row(tag)

        def find() -> Array:
            tagged = np.empty(self.catalogue.vocabulary.index.size, bool)
            _find_tagged(self.catalogue.tags.arrays, row, tagged)
            return tagged

        return self._keep(("tag", row), find)

    def _keep(self, key: Any, find: Callable[[], Array]) -> Array:
        now = self.stamp
        if now != self._kept_for or self._kept_bytes > _KEPT_BYTES or len(self._kept) > _KEPT_MASKS:
            self._kept = {}
            self._kept_for = now
            self._kept_bytes = 0
        if (found := self._kept.get(key)) is None:
            found = find()
            self._kept[key] = found
            self._kept_bytes += found.nbytes
        return found


NO_FILTER = Filter()


@kernel
def _find_tagged(tags: RaggedArrays, tag: int, tagged: Array) -> None:
    for item in range(len(tagged)):
        has_it = False
        for cell in cells_of(tags, item):
            has_it |= cell == tag
        tagged[item] = has_it
