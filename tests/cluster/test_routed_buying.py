"""Purchases, carts and shown lists beyond the sample go to their owner alone, and yet every record is exact."""

import json
import random
from collections import Counter

import numpy as np
import pytest

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import EAGER, Witness, restart_from_kafka, storm
from tests.cluster.test_routing import FEW, ITEMS, START, engines, opening
from tests.worlds import feed, ids
from tiderec.errors import ClusterError
from tiderec.experiments.totals import Totals
from tiderec.schema.batch import Batch
from tiderec.schema.requests import parse_request
from tiderec.state.shopper_cache import ShopperCache
from tiderec.workers.cluster.finder import Finder
from tiderec.workers.cluster.journal import Routed
from tiderec.workers.cluster.partitions import partitions_of
from tiderec.workers.durable import DurableEngine

HELD = ("user", "purchases", "history", "refunds", "views", "carts", "uncarts", "shown", "clicks", "credited")


def event(kind, user, ms, **fields):
    return {"type": kind, "user": user, "time": START + ms, **fields}


def first_events():
    """They make the slot known, and show that prices come with no currency."""
    return [
        *opening(),
        event("shown", "early", -4, items=["i0"], slot="home"),
        event("purchase", "early", -3, item="rare", price=1),
    ]


def opened(seed=0, **overrides):
    cluster = Cluster(seed, FEW | overrides, fetch_size=200)
    for name in "ab":
        cluster.start(name)
    cluster.send(first_events(), 0)
    cluster.settle()
    return cluster


def visit(user, ms, draw):
    """A list, a click on it, two carts of which one is undone, and a basket of two lines. Each event has an id."""
    chosen, other, undone, *rest = draw.sample(ITEMS, 5)
    events = [
        event("shown", user, ms, items=[chosen, *rest], slot="home"),
        event("click", user, ms + 1, item=chosen, slot="home"),
        event("cart", user, ms + 2, item=chosen),
        event("cart", user, ms + 3, item=undone),
        event("uncart", user, ms + 4, item=undone),
        event("purchase", user, ms + 5, item=chosen, quantity=2, price=3),
        event("purchase", user, ms + 5, item=other, price=4),
    ]
    return [one | {"id": f"{user}/{ms}/{at}"} for at, one in enumerate(events)]


def visits(count, first=0):
    draw = random.Random(first)
    return [one for at in range(first, first + count) for one in visit(f"s{at}", 10 * at, draw)]


def alone(events):
    feed(host := DurableEngine(None, FEW), first_events() + events)
    return host.engine


def held(engine, user):
    """The lines of one basket have no order if they come by different partitions."""
    described = engine.describe(user)
    for name in ("history", "credited"):
        described.get(name, []).sort(key=lambda line: (line["time"], line["item"]))
    return {name: described.get(name) for name in HELD}


def sold(engine):
    catalogue = engine._domains["products"].shop.catalogue
    return np.array([catalogue.sales.data["total"][catalogue.vocabulary.row(item)] for item in ITEMS])


def assert_exact(cluster, events):
    straight, totals = alone(events), Totals()
    for user in sorted({one["user"] for one in events if "user" in one}):
        assert held(cluster.owner(user), user) == held(straight, user), user
    for engine in engines(cluster):
        totals.add(engine.ledger.totals())
        assert engine.counters.events | {"tick": 0} == straight.counters.events | {"tick": 0}
    assert straight.report(totals).arms == straight.report(straight.ledger.totals()).arms


def journalled(witness):
    return Counter(one.type for one in Batch.concat(witness.batches()).events())


def in_a_rush(cluster, events):
    for start in range(0, len(events), 500):
        cluster.send(events[start : start + 500])
        cluster.run(4)
    cluster.settle()


def test_the_journal_keeps_a_sample_of_every_kind_and_each_sale_counts_everywhere():
    cluster = Cluster(0, FEW | {"kafka.sampled_events": 400}, fetch_size=200)
    witness = Witness(cluster)
    for name in "ab":
        cluster.start(name)
    cluster.send(first_events(), 0)
    cluster.settle()
    in_a_rush(cluster, events := visits(2000))
    kept = journalled(witness)
    sent = Counter(one["type"] for one in events)
    assert all(10 < kept[kind] < count / 5 for kind, count in sent.items()), kept
    assert_exact(cluster, events)
    for engine in engines(cluster):
        assert sold(engine) == pytest.approx(sold(alone(events)))
        assert 0.4 < len(engine._domains["products"].shop.history) / 10_000 < 0.6
    published = {one.user for one in cluster.lists()}
    assert published >= {one["user"] for one in events}


@pytest.mark.parametrize("visits_a_step", [30, 120])
def test_a_steady_stream_of_any_size_gives_the_journal_the_same_sample_each_minute(visits_a_step):
    cluster = Cluster(0, FEW | {"kafka.sampled_events": 200, "publish.feeds": ()}, fetch_size=500)
    witness = Witness(cluster)
    for name in "ab":
        cluster.start(name)
    cluster.send(first_events(), 0)
    cluster.settle()
    for step in range(30):
        if step == 18:
            before = journalled(witness)
        cluster.send(visits(visits_a_step, step * visits_a_step))
        cluster.run(10)
        cluster.now += 10_000
    kept = journalled(witness) - before
    assert kept["purchase"] + kept["cart"] + kept["uncart"] == pytest.approx(2 * 200, rel=0.35)


@pytest.mark.parametrize("sample", [40, 10**6])
def test_each_workers_ranker_sets_an_items_sales_against_those_of_the_whole_shop(sample):
    cluster = opened(**{"models.products": "ranker", "kafka.sampled_events": sample})
    in_a_rush(cluster, visits(500))
    for engine in engines(cluster):
        columns = engine._columns.by_name
        [shelves], [rhythms] = (
            [one.data for name, one in columns.items() if name.endswith(end)] for end in ("shelves", "rhythms")
        )
        assert [shelves["decayed"][0], rhythms["lines"][0]] == pytest.approx([1001, 1001], rel=0.03)


def test_all_workers_learn_the_same_from_shown_lists():
    cluster = opened(**{"kafka.sampled_events": 400})
    in_a_rush(cluster, visits(1000))
    first, second = (engine._domains["products"].shop.responses.arrays.slots for engine in engines(cluster))
    assert 5 < first["choices"].sum() < 200
    assert first["choices"].tolist() == second["choices"].tolist()


def test_what_every_worker_must_know_is_never_routed():
    cluster = opened()
    in_a_rush(cluster, events := visits(500))
    for at in range(20):
        events += (
            novel := [
                event("shown", f"n{at}", 6000, items=["i1"], slot=f"slot{at}"),
                event("purchase", f"n{at}", 6001, item="i1"),
                event("purchase", f"n{at}", 6001, item=f"new{at}", title="New"),
            ]
        )
        cluster.send(novel)
    cluster.send(priced := [event("purchase", "abroad", 7000, item="rare", price=1, currency="EUR")])
    cluster.settle()
    for engine in engines(cluster):
        assert {f"slot{at}" for at in range(20)} <= set(engine.ledger.rules.slots)
        assert all(engine.describe_item(f"new{at}").title == "New" for at in range(20))
        assert engine.arrivals.currencies.base == int("EUR", 36)
    assert_exact(cluster, events + priced)


def test_an_id_counts_once_whether_its_event_comes_first_by_the_journal_or_past_it():
    cluster = opened(**{"kafka.sampled_events": 400})
    views = [event("view", f"v{at}", 6000, item="i1", id=f"view {at}") for at in range(50)]
    early, late = visits(5, 700) + views[:5], visits(300) + views[5:]
    for events in (early, late + early):
        in_a_rush(cluster, events)
    before = len(cluster.records(cluster.topics.routed))
    cluster.now += 3_600_000  # after which the sample takes in everyone again
    cluster.send(again := late[-80:])
    cluster.settle()
    assert 0 < before == len(cluster.records(cluster.topics.routed))
    assert_exact(cluster, early + late + early + again)
    assert {engine.counters.repeated for engine in engines(cluster)} == {len(early + again)}


def test_a_routed_price_is_converted_and_a_routed_title_is_not_read():
    cluster = opened(**{"currency.base": "USD", "currency.rates": {"EUR": 2.0}})
    in_a_rush(cluster, visits(500))
    users = [f"n{at}" for at in range(20)]
    cluster.send(event("purchase", user, 6000, item="i1", price=3, currency="EUR", title=user) for user in users)
    cluster.settle()
    assert {cluster.owner(user).describe(user)["history"][0]["price"] for user in users} == {6}
    assert len({engine._domains["products"].catalogue.titles.known for engine in engines(cluster)}) == 1


def crossed(events, seed):
    """Puts in repeats, refunds, sign-ins and erasures."""
    draw, mixed = random.Random(seed), list(events)
    for at in range(len(events) - 40, 40, -20):
        earlier, time = events[at - draw.randrange(30)], events[at]["time"] + 6
        mark = draw.choice(["erase", "merge", "merge", "merge", "refund"])
        fields = {"merge": {"target": f"p{draw.randrange(12)}"}, "refund": {"item": earlier.get("item", "i0")}}
        mixed.insert(at + 7, {"type": mark, "user": earlier["user"], "time": time, **fields.get(mark, {})})
        mixed.insert(at + draw.randrange(20), events[at - draw.randrange(1, 40)])
    return mixed


@pytest.mark.parametrize("seed", range(2))
def test_records_are_exact_through_repeats_sign_ins_erasures_and_a_storm(seed):
    cluster = opened(seed, **EAGER | {"kafka.sampled_events": 4})
    events = crossed(visits(170), seed)
    storm(cluster, events, cluster.send if seed % 2 else lambda some: cluster.send(some, cluster.draw.randrange(4)))
    assert cluster.faults.total() > 5
    assert len(cluster.records(cluster.topics.routed)) > 30
    for _ in range(2):
        assert_exact(cluster, events)
        restart_from_kafka(cluster)


def of_partition(partition, prefix):
    names = [f"{prefix}{number}" for number in range(100)]
    return names[partitions_of(names, 4).tolist().index(partition)]


def test_events_that_a_sign_in_overtakes_reach_the_person_once_though_their_worker_dies():
    cluster = opened(**{"kafka.checkpoint_seconds": 5})
    in_a_rush(cluster, events := visits(500))
    guest, person = of_partition(0, "guest"), of_partition(1, "person")
    [(slow, node)] = [(name, node) for name, node in cluster.nodes.items() if node.worker.replica.owns(guest)]
    cluster.send(bought := visit(guest, 6000, random.Random(0)), 0)
    flush, node.flush = node.flush, lambda: (sign_in(), flush())

    def sign_in():
        """The other worker gets the sign-in into the journal while this one is routing the guest's events."""
        node.flush, node.is_paused = flush, True
        cluster.send(marks, 1)
        cluster.run(20)
        node.is_paused = False

    marks = [event("merge", guest, 6100, target=person)]
    cluster.run(40)
    assert engines(cluster)[0].describe(guest)["user"] == person
    assert node.worker.replica.progress.journal_state.moved
    cluster.kill(slow)
    cluster.settle()
    assert cluster.owner(person).describe(person)["purchases"] == 2
    assert_exact(cluster, events + bought + marks)


def test_an_event_that_raises_is_set_aside_and_the_rest_of_its_message_is_taken(monkeypatch):
    cluster = opened()
    in_a_rush(cluster, events := visits(500))
    admit = ShopperCache.admit

    def admit_all_but_one(self, text, spans, keys):
        if any(key and bytes(text[start:stop]) == b"s510" for (start, stop), key in zip(spans, keys, strict=True)):
            raise ValueError("a fault")
        return admit(self, text, spans, keys)

    monkeypatch.setattr(ShopperCache, "admit", admit_all_but_one)
    before = len(cluster.records(cluster.topics.routed))
    in_a_rush(cluster, later := visits(50, 500))
    assert len(cluster.records(cluster.topics.routed)) > before
    notices = [json.loads(record.value) for record in cluster.records(cluster.topics.rejected)]
    assert len(notices) == 3 and all("s510" in notice["original"] for notice in notices)
    monkeypatch.undo()
    straight = alone(events + later)
    for user in {one["user"] for one in later} - {"s510"}:
        assert held(cluster.owner(user), user) == held(straight, user)


def test_routed_events_that_retention_takes_before_they_are_saved_stop_the_worker_until_it_is_told_to_go_on():
    cluster = opened(**{"kafka.checkpoint_seconds": 5})
    cluster.send(visits(500))
    cluster.run(100)
    for name in "ab":
        cluster.kill(name)
    expired = cluster.partition((cluster.topics.routed, 0))
    expired.delete_before(expired.end)
    cluster.start("a")
    with pytest.raises(ClusterError, match=r"routed partition 0 has lost events .*skip_lost_input"):
        cluster.settle()
    cluster.kill("a")
    cluster.start("a", {"kafka.skip_lost_input": True})
    cluster.settle()
    kept = [user for user in (f"s{at}" for at in range(500)) if partitions_of([user], 4)[0]]
    assert all(cluster.owner(user).describe(user)["purchases"] == 2 for user in kept)


@pytest.mark.parametrize("seed", range(3))
def test_messages_are_found_in_any_order_among_others_that_are_never_sought(seed):
    cluster = Cluster(seed)
    context, draw, sought = cluster.start("a").worker.context, random.Random(seed), []
    for number in range(1500):
        partition = cluster.partition((cluster.topics.routed, draw.randrange(3)))
        start = max(partition.end - draw.randrange(3), 0)
        partition.append(cluster.now, b"%d" % number, b"value %d" % number)
        turn = number + draw.choice([0, 5, 20, 700])
        sought += [(turn, number, partition.place[1], Routed(start, partition.end, b""))] * (number % 5 > 0)
    finder = Finder(context, "routed")
    for _, number, partition, routed in sorted(sought):
        assert finder.find(partition, routed, b"%d" % number) == b"value %d" % number


def test_variants_that_are_grouped_late_are_one_product_on_every_worker():
    """The first sales are summed before their items are grouped, and the sums are sent after."""
    cluster = opened(**{"kafka.checkpoint_seconds": 3})
    grouped = [
        {"type": "item", "item": item, "group": f"g{at // 2}", "time": START + 5000} for at, item in enumerate(ITEMS)
    ]
    cluster.send(before := visits(400))
    cluster.run(100)
    assert any(len(sums) for engine in engines(cluster) for sums in engine.sums)
    cluster.send(grouped, 0)
    cluster.settle()
    in_a_rush(cluster, after := visits(400, 600))
    straight = alone(before + grouped + after)
    request = parse_request({"k": 5}, START + 20_000)
    for _ in range(2):
        assert_exact(cluster, before + grouped + after)
        for engine in engines(cluster):
            assert sold(engine) == pytest.approx(sold(straight))
            assert set(ids(engine.answer(request))) == set(ids(straight.answer(request)))
        restart_from_kafka(cluster)
