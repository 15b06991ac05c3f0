"""The one rule for refunds: each takes from the latest purchases of its item that are no later than itself."""

from tiderec.compiled.jit import jitable
from tiderec.compiled.numerics import Array, Record, f32

_SETTLED = -1.0


@jitable
def next_refunded(lines: Array, stop: int, refund: Record, owed: float) -> tuple[int, float, float]:
    """Finds what a refund takes next from the purchases before `stop`, which are in order of time.

    Returns the line's place or -1, the units to take from it, and what is then still owed. That is negative once the
    refund is settled. A refund that owes 0 takes the latest purchase, whole.
    """
    for place in range(stop - 1, -1, -1):
        line = lines[place]
        is_same = line.item == refund.item and line.variant == refund.variant
        if is_same and line.time <= refund.time and line.quantity > 0:
            if owed > line.quantity:
                return place, line.quantity, f32(owed - line.quantity)
            return place, f32(owed) if owed else line.quantity, f32(_SETTLED)
    return -1, f32(0), f32(_SETTLED)
