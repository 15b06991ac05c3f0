"""How the embeddings learn, from each view, cart and purchase of an item that is new to its person.

An example is a step on a softmax over cosines, in which the chosen item competes with items that others have chosen
lately. So a cosine says how much likelier the item is for this visitor than for anyone, and leaves popularity to other
signals. A batch of examples shares its negatives, and each item has an Adagrad rate.

Gathering examples reads the shop and no vector. A step reads a batch of examples and nothing of the shop.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.numerics import Array, Record, below, copy, f32, fast_exp2, fill, i64, scatter
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import Vector, add_scaled, prefetch
from tiderec.compiled.vectors import COLUMNS, blend, multiply
from tiderec.models.purchases.ranker.embeddings import (
    CELL_ITEMS,
    CELLS,
    FADES,
    WIDTH,
    EmbeddingColumns,
    Embeddings,
    dot,
    fetch_vector,
    inverse_length,
    load_vector,
    origin,
    rate_cells,
    store_vector,
    sum_of_terms,
    take_nearest_cell,
    terms_of,
    unit,
    weigh_terms,
)
from tiderec.state.columns import Column, view
from tiderec.state.content import ITEM_TERMS
from tiderec.state.history import HistoryArrays, age_of, latest_of
from tiderec.state.shop import ShopArrays

_BATCH = COLUMNS
_NEGATIVES = 128
_RECENT = 8192  # chosen items, from which the negatives are drawn
_LATEST = 10  # items that make a visitor
_MOST_READ = 24  # entries, among which those are looked for
_MOST_OF_BASKET = 3  # lines that are learned from
_SCALE = 9.0  # of a cosine, to a logit in bits
_RATE = 0.8
_LEAST_PART = 0.1  # in a visitor, for an item to be worth moving
_TERMS_WEIGHT = 3.0  # against the vector that an item has when it is first chosen
_REFILING = 16_384  # examples, after which an item is filed again. It is fewer while the vectors are young
_CENTRE_RATE = 0.05
_IDLE_FILINGS = 16 * CELLS  # after which a cell that has had none of them is moved
_EXAMPLE = np.dtype(
    [
        ("chosen", "<i4"),
        ("latest", "<i4", (_LATEST,)),  # the visitor's items, the latest first, and then 0
        ("terms", "<i4", (ITEM_TERMS,)),  # of the chosen item
        ("shares", "<f4", (ITEM_TERMS,)),
    ]
)
_COUNTS = np.dtype([("waiting", "<i8"), ("learned", "<i8"), ("filings", "<i8")])


@by_reference
class EmbeddingSteps(NamedTuple):
    embeddings: Embeddings
    term_steps: Array  # by term: how many it has taken
    recent: Array  # a ring of chosen items
    examples: Array
    counts: Array
    sampling: Array  # the generator that picks a basket's lines
    random: Array  # and the one that draws negatives
    # Scratch
    negatives: Array
    chosen: Array  # by example
    gathered: Array  # (negative, WIDTH)
    slopes: Array  # (negative, example): cosines, and then chances
    visitors: Array  # (example, WIDTH)
    turned: Array  # the same, as (WIDTH, example)
    weights: Array  # (example, place): each item's part in its visitor
    misses: Array  # by example: the chance that the softmax gives to the negatives
    scales: Array  # by example


class EmbeddingStepsOwner:
    """Owns an `EmbeddingSteps`."""

    def __init__(self, learned: EmbeddingColumns) -> None:
        columns = self.columns = learned.columns
        self._learned = learned
        self._term_steps = columns.column("embeddings.term-steps", np.float32)
        self.saved: tuple[Column, ...] = (
            self._term_steps,
            columns.column("embeddings.recent", np.int32, length=_RECENT),
            columns.column("embeddings.batch", _EXAMPLE, length=_BATCH),
            columns.column("embeddings.counts", _COUNTS, length=1),
            columns.random("embeddings.sampling"),
            columns.random("embeddings.random"),
        )

    def make_room(self, terms: int) -> None:
        self._learned.term_vectors.reserve(terms)
        self._term_steps.reserve(terms)

    @view
    def arrays(self) -> EmbeddingSteps:
        by_negative = (_NEGATIVES, WIDTH), (_NEGATIVES, _BATCH)
        by_example = (_BATCH, WIDTH), (WIDTH, _BATCH), (_BATCH, _LATEST), _BATCH, _BATCH
        scratch = (aligned_zeros(shape, np.float32) for shape in (*by_negative, *by_example))
        saved = (column.data for column in self.saved)
        items = np.zeros(_NEGATIVES, np.int32), np.zeros(_BATCH, np.int32)
        return EmbeddingSteps._make([self._learned.with_scratch(), *saved, *items, *scratch])


@jitable
def learn_embeddings(shop: ShopArrays, steps: EmbeddingSteps) -> None:
    """Learns from the entries of the closing epoch. It reads only the histories, so a worker learns from everyone."""
    for is_view in range(2):
        history = shop.view_history if is_view else shop.history
        other = shop.history if is_view else shop.view_history
        for number in range(max(history.closed[0], history.written[0] - history.capacity), history.written[0]):
            node = history.nodes[number % history.capacity]
            if node.newer < 0 or history.nodes[node.newer].second != node.second:
                _learn_from_basket(shop, steps, history, other, number % history.capacity)


@inline
def _learn_from_basket(
    shop: ShopArrays, steps: EmbeddingSteps, history: HistoryArrays, other: HistoryArrays, last: int
) -> None:
    """Picks a few of one person's new entries of one instant, each with the same chance. They end at `last`."""
    nodes = history.nodes
    new = history.written[0] - history.closed[0]
    left = 0
    place = last
    while place >= 0 and nodes[place].second == nodes[last].second and age_of(history, place) < new:
        left += 1
        place = i64(nodes[place].older)
    wanted = _MOST_OF_BASKET
    counts = steps.counts[0]
    place = last
    while left and wanted:
        if below(steps.sampling, left) < wanted:
            wanted -= 1
            example = steps.examples[counts.waiting]
            if _read_example(history, other, place, example):
                terms = shop.content.item_terms[terms_of(shop.content, example.chosen)]
                copy(example.terms, terms)
                weigh_terms(shop.content, terms, example.shares)
                counts.waiting += 1
            if counts.waiting == _BATCH:
                _take_step(steps, steps.examples)
                counts.waiting = 0
        left -= 1
        place = i64(nodes[place].older)


@inline
def _read_example(history: HistoryArrays, other: HistoryArrays, place: int, example: Record) -> bool:
    """Fills an example from an entry and its person's earlier ones in both histories. False if it teaches nothing."""
    example.chosen = history.nodes[place].item
    if not example.chosen:
        return False
    own = i64(history.nodes[place].older)
    beside = latest_of(other, history.entries[place].user) if other.written[0] else i64(-1)
    latest = example.latest
    fill(latest, 0)
    count = 0
    for _ in range(_MOST_READ):
        if count == _LATEST or max(own, beside) < 0:
            break
        is_own = beside < 0 or (own >= 0 and history.nodes[own].second >= other.nodes[beside].second)
        node = history.nodes[own] if is_own else other.nodes[beside]
        own = i64(node.older) if is_own else own
        beside = beside if is_own else i64(node.older)
        if node.item == example.chosen:
            return False
        is_known = node.item == 0
        for at in range(count):
            is_known |= latest[at] == node.item
        if not is_known:
            latest[count] = node.item
            count += 1
    return count > 0


@jitable
def _take_step(steps: EmbeddingSteps, examples: Array) -> None:
    """Learns from a full batch of examples."""
    embeddings = steps.embeddings
    vectors = embeddings.vectors
    _draw_negatives(steps, examples)
    for at in range(_BATCH):
        _meet(embeddings, examples[at])
        _read_visitor(steps, examples[at].latest, at)
    for at in range(len(steps.negatives)):
        store_vector(steps.gathered, at, load_vector(vectors, steps.negatives[at]))
    multiply(steps.gathered, steps.turned, steps.slopes)
    _take_softmax(steps, examples)
    for at in range(len(steps.negatives)):
        _move(embeddings, steps.negatives[at], _weighted_sum(steps.visitors, steps.slopes[at]), f32(-1))
    for at in range(_BATCH):
        example = examples[at]
        visitor = load_vector(steps.visitors, at)
        pull = load_vector(vectors, example.chosen) * steps.misses[at]
        pull -= _weighted_sum(steps.gathered, steps.slopes[:, at])
        pull -= visitor * dot(pull, visitor)
        _move(embeddings, example.chosen, visitor, steps.misses[at])
        for place in range(_LATEST):
            if example.latest[place] and steps.weights[at, place] > _LEAST_PART:
                _move(embeddings, example.latest[place], pull, steps.weights[at, place])
        _teach_terms(steps, example)
        _file(steps, example.chosen)


@inline
def _draw_negatives(steps: EmbeddingSteps, examples: Array) -> None:
    counts = steps.counts[0]
    embeddings = steps.embeddings
    for example in examples:
        steps.recent[counts.learned % _RECENT] = example.chosen
        counts.learned += 1
        _fetch(embeddings, example.chosen)
        for item in example.latest:
            if item:
                _fetch(embeddings, item)
    for at in range(len(steps.negatives)):
        steps.negatives[at] = steps.recent[below(steps.random, min(counts.learned, _RECENT))]
        _fetch(embeddings, steps.negatives[at])


@inline
def _fetch(embeddings: Embeddings, item: int) -> None:
    prefetch(embeddings.rows, item)
    fetch_vector(embeddings.vectors, item)


@inline
def _meet(embeddings: Embeddings, example: Record) -> None:
    """Starts items at random. When one is first chosen, it moves most of the way to where its terms would put it."""
    for item in example.latest:
        if item:
            _start(embeddings, item)
    _start(embeddings, example.chosen)
    if not embeddings.rows[example.chosen].filed:
        described = unit(sum_of_terms(embeddings, example.terms, example.shares))
        vector = add_scaled(load_vector(embeddings.vectors, example.chosen), described, f32(_TERMS_WEIGHT))
        store_vector(embeddings.vectors, example.chosen, unit(vector))


@inline
def _start(embeddings: Embeddings, item: int) -> None:
    if not embeddings.rows[item].energy:
        embeddings.rows[item].energy = 0.1
        scatter(embeddings.vectors[item], item, 1.0)
        store_vector(embeddings.vectors, item, unit(load_vector(embeddings.vectors, item)))


@inline
def _read_visitor(steps: EmbeddingSteps, latest: Array, at: int) -> None:
    """A visitor is the mean of their directions at the two rates of fading."""
    weights = steps.weights[at]
    visitor = origin()
    fill(weights, 0)
    for fade in FADES:
        direction = origin()
        weight = f32(1)
        for item in latest:
            direction = add_scaled(direction, load_vector(steps.embeddings.vectors, item), weight)
            weight *= f32(fade)
        weight = inverse_length(direction)
        visitor = add_scaled(visitor, direction, weight)
        for place in range(_LATEST):
            weights[place] += weight
            weight *= f32(fade)
    blend(weights, inverse_length(visitor), weights, 0)
    store_vector(steps.visitors, at, unit(visitor))
    for axis in range(WIDTH):
        steps.turned[axis, at] = steps.visitors[at, axis]


@inline
def _take_softmax(steps: EmbeddingSteps, examples: Array) -> None:
    """Turns the negatives' cosines into their chances, and sums those in `misses`."""
    misses = steps.misses
    scale = f32(_SCALE)
    chosen = steps.chosen
    for at in range(_BATCH):
        chosen[at] = examples[at].chosen
    fill(misses, 0)
    for negative in range(len(steps.negatives)):
        row = steps.slopes[negative]
        item = steps.negatives[negative]
        for at in range(len(row)):
            row[at] = fast_exp2(scale * row[at]) * f32(chosen[at] != item)
        blend(misses, 1, row, 1)
    for at in range(_BATCH):
        cosine = dot(load_vector(steps.visitors, at), load_vector(steps.embeddings.vectors, examples[at].chosen))
        steps.scales[at] = f32(1) / (misses[at] + fast_exp2(scale * cosine))
        misses[at] *= steps.scales[at]
    for row in steps.slopes:
        for at in range(len(row)):
            row[at] *= steps.scales[at]


@inline
def _weighted_sum(vectors: Array, weights: Array) -> Vector:
    """Even and odd rows are summed apart, so that no addition waits for the one before."""
    even = origin()
    odd = origin()
    for at in range(0, len(weights), 2):
        even = add_scaled(even, load_vector(vectors, at), weights[at])
        odd = add_scaled(odd, load_vector(vectors, at + 1), weights[at + 1])
    return even + odd


@inline
def _move(embeddings: Embeddings, item: int, towards: Vector, scale: float) -> None:
    """Takes an item's vector a step along the sphere, for a gradient of `scale * towards`."""
    row = embeddings.rows[item]
    vector = load_vector(embeddings.vectors, item)
    along = towards - vector * dot(towards, vector)
    row.energy += scale * scale * dot(along, along)
    rate = f32(_RATE) / np.sqrt(row.energy)
    store_vector(embeddings.vectors, item, unit(add_scaled(vector, along, rate * scale)))


@inline
def _teach_terms(steps: EmbeddingSteps, example: Record) -> None:
    """Brings the sum of the chosen item's terms nearer to its vector."""
    embeddings = steps.embeddings
    error = load_vector(embeddings.vectors, example.chosen) - sum_of_terms(embeddings, example.terms, example.shares)
    for at in range(ITEM_TERMS):
        if not example.terms[at]:
            break
        if example.shares[at]:
            term = example.terms[at] >> 2
            steps.term_steps[term] += 1
            rate = example.shares[at] / np.sqrt(steps.term_steps[term] + f32(1))
            vector = load_vector(embeddings.term_vectors, term)
            store_vector(embeddings.term_vectors, term, add_scaled(vector, error, rate))


@inline
def _file(steps: EmbeddingSteps, item: int) -> None:
    """Puts an item in the nearest cell, unless it was filed lately, and draws that cell's centre towards it.

    The cells take turns to be looked at, and one that is empty or idle is moved to the item instead.
    """
    embeddings = steps.embeddings
    counts = steps.counts[0]
    row = embeddings.rows[item]
    if row.filed and counts.learned - row.filed < min(_REFILING, counts.learned // 4):
        return
    row.filed = counts.learned
    counts.filings += 1
    vector = load_vector(embeddings.vectors, item)
    nearest = counts.filings % CELLS
    if embeddings.cells[nearest].count and counts.filings - embeddings.cells[nearest].filings < _IDLE_FILINGS:
        rate_cells(embeddings, vector)
        nearest = take_nearest_cell(embeddings)
        vector = unit(add_scaled(load_vector(embeddings.centres, nearest), vector, f32(_CENTRE_RATE)))
    store_vector(embeddings.centres, nearest, vector)
    cell = embeddings.cells[nearest]
    cell.filings = counts.filings
    is_listed = False
    for place in range(CELL_ITEMS):
        is_listed |= cell.items[place] == item
    if not is_listed:
        cell.items[cell.count % CELL_ITEMS] = item
        cell.count += 1
