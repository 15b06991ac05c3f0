"""Commands that copy a state."""

from pathlib import Path
from typing import Annotated

import typer

from tiderec.cli.common import Config, State, overrides, plain, state_folder


def backup(
    target: Annotated[Path, typer.Argument(metavar="TO", help="A new or empty folder.")],
    state: State = None,
    config: Config = None,
) -> None:
    """Copy a state, even while a server or worker is using it."""
    from tiderec.state.backup import back_up

    folder = state_folder(overrides(config, state))
    size = back_up(folder, target)
    print(plain(f"Copied {folder} to {target} and checked it: {size / 2**20:,.1f} MB."))


def restore(
    source: Annotated[Path, typer.Argument(metavar="FROM", help="A folder made by `tiderec backup`.")],
    state: State = None,
    config: Config = None,
) -> None:
    """Make a state folder from a backup. It never overwrites one."""
    from tiderec.state import backup as copies

    folder = state_folder(overrides(config, state))
    size = copies.restore(source, folder)
    print(plain(f"Restored {source} to {folder} and checked it: {size / 2**20:,.1f} MB."))
