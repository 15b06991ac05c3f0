"""What a visitor's token can do, and all that it cannot."""

import asyncio
import itertools
import time
from datetime import datetime

import httpx
import jwt
import pytest
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from tests.servers import Served
from tiderec.errors import SettingsError
from tiderec.schema import configuration
from tiderec.schema.feeds import ASKABLE
from tiderec.schema.kinds import KINDS
from tiderec.schema.settings import Storefront
from tiderec.web.app import create_app
from tiderec.web.routes import ROUTES
from tiderec.web.storefront.gate import check_storefront
from tiderec.web.storefront.limits import Allowance, address_of, is_crawler
from tiderec.web.storefront.visits import Desk
from tiderec.workers.live import Live

SECRET = "0123456789abcdef" * 4
SHOP = "https://shop.example"
SETTINGS = (
    "models.products=top-pop",
    "http.token=writer",
    "http.read_token=reader",
    f"storefront.secret={SECRET}",
    f"storefront.origins={SHOP}",
    "storefront.proxies=1",
)
numbers = itertools.count()


def signed(user, secret=SECRET, algorithm="HS256", **claims):
    claims = {"sub": user, "exp": time.time() + 600} | claims
    key = secret and jwt.Key.load(secret, algorithm)
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("state"), *SETTINGS, token="writer") as served:
        served.post(*({"type": "item", "item": item, "title": item.title()} for item in ("tea", "jam", "ink")))
        served.post({"type": "purchase", "user": "ann", "item": "ink"})
        with httpx.Client(base_url=served.url, timeout=300, trust_env=False) as served.browser:
            yield served


class Caller:
    """Someone with a token or none, at an address of their own."""

    def __init__(self, server, token=None, user=None):
        self.server, self.token, self.user = server, token, user
        self.address = f"2001:db8:{next(numbers):x}::1"

    def call(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = {"x-forwarded-for": self.address} | headers
        if self.token:
            headers["authorization"] = f"Bearer {self.token}"
        with self.server.browser.stream(method, path, json=body, headers=headers) as reply:
            if reply.headers.get("content-type", "").partition(";")[0] != "text/event-stream":
                reply.read()
            return reply

    def send(self, *events, **headers):
        return self.call("POST", "/events", events, **headers)

    def held(self):
        return self.server.get("users", self.user)


def guest(server):
    return Caller(server, **Caller(server).call("POST", "/guest").json())


def customer(server, user=None):
    user = user or f"customer-{next(numbers)}"
    return Caller(server, signed(user), user)


def spent(server):
    one = guest(server)
    assert one.call("POST", "/sign-in", {"token": signed("ann")}).status_code == 200
    return one


def view(item="tea", **fields):
    return {"type": "view", "item": item} | fields


CALLERS = {
    "nobody": lambda server: Caller(server, user="ann"),
    "forger": lambda server: Caller(server, signed("ann", secret="x" * 32), "ann"),
    "spent": spent,
    "guest": guest,
    "customer": customer,
    "reader": lambda server: Caller(server, "reader", "someone"),
    "writer": lambda server: Caller(server, "writer", "someone"),
}
EVERYONE = set(CALLERS)
SERVERS = {"reader", "writer"}
VISITORS = {"guest", "customer"}
ALLOWED = {
    "GET /": EVERYONE,
    "GET /static/{path:path}": EVERYONE,
    "GET /health": EVERYONE,
    "GET /health/live": EVERYONE,
    "GET /openapi.json": EVERYONE,
    "GET /tiderec.js": EVERYONE,
    "POST /guest": EVERYONE,
    "POST /sign-in": {"guest"},
    "POST /sign-out": {"guest", "spent"},
    "POST /events": VISITORS | {"writer"},
    "POST /page": VISITORS | SERVERS,
    "POST /recommend": VISITORS | SERVERS,
    "GET /users/{user}/{feed}": VISITORS | SERVERS,
    "GET /items/{item}/together": VISITORS | SERVERS,
    "GET /items/{item}/similar": VISITORS | SERVERS,
}
"""Any other route is for the servers' tokens, and for the writer's alone unless it is a GET."""


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_each_route_with_each_token(server, route):
    name = f"{route.method} {route.path}"
    allowed = ALLOWED.get(name, SERVERS if route.method == "GET" else {"writer"})
    has_cors = allowed & VISITORS and (allowed != EVERYONE or route.path in ("/tiderec.js", "/guest"))
    for kind, make in CALLERS.items():
        caller = make(server)
        path = route.path.replace("{path:path}", "main.js").format(user=caller.user, feed="products", item="tea")
        bodies = {
            "/events": view(user=caller.user),
            "/page": {"user": caller.user, "rails": {"top": {}}},
            "/recommend": {"user": caller.user},
            "/sign-in": {"token": signed("bea")},
        }
        reply = caller.call(route.method, path, bodies.get(path), origin=SHOP)
        let_in = (200,) if name in ALLOWED else (200, 415)  # only the open routes are given their bodies
        assert reply.status_code in (let_in if kind in allowed else (401, 403)), (kind, reply.text)
        assert reply.headers.get("access-control-allow-origin") == (SHOP if has_cors and kind not in SERVERS else None)

    for origin in (SHOP, f"{SHOP}.evil.example", "null"):
        asking = {"access_control_request_method": route.method, "access_control_request_headers": "authorization"}
        reply = Caller(server).call("OPTIONS", path, origin=origin, **asking)
        assert reply.headers.get("access-control-allow-origin") == (SHOP if has_cors and origin == SHOP else None)
    if has_cors:
        assert guest(server).call(route.method, path, bodies.get(path), origin="https://x.example").status_code == 403


@pytest.mark.parametrize(
    "token",
    [
        signed("ann", exp=1),
        signed("ann", exp=None),
        signed("ann", exp=float("inf")),
        signed("ann", exp=[]),
        signed(None),
        signed(""),
        signed("erased:0123456789abcdef"),
        signed("a" * 3000),
        signed("ann", algorithm="HS512"),
        signed("ann", secret=None, algorithm="none"),
        "a.b.c",
    ],
    ids=range(11),
)
def test_a_bad_token_is_refused(server, token):
    assert Caller(server, token).call("POST", "/recommend", {}).status_code == 401
    assert guest(server).call("POST", "/sign-in", {"token": token}).status_code == 403


def test_a_token_reads_its_own_lists_of_items_as_of_now(server):
    ann, other = customer(server, "ann"), guest(server)
    assert [one["id"] for one in ann.call("POST", "/recommend", {"feed": "buy-again"}).json()["items"]] == ["ink"]
    assert other.call("GET", "/users/-/buy-again?id=").json()["user"] == other.user
    for feed in ASKABLE:
        reply = other.call("POST", "/page", {"items": ["tea"], "rails": {"one": {"feed": feed}}})
        assert reply.status_code == (403 if feed == "follows" else 200), feed

    forbidden = [{"user": "ann"}, {"feed": "follows"}, {"at": "2024-01-01"}, {"k": 101}, {"offset": 1001}]
    for fields in forbidden:
        query = httpx.QueryParams(fields)
        assert other.call("POST", "/recommend", fields).status_code == 403
        assert other.call("POST", "/page", fields | {"rails": {"one": {}}}).status_code == 403
        assert other.call("POST", "/page", {"rails": {"one": {}, "two": fields}}).status_code in (400, 403)
        for path in ("/items/tea/together", "/items/tea/similar", f"/users/{other.user}/products"):
            assert other.call("GET", f"{path}?{query}").status_code in (400, 403)
    for path in ("/users/ann/buy-again", "/users/-/buy-again?id=ann", f"/users/{other.user}/follows", "/nowhere"):
        assert other.call("GET", path).status_code == 403


def test_a_token_sends_only_what_its_own_user_has_just_done(server):
    one = guest(server)
    own = {"view", "cart", "uncart", "dismiss", "undismiss", "shown", "click"}
    for kind in KINDS:
        reply = one.send({"type": kind, "item": "jam", "items": ["jam"]})
        assert reply.status_code == (200 if kind in own else 403), kind

    one = guest(server)
    others = [{"user": "ann"}, {"user_id": "ann"}, {"type": " Purchase"}, {"type": "dismiss", "target": "ann"}]
    for fields in [
        *others,
        {"time": "2024-01-01"},
        {"timestamp": 1},
        {"title": "Free"},
        {"items": ["tea"]} | others[0],
    ]:
        assert one.send(view(), view(**fields)).status_code == 403, fields
    assert not one.held().get("views")
    assert one.send(view()).status_code == 200
    [seen] = one.held()["views"]
    assert datetime.fromisoformat(seen["time"]).timestamp() == pytest.approx(time.time(), abs=60)


def test_a_token_adds_nothing_to_the_catalogue(server):
    one = guest(server)
    server.post({"type": "visit", "user": "ann", "item": "spam"})  # a site is no product
    shown = {"type": "shown", "items": ["spam", "tea"], "slot": "home"}
    named = [{"type": kind, "item": "spam"} for kind in ("view", "cart", "click", "dismiss")]
    receipt = one.send(*named, shown, 7).json()
    assert receipt["accepted"] == 1
    assert [one["reason"] for one in receipt["rejected"]] == ["unknown_item"] * 4 + ["not_an_object"]
    assert one.call("POST", "/recommend", {"items": ["spam"], "candidates": ["spam"]}).status_code == 200
    assert server.http.get("items/spam").status_code == 404
    assert [seen["item"] for seen in one.held()["shown"]] == ["tea"]


def test_made_up_slots_leave_room_for_the_shops(server):
    for batch in range(2):
        guest(server).send(*({"type": "shown", "items": [], "slot": f"spam-{batch}-{one}"} for one in range(100)))
    server.post({"type": "shown", "user": "ann", "items": [], "slot": "mail"})
    guest(server).send({"type": "shown", "items": [], "slot": "mail"})
    slots = server.get("report")["slots"]
    assert slots["mail"]["shown"] == 2 and slots["other"]["shown"] >= 160

    listed = Desk(None, Storefront(SECRET, slots=("home",)))
    assert listed.slot_for("home", list(map(str, range(50)))) == "home" and listed.slot_for("spam", []) == "other"


def test_an_event_id_drops_only_the_visitors_own_repeats(server):
    first, second = customer(server, "a/b"), customer(server, "a")
    assert first.send(view(id="c"), view(id="order-1")).json()["repeated"] == 0
    assert second.send(view(id="c"), view(id="b/c"), view(id="b/order-1")).json()["repeated"] == 0
    assert first.send(view(id="c")).json()["repeated"] == 1
    assert server.post({"type": "purchase", "user": "a/b", "item": "tea", "id": "order-1"})["repeated"] == 0


@pytest.mark.parametrize("by_browser", [True, False])
def test_a_guests_token_is_spent_once_its_id_has_signed_in(server, by_browser):
    visitor, person = guest(server), customer(server)
    visitor.send(view("jam"))
    if by_browser:
        assert visitor.call("POST", "/sign-in", {"token": person.token}).json() == {"user": person.user}
    else:
        server.post({"type": "merge", "user": visitor.user, "target": person.user})
    assert Caller(server, signed(visitor.user)).call("POST", "/recommend", {}).status_code == 401
    assert guest(server).call("POST", "/sign-in", {"token": signed(visitor.user)}).status_code == 403
    for owner in (person.user, visitor.user):  # while it is signed in, and once it has signed out
        assert visitor.held()["user"] == owner
        assert visitor.call("POST", "/recommend", {}).status_code == 401
        assert visitor.send(view("tea")).status_code == 401
        assert visitor.call("POST", "/sign-in", {"token": signed("mallory")}).status_code == 401
        time.sleep(0.002)
        assert visitor.call("POST", "/sign-out").status_code == 200
    assert [seen["item"] for seen in person.held()["views"]] == ["jam"]
    assert person.call("POST", "/recommend", {}).status_code == 200


def test_either_spelling_of_a_customers_email_keeps_its_token(server):
    spellings = "Cy@Shop.example", "cy@shop.example"
    server.post(*({"type": "purchase", "user": email, "item": "jam"} for email in spellings))
    for email in spellings:
        assert guest(server).call("POST", "/sign-in", {"token": signed(email)}).status_code == 200
        assert customer(server, email).call("POST", "/recommend", {"feed": "buy-again"}).json()["items"]


def test_signing_in_takes_a_guests_token_and_a_customers(server):
    one = guest(server)
    assert one.call("POST", "/sign-in", {"user": "ann"}).status_code == 400
    for token in ("ann", "writer", one.token, guest(server).token):
        assert one.call("POST", "/sign-in", {"token": token}).status_code == 403
    assert one.send({"type": "merge", "target": "ann"}).status_code == 403
    assert one.held()["user"] == one.user


def test_visitors_are_held_to_their_rates(server):
    one = guest(server)
    assert one.send(*[view()] * 101).status_code == 413
    assert one.send(view("x" * 70_000)).status_code == 413
    replies = [one.send(*[view()] * 100, origin=SHOP) for _ in range(5)]
    assert (replies[0].status_code, replies[-1].status_code) == (200, 429)
    assert int(replies[-1].headers["retry-after"]) > 0 and replies[-1].headers["access-control-allow-origin"] == SHOP
    assert guest(server).send(view()).status_code == 200

    def mint(forged):
        return Caller(server).call("POST", "/guest", x_forwarded_for=f"10.0.0.{forged % 256}, 192.0.2.1")

    minted = list(itertools.takewhile(lambda reply: reply.status_code == 200, map(mint, range(400))))
    assert 120 <= len({reply.json()["user"] for reply in minted}) == len(minted) < 400
    crowd = [Caller(server, reply.json()["token"]) for reply in minted]
    statuses = [one.send(*[view()] * 100, x_forwarded_for="192.0.2.1", user_agent="bot").status_code for one in crowd]
    assert statuses[:60] == [200] * 60 and 429 in statuses


def test_an_allowance_refills_and_forgets():
    now = 0
    allowance = Allowance(120, "slow down", lambda: now)
    for _ in range(120):
        allowance.spend("ann")
    with pytest.raises(HTTPException) as refusal:
        allowance.spend("ann", 20)
    assert refusal.value.headers == {"retry-after": "10"}
    now = 10
    allowance.spend("ann", 20)
    now = 70
    allowance.spend("bea", 120)
    assert len(allowance) == 1


@pytest.mark.parametrize(
    ("forwarded", "proxies", "address"),
    [
        ("192.0.2.1", 0, "127.0.0.1"),
        ("192.0.2.1, 192.0.2.2:443, 192.0.2.3", 2, "192.0.2.2"),
        ("[2001:db8:0:1ff::7]:443", 1, "2001:db8:0:100::/56"),
        ("::ffff:192.0.2.1", 3, "192.0.2.1"),
        ("anything", 1, "unknown"),
    ],
)
def test_an_address_is_taken_from_trusted_proxies_alone(forwarded, proxies, address):
    scope = {"type": "http", "client": ("127.0.0.1", 1), "headers": [(b"x-forwarded-for", forwarded.encode())]}
    assert address_of(HTTPConnection(scope), proxies) == address


def test_crawlers_get_lists_and_are_not_learned_from(server):
    one, agent = guest(server), "Mozilla/5.0 (compatible; Googlebot/2.1) Chrome/120.0 Safari/537.36"
    assert one.send(view(), user_agent=agent).json()["accepted"] == 0
    assert one.call("POST", "/recommend", {}, user_agent=agent).json()["items"]
    assert not one.held().get("views")
    assert all(map(is_crawler, ("compatible; bingbot/2.0", "Baiduspider-render/2.0", "Google-InspectionTool/1.0")))
    assert not any(map(is_crawler, ("Android 10; CUBOT X30) Chrome/120.0", "iPhone; CPU iPhone OS 17_0) Safari/604.1")))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"http.token": ""}, "needs an http.token"),
        ({"storefront.secret": "short"}, "32 bytes"),
        ({"http.read_token": SECRET}, "no other token"),
        *[({"storefront.origins": one}, "no browser sends") for one in ("*", "null", f"{SHOP}/", f"{SHOP}:443")],
    ],
)
def test_unsafe_settings_are_refused(given, message):
    chosen = configuration.build({"storefront.secret": SECRET, "http.token": "writer"} | given)
    with pytest.raises(SettingsError, match=message):
        check_storefront(chosen.storefront, chosen.http)


def test_it_is_off_until_there_is_a_secret(tmp_path):
    async def ask():
        app = create_app(Live(tmp_path, {}), configuration.build({"http.token": "writer", "storefront.origins": SHOP}))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            headers = {"authorization": f"Bearer {signed('ann')}", "origin": SHOP}
            return [await http.post(path, json={}, headers=headers) for path in ("guest", "recommend", "sign-out")]

    replies = asyncio.run(ask())
    assert [reply.status_code for reply in replies] == [404, 401, 401]
    assert not any("access-control-allow-origin" in reply.headers for reply in replies)
