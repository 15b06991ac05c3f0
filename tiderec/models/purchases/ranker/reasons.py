"""Why an item is on the list: of the things that are true of it, the one that did most for its score.

Popularity and taste add to nearly every score and say little, so they are named only if nothing else has helped.

A reason speaks of the shopper's own purchases, or of sums over several people. It never tells of one other person.
"""

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.compiled.vectors import inner
from tiderec.models.purchases.context import own_item_of
from tiderec.models.purchases.habits import as_spoken, is_due, read_habit, spoken_days, why_last
from tiderec.models.purchases.likeness import most_alike
from tiderec.models.purchases.neighbours import best_source, why_together
from tiderec.models.purchases.profile import NEVER_BOUGHT, note_on
from tiderec.models.purchases.ranker.signals import SIGNALS
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.credit import credit_reasons, reasons_by_signal, strongest
from tiderec.models.ranking.names import numbered
from tiderec.schema.events import DAY_MS
from tiderec.schema.lists import Why
from tiderec.state.catalogue import STEADY, TRENDING, Catalogue, sales_at
from tiderec.state.prices import markdown
from tiderec.state.shop import ShopArrays
from tiderec.state.views import OFTEN

_FAMILIES = {
    "due": ("due", "quantity"),
    "habit": ("habit", "occasion", "utility"),
    "after": ("intervals",),
    "cheaper": ("price",),
    "category": ("category",),
    "taste": ("factors", "groups"),
    "popular": ("popularity",),
    "in_cart": ("cart",),
    "seen": ("seen",),
    "together": ("together",),
    "like": ("content",),
    "viewed": ("views",),
}
Cause = numbered([*_FAMILIES, "other", "last", "long_ago", "rising"])
_OWNERS = reasons_by_signal(SIGNALS, list(_FAMILIES.values()))
_MINUTES = 1440  # in a day
_POPULAR_SALES = 2  # at a half-life of 30 days
_LEAST_MARKDOWN = 0.05
_LEAST_GROUP_LIFT = 1.2
_LEAST_COSINE = 0.4  # of embeddings. About one item in twenty is so near a shopper
_PLAIN_CODES = {
    Cause.long_ago: "bought_long_ago",
    Cause.taste: "taste",
    Cause.rising: "selling_faster",
    Cause.popular: "popular",
    Cause.in_cart: "in_cart",
    Cause.seen: "viewed",
    Cause.viewed: "often_viewed",
    Cause.other: "other",
}


def why_of(fact: int, catalogue: Catalogue) -> Why:
    """Unpacks what `find_fact` has found."""
    amount = (fact & 0xFFFFFFFF) >> 5
    about = fact >> 32
    match fact & 31:
        case Cause.together:
            return why_together(catalogue.vocabulary.name(about), is_view=amount > 1, is_one_visit=bool(amount & 1))
        case Cause.habit:
            return Why("bought_often", count=amount, of=about)
        case Cause.due:
            return Why("due", days=spoken_days(amount / _MINUTES))
        case Cause.last:
            return why_last(amount / _MINUTES, is_only=bool(about))
        case Cause.after:
            return Why("bought_after", catalogue.vocabulary.name(about), spoken_days(amount / _MINUTES))
        case Cause.cheaper:
            return Why("cheaper", percent=amount)
        case Cause.category:
            return Why("your_category", category=catalogue.categories.name(about))
        case Cause.like:
            return Why("like", catalogue.vocabulary.name(about))
    return Why(_PLAIN_CODES[fact & 31])


@inline
def _fact(why: int, amount: float, about: int) -> int:
    """A reason as one number, by which its words are remembered."""
    return why | i64(amount + 0.5) << 5 | i64(about) << 32


@inline
def _minutes(days: float) -> float:
    """Rounded as they will be spoken, so that the same words serve again."""
    return as_spoken(days) * _MINUTES if days >= 1 / 24 else 0.0


@jitable
def find_fact(shop: ShopArrays, work: Workspace, lines: Array, item: int, place: int) -> int:
    """The reason for the item that was scored at this place among the features, for a shopper with these lines."""
    credits = work.net.credits
    credit_reasons(work.net, place, _OWNERS, credits)
    time = work.profile.trips[0].time
    note = note_on(work.profile.items, item)
    sales = shop.items.sales[item]
    category = shop.items.category[item]
    link = work.links.links[note.link]
    is_new = note.habit == NEVER_BOUGHT
    is_common = sales.firsts >= work.links.table.support
    habit = read_habit(work.profile, lines, item)
    days_since = (time - habit.last_time) / DAY_MS
    credits[Cause.due] = max(credits[Cause.due], 0) + credits[Cause.habit]  # being due says that it is a habit, too
    credits[Cause.popular] = min(credits[Cause.popular], 0)
    credits[Cause.taste] = min(credits[Cause.taste], 1e-6)
    own_item = own_item_of(work.context, item)
    source, is_view, is_one_visit = best_source(shop, work.context, item, work.links.table.support)
    may_be_alike = is_new and work.task[0].has_context and shop.content.described[0]
    alike = most_alike(shop.content, work.context, item) if may_be_alike else 0
    holds = (
        is_due(habit.rhythm_days, days_since),
        not is_new,
        link.is_regular != 0,
        markdown(sales) >= _LEAST_MARKDOWN,
        is_new and note_on(work.profile.categories, category).habit != NEVER_BOUGHT,
        is_new and is_common and _suits_taste(work, item),
        is_new and is_common and sales_at(sales, STEADY, min(time, shop.state[0].clock)) >= _POPULAR_SALES,
        own_item.is_in_cart != 0,
        own_item.views > 0,
        source != 0,
        alike != 0,
        is_new and shop.view_counts.sales[item].total >= OFTEN,
    )
    why = Cause.in_cart if own_item.is_in_cart else strongest(credits, holds)
    if why == Cause.together:
        return _fact(why, 2 * is_view + is_one_visit, source)
    if why == Cause.like:
        return _fact(why, 0, alike)
    if why == Cause.due:
        return _fact(why, _minutes(habit.rhythm_days), 0)
    if why == Cause.habit and habit.held:
        return _fact(why, habit.held, habit.visits)
    if why == Cause.habit:
        return _fact(Cause.last, _minutes(days_since), habit.times == 1) if habit.times else Cause.long_ago
    if why == Cause.after:
        return _fact(why, _minutes(link.usual_days), link.source)
    if why == Cause.cheaper:
        return _fact(why, 100 * markdown(sales), 0)
    if why == Cause.category:
        return _fact(why, 0, category)
    return Cause.rising if why == Cause.popular and _is_rising(work, sales, time) else why


@inline
def _suits_taste(work: Workspace, item: int) -> bool:
    """Whether the shopper's groups favour an item, or people turn to it from what the shopper has chosen."""
    if inner(work.item_features.memberships, work.item_features.lifts[item]) > _LEAST_GROUP_LIFT:
        return True
    embeddings = work.embeddings
    return work.task[0].has_context != 0 and inner(embeddings.directions[1], embeddings.vectors[item]) > _LEAST_COSINE


@inline
def _is_rising(work: Workspace, sales: Record, time: int) -> bool:
    """Whether an item sells faster in its last days than in its last month, unless it is too new to have a pace."""
    aged = time - sales.first_time > 30 * DAY_MS
    return aged and sales_at(sales, TRENDING, time) > max(3.0, 0.2 * sales_at(sales, STEADY, time))
