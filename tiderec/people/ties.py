"""A person's follows, blocks, ratings, trust, tags, visits and searches.

Most have two people in them, and all are learned from as they arrive. So they move as events: the person is wiped
from those domains, and each event is applied again, to whoever now owns its ends. `state.tie_log` says what is kept
for that.
"""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export, Note, Rows, rows_of
from tiderec.domains.feedback import FeedbackDomain
from tiderec.domains.follows import Follows
from tiderec.people.store import Facts, PersonalStore
from tiderec.schema.batch import HAS_TARGET, Batch
from tiderec.schema.events import Event
from tiderec.state.keys import as_spans, is_stand_in, key_of, keys_of, stand_in
from tiderec.state.tie_log import IS_TIE

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


class Ties(PersonalStore):
    """A fact is the person's end of an event."""

    row = np.dtype([("time", "<i8"), ("via", "<i4"), ("event", "<i4")])  # the event's place among the texts
    is_shared = True

    @property
    def _domains(self) -> list[Follows | FeedbackDomain]:
        return [domain for domain in self.holdings.domains.values() if isinstance(domain, Follows | FeedbackDomain)]

    def may_hold_guests(self, person: str) -> bool:
        return bool(self.holdings.tie_log.is_logged(np.array([key_of(person.encode())]))[0])

    def _unlogged(self, person: str) -> tuple[list[Event], Array]:
        """What the domains hold of a person and the log does not, with the keys of the two ends of each."""
        if self.may_hold_guests(person):
            return [], np.zeros((0, 2), np.int64)
        events = [event for domain in self._domains for event in domain.events_of(person)]
        ends = _ends(events)
        is_new = ~self.holdings.tie_log.is_logged(ends.ravel()).reshape(-1, 2).any(axis=1)
        return [events[at] for at in np.flatnonzero(is_new)], ends[is_new]

    def get(self, person: str) -> Facts:
        log = self.holdings.tie_log
        key = key_of(person.encode())
        if not self.may_hold_guests(person) and not any(any(one.events_of(person)) for one in self._domains):
            return Facts(np.zeros(0, self.row))  # as for most guests, who need cost no pass through the log
        places = log.places_of(key)
        events, people = self._unlogged(person)
        events += log.events_at(places.tolist())
        numbers, sides = np.nonzero(np.concatenate([people, log.people_at(places)]) == key)
        sent_as = _ends(events)[numbers, sides]
        rows = np.zeros(len(numbers), self.row)
        rows["event"] = numbers
        rows["time"] = [events[number].time for number in numbers.tolist()]
        rows["via"] = self.holdings.sign_ins.ids(sent_as) * (sent_as != key)
        return Facts(rows, tuple(_encode(event).decode() for event in events))

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        log = self.holdings.tie_log
        key = key_of(person.encode())
        self.holdings.finish_refits()  # their inputs hold the person's rows
        log.blank(log.places_of(key))
        for domain in self._domains:
            domain.wipe(person)
        staying = facts.rows[~np.isin(facts.rows["event"], facts.rows["event"][is_leaving])]
        if not staying["via"].any():
            log.end(key)
        self._learn(_events(Facts(staying, facts.texts)))

    def add(self, person: str, facts: Facts) -> None:
        self._learn(_events(facts))

    def _learn(self, events: list[Event]) -> None:
        if events:
            self.holdings.learn_again(Batch.of(events))

    def forget_erased(self) -> None:
        self.holdings.tie_log.forget_unused_words()

    def describe(self, person: str) -> dict[str, Any]:
        return {name: value for domain in self._domains for name, value in domain.describe(person).items()}

    def export(self, clock: int) -> Export:
        log = self.holdings.tie_log
        for domain in self._domains:
            for part in domain.export(clock):
                yield self._without_logged(part) if log and isinstance(part, Rows) else part
        yield from rows_of(event for event in map(self._named, log.everything()) if event)
        nameless = sum(self._named(event) is None for event in log.everything())
        yield Note(nameless, "{} events that turn away from erased accounts are left out, having no id.")

    def _without_logged(self, rows: Rows) -> Rows:
        ends = [keys_of(*as_spans(rows.fields[name])) for name in ("user", "target") if name in rows.fields]
        is_kept = ~np.any([self.holdings.tie_log.is_logged(keys) for keys in ends], axis=0)
        fields = {
            name: values[is_kept] if isinstance(values, np.ndarray) else list(compress(values, is_kept))
            for name, values in rows.fields.items()
        }
        return Rows(rows.type, fields)

    def _named(self, event: Event) -> Event | None:
        """The event with its target's id, if that was erased and has come back. None if it has not."""
        if event.target and is_stand_in(event.target):
            event.target = self._name_of(_ends([event]).item(1))
            return event if event.target else None
        return event

    def _name_of(self, key: int) -> str:
        """An id's text, if it is held anywhere else."""
        sign_ins = self.holdings.sign_ins
        return self.holdings.controls.account_name(key) or sign_ins.name(sign_ins.ids(np.array([key])).item())

    # Arriving events. Each method takes them as they were sent, and as `SignIns.resolved` gave them.

    def first_from_guests(self, sent: Batch, resolved: Batch) -> Array:
        """The places at which people who are not logged first get a tie from a guest's id. Parts must begin there."""
        if not len(ties := np.flatnonzero(IS_TIE[sent.rows["kind"]])):
            return ties
        numbers, sides = np.nonzero(self._are_guests(sent[ties]))
        people, firsts = np.unique(_people(resolved[ties])[numbers, sides], return_index=True)
        return ties[numbers[firsts]][~self.holdings.tie_log.is_logged(people)]

    def _are_guests(self, ties: Batch) -> Array:
        """Returns, for each event, whether its user and its target are guests."""
        return self.holdings.sign_ins.are_guests(_people(ties).ravel()).reshape(-1, 2)

    def log(self, sent: Batch, resolved: Batch) -> None:
        """Logs those of a part's events that must be, before it is applied."""
        log = self.holdings.tie_log
        if IS_TIE[sent.rows["kind"][0]]:
            for field in compress(("user", "object"), self._are_guests(sent[:1])[0]):
                person = resolved.read(0, field)
                log.append(*self._unlogged(person))
                log.begin(key_of(person.encode()))
        if not log or not len(places := np.flatnonzero(IS_TIE[sent.rows["kind"]])):
            return
        people = _people(resolved[places])
        is_logged = log.is_logged(people.ravel()).reshape(-1, 2).any(axis=1)
        events = sent[places[is_logged]].events()
        for event, is_erased in zip(events, self.holdings.sign_ins.would_revive(sent[places[is_logged]]), strict=True):
            if is_erased and not self._name_of(key := _ends([event]).item(1)):
                event.target = stand_in(key)
        log.append(events, people[is_logged])


def _events(facts: Facts) -> list[Event]:
    """In order of time, and otherwise in the order in which they were found."""
    events: Iterator[Event] = (_decode(facts.texts[number]) for number in np.unique(facts.rows["event"]).tolist())
    return sorted(events, key=lambda event: event.time)


def _ends(events: list[Event]) -> Array:
    """The keys of each event's user and target."""
    return keys_of(*as_spans([name or "" for event in events for name in (event.user, event.target)])).reshape(-1, 2)


def _people(batch: Batch) -> Array:
    rows = batch.rows
    spans = np.stack([rows["user"], rows["object"] * HAS_TARGET[rows["kind"], None]], axis=1)
    return keys_of(batch.text, spans.reshape(-1, 2)).reshape(-1, 2)
