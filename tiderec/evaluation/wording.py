"""An evaluation in words and tables, which the terminal and the report both show."""

from typing import NamedTuple

from tiderec.evaluation.metrics import ERRORS
from tiderec.evaluation.results import Evaluation, Figures, Row, merit

LABELS = {
    "ndcg": "NDCG",
    "weighted_ndcg": "Weighted NDCG",
    "conversion": "Conversion",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "revenue": "Revenue",
    "diversity": "Diversity",
    "coverage": "Coverage",
    "skill": "Skill",
    "log_loss": "Log loss",
    "brier": "Brier",
    "top_said": "Top 1% said",
    "top_bought": "Top 1% bought",
} | {name: name.upper() for name in ERRORS}


class Table(NamedTuple):
    title: str
    headings: list[str]
    lines: list[tuple[str, list[str]]]  # a name and its cells
    best: list[str]  # the best cell of each column, unless all are equal


def label(measure: str) -> str:
    name, at, k = measure.partition("@")
    return LABELS[name] + at + k


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}" if abs(value) < 100 else f"{value:,.1f}"


def method(result: Evaluation) -> str:
    held = f"{(1 - result.train_share) * 100:.3g}%"
    noun = result.noun
    whose = "each user's" if result.ks else "all"
    how = {
        "stream": f"Test-then-train in time order, asking just before visits in the last {held} of the {noun}",
        "cart": f"Test-then-train, with half of a basket in the cart and the rest wanted, in the last {held} of {noun}",
        "together": f"Test-then-train, given one item of a basket and wanting the rest, in the last {held} of {noun}",
        "next": f"Test-then-train, asking for a user's next view, cart or purchase, in the last {held} of those",
        "last": f"The last {held} of each user's {noun} are hidden, so training sees other users' later {noun}",
        "random": f"A random {held} of {whose} {noun} are hidden"
        + ("" if result.timed else ", since the log has no times"),
    }[result.protocol]
    if result.days:
        how = (
            f"In time order, asking at dates in the last {held} of the {noun} whether each item that a user has bought "
            f"is bought again within {result.days:g} days"
        )
    return (
        f"{how}. {result.acts:,} {noun}; {result.questions:,} questions to {result.users:,} users; seed {result.seed}."
    )


def change(result: Evaluation, row: Row) -> str:
    """The headline against that of the row that is compared with, and the paired interval."""
    if ratio := row.ratios.get(result.headline):
        return f"{ratio.value - 1:+.1%} ({ratio.low - 1:+.1%} to {ratio.high - 1:+.1%})"
    if gap := row.differences.get(result.headline):
        return f"{gap.value:+.4f} ({gap.low:+.4f} to {gap.high:+.4f})"
    return ""


def standing(result: Evaluation, row: Row) -> str:
    """Returns `better` or `worse` if the row's whole interval is so, and otherwise `level`."""
    difference = row.differences.get(result.headline)
    if difference is None or difference.low <= 0 <= difference.high:
        return "level"
    return "better" if merit(result.headline, difference.low) > 0 else "worse"


def verdict(result: Evaluation) -> tuple[str, str]:
    """The winner and its rival, and the figures that say so. If the row compared with wins, its rival is a model."""
    winner = result.rows[0]
    name = result.headline
    figures = f"{label(name)} {figure(winner.metrics[name])}"
    if len(result.rows) == 1:
        return winner.name, figures
    rival = min(result.rows[1:], key=lambda row: (row.name != result.against, row.baseline))
    compared = rival if winner.name == result.against else winner
    verb = "cannot be told from" if standing(result, compared) == "level" else "beats"
    figures += f" against {figure(rival.metrics[name])}, a change of {change(result, compared)} for {compared.name}"
    return f"{winner.name} {verb} {rival.name}", figures


def shown_measures(result: Evaluation) -> list[str]:
    names = [name + result.at_k for name in LABELS]
    if result.feed == "ratings":
        names = ["rmse", "mae"]
    return sorted((name for name in names if name in result.rows[0].metrics), key=lambda name: name != result.headline)


def main_table(result: Evaluation) -> Table:
    columns = {
        label(name).partition("@")[0]: (name, [row.metrics for row in result.rows]) for name in shown_measures(result)
    }
    return _table(f"At K = {result.at_k[1:]}" if result.ks else "Chances" if result.days else "Errors", result, columns)


def breakdown_tables(result: Evaluation) -> list[Table]:
    def parts(by: str, part: str) -> list[Figures]:
        return [row.breakdowns[by][part] for row in result.rows]

    tables = []
    if "items" in result.breakdowns:
        columns = {
            f"{LABELS[name]}\n{part}": (name + result.at_k, parts("items", part))
            for part in result.breakdowns["items"]
            for name in ("ndcg", "conversion", "recall")
        }
        tables.append(
            _table(f"Items bought before, and items new to the user, at K = {result.at_k[1:]}", result, columns)
        )
    for name in (["rmse", "mae"] if result.feed == "ratings" else [result.headline]) * (
        "activity" in result.breakdowns
    ):
        counts = result.breakdowns["activity"]
        columns = {f"{part}\nn={count:,}": (name, parts("activity", part)) for part, count in counts.items()}
        tables.append(_table(f"{label(name)} by the number of {result.noun} known of the user", result, columns))
    return tables


def calibration_table(result: Evaluation) -> Table:
    """Returns the calibration of the best row that is no baseline, if there is one."""
    row = min(result.rows, key=lambda row: row.baseline)
    lines = [(f"{band.pairs:,} pairs", [figure(band.said), figure(band.bought)]) for band in reversed(row.calibration)]
    return Table(f"Calibration of {row.name}, from the likeliest down", ["Said", "Bought"], lines, ["", ""])


def sweep_table(result: Evaluation) -> Table:
    assert result.sweep
    tried = sorted(result.sweep.tried.items(), key=lambda pair: -merit(result.headline, pair[1]))
    title = f"Sweep, on {result.sweep.questions:,} questions before the test"
    return Table(title, [label(result.headline)], [(name, [figure(v)]) for name, v in tried], [figure(tried[0][1])])


def _table(title: str, result: Evaluation, columns: dict[str, tuple[str, list[Figures]]]) -> Table:
    """Makes a table. Each column is a measure, and the figures of each row among which to find it."""
    cells = [[figure(figures.get(name)) for figures in rows] for name, rows in columns.values()]
    best = [
        figure(max((figures[name] for figures in rows if name in figures), key=lambda v: merit(name, v), default=None))
        for name, rows in columns.values()
    ]
    ranked = [
        len(set(column)) > 1 and name != "top_said" for column, (name, _) in zip(cells, columns.values(), strict=True)
    ]
    best = [cell if is_ranked else "" for cell, is_ranked in zip(best, ranked, strict=True)]
    return Table(
        title, list(columns), [(row.name, list(line)) for row, *line in zip(result.rows, *cells, strict=True)], best
    )
