"""The signals by which the ranker's last layer foresees what is chosen from a list."""

import math
from collections import namedtuple
from typing import Any

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, f32, fast_log2, fill
from tiderec.compiled.vectors import LANES
from tiderec.state.responses.trail import Trail, trace_of

FIRST_WEIGHTS = {
    "score": 1.0,  # the network's
    # Choices for each look
    "item_lift": 1.0,
    "category_lift": 0.3,
    "age_lift": 0.7,
    "familiarity_lift": 0.3,
    # The visitor's own events in the item's category
    "knows_category": 0.0,
    "category_events": 0.0,
    "category_share": 0.0,
    "category_choices": 0.0,  # from lists
    "category_offers": 0.0,  # the choices that anyone else would have made from those
    # And with the item
    "viewed": 0.0,
    "viewed_last": 0.0,
    "viewed_just_now": 0.0,
    "viewed_this_minute": 0.0,
    "viewed_this_hour": 0.0,
    "views": 0.0,
    "dwelt": 0.0,
    "chosen": 0.0,
    "chosen_by_repeater": 0.0,
    # Where it stands in an order that is given. The visitor's mark is the entry there that they viewed last
    "place": 0.0,
    "is_first": 0.0,
    "place_after_mark": 0.0,
    "place_for_deep_reader": 0.0,
    "below_mark": 0.0,
    "distance_from_mark": 0.0,
}
SIGNAL_AXIS = (*FIRST_WEIGHTS, *[""] * (-len(FIRST_WEIGHTS) % LANES))
R: Any = namedtuple("Places", list(FIRST_WEIGHTS))(*range(len(FIRST_WEIGHTS)))


@inline
def fast_log(x: float) -> float:
    return fast_log2(x) * f32(math.log(2))


@inline
def _freshness(trace: Record, time: int, half_seconds: float) -> float:
    """1 as the item is viewed, and a half so many seconds later."""
    return f32(1) / (f32(1) + f32(time - trace.viewed_time) * f32(0.001 / half_seconds))


@inline
def category_share(trail: Trail, category: int) -> float:
    return trace_of(trail.categories, category).events / (trail.sums[0].events + f32(2))


@inline
def write_visitors_signals(x: Array, trail: Trail, item: int, category: int, time: int) -> None:
    """Blanks the signals, and writes those that come from the visitor's trail."""
    fill(x, 0)
    if trail.categories.places[category]:
        kind = trace_of(trail.categories, category)
        x[R.knows_category] = kind.events > 0
        x[R.category_events] = fast_log(kind.events + f32(1))
        x[R.category_share] = category_share(trail, category)
        x[R.category_choices] = fast_log(kind.choices + f32(1))
        x[R.category_offers] = fast_log(kind.expected * f32(2) + f32(1))
    trace = trace_of(trail.items, item)
    if trace.views:
        x[R.viewed] = 1
        x[R.viewed_last] = f32(1) / (trace.viewed_since + f32(1))
        x[R.viewed_just_now] = _freshness(trace, time, 5.0) if not trace.viewed_since else f32(0)
        x[R.viewed_this_minute] = _freshness(trace, time, 60.0)
        x[R.viewed_this_hour] = _freshness(trace, time, 3600.0)
        x[R.views] = fast_log(trace.views)
        x[R.dwelt] = fast_log(trace.dwelt_seconds * f32(0.1) + f32(1))
    if trace.choices:
        sums = trail.sums[0]
        x[R.chosen] = 1
        x[R.chosen_by_repeater] = (sums.repeats + f32(0.3)) / (sums.choices + f32(1))


@inline
def find_mark(trail: Trail, items: Array) -> int:
    """The place of the one of these items that the visitor viewed last, or -1. Unknown items are not above 0."""
    mark = -1
    least = f32(math.inf)
    for place in range(len(items)):
        trace = trace_of(trail.items, max(items[place], 0))
        if trace.views and trace.viewed_since < least:
            mark = place
            least = trace.viewed_since
    return mark


@inline
def write_order_signals(x: Array, trail: Trail, items: Array, place: int, mark: int, time: int) -> None:
    """Someone who comes back to a page of results tends to go on from where they were."""
    sums = trail.sums[0]
    depth = fast_log(f32(place + 1))
    x[R.place] = depth
    x[R.is_first] = place == 0
    x[R.place_for_deep_reader] = depth * (fast_log(sums.depth / sums.choices + f32(1)) - f32(1)) if sums.choices else 0
    fresh = _freshness(trace_of(trail.items, items[mark]), time, 600.0) if mark >= 0 else f32(0)
    x[R.place_after_mark] = fresh * depth
    x[R.below_mark] = fresh * f32(place > mark)
    x[R.distance_from_mark] = fresh * fast_log(f32(max(abs(place - mark), 1)))
