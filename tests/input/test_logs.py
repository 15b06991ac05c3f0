"""Each way of saving a log gives the events of the clean one, or a message that names the remedy."""

import bz2
import csv
import gzip
import io
import json
import random
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.input.generated import mutated, spoilt_events, valid_events
from tiderec.errors import EventError, LogError
from tiderec.schema.batch import Batch
from tiderec.schema.events import MAX_EVENT_BYTES, format_time, parse_event
from tiderec.schema.fields import parse_number
from tiderec.schema.kinds import KINDS
from tiderec.schema.settings import Input
from tiderec.stream.logs import read_batches, reader
from tiderec.stream.names import means_now

CLEAN = """user,item,time,quantity,price
007,tea,2024-01-02 09:30:00,2,1234.5
17850,café,2024-01-13 15:00:00,1,0.25
"""
EXPECTED = [
    parse_event(dict(zip(("type", "user", "item", "time", "quantity", "price"), row, strict=True)))
    for row in [
        ("purchase", "007", "tea", "2024-01-02T09:30Z", 2, 1234.5),
        ("purchase", 17850, "café", 1705158000, 1, 0.25),
    ]
]
HEADER, ROWS = CLEAN.split("\n", 1)


def read_all(*sources, clock_ms=0, **options):
    bad = []
    return Batch.concat(read_batches(sources, Input(**options), bad.append, clock_ms)).events(), bad


@pytest.fixture
def read(tmp_path):
    def read(*contents, **options):
        paths = [tmp_path / f"it's [{n}]*.log" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_all(*paths, **options)

    return read


def timed(first, second):
    return CLEAN.replace("2024-01-02 09:30:00", first).replace("2024-01-13 15:00:00", second)


def as_json(events):
    return "".join(json.dumps(event) + "\n" for event in events)


SAVED = {
    "clean": (CLEAN, {}),
    "usual names": ("Customer ID, SKU ,timestamp,QTY,Unit_Price\n" + ROWS, {}),
    "own names": ("who,what,time,quantity,price\n" + ROWS, {"columns": {"user": "Who", "item": "what"}}),
    "line total": (CLEAN.replace("price", "Line Total").replace("1234.5", "2469"), {}),
    "decimal commas": (CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25 €"), {}),
    "thousands": (CLEAN.replace("1234.5", '"$1,234.50"'), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "title and blank rows": (f"Sales by item, date\nExported: today\n\n{HEADER}\n\n  \n{ROWS},,,,\n\n", {}),
    "mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "quoted": (
        "".join(
            '"' + line.replace(",", '","') + '","two\nlines, ""quoted"""\n' for line in CLEAN.splitlines()[1:]
        ).join([HEADER + ",note\n", ""]),
        {},
    ),
    "wrapped title and header": ('"Sales\nreport",,\n' + CLEAN.replace("price", '"Unit\nPrice"'), {}),
    "joined exports": ("".join(f"\ufeff{HEADER}\n{row}\n" for row in ROWS.splitlines()), {}),
    "a delimiter after each row": (HEADER + "\n" + ROWS.replace("\n", ",\n"), {}),
    "digits only": (timed("20240102093000", "20240113150000"), {}),
    "midnight and a time": (
        timed("2024-01-02 00:00:00,9:30", "2024-01-13 00:00:00,15:00").replace("time", "date,time"),
        {},
    ),
    "an action that is no type": (CLEAN.replace("\n", ",action\n", 1).replace("5\n", "5,card\n"), {}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "spreadsheet ids": (CLEAN.replace("17850", "17850.0"), {}),
    "unsorted": ("\n".join([HEADER, *reversed(ROWS.splitlines())]), {}),
    "gzip": (gzip.compress(CLEAN.encode()), {}),
    "bzip2": (bz2.compress(CLEAN.encode(), 1), {}),
    "zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "offsets": (timed("2024-01-02T15:00:00+05:30", "2024-01-13T10:00:00-0500"), {"timezone": "Asia/Tokyo"}),
    "zone": (timed("2024-01-02 04:30", "2024-01-13 10:00"), {"timezone": "America/New_York"}),
    "epoch": (timed("1704187800", "1705158000000"), {}),
    "day first": (timed("02.01.2024 09:30", "13.01.2024 15:00"), {}),
    "month first": (timed("1/2/2024 9:30 AM", "1/13/2024 3:00:00 pm"), {}),
    "date and time apart": (timed("1/2/2024,9:30", "1/13/2024,15:00").replace("time", "Date,Time"), {}),
    "month names": (timed("2 Jan 2024 09:30", "2024/01/13 15:00"), {}),
    "pattern": (timed("02/01/24 1030", "13/01/24 1600"), {"time_format": "%d/%m/%y %H%M", "timezone": "Europe/Paris"}),
    "excel": (timed("45293.39583333", "45304.625"), {"time_format": "excel"}),
    "another kind of type": (CLEAN.replace("\n", ",type\n", 1).replace("5\n", "5,food\n"), {"type": "purchase"}),
    "json lines": (
        "\n" + as_json(json.loads(pd.read_csv(io.StringIO(CLEAN), dtype={"user": str}).to_json(orient="records"))),
        {},
    ),
    "json array": (pd.read_csv(io.StringIO(CLEAN), dtype={"user": str}).to_json(orient="records", indent=2), {}),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_events(read, way):
    content, options = SAVED[way]
    assert read(content, **options) == (EXPECTED, [])


REFUSED = {
    "both orders": (timed("1/2/2024", "1/3/2024"), {}, "'1/2/2024' in row 2.*--time-format"),
    "mixed orders": (timed("1/13/2024", "13/1/2024") + "u,i,1/2/2024,1,1", {}, "--time-format"),
    "short years": (timed("24-01-02", "24-01-13"), {}, "--time-format"),
    "day numbers": (timed("45293", "45304"), {}, "--time-format excel"),
    "digits that may be a date": (timed("240102", "240113"), {}, "--time-format %y%m%d"),
    "a time of day in digits": ("user,item,date,time\nu,i,2024-01-02,1631\n", {}, "'2024-01-02 1631'.*--time-format"),
    "a zone of two countries": ("user,item,time\nu,i,2024-07-01 10:00:00 BST\n", {}, "--time-format"),
    "views among purchases": ("user,item,event,time\nu,i,a,1\nu,i,b,2\n", {}, "--map a=TYPE --map b=TYPE"),
    "the id of an order": ("id,user,item,time\n1,u,tea,5\n1,u,jam,5\n", {}, "--column id= "),
    "wrong pattern": (CLEAN, {"time_format": "%d/%m/%Y"}, "--time-format"),
    "no user": ("Transaction,Date,Item\n1,2024-01-02,Bread\n", {}, "'Transaction', 'Date', 'Item'.*--column user="),
    "a source that is no user": (CLEAN.replace("user", "source"), {}, "--column user="),
    "no time": (CLEAN.replace("time", "when"), {}, "--column time="),
    "no such header": (CLEAN, {"columns": {"user": "buyer"}}, "'buyer', which is not among 'user'"),
    "no such field": (CLEAN, {"columns": {"usr": "user"}}, "did you mean 'user'"),
    "two types": ("user,item,time,rating,price\nu,i,1,5,2\n", {}, "rating and purchase.*--type"),
    "no header": ("1\t2\t5\n", {}, "--type"),
    "1,234": ('user,item,price\nu,i,"1,234"\n', {}, "--decimal"),
    "utf-16": (CLEAN.encode("utf-16"), {}, "--encoding"),
    "no such encoding": (CLEAN, {"encoding": "rot13"}, "--encoding"),
    "no such zone": (CLEAN, {"timezone": "Mars"}, "--timezone"),
    "workbook": (b"PK\x03\x04...", {}, "save the sheet as CSV"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], {}, "cannot read"),
    "cut parquet": (b"PAR1" + bytes(50), {}, "cannot read"),
    "endless line": ("x" * 2 * MAX_EVENT_BYTES, {}, "its only line is longer"),
}


@pytest.mark.parametrize("way", REFUSED)
def test_refusals_name_the_remedy(read, way):
    content, options, message = REFUSED[way]
    with pytest.raises(LogError, match=message):
        read(content, **options)


def test_bad_rows_are_set_aside_with_their_place(read):
    lines = [
        b",tea,2024-01-03,1,1",
        b"",
        b"u,tea,2024-01-03,1",
        b"u,tea,2024-01-03,1,1,5",
        b'u,"tea,2024-01-03,1,1',
        b"u,tea,someday,1,1",
        b"u,t\xe9a,2024-01-03,1,1",
        b"u,4.7102E+12,2024-01-03,1,1",
        b"u,tea,2024-01-03,NaN,1",
        b"u," + b"x" * 2**20 + b",2024-01-03,1,1",
        b"u," + "é".encode() * 2 * MAX_EVENT_BYTES,
    ]
    events, bad = read(b"\n".join([HEADER.encode(), *lines, ROWS.encode()]))
    assert events == EXPECTED
    assert {row.place: row.reason for row in bad} == {
        "row 2": "no_user",
        **dict.fromkeys(["row 4", "row 5", "row 6"], "bad_row"),
        "row 7": "bad_time",
        **dict.fromkeys(["row 8", "row 9"], "bad_text"),
        "row 10": "bad_number",
        **dict.fromkeys(["row 11", "row 12"], "too_long"),
    }


@pytest.mark.parametrize("delimiter", [",", ", ", "\t"])
@pytest.mark.parametrize(
    ("first", "last"),
    [
        ('a|"tea|1|', 'd|nail 5"|4|'),
        ('a|tea|1|"', 'd|x|4|ditto"'),
        ('a|5" nail|1|"oops', "d|x|4|"),
        ("a|te|a|1|", "d|x|4|"),
    ],
)
def test_a_stray_quote_or_delimiter_costs_only_its_own_row(read, delimiter, first, last):
    events, bad = read("\n".join(["user|item|time|note", first, "b|x|2|", "c|x|3|", last]).replace("|", delimiter))
    assert [event.user for event in events] == ["b", "c", "d"]
    assert [(row.place, row.reason) for row in bad] == [("row 2", "bad_row")]


def test_quoted_cells_read_as_the_csv_module_wrote_them(read):
    rng, text = random.Random(0), io.StringIO()
    items = ["x" + "".join(rng.choices([*'a ",', "\nb"], k=rng.randrange(4))) + "y" for _ in range(300)]
    csv.writer(text).writerows([("user", "item", "time"), *(("u", item, 5) for item in items)])
    events, bad = read(text.getvalue())
    assert ([event.item for event in events], bad) == (items, [])


def test_quotes_that_enclose_no_cell_are_text(read):
    assert [event.item for event in read('user,item\na,"Best" tea\nb,"jam"\n')[0]] == ['"Best" tea', "jam"]
    assert len(read('# the "graph\n1 2\n# of 12"\n3 4\n')[0]) == len(read('1::"2::5::9\n1::3::5::9\n')[0]) == 2


@pytest.mark.parametrize("form", ["to_csv", "to_json"])
def test_a_column_of_types_is_found_by_its_values(read, form):
    frame = pd.DataFrame({"user": "a", "target": "b", "Action": ["Follow", "Unfollow"]})
    events, _ = read(frame.to_csv(index=False) if form == "to_csv" else frame.to_json(orient="records"))
    assert [event.type for event in events] == ["follow", "unfollow"]


def test_bad_json_lines_are_set_aside_with_their_place(read):
    good = '{"type": "erase", "time": 5, "user": "u"}'
    deep = "[" * 100_000 + "]" * 100_000
    lines = ["junk", good, "", good[:-1], "[1]", good.replace('"u"', deep), good.replace("}", f', "extra": {deep}}}')]
    events, bad = read("\n".join(lines))
    assert len(events) == 2
    assert {row.place: row.reason for row in bad} == dict.fromkeys(["line 1", "line 4", "line 5", "line 6"], "bad_json")


def test_ids_that_only_look_odd_are_kept(read):
    events, _ = read('user,item\nNA,1.0\nbob,1.5\n#7,5" nail\n')
    assert [(event.user, event.item) for event in events] == [("NA", "1.0"), ("bob", "1.5"), ("#7", '5" nail')]


def test_an_unknown_price_leaves_the_purchase_standing(read):
    events, bad = read("user,item,price\nu,i,NaN\nu,i,n/a\nu,i,\n")
    assert ([event.price for event in events], bad) == ([None] * 3, [])


def test_a_log_larger_than_the_memory_allowed_is_sorted_on_disk(tmp_path):
    rows = "SELECT range AS user, repeat(md5(range::TEXT), 10) AS item, hash(range) % 99999 AS time FROM range(900000)"
    duckdb.execute(f"COPY ({rows}) TO '{tmp_path}/log' (FORMAT parquet)")
    times = np.concatenate([batch.rows["time"] for batch in read_batches([tmp_path / "log"], Input(memory_mb=256))])
    assert len(times) == 900_000 and (np.diff(times) >= 0).all()


@pytest.mark.parametrize(("user", "none"), [("12", "nan"), ("C-12", "\\N")])
def test_null_among_numbered_users_is_a_guest(read, user, none):
    events, bad = read(f"user,item\n{user},tea\nNULL,tea\n{none},tea\n")
    assert (len(events), [row.reason for row in bad]) == (1, ["no_user"] * 2)


@pytest.mark.parametrize(
    ("content", "options", "first"),
    [
        (
            "# Directed graph: users of a site\n# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n# end\n",
            {},
            {"type": "follow"},
        ),
        ("1 2\n", {}, {"type": "follow"}),
        (" 1   2 \n", {}, {"type": "follow"}),
        ("follower,followee\n1,2\n", {}, {"type": "follow"}),
        ("1,2,-10,1289241911.7\n", {"type": "trust"}, {"type": "trust", "value": -10, "time": 1289241911.7}),
        ("1::2::5::978300760\n", {}, {"type": "rating", "value": 5, "time": 978300760}),
        ("1\t2\t3\t881250949\n", {"type": "rating"}, {"type": "rating", "value": 3, "time": 881250949}),
        ("userId,movieId,rating,timestamp\n1,2,4.0,964982703\n", {}, {"type": "rating", "value": 4, "time": 964982703}),
        ("9,2,1\n", {"type": "visit", "columns": {"user": "3", "item": "2"}}, {"type": "visit", "count": 1}),
        ("user,item,date\n1,2,20240102\n", {}, {"type": "purchase", "quantity": 1, "time": "2024-01-02"}),
    ],
)
def test_published_layouts(read, content, options, first):
    assert read(content, **options) == ([parse_event({"user": 1, "item": 2, "target": 2} | first, 0)], [])


@pytest.mark.parametrize("content", ["", "\n\n", HEADER, "# nothing\n", "[]"])
def test_an_empty_log_has_no_events(read, content):
    assert read(content) == ([], [])


def test_logs_merge_by_time_with_ties_in_file_order_and_untimed_ones_first(read, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 2)
    logs = "user,item,time\nc,i,20\na,i,10\nd,i,20\n", "user,item,time\ne,i,20\nb,i,15\ne,i,20\n", "x y\n"
    events, _ = read(*logs)
    assert ("".join(event.user for event in events), events[0].time) == ("xabcdee", 10_000)


@pytest.mark.parametrize(
    "library", [pd.DataFrame, pl.DataFrame, pa.table, lambda c: pd.DataFrame(c).astype({"item": "category"})]
)
def test_frames(library):
    times = [datetime(2024, 1, 2, 10, 30), datetime(2024, 1, 13, 16)]
    frame = library(
        {"user": ["007", "17850"], "item": ["tea", "café"], "time": times, "qty": [2, 1], "price": [1234.5, 0.25]}
    )
    assert read_all(frame, timezone="Europe/Paris") == (EXPECTED, [])


def test_typed_columns_of_other_kinds():
    frame = pa.table({"user": [17850.0, float("nan"), 1.5], "item": [Decimal(7)] * 3, "date": [date(2024, 1, 2)] * 3})
    [event], bad = read_all(frame)
    assert (event.user, event.item, format_time(event.time)) == ("17850", "7", "2024-01-02T00:00:00Z")
    assert [row.reason for row in bad] == ["no_user", "bad_text"]
    [event], [bad] = read_all(pd.DataFrame({"user": "u", "item": ["tea", ""], "time": 5}).set_index("time"))
    assert event.time == 5000
    [event], [bad] = read_all(pa.table({"user": ["é".encode(), b"\xff"], "item": ["tea"] * 2}))
    assert (event.user, bad.reason) == ("é", "bad_text")


def without_a_bad_price(row):
    """In a log, an item's other facts count although its price cannot be read."""
    if row["type"] == "item" and row.get("price") not in (None, ""):
        try:
            parse_number("price", row["price"])
        except EventError:
            return row | {"price": None}
    return row


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["parquet", "json"])
def test_columns_and_single_events_get_the_same_verdicts(read, seed, form):
    rows = spoilt_events(seed, 3000, any_json=form == "json")
    rows = [
        row for row in rows if row["time"] not in (None, "") or not (row["type"] in KINDS and means_now(row["type"]))
    ]
    valid, reasons = [], {}
    for number, row in enumerate(rows, 1):
        try:
            valid.append(parse_event(without_a_bad_price(row)))
        except EventError as error:
            reasons[number] = error.reason
    parquet = io.BytesIO()
    if form == "parquet":
        pq.write_table(pa.Table.from_struct_array(pa.array(rows)), parquet)
    events, bad = read(parquet.getvalue() or as_json(rows))
    assert {int(row.place.split()[1]): row.reason for row in bad} == reasons
    assert events == Batch.of(sorted(valid, key=lambda event: event.time)).events()
    assert len(reasons) > 300


def test_a_csv_of_every_type_reads_like_its_json(read):
    rows = valid_events(4, 400)
    cells = [{name: json.dumps(v) if isinstance(v, list | dict) else v for name, v in row.items()} for row in rows]
    assert read(pd.DataFrame(cells).to_csv(index=False)) == read(as_json(rows))


@pytest.mark.parametrize("cell", ['["a", "b"]', "['a', 'b']", "a|b", "a, b"])
def test_a_list_in_one_cell(read, cell):
    frame = pd.DataFrame({"type": "request", "time": 5, "user": "u", "exclude": [cell]})
    assert read(frame.to_csv(index=False))[0][0].exclude == read_all(frame)[0][0].exclude == ["a", "b"]


def test_an_order_line_keeps_its_title_and_does_not_depend_on_it(read):
    titles = ["Thé".encode(), b"Th\xe9", b"x" * 3000, b""]
    events, bad = read(b"user,sku,time,description\n" + b"".join(b"u,tea,2024-01-02,%s\n" % title for title in titles))
    assert ([event.title for event in events], bad) == (["Thé", None, None, None], [])


def test_fuzzed_logs_give_valid_events_or_a_refusal(read):
    rng = random.Random(0)
    for content in [CLEAN + ROWS * 2, as_json(valid_events(5, 6))] * 20:
        try:
            events, _ = read(mutated(rng, content.encode()))
        except LogError:
            continue
        assert [
            parse_event({name: getattr(e, name) for name in e.__struct_fields__ if name != "time"}, e.time)
            for e in events
        ] == events


def test_an_open_file_and_standard_input_twice_are_refused(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    for sources, message in (([io.StringIO(CLEAN)], "or a path"), (["-", "-"], "only once")):
        with pytest.raises(LogError, match=message):
            read_all(*sources)


def test_standard_input_is_read_without_importing_pandas():
    script = (
        "from tiderec.stream.logs import *; import sys; print(*map(len, read_batches('-')), 'pandas' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], input=gzip.compress(CLEAN.encode()), capture_output=True)
    assert done.stdout.split() == [b"2", b"False"], done.stderr
