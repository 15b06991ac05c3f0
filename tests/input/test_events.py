from datetime import UTC, date, datetime, timedelta, timezone
from math import inf, nan

import numpy as np
import pytest

from tiderec.errors import EventError
from tiderec.schema.events import FIELDS, SCHEMA, format_time, parse_event
from tiderec.schema.fields import MAX_K, MAX_LIST, MAX_TEXT, parse_time
from tiderec.schema.kinds import KINDS

MOMENT_MS = 1_509_699_600_000
PURCHASE = {"type": "purchase", "time": MOMENT_MS, "user": "u", "item": "i"}


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_the_schema_covers_every_type_and_field():
    assert list(SCHEMA) == list(KINDS)
    assert {name for fields in SCHEMA.values() for part in fields for name in part} == set(FIELDS[3:])


@pytest.mark.parametrize(
    "written",
    [
        "2017-11-03T09:00:00Z",
        "2017-11-03t09:00:00z",
        "2017-11-03 09:00",
        "2017-11-03T14:30:00+05:30",
        1_509_699_600,
        1_509_699_600.0,
        "1509699600",
        MOMENT_MS,
        MOMENT_MS * 1000 + 999,
        MOMENT_MS * 10**6,
        20171103090000,
        "201711030900",
        np.int64(MOMENT_MS),
        datetime(2017, 11, 3, 9),
        datetime(2017, 11, 3, 4, tzinfo=timezone(timedelta(hours=-5))),
    ],
)
def test_times(written):
    assert parse_time(written) == MOMENT_MS


def test_a_date_is_its_midnight_and_times_print_as_they_read():
    assert parse_time(date(2017, 11, 3)) == parse_time("2017-11-03") == parse_time(datetime(2017, 11, 3, tzinfo=UTC))
    assert format_time(MOMENT_MS) == "2017-11-03T09:00:00Z"
    assert parse_time(format_time(MOMENT_MS + 7)) == MOMENT_MS + 7


@pytest.mark.parametrize(
    ("given", "read"), [("007", "007"), (7, "7"), (17850.0, "17850"), (np.int32(4), "4"), ("é", "é")]
)
def test_ids_are_text(given, read):
    assert parse_event(PURCHASE | {"user": given}).user == read


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"type": "buy"}, "unknown_type"),
        ({"type": ["purchase"]}, "unknown_type"),
        ({"type": None}, "missing_field"),
        ({"time": None}, "missing_field"),
        *[
            ({"time": time}, "bad_time")
            for time in ("soon", "11/03/2017", nan, inf, -1, True, 10**21, 240131, "2100-01-01", [])
        ],
        *[({"user": user}, "no_user") for user in (None, "", nan)],
        ({"item": ""}, "missing_field"),
        ({"item": "x" * (MAX_TEXT + 1)}, "too_long"),
        *[({"item": item}, "bad_text") for item in ("\ud800", 1.5, 2.0**60, True, b"i", nested(5000))],
        *[({"quantity": quantity}, "out_of_range") for quantity in (0, nan, inf, -inf, 1e9, 1e-60)],
        *[({"quantity": quantity}, "bad_number") for quantity in ("two", "1_0", True, [1])],
        *[({"price": price}, "out_of_range") for price in (-1, inf)],
        ({"type": "follow", "target": "u"}, "self_target"),
        ({"type": "rating"}, "missing_field"),
        ({"type": "request", "feed": "films"}, "unknown_feed"),
        *[({"type": "request", "k": k}, "out_of_range") for k in (0, MAX_K + 1)],
        ({"type": "request", "k": 2.5}, "bad_number"),
        ({"type": "request", "candidates": "ab"}, "bad_value"),
        ({"type": "request", "candidates": ["a", ""]}, "missing_field"),
        ({"type": "request", "exclude": range(MAX_LIST + 1)}, "too_long"),
        ({"type": "item", "available": "perhaps"}, "bad_value"),
    ],
)
def test_faults_have_a_reason_and_a_short_message(change, reason):
    with pytest.raises(EventError) as caught:
        parse_event(PURCHASE | change)
    assert caught.value.reason == reason
    assert len(str(caught.value).encode()) < 250


def test_oddities_that_are_valid():
    assert parse_event(PURCHASE | {"price": 0}).price == 0
    assert parse_event(PURCHASE | {"price": nan}).price is None
    assert parse_event(PURCHASE | {"quantity": "89638"}).quantity == 89638
    assert parse_event(PURCHASE | {"type": "trust", "target": "v", "value": 0}).value == 0
    assert parse_event(PURCHASE | {"time": None}, now_ms=5).time == 5
    assert parse_event(PURCHASE | {"type": "request", "candidates": [7, "a", "7"]}).candidates == ["7", "a"]


def test_fields_that_a_type_does_not_have_are_ignored():
    assert parse_event(PURCHASE | {"colour": nested(5000), "target": "u", "k": "many"}) == parse_event(PURCHASE)


def test_a_negative_quantity_is_a_refund():
    returned = parse_event(PURCHASE | {"quantity": -2, "price": -3, "category": "c"})
    assert returned == parse_event(PURCHASE | {"type": "refund", "quantity": 2})


def test_numpy_times():
    assert parse_event({"type": "tick", "time": np.datetime64("1970-01-02T00:00:00.001000000")}).time == 86_400_001
    with pytest.raises(EventError):
        parse_event({"type": "tick", "time": np.datetime64("NaT")})
