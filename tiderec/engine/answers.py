"""The lists that an open state can be asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import replace

from tiderec.domains import DOMAINS, Domain
from tiderec.domains.base import FALLBACK, Answer
from tiderec.domains.controls import Controls
from tiderec.engine.arms import answer_by_arm
from tiderec.engine.audience import AudienceScan
from tiderec.engine.publishing import ENTRIES_AT_ONCE
from tiderec.experiments.ledger import Ledger
from tiderec.models.base import Threads
from tiderec.schema.audience import AudienceRequest
from tiderec.schema.events import Event, Request, format_time
from tiderec.schema.feeds import DUE, SIMILAR, family_of
from tiderec.schema.lists import Entry, Recommendations
from tiderec.schema.requests import Page
from tiderec.schema.settings import Settings
from tiderec.state.sign_ins import SignIns


class Answers(ABC):
    settings: Settings
    counters: Any
    sign_ins: SignIns
    ledger: Ledger
    _controls: Controls
    _domains: dict[str, Domain]

    @property
    @abstractmethod
    def clock(self) -> int | None: ...

    @abstractmethod
    def users(self, feed: str | None = None) -> Iterator[str]: ...

    def answer(self, request: Request) -> Recommendations:
        request, user = self._completed(request), request.user or ""
        [answer] = self._answer(request, [self.sign_ins.resolve(user)])
        return self._list(user, request.feed or "", request.time, request.id, *answer)

    def page(self, page: Page) -> dict[str, Recommendations]:
        """Each rail leaves out what the rails before it hold."""
        lists: dict[str, Recommendations] = {}
        for name, request in page.rails.items():
            taken = [entry.id for one in lists.values() for entry in one.items]
            lists[name] = self.answer(replace(request, exclude=[*taken, *(request.exclude or ())]))
        return lists

    def answer_all(self, request: Request, threads: Threads) -> Iterator[Recommendations]:
        """The same request, put for each user of its feed. No thread is at work while a list is being yielded."""
        request = self._completed(request)
        feed, everyone = request.feed or "", self.users(request.feed)
        while users := list(islice(everyone, ENTRIES_AT_ONCE // (request.k or 1) + 1)):
            answers = zip(users, self._answer(request, users, threads), strict=True)
            yield from [self._list(user, feed, request.time, request.id, *answer) for user, answer in answers]

    def audience(self, wanted: AudienceRequest, is_own: Callable[[str], bool] = bool) -> AudienceScan:
        return AudienceScan(wanted, filter(is_own, self.users(DUE)), self._answer)

    def _completed(self, request: Request) -> Request:
        """With candidates and no `k`, all of them are ranked."""
        k = request.k or (self.settings.publish.k if request.candidates is None else len(request.candidates))
        return replace(request, feed=request.feed or self.main_feed, k=k)

    def recommend(
        self, user: str, feed: str | None = None, k: int | None = None, at: int | None = None
    ) -> Recommendations:
        return self.answer(Event("request", (self.clock or 0) if at is None else at, user=user, feed=feed, k=k))

    @property
    def main_feed(self) -> str:
        """The feed meant when none is named: `products`, unless only other kinds of event have arrived."""
        if len(self._domains) == 1:
            return next(iter(self._domains))
        active = [family for family in DOMAINS if family in self._domains]
        return next((family for family in active if self._domains[family].has_activity()), [*active, "products"][0])

    def _answer(self, request: Request, users: list[str], threads: Threads | None = None) -> list[Answer]:
        """A domain that has had no events still applies its rules to candidates."""
        family = self._knowing(request.items or []) if request.feed == SIMILAR else family_of(request.feed or "")
        if family not in self._domains and not request.candidates:
            return [(FALLBACK, []) for _ in users]
        domain = self._domains.get(family) or DOMAINS[family].blank(self.settings, self._domains)
        answer = partial(answer_by_arm, domain, self.ledger, threads=threads)
        answers: dict[str, Answer] = {}
        for user in users:
            if unwanted := self._controls.unwanted(family, user):
                (answers[user],) = answer(replace(request, exclude=unwanted + (request.exclude or [])), [user])
        if others := [user for user in users if user not in answers]:
            answers.update(zip(others, answer(request, others), strict=True))
        return [answers[user] for user in users]

    def _knowing(self, items: list[str]) -> str:
        """The first domain in which someone has chosen one of these items, or else that of the catalogue."""
        active = (family for family in ("products", "ratings", "sites") if family in self._domains)
        knows = (
            name
            for name in active
            if self._domains[name].has_activity() and self._domains[name].vocabulary.rows(items).any()
        )
        return next(knows, "products")

    def _list(
        self, user: str, feed: str, time: int, request: str | None, model: str, entries: list[Entry]
    ) -> Recommendations:
        version, arm = self.counters.version, self.ledger.arm(self.sign_ins.resolve(user))
        return Recommendations(user or None, feed, format_time(time), version, request, model, entries, arm)
