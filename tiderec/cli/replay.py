"""`tiderec replay`."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiderec.cli import logs
from tiderec.cli.common import Config, Models, Sets, State, complain, console, overrides, plain
from tiderec.errors import LogError
from tiderec.schema import configuration
from tiderec.schema.settings import Input
from tiderec.wording import counted
from tiderec.workers.allocator import release_large_blocks

if TYPE_CHECKING:
    from tiderec.engine import Engine
    from tiderec.stream.logs import Reader
    from tiderec.stream.logs.summary import Summary

MOSTLY_REJECTED = 3  # the exit status
_LOG_SECONDS = 10  # between lines of progress, where there is no terminal


def replay(
    paths: logs.Logs,
    state: State = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Answers to requests, as JSON Lines.")] = None,
    publish: Annotated[bool, typer.Option("--publish", help="Also the lists that a worker would publish.")] = False,
    rejected: Annotated[Path | None, typer.Option(metavar="FILE", help="The rows set aside, in full.")] = None,
    as_new: Annotated[
        bool, typer.Option("--as-new", help="Take every row, known or not, of a log that is refused.")
    ] = False,
    whole_catalogue: logs.WholeCatalogue = False,
    models: Models = None,
    config: Config = None,
    sets: Sets = None,
    kind: logs.Type = None,
    columns: logs.Columns = None,
    types: logs.Map = None,
    sql: logs.Sql = None,
    time_format: logs.TimeFormat = None,
    timezone: logs.Timezone = None,
    encoding: logs.Encoding = None,
    decimal: logs.Decimal = None,
) -> None:
    """Learn from logs. Run it again to resume, or to take rows that have been added."""
    began = time.monotonic()
    flags = logs.input_flags(
        columns,
        types,
        whole_catalogue,
        type=kind,
        sql=sql,
        time_format=time_format,
        timezone=timezone,
        encoding=encoding,
        decimal=decimal,
    )
    given = overrides(config, state, models, sets, input=flags)
    chosen = configuration.build(given)
    for option, file in (("--out", out), ("--rejected", rejected)):
        if file and file.is_file() and any(path.exists() and file.samefile(path) for path in paths):
            raise LogError(f"{option} would overwrite the log {file}")
    if out and rejected and out.resolve() == rejected.resolve():
        raise LogError("--out and --rejected name the same file")

    release_large_blocks()
    reader = _read(paths, chosen.input)

    from tiderec.workers.durable import DurableEngine
    from tiderec.workers.replay import Replay

    places = Path(chosen.state, "rejected.jsonl")
    with reader, DurableEngine(chosen.state, given, publish) as durable:
        job = Replay(durable, reader, as_new, whole_catalogue)
        left_out = durable.engine.arrivals.currencies.left_out()
        report = _reporter(out)
        report(logs.describe(reader))
        with _progress(job.summary.total) as on_step:
            summary = job.run(out, places, on_step, rejected)
        notes = _notes(durable.engine, left_out, whole_catalogue)
    report(_summarise(summary, time.monotonic() - began, chosen.state, out, rejected or places) + notes)
    if summary.mostly_rejected:
        complain(logs.MOSTLY_REJECTED)
        raise typer.Exit(MOSTLY_REJECTED)


def _notes(engine: "Engine", left_out_before: dict[str, int], is_whole: bool) -> list[str]:
    lines = [f"The catalogue now offers {counted(engine.count_offered(), 'item')}, and no others."] if is_whole else []
    for code, total in engine.arrivals.currencies.left_out().items():
        if count := total - left_out_before.get(code, 0):
            lines.append(f"Left out {counted(count, 'price')} in {code}, which has no rate in currency.rates.")
    return lines


def _read(paths: list[Path], options: Input) -> "Reader":
    from tiderec.stream.logs import Reader

    with console(stderr=True).status("Reading"), ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(import_module, "tiderec.workers.replay")  # Numba takes about as long to load as a large log
        return Reader(map(str, paths), options)


def _reporter(out: Path | None) -> Callable[[list[str]], None]:
    """Prints to standard output, unless the lists go there."""
    stream = sys.stderr if str(out) in ("-", "/dev/stdout") else sys.stdout

    def report(lines: list[str]) -> None:
        text = "".join(plain(line) + "\n" for line in lines)
        print(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding), end="", file=stream, flush=True)

    return report


@contextmanager
def _progress(total: int) -> Iterator[Callable[["Summary"], None]]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    screen = console(stderr=True)
    parts = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn(), "left")
    with Progress(*parts, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task("", total=total)
        began = logged = time.monotonic()
        first_step = 0

        def on_step(summary: "Summary") -> None:
            nonlocal began, logged, first_step
            if not first_step:  # it may have compiled the kernels, which says nothing of the rate
                began = time.monotonic()
                logged = time.monotonic()
                first_step = summary.done
                return
            rate = max(summary.done - first_step, 1) / max(time.monotonic() - began, 1e-3)
            text = f"{summary.done:,} of {total:,} rows, {rate:,.0f} a second"
            bar.update(task, completed=summary.done, description=text)
            if bar.disable and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                print(f"{text}, {(total - summary.done) / rate:,.0f} s left", file=sys.stderr)

        yield on_step


def _summarise(summary: "Summary", seconds: float, state: str, out: Path | None, rejects: Path) -> list[str]:
    from tiderec.stream.logs.summary import GUEST

    events = summary.events.total()
    if events or summary.bad:
        lines = [
            f"Replayed {counted(events, 'event')} into {state} in {seconds:.1f} s ({events / seconds:,.0f} a second)."
        ]
    else:
        lines = [f"No new rows for {state}."]
    lines += [f"  {count:>11,} {kind}" for kind, count in summary.events.most_common()]
    if summary.taken_before:
        lines.append(f"{counted(summary.taken_before, 'row')} had been taken before.")
    lines += logs.overlap(summary)
    if summary.repeated:
        lines.append(f"{counted(summary.repeated, 'event')} repeated an earlier event's id, and counted once.")
        lines.append("If those ids do not name events, replay into a new state with --column id=")
    if summary.bad[GUEST]:
        lines.append(f"Skipped {counted(summary.bad[GUEST], 'row')} of guests, with no user id.")
    if rejected := summary.bad.total() - summary.bad[GUEST]:
        lines.append(f"Rejected {counted(rejected, 'row')}:")
        for reason, count in summary.bad.most_common():
            if reason != GUEST:
                row = summary.examples[reason]
                lines.append(f"  {count:>11,} {reason}, first at {row.log} {row.place}: {row.message}")
    if summary.bad:
        lines.append(f"The place and reason of each are in {rejects}.")
    if summary.lists:
        lines.append(
            f"Wrote {counted(summary.lists, 'list')} to {out}." if out else "Give --out FILE to keep the lists made."
        )
    return lines
