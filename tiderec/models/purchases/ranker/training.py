"""What the ranker does as an epoch ends: it trains on a sample of its baskets and views, and then counts them all.

It trains by making the list that would have been served just before, and learning from the miss. A basket serves
twice: whole, and with some of it given as a cart, to its shopper or to a stranger.
"""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, inline_always, jitable
from tiderec.compiled.numerics import Array, below, f32, fast_log2, fill, i64, new_stamp, uniform
from tiderec.compiled.references import by_reference
from tiderec.models.purchases.context import first_to_read, is_seen, own_item_of
from tiderec.models.purchases.intervals import IntervalTablesArrays, count_intervals
from tiderec.models.purchases.profile import NEVER_BOUGHT, note_on
from tiderec.models.purchases.ranker.candidates import Among, Quotas, retrieve
from tiderec.models.purchases.ranker.embedding_steps import EmbeddingSteps, learn_embeddings
from tiderec.models.purchases.ranker.item_features import note_sales, renew_memberships
from tiderec.models.purchases.ranker.reading import Visitor, read_visitor
from tiderec.models.purchases.ranker.signals import compute_features
from tiderec.models.purchases.ranker.workspace import Workspace
from tiderec.models.ranking.candidates import add_row
from tiderec.models.ranking.learner import Learner, Pace, add_list_loss, is_hit, learn_from_scores, may_train, spend
from tiderec.models.ranking.network import score_features
from tiderec.state.baskets import closing_slots, has_basket_to_teach
from tiderec.state.history import age_of
from tiderec.state.hits import Hits, record_hit
from tiderec.state.records import LINE
from tiderec.state.shop import MAX_BASKET_LINES, ShopArrays
from tiderec.state.shoppers import open_basket

BASKET, CART, VIEW = range(3)
_EARLIER_MS = 3_600_000  # half the lists are for the start of a visit, before its own views gave the answer away
_HIDDEN_SHARE = 0.05  # of new candidates, that pass for items which nobody has chosen (Volkovs et al. 2017)
_WHOLE_LISTS = 2000  # the first, which are trained on with all their candidates
_STRIDES = 4, 2  # between the new candidates that are trained on, without a context and with one
_UNTRIED = 32  # items drawn from the catalogue, among which the chosen ones must be found by content alone


@by_reference
class Trainer(NamedTuple):
    work: Workspace
    intervals: IntervalTablesArrays
    hits: Hits
    learner: Learner
    embedding_steps: EmbeddingSteps
    paces: tuple[Pace, Pace, Pace]
    # Scratch
    items: Array  # those given, and then those chosen
    lines: Array


def new_trainer(
    work: Workspace,
    intervals: IntervalTablesArrays,
    hits: Hits,
    learner: Learner,
    embedding_steps: EmbeddingSteps,
    effort: float,
    share: float,
) -> Trainer:
    """A worker meets only its `share` of the baskets, but the whole sample of views, of which it takes as much."""
    paces = Pace(effort, 3000, 0.5, BASKET), Pace(effort, 4000, 1.0, CART), Pace(effort * share, 6000, 1.0, VIEW)
    scratch = np.zeros(8 * MAX_BASKET_LINES, np.int32), np.zeros(16, LINE)
    return Trainer(work, intervals, hits, learner, embedding_steps, paces, *scratch)


@inline
def observe(shop: ShopArrays, epoch: int, trainer: Trainer) -> None:
    item_features = trainer.work.item_features
    views = shop.view_history
    for slot in closing_slots(shop):
        if has_basket_to_teach(shop, slot):
            _train_on_basket(shop, trainer, slot)
    for number in range(max(views.closed[0], views.written[0] - views.capacity), views.written[0]):
        node = views.nodes[number % views.capacity]
        if node.newer < 0 and node.older >= 0 and node.item and may_train(trainer.learner, trainer.paces[VIEW]):
            _train_on_views(shop, trainer, number % views.capacity)
    for slot in closing_slots(shop):
        if has_basket_to_teach(shop, slot):
            earlier, basket = open_basket(shop.shoppers, slot)
            renew_memberships(shop, item_features, slot, earlier, basket)
            count_intervals(shop, trainer.intervals, slot, item_features.memberships)
    note_sales(shop, item_features)
    if trainer.paces[BASKET].effort:
        learn_embeddings(shop, trainer.embedding_steps)


@inline
def _train_on_basket(shop: ShopArrays, trainer: Trainer, slot: int) -> None:
    (earlier, basket) = open_basket(shop.shoppers, slot)
    key = shop.shoppers.keys[slot]
    random = trainer.work.item_features.random
    items = trainer.items
    count = 0
    stamp = new_stamp(shop.marks)
    time = basket[0].time
    for line in basket[: len(items)]:
        items[count] = line.item
        count += shop.marks[line.item] != stamp
        shop.marks[line.item] = stamp
    has_views = first_to_read(shop.view_history, key, True) >= 0
    if (len(earlier) or has_views) and may_train(trainer.learner, trainer.paces[BASKET]):
        until = time - _EARLIER_MS if has_views and below(random, 2) else time
        _train(shop, trainer, Visitor(key, slot, earlier, items[:0], time, until), items[:count], BASKET)
    if count > 1 and may_train(trainer.learner, trainer.paces[CART]):
        is_stranger = uniform(random) < 0.4
        given = 1 if uniform(random) < (0.75 if is_stranger else 0.15) else 1 + below(random, (2 * count - 1) // 3)
        for at in range(given):
            other = at + below(random, count - at)
            items[at], items[other] = items[other], items[at]
        key, slot, earlier = (i64(0), i64(0), earlier[:0]) if is_stranger else (key, slot, earlier)
        visitor = Visitor(key, slot, earlier, items[:given], time, time - _EARLIER_MS)
        _train(shop, trainer, visitor, items[given:count], CART)


@inline
def _train_on_views(shop: ShopArrays, trainer: Trainer, place: int) -> None:
    """Trains on one visitor's views of this epoch. Now and then the view before is given, as a product's page would."""
    views = shop.view_history
    items = trainer.items
    count = 1
    random = trainer.work.item_features.random
    key = views.entries[place].user
    time = views.entries[place].time
    while place >= 0 and age_of(views, place) < views.written[0] - views.closed[0]:
        items[min(count, len(items) - 1)] = views.entries[place].item
        count = min(count + 1, len(items))
        place = i64(views.nodes[place].older)
    if place >= 0:
        items[0] = views.entries[place].item
        roll = uniform(random)
        key = i64(0) if roll < 0.08 else key
        visitor = Visitor(
            key, i64(0), latest_purchases(shop, trainer.lines, key, time), items[: 1 if roll < 0.15 else 0], time, time
        )
        _train(shop, trainer, visitor, items[1:count], VIEW)


@inline_always
def latest_purchases(shop: ShopArrays, lines: Array, key: int, time: int) -> Array:
    """Returns a visitor's latest purchases from the shared history, since a view brings no record in."""
    history = shop.history
    first = len(lines)
    place = first_to_read(history, key, True)
    for _ in range(4 * len(lines)):
        if place >= 0 and first:
            entry = history.entries[place]
            place = i64(history.nodes[place].older)
            if entry.quantity > 0 and entry.time <= time:
                first -= 1
                time = entry.time
                line = lines[first]
                line.time = entry.time
                line.item = entry.item
                line.quantity = entry.quantity
                line.price = entry.price
    return lines[first:]


@jitable
def _train(shop: ShopArrays, trainer: Trainer, visitor: Visitor, chosen: Array, task: int) -> None:
    """Makes the list that the visitor would have been shown, and learns from what they chose."""
    work = trainer.work
    learner = trainer.learner
    net = trainer.work.net
    marks = shop.marks
    spend(learner, 1.0, task)
    read_visitor(shop, work, visitor, shop.state[0].epoch)
    work.task[0].is_for_purchase = task != VIEW
    total = i64(128 if work.task[0].has_context else 256)
    quotas = Quotas(i64(80), total, i64(96), i64(0))
    work.candidates.size[0] = 0
    own = retrieve(shop, work, visitor.slot, Among(shop.items.withdrawn, trainer.items[:0], trainer.items[:0]), quotas)
    stamp = new_stamp(marks)
    new = 0
    found = 0
    for item in chosen:
        marks[item] = stamp
        new += _is_new(work, item)
    stride = _thin(work, marks, own) if learner.progress[0].lists >= _WHOLE_LISTS else 1
    count = work.candidates.size[0]
    if shop.content.described[0]:
        _add_untried(shop, work, chosen, own)
    rows = work.candidates.rows[: work.candidates.size[0]]
    for at in range(len(rows)):
        learner.chosen[at] = marks[rows[at]] == stamp
        found += marks[rows[at]] == stamp
    if found:
        compute_features(shop, work, rows)
        score_features(net, learner.weights, len(rows))
    if task == BASKET:
        record_hit(trainer.hits, found > 0 and is_hit(net, learner, count))
    if found:
        for at in range(own, count):
            net.scores[at] += 0 if learner.chosen[at] else fast_log2(stride) * f32(0.693147)
        if own:
            add_list_loss(net, learner, 0, count, len(chosen))
        add_list_loss(net, learner, own, count, new)
        add_list_loss(net, learner, count, len(rows), new)
        learn_from_scores(net, learner, len(rows))
    fill(work.hidden[: len(rows)], False)


@inline
def _thin(work: Workspace, marks: Array, own: int) -> int:
    """Drops most of the new candidates that were not chosen, for a sampled softmax.

    Returns how many each stands for.
    """
    rows = work.candidates.rows
    size = own
    has_chosen = False
    for row in rows[own : work.candidates.size[0]]:
        has_chosen |= marks[row] == marks[0]
    stride = _STRIDES[work.task[0].has_context] * (1 if has_chosen else 3)
    turn = below(work.item_features.random, stride)
    for row in rows[own : work.candidates.size[0]]:
        rows[size] = row
        size += (turn == 0) | (marks[row] == marks[0])
        turn = turn - 1 if turn else stride - 1
    work.candidates.size[0] = size
    return stride


@inline
def _is_new(work: Workspace, item: int) -> bool:
    return note_on(work.profile.items, item).habit == NEVER_BOUGHT and not is_seen(own_item_of(work.context, item))


@inline
def _add_untried(shop: ShopArrays, work: Workspace, chosen: Array, own: int) -> None:
    """Adds items that pass for unsold ones, which are too few in a stream to learn from."""
    candidates = work.candidates
    random = work.item_features.random
    first = work.candidates.size[0]
    last_item = work.task[0].last_item
    for at in range(own, first):
        work.hidden[at] = uniform(random) < _HIDDEN_SHARE
    for item in chosen[: _UNTRIED // 4]:
        if item <= last_item and _is_new(work, item):
            add_row(candidates, item)
    for _ in range(_UNTRIED if candidates.size[0] > first else 0):
        item = 1 + below(random, last_item)
        if _is_new(work, item) and not own_item_of(work.context, item).is_given:
            add_row(candidates, item)
    fill(work.hidden[first : candidates.size[0]], True)
