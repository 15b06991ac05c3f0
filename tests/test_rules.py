"""A request's rules, against a slow and obvious version of them."""

import math
import random
from collections import Counter
from functools import cache

import pytest

from tests.worlds import ask, buy, command, day, feed, ids, in_order, trained, two_circles
from tiderec.models import MODELS
from tiderec.schema.feeds import TABLE

ITEMS, TAGS, STORES = 60, ["new", "vegan", "sale", "own"], ["north", "south"]


def shop_of(seed, items=ITEMS):
    """The facts by item, and events that state them and have each item bought, rated and visited."""
    draw, facts, events = random.Random(seed), {}, []
    for number in range(items):
        item, first = f"i{number}", draw.randrange(30)
        stated = {
            "category": draw.choice([None, *"abcde"]),
            "tags": draw.sample(TAGS, draw.randrange(4)),
            "price": draw.choice([None, 0, 1.1, 2.55, 7, 30]),
            "available": draw.random() < 0.9,
        }
        facts[item] = stated | {"first": first, "out": [store for store in STORES if draw.random() < 0.3]}
        events.append(command("item", first, item=item, **stated))
        events += [command("item", first, item=item, store=store, available=False) for store in facts[item]["out"]]
    for number in range(4 * items):
        user, item = f"u{draw.randrange(20)}", f"i{number if number < items else int(draw.random() ** 2 * items)}"
        on = draw.uniform(30, 60)
        events += [
            buy(user, item, on),
            command("rating", on, user=user, item=item, value=draw.randint(1, 5)),
            command("visit", on, user=user, item=item, count=draw.randint(1, 9)),
        ]
    return facts, [*in_order(events), command("tick", 60)]


def wishes_of(draw, items=ITEMS):
    some_ids = [f"i{number}" for number in draw.sample(range(items), 6)]
    wishes = {
        "category": draw.sample([*"abcde", "unknown"], draw.randint(1, 4)),
        "tag": draw.sample(TAGS, draw.randint(1, 2)),
        "without_tag": draw.sample([*TAGS, "unknown"], draw.randint(1, 2)),
        "min_price": draw.choice([0, 1.1, 2.55]),
        "max_price": draw.choice([2.55, 7, 100]),
        "store": draw.choice([*STORES, "unknown"]),
        "max_age_days": draw.choice([35, 45.5, 60]),
        "exclude": some_ids[:3],
        "boost": {name: draw.choice([0.001, 0.5, 3, 1000]) for name in draw.sample([*TAGS, *some_ids], 4)},
        "per_category": draw.randint(1, 3),
        "offset": draw.randrange(8),
    }
    return {name: value for name, value in wishes.items() if draw.random() < 0.3}


def passes(item, facts, wishes):
    price, tags = math.nan if facts["price"] is None else facts["price"], set(facts["tags"])
    tests = {
        "category": lambda wanted: facts["category"] in wanted,
        "tag": tags.issuperset,
        "without_tag": tags.isdisjoint,
        "min_price": lambda least: price >= least,
        "max_price": lambda most: price <= most,
        "store": lambda store: store not in facts["out"],
        "max_age_days": lambda days: 60 - facts["first"] <= days,
        "exclude": lambda excluded: item not in excluded,
    }
    return facts["available"] and all(test(wishes[name]) for name, test in tests.items() if name in wishes)


def brute_force(entries, facts, wishes, k, boosted):
    """The scores of the page, and those of all the items that pass."""
    scored, page, counts = [], [], Counter()
    for entry in entries:
        if passes(entry.id, facts[entry.id], wishes):
            factor = math.prod(wishes.get("boost", {}).get(name, 1) for name in (entry.id, *facts[entry.id]["tags"]))
            scored.append((boosted(entry.score, factor), entry.id))
    for score, item in sorted(scored, reverse=True):
        counts[category := facts[item]["category"]] += 1
        if category is None or counts[category] <= wishes.get("per_category", k + 100):
            page.append(score)
    return page[wishes.get("offset", 0) :][:k], {item: score for score, item in scored}


def boosting(domain, listed):
    """How a factor changes a score in this list."""
    model = domain.model_of(listed.feed) if TABLE[listed.feed].models else domain.model
    least = (domain.models.fallback if listed.model in ("top-pop", "together") else model).least_boosted
    if listed.feed == "due":
        return lambda chance, factor: chance * factor / (1 - chance + chance * factor)
    return lambda score, factor: score + (math.log(factor) if least is None else max(score, least) * (factor - 1))


@pytest.mark.parametrize(
    ("family", "model"), [(family, model) for family in ("products", "ratings", "sites") for model in MODELS[family]]
)
def test_any_mix_of_rules_equals_brute_force_over_all_scores(family, model):
    facts, events = shop_of(0)
    kept = {"products": "purchase", "ratings": "rating", "sites": "visit"}[family]
    host = trained([one for one in events if one["type"] in (kept, "item", "tick")], **{f"models__{family}": model})
    domain, draw = host.engine._domains[family], random.Random(model)
    feeds = ["products", "buy-again", "discover", "due", "similar", "new"] if family == "products" else [family]
    for _ in range(60):
        asked = {"user": draw.choice(["u1", "u2", "u3", "stranger"]), "feed": draw.choice(feeds), "at": day(60)}
        if asked["feed"] == "similar" or (family == "products" and draw.random() < 0.2):
            asked["items"] = [f"i{draw.randrange(ITEMS)}"]
        # The lists of ratings and sites also go by the chance of meeting an item, so only candidates go by score alone.
        if family != "products" or draw.random() < 0.2:
            asked["candidates"] = draw.sample(sorted(facts), 40)
        everything, wishes, k = ask(host, k=ITEMS, **asked), wishes_of(draw), draw.randint(1, 12)
        page, scores = brute_force(everything.items, facts, wishes, k, boosting(domain, everything))
        listed = ask(host, k=k, **asked, **wishes)
        assert listed.model == everything.model
        assert [entry.score for entry in listed.items] == pytest.approx(page, rel=1e-4, abs=1e-4), (asked, wishes)
        assert [scores[item] for item in ids(listed)] == pytest.approx(page, rel=1e-4, abs=1e-4)


@cache
def large_shop():
    facts, events = shop_of(1, items=1500)
    return facts, trained([one for one in events if one["type"] != "visit"])


@pytest.mark.parametrize("name", ["products", "discover", "ratings"])
def test_a_filtered_list_from_a_large_catalogue_is_full(name):
    (facts, host), draw = large_shop(), random.Random(name)
    everything = ids(ask(host, "u1", feed=name, k=2000))
    for _ in range(25):
        wishes = wishes_of(draw) | {"per_category": None, "offset": None}
        left = {item for item in everything if passes(item, facts[item], wishes)}
        listed = ids(ask(host, "u1", feed=name, at=day(60), **wishes))
        assert len(left.intersection(listed)) == len(listed) == min(10, len(left))


@pytest.mark.parametrize("wishes", [{}, {"feed": "ratings"}, {"per_category": 30, "boost": {"new": 3}}])
def test_pages_begin_with_the_plain_list_and_never_overlap(wishes):
    _, host = large_shop()
    pages = [ids(ask(host, "u1", offset=offset, **wishes)) for offset in range(0, 150, 10)]
    assert pages[0] == ids(ask(host, "u1", **wishes))
    assert len({item for page in pages for item in page}) == 150


def test_a_boost_reaches_an_item_that_the_model_would_never_propose():
    _, host = large_shop()
    last = ids(ask(host, "u1", k=2000))[-1]
    assert ids(ask(host, "u1", boost={last: 1e9}))[0] == ids(ask(host, boost=f"{last}:1e9"))[0] == last


@pytest.mark.parametrize("wishes", [{"tag": "rare"}, {"boost": {"rare": 1e12}}])
def test_a_narrow_part_of_a_large_catalogue_is_searched_for_its_best_sellers_as_they_change(wishes):
    catalogue = [command("item", 0, item=f"i{at}", tags=["rare"] * (at % 10 == 9)) for at in range(4000)]
    hits = [buy(f"u{user}", f"i{at * 10}", 1 + user / 20) for user in range(12) for at in range(300)]
    host = trained([*catalogue, *hits], ranker__effort=0)
    for on, item in enumerate(["i3999", "i2509"], 2):
        feed(host, [buy(f"new {user}", item, on) for user in range(2)])
        listed = ids(ask(host, "u1", **wishes))
        assert item in listed and len(listed) == 10 and all(one.endswith("9") for one in listed)


def test_a_filter_follows_the_catalogue():
    host = trained([buy("ann", "tea", 0), buy("bob", "mug", 1)], models__products="top-pop")
    assert ids(ask(host, tag="sale")) == []
    feed(host, [command("item", 2, item="tea", tags=["sale"])])
    assert ids(ask(host, tag="sale")) == ["tea"]
    feed(host, [buy("cy", "mug", 3, price=4), buy("cy", "tea", 3, price=9)])
    assert ids(ask(host, max_price=5)) == ["mug"]
    feed(host, [buy("di", "mug", 4, price=6), buy("di", "tea", 4, price=2)])
    assert ids(ask(host, max_price=5)) == ["tea"]
    assert [len(ids(ask(host, max_age_days=4, at=day(on)))) for on in (4, 4.5, 5, 5.5, 4)] == [2, 1, 1, 0, 2]


def test_accounts_can_be_boosted_and_paged_and_ignore_the_catalogues_filters():
    host = trained(two_circles(40, 6), models__follows="top-pop")
    everyone = ids(ask(host, "u0", k=100))
    assert ids(ask(host, "u0", k=5, offset=5, category="tea")) == everyone[5:10]
    assert ids(ask(host, "u0", k=3, boost={everyone[-1]: 1e6})) == [everyone[-1], *everyone[:2]]


def test_variants_of_one_title_make_way_unless_nothing_else_is_left():
    events = [buy(f"u{user}", f"shirt-{size}", 0, title="Shirt") for size in range(5) for user in range(20 - size)]
    host = trained([*events, buy("ann", "hat", 1), buy("bob", "scarf", 1)], models__products="top-pop")
    assert ids(ask(host, k=3)) == ["shirt-0", "hat", "scarf"]
    assert ids(ask(host, k=4, offset=3)) == ["shirt-1", "shirt-2", "shirt-3", "shirt-4"]
    assert len(ids(ask(host, k=6))) == 6
