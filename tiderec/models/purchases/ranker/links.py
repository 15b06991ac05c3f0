"""What the things in a shopper's window tend to lead to, and whether that is due now."""

from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import jitable
from tiderec.compiled.numerics import Array, f32, fast_exp2
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import prefetch
from tiderec.models.purchases.habits import steady_pair_gap
from tiderec.models.purchases.profile import Profile, note_on
from tiderec.schema.events import DAY_MS
from tiderec.schema.settings import Purchases
from tiderec.state.catalogue import sales_before
from tiderec.state.intervals import SOURCE, SUCCESSORS, IntervalArrays, interval_factor, is_supported, window_queue
from tiderec.state.shop import ShopArrays

MAX_SOURCES = 16
_COMMON_SHARE = 0.05
LINK = np.dtype(
    [
        ("item", "<i4"),
        ("pull", "<f4"),  # summed over sources: the share of their purchases that this item follows
        ("timely", "<f4"),  # the same, times the density of their intervals at the time that has passed
        # Of the source that is most timely:
        ("best", "<f4"),
        ("source", "<i4"),
        ("usual_days", "<f4"),
        ("factor", "<f4"),  # Eq. 4.8
        ("is_regular", "<i4"),  # whether the interval is steady and common enough to speak of, and about now
    ]
)


@by_reference
class Links(NamedTuple):
    table: IntervalArrays
    window_ms: int
    links: Array  # link 0 is blank
    size: Array
    unit_days: float
    queue: Array  # scratch for `window_queue`
    marks: Array


def new_links(rules: Purchases, table: IntervalArrays, marks: Array) -> Links:
    links = np.zeros(MAX_SOURCES * SUCCESSORS + 1, LINK)
    queue = np.zeros(min(rules.lookback, MAX_SOURCES), SOURCE)
    return Links(
        table, int(rules.window_days * DAY_MS), links, np.ones(1, np.int64), rules.interval_unit_days, queue, marks
    )


@jitable
def find_links(shop: ShopArrays, profile: Profile, found: Links, lines: Array) -> None:
    """Lists the items that the purchases in the window tend to lead to, and how timely each is."""
    table = found.table
    trips = profile.trips[0]
    queue = found.queue
    unit = f32(found.unit_days)
    found.size[0] = 1
    queue = queue[: window_queue(lines, shop.items.category[:0], trips.time, found.window_ms, found.marks, queue)]
    for source in queue:
        prefetch(shop.items.sales, source.label)
        prefetch(table.successors, table.row_of[source.label])
        for place in range(0, SUCCESSORS, 4):
            prefetch(table.pairs[table.row_of[source.label]], place)
    for source in queue:
        row = table.row_of[source.label]
        since = f32((trips.time - source.time) / DAY_MS)
        chances = f32(sales_before(shop.items, source.label, trips.epoch).total) + f32(10)
        for place in range(table.rows[row].used):
            if not is_supported(table, row, place) or table.successors[row, place] == source.label:
                continue
            note = note_on(profile.items, table.successors[row, place])
            pair = table.pairs[row, place]
            if not note.link:
                note.link = found.size[0]
                found.size[0] += 1
                found.links[note.link] = found.links[0]
            link = found.links[note.link]
            usual = pair.days / pair.weight
            share = pair.credit / chances
            spread = max(pair.squares / pair.weight - usual * usual, f32(0))
            spread += unit * unit + usual * usual / (pair.credit * pair.credit)
            timely = share * unit * fast_exp2(f32(-0.72) * (since - usual) ** 2 / spread) / np.sqrt(spread)
            link.item = table.successors[row, place]
            link.pull += share
            link.timely += timely
            if timely > link.best:
                link.best = timely
                link.source = source.label
                link.usual_days = usual
                is_timely = share > _COMMON_SHARE and (since - usual) ** 2 < f32(4) * spread
                link.is_regular = is_timely and steady_pair_gap(pair) > 0
                link.factor = interval_factor(since / unit, usual / unit)
