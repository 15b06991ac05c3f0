"""An item's block of factors in each group that holds it. Memory follows the blocks of an item, not the groups."""

from typing import NamedTuple

from tiderec.compiled.jit import inline, kernel
from tiderec.compiled.numerics import Array, fill


class GroupFactors(NamedTuple):
    groups: Array  # (row, block): the group plus one. A free block is 0
    vectors: Array  # (row, block, number): factors, then whatever else the base model keeps


@inline
def block_in(blocks: GroupFactors, row: int, group: int) -> int:
    """Returns the row's block in the group, or -1."""
    for block in range(blocks.groups.shape[1]):
        if blocks.groups[row, block] == group + 1:
            return block
    return -1


@inline
def take_block(blocks: GroupFactors, row: int, group: int, factors: int) -> int:
    """Returns the row's block in the group, taking a free one if need be, or -1. All but its factors start at 0."""
    block = block_in(blocks, row, group)
    if block < 0:
        block = block_in(blocks, row, -1)
        if block >= 0:
            blocks.groups[row, block] = group + 1
            fill(blocks.vectors[row, block][factors:], 0)
    return block


@inline
def has_block(blocks: GroupFactors, row: int) -> bool:
    taken = 0
    for block in range(blocks.groups.shape[1]):
        taken |= blocks.groups[row, block]
    return taken > 0


@kernel
def take_blocks(blocks: GroupFactors, groups: Array, factors: int) -> None:
    """Gives each row a block in these groups, which are laid out as `GroupFactors.groups`."""
    for row in range(len(groups)):
        for group in groups[row]:
            if group:
                take_block(blocks, row, group - 1, factors)
