"""What the engine does with events that a cluster sends to their owner alone: see `workers/cluster/router.py`."""

from collections.abc import Mapping

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains.purchases import Purchases
from tiderec.engine.arrivals import with_capitals
from tiderec.engine.persons import IsRemote, Persons
from tiderec.experiments.sights import IS_SEEN, slot_name
from tiderec.schema.batch import Batch
from tiderec.schema.kinds import Kind
from tiderec.state import routed
from tiderec.state.baskets import IS_BROWSING
from tiderec.state.clock import NEVER
from tiderec.state.keys import keys_of

EVENT_ID = np.dtype([("key", "<i8"), ("kind", "u1")])
"""All that every worker learns of a routed event that has an id."""


class Routed(Persons):
    """A routed event changes its user's record as any event does, but nothing on which all workers must agree.

    So it adds no row to a vocabulary, says nothing of its item, and does not move the clock.
    """

    unsaved: int
    sums: list[Array]  # of the routed events that have been taken in, until the driver takes them

    @property
    def _purchases(self) -> Purchases:
        purchases = self._domains[Purchases.family]
        assert isinstance(purchases, Purchases)
        return purchases

    def may_route(self, batch: Batch) -> Array:
        """Of some purchases, carts, views, clicks and shown lists, marks those that other workers can do without.

        They need any that names a new or doubted item or a new slot, has a date that the clock would doubt, might
        settle the currency, or ties two spellings of an email address.
        """
        if Purchases.family not in self._domains or self._clock.moment == NEVER:
            return np.zeros(len(batch), bool)
        shop = self._purchases.shop
        rows = batch.rows
        items = routed.item_rows(shop, batch)
        may = ((items > 0) & ~shop.doubted.data[items]) | (rows["kind"] == Kind.SHOWN.value)
        may &= rows["time"] <= self._clock.moment + self._clock.reach_ms
        may &= ~self.arrivals.currencies.would_learn_from(batch)
        may[with_capitals(batch)[:, 0]] = False
        for at in np.flatnonzero(IS_SEEN[rows["kind"]]).tolist():
            may[at] &= self.ledger.knows_slot(slot_name(batch.detail(at)))
        return may

    def count_routed(self, counts: Mapping[int, int], ids: Array) -> Array:
        """Counts routed events, by kind, among those that the cluster has had. Returns which of the ids are new."""
        is_new = self._seen_ids.add(ids["key"])
        repeats = np.bincount(ids["kind"][~is_new], minlength=len(Kind)).tolist()
        self._count_events({kind: count - repeats[kind] for kind, count in counts.items()})
        self.counters.repeated += sum(repeats)
        self.unsaved += 1
        return is_new

    def _count_events(self, counts: Mapping[int, int]) -> None:
        for kind, count in counts.items():
            name = Kind(kind).name.lower()
            self.counters.events[name] = self.counters.events.get(name, 0) + count

    def take_routed(self, events: Batch, is_remote: IsRemote) -> None:
        """Takes in routed events that have been counted. They add to their items' counts only by way of `sums`."""
        events = self.arrivals.currencies.converted(Batch(events.rows.copy(), events.text))
        events.rows["is_routed"] = True
        self._is_remote = is_remote
        self._learn_again(events)
        self.sums.append(self._purchases.take_sums())
        self.unsaved += len(events)

    def recall(self, events: Batch) -> None:
        """Takes in the views and carts among events that another worker has dealt with, since no record holds those.

        No model learns from them: the baskets close first, and the next epoch begins after them.
        """
        events = events[IS_BROWSING[events.rows["kind"]]]
        owned, is_kept = self.sign_ins.resolved(events)
        is_kept &= ~self.sign_ins.are_erased(keys_of(events.text, events.rows["user"]), events.rows["time"])
        self.close_baskets()
        routed.recall(self._purchases.shop, owned[is_kept])
        self._changed()

    def add_sums(self, sums: Array) -> None:
        self._purchases.add_sums(sums)
        self._changed()

    def _changed(self) -> None:
        self.counters.version += 1
        self.unsaved += 1
