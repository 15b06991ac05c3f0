"""The scratch space in which one thread makes lists."""

from collections.abc import Sequence

import numpy as np

from tiderec.models.purchases.ranker.candidates import SHELVES
from tiderec.models.purchases.ranker.links import new_links
from tiderec.models.purchases.ranker.market import FOLDED_LINES, SHELF_ITEMS, Market
from tiderec.models.purchases.ranker.profile import NOTE, TRIPS, WAYS, Profile, new_habits
from tiderec.models.purchases.ranker.signals import Desk
from tiderec.models.ranking.network import SHEET_ROWS, Network, twin_of
from tiderec.models.ranking.shortlist import new_shortlist
from tiderec.settings import Purchases
from tiderec.state.columns import Column, view
from tiderec.state.leaders import LEADERS
from tiderec.state.shop import ShopState


class DeskOwner:
    """Owns the arrays of a `Desk`, but for the weights and the `market` columns, which all desks share."""

    def __init__(self, store: ShopState, rules: Purchases, net: Network, market: Sequence[Column]) -> None:
        self.space, self._rules, self._net, self._market = store.space, rules, twin_of(net), market
        items, categories = store.catalogue.roster, store.catalogue.categories
        self._notes, self._marks = (items.scratch(NOTE), categories.scratch(NOTE)), items.scratch(np.int32)

    @view
    def desk(self) -> Desk:
        rules = self._rules
        items, categories = (new_habits(notes.data, rules.lines_per_user) for notes in self._notes)
        profile = Profile(items, categories, np.zeros(1, TRIPS), np.zeros(WAYS, np.float32), np.zeros(WAYS, np.float32))
        scratch = np.zeros(FOLDED_LINES, np.int32), *(np.zeros(n, np.float32) for n in (rules.groups, rules.factors))
        market = Market._make([*(column.data for column in self._market), *scratch])
        links = new_links(rules, self._marks.data)
        offers = rules.lines_per_user + len(links.links) + SHELVES * SHELF_ITEMS + 2 * LEADERS
        return Desk(self._net, market, profile, links, new_shortlist(SHEET_ROWS, offers))
