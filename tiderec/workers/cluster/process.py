"""A worker with real parts: a folder, librdkafka and a thread for refits."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Thread
from typing import Any, Self

from tiderec.migrations import stored_settings
from tiderec.models import check_models
from tiderec.schema import configuration
from tiderec.schema.fields import parse_time
from tiderec.state.rocks import Store
from tiderec.stream.kafka import admin, registry, security
from tiderec.stream.kafka.confluent import ConfluentLog
from tiderec.stream.kafka.group import ConfluentGroup
from tiderec.stream.kafka.transport import Group, Log
from tiderec.stream.names import check_names
from tiderec.workers.cluster.context import Context, Watcher
from tiderec.workers.cluster.rehearsal import rehearse_worker
from tiderec.workers.cluster.worker import Worker
from tiderec.workers.durable import CLUSTER_KEY, DurableEngine

_FROZEN_SECONDS = 600.0  # in one step. Compiling kernels or warming up a model may take minutes
_GRACE_SECONDS = 20.0  # for a last checkpoint, if Kafka does not answer


class Process:
    """Runs a worker on real Kafka.

    Another runtime may bring its own group, and `wrap` the log to bring its own input.
    """

    def __init__(
        self,
        overrides: Mapping[str, Any],
        watcher: Watcher | None = None,
        group: Group | None = None,
        wrap: Callable[[Log], Log] = lambda log: log,
    ) -> None:
        settings = configuration.build(overrides)
        check_models(settings)
        kafka = settings.kafka
        self.folder = Path(settings.state)
        security.check(kafka)
        if kafka.schema_registry:
            registry.registry_at(kafka.schema_registry)  # which checks the setting
        for topic in kafka.inputs.values():
            check_names(topic.type, topic.columns, topic.map)
        if kafka.since:
            parse_time(kafka.since)
        self.stepped_at = time.monotonic()
        self._is_stopping = False
        self._has_failed = False
        with ExitStack() as stack:
            store = stack.enter_context(closing(_open(self.folder, overrides)))
            settings = configuration.resume(stored_settings(store), overrides)
            admin.prepare(kafka)
            self._log = stack.enter_context(closing(ConfluentLog(kafka)))
            group = group or stack.enter_context(closing(ConfluentGroup(kafka)))
            context = Context(settings, store, wrap(self._log), watcher=watcher or Watcher())
            self.worker = Worker(context, overrides, group, _in_thread)
            stack.callback(self.worker.abandon)
            self._cleanup = stack.pop_all()

    def run(self) -> None:
        """Works until `stop` is called, and then saves and hands its users over."""
        try:
            rehearse_worker(self.worker.context.settings)
            while not self._is_stopping:
                self.worker.step()
                self.stepped_at = time.monotonic()
            for _ in self.worker.leave():
                self._log.give_up_at = time.monotonic() + _GRACE_SECONDS
        except BaseException:
            self._has_failed = True
            raise

    @property
    def is_alive(self) -> bool:
        """Whether the loop is turning, or is waiting for a Kafka that is really away."""
        active_at = max(self.stepped_at, self._log.waited_at)
        return not self._has_failed and time.monotonic() - active_at < _FROZEN_SECONDS

    def stop(self) -> None:
        """Asks `run` to end. A signal handler or another thread may call it."""
        self._log.give_up_at = time.monotonic() + _GRACE_SECONDS
        self._is_stopping = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Leaves the group."""
        self._cleanup.close()


def _open(folder: Path, overrides: Mapping[str, Any]) -> Store:
    """A state that `replay` or `serve` has left is first brought to rest."""
    store = Store(folder)
    if not stored_settings(store) or store.get(CLUSTER_KEY) is not None:
        return store
    store.close()
    with DurableEngine(folder, overrides) as durable:
        durable.engine.close_baskets()
        durable.engine.finish_refits()
        durable.commit()
    return Store(folder)


def _in_thread(work: Callable[[], bytes]) -> Future[bytes]:
    """Runs work in a daemon thread, so that a long refit cannot hold up a shutdown."""
    outcome = Future[bytes]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, name="refit", daemon=True).start()
    return outcome
