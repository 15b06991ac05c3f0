"""The measures, against values worked out on paper."""

import numpy as np
import pytest

from tests.evaluation.trials import trial_of
from tests.worlds import two_tastes
from tiderec.evaluation.metrics import (
    Marks,
    coverage,
    diversity_sums,
    error_sums,
    interval,
    overall,
    ranking_sums,
    resampled,
)

MISSING = 3


def test_three_lists():
    """The first user wants 2 items, listed 1st and 3rd; the second wants 4, with one listed 2nd; the third finds none.

    The discounts are 1, 0.63093 and 0.5. NDCG is 1.5 / 1.63093 = 0.91972, then 0.63093 / 2.13093 = 0.29608, then 0.
    """
    questions, places = np.array([0, 0, 1, 1, 1, 1, 2]), np.array([0, 2, 1, MISSING, MISSING, MISSING, MISSING])
    assert overall(ranking_sums(questions, places, (1, 3), 3)) == pytest.approx(
        {
            "ndcg@1": 1 / 3,
            "conversion@1": 1 / 3,
            "precision@1": 1 / 3,
            "recall@1": 1 / 6,
            "f1@1": 2 / 9,
            "ndcg@3": (0.91972 + 0.29608) / 3,
            "conversion@3": 2 / 3,
            "precision@3": (2 / 3 + 1 / 3) / 3,
            "recall@3": (1 + 1 / 4) / 3,
            "f1@3": 10 / 27,
        },
        abs=1e-5,
    )


def test_a_question_that_wants_nothing_is_not_counted():
    assert overall(ranking_sums(np.array([1]), np.array([0]), (1,), 5))["ndcg@1"] == 1


def test_temporal_diversity_is_the_share_of_the_later_list_that_is_new():
    """One change in five is 0.2, as in the thesis. A change of order is none, and a user not seen again is left out."""
    lists = np.array([[1, 2, 3, 4, 5], [6, 7, 8, 9, 10], [1, 2, 3, 4, 5], [5, 4, 3, 2, 11], [7, 6, 8, 0, 0]])
    assert overall(diversity_sums(lists, np.array([3, -1, -1]), (5,))) == {"diversity@5": 0.2}
    assert overall(diversity_sums(lists, np.array([3, 4, -1]), (1, 5))) == {"diversity@1": 1, "diversity@5": 0.1}
    assert overall(diversity_sums(lists, np.array([-1, -1, -1]), (5,))) == {}


def test_coverage():
    lists = np.array([[1, 2, 0], [1, 3, 4]])
    assert [coverage(lists, k, 10) for k in (1, 2, 3)] == [0.1, 0.3, 0.4]


def test_errors_are_means_over_values_not_over_users():
    """The misses are 1, 0, 2 and 1, and the mean true value is 4."""
    sums = error_sums(np.array([0, 0, 0, 1]), np.array([5.0, 3, 2, 6]), np.array([4.0, 3, 4, 7]), 2)
    assert overall(sums) == pytest.approx({"mae": 1, "rmse": 1.5**0.5, "nmae": 0.25, "nrmse": 1.5**0.5 / 4})


def test_errors_are_not_normalised_by_a_mean_that_is_not_positive():
    assert set(overall(error_sums(np.array([0, 0]), np.array([-1.0, 1]), np.zeros(2), 1))) == {"mae", "rmse"}


def coin_sums(hits):
    return ranking_sums(np.arange(len(hits)), np.where(hits, 0, 1), (1,), len(hits))


def test_the_interval_of_a_coin_is_the_textbook_one():
    """400 tosses: 0.5, give or take 1.96 * 0.025."""
    samples = resampled(coin_sums(np.arange(400) % 2), np.arange(400), 0)
    assert interval(samples["conversion@1"]) == pytest.approx((0.451, 0.549), abs=0.006)


def test_asking_the_same_users_again_does_not_narrow_the_interval():
    users = np.repeat(np.arange(400), 9)
    assert interval(resampled(coin_sums(users % 2), users, 0)["conversion@1"]) == pytest.approx(
        (0.451, 0.549), abs=0.006
    )


def test_pairing_shows_a_small_steady_gain():
    hits, users = np.arange(400) % 2, np.arange(400)
    worse, better = (resampled(coin_sums(each), users, 0)["conversion@1"] for each in (hits, hits | (users < 20)))
    assert interval(better)[0] < interval(worse)[1]
    assert interval(better - worse)[0] > 0


def test_repeat_and_new_items_are_measured_apart():
    trial = trial_of(two_tastes(), ks=(5,))
    lists, truth = np.zeros((len(trial.questions), 5), np.int64), trial.truth
    for number, span in enumerate(trial.truth_spans):
        repeats = truth["item"][span][truth["repeat"][span]]
        lists[number, : len(repeats)] = repeats
    marks = Marks(trial, lists)
    assert marks.figures(truth["repeat"])["ndcg@5"] == pytest.approx(1)
    assert marks.figures(~truth["repeat"])["ndcg@5"] == 0
    assert marks.figures()["recall@5"] == pytest.approx(truth["repeat"].mean())
