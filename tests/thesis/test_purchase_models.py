import random

import pytest

from tests.worlds import buy, command, day, devices, in_order, trained, two_tastes
from tiderec.errors import SettingsError


def listed(host, user, on, k=10):
    return host.engine.recommend(user, "products", k, day(on))


@pytest.mark.parametrize("model", ["pimf", "c-pimf"])
@pytest.mark.parametrize("seed", range(3))
def test_the_case_is_first_on_day_3_and_the_refill_on_day_17(model, seed):
    host = trained([*devices(seed=seed), buy("new", "device-1", 120)], models__products=model)
    case, refill = (listed(host, "new", 120 + lag).items[0] for lag in (3, 17))
    assert (case.id, case.reason) == ("case-1", "usually bought 3 days after device-1")
    assert (refill.id, refill.reason) == ("refill-1", "usually bought 17 days after device-1")


@pytest.mark.parametrize("model", ["utmf", "mf"])
def test_without_intervals_time_changes_nothing(model):
    host = trained([*devices(), buy("new", "device-1", 120)], models__products=model)
    assert listed(host, "new", 123).items == listed(host, "new", 137).items


def test_a_reason_gives_titles_and_the_shoppers_own_rhythm():
    coffee = [buy("regular", "coffee", on) for on in (100, 109, 118)]
    events = [command("item", 0, item="device-1", title="The Printer"), buy("regular", "device-1", 124), *coffee]
    host = trained(in_order(devices() + events), models__products="pimf")
    reasons = {entry.id: entry.reason for entry in listed(host, "regular", 127, k=100).items}
    assert reasons["coffee"] == "you tend to buy it again after 9 days"
    assert reasons["case-1"] == "usually bought 3 days after The Printer"


def test_gamma_learns_which_items_are_bought_again():
    draw, events = random.Random(0), []
    for user in range(400):
        events.append(buy(f"u{user}", f"sofa-{draw.randrange(5)}", draw.uniform(0, 30)))
        events += [buy(f"u{user}", f"milk-{user % 5}", draw.uniform(0, 90)) for _ in range(4)]
    host = trained([*in_order(events), buy("new", "sofa-0", 90), buy("new", "milk-0", 90)], models__products="utmf")
    scores = {entry.id: entry.score for entry in listed(host, "new", 91).items}
    assert scores["milk-0"] - scores["milk-1"] > scores["sofa-0"] - scores["sofa-1"] + 0.5


def test_returns_diminish_where_nobody_buys_a_thing_twice():
    host = trained([*devices(), buy("new", "device-1", 120)], models__products="utmf")
    scores = {entry.id: entry.score for entry in listed(host, "new", 121, 100).items}
    assert scores["device-1"] < min(scores["device-0"], scores["device-2"]) - 1


def test_the_currency_does_not_matter_but_prices_do():
    def scores(price_of):
        events = [event | {"price": price_of(event["price"])} for event in two_tastes()]
        return [entry.score for entry in listed(trained(events, models__products="utmf"), "u3", 61).items]

    assert scores(lambda price: price * 1024) == scores(float) != scores(lambda price: None)


def one_offs(users=300):
    """Printers and inks so varied that no two people share a pair. Ink follows a printer by 10 days."""
    draw, events = random.Random(0), []
    for user in range(users):
        on = draw.uniform(0, 100)
        events += [buy(f"u{user}", f"printer-{user}", on, category="printers")]
        events += [buy(f"u{user}", f"ink-{user % 20}", on + 10, category="ink")]
        events += [buy(f"u{user}", f"toy-{user % 20}", draw.uniform(0, 110), category=f"toys {user % 3}")]
    return [*in_order(events), buy("new", "printer-new", 110, category="printers")]


@pytest.mark.parametrize("settings", [{}, {"purchases__taxonomy": True}], ids=["fall-back", "taxonomy"])
def test_categories_time_what_is_too_rare_as_items(settings):
    host = trained(one_offs(), models__products="pimf", **settings)
    first, due, early = listed(host, "new", 120).items[0], *(listed(host, "new", on, 1000).items for on in (120, 110))
    assert first.id.startswith("ink") and first.reason == "ink is usually bought 10 days after printers"
    assert due[0].score > next(entry.score for entry in early if entry.id == first.id) + 0.5


def test_the_fall_back_can_be_turned_off():
    host = trained(one_offs(), models__products="pimf", purchases__category_fallback=False)
    assert not any("after" in entry.reason for entry in listed(host, "new", 120, 100).items)


def test_the_taxonomy_mode_names_the_models_that_it_suits():
    with pytest.raises(SettingsError, match="taxonomy works with"):
        trained(one_offs(3), models__products="if-mf", purchases__taxonomy=True)


@pytest.mark.parametrize(
    "days",
    [(100, 109), (70, 109, 109.001, 109.004), (20, 65, 100, 109, 118), (91, 93, 109, 118)],
    ids=["one gap", "one visit", "most gaps beyond the window", "uneven"],
)
def test_no_rhythm_is_claimed_unless_it_is_steady(days):
    host = trained(in_order(devices() + [buy("regular", "coffee", on) for on in days]), models__products="pimf")
    for on in (days[-1] + 0.01, days[-1] + 9):
        reasons = {entry.id: entry.reason for entry in listed(host, "regular", on, k=100).items}
        assert reasons["coffee"] == "you have bought it more than once"


@pytest.mark.parametrize(("lags", "is_claimed"), [((13, 14, 15), True), ((2, 14, 26), False)])
def test_an_interval_is_called_usual_only_if_people_keep_to_it(lags, is_claimed):
    events = [buy(f"u{n}", item, n + lag) for n in range(30) for item, lag in (("pot", 0), ("lid", lags[n % 3]))]
    host = trained([*in_order(events), buy("new", "pot", 60)], models__products="pimf")
    reasons = {entry.id: entry.reason for entry in listed(host, "new", 74).items}
    assert reasons["lid"] == ("usually bought 14 days after pot" if is_claimed else "popular")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("users", "staples", "scatter_days"), [(3000, 4, 0.5), (1500, 20, 1.5)])
def test_a_staple_that_follows_everything_does_not_hide_the_refill(seed, users, staples, scatter_days):
    """Most who buy one of twelve devices buy its case and its refill, about on time. Everyone buys staples."""
    draw = random.Random(seed)
    events = [buy(f"new-{kind}", f"device-{kind}", 181) for kind in range(12)]
    for user in range(users):
        on = draw.uniform(0, 160)
        events.append(buy(f"u{user}", f"device-{user % 12}", on))
        for item, lag in (("case", 3), ("refill", 17)):
            if draw.random() < 0.7:
                events.append(buy(f"u{user}", f"{item}-{user % 12}", on + draw.gauss(lag, scatter_days)))
        for _ in range(staples):
            events.append(buy(f"u{user}", f"staple-{int(40 * draw.random() ** 3)}", draw.uniform(0, 180)))
    host = trained(in_order(events), models__products="pimf")
    for item, lag in (("case", 3), ("refill", 17)):
        assert sum(listed(host, f"new-{kind}", 181 + lag).items[0].id == f"{item}-{kind}" for kind in range(12)) >= 11
