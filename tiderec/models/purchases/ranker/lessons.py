"""How the ranker learns from the lists that were shown."""

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, copy, f32, i64
from tiderec.models.purchases.context import first_to_read
from tiderec.models.purchases.popular import popularity
from tiderec.models.purchases.ranker.last_layer import learn_from_lessons
from tiderec.models.purchases.ranker.reading import Visitor, read_visitor
from tiderec.models.purchases.ranker.signals import compute_features
from tiderec.models.purchases.ranker.training import Trainer, latest_purchases, observe
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.network import score_features
from tiderec.state.catalogue import STEADY, sales_at, sales_before
from tiderec.state.responses.arrays import KEPT_LESSONS, KEPT_LISTS
from tiderec.state.responses.signals import fast_log
from tiderec.state.shop import ShopArrays

_SALES_A_VIEW = 0.02
_LEAST_SALES = 0.1


@inline
def observe_with_lessons(shop: ShopArrays, epoch: int, trainer: Trainer) -> None:
    if shop.responses.lists.written[0]:
        _score_lessons(shop, trainer.work)
        learn_from_lessons(shop, trainer.work.judging, shop.state[0].clock)
    observe(shop, epoch, trainer)


@jitable
def _score_lessons(shop: ShopArrays, work: Workspace) -> None:
    """Gives each lesson of this epoch the scores that its entries had just before. It reads only shared state."""
    responses = shop.responses
    lists = responses.lists
    layer = work.judging.layer
    epoch = shop.state[0].epoch
    for number in range(max(lists.closed[0], lists.written[0] - KEPT_LISTS), lists.written[0]):
        shown = lists.entries[number % KEPT_LISTS]
        lesson = responses.showings[number % KEPT_LISTS].lesson
        if lesson <= max(responses.counts[0].lessons - KEPT_LESSONS, 0):
            continue
        at = lesson % KEPT_LESSONS
        rows = work.judging.best[: responses.lessons[at].size]
        copy(rows, responses.lessons[at].items[: len(rows)])
        has_viewed = first_to_read(shop.view_history, shown.user, True) >= 0
        if has_viewed or first_to_read(shop.history, shown.user, True) >= 0:
            lines = latest_purchases(shop, work.judging.lines, shown.user, shown.time)
            read_visitor(shop, work, Visitor(shown.user, i64(0), lines, rows[:0], shown.time, shown.time), epoch)
            work.task[0].is_for_purchase = shop.history.written[0] > shop.history.counts[0].carts
            compute_features(shop, work, rows)
            score_features(work.net, work.net.served, len(rows))
        else:
            score_for_stranger(shop, work, rows, shown.time, epoch)
        copy(layer.scores[at], work.net.scores[: len(rows)])
        layer.scored[at] = lesson


@jitable
def score_for_stranger(shop: ShopArrays, work: Workspace, rows: Array, time: int, epoch: int) -> None:
    """In place of the network's scores: the logarithm of each item's popularity."""
    scores = work.net.scores
    popularity(shop.items, rows, time, epoch, work.judging.totals, scores)
    for at in range(len(rows)):
        views = sales_at(sales_before(shop.view_counts, rows[at], epoch), STEADY, time)
        scores[at] = fast_log(scores[at] + f32(_SALES_A_VIEW * views + _LEAST_SALES))
