from tests.worlds import buy, command, day, feed, trained
from tiderec.workers.ticks import HEARTBEAT_MS, next_tick, present

WALL = day(3000)


def run_ticks(host, wall_ms):
    lists = []
    while (time := next_tick(host.engine, wall_ms)) is not None:
        lists += feed(host, [{"type": "tick", "time": time}])
    return lists


def test_a_paused_backfill_is_published_and_expires_nothing():
    host = trained([buy("ann", "tea", 1), buy("bob", "tea", 2)], publish=True)
    assert next_tick(host.engine, WALL, idle=False) is None
    assert [one.user for one in run_ticks(host, WALL)] == ["bob"]
    assert host.engine.clock == present(host.engine, WALL) == day(2) + 200


def test_a_stream_that_has_caught_up_follows_the_wall_clock_for_good():
    host = trained([buy("ann", "tea", 3000)], publish=True)
    assert next_tick(host.engine, WALL + 100, idle=False) is None
    assert [one.user for one in run_ticks(host, WALL + 300)] == ["ann"]
    assert next_tick(host.engine, WALL + 400) is None
    assert next_tick(host.engine, WALL + 300 + HEARTBEAT_MS) is not None
    assert next_tick(host.engine, day(3030)) == present(host.engine, day(3030)) == day(3030)


def test_steady_events_do_not_put_off_the_heartbeat():
    host = trained([buy("ann", "tea", 3000)])
    assert next_tick(host.engine, WALL + 100, ticked_ms=WALL - 1000) is None
    assert next_tick(host.engine, WALL + 100, ticked_ms=WALL - HEARTBEAT_MS) == WALL + 100


def test_slow_live_events_after_a_backfill_move_the_clock():
    host = trained([buy("ann", "tea", 1), buy("bob", "tea", 2)], publish=True)
    for user in ("cat", "dan"):
        feed(host, [buy(user, "tea", 3000)])
        run_ticks(host, WALL)
    assert host.engine.counters.caught_up


def test_a_catalogue_sent_before_a_backfill_does_not_set_the_clock():
    host = trained([command("item", 3000, item=item, available=False) for item in "ab"], publish=True)
    assert run_ticks(host, WALL) == []
    feed(host, [buy("ann", "tea", 1), buy("bob", "jam", 2)])
    run_ticks(host, WALL)
    feed(host, [command("item", 3000, item="tea", available=False)])
    assert {entry.id for one in run_ticks(host, WALL) for entry in one.items} == {"jam"}
    assert host.engine.clock < day(3)
