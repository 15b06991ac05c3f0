"""The API, through the real server. Tests share one, so each brings its own users and items."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from tests.input.test_orders import shopify
from tests.servers import Served, eventually, first_list, tiderec
from tests.worlds import day, two_circles, two_tastes
from tiderec.cli import app
from tiderec.schema.events import format_time, parse_event
from tiderec.schema.fields import MAX_K
from tiderec.stream.http import MAX_BATCH_EVENTS, MAX_BODY_BYTES, HttpClient, ServerError
from tiderec.workers.metrics import Monitor

NOW = day(61)
NDJSON = {"content-type": "application/x-ndjson"}


def event(type, **fields):
    return {"type": type, "time": NOW, **fields}


def bought(user, item, **more):
    return event("purchase", user=user, item=item, **more)


def listed(one):
    return [entry["id"] for entry in one["items"]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("state"), "http.backlog_mb=1") as served:
        served.post(*two_circles(), *two_tastes(), event("refit"))
        yield served
        assert served.stop() == 0
        levels = {json.loads(line)["level"] for line in served.log().splitlines()}
        assert "info" in levels and "error" not in levels, served.log()


def test_two_taste_groups_get_different_lists(server):
    for user in range(10):
        own = [int(item[1:]) % 2 == user % 2 for item in server.ids(f"u{user}")]
        assert len(own) == 10 and sum(own) >= 8


def test_a_stranger_gets_a_full_list_that_says_so(server):
    for feed in ("products", "discover", "follows"):
        answer = server.get("users", "nobody", feed, k=15)
        assert (len(answer["items"]), answer["model"]) == (15, "top-pop")


def test_followed_and_blocking_accounts_disappear_at_once(server):
    followed, blocker, *_ = server.ids("u2", "follows")
    server.post(event("follow", user="u2", target=followed))
    assert followed not in server.ids("u2", "follows", k=1000)
    server.post(event("block", user=blocker, target="u2"))
    assert blocker not in server.ids("u2", "follows", k=1000)
    assert "u2" not in server.ids(blocker, "follows", k=1000)


def test_ids_stay_distinct_and_work_in_urls(server):
    users = ["007", 7, 2**63 + 1, 2**63, "a/b", "a%2Fb", "a/products", "Ζωή 李", "a+b c?#", "<b>", "--"]
    server.post(*(bought(user, f"of {user}") for user in users))
    for user in map(str, users):
        assert server.ids(user, "buy-again") == [f"of {user}"]
        assert server.get("users", user)["user"] == user
        assert server.get("items", f"of {user}", "similar")["item"] == f"of {user}"
    server.post(bought("..", "dots"))
    assert server.ids("-", "buy-again", id="..") == ["dots"]


def test_three_deliveries_count_once(server):
    receipts = [server.post(bought("thrice", "i1", id="order-1")) for _ in range(3)]
    assert [receipt["repeated"] for receipt in receipts] == [0, 1, 1]
    assert server.get("users", "thrice")["purchases"] == 1


def test_a_question_takes_time_filters_and_candidates(server):
    assert server.get("users", "u1", "products", at="2024-03-01T00:00:00Z")["time"] == "2024-03-01T00:00:00Z"
    for at in ("2024-03-01T01:00:00 01:00", "2024-03-01 00:00"):  # an unescaped "+" arrives as a space
        assert server.get("users", "u1", "products", at=at)["time"] == "2024-03-01T00:00:00Z"
    assert server.get("users", "u1", "products")["time"].startswith(format_time(NOW)[:16])
    assert sorted(server.ids("u1", candidates=["i1", "new", "i3"], exclude="i3")) == ["i1", "new"]
    assert {int(item[1:]) % 4 for item in server.ids("u1", category="c3")} == {3}


def test_request_events_are_answered_in_the_receipt(server):
    asks = [event("request", user="asker", feed="buy-again", **more) for more in ({"id": "q1"}, {})]
    lists = server.post(asks[0], bought("asker", "i5"), asks[1])["lists"]
    assert [(one["request"], listed(one)) for one in lists] == [("q1", []), (None, ["i5"])]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        (f"users/u1/products?k={MAX_K + 1}", 400, "between 1 and"),
        ("users/u1/products?at=soon", 400, "RFC 3339"),
        ("users/u1/wishes", 404, "choose from products"),
        ("users/a/b/products", 404, "%2F"),
        ("users/%ff/products", 400, "UTF-8"),
        ("users/" + "x" * 3000, 400, "the limit is"),
        ("items/i1/similar?k=0", 400, "between 1 and"),
        ("stream?feed=wishes", 404, "choose from products"),
        ("events", 405, "Method"),
    ],
)
def test_a_bad_question_is_told_why(server, path, status, words):
    reply = server.http.get(path)
    assert reply.status_code == status and words in reply.json()["error"]


def test_a_batch_reports_each_bad_event_by_index(server):
    lines = [json.dumps(bought("mixed", "i1")), "{oops", "", json.dumps(bought("mixed", "i2", time="2099-01-01"))]
    reply = server.http.post("events", content="\n".join([*lines, json.dumps(bought("mixed", "i3"))]), headers=NDJSON)
    assert (reply.status_code, reply.json()["accepted"]) == (207, 2)
    assert [(one["index"], one["reason"]) for one in reply.json()["rejected"]] == [(1, "bad_json"), (3, "future")]
    assert sorted(server.ids("mixed", "buy-again")) == ["i1", "i3"]
    assert server.http.post("events", json={"type": "purchase"}).status_code == 422
    assert server.get("status")["rejects"][-1]["reason"] == "no_user"


def test_bodies_past_the_limits_are_refused_whole(server):
    line = json.dumps(bought("flood", "i1")).encode() + b"\n"
    too_many, too_long = line * (MAX_BATCH_EVENTS + 1), line + b" " * MAX_BODY_BYTES
    for body in (too_many, too_long, iter([too_long])):
        reply = server.http.post("events", content=body, headers=NDJSON)
        assert reply.status_code == 413 and "nothing was taken" in reply.json()["error"]
    assert server.get("users", "flood")["purchases"] == 0


def test_a_withdrawn_item_leaves_the_next_list_and_the_published_one(server):
    with server.stream(user="watcher", feed="products") as events:
        server.post(bought("watcher", "i2"))
        gone = listed(first_list(events))[0]
        server.post(event("item", item=gone, available=False))
        assert gone not in server.ids("watcher", k=1000)
        assert gone not in listed(server.get("items", "i4", "similar", k=1000))
        assert len(first_list(events, lambda one: gone not in listed(one))["items"]) == 10
    server.post(event("item", item=gone, available=True))
    assert gone in server.ids("watcher", k=1000)


def test_undated_catalogue_changes_apply_at_once_and_expire_nothing(server):
    server.post(bought("painter", "brush", category="art"))
    server.post({"type": "item", "item": "brush", "category": "diy"})
    server.post({"type": "item", "item": "brush", "title": "Sable brush"})
    assert server.ids("painter", category="art") == []
    answer = server.get("users", "painter", "products", category="diy")
    assert [entry["title"] for entry in answer["items"]] == ["Sable brush"]
    assert answer["time"].startswith(format_time(NOW)[:16])


def test_a_stream_resumes_where_it_stopped(server):
    with server.stream(user="resumer") as events:
        server.post(event("request", user="resumer", id="before"))
        place = next(event["id"] for event in events if "data" in event)
    server.post(event("request", user="other", id="not mine"), event("request", user="resumer", id="meanwhile"))
    with server.stream(place, user="resumer") as events:
        assert first_list(events)["request"] == "meanwhile"
    with server.stream("unknown-1") as events:
        assert next(events)["event"] == "gap"


def test_a_slow_subscriber_is_dropped_and_told_on_return(server):
    bulky = event("request", user="bulky", candidates=[f"{n:0200}" for n in range(2000)])
    with server.stream() as events:
        for _ in range(12):
            server.post(*[bulky] * 4)
        received = [event for event in events if "data" in event]  # it ends, because the server ends it
    assert len(received) < 48
    with server.stream(received[-1]["id"] if received else "none-0") as events:
        assert next(events)["event"] == "gap"


def test_the_client_sends_and_listens(server):
    with HttpClient(server.url) as client:
        future = parse_event(bought("client", "i1", time="2099-01-01"))
        receipt = client.send([parse_event(bought("client", "i1", id="c"))] * 5001 + [future])
        assert (receipt.accepted, receipt.repeated, receipt.rejected[0].index) == (5001, 5000, 5001)
        with pytest.raises(ServerError, match="choose from"):
            next(client.lists(feed="wishes"))


def test_feed_and_subscribe_work_against_it(server, tmp_path):
    log = tmp_path / "orders.csv"
    log.write_text(f"user,item,time\nfed,i1,{format_time(NOW)}\nfed,i2,{format_time(NOW)}\n")
    assert "Sent 2 events" in tiderec("feed", log, "--url", server.url).stdout
    assert server.get("users", "fed")["purchases"] == 2
    with ThreadPoolExecutor(1) as pool:
        heard = pool.submit(tiderec, "subscribe", "--url", server.url, "--user", "fed", "--count", 1)
        eventually(lambda: server.post(event("request", user="fed")) and heard.done())
    assert json.loads(heard.result().stdout)["user"] == "fed"


def test_metrics_and_health(server):
    server.http.post("events", json={"type": "wish"})
    with server.stream(user="measured") as events:
        server.post(bought("measured", "i1"))
        first_list(events)
    server.ids("nobody")
    values = server.metrics()
    assert values['tiderec_events_total{type="purchase"}'] >= 1920
    assert values['tiderec_rejects_total{reason="unknown_type"}'] == 1
    assert values['tiderec_rejects_total{reason="self_target"}'] == 0  # or an alert would miss its first rise
    assert values["tiderec_event_to_list_seconds_count"] > 0 < values["tiderec_state_bytes"]
    assert 0 < values["tiderec_fallback_share"] < 1
    assert 0 < values['tiderec_hit_rate{feed="products"}'] <= 1
    assert values['tiderec_refit_seconds{feed="products"}'] > 0
    assert {"tiderec_lag_events", "tiderec_lag_seconds", 'tiderec_refit_age_seconds{feed="products"}'} <= set(values)
    assert server.get("health") == {"alive": True, "ready": True, "detail": "ready"}
    assert eventually(lambda: server.get("status")["samples"])


def test_a_queue_that_does_not_move_is_lag():
    monitor = Monitor()
    for waiting in (4348, 4348, 0):
        monitor.sample(waiting)
    assert [sample.lag_ms > 0 for sample in monitor.samples] == [False, True, False]


def test_the_head_of_the_stream_ends(server):
    assert server.http.head("stream").headers["content-type"] == "text/event-stream"
    assert server.http.get("health", timeout=30).is_success  # on the same connection


def test_a_page_has_no_item_twice_and_names_the_rail_at_fault(server):
    page = {"user": "u1", "k": 3, "rails": {"top": {}, "more": {"k": 4}, "people": {"feed": "follows"}}}
    rails = server.http.post("page", json=page).json()["rails"]
    assert listed(rails["top"]) + listed(rails["more"]) == server.ids("u1", k=7)
    assert listed(rails["people"]) == server.ids("u1", "follows", k=3)
    refusal = server.http.post("page", json={"rails": {"top": {"feed": "prodcuts"}}})
    assert refusal.status_code == 400 and "in the rail 'top', there is no feed" in refusal.json()["error"]


def test_no_two_schemas_would_give_a_generated_class_the_same_name(server):
    api = server.get("openapi.json")
    titles = re.findall(r'"title": "(\w+)"', json.dumps(api["components"]))
    names = [name for name, schema in api["components"]["schemas"].items() if "title" not in schema] + titles
    assert "ItemEvent" in names and len({name.lower() for name in names}) == len(names)


def test_every_described_route_answers(server):
    api = server.get("openapi.json")
    assert {"/events", "/items", "/users/{user}/{feed}"} <= set(api["paths"])
    for path, methods in api["paths"].items():
        if "get" in methods and path != "/stream":
            assert server.http.get(path.format(user="u1", feed="products", item="i1")).status_code == 200
    for reference in json.dumps(api).split('"#/components/schemas/')[1:]:
        assert reference.partition('"')[0] in api["components"]["schemas"]


@pytest.mark.parametrize(
    "headers",
    [{"host": "shop.example"}, {"origin": "http://shop.example"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}],
)
def test_other_sites_are_refused(server, headers):
    assert server.http.get("users/u1/products", headers=headers).status_code == 403
    assert server.http.post("events", json=bought("forged", "i1"), headers=headers).status_code == 403
    assert server.http.delete("users/u1", headers=headers).status_code == 403


def test_what_a_form_can_send_is_refused(server):
    reply = server.http.post(
        "events", content=json.dumps(bought("forged", "i1")), headers={"content-type": "text/plain"}
    )
    assert reply.status_code == 415 and server.get("users", "forged")["purchases"] == 0


def test_a_busy_port_or_folder_is_named(server, tmp_path):
    port = server.url.rstrip("/").rpartition(":")[2]
    assert "cannot listen" in tiderec("serve", "--state", tmp_path / "new", "--port", port).stderr
    assert not (tmp_path / "new").exists()
    second = tiderec("serve", "--state", server.state, "--port", 0)
    assert second.returncode == 1 and "in use by another writer" in second.stderr


def test_a_platforms_webhook_is_taken_and_its_next_version_wins(server):
    for status, purchases in (("paid", 1), ("refunded", 0)):
        reply = server.http.post("/events", json=shopify(1, {"hooked": 1}, "hook@example.org", financial_status=status))
        assert reply.status_code == 200
        assert server.get("users", "hook@example.org")["purchases"] == purchases


def test_a_whole_catalogue_is_put_or_fed(tmp_path):
    def put(*names):
        return served.http.put("/items", json=[{"id": name, "price": 2, "type": "Hats"} for name in names])

    with Served(tmp_path / "state", "models.products=top-pop") as served:
        assert put(*"abcde").json()["accepted"] == 5
        refused = put("a", "b")
        assert refused.status_code == 422 and "looks cut off" in refused.json()["error"]
        assert put(*"abc").status_code == 200
        assert set(served.ids("stranger")) == set("abc")
        (feed := tmp_path / "feed.csv").write_text("sku,title\nb,B\nc,C\nd,D\n")
        fed = CliRunner().invoke(app, ["feed", str(feed), "--whole-catalogue", "--url", str(served.http.base_url)])
        assert fed.exit_code == 0 and set(served.ids("stranger")) == set("bcd")
