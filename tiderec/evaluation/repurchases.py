"""What the `due` feed is asked: at some dates, whether each item that a user has bought is bought again in time."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.log import Log
from tiderec.schema.events import DAY_MS
from tiderec.schema.kinds import Kind

_MOST_DATES = 8


class Repurchases(NamedTuple):
    """The pairs of a user and an item as of a date. One with a refund is left out, since it may be no purchase."""

    acts: Array  # the first of each pair
    bought: Array


def dates(first: int, last: int, days: float) -> list[int]:
    """Returns evenly spread dates. The days after each have ended by `last`, and do not overlap the next date's."""
    count = min(int((last - first) // (days * DAY_MS)), _MOST_DATES)
    return np.linspace(first, last - days * DAY_MS, max(count, 0)).astype(np.int64).tolist()


def repurchases(log: Log, time: int, days: float) -> Repurchases:
    acts = log.acts
    rows = log.events.rows
    known, stop = acts.time.searchsorted([time, time + days * DAY_MS])
    pairs, firsts = np.unique(acts.pair[:known], return_index=True)
    refunded = acts.of_event[(rows["kind"] == Kind.REFUND) & (rows["time"] < time) & (acts.of_event >= 0)]
    kept = ~np.isin(pairs, acts.pair[refunded])
    return Repurchases(firsts[kept], np.isin(pairs[kept], acts.pair[known:stop]))
