"""What items are about: the words of their titles, their tags and category, and the shop's own vector.

All but the vector are terms, weighed by their rarity. Each term lists the latest items to have it, which is how an
item that nobody has chosen yet is found. A vector is folded to a fixed width, and its signs make terms too.
Each item also has signatures of 64 bits, which differ in fewer bits the more alike two items are (Charikar 2002).
"""

import re
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, f32, fast_log2, fill, i64, mix, u64
from tiderec.compiled.references import by_reference
from tiderec.compiled.vectors import blend, inner
from tiderec.state.columns import Column, view
from tiderec.state.facts import Facts
from tiderec.state.keys import KeyIndex, as_spans, keys_of
from tiderec.state.ragged import cells_of
from tiderec.state.statements import FactArrays

WORD, TAG, CATEGORY, BUCKET = range(4)
"""The kinds of term. An item's terms are stored as term << 2 | kind, and end at a 0."""

ITEM_TERMS = 40
POSTINGS = 24
WIDTH = 64
_SIGN_BITS = 64
_TITLE_WORDS = 20
_TABLES = 6
_BITS = 6
_BUCKETS = _TABLES << _BITS  # the first terms
_TERM = np.dtype([("items", "<i4"), ("hand", "<i4")])
_find_words = re.compile(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+").findall  # Chinese and Japanese go by the character
_UNITS = (
    r"fl\.? ?oz|fluid ounces?|oz|ounces?|lbs?|pounds?|[mk]?g|gr|grams?|[mcd]?l|lt|ltr|lit(?:er|re)s?|gal?|gallons?"
    r"|qt|pt|ct|count|pk|packs?|pcs?|pieces?|dz|dozen|[mc]m|inch(?:es)?|(?:sq )?ft"
)
_PACK_SIZE = re.compile(
    rf"(?<![^\W_])(?:(?:\d{{1,6}}[.,/x\u00d7-]){{0,4}}\d{{1,6}}[ -]?(?:{_UNITS})|(?:pack|set|box) of \d+)\b"
)


def words_of(title: str) -> list[str]:
    """A title's different words. A pack size says nothing of what an item is, but a model's number does."""
    return [*dict.fromkeys(_find_words(_PACK_SIZE.sub(" ", title.casefold())))][:_TITLE_WORDS]


@by_reference
class ContentArrays(NamedTuple):
    item_terms: Array  # (item, place). Like `vectors`, it has one row if the catalogue has nothing for it
    vectors: Array  # (item, WIDTH), of length 1 or 0. Row 0 is the mean
    term_signs: Array  # by item: the signature of its words and tags, or 0
    vector_signs: Array  # and of its vector
    terms: Array  # term 0 counts the items that have any
    postings: Array  # (term, place): a ring of items, some of which may have lost the term
    described: Array  # how many items have a title, a tag or a vector; and how many vectors there have been
    title_terms: Array  # (title, place)
    tag_terms: Array
    category_terms: Array
    votes: Array  # scratch, for each bit of a signature


class Content:
    """Owns a `ContentArrays`."""

    def __init__(self, facts: Facts) -> None:
        columns = self.columns = facts.columns
        self._facts = facts
        self._index = KeyIndex(columns, "terms.keys")
        self._item_terms = columns.column("content.terms", np.int32, (ITEM_TERMS,), 1)
        self._vectors = columns.column("content.vectors", np.float32, (WIDTH,), 1)
        self._signs = [columns.column(f"content.{name}-signs", np.uint64, length=1) for name in ("term", "vector")]
        self._terms = columns.column("terms", _TERM)
        self._postings = columns.column("terms.postings", np.int32, (POSTINGS,))
        self._described = columns.column("content.described", np.int64, length=2)
        self._read = columns.column("content.names-read", np.int64, length=3)  # how many titles, tags and categories
        self._terms_of = (
            facts.titles.column("terms", np.int32, (_TITLE_WORDS,)),
            facts.tag_names.column("term", np.int32),
            facts.categories.column("term", np.int32),
        )
        by_item = self._item_terms, self._vectors, *self._signs
        self._saved = *by_item, self._terms, self._postings, self._described, *self._terms_of
        self.reworded: set[str] = set()  # the items that an erasure has taken words from since the last commit
        self._sizes: tuple[int, ...] = ()
        is_unread = not self._read.data.any()
        is_unsigned = self._described.data[0] and not any(column.data.any() for column in self._signs)
        self.make_room()
        if is_unsigned or (is_unread and self._read.data.any()):  # as in a state of an earlier format
            self._index_again(np.arange(1, facts.vocabulary.known))

    @property
    def term_count(self) -> int:
        return _BUCKETS + self._index.size

    def mirror(self, other: "Content") -> None:
        for own, theirs in zip(*((one._index.keys, one._read, *one._saved) for one in (self, other)), strict=True):
            own.assign(theirs.data)
        self._index.reindex()

    def make_room(self) -> None:
        """Reads the titles, tags and categories that are new."""
        facts = self._facts
        read = self._read.data
        names = facts.titles, facts.tag_names, facts.categories
        has_vectors = facts.vectors.spans.data["start"][0] > 1
        if self._sizes == (sizes := (facts.vocabulary.index.size, has_vectors, *(one.index.size for one in names))):
            return
        self._sizes = sizes
        for kind, (vocabulary, column) in enumerate(zip(names, self._terms_of, strict=True)):
            if (first := int(read[kind]) + 1) < vocabulary.index.size:
                self._read_names(kind, vocabulary.names([*range(first, vocabulary.index.size)]), column, first)
                read[kind] = vocabulary.index.size - 1
        for column in (self._terms, self._postings):
            column.reserve(self.term_count)
        for column in (self._item_terms, *self._signs):
            column.reserve(sizes[0] if read.any() or has_vectors else 1)
        self._vectors.reserve(sizes[0] if has_vectors else 1)

    def _read_names(self, kind: int, names: list[str], column: Column, first: int) -> None:
        lists = [words_of(name) if kind == WORD else [name] for name in names]
        terms = self._index.add(keys_of(*as_spans(f"{kind}{word}" for words in lists for word in words)))[0] + _BUCKETS
        rows = column.data[first : first + len(names)].reshape(len(names), -1)
        rows[:] = 0
        rows[np.arange(rows.shape[1]) < np.array([*map(len, lists)])[:, None]] = terms

    def forget_words(self, user: int, lines: Array) -> None:
        """Erases the titles and categories that only this user's events gave, and the terms that only those had."""
        categories, titles = self._facts.words
        for words, terms_of in ((categories, self._terms_of[CATEGORY]), (titles, self._terms_of[WORD])):
            items, unused = self._facts.forget_words(words, user, lines)
            self._index_again(items)
            self.reworded.update(self._facts.vocabulary.names(items.tolist()))
            terms = terms_of.data[unused]
            for row in unused.tolist():
                words.names.erase(row)
            if len(unused):
                lost = np.setdiff1d(terms[terms > 0], terms_of.data)
                self._index.keys.data[lost - _BUCKETS] = 0
                self._postings.data[lost] = 0

    def _index_again(self, items: Array) -> None:
        if len(items):
            _index_items(self.arrays, self._facts.fact_arrays, items)

    @view
    def arrays(self) -> ContentArrays:
        return ContentArrays._make([*(column.data for column in self._saved), np.zeros(_SIGN_BITS, np.float32)])


@inline
def rarity(content: ContentArrays, term: int) -> float:
    """Returns a term's inverse document frequency."""
    return fast_log2(f32(content.terms[0].items + 1) / f32(content.terms[term].items))


@inline
def _is_described(terms: Array) -> bool:
    """A category comes first."""
    return terms[1] != 0 or (terms[0] != 0 and terms[0] & 3 != CATEGORY)


@jitable
def index_item(content: ContentArrays, facts: FactArrays, item: int) -> None:
    """Takes in an item's facts as they now stand."""
    row = item if item < len(content.item_terms) else 0
    terms = content.item_terms[row]
    content.terms[0].items -= terms[0] != 0
    content.described[0] -= _is_described(terms)
    for term in terms:
        content.terms[term >> 2].items -= term != 0
    fill(terms, 0)
    content.term_signs[row] = content.vector_signs[row] = 0
    if facts.product[item]:  # it is learned, and so found, under another row
        return
    count = _add_term(content, item, 0, content.category_terms[facts.category[item]], CATEGORY)
    if item < len(content.vectors) and _fold(content, cells_of(facts.vectors, item), content.vectors[item]):
        content.vector_signs[row] = _sign_vector(content, item)
        for table in range(_TABLES):
            count = _add_term(content, item, count, _bucket(content, item, table), BUCKET)
    for term in content.title_terms[facts.title[item]]:
        count = _add_term(content, item, count, term, WORD)
    for tag in cells_of(facts.tags, item):
        count = _add_term(content, item, count, content.tag_terms[tag], TAG)
    content.terms[0].items += count > 0
    content.described[0] += _is_described(terms)
    content.term_signs[row] = _sign_terms(content, terms[:count])


@jitable
def _add_term(content: ContentArrays, item: int, count: int, term: int, kind: int) -> int:
    if not term or count == ITEM_TERMS:
        return count
    content.item_terms[item, count] = term << 2 | kind
    counts = content.terms[term]
    is_listed = False
    counts.items += 1
    for other in content.postings[term]:
        is_listed |= other == item
    if not is_listed:
        content.postings[term, counts.hand] = item
        counts.hand = (counts.hand + 1) % POSTINGS
    return count + 1


@inline
def _fold(content: ContentArrays, given: Array, vector: Array) -> bool:
    """A count sketch, which keeps a short vector as it is. False if it has no direction."""
    fill(vector, 0)
    largest = 1e-30
    for number in given:
        largest = max(largest, abs(number))
    for at in range(len(given)):
        vector[at % WIDTH] += given[at] / largest * (1 if at < WIDTH or mix(at) & u64(1) else -1)
    if not inner(vector, vector):
        return False
    blend(vector, 1 / np.sqrt(inner(vector, vector)), vector, 0)
    content.described[1] += 1
    blend(content.vectors[0], 1 - 1 / (content.described[1] + 4), vector, 1 / (content.described[1] + 4))
    return True


@inline
def _bucket(content: ContentArrays, item: int, table: int) -> int:
    """The sides of some fixed planes through the mean that the item's vector lies on (Charikar 2002)."""
    bucket = i64(table)
    for plane in range(table * _BITS, (table + 1) * _BITS):
        signs = mix(plane + 1)
        side = f32(0)
        for at in range(WIDTH):
            side += (content.vectors[item, at] - content.vectors[0, at]) * f32(1 if signs >> u64(at) & u64(1) else -1)
        bucket = 2 * bucket + (side > 0)
    return bucket + 1


@inline
def _sign_vector(content: ContentArrays, item: int) -> int:
    """A bit for each of the vector's numbers that is above the mean."""
    signs = u64(0)
    for at in range(WIDTH):
        signs |= u64(content.vectors[item, at] > content.vectors[0, at]) << u64(at)
    return signs


@jitable
def _sign_terms(content: ContentArrays, terms: Array) -> int:
    """Each word and tag adds a signed hash to the vote on each bit, and the rarer ones count for more."""
    votes = content.votes
    fill(votes, 0)
    for term in terms:
        if term & 3 < CATEGORY:
            weight = rarity(content, term >> 2)
            for at in range(len(votes)):
                votes[at] += weight * f32(i64(mix(i64(term) * _SIGN_BITS + at)))
    signs = u64(0)
    for at in range(len(votes)):
        signs |= u64(votes[at] > 0) << u64(at)
    return signs


@kernel
def _index_items(content: ContentArrays, facts: FactArrays, items: Array) -> None:
    for item in items:
        index_item(content, facts, item)
