"""The loops that pack and unpack a batch. Text lies end to end, field after field.

`spans` is a batch's rows seen as 32-bit words, from the first text field's start to the last one's stop.
"""

import math

from tiderec.compiled.jit import kernel
from tiderec.compiled.numerics import Array, i64


@kernel
def measure_text(spans: Array) -> int:
    size = 0
    for row in range(len(spans)):
        for field in range(0, spans.shape[1], 2):
            size += spans[row, field + 1] - spans[row, field]
    return size


@kernel
def gather_text(spans: Array, text: Array, gathered: Array) -> None:
    """Copies the text that is in use, and points the spans at the copy."""
    end = 0
    for field in range(0, spans.shape[1], 2):
        for row in range(len(spans)):
            start = spans[row, field]
            stop = spans[row, field + 1]
            spans[row, field] = end
            for at in range(start, stop):
                gathered[end] = text[at]
                end += 1
            spans[row, field + 1] = end


@kernel
def unpack_rows(packed: Array, text: Array, needed: Array, end_ms: int, rows: Array, spans: Array) -> bool:
    """Unpacks rows, and returns whether each is valid and the spans cover the text.

    `needed` has each kind's required fields.
    """
    for row in range(len(rows)):
        one = packed[row]
        event = rows[row]
        if (
            one.kind >= len(needed)
            or not (0 <= one.time < end_ms and math.isfinite(one.amount))
            or math.isinf(one.price)
        ):
            return False
        event.time = one.time
        event.amount = one.amount
        event.price = one.price
        event.kind = one.kind
        event.currency = one.currency
        for field, length in enumerate((i64(one.id), i64(one.user), i64(one.object), i64(one.label), i64(one.detail))):
            if length > len(text) or (needed[one.kind, field] and not length):
                return False
            spans[row, 2 * field + 1] = length
    end = 0
    for field in range(0, spans.shape[1], 2):
        for row in range(len(spans)):
            if spans[row, field + 1] and (end >= len(text) or text[end] >> 6 == 0b10):  # within a character
                return False
            spans[row, field] = end
            end += spans[row, field + 1]
            spans[row, field + 1] = end
    return end == len(text)
