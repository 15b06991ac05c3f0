"""TLS with SCRAM, and the least ACLs that docs/tasks/kafka.md lists."""

from contextlib import suppress

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from tests.cluster.test_faults import stream
from tests.kafka.brokers import until
from tests.kafka.workers import MODULES, Workers
from tiderec.errors import ClusterError
from tiderec.stream.kafka import admin
from tiderec.stream.kafka.client import KafkaClient
from tiderec.stream.kafka.connection import reach

PASSWORD = "Correct-Horse"


def allow(brokers, kind, *operations):
    prefix = brokers.kafka.prefix
    pattern = ResourcePattern(kind, f"{prefix}.", ACLResourcePatternType.PREFIXED)
    acls = [ACL(f"User:{prefix}", "*", ACLOperation[one], ACLPermissionType.ALLOW, pattern) for one in operations]
    with brokers.admin() as client:
        assert not client.create_acls(acls)["failed"]


def can_reach(kafka):
    with suppress(ClusterError):
        reach(kafka)
        return True


@pytest.fixture
def secured(apache, bare, certificates):
    """Its commands and `settings()` go through the secure listener."""
    allow(bare, ResourceType.TOPIC, "CREATE", "READ", "WRITE")
    allow(bare, ResourceType.GROUP, "READ")
    with bare.admin() as client:
        client.alter_user_scram_credentials(
            [UserScramCredentialUpsertion(bare.kafka.prefix, "SCRAM-SHA-512", PASSWORD)]
        )
    bare.options |= {
        "brokers": apache.address("SASL_SSL"),
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "SCRAM-SHA-512",
        "username": bare.kafka.prefix,
        "password": PASSWORD,
        "ca_file": str(certificates / "broker.pem"),
    }
    until(lambda: all(can_reach(bare.settings(brokers=one)) for one in bare.options["brokers"].split(",")))
    return bare


@pytest.mark.parametrize("module", MODULES)
def test_a_worker_and_the_client_need_one_set_of_credentials(secured, tmp_path, module):
    workers, events = Workers(secured, tmp_path, module), stream(500, 5)
    workers.start("a")
    with KafkaClient(secured.settings()) as client:
        client.send(events)
        workers.until(lambda: workers.owns("a", 4) and workers.answered(events))
        assert next(client.lists(user="u1")).user == "u1"
    workers.assert_exact("a", events)
    assert PASSWORD not in workers.log("a")


def test_a_wrong_password_or_authority_is_named(secured, certificates, tmp_path):
    mistakes = {
        "kafka.password=wrong": "authentication failed; check kafka.username, kafka.password",
        f"kafka.ca_file={certificates / 'stranger.pem'}": "certificate verify failed",
    }
    secured.options["session_seconds"] = 1  # after which kafka-python gives up
    for mistake, cause in mistakes.items():
        for command in (["worker", "--state", tmp_path / "a"], ["subscribe"]):
            done = secured.run(*command, "--set", mistake)
            assert done.returncode == 1 and cause in done.stderr and done.stderr.count("\n") == 1, done.stderr


def test_what_the_acls_forbid_is_explained(secured):
    with pytest.raises(ClusterError, match=r"--no-create-topics.*TopicAuthorizationFailed"):
        admin.prepare(secured.settings(prefix="not-ours"))
    allow(secured, ResourceType.TOPIC, "DESCRIBE_CONFIGS")
    secured.create("events", partitions=1, replicas=3)
    with pytest.raises(ClusterError, match=r"has one partition.*--partitions 12.*kafka\.partitions=1"):
        admin.prepare(secured.settings())
    with pytest.raises(ClusterError, match=r"one broker only.*--add-config min\.insync\.replicas=2"):
        until(lambda: admin.prepare(secured.settings(partitions=1)))  # each broker learns of an ACL in its own time
