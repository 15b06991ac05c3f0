"""Times every feature beside its peer, and prints a table of ratios: `python -m benchmarks [--data DIR] [PART...]`.

DIR holds complete-journey/purchases.parquet, ego-twitter/follows.parquet and epinions/{ratings,trust}.parquet.
Without it, logs are generated, and the parts that need real data are left out.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import catalogue, growth, http, inputs, kafka, learning, lists, ratings, refit, rules, stalls
from benchmarks.timing import Row, print_rows


def _http(data: Path | None, scratch: Path) -> Iterator[Row]:
    for name, log in inputs.shops(data):
        found = http.measure(log)
        peer = f"constant reply {found['constant']['requests_per_second']:,}/s"
        for kind in ("fresh", "cart", "repeated"):
            figure = f"{found[kind]['requests_per_second']:,} requests/s, p99 {found[kind]['p99_ms']} ms"
            yield Row(f"a {kind} list over HTTP, {name}", figure, peer, found[kind]["ratio"], 0.3)
        page, one = found["alone_ms"]["page"], found["alone_ms"]["fresh"]
        yield Row(f"a page of five rails, {name}", f"{page} ms", f"one list {one} ms", one / page, 0.33)


def _kafka(data: Path | None, scratch: Path) -> Iterator[Row]:
    found = kafka.measure(data, parts=("quix", "workers"))
    ours, peer = found["workers"], f"Quix Streams' counter {found['quix']['events_a_cpu_second']:,}"
    figure = f"{ours['events_a_cpu_second']:,} events a CPU second, {ours['lists_an_event']} lists an event"
    yield Row("Kafka worker, learning and publishing", figure, peer, found["ratio"], 1)


def _refit(data: Path | None, scratch: Path) -> Iterator[Row]:
    found = refit.measure(data) if data else {}
    for kind, target in (("warm", 2), ("cold", None)) if found else ():
        one = found[kind]
        peer = f"implicit at {one['als_factors']:.0f} factors {one['als_seconds']:.1f} s"
        yield Row(f"`cb-mf` refit, {kind}", f"{one['seconds']:.1f} CPU s", peer, one["ratio"], target)


def _ratings(data: Path | None, scratch: Path) -> Iterator[Row]:
    found = ratings.measure(data) if data else {}
    for log in ("ratings_and_trust", "ratings_alone") if found else ():
        rate, peer = (found[name]["per_second"] for name in (log, "river"))
        yield Row(
            f"replay, Epinions {log.replace('_', ' ')}", f"{rate:,} events/s", f"river {peer:,}/s", rate / peer, 3
        )


PARTS = {
    "replays": learning.replays,
    "python": learning.in_python,
    "lists": lists.lists,
    "rules": rules.rules,
    "ratings": _ratings,
    "http": _http,
    "stalls": stalls.stalls,
    "kafka": _kafka,
    "refit": _refit,
    "first": learning.first_run,
    "shapes": learning.shapes,
    "models": learning.models,
    "chores": lists.chores,
    "growth": growth.growth,
    "publishing": growth.publishing,
    "catalogue": catalogue.catalogue,
    "churn": growth.churn,
    "visitors": growth.visitors,
}


def _rows_of(part: str, data: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from PARTS[part](data, Path(scratch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    print_rows(row for name in options.parts or PARTS for row in _rows_of(name, options.data))


if __name__ == "__main__":
    main()
