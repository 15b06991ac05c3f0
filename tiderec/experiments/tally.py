"""Reads a user's sums off what they were shown and what they bought."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, f32, i64
from tiderec.experiments.record import (
    CLICK,
    COUNTS,
    DEFAULT_SLOT,
    EARNED,
    FIXED_SLOTS,
    ITEM,
    LIST,
    MONEY_UNITS,
    SUM,
    UNCREDITED,
    Record,
)
from tiderec.experiments.trial import Trial
from tiderec.schema.events import DAY_MS

_NOT_BEGUN = 2**62


class Bought(NamedTuple):
    """A user's purchases, less refunds, in order of time."""

    lines: Array
    items: Array  # the key of each line's item
    as_products: Callable[[Array], Array] | None = None  # gives the keys of items' products, if any has variants

    def part(self, lines: slice) -> "Bought":
        return Bought(self.lines[lines], self.items[lines], self.as_products)


class Rules:
    """What a tally depends on besides the user."""

    def __init__(self, slots: list[str], trial: Trial | None, credit_days: float) -> None:
        self.slots = [*FIXED_SLOTS, *slots]  # by number
        self.trial = trial.number if trial else 0
        self.breaks = np.array(trial.breaks if trial else [], np.int64).reshape(-1, 2)
        self.window_ms = round(credit_days * DAY_MS)
        self.slot_ranks = np.argsort(np.argsort(self.slots, kind="stable"))


class Tally(NamedTuple):
    sums: Array  # of the slots that have anything, for all time and then for the trial
    credits: Array  # by purchase: the place of the sight that it is credited to, or -1
    table: Array  # the same sums, by period and by the number of every slot
    earned: Array  # an `EARNED` for each purchase that is credited


def tally(record: Record, bought: Bought, rules: Rules, like: Tally | None = None) -> Tally:
    """Adds up what one user was shown and bought.

    With `like`, the user counts from the same times as in that tally, whatever lists the record has.
    """
    table = np.zeros((2, len(rules.slots)), SUM)
    sums = np.empty(table.size, SUM)
    credits = np.empty(len(bought.lines), np.int64)
    earned = np.empty(len(bought.lines), EARNED)
    if like:
        table[["time", "via"]] = like.table[["time", "via"]]
    else:
        table["time"] = _NOT_BEGUN
    limits = rules.trial, rules.breaks, rules.window_ms, rules.slot_ranks
    sights = record.sights
    products = bought.items
    if bought.as_products:  # a list shows one variant, and the shopper may pick another
        sights = sights.copy()
        sights["item"] = bought.as_products(sights["item"])
        products = bought.as_products(products)
    count, credited = _tally(
        _frozen(sights),
        _frozen(record.carried),
        bought.lines,
        bought.items,
        products,
        *limits,
        table,
        sums,
        credits,
        earned,
    )
    return Tally(sums[:count], credits, table, earned[:credited])


def _frozen(rows: Array) -> Array:
    """Arrays that are read from bytes cannot be written to, and a kernel is compiled for each kind of array."""
    rows.flags.writeable = False
    return rows


def carrying(record: Record, bought: Bought, rules: Rules, wanted: Tally) -> Record:
    """The record, carrying whatever its own sights and these purchases lack of the wanted sums."""
    bare = record._replace(carried=record.carried[:0])
    missing = wanted.table.copy()
    found = tally(bare, bought, rules, like=wanted).table
    for name in COUNTS:
        missing[name] -= found[name]
    return bare._replace(carried=missing[np.any([missing[name] != 0 for name in COUNTS], axis=0)])


def join_trials(by_trial: list[Array]) -> Array:
    """One array of the sums of several trials' tallies, each of which also has the sums of all time."""
    first, *others = by_trial
    return np.concatenate([first, *(sums[sums["trial"] > 0] for sums in others)]) if others else first


def within(record: Record, bought: Bought, since: int, until: int) -> tuple[Record, Bought]:
    """What counts in a period. Earlier entries stay, for credit, but a user counts from their first list in it."""
    sights = record.sights
    is_kept = (sights["time"] < until) & ((sights["time"] >= since) | (sights["kind"] != LIST))
    count = bought.lines["time"].searchsorted(until)
    return Record(sights[is_kept]), bought.part(slice(count))


@kernel
def _tally(
    sights: Array,
    carried: Array,
    lines: Array,
    items: Array,
    products: Array,
    trial: int,
    breaks: Array,
    window_ms: int,
    slot_ranks: Array,
    table: Array,
    sums: Array,
    credits: Array,
    earned: Array,
) -> tuple[int, int]:
    """Returns the sizes of `sums` and `earned`."""
    _count_lists(sights, carried, trial, table)
    for at in range(len(sights)):
        if sights[at].kind == CLICK:
            slot = _slot_of_click(sights, at, window_ms, slot_ranks)
            for period in range(_periods_at(table, breaks, sights[at].time)):
                table[period, slot].clicks += 1
    credited = 0
    seen = 0  # sights up to the purchase's time
    for at in range(len(lines)):
        line = lines[at]
        while seen < len(sights) and sights[seen].time <= line.time:
            seen += 1
        credits[at] = _credited(sights[:seen], products[at], line.time - window_ms, slot_ranks, True)
        slot = i64(sights[credits[at]].slot) if credits[at] >= 0 else i64(UNCREDITED)
        is_priced = not math.isnan(line.price)
        money = np.rint(_as_written(line.quantity) * _as_written(line.price) * MONEY_UNITS) if is_priced else 0.0
        periods = _periods_at(table, breaks, line.time)
        for period in range(periods):
            total = table[period, slot]
            total.purchases += 1
            total.unpriced += not is_priced
            total.money += money
        if periods and credits[at] >= 0:
            earned[credited].item = items[at]
            earned[credited].money = money
            credited += 1
    return _list_sums(table, trial, sums), credited


@inline
def _count_lists(sights: Array, carried: Array, trial: int, table: Array) -> None:
    """Counts the lists and whatever is carried. Each period begins at its first list, which slot 0 notes."""
    for sight in sights:
        if sight.kind == LIST:
            for period in range(2 if trial and sight.trial == trial else 1):
                table[period, sight.slot].shown += 1
                _begin(table[period], sight.time, sight.via)
    for old in carried:
        if old.trial in (0, trial):
            period = i64(old.trial > 0)
            total = table[period, old.slot]
            total.shown += old.shown
            total.clicks += old.clicks
            total.purchases += old.purchases
            total.unpriced += old.unpriced
            total.money += old.money
            if old.shown > 0:
                _begin(table[period], old.time, old.via)


@inline
def _begin(period: Array, time: int, via: int) -> None:
    if time < period[0].time:
        period[0].time = time
        period[0].via = via


@inline
def _periods_at(table: Array, breaks: Array, time: int) -> int:
    """In how many periods something of this time counts: none, all time, or that and the trial."""
    if time < table[1, 0].time:
        return i64(time >= table[0, 0].time)
    for at in range(len(breaks)):
        if breaks[at, 0] < time <= breaks[at, 1]:
            return 1
    return 2


@inline
def _slot_of_click(sights: Array, place: int, window_ms: int, slot_ranks: Array) -> int:
    """A click that names no slot is in the one that showed its item last."""
    click = sights[place]
    if click.slot:
        return i64(click.slot)
    while place < len(sights) and sights[place].time == click.time:
        place += 1
    shown = _credited(sights[:place], click.item, click.time - window_ms, slot_ranks, False)
    return i64(sights[shown].slot) if shown >= 0 else i64(DEFAULT_SLOT)


@jitable
def _credited(sights: Array, item: int, since: int, slot_ranks: Array, prefers_clicked: bool) -> int:
    """The place of the latest showing of an item since a time, or -1. A slot that it was clicked in may come first."""
    best = -1
    best_merit = (False, i64(0), i64(0))
    for at in range(len(sights) - 1, -1, -1):
        sight = sights[at]
        if sight.time < since:
            break
        if sight.item == item and sight.kind == ITEM:
            is_clicked = prefers_clicked and _is_clicked(sights, item, since, i64(sight.slot))
            merit = (is_clicked, sight.time, slot_ranks[sight.slot])
            if best < 0 or merit > best_merit:
                best = at
                best_merit = merit
    return best


@jitable
def _is_clicked(sights: Array, item: int, since: int, slot: int) -> bool:
    """Whether an item has been clicked in this slot since a time."""
    is_awaiting_list = False  # a click has named no slot, so the showing before it tells which
    for at in range(len(sights) - 1, -1, -1):
        sight = sights[at]
        if sight.time < since:
            break
        if sight.item == item:
            if sight.slot == slot and (sight.kind == CLICK or is_awaiting_list):
                return True
            is_awaiting_list = sight.kind == CLICK and (is_awaiting_list or not sight.slot)
    return False


@jitable
def _as_written(number: float) -> float:
    """Undoes single precision, by going back to the fewest digits that fit, so that 19.99 is not 19.98999977."""
    exact = np.float64(number)
    if exact == np.rint(exact):
        return exact
    scale = 1.0
    for _ in range(16):
        scale *= 10
        rounded = np.rint(exact * scale) / scale
        if f32(rounded) == number:
            return rounded
    return exact


@inline
def _list_sums(table: Array, trial: int, sums: Array) -> int:
    """Labels the table's cells, and lists those that hold anything, in the periods that have begun."""
    count = 0
    for period in range(2):
        first = table[period, 0]
        for slot in range(table.shape[1]):
            total = table[period, slot]
            total.time = first.time
            total.via = first.via
            total.trial = trial * period
            total.slot = slot
            if first.time < _NOT_BEGUN and (total.shown or total.clicks or total.purchases or total.money):
                sums[count] = total
                count += 1
    return count
