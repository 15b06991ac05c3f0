"""Any of the models behind river's interface for recommenders."""

from collections.abc import Hashable, Iterable, Mapping
from math import inf
from typing import Any

from river.reco.base import Ranker as RiverRanker

from tiderec.recommender import Recommender
from tiderec.schema.events import parse_event
from tiderec.schema.feeds import family_of
from tiderec.schema.fields import parse_time

_EVENTS = {  # by feed: the type of event, and its fields for river's `item` and `y`
    "products": ("purchase", "item", None),
    "follows": ("follow", "target", None),
    "ratings": ("rating", "item", "value"),
    "sites": ("visit", "item", "count"),
}
_CONTEXT = ("quantity", "price", "category")
_START_MS = parse_time("2000-01-01")
_STEP_MS = 60_000


class Ranker(RiverRanker):
    """`y` is a rating, a count of visits or, for purchases and follows, whether there was one.

    >>> model = Ranker("products", "top-pop")
    >>> for user, item in [("ann", "tea"), ("bob", "tea"), ("bob", "jam")]:
    ...     model.learn_one(user, item, True)
    >>> model.rank("cy", {"jam", "tea"})
    ['tea', 'jam']

    The context `x` may hold `time`, and a purchase's `quantity`, `price` and `category`. Events without a time come
    a minute apart, so that a run can be repeated. `settings` are by dotted name. Other kinds of event, such as
    trust, go to `recommender`.
    """

    def __init__(
        self,
        feed: str = "ratings",
        model: str | None = None,
        settings: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.feed = feed
        self.model = model
        self.settings = settings
        parse_event({"type": "request", "user": "anyone", "feed": feed}, 0)  # refuses an unknown feed
        chosen: dict[str, Any] = {f"models.{family_of(feed)}": model, "seed": seed, **(settings or {})}
        self.recommender = Recommender(**chosen)
        self._now_ms: int | None = None

    @property
    def is_contextual(self) -> bool:
        return True

    def learn_one(self, user: Hashable, item: Hashable, y: Any, x: Mapping[Any, Any] | None = None) -> None:
        """Learns from one event.

        Outside `ratings`, a `y` of 0 or less says that nothing happened, and only time passes.
        """
        (kind, item_field, y_field) = _EVENTS[family_of(self.feed)]
        x = x or {}
        time_ms = self._time_ms(x, _START_MS if self._now_ms is None else self._now_ms + _STEP_MS)
        if kind == "rating" or y > 0:
            event = {"type": kind, "time": time_ms / 1000, "user": str(user), item_field: str(item)}
            amount = {y_field: float(y)} if y_field else {name: x.get(name) for name in _CONTEXT}
            self.recommender.learn_one(event | amount)
        self._now_ms = max(time_ms, self._now_ms or 0)

    def predict_one(self, user: Hashable, item: Hashable, x: Mapping[Any, Any] | None = None) -> Any:
        """The item's score, or minus infinity if the feed would never list it, as with someone already followed."""
        return self._scores(user, [item], x).get(str(item), -inf)

    def rank(self, user: Hashable, items: Iterable[Hashable], x: Mapping[Any, Any] | None = None) -> list[Hashable]:
        """All of the items, best first, scored in one call."""
        items = sorted(items, key=str)  # a set has no order of its own to break ties by
        scores = self._scores(user, items, x)
        return sorted(items, key=lambda item: -scores.get(str(item), -inf))

    def _scores(self, user: Hashable, items: list[Hashable], x: Mapping[Any, Any] | None) -> dict[str, float]:
        at = self._time_ms(x or {}, self._now_ms or _START_MS) / 1000
        answer = self.recommender.recommend(str(user), self.feed, at=at, candidates=list(map(str, items)))
        return {entry.id: entry.score for entry in answer.items}

    @staticmethod
    def _time_ms(x: Mapping[Any, Any], otherwise: int) -> int:
        return otherwise if x.get("time") is None else parse_time(x["time"])
