"""The kernels that take in what an event says of an item.

Each fact settles by itself, whatever the order of arrival. An `item` event outranks any order line, and otherwise
the later event wins. Of two `item` events at one instant the last to arrive wins, and of two lines the greater value.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, copy, i64
from tiderec.compiled.references import by_reference
from tiderec.schema.kinds import Kind
from tiderec.state.ragged import RaggedArrays, append, cells_of
from tiderec.state.vocabulary import reveal

FACT_FIELDS = [
    ("category", "<i4"),
    ("title", "<i4"),
    ("group", "<i4"),
    ("tags", "<i4", 2),  # a span of `Stated.tags`. It starts at 0 if the event does not say
    ("vector", "<i4", 2),  # the same, of `Stated.vectors`
    ("attributes", "<i4", 2),  # the same, of `Stated.attributes`
    ("stock", "<i4"),  # the row of this item and store, if `available` and `price` are for one store
    ("available", "i1"),  # 1, -1, or 0 if the event does not say
]
"""What a step needs for `apply_facts`, besides its `kind`, `time`, `user`, `item` and `price`."""

# A stamp says which event a fact is from: its time plus one of these. It is 0 if there has been none.
FROM_LINE = 1
FROM_CATALOGUE = 2**50
_STAMPED = ("appeared", "category", "title", "price", "available", "tags", "vector", "group", "attributes", "listed")
STAMPS = np.dtype(
    [
        *((name, "<i8") for name in _STAMPED),
        ("is_only_unlisted", "?"),  # it is withdrawn for no other reason than that the whole catalogue lacks it
    ],
    align=True,
)
STOCK = np.dtype(
    [
        ("stamp", "<i8"),  # of `available`
        ("price_stamp", "<i8"),
        ("item", "<i4"),
        ("store", "<i4"),
        ("price", "<f4"),
        ("available", "?"),
    ],
    align=True,
)
GROUPING = np.dtype(
    [
        ("has_variants", "?"),  # whether any item has had a group
        ("is_stale", "?"),  # whether an item that lines may name has changed its product: see `Shop.relabel`
    ],
    align=True,
)
GIVERS = 2  # people who are remembered to have given a title or a category. With one more, it is nobody's own
PUBLIC = -1  # in place of the first giver


class Stated(NamedTuple):
    """The lists that a batch's events give, end to end."""

    tags: Array
    vectors: Array
    attributes: Array  # JSON


NOTHING_STATED = Stated(np.zeros(1, np.int32), np.zeros(1, np.float32), np.zeros(1, np.uint8))


class WordArrays(NamedTuple):
    """Titles or categories, which a person's own events may give."""

    of_item: Array  # a row of their vocabulary
    spare: Array  # by item: another that it was given, to fall back on if this one is erased
    keys: Array
    givers: Array  # by row: users' keys


@by_reference
class FactArrays(NamedTuple):
    stamps: Array
    category: Array
    title: Array
    price: Array
    withdrawn: Array
    group: Array
    product: Array  # the row under which the item is learned, or 0 for its own: see `variants`
    untrained: Array  # once there are variants, it stands in for `withdrawn` in training, which goes by product
    tags: RaggedArrays  # by item: rows of the vocabulary of tags
    vectors: RaggedArrays
    attributes: RaggedArrays
    stock: Array
    stock_by_store: RaggedArrays
    categories: WordArrays
    titles: WordArrays
    categories_visible: Array
    tags_visible: Array
    first_of_group: Array
    grouping: Array
    whole_catalogue: Array  # the stamp of the latest
    revision: Array  # see `Facts.revision`, and then `Facts.price_revision`


@inline
def apply_facts(facts: FactArrays, stated: Stated, step: Record) -> bool:
    """Takes in what an event says of its item. True if that has changed its title, category, tags or vector."""
    item = i64(step.item)
    is_line = step.kind != Kind.ITEM.value
    stamps = facts.stamps[item]
    stamp = step.time + (FROM_LINE if is_line else FROM_CATALOGUE)
    before = facts.category[item], facts.title[item], stamps.appeared
    if not 0 < stamps.appeared <= step.time:
        stamps.appeared = step.time + FROM_LINE
        _settle_listing(facts, item)
    giver = step.user if is_line else PUBLIC
    if step.category:
        reveal(facts.categories_visible, step.category)
        stamps.category = _give(facts.categories, item, step.category, giver, stamp, stamps.category)
    if step.title:
        stamps.title = _give(facts.titles, item, step.title, giver, stamp, stamps.title)
    is_priced = step.price > 0 if is_line else step.price >= 0  # a gift says nothing of what the item costs
    if is_priced and not step.stock and _wins(stamp, stamps.price, step.price > facts.price[item]):
        facts.revision[1] += not stamps.price or facts.price[item] != step.price
        stamps.price = stamp
        facts.price[item] = step.price
    after = facts.category[item], facts.title[item], stamps.appeared
    facts.revision[0] += before != after
    return (not is_line and _apply_listing(facts, stated, step, stamp)) or before[:2] != after[:2]


@inline
def _wins(stamp: int, held: int, is_greater: bool) -> bool:
    return stamp > held or (stamp == held and (is_greater or stamp >= FROM_CATALOGUE))


@inline
def _give(words: WordArrays, item: int, word: int, giver: int, stamp: int, held: int) -> int:
    """Takes in a title or a category, and notes who gave it. Returns the stamp of the one that the item then has."""
    _note_giver(words.givers[word], giver)
    current = words.of_item[item]
    if word == current:
        return max(stamp, held)
    loser = word
    if _wins(stamp, held, words.keys[word] > words.keys[current]):
        words.of_item[item] = word
        loser = current
    has_spare = words.spare[item] != 0 and words.spare[item] != words.of_item[item]
    if words.givers[loser, 0] == PUBLIC or not has_spare:
        words.spare[item] = loser
    return max(stamp, held)


@inline
def _note_giver(givers: Array, giver: int) -> None:
    if givers[0] == PUBLIC:
        return
    for at in range(GIVERS):
        if giver != PUBLIC and (not givers[at] or givers[at] == giver):
            givers[at] = giver
            return
    for at in range(GIVERS):
        givers[at] = PUBLIC


@jitable
def _apply_listing(facts: FactArrays, stated: Stated, step: Record, stamp: int) -> bool:
    """Takes in the facts that only `item` events state. True if the tags or the vector have changed."""
    item = i64(step.item)
    stamps = facts.stamps[item]
    facts.revision[0] += 1
    if step.stock:
        _apply_to_store(facts, step, stamp)
    else:
        _apply_availability(facts, step, stamp)
    if step.group and stamp >= stamps.group:
        stamps.group = stamp
        facts.group[item] = step.group
    if step.attributes[0] and stamp >= stamps.attributes:
        stamps.attributes = stamp
        _replace(facts.attributes, item, stated.attributes[step.attributes[0] : step.attributes[1]])
    tags = stated.tags[step.tags[0] : step.tags[1]]
    for tag in tags:
        reveal(facts.tags_visible, tag)
    is_changed = False
    if step.tags[0] and stamp >= stamps.tags:
        stamps.tags = stamp
        is_changed = _replace(facts.tags, item, tags)
    if step.vector[0] and stamp >= stamps.vector:
        stamps.vector = stamp
        is_changed |= _replace(facts.vectors, item, stated.vectors[step.vector[0] : step.vector[1]])
    return is_changed


@inline
def _apply_to_store(facts: FactArrays, step: Record, stamp: int) -> None:
    stock = facts.stock[step.stock]
    if not stock.stamp and not stock.price_stamp:
        append(facts.stock_by_store, stock.store)
        cells_of(facts.stock_by_store, stock.store)[-1] = step.stock
    if step.available and stamp >= stock.stamp:
        stock.stamp = stamp
        stock.available = step.available > 0
    if step.price >= 0 and stamp >= stock.price_stamp:
        stock.price_stamp = stamp
        stock.price = step.price


@inline
def _apply_availability(facts: FactArrays, step: Record, stamp: int) -> None:
    """Sets whether an item is available.

    A price list may still name what the catalogue has dropped, so a price alone brings no item back.
    """
    stamps = facts.stamps[step.item]
    if step.available and stamp >= stamps.available:
        stamps.available = stamp
        stamps.is_only_unlisted = False
        facts.withdrawn[step.item] = step.available < 0
    is_repriced = step.price >= 0 and not step.title and step.available <= 0
    if not is_repriced or not stamps.listed:
        stamps.listed = max(stamps.listed, stamp)
    _settle_listing(facts, i64(step.item))


@inline
def _settle_listing(facts: FactArrays, item: int) -> None:
    """Withdraws an item that has not been listed since the latest whole catalogue, and brings back one that has."""
    stamps = facts.stamps[item]
    is_said_gone = facts.withdrawn[item] and not stamps.is_only_unlisted
    stamps.is_only_unlisted = stamps.listed < facts.whole_catalogue[0] and not is_said_gone
    facts.withdrawn[item] = is_said_gone or stamps.is_only_unlisted
    if not facts.group[item]:
        facts.untrained[item] = facts.withdrawn[item]


@jitable
def apply_whole_catalogue(facts: FactArrays, step: Record, known: int) -> None:
    """Takes in a `catalogue` event. Its quantity, unless that is 0, is the number of items that were named."""
    if step.quantity and looks_cut_off(step.quantity, count_offered(facts.stamps, facts.withdrawn, known)):
        return
    facts.whole_catalogue[0] = max(facts.whole_catalogue[0], step.time + FROM_CATALOGUE)
    facts.revision[0] += 1
    for item in range(1, known):
        _settle_listing(facts, item)


@kernel
def count_offered(stamps: Array, withdrawn: Array, known: int) -> int:
    """How many of the items that `item` events have described are available."""
    count = 0
    for item in range(1, known):
        latest = max(stamps[item].listed, stamps[item].title, stamps[item].price)
        count += latest >= FROM_CATALOGUE and not withdrawn[item]
    return count


@inline
def looks_cut_off(named: float, offered: int) -> bool:
    """Whether a whole catalogue of so many items is too short to believe, where so many are on offer."""
    return 2 * named < offered


@jitable
def _replace(lists: RaggedArrays, item: int, cells: Array) -> bool:
    """Replaces an item's list, and returns whether the new one differs from the old."""
    is_changed = lists.spans[item].size != len(cells)
    lists.spans[item].size = len(cells)
    held = cells_of(lists, item)
    for at in range(len(cells)):
        is_changed |= held[at] != cells[at]
    copy(held, cells)
    return is_changed
