"""The manual is true: its examples run, and what it names exists."""

import ast
import doctest
import gzip
import json
import re
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import msgspec
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import tiderec.recommender
from tests import manual
from tests.input import test_catalogues, test_exports
from tests.manual import PAGES, ROOT
from tests.worlds import two_circles
from tiderec import Recommender, TiderecError
from tiderec.cli import app
from tiderec.models import MODELS
from tiderec.schema import configuration
from tiderec.schema.kinds import Kind
from tiderec.web.routes import ROUTES

COMMANDS = typer.main.get_command(app).commands
ONLY_PARSED = {"serve", "worker", "feed", "subscribe", "demo"}  # they need a server or a broker, or take long
NEEDS_A_SERVER = re.compile(r"KafkaClient|HttpClient|faust\.App")
FILE_ENDINGS = "(?:csv|jsonl|md|parquet|py|txt)"
PROJECT = tomllib.loads(manual.text_of("pyproject.toml"))["project"]

each_page = pytest.mark.parametrize("page", PAGES)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A folder with the examples, and generated logs under the names that the pages give to a reader's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(ROOT / "tiderec.example.toml", ".")
    orders, follows = pd.read_csv("examples/orders.csv")[:600], pd.DataFrame(two_circles(users=40, each=10))
    pairs = orders[["time", "user", "item"]]
    logs = {
        "orders.csv": orders,
        "sales.csv": orders,
        "follows.csv": follows.drop(columns="type"),
        "ratings.csv": pairs.assign(rating=orders["item"].str.len() % 5 + 1),
        "trust.csv": follows[["time", "user", "target"]].assign(value=1),
        "visits.csv": pairs.assign(count=orders["item"].str.len()),
        "searches.csv": pairs.rename(columns={"item": "query"}),
    }
    for name, frame in logs.items():
        frame.to_csv(name, index=False)
    Path("follows.txt.gz").write_bytes(gzip.compress(b"1 2\n2 3\n"))
    for name, content in (test_exports.IN_THE_MANUAL | test_catalogues.IN_THE_MANUAL).items():
        Path(name).write_text(content)


def run(*words, **variables):
    result = CliRunner().invoke(app, words, env=variables)
    if isinstance(result.exception, TiderecError):
        return f"error: {result.exception}"
    assert result.exit_code == 0, (words, result.output, result.exception)
    return result.stdout


def steady_lines(text):
    """Less what may differ between machines: scores, timings, and the close calls below a list's first place."""
    lines = [" ".join(re.sub(r"-?\d+\.\d+|[\d,]+ a second|─+|\.\.\.", "", line).split()) for line in text.splitlines()]
    return {line for line in lines if line and not re.match(r"([2-9]|\d\d) ", line)}


def obey(one):
    program, *words = one.words
    if program == "tiderec" and words != ["--help"] and (words[0] in ONLY_PARSED or one.is_piped):
        COMMANDS[words[0]].make_context(words[0], words[1:])
    elif program == "tiderec":
        printed = run(*words, **one.variables)
        assert printed.startswith("error:") == one.shown.startswith("error:"), (words, printed)
        assert steady_lines(one.shown) <= steady_lines(printed), (words, printed)
        if one.output:
            Path(one.output).write_text(printed)
    elif program == "echo":
        Path(one.output).write_text(" ".join(words) + "\n")
    elif program == "make":
        assert f"\n{words[0]}:" in manual.text_of("Makefile")
    elif program == "pip":  # test_install.py installs
        extras = ",".join(re.findall(r"\[(.+?)\]", " ".join(words)))
        assert set(filter(None, extras.split(","))) <= set(PROJECT["optional-dependencies"])
    elif program == "python" and words[0] == "-m":
        assert find_spec(words[1]), words


@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/walkthrough.md"])  # which has its own test
def test_its_examples_run(page, checkout):
    names = {}
    if "--state tiderec-state" in manual.text_of(page):  # it speaks of a state that the reader has made
        run("replay", "orders.csv")
    for language, block in manual.blocks(page):
        for one in manual.commands(language, block):
            obey(one)
        if language == "python":
            program = ast.parse(block)
            if NEEDS_A_SERVER.search(block):
                program.body = [line for line in program.body if isinstance(line, ast.Import | ast.ImportFrom)]
            exec(compile(program, page, "exec"), names)
        elif language == "toml":
            Path("example.toml").write_text(block)
            configuration.build(configuration.gather("example.toml"))
        elif language == "json":
            msgspec.json.decode(block)


@each_page
def test_the_commands_and_options_in_its_prose_exist(page):
    for span in manual.spans(page):
        if found := re.match(r"tiderec ([a-z]+)", span):
            options = {name for option in COMMANDS[found[1]].params for name in option.opts + option.secondary_opts}
            assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", span)) <= options | {"--help"}, span


@each_page
def test_the_settings_that_it_names_exist(page):
    names, text = configuration.names(), manual.text_of(page)
    sections = "|".join({name.partition(".")[0] for name in names if "." in name})
    dotted = re.findall(rf"(?<![\w./-])(?:{sections})\.(?!{FILE_ENDINGS}\b)[a-z_]+\b(?!\.\w)", text)
    assert set(dotted) <= set(names)
    variables = {name.replace(".", "_").upper() for name in names} | {"CONFIG", "TEST_BROKERS"}
    assert set(re.findall(r"TIDEREC_(\w+)", text)) <= variables


@each_page
def test_its_links_and_paths_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", manual.prose(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in manual.anchors(path), (target, anchor)
    paths = re.findall(r"(?<![\w/])(?:tiderec|tests|benchmarks|examples)/[\w/]+\.py", manual.text_of(page))
    assert {path for path in paths if not (ROOT / path).exists()} <= {"tiderec/models/purchases/most_sold.py"}


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in manual.prose("README.md")] == []


def test_every_command_method_and_model_is_described():
    described = {re.split(r"\W", span)[0] for span in manual.spans("docs/reference/commands.md")}
    assert {*COMMANDS, *(name for name in vars(Recommender) if name[0] != "_")} <= described
    for feed, models in MODELS.items():
        row = re.search(rf"^\| `{feed}` .*\|(.*)\|$", manual.prose("docs/reference/lists.md"), re.MULTILINE)
        assert re.findall(r"`(.+?)`", row[1]) == list(models)


def test_the_reference_has_every_event_field_and_route():
    events = manual.prose("docs/reference/events.md")
    for kind in Kind:
        row = re.search(rf"^\|[^|]*`{kind.name.lower()}`[^|]*\|([^|]*)\|", events, re.MULTILINE)
        named = manual.spans("docs/reference/lists.md") if kind is Kind.REQUEST else re.findall(r"\w+", row[1])
        assert {*kind.required, *kind.optional} <= set(named), kind
    paths = {span.split()[-1].partition("?")[0] for span in manual.spans("docs/reference/http.md")}
    assert {route.path for route in ROUTES if route.operation} <= paths


def test_the_example_config_has_every_setting_at_its_default(tmp_path):
    given = configuration.gather(ROOT / "tiderec.example.toml")
    defaults = configuration.gather(flags=msgspec.to_builtins(configuration.build()))  # less those that are None
    del given[configuration.FILE]
    assert msgspec.json.decode(msgspec.json.encode(defaults)) == given
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^# (?=\w+ = )", "", manual.text_of("tiderec.example.toml")))
    everything = configuration.gather(tmp_path / "all.toml")
    assert everything.keys() == {*configuration.names(), configuration.FILE}
    configuration.build(everything)


def test_the_recipe_adds_a_model(checkout, monkeypatch):
    page = "docs/reference/architecture.md"
    name, path = re.search(r'`"(.+)": "(.+)"`', manual.prose(page)).groups()
    module = ModuleType("tiderec.models." + path.rpartition(".")[0])
    exec(dict(manual.blocks(page))["python"], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(MODELS["products"], name, path)

    run("replay", "orders.csv", "--model", f"products={name}")
    orders = pd.read_csv("orders.csv")
    assert f'"count":{orders["item"].value_counts().max()}' in run("recommend", orders["user"][0], "-k", "1", "--json")
    assert name in run("evaluate", "orders.csv", "--model", name)


def test_the_recommenders_docstring_runs():
    failed, tried = doctest.testmod(tiderec.recommender)
    assert tried and not failed


def test_the_demo_shows_a_list_changing(tmp_path):
    printed = run("demo", "--days", "30", "--state", str(tmp_path / "demo"), COLUMNS="200")
    assert "84.51°" in printed and "Follows: generated" in printed and "whole weeks" in printed
    clock = json.loads(run("inspect", "--json", "--state", str(tmp_path / "demo")))["clock"]
    assert timedelta(0) <= datetime.now(UTC) - datetime.fromisoformat(clock) < timedelta(weeks=1)
    shown = re.findall(r"^(\w+) for .*\n.*\n.*\n((?:\d .*\n)+)", printed, re.MULTILINE)
    assert [feed for feed, _ in shown] == ["products"] * 3 + ["follows"]
    assert len({tuple(re.findall(r"^\d +(\S+)", rows, re.MULTILINE)) for _, rows in shown[:3]}) > 1


def test_the_example_log_is_what_its_generator_writes(capsys):
    exec(manual.text_of("examples/make_orders.py"), {})
    assert capsys.readouterr().out == manual.text_of("examples/orders.csv")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd")
def test_the_service_file_and_the_nightly_backup_are_sound(tmp_path):
    blocks = dict(manual.blocks("docs/tasks/deploying.md"))
    for command in (blocks["ini"], blocks["crontab"].replace("$(date -I)", "today")):
        name, *options = re.search(r"/bin/tiderec (.+)", command)[1].split()
        COMMANDS[name].make_context(name, options)
    unit = tmp_path / "tiderec.service"
    unit.write_text(blocks["ini"].replace("/opt/tiderec/bin/tiderec", sys.executable))
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and unit.name not in checked.stderr, checked.stderr
