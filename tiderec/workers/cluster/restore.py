"""Brings a worker's store, whatever it holds, to where it can own some partitions."""

import logging
from collections.abc import Collection
from itertools import islice

from tiderec.engine import Engine
from tiderec.errors import ClusterError
from tiderec.state.store import FORMAT, SHARED
from tiderec.workers.cluster import blobs
from tiderec.workers.cluster.changelog import Changelog, Marker, drop_others
from tiderec.workers.cluster.context import Context, GoneError, Steps
from tiderec.workers.cluster.leader import upload_snapshot
from tiderec.workers.cluster.metadata import Baseline, ClusterConfig, ClusterMetadata, Snapshot, enter
from tiderec.workers.cluster.replica import PROGRESS_KEY, Replica, stored_progress

_ATTEMPTS = 4
_KEYS_A_WRITE = 2000

log = logging.getLogger(__name__)


def restore(context: Context, config: ClusterConfig, partitions: Collection[int]) -> Steps[Replica]:
    if partitions:  # a worker that joins is first given none, and may then be given those that it has on disk
        yield from drop_others(context, config.partitions, partitions)
    for _ in range(_ATTEMPTS):
        try:
            return (yield from _attempt(context, config, partitions))
        except GoneError as error:  # trimmed while we read; the next attempt finds the newer snapshot
            cause = error
    raise ClusterError(
        f"cannot restore: {cause}. The internal topics must be compacted and never deleted from. Replay your logs "
        "into a new state, and start workers from it with a new kafka.prefix"
    )


def _attempt(context: Context, config: ClusterConfig, partitions: Collection[int]) -> Steps[Replica]:
    markers: dict[int, Marker] = {}
    for partition in partitions:
        changelog = Changelog(context, partition)
        yield from changelog.catch_up()
        markers[partition] = changelog.marker or Marker()
    positions = {partition: marker.journal_state.position for partition, marker in markers.items()}
    position = yield from _load_shared(context, config)
    if config.format < FORMAT and not ClusterMetadata.read(context).baseline:
        yield from _offer_baseline(context, config)
        position = yield from _load_shared(context, config)

    if position < max(positions.values(), default=0):
        position = max(positions.values())
        yield from Replica(context, config, {}).run_to(position)
    # No list of ours may have a lower version than one that an earlier owner has published.
    version = max([context.now_ms() * 1000, *(marker.version + 1 for marker in markers.values())])
    if position > min(positions.values(), default=position):
        rerun = Replica(
            context, config, positions, since=min(markers.values(), key=lambda one: one.journal_state.position)
        )
        rerun.raise_version(version)
        yield from rerun.inbox.catch_up()
        yield from rerun.run_to(position)
        version = rerun.engine.counters.version

    replica = Replica(context, config, dict.fromkeys(partitions, position))
    replica.raise_version(version)
    yield
    yield from replica.inbox.catch_up()
    if partitions:  # a sweep may have been due
        replica.guard.change("a sweep", Engine.sweep_soon)
        yield from replica.engine.ledger.recount()
    return replica


def _offer_baseline(context: Context, config: ClusterConfig) -> Steps[None]:
    """Upgrades our shared state, and offers it to the others. Another worker's offer may come first."""
    replica = Replica(context, config, {})
    replica.progress.baseline = context.new_name()
    replica.checkpoint()
    snapshot = yield from upload_snapshot(context, replica.progress)
    enter(context, Baseline(snapshot.baseline, snapshot))


def _load_shared(context: Context, config: ClusterConfig) -> Steps[int]:
    """Takes the newest snapshot, unless the journal is the shorter way. Returns the shared state's position."""
    metadata = ClusterMetadata.read(context)
    progress = stored_progress(context)
    if metadata.baseline and progress and progress.baseline != metadata.baseline.name:
        progress = None
    position, size = (progress.journal_state.position, progress.journal_state.size) if progress else (0, 0)
    log_ = context.log
    topics = context.topics
    journal_start, snapshots_start = log_.starts([(topics.journal, 0), (topics.snapshots, 0)])
    has_start = progress is not None or not (config.is_seeded or metadata.baseline)
    has_journal = has_start and position >= max(metadata.watermarks[-1].journal, journal_start)
    if (snapshot := metadata.snapshot) and snapshot.blob.offset >= snapshots_start:
        is_shorter = snapshot.journal_bytes - size > snapshot.blob.size / 8  # events cost more to take in than pages
        if not has_journal or (is_shorter and snapshot.blob.position > position):
            yield from _load_snapshot(context, snapshot)
            return snapshot.blob.position
    if not has_journal or position > log_.ends([(topics.journal, 0)])[0]:
        raise GoneError(f"Kafka has neither the journal from position {position} nor a later snapshot")
    if progress is None:
        yield from _wipe_shared(context)
    return position


def _wipe_shared(context: Context) -> Steps[None]:
    """Deletes the shared state. It counts only while its progress is stored, so that goes first and comes back last."""
    context.store.write({PROGRESS_KEY: None})
    pairs = context.store.scan(SHARED)
    while keys := [key for key, _ in islice(pairs, _KEYS_A_WRITE)]:
        context.store.write(dict.fromkeys(keys), sync=False)
        yield


def _load_snapshot(context: Context, snapshot: Snapshot) -> Steps[None]:
    log.info("loading a snapshot", extra={"position": snapshot.blob.position, "bytes": snapshot.blob.size})
    yield from _wipe_shared(context)
    progress = None
    for chunk in blobs.download(context, snapshot.blob):
        if chunk is not None:
            pairs = context.unpack(chunk, dict[bytes, bytes])
            progress = pairs.pop(PROGRESS_KEY, progress)
            context.store.write(pairs, sync=False)
        yield
    context.store.write({PROGRESS_KEY: progress})
