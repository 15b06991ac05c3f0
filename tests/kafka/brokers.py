"""A test's own corner of a real Kafka: topics under a prefix, and the processes that use them."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from tests.kafka.apache import PATIENCE_SECONDS
from tiderec.schema import configuration
from tiderec.stream.kafka import admin
from tiderec.stream.kafka.confluent import ConfluentLog
from tiderec.stream.kafka.topics import Topics
from tiderec.stream.kafka.transport import read

ROOT = Path(__file__).parents[2]


def until(condition, check=lambda is_late: None):
    """Returns the condition's value once it is true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        check(is_late := time.monotonic() > deadline)
        assert not is_late
        time.sleep(0.25)
    return result


class Brokers:
    def __init__(self, address, prefix=None):
        self.address, self._processes = address, []
        self.options = {"brokers": address, "prefix": prefix or f"test-{secrets.token_hex(4)}", "partitions": 4}
        self.options["session_seconds"] = 6  # Kafka allows no less
        self.kafka = self.settings()
        self.topics = Topics.of(self.kafka)

    def settings(self, **changes):
        return configuration.build(configuration.gather(flags={"kafka": self.options | changes})).kafka

    @cached_property
    def log(self):
        return ConfluentLog(self.kafka)

    def admin(self):
        """A new one each time, since a test may have stopped the brokers that the last was connected to."""
        return closing(KafkaAdminClient(bootstrap_servers=self.address.split(",")))

    def prepare(self):
        admin.prepare(self.kafka)

    def create(self, name, partitions=3, replicas=-1, configs=None):
        """A topic as someone else would make it."""
        topic = f"{self.kafka.prefix}.{name}"
        plan = {"num_partitions": partitions, "replication_factor": replicas, "configs": configs or {}}
        with self.admin() as client:
            client.create_topics({topic: plan}, wait_for_metadata=True)
        return topic

    def partitions(self, topic):
        with self.admin() as client:
            return client.describe_topics([topic])[0]["partitions"]

    def configs(self, name):
        """Its value for each of our topics."""
        with self.admin() as client:
            resources = [ConfigResource("topic", topic, [name]) for topic in self.topics]
            found = client.describe_configs(resources, config_filter="all")["topic"]
        return {topic: configs.get(name, {}).get("value") for topic, configs in found.items()}

    def configure(self, topics, configs):
        with self.admin() as client:
            outcomes = client.alter_configs([ConfigResource("topic", topic, configs) for topic in topics])
        assert set(outcomes["topic"].values()) == {"OK"}

    def places(self, topic):
        return [(topic, partition) for partition in range(self.log.partitions(topic))]

    def records(self, topic):
        places = self.places(topic)
        return [
            record
            for place, start in zip(places, self.log.starts(places), strict=True)
            for records in read(self.log.reader("test"), place, start)
            for record in records
            if not record.is_end
        ]

    def spawn(self, command, **how):
        self._processes.append(subprocess.Popen(command, text=True, **how))
        return self._processes[-1]

    def start(self, *arguments, module="tiderec", environment=(), python=(sys.executable,), **how):
        """Runs a command with these brokers in its environment."""
        given = {f"TIDEREC_KAFKA_{name.upper()}": str(value) for name, value in self.options.items()}
        environment = os.environ | given | {"PYTHONPATH": str(ROOT)} | dict(environment)
        return self.spawn([*python, "-m", module, *map(str, arguments)], env=environment, **how)

    def run(self, *arguments):
        process = self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        printed = process.communicate(timeout=PATIENCE_SECONDS)
        return subprocess.CompletedProcess(arguments, process.returncode, *printed)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        if "log" in vars(self):
            self.log.close()
        with suppress(KafkaError), self.admin() as client:  # so that restarting a broker stays quick
            if ours := [topic for topic in client.list_topics() if f"{self.kafka.prefix}." in topic]:
                client.delete_topics(ours)
