"""Cuts a batch wherever an event changes what later ones mean, since domains look a whole part up at once."""

from collections.abc import Container, Iterator
from itertools import pairwise

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.people.people import People
from tiderec.people.store import Holdings
from tiderec.people.ties import Ties
from tiderec.schema.batch import HAS_TARGET, IS_MARK, Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.state.keys import keys_of


def between_marks(batch: Batch, people: People) -> Iterator[tuple[Batch, Event | None]]:
    """Stretches of a batch, each with the sign-in, sign-out or erasure that is its last event, if it has one.

    Each must be applied before the next is asked for. A sign-in that changes nothing ends no stretch.
    """
    start = 0
    for at in np.flatnonzero(IS_MARK[batch.rows["kind"]]).tolist():
        if not people.note_if_idle(mark := _mark_at(batch, at)):
            yield batch[start : at + 1], mark
            start = at + 1
    if start < len(batch):
        yield batch[start:], None


def _mark_at(batch: Batch, at: int) -> Event:
    kind = Kind(batch.rows["kind"][at])
    if kind is Kind.MERGE:
        return batch.detail(at)
    return Event(kind.name.lower(), batch.rows["time"].item(at), user=batch.read(at, "user"))


def parts_of(stretch: Batch, holdings: Holdings) -> Iterator[Batch]:
    """A stretch's events, as their owners'. What has been erased is left out. Each part must be applied in turn.

    A part begins at the first event of a domain, at the first trust, and at a person's first tie from a guest's id.
    An event that turns away from someone erased is a part by itself.
    """
    sign_ins = holdings.sign_ins
    if not sign_ins:
        yield from (stretch[span] for span in _spans(stretch, _firsts(stretch, holdings.domains)))
        return
    resolved, is_kept = sign_ins.resolved(stretch)
    if not is_kept.all():
        stretch = stretch[is_kept]
        resolved = resolved[is_kept]
    ties = Ties(holdings)
    alone = np.flatnonzero(sign_ins.would_revive(resolved))
    cuts = alone, alone + 1, ties.first_from_guests(stretch, resolved)
    for span in _spans(resolved, np.concatenate(cuts)):
        ties.log(stretch[span], resolved[span])
        part = _without_loops(resolved[span])
        yield from (part[inner] for inner in _spans(part, _firsts(part, holdings.domains)))


def _firsts(batch: Batch, families: Container[str]) -> Array:
    kinds = batch.rows["kind"]
    present = map(Kind, np.flatnonzero(np.bincount(kinds)).tolist())
    novel = [kind for kind in present if kind == Kind.TRUST or (kind.family and kind.family not in families)]
    return np.array([np.argmax(kinds == kind.value) for kind in novel], np.int64)


def _without_loops(batch: Batch) -> Batch:
    """Leaves out what one of a person's ids did to another."""
    rows = batch.rows
    places = np.flatnonzero(HAS_TARGET[rows["kind"]] & ~IS_MARK[rows["kind"]])
    if not len(places):
        return batch
    is_loop = np.zeros(len(rows), bool)
    is_loop[places] = keys_of(batch.text, rows["user"][places]) == keys_of(batch.text, rows["object"][places])
    return batch[~is_loop] if is_loop.any() else batch


def _spans(batch: Batch, places: Array) -> Iterator[slice]:
    return (slice(start, stop) for start, stop in pairwise(sorted({0, len(batch), *places.tolist()})))
