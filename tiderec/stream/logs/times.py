"""SQL that turns a column of times into epoch milliseconds. How they are written is decided for the whole column."""

import re
from itertools import starmap
from zoneinfo import available_timezones

from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.events import DAY_MS
from tiderec.schema.settings import Input
from tiderec.schema.times import COMPACT, DOUBTFUL, EPOCH_UNITS, USUAL_SECONDS
from tiderec.stream.logs import values
from tiderec.stream.logs.table import CELL, Column, example, flag, literal, matches, tally

EARLIEST_MS = 400 * DAY_MS  # a smaller number is not taken for a time, unless it has to be one
_ORDERS = {"day-first": r"\3-\2-\1", "month-first": r"\3-\1-\2"}
_YEAR_LAST = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}),?"
_YEAR_FIRST = r"^([0-9]{4})[/.]([0-9]{1,2})[/.]([0-9]{1,2})"
_OF_DAY = r"^[0-9]{1,2}:|^[0-9]{1,6}([.,][0-9]+)*$"  # 16:31, and also 1631, which must not pass for an epoch time
_CLEAR_ZONES = " (UTC|GMT|[EMPHJ]ST|[CEW]ET)$"  # other letters stand for several zones: DuckDB takes BST for Bangladesh
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H%M", " %H%M%S", " %H.%M")
_SHORT_YEARS = [
    mark.join(parts) for mark in "/-. " for parts in (("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%y", "%m", "%d"))
]
_OTHER_DAYS = (
    *_SHORT_YEARS,
    "%d-%b-%y",
    "%d %b %y",
    "%Y-%m-%d",
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%a %b %d %Y",
    "%Y-%m",
)
_WORDY = [
    day + clock
    for day in ("%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %z")
]


def zone_named(name: str) -> str:
    """An IANA name or an offset, as DuckDB reads it rightly."""
    if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(0?[0-9]|1[0-4])(?::?([0-5][0-9]))?", name, re.IGNORECASE):
        return f"GMT{offset[1]}{offset[2].zfill(2)}:{offset[3] or '00'}"
    if name == "UTC" or name.casefold() in {zone.casefold() for zone in available_timezones()}:
        return name
    raise LogError(
        f"there is no --timezone {name!r}; give an IANA name such as Europe/London, or an offset such as +05:30"
    )


def time_ms(db: Connection, table: str, column: Column, options: Input, header: str) -> tuple[str, str | None]:
    """The SQL, and the format if it had to be worked out. The connection's time zone serves for times without one."""
    if column.type == "DATE" or column.type.startswith("TIMESTAMP"):
        naive = options.timezone == "UTC" or column.type.endswith("ZONE")
        return _floor_ms(column.sql if naive else f"TRY_CAST({column.sql} AS TIMESTAMPTZ)"), None
    if options.time_format:
        return _in_format(column, options.time_format), None
    chosen = _numeric_format(db, table, column, header) or (
        None if column.is_number else _order(db, table, column.text)
    )
    if chosen:
        return _in_format(column, chosen), chosen
    if column.is_number:
        return _epoch(column), None
    return f"coalesce({_iso(column.text)}, {_epoch(column)}, {_loose(column.text)})", None


def plain_ms(column: Column) -> str:
    """SQL for the times that need no decision about the whole column."""
    return f"coalesce({_iso(column.text)}, {_parsed(column.text, literal(COMPACT[8]))}, {_epoch(column)})"


def refuse_unread(db: Connection, table: str, column: Column) -> None:
    """Raises if no time in a column can be read, since the fault is then in the format and not in a row."""
    sample = f"(SELECT DISTINCT {column.text} AS text FROM {table} WHERE text IS NOT NULL LIMIT 2000)"
    if not (texts := [text for (text,) in db.execute(f"FROM {sample}").fetchall()]):
        return
    patterns = [day + clock for day in _OTHER_DAYS for clock in _CLOCKS]
    tests = (f"year(try_strptime(text, '{pattern}')) BETWEEN 1970 AND year(now())" for pattern in patterns)
    fitting = [one for one, count in zip(patterns, tally(db, sample, *tests), strict=True) if count > 0.9 * len(texts)]
    advice = " or ".join(flag("--time-format", pattern) for pattern in fitting) or (
        "--time-format with a pattern of %Y, %m, %d, %H, %M and %S. Write a zone such as BST into the pattern as it "
        "stands, and name it with --timezone"
    )
    first = example(db, table, column.text, f"{column.sql} IS NOT NULL")
    raise LogError(f"cannot read its times, such as {first}, as times from 1970 to 2099; give {advice}")


def dated(time: Column, date: Column) -> Column:
    """Joins a column of dates to one of times of day, as some tills write them."""
    of_day = f"regexp_matches({time.text}, {literal(_OF_DAY)})"
    day = f"regexp_replace({date.text}, '[ T]0?0:00(:00)?$', '')"
    sql = f"CASE WHEN {of_day} THEN {day} || ' ' || {time.text} ELSE coalesce({time.text}, {date.text}) END"
    return Column(sql, CELL if time.type == CELL else "VARCHAR")


def of_epoch_days(column: Column) -> Column:
    """A database's change stream writes a date as the days since 1970."""
    day = f"strftime(DATE '1970-01-01' + TRY_CAST({column.text} AS USMALLINT)::INTEGER, '%Y-%m-%d')"
    return Column(f"if({matches(column.text, '[0-9]{1,5}')}, {day}, {column.text})", "VARCHAR")


def _in_format(column: Column, name: str) -> str:
    if name == "epoch":
        return _epoch(column)
    if name == "excel":  # days since 30 December 1899
        seconds = f"TRY_CAST(round(({values.number(column)} - 25569) * {DAY_MS // 1000}) AS INTEGER)"
        return _floor_ms(f"CAST(make_timestamp({seconds} * 1000000::BIGINT) AS TIMESTAMPTZ)")
    if name in _ORDERS:
        return _loose(f"regexp_replace({column.text}, {literal(_YEAR_LAST)}, {literal(_ORDERS[name])})")
    if "%" not in name:
        raise LogError(
            f"--time-format takes day-first, month-first, epoch, excel or a pattern like %d/%m/%Y, not {name!r}"
        )
    return _parsed(column.text, literal(name))


def _floor_ms(moment: str) -> str:
    return f"try(CAST(floor(epoch_us({moment}) / 1000) AS BIGINT))"


def _plainly(column: Column) -> Column:
    """Treats cells as plain text, so that numbers count only without separators or currency signs."""
    return Column(column.sql, "VARCHAR") if column.type == CELL else column


def _epoch(column: Column) -> str:
    number = values.number(_plainly(column))
    units = " ".join(f"WHEN {number} < {below:e} THEN {number} * {ms:e} + {half:e}" for below, ms, half in EPOCH_UNITS)
    return f"CASE WHEN {number} >= 0 THEN TRY_CAST(floor(CASE {units} END) AS BIGINT) END"


def _iso(text: str) -> str:
    """Returns SQL that reads an ISO time.

    DuckDB drops the minutes of UTC+05:30, unless it is written as a bare offset.
    """
    unclear = f"regexp_matches({text}, ' [A-Za-z]+$') AND NOT regexp_matches(upper({text}), '{_CLEAR_ZONES}')"
    bare = f"regexp_replace({text}, ' (?:UTC|GMT)([+-])([0-9]:)', ' UTC\\10\\2', 'i')"
    bare = f"regexp_replace({bare}, ' (?:UTC|GMT)([+-][0-9]{{2}})', '\\1', 'i')"
    zoned = f"CASE WHEN NOT regexp_matches({text}, ' [A-Za-z]') THEN {text} WHEN NOT ({unclear}) THEN {bare} END"
    return f"CASE WHEN {text}[5] = '-' THEN {_floor_ms(f'TRY_CAST({zoned} AS TIMESTAMPTZ)')} END"


def _parsed(text: str, patterns: str) -> str:
    return _floor_ms(f"CAST(try_strptime({text}, {patterns}) AS TIMESTAMPTZ)")


def _loose(text: str) -> str:
    """The year first with any separator, month names, and twelve-hour clocks."""
    dashed = f"upper(regexp_replace({text}, {literal(_YEAR_FIRST)}, '\\1-\\2-\\3'))"
    zoned, local = ([literal(f) for f in _WORDY if ("%z" in f) == wanted] for wanted in (True, False))
    worded = ", ".join(_parsed(dashed, f"[{', '.join(patterns)}]") for patterns in (local, zoned))
    return f"coalesce({_iso(dashed)}, CASE WHEN regexp_matches({text}, '[0-9]{{4}}') THEN coalesce({worded}) END)"


def _numeric_format(db: Connection, table: str, column: Column, header: str) -> str | None:
    """Numbers that would all be unlikely moments if they were epoch times may well be dates."""
    number = values.number(_plainly(column))
    [(numbers, low, high)] = db.execute(
        f"SELECT count(n), min(n), max(n) FROM (SELECT {number} AS n FROM {table})"
    ).fetchall()
    if not numbers or USUAL_SECONDS[0] <= low <= high <= USUAL_SECONDS[1]:
        return None
    if high < 32874 and re.search("date|day", header, re.IGNORECASE):
        raise LogError(
            f"its column {header!r} holds small numbers, such as {example(db, table, column.text, f'{number} >= 0')}, "
            "which are not dates; give --column time= to do without times, or work them out with --sql"
        )
    if column.type == CELL and 32874 <= low <= high <= 73050:  # 1990 to 2099
        raise LogError(
            f"the time {example(db, table, column.text, f'{number} > 0')} may be a spreadsheet's day number or epoch "
            "seconds; give --time-format excel or --time-format epoch"
        )

    def fits(digits: int, pattern: str) -> str:
        year = f"year(try_strptime({column.text}, '{pattern}'))"
        return f"CASE WHEN strlen({column.text}) = {digits} THEN {year} BETWEEN 1970 AND 2099 END"

    for pattern, count in zip(COMPACT.values(), tally(db, table, *starmap(fits, COMPACT.items())), strict=True):
        if count > 0.9 * numbers:
            return pattern
    doubtful = [(digits, pattern) for digits, patterns in DOUBTFUL.items() for pattern in patterns]
    counts = tally(db, table, *starmap(fits, doubtful))
    if fitting := [pattern for (_, pattern), count in zip(doubtful, counts, strict=True) if count == numbers]:
        raise LogError(
            f"the time {example(db, table, column.text, f'{number} > 0')} may be a date or epoch seconds; give "
            + " or ".join(f"--time-format {pattern}" for pattern in (*fitting, "epoch"))
        )
    return None


def _order(db: Connection, table: str, text: str) -> str | None:
    """Day first or month first, if the column has dates that end in the year."""
    dated = f"regexp_matches({text}, {literal(_YEAR_LAST)})"
    if not tally(db, table, dated)[0]:
        return None
    first, second = (f"TRY_CAST(regexp_extract({text}, {literal(_YEAR_LAST)}, {group}) AS INTEGER)" for group in (1, 2))
    doubtful = f"{first} <= 12 AND {second} <= 12 AND {first} <> {second}"
    day = f"{first} BETWEEN 13 AND 31 AND {second} <= 12"
    month = f"{second} BETWEEN 13 AND 31 AND {first} <= 12"
    days, months, either = tally(db, table, day, month, doubtful)
    # A stray row in the other order is a bad row. More than that is a mixed column.
    if either and min(days, months) * 20 >= max(days, months):
        raise LogError(
            f"the date {example(db, table, text, doubtful)} may have the day or the month first, and the other dates "
            "do not settle it; give --time-format day-first or --time-format month-first"
        )
    return "day-first" if days > months else "month-first"
