"""Baselines that foresee a user's next item from their latest ones. Only a user's first act on an item counts."""

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.evaluation.baselines.lists import scaled
from tiderec.evaluation.baselines.purchases import Shop
from tiderec.evaluation.baselines.sequences import Sequences
from tiderec.evaluation.baselines.titles import Titles
from tiderec.evaluation.log import first_of_each
from tiderec.evaluation.protocols import Split

_REACH = 10  # of the user's latest items that are read, and of steps within which two acts are near
_BACKWARD = 0.5  # the weight of an item that came before the user's, where one that came after has 1
_USERS_PER_ITEM = 200  # the latest ones, who may become neighbours
_NEIGHBOURS = 300
_FADING_PER_STEP = 0.8  # of a neighbour's vote, away from the item that they share with the user


def sequential_rules(trial: Split, *, decay: float = 0.6) -> Array:
    """Lists what people chose soon after the user's latest items, by 1 / distance (Ludewig and Jannach 2018).

    Each of the user's items counts `decay` times as much as the next. Recent popularity fills the list.
    """
    shop = Shop(trial)
    sequences = Sequences(shop, first_of_each(shop.acts.pair))

    def score(user: int) -> Array:
        latest = _latest(sequences.of_user(user), decay)
        return _by_rules(sequences, latest, len(shop.keys)) + shop.trend.levels * 1e-6

    return shop.answer(score)


def session_blend(trial: Split, *, weight: float = 1.0, text: float = 2.0, decay: float = 0.6) -> Array:
    """Lists by the sum of sequential rules, the votes of like users, similar words and recent popularity.

    Each is scaled so that the top item that is new to the user has 1. Similar words count `text` times, and the root of
    the popularity `weight` times. Each of the user's items counts `decay` times as much as the next.
    """
    shop = Shop(trial)
    sequences = Sequences(shop, first_of_each(shop.acts.pair))
    titles = Titles(shop)

    def score(user: int) -> Array:
        own = sequences.of_user(user)
        latest = _latest(own, decay)
        rules = _by_rules(sequences, latest, len(shop.keys))
        votes = _by_neighbours(sequences, user, latest, len(shop.keys))
        words = titles.likeness(latest)
        for part in (rules, votes, words):
            part[own] = 0
        return scaled(rules) + scaled(votes) + text * scaled(words) + max(weight, 1e-9) * np.sqrt(shop.trend.levels)

    return shop.answer(score)


def _latest(items: Array, decay: float) -> dict[int, float]:
    """Returns the last few items with their weights, the latest first."""
    return {item: min(decay, 1.0) ** age for age, item in enumerate(items[::-1][:_REACH].tolist())}


def _by_rules(sequences: Sequences, latest: dict[int, float], size: int) -> Array:
    scores = np.zeros(size)
    for item, weight in latest.items():
        uses = sequences.uses(item)
        near = sequences.around(uses, _REACH)
        closeness = np.where(near.steps > 0, 1, _BACKWARD) / np.abs(near.steps)
        np.add.at(scores, near.items, closeness * weight / np.sqrt(1 + len(uses)))
    return scores


def _by_neighbours(sequences: Sequences, user: int, latest: dict[int, float], size: int) -> Array:
    """Lets the most similar users vote for what they chose near the latest shared item (after Garg et al. 2019)."""
    if not latest:
        return np.zeros(size)
    uses = [sequences.uses(item, _USERS_PER_ITEM) for item in latest]
    places = np.concatenate(uses)
    weights = np.repeat([*latest.values()], [*map(len, uses)]) / sequences.lengths(places) ** 0.25
    users, first_shared, numbers = np.unique(sequences.users[places], return_index=True, return_inverse=True)
    similarity = np.bincount(numbers, weights) * (users != user)
    nearest = np.argsort(-similarity, kind="stable")[:_NEIGHBOURS]
    near = sequences.around(places[first_shared[nearest]], _REACH)
    votes = similarity[nearest][near.origins] ** 2 * _FADING_PER_STEP ** np.abs(near.steps)
    return np.bincount(near.items, votes, size)
