"""A running cluster takes new settings, and gets past events and questions that raise."""

import json

import pytest

from tests.cluster.test_behaviour import answer, purchases, started
from tests.cluster.test_faults import restart_from_kafka
from tests.worlds import buy, command, ids, two_tastes
from tiderec.domains.purchases import Purchases
from tiderec.engine import Engine
from tiderec.errors import SettingsError, StateError
from tiderec.schema.events import Event
from tiderec.workers.backend import UnavailableError
from tiderec.workers.cluster.subjects import ForList


def engines(cluster):
    return [node.worker.replica.engine for node in cluster.nodes.values()]


def notices(cluster):
    """Each once, as compaction would leave them."""
    return [
        json.loads(value) for value in {one.key: one.value for one in cluster.records(cluster.topics.rejected)}.values()
    ]


def test_a_changed_model_takes_effect_on_every_worker_at_one_position(caplog):
    caplog.set_level("INFO", "tiderec")
    cluster, events = started("a", "b", models__products="top-pop"), two_tastes(users=40)
    cluster.send(events[:400])
    cluster.settle()
    cluster.overrides.pop("models.products")
    cluster.send(events[400:])
    cluster.start("c", {"models.products": "ranker", "purchases.window_days": 9})
    cluster.settle()
    said = [record for record in caplog.records if record.message == "settings changed"]
    assert len(said) == 3 and len({record.position for record in said}) == 1
    assert "models.products from 'top-pop' to 'ranker'" in caplog.text
    assert {(one.settings.models.products, one.settings.purchases.window_days) for one in engines(cluster)} == {
        ("ranker", 9)
    }
    restart_from_kafka(cluster)
    cluster.send([command("request", 61, id="q", user="u0")])
    cluster.settle()
    assert answer(cluster, "q").model == "ranker" and purchases(cluster) == {len(events)}
    assert sum(int(item[1:]) % 2 == 0 for item in ids(answer(cluster, "q"))) >= 8


def test_a_setting_that_reshapes_records_is_refused():
    cluster = started("a")
    cluster.start("b", {"purchases.lines_per_user": 77})
    with pytest.raises(SettingsError, match=r"lines_per_user(?s:.*)every worker's folder"):
        cluster.run(5)


def spoil(monkeypatch, is_guilty, error=ZeroDivisionError):
    """The domain raises after it has learned from such a step, so the harm must be undone."""
    learn = Purchases.learn

    def spoilt(self, start, stop, clock):
        learn(self, start, stop, clock)
        if is_guilty(self, self._steps[start:stop]):
            raise error("spoilt")

    monkeypatch.setattr(Purchases, "learn", spoilt)


@pytest.mark.parametrize("only_for_the_owner", [True, False])
def test_an_event_that_raises_is_set_aside_and_the_workers_agree(monkeypatch, only_for_the_owner):
    spoil(monkeypatch, lambda _, steps: ((steps["quantity"] == 13) & (steps["slot"] >= only_for_the_owner)).any())
    cluster, events = started("a", "b", models__products="top-pop"), two_tastes(users=10)
    events.insert(100, buy("u3", "unlucky", 0, quantity=13) | {"time": events[100]["time"]})
    for start in range(0, len(events), 40):
        cluster.send(events[start : start + 40])
        cluster.run(5)
    cluster.settle()
    [notice] = notices(cluster)
    assert notice["reason"] == "failed" and "ZeroDivisionError" in notice["message"] and "unlucky" in notice["original"]
    for _ in range(2):
        assert purchases(cluster) == {160 + only_for_the_owner}
        assert [cluster.owner(f"u{at}").describe(f"u{at}")["purchases"] for at in range(10)] == [16] * 10
        shops = [engine._domains["products"].shop for engine in engines(cluster)]
        assert {(len(shop.history), shop.catalogue.vocabulary.row("unlucky")) for shop in shops} == {
            (160 + only_for_the_owner, shops[0].catalogue.vocabulary.row("unlucky"))
        }
        restart_from_kafka(cluster)


def test_a_basket_that_raises_as_it_closes_costs_no_other_event(monkeypatch):
    def has_closed(domain, _):
        slot = domain.cache.find("ann")
        return domain.cache.heads.data[slot]["purchases"] and "ann" not in domain._open_names()

    spoil(monkeypatch, has_closed)
    cluster = started("a", models__products="top-pop")
    for user, on in (("bob", 1), ("ann", 2), ("bob", 3), ("bob", 4)):
        cluster.send([buy(user, "tea", on)])
        cluster.run(5)
    cluster.settle()
    assert [json.loads(one["original"])["user"] for one in notices(cluster)] == ["ann"]
    assert cluster.owner("bob").describe("bob")["purchases"] == 3


def test_a_damaged_folder_is_not_blamed_on_an_event(monkeypatch):
    spoil(monkeypatch, lambda _, steps: len(steps), StateError)
    cluster = started("a", models__products="top-pop")
    cluster.send([buy("ann", "tea", 1)])
    with pytest.raises(StateError):
        cluster.settle()


def test_a_list_or_a_question_that_raises_is_set_aside(monkeypatch):
    make = Engine._ask
    monkeypatch.setattr(Engine, "_ask", lambda self, *given: 1 / 0 if given[1] == "u3" else make(self, *given))
    cluster = started("a", "b", models__products="top-pop")
    cluster.send(buy(f"u{at}", "tea", 1) for at in range(8))
    cluster.send(command("request", 1, id=user, user=user) for user in ("u3", "u4"))
    subject = ForList(Event("request", 0, user="u3"))
    asked = [node.worker.questions.ask(subject, "u3") for node in cluster.nodes.values()]
    called = cluster.nodes["a"].worker.questions.call(lambda _: 1 / 0)
    cluster.settle()
    assert {one.user for one in cluster.lists()} == {f"u{at}" for at in range(8)} - {"u3"} and answer(cluster, "u4")
    assert "u3" in {json.loads(one["original"]).get("id") for one in notices(cluster)}
    assert [type(one.exception(0)) for one in (*asked, called)] == [UnavailableError] * 2 + [ZeroDivisionError]
