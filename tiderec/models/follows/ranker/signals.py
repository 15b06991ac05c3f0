"""What the network is told about each candidate."""

from collections import namedtuple

from tiderec.kernels import inline, part
from tiderec.models.follows.ranker.walks import FOLLOWERS, Path, Reach, newest, place_of
from tiderec.models.ranking.network import Signal
from tiderec.numerics import Array, f32
from tiderec.state.graph import Graph
from tiderec.state.ragged import Lists, size_of

SIGNALS = {
    "one": Signal(""),
    "my_following": Signal("", 1),
    "my_followers": Signal("", 1),
    "i_follow_back": Signal("reciprocity"),
    "i_am_followed_back": Signal("reciprocity"),
    "my_idle_hours": Signal("recency", 0.1),
    # In the order of `Path`
    "friend_of_friend": Signal("two-hops", 0.5, 0.3),
    "friend_of_friend_weight": Signal("two-hops", 0.05, 0.4),
    "same_followee": Signal("two-hops", 0.5),
    "same_followee_weight": Signal("two-hops", 0.05, 0.1),
    "same_follower": Signal("two-hops", 0.5),
    "same_follower_weight": Signal("two-hops", 0.05, 0.2),
    "fan_of_fan": Signal("two-hops", 0.5),
    "fan_of_fan_weight": Signal("two-hops", 0.05),
    "via_mutual": Signal("two-hops", 0.05, 0.1),
    "via_recent": Signal("recency", 0.01),
    "peers_follow": Signal("peers", 0.02, 0.6),
    "peers_weight": Signal("peers", 0.002),
    "twins_follow": Signal("peers", 0.01),
    "follows_me": Signal("reciprocity", 0, 2.5),
    "follower_rank": Signal("recency", 0.5),
    "hours_since_followed_me": Signal("recency", 0.1),
    "followed_me_lately": Signal("recency", 0, 0.5),  # since the user last followed anyone
    "follows_back": Signal("reciprocity"),
    "is_followed_back": Signal("reciprocity"),
    "mutuals": Signal("reciprocity", 1),
    "followers": Signal("popularity", 1, 0.1),
    "following": Signal("popularity", 1),
    "share_of_followers": Signal("two-hops", 0.02),  # that the user follows
    "share_of_following": Signal("two-hops", 0.02),  # that the user follows too
    "share_of_friends": Signal("two-hops", 0.02),  # of the user's followees, that follow the account
    "share_of_fans": Signal("two-hops", 0.02),  # of its followers, that follow the user too
    "hours_since_followed": Signal("recency", 0.1),
    "hours_for_three_followers": Signal("recency", 1, -0.1),
    "hours_for_ten_followers": Signal("recency", 1),
    "idle_hours": Signal("recency", 0.1),
}
S = namedtuple("S", SIGNALS)(*range(len(SIGNALS)))  # type: ignore[misc]
_LONG_AGO_HOURS = 10_000


@inline
def _hours_since(lists: Lists, account: int, back: int, second: int) -> float:
    """Since the edge this far from the end of the account's list."""
    edges = newest(lists, account, back)
    return f32(max(second - edges[0].second, 0)) / f32(3600) if len(edges) == back else f32(_LONG_AGO_HOURS)


@part
def fill_sheet(graph: Graph, reach: Reach, user: int, second: int, rows: Array, sheet: Array) -> None:
    """The walks from the user must have been made."""
    following, followers = f32(size_of(graph.following, user)), f32(size_of(graph.followers, user))
    idle_hours, mutual = _hours_since(graph.following, user, 1, second), f32(graph.mutual[user])
    for at in range(len(rows)):
        account, x = rows[at], sheet[:, at]
        x[S.one], x[S.my_following], x[S.my_followers], x[S.my_idle_hours] = 1, following, followers, idle_hours
        x[S.i_follow_back], x[S.i_am_followed_back] = _rate(mutual, followers), _rate(mutual, following)
        tallies = reach.tallies[place_of(reach, account)]
        for path in range(Path.follower_rank):
            x[S.friend_of_friend + path] = tallies[path]
        rank = min(int(tallies[Path.follower_rank]), FOLLOWERS)
        hours = _hours_since(graph.followers, user, rank, second) if rank else f32(100)
        x[S.follows_me], x[S.follower_rank], x[S.hours_since_followed_me] = rank > 0, rank or 8, hours
        x[S.followed_me_lately] = rank > 0 and hours <= idle_hours
        x[S.share_of_friends] = tallies[Path.friend_of_friend] / (following + f32(2))
        _account(x, graph, account, tallies, second)


@inline
def _rate(count: float, chances: float) -> float:
    return f32(4) * (count + f32(0.5)) / (chances + f32(2))


@inline
def _account(x: Array, graph: Graph, account: int, tallies: Array, second: int) -> None:
    following, followers = f32(size_of(graph.following, account)), f32(size_of(graph.followers, account))
    mutual = f32(graph.mutual[account])
    x[S.following], x[S.followers], x[S.mutuals] = following, followers, mutual
    x[S.follows_back], x[S.is_followed_back] = _rate(mutual, followers), _rate(mutual, following)
    x[S.share_of_followers] = tallies[Path.friend_of_friend] / (followers + f32(2))
    x[S.share_of_fans] = tallies[Path.same_follower] / (followers + f32(2))
    x[S.share_of_following] = tallies[Path.same_followee] / (following + f32(2))
    x[S.hours_since_followed] = _hours_since(graph.followers, account, 1, second)
    x[S.hours_for_three_followers] = _hours_since(graph.followers, account, 3, second)
    x[S.hours_for_ten_followers] = _hours_since(graph.followers, account, 10, second)
    x[S.idle_hours] = _hours_since(graph.following, account, 1, second)
