"""Creating and checking topics."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from tests.kafka.brokers import until
from tests.kafka.workers import Workers
from tests.worlds import buy, day, two_tastes
from tiderec.errors import ClusterError
from tiderec.schema.events import format_time
from tiderec.stream.kafka import admin, topics
from tiderec.stream.kafka.client import KafkaClient


def partition_count(brokers):
    """That of the events topic, which all have but those that need one order."""
    counts = {role: brokers.log.partitions(topic) for role, topic in brokers.topics._asdict().items()}
    assert [counts.pop(role) for role in ("rejected", "journal", "snapshots", "cluster")] == [1] * 4
    [count] = set(counts.values())
    return count


def await_two_copies(brokers):
    """Each broker learns of a change in its own time."""
    until(lambda: set(brokers.configs("min.insync.replicas").values()) == {"2"})


def test_the_command_creates_topics_that_keep_state_and_two_copies(apache, bare):
    done = bare.run("topics")
    assert bare.topics.events in done.stdout, done.stderr
    await_two_copies(bare)
    compacted = {topic for topic, policy in bare.configs("cleanup.policy").items() if policy == "compact"}
    assert compacted == {bare.topics.recommendations, *bare.topics.lasting}
    assert partition_count(bare) == 4


def test_missing_topics_fit_the_events_topic_which_is_given_two_copies(apache, bare):
    bare.create("events", partitions=5, replicas=3)
    bare.prepare()
    await_two_copies(bare)
    assert partition_count(bare) == 5


def test_workers_that_start_together_agree_on_the_topics(bare):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda count: admin.prepare(bare.settings(partitions=count)), (2, 3, 4)))
    assert partition_count(bare) in (2, 3, 4)


def test_one_partition_is_kept_if_it_is_asked_for_and_from_then_on(bare):
    bare.create("events", partitions=1)
    admin.prepare(bare.settings(partitions=1))
    bare.prepare()
    assert partition_count(bare) == 1


def test_a_backfill_scales_although_a_producer_came_first(apache, bare, tmp_path):
    events, workers = two_tastes(users=20, baskets=2), Workers(bare, tmp_path)
    producer = Producer({"bootstrap.servers": bare.address, "enable.idempotence": True})
    for event in (one for one in events if one["time"] >= day(20)):
        producer.produce(bare.topics.events, json.dumps(event), event["user"])
    assert producer.flush(60) == 0 and bare.log.partitions(bare.topics.events) == 1
    (export := tmp_path / "export.jsonl").write_text(
        "".join(f"{json.dumps(e)}\n" for e in events if e["time"] < day(30))
    )
    assert bare.run("replay", export, "--state", tmp_path / "a").returncode == 0
    workers.start("a", "--since", format_time(day(30)))
    workers.until(lambda: "founding the cluster" in workers.log("a"))
    workers.start("b")
    workers.until(lambda: workers.owns("a", 2) and workers.owns("b", 2))
    workers.assert_exact("b", events)
    assert "has one replica" in workers.log("a")


def test_topics_that_would_lose_events_or_state(bare, caplog):
    bare.create("events", configs={"cleanup.policy": "compact,delete"})
    bare.create("recommendations")
    bare.prepare()
    assert "Kafka may drop events" in caplog.text and "is not compacted" in caplog.text
    bare.configure([bare.topics.changelog], {"cleanup.policy": "delete"})
    with pytest.raises(ClusterError, match=r"changelog has cleanup\.policy=delete"):
        until(bare.prepare)


def test_a_setting_that_the_brokers_refuse_is_left_out_and_the_loss_is_named(bare, caplog, monkeypatch):
    monkeypatch.setitem(topics._COMPACTED, "max.compaction.lag.ms", "refused")
    admin.prepare(bare.settings(max_message_mb=8))
    assert f"topic {bare.topics.journal}, so what is erased may stay" in caplog.text
    wanted = {"cleanup.policy": "compact", "min.compaction.lag.ms": "3600000", "max.message.bytes": str(2**23)}
    until(lambda: {name: bare.configs(name)[bare.topics.journal] for name in wanted} == wanted)


def test_the_client_may_come_before_any_worker(bare):
    with KafkaClient(bare.address, prefix=bare.kafka.prefix) as client:
        assert list(client.lists(idle_seconds=0.2)) == []
        client.send(buy(f"u{at}", "tea", 1) for at in range(100))
    assert sum(bare.log.ends(bare.places(bare.topics.events))) == 100
    bare.prepare()
    assert partition_count(bare) == 12


def test_events_are_stamped_on_arrival_so_that_retention_spares_a_backfill(brokers):
    began_ms, producer = time.time_ns() // 10**6, Producer({"bootstrap.servers": brokers.address})
    producer.produce(brokers.topics.events, b"{}", timestamp=1_500_000_000_000)
    producer.flush(60)
    [record] = brokers.records(brokers.topics.events)
    assert record.sent_ms >= began_ms


def test_without_admin_calls_a_topic_left_to_the_broker_is_warned_of(apache, bare, caplog):
    bare.kafka = bare.settings(create_topics=False)
    assert bare.log.partitions(bare.topics.journal) == 1
    assert "does not exist" in caplog.text
