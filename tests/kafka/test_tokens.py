"""OAUTHBEARER, on a broker that demands a new token whenever one expires."""

import time
from contextlib import closing

import pytest

from tests.cluster.test_faults import stream
from tests.kafka.apache import Apache
from tests.kafka.brokers import Brokers
from tests.kafka.services import TokenEndpoint
from tests.kafka.workers import MODULES, Workers
from tiderec.stream.kafka.client import KafkaClient

TOKEN_SECONDS = 8
PROPERTIES = {
    "sasl.enabled.mechanisms": "OAUTHBEARER",
    "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="a";'
    ),
    "connections.max.reauth.ms": 3_600_000,
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with closing(Apache(tmp_path_factory.mktemp("kafka"), 1, PROPERTIES, ["SASL_PLAINTEXT"])) as kafka:
        kafka.start()
        yield kafka


@pytest.mark.parametrize("module", MODULES)
def test_a_worker_outlives_its_tokens_and_an_outage_of_their_endpoint(broker, tmp_path, module):
    with closing(Brokers(broker.address())) as brokers, TokenEndpoint(TOKEN_SECONDS).running() as endpoint:
        brokers.options |= {
            "brokers": broker.address("SASL_PLAINTEXT"),
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "OAUTHBEARER",
            "token_url": endpoint.url,
            "username": "me",
            "password": "secret",
        }
        workers, events = Workers(brokers, tmp_path, module), stream(300, 5)
        workers.start("a")
        with KafkaClient(brokers.settings()) as client:
            client.send(events[:150])
            workers.until(lambda: workers.owns("a", 4) and workers.answered(events[:150]))
            assert next(client.lists(user="u1")).user == "u1"
        endpoint.status = 503 if module == "tiderec" else None
        time.sleep(1.5 * TOKEN_SECONDS)
        endpoint.status = None
        with KafkaClient(brokers.settings()) as client:
            client.send(events[150:])
        workers.assert_exact("a", events)
        refused = brokers.run("subscribe", "--set", "kafka.password=wrong")
        assert refused.returncode == 1 and "kafka.token_url gave no token" in refused.stderr
