"""When `due` learns. It counts each basket, and every few days it settles old forecasts and makes a round of new ones.

Only a basket brings a round on, so a clock that runs on after the end of a log teaches nothing.
"""

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import i64, uniform
from tiderec.models.purchases.due.forecasts import QUEUE_LENGTH, TERMS, Trainer, make_forecasts, settle_forecasts
from tiderec.models.purchases.due.signals import PERIOD_EDGES_DAYS
from tiderec.models.purchases.due.trade import LINES, add_mark, has_slumped
from tiderec.schema.events import DAY_MS
from tiderec.state.baskets import closing_slots, is_not_bot
from tiderec.state.shop import ShopArrays

_INTERVAL_DAYS = 2.0  # between rounds
_LONGEST_INTERVAL_DAYS = 8.0  # in a slow shop
_LINES_PER_INTERVAL = 1000
_LONGEST_SLUMP_DAYS = 30  # over months, slumps are part of what is to be foreseen. Over days, they would only mislead
_CLOSED_MS = 28 * DAY_MS  # with no sale at all for this long, the log has a gap, which is no outcome
_FORECASTS_PER_LINE = 0.06
_YOUNG_BONUS = 12.0
_YOUNG_LINES = 10_000


@inline
def observe(shop: ShopArrays, epoch: int, trainer: Trainer) -> None:
    state = trainer.state[0]
    if len(closing_slots(shop)) and shop.state[0].clock >= state.next_time:
        _hold_round(shop, trainer, shop.state[0].clock)
    for slot in closing_slots(shop):
        head = shop.shoppers.heads[slot]
        state.read += head.basket_lines * is_not_bot(shop, slot)
        state.shoppers += head.purchases == head.basket_lines


@jitable
def _hold_round(shop: ShopArrays, trainer: Trainer, clock: int) -> None:
    """The round is dated at the time that was set for it, which no purchase chose."""
    state = trainer.state[0]
    time = state.next_time
    lines = state.read - trainer.trade[-1, LINES]
    days = max(_LONGEST_INTERVAL_DAYS * (1 - lines / _LINES_PER_INTERVAL), _INTERVAL_DAYS)
    allowed = lines * (_FORECASTS_PER_LINE + _YOUNG_BONUS * _YOUNG_LINES / (_YOUNG_LINES + state.read))
    was_closed = clock - time > _CLOSED_MS
    add_mark(trainer.trade, clock, state.read, was_closed)
    state.next_time = clock + i64(days * DAY_MS * (0.5 + uniform(trainer.random)))
    for term in range(len(TERMS)):
        if was_closed:
            trainer.ends[term].settled = trainer.ends[term].made
        else:
            _settle_ended(shop, trainer, term, clock)
            wait_days = PERIOD_EDGES_DAYS[TERMS[term][1]]
            wanted = min(allowed * min(7 / wait_days, 1), QUEUE_LENGTH * days / (wait_days + days))
            make_forecasts(shop, trainer, term, time, i64(wanted))


@inline
def _settle_ended(shop: ShopArrays, trainer: Trainer, term: int, clock: int) -> None:
    """Settles the rounds whose last period in this term is over."""
    start, stop = PERIOD_EDGES_DAYS[TERMS[term][0]], PERIOD_EDGES_DAYS[TERMS[term][1]]
    end = trainer.ends[term]
    while end.settled < end.made:
        time = trainer.queues[term][end.settled % QUEUE_LENGTH].time
        if time + stop * DAY_MS > clock:
            return
        is_void = stop <= _LONGEST_SLUMP_DAYS and has_slumped(trainer.trade, float(time), start, stop)
        settle_forecasts(shop, trainer, term, is_void)
