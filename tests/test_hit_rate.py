"""The hit rate is that of the lists that would have been served, whichever model makes them."""

import random
from itertools import groupby

import pytest
from scipy.stats import binomtest

from tests.worlds import buy, command, feed, ids, in_order, trained, two_circles, two_tastes


def hits_of(host, family="products"):
    return host.engine.feeds()[family].hits


def a_tick_before_each(baskets):
    """As on a quiet live stream, where every basket is tested."""
    return [event for basket in baskets for event in ({"type": "tick", "time": basket[0]["time"]}, *basket)]


@pytest.mark.parametrize("model", ["ranker", "pimf", "if-mf", "top-pop"])
def test_it_is_what_asking_before_each_basket_finds(model):
    events = [one | {"time": one["time"] // 300_000 * 300_000} for one in two_tastes(users=30, items=60, baskets=8)]
    baskets = {time: list(lines)[:2] for time, lines in groupby(events, lambda one: one["time"])}.values()
    host, served, popular = trained([], models__products=model), [], []
    for basket in baskets:
        tick, *lines = a_tick_before_each([basket])
        feed(host, [tick])
        for outcomes, user in ((served, lines[0]["user"]), (popular, "a stranger")):
            listed = ids(host.engine.recommend(user, "products", 10, tick["time"]))
            outcomes.append(any(line["item"] in listed for line in lines))
        feed(host, lines)
    hits = hits_of(host)
    assert hits.tests == (len(baskets) + 1) // 2
    assert hits.rate == pytest.approx(sum(served[-hits.tests :]) / hits.tests)
    assert hits.popular_rate == pytest.approx(sum(popular[-hits.tests :]) / hits.tests)


@pytest.mark.parametrize("model", ["ranker", "pimf"])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_nothing_is_foreseen_of_random_purchases(model, is_interleaved):
    """A list made halfway through a basket would hold its first lines, which here come twice."""
    draw, events = random.Random(0), []
    for on in range(60):
        lines = [buy(f"u{user}", f"i{draw.randrange(1000)}", on) for user in draw.sample(range(200), 40)]
        events += lines + lines if is_interleaved else [line for line in lines for _ in range(2)]
    hits = hits_of(trained(events, models__products=model))
    assert hits.tests > 40 and hits.rate < 0.06 > hits.popular_rate


def test_a_large_basket_is_no_likelier_to_be_sampled():
    """Every other basket is one best-seller. The rest are twenty things that never sell again."""
    draw, events = random.Random(0), []
    for at in range(2000):
        items = ["milk"] if draw.random() < 0.5 else [f"{at}-{line}" for line in range(20)]
        events += [buy(f"u{at % 50}", item, at / 50) for item in items]
    assert hits_of(trained(events, models__products="top-pop")).rate == pytest.approx(0.5, abs=0.12)


def test_it_is_the_same_at_any_batch_size_and_its_trend_is_dated():
    events = in_order(two_tastes(users=300, baskets=10) + two_circles())
    whole, pieces = trained(events), trained([], publish=True)
    for at in range(0, len(events), 97):
        feed(pieces, events[at : at + 97])
    for family in ("products", "follows"):
        assert hits_of(whole, family) == hits_of(pieces, family)
    hits = hits_of(whole)
    assert hits.rate - hits.popular_rate > hits.margin > 0
    assert "2023-11-15" <= hits.trend[0].time < hits.since < hits.trend[-1].time < "2024-01-15"


@pytest.mark.parametrize("later_share", [0.2, 0.5, 0.8])
def test_it_says_how_sure_it_is_and_whether_it_has_changed(later_share):
    """A basket is the one best-seller, or a thing that never sells again."""
    draw = random.Random(0)
    shares = [0.9] * 150 + [0.5] * 75 + [later_share] * 75
    baskets = [[buy("ann", "milk" if draw.random() < share else f"i{on}", on)] for on, share in enumerate(shares)]
    hits = hits_of(trained(a_tick_before_each(baskets), models__products="top-pop"))
    for period in (hits, *hits.trend):
        expected = binomtest(round(period.rate * period.tests), period.tests).proportion_ci(method="wilson")
        assert (period.low, period.high) == pytest.approx(expected, abs=1e-4)
    earlier, later = hits.progress.earlier, hits.progress.later
    for period, some in ((earlier, baskets[150:225]), (later, baskets[225:])):
        assert period.rate == sum(line["item"] == "milk" for [line] in some) / 75
    assert (abs(later.rate - earlier.rate) > hits.progress.margin) == (later_share != 0.5)


def test_an_arm_that_gets_no_lists_is_not_tested():
    events = [buy(f"u{at % 50}", "milk", at) for at in range(400)]
    arms = {"theirs": {"share": 0.5, "products": "none"}, "ours": {"share": 0.5}}
    assert hits_of(trained(events, models__products="top-pop", experiment__name="a", experiment__arms=arms)).rate == 1


@pytest.mark.parametrize(("kind", "family"), [("rating", "ratings"), ("visit", "sites")])
def test_ratings_and_visits_have_one_too(kind, family):
    """Everyone goes through the same eight things, so those that a user has not met are the popular ones."""
    events = [command(kind, user, user=f"u{user}", item=f"i{n}", value=n % 5) for user in range(40) for n in range(8)]
    hits = hits_of(trained(events), family)
    assert hits.rate == hits.popular_rate == 1
