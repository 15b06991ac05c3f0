"""What keeps a long replay small and quick changes nothing that is stored."""

import numpy as np
import polars as pl

from tiderec.schema.settings import Input, Settings
from tiderec.state import fetching, rocks, shopper_cache
from tiderec.state.columns import ColumnStore
from tiderec.state.ragged import SPAN, Ragged
from tiderec.state.store import USER, MemoryStore, merged
from tiderec.state.timers import Timers
from tiderec.stream.logs import Reader, reader
from tiderec.workers.durable import DurableEngine
from tiderec.workers.replay import Replay


def test_merged_changes_come_in_order_and_the_newer_hold():
    older = {b"z": b"old", b"b": b"old", b"a": None, b"d": b"old"}
    changes = merged(older, iter([(b"b", None), (b"e", b"new")]), iter([(b"c", b"new"), (b"d", b"new")]))
    assert [*changes] == [(b"a", None), (b"b", None), (b"c", b"new"), (b"d", b"new"), (b"e", b"new"), (b"z", b"old")]


def test_closing_gaps_keeps_every_list_and_leaves_no_copy():
    draw = np.random.default_rng(0)
    columns = ColumnStore(MemoryStore(), 0)
    lists = Ragged(columns.scratch(SPAN, length=20), columns.scratch(np.int32), growth=1.25)
    expected = {row: [] for row in range(1, 20)}
    for value, row in enumerate(draw.integers(1, 20, 2000).tolist(), 1):
        lists.make_room(np.array([row]))
        lists.spans.data["size"][row] += 1
        lists[row][-1] = value
        expected[row].append(value)
        if value % 50 == 0:
            lists.close_gaps()
    assert {row: lists[row].tolist() for row in expected} == expected
    assert np.count_nonzero(lists.cells.data) == 2000
    assert lists.extent < 1.4 * 2000


def test_timers_come_due_in_order_from_compressed_pages():
    timers = Timers(MemoryStore(), Settings())
    times = np.random.default_rng(0).permutation(3000).tolist()
    for time in times:
        timers.touch(f"u{time}", ["products"], time)
    for due, user, feed in list(timers.pop_due(10**6)):
        timers.hurry(due > 1500)
        timers.record(user, feed, ("tea",), due)
    timers.hurry(False)
    assert [user for _, user, _ in timers.pop_due(10**9)] == [f"u{time}" for time in range(3000)]


def test_a_replay_through_a_small_cache_stores_the_same_records(tmp_path, monkeypatch):
    draw = np.random.default_rng(0)
    users, items = draw.integers(0, 1500, 6000), draw.integers(0, 50, 6000)
    log = pl.DataFrame({"time": 1_700_000_000 + 60 * np.arange(6000), "user": users, "item": items})

    def records(name, **settings):
        with (
            Reader([log], Input()) as logs,
            DurableEngine(tmp_path / name, {"models.products": "top-pop", **settings}) as host,
        ):
            Replay(host, logs).run()
            return dict(host.store.scan(USER))

    expected = records("roomy")
    monkeypatch.setattr(reader, "CHUNK_ROWS", 200)
    monkeypatch.setattr(rocks, "_LARGE_BYTES", 10_000)
    monkeypatch.setattr(fetching, "_KEYS_AT_ONCE", 16)
    monkeypatch.setattr(fetching, "_MOST_BYTES", 5000)
    monkeypatch.setattr(shopper_cache, "_LEAST_CLOSED_LINES", 100)
    assert records("small", cache_mb=0.25) == expected
    assert len(expected) > 1400
