"""On real brokers too, routed events count once through kills, a wiped disk and a stop."""

import signal

import pytest

from tests.cluster.test_routed_buying import crossed, first_events, held, visits
from tests.cluster.test_routing import FEW, START
from tests.kafka.workers import MODULES, Workers
from tests.worlds import day, feed
from tiderec.stream.kafka.client import KafkaClient
from tiderec.workers.durable import DurableEngine


def in_the_past(events):
    return [one | {"time": one["time"] - START + day(0)} for one in events]


@pytest.mark.parametrize("module", MODULES)
def test_every_record_is_exact(brokers, tmp_path, module):
    workers = Workers(brokers, tmp_path, module)
    workers.environment |= {f"TIDEREC_{name.replace('.', '_').upper()}": str(value) for name, value in FEW.items()}
    first, events = in_the_past(first_events()), in_the_past(crossed(visits(600), 0))
    parts = [events[at : at + 600] for at in range(0, len(events), 600)]

    def start(*names):
        for name in names:
            workers.start(name)
        workers.until(lambda: all(workers.owns(name, 2) for name in workers.running))

    start("a", "b")
    workers.send_in_order(first)
    workers.drain(day(0))
    with KafkaClient(brokers.kafka) as client:
        for leaving, how, coming in (("a", signal.SIGKILL, "wiped"), ("b", signal.SIGTERM, "a")):
            for _ in range(2):
                client.send(parts.pop(0))
                workers.drain(day(0))
            client.send(parts.pop(0))
            workers.end(leaving, how)
            start(coming)
        client.send(one for part in parts for one in part)
    workers.drain(day(0))
    routed = brokers.records(brokers.topics.routed)
    assert sum(len(record.value) for record in routed) > 30 * len(events)
    workers.stop_with_all_in("wiped", day(0))
    feed(straight := DurableEngine(None, FEW), first + events)
    with DurableEngine(tmp_path / "wiped", read_only=True) as found:
        for user in sorted({one["user"] for one in events}):
            assert held(found.engine, user) == held(straight.engine, user), user
        assert found.engine.counters.repeated >= straight.engine.counters.repeated > 0
