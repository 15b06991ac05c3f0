"""The topics and a folder of each earlier release, on real brokers."""

import lzma
import signal
from contextlib import closing, contextmanager

import msgspec

from tests.cluster.test_upgrade import PREFIX, old_cluster
from tests.kafka.brokers import Brokers, until
from tests.kafka.workers import Workers
from tests.upgrade.format2 import make
from tests.upgrade.test_format2 import FIXTURES, HELD, facts
from tests.worlds import feed
from tiderec.state.rocks import Store
from tiderec.stream.kafka.client import KafkaClient
from tiderec.workers.durable import DurableEngine


@contextmanager
def upgraded(apache, prefix, old, tmp_path):
    """Two workers, of which one has an old folder and has been killed once while it was upgrading."""
    with closing(Brokers(apache.address(), prefix)) as brokers:
        topics = brokers.topics
        for name, (partitions, configs) in topics.layout(4).items():  # with no min.insync.replicas, as 0.1.0 had it
            if name not in (topics.routed, topics.questions):
                brokers.create(name.removeprefix(f"{prefix}."), partitions, 3, {k: str(v) for k, v in configs.items()})
        for topic, partition, _, key, value in old["records"]:
            brokers.log.send(topic, partition, key, value)
        brokers.log.flush()
        with closing(Store(tmp_path / "b")) as store:
            store.write(old["disks"]["b"])

        workers = Workers(brokers, tmp_path)
        workers.start("b")
        workers.until(lambda: "restoring" in workers.log("b"))
        workers.end("b", signal.SIGKILL)
        for name in ("b", "empty"):
            workers.start(name)
        workers.until(lambda: workers.owns("b", 2) and workers.owns("empty", 2))
        yield workers
        until(lambda: set(brokers.configs("min.insync.replicas").values()) == {"2"})


def test_new_workers_go_on_from_the_topics_of_format_1(apache, tmp_path):
    old, sent, later = old_cluster()
    with upgraded(apache, PREFIX, old, tmp_path) as workers:
        with KafkaClient(workers.brokers.kafka) as client:
            client.send(later)
        workers.assert_exact("b", sent + later)


def test_new_workers_go_on_from_the_topics_of_format_2(apache, tmp_path):
    old = msgspec.msgpack.decode(lzma.decompress((FIXTURES / "cluster.msgpack.xz").read_bytes()))
    events = make.visits(0, make.VISITS + 12)
    feed(straight := DurableEngine(None, make.SETTINGS | {"models.products": "top-pop"}), events)
    with upgraded(apache, make.PREFIX, old, tmp_path) as workers:
        workers.send_in_order(make.visits(make.VISITS, make.VISITS + 12))
        workers.stop_with_all_in("b", events[-1]["time"])
    with DurableEngine(tmp_path / "b", read_only=True) as held:
        for user in make.PEOPLE:
            assert facts(held.engine.describe(user), HELD[:-1]) == facts(straight.engine.describe(user), HELD[:-1])
