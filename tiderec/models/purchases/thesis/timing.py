"""Reads a shopper's record against the intervals: the factor PI of Eq. 4.8 (Zhao 2014), and the lifts of Eq. 5.3-5.4.

With the shopper standing for the group, the cluster purchase interval factor is

    CPI(c, j) = Pr(j | c) x sum over i in the window of (1 + NPI(i, j)) x Pr(i | c)

Dividing by the sum of Pr(i | c) changes no order, and leaves Pr(j | c) x (1 + lift), with a lift from 0 to 1.
"""

from typing import NamedTuple

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, f32, fast_log2, fill, i64, u64
from tiderec.compiled.simd import prefetch
from tiderec.compiled.vectors import blend
from tiderec.models.groups.topics import ASKING_SWEEPS, TopicArrays, infer_memberships
from tiderec.models.purchases.thesis.features import (
    FeatureArrays,
    Origin,
    add_label,
    clear,
    count_purchases,
    features_of,
    label_of,
    list_recent,
)
from tiderec.schema.events import DAY_MS
from tiderec.state.intervals import IntervalArrays, interval_factor, is_supported, usual_days, window_queue
from tiderec.state.shop import ShopArrays
from tiderec.state.shoppers import lines_until, older_lines, recent_lines

_SOURCES = 16  # the latest items in the window, that are read
_CATEGORY_SOURCES = 12
_RANDOM_GAP_WEIGHT = 1.0


class Shopper(NamedTuple):
    """A shopper, as they stand at some moment."""

    older: Array
    lines: Array
    time: int
    memberships: Array
    is_asking: bool  # then every label that an interval leads to gets features, and not just those added


@jitable
def read_asker(shop: ShopArrays, features: FeatureArrays, topics: TopicArrays, slot: int, time: int) -> int:
    """Fills in a shopper's memberships and features. Returns how many of their lines have come by that time."""
    older = older_lines(shop.shoppers, slot)
    lines = recent_lines(shop.shoppers, slot)
    lines = lines[: lines_until(lines, time)]
    clear(features)
    for cells in (older, lines):
        for cell in cells:
            add_label(features.by_label, label_of(features, cell.item))
    fill(features.memberships, 0)
    infer_memberships(topics, features.recent[: list_recent(features, lines)], features.memberships, ASKING_SWEEPS)
    read_record(shop, features, topics.chances, Shopper(older, lines, time, features.memberships, True))
    return len(lines)


@jitable
def read_record(shop: ShopArrays, features: FeatureArrays, chances: Array, shopper: Shopper) -> None:
    """Completes the features of the labels added. `chances` are Pr(label | group)."""
    tables = features.intervals
    by_label = features.by_label
    lines = shopper.lines
    table, marks = (tables.categories, tables.category_marks) if len(features.labels) else (tables.items, shop.marks)
    queue = tables.queue[: _SOURCES * features.reads_intervals]
    queue = queue[: window_queue(lines, features.labels, shopper.time, tables.window_ms, marks, queue)]
    wanted = by_label.size[0]
    for entry in queue:
        prefetch(table.successors, table.row_of[entry.label])
        add_label(by_label, entry.label)
    count_purchases(features, shopper.older, lines)
    for place in range(1, (wanted + 1) * features.reads_intervals):
        _weigh_repeat(features, chances, place, shopper)
    for entry in queue:
        row = table.row_of[entry.label]
        last = i64(features_of(by_label, entry.label).last)
        for at in features.found[: _find_successors(table, row, by_label.places, wanted, shopper, features.found)]:
            place = add_label(by_label, table.successors[row, at])
            target = by_label.rows[place]
            own = own_days(features.traces, lines, last, target.last, tables.window_ms)
            if own and target.label == entry.label:
                continue
            usual, origin = (
                (own, Origin.OWN) if own else (usual_days(table, row, at, shopper.memberships), Origin.POOLED)
            )
            trust = 1.0 if own else _regularity(table.pairs[row, at], tables.window_ms)
            due = _weigh(features, target, entry.label, shopper.time - entry.time, usual, origin, trust)
            _add_lift(features, chances, entry.label, place, due)
    _scale_lifts(features, chances, queue)
    if features.falls_back:
        _read_categories(features, shop.items.category, shopper)


@jitable
def own_days(traces: Array, lines: Array, source: int, target: int, window_ms: int) -> float:
    """Eq. 4.6 for one shopper, or 0 if they have no such interval. `source` and `target` are each the latest line."""
    weights = days = f32(0)
    while target and source:
        source, gap = paired_with(traces, lines, source, target)
        if 0 < gap <= window_ms:
            weight = f32(1) / fast_log2(2 + traces[target].trip - traces[source].trip)
            weights += weight
            days += weight * f32(gap) * f32(1 / DAY_MS)
        target = traces[target].previous
    return days / weights if weights else f32(0)


@inline
def paired_with(traces: Array, lines: Array, source: int, target: int) -> tuple[int, int]:
    """Goes back along the source's lines to the last before the target's line. Returns it, and the gap in ms.

    As in Algorithm 2, a purchase of the source is paired with the next purchase of the target only. Else the gap is 0.
    """
    while source and traces[source].trip >= traces[target].trip:
        source = traces[source].previous
    is_paired = source > 0 and traces[source].trip >= traces[traces[target].previous].trip
    return source, lines[target - 1].time - lines[source - 1].time if is_paired else 0


@inline
def _regularity(pair: Record, window_ms: int) -> float:
    """1 if a pair's gaps are all alike, falling to near 0 if they scatter as much as random gaps in the window would.

    A staple follows everything, at random gaps. Its mean gap would otherwise make it as due as a refill is on its day.
    A few gaps can be alike by luck, so every pair is given one random gap besides.
    """
    random_variance = (window_ms / DAY_MS) ** 2 / 12
    deviations = max(pair.squares - pair.days**2 / pair.weight, 0.0)
    variance = (deviations + _RANDOM_GAP_WEIGHT * random_variance) / (pair.weight + _RANDOM_GAP_WEIGHT)
    return max(1 - 4 / 3 * variance / random_variance, 0.05)


@inline
def _weigh(
    features: FeatureArrays, target: Record, source: int, since_ms: int, usual: float, origin: Origin, trust: float
) -> float:
    """Returns the interval factor that a source gives the target, and keeps it if it is the highest so far."""
    unit = f32(features.unit_days)
    due = f32(trust) * interval_factor(f32(since_ms) * f32(1 / DAY_MS) / unit, f32(usual) / unit)
    if due > target.due:
        target.due = due
        target.source = source
        target.usual = usual
        target.origin = origin.value
    return due


@inline
def _weigh_repeat(features: FeatureArrays, chances: Array, place: int, shopper: Shopper) -> None:
    """Weighs a shopper's own rhythm for an item, which needs nobody else's support."""
    own = features.by_label.rows[place]
    window_ms = features.intervals.window_ms
    usual = own_days(features.traces, shopper.lines, own.last, own.last, window_ms) if own.bought > 1 else 0.0
    if usual:
        since_ms = shopper.time - shopper.lines[own.last - 1].time
        due = _weigh(features, own, own.label, since_ms, usual, Origin.OWN, 1.0)
        if since_ms <= window_ms:
            _add_lift(features, chances, own.label, place, due)


@inline
def _find_successors(
    table: IntervalArrays, row: int, places: Array, wanted: int, shopper: Shopper, found: Array
) -> int:
    """Lists the row's supported pairs that lead to one of the first `wanted` places, or all of them."""
    successors = table.successors[row]
    count = 0
    kept = 0
    for at in range(table.rows[row].used):
        found[count] = at
        count += shopper.is_asking | (u64(places[successors[at]] - 1) < u64(wanted))
    for at in found[:count]:
        found[kept] = at
        kept += is_supported(table, row, at)
    return kept


@inline
def _add_lift(features: FeatureArrays, chances: Array, source: int, place: int, due: float) -> None:
    blend(features.lifts.by_group[place], 1, chances[source], due)
    features.by_label.rows[place].due_sum += due


@inline
def _scale_lifts(features: FeatureArrays, chances: Array, queue: Array) -> None:
    lifts = features.lifts.by_group
    rows = features.by_label.rows
    for group in range(lifts.shape[1]):
        total = f32(0)
        for entry in queue:
            total += chances[entry.label, group]
        for place in range(1, features.by_label.size[0] + 1):
            lifts[place, group] = min(lifts[place, group] / max(total * rows[place].due_sum, f32(1e-30)), f32(1))


@jitable
def _read_categories(features: FeatureArrays, categories: Array, shopper: Shopper) -> None:
    """Gives the categories their interval factors, for the items that have none of their own."""
    tables = features.intervals
    by_category = features.by_category
    for own in features.by_label.rows[1 : features.by_label.size[0] + 1]:
        if not own.due and (own.chosen or own.drawn):
            add_label(by_category, categories[own.label])
    table = tables.categories
    wanted = by_category.size[0]
    queue = tables.queue[:_CATEGORY_SOURCES]
    size = window_queue(shopper.lines, categories, shopper.time, tables.window_ms, tables.category_marks, queue)
    for entry in queue[:size]:
        row = table.row_of[entry.label]
        for at in features.found[: _find_successors(table, row, by_category.places, wanted, shopper, features.found)]:
            target = by_category.rows[add_label(by_category, table.successors[row, at])]
            usual = usual_days(table, row, at, shopper.memberships)
            _weigh(features, target, entry.label, shopper.time - entry.time, usual, Origin.CATEGORY, 1.0)
