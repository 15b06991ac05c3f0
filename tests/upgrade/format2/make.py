"""Writes these fixtures, from generated events. Run it here, with a checkout of commit f142cb1 on PYTHONPATH.

The folder `journal` is as a killed server leaves one. In the cluster, worker a was stopped, and b was killed after
it had sent some guests' records and before it had saved.
"""

import lzma
import random
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from tests.upgrade.format1.make import tiderec
from tests.worlds import day, feed
from tiderec.workers.durable import DurableEngine

PREFIX = "upgrade-test"
PEOPLE = [f"p{number}" for number in range(12)]
ERASED, VISITS = "p11", 150
SETTINGS = {"experiment.name": "spring", "experiment.arms": {"a": {}, "b": {}}, "publish.feeds": ["products", "due"]}


def visit(number):
    """A guest looks around, signs in and buys. Every fifth visit is by a person who is signed in already."""
    draw, person = random.Random(number), PEOPLE[number % 12]
    user = person if number % 5 == 4 else f"g{number}"
    item, other = (f"i{one}" for one in draw.sample(range(15), 2))
    friend = PEOPLE[(number + draw.randint(1, 10)) % 11]
    events = [
        {"type": "shown", "items": [other, "never-sold", item], "slot": draw.choice(["home", "mail"])},
        {"type": "click", "item": item, "slot": None},
        {"type": "purchase", "item": item, "price": 2.55, "quantity": 3},
        {"type": "cart", "item": other},
        draw.choice(
            [
                {"type": "refund", "item": item, "quantity": draw.choice([1, 3])},
                {"type": "dismiss", "item": other},
                {"type": "rating", "item": item, "value": draw.randint(1, 5)},
                {"type": "follow", "target": friend} if friend != person else {"type": "view", "item": item},
            ]
        ),
        {"type": "merge", "target": person} if user != person else {"type": "view", "item": other},
        {"type": "purchase", "item": f"i{number % 4}", "price": 10},
    ]
    events += [{"type": "erase", "user": ERASED}] if number == 100 else []
    events += [{"type": "shown", "user": "p0", "items": ["dull"]}] if 120 <= number < 127 else []
    return [{"user": user, "time": day(number / 4 + at / 999), **event} for at, event in enumerate(events)]


def visits(start, stop):
    return [event for number in range(start, stop) for event in visit(number)]


def said(engine):
    users = {user: engine.describe(user) for user in PEOPLE}
    lists = {user: engine.recommend(user, "products") for user in PEOPLE}
    return {"events": engine.summary()["events"], "users": users, "report": engine.report(), "lists": lists}


def keep(name, folder):
    with DurableEngine(folder, read_only=True) as reader:
        Path(f"{name}.json.xz").write_bytes(lzma.compress(msgspec.json.encode(said(reader.engine))))
    for log in folder.glob("LOG*"):
        log.unlink()
    shutil.make_archive(name, "xztar", folder, owner="root", group="root")


def make_folders(scratch):
    from tiderec.schema.batch import Batch
    from tiderec.schema.events import parse_event

    with DurableEngine(scratch / "journal", SETTINGS, publish=True) as host:
        feed(host, visits(0, 130))
        host.commit()
        for number in range(130, VISITS):
            host.engine.apply(batch := Batch.of(map(parse_event, visit(number))))
            host.journal(batch)
    with DurableEngine(shutil.copytree(scratch / "journal", scratch / "plain"), publish=True) as host:
        host.commit()
    tiderec("backup", scratch / "backup", "--state", scratch / "plain")
    for name in ("plain", "journal", "backup"):
        keep(name, scratch / name)


def make_cluster():
    from tests.cluster.simulation import Cluster

    cluster = Cluster(0, SETTINGS | {"kafka.prefix": PREFIX, "models.products": "top-pop"})
    for overrides, some in (({}, visits(0, 60)), ({"kafka.snapshot_mb": 0.001}, []), ({}, visits(60, 110))):
        for name in "ab":
            if name in cluster.nodes:
                cluster.stop(name)
            cluster.start(name, overrides | {"kafka.checkpoint_seconds": 5})
        cluster.send(some, 0)
        cluster.settle()
    cluster.stop("b")
    cluster.start("b", {"kafka.checkpoint_seconds": 1000})
    cluster.run(200)
    cluster.send(visits(110, 135), 0)
    cluster.run(40)
    assert cluster.nodes["b"].worker.replica.is_dirty
    cluster.stop("a")
    cluster.kill("b")
    cluster.send(visits(135, VISITS), 0)
    records = [
        (*one.place, one.sent_ms, one.key, one.value) for name in cluster.topics for one in cluster.records(name)
    ]
    disks = {name: disk.values for name, disk in cluster.disks.items()}
    held = msgspec.msgpack.encode({"now_ms": cluster.now, "records": records, "disks": disks})
    Path("cluster.msgpack.xz").write_bytes(lzma.compress(held, preset=9))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        make_folders(Path(scratch))
    make_cluster()
