"""The neighbourhood method (Zhao 2014, section 3.3): whom those who share a followee with the user also follow.

A neighbour has a vote for each followee shared. With one vote each, following a celebrity would make everyone equal.
"""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.follows.graph_inputs import followees
from tiderec.models.follows.votes import MAX_EDGES, VotingModel
from tiderec.schema.lists import Why

_MAX_NEIGHBOURS = 1000  # those who share the most are kept


class Neighbours(VotingModel):
    def voters(self, user: int) -> tuple[Array, Array]:
        friends = followees(self.graph, user, MAX_EDGES)
        neighbours = self.count_votes(self.graph.arrays.followers, friends, np.ones_like(friends))
        neighbours = neighbours[neighbours != user]
        nearest = neighbours[np.argsort(-self.votes(neighbours), kind="stable")[:_MAX_NEIGHBOURS]]
        return nearest, self.votes(nearest)

    def reason(self, votes: int) -> Why:
        return Why("followed_by_peers")
