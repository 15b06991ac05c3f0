"""What the models that count paths share: some accounts vote, each for everyone that it follows."""

from abc import abstractmethod

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array, new_stamp
from tiderec.models.base import Resolved
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.graph_inputs import popular_reason
from tiderec.schema.lists import Why
from tiderec.schema.settings import Settings
from tiderec.state.graph import Graph
from tiderec.state.hits import HitRecord
from tiderec.state.ragged import RaggedArrays, cells_of

MAX_EDGES = 1000  # the latest of any one account's, that are walked


class VotingModel(FollowModel):
    least_boosted = 0.01

    def __init__(self, graph: Graph, settings: Settings, hits: HitRecord) -> None:
        super().__init__(graph, settings, hits)
        self._marks, self._votes, self._voted = (self.accounts.scratch(np.int32) for _ in range(3))

    @abstractmethod
    def voters(self, user: int) -> tuple[Array, Array]:
        """Returns the accounts that vote for this user's list, and how many votes each casts."""

    @abstractmethod
    def reason(self, votes: int) -> Why: ...

    def count_votes(self, lists: RaggedArrays, voters: Array, weights: Array) -> Array:
        """Counts the votes for the accounts on the voters' lists, and returns those accounts."""
        count = _count_votes(lists, voters, weights, self._marks.data, self._votes.data, self._voted.data)
        return self._voted.data[:count].copy()

    def votes(self, rows: Array) -> Array:
        """Returns the votes that these accounts got in the latest count."""
        marks = self._marks.data
        return self._votes.data[rows] * (marks[rows] == marks[0])

    def propose(self, request: Resolved) -> Array:
        return self.count_votes(self.graph.arrays.following, *self.voters(request.user))

    def score(self, request: Resolved, rows: Array) -> Array:
        """The votes, and a fraction that ranks equals by their followers."""
        followers = self.graph.followers.spans.data["size"][rows]
        return (self.votes(rows) + 0.5 * followers / (followers + 100)).astype(np.float32)

    def explain(self, request: Resolved, rows: Array, best: Array) -> list[Why]:
        return [
            self.reason(votes) if votes else popular_reason(self.graph, row)
            for row, votes in zip(rows[best].tolist(), self.votes(rows[best]).tolist(), strict=True)
        ]


@kernel
def _count_votes(lists: RaggedArrays, voters: Array, weights: Array, marks: Array, votes: Array, voted: Array) -> int:
    stamp = new_stamp(marks)
    count = 0
    for at in range(len(voters)):
        for edge in cells_of(lists, voters[at])[-MAX_EDGES:]:
            if marks[edge.account] != stamp:
                marks[edge.account] = stamp
                votes[edge.account] = 0
                voted[count] = edge.account
                count += 1
            votes[edge.account] += weights[at]
    return count
