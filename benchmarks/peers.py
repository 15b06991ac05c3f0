"""What tiderec is timed against. Each gets its input ready-made, in memory."""

import random
import time

import numpy as np
import polars as pl
from implicit.als import AlternatingLeastSquares
from river import reco
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

RIVER_EVENTS = 150_000


def river_rate(log: pl.DataFrame) -> float:
    """Events a second of BiasedMF with 16 factors, learning one positive and one negative for each."""
    pairs = log.head(RIVER_EVENTS).select("user", "item" if "item" in log.columns else "target").rows()
    negatives = [item for _, item in random.Random(0).choices(pairs, k=len(pairs))]
    model, began = reco.BiasedMF(n_factors=16, seed=0), time.perf_counter()
    for (user, item), negative in zip(pairs, negatives, strict=True):
        model.learn_one(user, item, 1)
        model.learn_one(user, negative, 0)
    return len(pairs) / (time.perf_counter() - began)


class Implicit:
    """ALS with 16 factors. Its methods give the seconds for each top ten, with no filtering."""

    def __init__(self, log: pl.DataFrame) -> None:
        users, items = (log[column].rank("dense").to_numpy() - 1 for column in ("user", "item"))
        self._rows = dict(zip(log["user"].to_list(), users.tolist(), strict=True))
        with threadpool_limits(1, "blas"):  # as implicit advises
            self._model = AlternatingLeastSquares(16, iterations=2, random_state=0)
            self._model.fit(csr_matrix((np.ones(len(log), np.float32), (users, items))), show_progress=False)

    def one_by_one(self, users: list) -> float:
        """CPU time."""
        rows = [self._rows[user] for user in users]
        with threadpool_limits(1, "blas"):
            began = time.process_time()
            for row in rows:
                self._model.recommend(row, None, filter_already_liked_items=False)
            return (time.process_time() - began) / len(rows)

    def at_once(self, users: list) -> float:
        """Wall time of one call, on every core."""
        rows = np.array([self._rows[user] for user in users])
        with threadpool_limits(1, "blas"):
            began = time.perf_counter()
            self._model.recommend(rows, None, filter_already_liked_items=False)
            return (time.perf_counter() - began) / len(rows)
