"""What is counted of lists, clicks and purchases, and what the report makes of it."""

import json
import random

import msgspec
import pytest

from tests.experiments.shops import ARMS, SPRING, arm, click, expected, figures_of, shown, traffic, user_in
from tests.servers import Served, eventually
from tests.test_export import run
from tests.worlds import buy, command, day, feed, trained
from tiderec import Recommender
from tiderec.errors import EventError
from tiderec.experiments.ledger import MAX_SIGHTS, MAX_SLOTS
from tiderec.schema.events import format_time
from tiderec.schema.report import Period
from tiderec.workers.durable import DurableEngine

ANN = user_in("ranked")


def report(host):
    return msgspec.to_builtins(host.engine.report())


def counted(events, **settings):
    return report(trained(events, **SPRING, **settings))


@pytest.mark.parametrize("seed", range(3))
def test_the_sums_are_those_of_the_whole_log_however_it_is_cut_and_repeated(tmp_path, seed):
    events, draw, done = traffic(1500, seed), random.Random(seed), 0
    while done < len(events):
        with DurableEngine(tmp_path, SPRING) as host:
            for _ in range(3):
                start, done = max(done - draw.randrange(20), 0), done + draw.randint(1, 200)
                feed(host, events[start:done])
                assert figures_of(report(host)) == expected(events[:done])
            host.commit()


def test_a_shopper_with_more_purchases_than_a_record_keeps_counts_in_full():
    events = [one for one in traffic(900, 0, users=2) if one["type"] != "refund"]
    assert figures_of(counted(events, purchases__lines_per_user=16)) == expected(events)


def test_a_log_of_lists_may_follow_the_log_of_purchases():
    events = [one for one in traffic(600, 0) if one["type"] != "click"]
    assert figures_of(counted(sorted(events, key=lambda one: one["type"] == "shown"))) == expected(events)


def test_a_purchase_is_credited_for_a_week_and_a_refund_takes_it_back():
    events = [buy(ANN, "tea", 0, price=100), shown(ANN, ["tea", "jam"], 1), shown(ANN, ["tea"], 2, "cart")]
    events += [click(ANN, "tea", 2.5, "home"), buy(ANN, "tea", 3, price=2.5, quantity=4), buy(ANN, "jam", 8.1, price=7)]
    figures = counted(events)["arms"]["ranked"]
    assert (figures["purchases"], figures["revenue"], figures["credited_revenue"]) == (2, 17, 10)
    assert figures["slots"]["home"] == {
        "users": 1,
        "shown": 1,
        "clicks": 1,
        "purchases": 1,
        "revenue": 10,
        "click_rate": 1,
    }
    figures = counted([*events, command("refund", 40, user=ANN, item="tea", quantity=3)])["arms"]["ranked"]
    assert (figures["revenue"], figures["slots"]["home"]["revenue"]) == (9.5, 2.5)


def test_a_slot_is_credited_when_another_size_of_what_it_showed_is_bought():
    sizes = [command("item", 0, item=f"shirt-{size}", group="shirt") for size in "SML"]
    events = [*sizes, shown(ANN, ["shirt-M"], 1), buy(ANN, "shirt-L", 2, price=9), buy(ANN, "hat", 2, price=5)]
    assert counted(events)["slots"]["home"]["revenue"] == 9


def test_a_click_that_overtakes_its_list_counts():
    assert counted([click(ANN, "tea", 1.1), click(ANN, "jam", 0.5), shown(ANN, ["tea"], 1)])["clicks"] == 1


def test_slots_and_sights_are_bounded_and_the_sums_are_not():
    lists = [shown(ANN, [f"i{at}-{one}" for one in range(10)], at / 99, f"s{at}") for at in range(600)]
    host = trained([*lists[:2], click(ANN, "i0-1", 0.02) | {"slot": "s0"}, buy(ANN, "i0-2", 0.03, price=4), *lists[2:]])
    slots = report(host)["slots"]
    assert (len(slots), slots["other"]["shown"]) == (MAX_SLOTS + 1, 600 - MAX_SLOTS)
    assert (slots["s0"]["revenue"], report(host)["clicks"]) == (4, 1)
    assert 0.8 * MAX_SIGHTS < len(host.engine.describe(ANN)["shown"]) <= MAX_SIGHTS
    feed(host, [command("refund", 7, user=ANN, item="i0-2")])
    assert (report(host)["slots"]["s0"]["revenue"], report(host)["shown"]) == (0, 600)


def shoppers(count, price_of, is_shown=lambda user: True):
    events = []
    for number, user in enumerate(f"u{at}" for at in range(count)):
        events += [shown(user, [], number / count)] * is_shown(user)
        events += [buy(user, "tea", number / count, price=price_of(arm(user)))] * (number % 3)
    return events


@pytest.mark.parametrize(
    ("count", "price", "winner", "words"),
    [
        (0, 10, None, "No winner yet: there is too little data"),
        (20, 15, None, "No winner yet: there is too little data to compare any arm with the control, control"),
        (900, 10, None, "No winner yet. In revenue per user against the control, control, ranked has"),
        (900, 15, "ranked", "The winner is ranked."),
        (900, 6, "control", "The winner is the control"),
    ],
)
def test_the_verdict(count, price, winner, words):
    made = counted(shoppers(count, {"control": 10, "ranked": price}.get))
    assert (made["winner"], made["warnings"], made["arms"]["control"]["lift"]) == (winner, [], None)
    assert made["verdict"].startswith(words)
    if count:
        assert made["arms"]["ranked"]["lift"]["low"] < price / 10 - 1 < made["arms"]["ranked"]["lift"]["high"]


def test_without_prices_it_compares_purchases_and_with_only_some_it_warns():
    made = counted(shoppers(300, lambda name: None))
    control, ranked = made["arms"].values()
    assert (made["measure"], control["per_user"]) == ("purchases", control["purchases"] / control["users"])
    assert ranked["lift"]["estimate"] == pytest.approx(ranked["per_user"] / control["per_user"] - 1)
    assert "purchases have no price" in counted(shoppers(30, {"control": 1}.get))["warnings"][0]


def test_arms_of_the_wrong_sizes_get_a_warning_and_no_winner():
    made = counted(shoppers(900, {"control": 10, "ranked": 20}.get, lambda user: arm(user) == "control" or user < "u5"))
    assert made["winner"] is None and "do not fit their shares" in made["warnings"][0]


def test_an_erased_user_leaves_the_sums_and_the_store():
    events, host = traffic(400, 0), trained([], **SPRING)
    feed(host, events)
    host.commit()
    assert host.engine.describe("u3")["counted"][1]["arm"] == arm("u3")
    feed(host, [command("erase", 41, user="u3")])
    assert figures_of(report(host)) == expected([one for one in events if one["user"] != "u3"])
    host.commit()
    assert "shown" not in host.engine.describe("u3") and not [key for key in host.store.values if key.endswith(b"/u3")]


def test_an_erasure_that_comes_late_spares_a_record_that_was_begun_after_it():
    events = [shown(ANN, ["tea"], 5), buy(ANN, "tea", 6, price=2)]
    assert [counted([*events, command("erase", on, user=ANN)])["revenue"] for on in (4, 7)] == [2, 0]


def test_an_export_gives_the_same_report(tmp_path):
    events = traffic(800, 1)
    for part, overrides in ((events[:300], {}), (events[300:], SPRING)):
        with DurableEngine(tmp_path / "old", overrides) as host:
            feed(host, part)
            host.commit()
    printed = run("export", tmp_path / "held.parquet", "--state", tmp_path / "old").output
    start = printed.partition("experiment.start=")[2].split()[0]
    flags = ["experiment.name=spring", f"experiment.arms={json.dumps(ARMS)}", f"experiment.start={start}"]
    run("replay", tmp_path / "held.parquet", "--state", tmp_path / "new", *(f"--set={flag}" for flag in flags))
    old, new = (json.loads(run("report", "--json", "--state", tmp_path / name).output) for name in ("old", "new"))
    assert new == old and old["arms"]["ranked"]["users"]
    assert " click" in printed.splitlines()[0] and " view" not in printed.splitlines()[0]


def test_a_server_counts_once_through_a_kill_and_tells_prometheus(tmp_path):
    events, settings = traffic(300, 2), ("experiment.name=spring", f"experiment.arms={json.dumps(ARMS)}")
    with Served(tmp_path, *settings) as server:
        server.post(*events[:200])
        server.kill()
    with Served(tmp_path) as server:
        server.post(*events[150:])
        made = server.get("report")
        assert figures_of(made) == expected(events)
        assert server.get("users", ANN, "products")["arm"] == "ranked"
        assert json.loads(run("report", "--json", "--url", server.url).output) == made
        assert "no proof of cause" in run("report", "--state", tmp_path).output
        name, ranked = 'tiderec_slot_revenue{arm="ranked",experiment="spring",slot="home"}', made["arms"]["ranked"]
        eventually(lambda: server.metrics()[name] == ranked["slots"]["home"]["revenue"])
        assert server.metrics()['tiderec_arm_users{arm="ranked",experiment="spring"}'] == ranked["users"]


@pytest.mark.parametrize(("buyers", "winner"), [(3, None), (30, "ranked")])
def test_an_arm_can_win_against_a_control_that_has_sold_nothing(buyers, winner):
    events = [shown(f"u{at}", [], 1) for at in range(200)]
    made = counted([*events, *(buy(user_in("ranked", at), "tea", 2, price=5) for at in range(buyers))])
    assert (made["winner"], made["control"]) == (winner, "control")
    assert ("too little data" in made["verdict"]) == (winner is None)


def test_a_period_counts_from_each_users_first_list_in_it(tmp_path):
    events = [one for one in traffic(900, 3) if one["type"] != "refund"]
    engine = trained(events, **SPRING).engine
    until = msgspec.to_builtins(engine.report(period=Period(until=day(50))))
    assert figures_of(until) == expected([one for one in events if one["time"] < day(50)])
    within = msgspec.to_builtins(engine.report(period=Period(day(30), day(50))))
    wanted = expected([one for one in events if day(30) <= one["time"] < day(50)])
    for figures in (wanted, found := figures_of(within)):  # credit may go to a list from before the period
        for key in [key for key in figures if key[1] and key[2] in ("purchases", "revenue")]:
            del figures[key]
    assert found == wanted and (within["since"], within["until"]) == (format_time(day(30)), format_time(day(50)))
    with pytest.raises(EventError, match="later than"):
        Recommender().report(since="2024-05-02", until="2024-05-02")


def test_the_items_that_earn_most_are_those_credited_less_refunds():
    events = [command("item", 0, item="jam", title="Jam"), shown(ANN, ["tea", "jam", "pen"], 1), click(ANN, "tea", 1)]
    events += [buy(ANN, item, 2, price=price) for item, price in (("tea", 2), ("jam", 3), ("pen", 9), ("unshown", 50))]
    host = trained([*events, buy(ANN, "tea", 3, price=2)])
    assert [one["item"] for one in report(host)["items"]] == ["pen", "tea", "jam"]
    feed(host, [command("refund", 4, user=ANN, item="pen"), shown(ANN, [], 4)])
    assert [tuple(one.values()) for one in report(host)["items"]] == [("tea", None, 2, 4), ("jam", "Jam", 1, 3)]
    assert report(host)["click_rate"] == report(host)["slots"]["home"]["click_rate"] == 0.5


def test_a_finished_experiments_report_is_kept_and_stays_exact(tmp_path):
    events = [one for one in traffic(900, 0, users=6) if one["type"] != "refund"]
    autumn = {"experiment.name": "autumn", "experiment.arms": {"a": {}, "b": {}}}
    for part, overrides in ((events[:300], SPRING), (events[300:], autumn)):
        with DurableEngine(tmp_path, overrides | {"purchases.lines_per_user": 16}) as host:
            feed(host, part)
            host.commit()
    with DurableEngine(tmp_path) as host:
        [spring] = (made := report(host))["finished"]
        assert (made["experiment"], spring["experiment"], spring["is_running"]) == ("autumn", "spring", False)
        assert figures_of(spring) == expected(events[:300])
        feed(host, [command("erase", 91, user="u3")])
        assert figures_of(report(host)["finished"][0]) == expected([one for one in events[:300] if one["user"] != "u3"])
