"""A state outlives its models, its settings and its layouts."""

import numpy as np
import pytest

from tests.test_every_model import END, Subject
from tests.worlds import buy, command, day, devices, feed, ids, trained, two_tastes
from tiderec.errors import SettingsError
from tiderec.models.purchases.ranker import model as product_ranker
from tiderec.schema import configuration
from tiderec.state.columns import ColumnStore
from tiderec.state.store import MemoryStore
from tiderec.workers.durable import DurableEngine


def reopened(store, columns):
    store.write(columns.changes())
    return ColumnStore(store, 0, columns.manifest)


def test_stored_numbers_are_found_by_name():
    columns = ColumnStore(store := MemoryStore(), 0)
    columns.column("weights", np.float32, (("a", "b", "c", ""), 2), 1).data[0] = [[1, 2], [3, 4], [5, 6], [7, 8]]
    columns.column("facts", [("x", "<i4"), ("y", "<f4")], length=9000).data[:] = 7, 0.5
    columns.column("obsolete", np.int64, length=1).data[0] = 1
    for _ in range(2):
        columns = reopened(store, columns)
        weights = columns.column("weights", np.float32, (("c", "new", "a", ""), 2), 1)
        facts = columns.column("facts", [("y", "<f2"), ("z", "u1")], length=9000)
        assert weights.data[0].tolist() == [[5, 6], [0, 0], [1, 2], [0, 0]]
        assert facts.data[:9000].tolist() == [(0.5, 0)] * 9000 and not facts.data["z"].any()
    assert not list(store.scan(b"s/obsolete"))


@pytest.mark.parametrize(
    ("family", "old", "new"),
    [
        ("products", "top-pop", "pimf"),
        ("products", "pimf", "ranker"),
        ("follows", "fof", "ranker"),
        ("follows", "ranker", "cb-mf"),
        ("ratings", "pmf", "social"),
        ("sites", "pfm", "log-normal"),
    ],
)
def test_a_new_model_is_warmed_up_from_what_is_held(family, old, new, tmp_path, caplog):
    subject, users = Subject(family, new), [f"u{number}" for number in range(0, 80, 3)]
    with Subject(family, old).host(subject.world(), tmp_path) as host:
        host.commit()
    with subject.host(folder=tmp_path) as host:
        assert f"from {old!r} to {new!r}" in caplog.text and "Warming up" in caplog.text
        lists = [subject.ask(host, user, feed="discover" if family == "products" else family, k=8) for user in users]
        host.commit()
    assert {one.model for one in lists} == {new}
    assert np.mean([int(name[1:]) % 2 == int(one.user[1:]) % 2 for one in lists for name in ids(one)]) > 0.7
    with DurableEngine(tmp_path) as host:
        assert [subject.ask(host, one.user, feed=one.feed, k=8) for one in lists] == lists


def test_a_changed_setting_gives_what_a_fresh_replay_would(tmp_path):
    events = [*devices(), buy("ann", "device-1", 121)]
    with DurableEngine(tmp_path, {"purchases.window_days": 5, "ranker.effort": 0}) as host:
        feed(host, events)
        host.commit()
        assert "after" not in host.engine.recommend("ann", at=day(138)).items[0].reason
    changed = {"purchases.window_days": 28, "ranker.effort": 2, "purchases.factors": 8, "purchases.groups": 3}
    for read_only in (True, False):
        with DurableEngine(tmp_path, changed, read_only=read_only) as host:
            assert host.engine.recommend("ann", at=day(138)).items[0].reason == "usually bought 17 days after device-1"


def test_a_setting_that_lays_purchases_out_is_refused_with_the_remedy(tmp_path):
    with DurableEngine(tmp_path, {"seed": 3}) as host:
        host.commit()
    remedy = r"export held.parquet --state .*\n.*replay held.parquet .* --set seed=3 --set purchases.lines_per_user=64"
    with pytest.raises(SettingsError, match=remedy):
        DurableEngine(tmp_path, {"purchases.lines_per_user": 64})


def test_models_side_by_side_learn_what_each_would_alone(monkeypatch):
    events, names = [*two_tastes(), command("refit", END + 30)], ("ranker", "pimf")
    alone = {
        name: trained(events, models__products=name, refit__on_drift=False).engine.recommend("u1", "products")
        for name in names
    }
    arms = {name: configuration.build({"models.products": name}) for name in names}
    monkeypatch.setattr(configuration, "arms", lambda _: arms | {"again": arms["pimf"]})
    engine = trained(events, refit__on_drift=False).engine
    models = engine._domains["products"].models
    assert len(models.by_scope) == 2
    for name in names:
        models.main = models.by_arm[name]
        engine.counters.version += 1  # so that the request is planned again
        assert engine.recommend("u1", "products").items == alone[name].items


def test_a_refit_that_raises_is_logged_and_passed_over(tmp_path, monkeypatch, caplog):
    events = two_tastes()
    monkeypatch.setattr(product_ranker.ShopperGroups, "fit", lambda *_: 1 / 0)
    for first in range(0, len(events), 550):
        with DurableEngine(tmp_path) as host:
            feed(host, events[first : first + 550])
            host.commit()
            assert len(host.engine.recommend("u1").items) == 10
    assert "a refit of products failed" in caplog.text and "ZeroDivisionError" in caplog.text
    monkeypatch.undo()
    with DurableEngine(tmp_path) as host:
        assert host.engine.refit_count == 0
        feed(host, [command("refit", 61)])
        assert host.engine.refit_count == 1


def test_counts_go_on_beyond_what_a_float32_holds():
    host = trained([buy("ann", "tea", 0), buy("bob", "tea", 1)])
    columns = host.engine._columns.by_name
    counts = [columns["items.rhythms"].data["lines"][:2], columns["items.sales"].data["total"][1:2]]
    for count in counts:
        count[:] = 2**24
    feed(host, [*(buy(f"u{number}", "tea", 2 + number) for number in range(20)), command("tick", 30)])
    assert [count.tolist() for count in counts] == [[2**24 + 21] * 2, [2**24 + 20]]
