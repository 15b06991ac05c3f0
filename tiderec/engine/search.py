"""Finds items by the words of their titles, or by their ids."""

import re
import unicodedata
from math import isnan

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.state.catalogue import Catalogue
from tiderec.state.variants import products_of
from tiderec.state.vocabulary import Vocabulary

_MOST_WORDS = 8
_ACCENTS = re.compile("[\u0300-\u036f]")
_TOKENS = re.compile(r"[^\W\d_]+|\d+|\S")  # a run of letters, a run of digits, or any other sign


class Found(msgspec.Struct):
    id: str
    title: str | None
    category: str | None
    available: bool
    price: float | None
    purchases: int


def _spaced(text: str) -> str:
    """The text without case or accents, and with a space on each side of every token."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return f" {' '.join(_TOKENS.findall(plain))} "


class ItemSearch:
    """Keeps a searchable copy of the ids and titles, from the first search on."""

    def __init__(self) -> None:
        self._texts: dict[str, Array] = {}

    def find(self, catalogue: Catalogue, query: str, k: int) -> list[Found]:
        """The items whose title or id holds each word of the query.

        An item with exactly this id is first. Then whole words come before the beginnings of words, and those before
        fragments. Among equal matches, what is on sale comes first, the most sold leading.
        """
        ids = self._texts_of(catalogue.vocabulary)
        titles = self._texts_of(catalogue.titles)
        rows = catalogue.vocabulary.present()
        closeness = np.zeros(len(ids), np.int32)
        for word in query.split()[:_MOST_WORDS]:
            fit = np.maximum(_fit(ids, word)[rows], _fit(titles, word)[catalogue.title.data[rows]])
            closeness[rows] += fit
            rows = rows[fit > 0]
        sold = catalogue.sales.data["total"][products_of(rows, catalogue.product.data)]
        order = np.lexsort((-sold, catalogue.withdrawn.data[rows], -closeness[rows]))
        best = dict.fromkeys([catalogue.vocabulary.row(query), *rows[order[:k]].tolist()])
        return [_found(catalogue, row) for row in best if row][:k]

    def _texts_of(self, vocabulary: Vocabulary) -> Array:
        texts = self._texts.get(vocabulary.kind, np.array([""], np.dtypes.StringDType()))
        if new := vocabulary.names(list(range(len(texts), vocabulary.index.size))):
            texts = self._texts[vocabulary.kind] = np.append(texts, np.array([*map(_spaced, new)], texts.dtype))
        return texts


def _fit(texts: Array, word: str) -> Array:
    """For each text: 3 if it holds the word or its plural, 2 if a word begins so, 1 if it is inside a word, or 0."""
    letters = _spaced(word).strip()
    fit = np.zeros(len(texts), np.int32)
    holders = np.flatnonzero(np.strings.find(texts, letters) >= 0)
    for closeness, form in ((1, "{}"), (2, " {}"), (3, " {} "), (3, " {}s "), (3, " {}es ")):
        fit[holders[np.strings.find(texts[holders], form.format(letters)) >= 0]] = closeness
    return fit


def _found(catalogue: Catalogue, row: int) -> Found:
    price = catalogue.prices(row).item()
    return Found(
        id=catalogue.vocabulary.name(row),
        title=catalogue.title_of(row),
        category=catalogue.categories.name(catalogue.category.data.item(row)) or None,
        available=not catalogue.withdrawn.data[row],
        price=None if isnan(price) else float(f"{price:.7g}"),
        purchases=round(catalogue.sales.data["total"].item(catalogue.product.data.item(row) or row)),  # of all variants
    )
