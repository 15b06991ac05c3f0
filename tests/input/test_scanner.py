"""Whatever the scanner takes, the decoder reads in the same way."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np

from tests.input.generated import START_MS, mutated, spoilt_events, valid_events
from tiderec.schema.batch import Batch
from tiderec.schema.events import DAY_MS
from tiderec.stream.codec import decode
from tiderec.stream.scanner import scan

NOW_MS = START_MS + 200 * DAY_MS
VIEW = b'{"type":"view","user":"ann","item":"tea"%s}'


def taken(bodies, now_ms=NOW_MS):
    """Those that the scanner takes, once they have been compared."""
    batch, counts = scan(bodies, np.full(len(bodies), now_ms))
    plain, start = [], 0
    for body, count in zip(bodies, counts.tolist(), strict=True):
        if count:
            events, rejects = decode(body, now_ms)
            assert not rejects and Batch.of(events).to_bytes() == batch[start : start + count].to_bytes(), body
            plain.append(body)
        start += count
    assert start == len(batch)
    return plain


def as_json(events):
    return [json.dumps(event, ensure_ascii=False).encode() for event in events]


def test_it_takes_plain_events_alone_and_in_lines():
    plain = [
        VIEW % b"",
        VIEW % b', "time" : 1700000000.25 ,"id":null',
        '{"user":"17","type":"purchase","item":"thé","price":0,"quantity":2.5,"time":"2024-02-29T10:00:00Z"}'.encode(),
        b'{"type":"refund","user":"ann","item":"0"}\r\n{"type":"follow","user":"ann","target":"anne"}\n',
    ]
    others = [b"", b"{}", VIEW % b',"colour":"red"', VIEW % b',"id":7', VIEW % b',"id":01', VIEW % b"," + b"\n"]
    assert taken([body for pair in zip(others, [*plain, b"\n", b"{"], strict=True) for body in pair]) == plain


def test_it_agrees_on_odd_and_damaged_events():
    draw, bodies = random.Random(0), as_json(valid_events(0, 1000, extreme=True) + spoilt_events(1, 1500, True))
    bodies += [b"\n".join(draw.sample(bodies, 2)) for _ in range(500)]
    assert len(taken(bodies)) > 500
    damaged = [mutated(draw, draw.choice(bodies)) for _ in range(6000)]
    assert taken([body for body in damaged if body.isascii()])
    assert not taken([VIEW % b',"id":"\xff"'])


def test_it_agrees_on_times():
    draw, times = random.Random(0), []
    for _ in range(1500):
        moment = datetime(1971, 1, 2, tzinfo=UTC) + timedelta(days=draw.uniform(0, 46_000))
        zone = draw.choice([None, timezone(timedelta(minutes=draw.randint(-1439, 1439)))])
        text = moment.replace(tzinfo=zone).isoformat(timespec=draw.choice(["seconds", "milliseconds", "microseconds"]))
        times.append(text + "Z" * (zone is None and draw.random() < 0.5))
    bodies, end_ms = [VIEW % b',"time":"%s"' % text.encode() for text in times], 4_102_000_000_000
    assert taken(bodies, end_ms) == bodies
    for at, text in enumerate(times):
        place = draw.randrange(len(text))
        bodies[at] = VIEW % b',"time":"%s"' % (text[:place] + draw.choice("0123699.Z") + text[place + 1 :]).encode()
    bodies += [VIEW % b',"time":%.*f' % (draw.randrange(4), 10 ** draw.uniform(5, 14)) for _ in range(1000)]
    assert len(taken(bodies, end_ms)) > 300
