"""The steps of a list: retrieve within the filters, score, and explain the best."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, unchecked_kernel
from tiderec.compiled.numerics import Array, copy, i64
from tiderec.compiled.topk import choose_best
from tiderec.models.purchases.context import has_browsed, is_seen, met_of
from tiderec.models.purchases.profile import NEVER_BOUGHT, note_on
from tiderec.models.purchases.ranker.candidates import retrieve_near, retrieve_new, retrieve_own, retrieve_seen
from tiderec.models.purchases.ranker.reading import Visitor, read_visitor
from tiderec.models.purchases.ranker.reasons import find_fact
from tiderec.models.purchases.ranker.signals import compute_features
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.candidates import add_row
from tiderec.models.ranking.network import BATCH_ROWS, score_features
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import lines_until, older_lines, purchases_of, recent_lines


class Quotas(NamedTuple):
    """How many candidates to retrieve."""

    own: int  # that the shopper has bought; 0 if the feed has none
    total: int  # 0 if the feed has only those
    near: int  # further ones from the context, if there is one
    least: int  # with fewer new ones from the usual sources, the whole catalogue is looked at


class Wanted(NamedTuple):
    """A resolved request, as the kernel takes it."""

    time: int
    k: int
    quotas: Quotas
    barred: Array
    pool: Array
    has_pool: bool
    items: Array


ASKER = np.dtype([("key", "<i8"), ("slot", "<i4"), ("size", "<i4")])
ENTRY = np.dtype([("row", "<i4"), ("score", "<f4"), ("fact", "<i8")])


@jitable
def retrieve(shop: ShopArrays, work: Workspace, slot: int, barred: Array, quotas: Quotas) -> int:
    """Returns how many of the candidates, which come first, the visitor has bought or seen before."""
    candidates = work.candidates
    candidates.size[0] = 0
    if quotas.own:
        retrieve_own(work, older_lines(shop.shoppers, slot), barred, quotas.own)
    if quotas.own and quotas.total:
        retrieve_seen(work, barred, quotas.own // 2)
    own, rest = candidates.size[0], quotas.total - candidates.size[0]
    if quotas.total and work.task[0].has_context:
        retrieve_near(shop, work, barred, quotas.near, False)
        if shop.content.described[0]:
            retrieve_near(shop, work, barred, quotas.near // 3, True)
        rest = max(rest - (candidates.size[0] - own) // 2, quotas.least - (candidates.size[0] - own), 16)
    if quotas.total:
        retrieve_new(shop, work, barred, rest, quotas.least - (candidates.size[0] - own))
    return own


@inline
def _sift_pool(work: Workspace, wanted: Wanted) -> None:
    work.candidates.size[0] = 0
    for row in wanted.pool:
        is_new = note_on(work.profile.items, row).habit == NEVER_BOUGHT
        quota = wanted.quotas.total if is_new else wanted.quotas.own
        if quota and not wanted.barred[row] and (wanted.quotas.own or not is_seen(met_of(work.context, row))):
            add_row(work.candidates, row)


@jitable
def _score(shop: ShopArrays, work: Workspace, rows: Array) -> None:
    compute_features(shop, work, rows)
    score_features(work.net, work.net.served, len(rows))


@inline
def _choose(shop: ShopArrays, work: Workspace, lines: Array, entries: Array) -> None:
    rows, best = work.candidates.rows[: work.candidates.size[0]], work.candidates.pool[: len(entries)]
    for first in range(0, len(rows), BATCH_ROWS):
        _score(shop, work, rows[first : first + BATCH_ROWS])
        copy(work.scores[first:], work.net.scores[: min(len(rows) - first, BATCH_ROWS)])
    choose_best(work.scores[: len(rows)], best)
    for at in range(len(best)):
        entry, place = entries[at], i64(best[at])
        entry.row, entry.score = rows[place], work.scores[place]
        if len(rows) > BATCH_ROWS:  # the network no longer holds them all
            _score(shop, work, rows[place : place + 1])
        entry.fact = find_fact(shop, work, lines, rows[place], place if len(rows) <= BATCH_ROWS else 0)


@unchecked_kernel
def rank(shop: ShopArrays, work: Workspace, wanted: Wanted, askers: Array, entries: Array) -> int:
    """Lays the lists end to end, and returns the number of entries in all. An asker's `size` is that of their list."""
    done = 0
    for asker in askers:
        slot, asker.size = i64(asker.slot), -1
        lines = recent_lines(shop.shoppers, slot)
        lines = lines[: lines_until(lines, wanted.time)]
        if not (len(purchases_of(shop.shoppers, slot)) or len(wanted.items) or has_browsed(shop, asker.key)):
            continue
        read_visitor(shop, work, Visitor(asker.key, slot, lines, wanted.items, wanted.time, wanted.time), -1)
        is_browsing = not wanted.quotas.own and work.context.state[0].views > 0
        work.task[0].is_for_purchase = shop.history.written[0] > shop.history.counts[0].carts and not is_browsing
        if wanted.has_pool:
            _sift_pool(work, wanted)
        else:
            retrieve(shop, work, slot, wanted.barred, wanted.quotas)
        asker.size = min(wanted.k, work.candidates.size[0])
        _choose(shop, work, lines, entries[done : done + asker.size])
        done += asker.size
    return done
