import json
import random

import pytest

from tests.input.generated import mutated, valid_events
from tiderec.schema.batch import Batch
from tiderec.schema.events import MAX_EVENT_BYTES, format_time, parse_event
from tiderec.schema.settings import InputTopic
from tiderec.stream.codec import Decoder, decode, encode
from tiderec.stream.logs import read_batches

NOW_MS = 1_800_000_000_000
FOLLOW = {"type": "follow", "user": "a", "target": "b"}
LINE = json.dumps(FOLLOW).encode()


def test_encoded_events_read_back_unchanged():
    events = [parse_event(fields) for fields in [*valid_events(2, 300), FOLLOW | {"time": "1970-01-02"}]]
    assert decode(b"\n".join(map(encode, events))) == (events, [])
    assert [decode(encode(event))[0][0] for event in events] == events


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (json.dumps(FOLLOW, indent=2).encode(), 1),
        (b"\xef\xbb\xbf" + json.dumps(FOLLOW, indent=2).encode(), 1),
        (LINE + b"\r\n\r\n" + LINE, 2),
        (json.dumps([FOLLOW] * 3).encode(), 3),
        (b" \n", 0),
    ],
)
def test_bodies(body, count):
    assert decode(body, NOW_MS) == ([parse_event(FOLLOW, NOW_MS)] * count, [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"{", "bad_json"),
        (LINE.replace(b'"a"', b'"\xff"'), "bad_json"),
        (b"[" * 100_000, "bad_json"),
        (b'{"type": "purchase", "quantity": NaN}', "bad_json"),
        (b"7", "not_an_object"),
        (json.dumps(FOLLOW | {"time": "2099-01-01"}).encode(), "future"),
        (LINE + b" " * MAX_EVENT_BYTES, "too_long"),
    ],
    ids=range(7),
)
def test_a_bad_line_costs_only_itself(line, reason):
    events, [reject] = decode(b"\n".join([LINE, line, LINE]), NOW_MS)
    assert len(events) == 2
    assert (reject.index, reject.reason, reject.original) == (1, reason, line)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (json.dumps([FOLLOW], indent=2).replace("}", "},"), "trailing comma in array (line 6)"),
        (json.dumps(FOLLOW, indent=2).replace('"b"', '"b",'), "trailing comma in object (line 4)"),
        (json.dumps(FOLLOW, indent=2).replace('"a",', '"a"'), "expected ',' or '}' (line 3)"),
        (f"[\r\n{LINE.decode()},\r\n{LINE.decode()}", "truncated"),
    ],
)
def test_a_fault_in_indented_json_is_one_reject_that_names_it(body, cause):
    events, [reject] = decode(body.encode(), NOW_MS)
    assert (events, reject.reason) == ([], "bad_json")
    assert cause in reject.message


def test_a_producers_own_names():
    decoder = Decoder(InputTopic("purchase", {"user": "customer", "item": "sku"}))
    [event], _ = decoder.decode(b'{"customer": 7, "sku": "007", "user": "the cashier"}', NOW_MS)
    assert (event.type, event.user, event.item, event.time) == ("purchase", "7", "007", NOW_MS)


def test_fuzzed_bodies_give_valid_events_or_rejects():
    rng = random.Random(0)
    body = "\n".join(map(json.dumps, valid_events(3, 8))).encode()
    for _ in range(3000):
        events, rejects = decode(mutated(rng, body), NOW_MS)
        assert events or rejects
        assert decode(b"\n".join(map(encode, events))) == (events, [])
        assert len(Batch.of(events)) == len(events)
        assert all(reject.message.encode() for reject in rejects)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"time": 20240131}, {"time": "2024-01-31"}),
        ({"timestamp": 1_706_659_200_000_000}, {"time": "2024-01-31"}),
        ({"date": "2024-01-31", "qty": -1}, {"type": "refund", "time": "2024-01-31", "quantity": 1}),
        ({"Order Date": "2024-01-31", "time": "9:30"}, {"time": "2024-01-31T09:30"}),
        ({"ts": 5, "quantity": 4, "line_total": 10}, {"time": 5, "quantity": 4, "price": 2.5}),
        ({"time": 5, "item": "b", "sku": "other", "name": "Ann Lee", "status": "paid"}, {"time": 5}),
    ],
)
def test_a_live_event_is_read_as_a_logs_row_is(given, meant):
    fields = {"type": "purchase", "customer_id": "a", "item": "b"} | given
    expected = Batch.of([parse_event({"type": "purchase", "user": "a", "item": "b"} | meant)]).events()
    assert Batch.of(decode(json.dumps(fields).encode(), NOW_MS)[0]).events() == expected
    assert Batch.concat(read_batches([[fields]])).events() == expected


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"time": 240131}, "bad_time"),
        ({"date": "31/01/2024"}, "bad_time"),
        ({"placed": "2024-01-31"}, "bad_time"),
        ({"user": "-"}, "no_user"),
        ({"status": "cancelled"}, "cancelled"),
        ({"qty": 2, "unit_price": 3, "item_price": 6}, "ambiguous"),
    ],
)
def test_or_else_it_is_rejected(given, reason):
    events, [reject] = decode(json.dumps({"type": "purchase", "user": "a", "item": "b"} | given).encode(), NOW_MS)
    assert (events, reject.reason) == ([], reason)


def test_a_question_may_look_ahead_and_a_products_age_does_not_date_news_of_it():
    body = [{"type": "request", "user": "a", "time": "2090-01-01"}, {"type": "item", "item": "b", "created_at": 5}]
    [question, news], [] = decode(json.dumps(body).encode(), NOW_MS)
    assert (format_time(question.time), news.time) == ("2090-01-01T00:00:00Z", NOW_MS)
