"""An evaluation as one HTML page that loads nothing and runs nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from importlib.resources import files
from itertools import starmap
from typing import NamedTuple

from tiderec.evaluation import wording
from tiderec.evaluation.charts import Series, calibration, gauge, lines
from tiderec.evaluation.markup import Content, Markup, joined, tag
from tiderec.evaluation.results import Evaluation, Row

_COLOURS = 10  # in the style sheet
_MEANINGS = {
    "weighted_ndcg": "The same as NDCG, but a hit is worth less the more its item sells anyway.",
    "ndcg": "Hits, worth more near the top of the list. A perfect list has 1.",
    "conversion": "The share of lists with at least one hit.",
    "precision": "Hits, divided by K.",
    "recall": "The share of what the user went on to choose that was listed.",
    "f1": "The harmonic mean of precision and recall.",
    "revenue": "What was paid for a list's hits, less refunds. It is foreseen, and not caused.",
    "diversity": "The share of a user's next list that was not in this one.",
    "coverage": "The share of the catalogue that was in some list.",
    "skill": "The share of log loss that is saved, against always giving the true overall rate.",
    "log_loss": "Minus the log of the chance that was given to what happened. Lower is better.",
    "brier": "The mean squared error of the chances. Lower is better.",
    "top_said": "The mean chance of the likeliest hundredth of the pairs.",
    "top_bought": "The share of those that was bought.",
    "rmse": "The root of the mean squared error. Lower is better.",
    "mae": "The mean absolute error. Lower is better.",
    "nmae": "MAE, divided by the mean true value.",
    "nrmse": "RMSE, divided by the mean true value.",
}


def page(result: Evaluation, sources: Sequence[str]) -> str:
    subject = f"{result.feed} on {', '.join(sources)}"
    (verdict, figures) = wording.verdict(result)
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("title", f"tiderec: {subject}"),
        tag("style", Markup(files(__package__).joinpath("report.css").read_text("utf-8"))),
    ]
    header = tag(
        "header",
        tag("p", tag("b", "tiderec"), f" evaluation of {subject}", class_="eyebrow"),
        tag("h1", verdict),
        tag("p", figures, class_="lead"),
        tag("p", wording.method(result), class_="note"),
    )
    body = tag("body", header, tag("main", _sections(result)))
    return "<!doctype html>\n" + tag("html", tag("head", head), body, lang="en") + "\n"


def _sections(result: Evaluation) -> Iterator[Markup]:
    note = (
        f"Changes are against {result.against}. Intervals hold 95% of bootstrap samples of users, paired across rows."
    )
    yield _section(wording.label(result.headline), _standings(result), note=note)
    yield _table(wording.main_table(result), result, _glossary(result))
    if result.days:
        note = "Across, the chance that was said; up, the share that was bought. True chances lie on the diagonal."
        yield _section("Calibration", _calibration(result), note=note)
    if len(result.ks) > 1:
        yield _section("By the length of the list, K", _legend(result), _against_k(result))
    if "time" in result.breakdowns:
        note = "Each point is an equal share of the questions, at the time (UTC) when it begins."
        yield _section("Over time", _legend(result), _over_time(result), note=note)
    yield from (_table(table, result) for table in wording.breakdown_tables(result))
    if result.sweep:
        yield _table(wording.sweep_table(result), result, tag("pre", result.sweep.config))
    yield from (_groups(result, row) for row in result.rows if row.groups)


def _section(title: str, *content: Content, note: str = "") -> Markup:
    return tag("section", tag("h2", title), tag("p", note, class_="note") if note else "", content)


def _style(result: Evaluation, row: Row) -> str:
    return f"c{result.rows.index(row) % _COLOURS}" + (" baseline" if row.baseline else "")


def _named(result: Evaluation, name: str) -> Markup:
    keys = [tag("i", class_=f"key {_style(result, row)}") for row in result.rows if row.name == name]
    return joined([keys, name])


def _legend(result: Evaluation) -> Markup:
    return tag("ul", (tag("li", _named(result, row.name)) for row in result.rows), class_="legend")


class _Cell(NamedTuple):
    content: Content
    style: str | None = None


def _grid(headings: Sequence[str], rows: Iterable[tuple[Content, Iterable[_Cell]]], kind: str = "stacked") -> Markup:
    """A table of labelled rows. Each cell also holds its heading, for a screen that is too narrow for columns."""

    def line(label: Content, cells: Iterable[_Cell]) -> Markup:
        headed = zip(headings[1:], cells, strict=True)
        figures = (tag("td", cell.content, class_=cell.style, data_heading=heading) for heading, cell in headed)
        return tag("tr", tag("th", tag("span", label), scope="row"), figures)

    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    table = tag("table", head, tag("tbody", starmap(line, rows)), class_=kind)
    return tag("div", table, class_="scroll")


def _standings(result: Evaluation) -> Markup:
    name = result.headline
    most = max(max(row.metrics[name], *row.intervals.get(name, (0,))) for row in result.rows)
    rows = (
        (
            [_named(result, row.name), tag("small", "baseline") if row.baseline else ""],
            [
                _Cell(gauge(row.metrics[name], row.intervals.get(name), most, _style(result, row))),
                _Cell(wording.figure(row.metrics[name])),
                _Cell(_change(result, row), wording.standing(result, row)),
                _Cell(f"{row.seconds:,.1f}", "level"),
            ],
        )
        for row in result.rows
    )
    return _grid(["Model", "", wording.label(name), "Change (95% interval)", "CPU seconds"], rows, "league")


def _change(result: Evaluation, row: Row) -> Content:
    """Returns a row's change and its interval apart, so that a narrow screen can put one under the other."""
    change, space, interval = wording.change(result, row).partition(" ")
    return [change or "-", space, tag("span", interval)]


def _table(table: wording.Table, result: Evaluation, *more: Content) -> Markup:
    rows = (
        (
            _named(result, name),
            [_Cell(cell, "best" if cell == best else None) for cell, best in zip(cells, table.best, strict=True)],
        )
        for name, cells in table.lines
    )
    return _section(table.title, _grid(["Model", *table.headings], rows), more)


def _glossary(result: Evaluation) -> Markup:
    names = [name.partition("@")[0] for name in wording.shown_measures(result)]
    return tag("dl", (tag("div", tag("dt", wording.label(name)), tag("dd", _MEANINGS[name])) for name in names))


def _calibration(result: Evaluation) -> Markup:
    lowest = min(band.said for row in result.rows for band in row.calibration)
    least = 0.001 if lowest < 0.01 else 0.01
    plots = (calibration(row.name, _style(result, row), row.calibration, least) for row in result.rows)
    return tag("div", plots, class_="plots")


def _against_k(result: Evaluation) -> Markup:
    names = [name.partition("@")[0] for name in wording.shown_measures(result)]
    values = {name: [[row.metrics[f"{name}@{k}"] for k in result.ks] for row in result.rows] for name in names}
    return _plots(result, [str(k) for k in result.ks], values)


def _over_time(result: Evaluation) -> Markup:
    begins = [datetime.fromisoformat(text) for text in result.breakdowns["time"]]
    days = (begins[-1] - begins[0]) / timedelta(days=1)
    pattern = (
        "%b %Y" if days > 330 else "%d %b" if len({begin.date() for begin in begins}) == len(begins) else "%d %b %H:%M"
    )
    periods = [list(row.breakdowns["time"].values()) for row in result.rows]
    values = {
        name: [[figures.get(name) for figures in parts] for parts in periods] for name in wording.shown_measures(result)
    }
    return _plots(result, [f"{begin:{pattern}}" for begin in begins], values)


def _plots(result: Evaluation, labels: list[str], values: Mapping[str, Sequence[Sequence[float | None]]]) -> Markup:
    """A plot of each measure, with a line for each row, and then the same figures as tables that unfold."""
    plots = []
    tables = []
    for name, by_row in values.items():
        series = [Series(row.name, _style(result, row), line) for row, line in zip(result.rows, by_row, strict=True)]
        plots.append(lines(wording.label(name), labels, series, from_zero=bool(result.ks)))
        rows = ((one.name, [_Cell(wording.figure(value)) for value in one.values]) for one in series)
        tables.append([tag("h3", wording.label(name)), _grid(["Model", *labels], rows)])
    return joined([tag("div", plots, class_="plots"), tag("details", tag("summary", "The figures"), tables)])


def _groups(result: Evaluation, row: Row) -> Markup:
    style = _style(result, row)
    most = max(group.members for group in row.groups)
    densest = max(group.density for group in row.groups)
    rows = (
        (
            f"Group {number}",
            [
                _Cell([f"{group.members:,}", gauge(group.members, None, most, style)]),
                _Cell(f"{group.items:,}"),
                _Cell([f"{group.density:.3%}", gauge(group.density, None, densest, style)]),
                _Cell([tag("span", name, class_="chip") for name in group.top] or "Nothing beyond chance"),
            ],
        )
        for number, group in enumerate(row.groups, 1)
    )
    note = "As they stood at the end. Density is the share of pairs of a member and an item that have an event."
    return _section(
        f"Groups of {row.name}",
        _grid(["", "Members", "Items", "Density", "What sets it apart"], rows, "stacked groups"),
        note=note,
    )
