"""What the ranker's kernel adds to a list once the shop has shown some: see `ranker/last_layer` and `ranker/trials`."""

import math

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32
from tiderec.lists.rows import ORDER_POWER, Named, Sheet, named_in
from tiderec.lists.selection import Selection, multiply_factor
from tiderec.models.purchases.ranker.last_layer import Mix, order_odds, rescore, trust_in_network
from tiderec.models.purchases.ranker.trials import add_entrants, enter_trials, retrieve_appealing, seed_of
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.state.responses.signals import find_mark
from tiderec.state.shop import ShopArrays

_DARING = 10.0  # log odds, for each unit of `impressions.explore`


@inline
def is_judged(shop: ShopArrays, request: Record) -> bool:
    return shop.responses.lists.written[0] > 0 and (request.learns != 0 or request.explore > 0)


@inline
def _is_open_ended(sheet: Sheet, request: Record) -> bool:
    """Whether any item may be what the visitor wants. Not so in `buy-again`, or beside the request's `items`."""
    return request.quotas[1] > 0 and not len(named_in(sheet, request, Named.items))


@jitable
def gather_judged(shop: ShopArrays, work: Workspace, sheet: Sheet, request: Record, barred: Array) -> int:
    """Adds candidates that the network would not propose. Returns the number of those that are entered for a trial."""
    if not _is_open_ended(sheet, request):
        return 0
    entrants = enter_trials(shop, work, barred, seed_of(request.key, request.time), request.explore, request.time)
    if not request.has_pool:
        add_entrants(work, entrants)
        if request.learns:
            retrieve_appealing(shop, work, barred)
    return entrants


@jitable
def follow_order(work: Workspace, selection: Selection, sheet: Sheet, request: Record) -> None:
    """Moves the factors of an `ordered` request's candidates by what the visitor has done among them."""
    order = named_in(sheet, request, Named.order)
    mark = find_mark(work.judging.trail, order)
    for place in range(len(order)):
        odds = order_odds(work.judging, order, place, mark, request.time)
        multiply_factor(selection, order[place], math.exp(ORDER_POWER * odds))


@inline
def judge(shop: ShopArrays, work: Workspace, sheet: Sheet, request: Record, rows: Array) -> None:
    """Puts the network's scores of these rows through the last layer."""
    trust = trust_in_network(work.judging) if _is_open_ended(sheet, request) else f32(1)
    scale = f32(ORDER_POWER if len(named_in(sheet, request, Named.order)) else 1)
    daring = f32(_DARING * request.explore if _is_open_ended(sheet, request) else 0)
    rescore(shop, work.judging, rows, work.net.scores, request.time, Mix(min(trust * scale, f32(1)), scale, daring))
