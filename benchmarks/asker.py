"""A process that learns a log, and then times the lists that `benchmarks/lists.py` asks for.

It is run by its path, and uses only what every release has, so that it can time another checkout too.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from tiderec import Recommender


def _ask_for_each(shop: Recommender, users: list, wishes: dict) -> None:
    for user in users:
        shop.recommend(user, **wishes)


def _seconds_each(shop: Recommender, users: list, threads: int = 0, **wishes: object) -> float:
    """CPU time, but wall time with `threads`. With no users, it makes everyone's lists."""
    began = time.perf_counter()
    if not users:
        count = sum(1 for _ in shop.recommend_all())
        return (time.perf_counter() - began) / count
    if threads:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda first: _ask_for_each(shop, users[first::threads], wishes), range(threads)))
        return (time.perf_counter() - began) / len(users)
    began = time.thread_time()
    _ask_for_each(shop, users, wishes)
    return (time.thread_time() - began) / len(users)


def main(log_path: str, state: str, model: str) -> None:
    log = pl.read_parquet(log_path)
    in_memory = Recommender(models={"products": model})
    in_memory.learn_many(log)
    with Recommender(state, models={"products": model}) as shop:
        shop.learn_many(log)
    shops = {"memory": in_memory, "disk": Recommender(state, read_only=True)}
    for line in sys.stdin:
        asked = json.loads(line)
        print(_seconds_each(shops[asked.pop("shop")], **asked), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
