"""The ranker beside simple rivals, and what each family of its signals adds: `python -m benchmarks.ranker --data DIR`.

It prints NDCG@10 from `tiderec evaluate`. With `--signals`, each family is left out in turn.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from tiderec.models.follows.ranker.signals import SIGNALS as FOLLOW_SIGNALS
from tiderec.models.purchases.ranker.signals import SIGNALS as PRODUCT_SIGNALS

TASKS = (
    ("products", "complete-journey"),
    ("products", "ta-feng"),
    ("discover", "complete-journey"),
    ("discover", "ta-feng"),
    ("follows", "ego-twitter"),
    ("follows", "epinions"),
    ("follows", "bitcoin-otc"),
)
PRODUCT_RIVALS = ("recency-trending,weight=0.05", "recency-trending,weight=0.5")


def _rows(feed: str, by_family: bool) -> list[str]:
    kind, signals = ("follow", FOLLOW_SIGNALS) if feed == "follows" else ("product", PRODUCT_SIGNALS)
    families = dict.fromkeys(signal.family for signal in signals.values() if signal.family and by_family)
    rivals = () if feed == "follows" else PRODUCT_RIVALS
    return ["ranker", *rivals, *(f"ranker,ranker.without_{kind}_signals={family}" for family in families)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds NAME/purchases.parquet or NAME/follows.parquet")
    parser.add_argument("--signals", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="FEED:NAME")
    options = parser.parse_args()
    for feed, name in [task.split(":") for task in options.only] if options.only else TASKS:
        log = options.data / name / ("follows.parquet" if feed == "follows" else "purchases.parquet")
        command = [
            sys.executable,
            "-m",
            "tiderec",
            "evaluate",
            log,
            f"--feed={feed}",
            "-k10",
            "--sample=8000",
            "--json",
        ]
        command += [f"--model={row}" for row in _rows(feed, options.signals)]
        report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        for row in report["rows"]:
            print(feed, name, row["name"], f"{row['metrics']['ndcg@10']:.4f}", sep="\t", flush=True)


if __name__ == "__main__":
    main()
