"""The logs to time: real ones from the data folder, and generated shapes that nothing was tuned on."""

from pathlib import Path

import numpy as np
import polars as pl

START_S, YEAR_S = 1_300_000_000, 365 * 86_400


def _skewed(draw: np.random.Generator, limit: int, count: int, power: float) -> np.ndarray:
    return (draw.random(count) ** power * limit).astype(np.int64)


def shop(users: int, items: int, events: int, basket_lines: float, years: float = 1) -> pl.DataFrame:
    """Generated purchases. Half come from a long tail of items, and half from each shopper's own favourites."""
    draw = np.random.default_rng(0)
    baskets = int(events / basket_lines)
    basket = np.sort(np.concatenate([np.arange(baskets), draw.integers(0, baskets, events - baskets)]))
    buyers = draw.permutation(np.concatenate([np.arange(users), _skewed(draw, users, baskets, 2)])[:baskets])[basket]
    favourites = (buyers * 7919 + _skewed(draw, 40, events, 2) * 104_729) % items
    item = np.where(draw.random(events) < 0.5, favourites, _skewed(draw, items, events, 4))
    time = START_S + np.sort(draw.integers(0, int(years * YEAR_S), baskets))[basket]
    return pl.DataFrame({"time": time, "user": buyers, "item": item, "price": 1 + item % 97, "category": item % 500})


def celebrities(accounts: int, events: int) -> pl.DataFrame:
    """Generated follows. A fifth go to ten accounts, and the rest to near neighbours."""
    draw = np.random.default_rng(0)
    user = draw.integers(10, accounts, events)
    nearby = (user + 1 + _skewed(draw, 200, events, 2)) % accounts
    target = np.where(draw.random(events) < 0.2, _skewed(draw, 10, events, 3), nearby)
    return pl.DataFrame({"time": START_S + np.arange(events), "user": user, "target": target})


def purchases(data: Path | None) -> tuple[str, pl.DataFrame]:
    if data is None:
        return "a generated grocer", shop(2500, 68_000, 1_400_000, 10)
    return "Complete Journey", pl.read_parquet(data / "complete-journey/purchases.parquet").sort(
        "time", maintain_order=True
    )


def shops(data: Path | None) -> list[tuple[str, pl.DataFrame]]:
    """One whose shoppers have long records, and one whose shoppers have short ones."""
    return [purchases(data), ("100,000 generated shoppers", shop(100_000, 100_000, 10**6, 2))]


def follows(data: Path | None) -> tuple[str, pl.DataFrame]:
    """The real graph has no times, so its follows come in a random order, a second apart."""
    if data is None:
        return "a generated graph", celebrities(80_000, 1_700_000)
    edges = pl.read_parquet(data / "ego-twitter/follows.parquet", columns=["user", "target"])
    edges = edges.filter(pl.col("user") != pl.col("target")).sample(fraction=1, shuffle=True, seed=0)
    return "ego-Twitter", edges.with_columns(time=START_S + pl.int_range(pl.len()))
