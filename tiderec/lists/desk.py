"""Where one thread at a time writes requests as rows, and has them answered."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tiderec.domains.base import FALLBACK
from tiderec.lists.plans import Answer, Ask, Rules
from tiderec.lists.ranked import rank
from tiderec.lists.rows import ENTRY, REQUEST, WHOLE, Named, Sheet
from tiderec.lists.scopes import BLANK_SCOPE
from tiderec.lists.selection import new_selection
from tiderec.models.purchases.ranker.model import Ranker
from tiderec.models.purchases.ranker.workspace import MOST_LOANS

MOST_ROWS = MOST_LOANS  # in one call
_NO_NAMES = (0,) * (len(Named) + 1)


class Desk:
    def __init__(self, number: int) -> None:
        """`number` says which of a model's workspaces goes with it."""
        self._number = number
        self._requests = np.zeros(MOST_ROWS, REQUEST)
        self._memory = self._requests.view(np.uint8).data
        self._sizes = self._requests["size"]
        self._are_strangers = self._requests["is_stranger"]
        self._entries_wanted = 0
        self._named = 0
        self._asks: Sequence[Ask] = ()
        self._call: tuple = ()
        self._count = 0
        self.sheet = Sheet(self._requests, np.empty(1024, np.int32), np.empty(1024), np.empty(1024, ENTRY), BLANK_SCOPE)
        self.selection = new_selection(1024, 1024)

    def write(self, at: int, ask: Ask, rules: Rules, packed: bytes, key: int = 0, slot: int = 0) -> None:
        """Writes one row. Row 0 begins a new sheet."""
        if not at:
            self._entries_wanted = self._named = 0
        self._entries_wanted += rules.k
        has_names = rules.has_names or ask.unwanted or ask.factors
        starts = self._write_names(ask, rules) if has_names else _NO_NAMES
        WHOLE.pack_into(self._memory, at * WHOLE.size, packed, ask.time, key, slot, *starts, 0, 0)
        if self._entries_wanted > len(self.sheet.entries):
            self.sheet = self.sheet._replace(entries=np.empty(2 * self._entries_wanted, ENTRY))
        if (most := len(rules.scope.barred) + len(rules.unknown)) > len(self.selection.offers):
            self.selection = new_selection(2 * most, len(self.sheet.named))

    def _write_names(self, ask: Ask, rules: Rules) -> list[int]:
        """Returns where each of the `Named` lists starts."""
        factors = rules.factors_with(ask.factors)
        excluded = rules.excluded + rules.rows_of(ask.unwanted) if ask.unwanted else rules.excluded
        if rules.unknown:  # such a candidate has no row of its own to exclude
            own = rules.rows_of([ask.user]) if rules.domain.lists_people else []
            factors = factors | {row: 0.0 for row in excluded + own if row < 0}
        shunned = rules.shunned + rules.items_of(ask.shunned) if ask.shunned and rules.shuns else rules.shunned
        lists = *rules.shared, excluded, list(factors), shunned
        starts = list(accumulate(map(len, lists), initial=self._named))
        self._named = starts[-1]
        if self._named > len(self.sheet.named):
            self._make_room_for_names()
        for rows, start, stop in zip(lists, starts, starts[1:], strict=False):
            if stop > start:
                self.sheet.named[start:stop] = rows
        if factors:
            self.sheet.factors[starts[Named.boosted] : starts[Named.boosted + 1]] = list(factors.values())
        return starts

    def _make_room_for_names(self) -> None:
        sheet = self.sheet
        size = 2 * self._named
        self.sheet = sheet._replace(named=np.resize(sheet.named, size), factors=np.resize(sheet.factors, size))
        self.selection = new_selection(len(self.selection.offers), size)

    # The product ranker's lists. Only `run` may be called while other threads use the engine.

    def lay_out(self, ranker: Ranker, asks: Sequence[Ask]) -> None:
        """Writes up to `MOST_ROWS` rows, and borrows the records of the shoppers who are not in the cache."""
        owner = ranker.workspace(self._number)
        for at, ask in enumerate(asks):
            rules = ask.plan.rules
            assert rules
            name = ask.user.encode()
            key, slot = ranker.shop.cache.key_and_slot(name)
            self.write(at, ask, rules, rules.packed, key, slot or -owner.borrow(name, at))
        self._asks = asks
        self._call = *owner.arrays(), self.selection, self.sheet, len(asks)

    def run(self) -> None:
        self._count = rank(*self._call)

    def answers(self) -> list[Answer | None]:
        """Returns the lists, with None for each user whom the ranker does not know."""
        found = self.sheet.entries[: self._count].tolist()
        answers: list[Answer | None] = []
        start = 0
        for at, ask in enumerate(self._asks):
            rules = ask.plan.rules
            assert rules
            if (size := self._sizes.item(at)) < 0:
                answers.append(None)
            else:
                entries = rules.words.entries(found[start : start + size], rules.unknown, True)
                answers.append((FALLBACK if self._are_strangers.item(at) else ask.plan.model_name, entries))
                start += size
        return answers
