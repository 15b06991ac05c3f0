"""Item embeddings that learn online which item a person turns to next, from each view, cart and purchase.

A visitor is the direction of their latest items, read at a fast and a slow rate of fading. Each item that is new to
them is a step on a sampled softmax over `SCALE * cosine + bias`. A batch of steps shares its negatives, of which half
are drawn by popularity and half evenly, with the logQ correction (Yi et al. 2019). Each row has an Adagrad rate.
"""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.numerics import Array, below, copy, f32, fast_exp2, fast_log2, fill, i64, scatter
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import prefetch
from tiderec.compiled.vectors import COLUMNS, blend, inner, multiply
from tiderec.models.purchases.context import SOURCE_FADE, Context
from tiderec.state.columns import Column, ColumnStore, view
from tiderec.state.history import HistoryArrays, latest_of
from tiderec.state.shop import Shop, ShopArrays

WIDTH = COLUMNS
FADES = (0.2, 0.95)  # of an item's weight, for each that came after it
_POWERS = tuple(math.log(fade, SOURCE_FADE) for fade in FADES)  # that take a source's weight to those
_BATCH = COLUMNS
_NEGATIVES = 256
_LATEST = 10  # items that make a visitor
_MOST_READ = 24  # entries, among which those are looked for
_MOST_OF_BASKET = 6  # lines that are learned from
_SCALE = 14.0  # of a cosine, to a logit in bits
_RATE = 0.8
_BIAS_RATE = 0.3
_ROW = np.dtype([("bias", "<f4"), ("energy", "<f4"), ("bias_energy", "<f4")])  # the energies are Adagrad's sums


@by_reference
class NextItems(NamedTuple):
    vectors: Array  # (item, WIDTH), of length 1, or 0 until it is first met
    rows: Array  # by item
    examples: Array  # (example, place): the chosen item, then the visitor's latest items, and 0 after the last
    waiting: Array  # how many examples there are
    random: Array
    # Scratch. The candidates are the negatives, and then each example's chosen item
    candidates: Array
    offsets: Array  # by candidate: its bias, less the log of its chance of being drawn
    gathered: Array  # (candidate, WIDTH)
    pulls: Array  # (candidate, WIDTH): the gradients of the negatives
    slopes: Array  # (negative, example): logits, and then the slopes of the loss
    visitors: Array  # (example, WIDTH)
    turned: Array  # the same, as (WIDTH, example)
    pushes: Array  # (example, WIDTH): the gradients of the visitors
    weights: Array  # (example, place): each item's part in its visitor
    totals: Array  # by example
    spare: Array


class NextItemsOwner:
    """Owns a `NextItems`."""

    def __init__(self, shop: Shop) -> None:
        self.columns: ColumnStore = shop.columns
        items = shop.catalogue.vocabulary
        self.vectors = items.column("next-items.vectors", np.float32, (WIDTH,))
        self.rows = items.column("next-items.rows", _ROW)
        self._saved: tuple[Column, ...] = (
            self.vectors,
            self.rows,
            self.columns.column("next-items.examples", np.int32, (1 + _LATEST,), _BATCH),
            self.columns.column("next-items.waiting", np.int64, length=1),
            self.columns.random("next-items.random"),
        )

    @view
    def arrays(self) -> NextItems:
        return NextItems._make([*(column.data for column in self._saved), *_new_scratch()])


def _new_scratch() -> list[Array]:
    count = _NEGATIVES + _BATCH
    by_candidate = count, (count, WIDTH), (_NEGATIVES, WIDTH), (_NEGATIVES, _BATCH)
    by_example = (_BATCH, WIDTH), (WIDTH, _BATCH), (_BATCH, WIDTH), (_BATCH, 1 + _LATEST), _BATCH
    return [
        np.zeros(count, np.int32),
        *(aligned_zeros(shape, np.float32) for shape in (*by_candidate, *by_example, WIDTH)),
    ]


@inline
def to_unit(vector: Array) -> float:
    """Scales a vector to length 1, unless it is 0. Returns the factor."""
    factor = f32(1) / np.sqrt(inner(vector, vector) + f32(1e-12))
    blend(vector, factor, vector, 0)
    return factor


@inline
def read_directions(vectors: Array, context: Context, directions: Array) -> None:
    """The visitor's direction at each rate of fading, from the sources of their context."""
    for at in range(len(FADES)):
        fill(directions[at], 0)
        for place in context.sources[: context.state[0].sources]:
            source = context.own_items[place]
            blend(directions[at], 1, vectors[source.item], fast_exp2(f32(_POWERS[at]) * fast_log2(source.weight)))
        to_unit(directions[at])


@jitable
def learn_next_items(shop: ShopArrays, model: NextItems) -> None:
    """Learns from the entries of the closing epoch. It reads only shared state, so every worker learns the same."""
    for is_view in range(2):
        history = shop.view_history if is_view else shop.history
        other = shop.history if is_view else shop.view_history
        for number in range(max(history.closed[0], history.written[0] - history.capacity), history.written[0]):
            if _read_example(history, other, number % history.capacity, model.examples[model.waiting[0]]):
                model.waiting[0] += 1
            if model.waiting[0] == _BATCH:
                _draw_candidates(shop, model)
                _take_step(model)
                model.waiting[0] = 0


@inline
def _read_example(history: HistoryArrays, other: HistoryArrays, place: int, example: Array) -> bool:
    """Fills an example from an entry and its person's earlier ones in both histories. False if it teaches nothing."""
    chosen = history.nodes[place]
    if not chosen.item:
        return False
    own = i64(chosen.older)
    beside = latest_of(other, history.entries[place].user) if other.written[0] else i64(-1)
    example[0] = chosen.item
    count = 1
    in_basket = 1
    for _ in range(_MOST_READ):
        if count > _LATEST or max(own, beside) < 0:
            break
        is_own = beside < 0 or (own >= 0 and history.nodes[own].second >= other.nodes[beside].second)
        node = history.nodes[own] if is_own else other.nodes[beside]
        own = i64(node.older) if is_own else own
        beside = beside if is_own else i64(node.older)
        in_basket += node.second == chosen.second
        if node.item == chosen.item or in_basket > _MOST_OF_BASKET:
            return False
        is_known = node.item == 0
        for earlier in example[1:count]:
            is_known |= earlier == node.item
        example[count] = node.item
        count += not is_known
    fill(example[count:], 0)
    return count > 1


@inline
def _draw_candidates(shop: ShopArrays, model: NextItems) -> None:
    known = shop.items.visible[0]
    sales = min(shop.history.written[0], shop.history.capacity)
    views = min(shop.view_history.written[0], shop.view_history.capacity)
    for at in range(_NEGATIVES):
        item = 0
        if at & 1:
            place = below(model.random, sales + views)
            item = shop.history.nodes[place].item if place < sales else shop.view_history.nodes[place - sales].item
        model.candidates[at] = item if item else 1 + below(model.random, known)
    for at in range(_BATCH):
        model.candidates[_NEGATIVES + at] = model.examples[at, 0]
    for item in model.candidates:
        prefetch(shop.items.sales, item)
        prefetch(shop.view_counts.sales, item if views else 0)
        prefetch(model.rows, item)
        prefetch(model.vectors, item)
    events = shop.history.written[0] + shop.view_history.written[0]
    for at in range(len(model.candidates)):
        item = model.candidates[at]
        count = shop.items.sales[item].total + shop.view_counts.sales[item if views else 0].total
        model.offsets[at] = model.rows[item].bias - fast_log2(f32(count * known / events + 1))


@inline
def _meet(model: NextItems, item: int) -> None:
    if not model.rows[item].energy:
        model.rows[item].energy = 0.1
        scatter(model.vectors[item], item, 1.0)
        to_unit(model.vectors[item])


@jitable
def _take_step(model: NextItems) -> None:
    """Learns from a full batch of examples, whose candidates have been drawn."""
    negatives = model.gathered[:_NEGATIVES]
    for at in range(len(model.candidates)):
        _meet(model, model.candidates[at])
        copy(model.gathered[at], model.vectors[model.candidates[at]])
    for at in range(_BATCH):
        _read_visitor(model, at)
    multiply(negatives, model.turned, model.slopes)
    _take_softmax(model)
    multiply(model.slopes, model.visitors, model.pulls)
    multiply(model.slopes.T, negatives, model.pushes)
    for at in range(_NEGATIVES):
        slope = f32(0)
        for one in model.slopes[at]:
            slope += one
        _move(model, model.candidates[at], model.pulls[at], f32(1), slope)
    for at in range(_BATCH):
        slope = model.totals[at]
        push = model.pushes[at]
        _move(model, model.examples[at, 0], model.visitors[at], slope, slope)
        blend(push, 1, model.gathered[_NEGATIVES + at], slope)
        blend(push, 1, model.visitors[at], -inner(push, model.visitors[at]))
        for place in range(1, 1 + _LATEST):
            if model.examples[at, place]:
                _move(model, model.examples[at, place], push, model.weights[at, place], f32(0))


@inline
def _read_visitor(model: NextItems, at: int) -> None:
    """The mean of the directions at the two rates of fading."""
    items = model.examples[at]
    visitor = model.visitors[at]
    weights = model.weights[at]
    fill(weights, 0)
    fill(visitor, 0)
    for fade in FADES:
        fill(model.spare, 0)
        weight = f32(1)
        for item in items[1:]:
            if item:
                _meet(model, item)
                blend(model.spare, 1, model.vectors[item], weight)
                weight *= f32(fade)
        weight = to_unit(model.spare)
        blend(visitor, 1, model.spare, 1)
        for place in range(1, len(items)):
            weights[place] += weight
            weight *= f32(fade)
    blend(weights, to_unit(visitor), weights, 0)
    for axis in range(WIDTH):
        model.turned[axis, at] = visitor[axis]


@inline
def _take_softmax(model: NextItems) -> None:
    """Turns the negatives' cosines into their chances, and leaves each chosen item's chance less 1 in `totals`."""
    totals = model.totals
    chosen = model.candidates[_NEGATIVES:]
    fill(totals, 0)
    for negative in range(_NEGATIVES):
        row = model.slopes[negative]
        offset = model.offsets[negative]
        item = model.candidates[negative]
        for at in range(len(row)):
            row[at] = fast_exp2(f32(_SCALE) * row[at] + offset) * f32(chosen[at] != item)
        blend(totals, 1, row, 1)
    for at in range(_BATCH):
        cosine = inner(model.visitors[at], model.gathered[_NEGATIVES + at])
        model.spare[at] = f32(1) / (totals[at] + fast_exp2(f32(_SCALE) * cosine + model.offsets[_NEGATIVES + at]))
        totals[at] *= -model.spare[at]
    for row in model.slopes:
        for at in range(len(row)):
            row[at] *= model.spare[at]


@inline
def _move(model: NextItems, item: int, gradient: Array, scale: float, slope: float) -> None:
    """A step down `scale * gradient` for an item's vector, and down `slope` for its bias."""
    row = model.rows[item]
    row.energy += scale * scale * inner(gradient, gradient)
    blend(model.vectors[item], 1, gradient, -f32(_RATE) * scale / np.sqrt(row.energy))
    to_unit(model.vectors[item])
    row.bias_energy += slope * slope
    row.bias = min(max(row.bias - f32(_BIAS_RATE) * slope / np.sqrt(row.bias_energy + f32(0.1)), f32(-30)), f32(30))
