"""What the catalogue says counts the same whenever it arrives, and pack sizes and stray words count for nothing."""

import random

import pytest

from tests.worlds import ask, buy, command, feed, ids, in_order, trained
from tiderec.state.content import words_of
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
