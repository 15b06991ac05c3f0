"""Shops' own exports are read rightly, or refused with advice that works. All the rows here are made up."""

import io
import json
import re
import shlex
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tiderec import Recommender
from tiderec.cli import app
from tiderec.engine.arrivals import as_learned
from tiderec.errors import LogError
from tiderec.schema.batch import Batch
from tiderec.schema.events import format_time
from tiderec.schema.settings import Input, InputTopic, Settings
from tiderec.stream.codec import Decoder
from tiderec.stream.logs import Reader

MAY_1, NOW_MS = 1_714_557_600, 1_750_000_000_000  # at ten


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def told(event):
    """As `type user object amount@price time`, less what is 1, unknown or 1 May at ten."""
    amount = event.quantity or event.count if event.value is None else event.value
    time = format_time(event.time).removeprefix("2024-").removesuffix(":00Z")
    words = [event.type, event.user, event.item or event.target, f"{amount:g}" if amount not in (None, 1) else None]
    words += [event.price and f"@{event.price:g}", time if time != "05-01T10:00" and event.time else None]
    return " ".join(filter(None, words))


def learned(*batches):
    return Batch.concat(as_learned(batches, Settings())).events()


def read(files, flags=""):
    """What the logs tell, given these options as a shell would pass them. A bad row shows as its reason."""
    for name, content in files.items():
        with open(name, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
    options, words = {"columns": {}, "map": {}}, shlex.split(flags)
    for option, value in zip(words[::2], words[1::2], strict=True):
        if option in ("--column", "--map"):
            options["columns" if option == "--column" else "map"].update([value.split("=", 1)])
        else:
            options[option[2:].replace("-", "_")] = value
    return read_sources(files, **options)


def read_sources(sources, **options):
    with Reader(sources, Input(**options)) as reader:
        chunks = list(reader.chunks())
        lines = [told(event) for event in learned(*(chunk.batch for chunk in chunks))]
        lines += [row.reason for chunk in chunks for row in chunk.bad.values()]
        return lines + [f"skip {n} {why}" for log in reader.logs for why, n in log.reading.skipped.items()]


def as_lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def track(number, event, **properties):
    who = {"userId": "eve"} if number else {"userId": None, "anonymousId": "cookie"}
    stamp = {"timestamp": "2024-05-01T10:00:00.000Z", "messageId": f"m{number}"}
    return {"type": "track", "event": event, **who, **stamp, "properties": properties}


def change(op, sku):
    row = {"id": len(sku) + (sku == "comb"), "customer_id": 7, "sku": sku, "quantity": 2, "created_at": MAY_1 * 10**6}
    source = {"connector": "postgresql", "ts_ms": 1}
    rows = {"before": row if op in "ud" else None, "after": None if op == "d" else row}
    return {"schema": {"type": "struct"}, "payload": {**rows, "source": source, "op": op, "ts_ms": 2}}


SHOPIFY = """Name,Email,Financial Status,Total,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,\
Cancelled at,Id,Tags
#7,eve@example.org,paid,46.50,2024-05-01 12:00:00 +0200,3,Soap,4.50,S-1,,{0},vip
#7,eve@example.org,,,2024-05-01 12:00:00 +0200,1,Towel,28.00,,,,
#8,max@example.org,paid,9.00,2024-05-01 12:00:00 +0200,1,Soap,4.50,S-1,2024-05-02 08:00:00 +0200,{0},
#8,max@example.org,,,2024-05-01 12:00:00 +0200,1,Comb,4.50,C-1,,,
#9,max@example.org,voided,4.50,2024-05-01 12:00:00 +0200,1,Soap,4.50,S-1,,{0},
"""
SHOPIFY_MEANS = (
    "purchase eve@example.org S-1 3 @4.5; purchase eve@example.org Towel @28; skip 2 cancelled; skip 1 voided"
)
LINES = [{"sku": "soap", "qty": 3}, {"sku": "comb", "qty": 1}]
ORDER = {"id": 5, "customer": {"id": "eve"}, "total": 99, "created_at": MAY_1, "lines": LINES}
BASKET = "purchase eve soap 3; purchase eve comb"

MESSAGES = {
    "Segment": (
        [
            {"type": "identify", "userId": "eve", "messageId": "i", "timestamp": "2024-05-01T10:00:00Z"},
            track(0, "Product Viewed", product_id="soap"),
            track(1, "Product Added", product_id="soap", quantity=3),
            track(2, "Erase"),
            track(3, "Order Completed", total=9, products=[{"product_id": "soap", "price": 2}, {"sku": "comb"}]),
            track(4, "Order Refunded", products=[{"product_id": "soap", "quantity": 1}]),
        ],
        {},
        "view cookie soap; cart eve soap; purchase eve soap @2; purchase eve comb; refund eve soap",
    ),
    "Debezium": (
        [change("r", "soap"), change("c", "comb"), change("u", "comb"), change("d", "comb")],
        {"type": "purchase"},
        "purchase 7 soap 2; purchase 7 comb 2",
    ),
    "Debezium, by its paths": (
        [change("c", "comb"), change("u", "comb")],
        {"type": "purchase", "columns": {"user": "payload.after.customer_id", "item": "payload.after.sku"}},
        "purchase 7 comb 2",
    ),
    "WooCommerce's API": (
        [
            {"id": n, "status": status, "date_created_gmt": "2024-05-01T10:00:00", "customer_id": 4, "total": "9"}
            | {
                "billing": {"email": ""},
                "line_items": [{"id": 1, "sku": "", "product_id": 12, "quantity": 2, "price": 3}],
            }
            for n, status in enumerate(["completed", "failed"])
        ],
        {},
        "purchase 4 12 2 @3",
    ),
    "order lines": ([ORDER], {"type": "purchase", "columns": {"item": "lines.sku"}}, BASKET),
    "lists in lists": (
        [{"orders": [ORDER]}],
        {"type": "purchase", "columns": {"item": "orders.lines.sku", "user": "orders.customer.id"}},
        BASKET,
    ),
    "types within a session": (
        [{"session": 1, "events": [{"aid": 2, "ts": MAY_1, "type": word} for word in ("clicks", "carts", "orders")]}],
        {"type": "purchase", "columns": {"user": "session", "item": "events.aid"}},
        "view 1 2; cart 1 2; purchase 1 2",
    ),
    "a shop's own types": (
        [{"action": word, "user": "eve", "item": "soap", "ts": MAY_1} for word in ("seen", "AddToCart", "shared")],
        {"map": {"seen": "view", "shared": "skip"}},
        "view eve soap; cart eve soap",
    ),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_a_topic_and_a_file_of_its_messages_tell_the_same(name):
    messages, options, expected = MESSAGES[name]
    events, rejects = Decoder(InputTopic(**options)).decode(as_lines(*messages).encode(), NOW_MS)
    events = learned(Batch.of(events))
    assert ("; ".join(map(told, events)), rejects) == (expected, [])
    ids = [event.id for event in events if event.id]
    assert len(set(ids)) == len(ids)
    with Reader([messages], Input(**options)) as reader:
        [chunk] = reader.chunks()
    assert learned(chunk.batch) == events
    assert not chunk.bad


READ = {
    "Shopify": (SHOPIFY.format(6100000000123), "", SHOPIFY_MEANS),
    "Shopify, after a spreadsheet": (SHOPIFY.format("6.1E+12"), "", SHOPIFY_MEANS),
    "Shopify, below comments": ("# Exported today\n" + SHOPIFY.format(1), "", SHOPIFY_MEANS),
    "WooCommerce": (
        "Order Number,Order Status,Order Date,Email (Billing),Total,SKU,Item #,Item Name,Quantity,Item Cost\n"
        "1,Completed,2024-05-01 10:00,e@x.org,20,S-1,1,Soap,2,4\n2,Failed,2024-05-01 10:00,e@x.org,4,S-1,1,Soap,1,4\n",
        "",
        "purchase e@x.org S-1 2 @4; skip 1 failed",
    ),
    "WooCommerce's table": (
        "order_item_id,order_id,product_id,customer_id,date_created,product_qty,product_net_revenue\n"
        "1,9,12,4,2024-05-01 10:00:00,2,7\n2,10,12,0,2024-05-01 10:00:00,1,3.5\n",
        "",
        "purchase 4 12 2 @3.5; no_user",
    ),
    "Magento": (
        "item_id,parent_item_id,created_at,product_id,sku,qty_ordered,qty_canceled,price,customer_id,customer_email\n"
        "1,NULL,2024-05-01 10:00:00,5,T-RED,2.0000,0.0000,9,NULL,e@x.org\n"
        "2,1,2024-05-01 10:00:00,6,T-RED,2.0000,0,0,NULL,e@x.org\n"
        "3,NULL,2024-05-01 10:00:00,7,CAP,1.0000,1.0000,5,8,m@x.org\n",
        "",
        "purchase e@x.org T-RED 2 @9; skip 1 cancelled; skip 1 part of another line",
    ),
    "Amazon Personalize": (
        f"USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE\nu,a,{MAY_1},click,\nu,a,{MAY_1},Purchase,\nu,a,{MAY_1},rating,4\n",
        "",
        "view u a; purchase u a; rating u a 4",
    ),
    "RecBole": (f"user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t2\t3\t{MAY_1}\n", "", "rating 1 2 3"),
    "RecBole's graph": ("source_id:token\ttarget_id:token\n1\t2\n", "", "follow 1 2"),
    "RetailRocket": (
        "timestamp,visitorid,event,itemid,transactionid\n"
        + "".join(f"{MAY_1}000,3,{event},8,\n" for event in ("view", "addtocart", "transaction")),
        "--type purchase",
        "view 3 8; cart 3 8; purchase 3 8",
    ),
    "REES46": (
        "event_time,event_type,product_id,category_id,category_code,brand,price,user_id,user_session\n"
        + "".join(f"2024-05-01 10:00:00 UTC,{e},8,55,,,2.5,3,s\n" for e in ("cart", "remove_from_cart", "purchase")),
        "",
        "cart 3 8; uncart 3 8; purchase 3 8 @2.5",
    ),
    "KONECT": (f"% asym positive\n% 2 2 2\n1 2\t1\t{MAY_1} \n", "", "follow 1 2"),
    "KONECT, undirected": ("% sym unweighted\n1\t2\n", "", "follow 1 2; follow 2 1"),
    "KONECT, signed": ("% asym signed\n1 2 -1\n", "", "trust 1 2 -1"),
    "KONECT, dynamic": (f"% asym dynamic\n1 2 1 {MAY_1}\n1 2 -1 {MAY_1}\n", "", "follow 1 2; unfollow 1 2"),
    "KONECT, ratings": (f"% bip weighted\n1 1 4 {MAY_1}\n", "", "rating 1 1 4"),
    "a line's key beside a SKU": (
        "item_id,user,sku\n1,a,soap\n2,b,soap\n",
        "",
        "purchase a soap; purchase b soap",
    ),
    "two codes for the same things": ("user,product_id,sku\na,1,soap\nb,1,soap\n", "", "purchase a 1; purchase b 1"),
    "a timestamp beside a date": (
        "event_date,event_timestamp,user,item\n2024-05-01,2024-05-01 10:00,a,b\n",
        "",
        "purchase a b",
    ),
    "a timestamp beside a time of day": ("time,timestamp,user,item\n10:00,2024-05-01 10:00,a,b\n", "", "purchase a b"),
    "a dash": (
        "time,card,item\n2024-05-01 10:00,-,b\n2024-05-01 10:00,9,b\n",
        "--column user=card",
        "purchase 9 b; no_user",
    ),
    "micro- and nanoseconds": (
        f"user,item,ts\na,b,{MAY_1}000000\na,c,{MAY_1}000000000\n",
        "",
        "purchase a b; purchase a c",
    ),
    "a status": (
        "user,item,time,status\na,b,2024-05-01 10:00,Canceled\na,c,2024-05-01 10:00,sent\n",
        "",
        "purchase a c; skip 1 canceled",
    ),
    "types by --map": (
        "user,item,behavior_type\na,b,1\na,b,2\na,b,4\n",
        "--map 1=view --map 4=purchase --map '*=skip'",
        "view a b; purchase a b; skip 1 2",
    ),
    "an edge list with times": (f"1 2 {MAY_1}\n", "--type trust", "trust 1 2"),
    "an offset in a cell": (
        "user,item,time\na,b,2024-05-01 15:30:00 UTC+05:30\na,c,2024-05-01 15:30:00 GMT+5:30\n",
        "",
        "purchase a b; purchase a c",
    ),
    "an offset as the zone": ("user,item,time\na,b,2024-05-01 15:30\n", "--timezone UTC+05:30", "purchase a b"),
    "JSON in a cell": (
        pd.DataFrame({"user": "eve", "time": MAY_1, "lines": [json.dumps(LINES)]}).to_csv(index=False),
        "--column item=lines.sku",
        BASKET,
    ),
    "a workbook": (
        workbook(
            Notes=[["Made by", "the till"]],
            Sales=[["May"], [], ["Customer", "SKU", "Date", "Qty"], [17, "007", datetime(2024, 5, 1, 10), 2.5]],
            More=[["user", "item", "time"], [1e16, "b", date(2024, 5, 2)], ["a", 4.0, date(2024, 5, 2)]],
        ),
        "",
        "purchase 17 007 2.5; purchase a 4 05-02T00:00; bad_text",
    ),
    "a formula's error": (
        workbook(
            Sales=[["user", "item", "qty"], ["a", "b", "#DIV/0!"], ["a", "#REF!", 1], ["a", "b", "#N/A"], ["a", "c", 2]]
        ),
        "",
        "purchase a c 2; bad_number; bad_text; bad_number",
    ),
    "empty columns beside full ones": (
        "user_id,customer,item,timestamp,created_at,price,line_total,rating\n,a,b,NULL,2024-05-01 10:00,,3,\n",
        "",
        "purchase a b @3",
    ),
    "a column in UTC": (
        "user,item,time_utc\na,b,2024-05-01 10:00\n",
        "--timezone Asia/Tokyo --column time=time_utc",
        "purchase a b",
    ),
    "ids of two kinds in a query": (
        as_lines({"user": 7, "item": "a"}, {"user": "g", "item": "b"}),
        "--sql 'FROM log'",
        "purchase 7 a; purchase g b",
    ),
    "a filter": (
        "who,item,n,time\n007,a,2,2024-05-01 10:00\n007,b,10,2024-05-01 10:00\n008,ragged\n",
        """--sql 'SELECT *, who AS user, n AS quantity FROM log WHERE n > 5 AND year(time) = 2024'""",
        "purchase 007 b 10; bad_row",
    ),
    "unnesting": (
        as_lines(ORDER),
        "--sql 'SELECT customer.id AS user, created_at, unnest(lines, recursive := true) FROM log'",
        BASKET,
    ),
}


IN_THE_MANUAL = {
    "shopify.csv": READ["Shopify"][0],
    "woocommerce.csv": READ["WooCommerce"][0],
    "segment.jsonl": as_lines(*MESSAGES["Segment"][0]),
    "clicks.csv": "user,item,event\na,b,looked\na,b,paid\na,b,other\n",
    "orders.json": json.dumps([{"buyer": {"email": "e@x.org"}, "time": MAY_1, "lines": LINES}]),
    "heads.csv": "order_id,customer_id,order_date\n1,eve,2024-05-01\n",
    "lines.csv": "order_id,sku,qty\n1,soap,3\n",
}


@pytest.mark.parametrize("name", READ)
def test_an_export_is_read(name):
    content, flags, expected = READ[name]
    assert "; ".join(read({"log": content}, flags)) == expected


ORDERS, ITEMS = (
    "id,customer_id,order_date,total\n1,eve,2024-05-01 10:00,99\n",
    "id,order_id,sku,qty\n1,1,soap,3\n2,1,comb,1\n",
)
ADVISED = {
    "no header": (f"1\t2\t4\t{MAY_1}\n", "", "no header", "rating 1 2 4"),
    "no header, and types": (f"1,2,77,pv,{MAY_1}\n1,2,77,buy,{MAY_1}\n", "", "no header", "view 1 2; purchase 1 2"),
    "no header, and the time first": ("2024-05-01 10:00,a,b\n", "--type purchase", "no header", "purchase a b"),
    "no header, and the time left out": (
        f"1\t2\t4\t{MAY_1}\n",
        "--type rating --column user=1 --column item=2 --column value=3",
        "times in '4'",
        "rating 1 2 4",
    ),
    "types by another name": (
        "user,item,kind\na,b,view\na,b,purchase\n",
        "--type purchase --column time=",
        "'kind' tells of views",
        "view a b; purchase a b",
    ),
    "lines numbered within orders": (
        "user,item,product\na,1,x\na,2,y\nb,1,y\n",
        "",
        "'product' or in 'item'",
        "purchase a x; purchase a y; purchase b y",
    ),
    "counts": ("1\t2\t3\n", "--type purchase", "column 3 holds small numbers", "purchase 1 2 3"),
    "day numbers": ("user,item,date\na,b,3\n", "", "'date' holds small numbers", "purchase a b"),
    "times by another name": ("user,item,rating,when\na,b,4,2024-05-01 10:00\n", "", "times in 'when'", "rating a b 4"),
    "short years": (
        "user,item,time\na,b,31/05/99 10:00\n",
        "",
        "cannot read its times",
        "purchase a b 1999-05-31T10:00",
    ),
    "an order's total": (
        f"user,item,time,Total\na,b,{MAY_1},30\na,c,{MAY_1},30\n",
        "",
        "'Total' is the same",
        "purchase a b; purchase a c",
    ),
    "an order's id": (
        f"id,user,item,time\n1,a,b,{MAY_1}\n1,a,c,{MAY_1}\n",
        "",
        "an order's",
        "purchase a b; purchase a c",
    ),
    "two items": (
        "user,product_id,Sku\na,1,red\nb,1,blue\n",
        "",
        "'product_id' or in 'Sku'",
        "purchase a 1; purchase b 1",
    ),
    "two keys": (
        "user,item_id,sku\na,1,red\nb,2,blue\n",
        "--column time=",
        "'sku' or in 'item_id'",
        "purchase a red; purchase b blue",
    ),
    "two prices": (
        "user,item,qty,Unit Price,Cost,Item Price\na,b,2,3,1,6\n",
        "--column time=",
        "'Unit Price' or in",
        "purchase a b 2 @3",
    ),
    "two days": (
        "user,item,created_at,order_date\na,b,2024-05-01 10:00,2023-01-01\n",
        "",
        "'created_at' or in 'order_date'",
        "purchase a b",
    ),
    "order lines": (json.dumps([ORDER]), "", "top level", BASKET),
    "UTF-16": ("user,item\na,b\n".encode("utf-16-be"), "", "UTF-16", "purchase a b"),
    "two files": ({"my-orders.csv": ORDERS, "lines.csv": ITEMS}, "", "To join my-orders to lines", BASKET),
    "two sheets": (
        workbook(
            Lines=[row.split(",") for row in ITEMS.split()], Orders=[row.split(",") for row in ORDERS.splitlines()]
        ),
        "",
        "To join log_Orders to log_Lines",
        BASKET,
    ),
}


@pytest.mark.parametrize("name", ADVISED)
def test_the_first_advice_of_a_refusal_reads_the_file(name):
    content, flags, cause, expected = ADVISED[name]
    files = content if isinstance(content, dict) else {"log": content}
    with pytest.raises(LogError, match=cause) as caught:
        read(files, flags)
    advice = re.search(r"give ((--[a-z-]+ ('[^']*'|[^\s,]+) ?)+)", str(caught.value))[1]
    assert "; ".join(read(files, f"{flags} {advice}")) == expected


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("Account address,Show boosts\nkim@example.org,true\n", "--type follow", "no column holds the follower"),
        ("Fan,Idol\nann,bob\n", "--type follow", "no column holds the follower"),
        ("user,item,action\na,b,Viewed it\na,b,Paid\n", "", "--map Paid=TYPE --map 'Viewed it=TYPE'"),
        ("fan,idol\nu1,u2\n", "--type follow", "no column holds the follower"),
        ("order_id,customer_id,order_date\n1,a,2024-05-01\n", "", "no column holds the item.*--sql"),
        *[("user,item\na,b\n", f"--timezone {zone}", "IANA") for zone in ("BST", "IST", "PST", "+25:00")],
        ("user,item,time\na,b,2024-05-01 10:00:00 ART\n", "", "--timezone"),
        ("user,item\na,b\n", "--map a=bought", "no event type 'bought'"),
        ("user,item\na,b\n", "--sql 'FROM other'", 'The tables are "log"'),
        ("user,item\na,b\n", "--sql 'DROP TABLE log'", "one SELECT"),
        (as_lines({"a": [{"user": 1}], "b": [{"sku": 2}]}), "--column user=a.user --column item=b.sku", "two lists"),
    ],
)
def test_refusals(content, flags, cause):
    with pytest.raises(LogError, match=cause):
        read({"log": content}, flags)


def test_parquet_structs_and_instants():
    pq.write_table(pa.Table.from_pylist([ORDER]), "nested")
    assert "; ".join(read_sources(["nested"], columns={"item": "lines.sku"})) == BASKET
    spark = pa.table({"user": ["a"], "item": ["b"], "time": [datetime(2024, 5, 1, 10)]})
    pq.write_table(spark, "spark", use_deprecated_int96_timestamps=True)
    assert read_sources(["spark"], timezone="Asia/Tokyo") == ["purchase a b"]


def test_a_frame_is_not_refused_for_a_column_that_is_not_used():
    columns = {"user": ["a"], "item": ["b"], "time": [MAY_1]}
    odd = {"month": pd.period_range("2024-05", periods=1, freq="M"), "band": pd.interval_range(0, 1), "z": [1j]}
    frames = [
        pd.DataFrame(columns | odd),
        pa.table(columns | {"weight": np.float16([1]), "wide": pa.array([1], pa.decimal256(50))}),
        pl.DataFrame(columns).with_columns(huge=pl.lit(1, pl.Int128)),
    ]
    assert read_sources(frames) == ["purchase a b"] * 3
    assert frames[0]["month"].dtype == "period[M]"


def test_replay_counts_what_it_skipped_and_every_command_takes_a_map_and_a_query():
    read({"shopify.csv": SHOPIFY.format(1)})
    done = CliRunner().invoke(app, ["replay", "shopify.csv"], catch_exceptions=False)
    assert done.exit_code == 0 and "skipped 3 more rows: 2 cancelled, 1 voided" in done.stdout
    assert "Rejected" not in done.stdout

    rows = pd.DataFrame([(f"u{n % 40}", f"i{n % 7}", "ab"[n % 5 == 0], MAY_1 + 3600 * n) for n in range(400)])
    rows.set_axis(["who", "item", "event", "time"], axis=1).to_csv("log.csv", index=False)
    flags = ["log.csv", "--sql", "SELECT *, who AS user FROM log", "--map", "a=purchase", "--map", "b=skip"]
    for command in (["replay", "--state", "other"], ["evaluate", "--model", "top-pop"]):
        done = CliRunner().invoke(app, [*command, *flags], catch_exceptions=False)
        assert done.exit_code == 0 and "--sql: 320 rows" in done.output
    with Recommender() as shop:
        query = "SELECT *, who AS user FROM frame"
        assert shop.learn_many(pd.read_csv("log.csv"), sql=query, map={"a": "purchase", "b": "skip"}) == []
        assert shop.inspect()["events"] == {"purchase": 320}


def test_a_join_of_orders_whose_time_has_no_usual_name_asks_for_it():
    files = {"heads.csv": "order_id,customer_id,placed\n1,eve,2024-05-01 10:00\n", "lines.csv": ITEMS}
    with pytest.raises(LogError) as caught:
        read(files)
    join = re.search("--sql '.*'", str(caught.value))[0]
    with pytest.raises(LogError, match="give --column time=placed"):
        read(files, join)
    assert "; ".join(read(files, f"{join} --column time=placed")) == BASKET


def test_rows_that_are_no_events_of_ours_do_not_fail_a_replay():
    others = [f"a,,{event},{MAY_1}\n" for event in ("page_view", "page_view", "scroll", "video_start", "video_start")]
    read({"log": "".join(["user,item,event,time\n", *others, f"a,b,purchase,{MAY_1}\n"])})
    assert CliRunner().invoke(app, ["replay", "log"], catch_exceptions=False).exit_code == 0
