"""All that is read of a visitor before any candidate is looked at."""

from typing import NamedTuple

from tiderec.compiled.jit import inline, shared
from tiderec.compiled.numerics import Array, f32
from tiderec.models.purchases.context import read_context
from tiderec.models.purchases.likeness import Lane, add_to_query, find_alike, start_over
from tiderec.models.purchases.neighbours import find_neighbours, vote_of
from tiderec.models.purchases.profile import read_profile
from tiderec.models.purchases.ranker.candidates import close
from tiderec.models.purchases.ranker.embeddings import read_directions
from tiderec.models.purchases.ranker.item_features import read_memberships
from tiderec.models.purchases.ranker.links import find_links
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.candidates import take_best
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import older_lines

_SHORT_RECORD = 24  # lines. A longer one says so much itself that others' choices add little to a plain list
_CHOSEN_QUERIED = 24
_EXPECTED = 12


class Visitor(NamedTuple):
    key: int  # 0 for a stranger
    slot: int
    lines: Array  # their purchases so far
    given: Array  # the items that the list is to go with
    time: int
    until: int  # later views and carts are not read


@shared
def read_visitor(shop: ShopArrays, work: Workspace, visitor: Visitor, epoch: int) -> None:
    """Reads a visitor's context, habits and links into the workspace.

    Epoch -1 is now. In any other, it is as if the open epoch had not begun.
    """
    lines = visitor.lines
    context = work.context
    task = work.task[0]
    is_past = epoch >= 0
    read_context(shop, context, visitor.key, lines, visitor.given, (visitor.time, visitor.until), is_past)
    read_profile(
        work.profile, older_lines(shop.shoppers, visitor.slot), lines, shop.items.category, context, visitor.time, epoch
    )
    close(work, visitor.given)
    read_memberships(shop, work.item_features, visitor.slot, lines)
    find_links(shop, work.profile, work.links, lines)
    task.last_item = shop.state[0].visible if is_past else shop.items.visible[0]
    state = context.state[0]
    task.has_context = state.given + state.seen > 0 or len(lines) < _SHORT_RECORD or shop.content.described[0] > 0
    if task.has_context:
        find_neighbours(shop, context, visitor.key, visitor.time, is_past)
        read_directions(shop.content, work.embeddings, context)
        _query_content(shop, work, lines)


@inline
def _query_content(shop: ShopArrays, work: Workspace, lines: Array) -> None:
    """Finds the items whose content is like that of the sources, the visitor's own items and their neighbours."""
    content = shop.content
    context = work.context
    likeness = work.likeness
    candidates = work.candidates
    start_over(likeness)
    for at in range(context.state[0].sources if content.terms[0].items else 0):
        own_item = context.own_items[context.sources[at]]
        add_to_query(content, likeness, own_item.item, Lane.recent, own_item.weight)
        add_to_query(content, likeness, own_item.item, Lane.first, f32(at == 0))
    if not content.described[0]:
        return
    for line in lines[-_CHOSEN_QUERIED:]:
        add_to_query(content, likeness, line.item, Lane.all, f32(1))
    own = context.state[0].own
    size = context.state[0].size
    for own_item in context.own_items[1 : min(own, _CHOSEN_QUERIED)]:
        add_to_query(content, likeness, own_item.item, Lane.all, f32(own_item.views > 0))
    for place in range(own, size):
        candidates.pool[place - own] = place
        candidates.priorities[place - own] = vote_of(context.votes[place])
    candidates.size[0] = 0
    take_best(candidates, size - own, _EXPECTED)
    for place in candidates.rows[: candidates.size[0]]:
        add_to_query(content, likeness, context.items[place].item, Lane.expected, vote_of(context.votes[place]))
    find_alike(content, likeness, context)
