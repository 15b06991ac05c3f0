"""A kernel is compiled again exactly when something that it is made of has changed, or its file is unusable."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tiderec.compiled.toolchain import USES_PIPELINE

PROGRAM = """
from parts import STEP, more
from tiderec.compiled.jit import kernel

@kernel
def answer(x):
    return more(x) + STEP

print(answer(1), sum(answer.stats.cache_misses.values()))
"""
PARTS = """
from tiderec.compiled.jit import {marker}
STEP, UNUSED = {}, {}

@{marker}
def more(x):
    return x + {}
"""
SLOW_TO_COMPILE = """
import time
from tiderec.compiled.apart import compile_apart
from tiderec.compiled.notices import on_long_compilation

def double(x):
    return 2 * x

on_long_compilation.append(lambda: (print("compiling"), time.sleep(1)))
compile_apart(double, 1)
"""


@pytest.mark.parametrize("marker", ["inline", "shared"])
def test_the_cache_follows_constants_and_callees_and_survives_damage(tmp_path, marker):
    def run(*numbers, cache=tmp_path / "cache"):
        (tmp_path / "parts.py").write_text(PARTS.format(*numbers, marker=marker))
        (tmp_path / "program.py").write_text(PROGRAM)
        command, environment = [sys.executable, "-B", tmp_path / "program.py"], {"NUMBA_CACHE_DIR": str(cache)}
        return tuple(map(int, subprocess.check_output(command, env=os.environ | environment).split()))

    assert run(10, 0, 100) == (111, 1)
    assert run(10, 5, 100) == (111, 0)
    assert run(20, 5, 100) == (121, 1)
    assert run(20, 5, 200) == (221, 1)
    if marker == "shared" and USES_PIPELINE:
        for path in (tmp_path / "cache").rglob("more-*"):
            path.unlink()
        assert run(20, 5, 200) == (221, 1)
        assert run(20, 5, 200) == (221, 0)
    for path in (tmp_path / "cache").rglob("*.kernel"):
        path.write_bytes(path.read_bytes()[:-9] + b"scribbled")
    assert run(20, 5, 200) == (221, 1)
    assert run(20, 5, 200, cache=tmp_path / "program.py") == (221, 1)


def test_of_processes_that_start_together_one_compiles_and_the_others_wait(tmp_path):
    def run(_):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", SLOW_TO_COMPILE], env=environment, text=True)

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(run, range(2))) == ["", "compiling\n"]
    assert not list(tmp_path.rglob("*.lock"))
