"""Writes the generated shop in orders.csv: `python examples/make_orders.py > examples/orders.csv`."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta

START, DAYS, SHOPPERS = datetime(2024, 1, 1), 182, 400
SHELVES = {
    "office": {"printer": 129.0, "ink": 24.5, "paper": 6.0, "pens": 3.5, "stapler": 8.0, "notebook": 4.0},
    "pantry": {"coffee": 9.0, "tea": 4.5, "honey": 6.5, "oats": 2.5, "olive-oil": 11.0, "chocolate": 3.0},
    "home": {"lamp": 35.0, "batteries": 7.0, "candles": 5.0, "towels": 18.0, "soap": 2.0, "mug": 7.5},
    "garden": {"seeds": 2.5, "gloves": 9.5, "compost": 8.5, "shears": 21.0, "hose": 27.0, "pots": 12.0},
}
ITEMS = {item: (price, shelf) for shelf, prices in SHELVES.items() for item, price in prices.items()}
WHIMS = [item for item in ITEMS if item not in ("printer", "ink", "paper", "coffee")]

draw = random.Random(0)


def cycle(item: str, day: float, every_days: float) -> Iterator[tuple[float, str]]:
    while day < DAYS:
        yield day, item
        day += draw.gauss(every_days, 1)


def purchases() -> Iterator[tuple[float, str]]:
    """One shopper's, by day. Paper follows a printer by 3 days, and ink by 21 and then every 30."""
    if draw.random() < 0.7:
        day = draw.uniform(0, DAYS)
        yield from ((day, "printer"), (day + draw.gauss(3, 0.5), "paper"))
        yield from cycle("ink", day + draw.gauss(21, 1), 30)
    if draw.random() < 0.2:
        yield from cycle("coffee", draw.uniform(0, 60), 14)
    for _ in range(draw.randint(1, 4)):
        day = draw.uniform(0, DAYS)
        yield from ((day, item) for item in draw.sample(WHIMS, draw.randint(1, 3)))


rows = [(day, f"u{number}", item) for number in range(SHOPPERS) for day, item in purchases() if day < DAYS]
rows += [(40.5, "ann", "tea"), (DAYS - 0.5, "ann", "printer")]
print("time,user,item,price,category")
for day, user, item in sorted(rows):
    print(f"{START + timedelta(days=day):%Y-%m-%dT%H:%M:%SZ}", user, item, *ITEMS[item], sep=",")
