"""The `due` feed: its chances are true, and its reminders come once."""

import random
import runpy
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from tests.evaluation.trials import trial_of
from tests.manual import ROOT
from tests.worlds import ask, buy, command, day, feed, ids, in_order, trained
from tiderec import Recommender
from tiderec.evaluation import results
from tiderec.evaluation.report import page
from tiderec.evaluation.specs import line_up
from tiderec.schema.events import DAY_MS, format_time
from tiderec.schema.fields import parse_time
from tiderec.state.keys import key_of
from tiderec.state.store import MemoryStore
from tiderec.workers.durable import DurableEngine

SIMPLE = {"models.products": "top-pop"}
END = 200


def regulars(users=500, days=END, seed=0):
    """People come at paces of their own and buy milk half the time. A third get ink every 30 days. Many leave."""
    draw, events = random.Random(seed), []
    for number in range(users):
        user, on, gap = f"u{number}", draw.uniform(0, days - 30), draw.choice([4, 10, 25])
        leaves = min(on + draw.expovariate(1 / 150), days)
        inks = np.arange(on, leaves, 30) if number % 3 == 0 else []
        events += [buy(user, "ink", ink + draw.uniform(-1, 0), category="office") for ink in inks]
        while on < leaves:
            events += [buy(user, item, on) for item in ("milk", f"i{draw.randrange(40)}") if draw.random() < 0.5]
            on += draw.expovariate(1 / gap)
    return in_order(events)


def history(user, item, days):
    return [buy(user, item, on, category="office" if item == "ink" else None) for on in days]


PEOPLE = [
    *history("ann", "ink", range(55, 180, 30)),
    *history("often", "milk", (170, 173, 181, 183, 190, 191, 198)),
    *history("seldom", "milk", (30, 50, 120, 135, 190)),
    *history("gone", "milk", (40, 43, 51, 53, 60, 61, 68)),
]
EVENTS = in_order(regulars() + PEOPLE)


@pytest.fixture(scope="module")
def shop():
    return trained(EVENTS, models__products="top-pop")


def chance(host, user, item, on=END, **wishes):
    (entry,) = ask(host, user, feed="due", at=day(on), candidates=[item], **wishes).items
    return entry.score


def said(host, users=("ann", "often", "gone", "u3", "u6")):
    return [ask(host, user, feed="due", at=day(END), days=days).items for user in users for days in (7, 45)]


def scores(host):
    """The mean chance in a week, of the first hundred shoppers."""
    lists = (ask(host, f"u{number}", feed="due", at=day(END), k=50) for number in range(100))
    return np.mean([entry.score for one in lists for entry in one.items])


@pytest.mark.parametrize("days", [2, 7, 30])
def test_what_is_said_is_what_is_bought(days):
    trial = trial_of(regulars(users=1000), "due", days=days, train_share=0.7)
    result = results.evaluate(trial, line_up("due", [], {}), {})
    row = result.rows[0]
    assert row.name == "due" and row.differences["skill"].low > 0
    for band in row.calibration:
        assert abs(band.said - band.bought) < 0.25 * band.said + 0.01 + 3 * (band.said / band.pairs) ** 0.5
    assert page(result, ["log"]).count('class="ideal"') == len(result.rows)


def test_it_knows_the_shoppers_pace_and_that_they_may_have_left(shop):
    often, seldom, gone = (chance(shop, user, "milk") for user in ("often", "seldom", "gone"))
    assert often > 2 * seldom > 4 * gone


def test_the_ink_rises_when_it_is_due_and_says_when(shop):
    assert chance(shop, "ann", "ink", 201) > 0.3 > 0.05 > chance(shop, "ann", "ink", 185)
    (entry,) = ask(shop, "ann", feed="due", at=day(201)).items
    assert (entry.reason, entry.due_at) == ("due: you buy this about every 30 days", format_time(day(205)))
    assert ask(shop, "ann", feed="due", at=day(185)).items[0].reason == "you buy this about every 30 days"
    assert ask(shop, "seldom", feed="due").items[0].due_at is None


def test_a_chance_rises_with_the_horizon(shop):
    for user, item in (("ann", "ink"), ("often", "milk"), ("gone", "milk")):
        chances = [chance(shop, user, item, days=days) for days in (0.01, 0.5, 1, 2.5, 7, 8, 30, 100, 365, 3660)]
        assert all(0 <= first <= second <= 1 for first, second in pairwise(chances)) and chances[0] < chances[-1]


def test_it_lists_only_what_was_bought_and_is_let_through(shop):
    bought = {event["item"] for event in EVENTS if event["user"] == "u3"}
    assert len(bought) > 2 and set(ids(ask(shop, "u3", feed="due", k=100))) == bought
    assert set(ids(ask(shop, "u3", feed="due", k=100, exclude=["milk"]))) == bought - {"milk"}
    assert ids(ask(shop, "u3", feed="due", category="office")) == ["ink"]
    assert ids(ask(shop, "ann", feed="due", candidates=["milk", "ink", "never sold"])) == ["ink"]
    assert ids(ask(shop, "ann", feed="due", at=day(54))) == ids(ask(shop, "a stranger", feed="due")) == []


def test_a_boost_multiplies_the_odds(shop):
    plain, boosted = chance(shop, "seldom", "milk"), chance(shop, "seldom", "milk", boost={"milk": 3})
    assert boosted / (1 - boosted) == pytest.approx(3 * plain / (1 - plain), rel=1e-3)


def test_neither_batches_nor_restarts_nor_a_short_history_nor_a_small_cache_change_it(shop, tmp_path):
    for start in range(0, len(EVENTS), 1500):
        with DurableEngine(tmp_path, SIMPLE | {"purchases.history": 64, "cache_mb": 0.01}) as host:
            for first in range(start, start + 1500, 100):
                feed(host, EVENTS[first : first + 100])
                host.commit()
            found = said(host)
    assert found == said(shop)


def test_a_state_that_lacks_it_warms_it_up(shop):
    host = trained(EVENTS, models__products="top-pop")
    host.commit()
    store = MemoryStore()
    store.values = {key: value for key, value in host.store.values.items() if not key.startswith(b"s/due:")}
    assert len(store.values) < len(host.store.values)
    host.engine = type(host.engine)(host.engine.settings, store)
    assert scores(host) == pytest.approx(scores(shop), rel=0.2)
    feed(host, [buy("cy", "tea", END + 9)])
    assert chance(host, "cy", "tea", END + 9) > 0


def test_a_clock_that_runs_on_without_sales_teaches_nothing():
    host = trained(EVENTS, models__products="top-pop")
    before = scores(host)
    feed(host, [command("tick", on) for on in range(END, END + 100, 2)] + [buy("cy", "tea", END + 100)])
    assert scores(host) == pytest.approx(before, rel=0.02)


def test_a_closure_is_not_blamed_on_the_shoppers(shop):
    host = trained([event for event in EVENTS if not day(150) < event["time"] < day(172)], models__products="top-pop")
    assert scores(host) == pytest.approx(scores(shop), rel=0.3)


def test_it_stores_nothing_about_anyone(shop):
    shop.commit()
    stored = b"".join(page for name, page in shop.store.values.items() if name.startswith(b"s/due:"))
    keys = [key_of(user.encode()).to_bytes(8, "little", signed=True) for user in {event["user"] for event in EVENTS}]
    assert len(stored) > 10_000 and not any(key in stored for key in keys)


def with_second_thoughts(refunds):
    """Each purchase of ink is followed by two more on the next days, and then by these refunds."""
    events = list(EVENTS)
    for one in EVENTS:
        if one["item"] == "ink" and one["user"] != "ann":
            events += [one | {"time": one["time"] + DAY_MS * lag} for lag in (1, 2)]
            events += [one | {"type": "refund", "time": one["time"] + DAY_MS * 2 + 1} | more for more in refunds]
    return trained(in_order(events), models__products="top-pop")


def test_what_is_refunded_teaches_nothing(shop):
    """Ann has just bought ink, and she has no refunds herself."""
    hosts = shop, *map(with_second_thoughts, ([], [{"quantity": 2}], [{}, {}]))
    never, kept, refunded_together, refunded_singly = (chance(host, "ann", "ink", 175.5, days=3) for host in hosts)
    assert kept > 10 * never
    assert refunded_together == refunded_singly < 3 * never


def test_what_is_refunded_is_not_due():
    host = trained([*history("bo", "ink", (1, 2)), *history("bo", "tea", (1, 2))], models__products="top-pop")
    feed(host, [command("refund", 3, user="bo", item="ink", quantity=2), command("refund", 3, user="bo", item="tea")])
    (entry,) = ask(host, "bo", feed="due", at=day(4)).items
    assert (entry.id, entry.reason) == ("tea", "you bought this 3 days ago")


def test_a_sample_of_a_large_shop_teaches_the_true_chance():
    """Each of 40,000 shoppers buys on a tenth of the days. That is too many for the panel, and for the history."""
    draw = np.random.default_rng(0)
    days, users = np.nonzero(draw.random((90, 40_000)) < 0.1)
    times = np.sort(day(0) + ((days + draw.random(len(days))) * DAY_MS).astype(int))
    log = pl.DataFrame({"user": users.astype(str), "item": "milk", "time": times})
    with Recommender(models={"products": "top-pop"}, purchases={"history": 1000}) as large:
        large.learn_many(log)
        chances = [entry.score for user in range(300) for entry in large.recommend(str(user), "due").items]
    assert np.mean(chances) == pytest.approx(1 - 0.9**7, rel=0.1)


# Reminders


def reminders(events):
    host = trained([], publish=True, models__products="top-pop", publish__feeds=["due"])
    lists = feed(host, events)
    return [(round((parse_time(one.time) - day(0)) / (day(1) - day(0))), ids(one)) for one in lists], host


def test_a_reminder_comes_once_with_no_event_and_again_after_the_next_purchase():
    lists, host = reminders([*history("bo", "ink", range(50, 231, 30)), command("tick", 262)])
    lists = [(on, items) for on, items in lists if on > 200]
    assert [items for _, items in lists] == [["ink"], [], ["ink"]]
    assert 220 <= lists[0][0] <= 228 and lists[1][0] == 230 and 250 <= lists[2][0] <= 258
    assert list(host.engine.describe("bo")["published"]["due"]["reminded"]) == ["ink"]


def test_an_item_that_has_left_the_list_does_not_remind_again():
    away = [command("item", on, item="ink", available=on > 227) for on in (227, 228)]
    ticks = [command("tick", on) for on in (226.9, 227.5, 232)]
    lists, host = reminders(in_order([*history("bo", "ink", range(50, 201, 30)), *away, *ticks]))
    lists = [(on, items) for on, items in lists if on > 200]
    assert [items for _, items in lists] == [["ink"], []] and chance(host, "bo", "ink", 229) > 0.5


def test_the_example_reminds_each_person_of_each_item_once(capsys):
    runpy.run_path(str(ROOT / "examples" / "reminders.py"))
    sent = [line.partition("?")[0].partition(" ")[2] for line in capsys.readouterr().out.splitlines()]
    assert len(sent) == len(set(sent)) > 10 and {line.split()[-1] for line in sent} <= {"ink", "coffee"}
