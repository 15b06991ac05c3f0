"""The most followed accounts, the same for everyone. It is also what a stranger gets."""

import numpy as np

from tiderec.models.base import Ask
from tiderec.models.follows.base import FollowModel
from tiderec.numerics import Array
from tiderec.wording import people


class TopPop(FollowModel):
    personal = False

    def propose(self, ask: Ask) -> Array:
        leaders = self.network.graph.leaders.rows
        return np.sort(leaders[leaders > 0])

    def score(self, ask: Ask, rows: Array) -> Array:
        return self.network.followers.spans.data["size"][rows].astype(np.float32)

    def explain(self, ask: Ask, rows: Array, best: Array) -> list[str]:
        return [f"followed by {people(int(count))}" for count in self.score(ask, rows[best]).tolist()]
