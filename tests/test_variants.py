"""Models learn by product, and a list shows the right variant of each."""

import random
from functools import cache

import pytest

from tests.worlds import ask, buy, command, day, feed, ids, in_order, trained
from tiderec.engine import Engine
from tiderec.schema.requests import parse_page

SIZES = "SML"
PRODUCTS = [f"p{number}" for number in range(16)]


def variant(product, size, on=0, **more):
    facts = {"group": product, "title": product.upper(), "size": size, "price": 10 + SIZES.find(size)}
    return command("item", on, item=f"{product}-{size}", **facts | more)


def catalogue(on=0):
    return [variant(product, size, on) for product in PRODUCTS for size in SIZES]


def orders():
    """Each shopper has one size, and buys pairs of products, p0 with p1 and so on."""
    draw, events = random.Random(0), []
    for user in range(90):
        for _ in range(4):
            first, on = 2 * draw.randrange(8), draw.uniform(1, 40)
            events += [buy(f"u{user}", f"p{first + at}-{SIZES[user % 3]}", on) for at in (0, 1)]
    return in_order(events)


def new_shop(model="ranker", is_late=False):
    events = [*orders(), *catalogue(41)] if is_late else [*catalogue(), *orders()]
    return trained([*events, buy("ann", "p2-L", 41), command("tick", 42)], models__products=model)


shop = cache(new_shop)


@pytest.mark.parametrize("model", ["ranker", "top-pop"])
@pytest.mark.parametrize("name", ["products", "discover", "similar", "new"])
def test_a_list_holds_one_variant_of_a_product_in_the_shoppers_size_and_none_of_its_own_items(model, name):
    host = new_shop(model)
    feed(host, [variant(product, size, 42, category="shirts") for product in PRODUCTS for size in SIZES])
    entries = ask(host, "ann", feed=name, items=["p0-M"], k=8).items
    groups = [entry.group for entry in entries]
    assert len(set(groups)) == len(groups) > 0 and "p0" not in groups
    assert all(entry.id == f"{entry.group}-L" and entry.attributes == {"size": "L"} for entry in entries)
    assert all(entry.why.item in (None, "p0-M", "p2-L") for entry in entries)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_new_size_is_not_a_cold_item_even_if_the_catalogue_came_after_the_orders(is_late):
    host = new_shop(is_late=is_late)
    feed(host, [variant(product, "XXL", 43, tags=["big"]) for product in PRODUCTS])
    for first in range(0, 16, 2):
        assert ids(ask(host, items=[f"p{first}-XXL"], tag="big", k=1)) == [f"p{first + 1}-XXL"]


def test_popularity_is_the_products_whenever_the_catalogue_came():
    early, late = (ask(shop("top-pop", is_late), k=16).items for is_late in (False, True))
    assert [entry.group for entry in early] == [entry.group for entry in late]
    assert [entry.score for entry in early] == pytest.approx([entry.score for entry in late], rel=1e-4)


@pytest.mark.parametrize("model", ["ranker", "top-pop"])
def test_the_variant_shown_is_one_that_the_request_allows(model):
    def shown(**wishes):
        return [entry.id for entry in ask(shop(model), "ann", k=16, **wishes).items if entry.group == "p2"]

    assert shown() == ["p2-L"]
    assert shown(min_price=11, max_price=11) == shown(exclude=["p2-L", "p2-S"]) == shown(boost={"p2-M": 2}) == ["p2-M"]
    assert shown(exclude=[f"p2-{size}" for size in SIZES]) == shown(min_price=13) == []
    assert ids(ask(shop(model), "ann", k=1, boost={"p9-M": 1e9})) == ["p9-M"]


def test_candidates_may_be_variants_of_one_another():
    candidates = ["p5-M", "p2-M", "unheard of", "p2-L"]
    ranked = ids(ask(shop(), "ann", candidates=candidates))
    assert sorted(ranked) == sorted(candidates) and ranked.index("p2-L") + 1 == ranked.index("p2-M")
    assert ids(ask(shop(), "ann", candidates=candidates, k=2, offset=1)) == ranked[1:3]


def test_buy_again_and_due_keep_to_the_variant_that_was_bought():
    host = new_shop()
    feed(host, [buy("bea", "p4-M", 42 + week * 7) for week in range(5)])
    for expected in (["p4-M"], []):
        assert ids(ask(host, "bea", feed="buy-again")) == ids(ask(host, "bea", feed="due", at=day(76))) == expected
        feed(host, [command("item", 71, item="p4-M", available=False)])
    assert "p4-S" in ids(ask(host, "bea", k=16))


def test_a_view_is_of_a_variant_and_a_dismissal_is_of_its_product():
    host = new_shop("top-pop")
    feed(host, [command("view", 43 + at, user="ann", item=item) for at, item in enumerate(["p2-S", "p7-L", "p2-M"])])
    assert ids(ask(host, "ann", feed="recent")) == ["p2-M", "p7-L"]
    for kind, groups in (("dismiss", 15), ("undismiss", 16)):
        feed(host, [command(kind, 46, user="ann", item="p7-M")])
        assert len(ask(host, "ann", k=20).items) == groups


def test_to_ignore_one_variant_is_to_tire_of_its_product():
    host = new_shop("top-pop")
    first = ask(host, "ann", feed="discover", k=1).items[0].group
    feed(host, [command("shown", 42 + at / 4, user="ann", items=[f"{first}-M"]) for at in range(8)])
    assert ask(host, "u1", k=1).items[0].group == first
    assert first not in [entry.group for entry in ask(host, "ann", feed="discover", k=3).items]


@pytest.mark.parametrize("has_groups", [True, False])
def test_a_page_holds_one_variant_of_a_product(has_groups):
    host = shop() if has_groups else trained([*(event | {"group": None} for event in catalogue()), *orders()])
    page = parse_page(
        {"user": "u1", "k": 8, "rails": {"small": {"max_price": 10}, "large": {"min_price": 12}}}, day(43)
    )
    titles = [entry.title for rail in host.engine.page(page).values() for entry in rail.items]
    assert len(titles) == len(set(titles)) == 16


def test_what_is_taken_out_of_the_cart_is_not_said_to_be_in_it():
    host = new_shop()
    for kind, on, is_in_cart in (("cart", 43, True), ("uncart", 45, False), ("cart", 44, False), ("cart", 46, True)):
        feed(host, [command(kind, on, user="ann", item="p7-M")])
        [entry] = ask(host, "ann", candidates=["p7-M"]).items
        assert (entry.why.code == "in_cart") == is_in_cart


def test_without_groups_an_equal_title_marks_variants():
    titled = [event | {"group": None} for event in catalogue()]
    host = trained([*titled, *orders()])
    for name in ("products", "similar"):
        titles = [entry.title for entry in ask(host, feed=name, items=["p0-S"], k=6).items]
        assert len(set(titles)) == len(titles) and "P0" not in titles


@pytest.mark.parametrize("seed", range(4))
def test_however_items_are_grouped_and_regrouped_people_hold_what_they_did(seed):
    draw, events = random.Random(seed), []
    for on in range(150):
        kind = draw.choice(["purchase", "purchase", "refund", "view", "cart", "uncart", "item"])
        fields = {"group": draw.choice("gh"), "quantity": draw.choice([None, 2]), "user": draw.choice(["a", "b", "pc"])}
        events.append(command(kind, on - draw.choice([0, 0, 9]), item=draw.choice("vwxyz"), **fields))
    events.insert(100, command("merge", 100, user="pc", target="a"))
    plain = trained([event | {"group": None} for event in events], models__products="top-pop")
    whole, pieces = (trained(some, models__products="top-pop") for some in (events, []))
    for start in range(0, len(events), 7):
        feed(pieces, events[start : start + 7])
        pieces.commit()
        pieces.engine = Engine(pieces.settings, pieces.store)
    for user in "ab":
        assert plain.engine.describe(user) == whole.engine.describe(user) == pieces.engine.describe(user)
        assert ask(whole, user).items == ask(pieces, user).items
        assert sorted(entry.group for entry in ask(whole, user).items) in (["g"], ["h"], ["g", "h"])
