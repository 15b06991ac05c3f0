"""What the engine does with views that a cluster sends to their owner alone. `workers/cluster/views.py` sends them."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.purchases import Purchases
from tiderec.engine.arrivals import with_capitals
from tiderec.engine.persons import Persons
from tiderec.engine.publishing import first_places
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.state import routed_views
from tiderec.state.clock import NEVER
from tiderec.state.shop import Shop


class RoutedViews(Persons):
    """Such a view changes nothing on which all workers must agree, so it may be taken in at any point, and again."""

    unsaved: int

    @property
    def _shop(self) -> Shop | None:
        purchases = self._domains.get(Purchases.family)
        return purchases.shop if isinstance(purchases, Purchases) else None

    def may_route(self, batch: Batch) -> Array:
        """Marks the views that the other workers can do without.

        They need any that names a new or doubted item, has a date that the clock would doubt, or ties two spellings
        of an email address.
        """
        if (shop := self._shop) is None or self._clock.moment == NEVER:
            return np.zeros(len(batch), bool)
        items = routed_views.item_rows(shop, batch)
        may = (batch.rows["kind"] == Kind.VIEW.value) & (items > 0) & ~shop.doubted.data[items]
        may &= batch.rows["time"] <= self._clock.moment + self._clock.reach_ms
        may[with_capitals(batch)[:, 0]] = False
        return may

    def take_routed(self, views: Batch, is_news: bool) -> Array:
        """Takes in views, as their owners', and returns their sums. Only news has lists published again.

        No model learns from them: the baskets close first, and the next epoch begins after them.
        """
        assert self._shop is not None
        self.close_baskets()
        self._changed_by(len(views))
        for place in first_places(views, np.zeros(len(views), bool)) if is_news and self.publishes else ():
            self._publisher.set_one(views, place, self._clock.moment, False)
        return routed_views.remember_views(self._shop, views)

    def count_routed(self, count: int) -> None:
        """Counts views that have gone to their owners among the events that the cluster has had."""
        self.counters.events["view"] = self.counters.events.get("view", 0) + count
        self.unsaved += count

    def add_view_sums(self, sums: Array) -> None:
        assert self._shop is not None
        routed_views.count_views(self._shop, sums)
        self._changed_by(1)

    def _changed_by(self, events: int) -> None:
        self.counters.version += events
        self.unsaved += events
