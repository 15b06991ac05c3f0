"""`tiderec export`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from tiderec.cli.common import Config, State, open_to_read, plain
from tiderec.schema import configuration
from tiderec.wording import counted

_ONE_SHARE = (
    "Warning: this is one worker's folder. It has the whole graph, catalogue and ratings, but only its own shoppers. "
    "To export everyone, stop the other workers, wait until this one is ready again, and export then."
)


def export(
    target: Annotated[Path, typer.Argument(metavar="FILE.parquet", help="Where to write.")],
    state: State = None,
    config: Config = None,
) -> None:
    """Write all that a state holds as a log that `replay` takes, even while it is in use."""
    from tiderec.workers.export import check_target, write

    with open_to_read(config, state) as durable:
        check_target(target, Path(durable.settings.state))
        exported = write(durable.engine.export(), target)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in exported.events.most_common())
    print(plain(f"Wrote {counted(exported.events.total(), 'event')} to {target}{kinds and ': '}{kinds}."))
    for text, amount in exported.notes.items():
        if amount:
            print(text.format(f"{amount:,}"))
    if flags := configuration.as_flags(durable.settings):
        print(
            plain(f"To learn it with the same settings: tiderec replay {shlex.quote(str(target))} --state NEW{flags}")
        )
    if durable.is_workers:
        print(_ONE_SHARE, file=sys.stderr)
