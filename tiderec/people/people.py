"""Keeps every fact with the person whom it belongs to.

A sign-in, a sign-out and an erasure each only leave a mark in a timeline. Then one rule follows them all: the people
whom the mark may concern give up the facts that are no longer theirs, and each of those goes to its owner, if any.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export, in_parts, rows_of
from tiderec.people import STORES
from tiderec.people.store import Facts, Holdings, PersonalStore
from tiderec.schema.batch import Batch
from tiderec.schema.events import DAY_MS, Event, format_time
from tiderec.state.timelines import END_OF_TIME, ERASURE, NOBODY, SIGN_IN, SIGN_OUT

_MARKS = {"merge": SIGN_IN, "sign_out": SIGN_OUT, "erase": ERASURE}
_FACTS_A_PARCEL = 4096
_TEXT_BYTES_A_PARCEL = 2**18  # so that a parcel fits in one message


class Parcel(msgspec.Struct):
    """Facts on their way to another worker. They travel in a `merge` event, which is the only one with a `record`."""

    store: str
    rows: bytes
    texts: tuple[str, ...] = ()
    new_guest: int = 0  # the id that they come from, if they do because it has signed in for the first time


class Workers(msgspec.Struct):
    """How an engine stands to the others in its cluster."""

    owns: Callable[[str], bool]
    send: Callable[[Event], None] | None  # to every worker, through the journal; None where there is no cluster


@dataclass
class Outcome:
    """Who has been touched by a mark."""

    gained: dict[str, set[type[PersonalStore]]] = field(default_factory=dict)  # people, with the stores
    lost: dict[str, set[type[PersonalStore]]] = field(default_factory=dict)
    erased: dict[str, int] = field(default_factory=dict)  # each id of an erased person, with the time
    new_guest: int = 0  # the id that has signed in, if it never had before


class People:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self._sign_ins = holdings.sign_ins

    def stores(self) -> list[PersonalStore]:
        domains = self._holdings.domains
        return [store(self._holdings) for store in STORES if store.family is None or store.family in domains]

    # Marks

    def note_if_idle(self, event: Event) -> bool:
        """Takes in a sign-in that changes nothing, since it repeats the one in force. False for any other mark."""
        if event.type != "merge" or event.record is not None:
            return False
        sign_ins = self._sign_ins
        guest = sign_ins.id_of(event.user or "")
        target = sign_ins.id_of(event.target or "")
        if not guest or not target:
            return False
        if sign_ins.has_mark(guest, SIGN_IN, event.time, target):
            return True
        if sign_ins.signed_in_as(guest, event.time) != target:
            return False
        sign_ins.count_event()
        return sign_ins.add_mark(guest, SIGN_IN, event.time, target)

    def obey(self, event: Event, latest: int, workers: Workers) -> Outcome:
        """Applies a mark. Baskets must be closed. `latest` is the time of the latest thing that anyone has done."""
        outcome = Outcome()
        if event.record is not None:
            self._receive(msgspec.json.decode(event.record, type=Parcel), workers, outcome)
            return outcome
        sign_ins = self._sign_ins
        kind = _MARKS[event.type]
        guest = sign_ins.enrol(event.user or "")
        target = sign_ins.enrol(event.target or "") if kind == SIGN_IN else 0
        holders = self._holders(guest, event.time)
        if kind == SIGN_IN and len(holders) == 1:
            outcome.new_guest = guest
        sign_ins.count_event()
        sign_ins.add_mark(guest, kind, event.time, target)
        if len(sign_ins.marks(target)):
            holders |= self._holders(target, event.time)

        erased = self._spread_erasures(holders, event.time, asked=guest if kind == ERASURE else 0)
        if kind == SIGN_IN and sign_ins.owners(np.array([guest]), np.array([event.time - 1]))[0] == NOBODY:
            erased.setdefault(guest, event.time)
        if erased:
            self._holdings.finish_refits()  # their inputs hold the person too
        named = {guest, target, *erased}
        for person, time in erased.items():
            ids = [person, *sign_ins.guests_of(person, until=time)]
            named.update(ids)
            outcome.erased |= dict.fromkeys(filter(None, map(sign_ins.name, ids)), time)
        for store in self.stores() if erased else ():
            store.forget_ids(list(outcome.erased))
        for holder in holders:
            strays_after = max(latest, erased[holder]) + DAY_MS if holder in erased else None
            self._settle(holder, strays_after, workers, outcome)
        for store in self.stores() if erased else ():
            store.forget_erased()
        if erased or not sign_ins.has_signed_in(event.user or ""):
            sign_ins.doubt(sorted(named - {0}))
            if workers.send is None:  # a worker waits: see `Replica`
                sign_ins.forget_spent(sign_ins.count)
        return outcome

    def _holders(self, guest: int, time: int) -> dict[int, None]:
        """The ids that may hold what this one did around a time: itself, and whoever it signed in as then."""
        sign_ins = self._sign_ins
        found = {guest: None}
        pending = sign_ins.targets(guest, near=time)
        while pending:
            if (holder := pending.pop()) not in found:
                found[holder] = None
                pending += sign_ins.targets(holder)
        return found

    def _spread_erasures(self, holders: dict[int, None], since: int, asked: int) -> dict[int, int]:
        """Extends each id's erasure to the person whom it stood for then, which a late mark may change."""
        sign_ins = self._sign_ins
        erased = {}
        for holder in list(holders):
            for time in sign_ins.erasure_times(holder, since):
                person = sign_ins.person_at(holder, time)
                is_new = sign_ins.add_mark(person, ERASURE, time)
                direct = sign_ins.sign_ins_as(person)["id"]
                for guest in sign_ins.guests_of(person, until=time):
                    if guest not in direct or len(sign_ins.sign_ins_as(guest)):  # its sign-in ends by way of another
                        holders |= self._holders(guest, time)
                if is_new or (holder, time) == (asked, since):
                    erased[person] = time
                    holders |= self._holders(person, time)
        return erased

    # Moving facts

    def _settle(self, holder: int, strays_after: int | None, workers: Workers, outcome: Outcome) -> None:
        """Has one id give up the facts that are not its own.

        `strays_after` is given for an id that is being erased. Facts from after that time are wrongly dated, and go.
        """
        sign_ins = self._sign_ins
        if not (name := sign_ins.name(holder)):
            return
        is_erased = strays_after is not None
        is_ours = workers.owns(name)
        for store in self.stores():
            if not (store.is_shared or is_ours) or not (len(sign_ins.marks(holder)) or store.may_hold_guests(name)):
                continue
            facts = store.get(name)
            if not len(facts.rows) and not is_erased:
                continue
            rows = facts.rows.copy()
            rows["via"][rows["via"] == 0] = holder
            owners = sign_ins.owners(rows["via"], rows["time"], erases_ties=is_erased)
            owners[rows["time"] > (strays_after or END_OF_TIME)] = NOBODY
            is_leaving = owners != holder
            if not is_leaving.any() and not is_erased:
                continue
            store.remove(name, facts, is_leaving, is_erased or NOBODY in owners)
            outcome.lost.setdefault(name, set()).add(type(store))
            moving = Facts(rows[is_leaving & (owners != NOBODY)], facts.texts)
            if store.is_shared or workers.send is None:
                self._deal(store, moving, owners[is_leaving & (owners != NOBODY)], workers, outcome)
            else:
                self._post(store, holder, moving, workers.send, outcome)

    def _deal(self, store: PersonalStore, facts: Facts, owners: Array, workers: Workers, outcome: Outcome) -> None:
        """Gives facts to their owners."""
        for owner in np.unique(owners).tolist():
            if (name := self._sign_ins.name(owner)) and (store.is_shared or workers.owns(name)):
                rows = facts.rows[owners == owner]
                rows["via"][rows["via"] == owner] = 0
                store.add(name, Facts(rows, facts.texts))
                outcome.gained.setdefault(name, set()).add(type(store))

    def _post(
        self, store: PersonalStore, holder: int, facts: Facts, send: Callable[[Event], None], outcome: Outcome
    ) -> None:
        """Sends facts to every worker in parcels.

        Every worker would give a parcel the same id, so it counts once however often it is sent.
        """
        longest = max((len(text.encode()) for text in facts.texts), default=1)
        for number, rows in enumerate(in_parts(facts.rows, min(_FACTS_A_PARCEL, _TEXT_BYTES_A_PARCEL // longest))):
            rows, texts = store.alone(Facts(rows, facts.texts))
            parcel = Parcel(type(store).__name__, rows.tobytes(), texts, holder * (holder == outcome.new_guest))
            name = f"\0parcel {self._sign_ins.count} {holder} {parcel.store} {number}"
            send(parcel_event(parcel, name))

    def _receive(self, parcel: Parcel, workers: Workers, outcome: Outcome) -> None:
        """Takes in a parcel.

        The facts go to whoever owns them by now, so marks that came while they were on their way count too.
        """
        for store in self.stores():
            if type(store).__name__ == parcel.store:
                rows = np.frombuffer(parcel.rows, store.row)
                owners = self._sign_ins.owners(rows["via"], rows["time"], erases_ties=True)
                self._deal(store, Facts(rows, parcel.texts), owners, workers, outcome)

    # Questions

    def describe(self, user: str) -> dict[str, Any]:
        """Everything held about a user, or about the person whom their id stands for."""
        person = self._sign_ins.resolve(user)
        held: dict[str, Any] = {"user": person, "purchases": 0, "following": []} | self._describe_ids(person)
        for store in self.stores():
            held |= store.describe(person)
        return held

    def _describe_ids(self, person: str) -> dict[str, Any]:
        sign_ins = self._sign_ins
        number = sign_ins.id_of(person)
        guests = sign_ins.guests_of(number)
        if not guests:
            return {}
        marks = np.concatenate([sign_ins.marks(guest) for guest in guests])
        marks = marks[marks["kind"] == SIGN_IN]
        marks = marks[sign_ins.owners(marks["target"], marks["time"]) == number]
        present = [guest for guest in guests if sign_ins.person_at(guest, END_OF_TIME) == number]
        described = {
            "merged": sorted(filter(None, map(sign_ins.name, present))),
            "sign_ins": [
                {"time": format_time(time), "user": guest}
                for time, guest in sorted(
                    (time, sign_ins.name(guest)) for time, guest in marks[["time", "id"]].tolist()
                )
            ],
        }
        return {name: values for name, values in described.items() if values}

    def export(self, clock: int) -> Export:
        """The marks come first, since a fact that is held has outlasted any erasure of the same time."""
        name = self._sign_ins.name_or_digest
        types = {kind: name for name, kind in _MARKS.items()}
        for kind in (SIGN_OUT, SIGN_IN, ERASURE):
            marks = self._sign_ins.all_marks(kind)[["time", "id", "target"]].tolist()
            yield from rows_of(
                Event(types[kind], time, user=name(guest), target=name(target) if target else None)
                for time, guest, target in marks
            )
        for store in self.stores():
            yield from store.export(clock)

    def count_held(self, events: Batch) -> Array:
        """For each event, how many like it are held for its owner."""
        resolved, _ = self._sign_ins.resolved(events)
        return sum((store.count_held(resolved) for store in self.stores()), np.zeros(len(events), np.int64))


def parcel_event(parcel: Parcel, name: str | None) -> Event:
    return Event("merge", 0, name, user="\0", target="\0", record=msgspec.json.encode(parcel).decode())
