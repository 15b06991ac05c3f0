"""From totals to a report, with its verdict in plain words."""

from typing import Any

from tiderec.experiments import statistics
from tiderec.experiments.record import MONEY_UNITS
from tiderec.experiments.statistics import Sample
from tiderec.experiments.totals import GroupSums, Totals
from tiderec.experiments.trial import Trial
from tiderec.schema.report import Arm, Lift, Report, Slot


def make_report(totals: Totals, trial: Trial | None) -> Report:
    everyone = totals.group(0)
    made = Report(**_figures(everyone), method=statistics.METHOD)
    groups = {name: totals.group(trial.number, name) for name in trial.shares} if trial else {"": everyone}
    figures = {name: _figures(sums) for name, sums in groups.items()}
    purchases, unpriced = (
        sum(one["purchases"] for one in figures.values()),
        sum(one.unpriced for one in groups.values()),
    )
    if purchases and not any(one["revenue"] for one in figures.values()):
        made.measure = "purchases"
    elif unpriced:
        made.warnings.append(f"{unpriced:,} of {purchases:,} purchases have no price, and add nothing to revenue.")
    if trial is None:
        made.verdict = "There is no experiment, so nothing here shows what the recommendations caused."
        return made

    made.experiment, made.is_running = trial.name, trial.is_running
    control, alpha = None, statistics.ALPHA / max(len(groups) - 1, 1)  # Bonferroni
    for name, sums in groups.items():
        squares = sums.money_squares / MONEY_UNITS**2 if made.measure == "revenue" else sums.purchase_squares
        sample = Sample(sums.users, figures[name][made.measure], squares)
        arm = made.arms[name] = Arm(**figures[name], share=trial.shares[name], model=trial.models[name])
        arm.per_user = sample.mean if sums.users else 0.0
        arm.lift = None if control is None else statistics.lift(control, sample, alpha)
        control = control or sample
    _judge(made)
    return made


def _figures(sums: GroupSums) -> dict[str, Any]:
    slots, credited = sums.slots.values(), sums.credited
    return {
        "users": sums.users,
        "shown": sum(slot.shown for slot in slots),
        "clicks": sum(slot.clicks for slot in slots),
        "purchases": sum(slot.purchases for slot in slots),
        "revenue": sum(slot.money for slot in slots) / MONEY_UNITS,
        "credited_purchases": sum(slot.purchases for slot in credited.values()),
        "credited_revenue": sum(slot.money for slot in credited.values()) / MONEY_UNITS,
        "slots": {
            name: Slot(slot.users, slot.shown, slot.clicks, slot.purchases, slot.money / MONEY_UNITS)
            for name, slot in credited.items()
        },
    }


def _judge(made: Report) -> None:
    control, *others = made.arms
    lifts = {name: lift for name in others if (lift := made.arms[name].lift)}
    ahead = sorted((name for name in lifts if lifts[name].low > 0), key=lambda name: -lifts[name].estimate)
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
        made.verdict = f"The winner is {ahead[0]}. " + _compared(made, lifts)
        if len(ahead) > 1:
            made.verdict += " Several arms beat the control; their order among themselves is not proven."
    elif others and all(name in lifts and lifts[name].high < 0 for name in others):
        made.winner = control
        made.verdict = f"The winner is the control, {control}. " + _compared(made, lifts)
    elif lifts:
        made.verdict = f"{none_yet}. " + _compared(made, lifts)
    else:
        made.verdict = f"{none_yet}: the control and another arm must both have users who have bought something."


def _compared(made: Report, lifts: dict[str, Lift]) -> str:
    each = (f"{name} has {spelled(lift)}" for name, lift in lifts.items())
    return f"In {made.measure} per user against {next(iter(made.arms))}, {'; '.join(each)}."


def spelled(lift: Lift) -> str:
    high = f"{lift.high:+.1%}" if lift.high < 10 else "over +1,000%"
    return f"{lift.estimate:+.1%} (95% interval {lift.low:+.1%} to {high})"
