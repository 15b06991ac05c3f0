"""What only the owner of partition 0 does, one thing at a time: refit, take a snapshot, trim.

Nothing breaks if a worker that has been replaced does these too.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from itertools import chain, islice

from tiderec.engine.refits import to_bytes
from tiderec.schema.events import DAY_MS
from tiderec.state.store import SHARED
from tiderec.stream.kafka.transport import Place, Record, read
from tiderec.workers.cluster import blobs
from tiderec.workers.cluster.context import Context, Every, Steps
from tiderec.workers.cluster.guard import NOT_THE_INPUT
from tiderec.workers.cluster.journal import Fitted, append
from tiderec.workers.cluster.metadata import ClusterConfig, ClusterMetadata, LowWatermark, Snapshot, enter
from tiderec.workers.cluster.replica import Progress, Replica

Background = Callable[[Callable[[], bytes]], Future[bytes]]

_LOOK_MS = 250
_PURGE_MS = 60_000  # at least, between the snapshots that erasures call for
_PURGE_BYTES_A_MS = 1000  # and so many bytes of snapshot at most

log = logging.getLogger(__name__)


def lead(context: Context, config: ClusterConfig, replica: Replica, background: Background) -> Steps[None]:
    metadata = ClusterMetadata.read(context)
    look = Every(context, _LOOK_MS)
    while True:
        for family in list(replica.engine.counters.domains):
            if family in replica.progress.refit_at or family in replica.engine.due_refits():
                yield from _refit(context, replica, family, background)
        if _is_snapshot_due(context, config, replica, metadata.snapshot):
            replica.checkpoint()
            enter(context, (yield from upload_snapshot(context, replica.progress)))
            metadata = ClusterMetadata.read(context)
        if (snapshot := metadata.snapshot) and metadata.watermarks[0].journal < snapshot.blob.position:
            saved = replica.progress.journal_state.saved
            floor = min(snapshot.blob.position, *(saved.get(one, 0) for one in range(config.partitions)))
            if floor > metadata.watermarks[0].journal:
                yield from _trim(context, metadata, snapshot, floor)
                metadata = ClusterMetadata.read(context)
        yield
        while not look.is_due():
            yield


def _refit(context: Context, replica: Replica, family: str, background: Background) -> Steps[None]:
    began = replica.position
    log.info("refit begun", extra={"feed": family, "position": began})
    fitting = background(_begin_refit(replica, family))
    while not fitting.done():
        yield
    blob = yield from blobs.upload(context, replica.position, blobs.cut(fitting.result()))
    replica.own_fit = blob.name, fitting.result()
    append(context, Fitted(family, blob, began))
    while replica.own_fit:
        yield


def _begin_refit(replica: Replica, family: str) -> Callable[[], bytes]:
    replica.guard.close_baskets()
    try:
        return replica.engine.begin_shared_refit(family)
    except NOT_THE_INPUT:
        raise
    except Exception:
        log.exception("a refit of %s could not begin; the model stays as it is until the next one", family)
        return lambda: to_bytes({})


def _is_snapshot_due(context: Context, config: ClusterConfig, replica: Replica, last: Snapshot | None) -> bool:
    """Whether a snapshot is due. One is daily, and when the journal since the last is as large as that snapshot was."""
    position, size, journal_bytes = (last.blob.position, last.blob.size, last.journal_bytes) if last else (0, 0, 0)
    grown = replica.progress.journal_state.size - journal_bytes
    age_ms = context.now_ms() - (last.taken_ms if last else config.founded_ms)
    if grown > max(size, context.settings.kafka.snapshot_mb * 2**20) or (grown > 0 and age_ms > DAY_MS):
        return True
    has_rested = not last or age_ms > max(_PURGE_MS, size / _PURGE_BYTES_A_MS)
    return has_rested and replica.progress.purge_at >= position


def upload_snapshot(context: Context, progress: Progress) -> Steps[Snapshot]:
    """Uploads the shared state that the store holds at this moment. It counts once it has been entered."""
    position = progress.journal_state.position
    journal_bytes = progress.journal_state.size
    pairs = context.store.scan(SHARED)
    first = list(islice(pairs, 1))  # which opens the scan, so later writes do not show in it
    blob = yield from blobs.upload(context, position, blobs.pack_pairs(context, chain(first, pairs)))
    log.info("snapshot taken", extra={"position": position, "bytes": blob.size})
    return Snapshot(blob, journal_bytes, context.now_ms(), progress.baseline)


def _trim(context: Context, metadata: ClusterMetadata, snapshot: Snapshot, floor: int) -> Steps[None]:
    """Tombstones the journal below the floor, and the blobs that the snapshot has replaced."""
    topics = context.topics
    last = metadata.watermarks[0]
    newest = snapshot.blob
    enter(context, last)  # until the end, so that a successor knows where to begin
    enter(context, LowWatermark(floor, last.blobs))
    yield from _tombstone(context, (topics.journal, 0), last.journal, floor, lambda record: True)
    blobs_floor = yield from _tombstone(
        context,
        (topics.snapshots, 0),
        last.blobs,
        newest.offset,
        lambda record: int((record.key or b"").partition(b"/")[0]) < newest.position,
    )
    enter(context, LowWatermark(floor, blobs_floor))
    for key, fact in ClusterMetadata.read(context).facts.items():
        is_old_floor = isinstance(fact, LowWatermark) and fact.journal < floor
        if is_old_floor or (isinstance(fact, Snapshot) and fact.blob.position < newest.position):
            context.log.send(topics.cluster, 0, key, None)
    context.log.flush()


def _tombstone(context: Context, place: Place, start: int, stop: int, is_spent: Callable[[Record], bool]) -> Steps[int]:
    """Returns the offset of the first record that is left."""
    reader = context.log.reader("trim")
    first_left = stop
    for records in read(reader, place, max(start, *context.log.starts([place]))):
        for record in records:
            if record.value is not None and record.offset < stop:
                if is_spent(record):
                    context.log.send(*place, record.key, None)
                else:
                    first_left = min(first_left, record.offset)
        if records and records[-1].offset >= stop:
            break
        yield
    reader.assign({})
    context.log.flush()
    return first_left
