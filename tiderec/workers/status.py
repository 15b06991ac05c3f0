"""What an engine shows of itself to health checks, metrics and the dashboard."""

from pathlib import Path

import msgspec

from tiderec.engine import Engine
from tiderec.engine.status import FeedStatus
from tiderec.schema.events import format_time
from tiderec.schema.report import Report


class Status(msgspec.Struct):
    ready: bool = False
    detail: str = "starting"  # why it is not ready
    clock: str | None = None
    caught_up: bool = False  # whether the clock follows the wall clock
    events: dict[str, int] = {}  # in the state, by type
    rejected: int = 0
    offered: int | None = None  # items of the catalogue that are available
    lag_events: int = 0  # waiting to be applied
    state_bytes: int = 0
    feeds: dict[str, FeedStatus] = {}
    earnings: Report = msgspec.field(default_factory=Report)  # of this engine's own users


def status_of(engine: Engine, folder: Path | None, lag_events: int = 0) -> Status:
    """Returns an engine's status. It is cheap enough to call every second, from the thread that has the engine."""
    return Status(
        ready=True,
        detail="ready",
        clock=None if engine.clock is None else format_time(engine.clock),
        caught_up=engine.counters.caught_up,
        events=dict(engine.counters.events),
        rejected=engine.counters.rejected,
        offered=engine.count_offered(),
        lag_events=lag_events,
        state_bytes=0 if folder is None else _bytes_in(folder),
        feeds=engine.feeds(),
        earnings=engine.report(items=0),
    )


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.iterdir():
        try:
            total += path.stat().st_size
        except FileNotFoundError:  # compacted away since the listing
            continue
    return total
