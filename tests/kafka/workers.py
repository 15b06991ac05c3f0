"""Starts worker processes, and reads their logs and folders."""

import json
import secrets
import signal

from tests.cluster.test_faults import USERS, facts
from tests.kafka.apache import PATIENCE_SECONDS
from tests.kafka.brokers import until
from tests.worlds import feed
from tiderec.workers.durable import DurableEngine

MODULES = ["tiderec", "tests.kafka.faust_app"]


class Workers:
    def __init__(self, brokers, folder, module="tiderec"):
        """Any other module is a Faust app."""
        self.brokers, self.folder, self.module, self.running = brokers, folder, module, {}
        self.environment = {"TIDEREC_KAFKA_CHECKPOINT_SECONDS": "1"}

    def start(self, name, *options, **how):
        if self.module != "tiderec":
            options = ("-l", "info", "--without-web")
        with open(self.folder / f"{name}.log", "w") as log:
            environment = {"TIDEREC_STATE": str(self.folder / name), **self.environment}
            self.running[name] = self.brokers.start(
                "worker", *options, environment=environment, stdout=log, stderr=log, module=self.module, **how
            )

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def notes(self, name, message):
        lines = (json.loads(line) for line in self.log(name).splitlines() if line.endswith("}"))
        return [line for line in lines if line["message"] == message]

    def owns(self, name, count):
        return f"ready with {count} partitions" in self.log(name).rpartition("restoring")[2]

    def until(self, condition):
        def check(is_late):
            has_ended = any(process.poll() is not None for process in self.running.values())
            assert not has_ended and not is_late, "\n".join(f"{one}: {self.log(one)[-3000:]}" for one in self.running)

        return until(condition, check)

    def end(self, name, how=signal.SIGTERM):
        process = self.running.pop(name)
        process.send_signal(how)
        assert process.wait(PATIENCE_SECONDS) == 0 or how == signal.SIGKILL, self.log(name)

    def lists(self):
        records = self.brokers.records(self.brokers.topics.recommendations)
        return [json.loads(record.value) for record in records if record.value]

    def answered(self, events):
        asked = {one["id"] for one in events if one["type"] == "request"}
        return asked <= {one["request"] for one in self.lists()}

    def drain(self, time_ms):
        """Returns a request for each partition, once they are answered and so all before them has been applied."""
        brokers, requests = self.brokers, []
        for place in brokers.places(brokers.topics.events):
            requests.append({"type": "request", "id": secrets.token_hex(8), "user": "last", "time": time_ms})
            brokers.log.send(*place, None, json.dumps(requests[-1]))
        brokers.log.flush()
        self.until(lambda: self.answered(requests))
        return requests

    def send_in_order(self, events):
        """Sends them all to one partition."""
        for event in events:
            self.brokers.log.send(self.brokers.topics.events, 0, None, json.dumps(event))
        self.brokers.log.flush()

    def stop_with_all_in(self, name, time_ms):
        """Stops the others and then this one, whose folder then has everyone. Returns the requests that it has sent."""
        for other in set(self.running) - {name}:
            self.end(other)
        self.until(lambda: self.owns(name, 4))
        last = self.drain(time_ms)
        self.end(name)
        return last

    def assert_exact(self, name, events):
        """Stops all workers. This one's folder must be what one engine makes of the events."""
        last = self.stop_with_all_in(name, events[-1]["time"])
        assert self.answered(events)
        feed(straight := DurableEngine(None), events + last)
        with DurableEngine(self.folder / name, read_only=True) as held:
            assert [facts(held.engine, user) for user in USERS] == [facts(straight.engine, user) for user in USERS]
            assert held.engine.counters.events | {"tick": 0} == straight.engine.counters.events | {"tick": 0}
