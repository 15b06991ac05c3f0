"""What the ranker's item embeddings add to the walk through others' choices, and to likeness by words."""

import random

from tests.worlds import ask, buy, command, feed, ids, in_order, trained

TOPICS = 20


def topical_shop(**settings):
    """Visitors keep to one topic. Each topic's rare item has only been seen beside one other of its twenty."""
    draw = random.Random(0)
    visits = [[f"{number % TOPICS}-{item}" for item in draw.sample(range(20), 3)] for number in range(4000)]
    visits += [[f"{topic}-0", f"rare-{topic}"] for topic in range(TOPICS) for _ in range(4)]
    visits += [[f"{topic}-1", f"{topic}-2"] for topic in range(TOPICS) for _ in range(2)]  # they fill the last batch
    views = [
        command("view", number / 100 + step / 1000, user=f"v{number}", item=item)
        for number, visit in enumerate(visits)
        for step, item in enumerate(visit)
    ]
    host = trained(views, **settings)
    feed(host, [command("view", 42, user=f"new{topic}", item=f"rare-{topic}") for topic in range(TOPICS)])
    return host


def share_on_topic(host, **wishes):
    lists = [ids(ask(host, f"new{topic}", feed="discover", k=10, **wishes)) for topic in range(TOPICS)]
    return sum(item.startswith(f"{topic}-") for topic, items in enumerate(lists) for item in items) / (10 * TOPICS)


def test_an_item_that_few_have_seen_leads_to_its_topic_though_nobody_saw_those_with_it():
    everything = [f"{topic}-{item}" for topic in range(TOPICS) for item in range(20)]
    host = topical_shop()
    assert min(share_on_topic(host), share_on_topic(host, candidates=everything)) > 0.9
    assert share_on_topic(topical_shop(ranker__without_product_signals="factors"), candidates=everything) < 0.3


def test_an_unsold_item_is_placed_by_what_its_words_follow():
    """Devices and their refills share no word, and the newest refills have never sold."""
    draw = random.Random(0)
    kinds = [(kind, topic, make) for kind in ("device", "refill") for topic in range(TOPICS) for make in range(7)]
    events = [command("item", 0, item=f"{kind}-{topic}-{make}", title=f"{kind}{topic}") for kind, topic, make in kinds]
    for user in range(1500):
        on = draw.uniform(1, 50)
        events.append(buy(f"u{user}", f"device-{user % TOPICS}-{draw.randrange(7)}", on))
        events.append(buy(f"u{user}", f"refill-{user % TOPICS}-{draw.randrange(6)}", on + 2))
    events += [buy(f"new{topic}", f"device-{topic}-0", 53) for topic in range(TOPICS)]
    host = trained(in_order(events), ranker__without_product_signals="content")
    unsold = [f"refill-{topic}-6" for topic in range(TOPICS)]
    firsts = [ids(ask(host, f"new{topic}", candidates=unsold))[0] for topic in range(TOPICS)]
    assert firsts == unsold


def test_a_large_basket_teaches_a_few_lines_from_anywhere_in_it():
    events = [buy(f"u{user}", f"first{user}", 0) for user in range(200)]
    events += [buy(f"u{user}", f"line{line}", 1 + user / 10) for user in range(200) for line in range(20)]
    columns = trained([*events, command("tick", 30)]).engine._domains["products"].columns.by_name
    counts = columns["embeddings.counts"].data[0]
    assert counts["learned"] + counts["waiting"] == 3 * 200
    assert len(set(columns["embeddings.recent"].data[: counts["learned"]])) == 20
