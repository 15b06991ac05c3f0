"""Reads the plainest JSON messages straight into a batch, in a tenth of the time that `codec.Decoder` takes.

A plain message is one object or JSON Lines of valid actions, each with only its own type's fields, text without
escapes, short numbers and a usual time. Every other message is left to the decoder, which alone rejects any.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tiderec.compiled.jit import inline, jitable, kernel
from tiderec.compiled.numerics import Array, i64
from tiderec.schema.batch import COLUMNS, DETAILED, ROW, TEXT_FIELDS, Batch
from tiderec.schema.events import DAY_MS, MAX_TEXT, RANGES, Event
from tiderec.schema.kinds import KINDS, Role
from tiderec.schema.times import END_MS, USUAL_MS, USUAL_SECONDS
from tiderec.stream.messages import MAX_AHEAD_MS
from tiderec.stream.names import NO_USER

_MOST_BYTES = 2**19  # of a plain message
_LEAST_BYTES = len('{"type":"a","user":0}')  # of a plain event
_MOST_DIGITS = 15  # which a float holds exactly
_NOT_PLAIN = -1
_QUOTE, _BACKSLASH, _NEWLINE, _SPACE, _RETURN, _OPEN, _CLOSE, _COLON, _COMMA = b'"\\\n \r{}:,'
_ZERO, _POINT, _PLUS, _MINUS, _ZULU = b"0.+-Z"
_MOMENT = np.frombuffer(b"0000-00-00T00:00:00", np.uint8)
_DAYS_BEFORE = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])  # each month


def _word_of(name: str) -> int:
    return int.from_bytes(name.encode(), "little", signed=True) if len(name) <= 8 else _NOT_PLAIN


def _slot(column: str) -> int:
    """Its place in a row that is seen as 32-bit words."""
    return ROW.fields[column][1] // 4  # type: ignore[index]


def _bits(names: Sequence[str]) -> int:
    return sum(1 << _NAMES.index(name) for name in {*names} & {*_NAMES})


_COLUMN_OF = {name: column for column, names in COLUMNS.items() for name in names if name != "currency"}
_NAMES = ["type", "time", *_COLUMN_OF]
_TYPE, _TIME, _TARGET, _AMOUNTS = 0, 1, _bits(["target"]), _bits(COLUMNS["amount"])
_KEYS = np.array([_word_of(name) for name in _NAMES])
_SLOTS = np.array([_slot(_COLUMN_OF.get(name, "time")) for name in _NAMES])
_IS_TEXT = np.array([_COLUMN_OF.get(name) in TEXT_FIELDS for name in _NAMES])
_RANGES = np.array([RANGES.get(name, (0, 0)) for name in _NAMES], float)
_KINDS = {
    name: kind
    for name, kind in KINDS.items()
    if kind.role is Role.ACTION and name not in DETAILED and {*kind.required} <= {*_NAMES}
}
_TYPES = np.array([_word_of(name) for name in _KINDS])
_NEEDED = np.array([_bits(["type", *kind.required]) for kind in _KINDS.values()])
_ALLOWED = np.array([_bits(["type", "time", "id", *kind.required, *kind.optional]) for kind in _KINDS.values()])
_BLANKS = Batch.of(Event(name, 0) for name in _KINDS).rows
_NULL, _NOBODY = _word_of("null"), np.frombuffer(NO_USER.encode(), np.uint8)
_TABLES = _KEYS, _SLOTS, _IS_TEXT, _RANGES, _TYPES, _NEEDED, _ALLOWED, _BLANKS, _NOBODY


@inline
def _skip_spaces(text: Array, at: int) -> int:
    while text[at] == _SPACE or text[at] == _RETURN:
        at += 1
    return at


@inline
def _end_of_text(text: Array, at: int) -> int:
    """The closing quote, or whatever comes first that plain text cannot hold."""
    while text[at] >= _SPACE and text[at] != _QUOTE and text[at] != _BACKSLASH:
        at += 1
    return at


@inline
def _word(text: Array, start: int, stop: int) -> int:
    word = i64(0)
    for at in range(start, min(stop, start + 8)):
        word |= i64(text[at]) << 8 * (at - start)
    return word if stop - start <= 8 else 0


@inline
def _find(words: Array, word: int) -> int:
    for at in range(len(words)):
        if words[at] == word:
            return at
    return _NOT_PLAIN


@inline
def _digits(text: Array, at: int, number: int) -> tuple[int, int]:
    """Where they end, and the number with them appended."""
    while _ZERO <= text[at] <= _ZERO + 9:
        number, at = number * 10 + i64(text[at]) - _ZERO, at + 1
    return at, number


@inline
def _number(text: Array, start: int) -> tuple[int, float, bool]:
    """Where it ends, its value, and whether it is written as a whole number. It has no sign or exponent."""
    point, whole = _digits(text, start, 0)
    stop, scale = point, 1.0
    if text[point] == _POINT:
        stop, whole = _digits(text, point + 1, whole)
        for _ in range(point + 1, stop):
            scale *= 10
    is_json = point > start and stop != point + 1 and (text[start] != _ZERO or point == start + 1)
    return (stop if is_json and stop - start <= _MOST_DIGITS else _NOT_PLAIN), whole / scale, stop == point


@inline
def _pair(text: Array, at: int) -> int:
    stop, number = _digits(text, at, 0)
    return number if stop == at + 2 else 99


@jitable
def _moment(text: Array, start: int, stop: int) -> int:
    """Epoch milliseconds from RFC 3339, such as 2024-07-21T09:30:00.250+02:00."""
    for at in range(len(_MOMENT)):
        letter = text[min(start + at, stop)]
        if not (_ZERO <= letter <= _ZERO + 9 if _MOMENT[at] == _ZERO else letter == _MOMENT[at]):
            return _NOT_PLAIN
    year, month, day = _digits(text, start, 0)[1], _pair(text, start + 5), _pair(text, start + 8)
    hour, minute, second = _pair(text, start + 11), _pair(text, start + 14), _pair(text, start + 17)
    if not (1970 < year < 2099 and 1 <= month <= 12 and hour < 24 and minute < 60 and second < 60):
        return _NOT_PLAIN
    first, last = _DAYS_BEFORE[month - 1], _DAYS_BEFORE[month]
    if year % 4 == 0:
        first, last = first + (month > 2), last + (month >= 2)
    at, ms = start + len(_MOMENT), 0
    if text[at] == _POINT and _ZERO <= text[at + 1] <= _ZERO + 9:
        end = _digits(text, at + 1, 0)[0]
        for place in range(at + 1, at + 4):
            ms = ms * 10 + (i64(text[place]) - _ZERO if place < end else 0)
        at = end
    if stop - at == 6 and (text[at] == _PLUS or text[at] == _MINUS) and text[at + 3] == _COLON:
        hours, minutes, sign = _pair(text, at + 1), _pair(text, at + 4), -1 if text[at] == _PLUS else 1
        minute, at = minute + sign * (hours * 60 + minutes), stop if hours < 24 and minutes < 60 else at
    if not 0 < day <= last - first or at + (text[at] == _ZULU) != stop:
        return _NOT_PLAIN
    days = (year - 1970) * 365 + (year - 1969) // 4 + first + day - 1
    return days * DAY_MS + ((hour * 60 + minute) * 60 + second) * 1000 + ms


@inline
def _epoch(number: float) -> int:
    if USUAL_SECONDS[0] <= number <= USUAL_SECONDS[1]:
        return i64(number * 1000 + 0.5)
    return i64(number + 0.5) if USUAL_MS[0] <= number < END_MS else _NOT_PLAIN


@inline
def _are_same(text: Array, span: Array, other: Array, start: int, stop: int) -> bool:
    at = 0
    while span[0] + at < span[1] and start + at < stop and text[span[0] + at] == other[start + at]:
        at += 1
    return at == span[1] - span[0] == stop - start


@inline
def _event(text: Array, at: int, now_ms: int, rows: Array, words: Array, floats: Array, to: int, tables: tuple) -> int:
    """Reads the object that opens here into a row. Returns where it ends."""
    keys, slots, is_text, ranges, types, needed, allowed, blanks, nobody = tables
    row, kind, seen = rows[to], _NOT_PLAIN, 0
    for slot in range(words.shape[1]):
        words[to, slot] = 0
    row.time, row.price, separator = now_ms, np.nan, _OPEN
    while text[at] == separator:
        at, separator = _skip_spaces(text, at + 1), _COMMA
        stop = _end_of_text(text, at + 1) if text[at] == _QUOTE else at
        field = _find(keys, _word(text, at + 1, stop)) if text[stop] == _QUOTE else _NOT_PLAIN
        if field == _NOT_PLAIN or seen & 1 << field or text[_skip_spaces(text, stop + 1)] != _COLON:
            return _NOT_PLAIN
        start = _skip_spaces(text, _skip_spaces(text, stop + 1) + 1)
        is_quoted, number, is_whole = text[start] == _QUOTE, -1.0, False
        if is_quoted:
            start, stop = start + 1, _end_of_text(text, start + 1)
            if text[stop] != _QUOTE or not 0 < stop - start <= MAX_TEXT:
                return _NOT_PLAIN
        elif _word(text, start, min(start + 4, len(text))) == _NULL:
            at = _skip_spaces(text, start + 4)
            continue
        else:
            stop, number, is_whole = _number(text, start)
            if stop == _NOT_PLAIN:
                return _NOT_PLAIN
        if field == _TYPE:
            kind = _find(types, _word(text, start, stop))
        elif field == _TIME:
            row.time = _moment(text, start, stop) if is_quoted else _epoch(number)
        elif is_text[field] and (is_quoted or is_whole):
            words[to, slots[field]], words[to, slots[field] + 1] = start, stop
        elif not is_text[field] and not is_quoted and ranges[field, 0] <= number <= ranges[field, 1]:
            floats[to, slots[field]] = number
        else:
            return _NOT_PLAIN
        at, seen = _skip_spaces(text, stop + is_quoted), seen | 1 << field
    if text[at] != _CLOSE or kind == _NOT_PLAIN or seen & ~allowed[kind] or needed[kind] & ~seen:
        return _NOT_PLAIN
    if seen & _TARGET and _are_same(text, row.user, text, row.object[0], row.object[1]):
        return _NOT_PLAIN
    if _are_same(text, row.user, nobody, 0, len(nobody)) or not 0 <= row.time <= now_ms + MAX_AHEAD_MS:
        return _NOT_PLAIN
    row.kind, row.amount = blanks[kind].kind, row.amount if seen & _AMOUNTS else blanks[kind].amount
    return _skip_spaces(text, at + 1)


@kernel
def _scan(
    text: Array, sizes: Array, now_ms: Array, rows: Array, words: Array, floats: Array, counts: Array, tables: tuple
) -> int:
    """Each message is followed by a newline, which ends every loop over letters."""
    start, taken = 0, 0
    for message in range(len(sizes)):
        at, stop, count = start, start + sizes[message], 0
        while start <= at < stop and text[at] == _OPEN and sizes[message] <= _MOST_BYTES:
            at = _event(text, at, now_ms[message], rows, words, floats, taken + count, tables)
            at, count = at + 1 if at != _NOT_PLAIN and text[at] == _NEWLINE else _NOT_PLAIN, count + 1
        counts[message] = count if at >= stop else 0
        start, taken = stop + 1, taken + counts[message]
    return taken


def scan(bodies: Sequence[bytes], now_ms: Array) -> tuple[Batch, Array]:
    """The events of the plain messages, and how many each message gave. `now_ms` has their arrival times."""
    joined, counts = bytearray(b"\n").join([*bodies, b""]), np.zeros(len(bodies), np.int64)
    text, sizes = np.frombuffer(joined, np.uint8), np.fromiter(map(len, bodies), np.int64, len(bodies))
    rows, taken = np.empty(len(joined) // _LEAST_BYTES + 1, ROW), 0
    words = rows.view(np.int32).reshape(len(rows), -1)
    with suppress(UnicodeDecodeError):
        if joined.isascii() or joined.decode():
            taken = _scan(text, sizes, now_ms, rows, words, words.view(np.float32), counts, _TABLES)
    return Batch(rows[:taken], text), counts
