"""Creates the topics, and checks that those which exist are fit for their jobs."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from tiderec.errors import ClusterError
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka import security
from tiderec.stream.kafka.connection import reach
from tiderec.stream.kafka.packing import USUAL_MB
from tiderec.stream.kafka.topics import DEFAULT_PARTITIONS, LOST_WITHOUT, Topics, one_partition

_POLICY = "cleanup.policy"
_IN_SYNC = "min.insync.replicas"
_BAD_SETTINGS = errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError
_MOST_REPLICAS = 3
_COPIES = 2  # that a message must have before it is acknowledged, if its topic has that many replicas
_DIAGNOSIS_SECONDS = 3.0
_READY_SECONDS = 60

log = logging.getLogger(__name__)


@contextmanager
def explained(kafka: Kafka, action: str) -> Iterator[None]:
    """Turns kafka-python's errors into ours. It takes any failure to connect for a timeout, so librdkafka is asked."""
    try:
        yield
    except errors.KafkaError as error:
        if isinstance(error, errors.KafkaTimeoutError):
            reach(kafka, _DIAGNOSIS_SECONDS)
        raise ClusterError(f"cannot {action} at {kafka.brokers}: {error}") from None


@contextmanager
def _admin(kafka: Kafka) -> Iterator["_Admin"]:
    with explained(kafka, "reach Kafka"):
        client = KafkaAdminClient(**security.for_kafka_python(kafka))
    with closing(client), explained(kafka, "set up the topics (if someone else manages them, give --no-create-topics)"):
        yield _Admin(client, kafka)


def create_topic(kafka: Kafka, name: str) -> None:
    """One of ours, if it is missing."""
    with _admin(kafka) as admin:
        admin.create([name])


def prepare(kafka: Kafka) -> None:
    """What a worker does first: it reaches Kafka and, unless told not to, creates and checks all the topics."""
    reach(kafka)
    if kafka.create_topics:
        with _admin(kafka) as admin:
            admin.create([admin.topics.events])  # first, since it settles the partition count of the others
            admin.create(admin.topics, admin.spread_events())
            admin.check()


class _Admin:
    def __init__(self, client: KafkaAdminClient, kafka: Kafka) -> None:
        self._client = client
        self._kafka = kafka
        self.topics = Topics.of(kafka)
        self._partitions = kafka.partitions or DEFAULT_PARTITIONS
        self._replicas = kafka.replicas or min(len(client.describe_cluster()["brokers"]), _MOST_REPLICAS)

    def _partitions_of(self, name: str) -> list[dict]:
        return self._client.describe_topics([name])[0]["partitions"]

    def _await_partitions(self, least: int) -> int:
        """Waits until the events topic has so many partitions.

        One broker may be behind the one that answered before.
        """
        deadline = time.monotonic() + _READY_SECONDS
        while (count := len(self._partitions_of(self.topics.events))) < least:
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"{self.topics.events} still has {count} partitions")
            time.sleep(0.1)
        return count

    def create(self, names: Collection[str], partitions: int = 0) -> None:
        if missing := sorted(set(names) - set(self._client.list_topics())):
            layout = self.topics.layout(partitions or len(self._partitions_of(self.topics.events)) or self._partitions)
            common = {_IN_SYNC: min(self._replicas, _COPIES)}
            if self._kafka.max_message_mb > USUAL_MB:
                common["max.message.bytes"] = round(self._kafka.max_message_mb * 2**20)
            for name in missing:
                count, configs = layout[name]
                self._create(name, count, configs | common)
            log.info("created the topics %s", ", ".join(missing))
        self._client.wait_for_topics(list(names), timeout_ms=_READY_SECONDS * 1000)

    def _create(self, name: str, partitions: int, configs: dict[str, Any]) -> None:
        """Creates a topic.

        If the brokers refuse its settings, it goes without those that can be spared and are at fault.
        """
        refusal = self._ask_to_create(name, partitions, configs)
        kept = {key: value for key, value in configs.items() if key not in LOST_WITHOUT}
        if isinstance(refusal, _BAD_SETTINGS) and not (refusal := self._ask_to_create(name, partitions, kept, True)):
            for key in sorted(configs.keys() - kept.keys()):
                if self._ask_to_create(name, partitions, kept | {key: configs[key]}, True):
                    _warn_of_refusal(name, key, configs[key])
                else:
                    kept[key] = configs[key]
            refusal = self._ask_to_create(name, partitions, kept)
        if refusal:
            raise refusal

    def _ask_to_create(
        self, name: str, partitions: int, configs: dict[str, Any], is_trial: bool = False
    ) -> Exception | None:
        """Returns the error, if there is one. It is none that another worker has been as quick."""
        plan = {
            "num_partitions": partitions,
            "replication_factor": self._replicas,
            "configs": {key: str(value) for key, value in configs.items()},
        }
        [outcome] = self._client.create_topics({name: plan}, validate_only=is_trial, raise_errors=False)["topics"]
        error = errors.for_code(outcome["error_code"])
        is_fine = error in (errors.NoError, errors.TopicAlreadyExistsError)
        return None if is_fine else error(f"{name}: {outcome.get('error_message')}")

    def spread_events(self) -> int:
        """Returns its partition count. If a producer made the broker create it, that is one, and must grow."""
        name = self.topics.events
        count = self._await_partitions(1)
        if count > 1 or self._partitions == 1 or self._partitions_of(self.topics.changelog):
            return count  # with a changelog it is too late, or else the worker will refuse to found a cluster
        [outcome] = self._client.create_partitions({name: self._partitions}, raise_errors=False).results
        if outcome.error_code not in (errors.NoError.errno, errors.InvalidPartitionsError.errno):  # or another has
            raise ClusterError(one_partition(name))
        log.warning("the topic %s had one partition, and now has %d", name, count := self._await_partitions(2))
        return count

    def check(self) -> None:
        resources = [ConfigResource("topic", name, [_POLICY, _IN_SYNC]) for name in self.topics]
        for name, configs in self._client.describe_configs(resources, config_filter="all")["topic"].items():
            replicas = min((len(one["replica_nodes"]) for one in self._partitions_of(name)), default=self._replicas)
            if replicas == 1 < self._replicas:
                log.warning("the topic %s has one replica, so it would be lost with that broker's disk", name)
            if _POLICY in configs:  # else we are not allowed to see them
                self._check_policy(name, configs[_POLICY]["value"])
            if _IN_SYNC in configs and int(configs[_IN_SYNC]["value"]) < _COPIES <= replicas:
                self._require_copies(name)

    def _check_policy(self, name: str, policy: str) -> None:
        if name in self.topics.lasting and policy != "compact":
            raise ClusterError(
                f"the topic {name} has {_POLICY}={policy}, so Kafka would delete state that workers need; "
                + _alter(name, f"{_POLICY}=compact")
            )
        if name == self.topics.recommendations and "compact" not in policy:
            log.warning("the topic %s is not compacted, so erased users' lists stay until its retention ends", name)
        if name == self.topics.events and "compact" in policy:
            log.warning(
                "the topic %s is compacted, so Kafka may drop events that share a key before we read them", name
            )

    def _require_copies(self, name: str) -> None:
        change = ConfigResource("topic", name, {_IN_SYNC: str(_COPIES)})
        outcome = self._client.alter_configs([change], raise_on_unknown=False)["topic"][name]
        if outcome == "OK":
            log.warning("the topic %s had %s=1, and now has %d", name, _IN_SYNC, _COPIES)
        elif any(error.__name__ in str(outcome) for error in _BAD_SETTINGS):
            _warn_of_refusal(name, _IN_SYNC, _COPIES)
        else:
            raise ClusterError(
                f"the topic {name} has {_IN_SYNC}=1, so an acknowledged message could be on one broker only; "
                + _alter(name, f"{_IN_SYNC}={_COPIES}")
            )


def _warn_of_refusal(name: str, key: str, value: object) -> None:
    log.warning("Kafka refuses %s=%s for the topic %s, so %s", key, value, name, LOST_WITHOUT[key])


def _alter(name: str, config: str) -> str:
    return f"run kafka-configs.sh --alter --topic {name} --add-config {config}"
