"""The `together` feed lists what the baskets bear out, and nothing else."""

import random
from functools import cache

import pytest

from tests.worlds import ask, buy, command, feed, ids, in_order, trained
from tiderec.schema.lists import Why

KITS = [("spaghetti", "sauce"), ("cake-mix", "frosting"), ("diapers", "wipes"), ("tent", "pegs")]


def grocer(seed=0, gap_days=0.0):
    """Most baskets have milk, many have one of the kits, and all have two other things."""
    draw = random.Random(seed)
    events = []
    for visit in range(1500):
        items = [f"other-{number}" for number in draw.sample(range(80), 2)]
        items += ["milk"] * (draw.random() < 0.8)
        if draw.random() < 0.4:
            first, second = draw.choice(KITS)
            items += [first] + [second] * (draw.random() < 0.6)
        user = f"u{draw.randrange(400)}"
        events += [buy(user, item, visit / 25 + at * gap_days, category=item) for at, item in enumerate(items)]
    return events


def shop_of(events):
    return trained(events, models__products="top-pop")


@cache
def plain_shop():
    return shop_of(grocer())


def together(host, *items, **wishes):
    return ask(host, feed="together", items=list(items), **wishes)


@pytest.mark.parametrize(("seed", "gap_days"), [(0, 0), (1, 0), (2, 1 / 2000)])
def test_the_companion_comes_first_and_staples_and_filler_stay_out(seed, gap_days):
    host = shop_of(grocer(seed, gap_days))
    for first, second in KITS:
        entries = together(host, first).items
        assert (entries[0].id, entries[0].why) == (second, Why("bought_with", first))
        assert "milk" not in [entry.id for entry in entries]
        assert len(entries) <= 4
    assert sum(len(together(host, f"other-{number}").items) for number in range(80)) < 120


def test_a_cart_gets_the_companions_of_each_item_and_none_of_its_own():
    entries = together(plain_shop(), "spaghetti", "diapers", "tent", "pegs", "unheard of", k=2).items
    assert {entry.id: entry.why.item for entry in entries} == {"sauce": "spaghetti", "wipes": "diapers"}


def test_an_unknown_item_and_no_item_get_nothing():
    assert ids(together(plain_shop(), "unheard of")) == ids(together(plain_shop())) == []
    assert ids(together(shop_of([command("item", 0, item="alone")]), "alone")) == []


def test_rules_hold():
    assert ids(together(plain_shop(), "tent", candidates=["milk", "pegs", "unheard of"])) == ["pegs"]
    assert "pegs" not in ids(together(plain_shop(), "tent", exclude=["pegs"]))


@pytest.mark.parametrize("facts", [{"category": "tent"}, {"title": "Dome tent, green"}])
def test_an_unsold_item_borrows_the_baskets_of_its_kind_or_its_likes(facts):
    titles = [command("item", 0, item=f"other-{number}", title=f"thing{number}") for number in range(80)]
    titles += [command("item", 0, item="tent", title="Dome tent, blue"), command("item", 0, item="new", **facts)]
    entries = together(shop_of(titles + grocer()), "new").items
    assert (entries[0].id, entries[0].why) == ("pegs", Why("goes_with_kind", "new"))
    assert "tent" not in [entry.id for entry in entries]


def test_what_is_bought_alone_or_only_carted_goes_with_nothing():
    host = shop_of(grocer())
    feed(host, [buy(f"new-{number}", "sale", 61 + number / 1000) for number in range(500)])
    feed(host, [command("cart", 62, user=f"c{n}", item=item) for n in range(50) for item in ("tent", "carted")])
    listed = {name for kit in KITS for item in kit for name in ids(together(host, item))}
    assert listed.isdisjoint({"sale", "carted"})
    assert ids(together(host, "sale")) == []


def test_a_pair_needs_several_people_and_an_erasure_takes_one_away():
    def pairs(users, days):
        return [buy(user, item, on) for user in users for on in days for item in ("rare", "odd")]

    host = shop_of(in_order(grocer() + pairs(["ann", "bob"], range(0, 60, 3))))
    assert ids(together(host, "rare")) == []
    feed(host, pairs(["cy"], [61]))
    assert ids(together(host, "rare")) == ["odd"]
    feed(host, [command("erase", 62, user="cy")])
    assert ids(together(host, "rare")) == []


def test_one_id_can_neither_add_an_entry_nor_put_one_first():
    """Mallets are of the pegs' category, which does go with tents, and a few people have bought one."""
    mallets = [buy(f"m{number}", "mallet", 50 + number, category="pegs") for number in range(3)]
    host = shop_of(in_order(grocer() + mallets))
    pushed = [("tent", "tent"), ("mallet", "pegs"), ("junk", "pegs"), ("other-1", "other-1")]
    before = ids(together(host, "tent"))
    feed(host, [buy("bot", item, 60 + on / 2, category=kind) for on in range(20) for item, kind in pushed])
    after = ids(together(host, "tent"))
    assert after[0] == before[0] == "pegs"
    assert set(after) <= {*before, "mallet"}


def test_the_flavour_at_the_same_price_comes_first():
    """Yoghurts are bought in pairs, of any flavours. The new one has been in no basket."""
    flavours = {f"flavour-{number}": 1.0 + number for number in range(6)}
    draw = random.Random(0)
    events = grocer()
    for visit in range(200):
        for item in draw.sample(sorted(flavours), 2):
            events.append(buy(f"y{visit}", item, visit * 0.3, category="yoghurt", price=flavours[item]))
    host = shop_of(in_order(events))
    for flavour, price in flavours.items():
        feed(host, [command("item", 61, item=f"new-{price}", category="yoghurt", price=price)])
        assert ids(together(host, f"new-{price}"))[0] == flavour


def test_a_shop_with_a_handful_of_orders_has_a_list():
    events = [buy(f"u{number}", item, number) for number in range(6) for item in KITS[number % 2]]
    assert ids(together(shop_of(events), "spaghetti")) == ["sauce"]
