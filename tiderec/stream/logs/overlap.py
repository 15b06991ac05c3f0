"""Exports overlap, and each real event counts once.

An action is known by its time and the fields that its type requires, so a column more or less does not disguise it.
Equal rows within one log are separate events: the third of them is new only if no other log had three.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.schema.batch import IS_ACTION, Batch
from tiderec.schema.events import DAY_MS
from tiderec.schema.kinds import Kind
from tiderec.state import fingerprints
from tiderec.state.columns import ColumnStore
from tiderec.state.keys import KeyIndex, keys_of
from tiderec.state.store import Changes, MemoryStore, Source
from tiderec.stream.logs.positions import mixed
from tiderec.stream.logs.reader import Chunk

Held = Callable[[Batch], Array]
"""For each event, how many like it the users' own records hold, however those arrived."""

IS_COMPARED = IS_ACTION & (np.arange(len(Kind)) != Kind.ORDER_VERSION)  # an order is known by its own id
_HAS_TAG = np.array(["tag" in kind.required for kind in Kind])
_HAS_VALUE = np.array(["value" in kind.required + kind.optional for kind in Kind])
_ADDS_UP = np.array([not {"quantity", "count"}.isdisjoint(kind.optional) for kind in Kind])
_MOST_LOADED = 2**21  # fingerprints, unless one day has more
_VERDICT = np.dtype(
    [
        ("user", "<i8"),
        ("marks", "<i8", 2),  # its fingerprints, or 0, if it is new
        ("rank", "<i4"),  # among its equals, from 1, if only the state can tell whether it is known
        ("is_known", "?"),
    ],
    align=True,
)


class Overlap:
    """Takes chunks in time order. It holds the fingerprints of only the days that it is passing through."""

    def __init__(self, source: Source | None = None, held: Held | None = None) -> None:
        self._source = source or MemoryStore()
        self._held = held
        self._unsaved: list[tuple[Array, Array, Array]] = []  # times, users and fingerprints
        self._last_day = self._last_time = -2

    def compare(self, chunk: Chunk) -> Array:
        """A `_VERDICT` for each row. It reads only other logs' fingerprints, so it may run ahead in another thread.

        Rows without times are compared too, if their type adds up, though they may well be other events.
        """
        kinds = chunk.rows.rows["kind"]
        times = chunk.origins["time"]
        days = chunk.origins["time"] // DAY_MS
        is_action = chunk.is_valid & np.where(
            days < 0, _ADDS_UP.take(kinds, mode="clip"), IS_COMPARED.take(kinds, mode="clip")
        )
        verdicts = np.zeros(len(chunk), _VERDICT)
        places = np.flatnonzero(is_action)
        while len(places):
            if days[places[0]] > self._last_day:
                self._load(np.unique(days[places]).tolist())
            stop = np.searchsorted(days[places], self._last_day, "right")
            if times[places[0]] > self._last_time:
                self._forget_equals()
            else:
                stop = np.searchsorted(times[places], self._last_time, "right")
            these, places = np.split(places, [stop])
            self._last_time = times[these[-1]]
            logs = chunk.origins["log"][these]
            for log in np.flatnonzero(np.bincount(logs)):
                some = these[logs == log]
                some = slice(some[0], some[-1] + 1) if some[-1] - some[0] < len(some) else some  # saves a copy
                verdicts[some] = self._of_one_log(chunk.rows[some], chunk.origins[some])
        return verdicts

    def known(self, chunk: Chunk, verdicts: Array) -> Array:
        """Which rows tell of an event that another log, or the state, has already. The others are noted."""
        known = verdicts["is_known"].copy()
        times = chunk.origins["time"]
        for marks in verdicts["marks"].T:
            if (is_new := marks != 0).any():
                self._unsaved.append((times[is_new], verdicts["user"][is_new], marks[is_new]))
        if self._held and len(asked := np.flatnonzero((verdicts["rank"] > 0) & (times >= 0))):
            known[asked] = verdicts["rank"][asked] <= self._held(chunk.rows[asked])
        return known & (times >= 0)

    def _forget_equals(self) -> None:
        """Forgets the rows seen so far. Equal rows have one time, so no later row can equal them."""
        columns = ColumnStore(MemoryStore(), 0)
        self._seen = KeyIndex(columns, None)
        self._counts = columns.scratch(np.int64)  # how many there are of each

    def _load(self, days: list[int]) -> None:
        self._taken = KeyIndex(ColumnStore(MemoryStore(), 0), None)
        self._last_log = -1
        self._unindexed = [np.zeros(0, np.int64)]
        for self._last_day in days:
            for part in fingerprints.of_day(self._source, self._last_day):
                self._taken.add(part)
            if self._taken.size > _MOST_LOADED:
                break

    def _of_one_log(self, events: Batch, origins: Array) -> Array:
        rows = events.rows
        users, things, labels, ids = (keys_of(events.text, rows[name]) for name in ("user", "object", "label", "id"))
        values = (rows["amount"] + np.float32(0)).view("u4") * _HAS_VALUE[rows["kind"]]
        equal = mixed(rows["kind"], users, things, labels * _HAS_TAG[rows["kind"]], values, origins["time"])
        seen = self._seen.add(mixed(origins["log"], into=equal).view(np.int64))[0]
        ranks = np.empty(len(rows), np.int64)
        self._counts.reserve(self._seen.size)
        _count_off(seen, self._counts.data, ranks)

        if origins["log"][0] != self._last_log:  # a log's rows never match each other, so its own need no index
            self._taken.add(np.concatenate(self._unindexed))
            self._last_log = origins["log"][0]
            self._unindexed = self._unindexed[:1]

        # Rows that both have ids are one event only if those are the same.
        has_id = ids != 0
        ranked = mixed(ranks, into=equal)
        bare, with_an_id, with_its_id = (
            fingerprints.of(users, mixed(word, into=ranked)) for word in (np.int64(0), np.int64(1), ids)
        )
        known, is_named = np.zeros((2, len(rows)), bool)
        if self._taken.size > 1:
            is_bare, is_named, is_same = (self._taken.find(marks) > 0 for marks in (bare, with_an_id, with_its_id))
            known = is_bare | np.where(has_id, is_same, is_named)
        verdicts = np.empty(len(rows), _VERDICT)
        verdicts["is_known"] = known
        verdicts["user"] = users
        verdicts["rank"] = ranks * (~known & ~is_named)
        for at, marks in enumerate((np.where(has_id, with_an_id, bare) * ~known, with_its_id * (~known & has_id))):
            verdicts["marks"][:, at] = marks
            self._unindexed.append(marks[marks != 0])
        return verdicts

    def changes(self, are_erased: Callable[[Array, Array], Array]) -> Changes:
        """What has been noted since the last call, to be committed with the events, but nothing that was erased."""
        by_day: dict[int, list[Array]] = defaultdict(list)
        for times, users, marks in self._unsaved:
            kept = ~are_erased(users, times)
            days, starts = np.unique(times[kept] // DAY_MS, return_index=True)
            for day, some in zip(days.tolist(), np.split(marks[kept], starts)[1:], strict=True):
                by_day[day].append(some)
        self._unsaved = []
        return fingerprints.added(self._source, by_day)

    def of_each(self, chunks: Iterable[Chunk], untimed_too: bool = False) -> Iterator[tuple[Chunk, Array]]:
        """Each chunk with its verdicts, where nothing is to be saved."""
        for chunk in chunks:
            verdicts = self.compare(chunk)
            yield chunk, self.known(chunk, verdicts) | (verdicts["is_known"] & untimed_too)
            self._unsaved = []


@kernel
def _count_off(groups: Array, counts: Array, ranks: Array) -> None:
    for at in range(len(groups)):
        counts[groups[at]] += 1
        ranks[at] = counts[groups[at]]
