"""What a store of personal data must be able to do. Moving and erasing are both built on `get`, `remove` and `add`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.domains.controls import Controls
from tiderec.domains.export import Export
from tiderec.domains.purchases import Purchases
from tiderec.experiments.ledger import Ledger
from tiderec.schema.batch import Batch
from tiderec.state.shop import Shop
from tiderec.state.sign_ins import SignIns
from tiderec.state.store import Source
from tiderec.state.tie_log import TieLog
from tiderec.state.timers import Timers


class Holdings(NamedTuple):
    """The parts of an engine that hold anything personal."""

    sign_ins: SignIns
    domains: Mapping[str, Domain]
    controls: Controls
    ledger: Ledger
    tie_log: TieLog
    published: Callable[[], Source]  # where the state of published lists is read
    timers: Callable[[], Timers]  # through which it is changed
    learn_again: Callable[[Batch], None]  # applies events without counting them
    finish_refits: Callable[[], None]


class Facts(NamedTuple):
    """Things that were done, in a form that means the same on every worker."""

    rows: Array  # each has a `time` and, as `via`, the id that it came under; 0 is the person's own
    texts: tuple[str, ...] = ()  # that the rows refer to


class PersonalStore(ABC):
    row: ClassVar[np.dtype]  # of its facts
    family: ClassVar[str | None] = None  # of the domain without which it holds nothing
    is_shared: ClassVar[bool]  # every worker holds everyone's; otherwise only a person's owner does

    def __init__(self, holdings: Holdings) -> None:
        self.holdings = holdings

    @abstractmethod
    def get(self, person: str) -> Facts:
        """All of a person's facts."""

    def alone(self, facts: Facts) -> Facts:
        """The same facts, without the texts that none of their rows refers to."""
        return facts

    def may_hold_guests(self, person: str) -> bool:
        """Whether any of a person's facts may have come under another id. A store whose `get` is slow can say no."""
        return True

    @abstractmethod
    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        """Takes out the marked ones of what `get` has just given. An erasure also takes what was learned from them."""

    def forget_ids(self, ids: list[str]) -> None:  # noqa: B027
        """Before an erasure: drops anything that is not a fact, and hangs on one of the person's ids."""

    def forget_erased(self) -> None:  # noqa: B027
        """After an erasure: drops the words that no fact refers to any longer."""

    @abstractmethod
    def add(self, person: str, facts: Facts) -> None:
        """Gives a person facts that were removed from another. Nothing shared counts them again."""

    @abstractmethod
    def describe(self, person: str) -> dict[str, Any]:
        """What it holds of a person, as JSON values."""

    @abstractmethod
    def export(self, clock: int) -> Export:
        """Everyone's facts as events, each under the id that it came with."""

    def count_held(self, events: Batch) -> Array:
        """For each event, how many like it its user has here. Only a store in which repeats add up must tell."""
        return np.zeros(len(events), np.int64)

    def ids_as_sent(self, people: Any, vias: Array) -> Array:
        """The ids that facts came under, given their people's."""
        names = np.empty(len(vias), object)
        names[:] = people
        for at in np.flatnonzero(vias).tolist():
            names[at] = self.holdings.sign_ins.name(vias.item(at)) or names[at]
        return names


class ShopStore(PersonalStore):
    family = Purchases.family

    @property
    def purchases(self) -> Purchases:
        domain = self.holdings.domains[Purchases.family]
        assert isinstance(domain, Purchases)
        return domain

    @property
    def shop(self) -> Shop:
        return self.purchases.shop


def count_equal(held: Array, asked: Array) -> Array:
    """How often each of the asked numbers occurs among the held ones."""
    held = np.sort(held)
    return held.searchsorted(asked, "right") - held.searchsorted(asked)


def fact_hashes(users: Array | int, times: Array, items: Array) -> Array:
    """One number for each fact. A user's key is a hash already."""
    return users + times * 0x1E3779B97F4A7C15 + items
