"""Each rule works alike through Python, the command, HTTP and a cluster."""

import json

import msgspec
import pytest
from typer.testing import CliRunner

from tests.cluster.simulation import Cluster
from tests.servers import Served
from tests.test_rules import shop_of
from tests.worlds import command, day, follow, in_order, two_circles
from tiderec import EventError, Recommender
from tiderec.cli import app
from tiderec.schema.requests import PARAMETERS

SIMPLE = {"models.products": "top-pop", "models.follows": "top-pop"}
FACTS, SHOP = shop_of(2)
EVENTS = [
    *two_circles(20, 3),
    *(event for event in SHOP if event["type"] == "item"),
    *in_order({(one["user"], one["item"]): one for one in SHOP if one["type"] == "purchase"}.values()),
    *(command("dismiss", 60, user="u1", item=f"i{number}") for number in range(2)),
    command("dismiss", 60, user="u1", target="u2"),
    command("account", 60, user="u4", available=False),
    follow("u1", "u6", 60, "block"),
    follow("u1", "u8", 60, "block"),
    follow("u1", "u8", 60.5, "unblock"),
    command("tick", 61),
]
RULES = [
    {"user": None},
    {"feed": "follows", "k": 30},
    {"feed": "discover", "offset": 4},
    {"feed": "similar", "items": ["i3"], "max_price": 7},
    {"items": ["i2", "i3", "i4"]},
    {"candidates": ["i5", "i6", "i7", "new"]},
    {"candidates": ["i5", "i6", "i7", "new"], "ordered": True},
    {"exclude": ["i3", "i14"]},
    {"category": ["a", "b"]},
    {"tag": ["new", "sale"]},
    {"without_tag": ["vegan", "own"]},
    {"min_price": 2.55, "max_price": 7},
    {"store": "north", "days": 3},
    {"max_age_days": 40},
    {"boost": {"vegan": 2.5, "i3": 0.01}},
    {"per_category": 1},
]
ASKED = [{"user": "u1", "feed": "products", "at": day(61)} | rule for rule in RULES]


def in_python(events):
    """The entries of each list in `ASKED`."""
    with Recommender(**SIMPLE) as shop:
        for event in events:
            shop.learn_one(event)
        return [msgspec.to_builtins(shop.recommend(**asked).items) for asked in ASKED]


def scores(entries):
    """The order of equal scores is that in which ids first came, which a cluster may change."""
    return {entry["id"]: pytest.approx(entry["score"], rel=1e-5) for entry in entries}


def as_events():
    return [{"type": "request", "id": f"q{at}", "time": day(61), **asked} for at, asked in enumerate(ASKED)]


def as_pairs(asked):
    for name, value in asked.items():
        several = [f"{key}:{factor}" for key, factor in value.items()] if name == "boost" else value
        yield from ((name, str(one)) for one in (several if isinstance(several, list) else [several]))


@pytest.fixture(scope="module")
def expected():
    return in_python(EVENTS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = [f"{name}={value}" for name, value in SIMPLE.items()]
    with Served(tmp_path_factory.mktemp("state"), *settings, "http.token=w", "http.read_token=r", token="w") as served:
        served.post(*EVENTS)
        served.http.headers["authorization"] = "Bearer r"
        yield served


def test_the_rules_cover_the_schema_and_each_makes_its_own_list(expected):
    assert {name for asked in ASKED for name in asked} == set(PARAMETERS)
    assert all(expected)
    assert len({json.dumps(entries) for entries in expected}) == len(ASKED)


def test_http(server, expected):
    for asked, entries in zip(ASKED, expected, strict=True):
        assert server.http.post("recommend", json=asked).json()["items"] == entries
        query = [pair for pair in as_pairs(asked) if pair[0] not in ("user", "feed")] + [("id", asked["user"] or "")]
        assert server.http.get(f"users/-/{asked['feed']}", params=query).json()["items"] == entries


def test_the_command(server, expected):
    for asked, entries in zip(ASKED, expected, strict=True):
        options = [
            part
            for name, value in as_pairs(asked)
            if name != "user"
            for part in ("-k" if name == "k" else "--" + name.replace("_", "-"), value)
        ]
        arguments = ["recommend", *filter(None, [asked["user"]]), *options, "--json", "--state", str(server.state)]
        assert json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["items"] == entries


def test_a_cluster(expected):
    cluster = Cluster(overrides=SIMPLE)
    for name in "ab":
        cluster.start(name)
    for events in ([], EVENTS, as_events()):
        cluster.send(events)
        cluster.settle()
    answers = sorted((one for one in cluster.lists() if one.request), key=lambda one: int(one.request[1:]))
    assert [scores(msgspec.to_builtins(one.items)) for one in answers] == list(map(scores, expected))


def test_an_items_routes(server):
    facts = FACTS["i3"]
    item = server.get("items", "i3")
    assert (item["category"], item["price"], item["tags"]) == (facts["category"], facts["price"], sorted(facts["tags"]))
    assert item["stores"] == dict.fromkeys(facts["out"], False)
    assert server.http.get("items/unknown").status_code == 404
    for route, name, query in (("together", "products", {"feed": "products"}), ("similar", "similar", {})):
        posted = server.http.post("recommend", json={"feed": name, "items": ["i3"], "tag": "new"}).json()
        assert server.get("items", "i3", route, tag="new", **query)["items"] == posted["items"] != []
        assert posted["user"] is None
    assert server.get("items", "i3", "together")["feed"] == "together"


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("users/u1/products?exlude=", "did you mean 'exclude'"),
        ("users/u1/products?k=1&k=2", "more than once"),
        ("users/u1/products?id=u2", "different ids"),
        ("users/u1/products?boost=new", "NAME:FACTOR"),
        ("users/u1/products?boost=new:-1", "not between"),
        ("users/u1/products?offset=1.5", "whole number"),
        ("items/i1/similar?maxprice=3", "did you mean 'max_price'"),
        ("items/i1/together?tags=new", "did you mean 'tag'"),
        ("users/u1?k=1", "no parameter 'k'"),
        ("stream?usr=u1", "did you mean 'user'"),
        ("status?k=1", "no parameter 'k'"),
    ],
)
def test_a_wrong_parameter_is_refused(server, path, words):
    reply = server.http.get(path)
    assert reply.status_code == 400
    assert words in reply.json()["error"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"catgory": "a"}, "did you mean 'category'"),
        ({"items": "i1"}, "not a list"),
        ({"items": [f"i{number}" for number in range(1001)]}, "the limit is 1,000"),
        ({"boost": {"new": None}}, "not a number"),
        ({"min_price": 9, "max_price": "cheap"}, "not a number"),
        ({"type": "erase"}, "not a request"),
    ],
)
def test_a_wrong_field_is_refused(server, fields, words):
    reply = server.http.post("recommend", json=fields)
    assert reply.status_code == 400
    assert words in reply.json()["error"]
    with Recommender() as shop, pytest.raises(EventError, match=words):
        shop.recommend(**fields)


def test_openapi_describes_every_parameter(server):
    paths = server.get("openapi.json")["paths"]
    assert {one["name"] for one in paths["/users/{user}/{feed}"]["get"]["parameters"]} == {*PARAMETERS, "id"}
    assert paths["/recommend"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"].keys() >= {
        *PARAMETERS
    }
