"""Another runtime's consumer may repeat messages, skip them or fall silent."""

import random

import pytest

from tests.cluster.simulation import Cluster
from tiderec.stream.kafka import relay


@pytest.mark.parametrize("seed", range(5))
def test_each_message_comes_once_and_in_order(seed, monkeypatch):
    monkeypatch.setattr(relay, "_LULL_SECONDS", 0)
    cluster, draw, source, seen = Cluster(seed), random.Random(seed), relay.Relay(), []
    node, partition = cluster.start("a"), cluster.partition((cluster.topics.events, 0))
    reader = source.wrap(node).reader("inputs")
    reader.assign({partition.place: 0})
    for number in range(420):
        if number < 400:
            partition.append(0, None, b"%d" % number)
            partition.end += draw.random() < 0.03  # a transaction's marker
        if number < 390 and draw.random() < 0.97:
            for record in partition.records[-draw.choice([1, 1, 5]) :]:
                source.offer(record)
        seen += [int(record.value) for record in reader.poll(100, 0) if not record.is_end]
    assert seen == list(range(400))
    assert 0 < node.records_read < 200
