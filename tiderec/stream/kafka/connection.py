"""Making librdkafka's clients, and saying why they cannot reach Kafka."""

import logging
import time
from collections.abc import Mapping
from threading import Thread
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from tiderec.errors import ClusterError, SettingsError
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka import security

_FIRST_CONTACT_SECONDS = 20.0
_REPEAT_SECONDS = 30.0
_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError._FATAL,
)
_MISTAKES = {
    KafkaError._AUTHENTICATION: "authentication failed; check kafka.username, kafka.password and kafka.sasl_mechanism",
    KafkaError._SSL: "TLS failed; check kafka.ca_file, kafka.security_protocol and the name in its certificate",
}


class NowAndThen(logging.Filter):
    """Passes a message the first time, and then twice a minute with the number of repeats that it held back."""

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        subject = record.args[0] if isinstance(record.args, tuple) and record.args else record.msg
        said_at, repeats = self._said.get(subject, (0.0, 0))
        if abs(record.created - said_at) < _REPEAT_SECONDS:
            self._said[subject] = said_at, repeats + 1
            return False
        self._said[subject] = record.created, 0
        if repeats:
            record.repeats = repeats
        return True


log = logging.getLogger(__name__)
_library_log = logging.getLogger("librdkafka")  # a line's first argument is its facility
_library_log.addFilter(lambda record: record.getMessage().split()[0] != "FAIL")  # which comes as an error too
for _one in (log, _library_log):
    _one.addFilter(NowAndThen())


def group_id(kafka: Kafka) -> str:
    return f"{kafka.prefix}.workers"


def note_wait(cause: str) -> None:
    log.warning("waiting for Kafka", extra={"cause": cause})


def _note_error(error: KafkaError) -> None:
    if error.code() != KafkaError._ALL_BROKERS_DOWN:
        log.warning("trouble with a Kafka broker", extra={"cause": error.str()})


def connect(kind: Any, kafka: Kafka, properties: Mapping[str, Any]) -> Any:
    common = {
        "logger": _library_log,
        "error_cb": _note_error,
        "reconnect.backoff.max.ms": 2000,
        "socket.nagle.disable": True,
        "allow.auto.create.topics": False,
    }
    try:
        return kind(security.for_librdkafka(kafka) | common | dict(properties) | kafka.librdkafka)
    except KafkaException as error:
        raise SettingsError(f"bad Kafka setting: {error.args[0].str()}") from None


def discard(consumer: Any) -> Thread:
    """Begins to close a consumer that may be stuck."""
    closing = Thread(target=consumer.close, name="closing", daemon=True)
    closing.start()
    return closing


def raise_if_final(error: KafkaError) -> None:
    if error.fatal() or error.code() in _REFUSALS:
        raise ClusterError(f"Kafka has refused: {error.str()}")


def reach(kafka: Kafka, seconds: float = _FIRST_CONTACT_SECONDS) -> None:
    """Returns once a broker has answered. Otherwise it names the cause: at once, if waiting could not help."""
    errors: list[KafkaError] = []
    client = connect(Producer, kafka, {"error_cb": errors.append})
    deadline = time.monotonic() + seconds
    while True:
        try:
            client.list_topics(f"{kafka.prefix}.events", 1)
        except KafkaException:
            client.poll(0)
        else:
            return
        if mistake := next((error for error in errors if error.code() in _MISTAKES), None):
            raise ClusterError(f"cannot connect to Kafka: {_MISTAKES[mistake.code()]} ({mistake.str()})")
        if time.monotonic() > deadline:
            causes = [f" ({error.str()})" for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
            raise ClusterError(f"no answer from Kafka at {kafka.brokers}{''.join(causes[-1:])}")
