"""The ratings and sites feeds: `python -m benchmarks.ratings --data DIR [--accuracy]`.

Speed is that of a whole `tiderec replay` process into a new RocksDB folder, from start-up to its last commit, against
the bare `learn_one` loop of river's BiasedMF over ratings already in memory. The two take turns, and each keeps its
best round. With `--accuracy` it prints the figures of the rating and site models in docs/models/ instead.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb
from river import reco

SHARES = (0.99, 0.8, 0.5, 0.2)
AS_PRINTED = "centred=false,regularization=0.1,sorec_weight=1"
TRUST_MODELS = ("social", "social,use_trust=false", "pmf", "sorec", "rste", "rwt", "trust", "biases", "user-mean")


def _tiderec(*arguments: object) -> str:
    command = [sys.executable, "-m", "tiderec", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True).stdout


def _shuffled(folder: Path, with_trust: bool) -> duckdb.DuckDBPyRelation:
    """The events in a fixed random order, a second apart."""
    events = duckdb.read_parquet(str(folder / "ratings.parquet"))
    events = events.select("'rating' AS type, \"user\", item, NULL::VARCHAR AS target, value::DOUBLE AS value")
    if with_trust:
        trust = duckdb.read_parquet(str(folder / "trust.parquet")).filter('"user" != target')
        events = events.union(trust.select("'trust', \"user\", NULL, target, 1"))
    return events.select('*, 1600000000 + row_number() OVER (ORDER BY hash("user", item, target)) AS time').order(
        "time"
    )


def _replay(log: Path) -> tuple[float, float]:
    """Wall seconds and CPU seconds."""
    with tempfile.TemporaryDirectory() as state:
        before, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        _tiderec("replay", log, "--state", state)
        return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _river(ratings: list[tuple[str, str, float]]) -> tuple[float, float]:
    model = reco.BiasedMF(n_factors=10, seed=0)
    before, began = time.process_time(), time.perf_counter()
    for user, item, value in ratings:
        model.learn_one(user, item, value)
    return time.perf_counter() - began, time.process_time() - before


def measure(data_folder: Path | str, name: str = "epinions", rounds: int = 2) -> dict[str, Any]:
    """Events a second. river has no use for trust, so the replay is timed both with it and without."""
    folder = Path(data_folder, name)
    ratings = _shuffled(folder, False).select('"user", item, value').fetchall()
    with tempfile.TemporaryDirectory() as scratch:
        logs = {"ratings_and_trust": _shuffled(folder, True), "ratings_alone": _shuffled(folder, False)}
        sizes = {"river": len(ratings)} | {label: len(events) for label, events in logs.items()}
        for label, events in (logs | {"warm_up": logs["ratings_and_trust"].limit(5000)}).items():
            events.write_parquet(f"{scratch}/{label}.parquet")
        _replay(Path(scratch, "warm_up.parquet"))  # compiles the kernels, if this machine has not yet
        timings = [
            {"river": _river(ratings)} | {label: _replay(Path(scratch, f"{label}.parquet")) for label in logs}
            for _ in range(rounds)
        ]
    figures: dict[str, Any] = {"data": name}
    for label, size in sizes.items():
        wall, cpu = min(timing[label] for timing in timings)
        figures[label] = {"events": size, "per_second": round(size / wall), "per_cpu_second": round(size / cpu)}
        figures[label]["ratio"] = round(figures[label]["per_second"] / figures["river"]["per_second"], 2)
    return figures


def _errors(logs: list[Path], models: tuple[str, ...], share: float = 0.8) -> dict[str, Any]:
    options = [f"--model={model}" for model in models]
    report = json.loads(
        _tiderec(
            "evaluate", *logs, *options, "--protocol=random", f"--train-share={share}", "--sample=1000000", "--json"
        )
    )
    return {row["name"]: row["metrics"] | {"by_known_values": row["breakdowns"]["activity"]} for row in report["rows"]}


def accuracy(data_folder: Path | str) -> dict[str, Any]:
    def logs(name: str, *parts: str) -> list[Path]:
        return [Path(data_folder, name, f"{part}.parquet") for part in parts]

    epinions, published = (
        logs("epinions", "ratings", "trust"),
        ("pmf", "sorec", f"pmf,{AS_PRINTED}", f"sorec,{AS_PRINTED}"),
    )
    with tempfile.TemporaryDirectory() as scratch:
        plays, tags = logs("lastfm-2k", "counts", "tags")
        searches = Path(scratch, "searches.parquet")
        uses = duckdb.read_parquet(str(tags)).aggregate('"user", tag AS query, count(*) AS count').order("ALL")
        uses.write_parquet(str(searches))
        lastfm = _errors([plays, searches], ("log-normal", "cpfm", "pfm", "biases", "user-mean"))
    return {
        "lastfm-2k": lastfm,
        "filmtrust": _errors(logs("filmtrust", "ratings", "trust"), TRUST_MODELS),
        "ml-latest-small": _errors(
            logs("ml-latest-small", "ratings", "tags"),
            ("social", "pmf", "sorec-user", "sorec-item", "biases", "user-mean"),
        ),
        "epinions": _errors(epinions, TRUST_MODELS),
        "epinions_by_share": {share: _errors(epinions, published, share) for share in SHARES},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds NAME/ratings.parquet and so on")
    parser.add_argument("--name", default="epinions", help="the data set to time; it needs a trust.parquet too")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--accuracy", action="store_true")
    options = parser.parse_args()
    figures = accuracy(options.data) if options.accuracy else measure(options.data, options.name, options.rounds)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
