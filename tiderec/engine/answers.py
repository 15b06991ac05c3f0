"""The lists that an open state can be asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from tiderec.domains.controls import Controls
from tiderec.engine.audience import AudienceScan
from tiderec.engine.publishing import ENTRIES_AT_ONCE
from tiderec.experiments.ledger import Ledger
from tiderec.lists import Answer, Aside, Ask, Plan, Reader, Threads
from tiderec.schema.audience import AudienceRequest
from tiderec.schema.events import Event, Request, format_time
from tiderec.schema.feeds import DUE, TABLE
from tiderec.schema.lists import Entry, Recommendations
from tiderec.schema.requests import Page
from tiderec.schema.settings import Settings
from tiderec.state.sign_ins import SignIns

_LEAST_FATIGUE = 1e-9  # as a factor


class Answers(ABC):
    """The part of the engine that adds what is known of a person to their request, and has the reader answer it."""

    settings: Settings
    counters: Any
    sign_ins: SignIns
    ledger: Ledger
    _controls: Controls
    _reader: Reader

    @property
    @abstractmethod
    def clock(self) -> int | None: ...

    @abstractmethod
    def users(self, feed: str | None = None) -> Iterator[str]: ...

    @property
    def main_feed(self) -> str:
        return self._reader.main_feed

    def answer(self, request: Request, aside: Aside | None = None) -> Recommendations:
        ask = self._ask(request, self.sign_ins.resolve(request.user or ""))
        return self._answered(request, request.user, ask, self._reader.answer(ask, aside))

    def answer_many(self, requests: Sequence[Request]) -> list[Recommendations]:
        """The same lists as one by one, made in as few calls of the kernel as may be."""
        asks = [self._ask(request, self.sign_ins.resolve(request.user or "")) for request in requests]
        users = [request.user for request in requests]
        return list(map(self._answered, requests, users, asks, self._reader.answer_many(asks)))

    def page(self, page: Page, aside: Aside | None = None) -> dict[str, Recommendations]:
        """Answers a page of requests. Each rail leaves out what the rails before it hold, with the variants of that."""
        user = self.sign_ins.resolve(page.user or "")
        items: list[str] = []
        accounts: list[str] = []
        lists = {}
        for name, request in page.rails.items():
            ask = self._ask(request, user)
            taken = accounts if ask.plan.family == "follows" else items
            if taken:
                ask = Ask(ask.plan, user, ask.time, [*ask.unwanted, *taken], ask.factors, list(taken))
            lists[name] = self._answered(request, page.user, ask, self._reader.answer(ask, aside))
            taken += [entry.id for entry in lists[name].items]
        return lists

    def answer_all(self, request: Request, threads: Threads) -> Iterator[Recommendations]:
        """The same request, put for each user of its feed. No thread is at work while a list is being yielded."""
        everyone = self.users(request.feed)
        k = request.k or len(request.candidates or ()) or self.settings.publish.k
        while users := list(islice(everyone, ENTRIES_AT_ONCE // k + 1)):
            asks = self._asks(request, users)
            answers = zip(asks, self._reader.answer_many(asks, threads), strict=True)
            yield from [self._answered(request, ask.user, ask, answer) for ask, answer in answers]

    def audience(self, wanted: AudienceRequest, is_own: Callable[[str], bool] = bool) -> AudienceScan:
        return AudienceScan(wanted, filter(is_own, self.users(DUE)), self._answer)

    def recommend(
        self, user: str, feed: str | None = None, k: int | None = None, at: int | None = None
    ) -> Recommendations:
        return self.answer(Event("request", (self.clock or 0) if at is None else at, user=user, feed=feed, k=k))

    def _answer(self, request: Request, users: list[str]) -> list[Answer]:
        return self._reader.answer_many(self._asks(request, users))

    def _asks(self, request: Request, users: list[str]) -> list[Ask]:
        """Prepares one request for several users.

        A request may name many ids, so it is planned only once for each arm.
        """
        plans: dict[str | None, Plan] = {}
        return [self._ask(request, user, plans) for user in users]

    def _ask(self, request: Request, user: str, plans: dict[str | None, Plan] | None = None) -> Ask:
        ledger = self.ledger
        arm = ledger.arm(user)
        plan = plans.get(arm) if plans else None
        if plan is None:
            plan = self._reader.plan(request, arm, self.counters.version)
            if plans is not None:
                plans[arm] = plan
        factors = None
        if ledger.is_used and TABLE[plan.feed].tires and (fatigue := ledger.fatigue(arm)) != 1:
            showings = ledger.excess_showings(user, request.time).items()
            factors = {item: max(fatigue**excess, _LEAST_FATIGUE) for item, excess in showings}
        return Ask(plan, user, request.time, self._controls.unwanted(plan.family, user), factors)

    def _answered(self, request: Request, user: str | None, ask: Ask, answer: Answer) -> Recommendations:
        """Wraps an answer as a list. `user` is the id as it was given."""
        time = format_time(request.time)
        return Recommendations(
            user or None, ask.plan.feed, time, self.counters.version, request.id, *answer, ask.plan.arm
        )

    def _list(
        self, user: str, feed: str, time: int, request: str | None, model: str, entries: list[Entry]
    ) -> Recommendations:
        version = self.counters.version
        arm = self.ledger.arm(self.sign_ins.resolve(user))
        return Recommendations(user or None, feed, format_time(time), version, request, model, entries, arm)
