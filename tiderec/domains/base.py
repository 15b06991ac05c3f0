"""A domain is one kind of behaviour. It ingests its events into its state, and its models observe and rank."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import cache
from itertools import repeat
from typing import Any, ClassVar, Self

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import top
from tiderec.domains.filters import NO_FILTER, Filter, Filters
from tiderec.domains.models import Models
from tiderec.models.base import Arrays, Model, Resolved
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Settings
from tiderec.state.columns import ColumnStore
from tiderec.state.sign_ins import SignIns
from tiderec.state.store import Changes, MemoryStore, SortedChanges
from tiderec.state.timelines import END_OF_TIME
from tiderec.state.vocabulary import Vocabulary

FALLBACK = "top-pop"
_FIRST_REFIT = 1000  # events, in a warm-up

log = logging.getLogger(__name__)


class Domain(ABC):
    family: ClassVar[str]  # its main feed, which names it in the table of event types and in the settings
    also_takes: ClassVar[tuple[Kind, ...]] = ()  # events of other domains, which do not bring it into being
    lists_people: ClassVar[bool] = False  # if so, nobody is listed to themselves
    ranks_all_of_few: ClassVar[bool] = False  # whether its models score every row, if the filters leave few

    vocabulary: Vocabulary  # of the things that it recommends
    models: Models
    sign_ins: SignIns  # the engine's

    def __init__(self, columns: ColumnStore, settings: Settings, others: Mapping[str, "Domain"]) -> None:
        self.columns = columns
        self.settings = settings
        self.others = others

    @classmethod
    @cache
    def takes(cls) -> Array:
        """Returns, by the number of a kind of event, whether this domain takes it."""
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
        """Makes this blank domain take on another's rows, and prepare what that holds as events.

        Returns their number.
        """

    def warm_up(self) -> None:
        """Each new model goes through what is held in a blank domain, and takes over what it learned there."""
        for scope in self.models.take_new() if self.has_activity() else ():
            settings = self.models.by_scope[scope].settings
            twin = self.blank(settings)
            count = twin.prepare_held(self)
            name = getattr(settings.models, self.family)
            log.warning("Warming up the %s model %s from the %s events that are held.", self.family, name, f"{count:,}")
            twin.go_through(count)
            for name, column in self.models.columns_of(scope).items():
                column.assign(twin.models.columns_of("")[name].data)

    def go_through(self, count: int) -> None:
        """In a blank domain: learns the prepared events, with a refit each time that their number has doubled."""
        done = 0
        while done < count:
            start = done
            done = min(max(2 * done, _FIRST_REFIT), count)
            self.learn(start, done, END_OF_TIME if done == count else -END_OF_TIME)
            self.load_fitted(self.models.fit(self.models.refit_inputs()))

    # Refits

    def wants_refit(self, is_idle: bool) -> bool:
        """Whether something calls for one before the schedule does. `is_idle` says that a live stream has paused."""
        return False

    def refit_inputs(self) -> Arrays:
        return self.models.refit_inputs()

    def fit(self, inputs: Arrays) -> Arrays:
        return self.models.fit(inputs)

    def begin_recount(self, share: float) -> Callable[[], Arrays]:
        """Returns work for another thread, whose result joins a refit's.

        `share` is this worker's share of the users.
        """
        return dict

    def load_fitted(self, fitted: Arrays) -> None:
        self.models.load_fitted(fitted)

    # What lists read

    def model_of(self, feed: str) -> Model:
        """The model of a feed that has its own in the table of feeds."""
        return self.models.of_feed(feed)

    @property
    def filters(self) -> Filters | None:
        """The catalogue's, if what it recommends can be in there."""
        return None

    def doubts_any(self, rows: Array) -> bool:
        """Whether one of these rows may be listed only to those who have seen it, so that not all can be ranked."""
        return False

    def by_row(self, by_item: Array) -> Array:
        """Takes an array that goes by the catalogue's rows to one that goes by the domain's."""
        return by_item

    def items_at(self, rows: Array) -> Array:
        """The catalogue's row for each of these, or 0."""
        return np.zeros_like(rows)

    def titles(self, rows: Sequence[int]) -> Iterable[str | None]:
        if not (filters := self.filters):
            return repeat(None)
        return filters.catalogue.titles_of(self.items_at(np.array(rows, np.int32)).tolist())

    def barred(self, wanted: Filter) -> Array:
        """Returns, by row, whether these filters leave it out, whoever asks."""
        if filters := self.filters:
            return self.by_row(filters.barred(wanted))
        return np.zeros(self.vocabulary.index.size, bool)

    def as_ranked(self, wanted: Filter) -> Filter:
        """The same filters, over the rows that its models rank."""
        return wanted

    def popular(self, user: str, time: int, k: int) -> list[str]:
        """The ids that popularity alone would list for this user."""
        request = Resolved(self.family, time, k, self.barred(self.as_ranked(NO_FILTER)), serves_strangers=True)
        (offer,) = self.models.fallback.offers(request, [user])
        return self.vocabulary.names(offer.rows[top(offer.scores, k)].tolist())

    def begins_basket(self, user: str, time: int) -> bool:
        """Whether an event of this time would be news to the user's list, and not the rest of what it has seen."""
        return True

    # People

    @abstractmethod
    def users(self) -> Iterator[str]:
        """Everyone who has a personal list."""

    def has_activity(self) -> bool:
        """Whether anyone has done what this domain's lists are about."""
        return self.vocabulary.known > 1

    # Saving

    def changes(self) -> Changes:
        """What must be saved besides columns and records."""
        return {}

    def changed_records(self) -> SortedChanges:
        """The users' own records that have changed, if the domain keeps any."""
        return iter(())

    def fetch_ahead(self, batch: Batch, executor: Executor) -> None:  # noqa: B027
        """Has the records read that these events will need, if the domain keeps any."""

    def committed(self) -> None:  # noqa: B027
        """Tells the domain that its changes are in the store, so that it may drop caches."""

    def is_full(self) -> bool:
        """Whether memory calls for a commit."""
        return False
