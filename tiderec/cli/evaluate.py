"""`tiderec evaluate`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from tiderec.cli import logs
from tiderec.cli.common import AsJson, Config, Feed, Sets, console, overrides, plain
from tiderec.errors import LogError, TiderecError
from tiderec.schema import configuration
from tiderec.schema.events import parse_event
from tiderec.schema.feeds import DUE, TOGETHER
from tiderec.schema.requests import PARAMETERS
from tiderec.schema.settings import Settings
from tiderec.wording import counted

if TYPE_CHECKING:
    from tiderec.evaluation.log import Log
    from tiderec.evaluation.results import Evaluation
    from tiderec.evaluation.wording import Table

_MAX_K = 1000
_MAX_KS = 20
_ROOMY_WIDTH = 100
_PIPE_WIDTH = 200  # a table that goes to a file is not folded to fit a terminal


def _option(name: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, **limits)


def evaluate(
    paths: logs.Logs,
    feed: Feed = None,
    models: Annotated[list[str] | None, _option("--model", "NAME", "A row: NAME or NAME,SETTING=VALUE,...")] = None,
    protocol: Annotated[str | None, _option("--protocol", "P", "stream, cart, together, next, last or random.")] = None,
    train_share: Annotated[float | None, _option("--train-share", "SHARE", "Default: 0.8 or 0.9.")] = None,
    ks: Annotated[list[int] | None, _option("-k", "N", "Default: 1, 3, 5, 10 and 20.", min=1, max=_MAX_K)] = None,
    days: Annotated[str | None, _option("--days", "X", PARAMETERS["days"].help)] = None,
    sample: Annotated[int | None, _option("--sample", "N", "The most questions to ask.", min=20)] = None,
    seed: Annotated[int | None, _option("--seed", "N", "For the split, the sample and the models.")] = None,
    against: Annotated[str | None, _option("--against", "NAME", "Compare with this, not the best baseline.")] = None,
    sweeps: Annotated[list[str] | None, _option("--sweep", "SETTING=A,B", "Tune the first model.")] = None,
    best: Annotated[Path, _option("--best", "FILE", "Where a sweep writes its config.")] = Path("tiderec-best.toml"),
    report: Annotated[Path | None, _option("--report", "FILE.html", "Write a report with plots.")] = None,
    as_json: AsJson = False,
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
    """Compare models and simple baselines on your own logs."""
    flags = logs.input_flags(
        columns,
        types,
        type=kind,
        sql=sql,
        time_format=time_format,
        timezone=timezone,
        encoding=encoding,
        decimal=decimal,
    )
    given = overrides(config, sets=sets, input=flags) | ({} if seed is None else {"seed": seed})
    chosen = configuration.build(given)
    request = parse_event({"type": "request", "user": "anyone", "feed": feed, "days": days}, 0)
    if (feed := request.feed) != DUE and days:
        raise TiderecError("--days is the horizon of --feed due")
    if feed == DUE and sweeps:
        raise TiderecError("due has no settings to sweep")
    if len(ks or ()) > _MAX_KS:
        raise TiderecError(f"-k may be given up to {_MAX_KS} times")
    for option, path in (("--report", report), ("--best", best if sweeps else None)):
        _check_output(option, path, [*paths, *([config] if config else [])])

    from tiderec.evaluation import results
    from tiderec.evaluation.protocols import Plan, make_trial
    from tiderec.evaluation.report import page
    from tiderec.evaluation.specs import ModelSpec, line_up
    from tiderec.evaluation.sweep import sweep, variants

    if feed == TOGETHER:  # it is a row, so that the other models can be asked the same
        feed = "products"
        protocol = protocol or TOGETHER
    log = _read(paths, chosen, feed, protocol)
    family = DUE if feed == DUE else log.family
    specs = line_up(family, models or [], given, against, "next" if log.browses else protocol, log.has_shown)
    tried = variants(specs[0], sweeps, given) if sweeps else []
    trial = make_trial(
        log, Plan(protocol, train_share, sample, tuple(ks or Plan.ks), chosen.seed, request.days or Plan.days)
    )
    with _progress() as on_start:
        swept = None
        if tried:
            winner, swept = sweep(trial, tried, given, on_start)
            _write(best, swept.config, "the best settings")
            specs += [winner] if winner not in specs else []
        bar = ModelSpec.parse(family, against).name if against else None
        result = results.evaluate(trial, specs, given, bar, on_start)
        result.sweep = swept
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        _print(result)
    if report:
        _write(report, page(result, [plain(path.name) for path in paths]), "the report")


def _check_output(option: str, path: Path | None, inputs: list[Path]) -> None:
    """Refuses an output file that cannot be written. It runs before the work, which may take minutes."""
    if path is None:
        return
    if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
        raise TiderecError(f"{option} would overwrite {path}, which this command reads; name another file")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise TiderecError(f"cannot write {option} {path}; name a file in a folder that exists and may be written to")


def _write(path: Path, text: str, what: str) -> None:
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise TiderecError(f"cannot write {what} to {path}: {error.strerror}") from None
    _note(f"Wrote {what} to {path}.")


def _note(line: str) -> None:
    print(plain(line), file=sys.stderr)


def _read(paths: list[Path], chosen: Settings, feed: str | None, protocol: str | None) -> "Log":
    from tiderec.engine.arrivals import as_learned
    from tiderec.evaluation.log import check_size, gather
    from tiderec.stream.logs import Reader
    from tiderec.stream.logs.summary import Summary

    with console(stderr=True).status("Reading"), Reader(map(str, paths), chosen.input) as reader:
        check_size(sum(log.rows for log in reader.logs), sum(log.rows * log.row_bytes for log in reader.logs))
        summary = Summary()
        batches = list(as_learned(summary.distinct(reader.chunks(dates_now=False)), chosen, reader.currency))
    for line in logs.describe(reader) + logs.overlap(summary):
        _note(line)
    for reason, count in summary.bad.most_common():
        row = summary.examples[reason]
        _note(f"Left out {counted(count, 'row')}, first at {row.log} {row.place}: {row.message}")
    if summary.mostly_rejected:
        raise LogError(logs.MOSTLY_REJECTED)
    return gather(batches, feed, chosen.seed, protocol)


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    from rich.text import Text

    screen = console(stderr=True)
    with screen.status("") as status:
        show = (lambda line: status.update(Text(plain(line)))) if screen.is_terminal else _note
        yield lambda name: show(f"Running {name}")


def _print(result: "Evaluation") -> None:
    from tiderec.evaluation import wording

    changes = [
        (row.name, [wording.figure(row.metrics[result.headline]), wording.change(result, row)]) for row in result.rows
    ]
    headings = [wording.label(result.headline), "change (95% interval)"]
    tables = [wording.sweep_table(result)] if result.sweep else []
    tables += [wording.main_table(result), *wording.breakdown_tables(result)]
    tables += [wording.calibration_table(result)] if result.days else []
    tables.append(wording.Table(f"Against {result.against}", headings, changes, [changes[0][1][0], ""]))
    out = console()
    if not out.is_terminal:
        out.width = _PIPE_WIDTH
    out.print(f"\n{result.feed}: {wording.method(result)}\n")
    for table in tables:
        out.print(plain(table.title), style="bold")
        out.print(_drawn(table, roomy=out.width >= _ROOMY_WIDTH), "")
    out.print(plain("{}: {}.".format(*wording.verdict(result))), style="bold")


def _drawn(table: "Table", roomy: bool) -> Any:
    import rich.box
    import rich.table
    from rich.text import Text

    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, int(roomy), 0, 0))
    drawn.add_column(overflow="fold")
    for heading in table.headings:
        drawn.add_column(heading, justify="right", no_wrap=True)
    for name, cells in table.lines:
        styled = (
            Text(cell, "bold green" if cell == best else "") for cell, best in zip(cells, table.best, strict=True)
        )
        drawn.add_row(Text(plain(name)), *styled)
    return drawn
