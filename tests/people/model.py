"""A slow and obvious model of who holds what. It sorts the events by time, and then does the plain thing with each."""

from collections import Counter

from tiderec.schema.arms import arm_of
from tiderec.schema.events import DAY_MS

EXPERIMENT, SHARES = "trial", {"a": 0.5, "b": 0.5}


class Model:
    def __init__(self, events):
        self.signed_in = {}  # by guest, whom it has signed in as
        self.facts = []  # events, with the people who own them in place of their ids
        self.erased = set()  # the ids of events, and each erased person with the time
        for event in sorted({event["id"]: event for event in events}.values(), key=lambda event: event["time"]):
            {"merge": self.merge, "sign_out": self.sign_out, "erase": self.erase}.get(event["type"], self.note)(event)

    def person(self, user):
        return self.person(self.signed_in[user]) if user in self.signed_in else user

    def note(self, event):
        self.facts.append(event | {end: self.person(event[end]) for end in ("user", "target") if end in event})
        self.facts[-1]["arm"] = arm_of(self.facts[-1]["user"], EXPERIMENT, SHARES)

    def merge(self, event):
        guest, person = event["user"], self.person(event["target"])
        for fact in self.facts:
            fact |= {end: person for end in ("user", "target") if fact.get(end) == guest}
        self.signed_in[guest] = event["target"]

    def sign_out(self, event):
        self.signed_in.pop(event["user"], None)

    def erase(self, event):
        person = self.person(event["user"])
        theirs = [fact for fact in self.facts if person in (fact["user"], fact.get("target"))]
        self.erased |= {(person, event["time"]), *(fact["id"] for fact in theirs)}
        self.facts = [fact for fact in self.facts if fact not in theirs]
        guests = [guest for guest in self.signed_in if self.person(guest) == person]
        self.erased |= {(guest, event["time"], "forgotten") for guest in guests if self.signed_in[guest] != person}
        self.signed_in = {guest: to for guest, to in self.signed_in.items() if guest not in guests}

    def of(self, user, *types, **fields):
        wanted = {"user": user, **fields}.items()
        return [fact for fact in self.facts if fact["type"] in types and wanted <= fact.items()]

    def last(self, user, *types, **fields):
        return [{"type": None, "time": 0}, *self.of(user, *types, **fields)][-1]

    def purchases(self, user):
        """Less refunds, each of which takes from the latest purchases before it."""
        lines = []
        for fact in self.of(user, "purchase", "refund"):
            if fact["type"] == "purchase":
                lines.append(dict(fact))
                continue
            theirs = [line for line in reversed(lines) if line["item"] == fact["item"] and line["quantity"]]
            owed = fact.get("quantity") or sum(line["quantity"] for line in theirs[:1])
            for line in theirs:
                taken = min(owed, line["quantity"])
                line["quantity"] -= taken
                owed -= taken
        return [line for line in lines if line["quantity"]]

    def outlasts_blocks(self, fact):
        ends = fact["user"], fact["target"]
        return all(self.last(one, "block", target=other)["time"] < fact["time"] for one, other in (ends, ends[::-1]))

    def follows(self, user, target):
        fact = self.last(user, "follow", "unfollow", target=target)
        return user != target and fact["type"] == "follow" and self.outlasts_blocks(fact)

    def is_blocked(self, user, target):
        both_ways = (user, target), (target, user)
        return any(self.last(one, "block", "unblock", target=other)["type"] == "block" for one, other in both_ways)

    def trust(self, user, target):
        fact = self.last(user, "trust", target=target)
        return fact["value"] if fact["type"] and user != target and self.outlasts_blocks(fact) else 0

    def is_dismissed(self, user, item):
        bought = [line["time"] for line in self.purchases(user) if line["item"] == item]
        fact = self.last(user, "dismiss", "undismiss", item=item)
        return fact["type"] == "dismiss" and fact["time"] > max(bought, default=0)

    def report(self, people):
        """By arm, and by slot or None for all of them together."""
        sums = Counter()
        for user in people:
            if not (lists := self.of(user, "shown")):
                continue
            since, arm = lists[0]["time"], lists[0]["arm"]
            counts = [(None, "users", 1), *((slot, "users", 1) for slot in {one["slot"] for one in lists})]
            for fact in self.of(user, "shown", "click"):
                name = "shown" if fact["type"] == "shown" else "clicks"
                counts += [(slot, name, 1) for slot in (None, fact["slot"]) if fact["time"] >= since]
            for line in self.purchases(user):
                for slot in {None, self.credited(user, line)} if line["time"] >= since else ():
                    counts += [(slot, "purchases", 1), (slot, "revenue", line["quantity"] * line["price"])]
            for slot, name, amount in counts:
                sums[arm, slot, name] += amount
        return dict(sums)

    def credited(self, user, line):
        """The slot in which the item was clicked in the week before, or else the one that showed it last."""
        week = [fact for fact in self.of(user, "shown", "click") if 0 <= line["time"] - fact["time"] <= 7 * DAY_MS]
        clicked = {fact["slot"] for fact in week if fact.get("item") == line["item"]}
        lists = [fact for fact in week if line["item"] in fact.get("items", ())]
        return max(lists, key=lambda one: (one["slot"] in clicked, one["time"]))["slot"] if lists else None
