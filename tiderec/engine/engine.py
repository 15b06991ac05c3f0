"""Events in, lists out. No files, sockets or threads, and no decision hangs on the wall clock.

The engine reads the last commit through a `Source`, and hands back what has changed since for its driver to write.
"""

import logging
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

import msgspec

from tiderec.compiled.numerics import Array
from tiderec.domains.purchases import Purchases
from tiderec.engine.arrivals import Known, Part
from tiderec.engine.cursor import DomainCursor
from tiderec.engine.parts import between_marks, parts_of
from tiderec.engine.persons import IsRemote, none_remote
from tiderec.engine.publishing import Steps, first_places
from tiderec.engine.routed import Routed
from tiderec.engine.walk import Walk
from tiderec.people.people import People
from tiderec.schema import configuration
from tiderec.schema.batch import Batch, counts_by_kind
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Settings
from tiderec.state import averages
from tiderec.state.manifest import MANIFEST_KEY
from tiderec.state.store import COUNTERS_KEY, Changes, SortedChanges, Source, merged

log = logging.getLogger(__name__)


class Engine(Routed):
    def __init__(
        self,
        settings: Settings,
        source: Source,
        publish: bool = False,
        executor: Executor | None = None,
        schedules_refits: bool = True,
        share: float = 1.0,
    ) -> None:
        """`executor` runs refits beside the stream. Without `schedules_refits`, the driver calls for them.

        A cluster's worker gives its `share` of the users. An existing state goes on with the learning settings that
        it has, until `configure`.
        """
        self._schedules_refits = schedules_refits
        self.share = share
        self.fires_timers = True  # between events, each at its own time; else the driver calls `due_lists`
        self.unsaved = 0  # events, rejects and other changes since the last commit
        self.sums = []
        super().__init__(settings, source, executor, publish)

    def unless_stale(self, settings: Settings, is_deliberate: bool) -> Settings:
        """These settings, but with the learning ones as they are if they would undo a newer change of experiment."""
        if (cause := self.ledger.trials.why_stale(settings, is_deliberate)) is None:
            return settings
        log.warning("The given settings for learning and experiments are ignored as out of date: %s.", cause)
        return configuration.with_learning(settings, configuration.learned_under(self.settings))

    def configure(self, settings: Settings) -> None:
        """Goes on with these settings."""
        if changed := configuration.changes(self.settings, settings):
            self._change(settings, changed)

    def _change(self, settings: Settings, changed: dict[str, tuple[Any, Any]]) -> None:
        """A model whose own settings have changed is replaced by one that is warmed up."""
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
        if not part.is_implied:
            self._count_events(counts_by_kind(fresh))
        self._is_remote = is_remote or none_remote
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
        """Applies events that have been counted, and that the clock has passed. So no list falls due."""
        for _ in self._take(events):
            pass

    def _walk(self, batch: Batch, remote: Array, most: int) -> Steps:
        clock_before = self._clock.moment
        clocks = self._clock.walk(batch)
        cursors = [
            DomainCursor(domain, self._refits[family], self._hit_rates[family], self._schedules_refits)
            for family, domain in self._domains.items()
        ]
        for cursor in cursors:
            cursor.prepare(batch, clocks, remote)
        if self.publishes and not self.fires_timers:
            for place in first_places(batch, remote):
                self._publisher.set_one(batch, place, clocks.item(place), remote.item(place))
        walk = Walk(batch, clocks, remote, cursors, self._publisher if self.publishes and self.fires_timers else None)
        return walk.run(
            clock_before, most, self._raise_version, lambda at: self._obey(batch, at, clocks.item(at), remote.item(at))
        )

    def _raise_version(self, events: int) -> None:
        self.counters.version += events

    def _obey(self, batch: Batch, at: int, clock: int, remote: bool) -> Steps:
        kind = batch.rows["kind"][at]
        if kind == Kind.REQUEST and not remote:
            answer = None
            with self.around_list(request := batch.detail(at)):
                answer = self.answer(request)
            yield answer
        elif kind in (Kind.DISMISS, Kind.UNDISMISS):
            self._controls.dismissals.add(batch.read(at, "user"), batch.rows["via"].item(at), batch.detail(at))
        elif kind == Kind.REFIT and self._schedules_refits:
            self.close_baskets()
            for refits in self._refits.values():
                refits.refit_now(clock)
        elif kind == Kind.TICK and self._schedules_refits and batch.rows["amount"][at] > 0:  # no fit was running
            for refits in self._refits.values():
                refits.tick(clock)

    def close_baskets(self) -> None:
        """Closes the open baskets now."""
        for domain in self._domains.values():
            domain.close_baskets()

    def end_catalogue(self) -> None:
        """For a driver that knows that no more of the catalogue is coming. Otherwise the next event shows that."""
        shop = self._domains.get(Purchases.family)
        if isinstance(shop, Purchases) and shop.relearning.is_due and self._schedules_refits:
            self._refits[shop.family].refit_now(self.clock or 0)
            self.counters.version += 1
            self.unsaved += 1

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

    def begin_shared_refit(self, family: str) -> Callable[[], bytes]:
        self.close_baskets()
        return self._refits[family].begin_shared(self.clock or 0, self.share)

    def load_shared_refit(self, family: str, result: bytes) -> None:
        self._refits[family].load_shared(self.clock or 0, result)
        self.unsaved += 1

    def own_weights(self) -> dict[str, bytes]:
        return averages.own_weights(self._columns)

    def blend_in(self, weights: dict[str, bytes], share: float) -> None:
        averages.blend_in(self._columns, weights, share)
        self.unsaved += 1

    def rewind(self, ids: int, merges: int, orders: int) -> None:
        """Goes back to these counts of event ids, marks and orders, for a worker that applies events again."""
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
        """Returns those of the first few thousand due lists that have changed.

        Users in `complete` wait for no debounce.
        """
        lists = self._publisher.due_lists(self.clock or 0, complete)
        self.unsaved += lists is not None
        return lists or []

    # Saving

    def changes(self) -> Changes:
        """What has changed since the last commit. Write it all in one batch, then call `committed`."""
        self._source.changes = dict(self.sorted_changes({}))  # for questions that are put during the write
        return dict(self._source.changes)

    def sorted_changes(self, extra: Changes) -> SortedChanges:
        """The same together with `extra`, for a driver that puts no question until it has committed."""
        changes = dict(self._source.changes)
        for family, domain in self._domains.items():
            changes |= domain.changes() | self._refits[family].changes()
        changes |= self.ledger.changes()
        pages = self._columns.changes()
        changes[COUNTERS_KEY] = msgspec.json.encode(self.counters)
        changes[MANIFEST_KEY] = msgspec.json.encode(self._columns.manifest)
        changes |= self._publisher.timers.changes() if "_publisher" in vars(self) else {}
        return merged(changes | extra, pages, *(domain.changed_records() for domain in self._domains.values()))

    def fetch_ahead(self, batch: Batch, executor: Executor) -> None:
        """Has the records for the batch after the next read meanwhile. Call it before each batch is applied."""
        for domain in self._domains.values():
            domain.fetch_ahead(batch, executor)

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
