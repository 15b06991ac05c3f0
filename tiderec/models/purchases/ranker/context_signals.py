"""What the network is told of a candidate beside what the visitor is doing now. It is 0 where nothing is known."""

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, fast_log2, fill, i64
from tiderec.compiled.simd import prefetch
from tiderec.models.purchases.context import VOTES, is_seen, own_item_of
from tiderec.models.purchases.likeness import Lane, compare
from tiderec.models.purchases.neighbours import VOTE_NAMES
from tiderec.models.purchases.profile import NEVER_BOUGHT, Way, note_on
from tiderec.models.purchases.ranker.embeddings import described_vector, dot, fetch_vector, load_vector
from tiderec.models.purchases.ranker.item_features import term_sales_at
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.names import numbered, places_of
from tiderec.models.ranking.network import Signal
from tiderec.schema.events import DAY_MS
from tiderec.state.catalogue import HALF_LIVES_DAYS, STEADY, sales_before
from tiderec.state.content import CATEGORY, WORD, rarity
from tiderec.state.shop import ShopArrays

_VOTES = {  # the floor and the prior of each kind of vote
    "same_basket": (0.003, 0.3),
    "same_visit": (0.003, 0.1),
    "after": (0.02, 0.4),
    "before": (0.02, 0.2),
    "close": (0.01, 0.2),
    "alike": (0.02, 0.3),
    "first": (0.05, 0.1),
    "times": (0.5, 0.0),
}
_COSINE_GAIN = 4  # that gives the embeddings' signals about the spread of the others
_KINDS = {"words": 0.4, "tags": 0.3, "category": 0.1, "vector": 0.4}  # in the order of the kinds of term
_SIGNALS = {
    "has_context": Signal(""),
    "is_for_purchase": Signal(""),
    "items_given": Signal("", 0.5),
    "views": Signal("", 1),
    "hours_idle": Signal("", 0.02),
    "support": Signal("", 2),  # how many others' choices the weightiest source's votes rest on
    # The visitor's own views and carts of the item
    "times_viewed": Signal("seen", 0.5, 0.8),
    "viewed_last": Signal("seen", 0, 1.0),
    "seen_lately": Signal("seen", 0.01, 0.3),
    "times_carted": Signal("cart", 0.5),
    "in_cart": Signal("cart", 0, 8.0),
    # Their own baskets that held it, by how like the cart those were
    "in_like_baskets": Signal("occasion", 0.02, 0.3),
    "share_of_like_baskets": Signal("occasion", 0.02),
    "share_of_like_baskets_lately": Signal("occasion", 0.02),
    "cart_is_usual": Signal("occasion"),  # the share of its items that they have bought before
    **{f"bought_{name}": Signal("together", *numbers) for name, numbers in _VOTES.items()},
    **{f"viewed_{name}": Signal("together", *numbers) for name, numbers in _VOTES.items()},
    **{f"views_{days * 24:g}_hours": Signal("views", 0.5, 0.1) for days in HALF_LIVES_DAYS},
    "cart_rate": Signal("views", 0.05),
    **{
        f"{kind}_{lane}": Signal("content", 0.05, prior * (lane == "recent"))
        for kind, prior in _KINDS.items()
        for lane in Lane._fields
    },
    "words_sell": Signal("content", 0.1),  # how well the other items sell that have its terms
    "tags_sell": Signal("content", 0.1),
    "is_untried": Signal("content", 0, 1.0),  # nobody has bought or viewed it
    "price_gap": Signal("price"),  # to the weightiest source
    "follows_latest": Signal("factors", 0, 0.5),  # its embedding's cosine with the visitor's, at the fast fading
    "follows_all": Signal("factors", 0, 0.5),  # and at the slow
    "terms_follow_latest": Signal("factors", 0, 0.2),  # the same by its terms, for an item that has no embedding
    "terms_follow_all": Signal("factors", 0, 0.2),
}
CONTEXT_SIGNALS = {name: signal._replace(is_sparse=True) for name, signal in _SIGNALS.items()}
C = numbered(CONTEXT_SIGNALS)
_BY_VOTE = places_of(C, [f"{history}_{name}" for history in ("bought", "viewed") for name in VOTE_NAMES])
_BY_HALF_LIFE = places_of(C, [f"views_{days * 24:g}_hours" for days in HALF_LIVES_DAYS])
_BY_KIND_AND_LANE = places_of(C, [[f"{kind}_{lane}" for lane in Lane._fields] for kind in _KINDS])


@jitable
def compute_context_features(shop: ShopArrays, work: Workspace, rows: Array, first: int) -> None:
    """Fills in the context's signals for each candidate, in the columns from `first` on."""
    context = work.context
    state = work.context.state[0]
    trips = work.profile.trips[0]
    has_views = shop.view_history.written[0] > 0
    for item in rows:
        prefetch(shop.content.item_terms, item if item < len(shop.content.item_terms) else 0)
        prefetch(shop.view_counts.sales, item if has_views else 0)
        fetch_vector(work.embeddings.vectors, item)
    usual = f32(0)
    for own_item in context.own_items[1 : 1 + i64(state.given)]:
        usual += f32(note_on(work.profile.items, own_item.item).habit != NEVER_BOUGHT) / state.given
    price = shop.items.sales[context.own_items[context.sources[0] if state.sources else 0].item].usual_price
    for at in range(len(rows)):
        x = work.net.features[at][first:]
        item = 0 if work.hidden[at] else rows[at]
        fill(x, 0)
        x[C.has_context] = 1
        x[C.is_for_purchase] = work.task[0].is_for_purchase
        x[C.items_given] = state.given
        x[C.views] = state.views
        x[C.hours_idle] = state.hours_idle
        x[C.support] = state.support
        if state.given:
            counts = work.profile.items.counts[note_on(work.profile.items, item).habit]
            totals = work.profile.totals
            x[C.in_like_baskets] = counts[Way.like_cart]
            x[C.cart_is_usual] = usual
            x[C.share_of_like_baskets] = counts[Way.like_cart] / (totals[Way.like_cart] + f32(0.1))
            x[C.share_of_like_baskets_lately] = counts[Way.like_cart_lately] / (totals[Way.like_cart_lately] + f32(0.1))
        _own_views(x, own_item_of(context, item))
        votes = context.votes[context.places[item]]
        for vote in range(VOTES):
            x[_BY_VOTE[vote]] = votes[vote]
        sales = sales_before(shop.items, item, trips.epoch)
        views = sales_before(shop.view_counts, item if has_views else 0, trips.epoch)
        for half_life in range(len(HALF_LIVES_DAYS) if views.total else 0):
            x[_BY_HALF_LIFE[half_life]] = _decayed(views, half_life, trips.time)
        x[C.cart_rate] = f32(views.firsts) / f32(views.total + 5)
        x[C.is_untried] = sales.total + views.total == 0
        x[C.price_gap] = abs(fast_log2(sales.usual_price / price)) * f32(0.5) if price and sales.usual_price else f32(0)
        if not is_seen(own_item_of(context, item)):  # or it would be compared with itself
            _nearness(x, shop, work, rows[at], work.hidden[at])
        if shop.content.terms[0].items:
            compare(shop.content, work.likeness, rows[at])
            for kind in range(len(_BY_KIND_AND_LANE)):
                for lane in range(len(Lane)):
                    x[_BY_KIND_AND_LANE[kind, lane]] = work.likeness.cosines[kind, lane]
        if shop.content.described[0]:
            _term_sales(x, shop, work, rows[at])


@inline
def _decayed(counts: Record, half_life: int, time: int) -> float:
    return counts.decayed[half_life] * fast_exp2(
        f32(min(counts.time - time, 0) / (HALF_LIVES_DAYS[half_life] * DAY_MS))
    )


@inline
def _own_views(x: Array, own_item: Record) -> None:
    if is_seen(own_item):
        x[C.times_viewed] = own_item.views
        x[C.viewed_last] = f32(own_item.views > 0) / (own_item.views_since + f32(1))
        x[C.seen_lately] = f32(1) / (own_item.hours_since + f32(0.1))
        x[C.times_carted] = own_item.carts
        x[C.in_cart] = own_item.is_in_cart


@inline
def _nearness(x: Array, shop: ShopArrays, work: Workspace, item: int, is_hidden: bool) -> None:
    """Fills in the item's cosines with the visitor: by its embedding, or by its terms if it has none."""
    embeddings = work.embeddings
    fast = load_vector(embeddings.directions, 0) * f32(_COSINE_GAIN)
    slow = load_vector(embeddings.directions, 1) * f32(_COSINE_GAIN)
    vector = load_vector(embeddings.vectors, item)
    if dot(vector, vector) and not is_hidden:
        x[C.follows_latest] = dot(fast, vector)
        x[C.follows_all] = dot(slow, vector)
    else:
        vector = described_vector(shop.content, embeddings, item)
        x[C.terms_follow_latest] = dot(fast, vector)
        x[C.terms_follow_all] = dot(slow, vector)


@inline
def _term_sales(x: Array, shop: ShopArrays, work: Workspace, item: int) -> None:
    """Fills in how well the other items sell that share the item's terms, against all items. Rare terms count most."""
    content = shop.content
    sold = work.item_features.term_sales
    trips = work.profile.trips[0]
    own = _decayed(sales_before(shop.items, item, trips.epoch), STEADY, trips.time)
    usual = (term_sales_at(sold[0], trips.time) + f32(1)) / f32(content.terms[0].items)
    words = f32(1)
    tags = f32(1)
    for term in content.item_terms[item]:
        if not term:
            break
        weight = rarity(content, term >> 2)
        others = f32(content.terms[term >> 2].items)
        level = weight * (max(term_sales_at(sold[term >> 2], trips.time) - own, f32(0)) / usual + f32(1)) / others
        if term & 3 == WORD:
            x[C.words_sell] += level
            words += weight
        elif term & 3 <= CATEGORY:
            x[C.tags_sell] += level
            tags += weight
    x[C.words_sell] /= words
    x[C.tags_sell] /= tags
