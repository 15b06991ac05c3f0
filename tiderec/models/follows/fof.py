"""Friend of a friend (Zhao 2014, section 3.3): the accounts that most of the user's followees follow."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.models.follows.graph_inputs import followees
from tiderec.models.follows.votes import MAX_EDGES, VotingModel
from tiderec.schema.lists import Why


class FriendOfFriend(VotingModel):
    def voters(self, user: int) -> tuple[Array, Array]:
        friends = followees(self.graph, user, MAX_EDGES)
        return friends, np.ones_like(friends)

    def reason(self, votes: int) -> Why:
        return Why("followed_by_followees", count=votes)
