"""Creating and checking topics. The mock cluster cannot, so a small server here answers just the admin requests."""

import socketserver
import struct
import threading

import pytest
from kafka.protocol.admin import (
    CreateTopicsRequest,
    CreateTopicsResponse,
    DescribeClusterRequest,
    DescribeClusterResponse,
    DescribeConfigsRequest,
    DescribeConfigsResponse,
)
from kafka.protocol.broker_version_data import BROKER_API_VERSIONS
from kafka.protocol.metadata import ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, MetadataResponse

from tiderec.errors import ClusterError
from tiderec.settings import Kafka
from tiderec.stream.kafka.topics import Topics, ensure_topics

UNKNOWN_TOPIC, UNSUPPORTED_VERSION, NOT_AUTHORISED = 3, 35, 29
REQUESTS = {
    request.API_KEY: request
    for request in (
        ApiVersionsRequest,
        MetadataRequest,
        CreateTopicsRequest,
        DescribeConfigsRequest,
        DescribeClusterRequest,
    )
}


class Broker(socketserver.StreamRequestHandler):
    def handle(self):
        while size := self.rfile.read(4):
            frame = self.rfile.read(int.from_bytes(size))
            key, version, number = struct.unpack_from(">hhi", frame)
            if version > self.server.versions[key][1]:
                reply, version = self.api_versions(error_code=UNSUPPORTED_VERSION), 0
            else:
                reply = self.answer(REQUESTS[key].decode(frame, version=version, header=True))
            reply.API_VERSION = version
            reply.with_header(correlation_id=number)
            self.wfile.write(reply.encode(header=True, framed=True))

    def api_versions(self, error_code=0):
        keys = [(key, low, high) for key, (low, high) in self.server.versions.items()]
        return ApiVersionsResponse(error_code=error_code, api_keys=keys)

    def answer(self, request):
        topics, brokers = self.server.topics, [(0, *self.server.server_address, None)]
        if isinstance(request, ApiVersionsRequest):
            return self.api_versions()
        if isinstance(request, MetadataRequest):
            names = list(topics) if request.topics is None else [one.name for one in request.topics]
            return MetadataResponse(
                brokers=brokers, cluster_id="c", controller_id=0, topics=list(map(self.topic, names))
            )
        if isinstance(request, DescribeClusterRequest):
            return DescribeClusterResponse(cluster_id="c", controller_id=0, brokers=[(*brokers[0], False)])
        if isinstance(request, CreateTopicsRequest):
            code, outcome = self.server.refusal, CreateTopicsResponse.CreatableTopicResult
            for one in [] if code else request.topics:
                topics[one.name] = one.num_partitions, {config.name: config.value for config in one.configs}
                assert one.replication_factor == 1
            return CreateTopicsResponse(topics=[outcome(name=one.name, error_code=code) for one in request.topics])
        return DescribeConfigsResponse(results=[self.policy(one.resource_name) for one in request.resources])

    def topic(self, name):
        topic = MetadataResponse.MetadataResponseTopic
        count = self.server.topics.get(name, (0,))[0]
        partitions = [topic.MetadataResponsePartition(partition_index=at, leader_id=0) for at in range(count)]
        return topic(error_code=0 if count else UNKNOWN_TOPIC, name=name, partitions=partitions)

    def policy(self, name):
        result, value = DescribeConfigsResponse.DescribeConfigsResult, self.server.topics[name][1].get("cleanup.policy")
        config = result.DescribeConfigsResourceResult(name="cleanup.policy", value=value or "delete", config_source=1)
        return result(resource_type=2, resource_name=name, configs=[config])


@pytest.fixture(params=[(3, 8), (4, 0)], ids=str)
def server(request):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Broker) as started:
        started.daemon_threads, started.topics, started.refusal = True, {}, 0
        started.versions = BROKER_API_VERSIONS[request.param]
        started.kafka = Kafka(brokers="{}:{}".format(*started.server_address))
        threading.Thread(target=started.serve_forever, args=(0.01,), daemon=True).start()
        yield started
        started.shutdown()


def test_missing_topics_are_made_to_fit_the_events_topic(server):
    topics = Topics.of(server.kafka)
    server.topics[topics.events] = 5, {}
    ensure_topics(server.kafka, topics)
    assert [server.topics[name][0] for name in topics] == [5, 5, 1, 1, 5, 1, 1]
    compacted = {name for name, (_, configs) in server.topics.items() if configs.get("cleanup.policy") == "compact"}
    assert compacted == {topics.recommendations, *topics.internal}


def test_a_topic_that_would_lose_state_and_a_refusal_are_explained(server):
    topics = Topics.of(server.kafka)
    server.topics[topics.changelog] = 12, {}
    with pytest.raises(ClusterError, match=r"changelog has cleanup\.policy=delete"):
        ensure_topics(server.kafka, topics)
    server.topics, server.refusal = {}, NOT_AUTHORISED
    with pytest.raises(ClusterError, match=r"--no-create-topics.*TopicAuthorizationFailed"):
        ensure_topics(server.kafka, topics)
