"""How often a user has passed over each item that they have been shown."""

import numpy as np

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array
from tiderec.experiments.record import ITEM, LIST
from tiderec.state.responses.fatigue import PATIENCE, ignored_again

IGNORED = np.dtype(
    [
        ("item", "<i8"),
        ("time", "<i8"),  # when it was last shown or chosen
        ("count", "<f8"),  # of showings since it was last chosen, faded up to that time
    ]
)


def count_ignored(sights: Array, chosen_items: Array, chosen_times: Array) -> Array:
    """An `IGNORED` for each item that has been shown. Clicks count as choices, besides the ones given."""
    sights = sights.compress(sights["kind"] != LIST)
    items = np.concatenate([sights["item"], chosen_items])
    times = np.concatenate([sights["time"], chosen_times])
    is_shown = np.concatenate([sights["kind"] == ITEM, np.zeros(len(chosen_items), bool)])
    ignored = np.zeros(len(sights), IGNORED)
    return ignored[: _count(np.lexsort((~is_shown, times, items)), items, times, is_shown, ignored)]


@kernel
def _count(order: Array, items: Array, times: Array, is_shown: Array, ignored: Array) -> int:
    """Goes through each item's showings and choices in order of time."""
    count = 0
    for at in order:
        if count and ignored[count - 1].item == items[at]:
            seen = ignored[count - 1]
            seen.count = ignored_again(seen.count, times[at] - seen.time) if is_shown[at] else -PATIENCE
            seen.time = times[at]
        elif is_shown[at]:
            seen = ignored[count]
            seen.item = items[at]
            seen.time = times[at]
            seen.count = 1.0
            count += 1
    return count
