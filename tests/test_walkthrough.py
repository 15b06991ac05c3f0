"""The walk-through's commands, run in order by a shell against a real server, print what the page shows."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import manual
from tests.servers import Served

PAGE = "docs/walkthrough.md"


def steps():
    """Each command, which may span lines inside single quotes, with what the page says that it prints."""
    for language, block in manual.blocks(PAGE):
        if language == "sh":
            yield block, ""
        else:
            yield from re.findall(r"^\$ ((?:[^'\n]|'[^']*')*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def shortened(reply, shown):
    """The reply with only the fields that the page shows. A measured number need only have the same sign."""
    if isinstance(shown, dict):
        return {name: shortened(reply[name], part) for name, part in shown.items()}
    if isinstance(shown, list):
        return [shortened(whole, part) for whole, part in zip(reply, shown, strict=True)]
    return shown if isinstance(shown, float) and reply * shown > 0 else reply


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
def test_it_leads_from_an_export_to_a_lift(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shutil.copytree(manual.ROOT / "examples", "examples")
    server = None
    with ExitStack() as running:
        for command, shown in steps():
            if command.startswith("tiderec serve"):
                assert server is None or server.stop() == 0
                _, _, _, state, *options = shlex.split(command)
                server = running.enter_context(Served(state, options=options))
                continue
            if "localhost:8000" in command:
                command = command.replace("localhost:8000", server.http.base_url.netloc.decode())
            done = subprocess.run(command, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, (command, done.stderr)
            if command.startswith("curl"):
                assert shortened(json.loads(done.stdout), json.loads(shown)) == json.loads(shown), done.stdout
            else:
                assert shown.strip() in done.stdout
        report = server.get("report")
    assert report["winner"] == "ranked" and report["users"] == 401
