"""Which unseen items a user is likely to meet. A predicted rating says only how they would like one if they did."""

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array
from tiderec.state.feedback import LINKS, VALUES, Feedback, FeedbackArrays
from tiderec.state.relations import BY_OTHER, BY_USER, RelationArrays

# How many of the latest cells the walk reads at each of its steps.
_OWN = 24
_PEERS_EACH = 12
_FRIENDS = 48
_ITEMS_EACH = 32
_MOST_PEERS = 2 * _OWN * _PEERS_EACH + _FRIENDS
_TALLY = np.dtype([("mass", "<f4"), ("ways", "<i4")])


class RandomWalk:
    """A short walk: to the people whom a user trusts or shares an item or a query with, and on to their items."""

    def __init__(self, feedback: Feedback) -> None:
        self._feedback = feedback
        self._tallies = feedback.users.scratch(_TALLY), feedback.items.scratch(_TALLY)
        self._peers = np.zeros(_MOST_PEERS + 1, np.int32)
        self._items = np.zeros(_MOST_PEERS * _ITEMS_EACH + 1, np.int32)

    def around(self, user: int) -> tuple[Array, Array]:
        """Returns items, and the chance that the walk ends on each.

        Two peers must have an item, so none is given away.
        """
        peers, items = (column.data for column in self._tallies)
        _walk(self._feedback.arrays, user, peers, self._peers, items, self._items)
        reached = self._items[1 : self._items[0] + 1]
        tallies = items.view(np.int64).take(reached).view(_TALLY)
        items.view(np.int64)[reached] = 0
        shared = tallies["ways"] > 1
        return reached[shared], tallies["mass"][shared]


@inline
def _credit(tallies: Array, listed: Array, row: int, mass: float) -> None:
    """Adds one path to a row's tally. `listed` holds how many rows have a tally, and then those rows."""
    if not tallies[row].ways:
        listed[0] += 1
        listed[listed[0]] = row
    tallies[row].ways += 1
    tallies[row].mass += mass


@jitable
def _spread(matrix: RelationArrays, end: int, row: int, most: int, mass: float, tallies: Array, listed: Array) -> None:
    """Shares mass among the other ends of a row's latest cells."""
    count = min(matrix.heads[end][row].count, most)
    place = matrix.heads[end][row].latest
    for _ in range(count):
        cell = matrix.cells[place]
        _credit(tallies, listed, cell.ends[1 - end], mass / count)
        place = cell.older[end]


@kernel
def _walk(feedback: FeedbackArrays, user: int, peers: Array, peer_list: Array, items: Array, item_list: Array) -> None:
    peer_list[0] = item_list[0] = 0
    ways = 0
    for relation in (VALUES, LINKS):
        matrix = feedback.matrices[relation]
        to_friends = relation == LINKS and not feedback.counts
        place = matrix.heads[BY_USER][user].latest
        for _ in range(min(matrix.heads[BY_USER][user].count, _FRIENDS if to_friends else _OWN)):
            cell = matrix.cells[place]
            if not to_friends:
                _spread(matrix, BY_OTHER, cell.ends[BY_OTHER], _PEERS_EACH, 1.0, peers, peer_list)
            elif cell.value > 0:
                _credit(peers, peer_list, cell.ends[BY_OTHER], 1.0)
            ways += 1
            place = cell.older[BY_USER]
    for peer in peer_list[1 : peer_list[0] + 1]:
        if peer != user:
            _spread(feedback.matrices[VALUES], BY_USER, peer, _ITEMS_EACH, peers[peer].mass / ways, items, item_list)
        peers[peer].mass = 0
        peers[peer].ways = 0
