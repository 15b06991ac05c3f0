"""The most followed accounts, the same for everyone. It is also what a stranger gets."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.base import Resolved
from tiderec.models.follows.base import FollowModel
from tiderec.schema.lists import Why


class TopPop(FollowModel):
    personal = False
    least_boosted = 0.01

    def propose(self, request: Resolved) -> Array:
        top = self.graph.arrays.top.rows
        return np.sort(top[top > 0])

    def score(self, request: Resolved, rows: Array) -> Array:
        return self.graph.followers.spans.data["size"][rows].astype(np.float32)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        return [Why("followed", count=int(count)) for count in self.score(request, rows[best]).tolist()]
