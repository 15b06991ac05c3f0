"""The rules of the `ratings` and `sites` feeds."""

import random

import numpy as np
import pytest

from tests.cluster.simulation import Cluster
from tests.social.worlds import ITEMS, PEOPLE, REFIT, ask, leaning, rate, scores, search, tag, trust, two_camps, visit
from tests.worlds import buy, command, feed, follow, ids, trained
from tiderec.models import MODELS
from tiderec.workers.durable import DurableEngine


def trusted(host, user):
    return {link["target"]: link["value"] for link in host.engine.describe(user)["trust"] if link["value"]}


def searches_of(user, camp):
    return [search(user, f"topic {n} of {camp}") for n in range(3)] * 8 + [search(user, f"topic 0 of {1 - camp}")]


def browsing():
    """Even users visit even sites much more than odd ones, and mostly search for other things than odd users."""
    visits = [visit(event["user"], event["item"], 3 ** event["value"]) for event in two_camps()]
    return visits + [one for user in range(PEOPLE) for one in searches_of(f"u{user}", user % 2)]


@pytest.mark.parametrize("name", MODELS["ratings"])
def test_one_rave_does_not_put_an_item_on_top(name):
    draw = random.Random(0)
    ratings = [
        rate(f"u{u}", f"i{i}", draw.choice([3, 4, 4 + i % 2])) for u in range(60) for i in draw.sample(range(30), 10)
    ]
    host = trained([*ratings, *(rate(f"u{n}", f"obscure {n}", 5) for n in range(20)), REFIT], models__ratings=name)
    for user in ("u3", "u40", "a stranger"):
        assert not any("obscure" in item for item in ids(ask(host, user)))


def test_a_list_leans_to_what_people_like_the_user_have_rated():
    draw = random.Random(0)
    ratings = [
        rate(f"u{u}", f"i{i}", draw.randint(3, 5)) for u in range(200) for i in draw.sample(range(u % 2, 400, 2), 30)
    ]
    host = trained(ratings)
    assert [{int(item[1:]) % 2 for item in ids(ask(host, user))} for user in ("u0", "u1")] == [{0}, {1}]


def test_a_list_does_not_give_away_what_one_friend_has_rated():
    secrets = [rate("u0", f"secret {n}", 5) for n in range(5)]
    host = trained([*two_camps(), *secrets, trust("snoop", "u0"), REFIT])
    assert not any("secret" in item for item in ids(ask(host, "snoop")))


def test_candidates_are_scored_whoever_and_whatever_they_are():
    host = trained([*two_camps(), rate("u0", "i0", 5), REFIT])
    assert scores(host, "u0", ["i0", "never heard of"]) == pytest.approx([4.7, 3], abs=0.5)
    assert scores(host, "a stranger", ["i0", "never heard of"]) == pytest.approx([3, 3], abs=0.5)
    assert ask(host, "a stranger").model == "top-pop"
    assert "i0" not in ids(ask(host, "u0", k=1000))


def test_reasons_give_an_average_only_of_a_crowd():
    crowd = [rate(f"u{n}", "known", value) for n, value in enumerate([5, 5, 4, 4, 1])]
    host = trained([*crowd, rate("u4", "known", 4), rate("u0", "rare", 2), tag("u0", "tagged", "fine")])
    assert {
        entry.id: entry.reason for entry in ask(host, "a stranger", candidates=["known", "rare", "tagged"]).items
    } == {
        "known": "rated 4.4 on average by 5 people",
        "rare": "rated by 1 person",
        "tagged": "not rated yet",
    }


def test_a_rating_that_arrives_late_does_not_replace_a_later_one():
    host = trained(
        [rate("bob", "x", 3, on=0), rate("bob", "y", 3, on=1), rate("ann", "x", 5, on=3), rate("ann", "x", 1, on=2)]
    )
    assert host.engine.describe("ann")["ratings"] == [{"item": "x", "value": 5, "time": "2023-11-18T00:00:00Z"}]


@pytest.mark.parametrize(("name", "events"), [("ratings", two_camps()), ("sites", browsing())])
def test_the_catalogue_gives_titles_and_categories_and_withdraws_items(name, events):
    host = trained(
        events + [command("item", 0, item=f"i{n}", title=f"No. {n}", category=f"c{n % 4}") for n in range(ITEMS)]
    )
    assert host.engine.main_feed == name
    first = ask(host, "new", name).items[0]
    assert first.title == f"No. {first.id[1:]}"
    assert {int(item[1:]) % 4 for item in ids(ask(host, "u0", name, category="c1"))} == {1}
    assert ids(ask(host, "u0", name, category="none")) == []
    feed(host, [command("item", 0, item=item, available=False) for item in (first.id, "gone")])
    assert (
        len(set(ids(ask(host, "new", name, k=1000))) - {first.id})
        == len(ids(ask(host, "new", name, k=1000)))
        == ITEMS - 1
    )
    assert ids(ask(host, "new", name, candidates=[first.id, "gone", "other"])) == ["other"]
    feed(host, [buy("ann", "i1", 0)])
    assert host.engine.main_feed == "products"


def test_follows_stand_in_for_trust_until_there_is_some():
    host = trained([follow("ann", "u0"), follow("ann", "u1"), follow("ann", "u1", type="unfollow")])
    assert list(host.engine._domains) == ["follows"]
    feed(host, [*two_camps(), follow("ann", "u2"), follow("ann", "u3"), follow("u3", "ann", type="block"), REFIT])
    assert trusted(host, "ann") == {"u0": 1, "u2": 1}
    assert leaning(host, "ann") > 0.5
    feed(
        host, [follow("ann", "u4"), trust("bob", "u1", 0.5), follow("ann", "u6"), follow("bob", "u1", type="unfollow")]
    )
    assert (trusted(host, "ann"), trusted(host, "bob")) == ({}, {"u1": 0.5})
    feed(host, [follow("u1", "bob", type="block")])
    assert trusted(host, "bob") == {}


def medley():
    """Follows come before the first rating, and the first trust event well after it."""
    draw, events = random.Random(0), []
    for at in range(900):
        (user, other), item, on = draw.sample([f"u{n}" for n in range(20)], 2), f"i{draw.randrange(25)}", at / 100
        choices = [
            follow(user, other, on, draw.choice(["follow"] * 4 + ["unfollow", "block"])),
            visit(user, item, 2, on),
        ]
        choices += [command("request", on, user=user, feed=draw.choice(["ratings", "sites"])), search(user, item, on)]
        choices += [rate(user, item, draw.randint(1, 5), on - draw.choice([0, 0, 2])), tag(user, item, other, on)] * (
            at > 150
        )
        choices += [trust(user, other, draw.choice([1, -1, 0]), on)] * (at > 500)
        events.append(command("erase", on, user=user) if at % 130 == 99 else draw.choice(choices))
    return events


@pytest.mark.parametrize("name", ["social", "rste"])
@pytest.mark.parametrize("size", [1, 83])
def test_batch_sizes_and_restarts_change_no_list(name, size, tmp_path):
    settings = {"models.ratings": name, "models.follows": "top-pop", "refit.min_events": 100}
    events, lists = medley(), []
    for start in range(0, len(events), 166):
        with DurableEngine(tmp_path, settings, publish=True) as host:
            for at in range(start, start + 166, size):
                lists += feed(host, events[at : at + size]) if at < len(events) else []
            host.commit()
    assert lists == feed(DurableEngine(None, settings, publish=True), events)


def test_the_lists_of_cells_agree_with_a_dictionary():
    draw, host, held = random.Random(0), trained([]), {}
    for _ in range(600):
        (user, target), value = draw.sample("abcdefg", 2), draw.choice([0, 0, 1, 2, -1])
        if draw.random() < 0.02:
            feed(host, [command("erase", 0, user=user)])
            held = {pair: one for pair, one in held.items() if user not in pair}
            continue
        feed(host, [trust(user, target, value)])
        held.pop((user, target), None)
        held |= {(user, target): value} if value else {}
        state = host.engine._domains["ratings"].feedback
        for name in "abcdefg":
            entries = [(state.users.name(row), one) for row, one in state.links.latest(state.users.row(name)).tolist()]
            assert entries[::-1] == [(other, one) for (own, other), one in held.items() if own == name]
            assert host.engine.describe(name)["trust_received"] == sum(other == name for _, other in held)


@pytest.mark.parametrize("models", [("social", "log-normal"), ("sorec-user", "cpfm")])
def test_export_shows_what_is_held_and_erasure_takes_it_all(models):
    own = [rate("ann", "i1", 4), rate("ann", "private film", 2), trust("ann", "u1", -1), trust("u2", "ann")]
    own += [tag("ann", "i1", "private tag"), visit("ann", "private site", 3), search("ann", "private query")]
    host = trained([*two_camps(), *browsing(), *own, REFIT], models__ratings=models[0], models__sites=models[1])
    held = host.engine.describe("ann")
    assert [(one["item"], one["value"]) for one in held["ratings"]] == [("i1", 4), ("private film", 2)]
    assert (trusted(host, "ann"), held["trust_received"], held["tags"][0]["tag"]) == ({"u1": -1}, 1, "private tag")
    assert (held["visits"][0]["count"], held["searches"][0]["query"]) == (3, "private query")
    assert all(any(map(any, held[part].values())) for part in ("rating_factors", "site_factors"))
    rows = {name: domain.feedback.users.row("ann") for name, domain in host.engine._domains.items()}
    for events in ([command("erase", 0, user="ann")], [REFIT]):
        feed(host, events)
        host.commit()
        assert not any(b"private" in value for value in host.store.values.values())
        assert host.engine.describe("ann") == host.engine.describe("nobody") | {"user": "ann"}
        assert host.engine.describe("u2")["trust"] == []
        for name, row in rows.items():
            state = host.engine._domains[name].feedback
            assert not any(relation.of_user(row).size for relation in state.relations)
            assert not any(map(any, host.engine._domains[name].model.describe(row).values()))


@pytest.mark.parametrize("name", MODELS["sites"])
def test_visits_add_up_and_count_at_once(name):
    host = trained([*browsing(), REFIT], models__sites=name)
    feed(
        host,
        [visit("new", f"i{item}", 3) for item in range(8)]
        + [visit("new", f"i{item}", 10) for item in (0, 2, 4, 6) * 20],
    )
    assert [one["count"] for one in host.engine.describe("new")["visits"]] == [203, 3] * 4
    predicted = np.array(scores(host, "new", [f"i{item}" for item in range(8, ITEMS)], "sites"))
    assert predicted[0::2].min() > 1.5 * predicted[1::2].max() > 0


def test_a_site_is_listed_only_once_two_people_have_visited_it():
    host = trained(
        [visit("ann", "diary", 9), visit("ann", "diary", 9), visit("ann", "news", 1), visit("bob", "news", 1)]
    )
    assert [ids(ask(host, user, "sites")) for user in ("bob", "a stranger")] == [[], ["news"]]
    feed(host, [visit("cy", "diary", 1)])
    assert ids(ask(host, "bob", "sites")) == ["diary"]


@pytest.mark.parametrize(("name", "learns"), [("log-normal", True), ("cpfm", True), ("pfm", False)])
def test_searches_tell_of_a_user_without_visits(name, learns):
    host = trained([*browsing(), *searches_of("even", 0), *searches_of("odd", 1), REFIT], models__sites=name)
    assert (leaning(host, "even", "sites") - leaning(host, "odd", "sites") > 10) == learns


def test_every_worker_of_a_cluster_serves_both_feeds():
    cluster, users = Cluster(), [f"u{number}" for number in range(8)]
    for name in "ab":
        cluster.start(name)
    requests = [command("request", 1, user=user, feed=name, id="q") for user in users for name in ("ratings", "sites")]
    for events in ([*two_camps(), *browsing()], [REFIT], requests):
        cluster.send(events)
        cluster.settle()
    answers = [one for one in cluster.lists() if one.request]
    assert len({cluster.owner(user) for user in users}) == 2
    assert sorted(one.model for one in answers) == ["log-normal"] * 8 + ["social"] * 8
    assert all(int(item[1:]) % 2 == int(one.user[1:]) % 2 for one in answers for item in ids(one)[:5])


def test_a_refit_follows_a_restart_though_the_newest_raters_were_erased(tmp_path):
    newest = [f"late{number}" for number in range(3)]
    with DurableEngine(tmp_path) as host:
        feed(host, [*two_camps(), *(rate(user, "i0", 5) for user in newest)])
        feed(host, [command("erase", 400, user=user) for user in newest])
        host.commit()
    with DurableEngine(tmp_path) as host:
        refits = host.engine.refit_count
        feed(host, [REFIT])
        assert host.engine.refit_count > refits
