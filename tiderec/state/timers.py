"""Which lists to look at again, and when, with the ids that each last held.

They rest in the store. Memory holds only what is not yet committed, and a queue of some ten bytes a timer.
"""

import heapq
import zlib
from collections.abc import Callable, Iterator, Mapping

import msgspec

from tiderec.schema.events import DAY_MS
from tiderec.schema.feeds import DUE
from tiderec.schema.settings import Settings
from tiderec.state.store import LOCAL, TIMERS, Changes, Overlay, Source

Timer = tuple[int, str, str]
"""When it is due, the user and the feed."""

SWEEP = ("", "")
"""In place of a user and a feed: the timer for finding published lists that hold something withdrawn."""

_GIVE_UP_MS = 400 * DAY_MS  # of silence, after which a user's lists are left as they are
_SWEEP_KEY = LOCAL + b"sweep"
_PAGE_MS = 600_000
_LOOSE_BYTES = 16_384  # of a page, beyond which they are compressed
_USERS_A_MB = 512  # of `cache_mb`, that may be uncommitted. They take about a fifth of it


class PublishState(msgspec.Struct, array_like=True, gc=False):
    """One user's feed."""

    active: int  # when the user last did something
    due: int | None = None
    published: tuple[str, ...] = ()  # the ids of the last list
    listed_at: dict[str, int] | None = None  # of the `due` feed: see `reminders`


_NO_STATE = PublishState(0)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(dict[str, PublishState]).decode
_decode_page = msgspec.json.Decoder(Timer).decode_lines


def stored_states(source: Source, user: str) -> dict[str, PublishState]:
    stored = source.get(TIMERS + user.encode())
    return _decode(stored) if stored else {}


class _Page:
    """The timers of ten minutes, as lines of JSON."""

    __slots__ = ("_blocks", "_loose")

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._loose = bytearray()

    def extend(self, lines: bytes) -> None:
        self._loose += lines
        if len(self._loose) > _LOOSE_BYTES:
            self._blocks.append(zlib.compress(self._loose, 1))
            self._loose = bytearray()

    def lines(self) -> bytes:
        return b"".join([*map(zlib.decompress, self._blocks), self._loose])


class _Queue:
    """A calendar queue: the nearest timers are in a heap, and the rest are packed, in a page for each ten minutes."""

    def __init__(self) -> None:
        self.heap: list[Timer] = []
        self._pages: dict[int, _Page] = {}
        self._starts: list[int] = []  # of the pages, as a heap

    def _page(self, start: int) -> _Page:
        if start not in self._pages:
            self._pages[start] = _Page()
            heapq.heappush(self._starts, start)
        return self._pages[start]

    def push_far(self, timer: Timer) -> None:
        self._page(timer[0] - timer[0] % _PAGE_MS).extend(_encode(timer) + b"\n")

    def take_over(self, other: "_Queue") -> None:
        for start, page in other._pages.items():
            self._page(start).extend(page.lines())

    def first(self) -> Timer | None:
        while self._starts and (not self.heap or self._starts[0] <= self.heap[0][0]):
            for timer in _decode_page(self._pages.pop(heapq.heappop(self._starts)).lines()):
                heapq.heappush(self.heap, timer)
        return self.heap[0] if self.heap else None


class Timers:
    """A timer that has been brought forward stays in the queue, and is passed over when it comes up."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._debounce_ms = round(settings.publish.debounce_seconds * 1000)
        self._recheck_ms = round(settings.publish.recheck_hours * 3_600_000)
        self._longest_due_wait_ms = max(self._recheck_ms, round(settings.publish.due_days * DAY_MS / 2))
        self._window_ms = settings.purchases.window_days * DAY_MS
        self._most_unsaved = settings.cache_mb * _USERS_A_MB
        self.source = Overlay(source, {})
        self._queue = _Queue()
        self._postponed: _Queue | None = None
        self._checked: Timer | None = None  # the first of the queue, if it is known to stand
        self._feeds: set[str] = set()  # in which anyone has a state
        for user, states in self._all():
            self._feeds.update(states)
            for feed, state in states.items():
                if state.due is not None:
                    self._queue.push_far((state.due, user, feed))
        self._sweep_due: int | None = msgspec.json.decode(source.get(_SWEEP_KEY) or b"null")
        if self._sweep_due is not None:
            self._queue.push_far((self._sweep_due, *SWEEP))

    def _all(self) -> Iterator[tuple[str, dict[str, PublishState]]]:
        return ((key[len(TIMERS) :].decode(), _decode(value)) for key, value in self.source.scan(TIMERS))

    def states(self, user: str) -> dict[str, PublishState]:
        """A copy, by feed."""
        return stored_states(self.source, user)

    def _save(self, user: str, states: dict[str, PublishState]) -> None:
        self.source.changes[TIMERS + user.encode()] = _encode(states) if states else None
        if self._checked and self._checked[1] == user:
            self._checked = None

    def _arm(self, user: str, feed: str, state: PublishState, due: int) -> None:
        if state.due is None or due < state.due or self._postponed:
            state.due = due if state.due is None else min(due, state.due)
            heapq.heappush(self._queue.heap, (state.due, user, feed))

    def touch(self, user: str, feeds: list[str], clock: int) -> None:
        """The user did something. The wait is not restarted by what follows, so a busy user is served too."""
        states = self.states(user)
        for feed in feeds:
            state = states.get(feed) or states.setdefault(feed, PublishState(clock))
            state.active = clock
            self._arm(user, feed, state, clock + self._debounce_ms)
        self._feeds.update(feeds)
        self._save(user, states)

    def end_debounce(self, user: str, clock: int) -> None:
        """Makes a user's lists due now, since no more of their events are awaited."""
        for feed, state in (states := self.states(user)).items():
            if state.due is not None and state.due <= clock + self._debounce_ms:
                self._arm(user, feed, state, clock)
                self._save(user, states)

    def sweep_soon(self, clock: int) -> None:
        """One sweep serves a whole burst of withdrawals."""
        if self._sweep_due is None:
            self._sweep_due = clock + self._debounce_ms
            heapq.heappush(self._queue.heap, (self._sweep_due, *SWEEP))

    def retract(self, is_gone: Mapping[str, Callable[[str], bool]], due: int) -> Iterator[None]:
        """Has every list that holds an id which fails its feed's test made again, and forgets that it held that id.

        It goes through everyone, and pauses after each.
        """
        for user, states in () if self._feeds.isdisjoint(is_gone) else self._all():
            for feed, state in states.items():
                if feed in is_gone and any(map(is_gone[feed], state.published)):
                    state.published = tuple("" if is_gone[feed](name) else name for name in state.published)
                    self._arm(user, feed, state, due)
                    self._save(user, states)
            yield None

    def reissue(self, clock: int) -> None:
        """Has every list that is still looked after published again, whether or not its entries change."""
        for user, states in self._all():
            for feed, state in states.items():
                if state.due is not None:
                    state.published = (*state.published, "")
                    self._arm(user, feed, state, clock + self._debounce_ms)
                    self._save(user, states)

    def set_reminders(self, user: str, listed_at: dict[str, int]) -> None:
        """Replaces when each item was last on the user's `due` list."""
        states = self.states(user)
        states.setdefault(DUE, PublishState(max(listed_at.values(), default=0))).listed_at = listed_at
        self._save(user, states)

    def forget(self, user: str) -> None:
        self._save(user, {})

    @property
    def next_due(self) -> int | None:
        while timer := self._queue.first():
            due, user, feed = timer
            if timer is self._checked:
                return due
            if due == (self.states(user).get(feed, _NO_STATE).due if feed else self._sweep_due):
                self._checked = timer
                return due
            heapq.heappop(self._queue.heap)
        return None

    def is_due(self, clock: int) -> bool:
        return (due := self.next_due) is not None and due <= clock

    def pop_due(self, clock: int) -> Iterator[Timer]:
        """The earliest first."""
        while self.is_due(clock):
            timer = heapq.heappop(self._queue.heap)
            if timer[1:] == SWEEP:
                self._sweep_due = None
            yield timer

    def record(
        self, user: str, feed: str, ids: tuple[str, ...] | None, time: int, listed_at: dict[str, int] | None = None
    ) -> bool:
        """Notes a list just made and sets the next look, later the longer the user is silent. True if it is new.

        `ids` is None if it could not be made.
        """
        state = (states := self.states(user))[feed]
        ids = state.published if ids is None else ids
        is_new = ids != state.published
        silent_ms = time - state.active
        state.published = ids
        state.due = None
        state.listed_at = state.listed_at if listed_at is None else listed_at
        if silent_ms < _GIVE_UP_MS:
            wait_ms = max(self._recheck_ms, int(silent_ms - self._window_ms) // 8)
            state.due = time + (min(wait_ms, self._longest_due_wait_ms) if feed == DUE else wait_ms)
            (self._postponed or self._queue).push_far((state.due, user, feed))
        self._save(user, states)
        return is_new

    def hurry(self, is_hurried: bool) -> None:
        """While a driver has a backlog, looks that only time calls for are put off, and then taken once."""
        if self._postponed and not is_hurried:
            self._queue.take_over(self._postponed)
        self._postponed = (self._postponed or _Queue()) if is_hurried else None

    @property
    def is_full(self) -> bool:
        return len(self.source.changes) > self._most_unsaved

    def changes(self) -> Changes:
        return self.source.changes | {_SWEEP_KEY: _encode(self._sweep_due)}

    def committed(self) -> None:
        self.source.changes = {}
