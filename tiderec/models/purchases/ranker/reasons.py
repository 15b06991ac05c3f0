"""Why an item is on the list: of the things that are true of it, the one that did most for its score.

A reason speaks of the shopper's own purchases, or of sums over several people. It never tells of one other person.
"""

from functools import lru_cache

import numpy as np

from tiderec.kernels import inline, steady
from tiderec.models.purchases.ranker.profile import LONG_AGO, NEVER_BOUGHT, Way, note_on, usual_gap_days
from tiderec.models.purchases.ranker.signals import SIGNALS, Desk, fill_sheet
from tiderec.models.ranking.credit import credit_reasons, reasons_by_signal, strongest
from tiderec.models.ranking.names import numbered
from tiderec.models.ranking.network import SHEET_ROWS, score_sheet
from tiderec.models.vectors import inner
from tiderec.numerics import Array, Record, i64
from tiderec.state.catalogue import STEADY, TRENDING, Catalogue, heat_at
from tiderec.state.shop import Shop
from tiderec.wording import duration

_FAMILIES = {
    "due": ("due", "quantity"),
    "habit": ("habit", "occasion", "utility"),
    "after": ("intervals",),
    "cheaper": ("price",),
    "category": ("category",),
    "taste": ("factors", "groups"),
    "popular": ("popularity",),
}
Why = numbered([*_FAMILIES, "other", "once", "long_ago", "rising"])
_OWNERS = reasons_by_signal(SIGNALS, list(_FAMILIES.values()))
_FACT = np.dtype([("why", "<i4"), ("about", "<i4"), ("amount", "<f4")])


def explain(shop: Shop, desk: Desk, slot: int, rows: Array, best: Array, catalogue: Catalogue) -> list[str]:
    """`rows` must be the last to have been scored."""
    facts = np.empty(len(best), _FACT)
    _find_facts(
        shop, desk, slot, rows, best.astype(np.int32, copy=False), _OWNERS, np.empty(len(Why), np.float32), facts
    )
    names = {Why.after: catalogue.label, Why.category: catalogue.categories.name}
    return [
        _in_words(why, names[why](about) if why in names else about, amount) for why, about, amount in facts.tolist()
    ]


@lru_cache(16_384)
def _in_words(why: int, about: int | str, amount: float) -> str:
    match why:
        case Why.habit:
            return f"bought on {amount:.0f} of your last {about} visits"
        case Why.due:
            return f"due: you buy this about every {duration(amount).removeprefix('1 ')}"
        case Why.once:
            return f"you bought this {duration(amount)} ago" if amount > 0.04 else "you have just bought this"
        case Why.after:
            return f"usually bought {duration(amount)} after {about}"
        case Why.cheaper:
            return f"{amount:.0%} below its usual price"
        case Why.category:
            return f"you buy from {about}"
    return _FIXED_WORDS[why]


_FIXED_WORDS = {
    Why.long_ago: "you have bought this before",
    Why.taste: "liked by shoppers with your taste",
    Why.rising: "selling faster than usual",
    Why.popular: "popular",
    Why.other: "worth a look",
}


@steady
def _find_facts(
    shop: Shop, desk: Desk, slot: int, rows: Array, best: Array, owners: Array, credits: Array, facts: Array
) -> None:
    for at in range(len(best)):
        place = i64(best[at])
        if len(rows) > SHEET_ROWS:  # the sheet no longer holds them all
            fill_sheet(shop, desk, slot, rows[place : place + 1])
            score_sheet(desk.net, desk.net.served, i64(1))
        credit_reasons(desk.net, place if len(rows) <= SHEET_ROWS else 0, owners, credits)
        _choose(shop, desk, slot, rows[place], credits, facts[at])


@inline
def _rounded(days: float) -> float:
    """To whole days, as they will be spoken, so that the same words serve again."""
    return np.floor(days + 0.5) if days >= 1 else days


@inline
def _choose(shop: Shop, desk: Desk, slot: int, item: int, credits: Array, fact: Record) -> None:
    own, time = desk.profile.items, desk.profile.trips[0].time
    note, sales, category = note_on(own, item), shop.items.sales[item], shop.items.category[item]
    habit, gap, link = own.habits[note.habit], usual_gap_days(own, note.habit), desk.links.links[note.link]
    is_new, is_common = note.habit == NEVER_BOUGHT, sales.firsts >= shop.intervals.support
    is_due = own.counts[note.habit, Way.plain] > 2.5 and gap > 0.04 and 0.75 * gap <= habit.days_since <= 2 * gap
    credits[Why.due] = max(credits[Why.due], 0) + credits[Why.habit]  # being due says that it is a habit, too
    holds = (
        is_due,
        not is_new,
        link.is_regular != 0,
        0 < sales.price < 0.95 * sales.usual_price,
        is_new and note_on(desk.profile.categories, category).habit != NEVER_BOUGHT,
        is_new and is_common and inner(shop.shoppers.memberships[slot], desk.market.lifts[item]) > 1.2,
        is_new and is_common,
    )
    fact.about = fact.amount = 0
    fact.why = why = strongest(credits, holds)
    if why == Why.due:
        fact.amount = _rounded(gap)
    elif why == Why.habit and own.counts[note.habit, Way.plain] > 1.5:
        fact.about, fact.amount = habit.trips_since_first + 1, own.counts[note.habit, Way.plain]
    elif why == Why.habit:
        fact.why, fact.amount = Why.long_ago if note.habit == LONG_AGO else Why.once, _rounded(habit.days_since)
    elif why == Why.after:
        fact.about, fact.amount = link.source, _rounded(link.usual_days)
    elif why == Why.cheaper:
        fact.amount = 1 - sales.price / sales.usual_price
    elif why == Why.category:
        fact.about = category
    elif why == Why.popular and _is_rising(desk, sales, time):
        fact.why = Why.rising


@inline
def _is_rising(desk: Desk, sales: Record, time: int) -> bool:
    """Its last days against its last month, unless it is too new to have a usual pace."""
    aged = time - sales.first_time > 30 * 86_400_000
    return aged and heat_at(sales, TRENDING, time) > max(3.0, 0.2 * heat_at(sales, STEADY, time))
