"""The hit rate: the share of baskets that held an item from the top ten that would have been served.

Just before a sampled basket, its user's list is made as a request would make it, and so is the popular list.
In the other domains a single follow, rating or visit is the basket. Nothing that is learned depends on this record.
"""

import math
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, Record
from tiderec.domains.base import Domain
from tiderec.lists import Answer
from tiderec.schema.arms import NO_MODEL
from tiderec.schema.batch import Batch
from tiderec.schema.events import Request, format_time
from tiderec.schema.kinds import Kind
from tiderec.state.keys import as_spans, key_of, keys_of

_FORESEEN = {kind.family: kind.value for kind in (Kind.PURCHASE, Kind.FOLLOW, Kind.RATING, Kind.VISIT)}
_TOP = 10
_KEPT = 16_384  # tests
_MOST_RECENT = 1000
_MOST_PERIODS = 30
_Z_95 = 1.96
_OPEN = 64  # baskets under test whose lines may still come
_LONGEST_GAP = 8191  # events between tests. A prime, so as not to fall in step with a log
_LIVE_GAP_MS = 120_000

_TEST = np.dtype([("time", "<i8"), ("hits", "u1", (2,))])  # of the served list, and of the popular one
_BASKET = np.dtype([("key", "<i8"), ("test", "<i8"), ("listed", "<i8", (2, _TOP))])  # items go by their keys
_STATE = np.dtype([(name, "<i8") for name in ("tests", "events", "test_at", "tick_at", "last_key")])


class Period(msgspec.Struct):
    time: str  # of its last test
    rate: float
    popular_rate: float
    tests: int
    low: float  # the ends of the 95% interval of `rate`
    high: float


class Progress(msgspec.Struct):
    """The two halves of a summary's tests."""

    earlier: Period
    later: Period
    margin: float  # twice the standard error of the difference of their rates


class HitSummary(msgspec.Struct):
    """How often lists have held what was chosen next.

    The figures are of the later half of all tests, up to a thousand.
    """

    rate: float
    popular_rate: float
    margin: float  # twice the standard error of their difference
    tests: int
    since: str
    trend: list[Period]  # of all the tests that are kept, in equal parts
    low: float  # the ends of the 95% interval of `rate`
    high: float
    progress: Progress | None


class HitRate:
    """Tests thin out as events add up, so that they cost a long replay little. Ticks keep them up on a live stream."""

    def __init__(self, domain: Domain, answer: Callable[[Request, list[str]], list[Answer]]) -> None:
        self._domain = domain
        self._answer = answer
        columns = domain.columns
        name = f"{domain.family}.hit-rate"
        self._baskets = columns.column(f"{name}.baskets", _BASKET, length=_OPEN).data[:_OPEN]
        self._state = columns.column(f"{name}.state", _STATE, length=1).data
        self._tests = columns.column(f"{name}.tests", _TEST, length=min(int(self._state["tests"][0]), _KEPT))

    def scan(self, batch: Batch, remote: Array, start: int) -> int:
        """Marks the hits from this place on. Returns the place of the next basket to `test`, or the batch's end."""
        kind = _FORESEEN[self._domain.family]
        record = (self._state, self._baskets, self._tests.data)
        return _scan(batch.rows, batch.text, remote, start, kind, *record)

    def test(self, batch: Batch, at: int) -> None:
        """Tests the list that this event's user would have been shown.

        Call it when all that comes before this event has been applied.
        """
        domain = self._domain
        state = self._state[0]
        user = batch.read(at, "user")
        time = batch.rows["time"].item(at)
        gap = min(int(state["events"] ** 0.75) // 4 + 1, _LONGEST_GAP)
        if not domain.begins_basket(user, time):  # where baskets are interleaved, most lines do not
            state["test_at"] = state["events"] + gap // 8 + 1
            return
        state["test_at"] = state["events"] + gap
        request = Request("request", time, user=user, feed=domain.family, k=_TOP)
        ((model, served),) = self._answer(request, [user])
        if model == NO_MODEL:  # the shop shows this user a list of its own
            return
        place = int(state["tests"]) % _KEPT
        key = int(state["last_key"])
        self._tests.reserve(place + 1)
        self._tests.data[place] = time, 0
        listed = keys_of(*as_spans(_padded([entry.id for entry in served]) + _padded(domain.popular(user, time, _TOP))))
        self._baskets[key % _OPEN] = key, place, listed.reshape(2, _TOP)
        state["tests"] += 1

    def forget_baskets(self) -> None:
        """Drops the baskets under test, since their keys and lists could be traced to a person."""
        self._baskets[:] = np.zeros(1, _BASKET)
        self._state["last_key"] = 0

    def summary(self) -> HitSummary | None:
        if not (count := int(self._state["tests"][0])):
            return None
        tests = self._tests.data[np.arange(max(count - _KEPT, 0), count) % _KEPT]
        size = min(math.ceil(count / 2), _MOST_RECENT)
        recent = tests[-size:]
        parts = np.array_split(tests, min(max(math.isqrt(len(tests)) // 3, 1), _MOST_PERIODS))
        latest = _period(recent)
        return HitSummary(
            rate=latest.rate,
            popular_rate=latest.popular_rate,
            margin=2 * float(np.diff(recent["hits"].astype(int)).std()) / math.sqrt(size),
            tests=size,
            since=format_time(int(recent["time"].min())),
            trend=[_period(part) for part in parts],
            low=latest.low,
            high=latest.high,
            progress=_progress(recent) if size > 1 else None,
        )


def _padded(names: Sequence[str]) -> list[str]:
    return [*names, *[""] * (_TOP - len(names))]


def _period(tests: Array) -> Period:
    rate, popular_rate = tests["hits"].mean(axis=0).tolist()
    return Period(format_time(int(tests["time"].max())), rate, popular_rate, len(tests), *_interval(rate, len(tests)))


def _interval(rate: float, tests: int) -> tuple[float, float]:
    """Wilson's score interval, which also holds for few tests and for rates near 0 or 1."""
    doubt = _Z_95**2 / tests
    middle = (rate + doubt / 2) / (1 + doubt)
    reach = math.sqrt(doubt * rate * (1 - rate) + doubt**2 / 4) / (1 + doubt)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


def _progress(tests: Array) -> Progress:
    earlier, later = map(_period, np.array_split(tests, 2))
    variance = tests["hits"][:, 0].var() * (1 / earlier.tests + 1 / later.tests)
    return Progress(earlier, later, 2 * math.sqrt(variance))


@inline
def _key_in(text: Array, span: Array) -> int:
    return key_of(text[span[0] : span[1]])


@inline
def _mark(basket: Record, item: int, tests: Array) -> None:
    for side in range(2):
        for place in range(_TOP):
            if basket.listed[side, place] == item:
                tests[basket.test].hits[side] = 1


@kernel
def _scan(
    rows: Array, text: Array, remote: Array, start: int, kind: int, states: Array, baskets: Array, tests: Array
) -> int:
    """A basket is sampled at its first line, so a large one is no likelier to be than a small one."""
    state = states[0]
    for at in range(start, len(rows)):
        row = rows[at]
        if row.kind == Kind.TICK.value and row.time >= state.tick_at:
            state.test_at = state.events
            state.tick_at = row.time + _LIVE_GAP_MS
        if row.kind != kind or remote[at]:
            continue
        key = _key_in(text, row.user) + row.time
        if kind != Kind.PURCHASE.value:
            key += 3 * _key_in(text, row.object)
        is_first = key != state.last_key
        state.last_key = key
        if baskets[key % _OPEN].key == key:
            _mark(baskets[key % _OPEN], _key_in(text, row.object), tests)
        elif is_first and state.events >= state.test_at:
            return at
        state.events += 1
    return len(rows)
