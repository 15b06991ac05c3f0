"""The lists of the models that score in Python. They hand their scores to the same selection as the ranker does."""

from collections.abc import Sequence

import numpy as np

from tiderec.compiled.jit import brief_kernel, unchecked
from tiderec.compiled.numerics import Array
from tiderec.domains.base import FALLBACK
from tiderec.lists.desk import Desk
from tiderec.lists.plans import Answer, Ask, Rules
from tiderec.lists.rows import Sheet
from tiderec.lists.selection import Selection, begin, is_crowded_out, narrow, offer, scope_of, take, write_page
from tiderec.models.base import NO_ROWS, Model, Offer, Resolved
from tiderec.schema.lists import Entry

_PLAIN_ROUNDS = 2  # after which it pays to go through the catalogue for what the limits have crowded out


def answer_by_scores(desk: Desk, ask: Ask, users: Sequence[str], are_strangers: bool = False) -> dict[str, Answer]:
    """The same ask, put for each of these users. Those whom the plan's model does not know get the popular list."""
    rules = ask.plan.rules
    assert rules
    request = resolve(ask, rules)
    answers: dict[str, Answer] = {}
    for first in () if are_strangers else rules.model.offers(request, users):
        entries = _Rounds(desk, ask, rules, rules.model, request).entries(first) if len(first.rows) else []
        answers[first.user] = first.model or ask.plan.model_name, entries
    if len(answers) < len(users):
        fallback = rules.domain.models.fallback
        request = request._replace(serves_strangers=True)
        for first in fallback.offers(request, [user for user in users if user not in answers]):
            answers[first.user] = first.model or FALLBACK, _Rounds(desk, ask, rules, fallback, request).entries(first)
    return answers


def resolve(ask: Ask, rules: Rules) -> Resolved:
    """The request as such a model takes it."""
    barred = rules.scope.barred
    excluded = [*rules.items, *rules.excluded, *rules.rows_of(ask.unwanted)]
    boosted = [row for row in rules.factors_with(ask.factors) if row > 0] if rules.pool is None else []
    also = NO_ROWS
    if excluded or boosted or rules.has_candidates:
        barred = barred.copy()
        barred[[row for row in excluded if row > 0]] = True
        barred[0] = False
    if boosted:
        also = np.array(boosted, np.int32)
        also = also[~barred[also]]
        barred[also] = True
    items = np.array(rules.items, np.int32) if rules.items else NO_ROWS
    return Resolved(rules.feed, ask.time, rules.k, barred, rules.pool, rules.has_candidates, items, rules.days, also)


class _Rounds:
    """The making of one list."""

    def __init__(self, desk: Desk, ask: Ask, rules: Rules, model: Model, request: Resolved) -> None:
        self._desk = desk
        self._rules = rules
        self._model = model
        self._request = request
        self._offers: list[Offer] = []
        desk.write(0, ask, rules, rules.packed if model is rules.model else rules.packed_for(model))

    def entries(self, first: Offer) -> list[Entry]:
        self._offers.append(first)
        for barred in () if first.is_all else self._rules.scope.tier_barred:
            self._ask_for_more(barred, self._request.k)
        size = self._select(self._offers, is_first=True, is_last=first.is_all)
        rounds = 1
        while size < 0:
            barred = self._crowded_out() if rounds >= _PLAIN_ROUNDS else self._request.barred
            more = self._ask_for_more(barred, self._request.k << rounds)
            size = self._select([more], is_first=False, is_last=more.is_all)
            rounds += 1
        return self._explained(self._desk.sheet.entries[:size])

    def _offer_for(self, request: Resolved) -> Offer:
        return next(self._model.offers(request, [self._offers[0].user]))

    def _ask_for_more(self, barred: Array, k: int) -> Offer:
        barred = barred | self._request.barred
        for earlier in self._offers:
            barred[earlier.rows] = True
        self._offers.append(self._offer_for(self._request._replace(barred=barred, k=k, also=NO_ROWS)))
        return self._offers[-1]

    def _select(self, offers: list[Offer], is_first: bool, is_last: bool) -> int:
        rows = np.concatenate([one.rows for one in offers], dtype=np.int32)
        scores = np.concatenate([one.scores for one in offers], dtype=np.float32)
        items = self._rules.domain.items_at(rows)
        return _select(self._desk.selection, self._desk.sheet, rows, items, scores, is_first, is_last)

    def _crowded_out(self) -> Array:
        domain = self._rules.domain
        if not domain.filters:
            return self._request.barred
        by_item = np.empty(domain.filters.catalogue.vocabulary.index.size, bool)
        _find_crowded_out(self._desk.selection, self._desk.sheet, by_item)
        return domain.by_row(by_item)

    def _explained(self, found: Array) -> list[Entry]:
        """Returns the entries with their reasons.

        A model can explain only its latest offer. After several, it is asked once more, for the entries alone.
        """
        if not len(found):
            return []
        rows = found["row"].tolist()
        latest = self._offers[0]
        places = found["fact"]
        if len(self._offers) > 1:
            barred = np.zeros_like(self._request.barred)
            pool = np.array(rows, np.int32)
            latest = self._offer_for(self._request._replace(barred=barred, pool=pool, also=NO_ROWS))
        if len(self._offers) > 1 or self._rules.unknown:
            place_of = dict(zip(latest.rows.tolist(), range(len(latest.rows)), strict=True))
            places = np.array([place_of[max(row, 0)] for row in rows])
        whys = latest.explain(places)
        entries = self._rules.words.entries(
            zip(rows, found["score"].tolist(), whys, strict=True), self._rules.unknown, False
        )
        if latest.due_times:
            for entry, time in zip(entries, latest.due_times(places), strict=True):
                entry.due_at = time
        return entries


@unchecked
@brief_kernel
def _select(
    selection: Selection, sheet: Sheet, rows: Array, items: Array, scores: Array, is_first: bool, is_last: bool
) -> int:
    """Hands in one round for the sheet's first request. Returns the size of the page, or -1 if it needs more."""
    request = sheet.requests[0]
    if is_first:
        begin(selection, sheet, request)
    narrow(sheet, request, scores)
    offer(selection, sheet, request, rows, items, scores)
    return write_page(selection, request, sheet.entries) if take(selection, sheet, request, is_last) else -1


@brief_kernel
def _find_crowded_out(selection: Selection, sheet: Sheet, by_item: Array) -> None:
    request = sheet.requests[0]
    for item in range(len(by_item)):
        by_item[item] = is_crowded_out(selection, scope_of(sheet, request), request, item)
