"""The validator by columns.

SQL made from the schema's tables passes the rows that are plainly valid, and these become a batch without a Python
object each. Every other row goes to `parse_event` as JSON, so verdicts and messages have one source.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tiderec.errors import EventError
from tiderec.schema.batch import COLUMNS, DETAILED, ROW, TEXT_FIELDS, Batch
from tiderec.schema.events import SCHEMA, Event, parse_event
from tiderec.schema.fields import MAX_TEXT, MAX_VECTOR, RANGES, shown
from tiderec.schema.kinds import KINDS, Kind
from tiderec.schema.times import END_MS
from tiderec.stream.logs.table import UNDECODED, Column, literal, matches
from tiderec.stream.logs.values import ERRORS, collection
from tiderec.stream.messages import refuse_future
from tiderec.stream.names import UNIT_FIELDS, fields_of, means_now

TEXTS = [field for column in TEXT_FIELDS[:-1] for field in COLUMNS[column]]
NUMBERS = [*RANGES, "total", *UNIT_FIELDS]
UNKNOWN = 255  # in place of a Kind
UNTIMED = -1  # in place of a time, which sorts these rows first

_ASIDES = ("title", "currency")  # of an action, which stands without them
_NAN = "'NaN'::DOUBLE"
_ROUNDED_ID = r"[0-9][.,][0-9]+E\+[0-9]+"


class BadRow(msgspec.Struct, gc=False):
    """A row that is set aside."""

    log: str
    place: str  # such as "line 12"
    reason: str  # a short, stable code
    message: str
    row: Any  # its fields, or its text if it could not be split


@dataclass(frozen=True)
class Typed:
    """A query with `n`, `place`, `fault` and `kind`, and for each field both `raw_FIELD` and, converted, `FIELD_`."""

    sql: str
    fields: dict[str, str]  # with the type of the raw column
    kinds: list[str]  # the types that occur
    decoded: bool
    spreadsheet: bool


def checked_sql(typed: Typed, latest_ms: int, carried: str = "") -> str:
    """The columns of a batch, and `odd`: JSON for the rows that need `parse_event`. `carried` has more columns.

    A row that `means_now` takes its place before the dated rows or, if it is an erasure, after them.
    """
    amount = _column("amount", f"if(kind = {Kind.REFUND}, 0, 1)", typed)
    price = _column("price", _NAN, typed)
    label = _column("label", "''", typed)
    title = _column("detail", "''", typed)
    title = f"if({_fits(title)} AND NOT contains({title}, '{UNDECODED}'), {title}, '')"
    names = ", ".join(f'{_column(name, literal(""), typed)} AS "{name}"' for name in ("id", "user", "object"))
    current = [str(KINDS[kind]) for kind in typed.kinds if means_now(kind)]
    undated = "raw_time IS NULL" if "time" in typed.fields else "true"
    is_now = f"({undated} AND fault IS NULL AND kind IN ({', '.join(current)}))" if current else "false"
    time = f"if({is_now} AND kind = {Kind.ERASE}, {END_MS}, {UNTIMED})"
    time = f"coalesce(time_, {time})" if "time" in typed.fields else time
    returned = f"kind <= {Kind.REFUND} AND quantity_ < 0" if "quantity" in typed.fields else "false"
    plain = " ".join(f"WHEN {KINDS[kind]} THEN {_plainly_valid(kind, typed, latest_ms)}" for kind in typed.kinds)
    return f"""
        SELECT n, place, CAST({time} AS BIGINT) AS time, CAST({is_now} AS UTINYINT) AS means_now, {names},
            CAST(if({returned}, {Kind.REFUND}, kind) AS UTINYINT) AS kind,
            TRY_CAST(if({returned}, -1, 1) * {amount} AS FLOAT) AS amount,
            TRY_CAST(if({returned}, {_NAN}, {price}) AS FLOAT) AS price,
            CAST(if({returned}, 0, {_currency(typed)}) AS USMALLINT) AS currency,
            if({returned}, '', {label}) AS label, if({returned}, '', {title}) AS detail,
            {_vector(typed)} AS vector,
            coalesce(fault, if(CASE kind WHEN {UNKNOWN} THEN false {plain} END, '', {_as_json(typed)})) AS odd {carried}
        FROM ({typed.sql})"""


def _column(name: str, otherwise: str, typed: Typed) -> str:
    """A column of the batch, from whichever field each type keeps there."""
    cases = [
        f"WHEN {KINDS[kind]} THEN coalesce({field}_, {otherwise})"
        for kind in typed.kinds
        for field in COLUMNS[name]
        if field in typed.fields and field in fields_of(kind)
    ]
    return f"CASE kind {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise


def _currency(typed: Typed) -> str:
    """A code of three letters as a number in base 36, or 0."""
    code = f"upper(trim({_column('currency', literal(''), typed)}))"
    number = " + ".join(f"(ascii({code}[{at + 1}]) - 55) * {36 ** (2 - at)}" for at in range(3))
    return f"if({matches(code, '[A-Z]{3}')}, {number}, 0)" if "currency" in typed.fields else "0"


def _vector(typed: Typed) -> str:
    """A valid vector stays an array of numbers. As JSON it would take five times the room, and far longer."""
    if not re.fullmatch(r"(FLOAT|DOUBLE)\[[0-9]*\]", typed.fields.get("vector", "")):
        return "NULL::FLOAT[]"
    numbers = "TRY_CAST(raw_vector AS FLOAT[])"
    is_valid = f"list_count({numbers}) = len(raw_vector) AND list_dot_product({numbers}, {numbers}) < 1e30"
    return f"CASE WHEN kind = {Kind.ITEM} AND len(raw_vector) <= {MAX_VECTOR} AND try({is_valid}) THEN {numbers} END"


def _as_json(typed: Typed) -> str:
    """A row's fields, converted where that was possible, and `mangled`: a field that was spoilt, and how."""
    values = {name: Column(f"raw_{name}", kind).json for name, kind in typed.fields.items()}
    for name in values.keys() & {"type", "price", *(typed.fields if typed.spreadsheet else ())} - {"time"}:
        values[name] = f"coalesce(CAST(to_json({name}_) AS VARCHAR), {values[name]})"
    for name, kind in typed.fields.items():
        if unpacked := collection(name, Column(f"raw_{name}", kind)):
            values[name] = f"coalesce(CAST({unpacked} AS VARCHAR), {values[name]})"
    if "vector" in values:
        values["vector"] = f"if({_vector(typed)} IS NULL, {values['vector']}, NULL)"
    if typed.decoded and "title" in values:
        values["title"] = f"if(contains(raw_title, '{UNDECODED}'), NULL, {values['title']})"
    cases = " ".join(f"WHEN {test} THEN {mark}" for field in typed.fields for test, mark in _mangled(field, typed))
    values["mangled"] = f"CASE {cases} END" if cases else "NULL"
    pairs = ", ',', ".join(f"""'"{name}":', coalesce({value}, 'null')""" for name, value in values.items())
    return f"concat('{{', {pairs}, '}}')"


def _plainly_valid(kind: str, typed: Typed, latest_ms: int) -> str:
    needed, _ = SCHEMA[kind]
    if kind in DETAILED or not set(needed) <= set(typed.fields):
        return "false"
    tests = [f"time_ <= {latest_ms}"] if "time" in typed.fields else ["true"]
    for field in fields_of(kind):
        if field not in typed.fields or field in ("type", "time", "order", "updated", *_ASIDES):
            continue
        if field in RANGES:
            low, high = RANGES[field]
            test = f"{'abs(quantity_)' if field == 'quantity' else f'{field}_'} BETWEEN {low:e} AND {high:e}"
            test += f" AND NOT isnan({field}_)"  # DuckDB may decide a range by Parquet's statistics, which omit NaN
        else:
            test = _fits(f"{field}_")
            test += "".join(f" AND NOT ({mangled})" for mangled, _ in _mangled(field, typed))
        tests.append(test if field in needed else f"(raw_{field} IS NULL OR {test})")
    return " AND ".join([*tests, "user_ <> target_"] if "target" in needed else tests)


def _fits(text: str) -> str:
    return f"if(strlen({text}) > {MAX_TEXT}, length({text}) <= {MAX_TEXT}, {text} <> '')"


def _mangled(field: str, typed: Typed) -> list[tuple[str, str]]:
    """Tests for text that was spoilt on its way into the file, each with SQL for the field and what to say."""
    tests = []
    if typed.decoded and field not in (*NUMBERS, "type", "time"):
        undecoded = f"contains(raw_{field}, '{UNDECODED}')"
        tests.append((undecoded, "has bytes that are not valid text; give the --encoding of the file"))
    if typed.spreadsheet and field in TEXTS:
        rounded = f"contains({field}_, 'E+') AND {matches(f'{field}_', _ROUNDED_ID)}"
        tests.append((rounded, "was rounded by a spreadsheet; export the column as text"))
        tests.append((f"{field}_ IN {ERRORS}", "is the error of a formula"))
    taken = ", ".join(
        str(KINDS[kind]) for kind in SCHEMA if field in fields_of(kind) and (field not in _ASIDES or kind in DETAILED)
    )
    return [(f"{test} AND kind IN ({taken})", literal(json.dumps([field, advice]))) for test, advice in tests]


def to_batch(
    records: pa.RecordBatch,
    times: np.ndarray,
    now_ms: int,
    read_wide: Callable[[int], tuple[bytes, list[float] | None]],
) -> tuple[Batch, dict[int, tuple[str, str, Any]]]:
    """A row for each record of `checked_sql`, and by index the reason, message and fields of the bad ones.

    `times` has when each record takes place, or UNTIMED if it lacks a time that it should have. `read_wide`
    gives the JSON and the vector of a record whose bulk has been kept apart.
    """
    rows = np.zeros(len(records), ROW)
    for name, dtype in (("kind", "u1"), ("amount", "f4"), ("price", "f4"), ("currency", "u2")):
        rows[name] = numbers(records[name], dtype)
    rows["time"] = times
    buffers = []
    size = 0
    for name in TEXT_FIELDS:
        offsets, text = strings(records[name])
        rows[name][:, 0] = offsets[:-1] + size
        rows[name][:, 1] = offsets[1:] + size
        buffers.append(text)
        size += len(text)

    offsets, text = strings(records["odd"])
    events = {}
    faults = dict[int, tuple[str, str, Any]]()
    is_wide = numbers(records["wide_row"], "i8") >= 0
    for index in np.flatnonzero(is_wide | (np.diff(offsets) > 0)).tolist():
        written, vector = read_wide(index) if is_wide[index] else (text.data[offsets[index] : offsets[index + 1]], None)
        fields: dict[str, Any] = {}
        try:
            fields = _loads(written)
            events[index] = refuse_future(_event(fields, int(times[index])), now_ms)
            if vector is not None:
                events[index].vector = vector
        except EventError as error:
            faults[index] = error.reason, str(error), fields.get("row", fields)
    odd = Batch.of(events.values())
    for name in TEXT_FIELDS:
        odd.rows[name] += size
    rows[list(events)] = odd.rows
    return Batch(rows, np.concatenate([*buffers, odd.text])), faults


def _loads(data: bytes | memoryview) -> Any:
    try:
        return json.loads(str(data, "utf-8"))  # unlike msgspec, this reads the NaN and Infinity that DuckDB writes
    except (RecursionError, ValueError):
        raise EventError("a value is nested too deeply, or is too long a number", "bad_json") from None


def _event(fields: dict[str, Any], time_ms: int) -> Event:
    if "reason" in fields:
        raise EventError(fields["message"], fields["reason"])
    if mangled := fields.pop("mangled"):
        raise EventError(f"{mangled[0]} {shown(fields[mangled[0]])} {mangled[1]}", "bad_text")
    if time_ms != UNTIMED:
        return parse_event(fields | {"time": None}, time_ms)
    parse_event(fields)
    raise EventError(f"time {shown(fields['time'])} is not written like the rest; see --time-format", "bad_time")


# Arrow's own conversions import pandas.


def numbers(array: pa.Array, dtype: str) -> np.ndarray:
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def strings(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = array.buffers()
    offsets = np.frombuffer(offsets, "i4", array.offset + len(array) + 1)[array.offset :]
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
