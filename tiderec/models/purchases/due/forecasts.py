"""Forecasts, which are made for a sample of the panel's items and teach the network when their time is up.

A round keeps only how some items were selling on its date. Which shoppers and items it was about is drawn by hashes,
so settling it draws them again, and reads from their records both what was known then and what they did next.
A refund, a merge or an erasure in between is therefore taken into account, with nothing to do here.
"""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, inline_always, jitable
from tiderec.compiled.numerics import Array, Record, fill, i64, mix, new_stamp, u64, uniform
from tiderec.compiled.references import by_reference
from tiderec.compiled.vectors import blend
from tiderec.models.purchases.due.calibration import calibrate, loss_slope, to_hazard
from tiderec.models.purchases.due.panel import TURNS, is_member, panel_share
from tiderec.models.purchases.due.signals import (
    PERIOD_EDGES_DAYS,
    TERM_OF_PERIOD,
    Fact,
    Rhythm,
    Way,
    Workspace,
    compute_features,
    read_facts,
    read_item,
    read_shopper,
    score_rows,
)
from tiderec.models.purchases.profile import note_on
from tiderec.models.ranking.learner import Learner, learn_from_scores
from tiderec.models.ranking.network import Network
from tiderec.schema.events import DAY_MS
from tiderec.state.baskets import is_not_bot
from tiderec.state.catalogue import sales_before
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import lines_until, recent_lines

TERMS = tuple(
    (bisect_left(TERM_OF_PERIOD, term), bisect_right(TERM_OF_PERIOD, term)) for term in sorted({*TERM_OF_PERIOD})
)
"""Where the periods of each term start and stop. Each has a queue of forecasts."""
QUEUE_LENGTH = 2**16
FORECAST = np.dtype(
    [
        ("time", "<i8"),  # of its round
        ("shoppers", "<i4"),  # how many the round drew
        ("item", "<i4"),
        ("facts", "<i2", (len(Fact),)),
    ]
)
ENDS = np.dtype([("made", "<i8"), ("settled", "<i8")])  # counts, which place a queue in its ring
STATE = np.dtype(
    [
        ("is_warm", "<i8"),  # 0 in a state that was made without this model
        ("read", "<i8"),  # lines of baskets
        ("shoppers", "<i8"),  # first baskets
        ("next_time", "<i8"),  # of a round of forecasts
    ]
)

_UNSETTLED_LISTS = 1500  # until which the network changes so fast that a correction for it would soon be wrong
_ATTENTION_MS = 90 * DAY_MS  # since its last purchase, after which a member or an item is drawn less and less often
_LINES_DRAWN = 64  # of one member, about
_LINES_PER_ITEM = 10  # that can be read for the cost of one forecast
_NEGATIVES = 0.02  # kept, per day of a period and recent purchase


@by_reference
class Trainer(NamedTuple):
    work: Workspace
    served: Network  # a twin of the workspace's
    learner: Learner
    state: Array
    trade: Array  # see `trade`
    queues: tuple[Array, ...]  # by term
    ends: Array
    random: Array
    panel: Array  # slots in order of their turns. Some may have ceased to be members
    # Scratch
    places: Array  # by item: where its forecast is in the queue
    days_until: Array  # by place in the profile: the item's next purchase
    weights: Array  # of the rows of a list. A negative one stands for that many items that were not bought
    rows: Array  # how many of those there are


@jitable
def make_forecasts(shop: ShopArrays, trainer: Trainer, term: int, time: int, wanted: int) -> None:
    """Draws items of one member after another, until that is about as much work as `wanted` items.

    Whether a shopper comes is the larger part of the luck, so it takes a few items each from many shoppers.
    """
    first = _first_turn(shop, trainer.panel, term, time)
    stamp = new_stamp(shop.marks)
    shoppers = 0
    for turn in range(first, first + len(trainer.panel)):
        if wanted <= 0:
            break
        slot = trainer.panel[turn % len(trainer.panel)]
        count = _draw_items(shop, trainer, slot, time)
        if count:
            shoppers += 1
            wanted -= count + len(_lines_before(shop, slot, time)) // _LINES_PER_ITEM
            for item in trainer.work.items[:count]:
                shop.marks[item] = stamp
    end = trainer.ends[term]
    for item in range(1, len(shop.marks) if shoppers else 0):
        if shop.marks[item] == stamp and end.made - end.settled < QUEUE_LENGTH:
            forecast = trainer.queues[term][end.made % QUEUE_LENGTH]
            forecast.time = time
            forecast.shoppers = shoppers
            forecast.item = item
            read_facts(sales_before(shop.items, item, shop.state[0].epoch), time, forecast.facts)
            end.made += 1


@jitable
def settle_forecasts(shop: ShopArrays, trainer: Trainer, term: int, is_void: bool) -> None:
    """Takes the oldest round out of a term's queue and, unless it is void, learns from it."""
    queue = trainer.queues[term]
    end = trainer.ends[term]
    time = queue[end.settled % QUEUE_LENGTH].time
    shoppers = 0 if is_void else queue[end.settled % QUEUE_LENGTH].shoppers
    while end.settled < end.made and queue[end.settled % QUEUE_LENGTH].time == time:
        trainer.places[queue[end.settled % QUEUE_LENGTH].item] = end.settled % QUEUE_LENGTH
        end.settled += 1
    first = _first_turn(shop, trainer.panel, term, time)
    for turn in range(first, first + len(trainer.panel)):
        if not shoppers:
            break
        slot = trainer.panel[turn % len(trainer.panel)]
        count = _draw_items(shop, trainer, slot, time)
        if count:
            shoppers -= 1
            _learn_from_shopper(shop, trainer, slot, term, time, count)
    _learn(trainer, term)


@inline
def _first_turn(shop: ShopArrays, panel: Array, term: int, time: int) -> int:
    """The place in the panel at which a round begins."""
    wanted = i64(mix(time + term) % u64(TURNS))
    for place in range(len(panel)):
        if shop.shoppers.keys[panel[place]] % TURNS >= wanted:
            return place
    return 0


@inline_always
def _lines_before(shop: ShopArrays, slot: int, time: int) -> Array:
    lines = recent_lines(shop.shoppers, slot)
    return lines[: lines_until(lines, time - 1)]


@jitable
def _draw_items(shop: ShopArrays, trainer: Trainer, slot: int, time: int) -> int:
    """Lists in `work.items` those of a shopper's that a round is about, and returns how many there are."""
    state = trainer.state[0]
    key = shop.shoppers.keys[slot]
    if not is_member(key, panel_share(state.read, state.shoppers)) or not is_not_bot(shop, slot):
        return 0
    lines = _lines_before(shop, slot, time)
    seed = i64(mix(key ^ time))
    if not len(lines) or not _is_drawn(seed, time - lines[-1].time, 1.0):
        return 0
    work = trainer.work
    stamp = new_stamp(work.marks)
    share = _LINES_DRAWN / max(len(lines), _LINES_DRAWN)
    count = 0
    for line in lines:
        if _is_drawn(seed ^ line.time ^ i64(line.item) << 44, time - line.time, share):
            work.items[count] = line.item
            count += work.marks[line.item] != stamp
            work.marks[line.item] = stamp
    return count


@inline
def _is_drawn(seed: int, age_ms: int, share: float) -> bool:
    """Whether a forecast is in the sample. A draw goes by what was known at the time, so it biases no chance."""
    return i64(mix(seed) >> u64(11)) * 2.0**-53 * max(age_ms, _ATTENTION_MS) < share * _ATTENTION_MS


@inline
def _learn_from_shopper(shop: ShopArrays, trainer: Trainer, slot: int, term: int, time: int, count: int) -> None:
    """Reads a shopper as of a round's time, and learns when they next bought each of the items that were drawn."""
    work = trainer.work
    known = _lines_before(shop, slot, time)
    later = recent_lines(shop.shoppers, slot)[len(known) :]
    pace = read_shopper(work, known[:0], known, time)
    fill(trainer.days_until[: work.profile.items.size[0]], np.inf)
    for at in range(len(later) - 1, -1, -1):
        trainer.days_until[note_on(work.profile.items, later[at].item).habit] = (later[at].time - time) / DAY_MS
    for item in work.items[:count]:
        forecast = trainer.queues[term][min(trainer.places[item], len(trainer.queues[term]) - 1)]
        if forecast.time == time and forecast.item == item:
            _add_rows(trainer, known, pace, forecast, term)


@inline
def _add_rows(trainer: Trainer, lines: Array, pace: Rhythm, forecast: Record, term: int) -> None:
    """Adds a row for the period in which the item was bought, and a weighted sample of those before it."""
    work = trainer.work
    place = note_on(work.profile.items, forecast.item).habit
    days_until = trainer.days_until[place]
    lately = work.profile.items.counts[place, Way.days_60]
    for period in range(TERMS[term][0], TERMS[term][1]):
        start, stop = PERIOD_EDGES_DAYS[period], PERIOD_EDGES_DAYS[period + 1]
        is_bought = days_until < stop
        share = min(_NEGATIVES * (lately + 0.2) * (stop - start) / (1 + start / 30), 1.0)
        if days_until >= start and (is_bought or uniform(trainer.random) < share):
            rhythm = read_item(work, lines, forecast.item, forecast.facts)
            compute_features(work, pace, rhythm, period, work.net.features[trainer.rows[0]])
            trainer.weights[trainer.rows[0]] = 1.0 if is_bought else -1 / share
            trainer.rows[0] += 1
            if trainer.rows[0] == len(trainer.weights):
                _learn(trainer, term)


@jitable
def _learn(trainer: Trainer, term: int) -> None:
    """Learns from the rows that have been added. The served network is calibrated on them before it is taught."""
    net = trainer.work.net
    served = trainer.served
    learner = trainer.learner
    rows = trainer.rows[0]
    if not rows:
        return
    for row in range(rows):
        blend(served.features[row], 0, net.features[row], 1)
    score_rows(served, net.served, rows)
    score_rows(net, learner.weights, rows)
    for row in range(rows):
        if learner.progress[0].lists > _UNSETTLED_LISTS:
            calibrate(trainer.work.calibrations[term], served.scores[row], trainer.weights[row])
        learner.slopes[row] = loss_slope(to_hazard(net.scores[row]), trainer.weights[row])
    learn_from_scores(net, learner, rows)
    trainer.rows[0] = 0
