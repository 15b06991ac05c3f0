"""A domain is one kind of behaviour. It ingests its events into its state, and its models observe and rank."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import compress, repeat
from typing import Any, ClassVar, Self

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.filters import Filter, Filters
from tiderec.domains.models import Models
from tiderec.domains.selection import Ranking, Selection, is_crowded
from tiderec.models.base import DEFAULT_DAYS, NO_ROWS, Arrays, Model, Ranked, Resolved, Threads
from tiderec.schema.batch import Batch
from tiderec.schema.events import Request
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Entry
from tiderec.schema.settings import Settings
from tiderec.state.columns import ColumnStore
from tiderec.state.sign_ins import SignIns
from tiderec.state.store import Changes, MemoryStore
from tiderec.state.vocabulary import Vocabulary

Answer = tuple[str, list[Entry]]
"""The name of the model that made a list, and its entries."""

FALLBACK = "top-pop"
END_OF_TIME = 2**62
_UNSEEN = "not seen before"
_FIRST_REFIT = 1000  # events, in a warm-up

log = logging.getLogger(__name__)


class Domain(ABC):
    family: ClassVar[str]  # its main feed, which names it in the table of event types and in the settings
    also_takes: ClassVar[tuple[Kind, ...]] = ()  # events of other domains, which do not bring it into being
    lists_people: ClassVar[bool] = False  # if so, nobody is listed to themselves

    vocabulary: Vocabulary  # of the things that it recommends
    models: Models
    sign_ins: SignIns  # the engine's

    def __init__(self, columns: ColumnStore, settings: Settings, others: Mapping[str, "Domain"]) -> None:
        self.columns, self.settings, self.others = columns, settings, others

    @classmethod
    @cache
    def takes(cls) -> Array:
        """By the number of a kind."""
        return np.array([kind.family == cls.family or kind in cls.also_takes for kind in Kind])

    @classmethod
    def blank(cls, settings: Settings, others: Mapping[str, "Domain"] | None = None) -> Self:
        """One that has had no events, and is saved nowhere."""
        return cls(ColumnStore(MemoryStore(), settings.seed), settings, others or {})

    @property
    def model(self) -> Any:
        """The one that serves whoever has no other."""
        return self.models.main

    # Events

    @abstractmethod
    def prepare(self, batch: Batch, clocks: Array, remote: Array) -> None:
        """Looks up ids and makes room for events of this domain, without yet changing any answer.

        `clocks` is the engine's clock after each. `remote` marks those whose users another worker owns.
        """

    @abstractmethod
    def learn(self, start: int, stop: int, clock: int) -> None:
        """Applies these of the prepared events, which may be none, and then lets time reach `clock`."""

    def close_baskets(self) -> None:
        """Learns now whatever is waiting for the clock to move."""
        self.learn(0, 0, END_OF_TIME)

    def size(self, seen: int) -> int:
        """How many events a refit would learn from, given how many there have been."""
        return seen

    # Models that are new to the state

    @abstractmethod
    def prepare_held(self, other: Self) -> int:
        """In a blank domain: takes on another's rows, and prepares what that holds as events. Returns their number."""

    def warm_up(self) -> None:
        """Each new model goes through what is held in a blank domain, and then takes over what it learned there."""
        for scope in self.models.take_new() if self.has_activity() else ():
            settings = self.models.by_scope[scope].settings
            twin = self.blank(settings)
            count, done = twin.prepare_held(self), 0
            name = getattr(settings.models, self.family)
            log.warning("Warming up the %s model %s from the %s events that are held.", self.family, name, f"{count:,}")
            while done < count:
                start, done = done, min(max(2 * done, _FIRST_REFIT), count)
                twin.learn(start, done, END_OF_TIME if done == count else -END_OF_TIME)
                twin.load_fitted(twin.models.fit(twin.models.refit_inputs()))
            for name, column in self.models.columns_of(scope).items():
                column.assign(twin.models.columns_of("")[name].data)

    def begin_recount(self, share: float) -> Callable[[], Arrays]:
        """For a worker that has this share of the users: work for another thread, whose result joins a refit's."""
        return dict

    def load_fitted(self, fitted: Arrays) -> None:
        self.models.load_fitted(fitted)

    # Lists

    def answer(
        self,
        request: Request,
        users: Sequence[str],
        threads: Threads | None = None,
        factors: Mapping[str, float] | None = None,
        arm: str | None = None,
    ) -> list[Answer]:
        """The same request, with its `feed` and `k` filled in, put for each of these users.

        `factors` boost ids, as the request's own do.
        """
        resolved, unknown = self._resolve(request)
        resolved = resolved._replace(arm=arm) if arm else resolved
        if factors or request.boost or request.per_category or request.offset:
            return [self._select(request, resolved, unknown, user, factors or {}) for user in users]
        answers, per_title = self._rank(resolved, unknown, users, threads), self._per_title(request)
        for at, (_, entries) in enumerate(answers) if per_title else ():
            if is_crowded(entries, per_title):
                answers[at] = self._select(request, resolved, unknown, users[at], {}, answers[at])
        return answers

    def _per_title(self, request: Request) -> int:
        return self.settings.publish.per_title if self.filters and request.candidates is None else 0

    def _chosen(self, request: Resolved) -> tuple[str, Model]:
        model = self.models.by_arm.get(request.arm, self.models.main)
        return self.models.name_in(model.settings), model

    def _rank(
        self, request: Resolved, unknown: list[str], users: Sequence[str], threads: Threads | None
    ) -> list[Answer]:
        answers: dict[str, Answer] = {}
        name, model = self._chosen(request)
        self._collect(name, model.rank(request, users, threads), answers)
        if len(answers) < len(users):
            strangers = [user for user in users if user not in answers]
            self._collect(
                FALLBACK, self.models.fallback.rank(request._replace(serves_strangers=True), strangers, None), answers
            )
        return [self._with_unknown(answers[user], unknown, request.k) if unknown else answers[user] for user in users]

    def _select(
        self,
        request: Request,
        resolved: Resolved,
        unknown: list[str],
        user: str,
        factors: Mapping[str, float],
        plain: Answer | None = None,
    ) -> Answer:
        """`plain` is what the model gives for the request as it stands, if that is known."""
        chosen, model = self._chosen(resolved)
        name = plain[0] if plain else chosen

        def best(barred: Array, k: int) -> list[Entry]:
            nonlocal name
            if plain and barred is resolved.barred and k == resolved.k:
                return plain[1]
            pool = resolved.pool if barred is resolved.barred else self._pool(barred)
            ((name, entries),) = self._rank(resolved._replace(k=k, barred=barred, pool=pool), unknown, [user], None)
            return entries

        def boosted(scores: Array, factors: Array) -> Array:
            return (model if name == chosen else self.models.fallback).boosted(resolved, scores, factors)

        ranking = Ranking(best, boosted, self.vocabulary, resolved.barred, self.filters, self._by_row)
        entries = Selection(request, ranking, self._per_title(request), factors).page()
        return name, entries

    def popular(self, request: Request) -> list[str]:
        """The ids that popularity alone would list for the request's user."""
        resolved = self._resolve(request)[0]._replace(serves_strangers=True)
        (ranked,) = self.models.fallback.rank(resolved, [request.user or ""], None)
        return self.vocabulary.names(ranked.rows)

    def begins_basket(self, user: str, time: int) -> bool:
        """Whether an event of this time would be news to the user's list, and not the rest of what it has seen."""
        return True

    def _resolve(self, request: Request) -> tuple[Resolved, list[str]]:
        """Also returns the candidates that nobody has seen, for which row 0 stands."""
        barred, items, unknown = self.barred(request), NO_ROWS, []
        if request.exclude or request.items or request.candidates is not None:
            barred, items = barred.copy(), self.vocabulary.rows(request.items or ())
            barred[self.vocabulary.rows(request.exclude or ())], barred[items], barred[0] = True, True, False
        if request.candidates is None:
            pool = self._pool(barred)
        else:
            names = self._candidates(request)
            rows = self.vocabulary.rows(names)
            unknown = [name for name, row in zip(names, rows.tolist(), strict=True) if not row]
            pool = np.fromiter(dict.fromkeys(rows.tolist()), np.int32)
        wishes = request.candidates is not None, items[items > 0] if len(items) else items, request.days or DEFAULT_DAYS
        return Resolved(request.feed or self.family, request.time, request.k or 0, barred, pool, *wishes), unknown

    @property
    def filters(self) -> Filters | None:
        """The catalogue's, if what it recommends can be in there."""
        return None

    def _by_row(self, by_catalogue_row: Array) -> Array:
        return by_catalogue_row

    def barred(self, request: Request) -> Array:
        """By row: what the request's filters leave out, whoever asks."""
        if filters := self.filters:
            return self._by_row(filters.barred(Filter.of(request)))
        return np.zeros(self.vocabulary.index.size, bool)

    def _pool(self, barred: Array) -> Array | None:
        """All the rows that are left, if they are so few that the model should pass over none."""
        return None

    def _candidates(self, request: Request) -> list[str]:
        """They are filtered by name, since an unknown one has no row of its own, though the catalogue may know it."""
        excluded = {*(request.exclude or ()), *(request.items or ()), request.user if self.lists_people else None}
        names = [name for name in dict.fromkeys(request.candidates or ()) if name not in excluded]
        if filters := self.filters:
            return list(compress(names, ~filters.barred(Filter.of(request))[filters.catalogue.vocabulary.rows(names)]))
        return names

    def _collect(self, model: str, lists: Iterable[Ranked], answers: dict[str, Answer]) -> None:
        for users, sizes, rows, scores, reasons, name, due_at in lists:
            entries, start = self.entries(rows, scores, reasons), 0
            for entry, time in zip(entries, due_at, strict=False):
                entry.due_at = time
            for user, size in zip(users, sizes, strict=True):
                if size >= 0:
                    answers[user], start = (name or model, entries[start : start + size]), start + size

    def _with_unknown(self, answer: Answer, unknown: list[str], k: int) -> Answer:
        entries: list[Entry] = []
        catalogue = self.filters.catalogue if self.filters else None
        titles = catalogue.titles_of(catalogue.vocabulary.rows(unknown[:k]).tolist()) if catalogue else repeat(None)
        for entry in answer[1]:
            entries += [entry] if entry.id else map(Entry, unknown[:k], repeat(entry.score), repeat(_UNSEEN), titles)
        return answer[0], entries[:k]

    def entries(self, rows: Sequence[int], scores: Sequence[float], reasons: list[str]) -> list[Entry]:
        rounded = [round(score * 1e6) / 1e6 for score in scores]
        return list(map(Entry, self.vocabulary.names(rows), rounded, reasons, self.titles(rows)))

    def titles(self, rows: Sequence[int]) -> Iterable[str | None]:
        return repeat(None)

    # People

    @abstractmethod
    def users(self) -> Iterator[str]:
        """Everyone who has a personal list."""

    def has_activity(self) -> bool:
        """Whether anyone has done what this domain's lists are about."""
        return self.vocabulary.known > 1

    # Saving

    def changes(self) -> Changes:
        """What must be saved besides columns."""
        return {}

    def committed(self) -> None:  # noqa: B027
        """The changes are in the store, so caches may be dropped."""

    def is_full(self) -> bool:
        """Whether memory calls for a commit."""
        return False
