"""Plays three weeks of generated visits against a server: `python examples/customers.py http://localhost:8000`.

Each customer in orders.csv comes to the home page weekly, and may want the item that they have bought most often.
They are likelier to buy it if the page shows it. They know nothing of the experiment's arms.
"""

import csv
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from statistics import mode

import httpx

OWN_LIST = ["lamp", "mug", "pens"]  # what the shop shows when tiderec gives it nothing
CHANCE_IF_SHOWN = 0.8
CHANCE_OTHERWISE = 0.2

histories: defaultdict[str, list[str]] = defaultdict(list)
prices: dict[str, float] = {}
with Path(__file__).with_name("orders.csv").open() as orders:
    for row in csv.DictReader(orders):
        histories[row["user"]].append(row["item"])
        prices[row["item"]] = float(row["price"])

draw = random.Random(0)


def visit(server: httpx.Client, user: str, time: str) -> Iterator[dict[str, object]]:
    """Asks for the customer's list, and yields the events of their visit."""
    answer = server.get("users/-/products", params={"id": user, "k": 3, "at": time}).raise_for_status().json()
    items = [entry["id"] for entry in answer["items"]] or OWN_LIST
    yield {"type": "shown", "user": user, "items": items, "slot": "home", "time": time}
    wanted = mode(item for item in histories[user] if item != "printer")  # nobody needs a second
    if draw.random() < (CHANCE_IF_SHOWN if wanted in items else CHANCE_OTHERWISE):
        if wanted in items:
            yield {"type": "click", "user": user, "item": wanted, "slot": "home", "time": time}
        yield {"type": "purchase", "user": user, "item": wanted, "price": prices[wanted], "time": time}


with httpx.Client(base_url=sys.argv[1], timeout=120, trust_env=False) as server:
    for day in range(21):
        today = str(date(2024, 7, 2) + timedelta(days=day))
        events = [event for user in list(histories)[day % 7 :: 7] for event in visit(server, user, today)]
        server.post("events", json=events).raise_for_status()
print(f"{len(histories)} generated customers have visited.")
