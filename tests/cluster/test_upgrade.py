"""A cluster that commit af69d92 left behind goes on under today's workers."""

import heapq
import json
import lzma
from pathlib import Path

import msgspec
import pytest

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import EAGER, USERS, assert_like_a_replay, restart_from_kafka, stream

PREFIX = "upgrade-test"


def old_cluster():
    """What make_cluster.py wrote, with the events in it and some that are to come."""
    packed = (Path(__file__).parents[1] / "upgrade/format1/cluster.msgpack.xz").read_bytes()
    old = msgspec.msgpack.decode(lzma.decompress(packed))
    inputs = [record for record in old["records"] if record[0] == f"{PREFIX}.events"]
    partitions = [[json.loads(record[-1]) for record in inputs if record[1] == at] for at in range(4)]
    sent = list(heapq.merge(*partitions, key=lambda event: event["time"]))
    later = stream(200, 8)
    later = [one | {"time": one["time"] - later[0]["time"] + sent[-1]["time"]} for one in later]
    return old, sent, [one | {"id": f"later-{one['id']}"} if "id" in one else one for one in later]


@pytest.mark.parametrize("disks, calls_before_a_kill", [("ab", None), ("", 6), ("b", 1), ("ab", 3)])
def test_new_workers_go_on_from_old_topics(disks, calls_before_a_kill):
    (old, sent, later), cluster = old_cluster(), Cluster(0, EAGER | {"kafka.prefix": PREFIX})
    cluster.load(old, disks)
    for name in "ab":
        cluster.start(name).fault = calls_before_a_kill and (calls_before_a_kill, cluster.die)
    while calls_before_a_kill and cluster.nodes:
        cluster.run(1)
    for name in sorted(set("ab") - set(cluster.nodes)):
        cluster.start(name)
    cluster.send(later)
    cluster.settle()
    assert_like_a_replay(cluster, sent + later)
    restart_from_kafka(cluster)
    assert_like_a_replay(cluster, sent + later)
    assert cluster.owner("u1").settings.purchases.window_days == 20


def test_workers_on_an_old_folder_and_on_an_empty_one_go_on_from_the_same_shared_state():
    (old, _, _), cluster = old_cluster(), Cluster(0, {"kafka.prefix": PREFIX})
    cluster.load(old, "a")
    for name in ("a", "empty"):
        cluster.start(name)
    cluster.settle()
    engines = [node.worker.replica.engine for node in cluster.nodes.values()]
    items = [[engine.describe_item(f"i{number}") for number in range(30)] for engine in engines]
    follows = [[engine.describe(user)["following_since"] for user in USERS] for engine in engines]
    assert items[0] == items[1] and follows[0] == follows[1]
    assert len({node.worker.replica.progress.baseline for node in cluster.nodes.values()} - {""}) == 1
