"""An open state, and what can be asked of it. No question changes any later answer."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import msgspec
import numpy as np

from tiderec import migrations
from tiderec.domains import DOMAINS, Domain
from tiderec.domains.controls import Controls
from tiderec.domains.impressions import MeasuredPurchases
from tiderec.domains.purchases import Purchases
from tiderec.engine.answers import Answers
from tiderec.engine.arrivals import Arrivals
from tiderec.engine.groups import GroupView, group_views
from tiderec.engine.hit_rate import HitRate
from tiderec.engine.refits import Refits
from tiderec.engine.search import Found, ItemSearch
from tiderec.engine.status import FeedStatus, feed_status
from tiderec.experiments.ledger import Ledger
from tiderec.experiments.record import MONEY_UNITS
from tiderec.experiments.report import make_report
from tiderec.experiments.totals import Totals
from tiderec.lists import Reader
from tiderec.schema import configuration
from tiderec.schema.events import format_time
from tiderec.schema.feeds import family_of
from tiderec.schema.lists import Item
from tiderec.schema.report import ALL_TIME, REPORTED_ITEMS, Earner, Period, Report
from tiderec.schema.settings import Settings
from tiderec.state.clock import Clock
from tiderec.state.columns import ColumnStore
from tiderec.state.manifest import Manifest
from tiderec.state.seen_ids import SeenIds
from tiderec.state.sign_ins import SignIns
from tiderec.state.store import COUNTERS_KEY, FORMAT, Overlay, Source
from tiderec.state.tie_log import TieLog


class Counters(msgspec.Struct):
    events: dict[str, int] = {}
    rejected: int = 0
    repeated: int = 0  # events dropped because their id had been seen
    version: int = 0  # of the lists; it rises with each event that is not a request, and each list published
    domains: list[str] = []  # those that have had an event
    caught_up: bool = False  # set by a live driver once the clock has reached the wall clock


class Standing(msgspec.Struct):
    """What decides whether a visitor's token still holds, and which items and slots it may name."""

    person: str  # whom the id stands for now
    has_signed_in: bool  # ever, as someone else
    unknown_items: list[str]
    slots: list[str]  # that the report has names for


class Questions(Answers):
    share: float  # of the users, that this engine owns

    def __init__(self, settings: Settings, source: Source, executor: Executor | None) -> None:
        manifest = migrations.manifest_of(source, configuration.learned_under(settings))
        self._upgraded = migrations.Upgraded(source, manifest.first_settings)
        self._source = Overlay(self._upgraded, {})
        self._executor = executor
        self.counters = msgspec.json.decode(source.get(COUNTERS_KEY) or b"{}", type=Counters)
        self._open(settings, manifest)

    def _open(self, settings: Settings, manifest: Manifest) -> None:
        self.settings = settings = configuration.with_learning(settings, manifest.settings)
        self._columns = ColumnStore(self._source, settings.seed, manifest)
        self._domains: dict[str, Domain] = {}
        with self._columns.declaring("engine"):
            self.sign_ins = SignIns(self._columns)
            self._controls = Controls(self._columns, self._domains, self.sign_ins)
            self._clock = Clock(self._columns, settings.stream.max_jump_days)
            self._seen_ids = SeenIds(self._columns, settings.stream.id_horizon)
            self.arrivals = Arrivals(self._columns, settings)
            self._tie_log = TieLog(self._columns)
            self._old_handovers = migrations.upgrade_engine(self._columns, self.sign_ins, self._seen_ids)
        self.ledger = self._upgraded.ledger = Ledger(self._source, settings, self.sign_ins)
        self._reader = Reader(settings, self._domains)
        self._refits: dict[str, Refits] = {}
        self._hit_rates: dict[str, HitRate] = {}
        self._search = ItemSearch()
        for family in self.counters.domains:
            self._activate(family)
        manifest.format = FORMAT

    def _activate(self, family: str) -> None:
        with self._columns.declaring(family):
            domain = self._domains[family] = DOMAINS[family](self._columns, self.settings, self._domains)
            self._refits[family] = Refits(domain, self._executor)
            self._hit_rates[family] = HitRate(domain, self._answer)
        domain.sign_ins = self.sign_ins
        if isinstance(domain, MeasuredPurchases):
            domain.ledger = self.ledger
            domain.shop.share = self.share
            self.ledger.shop = domain.shop
        migrations.upgrade_domain(domain)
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

    def describe_item(self, name: str) -> Item | None:
        shop = self._domains.get(Purchases.family)
        return shop.describe_item(name) if isinstance(shop, Purchases) else None

    def standing(self, user: str, items: list[str]) -> Standing:
        shop = self._domains.get(Purchases.family)
        unknown = [item for item in items if shop is None or not shop.vocabulary.row(item)]
        return Standing(
            self.sign_ins.resolve(user), self.sign_ins.has_signed_in(user), unknown, list(self.ledger.rules.slots)
        )

    def count_offered(self) -> int:
        """How many of the items that `item` events have described are available."""
        shop = self._domains.get(Purchases.family)
        return shop.catalogue.count_offered() if isinstance(shop, Purchases) else 0

    def find_items(self, query: str, k: int) -> list[Found]:
        shop = self._domains.get(Purchases.family)
        return self._search.find(shop.catalogue, query, k) if isinstance(shop, Purchases) else []

    def report(self, totals: Totals | None = None, period: Period = ALL_TIME, items: int = REPORTED_ITEMS) -> Report:
        """Returns the report of this engine's users, or of those that the given totals are over."""
        totals = totals or self.ledger.totals(period)
        made = make_report(totals, self.ledger.trials, period)
        for key, (money, purchases) in totals.best_items(items).items():
            catalogue = self.ledger.shop.catalogue
            row = catalogue.vocabulary.index.find(np.array([key])).item()
            made.items.append(
                Earner(catalogue.vocabulary.name(row), catalogue.title_of(row), purchases, money / MONEY_UNITS)
            )
        return made

    def users(self, feed: str | None = None) -> Iterator[str]:
        """Everyone who has a personal list in this feed."""
        domain = self._domains.get(family_of(feed or self.main_feed))
        return domain.users() if domain else iter(())

    def summary(self) -> dict[str, Any]:
        """Returns what the state holds, in figures. It counts users by reading them all."""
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
