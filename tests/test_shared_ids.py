"""What one id adds to other people's lists is bounded, be it a bot's or one that many people use."""

import random

import pytest

from tests.social.worlds import REFIT, rate, visit
from tests.worlds import ask, buy, command, devices, feed, follow, ids, in_order, trained


def guests(count, whole_days=False):
    """They buy what nobody else does, too slowly to be taken for a bot."""
    draw = random.Random(1)
    days = [draw.uniform(0, 120) for _ in range(count)]
    return [buy("guest", f"snack-{draw.randrange(3)}", int(on) if whole_days else on) for on in days]


@pytest.mark.parametrize(("count", "whole_days"), [(600, False), (6000, False), (6000, True)])
def test_a_guest_id_is_soon_left_out_of_what_refits_learn_from(count, whole_days):
    engine = trained(in_order(devices() + guests(count, whole_days)), models__products="top-pop").engine
    entries = engine._domains["products"].shop.history.entries()
    assert len(devices()) <= len(entries) < len(devices()) + 100
    assert engine.describe("guest")["purchases"] == count
    assert not any(item.startswith("snack") for item in ids(engine.recommend("stranger", k=5)))


def test_the_regulars_of_a_small_shop_are_not_taken_for_one():
    events = [buy(f"u{user}", f"i{at % 9}", at / (1 + user)) for user in range(6) for at in range(100 * (1 + user))]
    engine = trained(in_order(events), models__products="top-pop").engine
    assert len(engine._domains["products"].shop.history) == len(events)


def view(user, item, minute, type="view"):
    return command(type, minute / 1440, user=user, item=item)


def visitors(buys):
    """They look at three of 60 items, the first of them most."""
    draw = random.Random(0)
    events = [command("item", 0, item="listed")]
    for number in range(600):
        items = [f"item-{int(60 * draw.random() ** 2)}" for _ in range(3)]
        events += [view(f"guest-{number}", item, number + at / 4) for at, item in enumerate(items)]
        events += [view(f"guest-{number}", items[-1], number + 0.8, "purchase")] * (draw.random() < buys)
    return events


@pytest.mark.parametrize(("type", "buys"), [("view", 0), ("view", 0.5), ("cart", 0), ("purchase", 0.5)])
def test_an_id_that_alternates_its_item_with_popular_pages_counts_as_one_visitor(type, buys):
    pages = [page for number in range(1000) for page in ("listed", f"item-{number % 20}")]
    host = trained(visitors(buys) + [view("bot", page, 600 + at / 60, type) for at, page in enumerate(pages)])
    assert "listed" not in ids(ask(host)) + ids(ask(host, feed="trending"))
    feed(host, [view(f"new-{number}", f"item-{number}", 640) for number in range(20)])
    k = 3 if type == "purchase" else 10  # its one visit is then the shop's only evidence of what is bought together
    assert sum("listed" in ids(ask(host, f"new-{number}", k=k)) for number in range(20)) <= 2
    assert type != "view" or "listed" in ids(ask(host, "bot", feed="recent"))


@pytest.mark.parametrize("model", ["ranker", "top-pop"])
@pytest.mark.parametrize(
    "voucher",
    [view("cy", "junk", 9), view("cy", "junk", 9, "purchase"), command("item", 0.1, item="junk")],
    ids=["third-viewer", "purchase", "catalogue"],
)
def test_an_item_that_only_views_have_named_waits_for_several_people(model, voucher):
    def lists():
        wishes = [{}, {"user": "dee"}, {"feed": "new"}, {"items": ["tea"]}]
        return ["junk" in ids(ask(host, **one)) for one in wishes]

    views = [view(user, item, 1 + at) for at, item in enumerate(["tea", "junk"] * 3) for user in ("ann", "bob")]
    host = trained([buy("dee", "tea", 0), *views], models__products=model)
    assert not any(lists())
    assert ids(ask(host, feed="similar", items=["tea"])) == []
    assert ids(ask(host, "dee", candidates=["junk"])) == ids(ask(host, "ann", feed="recent", k=1)) == ["junk"]
    feed(host, [voucher])
    assert all(lists())


def test_repeats_count_less_and_less_and_a_flood_is_not_kept():
    events = [view("ann", "tea", minute, type) for type in ("view", "purchase") for minute in (0, 1, 2, 2, 2000)]
    host = trained(in_order(events), models__products="top-pop")
    shop = host.engine._domains["products"].shop
    for counts in (shop.catalogue.sales.data, shop.views.counts.sales):
        assert counts["total"][1] == pytest.approx(1 + 1 / 4 + 1 / 9 + 1)
    feed(host, [view("bot", f"page-{number % 900}", 2001 + number / 1000) for number in range(9000)])
    assert len(shop.views.history) < 5100
    assert shop.views.counts.sales["total"].sum() < 510
    feed(host, [command("erase", 2, user=user) for user in ("ann", "bot")])
    assert not shop.paces.arrays.cells["tag"].any()


def fashions():
    """Each newcomer follows one of six stars, who soon go out of fashion, and someone who came a little earlier."""
    draw = random.Random(0)
    stars = [follow(f"u{at}", f"star-{at // 100}-{draw.randrange(6)}", at / 100) for at in range(2000)]
    friends = [follow(f"u{at}", f"u{at - 1 - draw.randrange(40)}", at / 100) for at in range(40, 2000)]
    return in_order(stars + friends)


FOLLOW_FLOODS = {
    "a few dozen": [("follow", f"junk-{at}") for at in range(45)],
    "thousands": [("follow", f"junk-{at}") for at in range(3000)],
    "everyone": [("follow", f"u{at}") for at in range(1900)],
    "one again and again": [("follow", "junk"), ("unfollow", "junk")] * 1500 + [("follow", "junk")],
    "each in turn": [(type, f"junk-{at}") for at in range(1500) for type in ("follow", "unfollow")],
}


@pytest.mark.parametrize("seconds_apart", [0, 1])
@pytest.mark.parametrize("flood", FOLLOW_FLOODS)
def test_one_ids_follows_do_not_take_over_other_peoples_lists(flood, seconds_apart):
    def lists():
        return [set(ids(ask(host, user, feed="follows"))) for user in ("stranger", "u1950", "u1970", "u1990")]

    acts = enumerate(FOLLOW_FLOODS[flood])
    events = [follow("bot", target, 20 + at * seconds_apart / 86_400, type) for at, (type, target) in acts]
    host = trained([*fashions(), {"type": "tick", "time": events[-1]["time"]}])
    before = lists()
    feed(host, events)
    assert ask(host, "stranger", feed="follows").model == "ranker"
    assert min(len(old & new) for old, new in zip(before, lists(), strict=True)) >= 7


def opinions():
    """People rate twelve of 60 items each. The higher an item's number, the better they like it."""
    draw = random.Random(0)
    pairs = [(f"u{user}", item) for user in range(200) for item in draw.sample(range(60), 12)]
    draw.shuffle(pairs)
    return [(user, f"i{item}", min(max(round(1.5 + item / 20 + draw.gauss(0, 0.7)), 1), 5)) for user, item in pairs]


VALUE_FLOODS = {
    "items of its own": [(f"junk-{at}", 5) for at in range(5000)],
    "off the scale": [(f"junk-{at}", 19) for at in range(5000)],
    "again and again": [(f"i{59 * (at // 2 % 2)}", (1, 19)[at % 2]) for at in range(5000)],
}


@pytest.mark.parametrize("flood", VALUE_FLOODS)
@pytest.mark.parametrize(
    ("name", "model"), [("ratings", "social"), ("ratings", "pmf"), ("sites", "log-normal"), ("sites", "pfm")]
)
def test_one_ids_ratings_or_visits_do_not_take_over_a_strangers_list(name, model, flood):
    def said(user, item, value):
        return rate(user, item, value) if name == "ratings" else visit(user, item, 2**value)

    host = trained([*(said(*one) for one in opinions()), REFIT], **{f"models__{name}": model})
    before = ask(host, "stranger", feed=name)
    for events in ([said("bot", *one) for one in VALUE_FLOODS[flood]], [REFIT]):
        feed(host, events)
        after = ask(host, "stranger", feed=name)
        assert len(set(ids(before)) & set(ids(after))) >= 8
        assert after.items[0].score == pytest.approx(before.items[0].score, rel=0.05 if name == "ratings" else 0.3)


def test_an_item_that_one_person_has_rated_is_listed_to_nobody_else():
    def lists():
        wishes = [{"feed": "ratings"}, {"feed": "ratings", "user": "cy"}, {"feed": "similar", "items": ["tea"]}]
        return ["diary" in ids(ask(host, **one)) for one in wishes]

    host = trained([*(rate(user, "tea", 3) for user in ("ann", "bob", "cy")), *[rate("ann", "diary", 5)] * 3])
    assert not any(lists())
    assert ids(ask(host, "cy", feed="ratings", candidates=["diary"])) == ["diary"]
    feed(host, [rate("bob", "diary", 4)])
    assert lists() == [True, True, False]  # two people do not yet make it like tea
    feed(host, [rate("cy", "diary", 4)])
    assert lists()[2]
