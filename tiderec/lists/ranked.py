"""The kernel that makes the product ranker's lists: for each row it retrieves, scores once, selects and explains."""

from tiderec.compiled.jit import inline, jitable, unchecked_kernel
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.lists.judged import follow_order, gather_judged, is_judged, judge
from tiderec.lists.rows import Named, Sheet, named_in
from tiderec.lists.selection import Selection, begin, is_crowded_out, narrow, offer, scope_of, take, write_page
from tiderec.models.purchases.context import has_browsed
from tiderec.models.purchases.ranker.candidates import Among, Quotas, add_eligible, close, close_viewed, retrieve
from tiderec.models.purchases.ranker.lessons import score_for_stranger
from tiderec.models.purchases.ranker.reading import Visitor, read_visitor
from tiderec.models.purchases.ranker.reasons import find_fact
from tiderec.models.purchases.ranker.signals import compute_features
from tiderec.models.purchases.ranker.trials import raise_entrants, seed_of
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.network import BATCH_ROWS, score_features
from tiderec.state.responses.reading import read_trail
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import lines_until, purchases_of, recent_lines

_PLAIN_ROUNDS = 2  # after which it pays to go through the catalogue for what the limits have crowded out


@unchecked_kernel
def rank(shop: ShopArrays, lent: ShopArrays, work: Workspace, selection: Selection, sheet: Sheet, count: int) -> int:
    """Answers the first `count` requests, and returns the number of entries. `lent` has the records on loan."""
    done = 0
    for request in sheet.requests[:count]:
        request.size = _answer(lent if request.slot < 0 else shop, work, selection, sheet, request, done)
        done += max(request.size, 0)
    return done


@inline
def _answer(shop: ShopArrays, work: Workspace, selection: Selection, sheet: Sheet, request: Record, done: int) -> int:
    slot = abs(request.slot)
    items = named_in(sheet, request, Named.items)
    request.is_stranger = not (len(purchases_of(shop.shoppers, slot)) or len(items) or has_browsed(shop, request.key))
    if request.is_stranger and not is_judged(shop, request):
        return -1
    lines = recent_lines(shop.shoppers, slot)
    lines = lines[: lines_until(lines, request.time)]
    read_visitor(shop, work, Visitor(request.key, slot, lines, items, request.time, request.time), -1)
    quotas = _quotas(request, 1)
    is_browsing = not quotas.own and work.context.state[0].views > 0
    work.task[0].is_for_purchase = shop.history.written[0] > shop.history.counts[0].carts and not is_browsing
    if is_browsing:
        close_viewed(shop, work, request.key, request.time)
    close(work, named_in(sheet, request, Named.excluded))
    begin(selection, sheet, request)
    entrants = _gather(shop, work, selection, sheet, request)
    is_last = request.has_pool != 0
    rounds = 1
    while True:
        _offer(shop, work, selection, sheet, request, entrants if rounds == 1 else 0)
        if take(selection, sheet, request, is_last):
            break
        _gather_more(shop, work, selection, sheet, request, rounds)
        is_last = work.candidates.size[0] == 0
        rounds += 1
    entries = sheet.entries[done:]
    size = write_page(selection, request, entries)
    is_held = rounds == 1 and selection.state[0].offered == work.candidates.size[0] <= BATCH_ROWS
    _explain(shop, work, lines, entries[:size], is_held and not request.is_stranger)
    return size


@inline
def _quotas(request: Record, times: int) -> Quotas:
    own = request.quotas[0]
    total = request.quotas[1]
    near = request.quotas[2]
    least = request.quotas[3]
    return Quotas(own * times, total * times, near * times, least * times)


@inline
def _gather(shop: ShopArrays, work: Workspace, selection: Selection, sheet: Sheet, request: Record) -> int:
    """The candidates of the first round. Rows that have a factor take none of the usual candidates' places.

    Returns the number of entrants for a trial.
    """
    scope = scope_of(sheet, request)
    quotas = _quotas(request, 1)
    work.candidates.size[0] = 0
    entrants = 0
    if is_judged(shop, request):
        read_trail(shop, work.judging.trail, request.key, request.time)
        entrants = gather_judged(shop, work, sheet, request, scope.barred)
        quotas = Quotas(quotas.own, quotas.total - work.candidates.size[0], quotas.near, quotas.least)
        if request.learns:
            follow_order(work, selection, sheet, request)
    add_eligible(
        work, named_in(sheet, request, Named.pool if request.has_pool else Named.boosted), scope.barred, quotas
    )
    if request.has_pool:
        return entrants
    retrieve(shop, work, abs(request.slot), Among(scope.barred, scope.shortlists[0], scope.left), quotas)
    k = request.k
    few = Quotas(min(quotas.own, k), min(quotas.total, 2 * k), k, k)
    for tier in range(len(scope.tier_barred)):
        rows = scope.tier_rows[scope.tier_starts[tier] : scope.tier_starts[tier + 1]]
        retrieve(shop, work, abs(request.slot), Among(scope.tier_barred[tier], scope.shortlists[1 + tier], rows), few)
    return entrants


@inline
def _gather_more(
    shop: ShopArrays, work: Workspace, selection: Selection, sheet: Sheet, request: Record, rounds: int
) -> None:
    """Each round may have twice the candidates of the one before."""
    scope = scope_of(sheet, request)
    for at in range(len(scope.left) if rounds >= _PLAIN_ROUNDS else 0):
        if is_crowded_out(selection, scope, request, scope.left[at]):
            close(work, scope.left[at : at + 1])
    work.candidates.size[0] = 0
    retrieve(
        shop,
        work,
        abs(request.slot),
        Among(scope.barred, scope.shortlists[0], scope.left),
        _quotas(request, 1 << min(rounds - 1, 20)),
    )


@jitable
def _score(shop: ShopArrays, work: Workspace, rows: Array) -> None:
    compute_features(shop, work, rows)
    score_features(work.net, work.net.served, len(rows))


@inline
def _offer(
    shop: ShopArrays, work: Workspace, selection: Selection, sheet: Sheet, request: Record, entrants: int
) -> None:
    candidates = work.candidates.rows[: work.candidates.size[0]]
    for first in range(0, len(candidates), BATCH_ROWS):
        rows = candidates[first : first + BATCH_ROWS]
        if request.is_stranger:
            score_for_stranger(shop, work, rows, request.time, -1)
        else:
            _score(shop, work, rows)
        narrow(sheet, request, work.net.scores[: len(rows)])
        if request.learns and is_judged(shop, request):
            judge(shop, work, sheet, request, rows)
        if entrants and not first:
            seed = seed_of(request.key, request.time)
            raise_entrants(shop, work, entrants, rows, seed, request.explore, request.time)
        offer(selection, sheet, request, rows, rows, work.net.scores)


@inline
def _explain(shop: ShopArrays, work: Workspace, lines: Array, entries: Array, is_held: bool) -> None:
    """Unless the network still holds every candidate's signals, each entry's are worked out again."""
    one = work.candidates.pool[:1]
    for entry in entries:
        one[0] = max(entry.row, 0)
        if not is_held:
            _score(shop, work, one)
        entry.fact = find_fact(shop, work, lines, i64(one[0]), entry.fact if is_held else 0)
