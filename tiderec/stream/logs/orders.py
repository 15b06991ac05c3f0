"""SQL for what a shop's rows say beside our own fields: which to skip, what is left of a line, and its order.

`stream.messages` reads live messages by the same rules.
"""

from duckdb import DuckDBPyConnection as Connection

from tiderec.schema.kinds import Kind
from tiderec.stream.layouts import Layout
from tiderec.stream.logs import times, values
from tiderec.stream.logs.table import Column, literal, matches, tally
from tiderec.stream.logs.types import usual_words
from tiderec.stream.names import DELETIONS, NOT_SET, SKIP, UPDATE, has_changing_lines, is_void

_ROWS_AT_ONCE = 100_000  # whose lines are gathered together, since DuckDB cannot move those lists to disk
_TOTALS = "(?i)(grand |sub-?)?totals?:?|sum|summe|gesamt"


class Lines:
    """SQL expressions for the lines of orders, over the view `cells`."""

    def __init__(self, kind: str, columns: dict[str, Column], layout: Layout, decimal: str, is_whole: bool) -> None:
        """`kind` is SQL for a row's type. `is_whole` says that each order comes with all its lines."""
        self._kind = kind
        self._columns = columns
        self._layout = layout
        self._decimal = decimal
        self._is_whole = is_whole
        self._ordered = self._number("quantity", "1")
        taken_back = f"{self._number('cancelled_units', '0')} - {self._number('refunded_units', '0')}"
        self._left = self._number("units_left", f"{self._ordered} - {taken_back}")
        self._is_line = f"{kind} = 'purchase' AND {self._ordered} {'>=' if is_whole else '>'} 0"
        has_keys = not columns.keys().isdisjoint(("id", "order", "line"))
        self.are_versions = "time" in columns and (is_whole or (has_keys and has_changing_lines(columns)))
        self.visitor = f"if({self._text('visitor')} <> {self._text('user')}, {self._text('visitor')}, NULL)"

    def _number(self, field: str, otherwise: str) -> str:
        column = self._columns.get(field)
        return f"coalesce({values.number(column, self._decimal)}, {otherwise})" if column else otherwise

    def _text(self, field: str) -> str:
        return self._columns[field].text if field in self._columns else "NULL::VARCHAR"

    def _first_that_holds(self, cases: list[tuple[str, str, str]]) -> str:
        """Returns SQL for the first case that holds. Each case has the field that it needs, a test and a result."""
        whens = [f"WHEN {test} THEN {result}" for field, test, result in cases if field in self._columns]
        return f"CASE {' '.join(whens)} END" if whens else "NULL::VARCHAR"

    def skipped(self) -> str:
        """Why a row is no event, in a word or two. It is NULL for the others."""
        change = f"{self._is_line} AND {self._text('change')}"
        key = f"coalesce({', '.join(map(self._text, ('id', 'order', 'line')))})" if self.are_versions else "NULL"
        is_total = f"{self._text('title')} IS NULL AND {matches(self._text('item'), _TOTALS)}"
        cases = [
            ("type", f"{self._kind} = '{SKIP}'", self._text("type")),
            ("parent", f"{self._is_line} AND {self._text('parent')} NOT IN {NOT_SET}", "'part of another line'"),
            ("change", f"{change} IN {DELETIONS}", "'deleted'"),
            ("change", f"{change} = '{UPDATE}' AND {key} IS NULL", "'updated'"),
            ("item", f"{self._kind} = 'item' AND {is_total}", "'total'"),
        ]
        return self._first_that_holds(cases)

    def void(self, db: Connection) -> str:
        """Why a line of an order is no purchase. It is NULL for the others."""
        words = usual_words(db, "cells", self._columns["status"]) if "status" in self._columns else []
        voids = ", ".join(literal(word) for word in words if is_void(word, self._layout))
        may_be_none = self._is_whole or self._columns.keys() & {"units_left", "cancelled_units", "refunded_units"}
        cases = [
            ("test", f"{self._text('test')} NOT IN {NOT_SET}", "'test'"),
            ("cancelled", f"{self._text('cancelled')} NOT IN {NOT_SET}", "'cancelled'"),
            ("status", f"{self._text('status')} IN ({voids or 'NULL'})", f"lower({self._text('status')})"),
            ("quantity", f"{bool(may_be_none)} AND {self._left} <= 0", "'cancelled'"),
        ]
        return self._first_that_holds([(field, f"{test} AND {self._is_line}", why) for field, test, why in cases])

    def as_paid(self, converted: dict[str, str]) -> dict[str, str]:
        """The same conversions, but for the units that were kept and the price that was paid for each."""
        converted = dict(converted)
        units = f"coalesce(nullif({self._ordered}, 0), 1)"
        if "total" in converted:
            converted["price"] = f"{converted.pop('total')} / {units}"
        if "price" in converted and "discount" in converted:
            price = converted["price"]
            converted["price"] = f"{price} - least({self._number('discount', '0')} / {units}, greatest({price}, 0))"
        if "quantity" in converted and (self._is_whole or has_changing_lines(converted)):
            is_changed = f"{self._is_line} AND ({self._left} <> {self._ordered} OR {self._left} = 0)"
            converted["quantity"] = f"if({is_changed}, if({self._left} > 0, {self._left}, 1), {converted['quantity']})"
        return converted

    def carried(self, why: str, has_lists: bool, latest_ms: int) -> str:
        """The columns that `regroup` needs. A cancellation dates a version that has no other date."""
        dates = [times.plain_ms(self._columns[field]) for field in ("updated", "cancelled") if field in self._columns]
        updated = f"coalesce({', '.join([*dates, 'NULL::BIGINT'])})"
        is_one_row = not self._is_whole and self._columns.keys() & {"id", "line", "change"}
        carried = {
            "key": self._key() if self.are_versions else "NULL::VARCHAR",
            "version": "place" if has_lists or is_one_row else self._text("status"),
            "updated": f"if({updated} BETWEEN {times.EARLIEST_MS} AND {latest_ms}, {updated}, NULL)",
            "who": "user_" if "user" in self._columns else "NULL::VARCHAR",
            "visitor": self.visitor,
            "code": "upper(trim(currency_))" if "currency" in self._columns else "NULL::VARCHAR",
            "is_void": f"{why} IS NOT NULL",
            "is_call": f"{self._text('type')} IN ('identify', 'alias')",
            "is_dated": f"coalesce(time_ <= {latest_ms}, false)" if "time" in self._columns else "false",
        }
        return "".join(f", {sql} AS {name}" for name, sql in carried.items())

    def _key(self) -> str:
        """What names a row's order or, where each line stands alone, the line."""
        order = self._text("order")
        line = self._text("line")
        if self._is_whole:
            is_whole_refund = f"{self._kind} = 'refund' AND {self._text('item')} IS NULL AND within = ''"
            own_id = "NULL" if self._layout.only else f"regexp_replace({self._text('id')}, '#[0-9.]+$', '')"
            return f"if({self._is_line} OR {is_whole_refund}, coalesce({order}, {own_id}), NULL)"
        parts = [order, f"coalesce({line}, {self._text('item')})"]
        if "change" not in self._columns:  # a till may use its numbers again
            parts += [self._text("user"), "time_"]
        key = f"if(coalesce({order}, {line}) IS NULL, NULL, concat_ws('/', {', '.join(parts)}))"
        return f"if({self._is_line}, coalesce({self._text('id')}, {key}), NULL)"


def regroup(db: Connection, name: str) -> None:
    """In a table of checked rows, makes one `order_version` of each order's lines, and merges of calls with two ids.

    Such a call repeats no merge that the visitor's call before it has given.
    """
    blanks = """0::UTINYINT AS means_now, '' AS id, '' AS object, '' AS label, 1::FLOAT AS amount,
        'NaN'::FLOAT AS price"""
    line = """json_object('item', object, 'quantity', if(is_void, 0, amount::VARCHAR::DOUBLE), 'id', nullif(id, ''),
        'price', if(isnan(price), NULL, price::VARCHAR::DOUBLE), 'category', nullif(label, ''),
        'title', nullif(detail, ''))"""
    version = f"""json_object('type', 'order_version', 'time', min(time), 'user', who, 'order', key,
        'updated', max(updated), 'currency', any_value(code) FILTER (currency > 0),
        'lines', coalesce(list({line} ORDER BY n) FILTER (kind = {Kind.PURCHASE}), []))"""
    is_line = f"key IS NOT NULL AND (odd = '' OR kind = {Kind.REFUND} AND who IS NOT NULL AND is_dated)"
    merge = "json_object('type', 'merge', 'user', visitor, 'target', who, 'time', NULL, 'mangled', NULL)"
    db.execute(f"""CREATE TABLE regrouped AS
        SELECT * EXCLUDE (key, version, updated, who, visitor, code, is_void, is_call, is_dated)
        FROM {name} WHERE NOT ({is_line}) AND NOT is_void
        UNION ALL BY NAME
        SELECT n, place, time, {blanks}, '' AS "user", 0::USMALLINT AS currency,
            {Kind.MERGE}::UTINYINT AS kind, '' AS detail, {merge}::VARCHAR AS odd
        FROM {name} WHERE visitor IS NOT NULL AND is_dated
        QUALIFY is_call OR who IS DISTINCT FROM lag(who) OVER (PARTITION BY visitor ORDER BY time, n)""")
    parts = 1 + tally(db, name, is_line)[0] // _ROWS_AT_ONCE
    for part in range(parts):
        db.execute(f"""INSERT INTO regrouped BY NAME
            SELECT min(n) AS n, min(place) AS place, min(time) AS time, {blanks}, who AS "user",
                max(currency) AS currency, {Kind.ORDER_VERSION} AS kind, {version} AS detail, '' AS odd
            FROM {name} WHERE hash(key) % {parts} = {part} AND {is_line} GROUP BY key, version, who""")
    in_order = f"FROM regrouped ORDER BY n, kind <> {Kind.MERGE}"
    db.execute(f"CREATE OR REPLACE TABLE {name} AS SELECT * REPLACE (row_number() OVER () AS n) FROM ({in_order})")
    db.execute("DROP TABLE regrouped")
