"""On real brokers too, each person holds what the reference model says, through kills and rebalances."""

import signal

from tests.kafka.workers import Workers
from tests.people.model import EXPERIMENT, SHARES
from tests.people.streams import shuffled, stream
from tests.people.test_any_order import SETTINGS, assert_like_the_model
from tests.worlds import day
from tiderec.workers.cluster.context import finish
from tiderec.workers.durable import DurableEngine


def test_sign_ins_erasures_and_routed_events(brokers, tmp_path):
    lines = [f'{name} = "{value}"' for name, value in SETTINGS.items() if name.startswith("models.")]
    lines += ["kafka.sampled_events = 1", f'experiment.name = "{EXPERIMENT}"']
    lines += [f"experiment.arms.{name}.share = {share}" for name, share in SHARES.items()]
    (config := tmp_path / "tiderec.toml").write_text("\n".join(lines))
    workers, events = Workers(brokers, tmp_path), stream(310, 150)
    unsent = shuffled(events, 310)
    parts = [unsent[at : at + 15] for at in range(0, len(unsent), 15)]

    def send(is_awaited):
        workers.send_in_order(parts.pop(0))
        if is_awaited:
            workers.drain(day(0))

    def start(*names):
        for name in names:
            workers.start(name, "--config", config)
        workers.until(lambda: all(workers.owns(name, 2) for name in workers.running))

    start("a", "b")
    for leaving, how, coming in (("a", signal.SIGKILL, "a"), ("b", signal.SIGTERM, "c"), ("a", signal.SIGKILL, "d")):
        for is_awaited in (True, True, False):
            send(is_awaited)
        workers.end(leaving, how)
        start(coming)
    while parts:
        send(True)
    assert brokers.records(brokers.topics.routed)
    workers.stop_with_all_in("d", day(0))
    with DurableEngine(tmp_path / "d", read_only=True) as held:
        finish(held.engine.ledger.recount())
        assert_like_the_model(events, [held.engine])
