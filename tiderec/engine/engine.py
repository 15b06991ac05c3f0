"""Events in, lists out. No files, sockets or threads, and no decision hangs on the wall clock.

The engine reads the last commit through a `Source`, and hands back what has changed since for its driver to write.
"""

import logging
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial

import msgspec
import numpy as np
from msgspec.structs import replace

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.domains.base import Answer
from tiderec.domains.impressions import MeasuredPurchases
from tiderec.domains.merging import Record
from tiderec.domains.purchases import Purchases
from tiderec.engine.arrivals import Known, Part
from tiderec.engine.cursor import DomainCursor
from tiderec.engine.merges import events_of, held_outside_shop, join_shopper, move_shopper
from tiderec.engine.parts import parts_of
from tiderec.engine.publishing import Maker, Publisher, Steps, first_places, timely_places
from tiderec.engine.questions import Questions
from tiderec.schema import settings as configuration
from tiderec.schema.batch import IS_COMMAND, Batch
from tiderec.schema.events import Event, Request
from tiderec.schema.feeds import FEEDS
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Settings
from tiderec.state.clock import NEVER, WALL_CLOCK
from tiderec.state.held import held_in
from tiderec.state.keys import key_of
from tiderec.state.manifest import MANIFEST_KEY
from tiderec.state.migrate import COUNTERS_KEY
from tiderec.state.store import Changes, Source

ERASED = "erased"
"""The `model` of the empty list that tells readers to forget a user's feed."""

IsRemote = Callable[[Batch], Array]

log = logging.getLogger(__name__)


class Engine(Questions):
    def __init__(
        self,
        settings: Settings,
        source: Source,
        publish: bool = False,
        executor: Executor | None = None,
        schedules_refits: bool = True,
    ) -> None:
        """`executor` runs refits beside the stream. Without `schedules_refits`, the driver calls for them.

        An existing state goes on with the learning settings that it has, until `configure`.
        """
        self.publishes, self._schedules_refits = publish, schedules_refits
        self.fires_timers = True  # between events, each at its own time; else the driver calls `due_lists`
        self.around_list: Callable[[Request | None], AbstractContextManager] = nullcontext  # it may swallow an error
        self.hand_over: Callable[[Event], None] = self._join  # takes a guest's record to its person's owner
        self.unsaved = 0  # events, rejects and other changes since the last commit
        super().__init__(settings, source, executor)

    @cached_property
    def _publisher(self) -> Publisher:
        """It reads everyone's timers, so a question never calls for it."""
        return Publisher(self._source, self.settings, self._domains, Maker(self._answer, self._issue, self.around_list))

    def _timers(self) -> Source:
        return self._publisher.timers.source if "_publisher" in vars(self) else self._source

    def configure(self, settings: Settings) -> None:
        """Goes on with these settings. A model whose own have changed is replaced by one that is warmed up."""
        if not (changed := configuration.changes(self.settings, settings)):
            return
        if self.counters.domains:
            said = ", ".join(f"{name} from {old!r} to {new!r}" for name, (old, new) in changed.items())
            log.warning("Changing %s.", said)
        self.close_baskets()
        self.changes()  # which the engine then reads in place of its source
        self.unsaved += 1
        vars(self).pop("_publisher", None)
        self._columns.manifest.settings = configuration.learned_under(settings)
        erased = self._erasures.uncommitted
        self._open(settings, self._columns.manifest)
        self._erasures.uncommitted = erased
        if any(name.startswith("experiment.") for name in changed):  # each published list names an arm
            self._publisher.timers.reissue(self.clock or 0)

    # Learning

    def apply(self, batch: Batch, is_remote: IsRemote | None = None) -> list[Recommendations]:
        """Returns the answers to requests and, if publishing, the lists that have changed, in order.

        `is_remote` marks the events whose users another worker owns. Here they change only shared state.
        """
        return list(filter(None, self.steps(batch, is_remote)))

    def steps(self, batch: Batch, is_remote: IsRemote | None = None, most: int = 2**31) -> Steps:
        """The same, with a pause at least every `most` events. In a pause, only questions may be put."""
        self.unsaved += len(batch)
        for part in self.arrivals.parts(batch, self._known(is_alone=is_remote is None)):
            yield from self._apply_part(part, is_remote, most)
        for refits in self._refits.values():
            refits.run_ahead(False)

    def _known(self, is_alone: bool) -> Known:
        known = Known(self.aliases.resolve, self._erasures.is_kept, self._price_of, lambda: self.latest)
        return known._replace(held=self._held_for_orders, users=self._everyone) if is_alone else known

    def _held_for_orders(self, events: Batch) -> Array:
        return self.held(self.aliases.resolved(events))

    def _price_of(self, item: str) -> float | None:
        return described.price if (described := self.describe_item(item)) else None

    def _everyone(self) -> set[str]:
        return {user for domain in self._domains.values() for user in domain.users()}

    def _apply_part(self, part: Part, is_remote: IsRemote | None, most: int) -> Steps:
        fresh = self._seen_ids.drop_repeats(part.events)
        self.counters.repeated += len(part.events) - len(fresh) + part.unchanged
        for kind, count in enumerate(np.bincount(fresh.rows["kind"]).tolist()):
            if count and not part.is_implied:
                name = Kind(kind).name.lower()
                self.counters.events[name] = self.counters.events.get(name, 0) + count
        yield from self._take(fresh, is_remote or _none_remote, most)

    def _take(self, batch: Batch, is_remote: IsRemote, most: int = 2**31) -> Steps:
        for part in parts_of(batch, self._domains, self._erasures, self.aliases):
            if (family := Kind(part.rows["kind"][0]).family) and family not in self._domains:
                self._activate(family)
            yield from self._walk(part, remote := is_remote(part), most)
            if part.rows["kind"][-1] == Kind.MERGE.value:
                yield from self._merge(part.detail(-1), remote.item(-1), is_remote)

    def _walk(self, batch: Batch, remote: Array, most: int) -> Steps:
        """Runs the kernels over stretches of events, stopping for commands, refit checks and timers."""
        clock, clocks, kinds = self._clock.moment, self._clock.walk(batch), batch.rows["kind"]
        cursors = [
            DomainCursor(domain, self._refits[name], self._hit_rates[name], batch, clocks, remote)
            for name, domain in self._domains.items()
        ]
        commands = iter(np.flatnonzero(IS_COMMAND[kinds] | (kinds == Kind.DISMISS.value)).tolist())
        at, command = 0, next(commands, len(batch))
        fires = self.publishes and self.fires_timers
        timely = timely_places(batch, clocks, remote) if fires else []
        for place in first_places(batch, remote) if self.publishes and not fires else ():
            self._publisher.set_one(batch, place, clocks.item(place), remote.item(place))
        while at < len(batch):
            if fires and clocks[at] > clock and self._publisher.timers.is_due(clocks.item(at)):
                for cursor in cursors:
                    cursor.advance(at, clocks.item(at), self._schedules_refits)
                is_wall_clock = kinds[at] == Kind.TICK.value and batch.rows["amount"][at] == WALL_CLOCK
                yield from self._publisher.fire(clocks.item(at), only_latest=is_wall_clock)
            for cursor in cursors:
                cursor.test_hits(at)
            stop = at + 1 if at == command else min([command, at + most, *(cursor.next_check() for cursor in cursors)])
            due_at = self._publisher.set_for(batch, clocks, at, stop, remote, timely) if fires else None
            stop = due_at or stop
            clock = clocks.item(stop - 1)
            for cursor in cursors:  # straight on to the time of the timers, if they are next
                cursor.advance(stop, clocks.item(due_at) if due_at else clock, self._schedules_refits)
            self.counters.version += stop - at - (kinds[at] == Kind.REQUEST.value).item()
            if at == command:
                yield from self._obey(batch, at, clock, remote.item(at))
                command = next(commands, len(batch))
            at = stop
            yield None

    def _obey(self, batch: Batch, at: int, clock: int, remote: bool) -> Steps:
        kind = batch.rows["kind"][at]
        if kind == Kind.REQUEST and not remote:
            answer = None
            with self.around_list(request := batch.detail(at)):
                answer = self.answer(request)
            yield answer
        elif kind == Kind.ERASE:
            user, time = batch.read(at, "user"), int(batch.rows["time"][at])
            self._erasures.note(user, time)
            for one in (user, *self.aliases.erase(user, self._erasures.time_of(user))):
                self._erasures.note(one, time)
                yield from self._erase(one, clock if clock > NEVER else time, remote, is_ours=one == user)
        elif kind == Kind.DISMISS:
            event, resolve = batch.detail(at), self.aliases.resolve
            user, target = resolve(event.user or ""), event.target and resolve(event.target)
            self._controls.dismissals.add(replace(event, user=user, target=target))
        elif kind == Kind.REFIT and self._schedules_refits:
            self.close_baskets()
            for refits in self._refits.values():
                refits.abandon()
                refits.start(clock)
                refits.finish()
        elif kind == Kind.TICK and self._schedules_refits and batch.rows["amount"][at] > 0:  # no fit was running
            for refits in self._refits.values():
                refits.tick(clock)

    def close_baskets(self) -> None:
        """Closes the open baskets now."""
        for domain in self._domains.values():
            domain.close_baskets()

    def _erase(self, user: str, clock: int, remote: bool, is_ours: bool) -> Steps:
        """A guest who has been merged has no record of their own left, and so is not ours."""
        self.close_baskets()
        self.finish_refits()  # their inputs hold the user too
        for family, domain in self._domains.items():
            domain.erase(user, remote or not is_ours)
            self._hit_rates[family].forget_baskets()
        self.arrivals.orders.erase([key_of(user.encode())])
        self._controls.dismissals.erase(user, self._erasures.time_of(user))
        yield from self._publisher.erase(user, remote or not is_ours, self.forgetful_feeds(), clock)
        if self.publishes and not remote:
            yield from [self._list(user, feed, clock, None, ERASED, []) for feed in FEEDS]

    def _merge(self, event: Event, remote: bool, is_remote: IsRemote) -> Steps:
        """See `merges`. An id that already stands for someone only comes to stand for the new person."""
        guest, person = event.user or "", self.aliases.resolve(event.target or "")
        if event.record is not None:
            self.counters.events["merge"] -= 1  # its first half has been counted
            if not remote:
                self._join(event)
            return
        if person == self.aliases.resolve(guest):
            return
        is_new, record = self.aliases.time_of(guest) is None, Record()
        self.aliases.add(guest, person, event.time)
        if not is_new:
            return
        self._controls.dismissals.move(guest, person)
        if isinstance(shop := self._domains.get(Purchases.family), MeasuredPurchases):
            record = move_shopper(shop, guest, person, remote)
        if events := list(events_of(held_outside_shop(self._domains, guest), person, self.clock or event.time)):
            self.finish_refits()
            self._erasures.note(guest, self.latest)
            for domain in filter(lambda domain: domain is not shop, self._domains.values()):
                domain.erase(guest, remote)
            yield from self._take(Batch.of(events), is_remote)
        if not remote:
            if self.publishes:
                self._publisher.timers.forget(guest)
            packed, number = msgspec.json.encode(record).decode(), self.aliases.count
            self.hand_over(Event("merge", event.time, f"\0merge {number}", person, target=guest, record=packed))

    def _join(self, event: Event) -> None:
        record, user = msgspec.json.decode(event.record or "{}", type=Record), event.user or ""
        if (person := self.aliases.resolve(user)) != user:  # merged in their turn, while the record was on its way
            self.hand_over(replace(event, id=f"{event.id}+", user=person))
            return
        if isinstance(shop := self._domains.get(Purchases.family), MeasuredPurchases):
            join_shopper(shop, user, record)
        if self.publishes:
            self._publisher.after_merge(user, bool(record.purchases), self.clock or event.time)

    def forgetful_feeds(self) -> dict[str, Callable[[str], bool]]:
        """Those in which an erasure takes along the items that nobody else has named, each with a test for that."""
        feeds = [feed for feed in ("ratings", "sites") if feed in self._domains]
        return {feed: cache(partial(_is_gone, self._domains[feed])) for feed in feeds}

    def erased_at(self, users: Array) -> Array:
        """By their keys. It is negative for anyone who has never been erased."""
        return self._erasures.times(users)

    def erasures(self) -> Array:
        """The key and the time of each since the last commit."""
        return np.array(self._erasures.uncommitted, np.int64).reshape(-1, 2)

    def held(self, events: Batch) -> Array:
        """For each event, how many like it the state holds."""
        shop = self._domains.get(Purchases.family)
        if isinstance(shop, Purchases):
            return held_in(shop.shop, events)
        return np.zeros(len(events), np.int64)

    def count_rejected(self, count: int) -> None:
        self.counters.rejected += count
        self.unsaved += count

    # Refits, for a driver that must not wait for one, or that shares them among workers

    def is_refit_ready(self, events: float = math.inf) -> bool:
        """Whether this many more events could be applied without waiting for a fit."""
        return all(
            one.is_ready or not (events == math.inf or one.swaps_within(int(events))) for one in self._refits.values()
        )

    def begin_refits(self, ahead: bool = False) -> None:
        """Sets going those that a restart has cut off or, with `ahead`, those of a `refit` event that is next."""
        if ahead:
            self.close_baskets()
        for refits in self._refits.values():
            refits.run_ahead(True) if ahead else refits.resume()

    @property
    def refit_count(self) -> int:
        return sum(int(refits.state["count"]) for refits in self._refits.values())

    def finish_refits(self) -> None:
        for refits in self._refits.values():
            refits.finish()

    def due_refits(self) -> list[str]:
        """The domains whose schedule calls for one."""
        live_clock = self.clock if self.counters.caught_up else None
        return [family for family, refits in self._refits.items() if refits.is_due(live_clock)]

    def begin_shared_refit(self, family: str, share: float) -> Callable[[], bytes]:
        self.close_baskets()
        return self._refits[family].begin_shared(self.clock or 0, share)

    def load_shared_refit(self, family: str, result: bytes) -> None:
        self._refits[family].load_shared(self.clock or 0, result)
        self.unsaved += 1

    # Event ids and merges, for a worker that goes over a stretch of events again

    def rewind(self, ids: int, merges: int, orders: int) -> None:
        self.arrivals.orders.rewind(orders)
        self._seen_ids.rewind(ids)
        self.aliases.rewind(merges)

    # Publishing

    @property
    def next_due(self) -> int | None:
        """When the next list is to be looked at."""
        return self._publisher.timers.next_due

    def hurry(self, is_hurried: bool) -> None:
        self._publisher.timers.hurry(is_hurried)

    def sweep_soon(self) -> None:
        """Has published lists checked for whatever has been withdrawn."""
        self._publisher.timers.sweep_soon(self.clock or 0)

    @property
    def has_due_lists(self) -> bool:
        return self.publishes and self._publisher.timers.is_due(self.clock or 0)

    def due_lists(self, complete: Iterable[str] = ()) -> list[Recommendations]:
        """Those of the first few thousand due lists that have changed, as of now. These users wait for no debounce."""
        lists = self._publisher.due_lists(self.clock or 0, complete)
        self.unsaved += lists is not None
        return lists or []

    def _issue(self, user: str, feed: str, time: int, answer: Answer) -> Recommendations:
        self.counters.version += 1
        return self._list(user, feed, time, None, *answer)

    # Saving

    def changes(self) -> Changes:
        """What has changed since the last commit. Write it all in one batch, then call `committed`."""
        changes = dict(self._source.changes)
        for family, domain in self._domains.items():
            changes |= domain.changes() | self._refits[family].changes()
        changes |= self._columns.changes()
        changes[COUNTERS_KEY], changes[MANIFEST_KEY] = map(msgspec.json.encode, (self.counters, self._columns.manifest))
        changes |= self._publisher.timers.changes() if "_publisher" in vars(self) else {}
        self._source.changes = changes  # for questions that are put during the write
        return dict(changes)

    def committed(self) -> None:
        self._source.changes, self.unsaved, self._erasures.uncommitted = {}, 0, []
        for domain in self._domains.values():
            domain.committed()
        if "_publisher" in vars(self):
            self._publisher.timers.committed()

    def is_full(self) -> bool:
        """Whether the cache has outgrown its limit, which only a commit can mend."""
        has_many_timers = "_publisher" in vars(self) and self._publisher.timers.is_full
        return has_many_timers or any(domain.is_full() for domain in self._domains.values())


def _none_remote(batch: Batch) -> Array:
    return np.zeros(len(batch), bool)


def _is_gone(domain: Domain, item: str) -> bool:
    return not domain.vocabulary.row(item)
