"""The command line. Commands import what they need when they run, so `--help` loads no numeric library."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from tiderec import __version__
from tiderec.cli import (
    audience,
    backup,
    compiling,
    demo,
    evaluate,
    export,
    feed,
    questions,
    replay,
    report,
    serve,
    subscribe,
    topics,
    worker,
)
from tiderec.cli.common import complain, show_notices
from tiderec.compiled.notices import on_long_compilation
from tiderec.errors import TiderecError

app = typer.Typer(
    help="A streaming recommender whose lists change with time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(replay.replay)
app.command()(questions.recommend)
app.command()(audience.audience)
app.command()(questions.inspect)
app.command()(report.report)
app.command()(feed.feed)
app.command()(subscribe.subscribe)
app.command()(evaluate.evaluate)
app.command()(serve.serve)
app.command()(worker.worker)
app.command()(topics.topics)
app.command()(export.export)
app.command()(backup.backup)
app.command()(backup.restore)
app.command("compile")(compiling.compile_kernels)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tiderec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin, and our matrices are small
    gc.set_threshold(50_000)  # or loading Numba sets off many full collections
    atexit.register(gc.freeze)  # collecting Numba's objects on the way out would take a quarter of a second
    if os.getpid() == 1:  # as in a container, where a signal that has no handler is ignored
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    show_notices()
    on_long_compilation.append(compiling.compile_beside)
    try:
        app(prog_name="tiderec")
    except TiderecError as error:
        complain(str(error))
        sys.exit(1)
