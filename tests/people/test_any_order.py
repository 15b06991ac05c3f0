"""Whatever the order, the cuts and the repeats, and by whichever way in, each person holds what the model says."""

import json
import os
import random
from collections import Counter

import pytest

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import restart_from_kafka, storm
from tests.people.model import EXPERIMENT, SHARES, Model
from tests.people.streams import IDS, ITEMS, shuffled, stream
from tests.test_export import run
from tests.worlds import feed, ids
from tiderec.experiments.totals import Totals
from tiderec.schema.events import format_time
from tiderec.schema.requests import parse_request
from tiderec.workers.durable import DurableEngine

SEEDS = int(os.environ.get("TIDEREC_TEST_SEEDS", 1))  # times as many as usual
SETTINGS = {
    "models.products": "top-pop",
    "models.follows": "top-pop",
    "experiment.name": EXPERIMENT,
    "experiment.arms": {name: {"share": share} for name, share in SHARES.items()},
}


def expected(model, user):
    person = model.person(user)
    others = [other for other in IDS if other != person]

    def dated(*types):
        return [(format_time(fact["time"]), fact["item"]) for fact in model.of(person, *types)]

    def summed(type, field):
        return dict(sum((Counter({one[field]: one["count"]}) for one in model.of(person, type)), Counter()))

    return {
        "user": person,
        "merged": [guest for guest in sorted(others) if model.person(guest) == person],
        "history": [(format_time(one["time"]), one["item"], one["quantity"]) for one in model.purchases(person)],
        "refunds": dated("refund"),
        "views": dated("view", "click"),
        "carts": dated("cart"),
        "uncarts": dated("uncart"),
        "clicks": dated("click"),
        "shown": {(item, one["slot"]) for one in model.of(person, "shown") for item in one["items"]},
        "following": {other for other in others if model.follows(person, other)},
        "followers": {other for other in others if model.follows(other, person)},
        "available": model.last(person, "account").get("available", True),
        "ratings": {one["item"]: one["value"] for one in model.of(person, "rating")},
        "trust": {other: value for other in others if (value := model.trust(person, other))},
        "tags": {(one["item"], one["tag"]) for one in model.of(person, "tag")},
        "visits": summed("visit", "item"),
        "searches": summed("search", "query"),
        "items offered": {item for item in ITEMS if not model.is_dismissed(person, item)},
        "people offered": {other for other in followed(model) if other != person and may_offer(model, person, other)},
    }


def followed(model):
    """Those who are sure to be in the graph."""
    return [user for user in IDS if any(model.follows(other, user) for other in IDS)]


def may_offer(model, person, other):
    is_dismissed = model.last(person, "dismiss", "undismiss", target=other)["type"] == "dismiss"
    is_unwanted = is_dismissed or model.of(person, "unfollow", target=other) or model.trust(person, other) < 0
    is_hidden = model.is_blocked(person, other) or not model.last(other, "account").get("available", True)
    return not (is_unwanted or is_hidden or model.follows(person, other))


def found(engine, model, user):
    held = engine.describe(user)

    def offered(feed, candidates):
        request = parse_request({"user": user, "feed": feed, "candidates": candidates}, engine.clock)
        return set(ids(engine.answer(request))) if candidates else set()

    return {
        "user": held["user"],
        "merged": held.get("merged", []),
        "history": [(one["time"], one["item"], one["quantity"]) for one in held["history"]],
        **{name: [(one["time"], one["item"]) for one in held.get(name, ())] for name in DATED},
        "shown": {(one["item"], one["slot"]) for one in held.get("shown", ())},
        "following": set(held["following"]),
        "followers": set(held["followers"]),
        "available": held["available"],
        "ratings": {one["item"]: one["value"] for one in held["ratings"]},
        "trust": {one["target"]: one["value"] for one in held["trust"] if one["value"]},
        "tags": {(one["item"], one["tag"]) for one in held["tags"]},
        "visits": {one["item"]: one["count"] for one in held["visits"]},
        "searches": {one["query"]: one["count"] for one in held["searches"]},
        "items offered": offered("products", ITEMS),
        "people offered": offered("follows", followed(model)),
    }


DATED = ("refunds", "views", "carts", "uncarts", "clicks")


def assert_like_the_model(events, engines, owner=None):
    model, totals = Model(events), Totals()
    for user in IDS:
        assert found(owner(user) if owner else engines[0], model, user) == expected(model, user), user
    for engine in engines:
        totals.add(engine.ledger.totals())
    arms = engines[0].report(totals).arms
    sums = {
        (name, slot, figure): getattr(part, figure)
        for name, arm in arms.items()
        for slot, part in {None: arm, **arm.slots}.items()
        for figure in ("users", "shown", "clicks", "purchases", "revenue")
    }
    assert {key: amount for key, amount in sums.items() if amount} == model.report(IDS)


def in_pieces(events, seed):
    draw = random.Random(seed)
    while events:
        size = draw.choice([1, 1, 3, 20])
        yield events[:size]
        events = events[size:]


def learned(folder, events, seed):
    """Now and then it is closed and opened again."""
    host = DurableEngine(folder, SETTINGS, publish=seed % 2 == 1)
    for number, piece in enumerate(in_pieces(events, seed)):
        feed(host, piece)
        if number % 5 == 4:
            host.commit()
        if number % 10 == 9 and folder:
            host.close()
            host = DurableEngine(folder, SETTINGS, publish=seed % 2 == 1)
    host.commit()
    return host


@pytest.mark.parametrize("seed", [*range(17 * SEEDS), 50, 83, 85, 137])
def test_in_python(seed):
    events = stream(seed)
    with learned(None, shuffled(events, seed) if seed % 5 else events, seed) as host:
        assert_like_the_model(events, [host.engine])


def replay(events, folder, name):
    """Replays them as a log of their own, without their ids."""
    log = folder.with_name(f"{name}.jsonl")
    log.write_text("".join(json.dumps(event | {"id": None}) + "\n" for event in events))
    assert "ejected" not in run("replay", log, "--state", folder).output


@pytest.mark.parametrize("seed", range(100, 100 + 3 * SEEDS))
def test_by_replaying_logs_that_overlap_each_other_and_the_live_events(seed, tmp_path):
    events = [event for event in stream(seed) if event["type"] not in ("visit", "search") or event["user"] == "x"]
    learned(tmp_path / "state", shuffled(events[:30], seed), seed).close()
    replay(events[6:50], tmp_path / "state", "first")
    replay(events[20:], tmp_path / "state", "second")
    with DurableEngine(tmp_path / "state") as host:
        assert_like_the_model(events, [host.engine])


@pytest.mark.parametrize("seed", range(223, 223 + 3 * SEEDS))
def test_by_exporting_and_replaying_and_then_going_on(seed, tmp_path):
    events = stream(seed)
    sent = list({event["id"]: event for event in shuffled(events, seed, spares_replaced=True)}.values())
    learned(tmp_path / "old", sent[:60], seed).close()
    run("export", tmp_path / "held.parquet", "--state", tmp_path / "old")
    learned(tmp_path / "new", [], seed).close()
    assert "ejected" not in run("replay", tmp_path / "held.parquet", "--state", tmp_path / "new").output
    with DurableEngine(tmp_path / "old") as old, DurableEngine(tmp_path / "new") as host:
        for user in IDS:
            assert found(host.engine, Model(sent[:60]), user) == found(old.engine, Model(sent[:60]), user)
        feed(host, sent[60:])
        assert_like_the_model(events, [host.engine])


@pytest.mark.parametrize("seed", range(307, 307 + 3 * SEEDS))
def test_on_a_cluster_in_a_storm(seed):
    events, cluster = stream(seed, 90), Cluster(seed, SETTINGS | {"kafka.sampled_events": 1 if seed % 3 else 10**5})
    storm(cluster, shuffled(events, seed), lambda some: cluster.send(some, 0))
    for _ in range(2):
        assert_like_the_model(events, [node.worker.replica.engine for node in cluster.nodes.values()], cluster.owner)
        restart_from_kafka(cluster)
