"""`tiderec evaluate` from end to end, and its report in a browser."""

import json
import shutil
import sys
import tomllib
from typing import NamedTuple

import pytest

from tests.evaluation.trials import opinions, trial_of
from tests.worlds import command, two_circles, two_tastes
from tiderec import cli
from tiderec.evaluation import results, wording
from tiderec.evaluation.report import page
from tiderec.evaluation.specs import line_up
from tiderec.schema import configuration
from tiderec.schema.feeds import FEEDS

NASTY = '<img src=x onerror="document.title=1"> & [bold]</style>'
WORLDS = {"follows": two_circles(), "ratings": opinions(), "sites": opinions("visit")}


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, on these events as log.jsonl."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "show_notices", lambda: None)

    def run(events, *options):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        monkeypatch.setattr(sys, "argv", ["tiderec", "evaluate", "log.jsonl", *options])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Done(stop.value.code, *capsys.readouterr())

    return run


@pytest.mark.parametrize("timed", [True, False], ids=["timed", "untimed"])
@pytest.mark.parametrize("feed", [feed for feed in FEEDS if feed != "due"])
def test_every_feed_with_its_default_rows(evaluate, tmp_path, feed, timed):
    events = [{k: v for k, v in event.items() if timed or k != "time"} for event in WORLDS.get(feed, two_tastes())]
    done = evaluate(events, "--feed", feed, "--sample", "40", "--json", "--report", "report.html")
    result = json.loads(done.out)
    assert (done.status, result["feed"], result["protocol"]) == (0, feed, "stream" if timed else "random")
    assert {row["baseline"] for row in result["rows"]} == {True, False}
    for row in result["rows"]:
        low, high = row["intervals"][result["headline"]]
        assert 0 <= low <= row["metrics"][result["headline"]] <= high
        assert bool(row["differences"]) == (row["name"] != result["against"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.jsonl", "report.html"]


def test_the_tables_and_the_verdict(evaluate):
    done = evaluate(
        [*two_tastes(users=80, baskets=12), {"type": "purchase", "user": "u1", "time": 5}],
        "--model",
        "top-pop",
        "-k",
        "5",
    )
    for text in ("At K = 5", "Conversion", "Diversity", "Coverage", "bought before", "by the number of purchases"):
        assert text in done.out
    assert done.out.splitlines()[-1].startswith("personal-frequency beats top-pop: NDCG@5 0.")
    assert "Left out 1 row, first at log.jsonl line 1921: the purchase has no item" in done.err


def test_a_run_repeats_and_its_seed_matters(evaluate):
    def figures(*options):
        done = evaluate(two_circles(), "--model", "fof", "--protocol", "random", "--json", *options)
        return [row | {"seconds": 0} for row in json.loads(done.out)["rows"]]

    assert figures("--seed", "1") == figures("--set", "seed=1") != figures("--seed", "2")


def test_any_row_can_be_the_one_compared_with(evaluate):
    options = ("--model", "fof", "--model", "top-pop,factors=3", "--against", "top-pop", "--json")
    rows = {row["name"]: row for row in json.loads(evaluate(two_circles(), *options).out)["rows"]}
    ratio = rows["fof"]["metrics"]["ndcg@10"] / rows["top-pop"]["metrics"]["ndcg@10"]
    assert 1 < rows["fof"]["ratios"]["ndcg@10"]["low"] < ratio < rows["fof"]["ratios"]["ndcg@10"]["high"]
    assert rows["top-pop,factors=3"]["differences"]["ndcg@10"] == {"value": 0, "low": 0, "high": 0}


def test_a_sweep_writes_the_best_settings_as_a_config_file(evaluate, tmp_path):
    """One factor cannot tell two circles apart."""
    options = ("--model", "if-mf", "--sweep", "factors=1,2", "--protocol", "random", "--set", "refit.growth=2")
    result = json.loads(evaluate(two_circles(), *options, "--json", "--report", "report.html").out)
    assert list(result["sweep"]["tried"]) == ["if-mf,factors=1", "if-mf,factors=2"]
    assert result["sweep"]["best"] == "if-mf,factors=2" in [row["name"] for row in result["rows"]]
    written = tmp_path / "tiderec-best.toml"
    assert tomllib.loads(written.read_text()) == {
        "follows": {"factors": 2},
        "models": {"follows": "if-mf"},
        "refit": {"growth": 2},
    }
    assert configuration.build(configuration.gather(written)).follows.factors == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--feed", "news"], "there is no feed 'news'"),
        (["--feed", "follows"], "takes follow events"),
        (["--train-share", "0.999"], "too short to evaluate"),
        (["--train-share", "0.01", "--sweep", "groups"], "too short to sweep on"),
        (["--report", "log.jsonl"], "would overwrite log.jsonl"),
        (["--report", "missing/report.html"], "cannot write --report"),
        (["--sweep", "lookback"], "needs values"),
        (["--sweep", "factors=0,8"], "purchases.factors"),
        (["--sweep", "groups", "--sweep", "threshold", "--sweep", "window", "--sweep", "factors"], "400 combinations"),
        (["--model", "personal-frequency", "--sweep", "groups"], "is a baseline"),
    ],
)
def test_a_mistake_is_named_before_any_model_runs(evaluate, options, message):
    done = evaluate(two_tastes(), *options)
    assert (done.status, done.out) == (1, "")
    assert message in done.err and "Running" not in done.err


def test_a_log_past_the_limit_is_refused(evaluate, monkeypatch):
    monkeypatch.setattr("tiderec.evaluation.log.MAX_EVENTS", 1000)
    assert "up to 1,000 rows" in evaluate(two_tastes()).err


def test_a_misread_log_is_not_evaluated(evaluate):
    events = [event | {"price": "dear"} if at % 3 else event for at, event in enumerate(two_tastes())]
    assert "most rows were rejected" in evaluate(events).err


def test_lower_errors_are_better():
    trial = trial_of(opinions(each=30), protocol="random")
    result = results.evaluate(trial, line_up("ratings", ["user-mean", "nmf"], {}), {}, against="user-mean")
    assert [row.name for row in result.rows] == ["nmf", "biases", "user-mean"]
    assert wording.verdict(result)[0] == "nmf beats user-mean"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    titles = [command("item", 0, item=f"i{number}", title=f"{NASTY} {number % 20}") for number in range(40)]
    result = results.evaluate(trial_of(titles + two_tastes()), line_up("products", ["c-pimf,groups=2"], {}), {})
    (tmp_path / "report.html").write_text(page(result, [NASTY]), "utf-8")
    with sync_playwright() as playwright:
        browser, backgrounds = playwright.chromium.launch(executable_path=shutil.which("chromium")), set()
        for scheme, width in (("light", 1200), ("light", 700), ("dark", 360)):
            tab, fetched = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}), []
            tab.on("request", lambda request, fetched=fetched: fetched.append(request.url))
            tab.goto((tmp_path / "report.html").as_uri())
            assert len(fetched) == 1 and tab.locator("img, script").count() == 0
            assert NASTY in tab.title() and tab.locator(".chip").first.inner_text().startswith(NASTY)
            assert tab.locator(".groups tbody tr").count() == 2
            assert tab.locator("figure").count() == 16  # eight measures, against K and over time
            assert tab.locator("figure polyline").count() == 32
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            tab.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
            fits = tab.locator(".scroll").evaluate_all("all => all.map(one => one.scrollWidth <= one.clientWidth)")
            assert fits[0] if width == 1200 else all(fits)
            assert tab.locator(".chip").first.bounding_box()["width"] > 200
            assert tab.locator("details td").count() == tab.locator("figure circle").count()
            backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
        heading = "cell => getComputedStyle(cell, '::before').content"
        assert tab.locator(".groups td").first.evaluate(heading) == '"Members"'
        tab.set_viewport_size({"width": 870, "height": 800})
        wide = tab.locator(".scroll").nth(1)
        assert wide.evaluate("table => { table.scrollLeft = 999; return table.scrollLeft; }") > 0
        assert wide.locator("tbody th").first.bounding_box()["x"] == wide.bounding_box()["x"]
    assert len(backgrounds) == 2
