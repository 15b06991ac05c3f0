"""Options that several commands share, and printing that treats users' text as text."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiderec.errors import SettingsError
from tiderec.schema import configuration
from tiderec.schema.feeds import DUE, FEEDS, family_of

if TYPE_CHECKING:
    from rich.console import Console

    from tiderec.schema.lists import Recommendations
    from tiderec.workers.durable import DurableEngine

State = Annotated[Path | None, typer.Option(metavar="DIR", help="The state folder. Default: tiderec-state.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", envvar="TIDEREC_CONFIG", help="Settings, in TOML.")]
Models = Annotated[list[str] | None, typer.Option("--model", metavar="FEED=NAME", help="The model for a feed.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any setting, by its dotted name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Feed = Annotated[str | None, typer.Option(metavar="F", help=f"One of {', '.join(FEEDS)}.")]


def pairs(option: str, values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        if "=" not in value:
            raise SettingsError(f"{option} takes NAME=VALUE, not {value!r}")
    return dict(value.split("=", 1) for value in values or ())


def overrides(
    config: Path | None,
    state: Path | None = None,
    models: list[str] | None = None,
    sets: list[str] | None = None,
    **sections: Any,
) -> configuration.Overrides:
    """What the config file, the environment and the flags say."""
    flags: dict[str, Any] = pairs("--set", sets)
    for feed, name in pairs("--model", models).items():
        if feed not in FEEDS:
            raise SettingsError(f"there is no feed {feed!r}; choose from {', '.join(FEEDS)}")
        if feed == DUE:
            raise SettingsError("due has one model of its own, so there is none to choose")
        if flags.setdefault(f"models.{family_of(feed)}", name) != name:
            raise SettingsError(f"{feed} is given two models; products, buy-again and discover share one")
    return configuration.gather(config, flags | sections | ({"state": str(state)} if state else {}))


def state_folder(given: configuration.Overrides) -> Path:
    return Path(configuration.build(given).state)


def open_to_read(config: Path | None, state: Path | None) -> "DurableEngine":
    from tiderec.workers.durable import DurableEngine

    given = overrides(config, state)
    return DurableEngine(state_folder(given), given, read_only=True)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain(text: object) -> str:
    """Makes control characters visible, so that an id cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def complain(message: str) -> None:
    print("error:", "\n".join(map(plain, message.splitlines())), file=sys.stderr)


def show_notices() -> None:
    logger = logging.getLogger("tiderec")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())


def print_list(one: "Recommendations") -> None:
    from rich import box
    from rich.table import Table

    titled = any(entry.title for entry in one.items)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("#", "id", *(["title"] if titled else []), "score", "reason"):
        table.add_column(heading, justify="right" if heading in ("#", "score") else "left", overflow="fold")
    for place, entry in enumerate(one.items, 1):
        title = [plain(entry.title or "")] if titled else []
        table.add_row(str(place), plain(entry.id), *title, f"{entry.score:.3f}", plain(entry.reason))
    out = console()
    made_by = f"{one.model}, arm {one.arm}" if one.arm else one.model
    out.print(f"{one.feed} for {plain(one.user or 'a stranger')} at {one.time} ({made_by})", style="bold")
    out.print(table if one.items else "Nothing to recommend.")
    out.print()
