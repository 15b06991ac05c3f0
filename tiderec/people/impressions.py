"""What a person has been shown and has clicked."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export, Note, rows_of
from tiderec.experiments.ledger import with_sights
from tiderec.experiments.record import (
    CLICK,
    DEFAULT_SLOT,
    ITEM,
    LIST,
    MONEY_UNITS,
    SIGHT,
    SUM,
    UNCREDITED,
    Record,
    in_order,
)
from tiderec.experiments.tally import tally
from tiderec.people.purchases import places_by_user
from tiderec.people.store import Facts, ShopStore, count_equal, fact_hashes
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event, format_time
from tiderec.schema.kinds import Kind
from tiderec.schema.times import END_MS
from tiderec.state.keys import keys_of


class _InLedger(ShopStore):
    is_shared = False

    def _record(self, person: str) -> Record:
        return self.holdings.ledger.find(person) or Record()


class Sights(_InLedger):
    row = SIGHT

    def get(self, person: str) -> Facts:
        record = self._record(person)
        return Facts(record.sights, record.names)

    def alone(self, facts: Facts) -> Facts:
        return Facts(facts.rows, with_sights(Record(names=facts.texts), facts.rows).names)

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        if is_leaving.any():
            self.holdings.ledger.replace(person, with_sights(self._record(person), facts.rows[~is_leaving]))

    def add(self, person: str, facts: Facts) -> None:
        record = self._record(person)
        record = record._replace(names=tuple(dict.fromkeys(record.names + facts.texts)))
        self.holdings.ledger.replace(person, with_sights(record, in_order(record.sights, [facts.rows.tobytes()])))

    def describe(self, person: str) -> dict[str, Any]:
        ledger = self.holdings.ledger
        if (record := ledger.find(person)) is None or not (len(record.sights) or len(record.carried)):
            return {}
        slots = ledger.rules.slots
        names = ledger.item_names(record, record.sights["item"])
        ignored = dict(ledger.ignored(person, record)[["item", "count"]].tolist())
        shown: dict[tuple[str, str], dict[str, Any]] = {}
        last_slots: dict[str, str] = {}  # by item
        clicks = []
        sights = record.sights[["time", "item", "slot", "kind"]].tolist()
        for name, (time, key, number, kind) in zip(names, sights, strict=True):
            slot = slots[number] or last_slots.get(name, slots[DEFAULT_SLOT])
            if kind == ITEM:
                entry = shown.setdefault((name, slot), {"item": name, "slot": slot, "first": format_time(time)})
                entry |= {"last": format_time(time), "ignored": round(max(ignored[key], 0.0), 3)}
                last_slots[name] = slot
            elif kind == CLICK:
                clicks.append({"time": format_time(time), "item": name, "slot": slot})
        bought = ledger.bought(person)
        credits = zip(bought.lines["time"].tolist(), tally(record, bought, ledger.rules).credits.tolist(), strict=True)
        credited = [
            {"time": format_time(time), "item": names[at], "slot": slots[record.sights["slot"][at]]}
            for time, at in credits
            if at >= 0
        ]
        return {"shown": list(shown.values()), "clicks": clicks, "credited": credited}

    def export(self, clock: int) -> Export:
        ledger = self.holdings.ledger
        yield from rows_of(event for person, record in ledger.everyone() for event in self._events(person, record))
        if ledger.trial:
            sums = (record.sums[record.sums["trial"] == ledger.trial.number] for _, record in ledger.everyone())
            if (start := min((some["time"].min(initial=END_MS) for some in sums), default=END_MS)) < END_MS:
                setting = f"experiment.start={format_time(int(start))}"
                yield Note(1, f"For the experiment to count as it has, replay with --set {setting}")

    def _events(self, person: str, record: Record) -> Iterator[Event]:
        ledger = self.holdings.ledger
        sights = record.sights
        names = ledger.item_names(record, sights["item"])
        users = self.ids_as_sent(person, sights["via"])
        starts = np.flatnonzero(sights["kind"] != ITEM).tolist()
        for start, stop in zip(starts, [*starts[1:], len(sights)], strict=False):
            time, slot, kind = sights[["time", "slot", "kind"]].item(start)
            event = Event("click" if kind == CLICK else "shown", time, user=users[start])
            event.slot = ledger.rules.slots[slot] or None
            if kind == CLICK:
                event.item = names[start]
            else:
                event.items = list(dict.fromkeys(names[start + 1 : stop]))
            yield event

    def count_held(self, events: Batch) -> Array:
        counts = np.zeros(len(events), np.int64)
        kinds = events.rows["kind"]
        is_seen = (kinds == Kind.SHOWN.value) | (kinds == Kind.CLICK.value)
        for person, places in places_by_user(events, is_seen & self.holdings.ledger.is_used):
            sights = self._record(person).sights
            sights = sights[(sights["kind"] == LIST) | (sights["kind"] == CLICK)]
            asked = fact_hashes(0, events.rows["time"][places], keys_of(events.text, events.rows["object"][places]))
            counts[places] = count_equal(fact_hashes(0, sights["time"], sights["item"]), asked)
        return counts


class CarriedSums(_InLedger):
    """What lists, clicks and purchases had added before they ceased to be kept. It goes with the first list."""

    row = SUM

    def get(self, person: str) -> Facts:
        return Facts(self._record(person).carried)

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        if is_leaving.any():
            self.holdings.ledger.replace(person, self._record(person)._replace(carried=facts.rows[~is_leaving]))

    def add(self, person: str, facts: Facts) -> None:
        record = self._record(person)
        self.holdings.ledger.replace(person, record._replace(carried=np.concatenate([record.carried, facts.rows])))

    def describe(self, person: str) -> dict[str, Any]:
        ledger = self.holdings.ledger
        if (record := ledger.find(person)) is None or not (len(record.sights) or len(record.carried)):
            return {}
        record = ledger.with_sums(person, record)
        counted = []
        names = {trial.number: trial.name for trial, _ in ledger.trials_of(record) if trial}
        for trial in np.unique(record.sums["trial"]).tolist():
            where = {"experiment": names.get(trial), "arm": record.arm_in(trial) or None}
            counted.append(where | self._describe_sums(record.sums[record.sums["trial"] == trial]))
        return {"counted": counted}

    def _describe_sums(self, sums: Array) -> dict[str, Any]:
        def by_slot(field: str, is_listed: Array, unit: int = 1) -> dict[str, Any]:
            slots = self.holdings.ledger.rules.slots
            pairs = sums[["slot", field]][is_listed].tolist()
            return dict(sorted((slots[slot], value if unit == 1 else value / unit) for slot, value in pairs))

        return {
            "since": format_time(sums["time"].item(0)),
            "shown": by_slot("shown", sums["shown"] > 0),
            "clicks": by_slot("clicks", sums["clicks"] > 0),
            "purchases": sums["purchases"].sum().item(),
            "revenue": sums["money"].sum().item() / MONEY_UNITS,
            "credited_revenue": by_slot("money", (sums["purchases"] > 0) & (sums["slot"] != UNCREDITED), MONEY_UNITS),
        }

    def export(self, clock: int) -> Export:
        ledger = self.holdings.ledger
        records = ((person, record.carried) for person, record in ledger.everyone() if len(record.carried))
        yield from rows_of(event for person, carried in records for event in self._empty_lists(person, carried))
        shown = clicks = 0
        for _, record in ledger.everyone():
            ever = record.carried[record.carried["trial"] == 0]
            shown += ever["shown"].sum()
            clicks += ever["clicks"].sum()
        yield Note(shown, "{} old shown lists are summed up, and given as empty lists at the time of the user's first.")
        yield Note(clicks, "{} old clicks are no longer kept one by one, and are only views.")

    def _empty_lists(self, person: str, carried: Array) -> Iterator[Event]:
        """Those of the trial are among those of all time, and come at the trial's first."""
        rules = self.holdings.ledger.rules
        in_trial = carried[(carried["trial"] == rules.trial) & (carried["trial"] > 0)]
        spare = np.bincount(in_trial["slot"], in_trial["shown"], len(rules.slots)).astype(int).tolist()
        for sums in (in_trial, carried[carried["trial"] == 0]):
            users = self.ids_as_sent(person, sums["via"])
            for user, (time, trial, slot, count) in zip(
                users, sums[["time", "trial", "slot", "shown"]].tolist(), strict=True
            ):
                given = 0 if trial else min(spare[slot], count)
                spare[slot] -= given
                for _ in range(count - given):
                    yield Event("shown", time, user=user, items=[], slot=rules.slots[slot])
