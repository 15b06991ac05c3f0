"""The lists that were last published for a person, and what they have been reminded of."""

from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.export import Export
from tiderec.people.store import Facts, PersonalStore
from tiderec.schema.events import format_time
from tiderec.schema.feeds import DUE
from tiderec.state.timers import stored_states


class Published(PersonalStore):
    """The store of a person's reminders. Their lists follow from everything else, and are made again."""

    row = np.dtype([("time", "<i8"), ("via", "<i4"), ("item", "<i4")])  # the item's place among the texts
    is_shared = False

    def get(self, person: str) -> Facts:
        state = stored_states(self.holdings.published(), person).get(DUE)
        return self._facts(state.listed_at or {} if state else {})

    def alone(self, facts: Facts) -> Facts:
        return self._facts(_by_item(facts))

    def _facts(self, listed_at: dict[str, int]) -> Facts:
        rows = [(time, 0, place) for place, time in enumerate(listed_at.values())]
        return Facts(np.array(rows, self.row), tuple(listed_at))

    def remove(self, person: str, facts: Facts, is_leaving: Array, is_erasure: bool) -> None:
        if is_leaving.any():
            self.holdings.timers().set_reminders(person, _by_item(Facts(facts.rows[~is_leaving], facts.texts)))

    def add(self, person: str, facts: Facts) -> None:
        both = sorted([*_by_item(self.get(person)).items(), *_by_item(facts).items()], key=lambda pair: pair[1])
        self.holdings.timers().set_reminders(person, dict(both))

    def describe(self, person: str) -> dict[str, Any]:
        described: dict[str, dict[str, Any]] = {}
        for feed, state in stored_states(self.holdings.published(), person).items():
            next_look = None if state.due is None else format_time(state.due)
            reminded = {item: format_time(time) for item, time in (state.listed_at or {}).items()}
            described[feed] = {"items": state.published, "next_look": next_look}
            described[feed] |= {"reminded": reminded} if reminded else {}
        return {"published": described}

    def export(self, clock: int) -> Export:
        """A new state publishes lists of its own."""
        yield from ()


def _by_item(facts: Facts) -> dict[str, int]:
    return {facts.texts[item]: time for time, _, item in facts.rows.tolist()}
