"""Events in, lists out. No files, sockets or threads, and no decision hangs on the wall clock.

The engine reads the last commit through a `Source`, and hands back what has changed since for its driver to write.
"""

import logging
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.domains.export import Export, Note, Rows
from tiderec.domains.purchases import Purchases
from tiderec.domains.shop_export import export_catalogue
from tiderec.engine.arrivals import Known, Part
from tiderec.engine.cursor import DomainCursor
from tiderec.engine.parts import between_marks, parts_of
from tiderec.engine.publishing import Maker, Publisher, Steps, first_places, timely_places
from tiderec.engine.questions import Questions
from tiderec.lists import Answer
from tiderec.people.people import Outcome, People, Workers
from tiderec.people.purchases import Orders
from tiderec.people.store import Holdings
from tiderec.people.ties import Ties
from tiderec.schema import settings as configuration
from tiderec.schema.batch import IS_COMMAND, Batch
from tiderec.schema.events import Event, Request
from tiderec.schema.feeds import FEEDS
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Settings
from tiderec.state.clock import NEVER, WALL_CLOCK
from tiderec.state.keys import key_of
from tiderec.state.manifest import MANIFEST_KEY
from tiderec.state.store import COUNTERS_KEY, Changes, Source
from tiderec.state.timers import stored_states

ERASED = "erased"
"""The `model` of the empty list that tells readers to forget a user's feed."""

MERGED = "merged"
"""The same for a guest who has signed in, and whose lists are now the person's."""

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
        self.hand_over: Callable[[Event], None] | None = None  # in a cluster, sends facts that move to every worker
        self.erasures: list[tuple[int, int]] = []  # the key of each id erased since the last commit, and the time
        self._is_remote: IsRemote = _none_remote  # for the batch that is being applied
        self.unsaved = 0  # events, rejects and other changes since the last commit
        super().__init__(settings, source, executor)

    @cached_property
    def _publisher(self) -> Publisher:
        """It reads everyone's timers, so a question never calls for it."""
        return Publisher(self._source, self.settings, self._domains, Maker(self._answer, self._issue, self.around_list))

    @property
    def _holdings(self) -> Holdings:
        parts = self.sign_ins, self._domains, self._controls, self.ledger, self._tie_log
        return Holdings(*parts, self._published, lambda: self._publisher.timers, self._learn_again, self.finish_refits)

    def _published(self) -> Source:
        """Where the state of the published lists is read."""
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
        self._open(settings, self._columns.manifest)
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
        sign_ins = self.sign_ins
        known = Known(sign_ins.resolve, lambda batch: sign_ins.resolved(batch)[1], self._price_of, lambda: self.latest)
        return known._replace(held=self.held, users=self._everyone) if is_alone else known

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
        self._is_remote = is_remote or _none_remote
        for stretch, mark in between_marks(fresh, People(self._holdings)):
            yield from self._take(stretch, most)
            if mark:
                yield from self._obey_mark(mark)

    def _take(self, stretch: Batch, most: int = 2**31) -> Steps:
        for part in parts_of(stretch, self._holdings):
            if (family := Kind(part.rows["kind"][0]).family) and family not in self._domains:
                self._activate(family)
            yield from self._walk(part, self._is_remote(part), most)

    def _learn_again(self, events: Batch) -> None:
        """Applies events that have moved to another person. The clock has passed them, so no list falls due."""
        for _ in self._take(events):
            pass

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
        elif kind == Kind.DISMISS:
            self._controls.dismissals.add(batch.read(at, "user"), batch.rows["via"].item(at), batch.detail(at))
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

    # People

    def _obey_mark(self, mark: Event) -> Steps:
        """Applies a sign-in, a sign-out or an erasure, or takes in the facts that one has set on their way."""
        self.close_baskets()
        if mark.record is not None:
            self.counters.events["merge"] -= 1  # the mark that sent it has been counted
        for event in self._old_handovers.upgraded(mark, self.ledger):
            outcome = People(self._holdings).obey(event, self.latest, Workers(self._owns, self.hand_over))
            self.erasures += [(key_of(name.encode()), time) for name, time in outcome.erased.items()]
            if outcome.erased:
                self.arrivals.orders.erase([key_of(name.encode()) for name in outcome.erased])
                for hit_rate in self._hit_rates.values():
                    hit_rate.forget_baskets()
            time = self._clock.moment if self._clock.moment > NEVER else mark.time or self.latest
            yield from self._withdraw_lists(outcome, event.user or "", time)
            self._renew_lists(outcome, time)

    def _owns(self, user: str) -> bool:
        return self._is_remote is _none_remote or not self._is_remote(Batch.of([Event("tick", 0, user=user)]))[0]

    def _withdraw_lists(self, outcome: Outcome, guest: str, time: int) -> Steps:
        """An erased person's lists go, and so do those of an id that has come to stand for someone else."""
        for user in filter(self._owns, dict.fromkeys([*outcome.erased, guest])):
            states = stored_states(self._published(), user)
            is_erased = user in outcome.erased and (user in outcome.lost or not states)
            if states and (is_erased or self.sign_ins.resolve(user) != user):
                self._publisher.timers.forget(user)
            elif not is_erased:
                continue
            feeds, model = (FEEDS, ERASED) if is_erased else (states, MERGED)
            yield from [self._list(user, feed, time, None, model, []) for feed in feeds if self.publishes]
        if wiped := {user for user, stores in outcome.lost.items() if Ties in stores}:
            is_gone = {"follows": wiped.__contains__, **self.forgetful_feeds()}
            yield from self._publisher.timers.retract(is_gone, time + 1)

    def _renew_lists(self, outcome: Outcome, time: int) -> None:
        """Has the lists made again of whoever has gained or lost anything."""
        for user in filter(self._owns, outcome.gained | outcome.lost) if self.publishes else ():
            self._publisher.after_move(user, Orders in outcome.gained.get(user, ()), time)

    def describe(self, user: str) -> dict[str, Any]:
        """Everything held about a user, or about the person whom their id stands for."""
        return People(self._holdings).describe(user)

    def export(self) -> Export:
        """All that is held, as rows of a log."""
        yield from People(self._holdings).export(self.clock or 0)
        if isinstance(purchases := self._domains.get(Purchases.family), Purchases):
            yield from export_catalogue(purchases.shop, self.clock or 0)
        if self.clock is not None:
            yield Rows("tick", {"time": [self.clock]})
        yield Note(self.id_count, "{} event ids are held only as hashes, so a new state will not know their repeats.")

    def forgetful_feeds(self) -> dict[str, Callable[[str], bool]]:
        """Those in which an erasure takes along the items that nobody else has named, each with a test for that."""
        feeds = [feed for feed in ("ratings", "sites") if feed in self._domains]
        return {feed: cache(partial(_is_gone, self._domains[feed])) for feed in feeds}

    def held(self, events: Batch) -> Array:
        """For each event, how many like it the state holds."""
        return People(self._holdings).count_held(events)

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
        self.sign_ins.rewind(merges)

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
        changes |= self.ledger.changes() | self._columns.changes()
        changes[COUNTERS_KEY], changes[MANIFEST_KEY] = map(msgspec.json.encode, (self.counters, self._columns.manifest))
        changes |= self._publisher.timers.changes() if "_publisher" in vars(self) else {}
        self._source.changes = changes  # for questions that are put during the write
        return dict(changes)

    def committed(self) -> None:
        self._source.changes = {}
        self.unsaved = 0
        self.erasures = []
        self.ledger.committed()
        for domain in self._domains.values():
            domain.committed()
        if "_publisher" in vars(self):
            self._publisher.timers.committed()

    def is_full(self) -> bool:
        """Whether the cache has outgrown its limit, which only a commit can mend."""
        has_many_timers = "_publisher" in vars(self) and self._publisher.timers.is_full
        has_many_sights = self.ledger.bytes_used > self.settings.cache_mb * 2**20
        return has_many_timers or has_many_sights or any(domain.is_full() for domain in self._domains.values())


def _none_remote(batch: Batch) -> Array:
    return np.zeros(len(batch), bool)


def _is_gone(domain: Domain, item: str) -> bool:
    return not domain.vocabulary.row(item)
