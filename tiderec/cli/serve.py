"""The whole live product in one process."""

from typing import Annotated

import typer

from tiderec.cli.common import Config, Models, Sets, State, overrides, state_folder
from tiderec.schema import configuration


def serve(
    state: State = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 8000. 0 takes a free one.")] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Others need TIDEREC_HTTP_TOKEN.")
    ] = None,
    models: Models = None,
    sets: Sets = None,
    config: Config = None,
) -> None:
    """Take events and serve lists over HTTP, with a dashboard. It needs no broker."""
    from tiderec.web.server import Server
    from tiderec.workers.live import Live
    from tiderec.workers.logs import log_as_json

    given = overrides(config, state, models, sets, http={"host": host, "port": port})
    log_as_json()
    live = Live(state_folder(given), given)
    server = Server(live, configuration.build(given))
    print(f"The dashboard is at {server.url}", flush=True)
    server.run_beside(live.run, live.stop)
