"""Exact counts while the brokers die, restart and compact. Kafka's own Java clients send and read."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

from tests.cluster.test_faults import stream
from tests.kafka.apache import PATIENCE_SECONDS, Apache, java
from tests.kafka.brokers import Brokers
from tests.kafka.workers import Workers
from tiderec.stream.kafka.client import KafkaClient

PATIENT_MS = PATIENCE_SECONDS * 1000


@contextmanager
def java_producer(brokers, events):
    """It sends a steady trickle for as long as the block takes, and then the rest."""
    patient = {"retries": 2**31 - 1, "request.timeout.ms": 10_000, "delivery.timeout.ms": PATIENT_MS, "linger.ms": 5}
    options = ["--bootstrap-server", brokers.address, "--topic", brokers.topics.events, "--property", "parse.key=true"]
    options += [word for name, value in patient.items() for word in ("--producer-property", f"{name}={value}")]
    command = java("org.apache.kafka.tools.ConsoleProducer", *options, "--compression-codec", "lz4")
    producer, is_over = brokers.spawn(command, stdin=subprocess.PIPE), Event()

    def write():
        with producer.stdin:
            for at, event in enumerate(events):
                print(
                    event.get("user") or event.get("item"), json.dumps(event), sep="\t", file=producer.stdin, flush=True
                )
                is_over.wait(0.05 if at < len(events) * 0.9 else None)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            is_over.set()
    writing.result()
    assert producer.wait(PATIENCE_SECONDS) == 0


def read_by_java(brokers):
    topic = brokers.topics.recommendations
    options = ["--bootstrap-server", brokers.address, "--topic", topic, "--from-beginning"]
    options += ["--max-messages", sum(brokers.log.ends(brokers.places(topic)))]
    command = java("org.apache.kafka.tools.consumer.ConsoleConsumer", *options)
    printed = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE_SECONDS).stdout
    return [json.loads(line) for line in printed.splitlines()]


def two_workers(brokers, folder):
    workers = Workers(brokers, folder)
    for name in "ab":
        workers.start(name)
    workers.until(lambda: workers.owns("a", 2) and workers.owns("b", 2))
    return workers


def await_more_lists(workers):
    places = workers.brokers.places(workers.brokers.topics.recommendations)
    before = sum(workers.brokers.log.ends(places))
    workers.until(lambda: sum(workers.brokers.log.ends(places)) > before + 10)


def assert_exact(workers, events):
    workers.assert_exact("a", events)
    answered = {one["request"] for one in read_by_java(workers.brokers)} - {None}
    assert answered >= {one["id"] for one in events if one["type"] == "request"}


def test_the_journals_leader_dies_under_load(apache, brokers, tmp_path):
    workers, events = two_workers(brokers, tmp_path), stream(4000, 1)
    with java_producer(brokers, events):
        await_more_lists(workers)
        [journal] = brokers.partitions(brokers.topics.journal)
        apache.nodes[journal["leader_id"]].stop(signal.SIGKILL)
        await_more_lists(workers)
    assert_exact(workers, events)


def test_a_rolling_restart_under_load(apache, brokers, tmp_path):
    workers, events = two_workers(brokers, tmp_path), stream(4000, 2)

    def is_in_sync():
        return all(len(one["isr_nodes"]) == 3 for topic in brokers.topics for one in brokers.partitions(topic))

    with java_producer(brokers, events):
        await_more_lists(workers)
        for node in apache.nodes:
            node.stop()
            apache.start()
            workers.until(is_in_sync)
        await_more_lists(workers)
    assert_exact(workers, events)


def test_compaction_and_then_an_empty_disk(apache, brokers, tmp_path):
    eager = {"min.compaction.lag.ms": "0", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "100"}
    topics = brokers.topics
    brokers.configure(topics.lasting, eager | {"segment.ms": "500"})
    brokers.options["snapshot_mb"] = 0.01
    workers, events = two_workers(brokers, tmp_path), stream(4000, 3)
    parts = (events[at : at + 50] for at in range(0, len(events) - 100, 50))

    def is_compacted():
        """Kafka leaves the open segment alone, so more must come."""
        sent.extend(part := next(parts, []))
        client.send(part)
        time.sleep(0.3)
        journal, changelog = brokers.records(topics.journal), brokers.records(topics.changelog)
        has_gaps = len(changelog) < sum(brokers.log.ends(brokers.places(topics.changelog)))
        return has_gaps and journal and journal[0].offset > 0

    with KafkaClient(brokers.kafka) as client:
        client.send(sent := [one for _ in range(20) for one in next(parts)])
        workers.until(lambda: workers.notes("a", "snapshot taken") or workers.notes("b", "snapshot taken"))
        sent.extend(part := [one for _ in range(20) for one in next(parts)])
        client.send(part)
        workers.until(is_compacted)
        for name in "ab":
            workers.end(name, signal.SIGKILL)
        client.send(events[len(sent) :])
    workers.start("empty")
    workers.assert_exact("empty", events)
    assert workers.notes("empty", "loading a snapshot")


def test_an_outage_is_told_of_sparingly_and_brokers_that_come_back_empty_stop_the_worker(tmp_path):
    with closing(kafka := Apache(tmp_path / "kafka")), closing(brokers := Brokers(kafka.address())):
        [node], workers, events = kafka.nodes, Workers(brokers, tmp_path), stream(200, 4)
        kafka.start()
        workers.start("a")
        workers.until(lambda: workers.owns("a", 4))
        began, lines_before = time.monotonic(), workers.log("a").count("\n")
        node.stop(signal.SIGKILL)
        workers.until(lambda: workers.notes("a", "waiting for Kafka"))
        kafka.start()
        said = workers.log("a").splitlines()[lines_before:]
        assert len(said) <= 20 * (1 + (time.monotonic() - began) // 30), said
        with KafkaClient(brokers.kafka) as client:
            client.send(events)
        workers.until(lambda: workers.answered(events))

        node.stop(signal.SIGKILL)
        node.wipe()
        kafka.start()
        assert workers.running["a"].wait(PATIENCE_SECONDS) == 1
        assert "the brokers have come back empty" in workers.log("a")
