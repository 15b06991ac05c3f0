"""Reads the plainest JSON messages with msgspec's own checks, in less time than `codec.Decoder` takes.

A plain message is one object or JSON Lines of valid actions, each with only its own type's fields, and text for ids.
Every other message is left to the decoder, which alone rejects any.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any

import msgspec
import numpy as np

from tiderec.errors import EventError
from tiderec.schema.batch import DETAILED, Batch
from tiderec.schema.events import FIELDS, MAX_EVENT_BYTES
from tiderec.schema.fields import MAX_TEXT, RANGES, parse_time
from tiderec.schema.kinds import KINDS, Kind, Role
from tiderec.schema.times import USUAL_MS
from tiderec.stream.messages import MAX_AHEAD_MS
from tiderec.stream.names import NO_USER

_TEXT = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_TEXT)]
_TYPES: dict[str, Any] = {name: Annotated[float, msgspec.Meta(ge=low, le=high)] for name, (low, high) in RANGES.items()}
_TYPES |= {"time": int | float | str, "currency": Annotated[str, msgspec.Meta(pattern=r"^[A-Z]{3}\Z")]}


def _struct_of(name: str, kind: Kind) -> type:
    """A type with only this kind's fields, in which the others read as None, as they do in an `Event`."""
    fields: list[Any] = [(field, _TYPES.get(field, _TEXT)) for field in kind.required]
    fields += [(field, _TYPES.get(field, _TEXT) | None, None) for field in (*kind.optional, "time", "id")]
    others = dict.fromkeys(set(FIELDS) - {field[0] for field in fields}) | {"type": name}
    return msgspec.defstruct(name, fields, namespace=others, tag=name, forbid_unknown_fields=True, gc=False)


_PLAIN = [_struct_of(name, kind) for name, kind in KINDS.items() if kind.role is Role.ACTION and name not in DETAILED]
_decode: Callable[[bytes], Any] = msgspec.json.Decoder(reduce(or_, _PLAIN)).decode


def scan(bodies: Sequence[bytes], now_ms: np.ndarray) -> tuple[Batch, np.ndarray]:
    """The events of the plain messages, and how many each message gave. `now_ms` has their arrival times."""
    events = []
    counts = []
    for body, arrival_ms in zip(bodies, now_ms.tolist(), strict=True):
        try:
            plain = _events_in(body, arrival_ms) if len(body) <= MAX_EVENT_BYTES else []
        except (ValueError, msgspec.DecodeError, EventError):
            plain = []
        events += plain
        counts.append(len(plain))
    return Batch.of(events), np.array(counts, np.int64)


def _events_in(body: bytes, now_ms: int) -> list[Any]:
    events = [*map(_decode, body.removesuffix(b"\n").split(b"\n"))] if b"\n" in body else [_decode(body)]
    for event in events:
        if type(time := event.time) is not int or not USUAL_MS[0] <= time <= now_ms:
            event.time = time = now_ms if time is None else parse_time(time)
        if time > now_ms + MAX_AHEAD_MS or event.user in (NO_USER, event.target):
            return []
    return events
