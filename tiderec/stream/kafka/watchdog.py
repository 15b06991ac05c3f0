"""Tells an outage, which is waited out, from the two things that look like one and would never end.

Kafka may have lost the worker's topics. Or it may be well again, and one of the worker's clients has failed to notice.
"""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from threading import Event, Thread
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from tiderec.errors import ClusterError
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka.connection import connect

_LOOK_SECONDS = 3.0
_ANSWER_SECONDS = 1.0
_STUCK_SECONDS = 60.0  # of waiting for a Kafka that has been well all the while
_MISSES = 3  # in a row, since one broker may be behind the others


class Watchdog:
    """A topic that is made anew gets another id. Asking for ids is an ordinary request for metadata."""

    def __init__(self, kafka: Kafka, topics: Sequence[str]) -> None:
        self._kafka = kafka
        self._topics = list(topics)
        self._client = connect(AdminClient, kafka, {})
        self._well_since: float | None = None
        self._ids: dict[str, str] = {}
        self._misses = Counter[str]()
        self._lost: str | None = None
        self._closed = Event()
        self._thread = Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._lost:
            raise ClusterError(
                f"Kafka has lost the topic {self._lost}: the brokers have come back empty, or it has been deleted. "
                "Give them their disks back, or replay your logs into a new state and start workers from it"
            )

    def check_wait(self, since: float) -> None:
        """Raises if a client has waited too long on a Kafka that is well. `since` is by the monotonic clock."""
        well_since = self._well_since
        if well_since is not None and time.monotonic() - max(since, well_since) > _STUCK_SECONDS:
            raise ClusterError(
                f"Kafka has been well for {_STUCK_SECONDS:.0f} seconds, but this worker's connection is still stuck. "
                "Start it again, and it goes on from where it was"
            )

    def _watch(self) -> None:
        misses = 0
        while not self._closed.is_set():
            try:
                is_well = self._look()
                misses = 0
            except (KafkaException, ClusterError):
                is_well = False
                misses += 1
            self._well_since = (self._well_since or time.monotonic()) if is_well else None
            if misses and misses % _MISSES == 0:  # this client may be stuck too
                with suppress(ClusterError):
                    self._client = connect(AdminClient, self._kafka, {})
            self._closed.wait(_LOOK_SECONDS)

    def _look(self) -> bool:
        """Judges each topic. Returns whether every partition can be written to."""
        self._client.poll(0)
        # This finds a broker that is up. The next call would dial one that is down without a pause.
        self._client.list_topics(self._topics[0], _ANSWER_SECONDS)
        answers = self._client.describe_topics(TopicCollection(self._topics), request_timeout=_ANSWER_SECONDS)
        for topic, answer in answers.items():
            self._judge(topic, answer)
        return all(not answer.exception() and _is_writable(answer.result()) for answer in answers.values())

    def _judge(self, topic: str, answer: Future) -> None:
        try:
            found = str(answer.result().topic_id)
        except KafkaException as error:
            self._misses[topic] += error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART and topic in self._ids
        else:
            self._misses[topic] = 0 if self._ids.setdefault(topic, found) == found else _MISSES
        if self._misses[topic] >= _MISSES:
            self._lost = topic

    def close(self) -> None:
        self._closed.set()
        self._thread.join()


def _is_writable(topic: Any) -> bool:
    return all(one.leader and len(one.isr) >= min(len(one.replicas), 2) for one in topic.partitions)
