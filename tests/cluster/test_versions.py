"""A release whose messages are of a newer version is deployed one worker at a time."""

import pytest

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import EAGER, assert_like_a_replay, stream
from tiderec.errors import ClusterError
from tiderec.workers.cluster.context import VERSIONS

OLD = VERSIONS[-1]
NEXT, FAR = range(OLD, OLD + 2), range(OLD + 1, OLD + 2)


def wait(cluster, minutes):
    for _ in range(minutes):
        cluster.now += 60_000
        cluster.run(3)


def written(cluster):
    topics = cluster.topics
    records = [record for topic in (*topics.internal, topics.questions) for record in cluster.records(topic)]
    return {record.value[0] for record in records if record.value}


def old_cluster():
    cluster = Cluster(0, EAGER | {"models.products": "top-pop"})
    for name in "ab":
        cluster.start(name)
    cluster.settle()
    return cluster


def test_workers_keep_to_the_oldest_version_until_its_last_worker_has_gone():
    cluster, events = old_cluster(), stream(450, 0)
    for name, part in (("a", events[:200]), ("b", events[200:])):
        assert written(cluster) == {OLD}
        cluster.stop(name)
        cluster.start(name, versions=NEXT)
        cluster.send(part)
        cluster.settle()
        wait(cluster, 45)  # in which an entry that nobody renewed would lapse
    cluster.settle()
    assert OLD + 1 in written(cluster)
    assert {node.worker.context.version for node in cluster.nodes.values()} == {OLD + 1}
    assert_like_a_replay(cluster, events)


def test_a_killed_worker_holds_the_version_back_for_half_an_hour():
    cluster = old_cluster()
    for name in "ab":
        cluster.kill(name)
    context = cluster.start("a", versions=NEXT).worker.context
    wait(cluster, 25)
    assert context.version == OLD
    wait(cluster, 10)
    assert context.version == OLD + 1


def test_a_worker_that_shares_no_version_with_the_others_is_refused_before_it_writes():
    cluster = old_cluster()
    cluster.start("c", versions=FAR)
    with pytest.raises(ClusterError, match="stop all workers"):
        cluster.run(5)
    cluster.kill("c")
    assert written(cluster) == {OLD}
    for name in "ab":
        cluster.stop(name)
    cluster.start("c", versions=FAR)
    cluster.settle()
    cluster.start("a")
    with pytest.raises(ClusterError, match="upgrade this worker"):
        cluster.run(5)
