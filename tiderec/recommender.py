"""The Python interface."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from tiderec.schema import configuration
from tiderec.schema.batch import IS_MARK
from tiderec.schema.feeds import SIMILAR
from tiderec.schema.kinds import KINDS
from tiderec.schema.lists import Entry, Item, Recommendations
from tiderec.schema.report import Report, parse_period
from tiderec.schema.requests import parse_page, parse_request
from tiderec.stream.messages import read_event
from tiderec.workers.backend import PRESENT
from tiderec.workers.embedded import Embedded

if TYPE_CHECKING:
    from tiderec.stream.logs import BadRow


class Recommender:
    """Learns from events and makes lists.

    >>> with Recommender() as shop:
    ...     shop.learn_one({"type": "purchase", "user": "u1", "item": "ink", "time": "2024-05-01"})
    ...     [entry.id for entry in shop.recommend("u2").items]
    ['ink']

    With `state`, it continues that folder, and commits as it learns and on closing. With `read_only` too, it
    follows the folder's writer. Other keywords are settings, by section: `models={"products": "pimf"}`.
    `on_list` is given each list that a live worker would publish, and the answer to each `request` event.

    Any thread may call it. In a forked child, one with a `state` is read-only.
    """

    def __init__(
        self,
        state: Path | str | None = None,
        *,
        config: Path | str | None = None,
        read_only: bool = False,
        on_list: Callable[[Recommendations], object] | None = None,
        **overrides: Any,
    ) -> None:
        self._after_mark = 0  # the earliest time for an undated event: after any undated sign-in, sign-out or erasure
        self._driver = Embedded(state, configuration.gather(config, overrides), read_only, on_list)

    def learn_one(self, event: Mapping[str, Any]) -> None:
        """Raises `EventError` if the event is invalid. One with no `time` happens now."""
        now = max(time.time_ns() // 1_000_000, self._after_mark)
        parsed = read_event(event, now)
        if parsed.time == now and IS_MARK[KINDS[parsed.type]]:  # who owns an event follows from its time alone
            parsed.time += 1
            self._after_mark = now + 2
        self._driver.learn_one(parsed)

    def learn_many(self, frame: Any, **options: Any) -> list["BadRow"]:
        """Learns from a pandas, polars or Arrow frame, or a list of events, and returns the rows that it set aside.

        Rows are read as a log's are, in time order. `options` are `input` settings: `columns={"user": "buyer"}`.
        """
        from tiderec.stream.logs import read_batches

        self._driver.check_writable()
        with self._driver as durable:
            given = msgspec.structs.asdict(durable.settings.input) | options
            clock = durable.engine.clock
        reading = configuration.build({f"input.{name}": value for name, value in given.items()}).input
        bad: list[BadRow] = []
        for batch in read_batches([frame], reading, bad.append, clock or 0):
            self._driver.learn(batch)
        with self._driver as durable:
            durable.engine.end_catalogue()
        if bad:
            self._driver.count_rejected(len(bad))
            logging.getLogger("tiderec").warning(
                "Set aside %d rows, such as %s: %s", len(bad), bad[0].place, bad[0].message
            )
        return bad

    def recommend(
        self,
        user: str | int | None = None,
        feed: str | None = None,
        k: int | None = None,
        at: Any = None,
        **wishes: Any,
    ) -> Recommendations:
        """A list as of `at`, which defaults to the time of the latest events.

        `wishes` are the other fields of a request: `category=["tea", "coffee"], max_price=5, boost={"new": 2}`.
        """
        return self._driver.answer(parse_request({"user": user, "feed": feed, "k": k, "at": at, **wishes}, PRESENT))

    def page(
        self, user: str | int | None, rails: Mapping[str, Mapping[str, Any]], **wishes: Any
    ) -> dict[str, Recommendations]:
        """Several lists for one user, by the names of their rails, with no item twice. Earlier rails choose first.

        Each rail has the fields of a request: `{"top": {"k": 4}, "seen": {"feed": "recent"}}`. `wishes` hold for all.
        """
        return self._driver.page(parse_page({"user": user, "rails": rails, **wishes}, PRESENT))

    def recommend_all(
        self, feed: str | None = None, k: int | None = None, at: Any = None, **wishes: Any
    ) -> Iterator[Recommendations]:
        """The list of everyone who has a personal one."""
        with self._driver as durable:
            request = parse_request(dict(user=None, feed=feed, k=k, at=at, **wishes), durable.engine.clock or 0)
        return self._driver.each(lambda durable: durable.answer_all(request))

    def similar(self, item: str | int, k: int = 10, **wishes: Any) -> list[Entry]:
        """Items like this one, best first."""
        return self.recommend(feed=SIMILAR, k=k, items=[item], **wishes).items

    def item(self, item: str | int) -> Item | None:
        """What the catalogue holds of it, or None if no event has named it."""
        with self._driver as durable:
            return durable.engine.describe_item(str(item))

    def inspect(self, user: str | int | None = None) -> dict[str, Any]:
        """Counts of events and users or, for a user, everything held about them."""
        with self._driver as durable:
            return durable.engine.summary() if user is None else durable.engine.describe(str(user))

    def report(self, since: Any = None, until: Any = None) -> Report:
        """What has been shown and earned, by arm and by slot. `until` is itself left out."""
        period = parse_period(since, until)
        with self._driver as durable:
            return durable.engine.report(period=period)

    def commit(self) -> None:
        """Makes everything learned so far survive a crash."""
        self._driver.commit()

    def close(self) -> None:
        self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
