"""Learning, through the command line and Python, against river."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import polars as pl

from benchmarks import inputs
from benchmarks.peers import river_rate
from benchmarks.timing import Row, Run, tiderec
from tiderec import Recommender
from tiderec.models import MODELS

SMALL = 400_000


def replay(log: pl.DataFrame, scratch: Path, *options: str) -> Run:
    """Into a new state, `scratch / "state"`. A short replay goes first, in case the kernels need compiling."""
    for part in (log.head(4000), log):
        part.write_parquet(scratch / "log.parquet")
        shutil.rmtree(scratch / "state", ignore_errors=True)
        run = tiderec("replay", scratch / "log.parquet", "--state", scratch / "state", *options)
    return run


def _against_river(what: str, log: pl.DataFrame, scratch: Path, target: float | None, *options: str) -> Row:
    """The better of two runs of each."""
    runs, rates = zip(*((replay(log, scratch, *options), river_rate(log)) for _ in range(2)), strict=True)
    run, peer = min(runs), max(rates)
    figure = f"{len(log) / run.seconds:,.0f} events/s, {run.seconds:.1f} s, {run.peak_mib:,.0f} MiB"
    return Row(what, figure, f"river {peer:,.0f}/s", len(log) / run.seconds / peer, target)


def replays(data: Path | None, scratch: Path) -> Iterator[Row]:
    (shop, purchases), (graph, follows) = inputs.purchases(data), inputs.follows(data)
    yield _against_river(f"replay, {shop}", purchases, scratch, 5)
    yield _against_river(f"replay, {shop}, `pimf`", purchases, scratch, 3, "--model", "products=pimf")
    yield _against_river(f"replay, its first {SMALL:,} events", purchases.head(SMALL), scratch, 3.5)
    yield _against_river(f"replay, {graph}", follows, scratch, 3)
    if data and (views := data / "diginetica/events.parquet").exists():
        yield _against_river("replay, Diginetica's views", pl.read_parquet(views).sort("time"), scratch, 5)


def first_run(data: Path | None, scratch: Path) -> Iterator[Row]:
    commands = ("replay", Path(__file__).parents[1] / "examples/orders.csv"), ("recommend", "ann")
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch)):
        for what in ("nothing compiled", "compiled"):
            seconds = sum(tiderec(*command, "--state", scratch / what).seconds for command in commands)
            yield Row(f"the README's `replay` and `recommend`, {what}", f"{seconds:.1f} s")


def shapes(data: Path | None, scratch: Path) -> Iterator[Row]:
    yield _against_river("replay, generated baskets of 100 lines", inputs.shop(2000, 50_000, 10**6, 100), scratch, None)
    yield _against_river("replay, generated celebrities", inputs.celebrities(500_000, 2 * 10**6), scratch, None)
    yield _against_river("replay, 10,000 generated events", inputs.shop(500, 2000, 10_000, 5), scratch, None)


def models(data: Path | None, scratch: Path) -> Iterator[Row]:
    for feed, (_, log) in (("products", inputs.purchases(data)), ("follows", inputs.follows(data))):
        for name in list(MODELS[feed])[1:]:
            what = f"replay of {SMALL:,} events, {feed} `{name}`"
            yield _against_river(what, log.head(SMALL), scratch, None, "--model", f"{feed}={name}")


def in_python(data: Path | None, scratch: Path) -> Iterator[Row]:
    log = inputs.purchases(data)[1].head(SMALL)
    events = log.with_columns(type=pl.lit("purchase")).to_dicts()
    Recommender().learn_many(log.head(4000))
    for what, target in (("learn_one", 2), ("learn_many", None)):
        shutil.rmtree(scratch / "state", ignore_errors=True)
        began = time.perf_counter()
        with Recommender(state=scratch / "state") as shop:
            for argument in events if what == "learn_one" else [log]:
                getattr(shop, what)(argument)
        rate, peer = len(log) / (time.perf_counter() - began), river_rate(log)
        yield Row(
            f"`{what}`, {SMALL:,} events, durable", f"{rate:,.0f} events/s", f"river {peer:,.0f}/s", rate / peer, target
        )
