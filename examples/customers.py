"""Plays a week of generated visits against a server: `python examples/customers.py http://localhost:8000`.

Each customer in orders.csv comes to the home page once, and may want the item that they have bought most often. They
are likelier to buy it if the page shows it. They know nothing of the experiment's arms.
"""

import csv
import random
import sys
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from statistics import mode

import httpx

OWN_LIST = ["lamp", "mug", "pens"]  # what the shop shows when tiderec gives it nothing
CHANCE_IF_SHOWN = 0.9
CHANCE_OTHERWISE = 0.1

histories: defaultdict[str, list[str]] = defaultdict(list)
prices: dict[str, float] = {}
with Path(__file__).with_name("orders.csv").open() as orders:
    for row in csv.DictReader(orders):
        histories[row["user"]].append(row["item"])
        prices[row["item"]] = float(row["price"])

draw = random.Random(0)
with httpx.Client(base_url=sys.argv[1], timeout=120, trust_env=False) as server:
    for number, (user, history) in enumerate(histories.items()):
        time = (datetime(2024, 7, 2) + timedelta(weeks=number / len(histories))).isoformat()
        answer = server.get("users/-/products", params={"id": user, "k": 3, "at": time}).raise_for_status().json()
        items = [entry["id"] for entry in answer["items"]] or OWN_LIST
        visit = {"user": user, "time": time}
        events = [{"type": "shown", "items": items, "slot": "home", **visit}]
        wanted = mode(item for item in history if item != "printer")  # nobody needs a second
        if draw.random() < (CHANCE_IF_SHOWN if wanted in items else CHANCE_OTHERWISE):
            if wanted in items:
                events.append({"type": "click", "item": wanted, "slot": "home", **visit})
            events.append({"type": "purchase", "item": wanted, "price": prices[wanted], **visit})
        server.post("events", json=events).raise_for_status()
print(f"{len(histories)} generated customers have visited.")
