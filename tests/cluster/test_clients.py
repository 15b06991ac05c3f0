"""What the clients do without a broker. The rest is in tests/kafka."""

import base64
import logging
import os
import time

import msgspec
import pytest

from tests.kafka.apache import HOST, free_ports
from tests.kafka.services import TokenEndpoint
from tests.worlds import buy
from tiderec.cli import feed
from tiderec.errors import ClusterError, SettingsError
from tiderec.schema import configuration
from tiderec.schema.batch import Batch
from tiderec.schema.events import parse_event
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka import security
from tiderec.stream.kafka.connection import NowAndThen, reach


def test_a_broker_that_is_not_there_is_named_with_the_cause():
    address = f"{HOST}:{free_ports(1)[0]}"
    with pytest.raises(ClusterError, match=f"no answer from Kafka at {address}.*refused"):
        reach(Kafka(brokers=address), seconds=0)


def test_a_repeated_line_is_said_once_and_then_now_and_then():
    throttle = NowAndThen()
    records = [logging.makeLogRecord({"msg": "waiting", "created": 1000 + tenth / 10}) for tenth in range(650)]
    records.insert(5, logging.makeLogRecord({"msg": "other", "created": 1000.5}))
    said = [(one.msg, vars(one).get("repeats")) for one in filter(throttle.filter, records)]
    assert said == [("waiting", None), ("other", None), ("waiting", 299), ("waiting", 299)]


def test_speed_holds_each_event_until_its_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(feed.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(feed.time, "sleep", lambda seconds: now.append(now.pop() + seconds))
    batch = Batch.of(parse_event(buy("u", "i", on)) for on in (0, 0, 1, 3))
    assert [(now[0], len(piece)) for piece in feed.paced([batch[:3], batch[3:]], 86_400)] == [(0, 2), (1, 1), (3, 1)]
    stock = Batch.of([parse_event({"type": "item", "item": "i"}, today := 2 * 10**12)])
    pieces = feed.paced([stock, Batch.concat([stock, batch, stock])], 86_400, today)
    assert [(now[0], len(piece)) for piece in pieces] == [(3, 1), (3, 3), (4, 1), (6, 2)]


def test_credentials_are_given_once_and_never_shown():
    given = {"brokers": "127.0.0.1:1", "security_protocol": "SASL_SSL", "username": "me", "password": "hunter2"}
    chosen = configuration.build({f"kafka.{name}": value for name, value in given.items()})
    assert security.for_librdkafka(chosen.kafka)["sasl.password"] == "hunter2"
    options = security.for_kafka_python(chosen.kafka)
    assert options["sasl_plain_password"] == "hunter2" and options["ssl_context"].check_hostname
    assert "hunter2" not in repr(chosen) + str(configuration.learned_under(chosen))
    with pytest.raises(SettingsError, match="security_protocol"):
        security.check(msgspec.structs.replace(chosen.kafka, security_protocol="PLAINTEXT"))


OAUTH = {"brokers": "127.0.0.1:1", "security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}


def test_one_token_serves_every_client_until_half_its_life_has_passed(monkeypatch):
    with TokenEndpoint(seconds=1000).running() as endpoint:
        kafka = Kafka(**OAUTH, token_url=endpoint.url, token_scope="kafka", username="me", password="secret")
        renew = security.for_librdkafka(kafka)["oauth_cb"]
        token, expires_at, *_ = renew("")
        assert security.for_kafka_python(kafka)["sasl_oauth_token_provider"].token() == token
        assert endpoint.asked == [{"grant_type": ["client_credentials"], "scope": ["kafka"]}]
        with pytest.raises(ClusterError, match=r"status 401.*kafka\.password"):
            security.for_librdkafka(msgspec.structs.replace(kafka, password="wrong"))

        monkeypatch.setattr(time, "time", lambda: expires_at - 400)
        endpoint.status = 503
        assert renew("")[0] == token
        monkeypatch.setattr(time, "time", lambda: expires_at - 100)
        endpoint.status = None
        assert renew("")[1] == expires_at + 900


def test_a_token_for_msk_is_signed_with_the_aws_credentials(monkeypatch):
    given = {"ACCESS_KEY_ID": "ONLYFORTESTS", "SECRET_ACCESS_KEY": "none", "EC2_METADATA_DISABLED": "true"}
    for name, value in (given | {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    token, expires_at, *_ = security.for_librdkafka(Kafka(**OAUTH, aws_region="eu-west-1"))["oauth_cb"]("")
    signed = base64.urlsafe_b64decode(token + "==").decode()
    assert "ONLYFORTESTS" in signed and "eu-west-1" in signed and 0 < expires_at - time.time() < 3600
    with pytest.raises(SettingsError, match=r"either kafka\.token_url or kafka\.aws_region"):
        security.check(Kafka(**OAUTH))
