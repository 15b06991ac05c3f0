"""Whether the ranker or the most followed accounts have better foretold newcomers' first follows."""

import math

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record
from tiderec.state.graph import GraphArrays
from tiderec.state.ragged import size_of

CONTEST = np.dtype([("lead", "<f8"), ("squares", "<f8")])  # fading sums of the ranker's DCG@10 less popularity's
_FADE = 1 - 1 / 2000
_STANDARD_ERRORS = 3.0


def ranker_wins(contest: Record) -> bool:
    return bool(contest["lead"] > _STANDARD_ERRORS * math.sqrt(contest["squares"]))


@inline
def note_first_follow(contest: Record, graph: GraphArrays, target: int, rows: Array, scores: Array) -> None:
    """Notes how much better the ranker foretold a first follow than popularity did.

    `scores` are those of `rows`, which is empty if the ranker did not propose the target.
    """
    score = -np.inf
    above = 0 if len(rows) else 10
    more_followed = 0
    for at in range(len(rows)):
        score = scores[at] if rows[at] == target else score
    for at in range(len(rows)):
        above += scores[at] > score
    for account in graph.top.rows:
        more_followed += size_of(graph.followers, account) > size_of(graph.followers, target)
    lead = _gain(above) - _gain(more_followed)
    contest.lead = contest.lead * _FADE + lead
    contest.squares = contest.squares * _FADE**2 + lead**2


@inline
def _gain(above: int) -> float:
    return 1 / math.log2(above + 2) if above < 10 else 0.0
