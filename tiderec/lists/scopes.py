"""What a request's filters and boosts of tags come to, as arrays over the whole catalogue."""

from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import unchecked_kernel
from tiderec.compiled.numerics import Array
from tiderec.compiled.references import by_reference
from tiderec.compiled.topk import choose_best
from tiderec.domains import Domain
from tiderec.domains.filters import Filter
from tiderec.domains.shop_lists import ShopLists
from tiderec.models.base import NO_ROWS
from tiderec.models.ranking.names import numbered
from tiderec.state.catalogue import STEADY, sales_at
from tiderec.state.shop import Shop, ShopArrays

Limit = numbered(["category", "group", "title"])
"""The kinds of label of which a list may hold only so many."""

TagBoosts = tuple[tuple[str, float], ...]

_MOST_TIERS = 3
_SHORTLISTED = 128
_NARROW = 8  # with less than one row in so many left, the model's usual sources give too few candidates
_VIEWS_PER_SALE = 20
_MOST_BOOST = 1e30  # of all an item's tags together, and its inverse the least
_KEPT_SCOPES = 256
_KEPT_BYTES = 32 * 2**20
_NO_LABELS = np.zeros(1, np.int32)


@by_reference
class Scope(NamedTuple):
    """Rows are the domain's, and items the catalogue's. In the shop they are the same.

    A tier is the rows that tags raise by about the same factor. Candidates are retrieved from each tier in turn, since
    the model would not have proposed them for its own sake.
    """

    barred: Array  # by row
    left: Array  # ascending rows, among which are all that are not barred
    factors: Array  # by item; empty if no tag is boosted
    labels: tuple[Array, ...]  # by `Limit`, and then by item. Label 0 is none
    tier_barred: Array  # (tier, row)
    tier_rows: Array  # end to end
    tier_starts: Array
    shortlists: Array  # for `left`, and then for each tier: see `_shortlist`. They are written again after each event


def new_scope(barred: Array, left: Array, factors: Array, labels: tuple[Array, ...], tiers: list[Array]) -> Scope:
    """Kernels take every scope to have these very types."""
    tier_barred = np.ones((len(tiers), len(barred)), bool)
    for tier, rows in enumerate(tiers):
        tier_barred[tier, rows] = False
    return Scope(
        np.ascontiguousarray(barred, bool),
        np.ascontiguousarray(left, np.int32),
        np.ascontiguousarray(factors, np.float32),
        tuple(np.ascontiguousarray(one, np.int32) for one in labels),
        tier_barred,
        np.concatenate([NO_ROWS, *tiers], dtype=np.int32),
        np.cumsum([0, *map(len, tiers)], dtype=np.int64),
        np.zeros((1 + len(tiers), _SHORTLISTED), np.int32),
    )


BLANK_SCOPE = new_scope(NO_ROWS, NO_ROWS, NO_ROWS, (_NO_LABELS,) * len(Limit), [])


class Scopes:
    """One domain's. Each is kept until the catalogue changes."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._kept: dict[Hashable, Scope] = {}
        self._kept_for: Hashable = None
        self._kept_bytes = 0
        self._every_row = NO_ROWS
        self._shortlisted_at: dict[Hashable, int] = {}

    def of(self, wanted: Filter, boosts: TagBoosts, version: int) -> Scope:
        """Returns the scope of these filters and boosts, in this version of the state."""
        domain = self._domain
        now = domain.vocabulary.index.size, domain.filters and domain.filters.stamp
        if now != self._kept_for or len(self._kept) > _KEPT_SCOPES or self._kept_bytes > _KEPT_BYTES:
            self._kept = {}
            self._shortlisted_at = {}
            self._kept_for = now
            self._kept_bytes = 0
        wanted = domain.filters.settled(wanted) if domain.filters else wanted
        if (scope := self._kept.get((wanted, boosts))) is None:
            scope = self._kept[wanted, boosts] = self._make(wanted, boosts)
            self._kept_bytes += sum(part.nbytes for part in scope if isinstance(part, np.ndarray))
        if isinstance(domain, ShopLists) and self._shortlisted_at.get((wanted, boosts)) != version:
            self._shortlisted_at[wanted, boosts] = version
            _write_shortlists(domain.shop, scope)
        return scope

    def _make(self, wanted: Filter, boosts: TagBoosts) -> Scope:
        domain = self._domain
        barred = domain.barred(wanted)
        is_wide = 2 * np.count_nonzero(barred) < domain.vocabulary.known
        left = self._rows_below(len(barred)) if is_wide else np.flatnonzero(~barred[1:]) + 1
        if not (filters := domain.filters):
            return new_scope(barred, left, NO_ROWS, BLANK_SCOPE.labels, [])
        catalogue = filters.catalogue
        labels = catalogue.category.data, catalogue.group.data, filters.titles_without_groups()
        if not boosts:
            return new_scope(barred, left, NO_ROWS, labels, [])
        factors = np.ones(catalogue.vocabulary.index.size, np.float32)
        for tag, factor in boosts:
            tagged = np.flatnonzero(filters.tagged(tag))
            factors[tagged] = np.clip(factors[tagged].astype(float) * factor, 1 / _MOST_BOOST, _MOST_BOOST)
        if wanted.by_product:  # which is boosted as much as the best of its variants that pass
            is_shown = ~filters.barred(wanted._replace(by_product=False))
            products = catalogue.product.data[: len(factors)]
            variants = np.flatnonzero(is_shown & (products > 0))
            factors[~is_shown & ~barred] = 0
            np.maximum.at(factors, products[variants], factors[variants])
        return new_scope(barred, left, factors, labels, _tiers(domain.by_row(factors), barred))

    def _rows_below(self, size: int) -> Array:
        if len(self._every_row) < size:
            self._every_row = np.arange(2 * size, dtype=np.int32)
        return self._every_row[1:size]


def _tiers(factors: Array, barred: Array) -> list[Array]:
    """The rows whose factors are above the lowest. To sink a tag is to raise all else."""
    is_left = ~barred
    is_left[0] = False
    rows = np.flatnonzero(is_left & (factors > factors.min(where=is_left, initial=np.inf)))
    if not len(rows):
        return []
    raised = factors[rows]
    levels = np.unique(raised)
    parts = np.array_split(levels, min(len(levels), _MOST_TIERS))
    return [rows[(raised >= part[0]) & (raised <= part[-1])] for part in parts]


def _write_shortlists(shop: Shop, scope: Scope) -> None:
    known = shop.catalogue.vocabulary.known
    tiers = (scope.tier_rows[start:stop] for start, stop in pairwise(scope.tier_starts.tolist()))
    for shortlist, rows in zip(scope.shortlists, (scope.left, *tiers), strict=True):
        rows = rows[: rows.searchsorted(np.int32(known))]
        is_needed = len(shortlist) < len(rows) < known // _NARROW
        if is_needed:
            _shortlist(shop.arrays, rows, np.empty(len(rows), np.float32), shortlist)
        else:
            shortlist[:] = 0


@unchecked_kernel
def _shortlist(shop: ShopArrays, rows: Array, popularity: Array, shortlist: Array) -> None:
    """Finds the rows that sell best, so that each list need not go through them all."""
    time = shop.state[0].clock
    for at in range(len(rows)):
        popularity[at] = sales_at(shop.items.sales[rows[at]], STEADY, time)
        if shop.view_history.written[0]:
            popularity[at] += sales_at(shop.view_counts.sales[rows[at]], STEADY, time) / _VIEWS_PER_SALE
    choose_best(popularity, shortlist)
    for at in range(len(shortlist)):
        shortlist[at] = rows[shortlist[at]]
