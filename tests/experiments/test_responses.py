"""Lists get better from what was shown, and new items get their chance."""

import random
from collections import Counter

import numpy as np
import pytest

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import EAGER, restart_from_kafka, storm
from tests.experiments.shops import click, shown, traffic
from tests.worlds import ask, buy, command, day, feed, ids, in_order, trained, two_tastes
from tiderec.workers.durable import DurableEngine

SHOP = two_tastes(users=40)
USERS = [f"u{number}" for number in range(40)]
NO_TRIALS = {"impressions__explore": 0}


def responses(engine):
    return engine._domains["products"].shop.responses


def guests(count, items, chances, on=61, seed=0, sells=()):
    """Each is shown the items, and clicks each with its chance. A click on one that `sells` may lead to a sale."""
    draw = random.Random(seed)
    for number in range(count):
        user, when = f"guest-{seed}-{number}", on + number / 2000
        listed = items(draw) if callable(items) else items
        yield shown(user, listed, when)
        for place, item in enumerate(listed):
            if draw.random() < chances(place, item):
                yield click(user, item, when)
                yield from [buy(user, item, when)] * (item in sells and draw.random() < 0.3)


def test_the_strangers_list_follows_what_guests_choose_and_pass_over():
    host, unlearned = trained(SHOP, **NO_TRIALS), trained(SHOP, impressions__learn=False, **NO_TRIALS)
    before = ids(ask(host))
    events = list(guests(300, before, lambda place, _: 0.5 * (place == 9)))
    for one in (host, unlearned):
        feed(one, events)
    after = ask(host)
    assert (after.model, ids(after)[0]) == ("top-pop", before[9]) and before[0] not in ids(after)
    assert ids(ask(unlearned))[0] == before[0]


def test_being_first_is_not_taken_for_being_good():
    """The items are alike, and the first place is looked at eight times as often as the rest. i0 mostly has it."""
    items = [f"i{number}" for number in range(5)]

    def order(draw):
        return draw.sample(items, 5) if draw.random() < 0.4 else items

    host = trained([*SHOP, *guests(2500, order, lambda place, _: 0.05 if place else 0.4)])
    shop = host.engine._domains["products"].shop
    rates = shop.responses.arrays.items[shop.catalogue.vocabulary.rows(items)]
    lifts = rates["choices"] / rates["expected_choices"]
    assert rates["choices"][0] > 3 * rates["choices"][1:].max()
    assert lifts[0] / lifts[1:].mean() == pytest.approx(1, abs=0.5)


def test_an_item_that_is_clicked_and_never_bought_falls_behind_one_that_sells():
    def lists(sells):
        events = guests(400, lambda draw: draw.sample(["i1", "i2"], 2), lambda *_: 0.5, sells=sells)
        shop = trained([*SHOP, *events]).engine._domains["products"].shop
        return shop.catalogue.vocabulary.name(shop.responses.arrays.shelves["items"][0][best(shop)])

    def best(shop):
        return shop.responses.arrays.shelves["appeals"][0].argmax()

    assert [lists(["i1"]), lists(["i2"])] == ["i1", "i2"]


def test_a_category_speaks_for_its_items_that_have_not_been_shown():
    host = trained(SHOP, **NO_TRIALS)
    feed(
        host, guests(300, lambda draw: draw.sample(["i0", "i1", "i4", "i5"], 4), lambda _, item: 0.5 * (item in "i0i4"))
    )
    unshown = [item for item in ids(ask(host, k=40)) if int(item[1:]) > 5 and int(item[1:]) % 4 < 2]
    assert [int(item[1:]) % 4 for item in unshown[:4]] == [0] * 4


def test_an_item_that_leads_both_the_shop_and_its_category_is_listed_once():
    offered = ["hit", "i1", "i2", "i3"]
    liked = guests(400, lambda draw: draw.sample(offered, 4), lambda _, item: 0.6 if item == "hit" else 0.05)
    filler = [command("item", 61, item=f"x{at}") for at in range(600)]  # or every item would be ranked, not retrieved
    host = trained([*SHOP, *filler, command("item", 61, item="hit", category="c0"), *liked], **NO_TRIALS)
    assert max(ids(ask(host, user, k=40)).count("hit") for user in USERS) == 1


def with_new_items(**settings):
    """Even users buy from c0 and c2."""
    new = [command("item", 61, item=f"new{at}", category=f"c{at % 4}") for at in range(300)]
    return trained([*SHOP, *new, shown("u0", [], 61)], **settings)


def test_new_items_are_tried_on_those_likely_to_want_them():
    host = with_new_items()
    lists = [(user, ids(ask(host, f"u{user}", at=day(61 + on)))) for user in range(40) for on in range(10)]
    tried = [(user, int(item[3:]), place) for user, one in lists for place, item in enumerate(one) if "new" in item]
    assert len(tried) / len(lists) == pytest.approx(0.8, abs=0.2)
    assert len({item for _, item, _ in tried}) > 100 and min(place for *_, place in tried) == 2
    assert np.mean([user % 2 == item % 2 for user, item, _ in tried]) > 0.9
    off = with_new_items(**NO_TRIALS)
    assert not [item for user in USERS for item in ids(ask(off, user)) if "new" in item]


def test_trials_keep_to_the_rules_and_pages_do_not_overlap():
    host = with_new_items(impressions__explore=0.5)
    for user in (*USERS[:8], None):
        pages = [ids(ask(host, user, k=5, offset=offset)) for offset in range(0, 30, 5)]
        assert len(Counter(item for page in pages for item in page)) == 30
        assert ids(ask(host, user, k=5)) == pages[0]
        assert all(int(item.lstrip("inew")) % 4 == 1 for item in ids(ask(host, user, category="c1")))
        assert not [item for item in ids(ask(host, user, feed="buy-again")) if "new" in item]


def test_the_results_of_a_search_are_not_put_on_trial():
    results = [*(f"i{number}" for number in range(40)), *(f"new{at}" for at in range(300))]
    daring, plain = with_new_items(impressions__explore=0.5), with_new_items(**NO_TRIALS)
    for user in USERS[:8]:
        one, other = (ask(host, user, candidates=results, ordered=True, k=24) for host in (daring, plain))
        assert one.items == other.items


def test_an_arm_may_go_without_trials():
    arms = {"control": {"share": 0.5, "explore": 0}, "ranked": {"share": 0.5}}
    host = with_new_items(experiment__name="spring", experiment__arms=arms)
    lists = [ask(host, user) for user in USERS]
    assert {one.arm for one in lists} == set(arms)
    assert {one.arm for one in lists if any("new" in item for item in ids(one))} == {"ranked"}


def test_an_item_that_fails_its_trial_sinks_and_one_that_passes_rises():
    host = trained(
        [*SHOP, *(command("item", 61, item=item, category="c0") for item in ("dud", "hit")), shown("x", [], 61)]
    )

    def reach(item):
        return sum(item in ids(ask(host, user)) for user in USERS)

    assert 0 < reach("dud") < 20 and 0 < reach("hit") < 20
    rates = {"dud": 0.0, "hit": 0.6}
    others = [f"i{number}" for number in range(40)]
    feed(
        host,
        guests(
            600, lambda draw: draw.sample([*rates, *draw.sample(others, 4)], 6), lambda _, item: rates.get(item, 0.05)
        ),
    )
    assert reach("dud") == 0 and reach("hit") > 30


@pytest.mark.parametrize("filler", [0, 70])
def test_one_id_cannot_sway_the_lists(filler):
    """It passes the best-seller over and clicks the worst, with or without other lists between to hide that."""
    host = trained(SHOP, **NO_TRIALS)
    order = ids(ask(host, k=40))
    feed(host, guests(200, lambda draw: draw.sample(order, 10), lambda *_: 0.1))
    order = ids(ask(host, k=40))
    events = []
    for at in range(1500 // (filler + 1)):
        on = 61.1 + at / 30_000
        events += [shown("bot", [order[0], order[-1]], on), click("bot", order[-1], on)]
        events += [shown("bot", [], on)] * filler
    feed(host, events)
    feed(host, [command("tick", 61.3), command("tick", 61.31)])
    after = ids(ask(host, k=40))
    assert after.index(order[0]) < 5 and after.index(order[-1]) > 30


@pytest.mark.parametrize(("tiring", "low", "high"), [(1.0, 0.9, 1.0), (0.4, 0.3, 0.58)])
def test_fatigue_is_learned_unless_it_is_given(tiring, low, high):
    draw, events = random.Random(0), list(SHOP)
    for user in range(500):
        item = f"i{user % 40}"
        for before in range(8):
            on = 61 + user / 100 + before / 20
            events.append(shown(f"g{user}", [item], on))
            if draw.random() < 0.2 * tiring ** max(before - 2, 0):
                events.append(click(f"g{user}", item, on))
                break
    assert low <= trained(in_order(events), models__products="top-pop").engine.ledger.fatigue(None) <= high
    assert trained(events[-9:], models__products="top-pop", impressions__fatigue=0.7).engine.ledger.fatigue(None) == 0.7


@pytest.mark.parametrize("model", ["ranker", "top-pop"])
@pytest.mark.parametrize("user", ["u0", None])
def test_the_order_of_a_search_counts(model, user):
    host = trained(SHOP, models__products=model)
    liked = ids(ask(host, user, k=40))
    results = ["unknown-1", *liked[:19:-1], "unknown-2", liked[0]]
    assert ids(ask(host, user, candidates=results))[0] == liked[0]
    ordered = ids(ask(host, user, candidates=results, ordered=True))
    assert sorted(ordered) == sorted(results) and ordered.index(liked[0]) > 4 and ordered[0] in results[:3]
    assert ids(ask(host, user, candidates=["b", "c", "a"], ordered=True)) == ["b", "c", "a"]


def test_it_learns_that_visitors_go_on_below_the_result_that_they_viewed():
    draw, events = random.Random(0), []
    for number in range(500):
        on, results, mark = number / 500, [f"r{at}" for at in draw.sample(range(200), 10)], draw.randrange(9)
        events += [command("view", on, user=f"g{number}", item=results[mark])]
        events += [shown(f"g{number}", results, on + 1e-4), click(f"g{number}", results[mark + 1], on + 2e-4)]
    host = trained([*events, command("view", 1.1, user="ann", item="e")])
    assert ids(ask(host, "ann", candidates=list("abcdefgh"), ordered=True))[0] == "f"
    assert ids(ask(host, "bob", candidates=list("abcdefgh"), ordered=True))[0] == "a"


def reacting(count, seed):
    """Traffic in which most clicks follow their lists, with new items, sign-ins, erasures and requests."""
    draw, events = random.Random(seed), []
    for at, event in enumerate(traffic(count, seed, items=60)):
        on, user = at / 10, event["user"]
        events.append(event)
        if event["type"] == "shown":
            events += [click(user, draw.choice(event["items"]), on, event["slot"]) | {"id": f"c{at}"}]
        if at % 9 == 0:
            events.append(command("request", on, user=user, id=f"q{at}"))
        if at % 97 == 96:
            events.append(command(*draw.choice([("merge", on), ("erase", on)]), user=user, target="u0", id=f"m{at}"))
    return events


def test_the_lists_are_the_same_however_the_events_are_cut(tmp_path):
    events, draw, lists = reacting(500, 0), random.Random(0), []
    straight = feed(whole := DurableEngine(None), events)
    assert responses(whole.engine).arrays.items["choices"].sum() > 10
    while events:
        with DurableEngine(tmp_path) as host:
            for size in (1, 3, draw.randrange(150)):
                lists += feed(host, events[:size])
                del events[:size]
                ask(host, "u1")
            host.commit()
    assert lists == straight


def test_every_worker_holds_the_same_sums_through_kills_and_rebalances():
    cluster = Cluster(0, EAGER)
    storm(cluster, [one for one in reacting(150, 1) if one["type"] != "request"], cluster.send)
    first, *others = (responses(node.worker.replica.engine).arrays for node in cluster.nodes.values())
    restart_from_kafka(cluster)
    assert first.lists.written[0] > 30 and first.items["choices"].sum() > 5
    for other in (*others, responses(cluster.owner("u0")).arrays):
        for name in ("items", "places", "categories", "fatigue"):
            ours, theirs = (getattr(one, name).tobytes().rstrip(b"\0") for one in (first, other))
            assert ours == theirs, name
