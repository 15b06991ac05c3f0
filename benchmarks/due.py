"""Whether the rhythms that reasons state are true: `python -m benchmarks.due --data DIR [NAME...]`.

For its chances, run `tiderec evaluate LOG --feed due`.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import polars as pl

from tiderec import Recommender
from tiderec.schema.events import DAY_MS

RHYTHM = re.compile(r"about every (?:([\d,]+) )?(day|hour)")
SHOPPERS = 1500


def _true_rhythms(shop: Recommender, log: pl.DataFrame, feed: str) -> str:
    """True means that half the gaps between distinct times of purchase are within 50% of what is said."""
    users = log["user"].unique(maintain_order=True).shuffle(seed=0)[:SHOPPERS].to_list()
    pairs = log.filter(pl.col("user").is_in(users)).group_by("user", "item").agg(pl.col("time").dt.epoch("ms").unique())
    times, verdicts = {(user, item): sorted(when) for user, item, when in pairs.iter_rows()}, []
    for user in users:
        for entry in shop.recommend(user, feed, k=30).items:
            if found := RHYTHM.search(entry.reason):
                said = int((found[1] or "1").replace(",", "")) / (24 if found[2] == "hour" else 1)
                verdicts.append((abs(np.diff(times[user, entry.id]) / DAY_MS - said) <= said / 2).mean() >= 0.5)
    return f"{feed} {sum(verdicts):,} of {len(verdicts):,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds NAME/purchases.parquet")
    parser.add_argument("names", nargs="*", default=["complete-journey", "ta-feng"])
    options = parser.parse_args()
    for name in options.names:
        log = pl.read_parquet(options.data / name / "purchases.parquet").sort("time", maintain_order=True)
        with Recommender() as shop:
            shop.learn_many(log)
            print(f"{name}:", "; ".join(_true_rhythms(shop, log, feed) for feed in ("products", "due")), flush=True)


if __name__ == "__main__":
    main()
