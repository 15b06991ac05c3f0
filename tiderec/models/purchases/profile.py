"""The reader of a shopper's habits: one pass over their record, from newest to oldest, as of some moment.

The ranker, the `due` feed and their reasons all work from the profile that it fills in. A trip is one visit to the
shop: the shopper's lines up to a pause of more than `VISIT_MS`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline, jitable, shared
from tiderec.compiled.memory import aligned_zeros
from tiderec.compiled.numerics import Array, Record, f32, fast_exp2, fast_log2, fill, i64, one_if
from tiderec.compiled.references import by_reference
from tiderec.compiled.simd import Vector, blocks_of, prefetch
from tiderec.models.purchases.context import Context, own_item_of
from tiderec.models.ranking.names import numbered
from tiderec.schema.events import DAY_MS
from tiderec.state.refunds import MAX_CELLS

VISIT_SECONDS = 30 * 60
VISIT_MS = VISIT_SECONDS * 1000


class Fading(NamedTuple):
    """A way to count trips. One counts 2 ** -(per_trip * trips since + per_day * days since) / its lines ** by_size."""

    per_trip: float = 0.0
    per_day: float = 0.0
    by_size: float = 0.0


FADINGS = {
    "plain": Fading(),
    "trips_2": Fading(per_trip=1),
    "trips_5": Fading(per_trip=0.32),
    "trips_14": Fading(per_trip=0.1),
    "trips_50": Fading(per_trip=0.03),
    "days_7": Fading(per_day=1 / 7),
    "days_30": Fading(per_day=1 / 30),
    "days_120": Fading(per_day=1 / 120),
    "small": Fading(per_trip=0.1, by_size=0.7),
    "tiny": Fading(per_trip=0.02, by_size=0.7),
    # These also go by likeness to the trip that is being asked about.
    "same_hour": Fading(per_trip=0.02, by_size=0.5),
    "same_weekday": Fading(per_trip=0.02, by_size=0.5),
    "same_pause": Fading(per_trip=0.02, by_size=0.5),
    "like_cart": Fading(),
    "like_cart_lately": Fading(),
}
"""The ranker's ways to count. Another model may put its own in the places after `plain` and before `same_hour`."""
Way = numbered(FADINGS)
WAYS = 16  # with room to spare, as whole vectors are faster
_no_counts, _load, _store = blocks_of(WAYS)

NEVER_BOUGHT, LONG_AGO = 0, 1  # places in `Habits` that many items share
HABIT = np.dtype(
    [
        ("label", "<i4"),  # an item or a category
        ("trips_since", "<i4"),
        ("trips_since_first", "<i4"),
        ("days_since", "<f4"),
        ("days_since_first", "<f4"),
        ("last_gap_days", "<f4"),
        ("last_quantity", "<f4"),
        ("quantity", "<f4"),
        ("last_price", "<f4"),
        ("latest_line", "<i4"),  # of an item: the ends of its chain in `Profile.chain`, or -1
        ("earliest_line", "<i4"),
        ("kinds", "<i4"),  # of a category: how many of its items the shopper has bought
    ]
)
NOTE = np.dtype([("stamp", "<i4"), ("habit", "<i4"), ("link", "<i2"), ("listed", "<i2")])
LINK = np.dtype([("trip", "<i4"), ("earlier", "<i4")])  # a line's trip, and the same item's line before it or -1
TRIPS = np.dtype(
    [
        ("time", "<i8"),  # as of which the record was read
        ("epoch", "<i8"),
        ("lines", "<f4"),
        ("last_size", "<f4"),
        ("days_since", "<f4"),
        ("days_since_first", "<f4"),
    ]
)


@by_reference
class Habits(NamedTuple):
    notes: Array  # by label; valid while the stamp equals that of note 0
    habits: Array
    counts: Array  # (habit, way)
    size: Array


@by_reference
class Profile(NamedTuple):
    items: Habits
    categories: Habits
    trips: Array
    totals: Array  # by way: the count of all trips
    line_totals: Array  # by way: the count of all their lines
    pauses: Array  # by trip, the latest first: the days since the one before
    chain: Array  # of `LINK`, by line
    fadings: Array  # (field of `Fading`, way)
    weights: Array  # scratch: by way, of one trip
    gaps: Array  # what `list_gaps` fills in


def new_profile(item_notes: Array, category_notes: Array, lines_per_user: int, ways: Mapping[str, Fading]) -> Profile:
    most_lines = lines_per_user + MAX_CELLS  # refunds may give lines back to a full record
    fadings = aligned_zeros((len(Fading._fields), WAYS), np.float32)
    fadings[:, : len(ways)] = np.transpose([*ways.values()])
    return Profile(
        items=_new_habits(item_notes, most_lines),
        categories=_new_habits(category_notes, most_lines),
        trips=np.zeros(1, TRIPS),
        totals=np.zeros(WAYS, np.float32),
        line_totals=np.zeros(WAYS, np.float32),
        pauses=np.zeros(most_lines, np.float32),
        chain=np.zeros(most_lines, LINK),
        fadings=fadings,
        weights=np.zeros(WAYS, np.float32),
        gaps=np.zeros(most_lines, np.float32),
    )


def _new_habits(notes: Array, most: int) -> Habits:
    habits = np.zeros(most + 3, HABIT)
    habits["latest_line"] = -1
    long_ago = habits[LONG_AGO]
    long_ago["trips_since"] = long_ago["trips_since_first"] = 200
    long_ago["days_since"] = long_ago["days_since_first"] = 365
    long_ago["quantity"] = long_ago["last_quantity"] = 1
    counts = aligned_zeros((len(habits), WAYS), np.float32)
    counts[LONG_AGO, Way.plain] = 1
    return Habits(notes, habits, counts, np.zeros(1, np.int64))


@inline
def starts_visit(lines: Array, at: int) -> bool:
    return at == 0 or lines[at].time - lines[at - 1].time > VISIT_MS


@inline
def note_on(habits: Habits, label: int) -> Record:
    """What this list's making has found out about an item or category; blank at first."""
    note = habits.notes[label]
    stamp = habits.notes[0].stamp
    holds = one_if(note.stamp == stamp)
    note.stamp = stamp
    note.habit *= holds
    note.link *= holds
    note.listed *= holds
    return note


@inline
def is_unlisted_and_new(habits: Habits, label: int) -> bool:
    note = habits.notes[label]
    return (note.stamp != habits.notes[0].stamp) | ((note.habit == NEVER_BOUGHT) & (note.listed == 0))


@inline
def _start_over(habits: Habits) -> None:
    if habits.notes[0].stamp == 2**31 - 1:
        for note in habits.notes:
            note.stamp = 0
    habits.notes[0].stamp += 1
    habits.size[0] = LONG_AGO + 1


@shared
def read_profile(
    profile: Profile, older: Array, lines: Array, categories: Array, context: Context, time: int, epoch: int
) -> None:
    """Reads a shopper's record into the profile.

    `lines` must be dated no later than `time`. Items' sales will be read as they stood before `epoch`.
    """
    _start_over(profile.items)
    _start_over(profile.categories)
    fill(profile.totals, 0)
    fill(profile.line_totals, 0)
    for at in range(0, len(lines), 2):
        prefetch(lines, at)
    for line in lines:
        prefetch(profile.items.notes, line.item)
        prefetch(categories, line.item)
    trips = profile.trips[0]
    trips.time = time
    trips.epoch = epoch
    trips.lines = len(lines)
    trips.last_size = len(lines) - _trip_start(lines, len(lines))
    trips.days_since = trips.days_since_first = (time - lines[-1].time) / DAY_MS if len(lines) else 365.0
    stop = len(lines)
    trip = 0
    while stop:
        start = _trip_start(lines, stop)
        _read_trip(profile, lines, (start, stop), trip, context)
        stop = start
        trip += 1
    for place in range(LONG_AGO + 1, profile.items.size[0]):
        if categories[profile.items.habits[place].label]:
            _add_to_category(profile, place, categories[profile.items.habits[place].label])
    for line in older:
        note = note_on(profile.items, line.item)
        note.habit = max(note.habit, LONG_AGO)


@inline
def _trip_start(lines: Array, stop: int) -> int:
    start = max(stop - 1, 0)
    while not starts_visit(lines, start):
        start -= 1
    return start


@inline
def _read_trip(profile: Profile, lines: Array, span: tuple[int, int], trip: int, context: Context) -> None:
    """Counts the lines of this span. A trip is dated by its last line."""
    start, stop = span
    then = lines[stop - 1].time
    days = profile.trips[0].days_since_first = f32((profile.trips[0].time - then) * (1 / DAY_MS))
    profile.pauses[trip] = (then - lines[start - 1].time) * (1 / DAY_MS) if start else 365.0
    _weigh_trip(profile, trip, days, f32(stop - start))
    if context.state[0].given:
        _weigh_by_cart(profile.weights, lines[start:stop], context)
    weights = _load(profile.weights, 0)
    _store(profile.totals, 0, _load(profile.totals, 0) + weights)
    _store(profile.line_totals, 0, _load(profile.line_totals, 0) + weights * f32(stop - start))
    for at in range(stop - 1, start - 1, -1):
        if lines[at].item:
            _count(profile, lines[at], at, trip, days, weights)


@inline
def _weigh_trip(profile: Profile, trip: int, days: float, size: float) -> None:
    """Sets how much a trip counts in each way. The weights are logarithms until the last line."""
    weights = profile.weights
    faded = _load(profile.fadings, 0) * f32(-trip) + _load(profile.fadings, 1) * -days
    _store(weights, 0, faded + _load(profile.fadings, 2) * -fast_log2(size))
    hours_off = (days - np.floor(days + f32(0.5))) * f32(24)
    days_off = days - np.floor(days / f32(7) + f32(0.5)) * f32(7)
    pause_off = fast_log2((profile.pauses[trip] + f32(0.02)) / (profile.trips[0].days_since + f32(0.02)))
    weights[Way.same_hour] -= min(hours_off * hours_off * f32(0.15), f32(5))
    weights[Way.same_weekday] -= min(days_off * days_off * f32(3), f32(5))
    weights[Way.same_pause] -= min(pause_off * pause_off * f32(0.3), f32(5))
    for way in range(WAYS):
        weights[way] = fast_exp2(weights[way])


@inline
def _weigh_by_cart(weights: Array, basket: Array, context: Context) -> None:
    """Weighs a trip by the square of its cosine with the items given."""
    shared = f32(0)
    for line in basket:
        shared += f32(own_item_of(context, line.item).is_given)
    likeness = shared * shared / (f32(len(basket)) * context.state[0].given)
    weights[Way.like_cart] = likeness
    weights[Way.like_cart_lately] = np.sqrt(likeness) * weights[Way.trips_14]


@inline
def _begin_habit(habits: Habits, label: int, days: float, counts: Vector) -> Record:
    """Gives the next place to a label that has none. The caller fills in what only an item has."""
    place = habits.size[0]
    habits.size[0] = place + 1
    note = habits.notes[label]
    note.stamp = habits.notes[0].stamp
    note.habit = place
    note.link = note.listed = 0
    _store(habits.counts, place, counts)
    habit = habits.habits[place]
    habit.label = label
    habit.days_since = habit.days_since_first = days
    return habit


@inline
def _count(profile: Profile, line: Record, at: int, trip: int, days: float, weights: Vector) -> None:
    """Adds the line at this place to its item's habit, and to the early end of the item's chain."""
    habits = profile.items
    link = profile.chain[at]
    link.trip = trip
    link.earlier = -1
    note = habits.notes[line.item]
    if note.stamp != habits.notes[0].stamp:
        habit = _begin_habit(habits, line.item, days, weights)
        habit.trips_since = habit.trips_since_first = trip
        habit.last_gap_days = 0
        habit.quantity = habit.last_quantity = line.quantity
        habit.last_price = line.price if line.price > 0 else f32(0)
        habit.latest_line = habit.earliest_line = at
        return
    habit = habits.habits[note.habit]
    habit.quantity += line.quantity
    if habit.trips_since_first != trip:
        _store(habits.counts, note.habit, _load(habits.counts, note.habit) + weights)
        habit.last_gap_days = habit.last_gap_days if habit.last_gap_days else days - habit.days_since
        habit.trips_since_first = trip
        habit.days_since_first = days
    elif habit.trips_since == trip:
        habit.last_quantity += line.quantity
    profile.chain[habit.earliest_line].earlier = at
    habit.earliest_line = at


@inline
def _add_to_category(profile: Profile, item_place: int, category: int) -> None:
    """Items come latest first, so the first of a category dates it."""
    habits = profile.categories
    item = profile.items.habits[item_place]
    counts = _load(profile.items.counts, item_place)
    note = habits.notes[category]
    if note.stamp != habits.notes[0].stamp:
        habit = _begin_habit(habits, category, item.days_since, counts)
        habit.kinds = 1
        habit.days_since_first = item.days_since_first
    else:
        habit = habits.habits[note.habit]
        habit.kinds += 1
        habit.days_since_first = max(habit.days_since_first, item.days_since_first)
        _store(habits.counts, note.habit, _load(habits.counts, note.habit) + counts)


@inline
def usual_gap_days(habits: Habits, place: int) -> float:
    """The shopper's own mean interval, or 0 if they have bought it once or never."""
    habit = habits.habits[place]
    times = habits.counts[place, Way.plain]
    gap = (habit.days_since_first - habit.days_since) / max(times - f32(1), f32(0.5))
    return gap * f32(one_if(times > 1.5))


@inline
def trip_before(profile: Profile, line: int) -> int:
    """The same item's last line in an earlier trip, or -1."""
    trip = profile.chain[line].trip
    while line >= 0 and profile.chain[line].trip == trip:
        line = i64(profile.chain[line].earlier)
    return line


@jitable
def list_gaps(profile: Profile, lines: Array, habit: Record) -> int:
    """Fills `profile.gaps` with the days between the trips that held an item, the latest first. Returns how many."""
    later = i64(habit.latest_line)
    count = 0
    while later >= 0:
        earlier = trip_before(profile, later)
        if earlier >= 0:
            profile.gaps[count] = (lines[later].time - lines[earlier].time) / DAY_MS
            count += 1
        later = earlier
    return count
