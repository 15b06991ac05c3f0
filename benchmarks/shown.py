"""What learning from `shown` does to lists for real shoppers: `python -m benchmarks.shown --data DIR`.

Each basket of Ta-Feng is preceded by a list. The shopper sees place n one time in n to the 0.7, and clicks what they
see and are about to buy. The baskets are real and the clicks generated. Since lists change nothing that is bought, this
shows what learning and exploring cost where the ranker is right already.
"""

import argparse
import math
import random
import time
from pathlib import Path

import polars as pl

from tiderec.schema.batch import Batch
from tiderec.schema.events import parse_event
from tiderec.workers.durable import DurableEngine

SETTINGS = {
    "no `shown`": None,
    "`shown`, with neither": {"learn": False, "explore": 0, "fatigue": 0.6},
    "learning": {"explore": 0},
    "learning and exploring": {},
}
_AT_ONCE = 20  # baskets


def run(baskets: list[dict], impressions: dict | None) -> tuple[float, float, float]:
    """Of the later half: NDCG@10, and CPU microseconds for a list and for taking in a basket's events."""
    draw = random.Random(0)
    gains = []
    asking = learning = 0.0
    with DurableEngine(None, {f"impressions.{name}": value for name, value in (impressions or {}).items()}) as host:
        for first in range(0, len(baskets), _AT_ONCE):
            some = baskets[first : first + _AT_ONCE]
            began = time.process_time()
            lists = [host.engine.recommend(basket["user"], "products", at=some[0]["time"] * 1000) for basket in some]
            asked = time.process_time() - began
            events = []
            for basket, answer in zip(some, lists, strict=True):
                items = [entry.id for entry in answer.items]
                events += [] if impressions is None else _responses(basket, items, draw)
                events += [{**_who(basket), "type": "purchase", **line} for line in basket["lines"]]
                gains.append(_ndcg(items, {line["item"] for line in basket["lines"]}))
            batch = Batch.of(map(parse_event, events))
            began = time.process_time()
            host.engine.apply(batch)
            if first >= len(baskets) // 2:
                learning += time.process_time() - began
                asking += asked
    later = gains[len(gains) // 2 :]
    return sum(later) / len(later), asking / len(later) * 1e6, learning / len(later) * 1e6


def _who(basket: dict) -> dict:
    return {"user": basket["user"], "time": basket["time"]}


def _responses(basket: dict, items: list[str], draw: random.Random) -> list[dict]:
    wanted = {line["item"] for line in basket["lines"]}
    seen = [item for place, item in enumerate(items, 1) if draw.random() < place**-0.7]
    clicks = [{**_who(basket), "type": "click", "item": item} for item in seen if item in wanted]
    return [{**_who(basket), "type": "shown", "items": items}, *clicks]


def _ndcg(items: list[str], wanted: set[str]) -> float:
    ideal = sum(1 / math.log2(place + 2) for place in range(min(len(wanted), 10)))
    return sum(1 / math.log2(place + 2) for place, item in enumerate(items) if item in wanted) / ideal


def read_baskets(data: Path, count: int) -> list[dict]:
    """The log has only dates, so a day's baskets are put half a minute apart."""
    log = pl.read_parquet(data / "ta-feng/purchases.parquet").sort("time", maintain_order=True)
    lines = pl.struct("item", "category", "price", "quantity").alias("lines")
    baskets = log.group_by("time", "user", maintain_order=True).agg(lines)[:count]
    seconds = pl.int_range(pl.len()).over("time") * 30
    return baskets.with_columns(time=pl.col("time").dt.epoch("s") + seconds.clip(0, 86_399)).to_dicts()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--baskets", type=int, default=40_000)
    options = parser.parse_args()
    baskets = read_baskets(options.data, options.baskets)
    for name, impressions in SETTINGS.items():
        ndcg, asking, learning = run(baskets, impressions)
        print(f"{name}: NDCG@10 {ndcg:.4f}, {asking:.0f} µs a list, {learning:.0f} µs to take in a basket", flush=True)


if __name__ == "__main__":
    main()
