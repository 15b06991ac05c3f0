"""Orders that change after they are placed, however their versions arrive. All the rows here are made up."""

import json
import random
from collections import Counter

import pytest
from typer.testing import CliRunner

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import restart_from_kafka, storm
from tests.input.test_exports import MAY_1, NOW_MS, as_lines, read, told
from tests.input.test_replay import facts, replay, scratch_folder, write  # noqa: F401
from tests.worlds import buy, command, day, feed, trained
from tiderec import Recommender
from tiderec.cli import app
from tiderec.engine import Engine
from tiderec.engine.arrivals import as_learned
from tiderec.schema.batch import Batch
from tiderec.schema.events import format_time
from tiderec.schema.settings import Input, InputTopic, Settings
from tiderec.stream.codec import Decoder, decode, encode
from tiderec.stream.logs import read_batches


@pytest.fixture(autouse=True)
def a_quick_model(monkeypatch):
    monkeypatch.setenv("TIDEREC_MODELS_PRODUCTS", "top-pop")


def new_host(*events, **settings):
    return trained(events, models__products="top-pop", **settings)


def kept(described):
    units = Counter()
    for line in described.get("history", ()):
        units[line["item"]] += line["quantity"]
    return dict(units)


def kept_in_state(user):
    with Recommender("state", read_only=True) as shop:
        return kept(shop.inspect(user))


def shopify(number, lines, email="eve@example.org", **more):
    """`lines` has each SKU with its quantity, or with that and what is left of it."""
    items = [
        {"id": at, "sku": sku, "name": sku, "price": "10.00", "total_discount": "0.00", "discount_allocations": []}
        | dict(
            zip(("quantity", "current_quantity"), units if isinstance(units, tuple) else (units, units), strict=True)
        )
        for at, (sku, units) in enumerate(lines.items())
    ]
    order = {"id": number, "name": f"#{number}", "email": email, "created_at": "2024-05-01T12:00:00+02:00"}
    return order | {"financial_status": "paid", "cancelled_at": None, "test": False, "line_items": items} | more


def woo(number, lines, status="processing", **more):
    items = [
        {"id": ord(sku[0]), "sku": sku, "name": sku, "quantity": units, "price": 10} for sku, units in lines.items()
    ]
    order = {
        "id": number,
        "order_key": "k",
        "status": status,
        "customer_id": 0,
        "billing": {"email": "eve@example.org"},
    }
    return order | {"date_created_gmt": "2024-05-01T10:00:00", "line_items": items} | more


def segment(number, event, **more):
    kind = {"type": event} if event in ("identify", "alias", "page") else {"type": "track", "event": event}
    return kind | {"messageId": f"m{number}", "timestamp": format_time((MAY_1 + 60 * number) * 1000)} | more


def flat(op, **row):
    return {
        "order_item_id": 1,
        "customer_id": "eve",
        "sku": "tea",
        "quantity": 1,
        "order_date": 19844,
        "__op": op,
    } | row


DISCOUNTED = shopify(1, {"tea": (4, 3)})
DISCOUNTED["line_items"][0]["discount_allocations"] = [{"amount": "3.00"}, {"amount": "5.00"}]
LATER, LATEST = ({"updated_at": f"2024-05-0{on}T10:00:00Z"} for on in (2, 3))
SOAP = {"order_id": "A1", "products": [{"product_id": "soap", "quantity": 2}]}
TEA = {"product_id": "tea"}
STORIES = {
    "cancelled later": (
        [shopify(1, {"tea": 2}), shopify(1, {"tea": 2}, cancelled_at="2024-05-02T10:00:00Z"), shopify(1, {"tea": 2})],
        "purchase eve tea 2 @10; refund eve tea 2",
    ),
    "delivered out of order": (
        [shopify(1, {"tea": (3, 1), "jam": (1, 0)}, **LATEST), shopify(1, {"tea": 3, "jam": 1}, **LATER)],
        "purchase eve tea @10",
    ),
    "less its discounts": ([DISCOUNTED], "purchase eve tea 3 @8"),
    "a test": ([shopify(1, {"tea": 1}, test=True)], ""),
    "no email": ([shopify(1, {"tea": 1}, email=None, customer={"id": 77})], "purchase 77 tea @10"),
    "a mistyped email": (
        [shopify(1, {"tea": 1}, email="eva"), shopify(1, {"tea": 1})],
        "purchase eva tea @10; refund eva tea; purchase eve tea @10",
    ),
    "two shops with one number": (
        [woo(1, {"tea": 1}), woo(1, {"jam": 1}, billing={"email": "max"}, date_created_gmt="2024-05-02T10:00:00")],
        "purchase eve tea @10; purchase max jam @10 05-02T10:00",
    ),
    "in envelopes": (
        [{"orders": [shopify(1, {"tea": 1}), shopify(2, {"jam": 1})]}, {"order": shopify(3, {"oil": 1})}],
        "purchase eve tea @10; purchase eve jam @10; purchase eve oil @10",
    ),
    "edited": (
        [woo(1, {"tea": 1, "jam": 1, "salt": 1}), woo(1, {"jam": 3, "oil": 1, "salt": 0})],
        "purchase eve tea @10; purchase eve jam @10; purchase eve salt @10; "
        "refund eve tea; refund eve salt; purchase eve jam 2 @10; purchase eve oil @10",
    ),
    "paid at the second attempt": (
        [woo(1, {"tea": 1}, status) for status in ("pending", "failed", "processing", "completed")],
        "purchase eve tea @10",
    ),
    "Segment's refund of a whole order": (
        [
            segment(0, "Order Completed", userId="eve", properties=SOAP),
            segment(1, "Order Completed", userId="eve", properties=SOAP),
            segment(2, "Order Refunded", userId="eve", properties={"order_id": "A1"}),
        ],
        "purchase eve soap 2; refund eve soap 2",
    ),
    "Segment's sign-ins": (
        [
            {"batch": [segment(0, "identify", anonymousId="a", userId="eve"), segment(1, "identify", anonymousId="b")]},
            segment(2, "alias", previousId="c", userId="eve"),
            segment(3, "Product Removed", anonymousId="d", userId="eve", properties=TEA),
        ],
        "merge a eve; merge c eve 05-01T10:02; merge d eve 05-01T10:03; uncart eve tea 05-01T10:03",
    ),
    "Debezium's flattened rows": (
        [flat("c"), flat("u"), flat("u", quantity=3), flat("u", quantity=3, status="cancelled"), flat("d")],
        "purchase eve tea 05-01T00:00; purchase eve tea 2 05-01T00:00; refund eve tea 3 05-01T00:00",
    ),
    "Debezium's rows with no key": (
        [flat(op, order_item_id=None) for op in "cuu"],
        "purchase eve tea 05-01T00:00",
    ),
}


@pytest.mark.parametrize("name", STORIES)
def test_a_file_a_topic_and_a_webhook_tell_the_same_story(name):
    messages, expected = STORIES[name]
    if name == "Debezium's flattened rows":
        messages = [{"status": "paid"} | message for message in messages]
    bad, ways = [], []
    for topic in (None, InputTopic()):
        events, rejects = Decoder(topic).decode(as_lines(*messages).encode(), NOW_MS)
        assert decode(b"\n".join(map(encode, events))) == (events, [])
        bad += rejects
        ways.append([Batch.of(events)])
    ways.append(
        read_batches(
            [messages], Input(timezone="Asia/Tokyo" if "date_created_gmt" in messages[0] else "UTC"), bad.append
        )
    )
    for batches in ways:
        story = "; ".join(map(told, Batch.concat(as_learned(batches, Settings())).events()))
        assert story.replace("@example.org", "") == expected
    assert not bad


def test_a_visitors_calls_repeat_no_merge_in_a_file():
    calls = [segment(at, "page", anonymousId="a", userId=user) for at, user in enumerate("xxyyx")]
    assert [line.split()[2] for line in read({"log": as_lines(*calls)})] == ["x", "y", "x"]


def versions(draw):
    """Of a few orders, each in order of time. Some orders share a user, a day and an item."""
    for number in range(12):
        user, on = draw.choice("ab"), draw.randrange(4)
        for age in range(draw.randint(1, 4)):
            lines = [{"item": draw.choice("xyz"), "quantity": draw.randrange(4)} for _ in range(draw.randrange(4))]
            yield command("order_version", on, user=user, order=number, updated=day(10 + age), lines=lines)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_order_of_arrival_each_orders_latest_version_is_what_is_held(seed):
    draw = random.Random(seed)
    events = list(versions(draw))
    arriving = draw.sample(events * 2, 2 * len(events))
    host = new_host()
    for start in range(0, len(arriving), 7):
        feed(host, arriving[start : start + 7])
        host.commit()
        host.engine = Engine(host.settings, host.store)
    assert_latest_are_held(events, lambda user: host.engine)


def test_the_same_holds_on_a_cluster_in_a_storm():
    draw, cluster = random.Random(0), Cluster(0, {"models.products": "top-pop"})
    events = list(versions(draw))
    storm(cluster, draw.sample(events * 2, 2 * len(events)), lambda some: cluster.send(some, 0))
    restart_from_kafka(cluster)
    assert_latest_are_held(events, cluster.owner)


def assert_latest_are_held(events, owner):
    expected, held = Counter(), Counter()
    for version in {event["order"]: event for event in events}.values():
        for line in version["lines"]:
            expected[version["user"], line["item"], format_time(version["time"])] += line["quantity"]
    for user in "ab":
        for line in owner(user).describe(user)["history"]:
            held[user, line["item"], line["time"]] += line["quantity"]
    assert held == +expected


def order(number, units, user="ann", on=0, **more):
    return command("order_version", on, user=user, order=number, lines=[{"item": "tea", "quantity": units}], **more)


def test_a_worker_that_goes_back_tells_the_same_again():
    host = new_host(order(1, 2))
    count = host.engine.arrivals.orders.count
    for refunds in (1, 2):
        feed(host, [order(1, 1)])
        assert host.engine.counters.events["refund"] == refunds
        host.engine.arrivals.orders.rewind(count)


def test_beyond_the_horizon_an_order_is_known_by_its_purchases():
    host = new_host(*(order(number, 1, on=number) for number in range(20)), stream__id_horizon=4)
    assert len(host.engine.arrivals.orders) <= 4
    feed(host, [order(0, 1), order(1, 0, on=1), order(19, 0, on=19)])
    assert kept(host.engine.describe("ann")) == {"tea": 18}


def test_a_guests_order_is_described_as_the_persons_and_can_be_changed_after_the_sign_in():
    host = new_host(order(7, 3, "guest"), command("merge", 1, user="guest", target="ann"), order(7, 2, "guest"))
    described = host.engine.describe("ann")
    assert described["orders"] == [{"order": "7", "time": format_time(day(0)), "units": {"tea": 2}}]
    assert kept(described) == {"tea": 2}


def test_a_state_that_was_rebuilt_from_an_export_counts_no_order_again():
    versions = [order(1, 3), order(1, 2), order(2, 1, on=1), order(2, 0, on=1)]
    replay(write("log", versions), state="old")
    CliRunner().invoke(app, ["export", "held.parquet", "--state", "old"], catch_exceptions=False)
    replay("held.parquet")
    replay(write("again", versions[1::2]))
    assert kept_in_state("ann") == {"tea": 2}


def test_an_erased_persons_order_is_forgotten_and_does_not_come_back():
    host = new_host(order(1, 2, "ann-1234"), buy("bob", "jam", 1), command("erase", 2, user="ann-1234"))
    feed(host, [buy("bob", "jam", 3), order(1, 3, "ann-1234")])
    host.commit()
    assert not kept(host.engine.describe("ann-1234"))
    assert b"ann-1234" not in b"".join(host.store.values.values())


EXPORT = """Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku
#1,eve@example.org,{},2024-05-01 12:00:00 +0200,3,Tea,10,tea
#2,eve@example.org,paid,2024-05-01 12:00:00 +0200,1,Jam,10,jam
"""


def test_an_export_may_follow_webhooks_and_an_earlier_export():
    replay(write("hooks", [shopify(1, {"tea": (3, 2)}, **LATER)]))
    said = replay(write("monday.csv", [EXPORT.format("partially_refunded")])).stdout
    assert "1 purchase" in said and "1 event repeated what was known" in said
    assert kept_in_state("eve@example.org") == {"tea": 2, "jam": 1}
    assert "1 refund" in replay(write("tuesday.csv", [EXPORT.format("refunded")])).stdout
    assert kept_in_state("eve@example.org") == {"jam": 1}
    assert facts()["events"] == {"purchase": 2, "refund": 1}


@pytest.mark.parametrize("together", [False, True])
def test_an_order_that_was_learned_as_plain_purchases_counts_once_and_can_be_cancelled(together):
    plain = [
        buy("eve@example.org", item, 0, quantity=units) | {"time": MAY_1} for item, units in (("tea", 3), ("jam", 1))
    ]
    logs = write("export.csv", [EXPORT.format("refunded")]), write("plain", plain)
    for some in [logs] if together else zip(reversed(logs)):
        replay(*some)
    assert kept_in_state("eve@example.org") == {"jam": 1}


def test_any_log_with_orders_and_statuses_may_cancel_a_line_later():
    head = "order_id,user,item,date,status\n"
    replay(
        write(
            "monday",
            [head, "1,ann,tea,2024-05-01,paid\n", "2,ann,tea,2024-05-01,failed\n", "1,ann,jam,2024-05-01,paid\n"],
        )
    )
    assert kept_in_state("ann") == {"tea": 1, "jam": 1}
    replay(write("tuesday", [head, "1,ann,tea,2024-05-01,cancelled\n", "1,ann,jam,2024-05-02,paid\n"]))
    assert kept_in_state("ann") == {"jam": 2}


def test_magentos_cancelled_and_refunded_units_and_its_times_in_utc():
    rows = "order_id,item_id,created_at,sku,qty_ordered,qty_canceled,qty_refunded,price,discount_amount,customer_id\n"
    rows += "1,1,2024-05-01 10:00:00,tea,5,1,2,10,5,8\n1,2,2024-05-01 10:00:00,jam,1,0,1,10,0,8\n"
    assert read({"log": rows}, "--timezone Asia/Tokyo") == ["purchase 8 tea 2 @9", "skip 1 cancelled"]


# Email addresses


@pytest.mark.parametrize("seed", range(4))
def test_every_spelling_of_an_email_is_one_person_and_one_erasure_reaches_them_all(seed):
    draw = random.Random(seed)
    *spellings, unseen = draw.sample(["Ann@X.org", "ann@x.org", "ANN@X.ORG", "ann@X.org"], 4)
    host = new_host(*(buy(user, f"i{on}", on) for on, user in enumerate(spellings)), buy("Ann", "tea", 4))
    assert [len(kept(host.engine.describe(user))) for user in (*spellings, "Ann", "ann")] == [3, 3, 3, 1, 0]
    assert host.engine.counters.events == {"purchase": 4}
    feed(host, [command("erase", 5, user=unseen)])
    assert not any(kept(host.engine.describe(user)) for user in spellings)


def test_a_shop_that_always_writes_capitals_keeps_its_ids():
    assert list(new_host(buy("Ann@X.org", "tea", 0), buy("Ann@X.org", "jam", 1)).engine.users()) == ["Ann@X.org"]


def test_spellings_in_an_older_state_are_tied_when_it_next_learns(monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("tiderec.engine.arrivals._is_email", lambda text: False)
        host = new_host(buy("Ann@X.org", "tea", 0), buy("ann@x.org", "jam", 1))
    host.engine.arrivals._has_tied_emails.data[0] = False
    feed(host, [buy("bob", "tea", 2)])
    assert kept(host.engine.describe("ann@x.org")) == {"tea": 1, "jam": 1}


# Currencies


def prices(host, user="ann"):
    return [line.get("price") for line in host.engine.describe(user)["history"]]


def priced(*amounts):
    return [buy("ann", item, on, price=price) for on, (item, price) in enumerate(amounts)]


@pytest.mark.parametrize(
    ("amounts", "settings", "expected"),
    [
        ([("a", "20 EUR"), ("a", "3000 JPY"), ("b", 5)], {}, [20, None, 5]),
        (
            [("a", 20), ("a", "3000 JPY"), ("b", "3000 JPY"), ("a", "21 EUR"), ("c", "4 EUR")],
            {},
            [20, None, None, 21, 4],
        ),
        ([("a", "3000 JPY"), ("a", "20 EUR")], {"currency__base": "EUR"}, [None, 20]),
        ([("a", "3000 JPY"), ("a", "9 USD")], {"currency__base": "eur", "currency__rates": {"JPY": 0.006}}, [18, None]),
    ],
)
def test_two_currencies_are_never_added_up(amounts, settings, expected):
    together, one_by_one = new_host(*priced(*amounts), **settings), new_host(**settings)
    for event in priced(*amounts):
        feed(one_by_one, [event])
    assert prices(together) == prices(one_by_one) == expected
    assert sum(together.engine.summary()["prices_left_out"].values()) == expected.count(None)


@pytest.mark.parametrize("prices_and_currencies", [("3000,JPY", "20,EUR"), ("¥3000,", "€20,")])
def test_a_replay_goes_by_the_commonest_currency_and_says_what_it_left_out(prices_and_currencies):
    foreign, usual = prices_and_currencies
    rows = [f"ann,i{on},2024-05-0{on},{usual if on > 1 else foreign}\n" for on in range(1, 4)]
    said = replay(write("log.csv", ["user,item,time,price,currency\n", *rows])).stdout
    assert "Left out 1 price in JPY" in said
    with Recommender("state", read_only=True) as shop:
        assert [line.get("price") for line in shop.inspect("ann")["history"]] == [None, 20, 20]


def test_an_order_version_is_checked_line_by_line():
    for lines, reason in (
        ([{"quantity": 1}], "missing_field"),
        ([{"item": "a", "quantity": -1}], "out_of_range"),
        (["a"], "not_an_object"),
    ):
        _, [reject] = decode(json.dumps(order(1, 1) | {"lines": lines}).encode())
        assert reject.reason == reason
