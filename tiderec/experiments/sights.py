"""Turns `shown` and `click` events into sights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.experiments.record import CLICK, ITEM, LIST, SIGHT
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.state.keys import KeyIndex, as_spans, keys_of

MAX_LIST_ITEMS = 500
IS_SEEN = np.array([kind in (Kind.SHOWN, Kind.CLICK) for kind in Kind])


class Seen(NamedTuple):
    """One event."""

    place: int  # in its batch
    user: str
    sights: bytes
    names: list[str]  # of the items that the catalogue does not know


class Sighted(NamedTuple):
    """A batch's lists and clicks."""

    own: list[Seen]  # those of our own users
    places: list[int]  # in the batch, of everyone's
    stops: list[int]  # 0, and then where each one's sights end
    sights: Array


def slot_name(event: Event) -> str:
    return event.slot or "default"


def read_sights(
    batch: Batch, remote: Array, catalogue: KeyIndex, slot_of: Callable[[str], int], trial_at: Callable[[int], int]
) -> Sighted:
    """`slot_of` is told of the slots in order."""
    places: list[int] = []
    firsts: list[tuple[int, int, int]] = []  # the kind, slot and trial of each event's first sight
    names: list[str] = []  # by sight
    stops = [0]
    for at in np.flatnonzero(IS_SEEN[batch.rows["kind"]]).tolist():
        event = batch.detail(at)
        slot = slot_of(slot_name(event))
        if event.type == "shown":
            firsts.append((LIST, slot, trial_at(event.time)))
            names += ["", *dict.fromkeys((event.items or [])[:MAX_LIST_ITEMS])]
        else:
            firsts.append((CLICK, slot if event.slot else 0, 0))
            names.append(batch.read(at, "object"))
        places.append(at)
        stops.append(len(names))
    if not places:
        return Sighted([], places, stops, np.zeros(0, SIGHT))

    sights = np.zeros(len(names), SIGHT)
    sizes = np.diff(stops)
    kinds, slots, trials = np.array(firsts).T
    sights["item"] = keys_of(*as_spans(names))
    sights["time"] = np.repeat(batch.rows["time"][places], sizes)
    sights["via"] = np.repeat(batch.rows["via"][places], sizes)
    sights["slot"] = np.repeat(slots, sizes)
    sights["kind"] = ITEM
    sights["kind"][stops[:-1]] = kinds
    sights["trial"][stops[:-1]] = trials

    packed = sights.tobytes()
    seen = [
        Seen(at, batch.read(at, "user"), packed[start * SIGHT.itemsize : stop * SIGHT.itemsize], [])
        for at, start, stop in zip(places, stops, stops[1:], strict=False)
    ]
    unknown = np.flatnonzero((catalogue.find(sights["item"]) == 0) & (sights["kind"] != LIST))
    for sight, event_number in zip(unknown.tolist(), np.searchsorted(stops, unknown, "right").tolist(), strict=True):
        seen[event_number - 1].names.append(names[sight])
    return Sighted([one for one in seen if not remote[one.place]], places, stops, sights)
