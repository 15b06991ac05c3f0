"""Gathers distinct candidates from several sources, each up to its own quota."""

from typing import NamedTuple

import numpy as np

from tiderec.kernels import inline, part
from tiderec.numerics import Array, f32, fast_log2, fill, i32

_BUCKETS = 256


class Shortlist(NamedTuple):
    rows: Array
    size: Array
    offers: Array  # rows that one source puts forward
    merits: Array  # a positive number for each offer
    buckets: Array


def new_shortlist(most_rows: int, most_offers: int) -> Shortlist:
    rows, offers, buckets = (np.zeros(size, np.int32) for size in (most_rows, most_offers, _BUCKETS))
    return Shortlist(rows, np.zeros(1, np.int64), offers, np.zeros(most_offers, np.float32), buckets)


@inline
def add_row(shortlist: Shortlist, row: int) -> None:
    shortlist.rows[shortlist.size[0]] = row
    shortlist.size[0] += 1


@part
def take_best(shortlist: Shortlist, offers: int, quota: int) -> None:
    """Adds the offers of most merit. Sorting would cost more than scoring, so merits within 9% count as equal."""
    merits, buckets = shortlist.merits[:offers], shortlist.buckets
    for at in range(offers):
        merits[at] = min(max(fast_log2(merits[at]) * f32(8) + f32(160), f32(0)), f32(_BUCKETS - 1))
    fill(buckets, 0)
    for merit in merits:
        buckets[i32(merit)] += 1
    lowest = _BUCKETS - 1
    while lowest > 0 and buckets[lowest] < quota:
        quota -= buckets[lowest]
        lowest -= 1
    for at in range(offers):
        if merits[at] >= lowest + 1 or (merits[at] >= lowest and quota > 0):
            quota -= merits[at] < lowest + 1
            add_row(shortlist, shortlist.offers[at])
