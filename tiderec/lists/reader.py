"""Plans requests, and has them answered by the model that each calls for."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tiderec.domains import DOMAINS, Domain
from tiderec.domains.base import FALLBACK
from tiderec.domains.shop_lists import ShopLists
from tiderec.lists.desk import MOST_ROWS, Desk
from tiderec.lists.plans import Answer, Ask, Plan, Rules
from tiderec.lists.scopes import Scopes
from tiderec.lists.scored import answer_by_scores
from tiderec.lists.variants import Groups, Variants
from tiderec.lists.words import Words
from tiderec.models.purchases.ranker.model import Ranker
from tiderec.schema.arms import NO_MODEL, arm_rules, under_rules
from tiderec.schema.configuration import arms
from tiderec.schema.events import Request
from tiderec.schema.feeds import DUE, TABLE
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Settings

Aside = Callable[[Callable[[], None]], None]
"""Runs a kernel. Meanwhile a driver may let other threads ask questions, but must let none apply events."""

_KEPT_PLANS = 256
_LONGEST_KEPT = 4096  # bytes of wishes
_wishes_of = attrgetter(*(name for name in Kind.REQUEST.optional if name != "user"))
_encode = msgspec.json.Encoder().encode


class Threads(NamedTuple):
    """What a driver lends, to make many lists at once."""

    size: int
    executor: Executor


class Reader:
    """Answers requests. One thread at a time may be in its methods, apart from those that are in an `Aside`."""

    def __init__(self, settings: Settings, domains: Mapping[str, Domain]) -> None:
        self.settings = settings
        self._domains = domains
        self._impressions = {arm: one.impressions for arm, one in ({None: settings} | arms(settings)).items()}
        self._arms_rules = {arm: arm_rules(table) for arm, table in settings.experiment.arms.items()}
        self._plans: dict[Hashable, Plan] = {}
        self._planned_at = -1
        self._kept: dict[str, tuple[Scopes, Words]] = {}
        self._groups: Groups | None = None
        self._free_desks: list[Desk] = []
        self._desk_count = 0

    # Plans

    @property
    def main_feed(self) -> str:
        """The feed meant when none is named: `products`, unless only other kinds of event have arrived."""
        active = [family for family in DOMAINS if family in self._domains]
        return next((family for family in active if self._domains[family].has_activity()), [*active, "products"][0])

    def plan(self, request: Request, arm: str | None, version: int) -> Plan:
        """Plans are remembered for as long as the state's `version` stays the same."""
        if version != self._planned_at or len(self._plans) >= _KEPT_PLANS:
            self._plans.clear()
            self._planned_at = version
        wishes = _encode(_wishes_of(request))
        rules = self._arms_rules[arm] if arm else None
        is_timeless = request.max_age_days is None and (rules is None or rules.max_age_days is None)
        key = wishes, arm, None if is_timeless else request.time
        if (plan := self._plans.get(key)) is None:
            plan = self._make_plan(request, arm)
            if len(wishes) <= _LONGEST_KEPT:
                self._plans[key] = plan
        return plan

    def _make_plan(self, request: Request, arm: str | None) -> Plan:
        """Plans a request for an arm.

        With candidates and no `k`, all of them are ranked, even by a domain that has had no events.
        """
        feed = request.feed or self.main_feed
        family = self._family_for(feed, request.items or [])
        if family not in self._domains and not request.candidates:
            return Plan(feed, family, arm, FALLBACK)
        domain = self._domains.get(family) or DOMAINS[family].blank(self.settings, self._domains)
        if arm is not None and arm not in domain.models.by_arm:
            return Plan(feed, family, arm, NO_MODEL)
        if TABLE[feed].models:
            model = domain.model_of(feed)
            name = feed
        else:
            model = domain.models.by_arm.get(arm, domain.models.main)
            name = domain.models.name_in(model.settings)
        k = request.k or (self.settings.publish.k if request.candidates is None else len(request.candidates))
        request = replace(request, feed=feed, k=k)
        if arm and (rules := self._arms_rules[arm]) and family == "products" and feed != DUE:
            request = under_rules(request, rules)
        scopes, words = self._kept_for(domain)
        variants = None
        if isinstance(domain, ShopLists) and domain.catalogue.has_variants:
            if self._groups is None or self._groups.stamp != domain.filters.stamp:
                self._groups = Groups(domain.shop, domain.filters)
            variants = Variants(request, self._groups, words)
            request = variants.by_product
        made = Rules(request, domain, model, scopes, words, self._planned_at, self._impressions[arm])
        return Plan(feed, family, arm, name, made, variants)

    def _family_for(self, feed: str, items: list[str]) -> str:
        """Returns the first domain that can serve a feed and in which someone has chosen one of these items."""
        for family in TABLE[feed].models if len(TABLE[feed].models) > 1 else ():
            domain = self._domains.get(family)
            if domain and domain.has_activity() and any(domain.vocabulary.row_list(items)):
                return family
        return TABLE[feed].family

    def _kept_for(self, domain: Domain) -> tuple[Scopes, Words]:
        scopes, words = self._kept.get(domain.family) or (Scopes(domain), Words(domain))
        if domain.family in self._domains:
            self._kept[domain.family] = scopes, words
        words.refresh()
        return scopes, words

    # Answers

    def answer(self, ask: Ask, aside: Aside | None = None) -> Answer:
        if ask.plan.variants:
            return _by_variant(ask, self._answer(_by_product(ask), aside))
        return self._answer(ask, aside)

    def _answer(self, ask: Ask, aside: Aside | None) -> Answer:
        if (rules := ask.plan.rules) is None:
            return ask.plan.model_name, []
        desk = self._free_desks.pop() if self._free_desks else self._new_desk()
        try:
            if type(ranker := rules.model) is not Ranker:
                return answer_by_scores(desk, ask, [ask.user])[ask.user]
            desk.lay_out(ranker, (ask,))
            aside(desk.run) if aside else desk.run()
            return desk.answers()[0] or answer_by_scores(desk, ask, [ask.user], are_strangers=True)[ask.user]
        finally:
            self._free_desks.append(desk)

    def answer_many(self, asks: Sequence[Ask], threads: Threads | None = None) -> list[Answer]:
        """The same answers as one by one. Rows for one ranker share calls of its kernel, whatever their rules."""
        if self._groups is None:
            return self._answer_many(asks, threads)
        return list(map(_by_variant, asks, self._answer_many(list(map(_by_product, asks)), threads)))

    def _answer_many(self, asks: Sequence[Ask], threads: Threads | None) -> list[Answer]:
        answers: list[Any] = [None] * len(asks)
        by_ranker: dict[Ranker, list[int]] = defaultdict(list)
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for at, ask in enumerate(asks):
            if (rules := ask.plan.rules) is None:
                answers[at] = ask.plan.model_name, []
            elif type(rules.model) is Ranker:
                by_ranker[rules.model].append(at)
            else:
                alike[at if ask.unwanted or ask.factors else (ask.plan, ask.time)].append(at)
        for ranker, places in by_ranker.items():
            for at, answer in zip(places, self._rank(ranker, [asks[at] for at in places], threads), strict=True):
                answers[at] = answer
        desk = self._free_desks.pop() if self._free_desks else self._new_desk()
        try:
            for places in alike.values():
                by_user = answer_by_scores(desk, asks[places[0]], list(dict.fromkeys(asks[at].user for at in places)))
                for at in places:
                    answers[at] = by_user[asks[at].user]
            for at, ask in enumerate(asks):
                answers[at] = answers[at] or answer_by_scores(desk, ask, [ask.user], are_strangers=True)[ask.user]
        finally:
            self._free_desks.append(desk)
        return answers

    def _rank(self, ranker: Ranker, asks: list[Ask], threads: Threads | None) -> list[Answer | None]:
        """The threads run the kernel alone. This one lays out the next rows and words the last answers meanwhile."""
        answers: list[Answer | None] = []
        under_way: deque[tuple[Desk, Future[None] | None]] = deque()

        def finish_oldest() -> None:
            desk, running = under_way[0]
            running.result() if running else desk.run()
            answers.extend(desk.answers())
            self._free_desks.append(under_way.popleft()[0])

        try:
            for first in range(0, len(asks), MOST_ROWS):
                desk = self._free_desks.pop() if self._free_desks else self._new_desk()
                desk.lay_out(ranker, asks[first : first + MOST_ROWS])
                under_way.append((desk, threads.executor.submit(desk.run) if threads else None))
                if not threads or len(under_way) == 2 * threads.size:
                    finish_oldest()
            while under_way:
                finish_oldest()
        finally:
            if under_way:
                wait([running for _, running in under_way if running])
                self._free_desks += [desk for desk, _ in under_way]
        return answers

    def _new_desk(self) -> Desk:
        self._desk_count += 1
        return Desk(self._desk_count - 1)


def _by_product(ask: Ask) -> Ask:
    """Puts a user's part of a request in terms of products, so that to dismiss a variant is to dismiss its product."""
    if not (variants := ask.plan.variants):
        return ask
    unwanted = variants.products(ask.unwanted) + variants.lacking(ask.user)
    return replace(ask, unwanted=unwanted, factors=ask.factors and variants.fatigue_by_product(ask.factors))


def _by_variant(ask: Ask, answer: Answer) -> Answer:
    return (answer[0], variants.entries(answer[1], ask.user)) if (variants := ask.plan.variants) else answer
