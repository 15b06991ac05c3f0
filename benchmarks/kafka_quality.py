"""What sharing out the users costs in NDCG@10: `python -m benchmarks.kafka_quality --data DIR`.

The real worker loop runs on the simulated Kafka of the tests. The whole log is in the topic before the workers start,
which is the worst case for skew between partitions. Questions are put in the log's last fifth:

| products | just before a basket: what will be in it? |
| cart | with half of a basket as `items`: what is the rest? |
| next | just before a visitor first touches an item, if they have touched another: which is it? |
"""

import argparse
import json
import random
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from tests.cluster.simulation import Cluster
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.lists import Recommendations
from tiderec.schema.settings import Input
from tiderec.stream.logs import read_batches
from tiderec.workers.durable import DurableEngine

LOGS = ("ta-feng/purchases.parquet", "diginetica/events.parquet")
EVENTS_A_MS = 40  # at which the log was sent
GAINS = 1 / np.log2(np.arange(2, 12))

Question = tuple[Event, set[str]]
"""A request, and the items that answer it."""


def _questions(lines: list[Event], before: set[str], has_views: bool) -> dict[str, Question]:
    """About one user's events at one time."""
    first, items = lines[0], list(dict.fromkeys(line.item for line in lines))

    def request(**wishes: Any) -> Event:
        return Event("request", first.time, user=first.user, k=len(GAINS), **wishes)

    if has_views:
        return {"next": (request(feed="discover"), {first.item})} if before and first.item not in before else {}
    questions = {"products": (request(), set(items))} if before else {}
    given = set(random.Random(first.user).sample(items, len(items) // 2))
    return questions | ({"cart": (request(items=sorted(given)), set(items) - given)} if given else {})


def _with_questions(log: list[Event], sample: int) -> tuple[list[Event], dict[str, set[str]]]:
    """Also returns the right items for each request, by its id."""
    log = sorted((event for event in log if event.user and event.item), key=lambda event: (event.time, event.user))
    has_views, touched, late = any(event.type == "view" for event in log), dict[str, set[str]](), []
    at = 0
    for (user, _), group in groupby(log, lambda event: (event.user, event.time)):
        lines, before = list(group), touched.setdefault(user, set())
        if at > 0.8 * len(log) and (questions := _questions(lines, before, has_views)):
            late.append((at, questions))
        before.update(line.item for line in lines)
        at += len(lines)
    right = {}
    for at, questions in sorted(random.Random(0).sample(late, min(sample, len(late))), key=lambda one: -one[0]):
        for kind, (request, items) in questions.items():
            request.id = f"{kind}/{at}"
            right[request.id] = items
            log.insert(at, request)
    return log, right


def _ndcg(lists: list[Recommendations], right: dict[str, set[str]]) -> dict[str, float]:
    assert {one.request for one in lists} == set(right), "a request was not answered"
    marks: dict[str, list[float]] = {}
    for one in lists:
        items = right[one.request]
        gain = sum(gain for gain, entry in zip(GAINS, one.items, strict=False) if entry.id in items)
        marks.setdefault(one.request.partition("/")[0], []).append(gain / GAINS[: len(items)].sum())
    return {kind: float(np.mean(some)) for kind, some in marks.items()}


def _on_one_engine(log: list[Event], seed: int) -> list[Recommendations]:
    with DurableEngine(None, {"seed": seed}) as durable:
        return durable.engine.apply(Batch.of(log))


def _on_workers(log: list[Event], seed: int, workers: int, shared: int | None) -> list[Recommendations]:
    overrides = {"seed": seed, "publish.feeds": (), "kafka.checkpoint_seconds": 2}
    cluster = Cluster(seed, overrides | ({"kafka.sampled_events": shared} if shared else {}), fetch_size=4000)
    for start in range(0, len(log), EVENTS_A_MS):
        cluster.send(log[start : start + EVENTS_A_MS])
        cluster.now += 1
    for name in range(workers):
        cluster.members.append(cluster.start(name))
    cluster.settle()
    return cluster.lists()


def _compare(path: Path, events: int, sample: int, workers: int, seeds: int, shared: int | None) -> dict[str, Any]:
    """Returns means over the seeds, since one run differs from the next by a percent or so."""
    log: list[Event] = []
    for batch in read_batches([path], Input(type="purchase" if path.stem == "purchases" else None)):
        log += batch[: events - len(log)].events()
    log, right = _with_questions(log, sample)
    alone = [_ndcg(_on_one_engine(log, seed), right) for seed in range(seeds)]
    together = [_ndcg(_on_workers(log, seed, workers, shared), right) for seed in range(seeds)]
    results = {}
    for kind in alone[0]:
        one, many = (np.mean([run[kind] for run in runs]) for runs in (alone, together))
        results[kind] = {"one_engine": round(one, 4), "workers": round(many, 4), "ratio": round(many / one, 3)}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--logs", nargs="+", default=LOGS, help="within the data folder")
    parser.add_argument("--events", type=int, default=400_000, help="from the beginning of each")
    parser.add_argument("--sample", type=int, default=4000)
    parser.add_argument("--workers", type=int, choices=(1, 2, 4), default=4)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--shared", type=int, help="kafka.sampled_events")
    given = parser.parse_args()
    for log in given.logs:
        results = _compare(given.data / log, given.events, given.sample, given.workers, given.seeds, given.shared)
        print(log, json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
