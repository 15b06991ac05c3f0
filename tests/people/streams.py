"""Generated streams of every event about a person, over a few ids, and ways to deliver them out of order."""

import random

from tests.people.model import Model
from tests.worlds import day

PEOPLE = ["ann", "bob", "cy"]
GUESTS = {"pc": ["ann", "bob"], "phone": ["ann", "old"], "old": ["cy", "bob"]}  # with whom each may sign in as
IDS = [*PEOPLE, *GUESTS]
ITEMS = ["ink", "mug", "tea"]
MARKS = ("merge", "sign_out", "erase")
BYSTANDERS = [  # they set the clock going, and bring every domain into being
    {"type": "trust", "user": "x", "target": "y", "value": 1},
    {"type": "follow", "user": "y", "target": "x"},
    {"type": "visit", "user": "x", "item": "site", "count": 1},
    *({"type": "view", "user": "x", "item": item} for item in ITEMS),
]


def _fields(draw):
    """By type of event: how often it comes, and its fields besides the user."""
    item, target, slot = {"item": draw.choice(ITEMS)}, {"target": draw.choice(IDS)}, draw.choice(["home", "mail"])
    return {
        "purchase": (10, item | {"quantity": draw.choice([1, 1, 3]), "price": draw.choice([2, 5])}),
        "refund": (4, item | draw.choice([{}, {"quantity": 1}, {"quantity": 2}])),
        "view": (3, item),
        "cart": (2, item),
        "uncart": (1, item),
        "shown": (6, {"items": draw.sample(ITEMS, draw.randrange(3)), "slot": slot}),
        "click": (3, item | {"slot": slot}),
        "dismiss": (3, draw.choice([item, target])),
        "undismiss": (2, draw.choice([item, target])),
        "follow": (6, target),
        "unfollow": (2, target),
        "block": (2, target),
        "unblock": (1, target),
        "account": (1, {"available": draw.random() < 0.4}),
        "rating": (3, item | {"value": draw.randint(1, 5)}),
        "trust": (2, target | {"value": draw.choice([-1, 0, 1])}),
        "tag": (1, item | {"tag": draw.choice(["red", "big"])}),
        "visit": (2, item | {"count": draw.choice([1, 3])}),
        "search": (1, {"query": draw.choice(ITEMS), "count": 1}),
        "merge": (7, {}),
        "sign_out": (3, {}),
        "erase": (1.5, {}),
    }


def stream(seed, count=70):
    """Events an hour apart, each with an id."""
    draw, events = random.Random(seed), list(BYSTANDERS)
    while len(events) < count:
        types = _fields(draw)
        [type] = draw.choices(list(types), [weight for weight, _ in types.values()])
        event = {"type": type, "user": draw.choice(list(GUESTS) if type == "merge" else IDS), **types[type][1]}
        event |= {"target": draw.choice(GUESTS[event["user"]])} if type == "merge" else {}
        if event["user"] != event.get("target"):
            events.append(event)
    return [event | {"id": f"e{number}", "time": day(number / 24)} for number, event in enumerate(events)]


def shuffled(events, seed, spares_replaced=False):
    """Any order that a system could make good, with some events sent twice.

    With `spares_replaced`, no mark comes between two events of which one has replaced the other, as an export needs.
    """
    draw = random.Random(seed)
    while True:
        sent, pending = events[: len(BYSTANDERS)], draw.sample(events[len(BYSTANDERS) :], len(events) - len(BYSTANDERS))
        erased = Model(events).erased
        while event := next((one for one in pending if _may_come(one, sent, pending, erased, spares_replaced)), None):
            pending.remove(event)
            sent += [event, *draw.sample(sent, draw.random() < 0.15)]
        if not pending:
            return sent


def _may_come(event, sent, pending, erased, spares_replaced):
    if not Model([*sent, event]).erased <= erased:  # an erasure cannot be undone
        return False
    if not spares_replaced:
        return True
    known = {one["user"] for one in sent if one["type"] in ("merge", "sign_out")}
    same = [one for one in sent if _tie(one) and _tie(one) == _tie(event)]
    if not same or (set(GUESTS) & _tie(event) <= known and event["type"] not in ("visit", "search")):
        return True
    latest = max(one["time"] for one in [event, *same])
    return not any(one["type"] in MARKS and one["time"] < latest for one in pending)


def _tie(event):
    """What an event is about, if a later one about the same replaces it."""
    if event["type"] in ("follow", "unfollow", "block", "unblock", "trust"):
        return {event["user"], event["target"]}
    if event["type"] in ("account", "rating", "tag", "visit", "search"):
        return {event["user"], event["type"], event.get("item") or event.get("query")}
    return None
