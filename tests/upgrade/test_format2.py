"""What the release at f142cb1 wrote opens whole. `format2/make.py` made it, and noted what that release said of it."""

import json
import lzma
import shutil
from pathlib import Path

import msgspec
import pytest
from numpy.lib.recfunctions import drop_fields

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import restart_from_kafka
from tests.test_export import run
from tests.upgrade.format2.make import ERASED, PEOPLE, PREFIX, SETTINGS, VISITS, said, visit, visits
from tests.worlds import buy, command, feed
from tiderec.domains import relearning
from tiderec.engine.refits import to_bytes
from tiderec.experiments.totals import Totals
from tiderec.state.backup import restore
from tiderec.workers.durable import DurableEngine

FIXTURES = Path(__file__).with_name("format2")
HELD = ("purchases", "history", "refunds", "views", "carts", "dismissed", "ratings", "merged", "clicks", "counted")
SUMS = ("users", "shown", "clicks", "purchases", "revenue")


def unpacked(name, tmp_path):
    shutil.unpack_archive(FIXTURES / f"{name}.tar.xz", tmp_path / name, filter="data")
    if name == "backup":
        restore(tmp_path / name, tmp_path / "restored")
    before = json.loads(lzma.decompress((FIXTURES / f"{name}.json.xz").read_bytes()))
    return tmp_path / ("restored" if name == "backup" else name), before


def facts(held, parts=HELD):
    held = msgspec.to_builtins(held)
    return {
        part: sorted(json.dumps(one, sort_keys=True) for one in held[part]) for part in parts[1:] if part in held
    } | {
        "purchases": held["purchases"],
        "following": sorted(held["following"]),
        "shown": sorted({(one["item"], one["slot"], one["last"]) for one in held.get("shown", ())}),
    }


def figures(report, names=(*SUMS, "slots")):
    report = msgspec.to_builtins(report)
    for part in (report, *report["arms"].values()):
        part["slots"] = {name: {figure: slot[figure] for figure in SUMS} for name, slot in part["slots"].items()}
    return [{name: part[name] for name in names} for part in (report, *report["arms"].values())]


def assert_whole(engine, before):
    now = said(engine)
    assert now["events"] == before["events"]
    assert figures(now["report"]) == figures(before["report"])
    for user in PEOPLE:
        assert facts(now["users"][user]) == facts(before["users"][user])
        assert now["lists"][user].arm == before["lists"][user]["arm"]


@pytest.mark.parametrize("name", ["plain", "journal", "backup"])
def test_it_is_read_as_it_is_and_then_upgraded(name, tmp_path):
    folder, before = unpacked(name, tmp_path)
    with DurableEngine(folder, read_only=True) as reader:
        assert_whole(reader.engine, before)
    with DurableEngine(folder) as writer:
        writer.commit()
    with DurableEngine(folder) as writer:
        assert_whole(writer.engine, before)
        assert all(held.get("merged") and held["history"] for held in before["users"].values())


def test_the_history_is_learned_again_for_the_embeddings_that_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(relearning, "_LEAST_EVENTS", 100)
    with DurableEngine(unpacked("plain", tmp_path)[0]) as writer:
        shop = writer.engine._domains["products"]
        assert shop.relearning.is_due
        feed(writer, [command("refit", 60)])
        assert not shop.relearning.is_due


def test_a_refit_under_way_takes_its_inputs_afresh(tmp_path, caplog):
    """That release saved a refit's inputs as they were, and its history's entries had no variant."""
    with DurableEngine(unpacked("plain", tmp_path)[0]) as writer:
        inputs = writer.engine._domains["products"].refit_inputs()
        refits = writer.engine.refit_count
        writer.commit()
        old = {"history": drop_fields(inputs["history"], "variant"), "lifts": inputs["lifts"], "is-fitted": False}
        writer.store.write({b"l/refit/products": to_bytes(old), b"l/refit/products/swap-at": b"1"})
    with DurableEngine(tmp_path / "plain") as writer:
        writer.engine.finish_refits()
        assert writer.engine.refit_count > refits
    assert "failed" not in caplog.text


def test_it_goes_on_like_a_state_that_has_had_every_event(tmp_path):
    """The later events include a late order of the erased person's, a late sign-out and refunds of old purchases."""
    late = [visit(11)[2], buy(ERASED, "i1", 3), command("sign_out", 40, user="g0"), buy("g0", "mine", 41)]
    late += [command("refund", 42, user=user, item="i1") for user in PEOPLE]
    later = [*visits(VISITS, VISITS + 12), *late]
    with DurableEngine(unpacked("plain", tmp_path)[0]) as old, DurableEngine(None, SETTINGS) as new:
        feed(old, later)
        feed(new, visits(0, VISITS) + later)
        assert figures(old.engine.report()) == figures(new.engine.report())
        for user in (*PEOPLE, "g0", "g11"):
            assert facts(old.engine.describe(user)) == facts(new.engine.describe(user))


def test_what_was_passed_over_stays_sunk(tmp_path):
    folder, before = unpacked("plain", tmp_path)
    with DurableEngine(folder) as writer:
        then, now = (
            next(one["ignored"] for one in held["shown"] if one["item"] == "dull")
            for held in (before["users"]["p0"], writer.engine.describe("p0"))
        )
        assert then > 6 and now == pytest.approx(then, abs=0.2)
        assert writer.engine.ledger.excess_showings("p0", writer.engine.clock)["dull"] > 2


def test_an_export_keeps_the_arms_and_the_erasure(tmp_path):
    folder, before = unpacked("plain", tmp_path)
    run("export", tmp_path / "held.parquet", "--state", folder)
    with DurableEngine(tmp_path / "new", SETTINGS) as new:
        new.commit()
    run("replay", tmp_path / "held.parquet", "--state", tmp_path / "new")
    with DurableEngine(tmp_path / "new") as new:
        feed(new, [buy(ERASED, "i1", 3)])
        for user in PEOPLE:
            assert new.engine.recommend(user).arm == before["lists"][user]["arm"]
            assert len(new.engine.describe(user)["history"]) == len(before["users"][user]["history"])


@pytest.mark.parametrize("disks", ["ab", "a", "b", ""])
def test_new_workers_go_on_from_old_topics(disks):
    """Which slot a purchase was credited to stays as the old workers had it, and so is not compared."""
    old = msgspec.msgpack.decode(lzma.decompress((FIXTURES / "cluster.msgpack.xz").read_bytes()))
    cluster = Cluster(0, {"kafka.prefix": PREFIX})
    cluster.load(old, disks)
    for name in "ab":
        cluster.start(name)
    cluster.send(visits(VISITS, VISITS + 12), 0)
    cluster.settle()
    feed(straight := DurableEngine(None, SETTINGS | {"models.products": "top-pop"}), visits(0, VISITS + 12))
    for _ in range(2):
        totals = Totals()
        for node in cluster.nodes.values():
            totals.add(node.worker.replica.engine.ledger.totals())
        assert figures(cluster.owner("p0").report(totals), SUMS) == figures(straight.engine.report(), SUMS)
        for user in PEOPLE:
            assert facts(cluster.owner(user).describe(user), HELD[:-1]) == facts(
                straight.engine.describe(user), HELD[:-1]
            )
        restart_from_kafka(cluster)
