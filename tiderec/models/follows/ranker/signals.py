"""What the network is told about each candidate."""

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, f32, fast_log2
from tiderec.compiled.simd import prefetch
from tiderec.models.follows.ranker.hours import agreement, waves_at
from tiderec.models.follows.ranker.walks import TALLIES, WALKS, Reach, Tally, Walk, newest, place_of
from tiderec.models.ranking.names import numbered, places_of
from tiderec.models.ranking.network import CONSTANT, Signal, laid_out
from tiderec.state.graph import GraphArrays
from tiderec.state.ragged import RaggedArrays, size_of

_TABLE = {
    "one": CONSTANT,
    "my_following": Signal("", 1),
    "my_followers": Signal("", 1),
    "my_mutuals": Signal("reciprocity", 0.5),
    "my_fans": Signal("reciprocity", 0.5),  # followers whom the user does not follow
    "my_idols": Signal("reciprocity", 0.5),  # and the other way round
    "my_idle_hours": Signal("recency", 0.01),
    **{
        f"{walk}_{tally}": Signal(walk, floor, prior if tally == "trust" else 0)
        for walk, prior in zip(WALKS, (0.5, 0.1, 0.3, 0.0, 0.7, 0.1), strict=True)
        for tally, floor in zip(TALLIES, (0.5, 0.05, 0.05, 0.003), strict=True)
    },
    "follows_me": Signal("reciprocity", 0, 2.5),
    "follower_rank": Signal("recency", 0.5),
    "hours_since_followed_me": Signal("recency", 0.01),
    "followed_me_lately": Signal("recency", 0, 0.5),  # since the user last followed anyone
    "mutuals": Signal("reciprocity", 0.5),
    "fans": Signal("reciprocity", 0.5),
    "idols": Signal("reciprocity", 0.5),
    "my_odds_of_following_back": Signal("reciprocity", 0, 0.4),
    "its_odds_of_being_followed_back": Signal("reciprocity", 0, 0.4),
    "its_odds_of_following_back": Signal("reciprocity", 0, 0.0),
    "my_odds_of_being_followed_back": Signal("reciprocity", 0, 0.0),
    "followers": Signal("popularity", 1, 0.1),
    "following": Signal("popularity", 1),
    "share_of_followers": Signal("friend_of_friend", 0.02),  # that the user follows
    "share_of_following": Signal("same_followee", 0.02),  # that the user follows too
    "share_of_friends": Signal("friend_of_friend", 0.02),  # of the user's followees, that follow the account
    "share_of_fans": Signal("same_follower", 0.02),  # of its followers, that follow the user too
    "hours_since_followed": Signal("recency", 0.01),
    "hours_for_three_followers": Signal("recency", 1, -0.1),
    "hours_for_ten_followers": Signal("recency", 1),
    "idle_hours": Signal("recency", 0.01),
    "lately": Signal("recency", 0.5, 0.2),  # its share in the latest follows, at either end
    "hours_for_three_follows": Signal("recency", 1),
    "usually_active_now": Signal("recency", 0, 0.5),
    "keeps_my_hours": Signal("recency"),
    "hours_known": Signal("recency", 0.1),
    "my_hours_known": Signal("recency", 0.1),
    # What is usual among the accounts that the user already follows, and how far this one is from it
    **{f"usual_{walk}": Signal("likeness") for walk in WALKS},
    "usual_followers": Signal("likeness"),
    "usual_following": Signal("likeness"),
    "followers_off": Signal("likeness"),
    "following_off": Signal("likeness"),
}
SIGNALS = laid_out(_TABLE)
S = numbered(SIGNALS)
_BY_WALK_AND_TALLY = places_of(S, [[f"{walk}_{tally}" for tally in TALLIES] for walk in WALKS])
_USUAL_BY_WALK = places_of(S, [f"usual_{walk}" for walk in WALKS])
_USUAL = places_of(S, [name for name in SIGNALS if name.startswith("usual_")])
_LONG_AGO_HOURS = 10_000


@inline
def _hours_since(lists: RaggedArrays, account: int, back: int, second: int) -> float:
    """Returns the hours since the edge that is `back` from the end of the account's list."""
    edges = newest(lists, account, back)
    return f32(max(second - edges[0].second, 0)) / f32(3600) if len(edges) == back else f32(_LONG_AGO_HOURS)


@jitable
def compute_features(graph: GraphArrays, reach: Reach, user: int, second: int, rows: Array, features: Array) -> None:
    """Fills in a row of signals for each account. The walks from the user must have been made."""
    following = f32(size_of(graph.following, user))
    followers = f32(size_of(graph.followers, user))
    idle_hours = _hours_since(graph.following, user, 1, second)
    mutual = f32(graph.mutual[user])
    for account in rows:
        prefetch(reach.hours, account)
        for lists in (graph.following, graph.followers):
            prefetch(lists.cells, lists.spans[account].start)
            prefetch(lists.cells, lists.spans[account].start + lists.spans[account].size - 1)
    _describe_followees(graph, reach, user, features[0])
    my_hours = _hours_known(graph, user, second)
    now = waves_at(second)
    for at in range(len(rows)):
        account = rows[at]
        x = features[at]
        for signal in _USUAL:
            x[signal] = features[0, signal]
        x[S.hours_known] = _hours_known(graph, account, second)
        x[S.my_hours_known] = my_hours
        x[S.one] = 1
        x[S.my_following] = following
        x[S.my_followers] = followers
        x[S.my_idle_hours] = idle_hours
        x[S.my_mutuals] = mutual
        x[S.my_fans] = followers - mutual
        x[S.my_idols] = following - mutual
        place = place_of(reach, account)
        tallies = reach.tallies[place]
        rank = reach.accounts[place].follower_rank
        for walk in range(len(Walk)):
            for tally in range(len(Tally)):
                x[_BY_WALK_AND_TALLY[walk, tally]] = tallies[walk, tally]
        hours = _hours_since(graph.followers, user, rank, second) if rank else f32(100)
        x[S.follows_me] = rank > 0
        x[S.follower_rank] = rank or 8
        x[S.hours_since_followed_me] = hours
        x[S.followed_me_lately] = rank > 0 and hours <= idle_hours
        x[S.lately] = reach.accounts[place].lately
        x[S.share_of_friends] = tallies[Walk.friend_of_friend, Tally.paths] / (following + f32(2))
        x[S.usually_active_now] = agreement(reach.hours[account], now)
        x[S.keeps_my_hours] = agreement(reach.hours[account], reach.hours[user])
        _account(x, graph, account, tallies, second)
        x[S.my_odds_of_following_back] = _log_odds(mutual, x[S.my_fans]) if rank else f32(0)
        x[S.its_odds_of_being_followed_back] = _log_odds(x[S.mutuals], x[S.idols]) if rank else f32(0)
        x[S.its_odds_of_following_back] = f32(0) if rank else _log_odds(x[S.mutuals], x[S.fans])
        x[S.my_odds_of_being_followed_back] = f32(0) if rank else _log_odds(mutual, x[S.my_idols])


@inline
def _hours_known(graph: GraphArrays, account: int, second: int) -> float:
    """Returns the hours since the account's first edge, in either direction."""
    out = size_of(graph.following, account)
    into = size_of(graph.followers, account)
    since_following = _hours_since(graph.following, account, out, second) if out else f32(0)
    return max(since_following, _hours_since(graph.followers, account, into, second) if into else f32(0))


@inline
def _describe_followees(graph: GraphArrays, reach: Reach, user: int, x: Array) -> None:
    """Fills in what is usual among the user's newest followees, as mean logarithms."""
    edges = newest(graph.following, user, 48)
    share = f32(0.5) / f32(max(len(edges), 1))
    for signal in _USUAL:
        x[signal] = 0
    for edge in edges:
        tallies = reach.tallies[place_of(reach, edge.account)]
        for walk in range(len(Walk)):
            x[_USUAL_BY_WALK[walk]] += share * fast_log2(tallies[walk, Tally.trust] * f32(20) + f32(1))
        x[S.usual_followers] += share * fast_log2(size_of(graph.followers, edge.account) + 1)
        x[S.usual_following] += share * fast_log2(size_of(graph.following, edge.account) + 1)


@inline
def _log_odds(did: float, did_not: float) -> float:
    return f32(0.5) * fast_log2((did + f32(0.5)) / (did_not + f32(0.5)))


@inline
def _account(x: Array, graph: GraphArrays, account: int, tallies: Array, second: int) -> None:
    """Fills in the signals that come from the account's own edges."""
    following = f32(size_of(graph.following, account))
    followers = f32(size_of(graph.followers, account))
    mutual = f32(graph.mutual[account])
    x[S.following] = following
    x[S.followers] = followers
    x[S.mutuals] = mutual
    x[S.fans] = followers - mutual
    x[S.idols] = following - mutual
    x[S.share_of_followers] = tallies[Walk.friend_of_friend, Tally.paths] / (followers + f32(2))
    x[S.share_of_fans] = tallies[Walk.same_follower, Tally.paths] / (followers + f32(2))
    x[S.share_of_following] = tallies[Walk.same_followee, Tally.paths] / (following + f32(2))
    x[S.followers_off] = abs(f32(0.5) * fast_log2(followers + f32(1)) - x[S.usual_followers])
    x[S.following_off] = abs(f32(0.5) * fast_log2(following + f32(1)) - x[S.usual_following])
    x[S.hours_since_followed] = _hours_since(graph.followers, account, 1, second)
    x[S.hours_for_three_followers] = _hours_since(graph.followers, account, 3, second)
    x[S.hours_for_ten_followers] = _hours_since(graph.followers, account, 10, second)
    x[S.hours_for_three_follows] = _hours_since(graph.following, account, 3, second)
    x[S.idle_hours] = _hours_since(graph.following, account, 1, second)
