"""How time, memory and disk grow with the log and with the number of users. The logs are generated."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks import inputs
from benchmarks.learning import replay
from benchmarks.peers import river_rate
from benchmarks.timing import Row, tiderec


def disk_mib(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*")) / 2**20


def growth(data: Path | None, scratch: Path) -> Iterator[Row]:
    first = None
    for millions in (1, 3, 10):
        run = replay(inputs.shop(1000, 20_000, millions * 10**6, 10, years=millions), scratch)
        each, disk = run.seconds / millions, disk_mib(scratch / "state")
        first = first or each
        figure = f"{each:.1f} µs an event ({each / first:.2f}x), {run.peak_mib:,.0f} MiB, {disk:,.0f} MiB on disk"
        yield Row(f"replay, {millions} M events of the same 1,000 users", figure)
    log = inputs.shop(10**6, 10**5, 10**7, 1.5)
    run, peer = replay(log, scratch), river_rate(log)
    figure = f"{run.seconds:.0f} s, {run.peak_mib:,.0f} MiB, {disk_mib(scratch / 'state'):,.0f} MiB on disk"
    ratio = len(log) / run.seconds / peer
    yield Row("replay, 10 M events, 1 M users, 100,000 items", figure, f"river {peer:,.0f}/s", ratio, 3)
    run = tiderec("recommend", log["user"][0], "--state", scratch / "state")
    yield Row("restart and one list from that state", f"{run.seconds:.1f} s, {run.peak_mib:,.0f} MiB")


def publishing(data: Path | None, scratch: Path) -> Iterator[Row]:
    log = inputs.shop(10**6, 10**5, 3 * 10**6, 3, years=2 / 365)
    run = replay(log, scratch, "--publish", "--out", str(scratch / "lists.jsonl"))
    yield Row("`replay --publish`, 3 M events in two days, 1 M users", f"{run.seconds:.0f} s, {run.peak_mib:,.0f} MiB")


def churn(data: Path | None, scratch: Path) -> Iterator[Row]:
    log = inputs.shop(1000, 10_000, 10**6, 10, years=5)
    for ranges in (1, 10, 100):
        run = replay(log.with_columns(pl.col("item") + pl.int_range(pl.len()) * ranges // pl.len() * 10_000), scratch)
        figure = f"{run.peak_mib:,.0f} MiB, {disk_mib(scratch / 'state'):,.0f} MiB on disk"
        yield Row(f"replay, 1 M events, in which {ranges} ranges of 10,000 items follow each other", figure)


def visitors(data: Path | None, scratch: Path) -> Iterator[Row]:
    for millions in (3, 10):
        log = inputs.shop(1, 20_000, millions * 10**6, 1).select("time", "item")
        run = replay(log.with_columns(type=pl.lit("view"), user=pl.int_range(pl.len())), scratch)
        figure = f"{run.seconds:.0f} s, {run.peak_mib:,.0f} MiB, {disk_mib(scratch / 'state'):,.0f} MiB on disk"
        yield Row(f"replay, {millions} M visitors with one view each", figure)
