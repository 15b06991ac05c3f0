"""All the purchase state together, as kernels see it."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.references import by_reference
from tiderec.schema.settings import Purchases
from tiderec.state.catalogue import Catalogue, CatalogueArrays, blank_earlier
from tiderec.state.columns import ColumnStore, view
from tiderec.state.content import Content, ContentArrays
from tiderec.state.history import History, HistoryArrays
from tiderec.state.influence import Act, PaceArrays, Paces
from tiderec.state.records import RecordLayout
from tiderec.state.responses.arrays import Intake, ResponseArrays, Responses
from tiderec.state.shopper_cache import ShopperCache
from tiderec.state.shoppers import ShopperArrays
from tiderec.state.statements import FactArrays
from tiderec.state.variants import label_by_product, variants_of
from tiderec.state.views import Views

MAX_OPEN_BASKETS = 65_536
MAX_BASKET_LINES = 128  # that are learned from

STATE = np.dtype(
    [
        ("epoch", "<i8"),  # goes up each time the open baskets close
        ("clock", "<i8"),  # the engine's clock when the epoch began
        ("open", "<i8"),  # how many baskets are open
        ("begun", "<i8"),  # 1 once the epoch has had an event
        ("visible", "<i8"),  # the last item that had been named when it began
        ("closing", "<i8"),  # 1 while the models are learning from the open baskets
    ]
)
_OUTDATED = np.dtype(
    [
        ("events", "<f8"),  # sales and views that were learned before their items were described and grouped as now
        ("is_listing", "<i8"),  # 1 if the latest event was an `item`
    ]
)


@by_reference
class ShopArrays(NamedTuple):
    shoppers: ShopperArrays
    items: CatalogueArrays
    view_counts: CatalogueArrays
    history: HistoryArrays  # of purchases and carts
    view_history: HistoryArrays
    content: ContentArrays
    responses: ResponseArrays
    doubted: Array  # by item: whether only a few people's views and carts have named it, so that it is not listed
    state: Array
    open_slots: Array
    marks: Array  # scratch by item, for `new_stamp`
    places: Array  # scratch by item


@by_reference
class IngestArrays(NamedTuple):
    """What only taking in events needs, and a question therefore never loads."""

    facts: FactArrays
    intake: Intake
    paces: PaceArrays
    outdated: Array
    lines_per_user: int
    support: int  # people who must have viewed an item that nothing else has named


class Shop:
    """Owns a `ShopArrays`."""

    def __init__(self, columns: ColumnStore, settings: Purchases) -> None:
        self.columns = columns
        self._settings = settings
        self.share = 1.0  # of all shoppers, whose records are here. Only a cluster's worker has less
        self.catalogue = Catalogue(columns)
        self.history = History("history", self.catalogue.vocabulary, settings.history)
        self.views = Views(self.catalogue, settings.views)
        self.content = Content(self.catalogue)
        self.responses = Responses(self.catalogue)
        items = self.catalogue.vocabulary
        layout = RecordLayout()
        self.cache = ShopperCache(columns, self.catalogue, settings.lines_per_user, layout)
        self.state = columns.column("shop", STATE, length=1)
        self.paces = Paces(columns, "paces", len(Act))
        self.outdated = columns.column("outdated", _OUTDATED, length=1)
        self.doubted = items.column("doubted", np.bool_)
        self.open_slots = np.zeros(MAX_OPEN_BASKETS, np.int32)
        self._marks = items.scratch(np.int32)
        self._places = items.scratch(np.int32)

    def mirror(self, other: "Shop") -> None:
        """Gives an empty shop the catalogue of another, row for row."""
        self.catalogue.mirror(other.catalogue)
        self.content.mirror(other.content)

    def forget_words(self, user: int) -> None:
        """Erases the titles and categories that only the user with this key gave. It reads their history."""
        lines = [history.of_user(user) for history in (self.history, self.views.history)]
        entries = np.concatenate(lines)
        entries["item"] = variants_of(entries)
        self.content.forget_words(user, entries)

    def relabel(self) -> None:
        """Once items have changed their products, brings the lines and entries that name them up to date."""
        grouping = self.catalogue.grouping.data
        if grouping["is_stale"][0]:
            grouping["is_stale"] = False
            self.cache.relabel()
            for history in (self.history, self.views.history):
                if label_by_product(history.entries(), self.catalogue.product.data):
                    history.link_again()
            self.columns.views.clear()

    def tidy(self) -> None:
        """Clears the earlier counts that are no longer needed, before a commit."""
        for counts, earlier in ((self.catalogue.sales, self.catalogue.earlier), self.views.by_item):
            blank_earlier(counts, earlier, self.state.data["epoch"].item(0))

    @view
    def arrays(self) -> ShopArrays:
        scratch = self._marks.data, self._places.data
        shared = self.views.counts, self.history.arrays, self.views.history.arrays, self.content.arrays
        rest = self.responses.arrays, self.doubted.data, self.state.data, self.open_slots
        return ShopArrays(self.cache.arrays, self.catalogue.arrays, *shared, *rest, *scratch)

    @view
    def ingest(self) -> IngestArrays:
        return IngestArrays(
            self.catalogue.fact_arrays,
            self.responses.intake,
            self.paces.arrays,
            self.outdated.data,
            self._settings.lines_per_user,
            self._settings.pair_support,
        )

    def trusted(self, rows: Array) -> Array:
        """Those of the rows that may be listed to people who have not seen them."""
        return rows.compress(~self.doubted.data.take(rows))
