"""An open state, and what can be asked of it. No question changes any later answer."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import msgspec

from tiderec.domains import DOMAINS, Domain
from tiderec.domains.controls import Controls
from tiderec.domains.export import Export, Note, Rows, rows_of
from tiderec.domains.impressions import MeasuredPurchases
from tiderec.domains.purchases import Purchases
from tiderec.engine.answers import Answers
from tiderec.engine.arrivals import Arrivals
from tiderec.engine.groups import GroupView, group_views
from tiderec.engine.hit_rate import HitRate
from tiderec.engine.refits import Refits
from tiderec.engine.search import Found, ItemSearch
from tiderec.engine.status import FeedStatus, feed_status
from tiderec.engine.timers import describe_states, stored_states
from tiderec.experiments.ledger import Ledger
from tiderec.experiments.report import make_report
from tiderec.experiments.totals import Totals
from tiderec.schema import settings as configuration
from tiderec.schema.events import Event, format_time
from tiderec.schema.feeds import family_of
from tiderec.schema.lists import Item
from tiderec.schema.report import Report
from tiderec.schema.settings import Settings
from tiderec.state.aliases import Aliases
from tiderec.state.clock import Clock
from tiderec.state.columns import ColumnStore
from tiderec.state.erasures import Erasures
from tiderec.state.manifest import Manifest
from tiderec.state.migrate import COUNTERS_KEY, migrate
from tiderec.state.seen_ids import SeenIds
from tiderec.state.store import MemoryStore, Overlay, Source


class Counters(msgspec.Struct):
    events: dict[str, int] = {}
    rejected: int = 0
    repeated: int = 0  # events dropped because their id had been seen
    version: int = 0  # of the lists; it rises with each event that is not a request, and each list published
    domains: list[str] = []  # those that have had an event
    caught_up: bool = False  # set by a live driver once the clock has reached the wall clock


class Standing(msgspec.Struct):
    """What decides whether a visitor's token still holds, and which items it may name."""

    has_signed_in: bool  # ever, as someone else
    unknown_items: list[str]


class Questions(Answers):
    def __init__(self, settings: Settings, source: Source, executor: Executor | None) -> None:
        self._source, self._executor = Overlay(source, {}), executor
        self.counters = msgspec.json.decode(source.get(COUNTERS_KEY) or b"{}", type=Counters)
        self._open(settings, migrate(source, configuration.learned_under(settings)))

    def _open(self, settings: Settings, manifest: Manifest) -> None:
        self.settings = settings = configuration.with_learning(settings, manifest.settings)
        self._columns = ColumnStore(self._source, settings.seed, manifest)
        self._domains: dict[str, Domain] = {}
        with self._columns.declaring("engine"):
            self._controls = Controls(self._columns, self._domains)
            self._clock = Clock(self._columns, settings.stream.max_jump_days)
            self._seen_ids = SeenIds(self._columns, settings.stream.id_horizon)
            self.arrivals = Arrivals(self._columns, settings)
            self._erasures, self.aliases = Erasures(self._columns, self._clock), Aliases(self._columns)
        self._refits: dict[str, Refits] = {}
        self._hit_rates: dict[str, HitRate] = {}
        self._search = ItemSearch()
        self.ledger = Ledger(MemoryStore(), settings, lambda user, time: [])  # until there is a shop
        for family in self.counters.domains:
            self._activate(family)

    def _activate(self, family: str) -> None:
        with self._columns.declaring(family):
            domain = self._domains[family] = DOMAINS[family](self._columns, self.settings, self._domains)
            self._refits[family] = Refits(domain, self._executor)
            self._hit_rates[family] = HitRate(domain, self._answer)
        domain.erasures = self._erasures
        if isinstance(domain, MeasuredPurchases):
            self.ledger = domain.ledger
        domain.warm_up()
        self.counters.domains = list(dict.fromkeys([*self.counters.domains, family]))

    @property
    def clock(self) -> int | None:
        return self._clock.now

    @property
    def latest(self) -> int:
        """The time of the latest thing that a user did, even if the clock has not followed it."""
        return self._clock.latest

    @property
    def id_count(self) -> int:
        return self._seen_ids.count

    def _timers(self) -> Source:
        """Where the state of the published lists is read."""
        return self._source

    def describe_item(self, name: str) -> Item | None:
        shop = self._domains.get(Purchases.family)
        return shop.describe_item(name) if isinstance(shop, Purchases) else None

    def standing(self, user: str, items: list[str]) -> Standing:
        known = [domain.vocabulary for family, domain in self._domains.items() if family != "follows"]
        unknown = [item for item in items if not any(vocabulary.row(item) for vocabulary in known)]
        return Standing(self.aliases.time_of(user) is not None, unknown)

    def count_offered(self) -> int:
        """How many of the items that `item` events have described are available."""
        shop = self._domains.get(Purchases.family)
        return shop.catalogue.count_offered() if isinstance(shop, Purchases) else 0

    def find_items(self, query: str, k: int) -> list[Found]:
        shop = self._domains.get(Purchases.family)
        return self._search.find(shop.catalogue, query, k) if isinstance(shop, Purchases) else []

    def report(self, totals: Totals | None = None) -> Report:
        """Of its own users, or of those that these totals are over."""
        return make_report(totals or self.ledger.totals(), self.ledger.trial)

    def users(self, feed: str | None = None) -> Iterator[str]:
        """Everyone who has a personal list in this feed."""
        domain = self._domains.get(family_of(feed or self.main_feed))
        return domain.users() if domain else iter(())

    def describe(self, user: str) -> dict[str, Any]:
        """Everything held about a user, or about the person whom their id stands for."""
        user = self.aliases.resolve(user)
        held: dict[str, Any] = {"user": user, "purchases": 0, "following": []}
        held |= {"merged": guests} if (guests := self.aliases.guests_of(user)) else {}
        for domain in self._domains.values():
            held |= domain.describe(user)
        return (
            held | self._controls.describe(user) | {"published": describe_states(stored_states(self._timers(), user))}
        )

    def summary(self) -> dict[str, Any]:
        """It counts users by reading them all."""
        return {
            "events": dict(sorted(self.counters.events.items())),
            "users": len({user for domain in self._domains.values() for user in domain.users()}),
            "rejected": self.counters.rejected,
            "repeated": self.counters.repeated,
            **({"prices_left_out": left_out} if (left_out := self.arrivals.currencies.left_out()) else {}),
            "clock": None if self.clock is None else format_time(self.clock),
            "feeds": {
                family: {name: getattr(status, name) for name in ("model", "catalogue", "refits", "hit_rate")}
                for family, status in self.feeds().items()
            },
        }

    def feeds(self) -> dict[str, FeedStatus]:
        return {
            name: feed_status(one, self._refits[name], self._hit_rates[name], self.clock or 0)
            for name, one in self._domains.items()
        }

    def groups(self) -> dict[str, list[GroupView]]:
        return {family: group_views(domain) for family, domain in self._domains.items()}

    def export(self) -> Export:
        """All that is held, as rows of a log."""
        for domain in self._domains.values():
            yield from domain.export(self.clock or 0)
        yield from self._controls.export()
        yield from rows_of(Event("merge", time, user=one, target=to) for one, to, time in self.aliases.everyone())
        if self.clock is not None:
            yield Rows("tick", {"time": [self.clock]})
        yield Note(self.id_count, "{} event ids are held only as hashes, so a new state will not know their repeats.")
