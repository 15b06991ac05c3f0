"""Lists of rows laid end to end: shoppers' items, accounts' followees, or any other sparse matrix of ones."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array


class Documents(NamedTuple):
    """Document n is `words[starts[n] : starts[n + 1]]`. A word may be repeated."""

    starts: Array  # int64
    words: Array  # int32, contiguous


def documents_of(sizes: Array, words: Array) -> Documents:
    return Documents(np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]), np.ascontiguousarray(words, np.int32))


def joined(first: Documents, second: Documents) -> Documents:
    starts = np.concatenate([first.starts, second.starts[1:] + len(first.words)])
    return Documents(starts, np.concatenate([first.words, second.words]))


def transposed(documents: Documents, vocabulary: int) -> Documents:
    """For each word, the documents that hold it."""
    holders = documents_of(np.bincount(documents.words, minlength=vocabulary), np.empty_like(documents.words))
    _sort_by_word(documents, holders.starts.copy(), holders.words)
    return holders


@kernel
def _sort_by_word(documents: Documents, stops: Array, holders: Array) -> None:
    for document in range(len(documents.starts) - 1):
        for word in documents.words[documents.starts[document] : documents.starts[document + 1]]:
            holders[stops[word]] = document
            stops[word] += 1
