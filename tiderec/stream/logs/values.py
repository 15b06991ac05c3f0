"""SQL that turns a column's cells into ids, numbers or lists. A cell that it cannot convert becomes NULL."""

from collections.abc import Iterable
from typing import get_args, get_origin, get_type_hints

from duckdb import DuckDBPyConnection as Connection

from tiderec.errors import LogError
from tiderec.schema.events import Event
from tiderec.schema.fields import NUMBER
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Input
from tiderec.stream.logs.table import CELL, JSON, Column, example, literal, matches, tally

NO_VALUE = "('NULL', 'null', '\\N', 'NA', 'N/A', 'n/a', '#N/A', 'None')"
NO_ID = "('NULL', '\\N', '#N/A')"  # as databases and spreadsheets write it
ERRORS = "('#DIV/0!', '#REF!', '#VALUE!', '#NAME?', '#NUM!', '#NULL!', '#ERROR!')"
NAN = "('NaN', 'nan')"
_PADDED_ID = r"(0|[1-9][0-9]*)[.,]0{1,2}"
_SIGNS = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
_CURRENCY = "".join(_SIGNS) + " \u00a0\u202f"
_SHAPES = {
    name: {get_origin(one) or one: one for one in get_args(hint)} for name, hint in get_type_hints(Event).items()
}


def text(column: Column) -> str:
    cell = column.sql
    if column.type == JSON:
        return f"CASE WHEN starts_with({cell}, '\"') OR {matches(cell, '-?[1-9][0-9]{0,30}|0')} THEN {column.text} END"
    if column.is_whole or column.type in (CELL, "VARCHAR", "UUID") or column.type.startswith("ENUM"):
        return column.text
    if column.is_number:
        exact = {"FLOAT": f"abs({cell}) < {2**24}", "DOUBLE": f"abs({cell}) < {2**53}"}.get(column.type, "true")
        return f"CASE WHEN {cell} % 1 = 0 AND {exact} THEN CAST(CAST({cell} AS HUGEINT) AS VARCHAR) END"
    return f"try(decode({cell}))" if column.type == "BLOB" else "CAST(NULL AS VARCHAR)"


def collection(field: str, column: Column) -> str | None:
    """JSON for a field that `Event` declares as a list or a map, where the column's own JSON would not do."""
    shapes = _SHAPES.get(field, {})
    cell = column.sql
    if dict in shapes and column.type.startswith("STRUCT"):
        return f"json_merge_patch('{{}}', to_json({cell}))"  # without the keys that only other rows have
    if column.type not in (CELL, "VARCHAR") or shapes.keys().isdisjoint((list, dict)):
        return None
    written = f"CASE WHEN {cell}[1] IN ('[', '{{') THEN TRY_CAST({cell} AS JSON) END"
    if str in shapes:  # only a request names several
        return f"CASE WHEN kind = {Kind.REQUEST} THEN {written} END"
    if dict in shapes:
        return written
    parts = f"regexp_split_to_array({cell}, if(contains({cell}, '|'), ' *[|] *', ' *[,;] *'))"
    listed = f"if({cell}[1] = '[', TRY_CAST({cell} AS VARCHAR[]), list_filter({parts}, lambda part: part <> ''))"
    element = "DOUBLE" if shapes[list] == list[float] else "VARCHAR"
    return f"coalesce({written}, to_json(TRY_CAST({listed} AS {element}[])))"


def spreadsheet_id(db: Connection, table: str, cell: str) -> str:
    """Undoes what happens to a column of numeric ids: 17850 written as 17850.0, and NULL or NaN written for none."""
    none = f"{cell} IN {NO_VALUE} OR {cell} IN {NAN}"
    numeric = matches(cell, r"[0-9]+([.,]0+)?")
    padded = f"(ends_with({cell}, '0') AND {matches(cell, _PADDED_ID)})"
    if not tally(db, table, f"{padded} OR {none}")[0]:
        return cell
    fraction = matches(cell, r"[0-9]+[.,][0-9]*[1-9]0*")
    digitless = f"NOT (regexp_matches({cell}, '[0-9]') OR {none})"
    fractions, words, names = tally(db, table, fraction, f"NOT ({numeric} OR {none})", digitless)
    return f"""CASE WHEN {not words} AND ({none}) OR {not names} AND {cell} IN {NO_ID} THEN NULL
        WHEN {not fractions} AND {padded} THEN regexp_extract({cell}, '^[0-9]+') ELSE {cell} END"""


def split_currency(db: Connection, table: str, cell: str) -> tuple[str, str] | None:
    """SQL for a price without its currency's code, and for that code, if the column names any.

    A sign may stand for several currencies, so signs count only in a column that has more than one.
    """
    mark = f"regexp_extract({cell}, '^[A-Z]{{3}}|[A-Z]{{3}}$|[{''.join(_SIGNS)}]')"
    is_marked = f"TRY_CAST({cell} AS DOUBLE) IS NULL AND regexp_matches({cell}, '[0-9]') AND {mark} <> ''"
    marks = {text for (text,) in db.execute(f"SELECT DISTINCT {mark} FROM {table} WHERE {is_marked}").fetchall()}
    if len(marks) < 2 and marks <= _SIGNS.keys():
        return None
    signs = " ".join(f"WHEN '{sign}' THEN '{code}'" for sign, code in _SIGNS.items())
    bare = f"trim(regexp_replace({cell}, '^[A-Z]{{3}}|[A-Z]{{3}}$', ''))"
    return f"if({is_marked}, {bare}, {cell})", f"if({is_marked}, CASE {mark} {signs} ELSE {mark} END, NULL)"


def number(column: Column, decimal: str = ".") -> str:
    if column.is_number:
        return f"CAST({column.sql} AS DOUBLE)"
    plain = f"CASE WHEN {matches(column.text, NUMBER)} THEN TRY_CAST({column.text} AS DOUBLE) END"
    if column.type != CELL:
        return plain
    bare = _bare(column.sql)
    thousands = "," if decimal == "." else "."
    digits = f"replace(replace({bare}, '{thousands}', ''), ',', '.')"
    written = f"CASE WHEN {matches(bare, _written_with(decimal))} THEN TRY_CAST({digits} AS DOUBLE) END"
    return f"coalesce({plain}, {written})" if decimal == "." else written


def decimal_mark(db: Connection, table: str, cells: Iterable[str], delimiter: str | None, options: Input) -> str:
    """The mark that the file's numbers are written with. Refuses to guess when only the likes of 1,234 tell."""
    if options.decimal:
        return options.decimal
    points = commas = 0
    doubtful = None
    for cell in cells:
        unsure = f"contains({cell}, ',')" if delimiter != ";" else f"regexp_matches({cell}, '[.,]')"
        if not tally(db, table, unsure)[0]:
            points += tally(db, table, f"contains({cell}, '.')")[0]
            continue
        point, comma = (matches(_bare(cell), _written_with(mark)) for mark in ".,")
        both = f"{point} AND {comma} AND {unsure}"
        only_point, only_comma, either = tally(db, table, f"{point} AND NOT {comma}", f"{comma} AND NOT {point}", both)
        points += only_point
        commas += only_comma
        doubtful = doubtful or (example(db, table, cell, both) if either else None)
    if doubtful and not points and not commas:
        raise LogError(f"the number {doubtful} can be read in two ways; give --decimal . or --decimal ,")
    return "," if commas > points else "."


def _bare(cell: str) -> str:
    return f"translate({cell}, {literal(_CURRENCY)}, '')"


def _written_with(decimal: str) -> str:
    thousands = "," if decimal == "." else "."
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+)"
    return rf"[+-]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?"
