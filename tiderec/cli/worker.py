"""`tiderec worker`."""

import gc
import logging
import signal
from typing import Annotated

import typer

from tiderec.cli import remote
from tiderec.cli.common import Config, Models, Sets, State, overrides
from tiderec.schema import configuration

_OBJECTS_A_COLLECTION = 50_000  # with the usual 700, a tenth of the time goes on batches that are about to be freed


def worker(
    brokers: remote.Brokers = None,
    state: State = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Serve HTTP here too. Default: no port.")] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Others need TIDEREC_HTTP_TOKEN.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="For a new cluster: leave out earlier events that Kafka holds.")
    ] = None,
    no_create_topics: remote.NoCreateTopics = False,
    models: Models = None,
    sets: Sets = None,
    config: Config = None,
) -> None:
    """Consume events from Kafka and publish lists. Start more, each with its own --state, to share the work."""
    from tiderec.workers.logs import log_as_json

    kafka = remote.kafka_flags(brokers, no_create_topics, since=since)
    given = overrides(config, state, models, sets, kafka=kafka, http={"host": host, "port": port})
    log_as_json()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    if port is None:
        from tiderec.workers.cluster.process import Process

        with Process(given) as process:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: process.stop())
            process.run()
        logging.getLogger(__name__).info("stopped")
    else:
        from tiderec.web.server import Server
        from tiderec.workers.cluster.backend import ClusterBackend

        backend = ClusterBackend(given)
        Server(backend, configuration.build(given)).run_beside(backend.run, backend.stop)
