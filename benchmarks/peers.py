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


def implicit_seconds(log: pl.DataFrame, most_users: int) -> tuple[float, float]:
    """Seconds for each top ten from ALS with 16 factors: asked one by one, and all in one call on every core."""
    users, items = (log[column].rank("dense").to_numpy() - 1 for column in ("user", "item"))
    bought = csr_matrix((np.ones(len(log), np.float32), (users, items)))
    asked = np.arange(min(bought.shape[0], most_users))
    with threadpool_limits(1, "blas"):  # as implicit advises
        model = AlternatingLeastSquares(16, iterations=2, random_state=0)
        model.fit(bought, show_progress=False)
        began = time.perf_counter()
        for user in asked.tolist():
            model.recommend(user, None, filter_already_liked_items=False)
        between = time.perf_counter()
        model.recommend(asked, None, filter_already_liked_items=False)
    return (between - began) / len(asked), (time.perf_counter() - between) / len(asked)
