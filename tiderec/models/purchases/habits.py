"""What may truly be said of when people buy an item. Every model's reasons go through here."""

import math
from typing import NamedTuple

from tiderec.compiled.jit import inline, jitable
from tiderec.compiled.numerics import Array, Record, i64
from tiderec.models.purchases.profile import VISIT_MS, Profile, list_gaps, note_on, trip_before
from tiderec.schema.events import DAY_MS
from tiderec.schema.lists import Why

_STRAY = 1 / 3  # how far from a rhythm a gap may be, as a share of it
_LEAST_SHARE = 0.25  # of the latest visits, below which a count of them argues against the item


class Habit(NamedTuple):
    """One shopper's purchases of one item."""

    times: int  # how many visits held it
    last_time: int
    rhythm_days: float  # 0 unless the gaps are steady
    held: int  # it was in this many
    visits: int  # of this many latest visits. Both are 0 unless that speaks for it


@jitable
def read_habit(profile: Profile, lines: Array, item: int) -> Habit:
    """What may be said of an item, once the profile has been read from these lines."""
    own = profile.items.habits[note_on(profile.items, item).habit]
    line = i64(own.latest_line)
    last_time = lines[line].time if line >= 0 else 0
    times = best_held = best_visits = 0
    while line >= 0:
        times += 1
        visits = profile.chain[line].trip + 1
        speaks_for_it = times > 1 and times >= _LEAST_SHARE * visits
        if speaks_for_it and times * times * best_visits >= best_held * best_held * visits:  # count times share
            best_held = times
            best_visits = visits
        line = trip_before(profile, line)
    return Habit(times, last_time, steady_gap(profile.gaps[: list_gaps(profile, lines, own)]), best_held, best_visits)


@jitable
def steady_gap(gaps: Array) -> float:
    """The rhythm of these gaps between visits, in days, or 0 if they have none.

    Two gaps in three must keep to it, and two at least. A holiday or an extra trip neither hides it nor moves it.
    """
    if len(gaps) < 2:
        return 0.0
    logs = total = 0.0
    for gap in gaps:
        logs += math.log(max(gap, VISIT_MS / DAY_MS))
    middle = math.exp(logs / len(gaps))
    near = 0
    kept = 0
    for gap in gaps:
        if middle / 2 <= gap <= middle * 2:
            total += gap
            near += 1
    rhythm = total / max(near, 1)
    spoken = as_spoken(rhythm)
    for gap in gaps:
        kept += abs(gap - rhythm) <= _STRAY * rhythm and abs(gap - spoken) <= spoken / 2
    return rhythm if 3 * kept >= 2 * len(gaps) else 0.0


@inline
def steady_pair_gap(pair: Record) -> float:
    """The same for a pair's pooled gaps, of which only sums are kept.

    At this spread, Chebyshev's inequality puts half of them within 50% of what is said.
    """
    mean = pair.days / pair.weight
    spoken = as_spoken(mean)
    spread = pair.squares / pair.weight - 2 * spoken * mean + spoken * spoken
    return mean if mean * DAY_MS > VISIT_MS and spread <= spoken * spoken / 8 else 0.0


@inline
def is_due(rhythm_days: float, days_since: float) -> bool:
    return rhythm_days > 0 and 0.75 * rhythm_days <= days_since <= 2 * rhythm_days


@inline
def as_spoken(days: float) -> float:
    """In whole days, or whole hours below a day, as `duration` says it."""
    return math.floor(days + 0.5) * 1.0 if days >= 0.98 else max(math.floor(days * 24 + 0.5), 1) / 24


def spoken_days(days: float) -> float:
    """`as_spoken`, with an hour's share of a day cut short."""
    return round(as_spoken(days), 4)


def why_last(days_since: float, is_only: bool) -> Why:
    if days_since < 1 / 24:
        return Why("just_bought")
    return Why("bought_once" if is_only else "last_bought", days=spoken_days(days_since))


def why_habit(habit: Habit, time: int) -> Why:
    """The most telling thing that is true. With no `times`, the purchases are too old to be kept one by one."""
    days_since = (time - habit.last_time) / DAY_MS
    if not habit.times:
        return Why("bought_long_ago")
    if is_due(habit.rhythm_days, days_since):
        return Why("due", days=spoken_days(habit.rhythm_days))
    if habit.held:
        return Why("bought_often", count=habit.held, of=habit.visits)
    return why_last(days_since, habit.times == 1)
