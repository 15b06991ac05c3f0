"""The engine's dealings with people: their sign-ins and erasures, their published lists, and exports.

`people` moves the facts. This adds what follows from that for the rest of the engine.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.domains.export import Export, Note, Rows
from tiderec.domains.purchases import Purchases
from tiderec.domains.shop_export import export_catalogue
from tiderec.engine.publishing import Maker, Publisher, Steps
from tiderec.engine.questions import Questions
from tiderec.lists import Answer
from tiderec.people.browsing import CartsAndSales, Views
from tiderec.people.people import Outcome, People, Workers
from tiderec.people.purchases import Orders
from tiderec.people.store import Holdings
from tiderec.people.ties import Ties
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event, Request, format_time
from tiderec.schema.feeds import FEEDS, family_of
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Settings
from tiderec.state.clock import NEVER
from tiderec.state.keys import key_of
from tiderec.state.store import Source
from tiderec.state.timers import stored_states

ERASED = "erased"
"""The `model` of the empty list that tells readers to forget a user's feed."""

MERGED = "merged"
"""The same for a guest who has signed in, and whose lists are now the person's."""

IsRemote = Callable[[Batch], Array]


class Persons(Questions):
    def __init__(self, settings: Settings, source: Source, executor: Executor | None, publish: bool) -> None:
        self.publishes = publish
        self.around_list: Callable[[Request | None], AbstractContextManager] = nullcontext  # it may swallow an error
        self.hand_over: Callable[[Event], None] | None = None  # in a cluster, sends facts that move to every worker
        self.pass_on: Callable[[Iterator[Event]], None] = lambda events: None  # in a cluster, views and carts that move
        self.erasures: list[tuple[int, int]] = []  # the key of each id erased since the last commit, and the time
        self._is_remote: IsRemote = none_remote  # for the batch that is being applied
        super().__init__(settings, source, executor)

    @abstractmethod
    def _learn_again(self, events: Batch) -> None: ...

    @abstractmethod
    def close_baskets(self) -> None: ...

    @abstractmethod
    def finish_refits(self) -> None: ...

    @cached_property
    def _publisher(self) -> Publisher:
        """The publisher of lists. Making it reads everyone's timers, so a question never calls for it."""
        return Publisher(self._source, self.settings, self._domains, Maker(self._answer, self._issue, self.around_list))

    @property
    def _holdings(self) -> Holdings:
        parts = self.sign_ins, self._domains, self._controls, self.ledger, self._tie_log
        return Holdings(*parts, self._published, lambda: self._publisher.timers, self._learn_again, self.finish_refits)

    def _published(self) -> Source:
        """Where the state of the published lists is read."""
        return self._publisher.timers.source if "_publisher" in vars(self) else self._source

    def _issue(self, user: str, feed: str, time: int, answer: Answer) -> Recommendations:
        self.counters.version += 1
        return self._list(user, feed, time, None, *answer)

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
            self.pass_on(self._moved_browsing(outcome))

    def _owns(self, user: str) -> bool:
        return self._is_remote is none_remote or not self._is_remote(Batch.of([Event("tick", 0, user=user)]))[0]

    def _withdraw_lists(self, outcome: Outcome, guest: str, time: int) -> Steps:
        """Withdraws the lists of an erased person, and of an id that has come to stand for someone else."""
        for user in filter(self._owns, dict.fromkeys([*outcome.erased, guest])):
            states = stored_states(self._published(), user)
            is_erased = user in outcome.erased and (user in outcome.lost or not states)
            if states and (is_erased or self.sign_ins.resolve(user) != user):
                self._publisher.timers.forget(user)
            elif not is_erased:
                continue
            feeds, model = (FEEDS, ERASED) if is_erased else (states, MERGED)
            yield from [self._list(user, feed, time, None, model, []) for feed in feeds if self.publishes]
        wiped = {user for user in outcome.erased if Ties in outcome.lost.get(user, ())}
        if wiped or (outcome.erased and self._reworded()):  # it reads all timers
            is_gone = {"follows": wiped.__contains__, **self.forgetful_feeds()}
            yield from self._publisher.timers.retract(is_gone, time + 1)

    def _renew_lists(self, outcome: Outcome, time: int) -> None:
        """Has the lists made again of whoever has gained or lost anything."""
        for user in filter(self._owns, outcome.gained | outcome.lost) if self.publishes else ():
            self._publisher.after_move(user, Orders in outcome.gained.get(user, ()), time)

    def _moved_browsing(self, outcome: Outcome) -> Iterator[Event]:
        """Yields the views and carts that one of our own users has lost, which no other worker may have."""
        for ring in (Views, CartsAndSales):
            if any(ring in stores and self._owns(user) for user, stores in outcome.lost.items()):
                for user in (user for user, stores in outcome.gained.items() if ring in stores):
                    yield from ring(self._holdings).as_events(user)

    def describe(self, user: str) -> dict[str, Any]:
        """Everything held about a user, or about the person whom their id stands for."""
        described = People(self._holdings).describe(user)
        orders = self._orders_of(described["user"]) if len(self.arrivals.orders) else []
        return described | {"orders": orders} if orders else described

    def _orders_of(self, person: str) -> list[dict[str, Any]]:
        """Describes the orders of a person.

        A version stays under the id that it came with, so that its refunds reach whoever holds its purchases.
        """
        sign_ins = self.sign_ins
        ids = [person, *filter(None, map(sign_ins.name, sign_ins.guests_of(sign_ins.id_of(person))))]
        orders = self.arrivals.orders.of_ids([key_of(name.encode()) for name in ids])
        owned, is_kept = sign_ins.resolved(Batch.of(Event("purchase", one.time, user=one.user) for one in orders))
        return [
            {"order": one.id, "time": format_time(one.time), "units": one.units}
            | ({} if one.updated is None else {"updated": format_time(one.updated)})
            for at, one in enumerate(orders)
            if is_kept[at] and owned.read(at, "user") == person
        ]

    def export(self) -> Export:
        """All that is held, as rows of a log."""
        yield from People(self._holdings).export(self.clock or 0)
        if isinstance(purchases := self._domains.get(Purchases.family), Purchases):
            yield from export_catalogue(purchases.shop, self.clock or 0)
        if self.clock is not None:
            yield Rows("tick", {"time": [self.clock]})
        yield Note(len(self.arrivals.orders), "{} versions of orders are given as their purchases and refunds.")
        yield Note(self.id_count, "{} event ids are held only as hashes, so a new state will not know their repeats.")

    def forgetful_feeds(self) -> dict[str, Callable[[str], bool]]:
        """Returns the feeds in which an erasure also takes items or their titles along, and a test for that."""
        feeds = [feed for feed in ("ratings", "sites") if feed in self._domains]
        tests: dict[str, Callable[[str], bool]] = {
            feed: cache(partial(_is_gone, self._domains[feed])) for feed in feeds
        }
        if reworded := self._reworded():
            tests |= {feed: reworded.__contains__ for feed in FEEDS if family_of(feed) == Purchases.family}
        return tests

    def _reworded(self) -> set[str]:
        purchases = self._domains.get(Purchases.family)
        return purchases.shop.content.reworded if isinstance(purchases, Purchases) else set()

    def held(self, events: Batch) -> Array:
        """For each event, how many like it the state holds."""
        return People(self._holdings).count_held(events)


def none_remote(batch: Batch) -> Array:
    return np.zeros(len(batch), bool)


def _is_gone(domain: Domain, item: str) -> bool:
    return not domain.vocabulary.row(item)
