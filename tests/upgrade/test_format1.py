"""States that the release at af69d92 wrote open whole. `format1/make.py` made them, and noted what it said of them."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.upgrade.format1.make import FEEDS, USERS, events
from tests.worlds import buy, feed, ids
from tiderec.state.backup import restore
from tiderec.workers.durable import DurableEngine

FIXTURES = Path(__file__).with_name("format1")
HELD = ("purchases", "history", "older_items", "following", "followers", "hidden", "ratings", "trust", "visits")
LEAST_KEPT = {
    "c-pimf": 0.65,  # it doubts an interval of few gaps, which that release did not
    "ranker": 0.75,  # it has embeddings where that release had factors
}


def unpacked(name, tmp_path):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path / name, filter="data")
    if name == "backup":
        restore(tmp_path / name, tmp_path / "restored")
    return tmp_path / ("restored" if name == "backup" else name), json.loads((FIXTURES / f"{name}.json").read_text())


def assert_whole(engine, said):
    assert engine.summary()["events"] == said["summary"]["events"]
    for user, held in said["users"].items():
        now = msgspec.json.decode(msgspec.json.encode(engine.describe(user)))
        for rating in now["ratings"]:
            rating.pop("title", None)  # which format 1's release did not give
        for one in (now, held):  # format 1 gave them in order of arrival
            one["following"], one["followers"] = sorted(one["following"]), sorted(one["followers"])
        assert {part: now[part] for part in HELD} == {part: held[part] for part in HELD}
        assert now["history"] and len(now["groups"]) == len(held["groups"])
    for name in FEEDS:
        before = said["lists"][name]
        lists = [engine.recommend(user, name) for user in USERS]
        kept = np.mean([len({*ids(one)} & {*before[one.user]}) / len(before[one.user]) for one in lists])
        assert kept > LEAST_KEPT.get(lists[0].model, 0.8)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["plain", "thesis", "simple", "journal", "backup"])
def test_it_is_read_as_it_is_and_then_upgraded(name, tmp_path):
    folder, said = unpacked(name, tmp_path)
    before = files_of(folder)
    with DurableEngine(folder, read_only=True) as reader:
        assert_whole(reader.engine, said)
    assert files_of(folder) == before
    with DurableEngine(folder) as writer:
        writer.commit()
    with DurableEngine(folder) as writer:
        assert writer.store.get(b"format") == b"3"
        assert_whole(writer.engine, said)
        refits = writer.engine.refit_count
        feed(writer, [buy("u1", "new", 61), {"type": "refit", "time": buy("", "", 62)["time"]}])
        writer.commit()
        assert writer.engine.refit_count > refits
        assert writer.engine.describe("u1")["history"][:-1] == said["users"]["u1"]["history"]


def test_a_refit_under_way_is_finished(tmp_path, caplog):
    folder, _ = unpacked("journal", tmp_path)
    with DurableEngine(folder) as writer:
        writer.engine.finish_refits()
        assert writer.engine.summary()["feeds"]["products"]["refits"] == 1
    assert not caplog.records


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_at_the_upgrading_commit_loses_nothing(when, tmp_path):
    folder, said = unpacked("journal", tmp_path)
    program = f"""
import os, sys
from tiderec.workers.durable import DurableEngine
writer = DurableEngine(sys.argv[1])
write = writer.store.write
writer.store.write = lambda changes, _: ({when == "after"} and write(changes), os.kill(os.getpid(), 9))
writer.commit()
"""
    assert subprocess.run([sys.executable, "-c", program, folder]).returncode == -9
    with DurableEngine(folder) as writer:
        assert_whole(writer.engine, said)


def test_replaying_the_same_log_adds_nothing(tmp_path):
    folder, said = unpacked("plain", tmp_path)
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events(2400)))
    subprocess.run([sys.executable, "-m", "tiderec", "replay", tmp_path / "log.jsonl", "--state", folder], check=True)
    with DurableEngine(folder, read_only=True) as reader:
        assert_whole(reader.engine, said)


def test_the_model_can_change_in_the_same_step(tmp_path):
    folder, said = unpacked("thesis", tmp_path)
    for overrides in ({"models.products": "ranker"}, {}):
        with DurableEngine(folder, overrides) as writer:
            writer.commit()
            assert writer.engine.recommend("u1").model == "ranker"
            assert writer.engine.describe("u1")["history"] == said["users"]["u1"]["history"]
            assert not list(writer.store.scan(b"s/items.vectors"))
