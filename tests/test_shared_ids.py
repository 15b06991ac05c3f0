"""What one id adds to other people's lists is bounded, be it a bot's or one that many people use."""

import random

import pytest

from tests.worlds import ask, buy, command, devices, feed, ids, in_order, trained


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
        wishes = [{}, {"user": "dee"}, {"feed": "new"}, {"feed": "similar", "items": ["tea"]}, {"items": ["tea"]}]
        return ["junk" in ids(ask(host, **one)) for one in wishes]

    views = [view(user, item, 1 + at) for at, item in enumerate(["tea", "junk"] * 3) for user in ("ann", "bob")]
    host = trained([buy("dee", "tea", 0), *views], models__products=model)
    assert not any(lists())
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
