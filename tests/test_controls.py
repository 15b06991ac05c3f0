"""What people rule out of their own lists, and accounts that are suggested to nobody."""

import random

import pytest

from tests.test_export import learned, run
from tests.worlds import ask, buy, command, feed, follow, ids, trained, two_circles, two_tastes
from tiderec import Recommender
from tiderec.errors import EventError
from tiderec.models import MODELS
from tiderec.schema.events import parse_event

SIMPLE = {"models__products": "top-pop", "models__follows": "top-pop"}


def suggested(host, user, name="follows", **wishes):
    return set(ids(ask(host, user, feed=name, k=1000, **wishes)))


@pytest.mark.parametrize("model", MODELS["follows"])
def test_no_model_suggests_an_account_that_is_ruled_out(model):
    host = trained(two_circles(30, 6), models__follows=model)
    unfollowed, others = host.engine.describe("u0")["following"][0], ids(ask(host, "u0", k=3))
    feed(
        host,
        [
            follow("u0", unfollowed, 5, "unfollow"),
            command("trust", 5, user="u0", target=others[0], value=-1),
            command("dismiss", 5, user="u0", target=others[1]),
            command("account", 5, user=others[2], available=False),
        ],
    )
    listed = ids(ask(host, "u0", feed="follows"))
    assert len(listed) == 10
    assert {unfollowed, *others}.isdisjoint(listed)
    assert not suggested(host, "u0", candidates=[unfollowed, *others])
    assert suggested(host, "stranger") >= {unfollowed, *others[:2]}
    assert others[2] not in suggested(host, "stranger")


def test_an_unblock_lifts_only_that_users_block():
    host = trained([*two_circles(10, 2), follow("u0", "u1", 5, "block"), follow("u1", "u0", 5, "block")], **SIMPLE)
    feed(host, [follow("u0", "u1", 6, "unblock")])
    assert "u1" not in suggested(host, "u0")
    feed(host, [follow("u1", "u0", 7, "unblock")])
    assert "u1" in suggested(host, "u0")
    assert "u0" in suggested(host, "u1")
    assert host.engine.describe("u0")["hidden"] == []
    feed(host, [follow("u1", "u0", 7, "block")])
    assert "u1" not in suggested(host, "u0")


def test_controls_settle_by_event_time():
    draw, people, events = random.Random(0), [f"u{number}" for number in range(10)], []
    for on in range(80):
        user, target = draw.sample(people, 2)
        kind = draw.choice(["block", "unblock", "unblock", "follow", "unfollow", "dismiss", "account"])
        events.append(follow(user, target, on, kind) | {"available": draw.random() < 0.6})
    first, second = trained(events, **SIMPLE), trained(draw.sample(events, len(events)), **SIMPLE)
    assert [suggested(first, user) for user in people] == [suggested(second, user) for user in people]
    assert [first.engine.describe(user) for user in people] == [second.engine.describe(user) for user in people]


def test_a_dismissed_item_leaves_every_feed_of_that_user_until_they_buy_it():
    ratings = [command("rating", 61, user=user, item=item, value=4) for user in ("u3", "u5") for item in ("i0", "i2")]
    host = trained([*two_tastes(users=10), buy("u0", "i0", 60), *ratings], **SIMPLE)
    asks = [("products", {}), ("buy-again", {}), ("ratings", {}), ("similar", {"items": ["i4"]})]
    feed(host, [command("dismiss", 62, user="u0", item="i0"), buy("u0", "i0", 61)])
    assert not any("i0" in suggested(host, "u0", name, **wishes) for name, wishes in asks)
    assert "i0" in suggested(host, "u2", "products")
    feed(host, [buy("u0", "i0", 63)])
    assert all("i0" in suggested(host, "u0", name, **wishes) for name, wishes in asks)


def test_a_stranger_can_dismiss_and_an_unknown_item_stays_unknown():
    dismissals = [command("dismiss", 0, user="guest", item=item) for item in ("tea", "ghost")]
    host = trained([*dismissals, buy("ann", "tea", 1), buy("bob", "mug", 2)], **SIMPLE)
    assert suggested(host, "guest", "products") == {"mug"}
    assert suggested(host, "ann", "products") == {"mug", "tea"}


def test_erasure_takes_dismissals_and_their_ids_along():
    events = [
        follow("ann-1234", "bob-5678"),
        command("dismiss", 1, user="cy", target="ann-1234"),
        command("dismiss", 1, user="ann-1234", item="secret.example"),
        command("account", 1, user="ann-1234", available=False),
    ]
    host = trained(events, **SIMPLE)
    assert [one["item"] for one in host.engine.describe("ann-1234")["dismissed"]] == ["secret.example"]
    feed(host, [command("erase", 2, user="ann-1234"), *events, follow("cy", "ann-1234", 3, "unblock")])
    stored = b"".join(filter(None, host.engine.changes().values()))
    assert b"bob-5678" in stored
    assert b"ann-1234" not in stored
    assert b"secret" not in stored


@pytest.mark.parametrize("fields", [{}, {"item": "tea", "target": "bob"}])
def test_a_dismiss_names_one_thing(fields):
    with pytest.raises(EventError, match="either an item or a target"):
        parse_event(command("dismiss", 0, user="ann", **fields))


def published(host, *events):
    """By user and feed, the ids of the lists that these events and the debounce bring."""
    lists = feed(host, [*events, {"type": "tick", "time": events[-1]["time"] + 1000}])
    return {(one.user, one.feed): ids(one) for one in lists}


def test_published_lists_are_refilled_when_an_account_is_ruled_out():
    host = trained([], publish=True, publish__k=3, **SIMPLE)
    before = published(host, *two_circles(12, 2))
    first, second, third = before["u0", "follows"]
    after = published(host, command("account", 0.3, user=first, available=False))
    assert {key for key, listed in before.items() if first in listed} <= after.keys()
    assert all(len(listed) == 3 and first not in listed for listed in after.values())
    assert second not in published(host, command("dismiss", 0.4, user="u0", target=second))["u0", "follows"]
    assert third not in published(host, command("trust", 0.5, user="u0", target=third, value=-1))["u0", "follows"]


def test_published_lists_follow_their_settings():
    rules = {"publish__without_tag": "fee", "publish__store": "north", "publish__boost": {"d": 100}, "publish__k": 2}
    host = trained([], publish=True, **rules, **SIMPLE)
    sales = [buy(f"u{user}", item, 0) for count, item in enumerate("edcba") for user in range(count + 1)]
    assert published(host, *sales)["u0", "products"] == ["d", "a"]
    assert published(host, command("item", 0.1, item="a", tags=["fee"]))["u0", "products"] == ["d", "b"]
    assert published(host, command("item", 0.2, item="b", store="south", available=False)) == {}
    assert published(host, command("item", 0.3, item="b", store="north", available=False))["u0", "products"] == [
        "d",
        "c",
    ]
    assert published(host, command("dismiss", 0.4, user="u0", item="d")) == {("u0", "products"): ["c", "e"]}


def test_controls_survive_a_restart_and_an_export(tmp_path):
    events = [
        *two_circles(10, 2),
        *(buy("u0", item, 1) for item in ("tea", "mug")),
        *(command("dismiss", 2, user="u0", **what) for what in ({"item": "tea"}, {"target": "u1"})),
        command("account", 2, user="u3", available=False),
        *(follow("u0", "u5", 2, kind) for kind in ("block", "unblock")),
        *(follow("u0", "u7", 2, kind) for kind in ("unblock", "block")),
    ]
    state = learned(tmp_path / "old", events, models={"products": "top-pop", "follows": "top-pop"})
    run("export", tmp_path / "held.parquet", "--state", state)
    run(
        "replay",
        tmp_path / "held.parquet",
        "--state",
        tmp_path / "new",
        "--model=products=top-pop",
        "--model=follows=top-pop",
    )
    for folder in (state, tmp_path / "new"):
        with Recommender(folder, read_only=True) as shop:
            assert ids(shop.recommend("u0")) == ["mug"]
            assert set(ids(shop.recommend("u0", "follows", candidates=["u1", "u3", "u5", "u7"]))) == {"u5"}
