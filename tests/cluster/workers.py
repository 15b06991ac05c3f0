"""Starts worker processes, and reads their logs."""

import json
import signal
import time

PATIENCE_SECONDS = 240  # the first run compiles kernels
MOCK_QUIRK = "Unexpected error from SyncGroup"  # the mock refuses a member that syncs late, and aiokafka gives up


class Workers:
    def __init__(self, brokers, folder, module="tiderec"):
        """Any other module is a Faust app."""
        self.brokers, self.folder, self.module, self.running = brokers, folder, module, {}
        self.environment = {"TIDEREC_KAFKA_CHECKPOINT_SECONDS": "1"}

    def start(self, name, *options):
        if self.module != "tiderec":
            options = ("-l", "info", "--without-web")
        with open(self.folder / f"{name}.log", "w") as log:
            environment = {"TIDEREC_STATE": str(self.folder / name), **self.environment}
            self.running[name] = self.brokers.start(
                "worker", *options, environment=environment, stdout=log, stderr=log, module=self.module
            )

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def notes(self, name, message):
        lines = (json.loads(line) for line in self.log(name).splitlines() if line.endswith("}"))
        return [line for line in lines if line["message"] == message]

    def owns(self, name, count):
        return f"ready with {count} partitions" in self.log(name).rpartition("restoring")[2]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            ended = [name for name, process in self.running.items() if process.poll() is not None]
            assert not ended and time.monotonic() < deadline, {name: self.log(name)[-3000:] for name in self.running}
            for name in [name for name in self.running if MOCK_QUIRK in self.log(name)]:
                self.end(name, signal.SIGKILL)
                self.start(name)
            time.sleep(0.1)
        return result

    def end(self, name, how=signal.SIGTERM):
        process = self.running.pop(name)
        process.send_signal(how)
        assert process.wait(60) == 0 or how == signal.SIGKILL, self.log(name)

    def lists(self):
        records = self.brokers.records(self.brokers.topics.recommendations)
        return [json.loads(record.value) for record in records if record.value]

    def answered(self, events):
        asked = {one["id"] for one in events if one["type"] == "request"}
        return asked <= {one["request"] for one in self.lists()}
