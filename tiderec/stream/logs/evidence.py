"""What a table's values say about its columns, where the headers leave doubt."""

from collections.abc import Iterable
from itertools import combinations

from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.events import DAY_MS
from tiderec.schema.fields import shown
from tiderec.stream.layouts import plain
from tiderec.stream.logs import times, values
from tiderec.stream.logs.nested import opened
from tiderec.stream.logs.table import Column, Table, flag, tally
from tiderec.stream.names import BROWSING

_SAMPLE_ROWS = 20_000
_LINE_KEYS = ("item", "itemid", "itemno")  # many shops number an order's lines so
_ITEM_CODES = ("productid", "sku", "stockcode", "productcode", "itemcode", "articleid", "asin", "isbn", "upc", "ean")
_ITEM_NAMES = ("product", "productname", "itemname")
_DATE = r"^\s*([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]|[0-9]{1,2}[-/. ]([0-9]{1,2}|[A-Za-z]{3,9})[-/. ][0-9]{2})"


class Sample:
    """The first rows of some columns."""

    def __init__(self, db: Connection, table: Table, headers: Iterable[str]) -> None:
        headers = list(dict.fromkeys(headers))
        table = opened(table, headers)
        self._db = db
        self.columns = {header: Column(f"s{at}", table.columns[header].type) for at, header in enumerate(headers)}
        cells = "".join(f", {table.columns[header].sql} AS s{at}" for at, header in enumerate(headers))
        rows = f"SELECT place {cells} FROM ({table.sql}) WHERE fault IS NULL LIMIT {_SAMPLE_ROWS}"
        db.execute(f"CREATE OR REPLACE TABLE sample AS {rows}")

    def count(self, *conditions: str) -> tuple[int, ...]:
        return tally(self._db, "sample", *conditions)

    def distinct(self, *headers: str, where: str = "true") -> int:
        cells = ", ".join(self.columns[header].text for header in headers)
        return tally(self._db, f"(SELECT DISTINCT {cells} FROM sample WHERE {where})", "true")[0]

    def has(self, header: str) -> str:
        return f"{self.columns[header].text} <> ''"

    def mostly(self, header: str, condition: str) -> bool:
        meeting, filled = self.count(condition, self.has(header))
        return meeting > 0.9 * filled

    def is_unique(self, header: str) -> bool:
        return self.distinct(header, where=self.has(header)) == self.count(self.has(header))[0]

    def holds_dates(self, header: str) -> bool:
        return self.mostly(header, f"regexp_matches({self.columns[header].text}, '{_DATE}')")

    def holds_browsing(self, header: str) -> bool:
        """Whether a good part of its values are names for views or carts."""
        word = f"lower(translate({self.columns[header].text}, ' _-', ''))"
        browsing, rows = self.count(f"{word} IN {BROWSING}", "true")
        return browsing * 5 > rows

    def holds_numbers(self, header: str, low: float = -1e18, high: float = 1e19) -> bool:
        return self.mostly(header, f"{values.number(self.columns[header])} BETWEEN {low:e} AND {high:e}")


def without_empty(db: Connection, table: Table, usual: dict[str, list[list[str]]]) -> dict[str, list[list[str]]]:
    """The headers that fit each field, less those of columns with no value at all, where another could stand in."""
    usual = dict(usual)
    for fields in [
        ("time", "date"),
        ("price", "total"),
        ("item", "target", "value", "tag", "query", "count"),
        *zip(usual),
    ]:
        headers = [header for field in fields for rank in usual.get(field, ()) for header in rank]
        if len(headers) > 1 and (filled := {header for header in headers if _has_values(db, table, header)}):
            for field in usual.keys() & fields:
                ranks = ([header for header in rank if header in filled] for rank in usual.pop(field))
                usual |= {field: kept} if (kept := [*filter(None, ranks)]) else {}
    return usual


def _has_values(db: Connection, table: Table, header: str) -> bool:
    table = opened(table, [header])
    text = table.columns[header].text
    is_value = f"{text} <> '' AND {text} NOT IN {values.NO_VALUE} AND {text} NOT IN {values.NAN}"
    return bool(db.execute(f"SELECT 1 FROM ({table.sql}) WHERE {is_value} LIMIT 1").fetchall())


def choose(db: Connection, table: Table, field: str, ranks: list[list[str]], is_catalogue: bool) -> str:
    """The header that is plainly the field's. Refuses if two are as good, and tell different stories."""
    others = [header for rank in ranks[1:] for header in rank]
    may_number_lines = field == "item" and plain(ranks[0][0]) in _LINE_KEYS and not is_catalogue
    if len(ranks[0]) == 1 and not (may_number_lines and others):
        return ranks[0][0]
    sample = Sample(db, table, ranks[0] + others)
    rivals = [header for header in ranks[0] if sample.count(sample.has(header))[0]] or ranks[0][:1]
    if may_number_lines and plain(key := rivals[0]) in _LINE_KEYS and sample.is_unique(key):
        repeating = [header for header in rivals[1:] + others if not sample.is_unique(header)]
        if repeating and plain(repeating[0]) in _ITEM_CODES:
            rivals = [header for header in rivals if header in repeating] or repeating[:1]
        elif repeating or len(rivals) > 1:
            raise doubt(field, (repeating or rivals[1:])[0], key)
    elif may_number_lines and plain(key) in _LINE_KEYS:
        # A line's number within its order goes with many products, and an id goes with one.
        for other in rivals[1:] + [header for header in others if plain(header) in _ITEM_CODES + _ITEM_NAMES]:
            both = f"{sample.has(key)} AND {sample.has(other)}"
            if sample.distinct(key, other, where=both) > 1.3 * sample.distinct(key, where=both):
                raise doubt(field, other, key)
    for one, other in combinations(rivals, 2):
        if _differ(sample, field, one, other):
            raise doubt(field, one, other)
    return rivals[0]


def _differ(sample: Sample, field: str, one: str, other: str) -> bool:
    both = f"{sample.has(one)} AND {sample.has(other)}"
    if field in ("user", "item", "target"):  # two codes for the same things are as good as each other
        sizes = {sample.distinct(*headers, where=both) for headers in ([one], [other], [one, other])}
        return max(sizes) > 1.02 * min(sizes) or not sample.count(both)[0]
    first = sample.columns[one]
    second = sample.columns[other]
    return bool(
        sample.count(f"coalesce({values.number(first)} <> {values.number(second)}, {first.text} <> {second.text})")[0]
    )


def choose_time(db: Connection, table: Table, clocks: list[str], dates: list[str]) -> dict[str, str]:
    """Chooses the column of times.

    A timestamp wins over a date and over a time of day, so long as they all tell of the same day.
    """
    if len(clocks + dates) == 1:
        return {"time": (clocks + dates)[0]}
    sample = Sample(db, table, clocks + dates)
    moments = {header: times.plain_ms(sample.columns[header]) for header in clocks + dates}
    stamps = [header for header, moment in moments.items() if sample.mostly(header, f"{moment} > {times.EARLIEST_MS}")]
    written = [header for header in moments if header not in stamps and sample.holds_dates(header)]
    for one, other in (*combinations(stamps, 2), *combinations(written, 2)):
        day, other_day = (f"regexp_extract({sample.columns[header].text}, '{_DATE}[0-9]*')" for header in (one, other))
        apart = f"abs({moments[one]} - {moments[other]}) > {2 * DAY_MS}" if one in stamps else f"{day} <> {other_day}"
        differing, rows = sample.count(apart, "true")
        if differing * 10 > rows:
            raise doubt("time", one, other)
    exact = [header for header in stamps if sample.count(f"{moments[header]} % {DAY_MS} <> 0")[0]]
    exact += [header for header in written if sample.mostly(header, f"contains({sample.columns[header].text}, ':')")]
    of_day = [header for header in clocks if header not in stamps + written]
    if of_day and dates and not set(exact) & set(clocks):
        return {"time": of_day[0], "date": dates[0]}
    chosen = {"time": best[0]} if (best := exact + stamps + clocks + dates) else {}
    is_typed = best and sample.columns[best[0]].type.startswith(("DATE", "TIMESTAMP"))
    return chosen | ({"date": dates[0]} if dates and best[0] in clocks and not is_typed else {})


def is_order_total(db: Connection, table: Table, headers: dict[str, str]) -> bool:
    """Whether the `total` is written once for a basket of several items, or the same on each of its lines."""
    sample = Sample(db, table, [headers[field] for field in ("user", "time", "item", "total")])
    user, time, item, total = (sample.columns[headers[field]].text for field in ("user", "time", "item", "total"))
    baskets = f"""(SELECT count(DISTINCT {total}) AS totals FROM sample WHERE {user} <> ''
        GROUP BY {user}, {time} HAVING count(DISTINCT {item}) > 1)"""
    single, several = tally(db, baskets, "totals = 1", "totals > 1")
    return single > several


def doubt(field: str, one: str, other: str) -> LogError:
    return LogError(
        f"the {field} may be in {shown(one)} or in {shown(other)}, and they do not agree; "
        f"give {flag('--column', f'{field}={one}')} or {flag('--column', f'{field}={other}')}"
    )
