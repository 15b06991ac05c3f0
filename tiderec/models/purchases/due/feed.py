"""The `due` feed: what a shopper has bought before, by the chance that they buy it again within some days."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.observers import Hook
from tiderec.models.base import NO_ROWS, Offer, Resolved
from tiderec.models.purchases.base import PurchaseModel
from tiderec.models.purchases.context import new_context
from tiderec.models.purchases.due.calibration import CALIBRATION
from tiderec.models.purchases.due.chances import CHANCE, Question, rank
from tiderec.models.purchases.due.forecasts import ENDS, FORECAST, QUEUE_LENGTH, STATE, TERMS, Trainer
from tiderec.models.purchases.due.panel import Panel, panel_share
from tiderec.models.purchases.due.signals import FADINGS, SIGNALS, Fact, Workspace
from tiderec.models.purchases.due.trade import LINES, MARKS
from tiderec.models.purchases.due.training import observe
from tiderec.models.purchases.habits import Habit, is_due, spoken_days, why_habit
from tiderec.models.purchases.profile import NOTE, new_profile
from tiderec.models.ranking.learner import new_learner
from tiderec.models.ranking.network import new_network, twin_of
from tiderec.schema.events import DAY_MS, format_time
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.schema.times import END_MS
from tiderec.state.columns import view
from tiderec.state.hits import HitRecord
from tiderec.state.shop import Shop
from tiderec.state.shoppers import MAX_OLDER_ITEMS

_ROWS_PER_LIST = 16


class Due(PurchaseModel):
    gives_chances = True

    def __init__(self, shop: Shop, settings: Settings, hits: HitRecord) -> None:
        super().__init__(shop, settings, hits)
        columns = self.columns
        before = len(columns.by_name)
        with columns.declaring("products, feed due", "due:"):
            self._net = new_network(columns, "network", SIGNALS, ())
            self._learner = new_learner(columns, "network", SIGNALS, self._net)
            self._calibrations = columns.column("calibrations", CALIBRATION, length=len(TERMS)).data
            self._random = columns.random("random").data
            self._queues = [columns.column(f"forecasts.{term}", FORECAST) for term in range(len(TERMS))]
            self._ends = columns.column("forecasts.ends", ENDS, length=len(TERMS)).data
            self._trade = columns.column("trade", np.int64, (2,), MARKS).data[:MARKS]
            self._state = columns.column("state", STATE, length=1).data
        self._saved = [*columns.by_name.values()][before:]
        self._state["is_warm"] |= not len(shop.history)
        self._notes = self.items.scratch(NOTE), shop.catalogue.categories.scratch(NOTE)
        self._marks = self.items.scratch(np.int32)
        self._places = self.items.scratch(np.int32)
        self._context = new_context(np.zeros(0, np.int32))
        self._served = twin_of(self._net)
        self._panel = Panel(shop.cache)
        self._members = NO_ROWS

    @view
    def _work(self) -> Workspace:
        lines = self.settings.purchases.lines_per_user
        return Workspace(
            net=self._net,
            calibrations=self._calibrations,
            category=self.shop.catalogue.category.data,
            profile=new_profile(self._notes[0].data, self._notes[1].data, lines, FADINGS),
            context=self._context,
            signals=np.zeros(len(self._net.centres), np.float32),
            facts=np.zeros(len(Fact), np.int16),
            marks=self._marks.data,
            items=np.empty(lines + MAX_OLDER_ITEMS, np.int32),
            chances=np.empty(lines + MAX_OLDER_ITEMS, np.float32),
            best=np.empty(lines + MAX_OLDER_ITEMS, np.int32),
        )

    # Learning

    def observer(self) -> tuple[Hook, Any]:
        return observe, self._trainer

    @view
    def _trainer(self) -> Trainer:
        return Trainer(
            work=self._work,
            served=self._served,
            learner=self._learner,
            state=self._state,
            trade=self._trade,
            queues=tuple(queue.data for queue in self._queues),
            ends=self._ends,
            random=self._random,
            panel=self._members,
            places=self._places.data,
            days_until=np.empty(len(self._work.profile.items.habits), np.float32),
            weights=np.zeros(_ROWS_PER_LIST, np.float32),
            rows=np.zeros(1, np.int64),
        )

    def expect(self, clock: int, events: int) -> None:
        """Readies the panel and the queues, if a round of forecasts may come with these events, up to this clock."""
        overdue_ms = clock - self._state["next_time"].item(0)
        if overdue_ms < 0:
            return
        most_rounds = 1 + min(events, overdue_ms // DAY_MS)
        for queue, made in zip(self._queues, self._ends["made"].tolist(), strict=False):
            queue.reserve(min(made + most_rounds * self.items.index.size, QUEUE_LENGTH))
        if (members := self._panel.slots(self._share)) is not self._members:
            self._members = members
            self.columns.views.clear()

    def note_cached(self) -> None:
        """Notes the cached shoppers for the panel. It must be called before their cache is emptied."""
        self._panel.note_cached(self._share)

    @property
    def _share(self) -> float:
        return panel_share(self._state["read"].item(0), self._state["shoppers"].item(0))

    @property
    def is_warm(self) -> bool:
        return bool(self._state["is_warm"][0])

    def stop_training(self) -> None:
        """For a shop that goes through its history only to count."""
        self._state["next_time"] = END_MS

    def take_over(self, other: "Due") -> None:
        """Takes what the model of another shop has learned by going through this shop's history."""
        for column, learned in zip(self._saved, other._saved, strict=True):
            column.assign(learned.data)
        unread = self.shop.history.written - len(self.shop.history)
        self._state["read"] += unread
        self._trade[:, LINES] += unread

    # Lists

    def offers(self, request: Resolved, users: Sequence[str]) -> Iterator[Offer]:
        """Offers what is due for each user.

        A stranger's list is empty, since popularity says nothing of what is due.
        """
        barred = request.barred
        k = request.k
        if request.pool is not None:
            barred = np.ones_like(barred)
            barred[request.pool] = request.barred[request.pool]
            k = len(request.pool)
        elif len(request.also):  # they may be anywhere in the order
            barred = barred.copy()
            barred[request.also] = False
            k = len(barred)
        for user, found in self._chances(request._replace(barred=barred, k=k), users):
            is_all = len(found) < k or k != request.k or request.pool is not None
            explain = partial(_explain, found, request.time)
            yield Offer(user, found["item"], found["chance"], is_all, explain, partial(_due_times, found))

    def _chances(self, request: Resolved, users: Sequence[str]) -> Iterator[tuple[str, Array]]:
        """Each user's k likeliest items, as `CHANCE`."""
        k = min(request.k, len(self._work.best))
        asked = Question(request.time, float(request.days), k, request.barred, self.shop.catalogue.sales.data)
        for names, shoppers, slots in self.shop.cache.chunks(users):
            sizes = np.empty(len(names), np.int32)
            found = np.empty(len(names) * k, CHANCE)
            rank(self._work, shoppers, slots, asked, sizes, found)
            start = 0
            for name, size in zip(names, sizes.tolist(), strict=True):
                yield name, found[start : start + size]
                start += size


def _habits(found: Array, places: Array) -> list[Habit]:
    return [Habit(*fields[2:]) for fields in found.take(places).tolist()]


def _explain(found: Array, time: int, places: Array) -> list[Why]:
    return [_reason(habit, time) for habit in _habits(found, places)]


def _due_times(found: Array, places: Array) -> list[str | None]:
    return [_due_at(habit) for habit in _habits(found, places)]


def _reason(habit: Habit, time: int) -> Why:
    days_since = (time - habit.last_time) / DAY_MS
    is_early = days_since < habit.rhythm_days and not is_due(habit.rhythm_days, days_since)
    return Why("rhythm", days=spoken_days(habit.rhythm_days)) if is_early else why_habit(habit, time)


def _due_at(habit: Habit) -> str | None:
    if not habit.rhythm_days:
        return None
    return format_time(min(habit.last_time + round(habit.rhythm_days * 1440) * 60_000, END_MS - 1))
