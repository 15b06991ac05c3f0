"""A worker on real Kafka, beside a Quix Streams app that only counts: `python -m benchmarks.kafka [--data DIR]`.

It starts a broker as `make broker` does, or uses TIDEREC_TEST_BROKERS, and reads CPU time from Linux's /proc. Each
event is one JSON message, and workers have default settings. Quix Streams needs an older librdkafka than ours, so it
is installed in an environment of its own, under build/.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.kafka.apache import BUILD, Apache
from tests.kafka.brokers import Brokers
from tests.kafka.workers import Workers
from tiderec.schema.events import DAY_MS, Event
from tiderec.stream.codec import encode
from tiderec.stream.logs import read_batches
from tiderec.workers.cluster.context import wall_ms
from tiderec.workers.cluster.partitions import partitions_of

QUIX = "quixstreams==3.28.1"
WARM_UP = 10_000  # events, which load the kernels and are not timed
PARTITIONS = 4
LIVE_RATE = 200  # events a second
PARTS = ("quix", "workers", "latency", "views", "purchases", "rush", "questions", "faust")


def _purchases(data: Path | None, name: str, count: int) -> list[Event]:
    """The beginning of a log, moved so that it ends now."""
    events: list[Event] = []
    if data is None:
        draw = np.random.default_rng(0)
        for basket, user in enumerate(draw.integers(0, count // 50, count // 10).tolist()):
            items = (draw.random(10) ** 3 * 20_000).astype(int).tolist()
            events += [Event("purchase", basket * 600 * DAY_MS // count, user=f"u{user}", item=f"i{i}") for i in items]
    else:
        for batch in read_batches([data / name / "purchases.parquet"]):
            events += batch[: count - len(events)].events()
    shift = wall_ms() - events[-1].time
    return [msgspec.structs.replace(event, time=event.time + shift) for event in events]


def _rush(count: int) -> list[Event]:
    """Generated baskets of five lines, over 5,000 items and within one day. A shopper has eight of them, on average."""
    draw = np.random.default_rng(0)
    start = wall_ms() - 2 * DAY_MS
    events = []
    for basket, user in enumerate(draw.integers(0, count // 40, count // 5).tolist()):
        items = (draw.random(5) ** 3 * 5000).astype(int).tolist()
        events += [
            Event("purchase", start + basket * 5 * DAY_MS // count, user=f"u{user}", item=f"i{i}") for i in items
        ]
    return events


def _visits(count: int) -> list[Event]:
    """Generated and interleaved visits of 20 events, over 50,000 items: 95% views, 3% carts and 2% purchases."""
    draw = np.random.default_rng(0)
    visit = np.arange(count) // 20
    times = np.sort(draw.integers(0, DAY_MS, count // 20 + 1))[visit] + draw.integers(0, 600_000, count)
    items = ((draw.random(count // 20 + 1) ** 3 * 50_000)[visit] + draw.random(count) ** 2 * 200).astype(int) % 50_000
    kinds = draw.choice(["view", "cart", "purchase"], count, p=[0.95, 0.03, 0.02])
    rows = zip(kinds.tolist(), (times + wall_ms() - 2 * DAY_MS).tolist(), visit.tolist(), items.tolist(), strict=True)
    return [
        Event(kind, ms, user=f"u{user}", item=f"i{item}") for kind, ms, user, item in sorted(rows, key=itemgetter(1))
    ]


class Rig:
    """Workers, a producer and a subscriber."""

    def __init__(self, brokers: Brokers, workers: Workers) -> None:
        self.brokers, self.topics, self.workers = brokers, brokers.topics, workers
        common = {"bootstrap.servers": brokers.address, "socket.nagle.disable": True, "log_level": 3}
        keyed = common | {"partitioner": "murmur2_random", "enable.idempotence": True}
        self.producer = Producer(keyed | {"linger.ms": 0})
        self._loader = Producer(keyed | {"transactional.id": brokers.kafka.prefix, "queue.buffering.max.messages": 0})
        self._loader.init_transactions()
        self.consumer = Consumer(common | {"group.id": "bench", "enable.auto.commit": False})
        self.consumer.assign([TopicPartition(*place, 0) for place in brokers.places(self.topics.recommendations)])

    def start(self, count: int, events: list[Event], *options: str) -> None:
        workers = self.workers
        for name in map(str, range(count)):
            workers.start(name, *options)
        workers.until(
            lambda: (
                sum(workers.owns(name, max(PARTITIONS // count, 1)) for name in workers.running)
                == min(count, PARTITIONS)
            )
        )
        self.send(events[:WARM_UP])
        self.drain(events[WARM_UP - 1].time)
        workers.until(lambda: all("refit adopted" in workers.log(name) for name in workers.running))

    def send(self, events: list[Event]) -> None:
        """In one transaction, so that the reader finds them all at once, whatever our own pace."""
        self._loader.begin_transaction()
        for value, key in [(encode(event), event.user) for event in events]:
            self._loader.produce(self.topics.events, value, key)
        self._loader.commit_transaction()

    def drain(self, time_ms: int) -> int:
        """Waits for the answer to a request on each partition, and returns how many lists came before them."""
        waiting, lists = {f"last-{time_ms}-{at}" for at in range(16)}, -16
        for at, user in enumerate(sorted(waiting)):
            request = encode(Event("request", time_ms, user=user, k=1))
            self.producer.produce(self.topics.events, request, partition=at % PARTITIONS)
        while waiting:
            assert all(process.poll() is None for process in self.workers.running.values()), self.workers.log("0")
            messages = self.consumer.consume(10_000, 0.02)
            waiting.difference_update(one.key().decode().partition("|")[0] for one in messages)
            lists += len(messages)
        return lists

    def cpu_seconds(self) -> np.ndarray:
        """By worker."""
        texts = (Path(f"/proc/{one.pid}/stat").read_text() for one in self.workers.running.values())
        stats = (text.rpartition(")")[2].split() for text in texts)
        return np.array([int(fields[11]) + int(fields[12]) for fields in stats]) / os.sysconf("SC_CLK_TCK")


@contextmanager
def _broker() -> Iterator[str]:
    if address := os.environ.get("TIDEREC_TEST_BROKERS"):
        yield address
        return
    with tempfile.TemporaryDirectory() as folder, closing(Apache(folder)) as kafka:
        kafka.start()
        yield kafka.address()


@contextmanager
def _rig(address: str, module: str = "tiderec") -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder, closing(Brokers(address)) as brokers:
        brokers.options["session_seconds"] = 10
        brokers.prepare()
        workers = Workers(brokers, Path(folder), module)
        workers.environment = {}
        with closing((rig := Rig(brokers, workers)).consumer):
            yield rig
            rig.producer.flush()


def _work_off(rig: Rig, events: list[Event], count: int) -> tuple[np.ndarray, int]:
    """Returns each worker's CPU seconds for a backlog, and how many lists they published."""
    rig.start(count, events)
    before = rig.cpu_seconds()
    rig.send(events[WARM_UP:])
    lists = rig.drain(events[-1].time)
    spent = rig.cpu_seconds() - before
    while time.sleep(1.5) or (more := rig.drain(events[-1].time)):  # the lists that a backlog has put off count too
        lists += more
        spent = rig.cpu_seconds() - before
    return spent, lists


def _flat_out(rig: Rig, events: list[Event], count: int) -> dict[str, float]:
    spent, lists = _work_off(rig, events, count)
    timed = len(events) - WARM_UP
    return {"events_a_cpu_second": round(timed / spent.sum()), "lists_an_event": round(lists / timed, 3)}


def _counted_by_quix(rig: Rig, events: list[Event]) -> dict[str, float]:
    if not (home := BUILD.with_name(QUIX.replace("==", "-"))).joinpath("installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", "--disable-pip-version-check", QUIX], check=True)
        (home / "installed").touch()
    workers, events = rig.workers, events[: len(events) // 1000 * 1000]
    rig.send(events[:WARM_UP])
    workers.start("quix", python=[home / "bin/python"])
    workers.until(lambda: f"counted {WARM_UP};" in workers.log("quix"))
    cpu = rig.cpu_seconds()
    rig.send(events[WARM_UP:])
    workers.until(lambda: f"counted {len(events)};" in workers.log("quix"))
    return {"events_a_cpu_second": round((len(events) - WARM_UP) / (rig.cpu_seconds() - cpu).sum())}


def _live_messages(events: list[Event]) -> Iterator[tuple[str | None, list[Event]]]:
    """Old baskets, dated now: in turn in one message and line by line, with requests between."""
    baskets = [[*lines] for _, lines in groupby(events, lambda event: (event.user, event.time))]
    for at, basket in enumerate(cycle(lines for lines in baskets if len(lines) > 1)):
        now = wall_ms()
        lines = [msgspec.structs.replace(line, time=now) for line in basket]
        if at % 2:
            yield "basket_in_one_message", lines
        else:
            yield from ((None if place else "basket_line_by_line", [line]) for place, line in enumerate(lines))
        yield "request", [Event("request", wall_ms(), id=f"request {at}", user=basket[0].user)]


def _latency(rig: Rig, events: list[Event], seconds: float) -> dict[str, Any]:
    messages, waits = _live_messages(events), defaultdict[str, list[float]](list)
    began, sent, awaited = time.perf_counter(), 0, dict[str, tuple[str, float]]()
    while (now := time.perf_counter()) < began + seconds:
        if sent < (now - began) * LIVE_RATE:
            way, lines = next(messages)
            if way:
                awaited[lines[0].id or lines[0].user] = way, now
            rig.producer.produce(rig.topics.events, b"\n".join(map(encode, lines)), lines[0].user)
            sent += len(lines)
        elif message := rig.consumer.poll(0.002):
            one = json.loads(message.value())
            way, since = awaited.pop(one["request"] or one["user"], (None, 0))
            if way and time.perf_counter() - since < 2:  # else the basket changed no list, and a later one has
                waits[way].append((time.perf_counter() - since) * 1000)
    return {
        way: {"lists": len(ms), "p50_ms": round(np.percentile(ms, 50), 1), "p90_ms": round(np.percentile(ms, 90), 1)}
        for way, ms in waits.items()
    }


def _questions(rig: Rig, events: list[Event], count: int = 1500) -> dict[str, Any]:
    """Asks one of two workers for lists over HTTP, one after another: of its own users, and then of the other's."""
    rig.start(2, events, "--port", "0")
    partitions = rig.workers.notes("0", f"ready with {PARTITIONS // 2} partitions")[-1]["partitions"]
    users = np.unique([event.user for event in events[:WARM_UP]])
    is_own = np.isin(partitions_of(users.tolist(), PARTITIONS), partitions)
    results = {}
    with closing(HTTPConnection(urlsplit(rig.workers.notes("0", "listening")[0]["url"]).netloc)) as connection:
        for whose, some in (("warm-up", users), ("own", users[is_own]), ("another's", users[~is_own])):
            cpu, began = rig.cpu_seconds(), time.perf_counter()
            for user in islice(cycle(some), count):
                connection.request("GET", f"/users/{user}/products")
                response = connection.getresponse()
                assert response.read() and response.status == 200
            seconds = {"ms": time.perf_counter() - began, "workers_cpu_ms": (rig.cpu_seconds() - cpu).sum()}
            results[whose] = {name: round(spent / count * 1000, 2) for name, spent in seconds.items()}
    del results["warm-up"]
    return results


def _scale(address: str, events: list[Event], shared: int | None) -> dict[str, Any]:
    """Four workers and a spare, against one worker.

    A worker's cost is taken as a part that all have, and a part that they divide. That gives the projections.
    """
    costs = []
    for count in (1, PARTITIONS + 1):
        with _rig(address) as rig:
            rig.workers.environment |= {"TIDEREC_KAFKA_SAMPLED_EVENTS": str(shared)} if shared else {}
            costs.append(sorted(_work_off(rig, events, count)[0] / (len(events) - WARM_UP) * 1e6))
    [one], [spare, *_, busiest] = costs
    divided = (one - busiest) / (1 - 1 / PARTITIONS)
    return {
        "cpu_us_an_event": {"one": round(one, 2), "busiest_of_four": round(busiest, 2), "spare": round(spare, 2)},
        "ratio": round(one / busiest, 2),
        "projected": {count: round(one / (one - divided + divided / count), 1) for count in (16, 64)},
    }


def measure(
    data: Path | None = None,
    name: str = "complete-journey",
    events: int = 400_000,
    seconds: float = 15,
    workers: int = 1,
    shared: int | None = None,
    parts: tuple[str, ...] = PARTS[:-1],
) -> dict[str, Any]:
    """Without `data`, the purchases are generated."""
    log = _purchases(data, name, events + WARM_UP)
    results: dict[str, Any] = {"data": name if data else "generated", "events": len(log) - WARM_UP}
    with _broker() as address:
        if "quix" in parts:
            with _rig(address, "benchmarks.quix_counter") as rig:
                results["quix"] = _counted_by_quix(rig, log)
        if "workers" in parts:
            with _rig(address) as rig:
                results["workers"] = _flat_out(rig, log, workers)
        if "latency" in parts:
            with _rig(address) as rig:
                rig.start(workers, log)
                results["latency"] = _latency(rig, log[:WARM_UP], seconds)
        if "views" in parts:
            results["views"] = _scale(address, _visits(events + WARM_UP), shared)
        if "purchases" in parts:
            results["purchases"] = _scale(address, log, shared)
        if "rush" in parts:
            results["rush"] = _scale(address, _rush(4 * events + WARM_UP), shared)
        if "questions" in parts:
            with _rig(address) as rig:
                results["questions"] = _questions(rig, log)
        if "faust" in parts:
            with _rig(address, "tests.kafka.faust_app") as rig:
                results["faust"] = _flat_out(rig, log[: WARM_UP + events // 4], 1)
    if {"quix", "workers"} <= set(parts):
        results["ratio"] = round(results["workers"]["events_a_cpu_second"] / results["quix"]["events_a_cpu_second"], 2)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds NAME/purchases.parquet")
    parser.add_argument("--name", default="complete-journey")
    parser.add_argument("--events", type=int, default=400_000)
    parser.add_argument("--seconds", type=float, default=15, help="of timing latency")
    parser.add_argument("--workers", type=int, choices=(1, 2, 4), default=1)
    parser.add_argument("--shared", type=int, help="kafka.sampled_events, for four workers against one")
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=PARTS,
        default=PARTS[:-1],
        help="views, purchases, rush (4 times the events): four workers against one; faust: a worker in Faust",
    )
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
