"""What the catalogue says counts the same whenever it arrives, and pack sizes and stray words count for nothing."""

import random

import pytest

from tests.worlds import ask, buy, command, feed, ids, in_order, trained
from tiderec.schema.batch import Batch
from tiderec.schema.events import parse_event
from tiderec.state.content import words_of
from tiderec.state.history import History
from tiderec.workers.durable import DurableEngine

TOPICS = 12


def titles(on):
    return [command("item", on, item=f"i{item}", title=f"topic{item % TOPICS} name{item}") for item in range(1500)]


def readers():
    """Each buys one item of each of four topics, and never a second. An item sells about twice."""
    draw = random.Random(0)
    topics = [(user, (user + step) % TOPICS) for user in range(800) for step in range(4)]
    return in_order(
        buy(f"u{user}", f"i{draw.randrange(topic, 1500, TOPICS)}", draw.uniform(0, 60)) for user, topic in topics
    )


def lists(host):
    return [ids(ask(host, f"u{user}", feed="discover")) for user in range(60)]


def repeated_topics(host):
    """The share of entries that are of a topic that their user has had."""
    return sum((int(item[1:]) - user) % TOPICS < 4 for user, items in enumerate(lists(host)) for item in items) / 600


def relearning(host):
    return host.engine._domains["products"].relearning


def test_a_late_catalogue_is_learned_once_as_if_it_had_come_first():
    early = trained(titles(0) + readers())
    late = trained(readers() + titles(60))
    assert not relearning(early).is_due and relearning(late).is_due
    assert repeated_topics(late) > 0.5
    late.engine.end_catalogue()
    assert max(repeated_topics(late), repeated_topics(early)) < 0.15
    feed(late, titles(61))
    assert not relearning(late).is_due


def test_the_stream_goes_on_meanwhile_and_a_restart_changes_nothing(tmp_path):
    views = [command("view", 61 + number / 1000, user=f"v{number}", item=f"i{number % 1500}") for number in range(2600)]
    steady = trained(readers() + titles(60) + views)
    with DurableEngine(tmp_path, {}) as first:
        feed(first, readers() + titles(60))
        refits = first.engine._refits["products"]
        done = 0
        while not (refits.is_pending and "relearned:pages" in refits._fit.inputs):
            feed(first, [views[done]])
            done += 1
        assert relearning(first).is_due
        first.commit()
    with DurableEngine(tmp_path, {}) as second:
        feed(second, views[done:])
        assert not relearning(second).is_due
        assert lists(second) == lists(steady)


def sizes(on):
    kinds = [f"{name}-{kind}" for name in ("device", "refill") for kind in range(3)]
    return [command("item", on, item=f"{kind}-{size}", group=kind) for kind in kinds for size in range(200)]


def sized_orders():
    """A refill follows its device after 17 days. Each is bought in so many sizes that no pair of those is common."""
    draw = random.Random(0)
    starts = [draw.uniform(0, 40) for _ in range(1200)]
    return in_order(
        buy(f"u{user}", f"{name}-{user % 3}-{draw.randrange(200)}", on + lag)
        for user, on in enumerate(starts)
        for name, lag in (("device", 0), ("refill", 17))
    )


def intervals(host):
    """About how many gaps have been counted for the commonest pair of items."""
    return host.engine._domains["products"].columns.by_name["intervals.pairs"].data["credit"].max()


@pytest.mark.parametrize("model", ["ranker", "pimf"])
def test_late_groups_are_learned_by_a_refit_which_no_event_waits_for(model):
    early = trained([*sizes(0), *sized_orders(), command("tick", 60)], models__products=model)
    late = trained([*sized_orders(), *sizes(60), buy("ann", "device-0-7", 60)], models__products=model)
    assert relearning(late).is_due and intervals(late) < intervals(early) / 10
    feed(late, [command("refit", 60)])
    assert not relearning(late).is_due and intervals(late) == intervals(early)


def test_late_groups_are_learned_the_same_however_the_stream_is_cut():
    views = [command("view", 61 + number / 1000, user=f"v{number}", item="device-0-0") for number in range(1500)]
    events = [*sizes(60), *views]
    whole, pieces = trained(sized_orders() + events), trained(sized_orders())
    for first in range(0, len(events), 97):
        feed(pieces, events[first : first + 97])
    assert not relearning(whole).is_due
    assert ask(whole, "u1").items == ask(pieces, "u1").items


def test_a_server_that_takes_late_groups_a_few_at_a_time_goes_through_the_history_once(monkeypatch):
    host = trained(sized_orders())
    relinked = []
    link_again = History.link_again
    monkeypatch.setattr(History, "link_again", lambda history: relinked.append(link_again(history)))
    list(host.engine.steps(Batch.of(map(parse_event, sizes(60)[:500])), most=32))
    assert len(relinked) == 1


def test_what_was_learned_from_shown_lists_outlasts_a_late_catalogue():
    late = trained(readers() + titles(60))
    shifts = late.engine._domains["products"].columns.by_name["last-layer.shifts"]
    shifts.data[:] = 0.5
    late.engine.end_catalogue()
    assert not relearning(late).is_due and (shifts.data == 0.5).all()


@pytest.mark.parametrize(
    ("title", "words"),
    [
        ("Bananas, 40 lb", "bananas"),
        ("Shampoo 16.9 Fl. Oz (Pack of 2)", "shampoo"),
        ("Cola 12x330ml", "cola"),
        ("Peppers, 48-54 ct", "peppers"),
        ("Phone 15 case, 2-Pack", "phone 15 case"),
        ("B12 gummies", "b12 gummies"),
    ],
)
def test_a_pack_size_is_no_word(title, words):
    assert words_of(title) == words.split()


def test_a_stray_word_makes_no_likeness_across_categories():
    named = {"gasoline-reg unleaded": "fuel", "ground flvr reg coffee": "coffee", "diesel": "fuel"}
    named |= {"head lettuce": "heads", "variety lettuce": "leaves"} | {f"thing{n}": "other" for n in range(40)}
    host = trained([command("item", 0, item=name, title=name, category=kind) for name, kind in named.items()])
    entries = ask(host, feed="similar", items=["gasoline-reg unleaded"], k=50).items
    assert entries[0].id == "diesel"
    assert "like" not in {entry.why.code for entry in entries}
    assert ids(ask(host, feed="similar", items=["head lettuce"], k=1)) == ["variety lettuce"]
