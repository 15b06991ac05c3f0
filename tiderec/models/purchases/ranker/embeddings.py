"""Item embeddings: an item lies near the items from which people turn to it. `embedding_steps` learns them.

A visitor is the direction of their latest items, read at a fast and a slow rate of fading. Words, tags and categories
have vectors too, whose sum stands in for an item that has none yet. Lately chosen items are filed in cells, by online
k-means, so that a list finds the items near a visitor without going through the catalogue.
"""

import math
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.memory import CACHE_LINE_BYTES, aligned_zeros
from tiderec.compiled.numerics import Array, f32, fast_exp2, fast_log2
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import Vector, add_scaled, blocks_of, prefetch, total
from tiderec.models.purchases.context import SOURCE_FADE, Context
from tiderec.state.columns import Column
from tiderec.state.content import ITEM_TERMS, ContentArrays, rarity
from tiderec.state.shop import Shop

WIDTH = 64
FADES = (0.2, 0.95)  # of an item's weight, for each that came after it
CELLS = 256
CELL_ITEMS = 64
_POWERS = tuple(math.log(fade, SOURCE_FADE) for fade in FADES)  # that take a source's weight to those
_ROW = np.dtype(
    [
        ("energy", "<f4"),  # Adagrad's sum, or 0 while the item has no vector
        ("filed", "<i8"),  # how many examples had been learned when it was last filed, or 0
    ]
)
_CELL = np.dtype(
    [
        ("items", "<i4", (CELL_ITEMS,)),  # a ring
        ("count", "<i8"),  # of the items that have entered it
        ("filings", "<i8"),  # how many there had been in all, with the latest in this cell
    ]
)
origin, load_vector, store_vector = blocks_of(WIDTH)


@by_reference
class Embeddings(NamedTuple):
    vectors: Array  # (item, WIDTH), of length 1 or 0
    rows: Array  # by item
    term_vectors: Array  # (term, WIDTH)
    centres: Array  # (cell, WIDTH), of length 1 or 0
    cells: Array
    # Scratch
    directions: Array  # (rate of fading, WIDTH), of the visitor who was last read
    shares: Array  # by place among an item's terms
    nearness: Array  # by cell


class EmbeddingColumns:
    """Owns what `Embeddings` have learned."""

    def __init__(self, shop: Shop) -> None:
        columns = self.columns = shop.columns
        items = shop.catalogue.vocabulary
        self.term_vectors = columns.column("embeddings.term-vectors", np.float32, (WIDTH,))
        self.saved: tuple[Column, ...] = (
            items.column("embeddings.vectors", np.float32, (WIDTH,)),
            items.column("embeddings.rows", _ROW),
            self.term_vectors,
            columns.column("embeddings.centres", np.float32, (WIDTH,), CELLS),
            columns.column("embeddings.cells", _CELL, length=CELLS),
        )

    def with_scratch(self) -> Embeddings:
        scratch = (aligned_zeros(shape, np.float32) for shape in ((len(FADES), WIDTH), ITEM_TERMS, CELLS))
        return Embeddings._make([*(column.data for column in self.saved), *scratch])


@inline
def dot(one: Vector, other: Vector) -> float:
    return total(one * other)


@inline
def inverse_length(vector: Vector) -> float:
    return f32(1) / np.sqrt(dot(vector, vector) + f32(1e-12))


@inline
def unit(vector: Vector) -> Vector:
    """The vector at length 1, unless it is 0."""
    return vector * inverse_length(vector)


@inline
def terms_of(content: ContentArrays, item: int) -> int:
    """The row of `item_terms` that has an item's terms."""
    return item if item < len(content.item_terms) else 0


@jitable
def weigh_terms(content: ContentArrays, terms: Array, shares: Array) -> None:
    """Gives each of an item's terms a share by its rarity. A term that no other item has gets none."""
    square = f32(1e-9)
    count = 0
    while count < len(terms) and terms[count]:
        term = terms[count] >> 2
        shares[count] = rarity(content, term) if content.terms[term].items > 1 else f32(0)
        square += shares[count] * shares[count]
        count += 1
    for at in range(count):
        shares[at] /= np.sqrt(square)


@inline
def sum_of_terms(embeddings: Embeddings, terms: Array, shares: Array) -> Vector:
    vector = origin()
    for at in range(len(terms)):
        if not terms[at]:
            break
        vector = add_scaled(vector, load_vector(embeddings.term_vectors, terms[at] >> 2), shares[at])
    return vector


@inline
def described_vector(content: ContentArrays, embeddings: Embeddings, item: int) -> Vector:
    """Where an item's terms alone would put it."""
    terms = content.item_terms[terms_of(content, item)]
    weigh_terms(content, terms, embeddings.shares)
    return unit(sum_of_terms(embeddings, terms, embeddings.shares))


@inline
def fetch_vector(vectors: Array, item: int) -> None:
    for axis in range(0, WIDTH, CACHE_LINE_BYTES // 4):
        prefetch(vectors[item], axis)


@jitable
def read_directions(content: ContentArrays, embeddings: Embeddings, context: Context) -> None:
    """Works out the visitor's direction at each rate of fading, from the sources of their context."""
    fast = origin()
    slow = origin()
    for place in context.sources[: context.state[0].sources]:
        fetch_vector(embeddings.vectors, context.own_items[place].item)
    for place in context.sources[: context.state[0].sources]:
        source = context.own_items[place]
        vector = load_vector(embeddings.vectors, source.item)
        if not dot(vector, vector):
            vector = described_vector(content, embeddings, source.item)
        fast = add_scaled(fast, vector, fast_exp2(f32(_POWERS[0]) * fast_log2(source.weight)))
        slow = add_scaled(slow, vector, fast_exp2(f32(_POWERS[1]) * fast_log2(source.weight)))
    store_vector(embeddings.directions, 0, unit(fast))
    store_vector(embeddings.directions, 1, unit(slow))


@inline
def rate_cells(embeddings: Embeddings, vector: Vector) -> None:
    """Sets `nearness` to the cosine of each cell's centre with a vector."""
    for cell in range(CELLS):
        embeddings.nearness[cell] = dot(vector, load_vector(embeddings.centres, cell))


@inline
def take_nearest_cell(embeddings: Embeddings) -> int:
    """The nearest of the rated cells that has not been taken yet."""
    nearest = 0
    most = f32(-2)
    for cell in range(CELLS):
        if embeddings.nearness[cell] > most:
            nearest = cell
            most = embeddings.nearness[cell]
    embeddings.nearness[nearest] = -2
    return nearest
