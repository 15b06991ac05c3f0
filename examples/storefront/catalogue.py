"""The example shop's products, and its generated past: `examples/orders.csv`, and some guests' visits."""

import csv
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

PICTURES = {
    "printer": "🖨️",
    "ink": "🖋️",
    "paper": "📄",
    "pens": "🖊️",
    "stapler": "📎",
    "notebook": "📒",
    "coffee": "🫘",
    "tea": "🍵",
    "honey": "🍯",
    "oats": "🥣",
    "olive-oil": "🫒",
    "chocolate": "🍫",
    "lamp": "💡",
    "batteries": "🔋",
    "candles": "🕯️",
    "towels": "🛁",
    "soap": "🧼",
    "mug": "🥛",
    "seeds": "🌱",
    "gloves": "🧤",
    "compost": "🍂",
    "shears": "✂️",
    "hose": "💦",
    "pots": "🪴",
}
_KITS = (
    ("printer", "paper", "ink"),
    ("notebook", "pens", "stapler", "paper"),
    ("tea", "honey", "mug"),
    ("coffee", "chocolate", "mug"),
    ("oats", "honey", "olive-oil"),
    ("lamp", "batteries", "candles"),
    ("towels", "soap", "candles"),
    ("seeds", "compost", "pots"),
    ("gloves", "shears", "hose"),
)
_VISITS = 1500

with (Path(__file__).parents[1] / "orders.csv").open() as _file:
    _ORDERS = list(csv.DictReader(_file))


def _product(line: dict[str, str]) -> dict:
    item = line["item"]
    price = float(line["price"])
    return {
        "item": item,
        "title": item.replace("-", " ").capitalize(),
        "category": line["category"],
        "price": price,
        "attributes": {"url": f"/products/{item}", "image": f"/pictures/{item}.svg", "price": f"€{price:.2f}"},
    }


PRODUCTS = {line["item"]: _product(line) for line in _ORDERS}


def _visits(end: datetime) -> Iterator[tuple[datetime, str, str, str]]:
    """Guests who each look at some of a kit and put some in the cart. Most come back for those, and buy them.

    The printer's kit is the commonest, since the past orders have printers only by themselves.
    Each event is a time, a type, a user and an item.
    """
    draw = random.Random(0)
    for number in range(_VISITS):
        user = f"visitor-{number}"
        time = end - timedelta(days=draw.uniform(1, 180))
        later = time + timedelta(hours=draw.choice([0.1, 2, 20]))
        comes_back = draw.random() < 0.7
        items = draw.sample(draw.choice(_KITS + _KITS[:1] * 5), draw.randint(2, 3))
        for minute, item in enumerate(items):
            yield time + timedelta(minutes=minute), "view", user, item
            if draw.random() < 0.8:
                yield time + timedelta(minutes=minute + 0.5), "cart", user, item
                if comes_back:
                    yield later + timedelta(seconds=minute), "view", user, item
                    yield later + timedelta(minutes=1), "purchase", user, item


def write_history(path: Path) -> None:
    """The orders and the visits, moved in time to end three days ago, so that live visits can follow."""
    orders = [(datetime.fromisoformat(line["time"]), "purchase", line["user"], line["item"]) for line in _ORDERS]
    end = orders[-1][0]
    shift = datetime.now(UTC) - timedelta(days=3) - end
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "type", "user", "item", "price", "category"])
        for time, kind, user, item in sorted([*orders, *_visits(end)]):
            moved = (time + shift).isoformat(timespec="seconds")
            writer.writerow([moved, kind, user, item, PRODUCTS[item]["price"], PRODUCTS[item]["category"]])
