"""The steps of a list, one at a time for a request with filters, or all in one call for many shoppers."""

from tiderec.kernels import part, steady
from tiderec.models.purchases.ranker.candidates import shortlist_new, shortlist_own
from tiderec.models.purchases.ranker.links import find_links
from tiderec.models.purchases.ranker.profile import read_profile
from tiderec.models.purchases.ranker.reasons import find_fact
from tiderec.models.purchases.ranker.signals import Desk, fill_sheet
from tiderec.models.purchases.ranker.tastes import read_taste
from tiderec.models.ranking.network import SHEET_ROWS, score_sheet
from tiderec.numerics import Array, choose_best, copy, i64
from tiderec.state.ragged import cells_of
from tiderec.state.shop import Shop
from tiderec.state.shoppers import lines_until, recent_lines

QUOTAS = {"products": (64, 112), "buy-again": (192, 0), "discover": (0, 256)}  # own items, and all


@part
def shortlist(shop: Shop, desk: Desk, slot: int, lines: Array, time: int, round_: int, own: int, total: int) -> int:
    """Returns how many of the candidates, which come first, the shopper has bought before."""
    older = cells_of(shop.shoppers.lines, slot)[: shop.shoppers.heads[slot].older]
    read_profile(desk.profile, older, lines, shop.items.category, time, round_)
    read_taste(desk.market.factors, lines, desk.market.taste)
    find_links(shop, desk.profile, desk.links, lines)
    desk.shortlist.size[0] = 0
    if own:
        shortlist_own(shop, desk, own)
    own = desk.shortlist.size[0]
    if total:
        shortlist_new(shop, desk, total - own)
    return own


@part
def _propose(shop: Shop, desk: Desk, slot: int, time: int, own: int, total: int) -> int:
    lines = recent_lines(shop.shoppers, slot)
    shortlist(shop, desk, slot, lines[: lines_until(lines, time)], time, i64(-1), own, total)
    return desk.shortlist.size[0]


@part
def _score(shop: Shop, desk: Desk, slot: int, rows: Array) -> None:
    fill_sheet(shop, desk, slot, rows)
    score_sheet(desk.net, desk.net.served, len(rows))


@steady
def propose(shop: Shop, desk: Desk, slot: int, time: int, own: int, total: int) -> int:
    return _propose(shop, desk, slot, time, own, total)


@steady
def score(shop: Shop, desk: Desk, slot: int, rows: Array, scores: Array) -> None:
    for first in range(0, len(rows), SHEET_ROWS):
        some = rows[first : first + SHEET_ROWS]
        _score(shop, desk, slot, some)
        copy(scores[first:], desk.net.scores[: len(some)])


@steady
def explain(shop: Shop, desk: Desk, slot: int, rows: Array, best: Array, facts: Array) -> None:
    """`rows` must be the last to have been scored."""
    for at in range(len(best)):
        place = i64(best[at])
        if len(rows) > SHEET_ROWS:  # the sheet no longer holds them all
            _score(shop, desk, slot, rows[place : place + 1])
        facts[at] = find_fact(shop, desk, slot, i64(rows[place]), place if len(rows) <= SHEET_ROWS else 0)


@steady
def draft(
    shop: Shop, desk: Desk, slots: Array, time: int, own: int, total: int, rows: Array, scores: Array, facts: Array
) -> None:
    """Fills an equal part of the zeroed outputs for each shopper. The candidates are eligible as they come."""
    k = len(rows) // len(slots)
    for at in range(len(slots)):
        slot, best = i64(slots[at]), rows[at * k : (at + 1) * k]
        candidates = desk.shortlist.rows[: _propose(shop, desk, slot, time, own, total)]
        if len(candidates) < k:
            continue
        _score(shop, desk, slot, candidates)
        choose_best(desk.net.scores[: len(candidates)], best)
        for rank in range(k):
            place = i64(best[rank])
            best[rank], scores[at * k + rank] = candidates[place], desk.net.scores[place]
            facts[at * k + rank] = find_fact(shop, desk, slot, i64(candidates[place]), place)
