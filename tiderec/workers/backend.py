"""What the HTTP routes need of whatever runs the engine: the embedded live loop, or a worker in a cluster."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from tiderec.engine import Engine
from tiderec.engine.groups import GroupView
from tiderec.engine.questions import Standing
from tiderec.engine.search import Found
from tiderec.errors import TiderecError
from tiderec.schema.audience import Audience, AudienceRequest
from tiderec.schema.events import Event
from tiderec.schema.lists import Item, Recommendations
from tiderec.schema.report import Period, Report
from tiderec.schema.requests import Page
from tiderec.stream.codec import Reject
from tiderec.workers.broadcast import Broadcast
from tiderec.workers.metrics import Monitor
from tiderec.workers.status import Status

Result = TypeVar("Result")

PRESENT = -1
"""As the time of a request or an erasure: the backend puts `ticks.present` in its place."""


class UnavailableError(TiderecError):
    """The backend cannot do this now, and has not done it. The caller may try again."""


class Taken(msgspec.Struct):
    """What came of a submission, as far as the backend knows by the time that it is durable."""

    repeated: int | None = None  # events whose ids had been seen
    lists: list[Recommendations] = []  # the answers to its `request` events


class Backend(Protocol):
    """What a server asks of its driver. Every method is called on the event loop, and must not block it."""

    monitor: Monitor
    broadcast: Broadcast

    @property
    def is_alive(self) -> bool:
        """Whether the driver can go on. It is False once only a restart can help."""

    async def submit(self, events: Sequence[Event], rejects: Sequence[Reject] = ()) -> Taken:
        """Returns once the events would survive a crash. `rejects` came with them, and are for the record."""

    async def answer(self, request: Event) -> Recommendations: ...

    async def page(self, page: Page) -> dict[str, Recommendations]:
        """Returns a list for each rail."""

    async def export(self, user: str) -> dict[str, Any]:
        """Everything held about a user."""

    async def read(self, question: Callable[[Engine], Result]) -> Result:
        """Asks the engine about the state that every worker holds."""

    async def item(self, name: str) -> Item | None:
        return await self.read(lambda engine: engine.describe_item(name))

    async def count_offered(self) -> int:
        """How many of the catalogue's items are available."""
        return await self.read(lambda engine: engine.count_offered())

    async def standing(self, user: str, items: list[str]) -> Standing:
        """Returns what the storefront must know of a user and some items.

        It reflects every event that an earlier answer has.
        """
        return await self.read(lambda engine: engine.standing(user, items))

    async def find_items(self, query: str, k: int) -> list[Found]:
        return await self.read(lambda engine: engine.find_items(query, k))

    async def audience(self, wanted: AudienceRequest) -> Audience:
        """Finds an audience. It reads every shopper, so events and other questions must be let in meanwhile."""

    async def report(self, period: Period) -> Report:
        """Returns the report of all users, whichever worker has them."""

    async def groups(self) -> dict[str, list[GroupView]]:
        """Returns each feed's groups."""
        return await self.read(lambda engine: engine.groups())

    async def status(self) -> Status:
        """Answers at once, ready or not, so it may be a moment old."""
