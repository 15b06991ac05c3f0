"""Why an account is on the list: of the things that are true of it, the one that did most for its score.

A reason gives counts and never names, so erasing someone leaves nothing of them in other people's reasons.
"""

import numpy as np

from tiderec.compiled.jit import inline, unchecked_kernel
from tiderec.compiled.numerics import Array, i64
from tiderec.models.follows.ranker.signals import SIGNALS, compute_features
from tiderec.models.follows.ranker.walks import Reach, Tally, Walk, place_of
from tiderec.models.ranking.credit import credit_reasons, reasons_by_signal, strongest
from tiderec.models.ranking.names import numbered
from tiderec.models.ranking.network import BATCH_ROWS, Network, score_features
from tiderec.schema.lists import Why
from tiderec.state.graph import GraphArrays
from tiderec.state.ragged import size_of

_FAMILIES = {
    "follows_you": ("reciprocity", "recency"),
    "friends": ("friend_of_friend",),
    "peers": ("peers_follow",),
    "followers": ("same_follower", "fan_of_fan"),
    "followees": ("same_followee",),
}
Cause = numbered([*_FAMILIES, "popular"])
_OWNERS = reasons_by_signal(SIGNALS, list(_FAMILIES.values()))


def explain(graph: GraphArrays, reach: Reach, net: Network, user: int, second: int, rows: Array) -> list[Why]:
    facts = np.empty((len(rows), 2), np.int32)
    _find_facts(graph, reach, net, user, second, rows, facts)
    is_cut_short = bool(reach.state[0]["cut_short"])
    return [_why_of(cause, count, is_cut_short) for cause, count in facts.tolist()]


def _why_of(cause: int, count: int, at_least: bool) -> Why:
    match cause:
        case Cause.follows_you:
            return Why("follows_you")
        case Cause.friends:
            return Why("followed_by_followees", count=count, at_least=at_least)
        case Cause.peers:
            return Why("followed_by_peers")
        case Cause.followers:
            return Why("followed_by_followers", count=count, at_least=at_least)
        case Cause.followees:
            return Why("follows_followees", count=count, at_least=at_least)
    return Why("followed", count=count)


@unchecked_kernel
def _find_facts(
    graph: GraphArrays, reach: Reach, net: Network, user: int, second: int, rows: Array, facts: Array
) -> None:
    for first in range(0, len(rows), BATCH_ROWS):
        some = rows[first : first + BATCH_ROWS]
        compute_features(graph, reach, user, second, some, net.features)
        score_features(net, net.served, len(some))
        for at in range(len(some)):
            credit_reasons(net, at, _OWNERS, net.credits)
            _choose(reach, some[at], size_of(graph.followers, some[at]), net.credits, facts[first + at])


@inline
def _choose(reach: Reach, account: int, followers: int, credits: Array, fact: Array) -> None:
    place = place_of(reach, account)
    paths = reach.tallies[place, :, Tally.paths]
    counts = (
        i64(reach.accounts[place].follower_rank),
        int(paths[Walk.friend_of_friend]),
        int(paths[Walk.peers_follow]),
        int(paths[Walk.same_follower]),
        int(paths[Walk.same_followee]),
    )
    fact[0] = why = strongest(credits, (counts[0] > 0, counts[1] > 0, counts[2] > 1, counts[3] > 0, counts[4] > 0))
    fact[1] = followers if why == Cause.popular else counts[why]
