"""Who is likely to buy: the command, the routes and the cluster all give the `due` feed's own figures."""

import csv
import io
import json

import msgspec
import pytest
from typer.testing import CliRunner

from tests.cluster.simulation import Cluster
from tests.cluster.test_faults import EAGER
from tests.servers import Served
from tests.worlds import ask, buy, command, day, feed, in_order, trained, two_tastes
from tiderec.cli import app
from tiderec.errors import EventError
from tiderec.schema.audience import Audience, Prospect, csv_lines, parse_audience
from tiderec.schema.requests import parse_request
from tiderec.workers.cluster.subjects import ForAudience
from tiderec.workers.durable import DurableEngine

SIMPLE = {"models.products": "top-pop"}
EVENTS = two_tastes(users=300, items=10, baskets=3)
USERS = sorted({event["user"] for event in EVENTS})


def wanted(item=None, **fields):
    return parse_audience(item, fields, lambda given: parse_request(given, day(61)))


def expected(host, item=None, **wishes):
    lists = (ask(host, user, feed="due", at=day(61), **wishes) for user in USERS)
    firsts = [(one.user, next((e for e in one.items if item in (None, e.id)), None)) for one in lists]
    rows = [Prospect(user, e.id, e.score, e.reason, e.title, e.due_at) for user, e in firsts if e]
    return sorted(rows, key=lambda row: (-row.score, row.user))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with DurableEngine(folder := tmp_path_factory.mktemp("state"), SIMPLE) as host:
        feed(host, EVENTS)
        host.commit()
    with DurableEngine(folder, SIMPLE, read_only=True) as host:
        yield host


@pytest.mark.parametrize("item", ["i3", None])
def test_it_is_the_due_feed_turned_round(shop, item):
    rows = expected(shop, item, days=14)
    assert len(rows) > 100 and shop.engine.audience(wanted(item, days=14)).finish().rows == rows
    assert shop.engine.audience(wanted(item, days=14, k=7)).finish() == Audience(7, rows[:7], len(rows))
    least = rows[40].score
    found = shop.engine.audience(wanted(item, days=14, min_score=least)).finish()
    assert found.rows == [row for row in rows if row.score >= least]


def test_filters_hold(shop):
    assert shop.engine.audience(wanted(category="c1")).finish().rows == expected(shop, category="c1")
    assert shop.engine.audience(wanted("never sold")).finish().rows == []


def test_it_holds_little_more_than_k_rows():
    audience, most = Audience(10), 0
    for number in range(5000):
        audience.add([Prospect(f"u{number}", "tea", number * 7919 % 5000, "")], 1)
        most = max(most, len(audience.rows))
    assert most < 1100 and [row.score for row in audience.settle().rows] == list(range(4999, 4989, -1))


def test_events_and_commits_may_come_between_its_steps(tmp_path):
    with DurableEngine(tmp_path, SIMPLE) as host:
        feed(host, EVENTS[:900])
        host.commit()
        feed(host, EVENTS[900:])
        scan = host.engine.audience(wanted())
        while scan.step():
            feed(host, [buy(user, "i1", 61) for user in USERS[::7]])
            host.commit()
    assert sorted(row.user for row in scan.audience.rows) == USERS


def test_nobody_is_asked_back_for_what_is_withdrawn_or_dismissed_or_after_erasure():
    gone = [command("item", 60, item="i3", available=False), command("erase", 60, user="u0")]
    gone += [command("dismiss", 60, user="u2", item=f"i{number}") for number in range(10)]
    engine = trained(in_order([*EVENTS, *gone]), models__products="top-pop").engine
    rows = engine.audience(wanted()).finish().rows
    assert len(rows) > 250 and not [row for row in rows if row.item == "i3" or row.user in ("u0", "u2")]


@pytest.mark.parametrize("fields", [{"k": "0"}, {"k": "1e9"}, {"min_score": "nan"}, {"min_score": 2}, {"days": "-1"}])
def test_a_bad_value_is_named(fields):
    with pytest.raises(EventError, match=next(iter(fields))):
        wanted(**fields)


def test_no_cell_is_a_formula():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a","=1', "a\n=1", "007", "ann@example.org"]
    header, *rows = csv.reader(io.StringIO("".join(csv_lines(Prospect(t, t, 1e-5, t, t) for t in texts)), newline=""))
    assert header == ["user", "item", "score", "reason", "title", "due_at"]
    assert rows == [[t, t, "0.000010", t, t, ""] for t in [f"'{t}" for t in texts[:7]] + texts[7:]]


def test_every_worker_of_a_cluster_gives_everyone_once():
    cluster = Cluster(0, EAGER | SIMPLE)
    for name in "abc":
        cluster.start(name)
        cluster.settle()
    cluster.send(EVENTS[:600])
    cluster.settle()
    answers = [node.worker.questions.ask(ForAudience(wanted(k=1000))) for node in cluster.nodes.values()]
    cluster.settle()
    first, *others = (json.loads(msgspec.json.encode(one.result(0).rows)) for one in answers)
    assert sorted(row["user"] for row in first) == sorted({event["user"] for event in EVENTS[:600]})
    assert others == [first] * 2 and [row["score"] for row in first] == sorted(
        (r["score"] for r in first), reverse=True
    )


def test_the_command_and_the_routes_agree(tmp_path):
    odd = '=HYPERLINK("x"), ü'
    with Served(tmp_path, "models.products=top-pop") as server:
        server.post(*EVENTS, buy(odd, "a/b", 60))
        rows = server.get("items", "i3", "audience", days=14, min_score=0.01)
        sheet = server.http.get("items/-/audience", params={"id": "a/b", "format": "csv"})
        cut = server.http.get("audience", params={"k": 3})
        assert server.http.get("audience", params={"min_score": 2}).status_code == 400
        assert server.stop() == 0
    assert (len(cut.json()), cut.headers["x-total-count"]) == (3, str(len(USERS) + 1))
    assert sheet.headers["content-type"].startswith("text/csv")
    assert [row[:2] for row in csv.reader(io.StringIO(sheet.text))] == [["user", "item"], [f"'{odd}", "a/b"]]
    words = ["audience", "i3", "--days", "14", "--min-score", "0.01", "--state", str(tmp_path)]
    printed = [json.loads(line) for line in CliRunner().invoke(app, [*words, "--json"]).stdout.splitlines()]
    assert len(rows) > 50 and [row["user"] for row in printed] == [row["user"] for row in rows]
    table = CliRunner().invoke(app, words)
    assert rows[0]["user"] in table.stdout and f"50 of {len(rows)}" in table.stderr
