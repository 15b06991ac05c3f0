"""`/tiderec.js` on the example shop, in headless Chromium, with the shop and the server on different sites."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import httpx
import jwt
import pytest
from playwright.sync_api import expect

from tests.browser import sign_in
from tests.manual import ROOT
from tests.servers import PATIENCE_SECONDS, eventually

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 390, "height": 700}


@pytest.fixture(scope="module")
def shop():
    """As `make shop` starts it, with an experiment in which the arm `old` gets no lists."""
    command = [sys.executable, "-m", "examples.storefront", "--no-browser", "--config", "examples/spring.toml"]
    variables = os.environ | {"TIDEREC_HTTP_TOKEN": "writer"}
    with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, server = (re.search(r"http\S+", process.stdout.readline())[0] for _ in range(2))
            options = {"headers": {"authorization": "Bearer writer"}, "timeout": PATIENCE_SECONDS, "trust_env": False}
            with httpx.Client(base_url=server, **options) as http:
                pid = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
                yield SimpleNamespace(url=url, server=server, pid=pid, http=http, get=lambda to: http.get(to).json())
        finally:
            process.terminate()
    with pytest.raises(httpx.ConnectError):
        httpx.get(server, trust_env=False)


def rail(page, slot):
    return page.locator(f"[data-tiderec-rail={slot}]")


def cookies(page):
    return {one["name"]: one["value"] for one in page.context.cookies() if one["name"].startswith("tiderec")}


def guest_of(page):
    token = eventually(lambda: cookies(page).get("tiderec_guest"))
    return jwt.decode(token, options={"verify_signature": False})["sub"]


def agree(page, shop, arm="ranked"):
    """A guest's arm is a matter of chance, so guests are drawn until one is in this arm.

    The page does the drawing, because `page.route` can miss a `keepalive` request just after a navigation.
    """
    yes = page.get_by_role("button", name="Yes")
    yes.wait_for()
    arm_of = f"armOf{uuid.uuid4().hex}"  # a page may expose each name only once
    page.expose_function(arm_of, lambda user: shop.get(f"users/{user}/products")["arm"])
    page.evaluate(
        """([armOf, arm]) => {
            const send = window.fetch;
            window.fetch = async (url, options) => {
                const reply = await send(url, options);
                if (!String(url).endsWith("/guest")) return reply;
                const { user } = await reply.clone().json();
                if ((await window[armOf](user)) !== arm) return fetch(url, options);
                window.fetch = send;
                return reply;
            };
        }""",
        [arm_of, arm],
    )
    yes.click()
    return guest_of(page)


def wait_for(page, check):
    """The browser is served meanwhile."""
    return eventually(lambda: page.wait_for_timeout(10) or check())


def slots_shown(shop, user):
    return {one["slot"] for one in shop.get(f"users/{user}").get("shown", ())}


def add_rail(page, slot, request, style=""):
    """A copy of the home page's first, at the top."""
    page.evaluate(
        """([slot, request, style]) => {
            const copy = document.querySelector("[data-tiderec-rail]").cloneNode(true);
            copy.querySelectorAll("[data-tiderec-item]").forEach((entry) => entry.remove());
            Object.assign(Object.assign(copy, { hidden: true, style }).dataset, { tiderecRail: slot, request });
            document.querySelector("main").prepend(copy);
            tiderec.push(["draw"]);
        }""",
        [slot, json.dumps(request), style],
    )
    return rail(page, slot)


def test_from_the_first_visit_to_the_reports_figures(page, shop):
    asked = []
    page.on("request", lambda request: request.url.startswith(shop.server) and asked.append(request.url))
    page.set_viewport_size(PHONE)
    before = shop.get("report")["arms"]

    # Before they agree, the shop's own picks are up, and nothing is stored or sent.
    page.goto(shop.url)
    rail(page, "home").get_by_text("Lamp").click()
    page.wait_for_function("window.tiderec.push !== Array.prototype.push")
    assert set(asked) == {f"{shop.server}tiderec.js"}
    assert not page.context.cookies() and page.evaluate("localStorage.length + sessionStorage.length") == 0

    # The view that was held back counts once they do, and each page reacts to what they do.
    guest = agree(page, shop)
    expect(rail(page, "goes-with").locator("li").first).to_be_visible()
    assert [view["item"] for view in shop.get(f"users/{guest}")["views"]] == ["lamp"]
    page.goto(f"{shop.url}products/printer")
    expect(rail(page, "goes-with")).to_be_visible()
    page.get_by_role("button", name="Add to the cart").click()
    expect(rail(page, "cart").locator("li")).to_have_count(4)
    extras = set(rail(page, "cart").locator("b").all_text_contents())
    assert extras & {"Paper", "Ink"} and "Printer" not in extras
    wait_for(page, lambda: shop.get(f"users/{guest}").get("carts"))
    page.goto(shop.url)
    printer = page.locator("[data-tiderec-item=printer]")  # picked for them, or else recently viewed
    expect(printer).to_contain_text(re.compile(r"Printer\s+€129.00"))
    assert printer.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    assert {"Paper", "Ink"} & set(rail(page, "home").locator("b").all_text_contents())

    # The click leaves with the page.
    slot = printer.evaluate("entry => entry.closest('section').dataset.tiderecRail")
    printer.get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("Printer")
    clicks = wait_for(page, lambda: shop.get(f"users/{guest}")["clicks"])
    assert [(click["item"], click["slot"]) for click in clicks] == [("printer", slot)]

    # They sign in and buy.
    page.goto(f"{shop.url}account")
    page.get_by_label("Name").fill("bea")
    page.get_by_role("button", name="Sign in").click()
    expect(printer).to_be_visible()
    assert shop.get("users/bea")["merged"] == [guest] and list(cookies(page)) == ["tiderec_signed_in"]
    page.goto(f"{shop.url}cart")
    page.get_by_role("button", name="Buy for €129.00").click()
    wait_for(page, lambda: shop.get("users/bea")["purchases"])

    # Whoever comes after they sign out is a stranger. This one is in the control arm, and buys as a guest.
    page.goto(f"{shop.url}account")
    page.evaluate("localStorage.clear()")
    page.get_by_role("button", name="Sign out").click()
    stranger = agree(page, shop, "old")
    assert stranger != guest and list(cookies(page)) == ["tiderec_guest"]
    assert shop.get(f"users/{guest}")["user"] == guest
    wait_for(page, lambda: slots_shown(shop, stranger))
    rail(page, "home").get_by_text("Honey").click()
    page.get_by_role("button", name="Add to the cart").click()
    page.get_by_role("button", name="Buy for €6.50").click()
    wait_for(page, lambda: shop.get(f"users/{stranger}")["purchases"])

    report = shop.get("report")
    for arm, clicked, revenue in (("ranked", slot, 129), ("old", "home", 6.5)):
        gained = {name: report["arms"][arm][name] - before[arm][name] for name in ("users", "clicks", "purchases")}
        assert gained == {"users": 1, "clicks": 1, "purchases": 1}
        assert report["arms"][arm]["revenue"] == report["arms"][arm]["slots"][clicked]["revenue"] == revenue
    page.goto(shop.server)
    sign_in(page, "writer")
    expect(page.locator("#report tr", has_text="ranked").first).to_contain_text("Revenue129.00")


@pytest.mark.parametrize("arm", ["ranked", "old"])
def test_a_rail_is_shown_once_when_its_place_comes_into_view_in_either_arm(page, shop, arm):
    def count():
        return shop.get("report")["arms"][arm]["slots"].get("low", {}).get("shown", 0)

    page.goto(shop.url)
    guest = agree(page, shop, arm)
    wait_for(page, lambda: slots_shown(shop, guest))
    page.evaluate("document.querySelector('main').style.paddingTop = '3000px'")
    page.evaluate("addEventListener('tiderec:drawn', (event) => { event.target.dataset.drawn = 'yes'; })")
    low = add_rail(page, "low", {"k": 2})
    for top, expected in ((0, 0), (2800, 1), (0, 1), (2800, 1)):
        expect(low).to_have_attribute("data-drawn", "yes")
        low.evaluate("(rail, top) => { delete rail.dataset.drawn; scrollTo(0, top); }", top)
        wait_for(page, lambda expected=expected: count() == expected)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        page.evaluate("tiderec.push(['draw'])")
    expect(low).to_have_attribute("data-drawn", "yes")
    assert count() == 1 and low.is_visible() == (arm == "ranked")


def test_the_catalogues_text_stays_text_and_a_script_is_no_link(page, shop):
    addresses = [
        "javascript:alert(1)",
        " \tJaVa\nScript:alert(1)",
        "data:text/html,x",
        {"href": "x"},
        "/cart?a=1&b=\"'",
    ]
    items = [f'odd"{number}' for number in range(len(addresses))]
    facts = [
        {"type": "item", "item": item, "title": f"{MARKUP}{item}", "attributes": {"url": url, "image": url}}
        for item, url in zip(items, addresses, strict=True)
    ]
    shop.http.post("events", json=facts).raise_for_status()
    page.goto(shop.url)
    guest = agree(page, shop)
    odd = add_rail(page, "odd", {"candidates": items})
    expect(odd.locator("b")).to_contain_text([MARKUP] * 5)
    expect(odd.locator("img")).to_have_count(5)
    assert odd.locator("[href], [src]").evaluate_all("all => all.map(one => one.href ?? one.src)") == (
        [f"{shop.url}cart?a=1&b=%22%27"] * 2
    )
    odd.locator("li", has_text='odd"0').get_by_label("Not for me").click()
    expect(odd.locator("li")).to_have_count(4)
    wait_for(page, lambda: 'odd\\"0' in json.dumps(shop.get(f"users/{guest}").get("dismissed")))
    assert not shop.get(f"users/{guest}")["clicks"]
    shop.http.post("events", json=[{"type": "item", "item": item, "available": False} for item in items])


def test_a_spent_guest_starts_afresh_and_a_refusal_takes_everything_back(page, shop):
    page.goto(shop.url)
    guest = agree(page, shop)
    expect(rail(page, "home").locator("small")).to_have_count(4)
    shop.http.post("events", json={"type": "merge", "user": guest, "target": "ann"})
    page.evaluate("tiderec.push(['view', 'hose'])")
    fresh = wait_for(page, lambda: guest_of(page) != guest and guest_of(page))
    wait_for(page, lambda: shop.get(f"users/{fresh}").get("views"))
    assert not shop.get("users/ann").get("views")

    page.get_by_role("button", name="Privacy choice").click()
    page.get_by_role("button", name="No", exact=True).click()
    expect(rail(page, "home").locator("b")).to_have_text(["Lamp", "Honey", "Pots", "Notebook"])
    page.evaluate("() => { window.fetch = () => { window.hasFetched = true; }; }")
    page.evaluate("tiderec.push(['view', 'tea'], ['draw'])")
    assert not cookies(page) and not page.evaluate("window.hasFetched")


def test_a_customers_lists_go_when_they_sign_out_even_if_the_server_is_down(page, shop):
    page.goto(f"{shop.url}account")
    agree(page, shop)
    customer = next(f"u{number}" for number in range(99) if shop.get(f"users/u{number}/buy-again")["items"])
    page.get_by_label("Name").fill(customer)
    page.get_by_role("button", name="Sign in").click()
    expect(rail(page, "home").locator("small")).to_have_count(4)
    page.route(f"{shop.server}**", lambda route: route.abort())
    page.evaluate("tiderec.push(['signOut'])")
    expect(page.locator("[data-tiderec-rail] small")).to_have_count(0)

    page.goto(shop.url)  # now not even the script comes
    rail(page, "home").get_by_text("Pots").click()
    page.get_by_role("button", name="Add to the cart").click()
    expect(page.get_by_role("button", name="Buy for €12.00")).to_be_visible()
    expect(rail(page, "cart")).to_be_hidden()


def test_an_event_outlives_its_page(page, shop):
    """The server answers the browser's preflight only once the page has gone."""
    page.goto(f"{shop.url}account")
    page.get_by_role("button", name="Yes").click()
    guest = guest_of(page)
    os.kill(shop.pid, signal.SIGSTOP)
    try:
        page.evaluate("tiderec.push(['cart', 'tea'])")
        page.goto("about:blank")
    finally:
        os.kill(shop.pid, signal.SIGCONT)
    assert wait_for(page, lambda: shop.get(f"users/{guest}").get("carts"))


def test_an_event_whose_reply_is_lost_is_sent_again_and_counts_once(page, shop):
    def lose(route):
        route.fetch()
        route.abort()

    page.goto(f"{shop.url}account")
    guest = agree(page, shop)
    page.route("**/events", lose, times=1)
    with page.expect_response("**/events") as again:
        page.evaluate("tiderec.push(['view', 'tea'])")
    assert again.value.status == 200
    assert len(shop.get(f"users/{guest}")["views"]) == 1
