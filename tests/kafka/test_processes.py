"""Real worker processes, RocksDB and the Kafka protocol."""

import json
import random
import signal
import time

import httpx
import pytest

from tests.cluster.test_faults import assert_newest_last, stream
from tests.kafka.workers import MODULES, Workers
from tests.worlds import buy, follow
from tiderec.stream.kafka.client import KafkaClient
from tiderec.stream.kafka.transport import BY_KEY


@pytest.mark.parametrize("module", MODULES)
def test_kills_a_pause_a_join_and_a_wiped_disk(brokers, tmp_path, module):
    workers, events = Workers(brokers, tmp_path, module), stream(3000, 3)
    parts, draw = [events[at : at + 450] for at in range(0, len(events), 450)], random.Random(0)
    with KafkaClient(brokers.kafka) as client:

        def send_and(strike):
            client.send(parts.pop(0))
            time.sleep(draw.uniform(0, 0.1))
            strike()

        workers.start("a")
        workers.start("b")
        workers.until(lambda: workers.owns("a", 2) and workers.owns("b", 2))
        client.send(first := parts.pop(0))
        workers.until(lambda: workers.answered(first))
        send_and(lambda: workers.running["a"].send_signal(signal.SIGSTOP))
        workers.until(lambda: workers.owns("b", 4))
        send_and(lambda: workers.running["a"].send_signal(signal.SIGCONT))
        send_and(lambda: workers.end("b", signal.SIGKILL))
        workers.start("wiped")
        workers.until(lambda: workers.owns("wiped", 2))
        send_and(lambda: workers.end("a", signal.SIGKILL))
        client.send(one for part in parts for one in part)
    workers.assert_exact("wiped", events)
    assert_newest_last(brokers.records(brokers.topics.recommendations))


def test_any_worker_serves_any_user_over_http(brokers, tmp_path):
    workers, users = Workers(brokers, tmp_path), [f"person/{number}" for number in range(8)]
    (config := tmp_path / "tiderec.toml").write_text(
        f'[kafka.inputs."{brokers.kafka.prefix}.orders"]\ntype = "purchase"\ncolumns = {{ user = "customer" }}'
    )
    orders = brokers.create("orders")
    for name in "ab":
        workers.start(name, "--port", 0, "--config", config)
    workers.until(lambda: workers.owns("a", 2) and workers.owns("b", 2))
    a, b = (httpx.Client(base_url=workers.notes(name, "listening")[0]["url"], timeout=120) for name in "ab")
    events = [buy(user, f"i{item}", item) for at, user in enumerate(users) for item in range(at + 1)]
    receipt = a.post("events", json=[*events, follow(users[1], users[0], 9), {"type": "nonsense"}]).json()
    assert (receipt["accepted"], len(receipt["rejected"])) == (len(events) + 1, 1)
    brokers.log.send(orders, BY_KEY, None, b'{"customer": 7, "item": "i1", "time": "2023-11-25"}\n\xff')
    brokers.log.flush()
    workers.until(lambda: b.get("users/7").json().get("purchases") and a.get("users/7").json().get("purchases"))
    paths = [f"users/{user.replace('/', '%2F')}" for user in users]
    for server in (a, b):
        assert [server.get(path).json()["purchases"] for path in paths] == list(range(1, 9))
        assert [len(server.get(f"{path}/buy-again").json()["items"]) for path in paths] == list(range(1, 9))
    rejects = [json.loads(record.value) for record in brokers.records(brokers.topics.rejected)]
    assert {(one["source"], one["reason"]) for one in rejects} == {("http", "unknown_type"), (orders, "bad_json")}

    with a.stream("GET", "stream") as subscription:
        assert b.delete(paths[0]).is_success
        assert users[0] in next(line for line in subscription.iter_lines() if '"erased"' in line)
    assert b.get(paths[0]).json()["purchases"] == 0 and b.get(paths[1]).json()["following"] == []
    assert 'tiderec_events_total{type="purchase"} 37' in b.get("metrics").text
    for name in "ab":
        workers.end(name)
    counts = json.loads(brokers.run("inspect", "--json", "--state", tmp_path / "b").stdout)
    assert (counts["events"]["purchase"], counts["rejected"]) == (37, 2)
    refused = brokers.run("audience", "i1", "--csv", "--state", tmp_path / "b")
    assert (refused.returncode, refused.stdout) == (1, "") and "only that worker's users" in refused.stderr
    assert "worker's folder" in brokers.run("serve", "--port", 0, "--state", tmp_path / "b").stderr
