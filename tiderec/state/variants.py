"""Models learn by product. The variants of a group are all learned under the row of the first to have joined it.

So wherever a line or an entry has an `item`, that is the product's row. Its `variant` is the row of what was really
bought or viewed, or 0 if that is the product's own row.
"""

import math

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, i64
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY, TRENDING, CatalogueArrays, promote_seller, sales_to_change
from tiderec.state.content import ContentArrays, index_item
from tiderec.state.statements import FactArrays


def variants_of(lines: Array) -> Array:
    """The rows of what was really bought or viewed."""
    return np.where(lines["variant"] > 0, lines["variant"], lines["item"])


def products_of(rows: Array, products: Array) -> Array:
    """The row of each item's product, which is its own unless it is a variant."""
    found = products[rows]
    return np.where(found > 0, found, rows)


def label_by_product(lines: Array, products: Array) -> bool:
    """Sets `item` and `variant` by the groups as they now stand. True if that has changed any."""
    variants = variants_of(lines)
    items = products[variants]
    lines["variant"] = variants * (items > 0)
    items = np.where(items > 0, items, variants)
    is_changed = bool((items != lines["item"]).any())
    lines["item"] = items
    return is_changed


@inline
def take_by_product(facts: FactArrays, step: Record) -> None:
    """Puts the product's row in a step that names a variant."""
    if facts.grouping[0].has_variants and facts.product[step.item]:
        step.variant = step.item
        step.item = facts.product[step.item]


@inline
def as_products_price(facts: FactArrays, step: Record) -> float:
    """A line's price on the scale of its product's, so that a small pack does not look like a large one marked down."""
    if not step.variant:
        return step.price
    listed = facts.price[step.variant]
    return step.price * facts.price[step.item] / listed if listed > 0 else f32(0)


@jitable
def regroup(
    facts: FactArrays,
    content: ContentArrays,
    sales: CatalogueArrays,
    views: CatalogueArrays,
    item: int,
    left: int,
    epoch: int,
) -> None:
    """Moves an item that has just joined its group, and `left` another or none, to its new product."""
    if not facts.grouping[0].has_variants:
        facts.grouping[0].has_variants = True
        for row in range(1, sales.visible[0] + 1):
            facts.untrained[row] = facts.withdrawn[row]
    if left and facts.first_of_group[left] == item:
        _choose_new_first(facts, content, left, sales.visible[0] + 1)
    group = facts.group[item]
    if not facts.first_of_group[group]:
        facts.first_of_group[group] = item
    product = i64(facts.first_of_group[group])
    if product != item and not facts.product[item]:
        _add_counts(sales, item, product, epoch)
        _add_counts(views, item, product, epoch)
    _assign(facts, content, item, product)


@inline
def _assign(facts: FactArrays, content: ContentArrays, item: int, product: int) -> None:
    facts.product[item] = product if product != item else 0
    facts.untrained[item] = product != item
    index_item(content, facts, item)


@inline
def _choose_new_first(facts: FactArrays, content: ContentArrays, group: int, known: int) -> None:
    facts.first_of_group[group] = 0
    for item in range(1, known):
        if facts.group[item] == group:
            if not facts.first_of_group[group]:
                facts.first_of_group[group] = item
            _assign(facts, content, item, i64(facts.first_of_group[group]))


@jitable
def _add_counts(counts: CatalogueArrays, item: int, product: int, epoch: int) -> None:
    """Moves what an item has sold by itself, or how often it was viewed, to its product."""
    if counts.sales[item].total <= 0:
        return
    own = sales_to_change(counts, item, epoch)
    pooled = sales_to_change(counts, product, epoch)
    time = max(own.time, pooled.time)
    for at in range(len(HALF_LIVES_DAYS)):
        half_life = HALF_LIVES_DAYS[at] * DAY_MS
        pooled.decayed[at] *= math.exp2((pooled.time - time) / half_life)
        pooled.decayed[at] += own.decayed[at] * math.exp2((own.time - time) / half_life)
        own.decayed[at] = 0
    if own.repeats:
        pooled.log_gap += (own.log_gap - pooled.log_gap) * own.repeats / (own.repeats + pooled.repeats)
    pooled.first_time = min(own.first_time, pooled.first_time) if pooled.total > 0 else own.first_time
    pooled.time = time
    pooled.total += own.total
    pooled.firsts += own.firsts
    pooled.repeats += own.repeats
    own.total = own.firsts = own.repeats = 0
    if min(pooled.decayed[TRENDING], pooled.decayed[STEADY]) > 0:
        promote_seller(counts, product)
