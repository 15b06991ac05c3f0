"""Making lists, and the other things done with a finished state.

`python -m benchmarks.lists [--data DIR] [--against CHECKOUT] [--model NAME]` also compares with another version.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import inputs
from benchmarks.learning import SMALL, replay
from benchmarks.peers import Implicit
from benchmarks.timing import Row, in_turns, print_rows, tiderec

ROUNDS = 9
USERS_A_ROUND = 600
_HERE = Path(__file__).parent

Asker = Callable[..., float]


@contextmanager
def _asker(checkout: Path, log: Path, model: str) -> Iterator[Asker]:
    """It gives the seconds for each list."""
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-P", _HERE / "asker.py", log, state, model]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        ) as one:

            def ask(users: list, shop: str = "memory", **options: object) -> float:
                print(json.dumps({"users": users, "shop": shop, **options}), file=one.stdin, flush=True)
                return float(one.stdout.readline())

            yield ask


def _row(what: str, ours: Callable, peer: str, theirs: Callable, rounds: list[list], target: float | None) -> Row:
    seconds, peer_seconds, ratio = in_turns(ours, theirs, rounds)
    return Row(what, f"{seconds * 1e6:,.0f} µs a list", f"{peer} {peer_seconds * 1e6:,.0f} µs", ratio, target)


def _compare(name: str, log: pl.DataFrame, ask: Asker, earlier: Asker | None) -> Iterator[Row]:
    """Each round asks for other users, as far as the log has them."""
    everyone = log["user"].unique(maintain_order=True).sample(fraction=1, shuffle=True, seed=0).to_list()
    starts = range(0, (ROUNDS + 1) * USERS_A_ROUND, USERS_A_ROUND)
    rounds = [[everyone[at % len(everyone)] for at in range(start, start + USERS_A_ROUND)] for start in starts]
    implicit = Implicit(log)
    for shop, where, target in (("memory", "from memory", 2), ("disk", "from RocksDB", 1.3)):
        what = f"one list {where}, {name}"
        if earlier:
            yield _row(what, partial(ask, shop=shop), "the other checkout", partial(earlier, shop=shop), rounds, 1.6)
        yield _row(what, partial(ask, shop=shop), "implicit", implicit.one_by_one, rounds, target)
    cart = log["item"].value_counts(sort=True)["item"].head(10).to_list()
    yield _row(
        f"one list with ten `items`, {name}", partial(ask, items=cart), "implicit", implicit.one_by_one, rounds, None
    )
    longer = [users * 3 for users in rounds]
    yield _row(f"two threads, {name}", partial(ask, threads=2), "one thread", partial(ask, threads=1), longer, 1.4)
    yield _row(
        f"lists for everyone, {name}",
        lambda _: ask([]),
        "implicit's batch",
        implicit.at_once,
        [everyone[:5000]] * 4,
        2.5,
    )


def lists(data: Path | None, scratch: Path, against: Path | None = None, model: str = "ranker") -> Iterator[Row]:
    for name, log in inputs.shops(data):
        log.write_parquet(path := scratch / "log.parquet")
        with ExitStack() as askers:
            ask = askers.enter_context(_asker(_HERE.parent, path, model))
            earlier = against and askers.enter_context(_asker(against, path, model))
            yield from _compare(name, log, ask, earlier)


def chores(data: Path | None, scratch: Path) -> Iterator[Row]:
    name, log = inputs.purchases(data)
    state, part, out = scratch / "state", scratch / "log.parquet", scratch / "lists.jsonl"
    run = replay(log.head(SMALL // 4), scratch, "--publish", "--out", str(out))
    count = len(out.read_bytes().splitlines())
    yield Row(f"`replay --publish`, {SMALL // 4:,} events, daily second looks", f"{run.seconds:.1f} s, {count:,} lists")
    replay(log, scratch)
    (scratch / "refit.jsonl").write_text(f'{{"type": "refit", "time": "{log["time"].max()}"}}')
    commands = {
        "`--help`": ["--help"],
        f"restart and one list, {name}": ["recommend", log["user"][0], "--state", state],
        "`recommend --all`": ["recommend", "--all", "--json", "--state", state],
        "the same log again": ["replay", part, "--state", state],
        "restart, `refit` and commit": ["replay", scratch / "refit.jsonl", "--state", state],
        "`backup`": ["backup", scratch / "backup", "--state", state],
        "`restore`": ["restore", scratch / "backup", "--state", scratch / "restored"],
        "`evaluate`, the ranker and a baseline": ["evaluate", part, "--model", "ranker"],
    }
    for what, command in commands.items():
        run = tiderec(*command)
        yield Row(what, f"{run.seconds:.1f} s, {run.peak_mib:,.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--model", default="ranker")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_rows(lists(options.data, Path(scratch), options.against, options.model))


if __name__ == "__main__":
    main()
