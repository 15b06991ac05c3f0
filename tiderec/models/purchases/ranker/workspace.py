"""The scratch space in which one thread makes lists."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.references import by_reference
from tiderec.models.purchases.context import Context, new_context
from tiderec.models.purchases.likeness import Likeness, new_likeness
from tiderec.models.purchases.profile import FADINGS, NOTE, Profile, new_profile
from tiderec.models.purchases.ranker.embeddings import EmbeddingColumns, Embeddings
from tiderec.models.purchases.ranker.item_features import FOLDED_LINES, HISTOGRAM, ItemFeatures
from tiderec.models.purchases.ranker.last_layer import Judging, LastLayer, new_judging
from tiderec.models.purchases.ranker.links import Links, new_links
from tiderec.models.ranking.candidates import Candidates, new_candidates
from tiderec.models.ranking.network import BATCH_ROWS, Network, twin_of
from tiderec.schema.settings import Purchases
from tiderec.state.columns import Column, view
from tiderec.state.intervals import IntervalTable
from tiderec.state.responses.trail import TrailOwner
from tiderec.state.shop import Shop, ShopArrays
from tiderec.state.shopper_cache import ShopperCache
from tiderec.state.shoppers import Span

MOST_LOANS = 128
_TASK = np.dtype(
    [
        ("has_context", "<i8"),  # whether the context's neighbours and content have been read
        ("is_for_purchase", "<i8"),  # else for the next view
        ("last_item", "<i8"),  # none after it had been named yet
    ]
)


@by_reference
class Workspace(NamedTuple):
    """All that the ranker's kernels work with, besides the shop."""

    net: Network
    item_features: ItemFeatures
    embeddings: Embeddings
    profile: Profile
    links: Links
    candidates: Candidates
    context: Context
    likeness: Likeness
    judging: Judging
    task: Array
    hidden: Array  # by row of the features: in training, whether to pass the item off as one that nobody has chosen
    blank: Array  # the histogram of such an item


class WorkspaceOwner:
    """Owns the scratch of a `Workspace`. What has been learned is shared between all of them."""

    def __init__(
        self,
        shop: Shop,
        rules: Purchases,
        net: Network,
        intervals: IntervalTable,
        learned: Sequence[Column],
        embeddings: EmbeddingColumns,
        memberships: Span,
        layer: LastLayer,
    ) -> None:
        self.columns = shop.columns
        self._rules = rules
        self._net = twin_of(net)
        self._intervals = intervals
        self._learned = learned
        self._embeddings = embeddings
        self._memberships = memberships
        items = shop.catalogue.vocabulary
        categories = shop.catalogue.categories
        self._notes = (items.scratch(NOTE), categories.scratch(NOTE))
        self._marks = items.scratch(np.int32)
        self._places = items.scratch(np.int32)
        self._content = shop.content
        self._context = new_context(np.zeros(0, np.int32))
        self._layer = layer
        self._trail = TrailOwner(shop.catalogue)
        self._shop = shop
        self._loans: ShopperCache | None = None
        self._lent: ShopArrays | None = None

    def borrow(self, name: bytes, loan: int) -> int:
        """Reads the record of a shopper who is not cached. Returns its slot among the loans, or 0 if there is none."""
        self._loans = self._loans or self._shop.cache.for_loans(MOST_LOANS)
        return self._loans.borrow(name, loan + 1)

    def arrays(self) -> tuple[ShopArrays, ShopArrays, Workspace]:
        """The shop, the same with the records on loan in place of the cached ones, and the workspace."""
        shop, work = self._gathered
        if self._loans is None:
            return shop, shop, work
        if self._lent is None or self._lent.shoppers is not self._loans.arrays:
            self._lent = shop._replace(shoppers=self._loans.arrays)
        return shop, self._lent, work

    @view
    def _gathered(self) -> tuple[ShopArrays, Workspace]:
        self._lent = None
        return self._shop.arrays, self.work

    @view
    def work(self) -> Workspace:
        rules = self._rules
        profile = new_profile(self._notes[0].data, self._notes[1].data, rules.lines_per_user, FADINGS)
        scratch = (
            np.zeros(rules.groups, np.float32),
            np.zeros(FOLDED_LINES, np.int32),
            np.zeros(rules.groups, np.float32),
        )
        item_features = ItemFeatures._make([*(column.data for column in self._learned), self._memberships, *scratch])
        links = new_links(rules, self._intervals.arrays, self._marks.data)
        most = len(self._marks.data) + rules.lines_per_user + BATCH_ROWS
        return Workspace(
            self._net,
            item_features,
            self._embeddings.with_scratch(),
            profile,
            links,
            new_candidates(most, most),
            self._context._replace(places=self._places.data),
            new_likeness(self._content.arrays),
            new_judging(self._layer, self._trail.trail, rules.lines_per_user),
            np.zeros(1, _TASK),
            np.zeros(BATCH_ROWS, bool),
            np.zeros(1, HISTOGRAM),
        )
