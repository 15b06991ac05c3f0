"""The dashboard, in headless Chromium."""

import shutil
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import Served
from tests.worlds import buy, command, devices

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "<img src=x onerror=alert(1)>/é"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("state")) as served:
        served.post(*devices(), command("refit", 120), buy(MARKUP, "device-0", 120))
        served.post(command("item", 120, item="case-0", title=MARKUP))
        yield served


def test_it_asks_for_a_token_and_then_helps_an_empty_server_fill(page, tmp_path):
    with Served(tmp_path, "http.token=writer", "http.read_token=reader", token="writer") as server:
        page.goto(server.url)
        for token, outcome in (("wrong", "did not accept"), ("reader", "Waiting for the first events")):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(page.get_by_text(outcome)).to_be_visible()
        expect(page.locator("#try-curl")).to_contain_text(f"{server.url}events")
        server.post({"type": "purchase", "user": "ann", "item": "tea"})
        expect(page.locator("#welcome")).to_be_hidden()
        expect(page.locator("#list .title")).to_have_text(["tea"])
        server.post({"type": "purchase", "user": "ann", "item": "jam"})
        expect(page.locator("#about")).to_contain_text("2 purchases")


def test_the_slider_changes_the_list_and_text_stays_text(page, server):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    server.http.post("events", json={"type": MARKUP})
    page.goto(server.url)
    expect(page.locator("#list li")).to_have_count(10)
    page.get_by_label("User id").fill(MARKUP)
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator("#baskets i")).to_have_count(1)
    for days, due in ((3, MARKUP), (17, "refill-0")):
        page.get_by_label("Days from now").fill(str(days))
        expect(page.locator("#when")).to_contain_text(f"in {days} days")
        expect(page.locator("#list .title").first).to_have_text(due)
        expect(page.locator("#list .reason").first).to_contain_text("device-0")
    expect(page.locator(".reject")).to_contain_text(MARKUP)
    expect(page.locator(".group li").first).to_be_visible()
    expect(page.locator("#hits b")).to_contain_text("%")
    assert page.locator("main img").count() == 0
    assert all(address.startswith(server.url) for address in addresses)


def test_it_follows_the_colour_scheme_and_fits_a_phone(page, server):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(server.url)
    expect(page.locator("#list li")).to_have_count(10)
    expect(page.locator("html")).to_have_css("background-color", "rgb(10, 17, 22)")
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("html")).to_have_css("background-color", "rgb(243, 246, 247)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@contextmanager
def another_site():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://localhost:{site.server_port}/"
        site.shutdown()


def test_a_page_on_another_site_can_neither_post_nor_read(page, server):
    attempts = """async (url) => {
        const body = '{"type": "purchase", "user": "forged", "item": "tea"}';
        const tries = [
            fetch(url + "events", {method: "POST", body, mode: "no-cors"}),
            fetch(url + "events", {method: "POST", body, headers: {"content-type": "application/json"}}),
            fetch(url + "users/u1", {method: "DELETE"}),
            fetch(url + "users/u1/products"),
        ];
        return (await Promise.allSettled(tries)).map((one) => one.value?.type ?? "refused");
    }"""
    with another_site() as address:
        page.goto(address)
        assert set(page.evaluate(attempts, server.url)) <= {"opaque", "refused"}
    assert server.get("users", "forged")["purchases"] == 0 < server.get("users", "u1")["purchases"]
