"""The records of what a state's users have been shown, and their totals.

A record is saved and moves between workers as the user's purchases do. Totals follow from the records alone, so they
are exact whenever those are. An event only joins its user's pending sights; their sums are brought up to date
before a report or a commit.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.experiments.fatigue import count_ignored
from tiderec.experiments.record import CLICK, LIST, OTHER_SLOTS, Record, in_order, pack, unpack
from tiderec.experiments.sights import Seen, Sighted, read_sights
from tiderec.experiments.tally import Bought, Rules, carrying, join_trials, tally, within
from tiderec.experiments.totals import Totals
from tiderec.experiments.trial import Trial, Trials
from tiderec.schema.arms import arm_of
from tiderec.schema.batch import Batch
from tiderec.schema.configuration import arms
from tiderec.schema.report import ALL_TIME, Period
from tiderec.schema.settings import Settings
from tiderec.schema.times import END_MS
from tiderec.state.checksums import add_crc, verify_crc
from tiderec.state.keys import as_spans, key_of, keys_of
from tiderec.state.responses.fatigue import FREE_SHOWINGS, faded
from tiderec.state.shop import Shop
from tiderec.state.sign_ins import SignIns
from tiderec.state.store import IMPRESSIONS, LOCAL, SHARED, Changes, Source
from tiderec.state.variants import variants_of

MAX_SLOTS = 100
MAX_SIGHTS = 4096  # that a user keeps, besides those that purchases are credited to
SHARED_KEY = SHARED + b"impressions"
TOTALS_KEY = LOCAL + b"impression-totals"  # a worker keeps none, since its users change

_RECORDS_A_STEP = 2000
_BRIEFS = 4096  # that are remembered
_BYTES_A_USER = 600  # in memory, besides their sights
_encode = msgspec.json.Encoder().encode


class Shared(Trials):
    """What every worker holds."""

    slots: list[str] = msgspec.field(default_factory=list)
    latest: int = 0  # the time of the latest event


class _Brief(NamedTuple):
    """What a list needs of a record."""

    arm: str = ""  # in which the user counts, which may be a guest's
    ignored: tuple[tuple[str, int, float], ...] = ()  # each item that may have to sink, as in `fatigue.IGNORED`


class Ledger:
    shop: Shop  # set by its domain, before the first event

    def __init__(self, source: Source, settings: Settings, sign_ins: SignIns) -> None:
        self._source = source
        self.sign_ins = sign_ins
        self._credit_days = settings.impressions.credit_days
        self._fatigues = {arm: one.impressions.fatigue for arm, one in ({None: settings} | arms(settings)).items()}
        self._shared = msgspec.json.decode(source.get(SHARED_KEY) or b"{}", type=Shared)
        self._shared.follow(settings, self._shared.latest)
        self.trials: Trials = self._shared
        self.trial = self._shared.trial
        self._make_rules()
        self._pending: dict[str, list[Seen]] = {}  # of the users whose sums are out of date
        self._changed: dict[str, Record | None] = {}
        self._briefs: dict[int, _Brief] = {}  # by the user's key
        self._totals: Totals | None = None
        if stored := source.get(TOTALS_KEY):
            self._totals = msgspec.json.decode(stored, type=Totals)
        elif not self.is_used:
            self._totals = Totals()
        self.bytes_used = 0

    def _make_rules(self) -> None:
        slots = self._shared.slots
        self.rules = Rules(slots, self.trial, self._credit_days)
        self._finished = {one.number: (one, Rules(slots, one, self._credit_days)) for one in self._shared.finished}

    def trials_of(self, record: Record) -> list[tuple[Trial | None, Rules]]:
        """The latest trial, and each finished one that the user was in."""
        numbers = {*record.sights["trial"].tolist(), *record.carried["trial"].tolist()} if self._finished else ()
        return [(self.trial, self.rules), *(self._finished[one] for one in sorted(numbers) if one in self._finished)]

    @property
    def is_used(self) -> bool:
        """Whether any list has been shown. Until then, the ledger costs nothing."""
        return bool(self._shared.slots)

    @property
    def is_testing(self) -> bool:
        return self.trial is not None and self.trial.is_running

    # Reading

    def find(self, user: str) -> Record | None:
        """A user's record with all their sights. Its sums may be out of date."""
        return self._with_pending(self._settled(user), self._pending.get(user))

    def _settled(self, user: str) -> Record | None:
        if user in self._changed or not self.is_used:
            return self._changed.get(user)
        stored = self._source.get(key := IMPRESSIONS + user.encode())
        return unpack(verify_crc(key, stored)) if stored else None

    def _with_pending(self, record: Record | None, pending: list[Seen] | None) -> Record | None:
        if not pending:
            return record
        record = record or Record()
        names = record.names
        if new_names := [name for seen in pending for name in seen.names]:
            names = tuple(dict.fromkeys([*names, *new_names]))
        return record._replace(sights=in_order(record.sights, [seen.sights for seen in pending]), names=names)

    def bought(self, user: str) -> Bought:
        """The purchases that are kept one by one. What older ones added is carried."""
        lines = self.shop.cache.recent_lines(user)
        catalogue = self.shop.catalogue
        as_products = self._as_products if catalogue.groups.index.size > 1 else None
        return Bought(lines, catalogue.vocabulary.keys.take(variants_of(lines)), as_products)

    def _as_products(self, keys: Array) -> Array:
        catalogue = self.shop.catalogue
        products = catalogue.product.data[catalogue.vocabulary.index.find(keys)]
        return np.where(products > 0, catalogue.vocabulary.keys[products], keys)

    def with_sums(self, user: str, record: Record) -> Record:
        """The record with its sums up to date."""
        return self._summed(user, record, self.bought(user))

    def _summed(self, user: str, record: Record, bought: Bought) -> Record:
        """In each trial, the user is in the arm that showed them their first list."""
        sums = []
        arms = []
        for trial, rules in self.trials_of(record):
            counted = tally(record, bought, rules)
            sums.append(counted.sums)
            if trial and len(counted.sums):
                time, via, number, *_ = counted.sums.item(-1)
                shown_as = self.sign_ins.name(self.sign_ins.person_at(via, time)) if via else user
                arms += [(number, arm_of(shown_as or user, trial.name, trial.shares))] if number else []
        return Record(record.sights, record.carried, record.names, join_trials(sums), tuple(arms), counted.earned)

    def _shortened(self, record: Record, bought: Bought, short: Record, rest: Bought) -> Record:
        """The short record, carrying what it and the rest of the purchases lack of the whole one's sums."""
        each = [carrying(short, rest, rules, tally(record, bought, rules)) for _, rules in self.trials_of(record)]
        return short._replace(carried=join_trials([one.carried for one in each]))

    def item_names(self, record: Record, keys: Array) -> list[str]:
        vocabulary = self.shop.catalogue.vocabulary
        others = dict(zip(keys_of(*as_spans(record.names)).tolist(), record.names, strict=True)) if record.names else {}
        known = vocabulary.names(vocabulary.index.find(keys).tolist())
        return [name or others.get(key, "") for name, key in zip(known, keys.tolist(), strict=True)]

    def ignored(self, user: str, record: Record) -> Array:
        """How often the user has passed over each item. A view, cart or purchase chooses an item, as a click does."""
        key = key_of(user.encode())
        shop = self.shop
        lines = shop.cache.recent_lines(user)
        first_sight = record.sights["time"].item(0) if len(record.sights) else 0
        chosen = [lines[lines["time"].searchsorted(first_sight) :]]  # what was chosen earlier does not count
        if shop.views.history.written:
            chosen.append(shop.views.history.of_user(key))
        if shop.history.arrays.counts["carts"].item(0):
            others = shop.history.of_user(key)
            chosen.append(others.compress(others["quantity"] == 0))
        items = shop.catalogue.vocabulary.keys.take(np.concatenate([*map(variants_of, chosen)]))
        return count_ignored(record.sights, items, np.concatenate([some["time"] for some in chosen]))

    def arm(self, user: str) -> str | None:
        if not user or not self.trial or not self.trial.is_running:
            return None
        return self._brief(user).arm or arm_of(user, self.trial.name, self.trial.shares)

    def fatigue(self, arm: str | None) -> float:
        """What each showing that is ignored, beyond the free ones, does to an item's odds."""
        factor = self._fatigues[arm]
        return self.shop.responses.fatigue if factor == "learned" else factor

    def excess_showings(self, user: str, time: int) -> dict[str, float]:
        """By item: how many showings beyond the free ones the user has ignored."""
        excess = {}
        for item, then, count in self._brief(user).ignored:
            if (ignored := faded(count, time - then)) > FREE_SHOWINGS:
                excess[item] = ignored - FREE_SHOWINGS
        return excess

    def _brief(self, user: str) -> _Brief:
        if not self.is_used:
            return _Brief()
        if (brief := self._briefs.get(key := key_of(user.encode()))) is None:
            if len(self._briefs) >= _BRIEFS:
                self._briefs.clear()
            brief = self._briefs[key] = self._make_brief(user)
        return brief

    def _make_brief(self, user: str) -> _Brief:
        if (record := self.find(user)) is None:
            return _Brief()
        ignored = self.ignored(user, record)
        ignored = ignored.compress(ignored["count"] > FREE_SHOWINGS)
        names = self.item_names(record, ignored["item"])
        if self.is_testing and user in self._pending:
            record = self.with_sums(user, record)
        sinking = zip(names, ignored["time"].tolist(), ignored["count"].tolist(), strict=True)
        return _Brief(record.arm_in(self.rules.trial), tuple(sinking))

    # Events

    def read(self, batch: Batch, remote: Array) -> Sighted:
        """Prepares a batch's lists and clicks for `add`."""
        self._shared.latest = int(batch.rows["time"].max(initial=self._shared.latest, where=~batch.rows["is_routed"]))
        return read_sights(batch, remote, self.shop.catalogue.vocabulary.index, self.slot_number, self._trial_at)

    def knows_slot(self, name: str) -> bool:
        """Whether the slot has its number already."""
        return name in self._shared.slots or len(self._shared.slots) == MAX_SLOTS

    def slot_number(self, name: str) -> int:
        slots = self._shared.slots
        if name not in slots:
            if len(slots) == MAX_SLOTS:
                return OTHER_SLOTS
            slots.append(name)
            self._make_rules()
        return self.rules.slots.index(name)

    def _trial_at(self, time: int) -> int:
        return self.trial.number if self.trial and self.trial.counts(time) else 0

    def add(self, events: Iterable[Seen]) -> None:
        for seen in events:
            self._pending.setdefault(seen.user, []).append(seen)
            self.bytes_used += _BYTES_A_USER + len(seen.sights)

    def note_buyers(self, users: Iterable[str]) -> None:
        """Notes that these users' purchases have changed, and so may their sums."""
        for user in users:
            self._pending.setdefault(user, [])

    def note_buyer(self, user: str) -> None:
        """Notes that a user has gained or lost purchases by a sign-in or an erasure."""
        self.note_buyers([user])
        self._briefs.pop(key_of(user.encode()), None)

    def note_active(self, keys: Array) -> None:
        """Notes that the users with these keys have done something, which their lists must show."""
        for key in self._briefs.keys() & keys.tolist() if self._briefs else ():
            del self._briefs[key]

    def carry_purchases(self, user: str, count: int) -> None:
        """Call it just before so many of the user's oldest purchases are summed up, and lose their prices."""
        if record := self.find(user):
            bought = self.bought(user)
            rest = bought.part(slice(count, None))
            self.replace(user, self._shortened(record, bought, record, rest))

    def replace(self, user: str, record: Record) -> None:
        """Gives a user these sights, carried sums and names in place of theirs."""
        before = self._settled(user) or Record()
        self._changed[user] = record._replace(sums=before.sums, arms=before.arms, earned=before.earned)
        self._pending[user] = []
        self._briefs.pop(key_of(user.encode()), None)

    # Totals

    def _settle_all(self) -> None:
        """Brings every user's sums, and so the totals, up to date."""
        for user, pending in self._pending.items():
            before = self._settled(user)
            if (record := self._with_pending(before, pending)) is None:
                continue
            if len(record.sights) > MAX_SIGHTS:
                record = self._trimmed(user, record)
            record = self.with_sums(user, record)
            if self._totals and before:
                self._totals.count(before, self.rules.slots, -1)
            if self._totals:
                self._totals.count(record, self.rules.slots)
            if user not in self._changed:
                self.bytes_used += _BYTES_A_USER + record.sights.nbytes
            self._changed[user] = record if len(record.sights) or len(record.carried) else None
        self._pending = {}

    def _trimmed(self, user: str, record: Record) -> Record:
        """The record without its oldest sights. One that a purchase is credited to stays, so that a refund finds it."""
        sights = record.sights
        bought = self.bought(user)
        whole = tally(record, bought, self.rules)
        firsts = np.maximum.accumulate(np.arange(len(sights)) * np.isin(sights["kind"], (LIST, CLICK)))
        credited = whole.credits[whole.credits >= 0]
        is_kept = firsts >= len(sights) - MAX_SIGHTS
        is_kept[credited] = is_kept[firsts[credited]] = True
        self._briefs.pop(key_of(user.encode()), None)
        return self._shortened(record, bought, with_sights(record, sights[is_kept]), bought)

    def everyone(self) -> Iterator[tuple[str, Record]]:
        self._settle_all()
        for key, stored in self._source.scan(IMPRESSIONS):
            if (user := key[len(IMPRESSIONS) :].decode()) not in self._changed:
                yield user, unpack(verify_crc(key, stored))
        yield from ((user, record) for user, record in self._changed.items() if record)

    def recount(self) -> Iterator[None]:
        """Works the totals out from the records, a step at a time, if they were not stored."""
        if self._totals is None:
            totals = Totals()
            for number, (_, record) in enumerate(self.everyone()):
                totals.count(record, self.rules.slots)
                if not number % _RECORDS_A_STEP:
                    yield
            self._totals = totals

    def totals(self, period: Period = ALL_TIME, is_counted: Callable[[str], bool] | None = None) -> Totals:
        """Returns the totals of all users, or of those who are counted."""
        if period != ALL_TIME or is_counted:
            return self._totals_within(period, is_counted or bool)
        self._settle_all()
        for _ in self.recount():
            pass
        assert self._totals
        return self._totals

    def _totals_within(self, period: Period, is_counted: Callable[[str], bool]) -> Totals:
        """It goes through every record. Users stay in their arms, whichever id they came under in the period."""
        since = period.since or 0
        until = END_MS if period.until is None else period.until
        totals = Totals()
        for user, record in self.everyone():
            start, stop = record.sights["time"].searchsorted([since, until]).tolist()
            if period == ALL_TIME and is_counted(user):
                totals.count(record, self.rules.slots)
            elif start < stop and is_counted(user):
                counted = self._summed(user, *within(record, self.bought(user), since, until))
                totals.count(counted._replace(arms=record.arms), self.rules.slots)
        return totals

    # Saving

    def changes(self) -> Changes:
        self._settle_all()
        changes: Changes = {SHARED_KEY: _encode(self._shared)} if self.is_used or self.trial else {}
        if self._totals and self.is_used:
            kept = {0, self.rules.trial, *self._finished}
            groups = {number: sums for number, sums in self._totals.groups.items() if number in kept}
            changes[TOTALS_KEY] = _encode(Totals(groups, self._totals.items))
        for user, record in self._changed.items():
            key = IMPRESSIONS + user.encode()
            changes[key] = add_crc(key, pack(record)) if record else None
        return changes

    def committed(self) -> None:
        self._changed = {}
        self.bytes_used = 0


def with_sights(record: Record, sights: Array) -> Record:
    """The record with only these sights, and the names that they need."""
    is_needed = np.isin(keys_of(*as_spans(record.names)), sights["item"]).tolist()
    names = tuple(name for name, needed in zip(record.names, is_needed, strict=True) if needed)
    return record._replace(sights=sights, names=names)
