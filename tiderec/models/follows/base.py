"""What every follow model has."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array, new_stamp
from tiderec.models.base import Model, Resolved
from tiderec.schema.settings import Settings
from tiderec.state.cuts import is_hidden
from tiderec.state.graph import Graph, GraphArrays
from tiderec.state.hits import HitRecord
from tiderec.state.ragged import cells_of


class FollowModel(Model):
    """A model of whom to follow. Its numbers for each account go in the vocabulary, where erasure finds them."""

    def __init__(self, graph: Graph, settings: Settings, hits: HitRecord) -> None:
        super().__init__(graph.columns, graph.accounts, settings, hits)
        self.graph = graph
        self.accounts = graph.accounts
        self._seen = self.accounts.scratch(np.int32)

    def locate(self, user: str) -> int:
        return self.accounts.row(user)

    def knows(self, user: int) -> bool:
        return len(self.graph.following[user]) + len(self.graph.followers[user]) > 0

    def eligible(self, request: Resolved, rows: Array) -> Array:
        kept = np.empty(len(rows), np.int32)
        return kept[: _sift(self.graph.arrays, request.user, rows, self._seen.data, kept)]


@kernel
def _sift(graph: GraphArrays, user: int, rows: Array, marks: Array, kept: Array) -> int:
    """Keeps the accounts that the user may be offered: not themselves, a followee or one that is hidden."""
    stamp = new_stamp(marks)
    count = 0
    marks[user] = stamp
    for edge in cells_of(graph.following, user):
        marks[edge.account] = stamp
    for row in rows:
        kept[count] = row
        key = graph.keys[row]
        count += row == 0 or (marks[row] != stamp and key != 0 and not is_hidden(graph.cuts, graph.keys[user], key))
    return count
