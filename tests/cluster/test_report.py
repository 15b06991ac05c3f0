"""A cluster gives one report, whatever happens to its workers."""

import msgspec

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import EAGER, restart_from_kafka, storm
from tests.experiments.shops import SPRING, arm, expected, figures_of, traffic
from tests.worlds import command, feed
from tiderec.schema.arms import NO_EXPERIMENT
from tiderec.schema.configuration import FILE
from tiderec.schema.report import Period
from tiderec.workers.cluster.subjects import ForReport
from tiderec.workers.durable import DurableEngine


def assert_reports(cluster, events):
    reports = [node.worker.questions.ask(ForReport(Period())) for node in cluster.nodes.values()]
    cluster.settle()
    assert [figures_of(msgspec.to_builtins(one.result(0))) for one in reports] == [expected(events)] * len(reports)


def test_the_sums_are_exact_through_kills_rebalances_and_redelivery():
    cluster, events = Cluster(0, EAGER | SPRING), traffic(700, 0)
    storm(cluster, events, lambda some: cluster.send(some + some[:3]))
    assert cluster.faults.total() > 3
    assert_reports(cluster, events)
    restart_from_kafka(cluster)
    assert_reports(cluster, events)


def test_one_worker_starts_an_experiment_for_all():
    cluster, events = Cluster(0, EAGER), traffic(200, 0)
    cluster.start("a")
    cluster.settle()
    cluster.start("b", SPRING)
    cluster.settle()
    cluster.send([*events, *(command("request", 20, user=f"u{number}") for number in range(20))])
    cluster.settle()
    assert_reports(cluster, events)
    assert {(one.user, one.arm) for one in cluster.lists()} == {(f"u{at}", arm(f"u{at}")) for at in range(20)}


def test_a_state_that_founds_a_cluster_brings_its_sums():
    cluster, events = Cluster(0, EAGER | SPRING), traffic(300, 0)
    feed(host := DurableEngine(None, SPRING), events[:200])
    host.engine.close_baskets()
    host.commit()
    cluster.disks["a"].values = host.store.values
    for name in "ab":
        cluster.start(name)
        cluster.settle()
    cluster.send(events[200:])
    cluster.settle()
    assert_reports(cluster, events)


def test_a_worker_with_an_old_config_file_does_not_end_the_experiment():
    cluster, events = Cluster(0, EAGER), traffic(200, 0)
    cluster.start("a", SPRING | {FILE: "shop.toml"})
    cluster.settle()
    cluster.start("b", NO_EXPERIMENT | {FILE: "shop.toml"})
    cluster.settle()
    cluster.send(events)
    cluster.settle()
    assert_reports(cluster, events)
    early = cluster.nodes["a"].worker.questions.ask(ForReport(Period(until=events[0]["time"])))
    cluster.settle()
    assert early.result(0).shown == 0
    cluster.stop("a")
    cluster.start("a", NO_EXPERIMENT | {FILE: "shop.toml"})
    cluster.settle()
    assert not cluster.owner("u0").report().is_running
