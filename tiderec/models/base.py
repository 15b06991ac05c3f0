"""What a model does, whatever it recommends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.observers import Hook
from tiderec.compiled.topk import top
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.columns import Column, ColumnStore
from tiderec.state.hits import HitRecord
from tiderec.state.vocabulary import Vocabulary

Arrays = dict[str, Array]
NO_ROWS = np.zeros(0, np.int32)
DEFAULT_DAYS = 7.0
_SPARE_ROWS = 200  # popular rows that are scored beyond k, when the model's own proposals fall short


class Resolved(NamedTuple):
    """A request, with rows in place of ids. Row 0 stands for any id that nobody has seen."""

    feed: str
    time: int
    k: int
    barred: Array  # by row: whether the filters leave it out. It must not be written to
    pool: Array | None = None  # if given, these distinct int32 rows are ranked, and no others
    has_candidates: bool = False  # whether the request named the pool
    items: Array = NO_ROWS  # the known ones of those on the page or in the cart, in their order. They are barred
    days: float = DEFAULT_DAYS  # the horizon of the `due` feed
    also: Array = NO_ROWS  # rows to score beside those that the model retrieves. They are barred, but not by a filter
    serves_strangers: bool = False  # otherwise a user whom the model does not know gets no list from it
    user: int = 0  # a slot or a row, once `offers` has come to them


class Offer(NamedTuple):
    """Scored candidates for one user's list. It can be explained until the model makes its next offer."""

    user: str
    rows: Array
    scores: Array
    is_all: bool  # whether the model has no more to offer
    explain: Callable[[Array], list[Why]]  # given places in `rows`
    due_times: Callable[[Array], list[str | None]] | None = None  # likewise
    model: str | None = None  # what to call its maker, if not by its usual name


class Group(NamedTuple):
    """For people to look at."""

    members: int
    items: int
    density: float  # the share of member and item pairs that have an event
    chances: Array  # by known row: in proportion to how often the group chooses it


class Model(ABC):
    """It observes the events that its domain takes in, and ranks.

    All that it learns lives in the columns that it declares, which is how it is saved and replicated.
    """

    personal: ClassVar[bool] = True  # whether scores depend on who asks
    is_filled_up: ClassVar[bool] = True  # whether popular rows make up what its proposals lack
    least_boosted: float | None = None  # if scores are amounts, not log odds: what a boost takes 0 to be
    gives_chances: ClassVar[bool] = False  # whether scores are probabilities
    fallback: "Model"  # ranks by popularity, to fill lists up. The domain sets it

    def __init__(self, columns: ColumnStore, vocabulary: Vocabulary, settings: Settings, hits: HitRecord) -> None:
        self.columns = columns
        self.vocabulary = vocabulary
        self.settings = settings
        self.hits = hits

    # Learning

    def observer(self) -> tuple[Hook, Any] | None:
        """What the domain's loop is to call, which is always the same function, and the arrays to pass to it."""
        return None

    def make_room(self) -> None:  # noqa: B027
        """The vocabularies may have grown, and events are about to be observed."""

    # Lists. None of these may change what the model has learned.

    def offers(self, request: Resolved, users: Sequence[str]) -> Iterator[Offer]:
        """Retrieves and scores for each user whom it knows. Each step may use the scratch of the one before."""
        for name in users:
            asked = request._replace(user=self.locate(name))
            if request.serves_strangers or self.knows(asked.user):
                rows = self.retrieve(asked)
                is_all = request.pool is not None or len(rows) < request.k
                if len(request.also):
                    rows = np.concatenate([rows, self.eligible(asked, request.also)], dtype=np.int32)
                yield Offer(name, rows, self.score(asked, rows), is_all, partial(self.explain, asked, rows))

    @abstractmethod
    def locate(self, user: str) -> int:
        """The number by which the domain's state knows this user, or 0."""

    def knows(self, user: int) -> bool:
        """Whether there is anything personal to go on."""
        return user > 0

    @abstractmethod
    def eligible(self, request: Resolved, rows: Array) -> Array:
        """Those of the rows that the feed's rules allow for this user."""

    def allowed(self, request: Resolved, rows: Array) -> Array:
        return self.eligible(request, rows.compress(~request.barred.take(rows)))

    def retrieve(self, request: Resolved) -> Array:
        """The rows to score: at least k, unless no more are eligible. Popular rows make up what the model lacks."""
        proposed = self.propose(request)
        if request.pool is not None:
            return self.allowed(request, request.pool)
        if proposed is None:
            return self.allowed(request, self.vocabulary.present())
        rows = self.allowed(request, proposed)
        if not self.is_filled_up or len(rows) >= max(request.k, len(proposed) // 2):
            return rows
        rest = self.allowed(request, self.vocabulary.present())
        return np.union1d(rows, rest[top(self.fallback.score(request, rest), request.k + _SPARE_ROWS)])

    def propose(self, request: Resolved) -> Array | None:
        """Distinct int32 rows that are worth scoring, or None for all."""
        return None

    def score(self, request: Resolved, rows: Array) -> Array:
        """A finite float32 for each row; higher is better."""
        raise NotImplementedError

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        """A true reason for each of `rows[best]`."""
        raise NotImplementedError

    # Refits

    @classmethod
    def is_refitted(cls) -> bool:
        return cls.refit_inputs is not Model.refit_inputs

    def refit_inputs(self) -> Arrays:
        """Copies of whatever `fit` needs."""
        return {}

    @classmethod
    def fit(cls, inputs: Arrays, settings: Settings) -> Arrays:
        """Retrains, perhaps in another thread or after a restart, so from its arguments alone."""
        raise NotImplementedError

    def load_fitted(self, fitted: Arrays) -> None:
        """Swaps in the result of `fit`. Rows may have been added since its inputs were copied."""
        raise NotImplementedError

    def catalogue_columns(self) -> tuple[Column, ...]:
        """The columns that it would have learned otherwise under another catalogue: see `domains.relearning`."""
        return ()

    def count_again(self) -> None:  # noqa: B027
        """Brings its sums by category or by term into line with the catalogue and its items' sales."""

    def groups(self) -> list[Group]:
        return []
