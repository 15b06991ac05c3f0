"""A cluster lives within messages of 1 MB. The simulation refuses any larger one."""

import json
import random

from tests.cluster.test_behaviour import started
from tests.cluster.test_faults import facts, restart_from_kafka
from tests.worlds import buy, command
from tiderec.workers.cluster import changelog

TOP_POP = {"models__products": "top-pop"}


def titles(count, seed=0):
    """One message, whose text is of random digits."""
    draw = random.Random(seed)
    return "\n".join(
        json.dumps({"type": "item", "item": f"{seed}-{at}", "title": draw.randbytes(100).hex()}) for at in range(count)
    )


def send(cluster, *bodies):
    for body in bodies:
        cluster.partition((cluster.topics.events, 0)).append(cluster.now, None, body.encode())
    cluster.settle()


def test_messages_of_the_usual_limit_are_taken_and_one_that_cannot_fit_is_rejected():
    cluster = started("a", **TOP_POP)
    assert 950_000 < len(titles(4000)) < 2**20
    send(cluster, titles(3000, 1), titles(3000, 2), titles(4000, 3), titles(9000, 4), titles(1, 5))
    [notice] = [json.loads(record.value) for record in cluster.records(cluster.topics.rejected)]
    assert (notice["offset"], notice["reason"]) == (3, "too_long") and "kafka.max_message_mb" in notice["message"]
    assert cluster.owner("ann").counters.events["item"] == 10_001


def test_a_record_of_several_pieces_is_restored_and_erased_whole(monkeypatch):
    monkeypatch.setattr(changelog, "PIECE_BYTES", 1000)
    monkeypatch.setattr("tiderec.workers.cluster.blobs.PIECE_BYTES", 1000)
    cluster = started("a", **TOP_POP)
    for first in (0, 100):
        cluster.send(buy("big-spender", f"i{at}", at / 10) for at in range(first, first + 100))
        cluster.settle()
    before = facts(cluster.owner("big-spender"), "big-spender")
    assert max(len(record.value or b"") for record in cluster.records(cluster.topics.changelog)) < 1100
    restart_from_kafka(cluster)
    assert facts(cluster.owner("big-spender"), "big-spender") == before and before[0] == 200
    cluster.send([command("erase", 30, user="big-spender")])
    cluster.settle()
    restart_from_kafka(cluster)
    assert not any(b"big-spender" in (record.value or b"") for record in cluster.records(cluster.topics.changelog))
    assert facts(cluster.owner("big-spender"), "big-spender")[0] == 0
