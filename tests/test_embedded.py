"""A `Recommender` among a program's threads and processes."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import Served, eventually
from tests.worlds import buy, command, day, ids, two_tastes
from tiderec import Recommender
from tiderec.errors import StateError
from tiderec.state.rocks import Store
from tiderec.workers import durable, tail
from tiderec.workers.embedded import Embedded
from tiderec.workers.sharing import EngineLock

USERS = [f"u{number}" for number in range(40)]


@pytest.fixture
def state(tmp_path):
    with Recommender(tmp_path / "state") as shop:
        for event in two_tastes(users=len(USERS)):
            shop.learn_one(event)
    return tmp_path / "state"


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("read_only", [False, True])
def test_threads_get_their_own_lists(state, read_only, restless_threads):
    with Recommender(state, read_only=read_only) as shop, ThreadPoolExecutor(8) as pool:
        expected = [shop.recommend(user) for user in USERS]
        everyone = [pool.submit(lambda: {one.user: one for one in shop.recommend_all()}) for _ in range(3)]
        assert list(pool.map(shop.recommend, USERS * 50)) == expected * 50
        assert all([lists.result()[user] for user in USERS] == expected for lists in everyone)


def test_threads_that_learn_lose_nothing(state, restless_threads):
    def shop_for_a_while(user):
        for number in range(30):
            shop.learn_one(buy(user, f"i{number}", 61))
            assert shop.inspect(user)["purchases"] == 17 + number
        shop.commit()

    with Recommender(state) as shop, ThreadPoolExecutor(8) as pool:
        list(pool.map(shop_for_a_while, USERS[:8]))
    with Recommender(state) as shop:
        assert [shop.inspect(user)["purchases"] for user in USERS[:9]] == [46] * 8 + [16]


def test_a_reader_follows_the_writers_commits_and_changes_nothing(state):
    with Recommender(state) as writer, Recommender(state, read_only=True) as reader:
        earlier = reader.recommend_all()
        next(earlier)
        for event in (buy("ann", "i0", 61), buy("ann", "i2", 62), {"type": "erase", "user": "u1", "time": day(63)}):
            before = reader.inspect()
            writer.learn_one(event)
            assert writer.inspect() != reader.inspect() == before
            writer.commit()
            eventually(lambda: reader.inspect() == writer.inspect())
            assert reader.recommend("ann") == writer.recommend("ann")
        assert len(list(earlier)) == len(USERS) - 1
        for change in (lambda: reader.learn_one(event), lambda: reader.learn_many([event]), reader.commit):
            with pytest.raises(StateError, match="read-only"):
                change()
    with pytest.raises(StateError, match="needs a state"):
        Recommender(read_only=True)


def count_openings(monkeypatch):
    openings, open_to_read = [], Embedded._open_to_read
    monkeypatch.setattr(Embedded, "_open_to_read", lambda self: openings.append(1) or open_to_read(self))
    return openings


def test_a_reader_sees_each_acknowledged_event_without_opening_the_state_again(state, monkeypatch):
    openings = count_openings(monkeypatch)
    with Served(state) as server, Recommender(state, read_only=True) as reader:
        for number in range(40):
            server.post(command("cart", 61 + number / 100, user=f"guest {number}", item=f"i{number}"))
            mine, theirs = reader.recommend(f"guest {number}", at=day(62)), server.ids(f"guest {number}", at=day(62))
            assert ids(mine) == theirs and mine.items[0].why.code == "in_cart"
        assert not openings
        server.post(buy("a secret name", "i1", 62), command("erase", 63, user="guest 0"))
        server.post(command("erase", 64, user="a secret name"))
        assert reader.inspect("guest 0")["carts"] == [] and openings
        assert not any(b"a secret name" in path.read_bytes() for path in state.glob("TAIL*"))


@pytest.mark.parametrize("mishap", ["none", "long absence", "damage", "large write"])
def test_a_reader_that_cannot_follow_the_tail_opens_the_state_again(state, monkeypatch, mishap):
    openings = count_openings(monkeypatch)
    monkeypatch.setattr(tail, "_MOST_FILE_BYTES", 0 if mishap == "long absence" else 2**20)
    monkeypatch.setattr(tail, "_MOST_RECORD_BYTES", 10 if mishap == "large write" else 2**20)
    with Recommender(state) as writer, Recommender(state, read_only=True) as reader:
        for number in range(4):
            writer.learn_many([buy("ann", f"i{number}", 61 + number), {"type": "purchase"}])
            writer.commit()
        if mishap == "damage":
            (state / "TAIL").write_bytes((state / "TAIL").read_bytes().replace(b"ann", b"bob"))
        assert reader.recommend("ann") == writer.recommend("ann")
        assert reader.inspect() == writer.inspect()
        assert len(openings) == (mishap != "none")


def test_lists_are_whole_while_another_thread_learns(state, restless_threads):
    def learn():
        for number in range(150):  # each new item and shopper makes arrays grow
            shop.learn_one(buy(f"new {number}", f"novelty {number}", 61 + number / 100))
            shop.item("i0")

    def read(user):
        listed = ids(shop.recommend(user, per_category=50, exclude=["i1"]))
        return len(set(listed) - {"i1"})

    with Recommender(state) as shop, ThreadPoolExecutor(4) as pool:
        learning = pool.submit(learn)
        assert set(pool.map(read, USERS * 15)) == {10}
        learning.result()


def test_a_writer_waits_for_the_kernels_under_way_and_lets_no_more_begin_aside():
    lock, order, began, may_end = EngineLock(), [], threading.Event(), threading.Event()

    def read(kernel):
        with lock.mutex:
            lock.aside(kernel)
            order.append("read")

    def write():
        with lock.mutex:
            lock.exclude_readers()
            order.append("write")

    with ThreadPoolExecutor(2) as pool:
        pool.submit(read, lambda: (began.set(), may_end.wait()))
        began.wait()
        read(lambda: None)  # beside the first
        pool.submit(write)
        eventually(lambda: lock._writers)
        read(lambda: order.append(lock._kernels))
        may_end.set()
    assert order == ["read", 1, "read", "read", "write"]


def test_an_idle_recommender_commits(state, monkeypatch):
    monkeypatch.setattr(durable, "_COMMIT_SECONDS", 0.05)
    with Recommender(state) as writer, Recommender(state, read_only=True) as reader:
        for count in (1, 2):
            writer.learn_one(buy("ann", "tea", 60 + count))
            eventually(lambda count=count: reader.inspect("ann")["purchases"] == count)


def test_nothing_is_committed_after_a_commit_has_failed(state, monkeypatch):
    def fail(*_):
        raise StateError("the disk is full")

    with Recommender(state) as shop:
        shop.learn_one(buy("ann", "tea", 61))
        with monkeypatch.context() as patch, pytest.raises(StateError, match="disk is full"):
            patch.setattr(Store, "write", fail)
            shop.commit()
        with pytest.raises(StateError, match="closed, since a commit failed: the disk is full"):
            shop.learn_one(buy("bob", "tea", 62))
    with Recommender(state) as shop:
        assert shop.inspect()["events"] == {"purchase": 16 * len(USERS)}


FORKING = """
import os, signal, sys, threading, time
from tiderec import Recommender, TiderecError

def buy(shop, user):
    shop.learn_one({"type": "purchase", "user": user, "item": "i0", "time": "2024-02-01"})

def pester():
    while True:
        shop.recommend("u1")

state, other = sys.argv[1:]
shop, in_memory = Recommender(state), Recommender()
buy(shop, "early"), buy(in_memory, "early")
in_memory.learn_one({"type": "refit"}), in_memory.inspect()
threading.Thread(target=pester, daemon=True).start()
if not (child := os.fork()):
    signal.alarm(100)
    assert shop.inspect("early")["purchases"] == 1
    try:
        buy(shop, "child")
    except TiderecError as error:
        print(error)
    while not shop.inspect("late")["purchases"]:
        time.sleep(0.01)
    buy(in_memory, "child"), in_memory.learn_one({"type": "refit"})
    assert in_memory.inspect()["events"] == {"purchase": 2, "refit": 2}
    with Recommender(other) as own:
        buy(own, "child")
    sys.exit(7)
buy(shop, "late"), shop.learn_one({"type": "erase", "user": "u2", "time": "2024-02-02"}), shop.commit()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
os._exit(0)
"""


def test_a_forked_child_reads_on_and_neither_commits_nor_hangs(state, tmp_path):
    result = subprocess.run([sys.executable, "-c", FORKING, state, tmp_path / "other"], capture_output=True, text=True)
    assert result.stdout.endswith("only the parent process may change its state\n7\n"), result.stderr
    with Recommender(state) as shop:
        assert [shop.inspect(user)["purchases"] for user in ("early", "late", "child", "u2")] == [1, 1, 0, 0]
