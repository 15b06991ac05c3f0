"""How to reach the brokers, from one set of settings, in each library's words."""

import ssl
from pathlib import Path
from typing import Any

from tiderec.errors import SettingsError
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka.tokens import token_source


def check(kafka: Kafka) -> None:
    if not kafka.brokers:
        raise SettingsError("give --brokers HOST:PORT")
    for name in ("ca_file", "cert_file", "key_file"):
        if (path := getattr(kafka, name)) and not Path(path).is_file():
            raise SettingsError(f"kafka.{name}: there is no file {path}")
    if has_tokens(kafka) and bool(kafka.token_url) == bool(kafka.aws_region):
        raise SettingsError("kafka.sasl_mechanism OAUTHBEARER needs either kafka.token_url or kafka.aws_region")
    if (kafka.token_url or kafka.aws_region) and not has_tokens(kafka):
        raise SettingsError(
            "kafka.token_url and kafka.aws_region go with kafka.sasl_mechanism OAUTHBEARER, "
            "and kafka.security_protocol SASL_SSL or SASL_PLAINTEXT"
        )
    if not kafka.aws_region and _has_sasl(kafka) != bool(kafka.username and kafka.password):
        raise SettingsError(
            "kafka.username and kafka.password go with kafka.security_protocol SASL_SSL or SASL_PLAINTEXT"
        )
    if (kafka.ca_file or kafka.cert_file) and not _has_tls(kafka):
        raise SettingsError("certificates are used only if kafka.security_protocol is SSL or SASL_SSL")


def _has_sasl(kafka: Kafka) -> bool:
    return kafka.security_protocol.startswith("SASL")


def has_tokens(kafka: Kafka) -> bool:
    return _has_sasl(kafka) and kafka.sasl_mechanism == "OAUTHBEARER"


def _has_tls(kafka: Kafka) -> bool:
    return kafka.security_protocol.endswith("SSL")


def for_librdkafka(kafka: Kafka) -> dict[str, Any]:
    check(kafka)
    properties: dict[str, Any] = {
        "bootstrap.servers": kafka.brokers,
        "client.id": "tiderec",
        "security.protocol": kafka.security_protocol,
        "sasl.mechanism": kafka.sasl_mechanism if _has_sasl(kafka) else "",
        "ssl.ca.location": kafka.ca_file,
        "ssl.certificate.location": kafka.cert_file,
        "ssl.key.location": kafka.key_file or kafka.cert_file,
        "ssl.key.password": kafka.key_password,
    }
    if has_tokens(kafka):
        source = token_source(kafka)
        source.current()  # so that a mistake is named at once
        properties["oauth_cb"] = lambda _: (*source.current(), "tiderec", source.extensions())
    else:
        properties |= {"sasl.username": kafka.username, "sasl.password": kafka.password}
    return {name: value for name, value in properties.items() if value}


def for_kafka_python(kafka: Kafka) -> dict[str, Any]:
    check(kafka)
    options: dict[str, Any] = {
        "bootstrap_servers": [broker.strip() for broker in kafka.brokers.split(",")],
        "client_id": "tiderec",
        "security_protocol": kafka.security_protocol,
        "ssl_context": tls_context(kafka),
        "api_version": tuple(map(int, kafka.api_version.split("."))) if kafka.api_version else None,
        "bootstrap_timeout_ms": round(kafka.session_seconds * 1000),
    }
    if has_tokens(kafka):
        token_source(kafka).current()  # so that a mistake is named at once
        options |= {"sasl_mechanism": kafka.sasl_mechanism, "sasl_oauth_token_provider": token_source(kafka)}
    elif _has_sasl(kafka):
        options |= {
            "sasl_mechanism": kafka.sasl_mechanism,
            "sasl_plain_username": kafka.username,
            "sasl_plain_password": kafka.password,
        }
    return options


def tls_context(kafka: Kafka) -> ssl.SSLContext | None:
    if not _has_tls(kafka):
        return None
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file or None)
        if kafka.cert_file:
            context.load_cert_chain(kafka.cert_file, kafka.key_file or None, kafka.key_password)
    except OSError as error:
        raise SettingsError(f"cannot load the certificates for Kafka: {error}") from None
    return context
