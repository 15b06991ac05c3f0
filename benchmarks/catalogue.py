"""A million generated items with titles and vectors, against a tenth as many."""

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.growth import disk_mib
from benchmarks.timing import Row, in_turns, tiderec
from tiderec import Recommender

SIZES = 100_000, 1_000_000
WIDTH = 384
_TOPICS = 2000
_WORDS = 50_000
_ROWS_AT_ONCE = 10_000
_SHOPPERS = 30_000
_PURCHASES = 300_000
_ROUNDS = [range(first, first + 30) for first in range(0, 180, 30)]
_LATER_TIMES = itertools.count(inputs.START_S + inputs.YEAR_S, 5)
_REQUESTS = {
    "a list": lambda at: {"user": at},
    "a list for an item": lambda at: {"user": at, "items": [at]},
    "a list in one category": lambda at: {"user": at, "category": str(at % 5)},
    "a stranger's list": lambda at: {"exclude": [at]},
    "`similar`": lambda at: {"feed": "similar", "items": [at]},
    "`together`": lambda at: {"feed": "together", "items": [at]},
    "`trending`": lambda at: {"feed": "trending"},
}


def write_items(path: Path, count: int) -> None:
    """Each item has a topic, which sets its category, two of its title's six words and half of its vector."""
    draw = np.random.default_rng(0)
    centres = draw.standard_normal((_TOPICS, WIDTH), np.float32)

    def table(items: np.ndarray) -> pa.Table:
        topics = items % _TOPICS
        words = np.column_stack([topics, topics + _TOPICS, draw.random((len(items), 4)) ** 3 * _WORDS]).astype(int)
        vectors = centres[topics] + draw.standard_normal((len(items), WIDTH), np.float32)
        titles = [" ".join(f"w{word}" for word in title) for title in words.tolist()]
        facts = {"item": items, "title": titles, "category": items % 500, "price": 1 + items % 97}
        return pa.table(facts | {"vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH)})

    with pq.ParquetWriter(path, table(np.arange(1)).schema, use_dictionary=False) as writer:
        for first in range(0, count, _ROWS_AT_ONCE):
            writer.write_table(table(np.arange(first, min(first + _ROWS_AT_ONCE, count))))


def _replay(scratch: Path, count: int) -> tuple[Path, np.ndarray]:
    """Returns the state, with the replay's CPU seconds, peak memory and disk."""
    items, purchases, state = scratch / "items.parquet", scratch / "purchases.parquet", scratch / f"state{count}"
    write_items(items, count)
    inputs.shop(_SHOPPERS, count, _PURCHASES, 3).write_parquet(purchases)
    run = tiderec("replay", items, purchases, "--state", state)
    return state, np.array([run.cpu_seconds, run.peak_mib, disk_mib(state)])


def _seconds_each(shop: Recommender, what: str, is_after_purchase: bool, numbers: range) -> float:
    began = time.thread_time()
    for at in numbers:
        if is_after_purchase:
            shop.learn_one({"type": "purchase", "user": at, "item": at + 50, "time": next(_LATER_TIMES)})
        shop.recommend(**_REQUESTS[what](at))
    return (time.thread_time() - began) / len(numbers)


def catalogue(data: Path | None, scratch: Path) -> Iterator[Row]:
    _replay(scratch, 2000)  # in case the kernels need compiling
    (small, small_costs), (large, large_costs) = (_replay(scratch, count) for count in SIZES)
    said = "{:,.0f} CPU s, {:,.0f} MiB, {:,.0f} MiB on disk".format
    yield Row(f"replay of {SIZES[1]:,} items and {_PURCHASES:,} purchases", said(*large_costs), said(*small_costs))
    opened = (tiderec("recommend", 0, "--state", state) for state in (large, small))
    yield Row(
        "opening that state, and one list", *(f"{run.cpu_seconds:.1f} CPU s, {run.peak_mib:,.0f} MiB" for run in opened)
    )
    with ExitStack() as stack:
        shops = [stack.enter_context(Recommender(state)) for state in (large, small)]
        for is_after_purchase, what in itertools.product((False, True), _REQUESTS):
            *seconds, ratio = in_turns(
                *(partial(_seconds_each, shop, what, is_after_purchase) for shop in shops), _ROUNDS
            )
            yield Row(
                what + ", after a purchase" * is_after_purchase,
                *(f"{one * 1e6:,.0f} µs" for one in seconds),
                ratio,
                0.5,
            )
