"""At what time of day each account follows or is followed, as a running mean of points on the clock's face."""

import math

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, f32

WAVES = 4  # cosine and sine, of once and of twice a day
_DAY_SECONDS = 86_400
_UNSEEN_EVENTS = 4
_RECALLED_EVENTS = 64

Waves = tuple[float, float, float, float]


@inline
def waves_at(second: int) -> Waves:
    angle = second % _DAY_SECONDS * (2 * math.pi / _DAY_SECONDS)
    cosine = f32(math.cos(angle))
    sine = f32(math.sin(angle))
    return cosine, sine, cosine * cosine - sine * sine, f32(2) * cosine * sine


@inline
def note_hour(usual: Array, now: Waves, events: int) -> None:
    """Moves an account's usual time of day towards the present one."""
    rate = f32(1) / f32(min(events, _RECALLED_EVENTS) + _UNSEEN_EVENTS)
    for wave in range(WAVES):
        usual[wave] += rate * (now[wave] - usual[wave])


@inline
def agreement(one: Array, other: Array | Waves) -> float:
    """Returns a number that is positive if two accounts keep the same hours, and negative if opposite ones."""
    return f32(2) * (one[0] * other[0] + one[1] * other[1]) + one[2] * other[2] + one[3] * other[3]
