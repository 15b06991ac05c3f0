"""Joins a worker's folder to the cluster in Kafka, or founds one, perhaps from a state that a replay made."""

import logging
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

from tiderec.engine import Engine
from tiderec.errors import ClusterError, SettingsError
from tiderec.experiments.ledger import TOTALS_KEY
from tiderec.schema import configuration
from tiderec.schema.fields import parse_time
from tiderec.state.store import BY_USER, FORMAT, LOCAL, SHARED
from tiderec.stream.kafka.topics import one_partition
from tiderec.workers.cluster import changelog
from tiderec.workers.cluster.context import Context, Every, Steps
from tiderec.workers.cluster.leader import upload_snapshot
from tiderec.workers.cluster.metadata import ClusterConfig, ClusterMetadata, enter
from tiderec.workers.cluster.replica import PROGRESS_KEY, Progress, by_partition
from tiderec.workers.durable import CLUSTER_KEY

_SEEDING_KEY = LOCAL + b"seeding"  # the name of the cluster that this folder is to found, until it has
_RECORDS_A_SAVE = 20_000
_WAIT_MS = 1000

log = logging.getLogger(__name__)


def is_seed(context: Context) -> bool:
    """Whether the folder holds a state that no cluster has yet."""
    return context.store.get(CLUSTER_KEY) is None and next(context.store.scan(SHARED), None) is not None


def join(context: Context, overrides: Mapping[str, Any]) -> Steps[ClusterConfig]:
    """Joins the cluster, and returns its configuration.

    From here on, the context has the settings that the cluster was founded with, and the overrides over them.
    """
    store = context.store
    topics = context.topics
    seeds = is_seed(context)
    counts = {topic: context.log.partitions(topic) for topic in topics}
    has_journal = context.log.ends([(topics.journal, 0)])[0] > 0
    member_of = store.get(CLUSTER_KEY)
    if seeds and store.get(_SEEDING_KEY) is None:
        store.write({_SEEDING_KEY: context.new_name().encode()})
    name = (store.get(_SEEDING_KEY) or context.new_name().encode()).decode()
    config = ClusterMetadata.read(context).config
    if config is None and not has_journal and member_of is None:
        if counts[topics.events] == 1 != context.settings.kafka.partitions:
            raise ClusterError(one_partition(topics.events))
        _check_counts(context, counts[topics.events], counts)
        config = _found(context, name, counts[topics.events], seeds)
    if config is None or member_of not in (None, config.name.encode()):
        raise ClusterError(
            f"this state folder is not of the cluster that {topics.cluster} describes, or that topic has been emptied. "
            "Check --brokers and kafka.prefix; to start afresh, use an empty --state folder and a new kafka.prefix"
        )
    if seeds and config.name != name:
        raise ClusterError(
            f"workers have already begun on {topics.events}, so this state cannot found their cluster. "
            "To join them, use an empty --state folder; to start from this state, use a new kafka.prefix"
        )
    context.settings = _resume(config, overrides)
    _check_counts(context, config.partitions, counts)
    if seeds:
        yield from _seed(context, config)
    elif config.is_seeded:
        yield from _await_seed(context)
    store.write({CLUSTER_KEY: config.name.encode(), _SEEDING_KEY: None})
    return config


def _resume(config: ClusterConfig, overrides: Mapping[str, Any]) -> configuration.Settings:
    try:
        return configuration.resume(config.settings, overrides)
    except SettingsError as error:
        advice = "A cluster's users are shared out, so export every worker's folder, and use a new kafka.prefix."
        raise SettingsError(f"{error}\n{advice}") from None


def _found(context: Context, name: str, partitions: int, seeds: bool) -> ClusterConfig | None:
    since = context.settings.kafka.since
    settings = configuration.learned_under(context.settings)
    since_ms = parse_time(since) if since else 0
    enter(context, ClusterConfig(name, context.now_ms(), partitions, settings, seeds, since_ms, FORMAT))
    return ClusterMetadata.read(context).config


def _check_counts(context: Context, partitions: int, counts: Mapping[str, int]) -> None:
    topics = context.topics
    check_partitions(context, partitions, counts[topics.events])
    for topic in (topics.changelog, topics.routed):
        if counts[topic] < partitions:
            raise ClusterError(
                f"{topic} has {counts[topic]} partitions, and needs {partitions} like {topics.events}; "
                f"run kafka-topics.sh --alter --topic {topic} --partitions {partitions}"
            )


def check_partitions(context: Context, partitions: int, found: int) -> None:
    """Users stay in the partitions that the cluster began with, so more can be read, but only if that is meant."""
    topic = context.topics.events
    if found < partitions:
        raise ClusterError(
            f"the partition count of {topic} has changed from {partitions} to {found}; "
            f"run kafka-topics.sh --alter --topic {topic} --partitions {partitions}"
        )
    if found > partitions and context.settings.kafka.partitions != found:
        raise ClusterError(
            f"the partition count of {topic} has changed from {partitions} to {found}, so events that were sent "
            f"for one user around the change may be out of order. To go on, with users still in {partitions} "
            f"shares, start every worker with --set kafka.partitions={found}"
        )


def _seed(context: Context, config: ClusterConfig) -> Steps[None]:
    """Hands the state over as that of position 0. The snapshot comes last, and tells the others that all is there."""
    store = context.store
    log.info("founding the cluster from this state")
    engine = Engine(context.settings, store)
    marker = changelog.Marker(ids=engine.id_count, version=engine.counters.version, merges=engine.sign_ins.count)
    marker.orders = engine.arrivals.orders.count
    store.write({TOTALS_KEY: None})
    records = chain.from_iterable(map(store.scan, BY_USER))
    while True:
        some: dict[bytes, bytes | None] = dict(islice(records, _RECORDS_A_SAVE))
        changelog.save(context, by_partition(some, config.partitions), marker, {PROGRESS_KEY: context.pack(Progress())})
        yield
        if len(some) < _RECORDS_A_SAVE:
            break
    enter(context, (yield from upload_snapshot(context, Progress())))


def _await_seed(context: Context) -> Steps[None]:
    look = Every(context, _WAIT_MS)
    while ClusterMetadata.read(context).snapshot is None:
        log.info("waiting for the founding worker to hand its state over")
        while not look.is_due():
            yield
