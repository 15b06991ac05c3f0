"""Seeded streams of events of every type, valid and otherwise."""

import os
import random
from math import inf, nan
from pathlib import Path

import tiderec
from tiderec.schema.events import DAY_MS, SCHEMA
from tiderec.schema.feeds import FEEDS
from tiderec.schema.fields import MAX_TEXT, RANGES

START_MS = 1_700_000_000_000
_WEIGHTS = dict.fromkeys(SCHEMA, 3) | {
    "purchase": 30,
    "follow": 12,
    "rating": 8,
    "request": 8,
    "refit": 0.2,
    "erase": 0.3,
    "catalogue": 0.3,
    "order_version": 0,  # it is counted as purchases and refunds, so test_orders.py has its own
}


def valid_events(seed, count, extreme=False):
    """In time order, with ties. `extreme` numbers lie at the ends of their ranges."""
    rng = random.Random(seed)
    time, events = START_MS, []
    for n in range(count):
        time += rng.choice([0, 0, 1000, 3_600_000, DAY_MS // 4])
        kind = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0]
        user, target = rng.sample(["007", "7", "zoë", "猫", "a,b", 'q"', *(f"u{i}" for i in range(12))], 2)
        ids = [f"i{i}" for i in rng.sample(range(25), 4)]
        values = {
            "user": user,
            "target": target,
            "item": ids[0],
            "query": f"q{rng.randrange(6)}",
            "tag": f"t{rng.randrange(4)}",
            "category": f"c{rng.randrange(3)}",
            "title": "Tea, green",
            "quantity": rng.choice([1.0, 2.0, 0.25]),
            "count": float(rng.randint(1, 9)),
            "value": float(rng.randint(-1 if kind == "trust" else 1, 5)),
            "price": rng.choice([0.0, 2.55, 19.99]),
            "available": rng.random() < 0.8,
            "feed": rng.choice(FEEDS),
            "k": rng.randint(1, 8),
            "candidates": ids[:3],
            "exclude": ids[3:],
            "items": ids[1:3],
            "tags": ["green", "loose"],
            "vector": [0.5, 0.25],
            "store": "north",
            "group": f"g{int(ids[0][1:]) // 3}",
            "attributes": {"brand": "Leaf & Co"},
            "currency": "EUR",
            "slot": "home",
            "without_tag": ["t0", "t1"],
            "min_price": 0.0,
            "max_price": 100.0,
            "max_age_days": 365.0,
            "boost": {f"i{n % 25}": 2.0},
            "per_category": 3,
            "offset": n % 2,
            "days": 7.0,
            "ordered": True,
        }
        if extreme:
            values |= {name: rng.choice(ends) for name, ends in RANGES.items() if rng.random() < 0.3}
        needed, optional = SCHEMA[kind]
        fields = [*needed, *(name for name in optional if rng.random() < 0.6)]
        fields = ["user", ("item", "target")[n % 2]] if kind.endswith("dismiss") else fields
        named = {"id": f"e{n}"} if kind == "request" or rng.random() < 0.1 else {}
        events.append({"type": kind, "time": time, **named, **{name: values[name] for name in fields}})
    return events


ODD_TEXT = [
    None,
    "",
    " ",
    "0",
    "1.0",
    "NULL",
    "u1",
    "x" * MAX_TEXT,
    "é" * MAX_TEXT,
    "x" * (MAX_TEXT + 1),
    "\0",
    "\ufffd",
]
ODD_NUMBERS = [None, 0.0, -0.0, -2.0, 0.5, 1e-7, 1e-6, 1e7, 1e7 + 1, 1e9, -1e9, 2e9, 1e12, 1e13, 1e300, nan, inf, -inf]
ODD_JSON = [True, 7, -3, 17850.0, 1.5, 2**70, "2", "-2.5e0", " 3", "2,5", "two", [], ["a", 1], {"a": 1}]
ODD_TIMES = [
    *(None, "", "soon", 0, -5, 1_700_000_000, 1_700_000_000.25, "1700000000", 10**15, True, "2023-11-14", "1969-12-31"),
    *("2023-11-14T22:13:20.1239Z", "2023-11-14t22:13:20z", "2023-11-14 22:13+05:30", "2023-02-30", "2100-01-01"),
]


def spoilt_events(seed, count, any_json=False):
    """Half have an odd value. Unless `any_json`, each field keeps its type, so that they fit a table."""
    rng = random.Random(seed)
    events = valid_events(seed, count)
    for event in rng.sample(events, count // 2):
        name = rng.choice([*event, "quantity", "user", "price"])
        if name == "type":
            event[name] = rng.choice([None, "", "junk", " Purchase", *SCHEMA])
        elif name == "time":
            event[name] = rng.choice(ODD_TIMES if any_json else [None, 0, -5, 1_700_000_000, 10**15])
        elif any_json and rng.random() < 0.5:
            event[name] = rng.choice(ODD_JSON)
        elif name == "k":
            event[name] = rng.choice([None, 0, 10**6])
        elif name in RANGES:
            event[name] = rng.choice(ODD_NUMBERS)
        elif name not in ("available", "ordered") and not isinstance(event.get(name), list | dict):
            event[name] = rng.choice([*ODD_TEXT, event.get("user")])
    return events


def mutated(rng, data):
    """Bytes with a few flips, cuts and splices."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        start = rng.randrange(len(data) + 1)
        scraps = [
            b"",
            rng.randbytes(1),
            data[start : start + 20],
            rng.choice(b'" , \n \r \0 { [ \\ \xff ; #'.split(b" ")),
        ]
        data[at : at + rng.choice([0, 1, 1, 8])] = rng.choice(scraps)
    return bytes(data)


def environment():
    """For a child process that must find this checkout from any folder."""
    return os.environ | {"PYTHONPATH": str(Path(tiderec.__file__).parent.parent)}
