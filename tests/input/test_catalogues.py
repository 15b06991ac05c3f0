"""Product feeds load with no options, and a whole catalogue withdraws what it lacks. All rows here are made up."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.input.test_exports import NOW_MS
from tests.input.test_replay import facts, replay, scratch_folder, write  # noqa: F401
from tests.worlds import buy, command
from tiderec import Recommender
from tiderec.errors import LogError
from tiderec.schema.batch import Batch
from tiderec.stream.codec import decode
from tiderec.stream.logs import read_batches


@pytest.fixture(autouse=True)
def a_quick_model(monkeypatch):
    monkeypatch.setenv("TIDEREC_MODELS_PRODUCTS", "top-pop")


def items_in(content):
    bad = []
    events = Batch.concat(read_batches([write("feed", [content])], on_bad=bad.append)).events()
    assert not bad
    return {event.item: event for event in events}


def summed_up(items):
    return {name: (one.group, one.price, one.available) for name, one in items.items()}


MERCHANT = """id\ttitle\tlink\timage_link\tprice\tsale_price\tsale_price_effective_date\tavailability\titem_group_id\t\
brand\tsize\tproduct_type
a\tHat\t/a\t/a.jpg\t1,200.00 EUR\t\t\tin stock\that\tAcme\tS\tClothes > Hats
b\tHat\t/b\t/b.jpg\t12.00 EUR\t9.00 EUR\t\tout_of_stock\that\tAcme\tL\tClothes > Hats
c\tCap\t/c\t/c.jpg\t12.00 EUR\t9.00 EUR\t2020-01-01T00:00-0800/2020-02-01T00:00-0800\tpreorder\t\tAcme\t\t
d\tBag\t/d\t/d.jpg\tcall us\t\t\tout of stock\t\tAcme\t\t
"""


def as_rss(text):
    headers, *rows = (line.split("\t") for line in text.replace(">", "&gt;").splitlines())
    items = ("".join(f"<g:{name}>{cell}</g:{name}>" for name, cell in zip(headers, row, strict=True)) for row in rows)
    body = "".join(f"<item>{item}</item>\n" for item in items)
    return f'<?xml version="1.0"?>\n<rss xmlns:g="urn:g"><channel><title>Shop</title>{body}</channel></rss>'


@pytest.mark.parametrize("content", [MERCHANT, as_rss(MERCHANT)], ids=["text", "XML"])
def test_a_merchant_center_feed(content):
    items = items_in(content)
    assert summed_up(items) == {
        "a": ("hat", 1200, True),
        "b": ("hat", 9, False),
        "c": (None, 12, True),
        "d": (None, None, False),
    }
    assert (items["a"].title, items["a"].category, items["a"].currency) == ("Hat", "Clothes > Hats", "EUR")
    assert items["a"].attributes == {"url": "/a", "image": "/a.jpg", "brand": "Acme", "size": "S"}


SHOPIFY = """Handle,Title,Vendor,Type,Tags,Published,Option1 Name,Option1 Value,Variant SKU,Variant Inventory Tracker,\
Variant Inventory Qty,Variant Inventory Policy,Variant Price,Image Src,Status
hat,Hat,Acme,Hats,"wool, winter",TRUE,Size,S,'007,shopify,4,deny,19.00,/1.jpg,active
hat,,,,,,,M,HAT-M,shopify,0,deny,20.00,/2.jpg,
hat,,,,,,,L,,shopify,0,continue,21.00,,
hat,,,,,,,,,,,,,/3.jpg,
card,Card,Acme,,,TRUE,Title,Default Title,,,0,deny,5.00,,active
scarf,Scarf,Acme,,,TRUE,Title,Default Title,SCF,shopify,9,deny,15.00,,draft
"""
NEWER_HEADERS = {
    "Handle": "URL handle",
    "Variant Inventory Qty": "Inventory quantity",
    "Variant Inventory Policy": "Continue selling when out of stock",
    "Image Src": "Product image URL",
    "Variant ": "",
}


@pytest.mark.parametrize("renamed", [{}, NEWER_HEADERS], ids=["older", "newer"])
def test_a_shopify_export_of_products(renamed):
    content = SHOPIFY
    for old, new in renamed.items():
        content = content.replace(old, new)
    items = items_in(content)
    assert summed_up(items) == {
        "007": ("hat", 19, True),
        "HAT-M": ("hat", 20, False),
        "Hat - L": ("hat", 21, True),
        "Card": ("card", 5, True),
        "SCF": ("scarf", 15, False),
    }
    variant = items["HAT-M"]
    assert (variant.title, variant.category, variant.tags) == ("Hat", "Hats", ["winter", "wool"])
    assert variant.attributes == {"url": "/products/hat", "image": "/1.jpg", "brand": "Acme", "size": "M"}


WOOCOMMERCE = """ID,Type,SKU,Name,Published,Visibility in catalog,Date sale price ends,In stock?,Sale price,\
Regular price,Categories,Tags,Images,Parent,Attribute 1 name,Attribute 1 value(s)
1,variable,tee,Tee,1,visible,,1,,,"Clothes > Tees, Sale",cotton,"/1.jpg, /2.jpg",,Size,"S, M"
2,variation,tee-s,Tee - S,1,visible,,1,8,10,,,,tee,Size,S
3,variation,tee-m,Tee - M,1,visible,2020-01-01 23:59:59,0,8,10,,,,tee,Size,M
4,variable,,Cap,1,visible,,1,,,,,,,Size,S
5,variation,,Cap - S,1,visible,,backorder,,7,,,,id:4,Size,S
6,variable,bag,Bag,-1,visible,,1,,,,,,,Size,S
7,variation,bag-s,Bag - S,1,visible,,1,,30,,,,bag,Size,S
8,"simple, virtual",gift,Gift,1,hidden,,1,,5,,,,,,
9,simple,mug,Mug,1,visible,,1,,6,,,,,,
"""


def test_a_woocommerce_export_of_products():
    items = items_in(WOOCOMMERCE)
    assert {name: facts for name, facts in summed_up(items).items() if facts[2]} == {
        "tee-s": ("tee", 8, True),
        "4": ("4", 7, True),
        "mug": (None, 6, True),
    }
    variation = items["tee-m"]
    assert (variation.price, variation.category, variation.tags) == (10, "Clothes > Tees", ["cotton"])
    assert variation.attributes == {"image": "/1.jpg", "size": "M"}


IN_THE_MANUAL = {"feed.tsv": MERCHANT, "products_export.csv": SHOPIFY, "wc-products.csv": WOOCOMMERCE}


def test_a_totals_row_is_no_product_unless_it_has_a_title():
    assert list(items_in("item,title,price\na,Lamp,3\nTotal,Toothpaste,1\nGrand total:,,4\n")) == ["a", "Total"]


def test_an_unreadable_price_leaves_the_stock_flag_and_is_told():
    said = replay(write("stock.csv", ["sku,price,in stock\n", "a,n.v.t.,no\n"])).stdout
    assert "prices left out: 1 could not be read, such as 'n.v.t.' in row 2" in said
    [event], [reject] = decode(b'{"type": "item", "item": "a", "price": "?", "available": false}', NOW_MS)
    assert (event.available, event.price, reject.reason) == (False, None, "bad_number")


def test_a_live_items_brand_image_and_group_id_are_kept():
    fields = {"type": "item", "item": "a", "group_id": 7, "brand": "Acme", "image": "/a", "attributes": {"new": True}}
    [event], _ = decode(json.dumps(fields).encode(), NOW_MS)
    assert (event.group, event.attributes) == ("7", {"brand": "Acme", "image": "/a", "new": True})


def offered():
    with Recommender("state", read_only=True) as shop:
        return {entry.id for entry in shop.recommend("stranger", k=50).items}


def catalogue(*names):
    return write("feed.csv", ["sku,price,date\n", *(f"{name},2,2020-01-01\n" for name in names)])


def test_a_whole_catalogue_withdraws_what_it_does_not_name_until_it_names_it_again():
    replay(write("log", [buy("ann", "old", 0), command("view", 1, user="bot", item="wp-login.php")]))
    for names in ("abcd", "abe", "abcd"):
        said = replay(catalogue(*names), "--whole-catalogue").stdout
        assert offered() == set(names) and f"offers {len(names)} items" in said
    replay(write("more", [command("view", 2, user="bot", item="xmlrpc.php")]))
    assert offered() == set("abcd")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["sku,price\n", "a,1\n"], "looks cut off: it names 1 items, and 4 are on offer"),
        (["sku,title,price\n", "a,A,1\n", "b,B,1\n", "c,C,1\n", "d"], "may be cut off: log row 5"),
        (["sku,price\n"], "names no item"),
        ([buy("ann", "a", 0)], "a purchase event"),
    ],
)
def test_a_whole_catalogue_that_looks_wrong_changes_nothing(rows, cause):
    replay(catalogue(*"abcd"), "--whole-catalogue")
    before = facts()
    with pytest.raises(LogError, match=cause):
        replay(write("log", rows), "--whole-catalogue")
    assert facts() == before


def test_a_rejected_row_of_a_whole_catalogue_keeps_its_item():
    replay(catalogue(*"abc"), "--whole-catalogue")
    replay(write("log", ["sku,title,available\n", "a,A,yes\n", "b,B,perhaps\n"]), "--whole-catalogue")
    assert offered() == {"a", "b"}


def test_long_vectors_are_read_exactly():
    vectors = np.random.default_rng(0).random((50, 1536), dtype="f4") - 0.5
    vectors[7, 3] = np.nan
    pq.write_table(pa.table({"item": [f"i{at}" for at in range(50)], "vector": list(vectors)}), "items")
    bad = []
    events = Batch.concat(read_batches(["items"], on_bad=bad.append)).events()
    assert np.array_equal(np.float32([event.vector for event in events]), np.delete(vectors, 7, 0))
    assert [(row.place, row.reason) for row in bad] == [("row 8", "bad_number")]
