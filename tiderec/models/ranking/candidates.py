"""Gathers distinct candidates from several sources, each up to its own quota."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, f32, fast_exp2, fast_log2, fill, i32
from tiderec.compiled.references import by_reference

_BUCKETS = 256


@by_reference
class Candidates(NamedTuple):
    rows: Array
    size: Array
    pool: Array  # rows that one source puts forward
    priorities: Array  # a positive number for each offer
    buckets: Array


def new_candidates(most_rows: int, most_pooled: int) -> Candidates:
    rows, offers, buckets = (np.empty(size, np.int32) for size in (most_rows + 1, most_pooled, _BUCKETS))
    return Candidates(rows, np.zeros(1, np.int64), offers, np.empty(most_pooled, np.float32), buckets)


@inline
def add_row(candidates: Candidates, row: int) -> None:
    candidates.rows[candidates.size[0]] = row
    candidates.size[0] += 1


@jitable
def _find_cut(candidates: Candidates, offers: int, quota: int) -> tuple[int, int]:
    """Turns priorities into buckets. Returns the lowest that the best `quota` reach, and how many of them are in it."""
    priorities = candidates.priorities[:offers]
    buckets = candidates.buckets
    for at in range(offers):
        priorities[at] = min(max(fast_log2(priorities[at]) * f32(8) + f32(160), f32(0)), f32(_BUCKETS - 1))
    fill(buckets, 0)
    for priority in priorities:
        buckets[i32(priority)] += 1
    lowest = _BUCKETS - 1
    while lowest > 0 and buckets[lowest] < quota:
        quota -= buckets[lowest]
        lowest -= 1
    return lowest, quota


@inline
def least_of_best(candidates: Candidates, offers: int, count: int) -> float:
    """A priority a little below those of the best `count` offers, or 0. The priorities are lost."""
    lowest, _ = _find_cut(candidates, offers, count)
    return fast_exp2(f32(lowest - 161) / f32(8)) if lowest else f32(0)


@jitable
def take_best(candidates: Candidates, offers: int, quota: int) -> None:
    """Adds the offers of most merit. Sorting would cost more than scoring, so merits within 9% count as equal."""
    priorities = candidates.priorities[:offers]
    lowest, quota = _find_cut(candidates, offers, quota)
    size = candidates.size[0]
    for at in range(offers):
        is_above = priorities[at] >= lowest + 1
        is_tied = ~is_above & (priorities[at] >= lowest) & (quota > 0)
        candidates.rows[size] = candidates.pool[at]
        size += is_above | is_tied
        quota -= is_tied
    candidates.size[0] = size
