"""A whole catalogue: `item` events of one instant, and then a `catalogue` event that withdraws all other items."""

from collections.abc import Iterable
from typing import Any

from tiderec.errors import LogError
from tiderec.schema.events import Event
from tiderec.schema.fields import MAX_TEXT


class WholeCatalogue:
    """Checks a whole catalogue. It is told of every row before any is sent, so that a refusal changes nothing."""

    def __init__(self) -> None:
        self._is_listed: dict[str, bool] = {}  # by item, whether one of its own events lists it

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.type != "item" or event.item is None:
                raise _refusal(f"a whole catalogue holds only items, but this one has a {event.type} event")
            lists = not event.store and (event.price is None or event.title is not None)
            self._is_listed[event.item] = self._is_listed.get(event.item) or lists

    def add_bad(self, row: Any, fault: str) -> None:
        """A rejected row still names its item, which would otherwise be withdrawn."""
        item = row.get("item", row.get("id")) if isinstance(row, dict) else None
        if type(item) in (str, int) and len(str(item)) <= MAX_TEXT:
            self._is_listed.setdefault(str(item), False)
        elif item is not None or not isinstance(row, dict) or "item" not in row:
            raise _refusal(f"the whole catalogue has a row whose item cannot be told, and may be cut off: {fault}")

    def closing(self, time: int, offered: int | None) -> list[Event]:
        """The events to send after its own. If nobody knows how many items are on offer, the engine checks that."""
        named = len(self._is_listed)
        if not named:
            raise _refusal("the whole catalogue names no item")
        if offered is not None and 2 * named < offered:
            raise _refusal(
                f"the whole catalogue looks cut off: it names {named:,} items, and {offered:,} are on offer. If it has "
                "really shrunk so much, first send the items that have gone with `available` false"
            )
        listings = [Event("item", time, item=item) for item, is_listed in self._is_listed.items() if not is_listed]
        return [*listings, Event("catalogue", time, count=named if offered is None else None)]


def _refusal(cause: str) -> LogError:
    return LogError(f"{cause}. Nothing was changed")
