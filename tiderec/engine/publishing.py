"""Lists that go out unasked: which events call for one, and making those that are due."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tiderec.compiled.numerics import Array
from tiderec.domains.base import Domain
from tiderec.domains.filters import Filter
from tiderec.engine.reminders import SPARE, remind
from tiderec.lists import Answer
from tiderec.schema.batch import Batch
from tiderec.schema.events import DAY_MS, Request
from tiderec.schema.feeds import DUE, FEEDS, family_of
from tiderec.schema.kinds import Kind, Role
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Settings
from tiderec.state.clock import NEVER
from tiderec.state.keys import keys_of
from tiderec.state.store import Source
from tiderec.state.timers import SWEEP, Timers

Steps = Iterator[Recommendations | None]
"""Lists, and None at places where a driver may pause to answer questions."""

ENTRIES_AT_ONCE = 40_000
_LONGEST_CATCH_UP_MS = 45 * DAY_MS  # after a longer leap of the clock, each list is made once, as of its end
_ITEM = Kind.ITEM.value
_CATALOGUE = Kind.CATALOGUE.value
_WITHDRAWING = {_ITEM, _CATALOGUE, Kind.ACCOUNT.value}
_FOR_BOTH = {Kind.BLOCK.value, Kind.UNBLOCK.value}  # the target's lists change too
_FOR_EVERY_FEED = {Kind.DISMISS.value, Kind.UNDISMISS.value, Kind.TRUST.value}
_BROWSING = {Kind.VIEW.value, Kind.CART.value, Kind.UNCART.value, Kind.CLICK.value, Kind.SHOWN.value}
_CONCERNS_OTHERS = np.array([kind in _WITHDRAWING | _FOR_BOTH for kind in Kind])


class Maker(NamedTuple):
    """How the engine makes lists."""

    answer: Callable[[Request, list[str]], list[Answer]]
    issue: Callable[[str, str, int, Answer], Recommendations]  # for a user, a feed and a time, with a new version
    around: Callable[[Request | None], AbstractContextManager]  # it may swallow an error


def timely_places(batch: Batch, clocks: Array, remote: Array) -> list[int]:
    """The events that can set a timer or make one due. A basket's later lines cannot, nor can most foreign events."""
    rows = batch.rows
    users = keys_of(batch.text, batch.rows["user"])
    kinds = rows["kind"]
    times = rows["time"]
    timely = ~remote
    timely[1:] &= (users[1:] != users[:-1]) | (kinds[1:] != kinds[:-1]) | (times[1:] != times[:-1])
    timely[1:] |= clocks[1:] != clocks[:-1]
    return np.flatnonzero(timely | _CONCERNS_OTHERS[kinds]).tolist()


def first_places(batch: Batch, remote: Array) -> list[int]:
    """The events that set timers, if none can fire within the batch: each user's first of a kind is enough."""
    kinds = batch.rows["kind"]
    own = np.flatnonzero(~remote)
    is_needed = _CONCERNS_OTHERS[kinds]
    if len(own):
        keys = keys_of(batch.text, batch.rows["user"][own]) + kinds[own]
        is_needed[own[np.unique(keys, return_index=True)[1]]] = True
    return np.flatnonzero(is_needed).tolist()


class Publisher:
    def __init__(self, source: Source, settings: Settings, domains: Mapping[str, Domain], maker: Maker) -> None:
        self.timers = Timers(source, settings)
        self._domains = domains
        self._maker = maker
        self._settings = settings.publish
        self._request = settings.publish.request()
        self._is_filtered = Filter.of(self._request) != Filter()
        self._starts_no_list = set() if settings.publish.visitors else _BROWSING
        self._feeds = {
            kind.value: [feed for feed in settings.publish.feeds if family_of(feed) == kind.family]
            for kind in Kind
            if kind.role is Role.ACTION
        }

    # Setting timers

    def set_for(
        self, batch: Batch, clocks: Array, start: int, stop: int, remote: Array, timely: list[int]
    ) -> int | None:
        """Sets the timers that these events call for. Returns where to stop short, if a timer is due before then."""
        for number in range(bisect_left(timely, start), bisect_left(timely, stop)):
            at = timely[number]
            if at > start and clocks[at] > clocks[at - 1] and self.timers.is_due(clocks.item(at)):
                return at
            self.set_one(batch, at, clocks.item(at), remote.item(at))
        return None

    def set_one(self, batch: Batch, at: int, clock: int, is_remote: bool) -> None:
        if (kind := batch.rows["kind"].item(at)) in _WITHDRAWING:
            may_withdraw = kind == _CATALOGUE or (self._is_filtered and kind == _ITEM)
            if clock > NEVER and (may_withdraw or batch.detail(at).available is False):
                self.timers.sweep_soon(clock)
            return
        feeds = self._feeds.get(kind, [])
        time = clock if clock > NEVER else batch.rows["time"].item(at)
        if not is_remote and (own := self._own_feeds(user := batch.read(at, "user"), kind, feeds)):
            self.timers.touch(user, own, time)
        if kind in _FOR_BOTH and self.timers.states(target := batch.read(at, "object")):
            self.timers.touch(target, feeds, time)

    def _own_feeds(self, user: str, kind: int, feeds: list[str]) -> list[str]:
        """Returns the feeds whose lists an event of this kind makes again for its user."""
        if kind in _FOR_EVERY_FEED:
            return [*self.timers.states(user), *feeds]
        if kind in self._starts_no_list:
            return list(filter(self.timers.states(user).__contains__, feeds))
        return feeds

    def after_move(self, user: str, has_bought: bool, clock: int) -> None:
        """Sets a user's timers after a sign-in has given them facts, or taken some away."""
        if feeds := [*self.timers.states(user), *(self._feeds[Kind.PURCHASE.value] if has_bought else ())]:
            self.timers.touch(user, [feed for feed in feeds if feed in self._settings.feeds], clock)

    # Firing them

    def fire(self, clock: int, only_latest: bool) -> Steps:
        """Makes the lists that fall due as the clock moves up to this, each as of its own time or else just once."""
        for due, user, feed in self.timers.pop_due(clock):
            if (user, feed) == SWEEP:
                yield from self._sweep(due)
            else:
                is_skipped = only_latest or clock - due > _LONGEST_CATCH_UP_MS
                lists = self._look_again([user], feed, clock if is_skipped else due)
                yield lists[0] if lists else None

    def due_lists(self, clock: int, complete: Iterable[str]) -> list[Recommendations] | None:
        """Returns those of the first few thousand due lists that have changed, or None if no timer was due."""
        for user in complete:
            self.timers.end_debounce(user, clock)
        if not self.timers.is_due(clock):
            return None
        users_of: dict[str, dict[str, None]] = {}
        for due, user, feed in islice(self.timers.pop_due(clock), ENTRIES_AT_ONCE // self._settings.k + 1):
            if (user, feed) == SWEEP:
                list(self._sweep(due))
            else:
                users_of.setdefault(feed, {})[user] = None
        return [one for feed, users in users_of.items() for one in self._look_again([*users], feed, clock)]

    def _sweep(self, time: int) -> Iterator[None]:
        """Finds the published lists that hold something which the catalogue or the filters now bar."""
        wanted = Filter.of(replace(self._request, time=time))
        tests = {family: _barring(domain, domain.barred(wanted)) for family, domain in self._domains.items()}
        return self.timers.retract({feed: test for feed in FEEDS if (test := tests.get(family_of(feed)))}, time)

    def _look_again(self, users: list[str], feed: str, time: int) -> list[Recommendations]:
        """The lists that have changed. If making them fails, it is tried for each half of the users."""
        request = replace(self._request, time=time, feed=feed)
        answers = None
        maker = self._maker
        if feed == DUE:
            request = replace(request, days=self._settings.due_days, k=SPARE * self._settings.k)
        with maker.around(replace(request, user=users[0]) if len(users) == 1 else None):
            answers = maker.answer(request, users)
        if answers is None and (half := len(users) // 2):
            return self._look_again(users[:half], feed, time) + self._look_again(users[half:], feed, time)
        if answers is None:
            self.timers.record(users[0], feed, None, time)
        lists = []
        for user, (model, entries) in zip(users, answers or (), strict=False):
            if feed == DUE:
                entries, is_new = remind(self.timers, self._domains[family_of(feed)], user, entries, time)
            else:
                is_new = self.timers.record(user, feed, tuple([entry.id for entry in entries]), time)
            if is_new:
                lists.append(maker.issue(user, feed, time, (model, entries)))
        return lists


def _barring(domain: Domain, barred: Array) -> Callable[[str], bool] | None:
    """Returns a test of whether an id is barred, or None if nothing is."""
    if not barred[1:].any():
        return None
    return cache(lambda name: (row := domain.vocabulary.row(name)) > 0 and bool(barred[row]))
