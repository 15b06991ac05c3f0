"""`tiderec report`."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tiderec.cli.common import AsJson, Config, State, console, open_to_read, overrides, plain
from tiderec.cli.remote import Token, client
from tiderec.schema import configuration
from tiderec.schema.report import Arm, Group, Period, Report, parse_period

_SLOT_HEADINGS = ["slot", "users", "shown", "clicks", "click rate", "purchases", "revenue"]
_CREDITED = "bought after being shown, which is no proof of cause"


def report(
    state: State = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Ask a server, or any worker.")] = None,
    since: Annotated[str | None, typer.Option("--since", metavar="TIME", help="Count from this time on.")] = None,
    until: Annotated[str | None, typer.Option("--until", metavar="TIME", help="Count only before this time.")] = None,
    token: Token = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Print what was shown, what it earned, and whether an arm of the experiment wins."""
    period = parse_period(since, until)
    made = _ask(url, token, config, period) if url else _read(state, config, period)
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(made) + b"\n")
    else:
        _print(made)


def _ask(url: str, token: str | None, config: Path | None, period: Period) -> Report:
    from tiderec.stream.http import HttpClient

    with client(configuration.build(overrides(config)), None, url, token) as server:
        assert isinstance(server, HttpClient)
        return server.report(period)


def _read(state: Path | None, config: Path | None, period: Period) -> Report:
    with open_to_read(config, state) as durable:
        made = durable.engine.report(period=period)
        if durable.is_workers:
            made.warnings.append(
                "This is one worker's folder, with only its own users. For the whole cluster, give --url of any worker."
            )
        return made


def _print(made: Report) -> None:
    period = "".join(f" {word} {time}" for word, time in (("since", made.since), ("until", made.until)) if time)
    if made.experiment:
        title = f"Experiment {made.experiment}{'' if made.is_running else ' (ended)'}{period}"
        headings = ["arm", "model", "share", "users", "click rate", "purchases", "revenue", "per user"]
        rows = [_arm_row(name + " (control)" * (name == made.control), arm) for name, arm in made.arms.items()]
        _table(f"{title}: all that each arm's users have bought", headings, 2, rows)
        if rows := [[name, *row] for name, arm in made.arms.items() for row in _slot_rows(arm)]:
            _table(f"Its slots: {_CREDITED}", ["arm", *_SLOT_HEADINGS], 2, rows)
    if made.slots:
        _table(f"Everyone's slots{period or ', for all time'}: {_CREDITED}", _SLOT_HEADINGS, 1, _slot_rows(made))
    else:
        print(f"No list was shown{period}." if period else "No `shown` event has arrived yet.")
    if made.items:
        rows = [[one.item, one.title or "", f"{one.purchases:,}", f"{one.revenue:,.2f}"] for one in made.items]
        title = f"Items that have earned most after being shown{period or ', for all time'}"
        _table(title, ["item", "title", "purchases", "revenue"], 2, rows)
    for earlier in made.finished:
        print(plain(f"Earlier experiment {earlier.experiment}: {earlier.verdict}"))
    for warning in made.warnings:
        print("Warning:", plain(warning))
    console().print(plain(made.verdict), style="bold")


def _arm_row(name: str, arm: Arm) -> list[str]:
    rates = f"{arm.users:,}", _percent(arm.click_rate), f"{arm.purchases:,}"
    return [name, arm.model, f"{arm.share:.0%}", *rates, f"{arm.revenue:,.2f}", f"{arm.per_user:,.2f}"]


def _slot_rows(group: Group) -> list[list[str]]:
    return [
        [
            name,
            *_counts(slot.users, slot.shown, slot.clicks),
            _percent(slot.click_rate),
            f"{slot.purchases:,}",
            f"{slot.revenue:,.2f}",
        ]
        for name, slot in group.slots.items()
    ]


def _percent(rate: float | None) -> str:
    return "" if rate is None else f"{rate:.1%}"


def _counts(*counts: int) -> list[str]:
    return [f"{count:,}" for count in counts]


def _table(title: str, headings: Sequence[str], names: int, rows: Iterable[Sequence[str]]) -> None:
    """Prints a table whose first `names` columns hold names, and the rest numbers."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="left" if place < names else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    out = console()
    out.print(plain(title), style="bold")
    out.print(table, "")
