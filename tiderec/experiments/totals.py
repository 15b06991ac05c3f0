"""Sums over users. They are whole numbers, so a user can be taken out again, and workers' can be added, exactly."""

import heapq
from collections.abc import Sequence

import msgspec

from tiderec.experiments.record import Record


class SlotSums(msgspec.Struct, array_like=True, gc=False):
    users: int = 0
    shown: int = 0
    clicks: int = 0
    purchases: int = 0
    money: int = 0


class GroupSums(msgspec.Struct, gc=False):
    users: int = 0
    unpriced: int = 0  # purchases
    purchase_squares: int = 0  # of each user's
    money_squares: int = 0
    slots: dict[str, SlotSums] = {}  # with the nameless one, for purchases that no slot is credited with

    def slot(self, name: str) -> SlotSums:
        return self.slots.get(name) or self.slots.setdefault(name, SlotSums())

    def count(self, sums: list[tuple[str, int, int, int, int, int]], sign: int) -> None:
        """Takes in one user: the name, lists, clicks, purchases, unpriced purchases and money of each slot."""
        all_purchases = all_money = 0
        for name, shown, clicks, purchases, unpriced, money in sums:
            slot = self.slot(name)
            slot.users += sign * (shown > 0)
            slot.shown += sign * shown
            slot.clicks += sign * clicks
            slot.purchases += sign * purchases
            slot.money += sign * money
            self.unpriced += sign * unpriced
            all_purchases += purchases
            all_money += money
        self.users += sign
        self.purchase_squares += sign * all_purchases**2
        self.money_squares += sign * all_money**2

    def add(self, other: "GroupSums") -> None:
        for ours, theirs in ((self, other), *((self.slot(name), slot) for name, slot in other.slots.items())):
            for field in set(theirs.__struct_fields__) - {"slots"}:
                setattr(ours, field, getattr(ours, field) + getattr(theirs, field))

    @property
    def credited(self) -> dict[str, SlotSums]:
        return {name: slot for name, slot in sorted(self.slots.items()) if name and slot != SlotSums()}


class Totals(msgspec.Struct):
    groups: dict[int, dict[str, GroupSums]] = {}  # by the trial's number, with 0 for all time, and then by arm
    items: dict[int, tuple[int, int]] = {}  # by an item's key: its credited money and purchases, for all time

    def group(self, number: int, arm: str = "") -> GroupSums:
        arms = self.groups.setdefault(number, {})
        return arms.get(arm) or arms.setdefault(arm, GroupSums())

    def count(self, record: Record, slots: Sequence[str], sign: int = 1) -> None:
        """Takes a user in or, with a sign of -1, out. `slots` has the name of each slot's number."""
        by_trial: dict[int, list] = {}
        for _, _, trial, slot, *counts, money in record.sums.tolist():
            by_trial.setdefault(trial, []).append((slots[slot], *counts, int(money)))
        for trial, sums in by_trial.items():
            self.group(trial, record.arm_in(trial)).count(sums, sign)
        for item, money in record.earned.tolist():
            self._credit(item, sign * int(money), sign)

    def _credit(self, item: int, money: int, purchases: int) -> None:
        had_money, had_purchases = self.items.pop(item, (0, 0))
        if had_purchases + purchases:
            self.items[item] = had_money + money, had_purchases + purchases

    def best_items(self, count: int) -> dict[int, tuple[int, int]]:
        """Those that have earned most, in order."""
        return dict(heapq.nlargest(count, self.items.items(), key=lambda pair: pair[::-1]))

    def add(self, other: "Totals") -> None:
        for number, arms in other.groups.items():
            for arm, sums in arms.items():
                self.group(number, arm).add(sums)
        for item, earned in other.items.items():
            self._credit(item, *earned)
