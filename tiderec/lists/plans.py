"""A request, worked out as far as it can be without knowing who asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import msgspec
import numpy as np

from tiderec.compiled.jit import brief_kernel
from tiderec.compiled.numerics import Array
from tiderec.compiled.references import address_of
from tiderec.domains import Domain
from tiderec.domains.filters import Filter
from tiderec.lists.rows import AMOUNTS, CHANCES, LOG_ODDS, ORDER_POWER, PLANNED
from tiderec.lists.scopes import Limit, Scope, Scopes, TagBoosts
from tiderec.lists.variants import Variants
from tiderec.lists.words import Words
from tiderec.models.base import DEFAULT_DAYS, NO_ROWS, Model
from tiderec.models.purchases.ranker.candidates import quotas_for
from tiderec.schema.events import Request
from tiderec.schema.feeds import TABLE
from tiderec.schema.lists import Entry
from tiderec.schema.settings import Impressions

Answer = tuple[str, list[Entry]]
"""The name of the model that made a list, and its entries."""

_FEW = 256  # with no more rows left by the filters, none is passed over
_ANY_NUMBER = 10**8  # as a limit on a label: it bars only the labels that are shunned


@dataclass(slots=True, eq=False)
class Plan:
    """A request, made ready to be put for any user.

    It holds until the next event, and with no `rules` its list is empty.
    """

    feed: str
    family: str
    arm: str | None
    model_name: str
    rules: "Rules | None" = None
    variants: Variants | None = None  # if the rules are about products, of which a variant is then to be chosen


class Ask(msgspec.Struct, gc=False):
    """A plan, put for one user."""

    plan: Plan
    user: str
    time: int
    unwanted: Sequence[str] = ()  # ids that they have ruled out, or that are on the page already
    factors: Mapping[str, float] | None = None  # by id, to multiply the request's own
    shunned: Sequence[str] = ()  # ids whose variants are left out too


class Rules:
    """A request's wishes, with rows in place of ids."""

    def __init__(
        self,
        request: Request,
        domain: Domain,
        model: Model,
        scopes: Scopes,
        words: Words,
        version: int,
        shown: Impressions,
    ) -> None:
        """The request's `feed` and `k` must have been filled in."""
        self.domain = domain
        self.model = model
        self.words = words
        self.feed = request.feed or ""
        self.days = request.days or DEFAULT_DAYS
        self.k = request.k or 0
        self.offset = request.offset or 0
        self.has_candidates = request.candidates is not None
        self.unknown: dict[str, int] = {}  # the candidates that the domain has not seen, with the rows that they go by
        wanted = domain.as_ranked(Filter.of(request))
        by_id, by_tag = _split_boosts(request.boost or {}, domain)
        self.scope = scopes.of(wanted, by_tag, version)
        self.items = self.rows_of(request.items or ())
        self.excluded = self.rows_of(request.exclude or ())
        self.shunned = self.items_of(request.items or ())
        self.pool = self._candidates(request, wanted) if self.has_candidates else _few_left(self.scope, domain)
        self.factors = self.by_row(by_id)
        order = self.rows_of(request.candidates or ()) if request.ordered else []
        self.factors |= {row: self.factors.get(row, 1.0) / place**ORDER_POWER for place, row in enumerate(order, 1)}
        self.shared = self.items, NO_ROWS if self.pool is None else self.pool, self.items_of(list(self.unknown)), order
        self._learning = shown.learn, 0.0 if order else shown.explore
        self.has_names = bool(self.items or self.excluded or self.shunned or self.factors) or self.pool is not None
        self._limits = _limits(request, domain)
        self.shuns = bool(self._limits[Limit.group] or self._limits[Limit.title])  # whether anything has variants
        self.packed = self.packed_for(model)

    def rows_of(self, names: Sequence[str]) -> list[int]:
        """The rows of those of the ids that the domain knows, or that are candidates."""
        rows = self.domain.vocabulary.row_list(names)
        if self.unknown:
            rows = [row or self.unknown.get(name, 0) for name, row in zip(names, rows, strict=True)]
        return list(filter(None, rows))

    def items_of(self, names: Sequence[str]) -> list[int]:
        """Returns the rows of these ids in the catalogue, with 0 for each that is not in it."""
        filters = self.domain.filters
        return filters.catalogue.vocabulary.row_list(names) if filters else [0] * len(names)

    def by_row(self, factors: Mapping[str, float]) -> dict[int, float]:
        rows = self.domain.vocabulary.row_list(factors)
        if self.unknown:
            rows = [row or self.unknown.get(name, 0) for name, row in zip(factors, rows, strict=True)]
        found = dict(zip(rows, factors.values(), strict=True))
        found.pop(0, None)
        return found

    def factors_with(self, more: Mapping[str, float] | None) -> dict[int, float]:
        """By row: the request's own factors, times a user's."""
        if not more:
            return self.factors
        factors = self.by_row(more)
        for row, factor in self.factors.items():
            factors[row] = factors.get(row, 1.0) * factor
        return factors

    def packed_for(self, model: Model) -> bytes:
        """The planned part of a row, for this model's scores."""
        scale = CHANCES if model.gives_chances else LOG_ODDS if model.least_boosted is None else AMOUNTS
        return PLANNED.pack(
            address_of(self.scope),
            self.k,
            self.offset,
            *self._limits,
            *quotas_for(self.feed, self.k),
            self.pool is not None,
            scale,
            *self._learning,
            model.least_boosted or 0.0,
        )

    def _candidates(self, request: Request, wanted: Filter) -> Array:
        """Returns the rows of the request's candidates that pass its filters.

        They are filtered by name, since the catalogue may know one that has no row in the domain.
        """
        excluded = {*(request.exclude or ()), *(request.items or ())}
        names = [name for name in dict.fromkeys(request.candidates or ()) if name not in excluded]
        if filters := self.domain.filters:
            names = list(compress(names, ~filters.barred(wanted)[self.items_of(names)]))
        rows = self.domain.vocabulary.row_list(names)
        unknown = (name for name, row in zip(names, rows, strict=True) if not row)
        self.unknown = {name: -number for number, name in enumerate(unknown, 1)}
        return np.fromiter(dict.fromkeys(rows), np.int32)


def _limits(request: Request, domain: Domain) -> tuple[int, int, int]:
    """Returns a request's limits, in the order of `Limit`. The shop's candidates may be variants of one another."""
    if not (filters := domain.filters):
        return 0, 0, 0
    per_group = 1
    per_title = 0 if TABLE[request.feed or ""].has_variants else domain.settings.publish.per_title
    if request.candidates is not None:
        per_group = _ANY_NUMBER
        per_title = 0
    has_groups = filters.catalogue.groups.index.size > 1
    has_titles = filters.catalogue.titles.index.size > 1
    return request.per_category or 0, per_group * has_groups, per_title * has_titles


def _split_boosts(boost: Mapping[str, float], domain: Domain) -> tuple[dict[str, float], TagBoosts]:
    """Returns the boosts of ids, and those of tags. A name counts once for an item that has it as both."""
    by_id = {name: factor for name, factor in boost.items() if factor != 1}
    if not by_id or not (filters := domain.filters):
        return by_id, ()
    by_tag = tuple((name, factor) for name, factor in by_id.items() if filters.catalogue.tag_names.row(name))
    for name, _ in by_tag:
        if filters.tagged(name)[filters.catalogue.vocabulary.row(name)]:
            del by_id[name]
    return by_id, by_tag


def _few_left(scope: Scope, domain: Domain) -> Array | None:
    """Returns the rows that the filters leave, if they are few.

    It depends only on which rows are left, so a filter that removes nothing changes nothing.
    """
    if not domain.ranks_all_of_few:
        return None
    rows = np.empty(_FEW, np.int32)
    count = _list_unbarred(scope.barred, scope.left, domain.vocabulary.known, rows)
    return rows[:count] if count >= 0 and not domain.doubts_any(rows[:count]) else None


@brief_kernel
def _list_unbarred(barred: Array, left: Array, known: int, rows: Array) -> int:
    """Returns their number, or -1 if they do not fit."""
    count = 0
    for row in left:
        if row < known and not barred[row]:
            if count == len(rows):
                return -1
            rows[count] = row
            count += 1
    return count
