"""Times as events write them. The reader's SQL goes by the same tables."""

from datetime import UTC, date, datetime, timedelta
from math import floor, inf
from typing import Any

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
END_MS = 4_102_444_800_000  # times run from 1970 up to 2100

EPOCH_UNITS = ((1e11, 1e3, 0.5), (1e14, 1.0, 0.5), (1e17, 1e-3, 5e-4), (1e20, 1e-6, 5e-4))
"""Seconds to nanoseconds: the number that each is below, its milliseconds, and what is added before rounding down."""

COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by number of digits
DOUBTFUL = {6: ("%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"), 8: ("%d%m%Y", "%m%d%Y")}
USUAL_SECONDS = (10**8, 1_970_000_000)  # 1973 to 2032, where no pattern above could fit
USUAL_MS = (10**12, 10**13)

_MILLISECOND = timedelta(milliseconds=1)


def of_moment(moment: date) -> int:
    """Returns a date or a datetime as epoch milliseconds. No zone means UTC."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // _MILLISECOND


def of_number(number: Any) -> int:
    """An epoch time, or a date in digits. Raises `ValueError` for digits that may be either."""
    if USUAL_MS[0] <= number < USUAL_MS[1]:
        return floor(number + 0.5)
    if USUAL_SECONDS[0] <= number <= USUAL_SECONDS[1]:
        return floor(number * 1000 + 0.5)
    if number % 1 == 0 and 0 < number < 1e14:
        digits = str(int(number))
        if moment := _dated(digits, COMPACT.get(len(digits), "")):
            return of_moment(moment)
        if any(_dated(digits, pattern) for pattern in DOUBTFUL.get(len(digits), ())):
            raise ValueError(digits)
    scale, half = next((unit[1:] for unit in EPOCH_UNITS if number < unit[0]), (inf, 0))
    return floor(number * scale + half) if number >= 0 else -1


def _dated(digits: str, pattern: str) -> datetime | None:
    try:
        moment = datetime.strptime(digits, pattern)
    except ValueError:
        return None
    return moment if 1970 <= moment.year < 2100 else None
