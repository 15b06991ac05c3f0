"""A guest signs in, and out."""

from itertools import permutations

import pytest

from tests.cluster.simulation import Cluster
from tests.cluster.test_behaviour import answer, started
from tests.cluster.test_faults import restart_from_kafka, storm
from tests.test_export import learned, rebuilt
from tests.worlds import ask, buy, command, day, feed, follow, ids, in_order, trained, two_tastes
from tiderec import Recommender
from tiderec.schema.batch import Batch
from tiderec.schema.events import parse_event
from tiderec.workers.backend import PRESENT
from tiderec.workers.durable import DurableEngine
from tiderec.workers.ticks import date_undated

SHOP = {"models.products": "top-pop"}
VISIT = [
    buy("ann", "tea", 1),
    buy("guest", "mug", 2),
    command("view", 2.1, user="guest", item="pot"),
    command("dismiss", 2.2, user="guest", item="tea"),
    follow("guest", "bob", 2.3),
    follow("cy", "guest", 2.4),
    command("rating", 2.5, user="guest", item="film", value=4),
]


def merge(guest, person, on):
    return command("merge", on, user=guest, target=person)


def bought(engine, user):
    return sorted(line["item"] for line in engine.describe(user).get("history", ()))


def test_all_that_the_guest_did_is_the_persons_after_a_restart(tmp_path):
    learned(tmp_path, [*VISIT, merge("guest", "ann", 3)], models={"products": "top-pop"})
    with Recommender(tmp_path) as shop:
        shop.learn_one(buy("guest", "jam", 4))
        held = shop.inspect("ann")
        assert shop.inspect("guest") == held
        assert sorted(line["item"] for line in held["history"]) == ["jam", "mug", "tea"]
        assert (held["merged"], held["following"], held["followers"]) == (["guest"], ["bob"], ["cy"])
        assert [one["item"] for one in held["ratings"]] == ["film"]
        assert [one["item"] for one in held["dismissed"]] == ["tea"]
        assert "pot" in str(held)
        assert shop.inspect("bob")["followers"] == ["ann"]
        assert shop.inspect()["events"] == {
            "dismiss": 1, "follow": 2, "merge": 1, "purchase": 3, "rating": 1, "view": 1
        }  # fmt: skip


def test_the_persons_list_follows_the_guests_taste_under_either_id():
    shopping = [buy("guest", f"i{number}", 60.1) for number in (1, 3, 5, 7)]
    host = trained([*two_tastes(), *shopping, merge("guest", "new", 60.2)])
    as_person, as_guest = (ask(host, user, feed="discover") for user in ("new", "guest"))
    assert sum(int(item[1:]) % 2 for item in ids(as_person)) >= 8
    assert not {"i1", "i3", "i5", "i7"} & set(ids(as_person))
    assert (as_guest.user, as_guest.items) == ("guest", as_person.items)
    assert "guest" not in set(host.engine.users("products"))


@pytest.mark.parametrize("erased", ["ann", "guest"])
def test_an_erasure_of_either_id_covers_both(erased):
    host = trained([*VISIT, merge("guest", "ann", 3), command("erase", 4, user=erased)], models__products="top-pop")
    feed(host, [buy("guest", "late", 3.5), buy("guest", "fresh", 5)])
    assert (bought(host.engine, "ann"), bought(host.engine, "guest")) == ([], ["fresh"])
    assert host.engine.describe("bob")["followers"] == []


def test_a_shared_computer_moves_nothing_from_one_person_to_the_next():
    events = [*VISIT, merge("guest", "ann", 3), merge("guest", "bea", 4), buy("guest", "jam", 5)]
    engine = trained([*events, merge("bea", "guest", 6)], models__products="top-pop").engine
    assert (bought(engine, "ann"), bought(engine, "bea")) == (["mug", "tea"], ["jam"])


def test_an_export_keeps_the_merge(tmp_path):
    state = learned(tmp_path / "old", [*VISIT, merge("guest", "ann", 3)])
    with Recommender(rebuilt(state, tmp_path)[0]) as shop:
        assert sorted(line["item"] for line in shop.inspect("guest")["history"]) == ["mug", "tea"]


def sign_ins(count):
    """Some of the people are merged in their turn, at once."""
    for number in range(count):
        guest, person, on = f"g{number}", f"p{number % 40}", 1 + number / 10
        yield from (buy(guest, f"i{number}", on), merge(guest, person, on + 0.01), buy(guest, "after", on + 0.02))
        yield from [merge(person, f"q{number % 7}", on + 0.03)] if number % 9 == 0 else ()


def test_a_record_crosses_to_another_worker():
    cluster = started("a", "b", models__products="top-pop")
    cluster.send(sign_ins(20), 0)
    cluster.settle()
    cluster.send([command("request", 9, id="q", user="g1")])
    cluster.settle()
    assert answer(cluster, "q").user == "g1"
    assert all(bought(cluster.owner(f"g{at}"), f"p{at}") == ["after", f"i{at}"] for at in range(1, 9))
    assert cluster.owner("g1").counters.events["merge"] == 23


def test_no_purchase_is_lost_or_doubled_by_merges_in_a_storm():
    cluster, events = Cluster(0, SHOP), list(sign_ins(150))
    storm(cluster, events, lambda some: cluster.send(some, 0))
    restart_from_kafka(cluster)
    feed(straight := DurableEngine(None, SHOP), events)
    for user in straight.engine.users():
        assert bought(cluster.owner(user), user) == bought(straight.engine, user)


def sign_out(guest, on):
    return command("sign_out", on, user=guest)


def test_after_a_sign_out_the_id_is_a_new_guest_and_the_next_person_gets_only_that():
    visits = [*VISIT, merge("guest", "ann", 3), sign_out("guest", 4), buy("guest", "jam", 5)]
    host = trained(visits, models__products="top-pop")
    assert ids(ask(host, "guest", feed="buy-again")) == ["jam"]
    feed(host, [merge("guest", "bea", 6), buy("guest", "late", 3.5)])
    assert (bought(host.engine, "ann"), bought(host.engine, "bea")) == (["late", "mug", "tea"], ["jam"])
    assert host.engine.describe("ann")["sign_ins"] == [{"time": "2023-11-18T00:00:00Z", "user": "guest"}]


def test_a_sign_out_of_a_persons_own_id_takes_nothing_from_them():
    host = trained([*VISIT, merge("guest", "ann", 3), sign_out("ann", 4)], models__products="top-pop")
    assert bought(host.engine, "guest") == ["mug", "tea"]


def test_sign_ins_and_a_sign_out_of_one_instant_settle_alike_in_any_order():
    owners = set()
    for marks in permutations([merge("guest", "ann", 3), merge("guest", "bea", 3), sign_out("guest", 3)]):
        engine = trained([buy("guest", "mug", 2), *marks, buy("guest", "jam", 4)], models__products="top-pop").engine
        owners.add((*bought(engine, "ann"), "|", *bought(engine, "bea")))
    assert len(owners) == 1 and "jam" in owners.pop()


def test_undated_events_keep_their_order_however_fast_they_come():
    with Recommender(models={"products": "top-pop"}) as shop:
        for number in range(30):
            shop.learn_one({"type": "purchase", "user": "pc", "item": f"before-{number}"})
            shop.learn_one({"type": "merge", "user": "pc", "target": f"p{number}"})
            shop.learn_one({"type": "purchase", "user": "pc", "item": f"after-{number}"})
            shop.learn_one({"type": "sign_out", "user": "pc"})
        for number in range(30):
            assert [line["item"] for line in shop.inspect(f"p{number}")["history"]] == [
                f"before-{number}",
                f"after-{number}",
            ]


def test_a_server_keeps_the_order_of_undated_events_in_a_backfill():
    host = trained(VISIT, models__products="top-pop")
    undated = [buy("pc", "hers", 0), merge("pc", "ann", 0), sign_out("pc", 0)], [buy("pc", "his", 0)]
    for message in undated:
        events = [parse_event(event | {"time": None}, PRESENT) for event in message]
        date_undated(host.engine, events, day(400))
        host.engine.apply(Batch.of(events))
    assert (bought(host.engine, "ann"), bought(host.engine, "pc")) == (["hers", "tea"], ["his"])


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_ids_that_sign_in_as_each_other_in_a_circle_are_one_person(order):
    merges = [merge("a", "b", 2), merge("b", "c", 3), merge("c", "a", 4)]
    purchases = [buy(user, user, 1) for user in "abc"]
    engine = trained([*purchases, *(merges[at] for at in order), buy("a", "z", 5)], models__products="top-pop").engine
    assert (engine.describe("a")["user"], bought(engine, "b")) == ("c", ["a", "b", "c", "z"])


def test_the_guests_list_is_withdrawn_and_the_person_is_not_reminded_again():
    weekly = [buy(user, "milk", 7 * week) for week in range(12) for user in ("guest", *(f"u{n}" for n in range(30)))]
    host = trained([], publish=True, publish__feeds=["products", "due"], models__products="top-pop")
    lists = feed(host, [*weekly, command("tick", 84)])
    assert ids([one for one in lists if (one.user, one.feed) == ("guest", "due")][-1]) == ["milk"]
    lists = feed(host, [merge("guest", "ann", 84.01), command("tick", 84.5)])
    assert {(one.feed, one.model, len(one.items)) for one in lists if one.user == "guest"} == {
        ("products", "merged", 0),
        ("due", "merged", 0),
    }
    assert [(one.feed, ids(one)) for one in lists if one.user == "ann"] == [("products", ["milk"])]
    assert "milk" in host.engine.describe("ann")["published"]["due"]["reminded"]


def test_a_block_of_an_erased_account_follows_the_guest_and_holds_when_the_account_returns():
    events = [*VISIT, command("erase", 2.6, user="bob"), follow("guest", "bob", 2.7, "block"), merge("guest", "ann", 3)]
    host = trained([*events, follow("bob", "cy", 4)], models__products="top-pop")
    assert host.engine.describe("ann")["hidden"] == ["bob"]


def test_two_long_records_join_and_keep_their_revenue():
    def shopping(user):
        yield command("shown", 0, user=user, items=["i1"])
        yield from (buy(user, f"i{number % 9}", 1 + number / 10, price=2) for number in range(40))

    events = in_order([*shopping("guest"), *shopping("ann"), merge("guest", "ann", 9)])
    engine = trained(events, models__products="top-pop", purchases__lines_per_user=16).engine
    held = engine.describe("ann")
    assert (held["purchases"], len(held["history"]), len(held["older_items"])) == (80, 16, 9)
    assert (engine.report().purchases, engine.report().revenue, engine.report().slots["default"].revenue) == (
        80,
        160,
        20,
    )


def test_on_one_worker_what_follows_a_sign_in_counts_and_an_undated_erasure_may_overtake_it():
    cluster = started("a", models__products="top-pop")
    for number in range(10):
        guest, on = {"user": f"g{number}"}, 1 + number
        cluster.send([command("shown", on, items=["tv"], **guest), buy(f"g{number}", "tv", on + 0.1, quantity=2)], 0)
        cluster.send([merge(f"g{number}", f"p{number}", on + 0.2), command("click", on + 0.3, item="tv", **guest)], 0)
        cluster.send([command("refund", on + 0.4, item="tv", quantity=1, **guest)], 0)
    cluster.send([{"type": "erase", "user": "p0", "time": cluster.now}], 1)
    cluster.settle()
    engine = cluster.owner("p1")
    assert [line["quantity"] for at in range(10) for line in engine.describe(f"g{at}")["history"]] == [1] * 9
    assert engine.report().clicks == 9
    assert not engine.describe("g0")["published"]


def test_late_marks_part_what_one_id_had_replaced_or_summed_up():
    events = [
        command("rating", 1, user="pc", item="film", value=5),
        command("rating", 3, user="pc", item="film", value=1),
        command("visit", 1, user="pc", item="site", count=2),
        command("visit", 3, user="pc", item="site", count=3),
        follow("pc", "cy", 1),
        command("trust", 0, user="cy", target="dee", value=1),
        command("block", 3, user="pc", target="cy"),
    ]
    host = trained(events, models__follows="top-pop")
    feed(host, [command("trust", 1, user="pc", target="cy", value=1)])
    feed(host, [merge("pc", "ann", 1.5), command("sign_out", 2, user="pc")])

    def held(user):
        found = host.engine.describe(user)
        values = [one["value"] for one in found["ratings"] + found["trust"] if one["value"]]
        return values, [one["count"] for one in found["visits"]], found["following"]

    assert held("ann") == ([5, 1], [2], ["cy"])
    assert held("pc") == ([1], [3], [])
