"""Turns rows and reasons into entries."""

from collections.abc import Callable, Hashable, Iterable
from itertools import repeat
from typing import Any

import msgspec
from msgspec.structs import replace

from tiderec.domains import Domain
from tiderec.models.purchases.ranker.reasons import why_of
from tiderec.schema.lists import Entry, Why
from tiderec.schema.reasons import say

_Listing = tuple[str, str | None, str | None, bytes | None]
"""An id, with its title, its group, and its attributes as JSON."""

_MOST_KEPT = 65_536
_UNKNOWN = Why("unknown")
_decode = msgspec.json.Decoder().decode


class _Memo(dict[Any, Any]):
    """Works out each value when it is first asked for. A hit costs no call of Python's."""

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self._find = find

    def __missing__(self, key: Hashable) -> Any:
        if len(self) >= _MOST_KEPT:
            self.clear()
        value = self[key] = self._find(key)
        return value


class Words:
    """One domain's. It remembers what it has worked out until the catalogue changes."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._stamp: Hashable = None
        self._catalogue: Any = None
        self._has_attributes = False
        self._has_titles = False
        self._listings: list[_Listing | None] = []  # by row, which is quicker to look up than a dictionary
        self._listed: list[int] = []
        self._by_why = _Memo(self._reason)
        self._by_fact = _Memo(lambda fact: self._reason(why_of(fact, self._catalogue)))

    def refresh(self) -> None:
        """Catches up with the catalogue. It must be called before the first list after an event."""
        filters = self._domain.filters
        if filters and (stamp := filters.stamp) != self._stamp:
            self._stamp = stamp
            self._catalogue = filters.catalogue
            self._has_attributes = not filters.catalogue.attributes.is_unused
            self._has_titles = filters.catalogue.titles.index.size > 1
            self._by_why.clear()
            self._by_fact.clear()
            self._forget_listings()
        self._listings += repeat(None, self._domain.vocabulary.index.size - len(self._listings))

    def _forget_listings(self) -> None:
        for row in self._listed:
            self._listings[row] = None
        self._listed.clear()

    def entries(self, found: Iterable[tuple[int, float, Any]], unknown: dict[str, int], are_facts: bool) -> list[Entry]:
        """Makes the entries of a list.

        Each is found as a row, a score, and a `Why` or else one of the ranker's facts.
        """
        listings = self._listings
        reasons = self._by_fact if are_facts else self._by_why
        names = list(unknown) if unknown else ()
        entries = []
        for row, score, fact in found:
            if row > 0:
                name, title, group, encoded = listings[row] or self._listing(row)
                reason, why = reasons[fact]
            else:
                name, title, group, encoded = self._listing_of(names[-1 - row])
                reason, why = self._by_why[_UNKNOWN]
            attributes = _decode(encoded) if encoded else None  # afresh, since a caller may change it
            entries.append(Entry(name, score, reason, title, None, why, group, attributes))
        return entries

    def of_variant(self, entry: Entry, row: int) -> Entry:
        """A product's entry, for the variant with this row."""
        name, title, group, encoded = self._listings[row] or self._listing(row)
        attributes = _decode(encoded) if encoded else None
        return replace(entry, id=name, title=title or entry.title, group=group, attributes=attributes)

    def because_of(self, entry: Entry, row: int) -> Entry:
        """An entry whose reason names a product, with the variant of this row in its place."""
        assert entry.why
        reason, why = self._by_why[replace(entry.why, item=self._domain.vocabulary.name(row))]
        return replace(entry, reason=reason, why=why)

    def _listing(self, row: int) -> _Listing:
        if len(self._listed) >= _MOST_KEPT:
            self._forget_listings()
        vocabulary = self._domain.vocabulary
        is_shop = self._catalogue is not None and self._catalogue.vocabulary is vocabulary
        listing = self._listings[row] = self._listing_of(vocabulary.name(row), row if is_shop else 0)
        self._listed.append(row)
        return listing

    def _listing_of(self, name: str, item: int = 0) -> _Listing:
        catalogue = self._catalogue
        if catalogue is None or not (item := item or catalogue.vocabulary.row(name)):
            return name, None, None, None
        encoded = catalogue.attributes[item].tobytes() if self._has_attributes else None
        return name, catalogue.title_of(item), catalogue.group_of(item), encoded

    def _reason(self, why: Why) -> tuple[str, Why]:
        catalogue = self._catalogue
        has_title = why.item is not None and self._has_titles
        return say(why, catalogue.title_of(catalogue.vocabulary.row(why.item)) if has_title else None), why
