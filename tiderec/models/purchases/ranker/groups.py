"""LDA groups of shoppers, retrained at each refit, as one of the ranker's signals."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.base import Arrays, Group
from tiderec.models.groups import lda
from tiderec.models.groups.division import subcorpus_of
from tiderec.models.groups.documents import Documents
from tiderec.state.shop import Shop

_MEMBER = 0.25  # the membership from which a shopper or item is counted in a group's description


class ShopperGroups:
    def __init__(self, shop: Shop, count: int) -> None:
        self._shop = shop
        self.lifts = shop.catalogue.vocabulary.column("lifts", np.float32, (count,))  # Pr(item | group) / Pr(item)
        self._sizes = shop.columns.column("product-ranker.group-sizes", np.int64, (3, count), length=1)

    @staticmethod
    def fit(documents: Documents, lifts: Array, seed: int) -> Arrays:
        shares = (np.bincount(documents.words, minlength=len(lifts)) / max(len(documents.words), 1))[:, None]
        topics, memberships = lda.fit(documents, (lifts * shares).astype(np.float32), seed)
        lifts = (topics / np.maximum(shares, 1e-12)).astype(np.float32)
        return {"lifts": lifts, "sizes": _measure(documents, memberships >= _MEMBER, lifts >= 1)}

    def load_fitted(self, fitted: Arrays) -> None:
        self.lifts.data[: len(fitted["lifts"])] = fitted["lifts"]
        self._sizes.data[0] = fitted["sizes"]

    def describe(self) -> list[Group]:
        known = self._shop.catalogue.vocabulary.known
        lifts = self.lifts.data[:known]
        sales = self._shop.catalogue.sales.data["total"][:known]
        return [
            Group(members, items, min(pairs / (members * items), 1.0), lifts[:, group] * sales)
            for group, (members, items, pairs) in enumerate(self._sizes.data[0].T.tolist())
            if members and items
        ]


def _measure(documents: Documents, members: Array, items: Array) -> Array:
    """Each group's members, its items, and the pairs of the two that have a purchase."""
    pairs = [subcorpus_of(documents, own, held).pairs for own, held in zip(members.T, items.T, strict=True)]
    return np.stack([members.sum(0), items.sum(0), pairs])
