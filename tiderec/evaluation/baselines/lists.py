"""What the baselines that make lists have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.compiled.topk import top
from tiderec.evaluation.protocols import Split
from tiderec.schema.events import DAY_MS

_HALF_LIVES_MS = np.array([2.0, 30.0]) * DAY_MS
_BLEND = np.array([1.0, 0.1])


def scaled(scores: Array) -> Array:
    """Returns scores that are not negative, divided by the highest."""
    return scores / (scores.max() or 1)


class Trend:
    """Recent popularity: acts faded at a half-life of 2 days, plus a tenth of them faded at 30. The top has 1."""

    def __init__(self, size: int, fades: bool) -> None:
        self._heat = np.zeros((len(_BLEND), size))
        self._now = 0
        self._half_lives = _HALF_LIVES_MS[:, None] * (1 if fades else np.inf)
        self.levels = np.zeros(size)

    @property
    def monthly(self) -> Array:
        """Each item's acts, faded at the half-life of 30 days."""
        return self._heat[1]

    def add(self, items: Array, times: Array) -> None:
        if not len(items):
            return
        now = max(self._now, int(times.max()))
        self._heat *= np.exp2((self._now - now) / self._half_lives)
        for heat, weights in zip(self._heat, np.exp2((times - now) / self._half_lives), strict=True):
            np.add.at(heat, items, weights)
        self._now = now
        self.levels = _BLEND @ self._heat
        self.levels /= self.levels.max()


class Past(ABC):
    """The trial's events up to some place."""

    keys: Array  # of the things that may be listed, by their number here

    def __init__(self, trial: Split) -> None:
        self.trial = trial
        self.question = -1  # the number of the one that is being answered

    @abstractmethod
    def learn(self, start: int, stop: int) -> None: ...

    @abstractmethod
    def bar(self, user: int, scores: Array) -> None:
        """Gives whatever the feed's rules keep from this user a score of minus infinity."""

    def answer(self, score: Callable[[int], Array]) -> Array:
        """Returns a list for each question. `score` is given the user's key once all before the question is learned."""
        trial = self.trial
        done = 0
        lists = np.zeros((len(trial.questions), trial.depth), np.int64)
        for number in trial.order.tolist():
            place, user = trial.questions[["place", "user"]][number].tolist()
            if place > done:
                self.learn(done, place)
                done = place
            self.question = number
            scores = score(user)
            self.bar(user, scores)
            best = top(scores, trial.depth)
            best = best[scores[best] > -np.inf]
            lists[number, : len(best)] = self.keys[best]
        return lists
