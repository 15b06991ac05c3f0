"""What people are shown of a state: its groups, and the items that a search finds."""

import random
from statistics import mean

import pytest

from tests.worlds import buy, command, feed, in_order, trained


def two_diets():
    """Everyone buys mostly milk, each diet its own barcode of it, and two of their diet's five other things."""
    draw = random.Random(0)
    events = [command("item", 0, item=f"milk-{diet}", title="Milk", category="dairy") for diet in ("meat", "greens")]
    events += [command("item", 0, item=f"meat-{number}", title="Sausage") for number in range(3)]
    for user in range(400):
        diet = ("meat", "greens")[user % 2]
        for item in [f"milk-{diet}"] * 3 + [f"{diet}-{number}" for number in draw.sample(range(5), 2)]:
            category = "dairy" if item.startswith("milk") else diet
            events += [buy(f"u{user}", item, draw.uniform(1, 60), category=category) for _ in range(5)]
    return [*in_order(events), command("refit", 61)]


@pytest.mark.parametrize("model", ["ranker", "c-pimf"])
def test_groups_show_what_sets_them_apart(model):
    host = trained(two_diets(), models__products=model, purchases__groups=2)
    greens, meat = sorted(host.engine.groups()["products"], key=lambda group: group.categories[0].id)
    assert [[one.id for one in group.categories] for group in (greens, meat)] == [["greens"], ["meat"]]
    assert sorted(one.title or one.id for one in meat.top) == ["Sausage", "meat-3", "meat-4"]
    assert meat.top[0].title == "Sausage" and meat.top[0].lift == 2
    assert [(group.members, group.items, group.density) for group in (greens, meat)] == [(200, 6, 0.5)] * 2


def test_a_lift_is_what_the_members_purchases_give():
    """Each diet also strays into the other's things, which a topic leaves out."""
    draw = random.Random(1)
    events = []
    for user in range(120):
        for _ in range(40):
            diet = user % 2 if draw.random() < 0.92 else 1 - user % 2
            events.append(buy(f"u{user}", f"{diet}-{draw.randrange(40)}", draw.uniform(1, 60), category=f"diet {diet}"))
    host = trained([*in_order(events), command("refit", 61)], purchases__groups=2)
    for group in host.engine.groups()["products"]:
        [trait] = group.categories
        members = [one for one in events if trait.id == f"diet {int(one['user'][1:]) % 2}"]
        within, overall = (mean(one["category"] == trait.id for one in some) for some in (members, events))
        assert (group.core_members, trait.people) == (60, 60)
        assert trait.lift == pytest.approx(within / overall, abs=0.005)


@pytest.mark.parametrize("model", ["ranker", "c-pimf"])
def test_noise_does_not_look_like_a_segment(model):
    """Each shopper has habits of their own, and shares them with others by chance alone."""
    draw = random.Random(0)
    events = []
    for user in range(300):
        habits = [int(200 * draw.random() ** 2) for _ in range(8)]
        for item in draw.choices(habits, k=draw.randint(3, 30)):
            events.append(buy(f"u{user}", f"i{item}", draw.uniform(1, 60), category=f"c{item % 15}"))
    groups = trained([*in_order(events), command("refit", 61)], models__products=model).engine.groups()["products"]
    assert len(groups) == 6
    assert [trait for group in groups for trait in group.top + group.categories] == []


def test_whole_words_are_found_before_beginnings_and_fragments():
    titles = ["Toilet tissue", "Oilcloth", "Olive oil", "Bath oils", "Oil, 1 l", "Steak sauce", "Tea/coffee"]
    sales = [
        buy(f"u{user}", f"#{place}", 1, title=title, price=2.1)
        for place, title in enumerate(titles)
        for user in range(9 - place)
    ]
    engine = trained([*sales, command("item", 2, item="#2", available=False)], models__products="top-pop").engine
    assert [one.id for one in engine.find_items("oil", 9)] == ["#3", "#4", "#2", "#1", "#0"]
    assert [(one.title, one.price, one.purchases) for one in engine.find_items("tea", 1)] == [("Tea/coffee", 2.1, 3)]


def test_items_are_found_by_words_of_their_titles_or_by_their_ids():
    titles = {"1": "Café crème", "2": "CAFE, ground 12", "12": "Tea", "x 1": None}
    events = [command("item", 0, item=item, title=title) for item, title in titles.items()]
    host = trained([*events, buy("ann", "2", 1, category="drinks")], models__products="top-pop")

    def found(query, k=10):
        return [one.id for one in host.engine.find_items(query, k)]

    assert (found("cafe"), found("cafe", 1), found("CRÈME caf")) == (["2", "1"], ["2"], ["1"])
    assert (found("12"), found("x"), found(".*")) == (["12", "2"], ["x 1"], [])
    feed(host, [command("item", 2, item="12", title="Café noir", available=False)])
    assert found("tea") == [] and not host.engine.find_items("noir", 1)[0].available
    assert trained([]).engine.find_items("tea", 5) == []
