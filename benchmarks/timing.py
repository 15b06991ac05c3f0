"""Rows of results, and timed runs of the command line."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any, NamedTuple

# A child starts with its parent's peak memory on its record, so a small process in between does the measuring.
_MEASURE = """
import json, resource, subprocess, sys, time
began = time.perf_counter()
run = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
mib = used.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
sys.exit(run.stderr) if run.returncode else print(json.dumps([seconds, mib, used.ru_utime + used.ru_stime]))
"""


class Row(NamedTuple):
    what: str
    figure: str
    against: str = ""
    ratio: float | None = None  # above 1 is better than the peer
    target: float | None = None


def print_rows(rows: Iterable[Row]) -> None:
    print("| what | tiderec | against | ratio | target |\n|---|---|---|---|---|")
    for row in rows:
        ratios = (f"{row.ratio:.2f}x" if row.ratio else "", f"{row.target}x" if row.target else "")
        print("|", " | ".join([*row[:3], *ratios]), "|", flush=True)


def in_turns(ours: Callable[[Any], float], theirs: Callable[[Any], float], rounds: Sequence) -> tuple[float, ...]:
    """The median of each one's seconds, and of theirs over ours. They take turns, and the first round only warms up."""
    pairs = [(ours(one), theirs(one)) for one in rounds][1:]
    return *map(median, zip(*pairs, strict=True)), median(other / own for own, other in pairs)


class Run(NamedTuple):
    seconds: float  # from the start of the process to its exit
    peak_mib: float
    cpu_seconds: float


def tiderec(*arguments: object) -> Run:
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "tiderec", *map(str, arguments)]
    return Run(*json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
