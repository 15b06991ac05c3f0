"""Fading counts of what happened, beside what was expected."""

import numpy as np

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Record, f32, fast_exp2
from tiderec.schema.events import DAY_MS

HALF_LIFE_MS = 21 * DAY_MS
RATE = np.dtype(
    [
        ("looks", "<f8"),  # showings, each weighed by its place
        ("choices", "<f8"),
        ("expected_choices", "<f8"),
        ("sales", "<f8"),  # that followed those choices
        ("expected_sales", "<f8"),
        ("time", "<i8"),  # up to which they have faded
    ]
)


@inline
def fading(rate: Record, time: int) -> float:
    """What is left of the counts by this time."""
    return fast_exp2(f32(min(rate.time - time, 0)) * f32(1 / HALF_LIFE_MS))


@inline
def fade_to(rate: Record, time: int) -> Record:
    """Brings the counts up to this time, before something is added to them."""
    if time > rate.time:
        left = np.exp2((rate.time - time) / HALF_LIFE_MS)
        rate.looks *= left
        rate.choices *= left
        rate.expected_choices *= left
        rate.sales *= left
        rate.expected_sales *= left
        rate.time = time
    return rate


@inline
def choice_lift(rate: Record, time: int, doubt: float) -> float:
    """Choices over those expected. It starts at 1, as if `doubt` choices had been both expected and made."""
    left = fading(rate, time)
    return (f32(rate.choices) * left + f32(doubt)) / (f32(rate.expected_choices) * left + f32(doubt))


@inline
def sales_lift(rate: Record, time: int, doubt: float) -> float:
    """The same of sales."""
    left = fading(rate, time)
    return (f32(rate.sales) * left + f32(doubt)) / (f32(rate.expected_sales) * left + f32(doubt))
