"""A cluster lives within messages of 1 MB. The simulation refuses any larger one."""

import base64
import json
import random

import msgspec
import numpy as np

from tests.cluster.test_behaviour import started
from tests.cluster.test_faults import USERS, facts, restart_from_kafka
from tests.cluster.test_routing import START, opened, view, viewed, visits
from tests.worlds import buy, command, day, ids
from tiderec.schema.audience import parse_audience
from tiderec.schema.events import Event
from tiderec.schema.requests import parse_request
from tiderec.state.routed import ITEM_SUM
from tiderec.workers.cluster import changelog
from tiderec.workers.cluster.journal import Sums
from tiderec.workers.cluster.subjects import ForAudience, ForExport, ForList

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


def long_ids(count, seed=0):
    """Ids of nearly the longest kind, which compress to only three quarters."""
    draw = random.Random(seed)
    return [base64.b64encode(draw.randbytes(1500)).decode() for _ in range(count)]


def two_users(cluster):
    """One of each worker's."""
    return [next(filter(node.worker.replica.owns, USERS)) for node in cluster.nodes.values()]


def test_what_a_guest_has_been_shown_crosses_to_another_worker_in_parcels_and_comes_back_in_one_answer():
    cluster, items = started("a", "b", **TOP_POP), long_ids(1000)
    guest, person = two_users(cluster)
    cluster.send(command("shown", 1, user=guest, items=items[at : at + 50]) for at in range(0, len(items), 50))
    cluster.send([command("merge", 2, user=guest, target=person)])
    cluster.settle()
    asked = cluster.nodes["a"].worker.questions.ask(ForExport(person), person)
    cluster.settle()
    assert {one["item"] for one in asked.result(0)["shown"]} == set(items)


def test_a_large_question_and_a_large_audience_cross_in_pieces():
    cluster, users = started("a", "b", **TOP_POP), long_ids(1500)
    cluster.send(buy(user, "tea", on) for on in (1, 8, 15) for user in users)
    cluster.settle()
    ask, other = cluster.nodes["a"].worker.questions.ask, two_users(cluster)[1]
    listed = ask(ForList(Event("request", day(20), user=other, candidates=[*users, "tea"])), other)
    audience = ask(ForAudience(parse_audience("tea", {}, lambda given: parse_request(given, day(20)))))
    cluster.run(300)
    assert ids(listed.result(0))[0] == "tea"
    assert {row.user for row in audience.result(0).rows} == set(users)


def test_many_baskets_of_users_with_long_ids():
    cluster, users = started("a", **TOP_POP), long_ids(1000)
    cluster.fetch_size = 10_000
    send(cluster, *(json.dumps([buy(user, item, 1) for item in ("tea", "jam")]) for user in users))
    assert cluster.owner("ann").counters.events["purchase"] == 2000


def test_the_views_of_a_guest_who_signs_in_move_whatever_their_size():
    cluster, items = opened(), long_ids(1000)
    cluster.send({"type": "item", "item": item, "time": START} for item in items)
    cluster.send(visits(2000))
    cluster.settle()
    guest, person = two_users(cluster)
    cluster.send(view(guest, item, 3000 + at) for at, item in enumerate(items))
    cluster.send([{"type": "merge", "user": guest, "target": person, "time": START + 5000}])
    cluster.settle()
    assert len(viewed(cluster.owner(person), person)) == len(items)


def test_the_sums_of_more_items_than_one_entry_holds():
    cluster, count = opened(), 130_000
    inbox = cluster.nodes["a"].worker.replica.inbox
    sums = np.zeros(count, ITEM_SUM)
    sums["item"] = np.arange(count) + 1
    sums["weight"] = np.random.default_rng(0).random(count) + 1
    sums["time"] = START
    cluster.nodes["a"].worker.replica.engine.sums.append(sums)
    inbox.send_sums(10**6)
    sent = [msgspec.msgpack.decode(value[1:], type=Sums).sums for *_, value in cluster.nodes["a"].unsent]
    assert max(map(len, sent)) < 900_000
    assert np.frombuffer(b"".join(sent), ITEM_SUM)["weight"].tolist() == sums["weight"].tolist()
