"""Event time, which moves forward only, and not on the word of a few stray events."""

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, Record, i64, mix
from tiderec.schema.batch import IS_ACTION, Batch
from tiderec.schema.events import DAY_MS
from tiderec.schema.kinds import Kind
from tiderec.state.columns import ColumnStore
from tiderec.state.keys import keys_of

NEVER = -(2**62)
WITNESSES = 16
WALL_CLOCK = -1.0
"""The value of a tick that is believed however far ahead it is. Only a driver can give one."""

_TICK_REACH_MS = 366 * DAY_MS
_STATE = np.dtype(
    [
        ("started", "?"),
        ("doubting", "?"),
        ("now", "<i8"),
        ("doubted", "<i8"),  # the time of the last doubted event
        ("latest", "<i8"),  # of all that users did, believed or not
        ("doubts", "<i8"),  # how many are held
        ("baskets", "<i8"),  # that were believed
        ("basket", "<i8"),  # the hash of the last
    ],
    align=True,
)
_DOUBT = np.dtype([("time", "<i8"), ("basket", "<i8")])


class Clock:
    """The time of the stream, which only ticks and what users do can move.

    An event that is further ahead than `max_jump_days` is doubted, as is the very first.

    The clock follows once `WITNESSES` baskets in a row are that far ahead, or fewer while it has seen few others.
    """

    def __init__(self, columns: ColumnStore, max_jump_days: float) -> None:
        self._state = columns.column("clock", _STATE, length=1)
        self._doubts = columns.column("clock.doubts", _DOUBT, length=WITNESSES)  # the earliest first
        self.reach_ms = int(max_jump_days * DAY_MS)

    @property
    def now(self) -> int | None:
        started, doubting, now, doubted, *_ = self._state.data.item(0)
        return now if started else doubted if doubting else None

    @property
    def moment(self) -> int:
        """What `walk` last returned: `NEVER` until a second event has borne the first out."""
        started, _, now, *_ = self._state.data.item(0)
        return now if started else NEVER

    @property
    def latest(self) -> int:
        """The time of the latest thing that a user did, believed or not."""
        return max(self._state.data["latest"].item(0), self.moment)

    def walk(self, batch: Batch) -> Array:
        """Takes in a batch, and returns the clock after each of its events."""
        clocks = np.empty(len(batch), np.int64)
        users = keys_of(batch.text, batch.rows["user"])
        _walk(self._state.data, self._doubts.data, batch.rows, users, self.reach_ms, clocks)
        return clocks


@kernel
def _walk(states: Array, doubts: Array, rows: Array, users: Array, reach_ms: int, clocks: Array) -> None:
    state = states[0]
    for at in range(len(rows)):
        time = rows[at].time
        is_tick = rows[at].kind == Kind.TICK.value
        if is_tick or (IS_ACTION[rows[at].kind] and not rows[at].is_routed):
            state.latest = max(state.latest, time)
            basket = i64(mix(users[at] ^ i64(mix(time))))
            reach = max(reach_ms, _TICK_REACH_MS * is_tick)
            if (state.started and time <= state.now + reach) or (is_tick and rows[at].amount == WALL_CLOCK):
                _believe(state, time, basket)
                state.doubts *= is_tick  # a driver's tick between two events is no word against the first
            else:
                _doubt(state, doubts, time, basket)
            if state.doubts:
                _catch_up(state, doubts, reach_ms)
        clocks[at] = state.now if state.started else NEVER


@inline
def _believe(state: Record, time: int, basket: int) -> None:
    state.baskets += basket != state.basket
    state.started = True
    state.now = max(state.now, time)
    state.basket = basket


@jitable
def _doubt(state: Record, doubts: Array, time: int, basket: int) -> None:
    for doubt in doubts[: state.doubts]:
        if doubt.basket == basket:
            return
    at = state.doubts
    state.doubts += 1
    while at and doubts[at - 1].time > time:
        doubts[at] = doubts[at - 1]
        at -= 1
    doubts[at].time = time
    doubts[at].basket = basket
    state.doubting = True
    state.doubted = time
    if state.doubts >= min(max(state.baskets // 2, 2), WITNESSES):
        _believe(state, doubts[0].time, doubts[0].basket)


@jitable
def _catch_up(state: Record, doubts: Array, reach_ms: int) -> None:
    """Believes the doubted events that have come within reach."""
    kept = 0
    for doubt in doubts[: state.doubts]:
        if state.started and doubt.time <= state.now + reach_ms:
            _believe(state, doubt.time, doubt.basket)
        else:
            doubts[kept] = doubt
            kept += 1
    state.doubts = kept


@inline
def up_to(clock: int, time: int) -> int:
    """Returns a time, but no later than the clock if that has started.

    A doubted date must not age what everyone shares.
    """
    return min(time, clock) if clock > NEVER else time
