"""The shop's plain feeds, pages of several rails, and what an entry says."""

import random
from functools import cache

import msgspec
import pytest

from tests.manual import text_of
from tests.worlds import ask, buy, command, day, feed, ids, in_order, trained, two_tastes
from tiderec.errors import EventError
from tiderec.schema.feeds import ASKABLE
from tiderec.schema.lists import Why
from tiderec.schema.reasons import SENTENCES
from tiderec.schema.requests import parse_page


def view(user, item, on):
    return command("view", on, user=user, item=item)


def page(host, user, rails, **wishes):
    lists = host.engine.page(parse_page({"user": user, "rails": rails, **wishes}, host.engine.clock))
    return {name: ids(one) for name, one in lists.items()}


def test_recent_goes_by_the_times_of_the_views_and_is_never_filled_up():
    events = [view("ann", item, on) for item, on in [("a", 1), ("b", 2), ("a", 3), ("c", 4), ("late", 1.5)]]
    host = trained([buy("bob", "hit", 0), *events, command("cart", 5, user="ann", item="d")])
    assert ids(ask(host, "ann", feed="recent")) == ["c", "a", "b", "late"]
    assert ids(ask(host, "ann", feed="recent", at=day(2.5))) == ["b", "late", "a"]
    assert ids(ask(host, "ann", feed="recent", items=["c"], k=2, offset=1)) == ["b", "late"]
    assert ids(ask(host, "ann", feed="recent", candidates=["hit", "b", "a", "unheard of"])) == ["a", "b"]
    assert ids(ask(host, "bob", feed="recent")) == ids(ask(host, feed="recent")) == []
    feed(host, [command("item", 6, item="a", available=False), command("dismiss", 6, user="ann", item="b")])
    assert ids(ask(host, "ann", feed="recent")) == ["c", "late"]


def test_new_lists_the_latest_arrivals_first_and_follows_the_catalogue():
    events = [command("item", number / 100, item=f"i{number}", category="ab"[number < 3]) for number in range(600)]
    host = trained([*events, buy("ann", "i0", 400)], models__products="top-pop")
    assert ids(ask(host, feed="new", k=3, exclude=["i598"])) == ["i599", "i597", "i596"]
    assert ids(ask(host, feed="new", category="b")) == ["i2", "i1", "i0"]
    assert ids(ask(host, feed="new", per_category=1)) == ["i599", "i2"]
    assert ids(ask(host, feed="new", k=2, offset=400)) == ["i199", "i198"]
    feed(host, [buy("ann", "novelty", 401), buy("ann", "i1", 403)])
    entry = ask(host, feed="new").items[0]
    assert (entry.id, entry.reason, entry.why) == ("novelty", "added 2 days ago", Why("new", days=2))


@cache
def steady_trade():
    """Each day sells the same: twenty of a staple, and one each of twenty other things."""
    things = ["staple"] * 20 + [f"i{number}" for number in range(20)]
    return [buy(f"u{on}-{at}", item, on + at / 40) for on in range(40) for at, item in enumerate(things)]


@pytest.mark.parametrize(
    ("last_day", "expected"),
    [
        ([], []),
        ([buy(f"new {at}", "i3", 40 + at / 100) for at in range(12)], [("i3", "selling_faster")]),
        ([view(f"new {at}", "i4", 40 + at / 100) for at in range(12)], [("i4", "viewed_more")]),
        ([view("one person", "i4", 40 + at / 10) for at in range(12)], []),
        ([one | {"time": day(40), "user": f"{one['user']}+"} for one in steady_trade()[:200]], []),
    ],
    ids=["steady", "a rush", "a rush of views", "one person", "a busy day"],
)
def test_trending_holds_only_what_outruns_its_usual_pace(last_day, expected):
    views = [one | {"type": "view"} for one in steady_trade()]
    host = trained(in_order(steady_trade() + views), models__products="top-pop")
    assert ids(ask(host, feed="trending")) == []
    feed(host, last_day)
    assert [(entry.id, entry.why.code) for entry in ask(host, feed="trending").items] == expected
    assert ids(ask(host, feed="trending", at=day(70))) == []


@pytest.mark.parametrize("model", ["ranker", "pimf"])
def test_a_page_holds_no_item_or_group_twice_and_earlier_rails_choose_first(model):
    catalogue = [command("item", 0, item=f"i{number}", group=f"g{number // 4}") for number in range(16)]
    host = trained([*catalogue, *two_tastes(), view("u1", "i1", 61), view("u1", "i30", 62)], models__products=model)
    rails = {"seen": {"feed": "recent"}, "top": {}, "more": {"feed": "discover"}, "new": {"feed": "new"}}
    lists = page(host, "u1", rails | {"search": {"candidates": ["i0", "i30", "unheard of"]}}, k=4)
    assert lists.pop("search") == ["unheard of"]
    assert lists["seen"] == ["i30", "i1"]
    listed = [int(item[1:]) for rail in lists.values() for item in rail]
    assert len({f"g{number // 4}" if number < 16 else number for number in listed}) == len(listed) == 14
    assert lists["top"] == ids(ask(host, "u1", k=4, exclude=["i0", "i1", "i2", "i3", "i30"]))
    assert page(host, "u1", {"a": {"candidates": ["x"]}, "b": {"candidates": ["x", "y"]}}) == {"a": ["x"], "b": ["y"]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "`rails` is an object of requests"),
        ({"rails": [{"k": 1}]}, "`rails` is an object of requests"),
        ({"rails": {"top": 4}}, "in the rail 'top', a request is an object"),
        ({"rails": {"top": {"user": "bob"}}}, "a page is for one user"),
        ({"rails": {"top": {"kk": 1}}}, "in the rail 'top', there is no parameter 'kk'"),
        ({"rail": {}}, "did you mean 'rails'"),
        ({"rails": {str(number): {} for number in range(33)}}, "the limit is 32"),
        ({"k": 6000, "rails": {"a": {}, "b": {}}}, "the limit for a page is 10,000"),
    ],
)
def test_a_bad_page_is_told_why(fields, words):
    with pytest.raises(EventError, match=words):
        parse_page(fields, 0)


def test_an_entry_has_its_reason_as_data_and_the_catalogues_facts():
    title = "Printer " + "with a great many features, " * 26
    catalogue = [
        command("item", 0, item="printer", title=title),
        command("item", 0, item="ink", group="inks", attributes={"url": "/ink"}),
    ]
    host = trained(catalogue + [buy(f"u{at}", item, 1 + at) for at in range(30) for item in ("printer", "ink")])
    entry = ask(host, items=["printer"], candidates=["ink"]).items[0]
    assert msgspec.to_builtins(entry) | {"score": 0} == {
        "id": "ink",
        "score": 0,
        "reason": "often bought with Printer with a great many features, with a…",
        "why": {"code": "bought_with", "item": "printer"},
        "group": "inks",
        "attributes": {"url": "/ink"},
    }
    entry.attributes.clear()
    feed(host, [command("item", 40, item="printer", title="Laser printer")])
    entry = ask(host, items=["printer"]).items[0]
    assert (entry.reason, entry.attributes) == ("often bought with Laser printer", {"url": "/ink"})


def test_the_manual_has_every_feed_and_every_code():
    manual = text_of("docs/reference/lists.md") + text_of("docs/reference/reasons.md")
    assert [name for name in (*ASKABLE, *SENTENCES) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("others", [0, 300])
def test_a_cart_that_arrives_after_its_purchase_is_not_left_in_the_cart(others):
    later = [buy("ann", f"other {number}", 62) for number in range(others)]
    carts = [command("cart", 60.5, user="ann", item="i1"), command("cart", 63, user="ann", item="i2")]
    host = trained([*two_tastes(), buy("ann", "i1", 61), *later, *carts, buy("ann", "i2", 62.5)])
    entries = ask(host, "ann", candidates=["i1", "i2"]).items
    assert [entry.id for entry in entries if entry.why.code == "in_cart"] == ["i2"]


def test_discover_leaves_out_what_was_viewed_thousands_of_views_ago():
    draw = random.Random(0)
    early = [view("ann", f"i{number}", 61) for number in range(30)]
    host = trained(
        [*two_tastes(), *early, *(view("ann", f"v{draw.randrange(20)}", 62 + at / 1e4) for at in range(2100))]
    )
    viewed = {event["item"] for event in early}
    for wishes in ({}, {"boost": {"i1": 100}}, {"candidates": ["i1", "i35"]}):
        listed = ids(ask(host, "ann", feed="discover", **wishes))
        assert listed and viewed.isdisjoint(listed)
