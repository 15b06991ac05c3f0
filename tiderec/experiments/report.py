"""From totals to a report, with its verdict in plain words."""

from typing import Any

from msgspec.structs import asdict

from tiderec.experiments import statistics
from tiderec.experiments.record import MONEY_UNITS
from tiderec.experiments.statistics import Sample
from tiderec.experiments.totals import GroupSums, Totals
from tiderec.experiments.trial import Trial, Trials
from tiderec.schema.events import format_time
from tiderec.schema.report import Arm, Lift, Outcome, Period, Report, Slot

_TELLING_WIDTH = 3.0  # an interval whose ends lie further apart than this factor says next to nothing


def make_report(totals: Totals, trials: Trials, period: Period) -> Report:
    """All but its items."""
    everyone = totals.group(0)
    if trials.trial:
        latest = _outcome(totals, trials.trial)
    else:
        latest = _measured([everyone])
        latest.verdict = "There is no experiment, so nothing here shows what the recommendations caused."
    return Report(
        **_figures(everyone),
        **asdict(latest),
        method=statistics.METHOD,
        since=None if period.since is None else format_time(period.since),
        until=None if period.until is None else format_time(period.until),
        finished=[_outcome(totals, trial) for trial in reversed(trials.finished)],
    )


def _measured(groups: list[GroupSums]) -> Outcome:
    """An outcome that so far says only what these groups are to be measured by."""
    slots = [slot for sums in groups for slot in sums.slots.values()]
    purchases = sum(slot.purchases for slot in slots)
    unpriced = sum(sums.unpriced for sums in groups)
    if purchases and not any(slot.money for slot in slots):
        return Outcome(measure="purchases")
    warning = f"{unpriced:,} of {purchases:,} purchases have no price, and add nothing to revenue."
    return Outcome(warnings=[warning] if unpriced else [])


def _outcome(totals: Totals, trial: Trial) -> Outcome:
    groups = {name: totals.group(trial.number, name) for name in trial.shares}
    made = _measured(list(groups.values()))
    made.experiment = trial.name
    made.is_running = trial.is_running
    made.control = control = next(iter(groups))
    alpha = statistics.ALPHA / max(len(groups) - 1, 1)  # Bonferroni
    samples = {}
    for name, sums in groups.items():
        figures = _figures(sums)
        squares = sums.money_squares / MONEY_UNITS**2 if made.measure == "revenue" else sums.purchase_squares
        samples[name] = Sample(sums.users, figures[made.measure], squares)
        arm = made.arms[name] = Arm(**figures, share=trial.shares[name], model=trial.models[name])
        arm.per_user = samples[name].mean if sums.users else 0.0
        arm.lift = None if name == control else statistics.lift(samples[control], samples[name], alpha)
    signs = {name: statistics.sign(samples[control], samples[name], alpha) for name in groups if name != control}
    _judge(made, signs)
    return made


def _figures(sums: GroupSums) -> dict[str, Any]:
    slots = sums.slots.values()
    credited = sums.credited
    shown = sum(slot.shown for slot in slots)
    clicks = sum(slot.clicks for slot in slots)
    return {
        "users": sums.users,
        "shown": shown,
        "clicks": clicks,
        "click_rate": _rate(clicks, shown),
        "purchases": sum(slot.purchases for slot in slots),
        "revenue": sum(slot.money for slot in slots) / MONEY_UNITS,
        "credited_purchases": sum(slot.purchases for slot in credited.values()),
        "credited_revenue": sum(slot.money for slot in credited.values()) / MONEY_UNITS,
        "slots": {
            name: Slot(
                one.users, one.shown, one.clicks, one.purchases, one.money / MONEY_UNITS, _rate(one.clicks, one.shown)
            )
            for name, one in credited.items()
        },
    }


def _rate(clicks: int, shown: int) -> float | None:
    return clicks / shown if shown else None


def _judge(made: Outcome, signs: dict[str, int]) -> None:
    """`signs` says of each other arm whether it is proven to be above the control, or below it."""
    ahead = sorted((name for name in signs if signs[name] > 0), key=lambda name: -made.arms[name].per_user)
    lifts = [lift for name in signs if (lift := made.arms[name].lift)]
    sized = {name: arm for name, arm in made.arms.items() if arm.share}
    none_yet = "No winner yet" if made.is_running else "No winner"
    if not statistics.fit_shares([arm.users for arm in sized.values()], [arm.share for arm in sized.values()]):
        sizes = ", ".join(f"{name} has {arm.users:,} users for {arm.share:.0%}" for name, arm in sized.items())
        made.warnings.append(
            f"The arms' sizes do not fit their shares: {sizes}. "
            "Check that every arm sends `shown` events at the same places, also for an empty list."
        )
        made.verdict = "No winner can be named, since the arms' sizes do not fit their shares."
    elif ahead:
        made.winner = ahead[0]
        made.verdict = f"The winner is {ahead[0]}. {_compared(made)}"
        if len(ahead) > 1:
            made.verdict += " Several arms beat the control; their order among themselves is not proven."
    elif signs and all(sign < 0 for sign in signs.values()):
        made.winner = made.control
        made.verdict = f"The winner is the control, {made.control}. {_compared(made)}"
    elif not signs:
        made.verdict = f"{none_yet}: there is no arm to compare with the control, {made.control}."
    elif any(1 + lift.high < _TELLING_WIDTH * (1 + lift.low) for lift in lifts):
        made.verdict = f"{none_yet}. {_compared(made)}"
    else:
        users = sum(arm.users for arm in made.arms.values())
        purchases = sum(arm.purchases for arm in made.arms.values())
        made.verdict = (
            f"{none_yet}: there is too little data to compare any arm with the control, {made.control} "
            f"(users: {users:,}; purchases: {purchases:,})."
        )


def _compared(made: Outcome) -> str:
    control = made.arms[made.control or ""]
    each = (f"{name} has {_standing(arm, control)}" for name, arm in made.arms.items() if name != made.control)
    return f"In {made.measure} per user against the control, {made.control}, {'; '.join(each)}."


def _standing(arm: Arm, control: Arm) -> str:
    return spelled(arm.lift) if arm.lift else f"{arm.per_user:,.2f} to its {control.per_user:,.2f}"


def spelled(lift: Lift) -> str:
    high = f"{lift.high:+.1%}" if lift.high < 10 else "over +1,000%"
    return f"{lift.estimate:+.1%} (95% interval {lift.low:+.1%} to {high})"
