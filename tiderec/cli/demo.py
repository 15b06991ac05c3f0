"""`tiderec demo`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiderec.cli.common import console, print_list
from tiderec.cli.replay import replay
from tiderec.schema.events import DAY_MS

if TYPE_CHECKING:
    from tiderec.engine import Engine

_DAYS_LATER = (1, 8, 22)
_SHOWN = 5
_HOUSEHOLDS_TRIED = 300


def demo(
    state: Annotated[Path, typer.Option(metavar="DIR", help="Where to keep the state.")] = Path("tiderec-demo"),
    days: Annotated[int | None, typer.Option(min=30, help="Replay only this many days.")] = None,
) -> None:
    """Replay a year of real grocery shopping, and watch one household's list change with time."""
    from tiderec.cli.demo_logs import write_logs

    screen = console()
    screen.print("Purchases: The Complete Journey, a year of 2,469 households at a grocer, courtesy of 84.51°.")
    screen.print("Dates: those of 2017, moved forward by whole weeks to end now, so that live events can follow.")
    screen.print("Follows: generated, since those households have no real ones.\n")
    logs = state.with_name(f"{state.name}-logs-{days or 365}")
    replay(write_logs(logs, days, keeps=state.exists()), state)  # moved again, they would count a second time

    from tiderec.workers.durable import DurableEngine

    with DurableEngine(state, read_only=True) as durable:
        engine = durable.engine
        now = durable.engine.clock or 0
        household = _most_changeable(engine, now)
        screen.print(f"\nHousehold {household} buys nothing more, and its list moves on as things come due.\n")
        for later in _DAYS_LATER:
            print_list(engine.recommend(household, "products", _SHOWN, now + later * DAY_MS))
        screen.print("Whom it might follow, in the generated graph:\n")
        print_list(engine.recommend(household, "follows", _SHOWN))
    screen.print(
        f"Explore it in the dashboard:\n\n  {_program()} serve --state {shlex.quote(str(state))}", soft_wrap=True
    )


def _most_changeable(engine: "Engine", now: int) -> str:
    """A household for which many different things come due."""

    def coming_due(user: str) -> int:
        lists = [engine.recommend(user, "products", _SHOWN, now + later * DAY_MS) for later in _DAYS_LATER]
        return len({entry.title for one in lists for entry in one.items if entry.reason.startswith("due")})

    return max(list(engine.users("products"))[:_HOUSEHOLDS_TRIED], key=coming_due)


def _program() -> str:
    """Returns this program's name as the user started it, since `make demo` does not put it on the PATH."""
    found = shutil.which("tiderec")
    started = Path(sys.argv[0])
    if started.name == "__main__.py":
        return "python -m tiderec"
    return "tiderec" if found and started.resolve() == Path(found).resolve() else shlex.quote(str(started))
