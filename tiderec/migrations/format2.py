"""Format 2, of release 0.2. It did not keep the id that a fact came under, so all that it holds is a person's own."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.domains.purchases import Purchases
from tiderec.experiments.fatigue import count_ignored
from tiderec.experiments.ledger import Ledger, with_sights
from tiderec.experiments.record import CLICK, ITEM, LIST, SIGHT, Record, pack
from tiderec.experiments.tally import Bought, carrying, tally
from tiderec.migrations import format1
from tiderec.people.impressions import CarriedSums, Sights
from tiderec.people.people import Parcel, parcel_event
from tiderec.people.purchases import Orders, in_order_of_purchase
from tiderec.schema.arms import arm_of
from tiderec.schema.events import Event
from tiderec.state.columns import Column, ColumnStore
from tiderec.state.keys import as_spans, key_of, keys_of
from tiderec.state.manifest import recast
from tiderec.state.records import HEAD, LINE, STORED_LINE, ItemList, Parts, take_apart
from tiderec.state.responses.fatigue import WITHIN_VISIT
from tiderec.state.seen_ids import SeenIds
from tiderec.state.sign_ins import SignIns
from tiderec.state.timelines import ERASURE, MARK, SIGN_IN, SIGN_OUT

_HEAD = np.dtype(
    [
        *format1.FIRST_HEAD.descr,
        ("refund_time", "<i8"),
        ("lines", "<f4"),
        ("is_shared", "<i4"),
    ]
)
_MERGE = np.dtype([("guest", "<i4"), ("target", "<i4"), ("time", "<i8")])
_MOST_REPEATS = 100  # of a sight, that stand for how often its item was ignored

_Sales = tuple[int, int, int]  # purchases, money and unpriced purchases
_Line = tuple[int, float | None, float | None, float, str]  # time, quantity, price, weight and item


class _Period(msgspec.Struct, array_like=True):
    since: int
    arm: str
    shown: dict[str, int]  # each by slot
    clicks: dict[str, int]
    sales: dict[str, _Sales]


class _Impression(msgspec.Struct, array_like=True):
    time: int
    ignored: float
    spells: dict[str, tuple[int, int]]  # by slot: the first and last showing of a run with no long gap


class _Impressions(msgspec.Struct, array_like=True):
    periods: dict[int, _Period]  # by the trial's number
    impressions: dict[str, _Impression]
    clicks: list[tuple[int, str, str]]  # time, item and slot
    credits: dict[int, dict[str, tuple[str, int]]]  # by a purchase's time and item: the slot, and when shown


class _GuestsRecord(msgspec.Struct):
    """What one worker sent another after a merge."""

    store: str | None = None  # only a parcel of today's has this, and the next
    new_guest: int = 0
    purchases: list[_Line] = []
    refunds: list[_Line] = []
    summed: int = 0
    impressions: bytes | None = None


def upgrade_domain(domain: Domain) -> None:
    """The ranker had no embeddings, so the next refit learns the history again, as it would after a late catalogue."""
    if isinstance(domain, Purchases):
        shop = domain.shop
        shop.outdated.data["events"][0] = shop.history.written + shop.views.history.written


def settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A state that had the fixed default for fatigue now learns it."""
    return stored | {"impressions.fatigue": "learned"} if stored.get("impressions.fatigue") == 0.6 else stored


def record(stored: bytes) -> Parts:
    parts = take_apart(stored, format1.LINE, _HEAD)
    return parts._replace(head=recast(parts.head, HEAD), lines=format1.upgraded_lines(parts.lines))


def upgrade_sign_ins(columns: ColumnStore, sign_ins: SignIns) -> Array:
    """Makes marks of the merges and the erasures. Returns those of the merges."""

    def stored(name: str, dtype: np.dtype | type) -> Array:
        return Column(columns, name, dtype, (), 1).data

    count = stored("merges.count", np.int64).item(0)
    merges = stored("merges", _MERGE)[: count + 1]
    numbers = np.flatnonzero(merges["guest"])
    ends = stored("aliases.ends", np.int64)
    rows = np.stack([merges["guest"][numbers], merges["target"][numbers]], axis=1).ravel()
    spans = np.stack([ends[rows - 1], ends[rows]], axis=1).astype(np.int32)
    ids = sign_ins.enrol_all(stored("aliases.letters", np.uint8), spans)
    signed_in = _marks(SIGN_IN, ids[0::2], merges["time"][numbers])
    signed_in["target"] = ids[1::2]
    signed_in["number"] = numbers

    digests = stored("erasures.keys", np.int64)
    erased = sign_ins.enrol_digests(digests[1 : digests[0] + 1])
    times = Column(columns, "erasures.times", np.int64, (), len(erased) + 1).data[1 : len(erased) + 1]
    is_real = ~np.isin(erased, signed_in["id"])  # a guest was noted as erased once its follows had moved
    # The sign-out keeps an erasure from spreading to anyone whom an older merge, sent again, makes the id stand for.
    erasures = [_marks(kind, erased[is_real], times[is_real]) for kind in (SIGN_OUT, ERASURE)]
    sign_ins.load(np.concatenate([signed_in, *erasures]), count)
    return signed_in


def _marks(kind: int, ids: Array, times: Array) -> Array:
    marks = np.zeros(len(ids), MARK)
    marks["kind"] = kind
    marks["id"] = ids
    marks["time"] = times
    return marks


def is_totals(stored: bytes) -> bool:
    return "items" not in msgspec.json.decode(stored, type=dict[str, msgspec.Raw])


def is_impressions(stored: bytes) -> bool:
    return stored.startswith(b"[")


def impressions(stored: bytes, purchases: bytes | None, user: str, ledger: Ledger) -> bytes:
    """A user's impressions, given their shopper's record of the same commit."""
    lines = np.zeros(0, STORED_LINE)
    if purchases:
        parts = take_apart(purchases)
        lines = parts.lines[parts.head["older"].item() : parts.sizes[ItemList.PURCHASES]]
    return pack(_impressions(stored, lines, user, ledger))


def _impressions(stored: bytes, lines: Array, user: str, ledger: Ledger) -> Record:
    """The showings whose times are known become sights, and whatever else the sums hold is carried."""
    old = msgspec.json.decode(stored, type=_Impressions)
    rules = ledger.rules
    trial = old.periods.get(rules.trial) if rules.trial else None
    via = _shown_as(user, trial, ledger) if trial else 0
    sights = _sights(old, ledger, trial)
    if trial:
        sights["via"][sights["time"] == trial.since] = via
    names = [*old.impressions, *(item for _, item, _ in old.clicks)]
    names += [item for credits in old.credits.values() for item in credits]
    made = with_sights(Record(names=tuple(dict.fromkeys(names))), sights)

    bought = Bought(recast(lines, LINE), lines["item"].copy())
    wanted = tally(Record(), bought, rules)
    for table, period in zip(wanted.table, (old.periods.get(0), trial), strict=True):
        if period:
            table["time"] = period.since
            table["via"] = via if period is trial else 0
            for field, counts in (("shown", period.shown), ("clicks", period.clicks)):
                table[field][[rules.slots.index(slot) for slot in counts]] = list(counts.values())
            for slot, sales in period.sales.items():
                table[["purchases", "money", "unpriced"]][rules.slots.index(slot)] = sales
    made = carrying(made, bought, rules, wanted)
    counted = tally(made, bought, rules)
    return made._replace(sums=counted.sums, arms=((rules.trial, trial.arm),) if trial else (), earned=counted.earned)


def _shown_as(user: str, trial: _Period, ledger: Ledger) -> int:
    """The guest whose arm the user is in, or 0 if it is their own."""
    assert ledger.trial
    sign_ins = ledger.sign_ins
    name, shares = ledger.trial.name, ledger.trial.shares
    if arm_of(user, name, shares) == trial.arm:
        return 0
    person = sign_ins.id_of(user)
    guests = (
        guest
        for guest in sign_ins.guests_of(person)
        if arm_of(sign_ins.name(sign_ins.person_at(guest, trial.since)), name, shares) == trial.arm
        and sign_ins.owners(np.array([guest]), np.array([trial.since]))[0] == person
    )
    return next(guests, 0)


def _sights(old: _Impressions, ledger: Ledger, trial: _Period | None) -> Array:
    lists: dict[tuple[int, str], list[str]] = defaultdict(list)
    for item, seen in reversed(old.impressions.items()):
        showings = sorted({(time, slot) for slot, spell in seen.spells.items() for time in spell})
        for showing in showings + showings[-1:] * _missing_repeats(seen, showings):
            lists[showing].append(item)
    for credits in old.credits.values():
        for item, (slot, time) in credits.items():
            lists[time, slot] += [] if item in lists[time, slot] else [item]
    rows = []
    for (time, slot), items in lists.items():
        is_in_trial = trial and ledger.trial and time >= trial.since and ledger.trial.counts(time)
        number = ledger.rules.slots.index(slot)
        rows.append((time, 0, 0, ledger.rules.trial if is_in_trial else 0, number, LIST))
        rows += [(time, key_of(item.encode()), 0, 0, number, ITEM) for item in items]
    rows += [
        (time, key_of(item.encode()), 0, 0, ledger.rules.slots.index(slot), CLICK) for time, item, slot in old.clicks
    ]
    sights = np.array(rows, SIGHT)
    return sights[sights["time"].argsort(kind="stable")]


def _missing_repeats(seen: _Impression, showings: list[tuple[int, str]]) -> int:
    """How often an item's last showing must be repeated, for it to have been ignored as often as it was."""
    sights = np.array([(time, 1, 0, 0, 0, ITEM) for time, _ in showings], SIGHT)
    counted = count_ignored(sights, sights["item"][:0], sights["time"][:0])["count"].sum()
    return min(max(round((seen.ignored - counted) / WITHIN_VISIT), 0), _MOST_REPEATS)


class Handovers:
    """Guests' records that the workers of format 2 sent each other.

    Such a worker may have been killed after it sent one, and before it saved. Its successor then sends the same facts
    again, as parcels. So the guests whose records have been sent are noted.
    """

    def __init__(self, columns: ColumnStore) -> None:
        self._is_sent = columns.column("format2.handed-over", bool, length=1)  # by the id's number

    def note_sent(self, merges: Array, seen_ids: SeenIds) -> None:
        """Notes the guests of those merges whose records have come through the journal."""
        sent = seen_ids.has(keys_of(*as_spans([f"\0merge {number}" for number in merges["number"].tolist()])))
        self._note(merges["id"][sent])

    def _note(self, guests: Array) -> None:
        self._is_sent.reserve(guests.max(initial=0) + 1)
        self._is_sent.data[guests] = guests > 0

    def upgraded(self, event: Event, ledger: Ledger) -> Iterator[Event]:
        """A mark or a parcel as it is, unless it repeats an old record. Such a record becomes parcels."""
        old = msgspec.json.decode(event.record, type=_GuestsRecord) if event.record else None
        if old is None or (old.store and not self._is_sent.data[old.new_guest :][:1].any()):
            yield event
        elif not old.store:
            guest = ledger.sign_ins.id_of(event.target or "")
            self._note(np.array([guest]))
            yield from _parcels(old, guest, event.target or "", ledger)


def _parcels(old: _GuestsRecord, guest: int, name: str, ledger: Ledger) -> Iterator[Event]:
    purchases = _lines(old.purchases)
    orders = recast(np.concatenate([purchases, in_order_of_purchase(_lines(old.refunds))]), Orders.row)
    orders["summed"][: min(old.summed, 1)] = 1 + old.summed
    held = _impressions(old.impressions, purchases, name, ledger) if old.impressions else Record()
    carried = held.carried.copy()
    if not old.summed:  # its sales may have been out of date, and can all be read off its purchases
        carried[["purchases", "unpriced", "money"]] = 0
    for store, rows in ((Sights, held.sights), (CarriedSums, carried), (Orders, orders)):
        rows = rows.copy()
        rows["via"] = guest
        yield parcel_event(Parcel(store.__name__, rows.tobytes(), held.names), None)


def _lines(lines: list[_Line]) -> Array:
    keys = keys_of(*as_spans([line[-1] for line in lines])).tolist()
    return format1.upgraded_lines(
        np.array([(*line[:-1], key) for line, key in zip(lines, keys, strict=True)], format1.LINE)
    )
