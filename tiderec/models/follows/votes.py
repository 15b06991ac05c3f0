"""What the models that count paths share: some accounts vote, each for everyone that it follows."""

from abc import abstractmethod

import numpy as np

from tiderec.kernels import kernel
from tiderec.models.base import Ask
from tiderec.models.follows.base import FollowModel
from tiderec.models.follows.lessons import popular_reason
from tiderec.numerics import Array, new_stamp
from tiderec.settings import Settings
from tiderec.state.graph import Network
from tiderec.state.hits import HitRecord
from tiderec.state.ragged import Lists, cells_of

MAX_EDGES = 1000  # the latest of any one account's, that are walked


class VotingModel(FollowModel):
    def __init__(self, network: Network, settings: Settings, hits: HitRecord) -> None:
        super().__init__(network, settings, hits)
        self._marks, self._votes, self._voted = (self.accounts.scratch(np.int32) for _ in range(3))

    @abstractmethod
    def voters(self, user: int) -> tuple[Array, Array]:
        """Accounts, and how many votes each casts."""

    @abstractmethod
    def reason(self, votes: int) -> str: ...

    def tally(self, lists: Lists, voters: Array, weights: Array) -> Array:
        """Counts the votes for the accounts on the voters' lists, and returns those accounts."""
        count = _tally(lists, voters, weights, self._marks.data, self._votes.data, self._voted.data)
        return self._voted.data[:count].copy()

    def votes(self, rows: Array) -> Array:
        """In the latest tally."""
        marks = self._marks.data
        return self._votes.data[rows] * (marks[rows] == marks[0])

    def propose(self, ask: Ask) -> Array:
        return self.tally(self.network.graph.following, *self.voters(ask.user))

    def score(self, ask: Ask, rows: Array) -> Array:
        """The votes, and a fraction that ranks equals by their followers."""
        self.propose(ask)
        fans = self.network.followers.spans.data["size"][rows]
        return (self.votes(rows) + 0.5 * fans / (fans + 100)).astype(np.float32)

    def explain(self, ask: Ask, rows: Array, best: Array) -> list[str]:
        return [
            self.reason(votes) if votes else popular_reason(self.network, row)
            for row, votes in zip(rows[best].tolist(), self.votes(rows[best]).tolist(), strict=True)
        ]


@kernel
def _tally(lists: Lists, voters: Array, weights: Array, marks: Array, votes: Array, voted: Array) -> int:
    stamp, count = new_stamp(marks), 0
    for at in range(len(voters)):
        for edge in cells_of(lists, voters[at])[-MAX_EDGES:]:
            if marks[edge.account] != stamp:
                marks[edge.account], votes[edge.account], voted[count] = stamp, 0, edge.account
                count += 1
            votes[edge.account] += weights[at]
    return count
