"""Crashes, backups, erasure and tokens, through the real server."""

import asyncio
import json
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.servers import Served, eventually, first_list, tiderec
from tests.worlds import buy, command, feed, follow, jumble, trained, two_circles, two_tastes
from tiderec import Recommender
from tiderec.errors import SettingsError, StateError
from tiderec.schema.batch import Batch
from tiderec.schema.events import parse_event
from tiderec.schema.fields import parse_time
from tiderec.schema.settings import Http, Settings
from tiderec.state.backup import back_up, restore
from tiderec.state.keys import key_of
from tiderec.state.rocks import Store
from tiderec.stream.http import HttpClient, ServerError
from tiderec.web.app import create_app
from tiderec.web.guard import check_exposure
from tiderec.workers.durable import DurableEngine
from tiderec.workers.live import Live

PERSON = "zz-Qx7Ådne9Kw"  # it sorts last, so RocksDB's manifest names it, and no compressor can shorten it


def purchases_in(folder, user):
    with DurableEngine(folder, read_only=True) as host:
        return host.engine.describe(user)["purchases"]


def test_acknowledged_events_and_the_stream_survive_a_kill(tmp_path):
    state, live = tmp_path / "state", {"type": "purchase", "user": "ann", "item": "tea"}
    with Served(state) as server, server.stream() as events:
        server.post(live)
        place = next(event["id"] for event in events if "data" in event)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: server.post(live | {"id": f"e{number}"}), range(40)))
        server.post({"type": "request", "user": "ann", "id": "unheard"})
        server.http.post("events", json={"type": "wish"})
        version = server.get("users", "ann", "products")["version"]
        assert tiderec("backup", tmp_path / "backup", "--state", state).returncode == 0
        server.kill()

    summary = json.loads(tiderec("inspect", "--state", state, "--json").stdout)
    assert (summary["events"]["purchase"], summary["rejected"]) == (41, 1)
    assert tiderec("restore", tmp_path / "backup", "--state", tmp_path / "restored").returncode == 0
    with Recommender(tmp_path / "restored") as shop:
        assert shop.inspect("ann")["purchases"] == 41
    assert purchases_in(tmp_path / "restored", "ann") == 41  # that commit took the journal in, once

    with Served(state) as server:
        assert server.post(live | {"id": "e0"})["repeated"] == 1
        answer = server.get("users", "ann", "products")
        assert answer["version"] >= version and abs(parse_time(answer["time"]) / 1000 - time.time()) < 60
        with server.stream(place) as events:
            assert "event" not in next(events)
            assert first_list(events, lambda one: one["request"])["request"] == "unheard"
        assert server.stop() == 0
    with Served(state) as server, server.stream(place) as events:
        assert first_list(events, lambda one: one["request"])["request"] == "unheard"
        assert server.get("status")["status"]["caught_up"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process's files, as only Linux can")
def test_a_write_that_fails_is_not_acknowledged_and_stops_the_server(tmp_path):
    with Served(tmp_path) as server:
        server.post(buy("ann", "tea", 1))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        assert server.http.post("events", json=[buy("ann", "jam", 1)] * 10_000).status_code == 500
        assert server.process.wait(60) == 1 and "error: cannot" in server.log()
    assert purchases_in(tmp_path, "ann") == 1


def test_a_server_that_is_starting_is_alive_but_not_ready(tmp_path):
    async def ask():
        transport = httpx.ASGITransport(create_app(Live(tmp_path, {}), Settings()))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            replies = [await http.get(path) for path in ("health/live", "health", "users/ann/products")]
            return [*replies, await http.post("events", json=buy("ann", "tea", 1))]

    replies = asyncio.run(ask())
    assert [reply.status_code for reply in replies] == [200, 503, 503, 503]
    assert replies[1].json() == {"alive": True, "ready": False, "detail": "starting"}


@pytest.mark.parametrize("seed", range(2))
def test_a_journal_brings_back_the_same_state_and_lists(tmp_path, seed):
    events, settings = jumble(600, seed), {"refit.min_events": 100}
    with DurableEngine(tmp_path, settings, publish=True) as host:
        feed(host, events[:200])
        host.commit()
        lists = []
        for start in range(200, 600, 40):
            lists += feed(host, events[start : start + 40])
            host.journal(Batch.of(map(parse_event, events[start : start + 40])))
    straight = trained(events, publish=True, refit__min_events=100).engine
    with DurableEngine(tmp_path, settings, read_only=True) as host:
        assert host.recovered == lists
        for user in ("u1", "u2", "u3"):
            assert host.engine.recommend(user) == straight.recommend(user)
            assert host.engine.describe(user) == straight.describe(user)


def traces(folder):
    """The files and records that hold the person's id, or the hash that stands for it in arrays."""
    name = PERSON.encode()
    signs = (name, name.hex().upper().encode(), int(key_of(name)).to_bytes(8, "little", signed=True))
    store = Store(folder, read_only=True)
    places = [(key, key + value) for key, value in store.scan(b"")]
    store.close()
    places += [(path.name, path.read_bytes()) for path in folder.iterdir()]
    return [place for place, data in places if any(sign in data for sign in signs)]


def test_an_erased_user_is_nowhere(tmp_path):
    own = [buy(PERSON, f"i{n}", 61) for n in range(6)] + [follow(PERSON, f"u{n}", 61) for n in range(0, 40, 2)]
    own += [follow(f"u{n}", PERSON, 61) for n in range(100)] + [follow(PERSON, "u119", 61, "block")]
    own += [command("rating", 61, user=PERSON, item="film", value=4), command("trust", 61, user="u1", target=PERSON)]
    own += [command("visit", 61, user=PERSON, item=f"blog/{PERSON}"), command("search", 61, user=PERSON, query=PERSON)]
    own += [command("visit", 61, user="u1", item="news"), command("tag", 61, user=PERSON, item="film", tag=PERSON)]
    own += [command("rating", 61, user=PERSON, item=f"film/{PERSON}", value=5)]
    with Served(tmp_path) as server:
        server.post(*two_circles(), *two_tastes(), *own, command("refit", 61))
        assert server.stop() == 0
    with Served(tmp_path) as server, server.stream() as events:
        start = next(events)["id"]
        server.post(buy(PERSON, "i9", 62), *(follow(f"u{n}", "newcomer", 62) for n in range(120)))
        first_list(events, lambda one: one["user"] == "u110" and PERSON in json.dumps(one, ensure_ascii=False))
        server.post(command("rating", 62, user="u2", item="film", value=3))
        server.post(command("rating", 62, user="u3", item="play", value=3))
        assert [
            one["id"] for one in first_list(events, lambda one: one["feed"] == "ratings" and one["items"])["items"]
        ] == ["film"]
        server.http.post("events", json={"type": "purchase", "user": PERSON})
        export = server.get("users", PERSON)
        assert (export["purchases"], len(export["following"]), len(export["followers"])) == (7, 20, 100)
        assert traces(tmp_path)

        assert server.http.delete(f"users/{PERSON}").json() == {"erased": PERSON}
        assert traces(tmp_path) == []
        assert first_list(events, lambda one: one["model"] == "erased")["user"] == PERSON
        again = first_list(events, lambda one: (one["user"], one["feed"]) == ("u110", "follows"))
        assert len(again["items"]) == 10 and "Qx7" not in json.dumps(again)

        export = server.get("users", PERSON)
        assert not any(export[part] for part in ("purchases", "history", "following", "followers", "published"))
        others = [server.get("users", f"u{n}", *feed) for n in range(0, 120, 7) for feed in ([], ["follows"])]
        assert "Qx7" not in json.dumps([others, server.get("status"), server.get("groups")])
        server.post(command("request", 62, user="u1", id="end"))
        with server.stream(start) as backlog:
            first_list(backlog, lambda one: one["request"] or one["model"] == "erased" or no_trace(one))
        assert "Qx7" not in server.log()
        server.kill()
    assert traces(tmp_path) == []


def no_trace(one):
    assert "Qx7" not in json.dumps(one)


def test_an_erase_event_is_as_thorough_without_a_server(tmp_path):
    for event in (buy(PERSON, "tea", 1), command("erase", 1, user=PERSON)):
        with Recommender(tmp_path) as shop:
            shop.learn_one(event)
        assert bool(traces(tmp_path)) == (event["type"] == "purchase")


def test_a_backup_is_whole_while_the_writer_moves_its_files(tmp_path):
    with DurableEngine(tmp_path / "state") as host, ThreadPoolExecutor(1) as pool:
        for count in range(1, 6):
            feed(host, [buy("ann", "tea", count)])
            host.commit()
            compacting = pool.submit(host.store.compact)
            back_up(tmp_path / "state", tmp_path / str(count))
            compacting.result()
            assert purchases_in(tmp_path / str(count), "ann") == count


def test_copies_overwrite_nothing_and_notice_damage(tmp_path):
    with DurableEngine(tmp_path / "state") as host:
        feed(host, two_tastes())
        host.commit()
        host.store.compact()
    back_up(tmp_path / "state", tmp_path / "backup")
    with pytest.raises(StateError, match="not empty"):
        restore(tmp_path / "backup", tmp_path / "state")
    with pytest.raises(StateError, match="inside"):
        back_up(tmp_path / "state", tmp_path / "state" / "copy")
    with pytest.raises(StateError, match="no backup"):
        restore(tmp_path / "nothing", tmp_path / "new")
    table = max((tmp_path / "backup").glob("*.sst"), key=lambda path: path.stat().st_size)
    data = table.read_bytes()
    table.write_bytes(data[:9000] + b"damage" + data[9006:])
    with pytest.raises(StateError, match="damaged"):
        restore(tmp_path / "backup", tmp_path / "new")
    assert not any((tmp_path / "new").iterdir())


def test_idle_connections_leave_files_for_the_state(tmp_path):
    with Served(tmp_path, most_files=256) as server, ExitStack() as pool:
        address = server.http.base_url.host, server.http.base_url.port
        lines = [pool.enter_context(socket.create_connection(address, 30)) for _ in range(300)]
        assert lines[-1].recv(1000).startswith(b"HTTP/1.1 503")
        server.post(buy("ann", "tea", 1), command("erase", 2, user="bob"))  # which commits and compacts
        pool.close()
        assert eventually(lambda: httpx.get(f"{server.url}health", trust_env=False).is_success)
        assert server.stop() == 0


def test_tokens(tmp_path):
    event = {"type": "purchase", "user": "ann", "item": "tea"}
    with Served(tmp_path, "http.token=writer-secret", "http.read_token=reader-secret") as server:
        for token, reads, writes in ((None, 401, 401), ("writer", 401, 401), ("reader-secret", 200, 403)):
            headers = {"authorization": f"Bearer {token}"} if token else {}
            for path in ("users/ann/products", "users/ann", "metrics", "status", "groups"):
                assert server.http.get(path, headers=headers).status_code == reads
            for path, body in (("recommend", {}), ("page", {"rails": {"top": {}}})):
                assert server.http.post(path, json=body, headers=headers).status_code == reads
            assert server.http.post("events", json=event, headers=headers).status_code == writes
            assert server.http.delete("users/ann", headers=headers).status_code == writes
        assert server.http.get("").status_code == server.http.get("health").status_code == 200
        with HttpClient(server.url) as nobody, pytest.raises(ServerError, match="401"):
            next(nobody.lists())
        with (
            HttpClient(server.url, "writer-secret") as writer,
            HttpClient(server.url, "reader-secret") as reader,
            ThreadPoolExecutor(1) as pool,
        ):
            heard = pool.submit(next, reader.lists(user="ann"))
            eventually(lambda: writer.send([parse_event({"type": "request", "user": "ann"}, 0)]) and heard.done())
            assert heard.result().user == "ann"
        assert "secret" not in server.log()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "shop.example"])
def test_another_address_needs_a_token(host):
    with pytest.raises(SettingsError, match="TIDEREC_HTTP_TOKEN"):
        check_exposure(Http(host=host))
    check_exposure(Http(host=host, token="secret"))


def test_a_read_token_alone_is_refused(tmp_path):
    result = tiderec("serve", "--state", tmp_path, "--port", 0, "--set", "http.read_token=secret")
    assert result.returncode == 1 and "needs an http.token" in result.stderr
