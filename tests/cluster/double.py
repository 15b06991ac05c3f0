"""A broker on loopback for what librdkafka's mock lacks: admin requests, topic settings, transactions, compaction.

It speaks the protocol versions of a given Kafka release, creates no topic unasked, and has groups of one member only.
"""

import socketserver
import struct
import threading
import time
import uuid
from contextlib import suppress

from kafka import errors
from kafka.protocol import admin, consumer, metadata, producer
from kafka.protocol.broker_version_data import BROKER_API_VERSIONS

from tests.cluster.double_log import Partition

NODE = 1
CALLS = {
    metadata: ("ApiVersions", "Metadata", "FindCoordinator"),
    admin: ("DescribeCluster", "CreateTopics", "DescribeConfigs"),
    producer: ("InitProducerId", "Produce"),
    consumer: (
        "ListOffsets",
        "Fetch",
        "JoinGroup",
        "SyncGroup",
        "Heartbeat",
        "LeaveGroup",
        "OffsetCommit",
        "OffsetFetch",
    ),
}
DEFAULTS = {"cleanup.policy": "delete", "max.message.bytes": "1048588", "message.timestamp.type": "CreateTime"}


class Topic:
    def __init__(self, count, configs, visible_at):
        self.id, self.configs, self.visible_at = uuid.uuid4(), DEFAULTS | configs, visible_at
        self.partitions = [Partition(self.configs) for _ in range(count)]


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            while size := self.rfile.read(4):
                self.wfile.write(self.server.answer(self.rfile.read(int.from_bytes(size))))


def build(kind, fields):
    """One of kafka-python's messages, from nested dictionaries."""
    nested = {
        name: [build(kind.fields[name].data_class, one) for one in value]
        for name, value in fields.items()
        if value and kind.fields[name].is_struct_array()
    }
    return kind(**fields | nested)


class Double(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 64

    def __init__(self, release=(3, 8)):
        super().__init__(("127.0.0.1", 0), Connection)
        self.address = "{}:{}".format(*self.server_address)
        self._here = dict(zip(("host", "port"), self.server_address, strict=True))
        self._calls = {
            getattr(module, f"{name}Request").API_KEY: (module, name) for module in CALLS for name in CALLS[module]
        }
        self._versions = {key: BROKER_API_VERSIONS[release][key] for key in self._calls}
        self.topics, self.changed, self._producers = {}, threading.Condition(), 0
        self.refusal = errors.NoError  # of new topics
        self.lag = 0.0  # seconds until a new topic shows in the metadata; it takes messages after as long again
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def create(self, name, count, configs=()):
        self.topics[name] = Topic(count, dict(configs), time.monotonic() + self.lag)
        return self.topics[name]

    def answer(self, frame):
        key, version, number = struct.unpack_from(">hhi", frame)
        module, name = self._calls[key]
        if version > self._versions[key][1]:
            fields, version = self.on_apiversions(None) | {"error_code": errors.UnsupportedVersionError.errno}, 0
        else:
            request = getattr(module, f"{name}Request").decode(frame, version=version, header=True)
            with self.changed:
                fields = getattr(self, f"on_{name.lower()}")(request)
        reply = build(getattr(module, f"{name}Response"), fields)
        reply.API_VERSION = version
        reply.with_header(correlation_id=number)
        return reply.encode(header=True, framed=True)

    def _find(self, name, topic_id=None, lags=0):
        """Its name and the topic, or None for that."""
        name = name or next((name for name, topic in self.topics.items() if topic.id == topic_id), None)
        topic = self.topics.get(name)
        return name, topic if topic and time.monotonic() >= topic.visible_at + lags * self.lag else None

    def _ask(self, name, topic_id, index, ask):
        _, topic = self._find(name, topic_id, lags=1)
        return ask(topic.partitions[index]) if topic else {"error_code": errors.NotLeaderForPartitionError.errno}

    def on_apiversions(self, _):
        rows = self._versions.items()
        return {"api_keys": [{"api_key": key, "min_version": low, "max_version": high} for key, (low, high) in rows]}

    def on_describecluster(self, _):
        return {"cluster_id": "c", "controller_id": NODE, "brokers": [{"broker_id": NODE, **self._here}]}

    def on_findcoordinator(self, request):
        where = {"node_id": NODE, **self._here}
        return where | {"coordinators": [where | {"key": key} for key in request.coordinator_keys]}

    def on_metadata(self, request):
        def describe(name, topic):
            if topic is None:
                return {"name": name, "error_code": errors.UnknownTopicOrPartitionError.errno}
            led = {"leader_id": NODE, "leader_epoch": 0, "replica_nodes": [NODE], "isr_nodes": [NODE]}
            partitions = [led | {"partition_index": at} for at in range(len(topic.partitions))]
            return {"name": name, "topic_id": topic.id, "partitions": partitions}

        if request.topics is None:
            found = [pair for pair in map(self._find, self.topics) if pair[1]]
        else:
            found = [self._find(one.name, one.topic_id) for one in request.topics]
        cluster = {"brokers": [{"node_id": NODE, **self._here}], "cluster_id": "c", "controller_id": NODE}
        return cluster | {"topics": [describe(*pair) for pair in found]}

    def on_createtopics(self, request):
        def create(one):
            error = errors.TopicAlreadyExistsError if one.name in self.topics else self.refusal
            error = errors.InvalidReplicationFactorError if one.replication_factor > 1 else error
            if error is not errors.NoError:
                return {"name": one.name, "error_code": error.errno, "configs": None}
            self.create(one.name, one.num_partitions, {config.name: config.value for config in one.configs})
            return {"name": one.name, "configs": self._configs(one.name)}

        return {"topics": list(map(create, request.topics))}

    def on_describeconfigs(self, request):
        names = [one.resource_name for one in request.resources]
        return {"results": [{"resource_type": 2, "resource_name": n, "configs": self._configs(n)} for n in names]}

    def _configs(self, name):
        return [{"name": key, "value": value, "config_source": 1} for key, value in self.topics[name].configs.items()]

    def on_initproducerid(self, _):
        """A new broker has no block of ids yet."""
        self._producers += 1
        is_first = self._producers == 1
        return {"error_code": errors.CoordinatorLoadInProgressError.errno * is_first, "producer_id": self._producers}

    def on_produce(self, request):
        def take(topic, one):
            return self._ask(topic.name, topic.topic_id, one.index, lambda log: log.produce(one.records))

        responses = [
            {
                "name": topic.name,
                "topic_id": topic.topic_id,
                "partition_responses": [{"index": one.index} | take(topic, one) for one in topic.partition_data],
            }
            for topic in request.topic_data
        ]
        self.changed.notify_all()
        return {"responses": responses}

    def on_listoffsets(self, request):
        def look(name, one):
            def offset(log):
                return {"offset": {-2: log.start, -1: log.readable_end(request.isolation_level)}[one.timestamp]}

            return {"partition_index": one.partition_index} | self._ask(name, None, one.partition_index, offset)

        return {
            "topics": [
                {"name": topic.name, "partitions": [look(topic.name, one) for one in topic.partitions]}
                for topic in request.topics
            ]
        }

    def on_fetch(self, request):
        def read(topic, one):
            def fetch(log):
                return log.fetch(one.fetch_offset, one.partition_max_bytes, request.isolation_level)

            found = self._ask(topic.topic, topic.topic_id, one.partition, fetch)
            return {"partition_index": one.partition, "records": b""} | found

        deadline = time.monotonic() + request.max_wait_ms / 1000
        while True:
            responses = [
                {"topic": one.topic, "topic_id": one.topic_id, "partitions": [read(one, at) for at in one.partitions]}
                for one in request.topics
            ]
            has_news = any(at["records"] or "error_code" in at for one in responses for at in one["partitions"])
            if has_news or not self.changed.wait(deadline - time.monotonic()):
                return {"responses": responses}

    def on_joingroup(self, request):
        first = request.protocols[0]
        group = {"generation_id": 1, "protocol_type": request.protocol_type, "protocol_name": first.name}
        return group | {"leader": "m", "member_id": "m", "members": [{"member_id": "m", "metadata": first.metadata}]}

    def on_syncgroup(self, request):
        return {"assignment": request.assignments[0].assignment}

    def on_offsetfetch(self, request):
        def unread(topic):
            partitions = [{"partition_index": at, "committed_offset": -1} for at in topic.partition_indexes]
            return {"name": topic.name, "partitions": partitions}

        return {"topics": list(map(unread, request.topics))}

    def on_heartbeat(self, _):
        return {}

    on_leavegroup = on_offsetcommit = on_heartbeat
