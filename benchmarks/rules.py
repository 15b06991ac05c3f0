"""What a request's rules, and fatigue, cost beside a plain list."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import inputs
from benchmarks.timing import Row, in_turns
from tiderec import Recommender

ROUNDS = 5
USERS_A_ROUND = 200
RULES: dict[str, dict[str, Any]] = {
    "`category`, one of 100": {"category": "c1"},
    "`tag`, keeping 1%": {"tag": "t1"},
    "`without_tag`, keeping 99%": {"without_tag": "t1"},
    "`max_price`, keeping 5%": {"max_price": 5},
    "`store`, keeping 99%": {"store": "north"},
    "`max_age_days` of 90": {"max_age_days": 90},
    "`boost` of a tag": {"boost": {"t1": 3}},
    "`per_category` of 1": {"per_category": 1},
    "`offset` of 10": {"offset": 10},
}


def _seconds_each(shop: Recommender, users: list, **wishes: Any) -> float:
    """CPU time."""
    began = time.thread_time()
    for user in users:
        shop.recommend(user, **wishes)
    return (time.thread_time() - began) / len(users)


def _after_an_event(shop: Recommender, users: list, event: dict[str, Any], **wishes: Any) -> float:
    """The same, with an event applied just before each list, so that little that was worked out earlier still holds."""
    seconds = 0.0
    for user in users[: USERS_A_ROUND // 4]:
        shop.learn_one({"user": user} | event)
        shop.item("")  # which has the event applied
        seconds += _seconds_each(shop, [user], **wishes)
    return seconds / (USERS_A_ROUND // 4)


def _row(what: str, timings: tuple[float, ...]) -> Row:
    seconds, plain, ratio = timings
    return Row(what, f"{seconds * 1e6:,.0f} µs, {1 / ratio:.2f} plain lists", f"{plain * 1e6:,.0f} µs", ratio, 0.71)


def _describe_items(shop: Recommender, items: pl.Series, time: Any) -> None:
    """The catalogue is generated, so that each filter keeps a known share."""
    draw = np.random.default_rng(0)
    catalogue = items.to_frame("item").with_columns(
        type=pl.lit("item"),
        time=time,
        category=pl.Series([f"c{number}" for number in draw.integers(100, size=len(items))]),
        tags=pl.Series([[f"t{number}"] for number in draw.integers(100, size=len(items))]),
        price=draw.uniform(0, 100, len(items)),
    )
    shop.learn_many(catalogue)
    sold_out = catalogue.sample(fraction=0.01, seed=0)
    shop.learn_many(sold_out.select("type", "time", "item", store=pl.lit("north"), available=False))


def _costs(shop: Recommender, log: pl.DataFrame) -> Iterator[tuple[str, tuple[float, ...]]]:
    now = log["time"].max()
    _describe_items(shop, log["item"].unique(maintain_order=True), now)
    users = log["user"].unique(maintain_order=True).sample(2 * (ROUNDS + 1) * USERS_A_ROUND, seed=0, shuffle=True)
    rounds = [users[at :: 2 * (ROUNDS + 1)].to_list() for at in range(2 * (ROUNDS + 1))]
    tired, fresh = rounds[::2], rounds[1::2]
    best = [entry.id for entry in shop.recommend().items]
    plain = partial(_seconds_each, shop)
    for name, wishes in (
        RULES | {"`exclude` of ten": {"exclude": best}, "`boost` of an id": {"boost": {best[0]: 3}}}
    ).items():
        yield name, in_turns(partial(plain, **wishes), plain, fresh)
    repriced = partial(_after_an_event, shop, event={"type": "item", "item": best[0], "price": 1, "time": now})
    for name in ("`tag`, keeping 1%", "`boost` of a tag"):
        yield (
            f"{name}, just after a change to the catalogue",
            in_turns(partial(repriced, **RULES[name]), repriced, fresh),
        )
    lists = {user: [entry.id for entry in shop.recommend(user).items] for some in tired for user in some}
    shown = [{"type": "shown", "user": str(user), "items": items, "time": now} for user, items in lists.items()]
    shop.learn_many([one | {"id": f"{one['user']} {turn}"} for turn in range(12) for one in shown])
    turns = list(zip(tired, fresh, strict=True))
    for some in tired:
        plain(some)
    yield "fatigue", in_turns(lambda turn: plain(turn[0]), lambda turn: plain(turn[1]), turns)
    again = partial(_after_an_event, shop, event={"type": "shown", "items": best, "time": now})
    control = partial(_after_an_event, shop, event={"type": "shown", "items": best, "time": now, "user": "another"})
    yield "fatigue, just after a `shown`", in_turns(lambda turn: again(turn[0]), lambda turn: control(turn[1]), turns)


def rules(data: Path | None, scratch: Path) -> Iterator[Row]:
    for name, log in inputs.shops(data):
        with Recommender() as shop:
            shop.learn_many(log)
            yield from (_row(f"{what}, {name}", timings) for what, timings in _costs(shop, log))
