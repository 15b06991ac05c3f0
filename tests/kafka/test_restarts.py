"""Workers answer through a rolling restart, and outlast one broker restart after another."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from threading import Event
from urllib.parse import urlsplit

import pytest

from tests.kafka.apache import PATIENCE_SECONDS, Apache
from tests.kafka.brokers import Brokers
from tests.kafka.workers import Workers
from tiderec.stream.kafka.transport import BY_KEY

BROKER_RESTARTS = int(os.environ.get("TIDEREC_TEST_RESTARTS", 2))
USERS = 2000


@pytest.fixture
def kafka(tmp_path):
    """One broker, since three would leave a small machine little time for the load."""
    with closing(Apache(tmp_path / "kafka")) as kafka:
        kafka.start()
        yield kafka


@pytest.fixture
def bare(kafka):
    with closing(Brokers(kafka.address())) as brokers:
        yield brokers


def status_of(url):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", parts.path)
        return connection.getresponse().status


def start_healthy(workers, name):
    """Returns the worker's address, as soon as a load balancer would use it."""
    workers.start(name, "--port", 0)
    url = workers.until(lambda: workers.notes(name, "listening"))[0]["url"]
    workers.until(lambda: status_of(f"{url}health") == 200)
    return url


def shop(brokers, draw, how_many):
    for _ in range(how_many):
        kind, user = draw.choice(["view", "view", "purchase"]), f"u{draw.randrange(USERS)}"
        event = {"type": kind, "user": user, "item": f"i{int(draw.random() ** 2 * 500)}"}
        brokers.log.send(brokers.topics.events, BY_KEY, user.encode(), json.dumps(event))


@contextmanager
def under_load(brokers, urls):
    """Sends up to 100 events and 20 reads a second, and gives a list of futures: each read's status and seconds."""
    draw, reads, is_over = random.Random(0), [], Event()

    def read(url, began):
        return status_of(url), time.monotonic() - began

    def drive():
        while not is_over.wait(0.05):
            shop(brokers, draw, 5)
            url = f"{draw.choice([*urls.values()])}users/u{draw.randrange(USERS)}/products"
            reads.append(pool.submit(read, url, time.monotonic()))

    with ThreadPoolExecutor(64) as pool:
        driving = pool.submit(drive)
        try:
            yield reads
        finally:
            is_over.set()
            driving.result()


def test_no_read_fails_in_a_rolling_restart(brokers, tmp_path):
    workers = Workers(brokers, tmp_path)
    workers.environment = {}
    shop(brokers, random.Random(1), 20_000)
    urls = {name: start_healthy(workers, name) for name in "ab"}
    workers.until(lambda: workers.owns("a", 2) and workers.owns("b", 2))
    workers.drain(time.time_ns() // 10**6)
    with under_load(brokers, urls) as reads:
        for name in "abab":
            del urls[name]
            time.sleep(0.2)
            wait(list(reads))  # as a load balancer drains it
            workers.end(name)
            urls[name] = start_healthy(workers, name)
        workers.until(lambda: workers.owns("a", 2) and workers.owns("b", 2))
    statuses, seconds = zip(*(one.result() for one in reads), strict=True)
    print(f"{len(reads)} reads, {sum(one > 2 for one in seconds)} over two seconds, the longest {max(seconds):.2f}")
    assert set(statuses) == {200}


def test_workers_go_on_after_each_restart_of_their_only_broker(kafka, brokers, tmp_path):
    [node], workers, draw = kafka.nodes, Workers(brokers, tmp_path), random.Random(2)
    urls = [start_healthy(workers, name) for name in "ab"]
    for number in range(BROKER_RESTARTS):
        shop(brokers, draw, 200)
        brokers.log.flush()
        node.stop(signal.SIGKILL if number % 2 else signal.SIGTERM)
        kafka.start()
        workers.drain(time.time_ns() // 10**6)
        for url in [f"{url}users/u{user}" for url in urls for user in range(8)]:
            workers.until(lambda url=url: status_of(url) == 200)
    workers.stop_with_all_in("a", time.time_ns() // 10**6)
    counts = json.loads(brokers.run("inspect", "--json", "--state", tmp_path / "a").stdout)["events"]
    assert counts["view"] + counts["purchase"] == 200 * BROKER_RESTARTS
