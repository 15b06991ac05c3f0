"""The dashboard, in headless Chromium."""

import re
import signal
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests import nginx
from tests.browser import find_user, sign_in
from tests.servers import Served
from tests.worlds import buy, command, devices, follow
from tiderec.schema.events import parse_event
from tiderec.stream.http import HttpClient

MARKUP = "<img src=x onerror=alert(1)>/é"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("state")) as served:
        served.post(*devices(), command("refit", 120), buy(MARKUP, "device-0", 120))
        served.post(command("item", 120, item="case-0", title=MARKUP))
        yield served


def test_it_asks_for_a_token_helps_an_empty_server_fill_and_outlives_it(page, tmp_path):
    tokens = "http.token=writer", "http.read_token=réader"
    with Served(tmp_path / "first", *tokens, token="writer") as server:
        page.goto(server.url)
        for token, outcome in (("“réader”", "the character “"), ("réader", "Waiting for the first events")):
            sign_in(page, token)
            expect(page.get_by_text(outcome)).to_be_visible()
        expect(page.locator("#try-curl")).to_contain_text(f"{server.url}events")
        server.post(buy("ann", "tea", 0))
        expect(page.locator("#welcome")).to_be_hidden()
        expect(page.locator("#list .title")).to_have_text(["tea"])
        server.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#state")).to_have_text("No answer from the server")
        expect(page.locator("#throughput b")).to_have_text("–")  # noqa: RUF001
    page.get_by_role("button", name="buy-again").click()
    expect(page.locator("#explorer .problem")).to_contain_text("did not answer")
    with Served(tmp_path / "second", *tokens, token="writer", port=server.http.base_url.port) as server:
        server.post(buy("ann", "jam", 0))
        expect(page.locator("#list .title")).to_have_text(["jam"])
        expect(page.locator("#state")).to_have_text("Ready")
        expect(page.locator(".problem:visible")).to_have_count(0)


def test_the_slider_changes_the_list_and_text_stays_text(page, server):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(server.url)
    expect(page.locator("#list li")).to_have_count(10)
    find_user(page, MARKUP)
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator("#baskets i")).to_have_count(1)
    for days, due in ((3, MARKUP), (17, "refill-0")):
        page.get_by_label("Days from now").fill(str(days))
        expect(page.locator("#when")).to_contain_text(f"in {days} days")
        expect(page.locator("#list .title").first).to_have_text(due)
        expect(page.locator("#list .reason").first).to_contain_text("device-0")
    expect(page.locator("#compared")).to_contain_text("the list as it is now")
    expect(page.locator("#list .cause").first).to_contain_text("17 days since they last bought device-0")
    page.go_back()
    for _ in range(2):  # as it was left, and from its link alone
        expect(page.locator("#when")).to_contain_text("in 3 days")
        expect(page.locator("#list .title").first).to_have_text(MARKUP)
        page.reload()
    expect(page.locator(".group li").first).to_be_visible()
    assert page.locator("main img").count() == 0
    assert all(address.startswith(server.url) for address in addresses)


def test_it_keeps_up_with_changes_that_publish_no_list(page, server):
    server.post(buy("kim", "tea", 120), buy("kim", "jam", 120))
    page.goto(f"{server.url}#user=kim&feed=buy-again")
    expect(page.locator("#list li")).to_have_count(2)
    server.post(command("item", 120, item="tea", title="Earl Grey"), command("item", 120, item="jam", available=False))
    expect(page.locator("#list .title")).to_have_text(["Earl Grey"])
    expect(page.locator("#left li")).to_have_text(["jam withdrawn from sale"])
    server.post(buy("kim", "tea", 120))
    expect(page.locator("#about")).to_contain_text("3 purchases")
    server.post(command("tick", 121))
    expect(page.locator("#when")).to_contain_text("15 Mar 2024")
    item = page.locator(".group li a").first
    [name] = re.findall(r"item=([\w-]+)", item.get_attribute("href"))
    server.post(command("item", 120, item=name, title="Renamed"))
    expect(item).to_have_text("Renamed")


def test_seven_tabs_all_load(page, server):
    for tab in [page, *(page.context.new_page() for _ in range(6))]:
        tab.goto(f"{server.url}#user=u1&feed=products")
        expect(tab.locator("#list li")).to_have_count(10)


def test_an_unknown_user_is_called_unknown(page, server):
    page.goto(f"{server.url}#user=u1%E2%80%8B%20&feed=products")
    expect(page.locator(".who h3")).to_have_text("Unknown user u1U+200B␣")
    page.locator("#about a").click()
    expect(page.locator(".who h3")).to_have_text("User u1")


def test_each_feed_shows_its_own_history_and_rows_open_accounts(page, server):
    server.post(follow("u1", "u2", 119), follow("u2", "u3", 119), command("item", 119, item="film", title="Heat"))
    server.post(command("rating", 118, user="u1", item="film", value=4), command("visit", 117, user="u1", item="a.org"))
    page.goto(f"{server.url}#user=u1&feed=products")
    histories = {"ratings": "12 Mar 2024 · rated Heat (4)", "sites": "11 Mar 2024 · visited a.org (1 time)"}
    for feed, history in (histories | {"follows": "13 Mar 2024 · followed u2"}).items():
        page.get_by_role("button", name=feed).click()
        expect(page.locator("#basket")).to_have_text(history)
    page.locator("#list a").first.click()
    expect(page.locator("#name")).to_have_text("u3")


def test_an_item_is_found_opened_and_tried_in_a_cart(page, server):
    server.post(
        command("item", 120, item="device-2", title="Café grinder"), command("view", 119, user="guest", item="device-2")
    )
    page.goto(f"{server.url}#user=guest&feed=products")
    expect(page.locator(".who h3")).to_have_text("User guest")
    expect(page.locator("#basket")).to_have_text("13 Mar 2024 · viewed Café grinder")
    page.get_by_label("Find an item").fill("cafe")
    page.locator("#matches a").click()
    expect(page.locator("#item-facts")).to_contain_text("id device-2")
    page.get_by_role("button", name="Add to the cart").click()
    page.get_by_label("As a guest").check()
    expect(page.locator("#cart-owner")).to_contain_text("a guest")
    for part, name in (("similar", "similar"), ("together", "together"), ("cart-list", "products")):
        entries = server.http.post("recommend", json={"feed": name, "items": ["device-2"], "k": 8}).json()["items"]
        expect(page.locator(f"#{part} .title")).to_have_text([one.get("title", one["id"]) for one in entries])
    page.get_by_label("Take out Café grinder").click()
    expect(page.locator("#cart")).to_be_hidden()
    likeliest = server.get("items", "device-2", "audience")[0]["user"]
    page.locator("#audience a").first.click()
    expect(page.locator("#name")).to_have_text(likeliest)
    page.get_by_role("button", name="due").click()
    expect(page.locator("#list .score").first).to_contain_text("%")


def expect_opened(page, heading):
    """Once everything has loaded, since each part that loads moves those below it."""
    expect(page.locator(".group").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    expect(heading).to_be_in_viewport(ratio=1)
    expect(heading).to_be_focused()


def test_what_opens_comes_into_view_and_the_address_holds_the_view(page, server):
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto(f"{server.url}#user=u1&feed=products")
    expect_opened(page, page.get_by_role("heading", name="Explore a user"))
    page.locator("#list a").first.press("Enter")
    expect_opened(page, page.locator("#item-name"))
    page.reload()
    expect_opened(page, page.locator("#item-name"))
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect_opened(page, page.get_by_role("heading", name="The cart"))

    find_user(page, "u2")
    expect(page.locator("#name")).to_have_text("u2")
    latest = page.locator("#basket b").inner_text()
    page.get_by_label("Earlier in the history").click()
    expect(page.locator("#basket b")).not_to_have_text(latest)
    page.get_by_label("As a guest").check()
    tab = page.context.new_page()
    tab.goto(server.url + page.locator("#similar a").first.get_attribute("href"))
    expect_opened(tab, tab.locator("#item-name"))
    expect(tab.get_by_label("As a guest")).to_be_checked()
    for part in ("#name", "#basket b", "#cart-items"):
        expect(tab.locator(part)).to_have_text(page.locator(part).text_content())

    page.get_by_label("Find an item").fill("refill")
    page.locator("#matches a").first.click()
    page.go_back()
    expect_opened(page, page.get_by_role("heading", name="Explore an item"))
    expect(page.get_by_label("Find an item")).to_have_value("refill")
    page.route("**/items/-?*", lambda route: route.abort())
    page.locator("#matches a").last.click()
    expect_opened(page, page.locator("#items > .problem").first)


def test_a_row_says_why_it_rose_or_left(page, server):
    rounds = [(on, "beans") for on in range(50, 121, 14)] + [(on, "bread") for on in range(60, 119, 29)]
    server.post(*(buy("lee", item, on) for on, item in sorted(rounds)), command("tick", 121))
    page.goto(f"{server.url}#user=lee&feed=due")
    expect(page.locator("#list li")).to_have_count(2)
    expect(page.locator("#legend")).to_contain_text("viewed or carted")
    lists = {"one": ["bread", "beans"], "later": ["beans", "bread"]}

    def answer(route):
        """The real reply, in a set order."""
        reply = route.fetch().json()
        order = lists["later" if "at=" in route.request.url else "one"]
        reply["items"] = [{"id": item, "score": 0.9 - place / 10, "reason": ""} for place, item in enumerate(order)]
        route.fulfill(json=reply)

    page.route("**/users/-/due?*", answer)
    page.reload()
    page.get_by_label("Days from now").fill("9")
    expect(page.locator("#list .cause")).to_have_text(["10 days since they last bought it"])
    page.get_by_role("button", name="Now").click()
    expect(page.locator("#list .cause")).to_have_count(0)
    page.locator("#list a", has_text="bread").focus()
    server.post(buy("lee", "beans", 121))
    expect(page.locator("#basket")).to_contain_text("15 Mar 2024 · bought beans")
    lists["one"] = ["bread"]
    server.post(buy("lee", "beans", 121))
    expect(page.locator("#left li")).to_have_text(["beans just bought"])
    expect(page.locator("#list a")).to_be_focused()


def test_an_audience_has_a_total_and_a_download_and_goes_with_its_item(page, server):
    server.post(*(buy(f"fan-{user}", f"soap-{user % 2}", 119, title="Soap") for user in range(22)))
    server.post(buy("fan-0", "soap-1", 119))
    page.goto(f"{server.url}#user=fan-0&feed=buy-again&item=soap-0")
    expect(page.locator("#list .title")).to_have_text([re.compile(r"Soap #soap-\d")] * 2)
    expect(page.locator("#audience-total")).to_have_text("The likeliest 8 of 11 past buyers")
    expect(page.locator("#audience .reason").first).to_contain_text("they bought this")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download as CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 1 + 11
    server.post(command("item", 120, item="soap-0", available=False))
    expect(page.locator("#prospects")).to_have_text("Nobody, while it is withdrawn.", use_inner_text=True)


def test_the_report_leads_with_its_verdict(page, tmp_path):
    arms = 'experiment.arms={"old": {"share": 0.5, "products": "none"}, "new": {"share": 0.5}}'
    with Served(tmp_path, "models.products=top-pop", "experiment.name=spring", arms) as server:
        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(server.url)
        server.post(*(command("shown", 1, user=f"u{user}", items=["tea"], slot=MARKUP) for user in range(40)))
        server.post(*(buy(f"u{user}", "tea", 2, price=1 + user % 3) for user in range(40)))
        report = server.get("report")
        rows = ["old", "new", f"old: {MARKUP}", f"new: {MARKUP}", MARKUP, "tea"]
        expect(page.locator("#report tbody th")).to_have_text(rows)
        expect(page.locator("#report h3").first).to_have_text("The experiment's slots")
        expect(page.locator("#report tbody tr").nth(1)).to_contain_text(
            f"Revenue{report['arms']['new']['revenue']:.2f}"
        )
        assert page.locator("#report").inner_text().startswith(report["verdict"])
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_rejects_are_counted_by_reason_and_unfold(page, server):
    long = {"type": MARKUP, "note": "x" * 1000 + "the end"}
    server.http.post("events", json=[long, *[{"type": "purchase"}] * 4, *[buy("a", "b", 0, price="dear")] * 60])
    page.goto(server.url)
    page.get_by_role("button", name="65 events rejected").click()
    expect_opened(page, page.get_by_role("heading", name="Rejected events"))
    expect(page.locator(".reason-group > p")).to_have_text(["bad_number60", "no_user4", "unknown_type1"])
    page.locator(".reject summary").last.click()
    expect(page.locator(".reject pre").last).to_be_visible()
    expect(page.locator(".reject pre").last).to_contain_text(re.compile("onerror.*the end"))
    assert page.locator("main img").count() == 0


def open_on_a_status(page, server):
    """Returns a real one, which the test may then change."""
    overview = server.get("status")
    page.route("**/status?", lambda route: route.fulfill(json=overview))
    page.goto(server.url)
    return overview


def test_the_hit_rate_stands_beside_that_of_best_sellers(page, server):
    hits = open_on_a_status(page, server)["status"]["feeds"]["products"]["hits"]
    expect(page.locator("#hits")).to_contain_text(re.compile(f"products feed.*{hits['tests']} baskets since"))
    expect(page.locator("#hits .to")).to_contain_text("Mar 2024")
    for rate, verdict in ((60, "clearly better"), (45, "could be chance"), (20, "clearly worse")):
        hits.update(rate=rate / 100, popular_rate=0.4, margin=0.1)
        words = f"{rate}%of baskets.*Best-sellers alone: 40%.*{verdict}"
        expect(page.locator("#hits")).to_contain_text(re.compile(words))
    expect(page.locator("#hits")).to_contain_text(re.compile(r"The 95% interval is [\d.]+% to [\d.]+%"))
    for rate, verdict in ((0.6, "Improving"), (0.45, "No clear change"), (0.2, "Getting worse")):
        hits["progress"] = {"earlier": {"rate": 0.4}, "later": {"rate": rate, "tests": 100}, "margin": 0.1}
        expect(page.locator("#hits")).to_contain_text(f"{verdict}: 40% in the sample's first half")


def test_the_charts_keep_a_spike_and_own_up_to_a_queue(page, server):
    overview = open_on_a_status(page, server)
    overview["status"]["lag_events"] = 4348
    for seconds, top in ((68, "1K"), (310, "10"), (115, "1K")):
        overview["samples"] = [
            {"time": 1000 * second, "events": 900 * (second == 2), "lists": 0, "lag_ms": 0} for second in range(seconds)
        ]
        expect(page.locator("#throughput .high")).to_have_text(top)
    expect(page.locator("#lag")).to_contain_text("4,348 queued")
    expect(page.locator("#lag")).not_to_contain_text("Nothing is waiting")


def test_it_follows_the_colour_scheme_and_fits_a_phone(page, server):
    server.post(command("item", 120, item="refill-1", title="W" * 300))
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{server.url}#user=u1&feed=products&item=refill-1&cart=refill-1")
    expect(page.locator("#list li")).to_have_count(10)
    page.get_by_role("button", name="+1 week").click()
    page.get_by_role("button", name="+1 day").click()
    expect(page.locator("#when")).to_contain_text("in 8 days")
    assert page.locator("#list").bounding_box()["y"] < page.locator("#hits").bounding_box()["y"]
    assert page.locator(".reason, .title").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    assert page.locator("main [title]").count() == 0  # a tooltip needs a mouse
    expect(page.locator("html")).to_have_css("background-color", "rgb(10, 17, 22)")
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("html")).to_have_css("background-color", "rgb(243, 246, 247)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("is_guarded", [False, True])
def test_ids_survive_nginx_and_its_prefix(page, server, tmp_path, is_guarded):
    """Each way of passing an id must be safe even where the manual's guard has been left out."""
    with nginx.in_front_of(server.url, tmp_path, is_guarded) as url, HttpClient(url.rstrip("/")) as client:
        client.send(map(parse_event, [buy("ann", "hers", 120), buy("x/../ann", "a/../b", 120)]))
        page.goto(url)
        page.get_by_role("button", name="buy-again").click()
        find_user(page, "x/../ann")
        expect(page.locator("#list .title")).to_have_text(["a/../b"])
        in_path = page.request.get(f"{url}users/x%2F..%2Fann/buy-again")
        assert in_path.status == 400 if is_guarded else in_path.json()["user"] == "ann"
        [described] = page.request.get(f"{url}openapi.json").json()["servers"]
        assert (
            page.evaluate("([url, base]) => new URL(url, base).href", [described["url"], f"{url}openapi.json"]) == url
        )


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
