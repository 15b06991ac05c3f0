"""Installed away from the checkout, it works. Its dependencies and compiled kernels are those of this environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.manual import ROOT

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    return next(folder.glob("tiderec-*.whl"))


def git_url(folder):
    """Of the files as they are now, committed or not, less those that git ignores."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    shutil.copytree(ROOT / "tiderec", folder / "tiderec")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    unconfigured = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for words in (["init"], ["add", "."], ["commit", "--message", "A copy"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words, cwd=folder, env=unconfigured)
    return f"git+{folder.as_uri()}"


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(params=[wheel, git_url])
def site(request, tmp_path):
    """A read-only install."""
    folder = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", folder, request.param(tmp_path / "source"))
    run("chmod", "-R", "a-w", folder)
    yield folder
    run("chmod", "-R", "u+w", folder)


def test_an_install_is_whole_and_replays_a_log(site, tmp_path):
    installed = files_in(site)
    assert files_in(site / "tiderec") == files_in(ROOT / "tiderec")
    assert (site / "tiderec/web/static/index.html").is_file()

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import tiderec; print(tiderec.__file__)", **away).startswith(str(site))
    run(site / "bin/tiderec", "replay", ROOT / "examples/orders.csv", **away)
    answer = json.loads(run(site / "bin/tiderec", "recommend", "ann", "--at", "2024-07-21", "--json", **away))
    assert answer["items"][0]["id"] == "ink"
    assert files_in(site) == installed  # permissions do not stop root


def test_a_first_run_says_that_it_compiles_and_scores_as_later_ones_do(tmp_path):
    program, cold = (sys.executable, "-m", "tiderec"), os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    notices, lists = [], []
    for state in (tmp_path / "first", tmp_path / "second"):
        words = (
            *program,
            "replay",
            ROOT / "examples/orders.csv",
            "--state",
            state,
            "--publish",
            "--out",
            f"{state}.jsonl",
        )
        notices.append(
            "Compiling" in subprocess.run(words, capture_output=True, text=True, env=cold, check=True).stderr
        )
        lists.append(state.with_suffix(".jsonl").read_text().splitlines())
    assert notices == [True, False]
    assert lists[0] == lists[1] != []
