"""The models behind river's interface."""

import doctest
import math

import pytest
from river import evaluate, metrics, preprocessing, reco

import tiderec.river
from tests.evaluation.trials import opinions
from tests.worlds import day, two_circles, two_tastes
from tiderec.errors import EventError, SettingsError
from tiderec.river import Ranker


def test_the_example():
    assert doctest.testmod(tiderec.river) == (0, 3)


def test_ratings_in_rivers_own_loop():
    def error(model):
        dataset = [({}, e["value"], {"user": e["user"], "item": e["item"]}) for e in opinions(each=40)]
        return evaluate.progressive_val_score(dataset, preprocessing.PredClipper(model, 1, 6), metrics.MAE()).get()

    assert error(Ranker("ratings", settings={"refit.min_events": 200})) < 0.9 * error(reco.Baseline())


def test_counts_are_predicted_on_their_own_scale():
    model = Ranker("sites")
    for event in opinions("visit", each=30):
        model.learn_one(event["user"], event["item"], 100 * event["count"])
    assert 200 < model.predict_one("u0", "i1") < model.predict_one("u0", "i0") < 10_000


@pytest.mark.parametrize(
    ("feed", "events"), [("discover", two_tastes()), ("follows", two_circles())], ids=["buy", "follow"]
)
def test_ranking_agrees_with_predicting_and_keeps_the_callers_ids(feed, events):
    model = Ranker(feed, "if-mf", {"purchases.factors": 2, "follows.factors": 2})
    for event in events:
        model.learn_one(int(event["user"][1:]), int(event.get("item", event.get("target"))[1:]), True)
    ranked = model.rank(0, set(range(40)))
    scores = [model.predict_one(0, item) for item in ranked]
    assert sorted(ranked) == list(range(40)) and scores == sorted(scores, reverse=True)
    assert [item % 2 for item in ranked[:5]] == [0] * 5
    assert scores[-1] == -math.inf  # bought or followed already


def test_no_reward_is_no_purchase_and_the_context_is_kept():
    model = Ranker("products", "top-pop")
    model.learn_one("ann", "tea", True, {"time": day(0), "price": 2.5, "quantity": 2, "colour": "green"})
    model.learn_one("ann", "jam", 0)
    model.learn_one("ann", "oats", 1)
    assert model.recommender.inspect("ann")["history"] == [
        {"time": "2023-11-15T00:00:00Z", "item": "tea", "quantity": 2, "price": 2.5},
        {"time": "2023-11-15T00:02:00Z", "item": "oats", "quantity": 1},
    ]
    assert model.predict_one("bob", "tea", {"time": day(30)}) == pytest.approx(0.5, abs=1e-4)


def test_a_clone_has_the_settings_and_none_of_the_learning():
    model = Ranker("products", "top-pop", {"purchases.factors": 3}, seed=5)
    model.learn_one("ann", "tea", True)
    clone = model.clone()
    assert (clone.feed, clone.model, clone.settings, clone.seed) == ("products", "top-pop", {"purchases.factors": 3}, 5)
    assert clone.predict_one("bob", "tea") == 0 < model.predict_one("bob", "tea")


def test_mistakes_are_named():
    with pytest.raises(EventError, match="there is no feed 'news'"):
        Ranker("news")
    with pytest.raises(SettingsError, match="has no model 'oracle'"):
        Ranker("products", "oracle")
    with pytest.raises(EventError, match="value nan"):
        Ranker().learn_one("ann", "tea", math.nan)
