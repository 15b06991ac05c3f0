"""How many different people are behind an item."""

from tiderec.compiled.jit import jitable
from tiderec.compiled.numerics import count_bits
from tiderec.state.history import HistoryArrays

_MOST_READ = 64  # of an item's latest entries


@jitable
def count_people(history: HistoryArrays, item: int, enough: int) -> int:
    """How many people an item's latest entries are by, up to `enough`. Each sets one bit, so it never overstates."""
    number = history.item_written[item] - 1
    people = 0
    for _ in range(_MOST_READ):
        if number < max(history.written[0] - history.capacity, 0) or count_bits(people) >= enough:
            break
        node = history.nodes[number % history.capacity]
        people |= (node.item != 0) << (node.person >> 1 & 63)
        number = number - node.item_gap if node.item_gap else -1
    return count_bits(people)
