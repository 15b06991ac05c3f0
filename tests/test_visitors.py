"""Views, carts, the items of a request, and items that have never sold."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.worlds import ask, buy, command, day, feed, ids, in_order, trained
from tiderec.state.keys import key_of
from tiderec.workers.durable import DurableEngine

THEMES = ["garden", "kitchen", "cycling", "camping", "painting", "baking"]


def view(user, item, on, type="view"):
    return command(type, on, user=user, item=item)


def sessions(count=700, seed=0):
    """Each guest walks three steps along one of twelve aisles of ten items."""
    draw, events = random.Random(seed), []
    for guest in range(count):
        aisle, first, on = draw.randrange(12), draw.randrange(7), guest / 20
        events += [view(f"g{guest}", f"a{aisle}-{first + step}", on + step / 1000) for step in range(4)]
    return events


def baskets(count=900, seed=0):
    """Bread goes with butter, in ten brands of each, beside a staple and something at random."""
    draw, events = random.Random(seed), []
    for at in range(count):
        brand, user = draw.randrange(10), f"u{draw.randrange(150)}"
        items = [f"bread-{brand}", f"butter-{brand}", f"other-{draw.randrange(300)}", *["bananas"] * (at % 2)]
        events += [buy(user, item, at / 15, category=item.partition("-")[0]) for item in items]
    return events


def themed(describe):
    """Everyone keeps to one theme, whose items are told apart only by `describe`."""
    draw = random.Random(0)
    events = [command("item", 0, item=f"i{n}", **describe(n % 6, n, draw)) for n in range(360)]
    for user in range(240):
        events += [buy(f"u{user}", f"i{n}", draw.uniform(1, 60)) for n in draw.sample(range(user % 6, 360, 6), 6)]
    return [*in_order(events), *(command("item", 61, item=f"new-{n}", **describe(n, 999 + n, draw)) for n in range(6))]


@pytest.fixture(scope="module")
def browsed():
    return trained(sessions())


@pytest.fixture(scope="module")
def bakery():
    return trained(baskets())


def test_the_next_list_follows_a_view_where_nobody_buys(browsed):
    feed(browsed, [view("ann", "a3-4", 36)])
    answer = ask(browsed, user="ann", feed="discover", k=200)
    assert (answer.model, answer.items[0].id, answer.items[0].reason) == ("ranker", "a3-5", "often viewed with a3-4")
    assert "a3-4" not in ids(answer)
    feed(browsed, [view("ann", "a8-1", 36.001)])
    assert ids(ask(browsed, user="ann", feed="discover"))[0] == "a8-2"


def test_a_products_page_and_a_stranger_are_served_from_views(browsed):
    assert ids(ask(browsed, items=["a5-2"]))[0] == "a5-3"
    assert {name[:2] for name in ids(ask(browsed, feed="similar", items=["a5-2"], k=4))} == {"a5"}
    assert {entry.reason for entry in ask(browsed, user="nobody").items} == {"often viewed"}


def test_views_and_carts_are_no_sales():
    events = [
        buy("bob", "tea", 0),
        *(view(f"g{n}", "jam", 1 + n / 9, kind) for n in range(30) for kind in ("view", "cart")),
    ]
    host = trained(events)
    assert ids(ask(host, user="nobody")) == ["tea", "jam"]
    assert ids(ask(host, user="g1", feed="buy-again")) == []
    held = host.engine.describe("g1")
    assert (held["purchases"], [one["item"] for one in held["views"] + held["carts"]]) == (0, ["jam", "jam"])


@pytest.mark.parametrize("model", ["ranker", "pimf", "top-pop"])
def test_discover_leaves_out_what_was_seen(model):
    host = trained(
        [*baskets(60), view("u3", "bananas", 5), view("u3", "bread-1", 5, "cart"), view("g", "bananas", 5)],
        models__products=model,
    )
    assert {"bananas", "bread-1"}.isdisjoint(ids(ask(host, user="u3", feed="discover", k=500)))
    assert "bananas" not in ids(ask(host, user="g", feed="discover", k=500))


def test_what_was_left_in_the_cart_comes_back_until_it_is_bought(bakery):
    feed(bakery, [view("u7", "other-5", 60.1, "cart")])
    best = ask(bakery, user="u7", time=day(61), k=5).items
    assert ("other-5", "you left this in your cart") in [(entry.id, entry.reason) for entry in best]
    feed(bakery, [buy("u7", "other-5", 60.2)])
    assert "you left this in your cart" not in [entry.reason for entry in ask(bakery, user="u7", k=400).items]


@pytest.mark.parametrize("user", [None, "u1"])
def test_a_list_goes_with_the_cart_and_never_holds_it(bakery, user):
    for brand in range(10):
        answer = ask(bakery, user=user, items=[f"bread-{brand}", "bananas", "unheard of"])
        assert (answer.items[0].id, answer.items[0].reason) == (f"butter-{brand}", f"often bought with bread-{brand}")
        assert {f"bread-{brand}", "bananas"}.isdisjoint(ids(answer))


def test_another_model_serves_a_cart_by_counting():
    answer = ask(trained(baskets(300), models__products="pimf"), user="u1", items=["bread-3"])
    assert (answer.model, answer.items[0].id, answer.items[0].reason) == (
        "together",
        "butter-3",
        "often bought with bread-3",
    )


def test_similar_items_are_substitutes_and_no_staples(bakery):
    assert {name.partition("-")[0] for name in ids(ask(bakery, feed="similar", items=["bread-2"], k=9))} == {"bread"}
    plain = trained([{**event, "category": None} for event in baskets()], ranker__effort=0)
    assert sum("bananas" in ids(ask(plain, feed="similar", items=[f"bread-{n}"], k=3)) for n in range(10)) == 0


def test_a_ratings_state_has_similar_items():
    draw = random.Random(0)
    events = [
        command("rating", 1, user=f"u{u}", item=f"i{i}", value=4)
        for u in range(60)
        for i in draw.sample(range(u % 2, 30, 2), 8)
    ]
    entries = ask(trained(events), feed="similar", items=["i4"]).items
    assert [(int(entry.id[1:]) % 2, entry.reason) for entry in entries] == [(0, "rated by the same people")] * 10


def test_no_reason_rests_on_one_other_person():
    events = [buy("bob", item, on) for on in range(12) for item in ("tea", "secret")]
    events += [view("bob", item, 12 + on / 3) for on in range(12) for item in ("tea", "secret")]
    host = trained([*events, view("ann", "tea", 17)])
    assert ids(ask(host, feed="similar", items=["tea"])) == []
    for wishes in ({"user": "ann"}, {"items": ["tea"]}):
        assert "tea" not in next(entry.reason for entry in ask(host, **wishes).items if entry.id == "secret")


DESCRIPTIONS = {
    "title": lambda theme, n, draw: {"title": f"The {THEMES[theme]} thing, model {n}"},
    "tags": lambda theme, n, draw: {"tags": [THEMES[theme], f"size-{draw.randrange(4)}"]},
    "vector": lambda theme, n, draw: {"vector": [3 + 2 * (at % 6 == theme) + draw.gauss(0, 0.3) for at in range(100)]},
}


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_an_item_that_has_never_sold_reaches_those_who_would_like_it(kind):
    host = trained(themed(DESCRIPTIONS[kind]))
    lists = {user: ids(ask(host, user=f"u{user}", feed="discover", k=60)) for user in range(60)}
    reached = Counter(int(name[4:]) == user % 6 for user, names in lists.items() for name in names if "new" in name)
    assert reached[True] >= 50 and reached[False] <= 10
    assert "new-2" in ids(ask(host, feed="similar", items=["i8"], k=61))
    siblings = ask(host, feed="similar", items=["new-2"]).items
    assert {int(entry.id[1:]) % 6 for entry in siblings} == {2}
    assert {entry.reason for entry in ask(host, user="u2", candidates=["new-2"]).items} <= {"worth a look"} | {
        f"like {host.engine.describe_item(line['item']).title or line['item']}"
        for line in host.engine.describe("u2")["history"]
    }


def test_visitors_who_have_gone_cost_nothing():
    host, sizes = (
        trained([buy("ann", "tea", 0), view("ann", "jam", 0, "cart")], purchases__views=2000, ranker__effort=0),
        [],
    )
    for first in range(0, 40_000, 1000):
        feed(host, [view(f"guest-{n:06}", f"i{n % 50}", 1 + n / 1e4) for n in range(first, first + 1000)])
        host.commit()
        sizes.append(sum(map(len, host.store.values.values())))
    assert max(sizes[20:]) <= 1.02 * max(sizes[:8])
    assert not host.engine.describe("guest-000001")["views"] and host.engine.describe("guest-039999")["views"]
    assert host.engine.describe("ann")["carts"]


STEPS = st.tuples(st.sampled_from(["view"] * 5 + ["cart", "purchase", "erase"]), st.integers(0, 5), st.integers(0, 7))


@given(st.lists(STEPS, min_size=30, max_size=90))
def test_a_ring_that_wraps_holds_each_users_latest_and_reopens_the_same(steps):
    events = [view(f"u{user}", f"i{item}", at / 50, kind) for at, (kind, user, item) in enumerate(steps)]
    host, ring = trained(events, purchases__views=16, purchases__history=16), []
    for kind, user, item in steps:
        ring = [None if kind == "erase" and one and one[0] == user else one for one in ring] + [(user, item)] * (
            kind == "view"
        )
    host.commit()
    reopened = DurableEngine(None)
    reopened.engine = type(host.engine)(host.settings, host.store)
    for user in range(6):
        assert [one["item"] for one in host.engine.describe(f"u{user}")["views"]] == [
            f"i{one[1]}" for one in ring[-16:] if one and one[0] == user
        ]
        assert ask(reopened, user=f"u{user}", time=day(2)) == ask(host, user=f"u{user}", time=day(2))


def test_erasure_leaves_no_trace_of_a_visitor():
    person = "cookie-of-someone-private"
    host = trained(
        [*sessions(20), view(person, "a1-1", 2), view(person, "a1-2", 2.1, "cart"), command("erase", 3, user=person)]
    )
    host.commit()
    marks = person.encode(), np.int64(key_of(person.encode())).tobytes()
    held = [key for key, value in host.store.values.items() if any(mark in key + value for mark in marks)]
    assert all(key.startswith(b"s/erasures.") for key in held)
