"""When lists are published."""

import pytest

from tests.worlds import buy, command, day, devices, feed, follow, ids, trained, two_circles, two_tastes
from tiderec.errors import SettingsError
from tiderec.schema.events import format_time
from tiderec.schema.fields import parse_time


def of(user, lists):
    return [one for one in lists if one.user == user]


def test_a_basket_is_published_once_when_the_clock_has_passed_it():
    host = trained(two_tastes(), publish=True)
    basket = [buy("ann", item, 61) for item in ("i0", "i2", "i4")]
    assert not of("ann", feed(host, [basket[0], buy("bob", "i1", 61), *basket[1:]]))
    (published,) = of("ann", feed(host, [command("tick", 61.5)]))
    assert (published.feed, published.request, published.model) == ("products", None, "ranker")
    assert parse_time(published.time) == day(61) + 200
    assert ids(published) == ids(host.engine.recommend("ann", at=day(61) + 200))


def test_time_alone_changes_the_published_list():
    host = trained(devices(), publish=True)
    lists = of("ann", feed(host, [buy("ann", "device-0", 121), command("tick", 145)]))

    def first_on(number):
        return ids([one for one in lists if parse_time(one.time) <= day(121 + number + 0.5)][-1])[0]

    assert (first_on(3), first_on(17)) == ("case-0", "refill-0")


def test_an_unchanged_list_is_not_published_again():
    events = [buy(user, "tea", 0) for user in ("ann", "bob")] + [buy("ann", "tea", 5), command("tick", 30)]
    assert [ids(one) for one in of("ann", feed(trained([], publish=True), events))] == [["tea"]]


def test_versions_rise_with_each_published_list():
    versions = [one.version for one in feed(trained([], publish=True), two_tastes(users=10))]
    assert len(versions) > 20
    assert versions == sorted(set(versions))


def test_nothing_unrequested_is_made_without_publishing():
    lists = feed(trained([]), [*two_tastes(users=10), command("request", 70, user="u1", id="q"), command("tick", 80)])
    assert [one.request for one in lists] == ["q"]


def test_a_request_moves_neither_the_clock_nor_the_timers():
    host = trained(two_tastes(users=10), publish=True)
    clock = host.engine.clock
    assert len(feed(host, [command("request", 80, user="u1")])) == 1
    assert host.engine.clock == clock


def test_a_block_refreshes_the_lists_of_both_sides():
    host = trained([*two_circles(users=30, each=8), command("tick", 10)], publish=True)
    blocker = ids(host.engine.recommend("u0", "follows"))[0]
    lists = feed(host, [follow(blocker, "u0", 10.1, "block"), command("tick", 10.1001)])
    assert blocker not in ids(of("u0", lists)[-1])


def test_a_misspelt_feed_is_refused():
    with pytest.raises(SettingsError, match="there is no feed 'product'"):
        trained([], publish=True, publish__feeds="product,follows")


def test_a_leap_of_months_makes_each_list_once():
    host = trained(two_tastes(), publish=True)
    lists = feed(host, [command("tick", 300)])
    assert {parse_time(one.time) for one in lists} == {day(300)}
    assert len({one.user for one in lists}) == len(lists) > 50


def test_committed_timers_leave_memory_and_still_fire():
    host = trained([buy(f"u{at}", "tea", at / 100) for at in range(50)], publish=True, models__products="top-pop")
    host.commit()
    assert not host.engine._publisher.timers.source.changes
    lists = feed(host, [buy("ann", "jam", 0.6), buy("bob", "jam", 0.6), command("tick", 2)])
    assert {one.user for one in lists if "jam" in ids(one)} == {"ann", "bob", *(f"u{at}" for at in range(50))}


@pytest.mark.parametrize("visitors", [False, True])
def test_a_view_starts_no_list_unless_visitors_are_published(visitors):
    events = [buy("ann", "tea", 0), *(command("view", 0.5, user=user, item="tea") for user in ("ann", "guest"))]
    engine = trained(events, publish=True, models__products="top-pop", publish__visitors=visitors).engine
    assert engine.describe("ann")["published"]["products"]["next_look"] == format_time(day(0.5) + 200)
    assert bool(engine.describe("guest")["published"]) == visitors
