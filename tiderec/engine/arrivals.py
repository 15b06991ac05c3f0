"""Turns what arrives into what the engine learns from.

A version of an order becomes purchases and refunds, and prices come into one currency. An email address with
capitals is tied to its spelling in lower case, by a merge.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.schema.batch import HAS_TARGET, Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Settings
from tiderec.state.columns import ColumnStore
from tiderec.state.currencies import Currencies
from tiderec.state.orders import Held, Orders
from tiderec.state.store import MemoryStore

_AT, _A, _Z = b"@AZ"
_is_email = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+").fullmatch


class Known(NamedTuple):
    """What the state knows. It is asked afresh for each part of a batch."""

    person: Callable[[str], str]  # whom an id stands for
    is_kept: Callable[[Batch], Array]  # false for the events that an erasure holds against
    price_of: Callable[[str], float | None]
    latest: Callable[[], int]  # the time of the latest thing that a user did
    # A cluster has neither of these, since its workers would not agree on them:
    held: Held | None = None
    users: Callable[[], Iterable[str]] | None = None


NOTHING_KNOWN = Known(str, lambda batch: np.ones(len(batch), bool), lambda item: None, int)


class Part(NamedTuple):
    events: Batch
    unchanged: int = 0  # versions of orders that told nothing new
    is_implied: bool = False  # nobody sent these events, so they are not counted


class Arrivals:
    def __init__(self, columns: ColumnStore, settings: Settings) -> None:
        self.orders = Orders(columns, max(settings.stream.id_horizon, 2))
        self.currencies = Currencies(columns, settings.currency)
        self._has_tied_emails = columns.column("emails-tied", bool, length=1)  # of the users that the state began with
        # Since this process began:
        self.told = Counter[str]()  # the events that orders have come to, by type
        self.unchanged = 0  # versions of orders that told nothing new

    def parts(self, batch: Batch, known: Known) -> Iterator[Part]:
        """Yields the batch as parts of plain events. Each part must be applied before the next is asked for."""
        if known.users and not self._has_tied_emails.data[0]:
            self._has_tied_emails.data[0] = True
            for user in [user for user in known.users() if "@" in user]:
                if merge := merge_of_spellings(user, 0, known):
                    yield Part(Batch.of([merge]), is_implied=True)
        spelt = with_capitals(batch)
        kinds = batch.rows["kind"]
        if not len(spelt) and Kind.ORDER_VERSION.value not in kinds:
            yield from self._priced(Part(batch), known)
            return
        stops = {*(np.flatnonzero(kinds == Kind.ERASE.value) + 1).tolist(), *_after_plain_purchases(batch)}
        for start, stop in pairwise(sorted({0, len(batch), *stops})):
            for at, side in spelt[spelt[:, 0].searchsorted(start) : spelt[:, 0].searchsorted(stop)].tolist():
                email = batch.read(at, ("user", "object")[side])
                if merge := merge_of_spellings(email, batch.rows["time"].item(at), known):
                    yield from self._priced(self._without_orders(batch[start:at], known), known)
                    yield Part(Batch.of([merge]), is_implied=True)
                    start = at
            yield from self._priced(self._without_orders(batch[start:stop], known), known)

    def _without_orders(self, batch: Batch, known: Known) -> Part:
        is_order = batch.rows["kind"] == Kind.ORDER_VERSION.value
        if not is_order.any():
            return Part(batch)
        places = np.flatnonzero(is_order)
        places = places[known.is_kept(batch[places])]
        told = list(self.orders.take([batch.detail(at) for at in places.tolist()], known.held, known.latest()))
        sizes = np.array([len(events) for events in told], np.int64)
        joined = Batch.of(event for events in told for event in events)
        if len(others := np.flatnonzero(~is_order)):
            in_order = np.argsort(np.concatenate([others, np.repeat(places, sizes)]), kind="stable")
            joined = Batch.concat([batch[others], joined])[in_order]
        self.told.update(event.type for events in told for event in events)
        self.unchanged += (unchanged := int(np.count_nonzero(sizes == 0)))
        return Part(joined, unchanged)

    def _priced(self, part: Part, known: Known) -> Iterator[Part]:
        batch = part.events
        currencies = self.currencies
        while (at := currencies.next_to_consider(batch)) is not None:
            yield Part(currencies.converted(batch[:at]))
            currencies.consider(batch[at : at + 1], known.price_of)
            yield Part(currencies.converted(batch[at : at + 1]))
            batch = batch[at + 1 :]
        yield Part(currencies.converted(batch), part.unchanged)


def as_learned(batches: Iterable[Batch], settings: Settings, currency: int = 0) -> Iterator[Batch]:
    """The events that a new state would learn from. `currency` is the commonest among them."""
    arrivals = Arrivals(ColumnStore(MemoryStore(), 0), settings)
    arrivals.currencies.suggest(currency)
    return (part.events for batch in batches for part in arrivals.parts(batch, NOTHING_KNOWN) if not part.is_implied)


def merge_of_spellings(email: str, time: int, known: Known) -> Event | None:
    """The merge that makes an address and its lower case one person, unless they are one already.

    The spelling with capitals stays the person's id if it can, so a shop that uses no other sees no change.
    """
    lower = email.lower()
    if lower == email or known.person(email) != email or not _is_email(email):
        return None
    if (person := known.person(lower)) == lower:
        return Event("merge", time, user=lower, target=email)
    return None if person == email else Event("merge", time, user=email, target=lower)


def _after_plain_purchases(batch: Batch) -> list[int]:
    """The orders that may repeat purchases just before them, which must be learned first for that to show."""
    kinds = batch.rows["kind"]
    times = batch.rows["time"]
    is_order = kinds == Kind.ORDER_VERSION.value
    follows_other = is_order & ~np.append(True, is_order[:-1])
    return np.flatnonzero(follows_other & np.isin(times, times[kinds == Kind.PURCHASE.value])).tolist()


def with_capitals(batch: Batch) -> Array:
    """Each id that has an @ and a capital: the place of its event, and 0 for the user or 1 for the target."""
    found = np.empty((2 * len(batch), 2), np.int64)
    return found[: _find_capitals(batch.rows, batch.text, HAS_TARGET, found)]


@kernel
def _find_capitals(rows: Array, text: Array, has_target: Array, found: Array) -> int:
    count = 0
    for at in range(len(rows)):
        row = rows[at]
        for side in range(0 if row.kind == Kind.REQUEST.value else 1 + has_target[row.kind]):
            span = row.object if side else row.user
            has_at = has_capital = False
            for letter in text[span[0] : span[1]]:
                has_at |= letter == _AT
                has_capital |= _A <= letter <= _Z
            if has_at and has_capital:
                found[count, 0] = at
                found[count, 1] = side
                count += 1
    return count
