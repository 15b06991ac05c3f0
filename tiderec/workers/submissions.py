"""Events that a caller has handed to the live driver, and what came of them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from tiderec.engine import ERASED, MERGED
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event, format_time
from tiderec.schema.lists import Recommendations
from tiderec.stream.codec import Reject
from tiderec.workers.backend import Taken


@dataclass
class Submission:
    events: Sequence[Event]
    rejects: Sequence[Reject] = ()
    arrived: float = field(default_factory=time.monotonic)
    done: asyncio.Event = field(default_factory=asyncio.Event)
    batch: Batch = field(init=False)
    lists: list[Recommendations] = field(default_factory=list)
    repeated: int = 0
    taken: Taken | None = None  # set once it is durable


def answers_among(events: Sequence[Event], lists: list[Recommendations]) -> list[Recommendations]:
    """Returns those of the lists that were asked for. They come in the order of their requests."""
    asked = [(event.user, format_time(event.time), event.id) for event in events if event.type == "request"]
    answers = []
    for one in reversed(lists):
        if asked and asked[-1] == (one.user, one.time, one.request) and one.model not in (ERASED, MERGED):
            answers.append(one)
            asked.pop()
    return answers[::-1]
