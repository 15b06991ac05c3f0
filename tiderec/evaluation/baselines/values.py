"""Baselines that predict a rating, or a count of visits.

Whatever needs a batch fit is fitted again each time the data has grown by a fiftieth. In between, the asking user's
part of it is brought up to date from their own values.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from tiderec.compiled.numerics import Array
from tiderec.evaluation.log import ACTS, keys, numbered
from tiderec.evaluation.protocols import Split

_REFIT_GROWTH = 1.02
_BIAS_ROUNDS = 15
_NMF_ROUNDS = 40

Predict = Callable[[int, Array], Array]
"""From a user and some items, by their numbers in a `_Table`."""


def user_mean(trial: Split) -> Array:
    table = _Table(trial)
    return table.answer(lambda: lambda user, items: table.mean(table.by_user, np.full(len(items), user)))


def item_mean(trial: Split) -> Array:
    table = _Table(trial)
    return table.answer(lambda: lambda user, items: table.mean(table.by_item, items))


def biases(trial: Split, *, shrink: float = 4.0) -> Array:
    """The mean, plus a bias for the user and one for the item, each shrunk as if by `shrink` more average values."""
    table = _Table(trial)
    shrink = max(shrink, 1e-6)

    def fit() -> Predict:
        users, items, values = table.cells(table.known())
        mean = values.mean()
        of_user = np.zeros(table.shape[0])
        user_counts = table.by_user[0] + shrink
        item_counts = table.by_item[0] + shrink
        for _ in range(_BIAS_ROUNDS):
            of_item = np.bincount(items, values - mean - of_user[users], table.shape[1]) / item_counts
            of_user = np.bincount(users, values - mean - of_item[items], table.shape[0]) / user_counts

        def predict(user: int, asked: Array) -> Array:
            _, own, given = table.cells(table.own(user))
            return table.unscaled(mean + (given - mean - of_item[own]).sum() / (len(own) + shrink) + of_item[asked])

        return predict

    return table.answer(fit)


def nmf(trial: Split, *, factors: float = 10, shrink: float = 5.0) -> Array:
    """Non-negative factors of the known cells, by multiplicative updates, pulled towards those that give the mean."""
    table = _Table(trial)
    width = max(int(factors), 1)

    def fit() -> Predict:
        users, items, values = table.cells(table.known())
        floor = values.min()
        spread = values.std() or 1.0
        targets = ((values - floor) / spread).astype(np.float32)
        level = float(np.sqrt(max(targets.mean(), 1e-6) / width))
        draw = np.random.default_rng(trial.plan.seed)
        pull = max(shrink, 1e-6) * level**2 * width
        tastes, traits = ((level * draw.uniform(0.5, 1.5, (size, width))).astype(np.float32) for size in table.shape)
        matrix = csr_array((targets, (users, items)), table.shape)
        for _ in range(_NMF_ROUNDS):
            _improve(tastes, traits, matrix, pull, level)
            _improve(traits, tastes, matrix.T.tocsr(), pull, level)
        counts = table.by_user[0].copy()

        def predict(user: int, asked: Array) -> Array:
            taste = tastes[user].copy()
            if table.by_user[0, user] > counts[user]:
                _, own, given = table.cells(table.own(user))
                wanted = np.maximum(given - floor, 0) / spread @ traits[own] + pull * level
                gram = traits[own].T @ traits[own] + pull * np.eye(width)
                for _ in range(_NMF_ROUNDS // 4):
                    taste *= wanted / (gram @ taste)
            return table.unscaled(floor + spread * (traits[asked] @ taste))

        return predict

    return table.answer(fit)


def _improve(own: Array, other: Array, matrix: csr_array, pull: float, level: float) -> None:
    """One multiplicative step on the squared error plus `pull` times the squared distance of `own` from `level`."""
    guesses = np.einsum("ij,ij->i", own.repeat(np.diff(matrix.indptr), 0), other.take(matrix.indices, 0))
    guessed = csr_array((guesses, matrix.indices, matrix.indptr), matrix.shape)
    own *= (matrix @ other + pull * level) / (guessed @ other + pull * own)


class _Table:
    """The value of each pair of a user and an item, as of some place in the trial's events."""

    def __init__(self, trial: Split) -> None:
        self._trial = trial
        self._counts = trial.log.family == "sites"
        self._places = np.flatnonzero(trial.events.rows["kind"] == ACTS[trial.log.family])
        events = trial.events[self._places]
        size = len(self._places)
        users, self._askers = np.split(numbered(np.append(keys(events, "user"), trial.questions["user"])), [size])
        items, self._asked = np.split(numbered(np.append(keys(events, "object"), trial.truth["item"])), [size])
        self.shape = (max(users.max(), self._askers.max()) + 1, max(items.max(), self._asked.max()) + 1)
        self._pairs = numbered(users, items)
        self._amounts = events.rows["amount"].astype(float)
        firsts = np.unique(self._pairs, return_index=True)[1]
        self._users = users[firsts]  # by pair, and so sorted by user
        self._items = items[firsts]
        self._values = np.zeros(len(firsts))
        self._known = np.zeros(len(firsts), bool)
        self.by_user, self.by_item = (np.zeros((2, size)) for size in self.shape)  # how many values, and their sum
        self._overall = np.zeros(2)
        self._low = np.inf
        self._high = -np.inf

    def answer(self, fit: Callable[[], Predict]) -> Array:
        trial = self._trial
        done = 0
        fitted = 0
        answers = np.zeros(len(trial.truth))
        stops = self._places.searchsorted(trial.questions["place"])
        for number in trial.order.tolist():
            if stops[number] > done:
                self._learn(slice(done, done := stops[number]))
            if done > fitted * _REFIT_GROWTH:
                predict = fit()
                fitted = done
            span = trial.truth_spans[number]
            answers[span] = predict(self._askers[number], self._asked[span]).clip(self._low, self._high)
        return answers

    def _learn(self, new: slice) -> None:
        pairs = np.unique(self._pairs[new])
        before = np.stack([self._known[pairs], self._values[pairs]])
        if self._counts:
            np.add.at(self._values, self._pairs[new], self._amounts[new])
        else:
            self._values[self._pairs[new]] = self._amounts[new]
        self._known[pairs] = True
        values = self._values[pairs]
        changes = np.stack([np.ones(len(pairs)), values]) - before
        np.add.at(self.by_user.T, self._users[pairs], changes.T)
        np.add.at(self.by_item.T, self._items[pairs], changes.T)
        self._overall += changes.sum(axis=1)
        self._low, self._high = min(self._low, values.min()), max(self._high, values.max())

    def mean(self, side: Array, numbers: Array) -> Array:
        """Returns the mean values of some users or items, from `by_user` or `by_item`. A newcomer gets that of all."""
        counts, sums = np.where(side[0, numbers] > 0, side[:, numbers], self._overall[:, None])
        return sums / counts

    def known(self) -> Array:
        return np.flatnonzero(self._known)

    def own(self, user: int) -> Array:
        start, stop = self._users.searchsorted([user, user + 1])
        return start + np.flatnonzero(self._known[start:stop])

    def cells(self, pairs: Array) -> tuple[Array, Array, Array]:
        """Users, items and values. Counts are heavy-tailed, so they are fitted as logarithms."""
        values = self._values[pairs]
        return self._users[pairs], self._items[pairs], np.log(values) if self._counts else values

    def unscaled(self, values: Array) -> Array:
        return np.exp(values) if self._counts else values
