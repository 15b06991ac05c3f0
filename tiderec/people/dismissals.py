"""The items and accounts that a person has dismissed."""

from collections.abc import Iterator
from typing import Any

from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export, Note, rows_of
from tiderec.people.store import Facts, PersonalStore
from tiderec.schema.events import Event, format_time
from tiderec.state.dismissals import DISMISSAL


class Dismissed(PersonalStore):
    """A dismissed account keeps the key that it was named by. Whom that stands for is looked up when it is read."""

    row = DISMISSAL
    is_shared = True

    def get(self, person: str) -> Facts:
        return Facts(self.holdings.controls.dismissals.of(person).copy())

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        self.holdings.controls.dismissals.keep(person, ~is_leaving)

    def add(self, person: str, facts: Facts) -> None:
        self.holdings.controls.dismissals.extend(person, facts.rows)

    def forget_erased(self) -> None:
        self.holdings.controls.dismissals.forget_unused_items()

    def describe(self, person: str) -> dict[str, Any]:
        controls = self.holdings.controls
        held = controls.dismissals.of(person)
        latest = {}
        facts = held[["time", "item", "is_lifted"]].tolist()
        for (time, item, is_lifted), account in zip(facts, controls.accounts(held), strict=True):
            if item or account:
                latest[("item", controls.dismissals.items.name(item)) if item else ("target", account)] = (
                    time,
                    is_lifted,
                )
        described: dict[str, Any] = {"dismissed": []}
        for (time, is_lifted), (field, name) in sorted((when, what) for what, when in latest.items()):
            entries = described.setdefault("undismissed" if is_lifted else "dismissed", [])
            entries.append({"time": format_time(time), field: name})
        return described

    def export(self, clock: int) -> Export:
        dismissals = self.holdings.controls.dismissals
        events = [event for person in dismissals.everyone() for event in self._events(person)]
        yield from rows_of(events)
        yield Note(len(dismissals) - len(events), "{} dismissals of unknown accounts are left out, having no id.")

    def _events(self, person: str) -> Iterator[Event]:
        controls = self.holdings.controls
        held = controls.dismissals.of(person)
        users = self.ids_as_sent(person, held["via"])
        accounts = controls.accounts(held, as_sent=True)
        facts = held[["time", "item", "is_lifted"]].tolist()
        for user, (time, item, is_lifted), account in zip(users, facts, accounts, strict=True):
            if item or account:
                kind = "undismiss" if is_lifted else "dismiss"
                yield Event(kind, time, user=user, item=controls.dismissals.items.name(item) or None, target=account)
