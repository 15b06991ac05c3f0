"""Workers average the weights that each has trained on its own users."""

import random

import numpy as np

from tests.cluster.simulation import WALL_MS, Cluster
from tests.worlds import feed
from tiderec.models.ranking.network import averaged
from tiderec.state import averages
from tiderec.state.columns import ColumnStore
from tiderec.state.store import MemoryStore
from tiderec.workers.cluster import replica
from tiderec.workers.durable import DurableEngine


def baskets(count):
    """Each shopper buys three of their own six items."""
    draw = random.Random(0)
    for number in range(count):
        user = draw.randrange(60)
        for item in draw.sample(range(user, user + 6), 3):
            time = WALL_MS - (count - number) * 600_000
            yield {"type": "purchase", "user": f"u{user}", "item": f"i{item}", "time": time}


def served(engine):
    return engine._columns.by_name["product-ranker.served"].data.copy()


def test_a_spare_has_a_trained_ranker_before_it_is_given_any_user(monkeypatch):
    monkeypatch.setattr(replica, "_EVENTS_A_SHARING", 30)
    cluster = Cluster(0, {"publish.feeds": ()}, fetch_size=40)
    for name in "abcde":
        cluster.start(name)
    cluster.settle()
    replicas = [node.worker.replica for node in cluster.nodes.values()]
    [spare] = [one for one in replicas if not one.owned]
    events = list(baskets(1200))
    for start in range(0, len(events), 120):
        cluster.send(events[start : start + 120])
        cluster.run(4)
    cluster.settle()
    with DurableEngine(None) as fresh:
        feed(fresh, events[:1])
        untrained = served(fresh.engine)
    for one in replicas:
        trained = served(one.engine)
        assert np.linalg.norm(served(spare.engine) - trained) < np.linalg.norm(untrained - trained) / 2


def test_weights_are_blended_by_share_and_only_where_the_signals_are_the_same():
    ours = ColumnStore(MemoryStore(), 0)
    theirs = ColumnStore(MemoryStore(), 0)
    same = averaged(ours, "same", ("a", "b"))
    other = averaged(ours, "other", ("a", "b"))
    averaged(theirs, "same", ("a", "b"))[:] = 4, 8
    averaged(theirs, "other", ("b", "a"))[:] = 4, 8
    averages.blend_in(ours, averages.own_weights(theirs), 0.25)
    assert same.tolist() == [1, 2]
    assert other.tolist() == [0, 0]
