"""Models rank products. This puts a request in their terms, and then picks the variant of each product to show.

It is the variant that passes the filters and is boosted most, then the user's own, then one in their size, then the
first. `buy-again` and `due` show only a variant that was bought, and `candidates` are all ranked.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from itertools import chain, islice

import numpy as np
from msgspec.structs import replace

from tiderec.domains.filters import Filter, Filters
from tiderec.lists.words import Words
from tiderec.schema.events import Request
from tiderec.schema.feeds import TABLE
from tiderec.schema.lists import Entry
from tiderec.state.keys import key_of
from tiderec.state.shop import Shop
from tiderec.state.variants import variants_of

_SIZED_LINES = 64  # of a shopper's latest, whose sizes are looked at


class Groups:
    """The variants of each product. It holds until the catalogue changes."""

    def __init__(self, shop: Shop, filters: Filters) -> None:
        self.shop = shop
        self.filters = filters
        self.stamp = filters.stamp
        self.size_of = cache(self._size_of)
        self.row_of = cache(shop.catalogue.vocabulary.row)
        self.has_attributes = bool(shop.catalogue.attributes.spans.data["size"].any())
        self.members = cache(self._members)
        self._products = shop.catalogue.product.data
        variants = np.flatnonzero(self._products)
        self._variants = variants[self._products[variants].argsort(kind="stable")]
        self._their_products = self._products[self._variants]

    def product_of(self, row: int) -> int:
        return self._products.item(row) or row

    def _members(self, product: int) -> list[int]:
        start, stop = self._their_products.searchsorted(np.array([product, product + 1], np.int32)).tolist()
        return [product, *self._variants[start:stop].tolist()]

    def _size_of(self, row: int) -> str | None:
        size = (self.shop.catalogue.attributes_of(row) or {}).get("size")
        return None if size is None else str(size).casefold()


class Variants:
    """One request's. Its `feed` and `k` must have been filled in."""

    def __init__(self, request: Request, groups: Groups, words: Words) -> None:
        self._request = request
        self._groups = groups
        self._words = words
        self._vocabulary = groups.shop.catalogue.vocabulary
        self._feed = TABLE[request.feed or ""]
        self._barred = groups.filters.barred(Filter.of(request))
        self._given = self._vocabulary.row_list(request.items or ())
        self._excluded = set(self._vocabulary.row_list(request.exclude or ()))
        self._candidates = None if request.candidates is None else set(self._vocabulary.row_list(request.candidates))
        self._options = cache(self._find_options)

    # To products

    @cached_property
    def by_product(self) -> Request:
        """The request that the models are to answer."""
        request = self._request
        gone = [name for name, row in self._named(request.exclude) if not row or not self._options(row)]
        asked = replace(request, items=self.products(request.items or ()), exclude=self.products(gone))
        if request.boost:
            asked.boost = self._boosts_by_product(request.boost)
        if request.candidates is not None:  # several may share a product, so the page is cut afterwards
            left = (name for name, row in self._named(request.candidates) if not row or self._options(row))
            asked.candidates = self.products(left)
            asked.k = (request.k or 0) + (request.offset or 0)
            asked.offset = 0
        return asked

    def _named(self, names: Iterable[str] | None) -> list[tuple[str, int]]:
        """Each id with the row of its product, or 0."""
        names = list(names or ())
        return list(zip(names, map(self._groups.product_of, self._vocabulary.row_list(names)), strict=True))

    def products(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(self._vocabulary.name(row) or name for name, row in self._named(names)))

    def _boosts_by_product(self, boost: Mapping[str, float]) -> dict[str, float]:
        """Boosts each product as much as the best of its variants that may be shown."""
        boosts = {}
        for name, row in self._named(boost):
            if not row or self._groups.shop.catalogue.tag_names.row(name):
                boosts[name] = boost[name]
            else:
                factors = (boost.get(variant, 1.0) for variant in self._vocabulary.names(self._options(row)))
                boosts[self._vocabulary.name(row)] = max(factors, default=1.0)
        return boosts

    def fatigue_by_product(self, factors: Mapping[str, float]) -> dict[str, float]:
        """Pools the factors of each product's variants, since to pass over one is to pass over the product."""
        pooled: dict[str, float] = defaultdict(lambda: 1.0)
        for name, row in self._named(factors):
            pooled[self._vocabulary.name(row) or name] *= factors[name]
        return dict(pooled)

    def lacking(self, user: str) -> list[str]:
        """In a feed that keeps to what was bought, the products of which no variant that the user bought is left."""
        if not self._feed.keeps_to_bought:
            return []
        bought = self._bought(user)
        products = set(map(self._groups.product_of, bought))
        return self._vocabulary.names(row for row in products if bought.keys().isdisjoint(self._options(row)))

    def _find_options(self, product: int) -> list[int]:
        """The variants that the request allows."""
        rows = [row for row in self._groups.members(product) if not self._barred[row] and row not in self._excluded]
        return rows if self._candidates is None else [row for row in rows if row in self._candidates]

    # And back

    def entries(self, by_product: list[Entry], user: str) -> list[Entry]:
        request = self._request
        groups = self._groups
        own = self._own(user)
        sizes = [*filter(None, map(groups.size_of, islice(own, _SIZED_LINES)))] if groups.has_attributes else []
        theirs: dict[int, int] = {}  # by product, the variant that the request or else the user has chosen last
        for row in chain(self._given, own):
            theirs.setdefault(groups.product_of(row), row)
        entries = []
        for entry in by_product:
            if entry.why and entry.why.item and theirs.get(cause := groups.row_of(entry.why.item), cause) != cause:
                entry = self._words.because_of(entry, theirs[cause])
            if entry.group is None:
                entries.append(entry)
                continue
            product = groups.row_of(entry.id)
            options = self._options(product)
            if self._feed.keeps_to_bought:
                options = [row for row in options if row in own] or options
            if len(options) > 1 and (product in theirs or sizes or request.boost):
                options = sorted(options, key=lambda row: self._preference(row, own, sizes))
            for row in options if self._candidates else options[:1]:
                entries.append(entry if row == product else self._words.of_variant(entry, row))
        return entries if self._candidates is None else entries[request.offset or 0 :][: request.k]

    def _preference(self, row: int, own: dict[int, int], sizes: list[str]) -> tuple[float, int, int]:
        """The lowest comes first."""
        factor = 1.0
        if boost := self._request.boost:
            catalogue = self._groups.shop.catalogue
            names = {self._vocabulary.name(row), *catalogue.tag_names.names(catalogue.tags[row].tolist())}
            factor = np.prod([boost.get(name, 1.0) for name in names]).item()
        size = self._groups.size_of(row) if sizes else None
        return -factor, own.get(row, 2**31), sizes.index(size) if size and size in sizes else 2**31

    def _bought(self, user: str) -> dict[int, None]:
        """The latest first."""
        cache = self._groups.shop.cache
        return dict.fromkeys(variants_of(cache.lines(cache.find(user)))[::-1].tolist())

    def _own(self, user: str) -> dict[int, int]:
        """The variants that the user has bought, carted or viewed, each with its place in that order."""
        shop = self._groups.shop
        key = key_of(user.encode())
        is_recent = self._feed.has_variants
        rows = [] if is_recent else list(self._bought(user))
        if not self._feed.keeps_to_bought:
            if not is_recent and shop.history.arrays.counts["carts"][0]:
                others = shop.history.of_user(key)
                rows += variants_of(others[others["quantity"] == 0])[::-1].tolist()
            if shop.views.history.has(key):
                views = shop.views.history.of_user(key)
                rows += variants_of(views[views["time"].argsort(kind="stable")])[::-1].tolist()
        return {row: place for place, row in enumerate(dict.fromkeys(rows))}
