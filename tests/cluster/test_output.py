"""What a reader of the compacted topic of lists finds under each key."""

import json

import pytest

from tests.cluster.test_behaviour import started
from tests.worlds import buy, command


def last_messages(cluster):
    records = cluster.records(cluster.topics.recommendations)
    return {record.key.decode(): record.value and json.loads(record.value) for record in records}


def test_an_answer_has_its_own_key_and_goes_with_an_erasure():
    cluster = started("a")
    cluster.send([buy("ann", item, 1) for item in ("tea", "jam", "ink")])
    cluster.settle()
    published = last_messages(cluster)["ann|products"]
    cluster.send([command("request", 2, user="ann", k=1), command("request", 2, user="ann", feed="due", id="q")])
    cluster.settle()
    found = last_messages(cluster)
    assert found.keys() == {"ann|products", "ann|products|answer", "ann|due|answer"}
    assert found["ann|products"] == published and len(published["items"]) == 3
    assert len(found["ann|products|answer"]["items"]) == 1 and found["ann|due|answer"]["request"] == "q"
    cluster.send([command("erase", 3, user="ann")])
    cluster.settle()
    assert not any(last_messages(cluster).values())


@pytest.mark.parametrize("meanwhile", [buy("ann", "jam", 2), command("erase", 2, user="ann")], ids=["buy", "erase"])
def test_a_worker_that_wakes_leaves_no_stale_list_last(meanwhile):
    cluster = started("a", "b")
    [sleeper] = [node for node in cluster.nodes.values() if node.worker.replica.owns("ann")]
    cluster.send([buy("ann", "tea", 1)])
    while not any(topic == cluster.topics.recommendations for topic, *_ in sleeper.unsent):
        cluster.run(1)
    sleeper.is_paused = True
    cluster.expel(sleeper)
    cluster.send([meanwhile])
    cluster.run(300)
    newest = last_messages(cluster)
    sleeper.deliver()
    assert last_messages(cluster) != newest
    sleeper.is_paused = False
    sleeper.owned = None  # it learns at once that it has been replaced
    cluster.settle()
    assert last_messages(cluster) == newest
