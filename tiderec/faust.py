"""Hosts a worker inside a Faust app, which needs the extra `faust`.

    app = faust.App("shop", broker="kafka://localhost:9092")
    tiderec.faust.add_agent(app, state="/var/lib/tiderec")

Faust's consumer group shares out the partitions, and its agent brings the events. The state is tiderec's own, in
its journal, changelog and folder, since a Faust Table counts events twice after a crash.
"""

import asyncio
from pathlib import Path
from typing import Any

import faust
from aiokafka.abc import AbstractTokenProvider
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

from tiderec.schema import configuration
from tiderec.schema.settings import Kafka
from tiderec.stream.kafka import admin, security
from tiderec.stream.kafka.relay import Relay
from tiderec.stream.kafka.tokens import TokenSource, token_source
from tiderec.stream.kafka.topics import Topics
from tiderec.stream.kafka.transport import Record
from tiderec.workers.cluster.process import Process

_HAND_OVER_SECONDS = 5.0  # that a rebalance waits for our checkpoint; without it, the next owner has more to redo


def add_agent(app: faust.App, config: Path | str | None = None, **given: Any) -> faust.types.AgentT:
    """Settings are those of `tiderec worker`, a section as a dictionary.

    The brokers default to the app's, and the app's credentials to those in the `kafka` section.
    """
    overrides = configuration.gather(config, given)
    overrides.setdefault("kafka.brokers", ",".join(f"{url.host}:{url.port or 9092}" for url in app.conf.broker))
    kafka = configuration.build(overrides).kafka
    app.conf.broker_credentials = app.conf.broker_credentials or _credentials(kafka)
    topic = Topics.of(kafka).events
    relay = Relay()
    app.service(type("Tiderec", (_Host,), {"overrides": overrides, "relay": relay}))

    @app.on_worker_init.connect
    def create_topics(*_: Any, **__: Any) -> None:
        """Creates the topics before Faust subscribes, which may make the broker create them with its own defaults."""
        admin.prepare(kafka)

    app.on_worker_init.connect(_read_committed)

    @app.on_partitions_revoked.connect
    async def revoked(*_: Any, **__: Any) -> None:
        await asyncio.to_thread(relay.revoke().wait, _HAND_OVER_SECONDS)

    @app.on_partitions_assigned.connect
    async def assigned(_: Any, /, *told: Any, **__: Any) -> None:
        relay.grant(frozenset(one.partition for one in told[0] if one.topic == topic))

    @app.agent(app.topic(topic, key_serializer="raw", value_serializer="raw", allow_empty=True), name="tiderec")
    async def agent(stream: faust.StreamT) -> None:
        async for event in stream.events():
            message = event.message
            sent_ms = round(message.timestamp * 1000)
            relay.offer(Record((topic, message.partition), message.offset, sent_ms, None, message.value))

    return agent


def _credentials(kafka: Kafka) -> Any:
    context = security.tls_context(kafka)
    if security.has_tokens(kafka):
        return faust.OAuthCredentials(oauth_cb=_Tokens(token_source(kafka)), ssl_context=context)
    if kafka.username:
        account = {"username": kafka.username, "password": kafka.password, "mechanism": kafka.sasl_mechanism}
        return faust.SASLCredentials(**account, ssl_context=context)
    return context and faust.SSLCredentials(context)


class _Tokens(AbstractTokenProvider):
    def __init__(self, source: TokenSource) -> None:
        self._source = source

    async def token(self) -> str:
        return await asyncio.to_thread(self._source.token)

    def extensions(self) -> dict[str, str]:
        return self._source.extensions()


def _read_committed(app: Any, /, *_: Any, **__: Any) -> None:
    """Makes Faust's consumer skip aborted transactions, for which it has no setting."""
    if not isinstance(thread := app.consumer._thread, AIOKafkaConsumerThread):
        return  # librdkafka leaves them out by default
    create = thread._create_worker_consumer

    def create_committed(transport: Any) -> Any:
        consumer = create(transport)
        consumer._isolation_level = "read_committed"
        return consumer

    thread._create_worker_consumer = create_committed  # type: ignore[method-assign]


class _Host(faust.Service):
    """Runs the worker in a thread, so that the app's other agents are not held up. If it fails, so does the app."""

    overrides: configuration.Overrides
    relay: Relay

    async def on_start(self) -> None:
        self._process = await asyncio.to_thread(Process, self.overrides, None, self.relay, self.relay.wrap)
        self._running = asyncio.ensure_future(asyncio.to_thread(self._run))

    def _run(self) -> None:
        with self._process:
            self._process.run()

    @faust.Service.task
    async def _watch(self) -> None:
        await asyncio.shield(self._running)

    async def on_stop(self) -> None:
        if hasattr(self, "_running"):
            self._process.stop()
            await asyncio.wait([self._running])
