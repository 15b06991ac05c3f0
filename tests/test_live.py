"""The live loop, in this process, so that a fit can be held up."""

import asyncio
import time
from contextlib import asynccontextmanager
from threading import Event as Flag

from numba.core import event as numba_events

from tests.worlds import buy, command, devices, ids, two_tastes
from tiderec import Recommender
from tiderec.domains.follows import Follows
from tiderec.engine import Engine
from tiderec.engine.refits import Refits
from tiderec.schema.events import DAY_MS, Event, parse_event
from tiderec.schema.fields import parse_time
from tiderec.state.timers import Timers
from tiderec.web.stream import Subscribers
from tiderec.workers.backend import PRESENT
from tiderec.workers.live import Live

BEFORE, AFTER = two_tastes()[:400], [command("refit", 61), buy("u1", "i9", 61)]


@asynccontextmanager
async def running(folder, overrides):
    live = Live(folder, overrides)
    task = asyncio.create_task(live.run())
    try:
        while not (await live.status()).ready:
            await asyncio.sleep(0.01)
        yield live
    finally:
        live.stop()
        await task


def now_ms():
    return time.time_ns() // 1_000_000


def test_reads_go_on_during_a_refit_event_and_change_nothing(tmp_path, monkeypatch):
    with Recommender() as straight:
        straight.learn_many(BEFORE + AFTER)
        expected = straight.recommend("u1").items
    began, may_end, fit = Flag(), Flag(), Refits._run

    def held_fit(*arguments):
        began.set()
        may_end.wait()
        return fit(*arguments)

    async def read(live):
        return await live.answer(Event("request", PRESENT, user="u1")), await live.export("u1")

    async def scenario():
        async with running(tmp_path, {"publish.debounce_seconds": 3600}) as live:
            await live.submit(list(map(parse_event, BEFORE)))
            monkeypatch.setattr(Refits, "_run", held_fit)
            posting = asyncio.create_task(live.submit(list(map(parse_event, AFTER))))
            try:
                await asyncio.to_thread(began.wait)
                during, held = await asyncio.wait_for(read(live), 120)
                assert len(during.items) == 10 and not posting.done()
            finally:
                may_end.set()
            await posting
            after, then = await read(live)
            assert (after.items, then["purchases"]) == (expected, held["purchases"] + 1)

    asyncio.run(scenario())


def test_reads_are_answered_in_the_middle_of_a_large_post(tmp_path):
    events = [parse_event(buy("ann" if at % 100 == 0 else f"u{at}", f"i{at % 50}", at / 1e4)) for at in range(5000)]

    async def scenario():
        async with running(tmp_path, {"models.products": "top-pop"}) as live:
            posting, seen = asyncio.create_task(live.submit(events)), set()
            while not posting.done():
                seen.add((await live.export("ann"))["purchases"])
            return seen

    assert len(asyncio.run(scenario()) - {0, 50}) > 5


def test_one_live_event_after_a_gap_has_each_list_made_once(tmp_path, monkeypatch):
    began = now_ms() - 20 * DAY_MS
    backfill = [Event("purchase", began + at, user=f"u{at}", item=f"i{at % 7}") for at in range(50)]
    looks, record = [], Timers.record

    async def scenario():
        async with running(tmp_path, {"models.products": "top-pop", "publish.debounce_seconds": 3600}) as live:
            await live.submit(backfill)
            monkeypatch.setattr(Timers, "record", lambda *args: looks.append(args[1]) or record(*args))
            await live.submit([Event("purchase", now_ms(), user="ann", item="i1")])

    asyncio.run(scenario())
    assert sorted(looks) == sorted(event.user for event in backfill)


def test_the_first_live_purchase_after_an_old_backfill_counts_now(tmp_path):
    purchase, began = {"type": "purchase", "user": "ann", "item": "novelty"}, now_ms()

    async def served():
        async with running(tmp_path, {"models.products": "top-pop"}) as live:
            await live.submit(list(map(parse_event, devices(30))))
            await live.submit([parse_event(purchase, now_ms())])
            return await live.answer(Event("request", PRESENT, user="bob"))

    with Recommender(models={"products": "top-pop"}) as embedded:
        embedded.learn_many(devices(30))
        embedded.learn_one(purchase)
        for answer in (embedded.recommend("bob"), asyncio.run(served())):
            assert parse_time(answer.time) >= began and ids(answer)[0] == "novelty"


def test_an_undated_erasure_takes_what_a_fast_clock_has_dated_ahead(tmp_path):
    with Recommender(models={"products": "top-pop"}) as shop:
        for user in ("ann", "bob"):
            shop.learn_one({"type": "purchase", "user": user, "item": "tea", "time": now_ms() + 1_800_000})
        shop.learn_one({"type": "erase", "user": "ann"})
        assert [shop.inspect(user)["purchases"] for user in ("ann", "bob")] == [0, 1]


def test_a_subscriber_who_comes_during_start_up_waits_and_then_hears(tmp_path):
    async def scenario():
        live, sent = Live(tmp_path, {}), asyncio.Queue()
        scope = {"type": "http", "method": "GET", "query_string": b"", "headers": []}
        listening = asyncio.create_task(Subscribers(live, 1)(scope, asyncio.Queue().get, sent.put))
        assert (await sent.get())["status"] == 200
        task = asyncio.create_task(live.run())
        while not (await live.status()).ready:
            await asyncio.sleep(0.01)
        await live.submit([Event("request", PRESENT, user="ann")])
        while b'"user":"ann"' not in (await asyncio.wait_for(sent.get(), 60))["body"]:
            pass
        live.stop()
        listening.cancel()
        await task

    asyncio.run(scenario())


def test_it_is_not_ready_while_an_event_waits_for_the_compiler(tmp_path, monkeypatch):
    began, may_end, prepare = Flag(), Flag(), Follows.prepare

    def compiling(*arguments):
        with numba_events.trigger_event("numba:compile"):
            began.set()
            may_end.wait()
        prepare(*arguments)

    async def scenario():
        async with running(tmp_path, {}) as live:
            monkeypatch.setattr(Follows, "prepare", compiling)
            posting = asyncio.create_task(live.submit([parse_event(command("follow", 1, user="ann", target="bob"))]))
            await asyncio.to_thread(began.wait)
            during = await live.status()
            may_end.set()
            await posting
            return during.ready, during.detail, (await live.status()).ready

    assert asyncio.run(scenario()) == (False, "compiling kernels", True)


def test_waiting_requests_share_a_call_and_only_the_faulty_one_fails(tmp_path, monkeypatch):
    calls, answer_many = [], Engine.answer_many

    def counted(engine, requests):
        calls.append(len(requests))
        return 1 / 0 if any(request.user == "u3" for request in requests) else answer_many(engine, requests)

    async def scenario():
        async with running(tmp_path, {}) as live:
            await live.submit([*map(parse_event, BEFORE)])
            monkeypatch.setattr(Engine, "answer_many", counted)
            asked = [live.answer(Event("request", PRESENT, user=f"u{number}")) for number in range(5)]
            return await asyncio.gather(*asked, return_exceptions=True)

    lists = asyncio.run(scenario())
    assert isinstance(lists.pop(3), ZeroDivisionError)
    assert [one.user for one in lists] == ["u0", "u1", "u2", "u4"]
    assert calls == [5, 1, 1, 1, 1, 1]
